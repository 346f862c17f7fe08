"""Deleting conversations or one branch for good, and wiping their traces. All else only moves text out of view."""

import json
import math
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import attrgetter

from timeslip import folders
from timeslip.core import saved
from timeslip.core.entries import Aside, Decision, Delegation, Entry, Rerun, RunEnd, Said, Snapshot, derived_id, new_id
from timeslip.core.message import Json
from timeslip.database.database import SEVERAL
from timeslip.database.settings import WIPE_FILE, WIPE_ROWS, WIPE_SNAPSHOTS
from timeslip.database.tree import Tree, key_of
from timeslip.errors import HeadMoved, InvalidInput, StoreError, TimeslipError, TimeslipWarning
from timeslip.timeline import files
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.timeline.names import clear_ended_lease, require_free

_RECORDS = (RunEnd, Aside, Snapshot)  # they change no view, so alone they make no branch, and go with their parent


def idle(forest: Forest, before: float) -> list[int]:
    """The conversations that were last written to, and last imported, before that time."""
    return [number for number in forest.tree.conversations() if _is_idle(forest, number, before)]


def _is_idle(forest: Forest, conversation: int, before: float) -> bool:
    last = forest.tree.last_active(conversation)
    return last is not None and last < before


def conversation_to_delete(forest: Forest, entry: Entry) -> int:
    """Raises `InvalidInput` if it may hold other chats than the entry's, unless the entry is its root."""
    if entry.parent and _may_hold_several_chats(forest.tree, entry.conversation):
        root = files.root_id(forest, entry)
        raise InvalidInput(
            f"{entry.id} is in a conversation that may hold several chats, which opened with the same words: "
            f"see them with `timeslip log {root}`, and delete {root} to delete them all"
        )
    return entry.conversation


def _may_hold_several_chats(tree: Tree, conversation: int) -> bool:
    """With no name and no ids to go by, the proxy and an import know a chat only by how it opens."""
    if _is_an_import_that_forks_early(tree, conversation):
        return True  # a name that was given afterwards belongs to only one of them
    return not tree.names(conversation) and _opening_was_answered_twice(tree, conversation)


def _opening_was_answered_twice(tree: Tree, conversation: int) -> bool:
    """Two chats that got the same answer share one branch, until both have gone on."""
    first_answers: set[str] = set()
    for branch in tree.branches(conversation):
        answers = filter(_is_a_proxied_answer, tree.walk(tree.get(branch.id), kinds=["run"]))
        for _, same_request in islice(groupby(answers, key=attrgetter("number")), 1):
            first_answers.update(answer.id for answer in same_request)
    return len(first_answers) > 1


def _is_a_proxied_answer(entry: Entry) -> bool:
    end = entry.body
    return isinstance(end, RunEnd) and end.agent == "proxy" and end.stop not in ("error", "cancelled")


def _is_an_import_that_forks_early(tree: Tree, conversation: int) -> bool:
    """Whether its source gave the messages no ids, and two branches part before the second prompt."""
    ends = [tree.get(leaf.id) for leaf in tree.leaves(conversation)]
    root, first = islice(tree.walk(ends[0]), 2)
    if not isinstance(first.body, Said) or first.id != derived_id(root.id, "", first.body.message.raw):
        return False
    for end in ends[1:]:
        shared = tree.walk(tree.fork(ends[0], end) or root, kinds=["message"])
        prompts = (entry for entry in shared if entry.speaker == "user")
        if len(list(islice(prompts, 2))) < 2:
            return True
    return False


def delete(forest: Forest, conversations: Collection[int], *, before: float = math.inf) -> int:
    """With every branch, name and snapshot. The store goes first: a snapshot too many harms nobody.

    Any that was written to or imported at `before` or later is spared. Returns the number deleted.
    Each goes in a transaction of its own, since a transaction needs as much free disk as it deletes.
    """
    deleted, done = 0, "what was deleted is gone"
    has_begun = False
    try:
        for conversation in sorted(set(conversations)):
            with forest.transaction(SEVERAL):
                forest.database.lock(conversation)
                if not _is_idle(forest, conversation, before):
                    continue
                has_begun = True  # noted before the commit, which an interruption may follow
                owe_wipe(forest, conversation)
                forest.remove(conversation)
            deleted += 1
    except StoreError as error:
        if not deleted:
            has_begun = False  # it was undone
            raise
        done = f"deleted {deleted:,} of the conversations, and then stopped: {error}"
        raise StoreError(done) from error
    finally:
        forest.forget()
        if has_begun:
            _wipe_or_warn(forest, done)
    return deleted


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


def plan_branch(forest: Forest, end: Entry) -> BranchErasure:
    """Raises `InvalidInput` unless a branch that can go alone ends at `end`, and `HeadMoved` if a run is on it."""
    tree, end = forest.tree, forest.tree.get(end.id)
    beside = {entry.id: entry for entry in tree.beside(end)}  # the past that it shares is not read
    names = tree.names(end.conversation)
    own = _unshared(tree, beside, end, names.values())
    doomed = _with_descendants(beside, [entry.id for entry in own])
    gone = sorted([*own, *(entry for entry in beside.values() if entry.id in doomed)], key=key_of)
    kept = [entry for entry in beside.values() if entry.id not in doomed]
    if snapshots := files.named_by(gone) - files.named_by(kept):
        snapshots -= files.named_by(entry for entry in tree.walk(end) if entry.id not in doomed)
    plan = BranchErasure(
        entries=gone,
        names=[name for name, id in names.items() if id in doomed],
        snapshots=snapshots,
        decisions=[entry for entry in gone if isinstance(entry.body, Decision) and entry.body.pause not in doomed],
    )
    if plan.decisions == gone:
        raise InvalidInput(f"{end.id} only records that a pause was decided, so it stays for as long as that pause")
    for name in plan.names:
        require_free(forest, name)
    _require_unneeded(doomed, kept)
    if files.interrupted_restores(forest, end.conversation) & doomed:
        raise InvalidInput("this branch has the files from before an interrupted restore: finish or undo that first")
    return plan


def _unshared(tree: Tree, beside: dict[str, Entry], end: Entry, named: Iterable[str]) -> list[Entry]:
    """The timeline that ends at `end`, from where no other branch and no other name needs it."""
    if any(_starts_a_sub_agent(tree, entry) for entry in tree.walk(end, kinds=["delegation"])):
        raise InvalidInput(f"{end.id} is a sub-agent's, which goes only with its call: delete the branch that has that")
    starts = set()
    for id, entry in beside.items():  # a sub-agent goes with its call
        if isinstance(entry.body, Delegation) and _starts_a_sub_agent(tree, entry):
            beside[id] = replace(entry, parent=entry.body.reply)
            starts.add(id)
    ending, sub_agents = _with_descendants(beside, {end.id}), _with_descendants(beside, starts)
    others = [id for id, entry in beside.items() if id not in sub_agents and not isinstance(entry.body, _RECORDS)]
    if later := next((beside[id] for id in others if id in ending), None):
        raise InvalidInput(f"{end.id} is not the end of a branch: one goes on to {tree.tip(later).id}")
    others += [id for id in named if id not in ending]
    own = list(tree.walk(end, since=_needed_by(tree, beside, end, others)))
    originals = [entry.body.source for entry in own if isinstance(entry.body, Rerun)]
    needed = _needed_by(tree, beside, end, others + originals)
    if not needed:
        raise InvalidInput(f"{end.id} ends the only branch of its conversation: delete the conversation instead")
    return [entry for entry in own if entry.depth >= needed]


def _starts_a_sub_agent(tree: Tree, delegation: Entry) -> bool:
    return tree.get(str(delegation.parent)).segment != delegation.segment


def _needed_by(tree: Tree, beside: dict[str, Entry], end: Entry, ids: Iterable[str]) -> int:
    """How many of the entries up to `end` lead to any of these."""
    found = set(ids)
    for entry in reversed(beside.values()):
        if entry.id in found and entry.parent:
            found.add(entry.parent)
    forks = tree.many(found - beside.keys()).values()
    return max((fork.depth + 1 for fork in forks if fork.conversation == end.conversation), default=0)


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


def delete_branch(forest: Forest, end: Entry, *, agreed: BranchErasure | None = None) -> None:
    """Raises as `plan_branch` does, and `HeadMoved` if more would go than was `agreed`."""
    conversation = end.conversation
    with forest.transaction(SEVERAL):
        names = forest.tree.names(conversation)
        for name in names:  # before the conversation, as a run locks them
            forest.database.lock(f"name {name}")
        forest.database.lock(conversation)
        plan = plan_branch(forest, end)
        if agreed and _takes_more(plan, agreed):
            raise HeadMoved("the branch has changed meanwhile, so nothing was deleted")
        for name in names:
            clear_ended_lease(forest, name)
        owe_wipe(forest, conversation, only=plan.snapshots)
        forest.remove_entries(plan.entries)
        for decision in plan.decisions:
            _decide_again(forest, decision)
    forest.refresh()
    _wipe_or_warn(forest, "the branch was deleted")


def _takes_more(plan: BranchErasure, agreed: BranchErasure) -> bool:
    more_entries = {entry.id for entry in plan.entries} - {entry.id for entry in agreed.entries}
    more_names = set(plan.names) - set(agreed.names)
    return bool(more_entries or more_names)


def _decide_again(forest: Forest, decision: Entry) -> None:
    """Put a decision straight after its pause, with none of its branch's text, so that no call is allowed twice."""
    body = decision.body_as(Decision)
    head = Head(forest, forest.point(forest.tree.get(body.pause)))
    head.edit(body, lambda view: view.without("waiting"), time=decision.time)


def owe_wipe(forest: Forest, conversation: int, only: Collection[str] | None = None) -> None:
    """In the transaction that removes entries: their traces are to be wiped, and its snapshots, or `only` some."""
    forest.tree.settings.owe_wipe(WIPE_ROWS)
    if workspaces := files.roots_by_workspace(forest, [conversation]):
        debt: Json = {"conversation": conversation, "workspaces": workspaces}
        if only is not None:
            debt["only"] = sorted(only)
        forest.tree.settings.put(f"{WIPE_SNAPSHOTS} {new_id()}", json.dumps(debt).encode())


def _free_snapshots(forest: Forest) -> None:
    owed = forest.tree.settings.owed_wipes()
    debts = {name: value for name, value in owed.items() if name.startswith(WIPE_SNAPSHOTS)}
    deleted: dict[str, list[str]] = defaultdict(list)  # so that each repository is tidied once
    for debt in map(json.loads, debts.values()):
        if "only" in debt:
            files.free_unused(forest, debt["conversation"], debt["workspaces"], set(debt["only"]))
        else:
            for workspace, roots in debt["workspaces"].items():
                deleted[workspace] += roots
    for workspace, roots in deleted.items():
        files.free(forest, workspace, [root for root in roots if not forest.tree.many([root])])
    for name, value in debts.items():
        forest.tree.settings.settle_wipe(name, value)


def _wipe_or_warn(forest: Forest, done: str) -> None:
    """After a deletion has committed."""
    try:
        _free_snapshots(forest)
    finally:
        remaining = wipe_traces(forest, done)
    if remaining:
        warnings.warn(
            f"{done}, but its text may stay in the files of {forest.database.location} until that store is next "
            "opened, since another reader or writer was using them",
            TimeslipWarning,
            stacklevel=1,
        )


def wipe_traces(forest: Forest, done: str, *, thorough: bool = False) -> list[str]:
    """After an erasure has committed. Returns where traces may remain. A `StoreError` begins with what is `done`."""
    try:
        return _scrub(forest, thorough=thorough)
    except StoreError as error:
        folders.empty_document_cache()
        raise StoreError(f"{done}, but the store's files may still hold the old text: {error}") from error


def finish_wipe(forest: Forest) -> None:
    """Do what any erasure has left undone. What cannot be done now stays owed, and `check` reports it."""
    with suppress(TimeslipError):
        if forest.tree.settings.owed_wipes():
            _free_snapshots(forest)
            _scrub(forest)


def _scrub(forest: Forest, *, thorough: bool = False) -> list[str]:
    debts = forest.tree.settings.owed_wipes()  # first: this wipe may miss an erasure that commits during it
    remaining = forest.database.scrub(thorough=thorough or WIPE_FILE in debts)
    folders.empty_document_cache()
    if not remaining:
        for name in debts.keys() & {WIPE_ROWS, WIPE_FILE}:
            forest.tree.settings.settle_wipe(name, debts[name])
    return remaining
