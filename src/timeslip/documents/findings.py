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
class Claim:
    """A finding in the model's words, before it is checked."""

    finding: str
    quote: str


@dataclass(frozen=True)
class Finding:
    path: str
    page: int
    finding: str
    quote: str  # a slice of the file or, if it was not found, what the model wrote
    place: str | None  # None if the quote is not on that page


def claims_in(reply: str) -> list[Claim] | None:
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
    claims = []
    for item in items:
        match item:
            case {"finding": str(finding), "quote": str(quote)}:
                claims.append(Claim(finding, quote))
            case {"finding": str(finding)}:
                claims.append(Claim(finding, ""))
            case _:
                return None
    return claims


def checked(page: SurveyPage, claims: list[Claim]) -> list[Finding]:
    """Each claim with the place of its quote on the page. One that is made twice counts once."""
    findings = []
    for claim in claims:
        quote, place = claim.quote, None
        if found := find_quote(page.excerpt, claim.quote):
            quote, place = found.text, found.document.place(found.start)
        findings.append(Finding(page.path, page.number, claim.finding, quote, place))
    return list(dict.fromkeys(findings))
