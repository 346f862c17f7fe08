"""Going back to an earlier view, with a note."""

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

from timeslip.core import wording
from timeslip.core.entries import CallKey, Cut, Entry, Fold, Said
from timeslip.core.items import Inserted, Item, Round, Shown, calls_in, insert, role, rounds, shown_in, size, traits
from timeslip.core.tokens import part_tokens
from timeslip.core.view import LedgerLine, Tail, View
from timeslip.errors import InvalidInput
from timeslip.policy import clients, ledger
from timeslip.policy.claims import essential
from timeslip.policy.cutting import cut_to, fit
from timeslip.policy.edits import after_a_write

_LONGEST_NOTE = 0.9  # of its source: a fold that frees less would only be followed by another
_LISTED_TOOLS = 6
_LISTED_FILES = 10
_WORTH_FOLDING = 100  # tokens
_ONLY_READS = re.compile(  # a tool's name, after any server's; but not `get_or_create`
    r"(.*__)?(web_?)?(?i:read|view|get|list|ls|search|find|grep|glob|fetch|look_?up|show)(?![a-z])(?!.*_(and|or)_)"
    r"|Web(Fetch|Search)$"
)


class NeedlessFold(InvalidInput):
    """It would win no room."""


@dataclass(frozen=True)
class Span:
    """The messages that a note replaces, and the view before them."""

    before: View
    first: int
    messages: list[Entry]

    @property
    def last(self) -> int:
        return self.messages[-1].number

    @property
    def tokens(self) -> int:
        parts = chain.from_iterable(entry.said.message.parts for entry in self.messages)
        return sum(part_tokens(part, self.before.count) for part in parts)


def check_note(note: str, view: View, source: int | None = None) -> None:
    """`source` is the tokens that it would replace."""
    if not isinstance(note, str) or not note.strip():
        raise InvalidInput("the note is empty: say what mattered, or that nothing did")
    tokens = view.count(note)
    if source is not None and tokens > source * _LONGEST_NOTE:
        if source < _WORTH_FOLDING:
            raise NeedlessFold(f"the text has only {source:,} tokens, which is too short to be worth a note")
        raise InvalidInput(f"the note has {tokens:,} tokens and would replace only {source:,}: shorten it")
    if (room := view.room) is not None and tokens > room // 2:
        raise InvalidInput(f"the note has {tokens:,} tokens, and this budget allows it {room // 2:,}: shorten it")


def span_after(after: Entry, last: int, later: list[Entry], tail: Tail, view_at: Callable[[Entry], View]) -> Span:
    """What a fold from `after` to the message `last` would replace. `later` are the messages, folds and cuts since."""
    if tail.open and after.number < tail.round <= last:
        last = tail.round - 1  # its results are yet to come, and must find their calls in view
    if not (messages := _through_round(later, last)):
        raise InvalidInput(f"there is nothing to fold: no finished round follows entry {after.id}")
    start = after
    for entry in later:
        if isinstance(entry.body, Fold) and entry.body.last <= after.number:
            start = entry  # a later fold of earlier text still holds
        elif isinstance(entry.body, Cut) and entry.body.why != "full":
            start = entry  # and so does a cut that was made for the bill's sake, and not for this text's
    before, still_open = view_at(start), {(key,) for key, _ in tail.open}
    items = [item for item in before.items if item.number <= after.number or role(item) == "pointer"]
    items = [item for item in items if role(item) != "waiting" or item.calls in still_open]
    return Span(replace(before, items=tuple(items)), after.number + 1, messages)


def _through_round(entries: list[Entry], last: int) -> list[Entry]:
    """Their messages up to the number `last`, and on to the end of any reply's round that this would split."""
    messages, replying = [], None
    for entry in entries:
        if isinstance(entry.body, Said):
            if entry.number > last and entry.body.round != replying:
                break
            messages.append(entry)
            if entry.speaker == "assistant":
                replying = entry.body.round
    return messages


def resume(view: View, before: View, items: list[Item]) -> View:
    """The present (setup, table, pins, open calls), showing `items`, which begin with those of `before`."""
    meter = view.meter.unanchored()
    if before.setup == view.setup:
        meter = replace(before.meter, ratio=view.meter.ratio)
    resumed = replace(view, items=tuple(items), ledger=before.ledger, meter=meter)
    return _with_the_pins(resumed, view) if view.pins else resumed


def _with_the_pins(resumed: View, view: View) -> View:
    """Bring back whatever has been pinned since, or is no longer whole."""
    whole = {item.id for item in resumed.shown if item.look.clip is None}
    for group in rounds(view.items):
        if group[0].round is None:  # inserted text, which has no round to come back with
            if group[0].id in view.pins and role(group[0]) in ("instruction", "note") and group[0] not in resumed.items:
                resumed = replace(resumed, items=(group[0], *resumed.items))
        elif any(item.id in view.pins and item.id not in whole for item in group):
            resumed = resumed.with_round(shown_in(group))
    return resumed


def fold(
    view: View, span: Span, note: str, *, by_call: CallKey | None = None, restored: bool = False
) -> tuple[Fold, View]:
    """Replace `span` with `note`, and carry what follows it. A call that asked for this leaves with the span."""
    carried = [item for item in view.items if item.number > span.last and traits(item).carried]
    standing: list[Item] = []
    if by_call:
        check_note(note, view)  # whether it wins enough room was settled when the model asked
        carried = _without(carried, by_call, view)
        for group in _carried_rounds(view):
            if group.kept and span.first <= group.kept[0].number <= span.last:
                standing += group.kept
    else:
        check_note(note, view, span.tokens)
    noted, lines = _note(view, note, span.messages, span.first, span.last, restored=restored)
    reply = [item for item in span.before.shown if item.round == span.messages[0].said.round]
    with_their_calls: list[Entry | Shown] = [*reply, *span.messages]
    if not restored:
        lines += _of_earlier_calls(with_their_calls, span, view)
    resumed = resume(view, span.before, _noted(span, noted, standing, carried))
    resumed = replace(resumed, ledger=ledger.brought_up_to_date(resumed, lines, with_their_calls))
    if changes := _changes(span.before.table, view.table):
        resumed = resumed.saying("table", wording.table_update(changes) + after_a_write(view, changes))

    folded = fit(resumed, span.before)
    if view.archived > span.last and view.setup.budget and not by_call:
        # Some of what should have been carried is archived by now, and the earlier stand-ins do not say so.
        folded = cut_to(replace(folded, ledger=view.ledger), view.setup.budget, archived=view.archived)
    return Fold(note, span.first, span.last), folded


def _of_earlier_calls(messages: list[Entry | Shown], span: Span, view: View) -> list[LedgerLine]:
    """Such a call stays and its result does not, so a later cut could not tell if it changed a file, or failed."""
    hidden = [one for one in ledger.exchanges(messages) if one.key.message < span.first <= one.result_number]
    lines = [line for line in ledger.lines_for(hidden, view) if line.verb not in ("Ran", "Read")]
    reply = range(span.messages[0].said.round, span.first)
    return lines + [line for line in view.ledger if line.number in reply]  # from the folds of its other results


class Foldable(NamedTuple):
    items: Round
    kept: Round  # what would stay of a round that also holds something essential, such as a plan beside a large read

    @property
    def frees(self) -> int:
        return size(self.items) - size(self.kept)


def _carried_rounds(view: View) -> list[Foldable]:
    groups = rounds([item for item in view.items if traits(item).carried])
    kept = essential(groups, view.count)
    return [Foldable(group, kept.get(at, [])) for at, group in enumerate(groups)]


def foldable(view: View) -> list[Foldable]:
    """The finished rounds and the notes that a model may fold: all but the user's words, what stands, and pins."""
    found = []
    for one in _carried_rounds(view):
        is_worth_it = not one.kept or (one.frees > _WORTH_FOLDING and role(one.items[-1]) == "tool")
        is_pinned = any(item.id in view.pins for item in one.items)
        is_open = view.tail.open and one.items[0].round == view.tail.round
        if is_worth_it and not is_pinned and not is_open:
            found.append(one)
    return found


def stretch(view: View, first: int, last: int) -> list[Foldable]:
    """What a fold of these messages would take, in whole rounds. Raises `InvalidInput`, saying what would work."""
    earlier = foldable(view)
    taken = [one for one in earlier if one.items[0].number <= last and one.items[-1].number >= first]
    if taken and taken[0].items[0].round is None and taken[0].items[0].number == first:
        del taken[0]  # a note that ends where the stretch begins is about what came before
    if taken and first <= last:
        return taken
    if not earlier:
        raise NeedlessFold("there is nothing to fold: only the user's words and what must stay are in view")
    raise InvalidInput(
        f"nothing that can be folded is in view from message {first} to {last}: "
        f"give a first and a last between {earlier[0].items[0].number} and {earlier[-1].items[-1].number}"
    )


def since_the_prompt(view: View) -> tuple[int, int]:
    """The first message of the work since the user's latest prompt, and the tokens that folding that would free."""
    first = 1
    for item in view.shown:
        if item.message.role == "user" and item.id not in view.pins and clients.is_typed(item.message):
            first = max(first, item.number + 1)
    try:
        return first, sum(group.frees for group in stretch(view, first, view.number))
    except InvalidInput:
        raise InvalidInput("there is no work to fold since your previous prompt") from None


def fold_in_place(view: View, first: int, last: int, note: str, by_call: CallKey | None) -> tuple[Fold, View]:
    """Put `note` where the last of a stretch was. The user's words in it, and what stands, stay where they are."""
    check_note(note, view)
    groups = stretch(view, first, last)
    taken = list(chain.from_iterable(group.items for group in groups))
    if taken[0].round:  # or else it is an earlier note, whose number is that of its last message
        first = taken[0].number
    last = taken[-1].number
    noted, lines = _note(view, note, shown_in(taken), first, last, restored=False)
    instead = {group.items[0]: group.kept for group in groups}
    instead[groups[-1].items[0]] = [*groups[-1].kept, noted]
    if view.table:  # the writes to it may have been among what left
        instead[groups[-1].items[0]].append(insert("table", wording.table(view.table, view.number), last, view.count))
    items: list[Item] = []
    for group in rounds(view.without("warning", "line", "table").items):
        items += instead.get(group[0], group)
    if by_call:
        items = _without(items, by_call, view)
    entries = ledger.brought_up_to_date(view, lines, view.shown)
    folded = replace(view, items=tuple(items), ledger=entries, meter=view.meter.unanchored())
    return Fold(note, first, last, in_place=True), fit(folded, view)


def _note(
    view: View, note: str, messages: Sequence[Entry | Shown], first: int, last: int, *, restored: bool
) -> tuple[Inserted, list[LedgerLine]]:
    """The note under its heading, and what the ledger gains."""
    lines = [] if restored else ledger.lines_for(ledger.exchanges(messages), view)
    lines = [line for line in lines if line.verb not in ("Ran", "Called")]
    changed = [line for line in ledger.latest(lines) if line.verb == "Changed"][-_LISTED_FILES:]
    text = wording.fold_note(note, first, last, called(messages, view, reads=False), changed, restored=restored)
    return insert("note", text, last, view.count), lines


def _noted(span: Span, note: Inserted, standing: list[Item], carried: list[Item]) -> list[Item]:
    """The earlier items, the note, and what is carried."""
    earlier = list(span.before.items)
    later = standing + [item for item in carried if item.round is None or item.round > span.last]
    replaced = [entry.said for entry in span.messages]
    open_round = next((said.round for said in replaced if said.round < span.first), None)
    if not (open_round and (at := span.before.end_of(open_round))):
        return [*earlier, note, *later]
    siblings = [item for item in carried if item.round == open_round]
    fetched: tuple[CallKey, ...] = ()
    for said in replaced:
        fetched += tuple(key for key in said.answers if key and key.message < span.first)
    if not fetched:
        return [*earlier[:at], *siblings, *earlier[at:], note, *later]
    # The note becomes the result of the call that fetched the text, and everything before that stays as it was.
    return [*earlier[:at], replace(note, round=open_round, calls=fetched), *siblings, *earlier[at:], *later]


def _without(items: list[Item], key: CallKey, view: View) -> list[Item]:
    """Remove a call and its result, and their whole round if nothing was called beside it."""
    round = next((item.round for item in shown_in(items) if item.number == key.message), None)
    if list(calls_in([item for item in items if item.round == round])) == [key]:
        return [item for item in items if item.round != round]
    kept: list[Item] = []
    for item in items:
        if isinstance(item, Shown) and item.number == key.message:
            kept.append(item.changed(view.count, hidden_calls=(key.place,)))
        elif not (isinstance(item, Shown) and item.said.answers == (key,)):
            kept.append(item)
    return kept


def called(messages: Sequence[Entry | Shown | Inserted], view: View, *, reads: bool = True) -> list[str]:
    """The tools that these messages call, other than ours, commonest first."""
    calls = [one.call.name for one in ledger.exchanges(messages)]
    if not reads:
        calls = [name for name in calls if not _ONLY_READS.match(name)]
    tally = collections.Counter(name for name in calls if name not in view.setup.memory_tools)
    names = [name if times == 1 else f"{name} x{times}" for name, times in tally.most_common()]
    if len(names) > _LISTED_TOOLS:
        names[_LISTED_TOOLS:] = ["others"]
    return names


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {key: new.get(key) for key in old | new if repr(old.get(key)) != repr(new.get(key))}
