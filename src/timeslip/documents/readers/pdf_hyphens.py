"""A hyphen at the end of a line may split a word or belong to it, and a PDF does not say which."""

import re

BREAK = "\ufffe"  # stands for such a hyphen and the line break after it
_AT_LINE_END = re.compile(r"[-\u2010\u00ad\ufffe](?<=\w.)\n(?=\w)")
_SPLIT_WORD = re.compile(r"(?<![\w-])[\w-]*+\ufffe[\w\ufffe-]*")
_WORD = re.compile(r"[\w\ufffe-]+")


def resolve(pages: list[str]) -> list[str]:
    """The hyphen stays, as on the page, unless the document elsewhere spells the word whole and never with it."""
    pages = [_AT_LINE_END.sub(BREAK, page) for page in pages]
    if not any(BREAK in page for page in pages):
        return pages
    words = set(_WORD.findall(" ".join(set(" ".join(pages).lower().split()))))

    def spelling(match: re.Match[str]) -> str:
        word = match[0]
        whole, hyphenated = word.replace(BREAK, ""), word.replace(BREAK, "-")
        is_ordinary = whole.isalpha() and whole[1:].islower() and not word.endswith(BREAK)
        if is_ordinary and whole.lower() in words and hyphenated.lower() not in words:
            return whole
        return hyphenated

    return [_SPLIT_WORD.sub(spelling, page) for page in pages]
