"""Small files of each kind that the readers take."""

import html
import json
import textwrap
import zipfile
from email.message import EmailMessage
from pathlib import Path

from timeslip.documents.library import Reading

MIXED = ("txt", "md", "py", "csv", "html", "ipynb", "pdf", "docx", "pptx", "xlsx", "epub")


def documents_of(library):
    return Reading(library).catalogue.documents


def pdf(pages: list[str]) -> bytes:
    """The smallest PDF that shows these pages of plain ASCII."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for page in pages:
        stream = "BT /F 9 Tf 11 TL 40 760 Td " + " ".join(f"({line})'" for line in textwrap.wrap(page, 110)) + " ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    body, table = "%PDF-1.4\n", ""
    for number, source in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{source}\nendobj\n"
    size = len(objects) + 1
    ending = f"trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n0000000000 65535 f \n{table}{ending}".encode()


def write(path: Path, paragraphs: list[str]) -> None:
    """A file of the kind that its suffix names."""
    import docx
    import openpyxl
    import pptx

    page = "<html><body>\n" + "".join(f"<p>{html.escape(text)}</p>\n" for text in paragraphs) + "</body></html>"
    rows = [sentence.split(" ", 3) for text in paragraphs for sentence in text.split(". ")]
    match path.suffix:
        case ".pdf":
            path.write_bytes(pdf([" ".join(paragraphs[n : n + 6]) for n in range(0, len(paragraphs), 6)]))
        case ".docx":
            document = docx.Document()
            for text in paragraphs:
                document.add_paragraph(text)
            document.save(str(path))
        case ".pptx":
            deck = pptx.Presentation()
            for text in paragraphs:
                deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text = text
            deck.save(str(path))
        case ".xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.worksheets[0].append(row)
            book.save(path)
        case ".epub":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("META-INF/container.xml", '<container><rootfile full-path="book.opf"/></container>')
                archive.writestr("book.opf", '<package><item id="a" href="a.xhtml"/><itemref idref="a"/></package>')
                archive.writestr("a.xhtml", page)
        case ".ipynb":
            cells = [{"cell_type": "markdown", "source": text} for text in paragraphs]
            path.write_text(json.dumps({"cells": cells, "nbformat": 4}))
        case ".html":
            path.write_text(page)
        case ".csv":
            path.write_text("".join(",".join(row) + "\n" for row in rows))
        case ".py":
            path.write_text("".join(f'def f{n}():\n    """{text}"""\n\n\n' for n, text in enumerate(paragraphs)))
        case _:
            path.write_text("\n\n".join(paragraphs))


def message(body="See the file.", **attachments):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "sales@example.org", "Größe"
    mail.set_content(body, charset="iso-8859-2", cte="quoted-printable")
    for name, data in attachments.items():
        if isinstance(data, EmailMessage):
            mail.add_attachment(data)
        else:
            mail.add_attachment(data, "application", "octet-stream", filename=name.replace("_", "."))
    return mail
