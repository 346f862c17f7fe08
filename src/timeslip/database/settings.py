"""The store's `settings` table: small values by name, among them the wipes that are owed."""

import os

from timeslip.database.database import Database

# The wipes that an erasure owes once it has committed. Its transaction records each here, so whoever opens the store
# next can do it if that process dies.
WIPE_ROWS = "wipe rows"  # deleted rows have left traces in the index and the log
WIPE_FILE = "wipe file"  # rows were changed in place, so the whole file needs rewriting
WIPE_SNAPSHOTS = "wipe snapshots"  # begins the name of each debt whose value says which snapshots to free


class Settings:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, name: str) -> bytes | None:
        for (value,) in self._db.rows("SELECT value FROM settings WHERE name = ?", [name]):
            return bytes(value)
        return None

    def put(self, name: str, value: bytes) -> None:
        sql = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self._db.rows(sql, [name, value])

    def drop(self, name: str) -> None:
        self._db.rows("DELETE FROM settings WHERE name = ?", [name])

    def owe_wipe(self, name: str) -> None:
        """Inside the erasure's transaction. A random value tells this debt from an earlier one that is being paid."""
        self.put(name, os.urandom(8))

    def owed_wipes(self) -> dict[str, bytes]:
        rows = self._db.rows("SELECT name, value FROM settings WHERE name > 'wipe' AND name < 'wipf'")
        return {name: bytes(value) for name, value in rows}

    def settle_wipe(self, name: str, value: bytes) -> None:
        """Forget a debt, unless it has been incurred again since it was read."""
        self._db.rows("DELETE FROM settings WHERE name = ? AND value = ?", [name, value])
