"""A user's files, and the tools through which a model reads them."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from timeslip.core.tokens import estimate
from timeslip.documents import files, wording
from timeslip.documents.catalogue import Catalogue, Slice, packed
from timeslip.documents.files import Document, Skipped
from timeslip.errors import InvalidInput

_Path = str | os.PathLike[str]
_PAGE_WORTH_MORE_TOOLS = 400  # smaller pages mean a budget with no room for their definitions


class Library:
    """The files under `paths`, as they are now; `"-"` is standard input. A model reads `page_tokens` at a time.

    Its tools answer from these alone, and never open a path that a model names. `skipped` lists what was not read,
    with reasons, such as a folder's credentials. Raises `InvalidInput` if a path is missing or nothing is readable.
    """

    def __init__(self, paths: _Path | Iterable[_Path], *, page_tokens: int = 2_000) -> None:
        if page_tokens < 1:
            raise InvalidInput(f"page_tokens must be positive, not {page_tokens}")
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        loaded = list(files.load(given))
        self.skipped = [item for item in loaded if isinstance(item, Skipped)]
        documents = [item for item in loaded if isinstance(item, Document)]
        if not documents:
            why = "; ".join(f"{item.path}: {item.reason}" for item in self.skipped[:3])
            where = ", ".join(map(str, given)) or "an empty list of paths"
            raise InvalidInput(f"there is nothing to read in {where} ({why or 'no files, or only hidden or ignored'})")
        self.page_tokens = page_tokens
        self._catalogue = Catalogue(documents)

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """`search_documents` and `read_document`, for `Agent(tools=)`."""
        return [self.search_documents, self.read_document]

    def search_documents(self, query: str) -> str:
        """List the pages of the user's files that best match a query."""
        return self._catalogue.listing(query, self.page_tokens, previews=True)

    def read_document(self, path: str, page: int = 1) -> str:
        """Read one page of one of the user's files."""
        shown = self._catalogue.page(path, page, self.page_tokens)
        return f"[{shown.heading}]\n{shown.text}"


class Reading(Library):
    """A library as `ask` and `chat` offer it, which remembers the pages that were read."""

    def __init__(self, library: Library) -> None:
        self.skipped, self.page_tokens = library.skipped, library.page_tokens
        self.catalogue = self._catalogue = library._catalogue
        self.opened: list[Slice] = []

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """The library's own two, and two for questions that no ranking answers."""
        if self.page_tokens < _PAGE_WORTH_MORE_TOOLS:
            return super().tools
        return [*super().tools, self.list_files, self.find_text]

    def read_document(self, path: str, page: int = 1) -> str:
        self.opened.append(self.catalogue.page(path, page, self.page_tokens))
        return super().read_document(path, page)  # whose docstring is this tool's description too

    def list_files(self, skip: int = 0) -> str:
        """List the user's files."""
        return self._one_page(self.catalogue.files(self.page_tokens), "file", skip)

    def find_text(self, text: str, skip: int = 0) -> str:
        """List every page that has exactly this text."""
        if not text.strip():
            raise InvalidInput("the text is empty")
        return self._one_page(self.catalogue.holding(text, self.page_tokens), "page", skip)

    def _one_page(self, lines: list[str], noun: str, skip: int) -> str:
        skip = max(0, skip)
        shown = next(packed(lines[skip:], estimate, self.page_tokens))
        return "\n".join([wording.part_of_a_list(noun, len(lines), skip + len(shown)), *shown])
