"""Rows for `timeslip ui`. Only the server's own CPU counts, and it has answered nothing before."""

import httpx2

from benchmarks.features.bench import NAME, timed
from benchmarks.features.processes import TOKEN, serving


def opening(bench):
    """The list, the tree and the last step"""
    return _asking(bench, lambda ask: [ask("conversations"), ask("shape"), ask("step")])


def chart(bench):
    """The chart, with its whole bill"""

    def whole_chart(ask):
        while not ask("chart")["complete"]:
            pass

    return _asking(bench, whole_chart)


def _asking(bench, questions):
    with (
        serving(bench.path("log"), "timeslip", "ui", "--port", "0", "--store", bench.recorded()) as server,
        httpx2.Client(base_url=server.url, headers={"x-timeslip-token": TOKEN}, timeout=120) as client,
    ):

        def ask(question):
            return client.get(f"/api/{question}", params={"id": NAME}).raise_for_status().json()

        client.get("/").raise_for_status()
        return timed(lambda: questions(ask), clock=server.cpu_seconds)


ROWS = [opening, chart]
