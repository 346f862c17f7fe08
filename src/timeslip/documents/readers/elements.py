"""XML read by local names, which stay the same where the editions of a format differ in their namespaces."""

from typing import Any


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
    return find(element, path) is not None and setting(element, path) not in ("0", "false", "off")


def find(element: Any, path: str) -> Any:
    return next(iter(find_all(element, path)), None)


def find_all(element: Any, path: str) -> list[Any]:
    if element is None:
        return []
    found = [element]
    for step in path.split("/"):
        found = [child for parent in found for child in parent.iterchildren("{*}" + step)]
    return found
