"""Where did this happen? Searching the store, and recalling as of one step."""

from dataclasses import asdict
from itertools import islice

from timeslip.core.entries import Entry
from timeslip.core.message import Json
from timeslip.timeline import everywhere, outline
from timeslip.timeline.archive import Search
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.turn import recall as recall_tool


def conversations(forest: Forest, query: str, limit: int) -> Json:
    name = query.strip()
    if not name:
        found = outline.conversations(forest, limit + 1)
        return {"conversations": [asdict(c) for c in found[:limit]], "more": len(found) > limit}
    tree = forest.tree
    heads = list(filter(None, map(tree.named, tree.names_like(name, limit + 1))))
    if len(name) >= 6:  # it may be the start of an id
        heads += map(tree.get, tree.starting_with(name))
    listed = {head.conversation: asdict(outline.conversation(forest, head)) for head in heads}
    for hit in everywhere.search(forest, query, limit + 1, each=1):
        head, match = tree.get(hit.head), {"match": hit.passage.text.strip(), "head": hit.passage.entry_id}
        listed.setdefault(head.conversation, asdict(outline.conversation(forest, head)) | match)
    return {"conversations": list(listed.values())[:limit], "more": len(listed) > limit}


def recall(forest: Forest, entry: Entry, query: str) -> Json:
    """As of the same moment as the step's request."""
    if trace := outline.view_at(forest, entry)[1]:
        entry = forest.tree.get(trace.at)
    answer = recall_tool.answer(Head(forest, forest.point(entry)), query=query)
    search = Search(forest, entry, query)
    hits = [asdict(p) | {"given": not p.in_view and p.text.strip()[:200] in answer} for p in islice(search, 20)]
    return {"hits": hits, "total": len(search), "answer": answer}
