"""What a model reports from one page, and which of it the page bears out."""

import json
import re
from dataclasses import dataclass

from timeslip.documents.catalogue import Excerpt
from timeslip.documents.quotes import find_quote

_ARRAY_START = re.compile(r"\[(?=\s*(?:[{\]]|$))")  # of objects, or empty, and not a bracket in a sentence
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)


@dataclass(frozen=True)
class SurveyPage:
    excerpt: Excerpt
    name: str  # what the model calls its file
    number: int
    message: str  # the page under its heading, as it is stored and shown to the model

    @property
    def path(self) -> str:
        return self.excerpt.document.path


@dataclass(frozen=True)
class Finding:
    path: str
    page: int
    finding: str
    quote: str  # a slice of the file or, if it was not found, what the model wrote
    place: str | None  # None if the quote is not on that page


def findings_in(reply: str, page: SurveyPage) -> list[Finding] | None:
    """None unless the reply holds a whole list of findings, so that one which was cut off is not taken for all."""
    reply = _THINKING.sub("", reply)
    items, end = [], 0
    while start := _ARRAY_START.search(reply, end):
        try:
            listed, end = json.JSONDecoder(strict=False).raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            return None
        items += listed
    if not end:
        return None
    findings = []
    for item in items:
        match item:
            case {"finding": str(finding), "quote": str(quote)}:
                findings.append(_checked(page, finding, quote))
            case {"finding": str(finding)}:
                findings.append(_checked(page, finding, ""))
            case _:
                return None
    return list(dict.fromkeys(findings))  # one that is made twice counts once


def _checked(page: SurveyPage, finding: str, quote: str) -> Finding:
    if found := find_quote(page.excerpt, quote):
        return Finding(page.path, page.number, finding, found.text, found.document.place(found.start))
    return Finding(page.path, page.number, finding, quote, None)
