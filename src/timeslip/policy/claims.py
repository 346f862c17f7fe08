"""What in a view cannot be fetched again, and so has a claim on the thread; and how a round looks with only that."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from timeslip.core.entries import CallKey, Look
from timeslip.core.items import Inserted, Item, Round, Shown, calls_in, message_at, role, shown_in
from timeslip.core.message import Call, Opaque, Result, text_of
from timeslip.core.tokens import Counter
from timeslip.policy import clients, ledger
from timeslip.policy.ledger import Exchange
from timeslip.policy.statements import Statement, has_words, is_news, statements_in

Reason = Literal[
    "words",  # the user's, or a sub-agent's task
    "relayed",  # the user's, through a tool
    "question",  # the reply that a prompt answers, or that the current prompt may be about
    "answer",  # any other that ended a turn
    "plan",
    "standing",  # a skill, or a change to the tools
    "compaction",  # the provider's, which is all that it has of what came before
    "note",
    "statement",  # the client's own
    "in a result",  # a statement that a page could have forged
    "report",  # a sub-agent's, as a tool's result
]

_ASIDE_CLIP = 120  # characters of what a model said beside a call that stays
_LONGEST_STATEMENT = 12_000  # characters
_NEWS_LASTS = 2  # prompts, after which news and reports have been acted on, and can be recalled
_OLD_NEWS_CLIP = 300
_LONGEST_RELAYED = 4_000
_LAUNCH_NOTICE = 200  # characters in a result that only says that a skill's text will follow
_LONGEST_CALL_OF_A_NOTE = 600  # characters


@dataclass(frozen=True)
class Claim:
    """On a message's own text, unless it names calls with their results, or one tagged block."""

    reason: Reason
    number: int  # of its message
    calls: tuple[CallKey, ...] = ()
    block: int | None = None
    clip: int | None = None


def claims_in(rounds: Sequence[Round]) -> dict[int, list[Claim]]:
    """By the place of each round that has any."""
    finder, found = _Finder(rounds), {}
    for at in reversed(range(len(rounds))):
        if claims := finder.claims(at):
            found[at] = claims
    return found


def essential(rounds: Sequence[Round], count: Counter) -> dict[int, Round]:
    """What a model may not fold: the user's words, the questions that they answer, and what stands."""
    kept = {}
    for at, claims in claims_in(rounds).items():
        if firm := [claim for claim in claims if _is_essential(claim, rounds, at)]:
            kept[at] = as_claimed(rounds[at], firm, count)
    return kept


def _is_essential(claim: Claim, rounds: Sequence[Round], at: int) -> bool:
    if claim.reason == "question":
        prompt = next(item for item in chain(*rounds[at + 1 :]) if isinstance(item, Shown))
        return clients.answers(prompt.message.speech, _speech(rounds[at]))
    return claim.reason not in ("note", "answer", "report")


class _Finder:
    """Is asked about rounds newest first, and so knows what something later has replaced."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        self._rounds = rounds
        self._replaced: set[object] = set()
        self._finished: set[str] = set()  # the items of a plan that are done with
        self._next_prompt: Shown | None = None  # unless a reply comes first
        self._prompts = 0  # that are later
        self._replied = next((item.number for item in chain(*rounds) if _is_a_reply(item)), None)

    def claims(self, at: int) -> list[Claim]:
        round = self._rounds[at]
        before = self._rounds[at - 1] if at else []
        found: list[Claim] = []
        for item in reversed(round):
            if isinstance(item, Shown):
                found += self._of_a_message(item, before)
            elif item.kind == "note":
                found.append(_of_a_note(item, round))
        if shown := calls_in(round):
            for exchange in reversed(ledger.exchanges(round)):
                if exchange.key in shown:
                    found += self._of_an_exchange(exchange, round)
        if role(round[0]) == "user" and any(claim.reason == "words" for claim in found):
            self._next_prompt = shown_in(round)[0]
            self._prompts += 1
        elif any(map(_is_a_reply, round)):
            found += self._of_an_answer(round)
            self._next_prompt = None
        return found[::-1]

    def _is_latest(self, kind: object) -> bool:
        is_latest = kind not in self._replaced
        self._replaced.add(kind)
        return is_latest

    def _of_a_message(self, item: Shown, before: Round) -> Iterator[Claim]:
        message, number, clip = item.message, item.number, item.look.clip
        if any(isinstance(part, Opaque) and part.kind.startswith("compaction") for part in message.parts):
            if self._is_latest("compaction"):
                yield Claim("compaction", number)
            return
        if message.raw.get(clients.PURPOSE) == "standing" or any(map(clients.changes_tools, message.parts)):
            yield Claim("standing", number, tuple(key for key in item.said.answers if key), clip=clip)
        elif message.role == "user" and _is_a_skill(item, before):
            yield Claim("standing", number, clip=clip)
            return
        statements = statements_in(message, opens_a_turn=self._opens_a_turn(item, before))
        if message.from_user and has_words(message, statements):
            yield Claim("words", number, clip=clip)
        for statement in reversed(statements):
            if claim := self._of_a_statement(statement, item):
                yield claim
        if message.role == "assistant" and clients.proposes_a_plan(message) and self._is_latest("proposed plan"):
            yield Claim("plan", number, clip=clip)

    def _opens_a_turn(self, item: Shown, before: Round) -> bool:
        """Whether nothing else there could be the prompt. If what came before has left, an earlier cut's look says."""
        if self._next_prompt and self._next_prompt.number == item.number + 1:
            return False
        if before and before[-1].number == item.number - 1:
            return role(before[-1]) not in ("user", "tool")
        return item.look.block_clip is None

    def _of_a_statement(self, statement: Statement, item: Shown) -> Claim | None:
        kind, block, result = statement
        look, number = item.look, item.number
        if block in look.omitted or (result in look.emptied and block not in look.rescued) or kind in self._replaced:
            return None
        if result is not None:
            key = item.said.answers[item.message.results.index(item.message.parts[result])]
            if key is None or not self._is_latest(("in a result", kind)):
                return None
            return Claim("in a result", number, (key,), block, look.block_clip or _LONGEST_STATEMENT)
        self._replaced.add(kind)
        longest = _LONGEST_STATEMENT
        text = item.message.text if block is None else item.message.tagged[block].text
        if self._prompts > _NEWS_LASTS and is_news(text):
            longest = _OLD_NEWS_CLIP
        if block is not None:
            return Claim("statement", number, (), block, min(longest, look.block_clip or longest))
        if role(item) == "assistant" and (self._replied is None or number < self._replied):
            return Claim("words", number, clip=look.clip)  # what a conversation opens with is its task
        return Claim("statement", number, clip=min(longest, look.clip or longest))

    def _of_an_exchange(self, exchange: Exchange, round: Round) -> Iterator[Claim]:
        key, call, result, number = exchange
        holder = message_at(round, number)
        if result and holder.message.parts.index(result) in holder.look.emptied:
            return
        clip = holder.look.clip if result else None
        if reason := self._reason_for(call, result):
            yield Claim(reason, number, (key,), clip=clip)
        elif result and (relayed := clients.relayed(text_of(result.parts))):
            # A third of a clip is the text's end, which is where a client puts what the user said.
            yield Claim("relayed", number, (key,), clip=clip or 3 * min(len(relayed), _LONGEST_RELAYED))

    def _reason_for(self, call: Call, result: Result | None) -> Reason | None:
        if clients.asks_the_user(call) or (result and clients.gives_a_reason(result)):
            return "relayed"
        if result and (result.error or clients.says_unchanged(result)):
            return None
        if clients.amends_the_plan(call):
            item, is_done = clients.plan_item(call, result)
            if is_done:
                self._finished.add(item)
            return "plan" if item not in self._finished and call.name not in self._replaced else None
        if clients.holds_the_approved_plan(call, result):
            return "plan" if self._is_latest("approved plan") else None
        if clients.writes_the_plan(call):
            return "plan" if self._is_latest(call.name) else None
        if clients.loads_a_skill(call) or clients.finds_tools(call):
            return "standing" if self._is_latest((call.name, call.arguments)) else None
        if result and clients.is_a_report(call, result) and self._prompts <= _NEWS_LASTS:
            return "report"
        return None

    def _of_an_answer(self, round: Round) -> Iterator[Claim]:
        speech = _speech(round)
        if self._next_prompt is None or not speech.strip() or calls_in(round):
            return
        typed = clients.what_was_typed(self._next_prompt.message.speech)
        is_needed = self._prompts == 1 or clients.answers(typed, speech)
        for item in shown_in(round):
            if item.message.speech:
                yield Claim("question" if is_needed else "answer", item.number, clip=item.look.clip)


def _is_a_reply(item: Item) -> bool:
    return isinstance(item, Shown) and role(item) == "assistant" and not statements_in(item.message, opens_a_turn=False)


def _speech(round: Round) -> str:
    return "".join(item.message.speech for item in shown_in(round))


def _of_a_note(note: Inserted, round: Round) -> Claim:
    """It stays as its call's result, unless that call is too long to be worth keeping."""
    calls = calls_in(round)
    keys = tuple(key for key in note.calls if key in calls)
    if any(len(calls[key].arguments) > _LONGEST_CALL_OF_A_NOTE for key in keys):
        keys = ()
    return Claim("note", note.number, keys)


def _is_a_skill(item: Shown, before: Round) -> bool:
    if clients.is_skill_text(item.message):
        return True
    if not before or before[-1].number != item.number - 1 or len(item.message.speech) <= _LAUNCH_NOTICE:
        return False
    results = [one.result for one in ledger.exchanges(before) if clients.loads_a_skill(one.call)]
    return any(result and len(text_of(result.parts)) <= _LAUNCH_NOTICE for result in results)


def as_claimed(round: Round, claims: Sequence[Claim], count: Counter) -> Round:
    """Only what is claimed. Models copy what they see, so a call is shown whole or not at all."""
    keys = _calls_of(claims)
    notes = {claim.number: claim for claim in claims if claim.reason == "note"}
    items: Round = []
    loose: Round = []
    for item in round:
        if isinstance(item, Shown):
            own = [claim for claim in claims if claim.number == item.number and claim.reason != "note"]
            has_a_call = not keys.isdisjoint([*dict(item.calls), *item.said.answers])
            is_reasoning = item.message.raw.get("type") == "reasoning"  # some servers want its place kept
            if own or has_a_call or (keys and is_reasoning):
                items.append(item.changed(count, **_look(item, own, keys)._asdict()))
        elif item.kind == "note" and item.number in notes and not notes[item.number].calls:
            loose.append(replace(item, round=None, calls=()))
        elif keys.intersection(item.calls):
            items.append(item)
    return items + loose


def _calls_of(claims: Iterable[Claim]) -> set[CallKey]:
    return set(chain.from_iterable(claim.calls for claim in claims))


def _look(item: Shown, claims: list[Claim], shown_calls: set[CallKey]) -> Look:
    message = item.message
    blocks = tuple(claim.block for claim in claims if claim.block is not None)
    block_clips = [claim.clip for claim in claims if claim.block is not None and claim.clip]
    on_texts = [claim for claim in claims if claim.block is None]
    clip = min((claim.clip for claim in on_texts if claim.clip is not None), default=None)
    if clip is not None and clip >= len(message.text):
        clip = None
    if message.role == "assistant":
        hidden = tuple(at for at in range(len(message.calls)) if CallKey(item.number, at) not in shown_calls)
        if all(claim.calls for claim in on_texts):
            clip = _ASIDE_CLIP
        spared = message.places(lambda part: isinstance(part, Call))
        return Look(clip, thinking=False, signatures=item.look.signatures, hidden_calls=hidden, spared=spared)
    whole = _calls_of(on_texts)
    results = zip(message.places(lambda part: isinstance(part, Result)), item.said.answers, strict=False)
    emptied = tuple(place for place, key in results if key not in whole)
    statements = statements_in(message, opens_a_turn=False)
    omitted = [one.block for one in statements if one.block is not None and one.result is None]
    if on_texts and not blocks and not has_words(message, statements) and message.role == "user":
        omitted = [block for block in omitted if clients.is_injected(message.tagged[block].tag)]  # the prompt's wrapper
    return Look(
        clip,
        spared=message.places(clients.changes_tools) if clip else (),
        omitted=tuple(block for block in omitted if block not in blocks),
        emptied=emptied,
        rescued=blocks if emptied else (),
        block_clip=min(block_clips, default=None),
    )
