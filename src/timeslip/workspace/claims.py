"""Which stores keep which conversations' snapshots, as refs. Use it only while the repository is locked."""

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from timeslip.workspace.repository import Repository, short_hash


def _gone(stores: Collection[str]) -> list[str]:
    return [store for store in stores if os.path.isabs(store) and not os.path.exists(store)]


class Claims:
    """One store's. `store` is a file's real path, or else any name for the store."""

    def __init__(self, repository: Repository, store: str) -> None:
        self._repository = repository
        self._store = store

    def keep(self, conversation: str, id: str) -> None:
        """A store that was moved or copied by hand has no claim on the earlier snapshots, so it takes one now."""
        if not (folder := self._folder(conversation, self._store)).exists():
            self.join([conversation])
        if not (folder / id).exists():
            (folder / f"{id}.lock").unlink(missing_ok=True)
            self._repository.git("update-ref", str((folder / id).relative_to(self._repository.path)), id)

    def join(self, conversations: Collection[str]) -> None:
        """Keep whatever any store keeps of these."""
        if self._store not in (stores := self._repository.note("stores")):
            self._repository.set_note("stores", stores | {self._store: True})
        for conversation in conversations:
            ours = self._folder(conversation, self._store)
            for store in stores:
                for ref in self._folder(conversation, store).glob("?" * 40):
                    ours.mkdir(parents=True, exist_ok=True)
                    with suppress(FileExistsError):
                        os.link(ref, ours / ref.name)  # so that a daily backup costs no space

    def drop(self, conversation: str, ids: Collection[str]) -> None:
        """Give up some of a conversation's snapshots, for this store and for any whose file has gone."""
        if not self._folder(conversation, self._store).exists():
            self.join([conversation])
        for store in (self._store, *_gone(self._repository.note("stores"))):
            for id in ids:
                (self._folder(conversation, store) / id).unlink(missing_ok=True)

    def settle(self, deleted: Collection[str], holds: Callable[[str], bool]) -> set[str]:
        """Give up what this store has just `deleted`. Returns the conversations for which a claim has gone.

        What another store still keeps is looked at again each time. That store's file may have gone since, or this one
        may be another file under the same name, so `holds` says which conversations it has now.
        """
        stores, waiting = self._repository.note("stores"), self._repository.note("waiting")
        gone = _gone(stores)
        ours = set(deleted).union(*(waiting.pop(store, ()) for store in (self._store, *gone)))
        doubtful = ours.union(*waiting.values())
        self.join(held := set(filter(holds, doubtful)))
        released = set()
        for conversation in doubtful - held:
            claimants = [self._store]
            if conversation in ours:
                claimants += gone
            for store in claimants:
                if (folder := self._folder(conversation, store)).exists():
                    shutil.rmtree(folder)
                    released.add(conversation)
        kept = [one for one in ours - held if any(self._folder(one, store).exists() for store in stores)]
        self._repository.set_note("waiting", waiting | {self._store: sorted(kept)})
        return released

    def _folder(self, conversation: str, store: str) -> Path:
        return self._repository.path / "refs" / short_hash(store) / conversation
