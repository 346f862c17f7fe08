"""Where did this happen? Searching the store, and recalling as of one step."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import islice

from timeslip.archive import whole_store
from timeslip.archive.phrases import Phrase
from timeslip.archive.search import LONGEST_QUERY
from timeslip.core.entries import Entry, RunEnd, Said
from timeslip.core.message import Json
from timeslip.errors import NotFound
from timeslip.reports import outline
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.turn import recall as recall_tool

_HITS = 20  # of a recall, besides those in the tool's answer
_MOST_NAMES = 1_000

# A conversation's number, and what to say of it besides its outline.
_Found = tuple[int, Json]


def conversations(forest: Forest, query: str, limit: int) -> Json:
    """Newest first. With a query, those with an exact match come first, each with the passage that matched."""
    listed: dict[int, Json] = {}
    for conversation, match in _found(forest, query.strip()):
        if conversation not in listed and (about := outline.conversations(forest, among=[conversation])):
            listed[conversation] = asdict(about[0]) | match
        if len(listed) > limit:
            break
    remaining = [about for conversation, about in listed.items() if forest.tree.segments(conversation)]
    return {"conversations": remaining[:limit], "more": len(listed) > limit}


def _found(forest: Forest, query: str) -> Iterator[_Found]:
    if not query:
        yield from ((conversation, {}) for conversation in forest.tree.conversations())
        return
    if len(query) <= LONGEST_QUERY:  # or else the search by words says what is wrong
        yield from _by_name(forest, query)
        yield from _by_phrase(forest, Phrase.from_query(query))
    for hit in whole_store.best_of_each(forest, query):
        with suppress(NotFound):  # deleted since
            yield _matched(forest, forest.tree.get(hit.passage.entry_id), hit.passage.text, exact=False)


def _by_name(forest: Forest, name: str) -> Iterator[_Found]:
    for reference in forest.tree.names_like(name, _MOST_NAMES) + forest.tree.starting_with(name):
        with suppress(NotFound):  # deleted since
            head = forest.find(reference)
            yield head.conversation, {"head": head.id, "exact": True}


def _by_phrase(forest: Forest, phrase: Phrase) -> Iterator[_Found]:
    def first(conversation: int) -> _Found | None:
        for match in phrase.on_any_branch(forest, conversation):
            return _matched(forest, match.entry, match.text, exact=True)
        for end in forest.tree.everything(conversation, kinds=["run"]):  # the index has only what recall may find
            if isinstance(end.body, RunEnd) and end.body.error and phrase.is_in(end.body.error):
                return _matched(forest, end, end.body.error, exact=True)
        return None

    return whole_store.each_conversation(forest, first)


def _matched(forest: Forest, entry: Entry, text: str, *, exact: bool) -> _Found:
    elsewhere = not forest.tree.holds(forest.lead_of(forest.tree.newest(entry.conversation)), entry)
    place = {"head": entry.id, "number": entry.number, "on_another_branch": elsewhere}
    return entry.conversation, place | {"match": text.strip(), "exact": exact}


def recall(forest: Forest, entry: Entry, query: str) -> Json:
    """Exact matches first. `given` marks the passages in the tool's answer, and `asked` whether the model had it."""
    head, answer, asked = _answer(forest, entry, query)
    phrase = Phrase.from_query(query)
    hits = []
    reach = max(_HITS, max(answer.held, default=0) + 1)
    for rank, passage in enumerate(islice(answer.search, reach)):
        if rank < _HITS or rank in answer.held:
            hits.append(asdict(passage) | {"given": rank in answer.held, "exact": phrase.is_in(passage.text)})
    known = {hit["entry_id"] for hit in hits if hit["exact"]}
    for match in islice(phrase.on_timeline(forest, head), _HITS):
        if match.entry.id not in known:
            place = {"entry_id": match.entry.id, "message": match.entry.number, "speaker": match.entry.speaker}
            hits.append(place | {"text": match.text, "given": False, "exact": True})
    hits.sort(key=lambda hit: not hit["exact"])
    return {"hits": hits, "total": max(len(answer.search), len(hits)), "answer": answer.text, "asked": asked}


def _answer(forest: Forest, entry: Entry, query: str) -> tuple[Entry, recall_tool.Recalled, bool]:
    """The answer that the model had at this step, if it is this query's. Or else as of the step's request."""

    def at(head: Entry) -> recall_tool.Recalled:
        return recall_tool.searched(Head(forest, forest.point(head)), query)

    for result in forest.tree.page(entry.segment, entry.depth, 2):  # the step may be the result, or its call
        if isinstance(result.body, Said) and result.body.recalled and result.body.answers and result.parent:
            before = forest.tree.get(result.parent)
            if (answer := at(before)).text == result.text:
                return before, answer, True
    if trace := outline.view_at(forest, entry)[1]:
        entry = forest.tree.get(trace.at)
    return entry, at(entry), False
