"""Copying a whole store, and building its index afresh."""

from timeslip.database import index
from timeslip.database.database import Database
from timeslip.database.tree import COLUMNS, placeholders
from timeslip.errors import InvalidInput
from timeslip.timeline import files
from timeslip.timeline.forest import Forest

_BATCH = 200
# Each with its key first, and a value below every key.
_TABLES: dict[str, tuple[str, int | str | bytes]] = {
    "segments": ("id, conversation, fork", 0),
    "entries": (COLUMNS, 0),
    "heads": ("name, entry", ""),
    "marks": ("hash, entry", b""),
    "settings": ("name, value", ""),
}


def copy(old: Forest, new: Forest) -> int:
    """Copy a store as it is at one moment, all or nothing, and share its snapshots. Returns the number of entries."""
    source, target = old.database, new.database
    if source.identity == target.identity:
        raise InvalidInput("the source and the target are the same store")
    with target.transaction():
        target.lock("copy")
        if target.rows("SELECT 1 FROM segments LIMIT 1"):
            raise InvalidInput(f"{target.location} already has conversations: copy into a new store")
        with files.sharing(old, new), source.snapshot():  # shared before that moment, so no deletion frees them
            _copy_rows(source, target)
            rebuild_index(target)
        return int(target.rows("SELECT count(*) FROM entries")[0][0])


def _copy_rows(source: Database, target: Database) -> None:
    target.rows("DELETE FROM settings")
    for table, (columns, last) in _TABLES.items():
        names = columns.split(", ")
        key = names[0]
        select = f"SELECT {columns} FROM {table} WHERE {key} > ? ORDER BY {key} LIMIT {_BATCH}"
        while rows := source.rows(select, [last]):
            target.write_many(f"INSERT INTO {table} ({columns}) VALUES ({placeholders(names)})", rows)
            last = rows[-1][0]
    target.segments_were_copied()


def rebuild_index(database: Database) -> None:
    with database.transaction():
        database.remove_postings(None)  # first: it waits for every writer to the index, and then keeps them out
        database.rows("DELETE FROM passages")
        for (segment,) in database.rows("SELECT id FROM segments ORDER BY id"):
            index.catch_up(database, segment, lock=False)  # whoever holds that lock may be waiting for us
