"""The request cycle: prepare, begin a turn, and record that it was answered or refused.

Nothing here knows the network or `async`. A door sends `turn.request()` in its own way, and decides when tools run.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise

from timeslip.core.entries import USUAL_CACHE_LIFE, Cut, RunEnd, Stop, Trace, new_id
from timeslip.core.message import Call, Format, Json, Message, Reply, Usage
from timeslip.core.view import View, is_another_model
from timeslip.errors import BudgetTooSmall, ContextOverflow, InvalidInput, ModelError
from timeslip.formats import accept
from timeslip.formats.anthropic.messages import without_thinking_mode
from timeslip.formats.render import Rendering
from timeslip.policy import cost
from timeslip.policy.cutting import cut_to
from timeslip.policy.timing import Facts
from timeslip.providers.prices import prices_of
from timeslip.reports.requests import Walk
from timeslip.timeline.head import Head
from timeslip.turn import calibration


def prepare(head: Head) -> None:
    """Let policy write before a request."""
    facts = Facts(0, cost.USUAL_RATIOS)
    if head.fresh().setup.cut == "cheap":  # otherwise they decide nothing, and prices are slow to load
        facts = _facts(head)
    head.prepare(facts)


def _facts(head: Head) -> Facts:
    setup, idle = head.view.setup, _idle_seconds(head)
    facts = Facts(idle, prices_of(setup.model, tokens=head.view.tokens) or cost.USUAL_RATIOS)
    if idle <= USUAL_CACHE_LIFE:  # only after a pause is it worth reading the whole timeline
        return facts
    walk = Walk()
    requests = [visit.request for visit in map(walk.visit, head.forest.tree.walk(head.entry)) if visit.request]
    gaps = [idle, *(after.time - before.time for before, after in pairwise(requests))]
    facts = replace(facts, pauses=sum(USUAL_CACHE_LIFE < gap <= cost.HOUR for gap in gaps), written=head.entry.total)
    if requests and not is_another_model(requests[-1].model, setup.model):
        return replace(facts, cache_life=requests[-1].cache_life)
    return facts


def _idle_seconds(head: Head) -> float:
    """Since the request that had the latest reply, from which the provider counts its cache's life."""
    for item in reversed(head.view.shown):
        if item.message.role == "assistant" and item.round == item.number:
            reply = head.forest.tree.get(item.id)
            return time.time() - reply.time + (reply.trace.seconds if reply.trace else 0)
    return 0


@dataclass(frozen=True)
class Answer:
    """A model's reply, checked."""

    messages: list[Message]
    usage: Usage | None
    truncated: bool

    @classmethod
    def of(cls, reply: Reply, format: Format, model: str) -> "Answer":
        """Raises `ModelError` if it is not a reply that we can store."""
        try:
            messages = [accept(piece, format) for piece in reply.messages]
        except InvalidInput as error:
            raise ModelError(f"{model} sent a {error}") from None
        roles = {message.role for message in messages}
        if format == "responses":  # its reply holds the outputs of hosted tools
            roles.discard("tool")
        if roles != {"assistant"}:
            raise ModelError(f"{model} did not answer as the assistant")
        return cls(messages, reply.usage, reply.truncated)

    @property
    def text(self) -> str:
        return "".join(message.speech for message in self.messages)

    @property
    def calls(self) -> list[Call]:
        """Those that await a result: the provider answers its hosted tools within the reply."""
        answered = {result.call_id for message in self.messages for result in message.results}
        return [call for message in self.messages for call in message.calls if call.id not in answered]

    @property
    def stop(self) -> Stop:
        """Calls are to be run only if this is "calls": those of a reply that was cut off may be half written."""
        if self.truncated:
            return "max_tokens"
        if self.calls:
            return "calls"
        return "answer"


class RunLog:
    """What the turns of one run add up to, and the entry that closes it.

    A run is a prompt and all that leads to its answer or, where a client runs the tools, one of its requests. `id` is
    known from the start. However a run ends, `close` writes one entry, with the trace of any request left unanswered.
    """

    def __init__(self, head: Head, door: str, *, id: str = "") -> None:
        self.head = head
        self.id = id or new_id()
        self.door = door
        self.began_after = head.entry.number  # the last message before it
        self.parent: str | None = None
        self.usage = Usage()
        self.charges: list[tuple[str, Usage, int, float | None]] = []  # for each request, what `cost_of` takes
        self.spent = 0  # tokens in and out, by our estimate where the provider gives no count
        self.stop: Stop | None = None  # once it is closed
        self.peak = 0  # the largest request, by the provider's count where it gives one
        self.waiting: Turn | None = None  # the latest request, until it is answered

    def close(self, stop: Stop, error: str | None = None) -> None:
        if self.head.entry.id == self.id:
            return
        trace = None
        if self.waiting:
            trace = self.waiting.trace(error=error or stop)
        self.stop = stop
        self.head.write(RunEnd(stop, self.door, self.parent, error), id=self.id, trace=trace)


class Turn:
    """One request to a model: what to send, and the record of what came of it.

    `Agent`, the proxy, the adapters and `Memory` all drive this, so they calibrate, stop and retry alike. The request
    fits the budget and can be rebuilt later from its trace. With `verbatim` the door sends a request of its own, so
    there is no digest to check that against, and nothing that we could shorten. It `departs` if that is not what the
    view holds.
    """

    def __init__(self, run: RunLog, *, view: View | None = None, verbatim: bool = False, departs: bool = False) -> None:
        self.run = run
        self.model = run.head.view.setup.model or ""
        self._verbatim = verbatim
        self._departs = departs
        self._may_retry = not verbatim
        self._begin(view or run.head.view)

    def _begin(self, view: View) -> None:
        self.view = view
        self._at = self.run.head.entry.id
        self._digest = ""
        if not self._verbatim:
            self.rendering = Rendering(view)
            self._digest = self.rendering.digest
        self._started = time.monotonic()
        self.run.waiting = self

    def request(self) -> Json:
        """The system text, tools and messages, as arguments for the provider's SDK."""
        request = self.rendering.request()
        self.rendering.report()
        return request

    @property
    def lost_thinking(self) -> bool:
        """Whether the model is to go on with a turn that does not open with its thinking, as after a cut."""
        return self.rendering.writer.lost_thinking

    def allowed(self, parameters: Json) -> Json:
        """The caller's other parameters, less any that this request may not carry."""
        if self.view.setup.format == "anthropic" and self.lost_thinking:
            return without_thinking_mode(parameters)
        return parameters

    def read(self, reply: Reply, parameters: Collection[str] = ()) -> Answer:
        """Raises `ModelError` if it cannot be stored, and `ContextOverflow` if it answers only part of the request.

        The request's other `parameters` may have asked the server to shorten it.
        """
        answer = Answer.of(reply, self.view.setup.format, self.model or "the model")
        if not (self._verbatim or "context_management" in parameters or "truncation" in parameters):
            size = calibration.prompt_size(answer.messages, answer.usage)
            calibration.require_whole_prompt(self.view, size, self.model or "the model")
        return answer

    def answered(self, answer: Answer, *, end: bool = False) -> None:
        """One commit: the reply with its trace, what its usage teaches, and with `end` the run's last entry."""
        head = self.run.head
        meter = calibration.meter_after(self.view, self.count(answer))
        if self._departs:
            meter = None
        thinking = not self._departs  # or else it was signed for a context that we will not send
        with head.writing(answer.messages):
            head.append(answer.messages[0], trace=self.trace(usage=answer.usage), meter=meter, thinking=thinking)
            for message in answer.messages[1:]:
                head.append(message, thinking=thinking)
            if end:
                self.run.close(answer.stop)

    def refused(self, error: BaseException) -> bool:
        """Whether this is now a shorter request, worth sending. Otherwise the error goes into the run's last entry.

        Errors are stored, so a door takes out any words that may quote a key.
        """
        if not (self._may_retry and isinstance(error, ContextOverflow)):
            return False
        self._may_retry = False
        head = self.run.head
        with head.writing():
            view = head.view  # and not the one that was sent, which a redaction may have overtaken
            size = view.tokens * 3 // 4
            if isinstance(error, calibration.PromptDropped):
                size = min(size, error.read)
            try:
                shorter = cut_to(view, size)
            except BudgetTooSmall:
                return False
            head.edit(Cut(), lambda _: shorter, trace=self.trace(error=str(error)))
        self._begin(head.view)
        return True

    def count(self, answer: Answer) -> int:
        """Add an answer to the run's totals. Returns the size of its request by the provider's count, or 0."""
        reported = calibration.prompt_size(answer.messages, answer.usage)
        if answer.usage:
            self.run.usage += answer.usage
            sent = time.time() - self.trace().seconds
            self.run.charges.append((self.model, answer.usage, cost.cache_life(self.run.head.view.setup), sent))
            self.run.spent += answer.usage.input_tokens + answer.usage.output_tokens
        else:
            self.run.spent += self.view.tokens + sum(self.view.count(message.text) for message in answer.messages)
        self.run.peak = max(self.run.peak, reported or self.view.tokens)
        self.run.waiting = None
        return reported

    def trace(self, *, usage: Usage | None = None, error: str | None = None) -> Trace:
        return Trace(self._at, self._digest, self.model, round(time.monotonic() - self._started, 3), usage, error)
