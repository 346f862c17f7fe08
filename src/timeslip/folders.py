"""Where timeslip keeps things on this machine. Nothing here creates a folder.

`platformdirs` is imported on first use, to keep `import timeslip` quick.
"""

import os
from pathlib import Path

from timeslip.errors import StoreError

DOCUMENT_SUFFIX = ".timeslip"


def cache() -> Path:
    """For what can be made again, such as models and the text of documents. `TIMESLIP_CACHE` moves it."""
    import platformdirs

    folder = os.environ.get("TIMESLIP_CACHE") or platformdirs.user_cache_dir("timeslip", appauthor=False)
    return Path(os.path.expanduser(folder))


def data() -> Path:
    """For what cannot be made again: the default store and, unless they are moved, the snapshots."""
    import platformdirs

    return Path(platformdirs.user_data_dir("timeslip"))


def snapshots() -> Path:
    """For the saved files of every workspace, with links resolved. `TIMESLIP_SNAPSHOTS` moves it."""
    folder = os.environ.get("TIMESLIP_SNAPSHOTS") or data() / "snapshots"
    return Path(folder).expanduser().resolve()


def document_cache() -> Path:
    """For the text of documents. It is named here, below `documents`, so that erasure can empty it."""
    return Path(os.path.realpath(cache()), "documents")


def cached_documents() -> list[Path]:
    """Only ours: `TIMESLIP_CACHE` may name a folder in which the user has documents of their own."""
    try:
        return [path for path in document_cache().iterdir() if path.suffix == DOCUMENT_SUFFIX]
    except (FileNotFoundError, NotADirectoryError):
        return []


def empty_document_cache() -> None:
    """Delete every entry, since none records which conversations read it. Raises `StoreError` if one stays."""
    try:
        for entry in cached_documents():
            entry.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(
            f"the store was changed, but the cache of documents may still hold the text ({error.strerror}): "
            f"delete {document_cache()}"
        ) from error
