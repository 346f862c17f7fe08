import multiprocessing
import os
import tempfile
from contextlib import closing
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, Phase, settings
from postgres import PROGRAMS, Server
from proxies import proxy  # noqa: F401  (a fixture)

import timeslip.state
from timeslip.database import index

# Shrinking a failure can take many minutes: ask for it with --hypothesis-profile=shrinking.
settings.register_profile(
    "shrinking", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.register_profile("seeded", settings.get_profile("shrinking"), phases=[Phase.explicit, Phase.generate])
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def private_cache(tmp_path_factory):
    """Only the models are shared with the user's cache, so that they are downloaded once."""
    usual = os.environ.get("TIMESLIP_CACHE") or platformdirs.user_cache_dir("timeslip", appauthor=False)
    Path(usual, "models").mkdir(parents=True, exist_ok=True)
    root = tmp_path_factory.mktemp("cache")
    (root / "models").symlink_to(Path(usual, "models").resolve())
    return root


@pytest.fixture(autouse=True)
def no_real_services(monkeypatch, tmp_path, private_cache):
    """No test can reach a hosted model, or touch the user's own store, by accident."""
    for name in os.environ:
        if name.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN", "_CUSTOM_HEADERS", "OLLAMA_HOST")) or name in (
            "TIMESLIP_MODEL",
            "TIMESLIP_SNAPSHOTS",
            "TIMESLIP_STORE",
            "TIMESLIP_TOKEN",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("TIMESLIP_CACHE", str(private_cache))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data-home"))


@pytest.fixture(scope="session")
def postgres():
    if not PROGRAMS:
        pytest.skip("PostgreSQL's initdb is not on the PATH, or under /usr/lib/postgresql")
    with closing(Server("-F")) as server:
        yield server


def pytest_generate_tests(metafunc):
    """The contract suite: these tests run on both kinds of store."""
    contract = metafunc.definition.path.parent.name == "timeline" or metafunc.definition.get_closest_marker("contract")
    if contract and "location" in metafunc.fixturenames:
        metafunc.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def location(request, tmp_path):
    if getattr(request, "param", "sqlite") == "sqlite":
        return str(tmp_path / "store.db")
    server = request.getfixturevalue("postgres")
    server.run("DROP SCHEMA IF EXISTS timeslip CASCADE")  # a database for each test would cost more than most tests
    return server.url("postgres")


@pytest.fixture
def store(location):
    with timeslip.open(location) as opened:
        yield opened


@pytest.fixture
def indexed(monkeypatch):
    """Every append is indexed at once, for a test of what becomes of the stored index."""
    monkeypatch.setattr(index, "_MOST_BRANCHES", 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every program that a test can need, so there a skip is a failure. Only the public data may be missing."""
    report = yield
    if report.skipped and os.environ.get("TIMESLIP_NO_SKIPS") and "public data" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture
def as_a_user():
    """Runs `scenario(home)` in a process that file permissions apply to, even if the tests run as root."""

    def child(scenario, home):
        if os.getuid() == 0:
            os.chown(home, 65534, 65534)
            os.setgid(65534)
            os.setuid(65534)
        os.environ.update(HOME=home, XDG_DATA_HOME=f"{home}/data")
        os.chdir(home)
        scenario(Path(home))

    def run(scenario):
        with timeslip.open(":memory:") as store:  # that user may not be able to read the modules that this loads
            store.start().append({"role": "user", "content": "Warm up."})
        with tempfile.TemporaryDirectory() as home:
            process = multiprocessing.get_context("fork").Process(target=child, args=(scenario, home))
            process.start()
            process.join()
        assert process.exitcode == 0

    return run


@pytest.fixture(autouse=True)
def no_leftover_parent():
    timeslip.state._choice.set(None)
