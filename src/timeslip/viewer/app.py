"""The viewer's routes."""

import json
from collections.abc import Callable, Mapping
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

_STATUSES = {NotFound: 404, InvalidInput: 400, TimeslipError: 500}
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}


def _answer(forest: Forest, question: str, given: Mapping[str, str]) -> Any:
    def number(name: str) -> int:
        if not (digits := given.get(name) or "0").isdecimal() or len(digits) > 9:
            raise InvalidInput(f"{name} must be a whole number")
        return int(digits)

    def entry(name: str = "id") -> Entry:
        return forest.find(given.get(name, ""))

    query = given.get("query", "")
    questions: dict[str, Callable[[], Any]] = {
        "store": lambda: step.store_reference(forest.database.location),
        "conversations": lambda: finding.conversations(forest, query, number("limit") or answers.PAGE),
        "pulse": lambda: answers.pulse(forest, entry()),
        "shape": lambda: answers.shape(forest, entry(), number("trunk")),
        "rows": lambda: answers.rows(forest, number("segment"), number("depth")),
        "chart": lambda: chart.chart(forest, entry()),
        "whole_bill": lambda: chart.whole_bill(forest, entry()),
        "step": lambda: step.step(forest, entry()),
        "request": lambda: step.request(forest, entry()),
        "text": lambda: entry().text,
        "messages": lambda: answers.messages(forest, entry(), number("first"), number("last")),
        "taken_by": lambda: removed.taken_by(forest, entry(), number("number")),
        "history": lambda: step.row_writes(forest, entry(), given.get("row", "")),
        "recall": lambda: finding.recall(forest, entry(), query),
        "compare": lambda: comparing.compare(forest, entry("a"), entry("b"), with_patch=True),
    }
    if question not in questions:
        raise NotFound("there is no such route")
    forest.refresh()
    return questions[question]()


def _json(status: int, body: Any) -> Response:
    return Response(json.dumps(body), status, _HEADERS, "application/json")


def application(forest: Forest, token: str | None) -> ASGIApp:
    def answer(request: Request) -> Response:
        try:
            return _json(200, _answer(forest, request.path_params["question"], request.query_params))
        except TimeslipError as error:
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            return _json(status, {"error": {"message": str(error)}})

    html, policy = page()
    headers = _HEADERS | {"content-security-policy": f"{policy}; frame-ancestors 'none'"}
    routes = [Route("/", lambda _: HTMLResponse(html, headers=headers)), Route("/api/{question}", answer)]
    return Guard(Starlette(routes=routes), token, public=("/",))
