"""Writing to a terminal. Text from a store, a file or a model is only ever text there."""

import functools
import re
import sys
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# Control characters, the marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


@functools.cache
def console(*, errors: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if errors else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=errors, markup=False, emoji=False, highlight=False, soft_wrap=True)


def styled(*pieces: str | tuple[str, str]) -> "Text":
    """Pieces of text, each alone or with a style."""
    from rich.text import Text

    pairs = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    return Text.assemble(*((safe(words), style) for words, style in pairs))


def say(*pieces: str | tuple[str, str], end: str = "\n") -> None:
    console().print(styled(*pieces), end=end)


def notice(*pieces: str | tuple[str, str]) -> None:
    console(errors=True).print(styled(*pieces))


def confirm(question: str, already: bool) -> None:
    """Anything but a yes, the end of the input included, ends the command."""
    if already:
        return
    console(errors=True).print(styled((f"{question} [y/N] ", "bold")), end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise click.ClickException("nothing was changed; --yes goes ahead without asking")


class AnswerPrinter:
    """Streams an answer, breaking its lines between words, with a spinner until it begins."""

    def __init__(self) -> None:
        self._spinner = console().status("")
        self._held = ""  # a word that may not be complete
        self._column: int | None = None

    def wait(self) -> None:
        if console().is_terminal:
            self._spinner.start()

    def write(self, text: str) -> None:
        self._spinner.stop()
        *words, self._held = re.split(r"(?<=[\s\u3000-\u9fff])", self._held + text)
        for word in words:
            self._put(word)

    def _put(self, word: str) -> None:
        from rich.cells import cell_len

        width = cell_len(safe(word).rstrip("\n"))
        if self._column and self._column + width > console().width and console().is_terminal:
            word, self._column = f"\n{word}", 0
        say(word, end="")
        self._column = 0 if word.endswith("\n") else (self._column or 0) + width

    def end(self) -> None:
        self._spinner.stop()
        if self._held or self._column is not None:
            self._put(self._held)
            say("\n")
        self._held, self._column = "", None
