import pytest

from benchmarks import cut_time

pytestmark = pytest.mark.slow


def test_a_cut_is_found_and_measured_on_each_timeline():
    short, long = cut_time.measure([0, 2], cuts=1)
    assert min(short, long) > 0
