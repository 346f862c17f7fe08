"""What the proxy tells its operator: log lines, metrics and health. None holds a header, a query or a message."""

import asyncio
import collections
import json
import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from timeslip.formats.wire import filled
from timeslip.proxy.downstream import Downstream
from timeslip.timeline.forest import Forest

log = logging.getLogger("timeslip.proxy")

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300)
_PING_SECONDS = 2.0


def log_as_json() -> None:
    """To standard error, with the warnings of the libraries that the proxy runs on."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.root.addHandler(handler)
    log.setLevel(logging.INFO)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if record.name == log.name:  # JSON already
            return text
        return json.dumps({"level": record.levelname.lower(), "logger": record.name, "message": text})


class Report:
    def __init__(self) -> None:
        self._lapses = collections.Counter[str]()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.active = Gauge("timeslip_active_requests", "Requests under way.", registry=registry)
        labels = ["protocol", "mode", "status", "outcome"]
        self._requests = Counter("timeslip_requests", "Requests from clients.", labels, registry=registry)
        self._rounds = Counter("timeslip_rounds", "Requests to the model, hidden ones too.", registry=registry)
        self._tokens = Counter("timeslip_billed_tokens", "As the provider counted them.", ["kind"], registry=registry)
        self._seconds = Histogram("timeslip_request_seconds", "To the last byte.", registry=registry, buckets=_SECONDS)

    def add(self, method: str, path: str, protocol: str, out: Downstream, seconds: float) -> None:
        if out.lapsed:
            self._lapses[out.reason] += 1
        if out.error or out.status >= 400:
            outcome = "error"
        elif out.ended:
            outcome = "ok"
        else:
            outcome = "cancelled"
        billed = {kind: getattr(out.billed, f"{kind}_tokens") for kind in ("input", "output", "cached", "cache_write")}
        self._requests.labels(protocol, out.mode, out.status, outcome).inc()
        self._rounds.inc(out.rounds)
        self._seconds.observe(seconds)
        for kind, count in billed.items():
            self._tokens.labels(kind).inc(max(0, count))
        line = {"method": method, "path": path[:200], "status": out.status, "outcome": outcome, "mode": out.mode}
        line |= filled(reason=out.reason, entry=out.entry, tokens=out.tokens, rounds=out.rounds, error=out.error)
        if out.rounds:
            line["billed"] = billed
        log.info(json.dumps(line | {"seconds": round(seconds, 3)}))

    def lapses(self) -> str:
        """Lines to add to a status or a receipt."""
        causes = self._lapses.most_common(3)
        return "".join(f"\nRequests that went unmanaged or unrecorded: {count:,} ({cause})." for cause, count in causes)

    def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)


class Health:
    """Tells whether the store is failing, without waiting for a writer or for a server to come back.

    One check runs at a time, and all who ask meanwhile share it, since asking needs no token.
    """

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._check: asyncio.Future[tuple[BaseException | None]] | None = None

    async def respond(self, _: Request) -> Response:
        if self._check is None or self._check.done():
            self._check = asyncio.gather(asyncio.to_thread(self._forest.database.ping), return_exceptions=True)
        check = self._check
        await asyncio.wait([check], timeout=_PING_SECONDS)  # no writer holds up a ping, so silence is a failure
        if not check.done() or any(check.result()):
            return JSONResponse({"status": "the store is failing"}, 503)
        return JSONResponse({"status": "ok"})
