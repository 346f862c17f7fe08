import datetime
import io
import json
from unittest.mock import Mock

import docx
import openpyxl
import pptx
import pypdfium2
import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from made_files import MIXED, pdf, write
from PIL import Image

import timeslip_readers as readers
from timeslip_readers.office import workbook

W = 'xmlns="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def content_of(path):
    """Of a file, or of the one file in a folder."""
    if path.is_dir():
        [path] = path.iterdir()
    return readers.read(path.read_bytes(), path.suffix.lower())


def text_of(path):
    return content_of(path).text


def places(path, *phrases):
    document = content_of(path)
    return [document.place(document.text.index(phrase)) for phrase in phrases]


def scan():
    packed = io.BytesIO()
    Image.new("1", (60, 80)).save(packed, "PDF")
    return packed.getvalue()


@pytest.mark.parametrize("kind", MIXED)
def test_a_file_reads_the_same_with_an_upper_case_extension_or_none(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    write(path, ["Mara has it", "Bob does not"])
    clean = text_of(path)
    assert "Mara" in clean
    for name in (f"B.{kind.upper()}", "c"):
        path = path.rename(tmp_path / name)
        assert text_of(path) == clean


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("Der Preis betrug 15,50 €\nfür alle.\n", name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        ("The café is open — it’s £5.\n", "cp1252"),
        ("Ключ от маяка хранится у Мары.\n", "cp1251"),
        ("灯塔的钥匙由玛拉保管。\n", "gbk"),
        pytest.param("item,price\n" + "".join(f"Widget {n},{n}.99 €\n" for n in range(20)), "cp1252", id="price list"),
        ("Total: 5 €\n", "cp1252"),
        ("Grüße aus Köln\n", "cp1252"),
        ("Zażółć gęślą jaźń, śledź i mąka są świeże.\n", "cp1250"),
        ("Привет, это отчёт о продажах за март.\n", "koi8-r"),
        *(("会議は三月に東京で行われます。\n", name) for name in ("cp932", "iso-2022-jp")),
        ("\x1b(B\x1b[m hello world\n", "ascii"),
        ("a \x1b[31mred\x1b[0m log\n", "ascii"),
        pytest.param("plain words here.\n" * 15_000 + "café crème", "utf-8", id="a late accent"),
    ],
)
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_text_is_read_in_the_encoding_that_it_was_saved_in(tmp_path, text, encoding, ending):
    (tmp_path / "a.txt").write_bytes(text.replace("\n", ending).encode(encoding))
    assert text_of(tmp_path / "a.txt") == text


def test_a_web_page_is_what_a_reader_sees_and_quotes_name_the_line_of_its_source(tmp_path):
    (tmp_path / "a.html").write_text(
        "<style>p{}</style><script>x</script>\n<p>One <b>bo</b>ld\n word &amp; 10<sup>2</sup><!-- no --></p>\n"
        "<table><tr><td>a<td><td><p>c</p><tr><td>d</table><pre>if x:\n  y</pre>"
    )
    assert text_of(tmp_path) == "One bold word & 10^2\n\na |  | c\nd\n\nif x:\n  y\n\n"
    assert places(tmp_path, "One", "word", "y") == ["line 2", "line 3", "line 5"]


def test_a_word_document_gives_its_tables_headers_footnotes_and_insertions(tmp_path):
    document = docx.Document()
    document.add_paragraph("Opening")
    document.add_table(1, 2).cell(0, 1).text = "Cell"
    document.sections[0].header.paragraphs[0].text = "Confidential"
    changed = f"<p {W}><del><r><delText>Old</delText></r></del><ins><r><t>New</t></r></ins></p>"
    document.element.body.append(parse_xml(changed))
    notes = f"<footnotes {W}><footnote><p><r><t>Ibid</t></r></p></footnote></footnotes>".encode()
    part = Part(PackURI("/word/footnotes.xml"), "application/xml", notes, document.part.package)
    document.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(tmp_path / "a.docx")
    assert places(tmp_path, "Cell", "Confidential", "Ibid") == ["paragraph 2", "header", "footnotes"]
    assert "Old" not in text_of(tmp_path)
    document.element.body.append(parse_xml(f"<p {W}><r><t>Here </t><lastRenderedPageBreak/><t>Over</t></r></p>"))
    document.save(tmp_path / "a.docx")
    assert places(tmp_path, "New", "Here Over", "Over") == ["page 1", "page 1", "page 2"]


def test_slides_come_with_their_notes(tmp_path):
    write(tmp_path / "a.pptx", ["One", "Two"])
    deck = pptx.Presentation(tmp_path / "a.pptx")
    deck.slides[1].notes_slide.notes_text_frame.text = "Pause"
    deck.save(tmp_path / "a.pptx")
    assert places(tmp_path, "One", "Two", "Pause") == ["slide 1", "slide 2", "slide 2, notes"]


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (datetime.date(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (datetime.timedelta(hours=30), "[h]:mm", "30:00:00"),
        (0.125, "0%", "13%"),
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, "[$€-407]#,##0.00", "€1,234.50"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (-3, "0.0;[Red]0.0", "-3.0"),
        (501, "00000", "00501"),
        (1500000, "0.00E+00", "1500000"),
        (1500000, '#,##0.0,,"M"', "1.5M"),
        (1500000, '#,##0,"k"', "1,500k"),
        (1500000, '0,"k"', "1500k"),
        (-1500, '0.0,"k"', "-1.5k"),
        (0, "General", "0"),
        ("=1+2", "General", "=1+2"),
    ],
)
def test_a_cell_on_any_sheet_reads_as_it_is_shown(tmp_path, value, form, shown):
    book = openpyxl.Workbook()
    book.create_sheet("Costs").cell(7, 1, value).number_format = form
    book.save(tmp_path / "a.xlsx")
    assert text_of(tmp_path) == f"Sheet: Costs\n{shown}\n\n"
    assert places(tmp_path, shown) == ["sheet Costs, row 7"]


def test_a_notebook_gives_its_outputs_without_their_pictures(tmp_path):
    outputs = [{"text": ["forty", "-two"]}, {"data": {"image/png": "AAAA"}}]
    outputs.append({"output_type": "error", "traceback": ["\x1b[31mKeyError\x1b[0m: 'x'"]})
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [{"source": ["a\n", "b"], "outputs": outputs}]}))
    assert places(tmp_path, "b", "forty-two", "KeyError: 'x'") == ["cell 1, line 2", *["cell 1, output"] * 2]
    assert "AAAA" not in text_of(tmp_path)


def test_a_notebook_output_that_is_only_a_script_gives_its_plain_form(tmp_path):
    output = {"data": {"text/html": "<script>draw()</script>", "text/plain": "accuracy 0.93"}}
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [{"outputs": [output]}]}))
    assert text_of(tmp_path) == "accuracy 0.93\n\n"


def test_a_file_with_a_stray_byte_is_read_and_the_encoding_that_was_assumed_is_named(tmp_path):
    data = "Müller paid 5 €\n".encode() + b"caf\xe9\n"
    (tmp_path / "a.log").write_bytes(data)
    assumed = content_of(tmp_path).missing.removeprefix("not Unicode, so it was read as ").partition(":")[0]
    assert text_of(tmp_path) == data.decode(assumed)


@pytest.mark.parametrize("line", ["Müller paid 5 €\n", "Ключ у Мары\n", "会議は三月です\n"])
def test_a_stray_byte_amid_much_utf_8_spoils_only_its_own_place(tmp_path, line):
    half = line * 2_000
    (tmp_path / "a.log").write_bytes(half.encode() + b"caf\xe9\n" + half.encode())
    assert set(text_of(tmp_path).splitlines(keepends=True)) == {line, "caf\ufffd\n"}
    assert content_of(tmp_path).missing == "not valid utf-8 in 1 place; the rest was read"


def test_a_log_with_a_run_of_nuls_is_text(tmp_path):
    (tmp_path / "a.log").write_bytes(b"log line\n" * 9 + bytes(203) + b"more\n")
    assert text_of(tmp_path) == "log line\n" * 9 + " more\n"


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [("windows-1250", "cp1250", "Łódź"), ("iso-8859-1", "cp1252", "“5 €”"), ("iso-8859-1", "utf-8", "5 €")],
)
def test_a_declared_charset_is_taken_unless_the_bytes_belie_it(tmp_path, declared, actual, text):
    (tmp_path / "a.html").write_bytes(f'<meta charset="{declared}"><p>{text}'.encode(actual))
    assert text_of(tmp_path).strip() == text


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("<s>10</s>20", "~~10~~20"),
        ("<del>$<b>5</b>0</del> <ins>$40</ins>", "~~$50~~ $40"),
        ('9<span style="text-decoration: line-through">10</span>', "9~~10~~"),
        ("H<sub>2</sub>O 101<sub>2</sub> <sup>1</sup>500 1<sup>st</sup>", "H2O 101_2 ^1 500 1st"),
        ("<table><tr><td rowspan=2>X<td>1<tr><td>2<tr><td>Y<td>3</table>", "X | 1\n | 2\nY | 3"),
        ("<table><tr><td>a<td rowspan=2 colspan=2>X<td>1<tr><td>b<td>2</table>", "a | X |  | 1\nb |  |  | 2"),
        ("<table><tr><th><th>a<tr><td>X<td>1</table>", " | a\nX | 1"),
    ],
)
def test_numbers_in_a_web_page_stay_apart_and_under_their_headings(tmp_path, source, text):
    (tmp_path / "a.html").write_text(source)
    assert text_of(tmp_path) == f"{text}\n\n"


def test_numbers_in_a_word_document_stay_apart_and_under_their_headings(tmp_path):
    document = docx.Document()
    paragraph = document.add_paragraph("10")
    for digit in "12":
        paragraph.add_run(digit).font.superscript = True
    paragraph.add_run(" in ").font.strike = False
    paragraph.add_run("30").font.strike = True
    paragraph.add_run("60 days")
    first, second, third = document.add_table(1, 3).rows[0].cells
    first.merge(second).text, third.text = "a", "c"
    document.save(tmp_path / "a.docx")
    assert text_of(tmp_path) == "10^12 in ~~30~~60 days\n\na |  | c\n"


def test_numbers_on_a_slide_stay_apart(tmp_path):
    deck = pptx.Presentation()
    paragraph = deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text_frame.paragraphs[0]
    for text, style in {"30": {"strike": "sngStrike"}, "10": {"baseline": "0"}, "6": {"baseline": "30000"}}.items():
        run = paragraph.add_run()
        run.text = text
        run.font._element.attrib.update(style)
    deck.save(tmp_path / "a.pptx")
    assert text_of(tmp_path).strip() == "~~30~~10^6"


def test_the_gap_before_a_far_styled_cell_is_not_formatted(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["a", None, "c"])
    book.active["XFD1"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    monkeypatch.setattr(workbook, "_shown", shown := Mock(wraps=workbook._shown))
    assert text_of(tmp_path) == "Sheet: Sheet\na |  | c\n\n"
    assert shown.call_count <= 3


def test_a_pdf_names_its_pages_and_those_that_are_scans(tmp_path):
    document = pypdfium2.PdfDocument(pdf(["One", "", "Three"]))
    document.import_pages(pypdfium2.PdfDocument(scan()))
    document.save(tmp_path / "a.pdf")
    assert places(tmp_path, "One", "Three") == ["page 1", "page 3"]
    assert content_of(tmp_path).missing == "no text on scanned page 4 (of 4); the rest was read"
