"""The outside world: entries and their search index, in a database."""

import os
import re

from timeslip.database.database import Database
from timeslip.database.sqlite import SQLite
from timeslip.errors import InvalidInput

_POSTGRES = ("postgresql://", "postgres://")
_KEYWORDS = re.compile(r"(?i)(^|[\s;])(host|hostaddr|dbname|password|service)\s*=")


def connect(location: str | os.PathLike[str], *, create: bool) -> Database:
    """Open the database that a location names."""
    written = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    if written.startswith(_POSTGRES) and "\0" not in written:
        if written.count("@") > 1 or re.match(r"[^@]*://[^@]*[/?#][^@]*@", written):  # it would be split wrongly
            raise InvalidInput(
                "in a postgresql:// URL, write each @ / ? or # of the user or password as %40 %2F %3F or %23"
            )
        from timeslip.database.postgres import Postgres

        return Postgres(written, shown_location(written), create=create)
    # As a path, it would put the password in a file's name.
    if isinstance(location, str) and _KEYWORDS.search(location):
        raise InvalidInput("a PostgreSQL store is named by a postgresql:// URL, not by keywords such as host=")
    expected = 'a store is a path, ":memory:" or a postgresql:// URL'
    if "://" in written:
        raise InvalidInput(f"{expected}, not a {written.partition('://')[0]}:// URL")
    if not written or "\0" in written:
        raise InvalidInput(f"{expected}, not {location!r}")
    return SQLite(os.path.expanduser(written), create=create)


def shown_location(location: str) -> str:
    """Return a store's path or URL without any password."""
    if not location.startswith(_POSTGRES):
        return location
    location = re.sub(r"(?<=[?&])(ssl)?password=[^&]*&?", "", location).rstrip("?&")
    return re.sub(r"(://[^:/@]*):.*@", r"\1@", location, flags=re.S)
