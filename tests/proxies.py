"""The `proxy` fixture."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from servers import serving
from standin import StandIn

from timeslip.api.store import forest_of
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream


@pytest.fixture
def proxy(store):
    """Starts a proxy in front of a stand-in whose next steps are `.steps`, or in front of an ASGI `app`."""
    providers = []
    with ExitStack() as stack:

        def start(budget=3_000, *, app=None, token=None, record_only=False, memory_tools=True, policy=(), **options):
            steps = []
            provider = stack.enter_context(StandIn(lambda _: steps.pop(0) if steps else "ok", **options))
            providers.append(provider)
            upstream = Upstream(stack.enter_context(serving(app)) if app else provider.url)
            policy = Policy(budget, memory_tools, record_only, **dict(policy))
            url = stack.enter_context(serving(application(forest_of(store), upstream, policy, token)))
            return SimpleNamespace(url=url, steps=steps, requests=provider.requests, provider=provider)

        yield start
    assert [violation.message for provider in providers for violation in provider.violations] == []
