"""The page, as the server sends it and as one file with a conversation inside."""

import base64
import hashlib
import json
import marshal
from functools import partial
from importlib.resources import files
from itertools import permutations, takewhile
from operator import eq
from string import Template
from typing import Any

from timeslip.core.entries import Entry
from timeslip.errors import InvalidInput
from timeslip.timeline.forest import Forest
from timeslip.viewer import answers, chart, comparing, step

LARGEST_EXPORT = 5_000  # entries
_COMPARED = 8  # the newest branches, each with every other
_BASICS = ("dom", "address", "sources", "conversation", "tree", "readable", "text", "list")
_QUESTIONS = ("chart", "context", "entry", "request", "table", "recall", "compare", "branch")
_FRAME = ("places", "detail", "following", "workbench", "connection", "theme", "app")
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
    connect = "'none'" if data else "'self'"  # an export asks no server for anything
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
    pool, listing, steps, entries = _Pool(), step.Listing(), {}, list(forest.tree.everything(head.conversation))
    for entry, before in zip(entries, [None, *entries], strict=False):
        if before and before.id == entry.parent:  # each view follows from the last, and need not be loaded
            forest.step(before, entry)
        details = step.step(forest, entry, listing)
        request = step.request(forest, entry, partial(pool.packed, as_text=True))
        steps[entry.id] = {"entry": details.pop("entry"), "packed": pool.packed(details), "request": request}
    tips = [forest.tree.get(branch["id"]) for branch in sorted(shape["branches"], key=lambda branch: -branch["time"])]
    ends = {branch.id for branch in forest.tree.leaves(head.conversation)}
    data = {
        "head": head.id,
        "shape": shape,
        "store": step.store_reference(""),
        "messages": {
            entry.id: answers.message(entry) | {"text": entry.text} for entry in entries if entry.text or entry.number
        },
        "steps": steps,
        "pool": pool.values,
        "charts": {tip.id: pool.packed(chart.chart(forest, tip)) for tip in tips},
        "whole_bill": len(ends) > 1 and chart.whole_bill(forest, head),
        "compared": {
            a.id + b.id: comparing.compare(forest, a, b, with_patch=with_patch)
            for a, b in permutations([tip for tip in tips if tip.id in ends][:_COMPARED], 2)
        },
    }
    return page(data)[0]


class _Pool:
    """Each request repeats most of the last, so a value is kept once, and a list as a chain from its last item."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._places: dict[tuple[bool, bytes], int] = {}
        self._latest: dict[str, tuple[list[Any], list[int]]] = {}  # by field: a list, and the place of each link

    def _place(self, value: Any, as_text: bool = False) -> int:
        place = self._places.setdefault((as_text, marshal.dumps(value, 2)), len(self.values))
        if place == len(self.values):
            self.values.append(step.written(value) if as_text else value)
        return place

    def packed(self, fields: dict[str, Any], *, as_text: bool = False) -> dict[str, Any]:
        return {field: self._packed(field, value, as_text) for field, value in fields.items()}

    def _packed(self, field: str, value: Any, as_text: bool) -> dict[str, int]:
        if not isinstance(value, list):
            return {"one": self._place(value, as_text)}
        latest, links = self._latest.get(field, ([], [-1]))
        shared = sum(takewhile(bool, map(eq, latest, value)))  # the items that both begin with
        del links[shared + 1 :]
        for item in value[shared:]:
            links.append(self._place([links[-1], self._place(item, as_text)]))
        self._latest[field] = value, links
        return {"last": links[-1]}
