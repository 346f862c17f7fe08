"""A conversation's budget, what fills it, its pins and its bill, for a person."""

from collections import Counter
from dataclasses import dataclass

from timeslip.core.entries import CallKey, CutMode
from timeslip.core.items import KINDS, Inserted, Item, Shown
from timeslip.core.message import Call, Result, text_of
from timeslip.core.text import first_ten, one_line
from timeslip.core.view import View, setup_tokens
from timeslip.policy import edits, ledger
from timeslip.reports.spend import Spend, dollars, receipt, spent, verdict
from timeslip.timeline.head import Head

_SPEAKERS = {"user": "your words", "assistant": "replies", "system": "system text"}
_TOOLS_LISTED = 5
_RESULTS = "results of "


@dataclass(frozen=True)
class Share:
    name: str
    tokens: int


@dataclass(frozen=True)
class Status:
    id: str
    budget: int | None
    cut: CutMode
    tokens: int  # in view
    parts: list[Share]  # largest first; they add up to `tokens`
    pins: list[str]
    working_set: list[str]  # the files that it has excerpts of
    spend: Spend  # of the whole conversation


def status_of(head: Head) -> Status:
    view = head.view
    pins = [item.message.text for item in edits.pins(view)]
    spend = spent(head.forest, [head.entry.conversation])
    parts = parts_of(view, estimates_of(view, stored_calls(view)))
    return Status(head.entry.id, view.setup.budget, view.setup.cut, view.tokens, parts, pins, view.quoted_files, spend)


def described(status: Status) -> str:
    """The answer to `timeslip: status`. It reads well both as plain text and as Markdown."""
    opening = f"{status.tokens:,} tokens in view, with no budget."
    if status.budget:
        opening = f"{status.tokens:,} tokens in view, of a budget of {status.budget:,}."
    parts = "\n".join(f"- {part.name}: {part.tokens:,}" for part in status.parts)
    pins = "\n".join(f"Pinned: {text}" for text in status.pins) or "Nothing is pinned."
    if status.working_set:
        parts += f"\n\nThe working set has excerpts of {first_ten(status.working_set)}."
    return "\n\n".join([opening, parts, pins, receipt(status.spend)])


def in_one_line(status: Status) -> str:
    spend = status.spend
    fields = [f"{status.tokens / 1000:.1f}k"]
    if status.budget:
        fields[0] += f"/{status.budget / 1000:g}k"
    fields.append(f"cuts {spend.cuts}")
    if status.pins:
        fields.append(f"pins {len(status.pins)}")
    if spend.cost is not None and spend.cost_without is not None and spend.requests > spend.unreported:
        fields.append(f"{verdict(spend.cost, spend.cost_without)}, {dollars(spend.cost)} spent")
    return "timeslip " + " | ".join(fields)


def parts_of(view: View, of_items: Counter[str]) -> list[Share]:
    """Our estimate of each, brought to the provider's count of the whole."""
    estimates = Counter(setup_tokens(view.setup, view.count))
    estimates.update(of_items)
    results = [name for name, _ in estimates.most_common() if name.startswith(_RESULTS)]
    for name in results[_TOOLS_LISTED:]:
        estimates["other results"] += estimates.pop(name)
    scale = view.tokens / estimates.total()
    tokens = {name: int(estimate * scale) for name, estimate in estimates.most_common() if estimate}
    largest = next(iter(tokens))
    tokens[largest] += view.tokens - sum(tokens.values())  # what rounding lost
    return [Share(name, count) for name, count in tokens.items()]


def stored_calls(view: View) -> dict[CallKey, Call]:
    """As they were stored, since a clip may have taken their arguments."""
    return {one.key: one.call for one in ledger.exchanges(view.shown)}


def estimates_of(view: View, calls: dict[CallKey, Call]) -> Counter[str]:
    estimates: Counter[str] = Counter()
    for item in view.items:
        if isinstance(item, Shown) and item.message.role == "tool":
            estimates.update(_by_tool(item, calls))
        else:
            estimates[_name(item, view)] += item.tokens
    return estimates


def _by_tool(item: Shown, calls: dict[CallKey, Call]) -> Counter[str]:
    """A message with several results is shared among their tools by the length of each."""
    results = [part for part in item.parts if isinstance(part, Result)]
    lengths: Counter[str] = Counter()
    for key, result in zip(item.said.answers, results, strict=False):
        name = "other results"
        if key in calls:
            name = _RESULTS + one_line(calls[key].name, 60)
        lengths[name] += max(1, len(text_of(result.parts)))
    if not lengths:
        return Counter({"other results": item.tokens})
    whole = lengths.total()
    return Counter({name: item.tokens * length // whole for name, length in lengths.items()})


def _name(item: Item, view: View) -> str:
    if isinstance(item, Inserted):
        return KINDS[item.kind].label
    if item.id in view.pins and item.message.role == "user":
        return "pins"
    return _SPEAKERS[item.message.role]
