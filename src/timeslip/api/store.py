"""The public face of a database of conversations."""

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from timeslip.api.timeline import KEEP, Keep, Timeline, amended
from timeslip.core.entries import Entry, Setup
from timeslip.core.message import Format, Json
from timeslip.core.tokens import estimate
from timeslip.database import connect
from timeslip.database import shown_location as shown_location  # for the doors, which may not import `database`
from timeslip.errors import InvalidInput, NotFound, TimeslipError
from timeslip.reports import outline, steps
from timeslip.reports.outline import Conversation
from timeslip.reports.steps import RecordedRun
from timeslip.timeline import files, names, rewinding, runs
from timeslip.timeline.files import Restore, Restored
from timeslip.timeline.forest import LONGEST_NAME, Forest, is_name
from timeslip.timeline.head import Head
from timeslip.upkeep import copying, erasure, redaction
from timeslip.upkeep.redaction import Redacted
from timeslip.upkeep.secret import Secret


class Store:
    """Conversations, each a tree of entries. Get one from `timeslip.open`; threads may share it."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest

    def __repr__(self) -> str:
        return f"<Store {self._forest.database.location}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._forest.close()

    def start(
        self,
        *,
        budget: int | str | None = 32_000,
        system_prompt: str | list[Json] | None = None,
        tools: Sequence[Json] | None = None,
        format: Format = "chat",
        workspace: str | os.PathLike[str] | None = None,
    ) -> Timeline:
        """Begin a conversation. `budget` caps each request's input, in tokens; `tools` are the provider's own JSON.

        The files under `workspace` are saved at each prompt, round of tools and answer.
        Raises `BudgetTooSmall` if the system text and tools leave no room for messages.
        """
        setup = amended(Setup(), budget, system_prompt, tools, format)
        return Timeline(Head.start(self._forest, replace(setup, workspace=files.adopt(self._forest, workspace))))

    def at(self, id: str) -> Timeline:
        """The timeline that ends at an entry or a run. Appending to it branches. Raises `NotFound`."""
        return Timeline(Head(self._forest, self._forest.point(self._forest.tree.get(id))))

    def timeline(
        self,
        name: str,
        *,
        budget: int | str | Keep | None = KEEP,
        system_prompt: str | list[Json] | Keep | None = KEEP,
        tools: Sequence[Json] | Keep | None = KEEP,
        format: Format | Keep = KEEP,
        workspace: str | os.PathLike[str] | Keep | None = KEEP,
    ) -> Timeline:
        """Open a named head, or create it with the defaults of `start`. Options that are given replace its own."""
        if workspace is not KEEP:
            folder = files.adopt(self._forest, workspace)

        def setup(old: Setup) -> Setup:
            if workspace is not KEEP:
                old = replace(old, workspace=folder)
            return amended(old, budget, system_prompt, tools, format)

        return Timeline(open_named(self._forest, name, setup))

    def find(self, name: str) -> Timeline | None:
        """The timeline of that name as it is now, or None. It writes nothing, and appending to it branches."""
        check_name(name)
        if head := _head_named(self._forest, name):
            return Timeline(Head(self._forest, head.point))
        return None

    def conversations(self) -> list[Conversation]:
        """All of them, the one that was last written to first."""
        return outline.conversations(self._forest, None)

    def branches(self, id: str) -> list[Timeline]:
        """The end of each branch of the conversation that holds an entry, a run or a name, oldest first."""
        return [self.at(leaf.id) for leaf in self._forest.tree.leaves(self._entry(id).conversation)]

    def run(self, id: str) -> RecordedRun:
        """The run that ends at an entry, a run's id or a name. Raises `NotFound`."""
        run = steps.last_run(Head(self._forest, self._forest.point(self._forest.find(id))))
        if run is None:
            raise NotFound(f"there is no run at {id}: its timeline has no message")
        return run

    def name(self, id: str, name: str, *, move: bool = False) -> None:
        """Give a name to the timeline that ends at an entry, a run or another name.

        Raises `InvalidInput` if another head has that name, unless it may `move`, and `HeadMoved` while a run holds it.
        """
        check_name(name)
        names.give(self._forest, self._entry(id), name, move=move)

    def restore(self, id: str, *, paths: Sequence[str | os.PathLike[str]] = (), dry_run: bool = False) -> Restored:
        """Put the workspace back as it was at an entry or a run, or only `paths` within it. No timeline moves.

        The present is saved first: restore the result's `undo` to get it back. Raises `NotFound` if there is no
        snapshot, and `WorkspaceError`, saying how to finish or undo it, if it had to stop.
        """
        restore = Restore(self._forest, self._forest.tree.get(id), paths, keep=not dry_run)
        if dry_run:
            return restore.preview
        return restore.apply(rewinding.save_present(self._forest, restore))

    def redact(self, text: str, *, dry_run: bool = False) -> Redacted:
        """Replace a leaked secret with "[redacted]" in every conversation, and wipe its traces from the store.

        The result says where it may still be. Raises `InvalidInput` for a text of under eight characters.
        """
        return redaction.redact(self._forest, Secret(text), dry_run=dry_run)

    def delete(self, id: str) -> None:
        """Delete for good the conversation that holds an entry, a run or a name, with every branch and snapshot."""
        erasure.delete(self._forest, [erasure.conversation_to_delete(self._forest, self._to_delete(id))])

    def delete_branch(self, id: str) -> None:
        """Delete for good the branch that ends at an entry, a run or a name. What another branch shares is kept.

        Raises `InvalidInput` if no branch ends there or it is the only one, and `HeadMoved` while a run holds its name.
        """
        erasure.delete_branch(self._forest, self._to_delete(id))

    def _to_delete(self, id_or_name: str) -> Entry:
        try:
            return self._entry(id_or_name)
        except NotFound:
            erasure.finish_wipe(self._forest)  # this may be a second try, after the first was killed
            raise

    def _entry(self, id_or_name: str) -> Entry:
        tree = self._forest.tree
        if isinstance(id_or_name, str) and (named := tree.named(id_or_name)):
            return named
        return tree.get(id_or_name)


def check_name(name: str) -> None:
    if not is_name(name):
        raise InvalidInput(f"a timeline's name is 1 to {LONGEST_NAME} printable characters, not {name!r:.60}")


def open_named(forest: Forest, name: str, setup: Callable[[Setup], Setup]) -> Head:
    check_name(name)
    if (head := _head_named(forest, name)) is None:
        with forest.transaction(f"name {name}"):
            if (head := _head_named(forest, name)) is None:  # still, now that no other writer can create it
                return Head.start(forest, setup(Setup()), name)
    if (wanted := setup(head.view.setup)) != head.view.setup:
        runs.require_idle(head)
        head.configure(wanted)
    return head


def _head_named(forest: Forest, name: str) -> Head | None:
    if entry := forest.tree.named(name):
        with suppress(NotFound):  # it has just been deleted
            head = Head(forest, forest.point(entry), name)
            head.fresh()
            return head
    return None


def open(location: str | os.PathLike[str], *, count_tokens: Callable[[str], int] | None = None) -> Store:
    """Open the store at a path or a postgresql:// URL, creating it if need be, or a private one at ":memory:".

    `count_tokens` replaces the built-in estimate with your own count of a text's tokens.
    Raises `StoreError` if it cannot be reached, is something else, or comes from a newer timeslip.
    """
    return Store(open_forest(location, count_tokens=count_tokens))


def open_forest(
    location: str | os.PathLike[str], *, count_tokens: Callable[[str], int] | None = None, create: bool = True
) -> Forest:
    forest = Forest(connect(location, create=create), count_tokens or estimate)
    weakref.finalize(forest, forest.backlog.catch_up)  # for a store that is dropped, and never closed
    with suppress(TimeslipError):  # a store that cannot be mended now can still be read, and `check` reports it
        if forest.database.index_is_unreadable():
            copying.rebuild_index(forest.database)
            erasure.wipe_traces(forest, "the index was rebuilt")  # of the deletion that broke it
    erasure.finish_wipe(forest)
    return forest


@functools.cache
def _process_store() -> Store:
    return open(":memory:")


def given_or_default(store: Store | str | os.PathLike[str] | None) -> Store:
    """The default is `TIMESLIP_STORE`, or else one in-memory store for the process."""
    if store is None:
        store = os.environ.get("TIMESLIP_STORE") or _process_store()
    if isinstance(store, Store):
        return store
    return open(store)


def forest_of(store: Store) -> Forest:
    """For our own doors, which need more than the public surface."""
    return store._forest
