import pytest

from timeslip.documents import Library
from timeslip.documents.library import Reading
from timeslip.documents.quotes import evidence

FEE = "The total fee is 500"


@pytest.mark.parametrize(
    ("text", "quote", "verified"),
    [
        *((FEE + rest, FEE, False) for rest in ("0 dollars", ".25", ",000", "\u202f000", "k", "^2", "万")),
        *((FEE + rest, FEE, True) for rest in ("", ". 25 are due", ", or so", "円", f"0. {FEE}.")),
        *((f"{lead}500 dollars a year", "500 dollars a year", False) for lead in ("1", "1,", "0.", "a -")),
        ("It is .5 percent a year", ".5 percent a year", True),
        ("It is 5 percent a year", ".5 percent a year", False),
        ("It is unsafe to drink it", "safe to drink it", False),
        ("A non-refundable deposit is due", "refundable deposit is due", False),
        ("The tenant here can't stay", "The tenant here can", False),
        ("他说灯塔的钥匙由玛拉保管而且费用是500元整", "灯塔的钥匙由玛拉保管而且费用是500", True),
        ("他说灯塔的钥匙由玛拉保管而且费用是五百万元", "灯塔的钥匙由玛拉保管而且费用是五百", False),
    ],
)
def test_a_quote_is_verified_only_by_whole_words_and_numbers(tmp_path, text, quote, verified):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    sources, unverified = evidence(Reading(Library(tmp_path)), "What?", f'It says "{quote}".')
    assert ([source.quote for source in sources], unverified) == (([quote], []) if verified else ([], [quote]))


@pytest.mark.parametrize("marks", ['""', "“”", "„“", "«»", ("« ", " »"), "»«", "「」", "‘’", "''", '„"', '“"'])
@pytest.mark.parametrize(
    ("quote", "verified"),
    [("$900", False), ("$950", True), ("The rent is $900 a month", False), ("the tenant's deposit is kept", True)],
)
def test_a_quote_is_checked_whatever_its_length_and_its_marks(tmp_path, marks, quote, verified):
    (tmp_path / "a.txt").write_text("The rent is $950 a month, and the tenant’s deposit is kept.", encoding="utf-8")
    _, unverified = evidence(Reading(Library(tmp_path)), "What?", f"It’s so: {marks[0]}{quote}{marks[1]}, isn’t it?")
    assert unverified == ([] if verified else [quote])


@pytest.mark.parametrize("quote", ["cats stay 30-60 days", "at the caf\u00e9", "“days at the”"])
def test_a_true_quote_is_found_however_its_marks_are_written(tmp_path, quote):
    (tmp_path / "a.txt").write_text("Cats stay 30–60 days at the cafe\u0301.", encoding="utf-8")
    assert evidence(Reading(Library(tmp_path)), "What?", f'The 5" sign says "{quote}".')[1] == []


def test_a_word_that_was_split_at_the_end_of_a_line_is_found_whole(tmp_path):
    (tmp_path / "a.txt").write_text("It has compre-hensive cover.")
    [source], _ = evidence(Reading(Library(tmp_path)), "What?", 'It has "comprehensive cover".')
    assert source.quote == "compre-hensive cover"
