"""The slow work on a message is done before the write lock is taken, through every door."""

from contextlib import contextmanager

import pytest

import timeslip
from timeslip import Agent
from timeslip.api.store import forest_of
from timeslip.core.entries import Setup
from timeslip.core.message import Reply
from timeslip.core.tokens import estimate
from timeslip.database import index
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client
from timeslip.testing import ScriptedModel
from timeslip.turn.cycle import Turn

PROMPT, REPLY = "Where is the heron? " * 50, "The heron is by the weir. " * 50


class Watch:
    """Notes each piece of work on a text about the heron, and whether a transaction was open at the time."""

    def __init__(self):
        self.depth = 0
        self.before, self.inside = set(), set()

    def noting(self, name, work):
        def noted(value):
            if "heron" in str(value):
                (self.inside if self.depth else self.before).add(name)
            return work(value)

        return noted

    def around(self, transaction):
        @contextmanager
        def watched(**options):
            with transaction(**options):
                self.depth += 1
                yield
                self.depth -= 1

        return watched

    def check(self):
        assert (self.before, self.inside) == ({"analysing", "counting"}, set())


@pytest.fixture
def watch(indexed, location, monkeypatch):
    watch = Watch()
    monkeypatch.setattr(index, "passages", watch.noting("analysing", index.passages))
    with timeslip.open(location, count_tokens=watch.noting("counting", estimate)) as watch.store:
        database = forest_of(watch.store).database
        monkeypatch.setattr(database, "transaction", watch.around(database.transaction))
        yield watch


def test_an_append_holds_the_lock_only_to_insert(watch):
    timeline = watch.store.timeline("main")
    timeline.append({"role": "user", "content": PROMPT})
    watch.check()
    assert timeline.recall("heron")


@pytest.mark.parametrize("timeline", [None, "main"])
async def test_an_agent_holds_the_lock_only_to_insert(watch, timeline):
    await Agent(model=ScriptedModel([REPLY]), store=watch.store)(prompt=PROMPT, timeline=timeline).collect()
    watch.check()


async def test_a_session_of_openai_agents_analyses_nothing_under_the_lock(watch):
    from timeslip.integrations.openai_agents import TimeslipSession

    await TimeslipSession("chat", store=watch.store).add_items([{"role": "user", "content": PROMPT}])
    assert "analysing" in watch.before - watch.inside


@pytest.mark.parametrize("name", [None, "chat"])
def test_a_mirror_holds_the_lock_only_to_insert(watch, name):
    mirror, history = Mirror(forest_of(watch.store), "proxy"), []
    for number in range(3):
        history.append({"role": "user", "content": f"{number} {PROMPT}"})
        run = mirror.follow(Client(name=name), Setup(), history)
        history.append({"role": "assistant", "content": f"{number} {REPLY}"})
        turn = Turn(run)
        run.finish(turn, turn.read(Reply(history[-1:])))
    watch.check()
    assert [item.message.raw for item in run.head.view.shown] == history


@pytest.mark.parametrize("guess", [0, 1, 3])
def test_a_mirror_stores_each_message_once_when_another_writer_came_first(store, monkeypatch, guess):
    mirror = Mirror(forest_of(store), "proxy")
    history = [{"role": "user", "content": word} for word in ("one", "two", "three", "four")]
    mirror.follow(Client(name="chat"), Setup(), history[:2])
    monkeypatch.setattr("timeslip.mirror.matching._likely_known", lambda *_: guess)
    run = mirror.follow(Client(name="chat"), Setup(), history)
    assert [item.message.raw for item in run.head.view.shown] == history
