"""Asking a model for a note, in a view that is sent once and never becomes the timeline's."""

import warnings
from collections.abc import Callable
from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import REDACTED, WHOLE, Aside, Look, Trace
from timeslip.core.items import Item, Kind, Shown, insert
from timeslip.core.message import Json
from timeslip.core.text import page_end
from timeslip.core.view import View
from timeslip.errors import BudgetTooSmall, ContextOverflow, TimeslipWarning
from timeslip.formats.wire import parse_arguments
from timeslip.policy.cutting import fit
from timeslip.policy.folding import resume
from timeslip.policy.ledger import source_of
from timeslip.timeline.head import Head
from timeslip.turn.cycle import Answer, RunLog, Turn
from timeslip.upkeep import fingerprints

_SMALLEST_PAGE = 40
_GLIMPSE = Look(clip=200)
# Parameters that shape an answer, in the providers' and the local servers' spellings. A note is plain text.
_FOR_THE_ANSWER = {"response_format", "output_format", "tool_choice", "prediction", "stop", "stop_sequences"}
_FOR_THE_ANSWER |= {"grammar", "json_schema", "structured_outputs", "logit_bias", "modalities", "audio", "format"}
_HOLDERS = ("text", "output_config", "extra_body")  # which may have such parameters inside

# Makes the view to ask in. It is given None, or a lower budget once the provider has refused the first.
ViewWithin = Callable[[int | None], View]


def for_a_note(parameters: Json) -> Json:
    """The caller's parameters, less those that are meant for the answer."""
    kept = {}
    for name, value in parameters.items():
        if name in _HOLDERS and isinstance(value, dict):
            if rest := for_a_note(value):
                kept[name] = rest
        elif name not in _FOR_THE_ANSWER and not name.startswith("guided_"):
            kept[name] = value
    return kept


class NoteTurn(Turn):
    """A request for a note. Whatever comes of it is stored as an aside, and the head's view stays as it was."""

    def __init__(self, run: RunLog, view_within: ViewWithin) -> None:
        self._view_within = view_within
        self._revision = run.head.point.revision
        super().__init__(run, view=view_within(None))

    def noted(self, answer: Answer) -> str:
        note = answer.text
        for call in answer.calls:
            if self.view.setup.our_tool(call.name) == "fold":  # a model may well hand in its note that way
                note = str((parse_arguments(call.arguments) or {}).get("note", ""))
                break
        with self.run.head.writing():  # which also keeps notes that arrive together from losing a count
            self.count(answer)
            note = self._keep(note, self.trace(usage=answer.usage))
        if answer.truncated and note.strip():
            warnings.warn("a note was cut off by the cap on output", TimeslipWarning, stacklevel=1)
            note += wording.CUT_OFF
        return note.strip()

    def refused(self, error: BaseException) -> bool:
        self.run.waiting = None
        self._keep("", self.trace(error=str(error) or type(error).__name__))
        if not (self._may_retry and isinstance(error, ContextOverflow)):
            return False
        self._may_retry = False
        self._begin(self._view_within(self.view.tokens // 2))
        return True

    def _keep(self, note: str, trace: Trace) -> str:
        """Store the aside, without any text that was redacted while it was asked for. Returns the note as stored."""
        head, view, sent = self.run.head, self.view, self.rendering.request(only_to_read=True)
        with head.writing():
            masked = fingerprints.load(head.forest, since=self._revision).masked
            if masked(sent) is not sent:
                view, trace = head.view, replace(trace, digest=REDACTED, error=masked(trace.error))
            return head.write(Aside(masked(note)), view, trace=trace).body_as(Aside).reply


def asking(view: View, text: str, kind: Kind = "notice") -> ViewWithin:
    """The whole view, and then our request or, as an "instruction", a question of the user's."""

    def within(budget: int | None) -> View:
        before = _within(view, budget)
        question = insert(kind, text, view.number, view.count)
        return fit(replace(before, items=(*view.items, question)), before)

    return within


def _within(view: View, budget: int | None) -> View:
    if budget is None:
        return view
    return replace(view, setup=replace(view.setup, budget=budget))


class ResultPages:
    """A result that is in view, read in one request or page by page."""

    def __init__(self, head: Head, result: Shown, others: set[str]) -> None:
        """`others` are results that will be folded too, and need no more than a glimpse here."""
        self._head, self._result, self._others = head, result, others
        self._start = self._end = 0
        self.done = False
        self._load()

    def _load(self) -> None:
        """Take all that is sent from the head, as any redaction has left it."""
        head, text = self._head, self._result.message.text
        self._view = self._loaded_from = view = head.view
        self._result = result = next(item for item in view.shown if item.id == self._result.id)
        if result.message.text != text:  # so its pages have moved
            self._start = self._end = 0
        reply, self._results = [], []
        for item in (item for item in view.shown if item.round == result.round):
            if item.message.role == "assistant":
                reply.append(item)
            elif item.id in self._others:
                self._results.append(item.looking(_GLIMPSE, view.count))
            else:
                self._results.append(item)
        # From the view at the call: a cut that only made room for this result is about to be undone.
        self._before = head.span(head.locate(reply[-1].id)).before
        self._source = next(source_of(call) for item in reply for key, call in item.calls if key in result.said.answers)

    def next(self, note: str, budget: int | None) -> View:
        """The request for the next page, given the note on those before it; with `budget`, for the same page."""
        if self._head.fresh() is not self._loaded_from:  # a redaction came in between
            self._load()
            note = fingerprints.load(self._head.forest).masked(note)
        if budget is None:
            self._start = self._end
        self._view = _within(self._view, budget)
        if (limit := self._view.setup.budget) is None:
            return self._page(note, len(self._result.message.text))
        bare = self._showing(Look(page=(self._start, self._start)), note)
        free = bare.meter.allows(limit) - bare.estimate - 8  # the page's heading may gain some digits
        tokens = max(free, (bare.room or 0) // 3)
        while True:
            try:
                return self._page(note, page_end(self._result.message.text, self._start, tokens, self._view.count))
            except BudgetTooSmall:
                if (tokens := tokens * 2 // 3) < _SMALLEST_PAGE:
                    raise

    def _page(self, note: str, end: int) -> View:
        self._end, self.done = end, end == len(self._result.message.text)
        look = Look(page=(self._start, end))
        if self.done and not self._start:
            look = WHOLE
        view = self._showing(look, note)
        # Pinned, because a page that was clipped to fit would go unread.
        return fit(replace(view, pins=view.pins | {self._result.id}), self._before)

    def _showing(self, look: Look, note: str) -> View:
        view, result = self._view, self._result
        items: list[Item] = list(self._before.items)
        at = self._before.end_of(result.round) or len(items)
        round: list[Item] = [
            result.looking(look, view.count) if item.id == result.id else item for item in self._results
        ]
        if note:
            items.append(insert("note", wording.note_so_far(note), view.number, view.count))
            items.append(insert("notice", wording.ASK_FOR_NEXT_NOTE, view.number, view.count))
        else:  # it quotes the model's call, so it ends the round's results and never speaks as the user or the system
            request = insert("notice", wording.ask_for_note(self._source), view.number, view.count)
            round.append(replace(request, round=result.round))
        items[at:at] = round
        return resume(view, self._before, items)
