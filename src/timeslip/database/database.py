"""What the layers above need from either database. Their SQL is common to both, with `?` for a parameter."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Protocol

from timeslip.errors import StoreError

WAIT_SECONDS = 60  # for another writer
PATIENCE = ContextVar("patience", default=WAIT_SECONDS)  # lowered by a caller that can go on without the store
EVERY_KEY = 0, 2**63 - 1
SEVERAL = "several"  # the lock to take before those of several conversations, so that no two deadlock


class Database(Protocol):
    """Safe to share between threads and processes. Every method may raise `StoreError`."""

    location: str  # safe to show
    identity: str  # a file's real path, or else some name that no other store has
    newest_version: int  # of the formats that we can read
    version_query: str  # selects the store's format version, which another process may raise at any time
    never_wiped: Sequence[str]  # where erased text stays, whatever `scrub` does

    def require_readable(self, version: int) -> None:
        """Refuse to go on if what `version_query` gave is newer than we know. Every transaction begins with this."""
        if version > self.newest_version:
            raise StoreError(
                f"a newer timeslip has moved {self.location} to format version {version}, and this one reads up to "
                f"{self.newest_version}. Nothing is lost: upgrade timeslip, and restart this program"
            )

    def ping(self) -> None:
        """Raises `StoreError` unless the store can be read now. It waits for no writer."""

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        """Inside a transaction. Returns the number of rows changed."""

    def transaction(self, *, keep: bool = True) -> AbstractContextManager[None]:
        """All or nothing, and on disk when it returns. One inside another joins it. Without `keep`, it is undone."""

    def snapshot(self) -> AbstractContextManager[None]:
        """Reads inside it see one moment, and do not hold up other processes' writes."""

    def lock(self, key: int | str) -> None:
        """Until this transaction ends, no other gets past the same call. A number is a conversation's."""
        return

    def wrote(self, id: bytes) -> None:
        """Say that the transaction has added this entry, by which it can be told whether it was committed."""
        return

    def new_segment(self) -> int:
        """A number that no segment has ever had, for the transaction to insert next."""

    def segments_were_copied(self) -> None:
        return

    def add_postings(self, rows: Sequence[tuple[int, str]]) -> None:
        """Each key with its terms, which have a space between them."""

    def matching(self, term: str, first: int, stop: int, *, prefix: bool = False) -> list[int]:
        """The keys in a range that have a term, in order."""

    def postings(self, prefix: str, keys: tuple[int, int] = EVERY_KEY) -> list[tuple[int, str]]:
        """The rows in a range of keys whose terms begin with `prefix`, which ends in an underscore."""

    def remove_postings(self, prefix: str | None, keys: tuple[int, int] = EVERY_KEY) -> None:
        """Those rows, or all."""

    def index_is_unreadable(self) -> bool:
        """If so, `remove_postings(None)` still works, and nothing else that touches the index."""
        return False

    def damage(self) -> list[str]:
        """What the database's own check finds wrong. A server's files are its administrator's to check."""
        return []

    def scrub(self, *, thorough: bool = False) -> list[str]:
        """Give back the space of deleted rows, and wipe their traces. Returns where it was kept from that."""

    def close(self) -> None: ...
