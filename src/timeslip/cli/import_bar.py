"""The progress bar of `timeslip import`."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from timeslip.cli.terminal import console, safe
from timeslip.core.text import one_line

_NAME_WIDTH = 40


class ImportBar:
    """It is drawn on standard error, only if that is a terminal, and is wiped at the end."""

    def __init__(self) -> None:
        terminal = console(errors=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._bar = Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
        self._shown = terminal.is_interactive
        self._task = self._bar.add_task("")

    def __enter__(self) -> Self:
        if self._shown:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._bar.stop()

    def begin(self, file: Path, done: int = 0, files: int = 1) -> Callable[[float], None]:
        """Show a file that follows `done` others, of `files` in all. Returns what to tell how much of it is done."""
        name = safe(one_line(file.name, _NAME_WIDTH))
        self._bar.update(self._task, description=name, completed=done, total=files)
        return lambda share: self._bar.update(self._task, completed=done + share)
