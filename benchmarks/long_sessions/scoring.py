"""The model's side of a session: what each request lacks, what is done about it, and what it all costs."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache

import pydantic_core

from benchmarks.long_sessions.clients import CLIENTS
from benchmarks.long_sessions.logs import Json
from benchmarks.long_sessions.sessions import Need, Session, to_json

_AROUND = 6_000  # characters that a search gives for each missing string
_MOST_FOUND = 24_000


@dataclass
class Score:
    totals: Counter[str] = field(default_factory=Counter)
    misses: list[Json] = field(default_factory=list)  # one for each missing string

    def add(self, other: "Score") -> None:
        self.totals.update(other.totals)
        self.misses += other.misses

    def share(self, part: str, whole: str) -> float | None:
        if not self.totals[whole]:
            return None
        return self.totals[part] / self.totals[whole]


class Model:
    """Gives the recorded reply of the current step, after a search if the request lacks something that it needs."""

    def __init__(self, session: Session) -> None:
        self.score = Score()
        self.now = session.log.steps[0].time
        self.added: list[Json] = []  # to the client's history by the last answer: a reply, or a search and its result
        self.searched = False
        self._session = session
        self._client = CLIENTS[session.log.protocol]
        self._provider = self._client.PROVIDER(session.rate)
        self._number = 0
        self._places: dict[str, int] = {}  # where each string was in an earlier request

    def begin(self, number: int) -> None:
        self._number = number
        self.now = self._session.log.steps[number].time
        self.searched = False

    def answer(self, request: bytes) -> Json:
        missing = []
        if not self.searched:
            missing = self._check(request)
        self.searched = bool(missing)
        if missing:
            call, result = self._client.search(f"search_{self._number}", self._found(missing))
            reply, self.added = [call], [call, result]
        else:
            reply = self.added = self._session.log.steps[self._number].reply
        return self.charge(request, reply)

    def charge(self, request: bytes, reply: list[Json]) -> Json:
        bill = self._provider.bill(pydantic_core.from_json(request), reply, self.now)
        self.score.totals.update(requests=1, tokens=bill.sent, cost=bill.cost)
        return self._provider.response(self._session.log.model, str(self.score.totals["requests"]), reply, bill)

    def _check(self, request: bytes) -> list[Need]:
        """Score a step's first request, and return what it lacks."""
        wanted, totals = self._session.wanted[self._number], self.score.totals
        for kind, texts in wanted.kept.items():
            totals[f"{kind} wanted"] += len(texts)
            totals[f"{kind} in view"] += sum(self._holds(request, text) for text in texts)
        missing = [need for need in wanted.needs if not self._holds(request, need.text)]
        totals["steps"] += 1
        totals["misses"] += bool(missing)
        totals["edits"] += wanted.edits
        totals["blind edits"] += any(need.kind == "line" for need in missing)
        self.score.misses += map(self._described, missing)
        return missing

    def _holds(self, request: bytes, text: str) -> bool:
        for spelling in _spellings(text):
            if request.startswith(spelling, self._places.get(text, 0)):
                return True
            if (place := request.find(spelling)) >= 0:
                self._places[text] = place
                return True
        return False

    def _found(self, missing: list[Need]) -> str:
        known = self._session.wanted[self._number].known
        found = ""
        for need in missing:
            if need.text not in found:
                start = max(need.position - _AROUND // 2, 0)
                found += self._session.text[start : min(start + _AROUND, known)] + "\n"
        return found[:_MOST_FOUND]

    def _described(self, need: Need) -> Json:
        passage = self._session.passage_at(need.position)
        stood = {"steps_back": self._number - passage.step, "in": passage.kind, "tool": None, "subject": None}
        if passage.call:
            stood |= {"tool": passage.call.tool, "subject": passage.call.subject}
        return {
            "session": self._session.name,
            "step": self._number,
            "tool": need.call.tool,
            "subject": need.call.subject,
            "kind": need.kind,
            "text": need.text,
            "stood": stood,
        }


@cache
def _spellings(text: str) -> list[bytes]:
    """As JSON has it, and as JSON within JSON does, such as a call's arguments."""
    once = to_json(text)[1:-1]
    twice = to_json(once)[1:-1]
    return [spelling.encode() for spelling in dict.fromkeys([once, twice])]
