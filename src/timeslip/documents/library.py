"""A user's files, and the tools through which a model reads them."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from timeslip.core.tokens import estimate
from timeslip.documents import files, wording
from timeslip.documents.catalogue import Catalogue, Slice
from timeslip.documents.files import Document, Skipped
from timeslip.errors import InvalidInput, NotFound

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
        pages = self._catalogue.pages(path, self.page_tokens)
        if not 1 <= page <= len(pages):
            raise NotFound(f"{path} has pages 1 to {len(pages)}")
        shown = pages[page - 1]
        return f"[{wording.listed(self._catalogue.name(shown.document), page, len(pages))}]\n{shown.text}"


class Reading(Library):
    """A library for the length of one question, which remembers the pages that were read."""

    def __init__(self, library: Library) -> None:
        self.skipped, self.page_tokens = library.skipped, library.page_tokens
        self.catalogue = self._catalogue = library._catalogue
        self.opened: list[Slice] = []

    def read_document(self, path: str, page: int = 1) -> str:
        text = super().read_document(path, page)  # whose docstring is this tool's description too
        self.opened.append(self.catalogue.pages(path, self.page_tokens)[page - 1])
        return text


def tools_for_ask(library: Library) -> list[Callable[..., Any]]:
    """The library's own two, and two for questions that no ranking answers."""
    catalogue = library._catalogue
    if library.page_tokens < _PAGE_WORTH_MORE_TOOLS:
        return library.tools

    def list_files(skip: int = 0) -> str:
        """List the user's files."""
        return _one_page(catalogue.files(library.page_tokens), "file", skip, library.page_tokens)

    def find_text(text: str, skip: int = 0) -> str:
        """List every page that has exactly this text."""
        if not text.strip():
            raise InvalidInput("the text is empty")
        return _one_page(catalogue.holding(text, library.page_tokens), "page", skip, library.page_tokens)

    return [*library.tools, list_files, find_text]


def _one_page(lines: list[str], noun: str, skip: int, tokens: int) -> str:
    skip, shown = max(0, skip), list[str]()
    for line in lines[skip:]:
        tokens -= estimate(line)
        if shown and tokens < 0:
            break
        shown.append(line)
    return "\n".join([wording.part_of_a_list(noun, len(lines), skip + len(shown)), *shown])


def documents_of(library: Library) -> list[Document]:
    return list(library._catalogue.documents)
