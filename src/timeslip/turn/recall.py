"""The text of the model's `recall` tool, which never exceeds its allowance of tokens."""

from dataclasses import dataclass

from timeslip.archive import scopes, whole_store
from timeslip.archive.search import Passage, Search, allowance, read, row_history
from timeslip.core import wording
from timeslip.core.entries import Said
from timeslip.core.text import minute, page_end
from timeslip.errors import InvalidInput
from timeslip.policy.ledger import source_of
from timeslip.timeline.head import Head

_MOST_ELSEWHERE = 10  # passages
_LEAST_ROOM = 8  # tokens


@dataclass(frozen=True)
class Recalled:
    """The answer to a query."""

    text: str
    search: Search
    held: list[int]  # the places, in the search's order, of the passages that the text holds


def answer(
    head: Head,
    *,
    query: str = "",
    message: int = 0,
    page: int = 1,
    before: int = 0,
    after: int = 0,
    row: str = "",
    session: str = "",
) -> str:
    """Some models fill in every argument, so zero and the empty string mean that it was not given."""
    others = _other_sessions(head, session)
    if message:
        end = scopes.live_head(head.forest, others[0]) if session else head.entry
        entry = head.forest.tree.message(end, message)
        found = read(entry, page or 1, head.view)
        text = wording.page(entry.number, entry.speaker, found.page, found.pages, found.text)
        return wording.of_session(session, text) if session else text
    if row:
        return _row(head, row, before, after)
    if before or after or not (elsewhere := _elsewhere(head, query, others)):
        return searched(head, query, before, after).text
    here = searched(head, query, spent=head.view.count(elsewhere) + 2)
    return f"{here.text}\n\n{elsewhere}" if here.held else elsewhere


def _other_sessions(head: Head, only: str) -> list[int]:
    """Those that recall may reach. Never its own, whose other branches it must not know of."""
    forest, setup, others = head.forest, head.view.setup, []
    if setup.scope and setup.remembers:
        others = [one for one in scopes.conversations_in(forest, setup.scope) if one != head.entry.conversation]
    if only and not (others := [one for one in others if scopes.session_of(forest, one) == only]):
        raise InvalidInput(f"there is no other session {only!r:.40} to recall from")
    return others


def _elsewhere(head: Head, query: str, others: list[int]) -> str:
    """In half of the allowance at most. Empty if nothing matches."""
    forest = head.forest
    room = _Allowance(head, spent=allowance(head.view) // 2)
    for hit in whole_store.search(forest, query, _MOST_ELSEWHERE, others):
        session = scopes.session_of(forest, forest.tree.get(hit.head).conversation)
        if not room.take(wording.of_session(session, labelled(hit.passage))):
            break
    return "\n\n".join([wording.OTHER_SESSIONS, *room.pieces]) if room.pieces else ""


def searched(head: Head, query: str, before: int = 0, after: int = 0, spent: int = 0) -> Recalled:
    """The question matches itself, in the prompt and in calls to recall, and that is no find."""
    if not query.strip():
        raise InvalidInput("recall needs a query, the number of a message, or a table row")
    prompts = [item for item in head.view.shown if item.message.role == "user"]
    asker = head.forest.tree.get(prompts[-1].id) if prompts else None
    search = Search(head.forest, head.entry, query, before=before or None, after=after or None, asker=asker)
    room, in_view, offered = _Allowance(head, spent), [], []
    total, nothing = len(search), wording.NO_MATCH
    for place, passage in enumerate(search):
        if _is_a_query(head, passage):
            total -= 1
        elif passage.in_view and asker and passage.entry_id == asker.id:
            total, nothing = total - 1, wording.ONLY_THE_PROMPT
        elif passage.in_view:
            in_view.append(passage.message)
        else:
            offered.append(place)
            if not room.take(labelled(passage, _source(head, passage))):
                break
    if not room.pieces:
        return Recalled(wording.all_in_view(in_view) if in_view else nothing, search, [])
    heading = wording.matches(total, len(room.pieces), len(in_view), inexact=search.inexact)
    return Recalled("\n\n".join([heading, *room.pieces]), search, offered[: len(room.pieces)])


class _Allowance:
    def __init__(self, head: Head, spent: int = 0) -> None:
        self.pieces: list[str] = []
        self._count = head.view.count
        self._whole = self._left = max(_LEAST_ROOM, allowance(head.view) - spent)

    def take(self, piece: str) -> bool:
        """False once it is spent. While half is left, a piece is cut to fit: a short hit must not hide a long one."""
        if (tokens := self._count(piece) + 2) > self._left:
            if self._left >= self._whole / 2:
                self.pieces.append(piece[: page_end(piece, 0, self._left, self._count)])
            return False
        self.pieces.append(piece)
        self._left -= tokens
        return True


def _is_a_query(head: Head, passage: Passage) -> bool:
    said = head.forest.tree.get(passage.entry_id).body
    if not isinstance(said, Said) or {head.view.setup.our_tool(call.name) for call in said.message.calls} != {"recall"}:
        return False
    return said.round == head.view.tail.round or not said.message.speech


def _source(head: Head, passage: Passage) -> str | None:
    said = head.forest.tree.get(passage.entry_id).body
    if isinstance(said, Said) and len(said.answers) == 1 and (key := said.answers[0]):
        return source_of(head.call(key))
    return None


def labelled(passage: Passage, source: str | None = None) -> str:
    when, text = minute(passage.time), passage.text.strip()
    return wording.hit(passage.message, passage.speaker, when, passage.later, text, source)


def _row(head: Head, row: str, before: int, after: int) -> str:
    values = row_history(head.forest, head.entry, row)
    values = [value for value in values if value.message >= after and (not before or value.message < before)]
    room = _Allowance(head)
    for value in reversed(values):
        if not room.take(wording.row_value(value.message, value.value)):
            break
    return "\n".join([wording.row_values(row, len(values), len(room.pieces)), *reversed(room.pieces)])
