"""Where the text of documents is cached, and emptying it. It lies below `documents` so that erasure can reach it."""

import os
from pathlib import Path

from timeslip import folders
from timeslip.errors import StoreError

SUFFIX = ".timeslip"


def folder() -> Path:
    return Path(os.path.realpath(folders.cache()), "documents")


def entries() -> list[Path]:
    """Only ours: `TIMESLIP_CACHE` may name a folder in which the user has documents of their own."""
    try:
        return [path for path in folder().iterdir() if path.suffix == SUFFIX]
    except (FileNotFoundError, NotADirectoryError):
        return []


def empty() -> None:
    """Delete every entry, since none records which conversations read it. Raises `StoreError` if one stays."""
    try:
        for entry in entries():
            entry.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(
            f"the store was changed, but the cache of documents may still hold the text ({error.strerror}): "
            f"delete {folder()}"
        ) from error
