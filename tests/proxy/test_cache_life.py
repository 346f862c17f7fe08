"""How long the messages' cache marks live, for a client that asks for an hour."""

import re
import time

import pytest
from samples import flat, prose
from sdk_clients import Client

HOURLY = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]


def lives(request):
    return [set(re.findall(r'"ttl": "(\w+)"', flat(request.body[field]))) for field in ("system", "messages")]


@pytest.mark.parametrize(("cut", "pause", "expected"), [("cheap", 10, "5m"), ("cheap", 900, "1h"), ("full", 10, "1h")])
def test_messages_are_cached_briefly_unless_the_user_keeps_pausing(proxy, monkeypatch, cut, pause, expected):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    p = proxy(80_000, policy={"cut": cut, "single_user": True})
    client = Client("anthropic", p.url, system=HOURLY)
    for turn in range(5):
        client.say(prose(100, turn))
        now[0] += pause
    assert lives(p.requests[-1]) == [{"1h"}, {expected}]


def test_no_mark_outlives_the_clients_own(proxy):
    p = proxy(80_000, policy={"cut": "cheap"})
    Client("anthropic", p.url, system=[HOURLY[0] | {"cache_control": {"type": "ephemeral"}}]).say("Hello.")
    assert lives(p.requests[-1]) == [set(), set()]
