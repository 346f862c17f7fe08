"""An Office file's parts, and their XML read by local names, since the editions of a format differ in namespaces."""

import io
from typing import Any

OFF = ("0", "false", "off")
_STRICT_MAIN = "http://purl.oclc.org/ooxml/officeDocument/relationships/officeDocument"


def parse(xml: bytes) -> Any:
    from lxml import etree

    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True))


def name_of(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def attributes(element: Any) -> dict[str, str]:
    """An element that was not found has none."""
    if element is None:
        return {}
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def setting(element: Any, path: str, default: str = "") -> str:
    """The `val` of the element at a path such as `pPr/pStyle`, which is how Office stores most settings."""
    return attributes(find(element, path)).get("val", default)


def is_on(element: Any, path: str) -> bool:
    """An Office switch is on when it is present, unless it says otherwise."""
    return find(element, path) is not None and setting(element, path) not in OFF


def find(element: Any, path: str) -> Any:
    return next(iter(find_all(element, path)), None)


def find_all(element: Any, path: str) -> list[Any]:
    if element is None:
        return []
    return list(element.iterfind("{*}" + path.replace("/", "/{*}")))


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
