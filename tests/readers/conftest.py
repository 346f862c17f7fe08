import pytest


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    root = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TIMESLIP_CACHE", str(root))
    return root / "documents"
