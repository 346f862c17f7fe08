"""Importing a log, or a folder of them, again and again as it grows."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from timeslip.errors import InvalidInput, TimeslipError
from timeslip.timeline.forest import Forest
from timeslip.transcripts.importing import files_under, import_file

_SHORTEST_PAUSE = 2.0


class Follower:
    """`warn` is told of each thing wrong with a file, once."""

    def __init__(self, forest: Forest, path: Path, warn: Callable[[str], None]) -> None:
        if not path.exists():
            raise InvalidInput(f"cannot follow {path}: there is no such file or folder")
        self._forest = forest
        self._path = path.resolve()
        self._warn = warn
        self._seen: dict[Path, tuple[int, int]] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        with self._lock:
            files = [self._path]
            if self._path.is_dir():
                files = files_under(self._path)
            for file in files:
                if file.resolve().is_relative_to(self._path):  # and not a link to something that we were not given
                    self._import(file)

    def _import(self, file: Path) -> None:
        try:
            status = file.stat()
            if self._seen.get(file) == (stamp := (status.st_mtime_ns, status.st_size)):
                return
            problems = import_file(self._forest, file).warnings
        except OSError:  # it has just been deleted
            return
        except InvalidInput as error:
            problems = [str(error)]
        self._seen[file] = stamp
        for problem in set(problems) - self._warned:
            self._warn(problem)
        self._warned.update(problems)

    def run(self, stop: threading.Event) -> None:
        """A changed file is read whole, so the pauses grow with the work, which takes a tenth of the time at most."""
        while True:
            started = time.monotonic()
            try:
                self.catch_up()
            except TimeslipError as error:
                self._warn(str(error))
            if stop.wait(max(_SHORTEST_PAUSE, 9 * (time.monotonic() - started))):
                return
