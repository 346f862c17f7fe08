"""The text of a file, and where in the file each part of it stands."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MAX_BYTES = 100_000_000  # for a file, for what it unpacks to, and for its text
LIMIT = f"the limit of {MAX_BYTES // 1_000_000} MB"
HIDDEN = "hidden text was left out"
CHART = "a chart's data was not read"
THE_REST = "the rest was read"

# From an offset on: a label, and the number that follows it, which rises with each line. 0 means no number.
Mark = tuple[int, str, int]
Enclosed = tuple[str, str]  # the name and the text of a file inside another
Miss = Callable[[str], None]  # takes a notice, as `ContentBuilder.miss` does


class Unreadable(ValueError):
    """The message is the reason for which a file is skipped."""


@dataclass(frozen=True)
class Content:
    text: str
    marks: Sequence[Mark]
    missing: str = ""  # what was left unread, if the file was read only in part
    enclosed: Sequence[Enclosed] = ()  # for the check for credentials, so the cache does not keep it

    def place(self, offset: int) -> str:
        """Where a person would look for the text at an offset: a page, a slide, a sheet's row or a line."""
        start, label, number = self.marks[bisect_right(self.marks, offset, key=lambda mark: mark[0]) - 1]
        if not number:
            return label
        lines = self.text.count("\n", start, offset)
        return f"{label} {number + lines}"


class ContentBuilder:
    """Content in the making: a reader adds each piece of text with its place, and is stopped at the size limit."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._marks: list[Mark] = []
        self._missing: dict[str, None] = {}  # in order, and each once
        self._enclosed: list[Enclosed] = []
        self.size = 0

    def add(self, text: str, label: str, number: int = 0, *, end: str = "\n\n") -> None:
        if not text.strip():
            return
        if number or not self._marks or self._marks[-1][1] != label:
            self._marks.append((self.size, label, number))
        self.extend(text.replace("\r\n", "\n").replace("\r", "\n") + end)

    def extend(self, text: str) -> None:
        """More text, in the same place."""
        self._pieces.append(text)
        self.size += len(text)
        if self.size > MAX_BYTES:  # a small workbook can show one long string in every cell
            raise Unreadable(f"its text is larger than {LIMIT}")

    def miss(self, notice: str) -> None:
        """Say that something was not read, or was read by a guess."""
        if notice:
            self._missing[notice] = None

    def include(self, content: Content, prefix: str, *, file: str = "") -> None:
        """Add other content, with `prefix` before each of its places. `file` is its name, if it has one."""
        self._marks += [(self.size + offset, prefix + label, number) for offset, label, number in content.marks]
        text = content.text.rstrip("\n") + "\n\n"
        self.extend(text)
        self._enclosed += content.enclosed
        if file:
            self._enclosed.append((file, text))
        if content.missing:
            self.miss(prefix + content.missing)

    def finish(self, closing: str = "") -> Content:
        """`closing` follows the notices, if there are any."""
        if self._missing:
            self.miss(closing)
        return Content("".join(self._pieces), self._marks, "; ".join(self._missing), self._enclosed)


def embedded_object(miss: Miss) -> str:
    """Report one, and give the text that holds its place, so that the words around it do not close up."""
    miss("an embedded object, such as a sheet or an old-style equation, was not read")
    return "[object]"
