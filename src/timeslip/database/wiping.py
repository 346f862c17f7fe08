"""What an erasure still has to wipe once it has committed.

Its transaction records each debt in `settings`, so whoever opens the store next can pay it if that process dies.
"""

import os

from timeslip.database.database import Database

ROWS = "wipe rows"  # deleted rows have left traces in the index and the log
FILE = "wipe file"  # rows were changed in place, so the whole file needs rewriting
SNAPSHOTS = "wipe snapshots"  # begins the name of each debt whose value says which snapshots to free


def owe(database: Database, name: str, value: bytes | None = None) -> None:
    """Inside the erasure's transaction. A random value tells this debt from an earlier one that is being paid."""
    sql = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    database.rows(sql, [name, value or os.urandom(8)])


def owed(database: Database) -> dict[str, bytes]:
    rows = database.rows("SELECT name, value FROM settings WHERE name > 'wipe' AND name < 'wipf'")
    return {name: bytes(value) for name, value in rows}


def settle(database: Database, name: str, value: bytes) -> None:
    """Forget a debt, unless it has been incurred again since it was read."""
    database.rows("DELETE FROM settings WHERE name = ? AND value = ?", [name, value])
