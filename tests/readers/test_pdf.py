"""A PDF reads as a person sees it, or says what was not read."""

import pytest

import timeslip_readers as readers

FONTS = (
    "/F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
    "/Symbol<</Type/Font/Subtype/Type1/BaseFont/Symbol>>"
    "/Private<</Type/Font/Subtype/TrueType/BaseFont/SymbolMT/ToUnicode 5 0 R>>"
    "/Mapped<</Type/Font/Subtype/Type1/BaseFont/Courier/ToUnicode 5 0 R>>"
    "/Unnamed<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding<</Differences[65/g17]>>>>"
)
PICTURE = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID EE> EI Q "


def read(drawing, meanings=None):
    """Read one page. `meanings` says what each letter stands for in the fonts that have a map."""
    pairs = [f"<{ord(code):02x}> <{text.encode('utf-16-be').hex()}>" for code, text in (meanings or {}).items()]
    cmap = f"begincmap {len(pairs)} beginbfchar {' '.join(pairs)} endbfchar endcmap"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<</Font<<{FONTS}>>>>>>",
        *(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream" for stream in (drawing, cmap)),
    ]
    body = "".join(f"{number} 0 obj\n{source}\nendobj\n" for number, source in enumerate(objects, 1))
    return readers.read(f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF".encode(), ".pdf")


def at(x, y, operators):
    return f"q BT /F 10 Tf 12 TL {x} {y} Td {operators} ET Q "


def lines(drawing, meanings=None):
    content = read(drawing, meanings)
    assert content.missing == ""
    return content.text.strip().splitlines()


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 800 0 cm "])
@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        ("(Pay 250) Tj /F 6 Tf 4 Ts (1) Tj /F 10 Tf 0 Ts ( now) Tj", "Pay 250^1 now"),
        ("(Pay 250) Tj 4 Ts (1) Tj", "Pay 250^1"),
        ("/F 6 Tf 4 Ts (1) Tj /F 10 Tf 0 Ts (250 paid) Tj", "^1 250 paid"),
        ("(101) Tj /F 6 Tf -2 Ts (2) Tj", "101_2"),
        ("(H) Tj /F 6 Tf -2 Ts (2) Tj /F 10 Tf 0 Ts (O) Tj", "H2O"),
        ("(Pay 25) Tj 1 0 0 rg (0) Tj", "Pay 250"),
    ],
)
def test_a_raised_or_lowered_digit_stays_apart_on_an_upright_or_turned_page(turn, operators, expected):
    assert lines(turn + at(50, 700, operators)) == [expected]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("50 703 m 61 703 l S", "~~30~~60 days"),
        ("50 702.5 11 0.6 re f", "~~30~~60 days"),
        ("50 698.5 m 61 698.5 l S", "3060 days"),
        ("0 703 m 500 703 l S", "3060 days"),
    ],
)
def test_a_rule_through_digits_strikes_them_but_an_underline_or_a_grid_does_not(rule, expected):
    assert lines(at(50, 700, "(3060 days) Tj") + rule) == [expected]


@pytest.mark.parametrize(
    "drawing",
    [
        at(50, 700, "(Pay 25) Tj 1 g (9) Tj 0 g ( now) Tj"),
        at(50, 700, "(Pay 25) Tj 3 Tr (9) Tj 0 Tr ( now) Tj"),
        at(50, 700, "(Pay 259 now) Tj") + "1 g 81.1 697 5.7 12 re f",
    ],
)
def test_a_white_invisible_or_covered_digit_is_left_out_and_reported(drawing):
    content = read(drawing)
    assert content.text.strip() == "Pay 25 now"
    assert content.missing == "hidden text was left out on page 1 (of 1); the rest was read"


def test_white_text_on_a_dark_ground_and_the_unseen_words_of_a_scan_are_read():
    assert lines("40 690 200 30 re f " + at(50, 700, "1 g (Pay 250) Tj")) == ["Pay 250"]
    words = "These words were recognised in a picture, and are laid over it unseen."
    assert lines(PICTURE + at(50, 700, f"3 Tr ({words}) Tj")) == [words]


@pytest.mark.parametrize("font", ["Symbol", "Private"])
def test_a_symbol_font_keeps_its_characters(font):
    drawing = at(50, 700, f"/{font} 10 Tf (-) Tj /F 10 Tf (50 ) Tj /{font} 10 Tf (m) Tj /F 10 Tf (g) Tj")
    assert lines(drawing, {"m": "\uf06d", "-": "\uf02d"}) in (["−50 μg"], ["−50 µg"])


@pytest.mark.parametrize("font", ["Mapped", "Unnamed"])
def test_a_character_with_no_known_meaning_is_reported(font):
    content = read(at(50, 700, f"(50 ) Tj /{font} 10 Tf (xAx) Tj"), {"A": "\ue123"})
    assert "a font does not say what its characters are, so some may be wrong on page 1" in content.missing


def test_a_hyphen_at_the_end_of_a_line_stays_unless_the_word_is_whole_elsewhere():
    parts = ["Part KX-", "4471 is non-", "refundable for 10-", "15 days. The ware-", "house is a warehouse."]
    assert lines(at(50, 700, " ".join(f"({part})'" for part in parts))) == [
        "Part KX-4471 is non-refundable for 10-15 days. The warehouse is a warehouse."
    ]


@pytest.mark.parametrize("matrix", ["1 0 0 1", "0.9 0.4 -0.4 0.9"])
def test_a_stamp_is_read_after_the_text_that_it_crosses(matrix):
    stamp = f"q BT /F 30 Tf {matrix} 90 695 Tm (PAID) Tj ET Q "
    drawing = at(50, 700, "(Total due: 1,18) Tj") + stamp + at(116.7, 700, "(4,250.00 EUR) Tj")
    assert lines(drawing) == ["Total due: 1,184,250.00 EUR", "PAID"]


GRID = "".join(f"{x} {y} 100 30 re S " for x in (45, 145, 245) for y in (680, 650, 620))
CELLS = [(50, 700, "Item"), (150, 700, "Debit"), (250, 700, "Credit"), (50, 670, "Refund"), (250, 670, "340")]
CELLS += [(50, 640, "Rent"), (150, 640, "780")]


@pytest.mark.parametrize(("rules", "cells"), [("", CELLS), (GRID, CELLS), (GRID, sorted(CELLS, key=lambda c: c[0]))])
def test_an_empty_cell_keeps_its_place(rules, cells):
    drawing = rules + "".join(at(x, y, f"({text}) Tj") for x, y, text in cells)
    assert lines(drawing) == ["Item | Debit | Credit", "Refund |  | 340", "Rent | 780 |"]


def test_a_wrapped_cell_is_read_in_one_piece():
    cells = [*CELLS[:-1], (50, 628, "of the loft"), (220, 634, "780")]
    assert lines(GRID + "".join(at(x, y, f"({text}) Tj") for x, y, text in cells))[-1] == "Rent of the loft | 780 |"


@pytest.mark.parametrize(
    ("drawn", "meanings", "expected"),
    [
        ("cb 1,250 ba", {"a": "ש", "b": "ל", "c": "ם"}, "של 1,250 לם"),
        ("cba Pro 12 ba", {"a": "ש", "b": "ל", "c": "ם"}, "של Pro 12 שלם"),
        ("cba 25 ca", {"a": "س", "b": "لا", "c": "م"}, "سم 25 سلام"),
        ("cba", {"a": "\ufeb3", "b": "\ufefc", "c": "\ufee1"}, "سلام"),
        ("We met cba ba then", {"a": "ש", "b": "ל", "c": "ם"}, "We met של שלם then"),
    ],
)
def test_right_to_left_text_is_in_reading_order(drawn, meanings, expected):
    assert lines(at(50, 700, f"/Mapped 10 Tf ({drawn}) Tj"), meanings) == [expected]


def test_every_character_under_a_shape_that_does_not_cover_it_is_read():
    signs = 'a_b "c" 1.5, [d] {e} |f| ~g^ *h; i: j! -k'
    frame = "0 0 600 800 re 10 10 580 780 re f* "
    assert lines(at(50, 700, f"({signs}) Tj") + frame) == [signs]


def placed(cells):
    return "".join(at(x, y, f"({text}) Tj") for x, y, text in cells)


@pytest.mark.parametrize("size", [30, 48, 72])
@pytest.mark.parametrize("x", [50, 90])
def test_a_large_line_does_not_swallow_the_small_line_under_it(size, x):
    large = at(50, 700, f"/F {size} Tf (Room) Tj ( 12) Tj")
    assert lines(large + at(x, 688, "(55 High) Tj ( Street) Tj")) == ["Room 12", "55 High Street"]


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 800 0 cm "])
@pytest.mark.parametrize(("above", "width", "expected"), [("1", 5, "1/2"), ("a+1", 14, "(a+1)/2")])
def test_a_stacked_fraction_is_written_with_a_slash(turn, above, width, expected):
    fraction = at(77, 704.5, f"/F 8 Tf ({above}) Tj") + at(74.8 + width / 2, 696, "/F 8 Tf (2) Tj")
    bar = f"77 702.7 {width} 0.6 re f "
    drawing = at(50, 700, "(Add 3) Tj") + fraction + bar + at(81 + width, 700, "(litres) Tj")
    assert lines(turn + drawing) == [f"Add 3 {expected} litres"]


def test_the_rule_above_a_total_makes_no_fraction():
    column = placed([(50, 712, "100"), (50, 700, "150"), (50, 688, "250")])
    assert lines(column + "50 698 17 0.6 re f") == ["100", "150", "250"]


def test_a_rule_under_a_raised_digit_does_not_strike_it():
    assert lines(at(50, 700, "(Add 3) Tj /F 7 Tf 5 Ts (1) Tj") + "76 703.5 4 0.5 re f") == ["Add 3^1"]


HEADINGS = [(50, 700, "Item"), (150, 700, "Debit"), (250, 700, "Credit")]


@pytest.mark.parametrize("shift", [70, -40])
def test_an_amount_stands_under_a_heading_that_is_aligned_the_other_way(shift):
    cells = [*HEADINGS, (50, 680, "Rent"), (150 + shift, 680, "780"), (50, 660, "Refund"), (250 + shift, 660, "340")]
    assert lines(placed(cells)) == ["Item | Debit | Credit", "Rent | 780 |", "Refund |  | 340"]


@pytest.mark.parametrize(
    "cells",
    [
        [*HEADINGS, (50, 680, "Rent"), (205, 680, "780")],
        [(50, 680, "Rent"), (150, 680, "780"), (50, 660, "Refund"), (250, 660, "340")],
    ],
)
def test_an_amount_that_has_no_clear_heading_is_read_and_reported(cells):
    content = read(placed(cells))
    assert "780" in content.text
    assert "a table's values could not be matched to its headings on page 1" in content.missing


def test_a_heading_merged_down_two_rows_leaves_them_in_order():
    boxes = ["45 680 100 40", "145 700 200 20", "145 680 100 20", "245 680 100 20"]
    boxes += [f"{x} 660 100 20" for x in (45, 145, 245)]
    cells = [(50, 696, "Region"), (150, 707, "2024"), (150, 685, "H1"), (250, 685, "H2")]
    cells += [(50, 665, "North"), (250, 665, "400")]
    drawing = "".join(f"{box} re S " for box in boxes) + placed(cells)
    assert lines(drawing) == ["| 2024 |", "Region | H1 | H2", "North |  | 400"]


def test_white_text_drawn_over_its_shadow_is_read():
    shadow = "q 0.3 g 48 695 60 16 re f Q " + at(50.7, 699.3, "3 Tr (Shadow 12) Tj")
    assert lines(shadow + at(50, 700, "1 g (Shadow 12) Tj")) == ["Shadow 12"]
