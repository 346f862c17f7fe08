"""An equation in MathML as one line that keeps its structure: `(1)/(2)`, `√(49)`, `x^2`."""

import re
from xml.etree.ElementTree import Element

_UNSEEN = ("annotation", "annotation-xml", "mphantom")
_SCRIPTS = {"msub": "_", "msup": "^", "msubsup": "_^", "munder": "_", "mover": "^", "munderover": "_^"}
_SIMPLE = re.compile(r"\d+(?:\.\d+)?|[^\W\d]+|.")
_INVISIBLE = str.maketrans("\u2061\u2062\u2063\u2064", "  ,+")  # a function's application, times, comma and plus


def text_of(equation: Element) -> str:
    """Each piece of its text is a `Comment`, as in the `tree` of a page."""
    return " ".join(_text(equation).translate(_INVISIBLE).split()) or equation.get("alttext", "")


def tag_of(element: Element) -> str:
    """Without its prefix, which may be any. A piece of text has no tag, and is given `#text`."""
    return element.tag.rpartition(":")[2] if isinstance(element.tag, str) else "#text"


def _text(element: Element) -> str:
    if tag_of(element) in _UNSEEN:
        return ""
    children = [child for child in element if tag_of(child) != "#text" or _text(child).strip()]
    tags, parts = list(map(tag_of, children)), list(map(_text, children))
    match tag_of(element), parts:
        case "#text", _:
            return element.text or ""
        case "mspace", _:
            return " "
        case "mi" | "mn" | "mo", _:
            return "".join(parts).strip()
        case "mfrac", [above, below] if re.fullmatch(r"0[a-z]*", element.get("linethickness", "")):
            return f"({above} choose {below})"
        case "mfrac", [above, below]:
            return f"({above})/({below})"
        case "msqrt", _:
            return f"√({_row(parts)})"
        case "mroot", [base, degree]:
            return f"({base})^(1/{_grouped(degree)})"
        case tag, [base, *scripts] if tag in _SCRIPTS:
            if tags[0] == "mfrac" or (tags[0] == "mrow" and not base.endswith((")", "]"))):
                base = _grouped(base)
            return base + _scripts(_SCRIPTS[tag], scripts)
        case "mmultiscripts", [base, *scripts]:
            split = [*tags[1:], "mprescripts"].index("mprescripts")
            signs = "_^" * len(scripts)
            return _row([_scripts(signs, scripts[split + 1 :]), base]) + _scripts(signs, scripts[:split])
        case "mfenced", _:
            separator = element.get("separators", ",")[:1] + " "
            return element.get("open", "(") + separator.join(parts) + element.get("close", ")")
        case "menclose", _ if "strike" in element.get("notation", ""):
            return f"~~{_row(parts)}~~"
        case "mtable", _:
            return f"[{'; '.join(parts)}]"
        case "mtr" | "mlabeledtr", _:
            return ", ".join(parts)
        case "apply", [function, *arguments]:  # content markup names its operations with empty elements
            return f"{function or tags[0]}({', '.join(arguments)})"
    return _row(parts)


def _scripts(signs: str, scripts: list[str]) -> str:
    return "".join(sign + _grouped(script) for sign, script in zip(signs, scripts, strict=False) if script)


def _grouped(text: str) -> str:
    if not text or _SIMPLE.fullmatch(text):
        return text
    return f"({text})"


def _row(parts: list[str]) -> str:
    """A space keeps a number, or the end of a script, from running into what follows."""
    text = previous = ""
    for part in filter(None, parts):
        ends_in_script = re.search(r"[_^][\w.]+$", previous) and part[0].isalnum()
        if ends_in_script or (previous[-1:].isdigit() and (part[0].isdigit() or ")/(" in part)):
            text += " "
        text += part
        previous = part
    return text
