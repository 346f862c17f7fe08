"""The viewer's routes."""

import json
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from timeslip.core.entries import Entry
from timeslip.errors import InvalidInput, NotFound, TimeslipError
from timeslip.serving import Guard
from timeslip.timeline.forest import Forest
from timeslip.viewer import answers, chart, comparing, finding, removed, step
from timeslip.viewer.page import page

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}


class _Query:
    def __init__(self, forest: Forest, request: Request) -> None:
        self._forest = forest
        self._given = request.query_params

    def text(self, name: str) -> str:
        return self._given.get(name, "")

    def number(self, name: str) -> int:
        if not (digits := self.text(name) or "0").isdecimal() or len(digits) > 9:
            raise InvalidInput(f"{name} must be a whole number")
        return int(digits)

    def entry(self, name: str = "id") -> Entry:
        return self._forest.find(self.text(name))


def _json(status: int, body: Any) -> Response:
    return Response(json.dumps(body), status, _HEADERS, "application/json")


def _status(error: TimeslipError) -> int:
    if isinstance(error, NotFound):
        return 404
    if isinstance(error, InvalidInput):
        return 400
    return 500


def application(forest: Forest, token: str | None) -> ASGIApp:
    html, policy = page()
    questions: dict[str, Callable[[_Query], Any]] = {
        "store": lambda _: step.store_reference(forest.database.location),
        "conversations": lambda q: finding.conversations(forest, q.text("query"), q.number("limit") or answers.PAGE),
        "pulse": lambda q: answers.pulse(forest, q.entry()),
        "shape": lambda q: answers.shape(forest, q.entry(), q.number("trunk")),
        "rows": lambda q: answers.rows(forest, q.number("segment"), q.number("depth")),
        "chart": lambda q: chart.chart(forest, q.entry()),
        "step": lambda q: step.step(forest, q.entry()),
        "request": lambda q: step.request(forest, q.entry()),
        "text": lambda q: q.entry().text,
        "messages": lambda q: answers.messages(forest, q.entry(), q.number("first"), q.number("last")),
        "taken_by": lambda q: removed.taken_by(forest, q.entry(), q.number("number")),
        "history": lambda q: step.row_writes(forest, q.entry(), q.text("row")),
        "recall": lambda q: finding.recall(forest, q.entry(), q.text("query")),
        "compare": lambda q: comparing.compare(forest, q.entry("a"), q.entry("b"), with_patch=True),
    }

    def answer(request: Request) -> Response:
        try:
            if (question := questions.get(request.path_params["question"])) is None:
                raise NotFound("there is no such route")
            forest.refresh()
            return _json(200, question(_Query(forest, request)))
        except TimeslipError as error:
            return _json(_status(error), {"error": {"message": str(error)}})

    headers = _HEADERS | {"content-security-policy": f"{policy}; frame-ancestors 'none'"}
    routes = [Route("/", lambda _: HTMLResponse(html, headers=headers)), Route("/api/{question}", answer)]
    return Guard(Starlette(routes=routes), token, public=("/",))
