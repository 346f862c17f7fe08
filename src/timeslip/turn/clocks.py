"""Leaving the clock out of a system text, so that a conversation stays the same one as time passes.

Other numbers stay, since they may be all that tells one customer's conversation from another's.
"""

import functools
import re

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_CLOCKS = [
    r"(?<!\d)\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[ap]\.?m\.?|z|[+-]\d\d:?\d\d)?",
    r"(?<![\d.-])(?:20\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]20\d\d|\d\d?/\d\d?/\d\d)(?!\d)",
    r"20\d\d\s?[年년]\s?\d\d?\s?[月월]\s?\d\d?\s?[日일]",
    rf"\b{_DAY}[ -](?:de )?[^\W\d]{{3,10}}\.?[ -](?:de )?20\d\d\b",  # a month in any language
    rf"\b(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {{1,2}}{_DAY})(?:,? 20\d\d)?\b|\b{_MONTH} 20\d\d\b",
    r"\b20\d{6}t\d{4,6}z?|星期[一二三四五六日天]|\d\d?[时時点]\d\d?分",
    r"\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b|\b(?:mon|tue|wed|thu|fri|sat|sun)(?=,? (?:\d|[a-z]{3} +\d))",
    r"\b\d\d?\s?[ap]m\b",
    r"(?:time|timestamp|now|epoch)\W{1,4}(?:is )?\d{10,13}(?:\.\d{1,9})?",
]
_CLOCK = re.compile("|".join(_CLOCKS), re.IGNORECASE)


@functools.lru_cache(maxsize=32)
def without_clock(text: str) -> str:
    return _CLOCK.sub("<clock>", text)
