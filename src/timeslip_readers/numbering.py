"""The numbers that word processors and slides put before list items, and do not store."""

from timeslip_readers.content import Miss

_MOST_IN_LETTERS = 3999


def numeral(number: int, first: str, miss: Miss, *, repeats: bool = True) -> str:
    """A number in the series that begins with `first`: 1, 01, 1st, a, A, i or I. The empty series shows nothing.

    After z come aa, bb, cc if letters repeat, and otherwise aa, ab, ac.
    """
    if not first:
        return ""
    if first == "01":
        return f"{number:02}"
    if first == "1st":
        return _ordinal(number)
    if first not in ("1", "a", "A", "i", "I"):
        miss(f"list numbers in the style {first} were read as 1, 2, 3")
        return str(number)
    if first == "1" or not 0 < number <= _MOST_IN_LETTERS:
        return str(number)
    if first in ("i", "I"):
        from roman_numerals import RomanNumeral

        letters = RomanNumeral(number).to_lowercase()
    else:
        letters = _alphabetic(number, repeats)
    if first.isupper():
        return letters.upper()
    return letters


def advance(counts: dict[int, int], level: int, start: int) -> None:
    """Count an item, after which the levels below it begin again."""
    counts[level] = counts.get(level, start - 1) + 1
    forget_below(counts, level)


def forget_below(counts: dict[int, int], level: int) -> None:
    for other in list(counts):
        if other > level:
            del counts[other]


def _ordinal(number: int) -> str:
    if number % 100 in (11, 12, 13):
        return f"{number}th"
    return str(number) + {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")


def _alphabetic(number: int, repeats: bool) -> str:
    rounds, place = divmod(number - 1, 26)
    letter = chr(ord("a") + place)
    if repeats or not rounds:
        return letter * (rounds + 1)
    return _alphabetic(rounds, repeats) + letter
