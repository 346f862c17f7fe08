"""What a library makes of files that the readers read wholly, in part or not at all."""

import io
import json
import re
import subprocess
import sys
import zipfile

import pytest
from made_files import documents_of, message, pdf, write
from PIL import Image
from samples import SHARED, needs_data

from timeslip.documents import Library


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def scan():
    packed = io.BytesIO()
    Image.new("1", (60, 80)).save(packed, "PDF")
    return packed.getvalue()


@needs_data
def test_every_expected_phrase_reaches_the_model_and_the_scan_is_reported():
    library = Library(SHARED / "documents", page_tokens=400)
    for expected in json.loads((SHARED / "expected-phrases.json").read_text(encoding="utf-8")):
        name, phrase = expected["file"], expected["phrase"]
        if expected["needs_ocr"]:
            skipped, *read_in_part = library.skipped
            assert [item.reason.split()[1] for item in read_in_part] == ["table's", "Unicode,", "Unicode,"]
            assert skipped.path.endswith(name)
            assert skipped.reason.startswith("no text")
            continue
        leads = [line for line in library.search_documents(phrase).splitlines() if line.startswith(name)]
        pages = [library.read_document(name, int(line.split()[2])) for line in leads]
        assert any(phrase in " ".join(page.split()) for page in pages), name


def test_each_file_that_cannot_be_read_is_listed_quietly_and_the_rest_are_read(tmp_path, capfd):
    lock = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(" + b"o" * 32 + b")/U(" + b"u" * 32 + b")>>/Root"
    bomb = zipped({"[Content_Types].xml": "", "word/document.xml": bytes(100_000_001)})
    book = {"META-INF/container.xml": '<c><rootfile full-path="o"/></c>', "a": "?"}
    book["o"] = '<p><item id="a" href="a"/><itemref idref="a"/></p>'
    book["META-INF/encryption.xml"] = '<e><CipherReference URI="a"/></e>'
    bad = {
        "scan.pdf": (scan(), "no text"),
        "locked.pdf": (pdf(["Secret"]).replace(b"/Root", lock), "encrypted"),
        "locked.xlsx": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "encrypted"),
        "locked.epub": (zipped(book), "encrypted"),
        "cut.pdf": (pdf(["One"])[:60], "corrupt"),
        "cut.docx": (bomb[:500], "corrupt"),
        "cut.ipynb": (b'{"cells": [', "corrupt"),
        "bomb.docx": (bomb, "unpacks to more than the limit of 100 MB"),
        "liar.docx": (bomb.replace((100_000_001).to_bytes(4, "little"), b"\1\0\0\0"), "corrupt"),
        "photo.jpg": (b"\xff\xd8\xff\0\0\0" * 50, "a binary file"),
        "empty.txt": (b"", "no text"),
        "huge.txt": (b"", "larger than the limit of 100 MB"),
    }
    for name, (data, _) in bad.items():
        (tmp_path / name).write_bytes(data)
    with open(tmp_path / "huge.txt", "wb") as file:
        file.truncate(100_000_001)
    (tmp_path / "good.txt").write_text("Fine")
    library = Library(tmp_path)
    reasons = {item.path: item.reason for item in library.skipped}
    for name, (_, reason) in bad.items():
        assert reasons[str(tmp_path / name)].startswith(reason), name
    assert "Fine" in library.read_document("good.txt")
    assert capfd.readouterr() == ("", "")


def test_without_the_extra_a_document_is_skipped_with_the_install_command(tmp_path, monkeypatch):
    write(tmp_path / "a.pptx", ["One"])
    write(tmp_path / "a.txt", ["One"])
    monkeypatch.setitem(sys.modules, "pptx", None)
    assert 'pip install "timeslip[documents] @ file://' in Library(tmp_path).skipped[0].reason


@pytest.mark.parametrize("attachment", [{"prod_env": b"A=walrus"}, {"app_ini": b"password = walrus"}])
def test_credentials_in_an_attachment_are_read_only_if_named_and_never_cached(tmp_path, cache, attachment):
    (tmp_path / "a.eml").write_bytes(message(inner=message(**attachment)).as_bytes())
    assert "walrus" in documents_of(Library(tmp_path / "a.eml"))[0].text
    assert not list(cache.glob("*"))
    (tmp_path / "b.txt").write_text("Fine")
    library = Library(tmp_path)
    assert [document.text for document in documents_of(library)] == ["Fine"]
    assert library.skipped[0].reason.startswith("credentials")


def test_mail_whose_attachment_needs_a_missing_library_is_read_in_part(tmp_path, monkeypatch):
    write(tmp_path / "a.pptx", ["One"])
    (tmp_path / "a.eml").write_bytes(message(a_pptx=(tmp_path / "a.pptx").read_bytes()).as_bytes())
    monkeypatch.setitem(sys.modules, "pptx", None)
    library = Library(tmp_path / "a.eml")
    assert "See the file." in documents_of(library)[0].text
    assert library.skipped[0].reason.startswith("attachment a.pptx: a library that reads it is not installed")


def test_a_command_that_reads_no_file_loads_no_reader():
    code = "import sys, timeslip.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not re.findall(r"timeslip_readers\.(?:mail|office|pdf|web)", loaded)
