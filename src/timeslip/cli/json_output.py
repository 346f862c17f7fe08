"""What `--json` prints: a result's fields and properties, under their own names.

Users' programs rely on the keys: add to a result that is printed, and never rename or remove any of it.
"""

import inspect
import json
from dataclasses import fields, is_dataclass
from typing import Any


def write(result: object, *, without: tuple[str, ...] = ()) -> None:
    """`without` has the keys to leave out, each as the end of its path, such as ".rejected.place"."""
    print(json.dumps(_plain(result, without), indent=2))


def _plain(value: object, without: tuple[str, ...] = (), path: str = "") -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, without, path) for item in value]
    if isinstance(value, dict):
        return {key: _plain(inner, without, f"{path}.{key}") for key, inner in value.items()}
    if not is_dataclass(value):
        return value
    names = [field.name for field in fields(value)]
    names += [name for name, _ in inspect.getmembers(type(value), lambda member: isinstance(member, property))]
    shown = [name for name in names if not f"{path}.{name}".endswith(without)]
    return _plain({name: getattr(value, name) for name in shown}, without, path)
