"""Word documents, slides and OpenDocument texts read as a person sees them."""

import datetime
import io
import zipfile

import pptx
import pytest
from lxml import etree
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

import timeslip_readers as readers
from timeslip_readers.content import Unreadable

OFFICE = "http://schemas.openxmlformats.org"
LINKS = f"{OFFICE}/officeDocument/2006/relationships"
WORD = (
    f'xmlns="{OFFICE}/wordprocessingml/2006/main" xmlns:w="{OFFICE}/wordprocessingml/2006/main" xmlns:r="{LINKS}" '
    f'xmlns:m="{OFFICE}/officeDocument/2006/math" xmlns:c="{OFFICE}/drawingml/2006/chart"'
)
ODF = 'xmlns:xlink="http://www.w3.org/1999/xlink" xmlns:draw="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0" '
ODF += " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "text", "style", "table", "chart", "manifest")
)


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def lines(data):
    return [line for line in readers.read(data, "").text.splitlines() if line]


def links(**targets):
    items = "".join(f'<Relationship Id="{kind}" Type="{LINKS}/{kind}" Target="{to}"/>' for kind, to in targets.items())
    return f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{items}</Relationships>'


def word(body, styles="", numbering="", chart="<none/>"):
    types = '<Default Extension="xml" ContentType="application/xml"/>'
    return zipped(
        {
            "[Content_Types].xml": f'<Types xmlns="{OFFICE}/package/2006/content-types">{types}</Types>',
            "_rels/.rels": links(officeDocument="word/document.xml"),
            "word/_rels/document.xml.rels": links(styles="styles.xml", numbering="numbering.xml", chart="chart.xml"),
            "word/document.xml": f"<document {WORD}><body>{body}</body></document>",
            "word/styles.xml": f"<styles {WORD}>{styles}</styles>",
            "word/numbering.xml": f"<numbering {WORD}>{numbering}</numbering>",
            "word/chart.xml": chart,
        }
    )


def run(text, properties=""):
    return f"<r><rPr>{properties}</rPr><t>{text}</t></r>"


def style(name, properties="", based_on=""):
    return f'<style w:styleId="{name}"><basedOn w:val="{based_on}"/><rPr>{properties}</rPr></style>'


def strict(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for kind in ("officeDocument", "wordprocessingml", "presentationml", "drawingml"):
        usual, other = f"{OFFICE}/{kind}/2006/".encode(), f"http://purl.oclc.org/ooxml/{kind}/".encode()
        members = {name: member.replace(usual, other) for name, member in members.items()}
    return zipped(members)


def saved(deck):
    file = io.BytesIO()
    deck.save(file)
    return file.getvalue()


def charted(categories, values, number_format="General"):
    deck, data = pptx.Presentation(), CategoryChartData(number_format)
    data.categories = categories
    data.add_series("Sales", values)
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    return deck, slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, data).chart


@pytest.mark.parametrize(
    ("setting", "override", "text"),
    [
        ('<vertAlign w:val="superscript"/>', "", "250^1"),
        ('<vertAlign w:val="subscript"/>', "", "250_1"),
        ('<position w:val="6"/>', "", "250^1"),
        ("<strike/>", "", "250~~1~~"),
        ("<vanish/>", "", "250"),
        ("<vanish/>", '<vanish w:val="0"/>', "2501"),
        ('<vertAlign w:val="superscript"/>', '<vertAlign w:val="baseline"/>', "2501"),
    ],
)
def test_a_word_style_is_inherited_unless_the_text_overrides_it(setting, override, text):
    styles = style("Base", setting, based_on="Mark") + style("Mark", based_on="Base")
    marked = run("1", f'<rStyle w:val="Mark"/>{override}')
    assert lines(word(f"<p>{run('250')}{marked}</p>", styles)) == [text]


def test_a_character_style_switches_off_what_the_paragraphs_style_struck():
    kept = run("60", '<rStyle w:val="Again"/>')
    body = f'<p><pPr><pStyle w:val="Old"/></pPr>{run("30")}{kept}</p>'
    assert lines(word(body, style("Old", "<strike/>") + style("Again", "<strike/>"))) == ["~~30~~60"]


def argument(name, text):
    return f"<m:{name}><m:r><m:t>{text}</m:t></m:r></m:{name}>"


@pytest.mark.parametrize(
    ("equation", "text"),
    [
        (f"<m:f>{argument('num', 1)}{argument('den', 2)}</m:f>", "(1)/(2)"),
        (f"<m:rad><m:deg/>{argument('e', 49)}</m:rad>", "√(49)"),
        (f"<m:rad>{argument('deg', 3)}{argument('e', 8)}</m:rad>", "(8)^(1/3)"),
        (f"<m:sSup>{argument('e', 2)}{argument('sup', 'n+1')}</m:sSup>", "2^(n+1)"),
        (f"<m:d>{argument('e', 1)}{argument('e', 'a&lt;2')}</m:d>", "(1|a<2)"),
        (f"<m:nary>{argument('sub', 0)}{argument('sup', 1)}{argument('e', '2x')}</m:nary>", "∫_0^1 2x"),
        (f"<m:m><m:mr>{argument('e', 1)}{argument('e', 2)}</m:mr><m:mr>{argument('e', 3)}</m:mr></m:m>", "[1, 2; 3]"),
        ("<m:r><m:t>1</m:t></m:r><del><m:r><m:t>7</m:t></m:r></del><m:r><m:t>0</m:t></m:r>", "10"),
    ],
)
def test_an_equation_keeps_its_structure(equation, text):
    assert lines(word(f"<p>{run('Add ')}<m:oMath>{equation}</m:oMath></p>")) == [f"Add {text}"]


def test_symbol_fonts_give_the_characters_that_they_draw():
    body = '<r><sym w:font="Symbol" w:char="F02D"/></r>' + run("50 ") + run("m", '<rStyle w:val="Greek"/>') + run("g")
    body += run("\uf0fc", '<rFonts w:ascii="Wingdings"/>')
    assert lines(word(f"<p>{body}</p>", style("Greek", '<rFonts w:ascii="Symbol"/>'))) == ["−50 μg✓"]
    deck = pptx.Presentation()
    micro = deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text_frame.paragraphs[0].add_run()
    micro.text, micro.font.name = "m", "Symbol"
    assert lines(saved(deck)) == ["μ"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('<r><sym w:font="Runes" w:char="F041"/></r>', "symbols in the font Runes"),
        (r"<r><instrText> EQ \f(1,2)</instrText></r>", "a field of the kind EQ"),
        (run("secret", "<vanish/>"), "hidden text"),
        ("<r><object><objectEmbed/></object></r>", "an embedded object"),
        ('<r><drawing><c:chart r:id="chart"/></drawing></r>', "a chart's data"),
    ],
)
def test_what_cannot_be_read_in_word_is_named(content, reason):
    assert readers.read(word(f"<p>{run('Text')}{content}</p>"), "").missing.startswith(reason)


def test_a_chart_in_word_is_read_where_it_stands():
    _, chart = charted(["North", "South"], [0.25, 0.5], "0%")
    chart.chart_title.text_frame.text = "Share"
    body = f'<p>{run("Before")}</p><p><r><drawing><c:chart r:id="chart"/></drawing></r></p><p>{run("After")}</p>'
    data = word(body, chart=chart.part.blob)
    assert lines(data) == ["Before", "Share", "Sales", "North | South", "25% | 50%", "After"]
    assert readers.read(data, "").missing == ""
    assert lines(strict(data)) == lines(data)


def test_an_empty_month_in_a_slides_chart_keeps_its_column():
    deck, _ = charted(["Jan", "Feb", "Mar", "Apr"], [None, 10, None, 30])
    assert lines(saved(deck)) == ["Sales", "Jan | Feb | Mar | Apr", " | 10 |  | 30"]


def test_dates_on_a_charts_axis_read_as_dates_in_either_edition():
    deck, _ = charted([datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)], [1, 2])
    deck.slides[0].notes_slide.notes_text_frame.text = "Pause"
    assert lines(saved(deck)) == ["Sales", "2024-01-01 | 2024-02-01", "1 | 2", "Pause"]
    assert lines(strict(saved(deck))) == lines(saved(deck))


def level(depth, kind, text):
    return f'<lvl w:ilvl="{depth}"><start w:val="1"/><numFmt w:val="{kind}"/><lvlText w:val="{text}"/></lvl>'


def item(text, list_id=1, depth=0):
    return f'<p><pPr><numPr><ilvl w:val="{depth}"/><numId w:val="{list_id}"/></numPr></pPr>{run(text)}</p>'


def numbering(levels):
    restart = '<lvlOverride w:ilvl="0"><startOverride w:val="7"/></lvlOverride>'
    return (
        f'<abstractNum w:abstractNumId="0">{levels}</abstractNum><num w:numId="1"><abstractNumId w:val="0"/></num>'
        f'<num w:numId="2"><abstractNumId w:val="0"/>{restart}</num>'
    )


def test_word_lists_are_numbered_by_level_and_style_and_can_start_again():
    levels = level(0, "decimal", "%1.") + level(1, "lowerLetter", "%1(%2)") + level(2, "upperRoman", "%3")
    clause = '<style w:styleId="Clause"><pPr><numPr><numId w:val="1"/></numPr></pPr></style>'
    deleted = '<p><pPr><pStyle w:val="Clause"/><rPr><del/></rPr></pPr></p>'
    body = item("A") + item("B", depth=1) + item("C", depth=1) + item("D", depth=2) + item("Aside", list_id=0) + deleted
    body += f'<p><pPr><pStyle w:val="Clause"/></pPr>{run("E")}</p>' + item("F", depth=1) + item("G", 2) + item("H", 2)
    numbered = ["1. A", "1(a) B", "1(b) C", "I D", "Aside", "2. E", "2(a) F", "7. G", "8. H"]
    assert lines(word(body, clause, numbering(levels))) == numbered


def test_list_numbers_in_an_unknown_series_are_read_as_digits_and_named():
    content = readers.read(word(item("A"), numbering=numbering(level(0, "hebrew1", "%1."))), "")
    assert content.text.strip() == "1. A"
    assert "list numbers in the style hebrew1" in content.missing


def test_a_slides_list_is_numbered_by_itself_or_by_its_layout():
    def automatic(parent, **settings):
        etree.SubElement(parent, f"{{{OFFICE}/drawingml/2006/main}}buAutoNum", settings)

    deck = pptx.Presentation()
    layout = deck.slide_layouts[1]
    inherited = layout.placeholders[1].element.find(".//{*}lstStyle")
    automatic(etree.SubElement(inherited, f"{{{OFFICE}/drawingml/2006/main}}lvl1pPr"), type="arabicPeriod", startAt="3")
    frame = deck.slides.add_slide(layout).placeholders[1].text_frame
    frame.text = "A\nB\nC"
    frame.paragraphs[1].level = 1
    automatic(frame.paragraphs[1].font._element.getparent(), type="romanLcParenBoth")
    assert lines(saved(deck)) == ["3. A", "(i) B", "4. C"]


def odt(body, styles="", masters="", members=()):
    content = f"<office:body><office:text>{body}</office:text></office:body>"
    shared = f"<office:styles>{styles}</office:styles><office:master-styles>{masters}</office:master-styles>"
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.text",
            "content.xml": f"<office:document-content {ODF}>{content}</office:document-content>",
            "styles.xml": f"<office:document-styles {ODF}>{shared}</office:document-styles>",
            **dict(members),
        }
    )


def cell(text, settings=""):
    return f"<table:table-cell {settings}><text:p>{text}</text:p></table:table-cell>"


def test_an_opendocument_text_gives_its_tables_notes_and_headers_with_changes_accepted():
    note = "<text:note-citation>1</text:note-citation><text:note-body><text:p>Ibid</text:p></text:note-body>"
    row = cell("a") + "<table:covered-table-cell/>" + cell("0", 'table:number-columns-repeated="2"')
    body = "<text:tracked-changes><text:deletion><text:p>Old</text:p></text:deletion></text:tracked-changes>"
    body += f"<text:h>Pay<text:s/>250<text:note>{note}</text:note> now</text:h>"
    body += f"<table:table><table:table-row>{row}</table:table-row></table:table>"
    header = "<style:master-page><style:header><text:p>Draft</text:p></style:header></style:master-page>"
    content = readers.read(odt(body, masters=header), "")
    assert content.text == "Pay 250 now\n\na |  | 0 | 0\nDraft\n\nIbid\n\n"
    places = [content.place(content.text.index(phrase)) for phrase in ("a |", "Draft", "Ibid")]
    assert places == ["paragraph 2", "header", "footnotes"]


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ('style:text-position="super 58%"', "250^1"),
        ('style:text-position="-33% 58%"', "250_1"),
        ('style:text-position="0% 100%"', "2501"),
        ('style:text-line-through-style="solid"', "250~~1~~"),
        ('text:display="none"', "250"),
    ],
)
def test_an_opendocument_style_is_inherited(setting, text):
    styles = f'<style:style style:name="A" style:family="text"><style:text-properties {setting}/></style:style>'
    styles += '<style:style style:name="B" style:family="text" style:parent-style-name="A"/>'
    assert lines(odt('<text:p>250<text:span text:style-name="B">1</text:span></text:p>', styles)) == [text]


def test_opendocument_lists_are_numbered_and_can_be_continued():
    def listed(text, settings="", inside=""):
        return f"<text:list {settings}><text:list-item><text:p>{text}</text:p>{inside}</text:list-item></text:list>"

    levels = '<text:list-level-style-number text:level="1" style:num-format="1" style:num-suffix="."/>'
    levels += '<text:list-level-style-number text:level="2" style:num-format="a" text:display-levels="2"/>'
    named = 'text:style-name="L"'
    body = listed("A", f'{named} xml:id="first"', listed("B")) + listed("C", named)
    body += listed("D", f'{named} text:continue-list="first"') + listed("E", f'{named} text:continue-numbering="true"')
    data = odt(body, f'<text:list-style style:name="L">{levels}</text:list-style>')
    assert lines(data) == ["1. A", "1.a B", "1. C", "2. D", "3. E"]


def test_an_opendocument_text_gives_its_formulas_and_charts_and_names_other_objects():
    row = cell("Feb") + cell("NaN", 'office:value="NaN"') + cell("7")
    chart = f"<chart:chart><table:table><table:table-row>{row}</table:table-row></table:table></chart:chart>"
    members = {
        "A/content.xml": '<math xmlns="http://www.w3.org/1998/Math/MathML"><msqrt><mn>49</mn></msqrt></math>',
        "B/content.xml": f"<c {ODF}><office:body><office:chart>{chart}</office:chart></office:body></c>",
    }
    body = "".join(f'<text:p><draw:frame><draw:object xlink:href="./{name}"/></draw:frame></text:p>' for name in "ABC")
    data = odt(body, members=members)
    assert lines(data) == ["√(49)", "Feb |  | 7", "[object]"]
    assert readers.read(data, "").missing.startswith("an embedded object")


def test_an_opendocument_text_that_is_locked_or_repeats_without_end_is_refused():
    manifest = f"<m {ODF}><manifest:file-entry><manifest:encryption-data/></manifest:file-entry></m>"
    with pytest.raises(Unreadable, match="encrypted"):
        readers.read(odt("", members={"META-INF/manifest.xml": manifest}), "")
    endless = cell("x", 'table:number-columns-repeated="999999999999"')
    with pytest.raises(Unreadable, match="larger than the limit"):
        readers.read(odt(f"<table:table><table:table-row>{endless}</table:table-row></table:table>"), "")
