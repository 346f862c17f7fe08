"""Reading a client's own arguments and settings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from timeslip.core.message import Json
from timeslip.errors import InvalidInput


@dataclass(frozen=True)
class Flag:
    value: str
    start: int  # it takes up words[start:end]
    end: int


def flags(words: list[str], *names: str) -> list[Flag]:
    """Each use of an option, as `--name VALUE`, `--name=VALUE`, `-n VALUE` or `-nVALUE`."""
    found = []
    for at, word in enumerate(words):
        if word == "--":
            break
        for name in names:
            is_short = len(name) == 2
            if word == name and at + 1 < len(words):
                found.append(Flag(words[at + 1], at, at + 2))
            elif word.startswith(f"{name}=") or (is_short and word.startswith(name)):
                found.append(Flag(word.removeprefix(name).removeprefix("="), at, at + 1))
    return found


def last_value(words: list[str], *names: str) -> str | None:
    if found := flags(words, *names):
        return found[-1].value
    return None


def parsed(text: str, parse: Callable[[str], object], source: str) -> Json:
    """Raises `InvalidInput`, since a guess could send a key to the wrong host. It never quotes the text."""
    try:
        settings = parse(text)
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InvalidInput(f"cannot tell where the client's requests go, since {source} is malformed")
    return settings


def read(path: Path, parse: Callable[[str], object]) -> Json:
    """Empty if the file is, or is not there."""
    if not path.is_file():
        return {}
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.strip():
        return {}
    return parsed(text, parse, str(path))


def section(settings: Json, *keys: str) -> Json:
    for key in keys:
        inner = settings.get(key)
        if not isinstance(inner, dict):
            return {}
        settings = inner
    return settings


def merged(lower: Json, upper: Json) -> Json:
    both = dict(lower)
    for key, value in upper.items():
        if isinstance(value, dict):
            both[key] = merged(section(lower, key), value)
        else:
            both[key] = value
    return both


def here_and_above() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]
