"""The keys that `--json` prints. Users' programs rely on them: add keys, and never rename or remove one.

Each is read from the attribute of that name, and an attribute that is not listed here is not printed.
"""

import json
from typing import Any

# A key, or a key with the shape of the object that it holds (or of each object, if it holds a list).
Shape = list["str | tuple[str, Shape]"]

_USAGE: Shape = ["input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens"]
_TRACE: Shape = ["at", "digest", "model", "seconds", ("usage", _USAGE), "error"]
_CHANGE: Shape = ["path", "change"]
_BILL: Shape = ["requests", "peak_tokens", "input_tokens", "cached_tokens", "cost"]
_RECKONED: Shape = [*_BILL, "cuts", "prompts_kept"]
_SPEND: Shape = [
    "requests",
    "cuts",
    "folds",
    ("usage", _USAGE),
    "cost",
    ("usage_without", _USAGE),
    "cost_without",
    "saving",
    "unpriced",
    "unreported",
]
_SIDE: Shape = ["id", "tokens", ("entries", ["id", "kind", "number", "text"]), ("spend", _SPEND)]

ASK: Shape = [
    "answer",
    "run_id",
    ("sources", ["path", "quote", "place"]),
    "unverified",
    ("skipped", ["path", "reason"]),
    "tokens_read",
    "peak_tokens",
    "folds",
    "stop",
]
ASK_ALL: Shape = [
    "answer",
    "run_id",
    "count",
    "files",
    ("findings", ["path", "page", "finding", "quote", "place"]),
    ("rejected", ["path", "page", "finding", "quote"]),
    "unverified",
    ("coverage", ["files", "pages", "read", "read_earlier", ("failed", ["path", "page", "reason"])]),
    ("skipped", ["path", "reason"]),
    ("usage", _USAGE),
    "cost",
    "peak_tokens",
]
CHECK: Shape = ["conversations", "entries", "requests", "redacted", "problems", "elsewhere"]
DIFF: Shape = ["fork", "shared_messages", ("a", _SIDE), ("b", _SIDE), "setup", "table", ("files", _CHANGE)]
DIFF_WITH_PATCH: Shape = [*DIFF, "patch"]
IMPORT: Shape = [("conversations", ["head", "messages", "source", "file"]), "added", "warnings", "errors"]
LOG: Shape = [("conversations", ["id", "head", "names", "title", "messages", "branches", "updated"])]
LOG_TREE: Shape = [("entries", ["id", "parent", "kind", "number", "text", "tokens", "names", ("trace", _TRACE)])]
RECALL: Shape = [("passages", ["text", "entry_id", "in_view", "message", "speaker", "time", "later"])]
REPLAY: Shape = [
    "budget",
    "cut",
    "priced_as",
    "unpriced",
    "conversations",
    "unlogged_tokens",
    ("billed", _BILL),
    ("original", _RECKONED),
    ("replayed", _RECKONED),
    ("trials", ["budget", ("bill", _RECKONED)]),
    "warnings",
]
RESTORE: Shape = [("changes", _CHANGE), "left_alone", "undo"]
SHOW: Shape = ["id", "format", "request", "tokens", "budget", ("trace", _TRACE), "exact", "redacted"]
STATUS: Shape = ["id", "budget", "cut", "tokens", ("parts", ["name", "tokens"]), "pins", ("spend", _SPEND)]


def write(shape: Shape, result: object) -> None:
    print(json.dumps(_pick(shape, result), indent=2))


def _pick(shape: Shape, value: object) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [_pick(shape, item) for item in value]
    picked = {}
    for field in shape:
        match field:
            case str(key):
                picked[key] = getattr(value, key)
            case (key, inner):
                picked[key] = _pick(inner, getattr(value, key))
    return picked
