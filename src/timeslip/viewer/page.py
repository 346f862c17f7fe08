"""The page, as the server sends it and as one file with a conversation inside."""

import base64
import hashlib
import json
import marshal
from importlib.resources import files
from itertools import permutations
from string import Template
from typing import Any

from timeslip.core.entries import Entry
from timeslip.errors import InvalidInput
from timeslip.timeline.forest import Forest
from timeslip.viewer import answers, chart, comparing, step

LARGEST_EXPORT = 5_000  # entries
_COMPARED = 8  # the newest branches, each with every other
_BASICS = ("dom", "address", "sources", "conversation", "tree", "text", "list")
_QUESTIONS = ("chart", "context", "entry", "request", "table", "recall", "compare", "branch")
_FRAME = ("detail", "following", "workbench", "connection", "theme", "app")
_SCRIPTS = (*_BASICS, *_QUESTIONS, *_FRAME)
_STYLES = ("style", "text", "chart", "context", "compare")


def _static(name: str) -> str:
    return files("timeslip.viewer").joinpath("static", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(data: Any = None) -> tuple[str, str]:
    """The HTML, and its content security policy: our one script and one style sheet, and nothing else."""
    script = "".join(['"use strict";\n', *(_static(f"{name}.js") for name in _SCRIPTS)])
    style = "".join(_static(f"{name}.css") for name in _STYLES)
    connect = "'self'"
    if data:  # an export asks no server for anything
        connect = "'none'"
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        f"connect-src {connect}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so that no text can end its element
    return Template(_static("index.html")).substitute(policy=policy, style=style, script=script, data=embedded), policy


def export(forest: Forest, head: Entry, *, with_patch: bool = False) -> str:
    """Every branch of the conversation, opening at `head`. `with_patch` adds the lines in which their files differ."""
    shape = answers.shape(forest, head)
    if (count := sum(run.size for run in shape["runs"])) > LARGEST_EXPORT:
        raise InvalidInput(f"a page holds {LARGEST_EXPORT:,} entries, and this has {count:,}: use --format jsonl")
    pool, steps, entries = _Pool(), {}, list(forest.tree.everything(head.conversation))
    for entry, before in zip(entries, [None, *entries], strict=False):
        if before and before.id == entry.parent:  # each view follows from the last, and need not be loaded
            forest.step(before, entry)
        details, request = step.step(forest, entry), step.request(forest, entry)
        request["request"] = {key: pool.packed(value) for key, value in request["request"].items()}
        packed = {key: pool.packed(value) for key, value in details.items() if key != "entry"}
        steps[entry.id] = {"entry": details["entry"], "packed": packed, "request": request}
    tips = [forest.tree.get(branch["id"]) for branch in sorted(shape["branches"], key=lambda branch: -branch["time"])]
    ends = {branch.id for branch in forest.tree.leaves(head.conversation)}
    charts = {}
    for tip in tips:
        charts[tip.id] = {key: pool.packed(value) for key, value in chart.chart(forest, tip).items()}
    data = {
        "head": head.id,
        "shape": shape,
        "store": step.store_reference(""),
        "messages": {
            entry.id: answers.message(entry) | {"text": entry.text} for entry in entries if entry.text or entry.number
        },
        "steps": steps,
        "pool": pool.values,
        "charts": charts,
        "compared": {
            a.id + b.id: comparing.compare(forest, a, b, with_patch=with_patch)
            for a, b in permutations([tip for tip in tips if tip.id in ends][:_COMPARED], 2)
        },
    }
    return page(data)[0]


class _Pool:
    """Each request repeats most of the last, so a value is kept once, and a list as ranges of its items' places."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._places: dict[bytes, int] = {}

    def _place(self, value: Any) -> int:
        place = self._places.setdefault(marshal.dumps(value, 2), len(self.values))
        if place == len(self.values):
            self.values.append(value)
        return place

    def packed(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, list):
            return {"one": self._place(value)}
        ranges: list[list[int]] = []
        for place in map(self._place, value):
            if ranges and ranges[-1][1] == place:
                ranges[-1][1] += 1
            else:
                ranges.append([place, place + 1])
        return {"many": ranges}
