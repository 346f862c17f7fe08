"""The thread: what a cut leaves in place of the rounds that it takes. No model is called.

It is made of the view's own items, in their order: the user's words, what still stands, and notes. A stand-in under
each prompt says which messages left there, and what they did. Each cut extends the previous thread, so its cost follows
the budget and not the timeline.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from timeslip.core import wording
from timeslip.core.entries import CallKey
from timeslip.core.items import Inserted, Item, Round, Shown, insert, numbered, role, size
from timeslip.core.message import Call, Message, Opaque, Part, Result, Text, text_of
from timeslip.core.tokens import Counter
from timeslip.core.view import Ledger, Verb, View
from timeslip.policy import clients, ledger
from timeslip.policy.clipping import squeeze
from timeslip.policy.ledger import Exchange

# Why a round stays. "words" are the user's, and so are "relayed" ones, which came through a tool. "standing" is a skill
# or a change to the tools. "context" is what a client opened with, and system messages. A "question" is a reply that
# the next prompt answers, and an "answer" any other that ended a turn.
Reason = Literal["words", "relayed", "plan", "standing", "context", "note", "question", "answer"]

_SIBLING_CLIP = 120  # characters of whatever stays only for the sake of its round
_LONGEST_RELAYED = 4_000
_LAUNCH_NOTICE = 200  # characters in a result that only says that a skill's text will follow
_ANSWER_CLIP = 400
_QUESTION_CLIP = 2_400
_ANSWERS = 3
_LONGEST_PASTE = 4_000  # tokens
_STAND_IN = 14  # tokens in one that lists nothing


class Kept(NamedTuple):
    reason: Reason
    items: Round


def reasons(rounds: Sequence[Round], count: Counter) -> dict[int, Kept]:
    """By its place, each round that the thread wants, and as much of it as it wants.

    An answer is still whole, since only the last few are worth the work of clipping.
    """
    kept: dict[int, Kept] = {}
    standing = _Standing(rounds)
    opening = 0  # how many messages came before the first reply
    while opening < len(rounds) and _is_prompt_number(rounds[opening][0], opening + 1):
        opening += 1
    next_prompt: Shown | None = None
    for at in reversed(range(len(rounds))):
        round, first = rounds[at], rounds[at][0]
        if isinstance(first, Inserted):
            found = Kept("note", round) if first.kind == "note" else None
        elif first.message.role in ("user", "system"):
            found = _prompt(first, rounds[at - 1] if at else [], count, opening=at < opening)
            if found and found.reason == "words" and isinstance(prompt := found.items[0], Shown):
                next_prompt = prompt
        else:
            found = standing.round(round, count) or _closing(round, next_prompt, count)
            next_prompt = None
        if found:
            kept[at] = found
    return dict(reversed(kept.items()))


def essential(rounds: Sequence[Round], count: Counter) -> dict[int, Round]:
    """What a model may not fold: the user's words, the questions that they answer, and what stands."""
    kept = reasons(rounds, count).items()
    return {at: one.items for at, one in kept if one.reason not in ("note", "answer")}


def _is_prompt_number(item: Item, number: int) -> bool:
    return role(item) in ("user", "system") and item.number == number


def _prompt(item: Shown, before: Round, count: Counter, *, opening: bool) -> Kept | None:
    message = item.message
    if message.raw.get(clients.PURPOSE) == "standing":
        return Kept("standing", [item])
    if not clients.is_typed(message):
        return Kept("context", [item]) if opening else None
    if message.role == "system":
        return Kept("standing" if any(map(clients.changes_tools, message.parts)) else "context", [item])
    follows_its_call = before and before[-1].number == item.number - 1 and _launches_a_skill(before)
    if (follows_its_call and len(message.speech) > _LAUNCH_NOTICE) or clients.is_skill_text(message):
        return Kept("standing", [item])
    return Kept("words", [item if opening else untagged(item, count)])


def _launches_a_skill(round: Round) -> bool:
    results = [one.result for one in ledger.exchanges(numbered(round)) if clients.loads_a_skill(one.call)]
    return any(result and len(text_of(result.parts)) <= _LAUNCH_NOTICE for result in results)


def untagged(item: Item, count: Counter) -> Item:
    if not isinstance(item, Shown) or clients.quotes_the_user(item.message):
        return item
    return item.changed(count, untagged=clients.injected_tags(item.message))


def _closing(round: Round, prompt: Shown | None, count: Counter) -> Kept | None:
    if prompt is None:
        return None
    messages = [said.message for _, said in numbered(round)]
    speech = "".join(message.speech for message in messages)
    if not speech.strip() or any(message.calls for message in messages):
        return None
    if clients.answers("".join(part.text for part in prompt.parts if isinstance(part, Text)), speech):
        return Kept("question", [_clipped(item, _QUESTION_CLIP, (), count) for item in round])
    return Kept("answer", round)


def _clipped(item: Item, clip: int, spared: tuple[int, ...], count: Counter) -> Item:
    """A look is only ever tightened, and a short message stays as it is."""
    if not isinstance(item, Shown) or len(spared) == len(item.message.parts):
        return item
    clipped = item.changed(count, clip=clip, spared=spared, thinking=False)
    return min(item, clipped, key=lambda one: one.tokens)


class _Standing:
    """Is shown rounds newest first, and so knows which plans and skills a later call has replaced."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        self._replaced: set[tuple[str, str]] = set()
        self._finished = _finished_items(rounds)

    def round(self, round: Round, count: Counter) -> Kept | None:
        """A round with calls stays whole or not at all, so all but the parts that matter are clipped short."""
        wanted: dict[CallKey, Reason] = {}
        for exchange in reversed(ledger.exchanges(numbered(round))):
            if reason := self._reason(exchange):
                wanted[exchange.key] = reason
        found = set(wanted.values())
        for item in round:
            if isinstance(item, Shown):
                found.update(_reasons_beside_calls(item.message))
            elif item.kind == "note":
                found.add("note")
        if not found:
            return None
        items: Round = []
        for item in round:
            if isinstance(item, Shown):
                item = _clipped(item, _clip_for(item.message), _spared(item, wanted), count)
            items.append(item)
        weightiest_first: list[Reason] = ["words", "standing", "plan", "relayed", "note"]
        return next(Kept(reason, items) for reason in weightiest_first if reason in found)

    def _reason(self, exchange: Exchange) -> Reason | None:
        call, result = exchange.call, exchange.result
        if clients.asks_the_user(call):
            return "relayed"
        if result and (result.error or clients.says_unchanged(result)):
            return None
        if clients.amends_the_plan(call):
            item, _ = clients.plan_item(call, result)
            if item not in self._finished and (call.name, "") not in self._replaced:
                return "plan"
        elif clients.writes_the_plan(call):
            if self._is_latest(call.name, ""):
                return "plan"
        elif (clients.loads_a_skill(call) or clients.finds_tools(call)) and self._is_latest(call.name, call.arguments):
            return "standing"
        return None

    def _is_latest(self, name: str, subject: str) -> bool:
        latest = (name, subject) not in self._replaced
        self._replaced.add((name, subject))
        return latest


def _finished_items(rounds: Sequence[Round]) -> set[str]:
    """Items of a plan that can be forgotten. One made beside an open item would look open without its end."""
    by_round = []
    finished: set[str] = set()
    for round in filter(_has_calls, rounds):
        amending = [one for one in ledger.exchanges(numbered(round)) if clients.amends_the_plan(one.call)]
        states = [clients.plan_item(one.call, one.result) for one in amending]
        by_round.append({item for item, done in states if not done})
        finished.update(item for item, done in states if done)
    return finished.difference(*(items for items in by_round if items - finished))


def _has_calls(round: Round) -> bool:
    return any(isinstance(item, Shown) and item.message.calls for item in round)


def _reasons_beside_calls(message: Message) -> Iterator[Reason]:
    if message.raw.get(clients.PURPOSE) == "standing" or any(map(clients.changes_tools, message.parts)):
        yield "standing"
    if message.role == "tool" and clients.is_typed(message):
        yield "words"
    if message.role == "tool" and clients.relayed(message.text):
        yield "relayed"


def _clip_for(message: Message) -> int:
    """A third of a clip is the text's end, which is where a client puts what the user said."""
    if message.role != "tool":
        return _SIBLING_CLIP
    return max(_SIBLING_CLIP, 3 * min(len(clients.relayed(message.text)), _LONGEST_RELAYED))


def _spared(item: Shown, wanted: Collection[CallKey]) -> tuple[int, ...]:
    """The places of the wanted calls and their results, of changes to the tools, and of the user's words."""
    message, answers = item.message, iter(item.said.answers)
    if message.raw.get(clients.PURPOSE) == "standing":
        return tuple(range(len(message.parts)))
    calls = (CallKey(item.number, place) for place in range(len(message.calls)))

    def matters(part: Part) -> bool:
        if isinstance(part, Call):
            return next(calls) in wanted
        if isinstance(part, Result):
            return next(answers) in wanted
        return message.role == "tool" and clients.is_typed(message)

    return tuple(at for at, part in enumerate(message.parts) if matters(part) or clients.changes_tools(part))


class Thread:
    """What is `kept` of the rounds that a cut takes, by their places, and the `ledger` of what those did.

    It is made to fit `share` tokens. `_fit` says in what order things are given up.
    """

    def __init__(self, view: View, wanted: dict[int, Kept], taken: Round, share: int) -> None:
        self.kept = dict(wanted)
        self._sizes: dict[Reason, dict[int, int]] = defaultdict(dict)  # of what is kept, by reason and then by place
        for at, one in wanted.items():
            self._sizes[one.reason][at] = size(one.items)
        self.ledger = ledger.extended(view.ledger, ledger.lines_for(numbered(taken), view.setup))
        self._count = view.count
        self._share = share
        self._costs = {line: view.count(wording.ledger_line(line.subject, line.number)) + 1 for line in self.ledger}
        self._fit()

    def _fit(self) -> None:
        for at in self._places("answer")[:-_ANSWERS]:
            self._remove(at)
        for at in self._places("answer"):
            self._shorten(at, [_clipped(item, _ANSWER_CLIP, (), self._count) for item in self.kept[at].items])
        for at in self._larger("words", _LONGEST_PASTE):
            self._shorten(at, squeeze(self.kept[at].items, _LONGEST_PASTE, self._count))
        self._untag_the_opening()
        self._clip("words", floor=self._share // 4)
        self._clip("standing", floor=self._share // 2)
        self._clip("context", floor=self._share // 4)
        self._drop("answer")
        self._forget("Ran", beyond=self._share // 10)
        self._forget("Read", beyond=self._share // 10)
        self._clip("question", floor=100)
        self._drop("note", beyond=self._share // 4)
        self._drop("context", beyond=self._share // 4)
        self._clip("words", floor=max(60, min(600, self._share // 8)))
        self._forget("Ran")
        self._forget("Read")
        self._drop("note", beyond=self._share // 8)
        self._drop("question", beyond=self._share // 8)
        self._drop("context")
        self._forget("Changed", beyond=self._share // 8)
        self._clip("standing", floor=self._share // 4)
        self._drop("standing", beyond=self._share // 2)
        self._clip("plan", floor=self._share // 3)
        self._drop("plan", beyond=self._share // 3)
        self._clip("relayed", floor=self._share // 8)
        self._drop("relayed", beyond=self._share // 8)
        self._drop("words")

    @property
    def _excess(self) -> int:
        items = sum(sum(sizes.values()) for sizes in self._sizes.values())
        stand_ins = _STAND_IN * len(self._sizes["words"]) + sum(self._costs[line] for line in self.ledger)
        return items + stand_ins - self._share

    def _places(self, reason: Reason) -> list[int]:
        return list(self._sizes[reason])

    def _larger(self, reason: Reason, than: int) -> list[int]:
        return [at for at, tokens in self._sizes[reason].items() if tokens > than]

    def _shorten(self, at: int, items: Round) -> None:
        reason = self.kept[at].reason
        self.kept[at] = Kept(reason, items)
        self._sizes[reason][at] = size(items)

    def _remove(self, at: int) -> int:
        """Returns the tokens that this frees."""
        return self._sizes[self.kept.pop(at).reason].pop(at)

    def _untag_the_opening(self) -> None:
        """What a client puts around the first prompt, such as a project's rules, stays while there is room."""
        for at in self._larger("words", self._share // 4):
            items = self.kept[at].items
            if role(items[0]) == "user" and self._excess > 0:
                self._shorten(at, [untagged(items[0], self._count)])

    def _clip(self, reason: Reason, *, floor: int) -> None:
        """Clip the largest, by as much as is needed but to no fewer than `floor` tokens each."""
        excess, sizes = self._excess, self._sizes[reason]
        for at in sorted(self._larger(reason, floor), key=lambda at: -sizes[at]):
            if excess <= 0:
                break
            before = sizes[at]
            self._shorten(at, squeeze(self.kept[at].items, max(floor, before - excess), self._count))
            excess -= before - sizes[at]

    def _drop(self, reason: Reason, *, beyond: int = 0) -> None:
        """Drop the oldest, as many as is needed, but spare the newest `beyond` tokens."""
        if (excess := self._excess) <= 0:
            return
        places = self._places(reason)
        if compactions := [at for at in places if _holds_a_compaction(self.kept[at].items)]:
            places.remove(compactions[-1])  # it is all that the provider has of what came before
        held = sum(self._sizes[reason][at] for at in places)
        for at in places:
            if excess <= 0 or held <= beyond:
                break
            freed = self._remove(at)
            excess, held = excess - freed, held - freed
            if reason == "words":
                excess -= _STAND_IN + self._drop_questions_before(at)

    def _drop_questions_before(self, place: int) -> int:
        return sum(self._remove(at) for at in self._places("question") if at < place)

    def _forget(self, verb: Verb, *, beyond: int = 0) -> None:
        lines = [line for line in self.ledger if line.verb == verb]
        excess, held = self._excess, sum(self._costs[line] for line in lines)
        forgotten = set()
        for line in lines:
            if excess <= 0 or held <= beyond:
                break
            forgotten.add(line)
            excess, held = excess - self._costs[line], held - self._costs[line]
        self.ledger = tuple(line for line in self.ledger if line not in forgotten)


def _holds_a_compaction(round: Round) -> bool:
    parts = (part for _, said in numbered(round) for part in said.message.parts)
    return any(isinstance(part, Opaque) and part.kind.startswith("compaction") for part in parts)


def with_stand_ins(view: View, items: Round, lines: Ledger, archived: int) -> Round:
    """Put a stand-in under each prompt that lost messages, up to number `archived`, and the table after the last."""
    present = {item.number for item in items if isinstance(item, Shown)}
    prompts = [(at + 1, item.number) for at, item in enumerate(items) if role(item) in ("user", "system")]
    numbers_of_lines = [line.number for line in lines]
    gaps = []
    for (at, after), (_, before) in pairwise([(0, 0), *prompts, (0, archived + 1)]):
        numbers = range(after + 1, min(before, archived + 1))
        if first := next((number for number in numbers if number not in present), None):
            last = next(number for number in reversed(numbers) if number not in present)
            done = lines[bisect_right(numbers_of_lines, after) : bisect_left(numbers_of_lines, before)]
            gaps.append((at, first, last, done))
    items = list(items)
    if view.table:
        at = gaps[-1][0] if gaps else 0
        items.insert(at, insert("table", wording.table(view.table, view.number), view.number, view.count))
    # A stand-in that reads as it did need not be counted or stored again.
    stored = [item for item in view.items if isinstance(item, Inserted) and item.kind == "pointer" and item.id]
    earlier = {(item.text, item.number): item for item in stored}
    for at, first, last, done in reversed(gaps):
        mixed = not present.isdisjoint(range(first, last))
        prefix = view.setup.offered_prefix if last == gaps[-1][2] else None  # how to get them back is said once
        text = wording.archived(first, last, done, prefix, mixed)
        items.insert(at, earlier.get((text, last)) or insert("pointer", text, last, view.count))
    return items
