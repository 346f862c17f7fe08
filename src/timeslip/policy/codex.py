"""What is inside Codex's patches, and inside the JavaScript that its models give to `exec` to call their tools."""

import re

_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_STRING = re.compile(r"""(\b(?:cmd|command)["']?\s*[:=]\s*)?(["'`])((?:\\.|(?!\2)[^\\])*+)\2""", re.DOTALL)
_QUOTED_FIELD = re.compile(r"""["'](cmd|command)["'](?=\s*:)""")


def patched(text: str) -> list[str]:
    return [path.strip() for path in _PATCHED.findall(text)]


def strings_in(script: str) -> list[tuple[bool, str]]:
    """Each string in a script, and whether it is given as a shell command."""
    found = []
    for field, _, text in _STRING.findall(_QUOTED_FIELD.sub(r"\1", script)):
        unescaped = re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), text)
        found.append((bool(field), unescaped))
    return found
