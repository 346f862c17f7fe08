import asyncio

import pytest

from benchmarks import proxy_cost

pytestmark = pytest.mark.slow


def test_each_figure_is_measured_on_both_proxies():
    with proxy_cost.proxies() as urls:
        timed = proxy_cost.latency(urls, 5, 2)
        assert min(timed["bare"] + timed["timeslip"]) > 0
        assert len(proxy_cost.memory(urls["timeslip"], 10)["megabytes"]) == 10
        assert asyncio.run(proxy_cost.streams(urls["timeslip"], 3, pause=0))["right"] == 9
