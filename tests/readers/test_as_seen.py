"""Workbooks, web pages, books, e-mail and plain text read as a person sees them, or say what was not read."""

import io
import zipfile
from pathlib import PurePath
from unittest import mock

import openpyxl
import pytest
import xlsxwriter
from cssselect2 import Matcher
from made_files import message
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.utils.datetime import MAC_EPOCH

import timeslip_readers as readers


def read(name, data):
    content = readers.read(data.encode() if isinstance(data, str) else data, PurePath(name).suffix)
    return content.text.strip(), content.missing


def saved(book):
    packed = io.BytesIO()
    book.save(packed)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (21341234, "00000-0000", "02134-1234"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (612345678, r"0#\.##\.##\.##\.##", "06.12.34.56.78"),
        (21234567, "(0##) ###-###", "(021) 234-567"),
        (5, "000-###", "000-5"),
        (1234, "00,000", "01,234"),
        (1.5, "0.#0", "1.50"),
        (12.5, 'General" kg"', "12.5 kg"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (1.5, "# ?/?", "1 1/2"),
        (0, '0;-0;"nil; none"', "nil; none"),
        (7, ";;;", "7"),
        (CellRichText("250", TextBlock(InlineFont(vertAlign="superscript"), "1")), "@", "250^1"),
        (CellRichText(TextBlock(InlineFont(strike=True), "30"), "60"), "@", "~~30~~60"),
        (CellRichText("250", TextBlock(InlineFont(color="FFFFFF"), "1")), "@", "250 1"),
    ],
)
def test_a_cell_keeps_its_format_and_its_digits_apart(value, form, shown):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, value).number_format = form
    assert read("a.xlsx", saved(book)) == (f"Sheet: Sheet\n{shown}", "")


def test_a_shared_string_keeps_its_digits_apart():
    book = xlsxwriter.Workbook(packed := io.BytesIO())
    book.add_worksheet("S").write_rich_string("A1", "10", book.add_format({"font_script": 1}), "6")
    book.close()
    assert read("a.xlsx", packed.getvalue())[0] == "Sheet: S\n10^6"


def test_a_workbook_shows_struck_cells_and_dates_from_1904_and_names_its_comments():
    book = openpyxl.Workbook()
    book.epoch = MAC_EPOCH
    book.active.append([30, 366])
    book.active["A1"].font, book.active["A1"].comment = Font(strike=True), Comment("Old", "")
    book.active["B1"].number_format = "d/m/yy"
    text, skipped = read("a.xlsx", saved(book))
    assert text.endswith("~~30~~ | 1905-01-01")
    assert "comments were not read" in skipped


@pytest.mark.parametrize(
    ("sheet", "shown"),
    [
        (".n { vertical-align: super }", "250^1"),
        ("p > span, q { position: relative; top: -.5em }", "250^1"),
        ("#a { font-size: 60%; vertical-align: top }", "250^1"),
        ("@media screen { p .n { text-decoration: line-through } }", "250~~1~~"),
        (".n { display: inline-block }", "250 1"),
        (".n { display: none }", "250"),
        (".n { visibility: hidden }", "250"),
        ("#a { display: inline } .n { display: none }", "2501"),
        ("@media print { .n { display: none } } div .n { display: none }", "2501"),
    ],
)
def test_a_style_sheet_keeps_digits_apart(sheet, shown):
    text, skipped = read("a.html", f"<p>250<span class='m n' id=a>1</span></p><style>{sheet}</style>")
    assert text == shown
    assert ("hides" in skipped) == (shown == "250")


def test_digits_that_an_unread_sheet_may_part_are_reported():
    link = "<link rel=stylesheet href=site.css>"
    assert "style sheet that was not read" in read("a.html", link + "250<span class=n>1</span>")[1]
    assert read("b.html", link + "250 <span class=n>1</span>") == ("250 1", "")


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("<p hidden>a<p>b<ul><li hidden>c<li>d</ul>", "b\n\nd"),
        ("<ol start=4><li>a<ul><li>b</ul><li value=9><p>c</ol>", "4. a\n\nb\n\n9. c"),
        ("<ol reversed><li>a<li>b</ol>", "2. a\n1. b"),
        ("<ol type=I start=4><li>a</ol><ol style='list-style: lower-alpha'><li>b</ol>", "IV. a\n\na. b"),
        ("<ol style='list-style-type: none'><li>a</ol>", "a"),
        ("2<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> l", "2 (1)/(2) l"),
        ("<m:math><m:msqrt><m:mn>49</m:mn></m:msqrt><m:annotation>x</m:annotation></m:math>", "√(49)"),
        ("<math><msup><mi>x</mi><mrow><mi>n</mi><mo>&lt;</mo><mn>2</mn></mrow></msup></math>", "x^(n<2)"),
        ("<p>1<math><mn>2<p>3", "1 2\n\n3"),
        ("<p><math><mi>x</mi><annotation-xml><p>unseen</p></annotation-xml></math>y", "x y"),
        pytest.param("<font>" * 1500 + "deep", "deep", id="unclosed tags"),
    ],
)
def test_lists_and_equations_keep_their_shape(source, shown):
    assert read("a.html", source)[0] == shown


def test_a_book_is_read_with_its_style_sheets():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as book:
        book.writestr("META-INF/container.xml", '<c><rootfile full-path="o"/></c>')
        book.writestr("o", '<p><item id="a" href="text/a"/><itemref idref="a"/></p>')
        book.writestr("text/a", '<link rel="stylesheet" href="../css/a.css"/><p>250<a class="n">1</a></p>')
        book.writestr("css/a.css", '@import url("b.css");')
        book.writestr("css/b.css", "a.n { vertical-align: super }")
    assert read("a.epub", packed.getvalue()) == ("250^1", "")


@pytest.mark.parametrize("name", ["a.eml", "a"])
def test_mail_is_read_with_its_attachments_and_names_those_that_cannot_be(name):
    book = openpyxl.Workbook()
    book.active.append(["Crane", 2350])
    mail = message("Łódź", costs_xlsx=saved(book), logo_jpg=b"\xff\xd8\xff\0\0\0" * 50, inner=message("Earlier"))
    text, skipped = read(name, mail.as_bytes())
    assert text.startswith("From: sales@example.org\nSubject: Größe\n\nŁódź")
    assert "Earlier" in text
    assert skipped == "attachment logo.jpg: a binary file"
    document = readers.read(mail.as_bytes(), PurePath(name).suffix)
    assert document.place(text.index("Crane | 2350")) == "attachment costs.xlsx, sheet Sheet, row 1"


def test_of_two_forms_of_a_body_the_richer_is_read_once():
    mail = message("Pay 3060")
    mail.add_alternative("<p>Pay <s>30</s>60", subtype="html")
    assert read("a.eml", mail.as_bytes())[0].endswith("Größe\n\nPay ~~30~~60")


def test_a_mailbox_gives_each_message():
    envelope = b"From sales@example.org Tue Mar  3 09:15:00 2026\n"
    text, _ = read("Inbox", b"".join(envelope + message(body).as_bytes() + b"\n" for body in ("Łąka", "Żuraw")))
    assert text.index("Łąka") < text.index("Żuraw")


def test_mail_that_is_nested_too_deep_or_cut_short_says_so():
    mail = message("Innermost")
    for _ in range(6):
        mail = message(inner=mail)
    text, skipped = read("a.eml", mail.as_bytes())
    assert "Innermost" not in text
    assert "nested more than 5 deep" in skipped
    assert "cut short" in read("b.eml", message(a_txt=b"word " * 99).as_bytes()[:-90])[1]


@pytest.mark.parametrize("text", ["BMI,age\n22.5,31", "MZ,Mozambique\nZA,South Africa", "From: me\nTo: you\n\nHello"])
def test_text_that_begins_as_another_format_does_is_text(text):
    assert read("a.csv", text) == (text, "")


@pytest.mark.parametrize("encoding", ["cp1251", "cp866", "iso8859-5"])
def test_the_encoding_that_was_assumed_is_named(encoding):
    text = "Ключ от маяка хранится у смотрителя, а запасной лежит в сарае."
    shown, skipped = read("a.txt", text.encode(encoding))
    assert shown == text
    assert skipped.startswith("not Unicode, so it was read as")
    assert encoding[-3:] in skipped


def test_bytes_that_do_not_decode_are_counted_and_the_encoding_is_named():
    text, skipped = read("a.log", "Müller paid 5 €\n".encode("utf-16") + b"c")
    assert text == "Müller paid 5 €\n\ufffd"
    assert skipped.lower().startswith("not valid utf-16 in 1 place")


@pytest.mark.parametrize(
    ("page", "seen"),
    [
        ('50 <font face="Symbol">m</font>g', "50 μg"),
        ('<li face="Symbol">50 mg', "50 mg"),
        ("""50 <span style="font-family: 'Symbol', serif">m</span>g""", "50 μg"),
        ('<div style="display:flex"><span>12</span><span>34</span></div>', "12 34"),
        ('<span style="float:left">5</span><span style="float:right">60</span>', "5 60"),
        ("<button>1</button><button>2</button>", "1 2"),
        ('<div style="font-size:0"><span style="font:14px Arial">Seen 77</span></div>', "Seen 77"),
    ],
)
def test_a_pages_fonts_and_boxes_change_no_unit_and_join_no_digits(page, seen):
    assert read("a.html", page) == (seen, "")


def test_a_rule_on_siblings_reaches_across_thousands():
    page = "<style>b ~ i { display: none }</style><i>seen</i> <b>bold</b>" + "<u></u>" * 2_800 + "<i>unseen</i>"
    assert read("a.html", page)[0] == "seen bold"


@pytest.mark.parametrize("tag", ["div", "mrow"])
def test_a_deep_page_is_read_from_a_deep_stack(tag):
    page = "<style>p b { display: none }</style>" + "<math>" * (tag == "mrow") + f"<{tag}>" * 250 + "<b>innermost</b>"

    def from_depth(frames):
        return from_depth(frames - 1) if frames else read("a.html", page)[0]

    assert from_depth(400) == "innermost"


@pytest.mark.parametrize("selector", ["SPAN", "#a", "[title]", "p > *", ":is(.n, q)", "p :not(b)", "span.m.n"])
def test_a_rule_hides_text_however_it_names_the_element(selector):
    page = f"<style>{selector} {{ display: none }} p::after {{ display: none }}</style>"
    assert read("a.html", page + "<p>250<span class='m n' id=a title=t>1</span>")[0] == "250"


def test_only_the_elements_that_a_rule_may_mean_are_matched():
    page = "<style>li .off { display: none }</style><ul>" + "<li><a class=on>seen</a>" * 50 + "<i class=off>unseen</i>"
    with mock.patch.object(Matcher, "match", autospec=True, side_effect=Matcher.match) as matched:
        assert read("a.html", page)[0].split() == ["seen"] * 50
    assert matched.call_count == 1


def test_a_template_leaves_no_number_or_break_behind():
    assert read("a.html", "<ol><li>a<template><ol><li>unseen</ol></template>b<li>c</ol>")[0] == "1. ab\n2. c"
