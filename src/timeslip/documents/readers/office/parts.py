"""The parts of an Office file and the links between them. Word files are packed as slides are."""

import io
from typing import Any

from timeslip.documents.readers.elements import parse

_STRICT_MAIN = "http://purl.oclc.org/ooxml/officeDocument/relationships/officeDocument"


def main_part(data: bytes) -> Any:
    import pptx.opc.package

    package = pptx.opc.package.OpcPackage.open(io.BytesIO(data))
    try:
        return package.main_document_part
    except KeyError:
        return package.part_related_by(_STRICT_MAIN)


def related(part: Any, kind: str) -> list[Any]:
    links = [link for link in part.rels.values() if not link.is_external]
    return [link.target_part for link in links if link.reltype.endswith(f"/{kind}")]


def related_xml(part: Any, kind: str) -> Any:
    """The XML of the one part of a kind, or None."""
    for other in related(part, kind):
        return parse(other.blob)
    return None


def linked(part: Any, link_id: str) -> Any:
    """The part that a link leads to, or None if it is not in the file."""
    link = part.rels.get(link_id)
    if link is None or link.is_external:
        return None
    return link.target_part
