"""The thread: what a cut leaves in place of the rounds that it takes. No model is called.

A tool's output may leave, since the tool can be called again. Anything else has a claim to stay, until something
replaces it or the thread's share runs out. A stand-in under each prompt says which messages left there, and what they
did. Each cut extends the previous thread, so its cost follows the budget and not the timeline.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Literal, NamedTuple, get_args

from timeslip.core import wording
from timeslip.core.items import Inserted, Round, calls_in, insert, message_at, role, rounds, shown_in, size
from timeslip.core.view import Ledger, Verb, View
from timeslip.policy import ledger
from timeslip.policy.claims import Claim, as_claimed

_ANSWERS = 2  # that stay though no prompt needs them
_ANSWERS_TOKENS = 600  # for those together, past which each keeps only its ends
_EARLIER_CLIPS = {"answer": 400, "question": 2_400}  # characters
_LONGEST_PASTE = 4_000  # tokens
_SHORTEST = 60  # tokens that a shortened text keeps
_FETCHED_AGAIN = ("Read", "Ran", "Called")  # the verbs of the ledger that matter least
_STAND_IN = 14  # tokens in one that lists nothing


class Stage(NamedTuple):
    """One thing to give up: the middle of the longest, or the oldest of all, or the oldest lines of the ledger."""

    action: Literal["shorten", "drop", "forget"]
    of: tuple[str, ...]  # reasons, or verbs of the ledger
    spares: float  # of the share: for each text that is shortened, or else for the newest together
    always: bool = False  # even if the thread fits its share


# In order, and each only as far as it must.
STAGES = (
    # What tools return is carried in every request, and a page can forge any amount of it.
    Stage("drop", ("in a result", "report"), 0.2, always=True),
    # Old answers and old reads are the least missed: recall and the tools have them.
    Stage("drop", ("answer", "in a result", "report"), 0),
    Stage("forget", _FETCHED_AGAIN, 0.1),
    # The start and end of a long text say what it was, so that is better than losing any short one.
    Stage("shorten", ("words", "question", "statement", "relayed"), 0.125),
    # Each of these may come without end, and none may push out the user's words.
    Stage("drop", ("note", "question", "relayed"), 0.125),
    Stage("forget", get_args(Verb), 0.1),
    Stage("drop", ("statement",), 0.125),
    Stage("drop", ("standing",), 0.25),
    Stage("drop", ("plan",), 0.25),
    # Last of all, since a model does not search for a rule that it does not know it had.
    Stage("drop", ("words",), 0),
)


class Thread:
    """What is `kept` of the rounds that a cut has `taken`, by their places, and the `ledger` of what those did."""

    def __init__(self, view: View, taken: Mapping[int, Round], claims: Mapping[int, list[Claim]], share: int) -> None:
        self._taken, self._count, self._share = taken, view.count, max(0, share)
        self._claims = _within_limits(claims, taken)
        self.kept: dict[int, Round] = {}
        for at, claimed in self._claims.items():
            if claimed:
                self.kept[at] = as_claimed(taken[at], claimed, view.count)
        self._tokens = sum(map(size, self.kept.values()))
        lines = ledger.lines_for(ledger.exchanges(chain(*taken.values())), view)
        self.ledger = ledger.brought_up_to_date(view, lines, view.shown)
        self._costs = {line: view.count(wording.ledger_line(line.subject, line.number)) + 1 for line in self.ledger}
        self._tokens += sum(self._costs.values()) + _STAND_IN * len(self._of(("words",)))
        for at, claim in self._of(("words", "question", "statement")):
            self._shorten(at, claim, min(_LONGEST_PASTE, self._share // 2))
        actions = {"shorten": self._shorten_longest, "drop": self._drop_oldest, "forget": self._forget}
        for stage in STAGES:
            if stage.always or self._excess > 0:
                actions[stage.action](stage)

    @property
    def _excess(self) -> int:
        return self._tokens - self._share

    def _of(self, reasons: Sequence[str]) -> list[tuple[int, Claim]]:
        """Oldest first."""
        found = []
        for at, claims in self._claims.items():
            found += [(at, claim) for claim in claims if claim.reason in reasons]
        return found

    def _size(self, at: int, claim: Claim) -> int:
        """What the thread would save without it."""
        others = [other for other in self._claims[at] if other is not claim]
        if not others:
            return size(self.kept[at])
        return size(self.kept[at]) - size(as_claimed(self._taken[at], others, self._count))

    def _replace(self, at: int, old: Claim, *new: Claim) -> None:
        claims = self._claims[at]
        place = claims.index(old)
        claims[place : place + 1] = new
        self._tokens -= size(self.kept.pop(at))
        if claims:
            self.kept[at] = as_claimed(self._taken[at], claims, self._count)
            self._tokens += size(self.kept[at])

    def _shorten(self, at: int, claim: Claim, tokens: int) -> Claim:
        if claim.reason == "note" or size(self.kept[at]) <= tokens or (has := self._size(at, claim)) <= tokens:
            return claim
        message = message_at(self._taken[at], claim.number).message
        length = len(message.text if claim.block is None else message.tagged[claim.block].text)
        kept = max(1, tokens - _SHORTEST // 2)  # the clip's own words take some
        shorter = replace(claim, clip=min(length, claim.clip or length) * kept // has)
        self._replace(at, claim, shorter)
        return shorter

    def _shorten_longest(self, stage: Stage) -> None:
        least = max(_SHORTEST, int(self._share * stage.spares))
        long = [(at, claim) for at, claim in self._of(stage.of) if size(self.kept[at]) > least]
        sized = [(self._size(at, claim), at, claim) for at, claim in long]
        for tokens, at, claim in sorted(sized, key=lambda one: one[0], reverse=True):
            if self._excess > 0:
                self._shorten(at, claim, max(least, tokens - self._excess))

    def _drop_oldest(self, stage: Stage) -> None:
        """Order carries meaning: if "plan mode is on" stays, so does the later "plan mode is off"."""
        candidates, questions = self._of(stage.of), self._of(("question",))
        sizes = [self._size(at, claim) for at, claim in candidates]
        held, spared = sum(sizes), int(self._share * stage.spares)
        for tokens, (at, claim) in zip(sizes, candidates, strict=True):
            if held <= spared or (self._excess <= 0 and not stage.always):
                return
            _, newest = candidates[-1]
            if claim is newest and spared >= _SHORTEST:  # it gives up its middle instead, if it can
                claim = self._shorten(at, claim, spared if stage.always else max(spared, tokens - self._excess))
                if self._excess <= 0 or self._size(at, claim) <= 2 * spared:
                    return
            self._replace(at, claim)
            held -= tokens
            if claim.reason == "words":
                self._tokens -= _STAND_IN
                while questions and questions[0][0] < at:
                    self._replace(*questions.pop(0))

    def _forget(self, stage: Stage) -> None:
        lines = [line for line in self.ledger if line.verb in stage.of]
        held, forgotten = sum(self._costs[line] for line in lines), set()
        for line in sorted(lines, key=lambda line: (line.verb == "Running", line.verb not in _FETCHED_AGAIN)):
            if held <= self._share * stage.spares or self._excess <= 0:
                break
            forgotten.add(line)
            held -= self._costs[line]
            self._tokens -= self._costs[line]
        self.ledger = tuple(line for line in self.ledger if line not in forgotten)


def _within_limits(claims: Mapping[int, list[Claim]], taken: Mapping[int, Round]) -> dict[int, list[Claim]]:
    """The reply before the current prompt stays whole. Earlier ones are shorter, and only the last few answers stay."""
    limited = {at: list(claims[at]) for at in taken if at in claims}
    replies = answers = tokens = 0
    for at in reversed(limited):
        reasons = {claim.reason for claim in limited[at]}
        if not reasons & {"question", "answer"}:
            continue
        replies += 1
        tokens += size(taken[at])
        if "answer" in reasons:
            answers += 1
        if "answer" in reasons and answers > _ANSWERS:
            limited[at] = [claim for claim in limited[at] if claim.reason != "answer"]
        elif replies > 1 and tokens > _ANSWERS_TOKENS:
            for place, claim in enumerate(limited[at]):
                if clip := _EARLIER_CLIPS.get(claim.reason):
                    limited[at][place] = replace(claim, clip=min(clip, claim.clip or clip))
    return limited


class _Gap(NamedTuple):
    """Where a stand-in goes, the messages that it stands for, and what those did."""

    at: int
    first: int  # 0 if a note stands for them all, but does not list all that they did
    last: int
    done: Ledger


def with_stand_ins(view: View, items: Round, lines: Ledger, archived: int) -> Round:
    """Put a stand-in wherever messages up to `archived` have left and no note stands, and the table after the last."""
    present = {item.number for item in shown_in(items)}
    replies_shown = {key.message for key in calls_in(items)}
    lines = tuple(line for line in lines if line.verb != "Called" or line.number not in replies_shown)
    gaps, items = _gaps(items, present, lines, archived), list(items)
    if view.table:
        at = gaps[-1].at if gaps else 0
        items.insert(at, insert("table", wording.table(view.table, view.number), view.number, view.count))
    # A stand-in that reads as it did need not be counted or stored again.
    earlier = {(item.text, item.number): item for item in view.inserted("pointer") if item.id}
    for at, first, last, done in reversed(gaps):
        mixed = not present.isdisjoint(range(first, last))
        prefix = view.setup.offered_prefix if last == gaps[-1].last else None  # how to get them back is said once
        text = wording.archived(first, last, done, prefix, mixed)
        items.insert(at, earlier.get((text, last)) or insert("pointer", text, last, view.count))
    return items


def _gaps(items: Round, present: set[int], lines: Ledger, archived: int) -> list[_Gap]:
    accounted = set(present)
    anchors = []  # what a stand-in may follow: the place after each, and its last message
    end = 0
    for round in rounds(items):
        end += len(round)
        for item in round:
            noted = wording.noted(item.text) if isinstance(item, Inserted) and item.kind == "note" else range(0)
            accounted.update(noted)
            if noted or role(item) in ("user", "system"):
                anchors.append((end, item.number))
    gaps = []
    for (at, after), (_, through) in pairwise([(0, 0), *anchors, (0, archived)]):
        numbers = range(after + 1, min(through, archived) + 1)
        done = tuple(line for line in lines if line.number in numbers)
        if first := _first_missing(numbers, accounted):
            gaps.append(_Gap(at, first, _first_missing(reversed(numbers), accounted), done))
        elif done:
            gaps.append(_Gap(at, 0, done[-1].number, done))
    return gaps


def _first_missing(numbers: Iterable[int], accounted: set[int]) -> int:
    return next((number for number in numbers if number not in accounted), 0)
