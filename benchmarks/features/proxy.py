"""Rows for `timeslip serve`. Only the server's own CPU counts."""

from contextlib import contextmanager

import httpx2

import timeslip
from benchmarks.features.bench import QUERY, require, timed
from benchmarks.features.logs import assistant, user
from benchmarks.features.processes import TOKEN, serving
from benchmarks.features.upstream import ANSWER, PATH


class Chat:
    def __init__(self, server, client, history):
        self.server, self._client, self._history = server, client, list(history)
        self.entry = None  # of the latest reply

    def say(self, prompt, *, stream=False):
        self._history.append(user(prompt))
        body = {"model": "gpt-4o", "messages": self._history, "stream": stream}
        response = self._client.post(self.server.url + PATH, json=body).raise_for_status()
        assert response.headers.get("x-timeslip-mode") in (None, "managed", "command"), response.headers
        answer = ANSWER if stream else response.json()["choices"][0]["message"]["content"]
        self._history.append(assistant(answer))
        self.entry = response.headers.get("x-timeslip-entry")
        return answer

    def timed(self, prompt, times=1, *, stream=False):
        self.server.wait_until_idle()
        return timed(lambda: self.say(prompt, stream=stream), times, self.server.cpu_seconds)


def first_sight(bench):
    """A history that it has never seen"""
    with _ours(bench) as chat:
        return chat.timed("Go on.")


def first_sight_in_all(bench):
    """The same, with the indexing that follows its reply"""
    with _ours(bench) as chat:
        return timed(lambda: (chat.say("Go on."), chat.server.wait_until_idle()), clock=chat.server.cpu_seconds)


def first_search(bench):
    """A `recall` from another process, before that indexing"""
    path = bench.path("store.db")
    with _ours(bench, path) as chat, timeslip.open(path) as store:
        chat.say("Go on.")
        with chat.server.paused():
            timeline = store.at(chat.entry)
            return timed(lambda: timeline.recall(QUERY))


def later_turn(bench):
    """A later turn, streamed"""
    with _ours(bench) as chat:
        chat.say("Go on.")
        return chat.timed("Go on.", 11, stream=True)


def pass_through(bench):
    """The same through a bare pass-through"""
    with _chat(bench, "benchmarks.features.upstream", bench.upstream) as chat:
        return chat.timed("Go on.", 11, stream=True)


def undo(bench):
    """`timeslip: undo`"""
    with _ours(bench) as chat:
        require("timeslip: undo" in chat.say("timeslip: help"))
        chat.say("Go on.")
        chat.say("Try another way.")
        return chat.timed("timeslip: undo")


def _ours(bench, path=None):
    store = str(path or bench.path("store.db"))
    return _chat(bench, "timeslip", "serve", "--upstream", bench.upstream, "--port", "0", "--store", store)


@contextmanager
def _chat(bench, *command):
    with (
        serving(bench.path("log"), *command) as server,
        httpx2.Client(headers={"x-timeslip-token": TOKEN}, timeout=120) as client,
    ):
        Chat(server, client, []).say("Hello.")  # which pays for the imports
        yield Chat(server, client, bench.messages)


ROWS = [first_sight, first_sight_in_all, first_search, later_turn, pass_through, undo]
