"""Deleting one branch for good, and keeping all that the rest of its conversation needs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from timeslip.core import saved
from timeslip.core.entries import Aside, Decision, Delegation, Entry, Rerun, RunEnd, Said, Snapshot
from timeslip.database.database import SEVERAL
from timeslip.errors import HeadMoved, InvalidInput
from timeslip.timeline import files
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.timeline.names import clear_ended_lease, require_free
from timeslip.upkeep import erasure

_RECORDS = (RunEnd, Aside, Snapshot)  # they change no view, so alone they make no branch, and go with their parent


@dataclass(frozen=True)
class BranchErasure:
    """What deleting a branch takes."""

    entries: list[Entry]  # parents first
    names: list[str]
    snapshots: set[str]
    decisions: list[Entry]  # those of the entries that decided a pause which stays

    @property
    def messages(self) -> list[Entry]:
        return [entry for entry in self.entries if isinstance(entry.body, Said)]


def plan(forest: Forest, end: Entry) -> BranchErasure:
    """Raises `InvalidInput` unless a branch that can go alone ends at `end`, and `HeadMoved` if a run is on it."""
    entries = {entry.id: entry for entry in forest.tree.everything(end.conversation)}
    names = forest.tree.names(end.conversation)
    doomed = _unshared(forest, entries, forest.tree.get(end.id), names.values())
    gone = [entry for entry in entries.values() if entry.id in doomed]
    kept = [entry for entry in entries.values() if entry.id not in doomed]
    loss = BranchErasure(
        entries=gone,
        names=[name for name, id in names.items() if id in doomed],
        snapshots=files.named_by(gone) - files.named_by(kept),
        decisions=[entry for entry in gone if isinstance(entry.body, Decision) and entry.body.pause not in doomed],
    )
    if loss.decisions == gone:
        raise InvalidInput(f"{end.id} only records that a pause was decided, so it stays for as long as that pause")
    for name in loss.names:
        require_free(forest, name)
    _require_unneeded(doomed, kept)
    if files.interrupted_restores(forest, end.conversation) & doomed:
        raise InvalidInput("this branch has the files from before an interrupted restore: finish or undo that first")
    return loss


def _unshared(forest: Forest, entries: dict[str, Entry], end: Entry, named: Iterable[str]) -> set[str]:
    """The ids of the timeline that ends at `end`, back to where another branch or another name needs it."""
    starts = set()
    for id, entry in entries.items():  # a sub-agent goes with its call
        if isinstance(entry.body, Delegation) and entries[str(entry.parent)].segment != entry.segment:
            entries[id] = replace(entry, parent=entry.body.reply)
            starts.add(id)
    ending, sub_agents = _with_descendants(entries, {end.id}), _with_descendants(entries, starts)
    if end.id in sub_agents:
        raise InvalidInput(f"{end.id} is a sub-agent's, which goes only with its call: delete the branch that has that")
    later = ending - sub_agents - {end.id}
    for entry in entries.values():
        if entry.id in later and not isinstance(entry.body, _RECORDS):
            raise InvalidInput(f"{end.id} is not the end of a branch: one goes on to {forest.tree.tip(entry).id}")
    timeline = _with_ancestors(entries, [end.id])
    others = [id for id, entry in entries.items() if id not in timeline and not isinstance(entry.body, _RECORDS)]
    others = [id for id in others if id not in sub_agents] + [id for id in named if id not in ending]
    reruns = [entries[id].body for id in timeline]
    others += [body.source for body in reruns if isinstance(body, Rerun) and body.source in entries]  # the originals
    if not others:
        raise InvalidInput(f"{end.id} ends the only branch of its conversation: delete the conversation instead")
    return _with_descendants(entries, timeline - _with_ancestors(entries, others))


def _with_ancestors(entries: dict[str, Entry], ids: Iterable[str]) -> set[str]:
    found = set(ids)
    for entry in reversed(entries.values()):
        if entry.id in found and entry.parent:
            found.add(entry.parent)
    return found


def _with_descendants(entries: dict[str, Entry], ids: Iterable[str]) -> set[str]:
    found = set(ids)
    for entry in entries.values():
        if entry.parent in found:
            found.add(entry.id)
    return found


def _require_unneeded(doomed: set[str], kept: list[Entry]) -> None:
    """A view or a request is rebuilt from the entries that it names."""
    for entry in kept:
        needed: set[str] = set()
        if entry.view:
            needed.update(saved.ids_needed(entry.view))
        if entry.trace:
            needed.add(entry.trace.at)
        if needed & doomed:
            raise InvalidInput(f"entry {entry.id}, on another branch, is rebuilt from this one: delete that one first")


def delete(forest: Forest, end: Entry, *, agreed: BranchErasure | None = None) -> None:
    """Raises as `plan` does, and `HeadMoved` if more would go than was `agreed`."""
    conversation = end.conversation
    with forest.transaction(SEVERAL):
        names = forest.tree.names(conversation)
        for name in names:  # before the conversation, as a run locks them
            forest.database.lock(f"name {name}")
        forest.database.lock(conversation)
        loss = plan(forest, end)
        if agreed and _takes_more(loss, agreed):
            raise HeadMoved("the branch has changed meanwhile, so nothing was deleted")
        for name in names:
            clear_ended_lease(forest, name)
        erasure.owe_wipe(forest, conversation, only=loss.snapshots)
        forest.remove_entries(loss.entries)
        for decision in loss.decisions:
            _decide_again(forest, decision)
    forest.refresh()
    erasure.wipe_or_warn(forest, "the branch was deleted")


def _takes_more(loss: BranchErasure, agreed: BranchErasure) -> bool:
    more_entries = {entry.id for entry in loss.entries} - {entry.id for entry in agreed.entries}
    more_names = set(loss.names) - set(agreed.names)
    return bool(more_entries or more_names)


def _decide_again(forest: Forest, decision: Entry) -> None:
    """Put a decision straight after its pause, with none of its branch's text, so that no call is allowed twice."""
    assert isinstance(decision.body, Decision)
    head = Head(forest, forest.point(forest.tree.get(decision.body.pause)))
    head.edit(decision.body, lambda view: view.without("waiting"), time=decision.time)
