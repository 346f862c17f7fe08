"""E-mail: its headers, its body and its attachments, each read as a file of its kind would be."""

import email.policy
import mimetypes
import re
from collections.abc import Callable
from email.headerregistry import HeaderRegistry
from email.message import MIMEPart
from pathlib import PurePosixPath

from timeslip_readers.content import Content, ContentBuilder, Unreadable
from timeslip_readers.encoding import as_utf8, decode
from timeslip_readers.web import html

_SHOWN = ("from", "to", "cc", "bcc", "reply-to", "date", "subject")
_ENVELOPE = re.compile(rb"^From \S+ +\w{3} \w{3} [^\n]*\n", re.M)  # before each message in a mailbox
_AS_WRITTEN = HeaderRegistry(use_default_map=False)  # an address is shown even if it is not a valid one
_POLICY = email.policy.default.clone(refold_source="none")

Reader = Callable[[bytes, str], Content]


def read(data: bytes, read_file: Reader) -> Content:
    """One message, or a mailbox of them. `read_file` reads an attachment, given its bytes and suffix."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # saved again by an editor, as UTF-16
        data = decode(data)[0].encode()
    sources = [data.removeprefix(b"\xef\xbb\xbf").lstrip()]
    if _ENVELOPE.match(data):
        sources = _ENVELOPE.split(data)[1:]
    draft = ContentBuilder()
    for number, source in enumerate(sources, 1):
        prefix = f"message {number}, " if len(sources) > 1 else ""
        draft.include(_Message(read_file).read(source), prefix)
    return draft.finish()


class _Message:
    def __init__(self, read_file: Reader) -> None:
        self._read_file = read_file
        self._draft = ContentBuilder()

    def read(self, source: bytes) -> Content:
        message = email.message_from_bytes(source, policy=_POLICY)
        lines = [self._header(name, value) for name, value in message.raw_items() if name.lower() in _SHOWN]
        if not lines and "content-type" not in message:  # no message, whatever its name, so no line is a header
            return Content(self._decoded(source), [(0, "line", 1)], self._draft.finish().missing)
        self._draft.add("\n".join(lines), "headers")
        self._part(message)
        if any(_is_damaged(part) for part in message.walk()):
            self._draft.miss("the message is damaged or cut short, so a part may be lost")
        return self._draft.finish()

    def _header(self, name: str, raw: str) -> str:
        if not raw.isascii():
            raw = self._decoded(raw.encode("utf-8", "surrogateescape"))
        value = str(_AS_WRITTEN(name, " ".join(raw.split())))
        if "\ufffd" in value:
            self._draft.miss(f"some letters of the {name} header could not be decoded")
        return f"{name}: {value}"

    def _decoded(self, data: bytes) -> str:
        text, notice = decode(data)
        self._draft.miss(notice)
        return text

    def _part(self, part: MIMEPart) -> None:
        kind = part.get_content_type()
        if kind in ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"):
            self._draft.miss("the message is encrypted or sealed, so its body was not read")
        elif kind == "multipart/alternative" and part.is_multipart():
            self._alternatives(part)
        elif kind.startswith("multipart/") and part.is_multipart():
            for inner in part.iter_parts():
                self._part(inner)
        elif kind in ("text/plain", "text/html") and not part.get_filename():
            self._body(part)
        else:
            self._attachment(part)

    def _alternatives(self, part: MIMEPart) -> None:
        """A mail program shows the richest form, so the plain one is read only where that gives no text."""
        size, plain, others = self._draft.size, [], []
        for inner in part.iter_parts():
            if inner.get_content_type() == "text/plain" and not inner.get_filename():
                plain.append(inner)
            elif inner.get_content_type() == "text/html" or inner.is_multipart():
                self._part(inner)
            else:  # such as an invitation
                others.append(inner)
        if self._draft.size == size:
            others = plain + others
        for inner in others:
            self._part(inner)

    def _body(self, part: MIMEPart) -> None:
        try:
            text = self._decoded(_bytes(part))
        except Unreadable as error:
            self._draft.miss(f"the body: {error}")
            return
        if part.get_content_type() == "text/html":
            html.write(text, self._draft, "body")
            return
        if str(part.get_param("delsp")).lower() == "yes":  # a line that ends in a space was broken in passing
            text = text.replace(" \n", "")
        self._draft.add(text, "body")

    def _attachment(self, part: MIMEPart) -> None:
        name = " ".join((part.get_filename() or "").split())
        name = name or "unnamed" + (mimetypes.guess_extension(part.get_content_type()) or "")
        suffix = PurePosixPath(name).suffix.lower()
        if part.get_content_type() == "message/rfc822":
            suffix = ".eml"
        self._draft.add(f"Attachment: {name}", f"attachment {name}")
        try:
            content = self._read_file(_bytes(part), suffix)
        except Unreadable as error:
            self._draft.miss(f"attachment {name}: {error}")
        except ImportError as error:
            self._draft.miss(f"attachment {name}: a library that reads it is not installed ({error})")
        else:
            self._draft.include(content, f"attachment {name}, ", file=name)


def _bytes(part: MIMEPart) -> bytes:
    if part.is_multipart():  # a message inside this one
        return b"".join(inner.as_bytes() for inner in part.get_payload() if isinstance(inner, MIMEPart))
    if transfer := part["content-transfer-encoding"]:  # a space after its name would leave the part undecoded
        part.replace_header("content-transfer-encoding", transfer.cte)
    data = part.get_payload(decode=True)
    if not isinstance(data, bytes):
        return b""
    if part.get_content_maintype() == "text":
        return as_utf8(data, part.get_content_charset(""))
    return data


def _is_damaged(part: MIMEPart) -> bool:
    return any(re.search("Boundary|Base64|Separator", type(defect).__name__) for defect in part.defects)
