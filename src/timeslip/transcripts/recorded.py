"""What a timeline's logged usage shows of its requests: their size beside our estimate, and their cache's life."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from timeslip.core.entries import Aside, Entry, Said
from timeslip.core.message import Usage
from timeslip.core.view import View
from timeslip.policy import cost
from timeslip.timeline.forest import Forest
from timeslip.turn.calibration import prompt_size

_RATIOS = 0.4, 2.5  # beyond these, a count says something else than how a tokenizer differs from our estimate


@dataclass(frozen=True)
class LoggedRequest:
    """One that had a reply, or a note."""

    time: float
    model: str
    life: int  # that it asked of the cache
    estimate: int
    reported: int  # its size by the provider's count, or 0
    output: int
    usage: Usage | None
    missed: int | None = None  # tokens that it repeated and the cache did not have; None unless the log shows that


def requests_in(forest: Forest, entries: Sequence[Entry]) -> dict[str, LoggedRequest]:
    """By the id of the entry that answered each. Where replies have traces, one without is not a model's."""
    traced = any(entry.trace for entry in entries)
    requests: dict[str, LoggedRequest] = {}
    view, latest = forest.point(entries[0]).view, ""
    previous: tuple[LoggedRequest, View] | None = None
    for parent, entry in pairwise(entries):
        body = entry.body
        if isinstance(body, Aside) and entry.trace and not entry.trace.error:
            requests[entry.id] = _request(parent, entry, forest.seen(entry), forest.count(body.reply))
        elif isinstance(body, Said) and body.message.role == "assistant":
            written = entry.total - parent.total
            if body.round == entry.number:
                latest = entry.id
                if entry.trace or not traced:
                    request = _request(parent, entry, view, written)
                    if previous:
                        request = _with_misses(request, view, *previous)
                    requests[latest], previous = request, (request, view)
            elif latest in requests and not requests[latest].usage:  # one more piece of its reply
                requests[latest] = replace(requests[latest], output=requests[latest].output + written)
        view = forest.advance(view, entry)
    return requests


def _request(parent: Entry, entry: Entry, view: View, written: int) -> LoggedRequest:
    time, model, usage, reported = parent.time, view.setup.model or "", None, 0
    if trace := entry.trace:
        model, usage = trace.model or model, trace.usage
        if trace.seconds:  # a log has none, and its requests follow their last message at once
            time = entry.time - trace.seconds
    if usage:
        written, reported = usage.output_tokens, usage.input_tokens
        if isinstance(entry.body, Said):
            reported = prompt_size([entry.body.message], usage)
    life = cost.cache_life(replace(view.setup, model=model))
    return LoggedRequest(time, model, life, view.estimate, reported, written, usage)


def _with_misses(request: LoggedRequest, view: View, earlier: LoggedRequest, seen: View) -> LoggedRequest:
    """Real caches miss for reasons that a log lacks, such as a change to the client's tools. Its usage shows when."""
    extends = view.shared_with(seen) == len(seen.items)
    if not (extends and request.usage and request.reported and earlier.reported):
        return request
    repeated = min(earlier.reported, request.reported)
    return replace(request, missed=max(0, repeated - request.usage.cached_tokens))


@dataclass(frozen=True)
class Sizing:
    """From our estimate of a request to the provider's count."""

    unlogged: int = 0  # tokens of system text and tools that every request had, and the log lacks
    ratio: float = 1

    def tokens(self, estimate: int) -> int:
        return self.unlogged + round(self.ratio * estimate)


def sizing_of(requests: Sequence[LoggedRequest]) -> Sizing:
    """The line through the smallest request and the mean of them all."""
    counted = [request for request in requests if request.reported]
    if not counted:
        return Sizing()
    smallest = min(counted, key=lambda request: request.estimate)
    reported = sum(request.reported for request in counted)
    estimated = sum(request.estimate for request in counted)
    ratio = 1.0
    if growth := estimated - smallest.estimate * len(counted):
        ratio = (reported - smallest.reported * len(counted)) / growth
    least, most = _RATIOS
    ratio = min(max(ratio, least), most)
    unlogged = round(smallest.reported - ratio * smallest.estimate)
    if unlogged <= 0:
        return Sizing(0, reported / estimated)
    return Sizing(unlogged, ratio)


def cache_of(requests: Sequence[LoggedRequest]) -> cost.Cache:
    """It lives for an hour if it was mostly found warm after pauses that it should not have outlasted."""
    life = max(request.life for request in requests)
    billed = [request.usage for request in requests if request.usage]
    if not billed:
        return cost.Cache(life)
    pauses = []
    for before, after in pairwise(requests):
        if before.usage and after.usage and life < after.time - before.time <= cost.HOUR:
            pauses.append(after.usage.cached_tokens >= 0.9 * before.usage.input_tokens)
    if pauses.count(True) > pauses.count(False):
        life = cost.HOUR
    return cost.Cache.shown_by(sum(billed, Usage()), life)
