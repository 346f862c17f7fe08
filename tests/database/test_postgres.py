"""What only a database server can get wrong."""

import multiprocessing
import threading
from contextlib import ExitStack, closing

import pytest
from postgres import PASSWORD, Server, cutting
from samples import assistant, chatter, cli, flat, prose, user
from sdk_clients import Client
from servers import serving
from standin import Say, StandIn

import timeslip
from timeslip.api.store import forest_of
from timeslip.database import postgres_session
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.reports import outline
from timeslip.upkeep.checking import check

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("indexed")]


def start_together(url, together):
    together.wait()
    with timeslip.open(url) as store:
        store.start().append(user("Here."))


def test_replicas_that_start_together_migrate_once(postgres):
    fork, name = multiprocessing.get_context("fork"), postgres.new_database()
    together = fork.Barrier(8)
    replicas = [fork.Process(target=start_together, args=(postgres.url(name), together)) for _ in range(8)]
    for replica in replicas:
        replica.start()
    assert [replica.join() or replica.exitcode for replica in replicas] == [0] * 8
    assert postgres.run("SELECT (SELECT count(*) FROM timeslip.segments), version FROM timeslip.format", name) == [
        (8, 3)
    ]


def test_a_store_that_was_opened_before_a_fork_works_or_says_so(postgres, tmp_path):
    def write(n):
        chatter(shared.timeline(str(n)), 5)
        with pytest.raises(timeslip.StoreError, match="open it in each process"):
            file.start()

    with timeslip.open(postgres.url(postgres.new_database())) as shared, timeslip.open(tmp_path / "s.db") as file:
        shared.start()
        children = [multiprocessing.get_context("fork").Process(target=write, args=[n]) for n in range(3)]
        for child in children:
            child.start()
        assert [child.join() or child.exitcode for child in children] == [0] * 3
        assert [len(list(shared.timeline(str(n)).history())) for n in range(3)] == [10] * 3


def test_a_write_to_many_conversations_does_not_use_up_the_servers_table_of_locks(postgres):
    with timeslip.open(postgres.url(name := postgres.new_database())) as store, forest_of(store).database.transaction():
        for _ in range(100):
            store.start().append(user("Hello."))
        mine = f"SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE datname = '{name}'"
        assert postgres.run(mine)[0][0] < 30


def test_replicas_serve_one_conversation_in_turn(postgres):
    url, steps = postgres.url(postgres.new_database()), []
    with ExitStack() as stack:
        provider = stack.enter_context(StandIn(lambda _: steps.pop(0) if steps else Say("ok", thinking="Hm.")))
        forests = [forest_of(stack.enter_context(timeslip.open(url))) for _ in range(3)]
        apps = [application(forest, Upstream(provider.url), Policy(2_000), None) for forest in forests]
        clients, history = [Client("anthropic", stack.enter_context(serving(app))) for app in apps], []
        steps += [Say("", [("timeslip_update_table", {"rows": {"keeper": "Ilse"}})])]
        for turn, prompt in enumerate(
            ["Hello.", "The code is 7391-quartz.", *(prose(300, n) for n in range(11)), "The code?"]
        ):
            steps += [Say("", [("timeslip_recall", {"query": "code"})])] * (turn == 13)
            clients[turn % 3].history = history
            clients[turn % 3].say(prompt)
        [conversation] = outline.conversations(forests[0], None)
    assert (provider.violations, conversation.branches) == ([], 1)
    assert "Ilse" in flat(provider.requests[-1].body)
    assert "7391-quartz" in flat(provider.requests[-1].body["messages"][-2:])


@pytest.mark.parametrize("delivered", [False, True], ids=["lost", "delivered"])
@pytest.mark.parametrize("word", [b"BEGIN", b"FOR UPDATE", b"INSERT INTO entries", b"UPDATE heads", b"COMMIT\0"])
def test_a_dropped_connection_is_retried_without_a_double_append(postgres, word, delivered):
    with cutting(postgres.port) as (port, cuts), timeslip.open(postgres.url(postgres.new_database(), port)) as store:
        t = store.timeline("main")
        cuts.append((word, delivered))
        first = t.append(user("Once."))
        t.append(assistant("Old."))
        cuts.append((b"COMMIT\0", delivered))
        t.rewind(first)
        cuts.append((b"COMMIT\0", delivered))
        t.append(assistant("New."))
        assert cuts == []
        assert list(store.timeline("main").history()) == [user("Once."), assistant("New.")]
        found = check(forest_of(store))
        assert (found.entries, found.problems) == (4, [])


def test_a_write_waits_out_a_restart_and_a_long_outage_is_a_clear_error(postgres, monkeypatch):
    with closing(Server()) as server, timeslip.open(server.url("postgres")) as store:
        t = store.timeline("main")
        t.append(user("Before."))
        server.crash()
        with monkeypatch.context() as patch, pytest.raises(timeslip.StoreError, match="no connection"):  # noqa: PT012
            patch.setattr(postgres_session, "RETRY_SECONDS", 0.2)
            t.append(user("Never."))
        threading.Timer(0.2, server.start).start()
        t.append(user("After."))
        assert list(store.timeline("main").history()) == [user("Before."), user("After.")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [("UPDATE timeslip.format SET version = 99", "version 99"), ("DROP TABLE timeslip.format", "another program's")],
)
def test_a_newer_or_foreign_schema_is_refused_untouched(postgres, change, cause):
    name = postgres.new_database()
    timeslip.open(postgres.url(name)).close()
    postgres.run(change, name)
    state = "SELECT relname, xmin::text FROM pg_class WHERE relnamespace = 'timeslip'::regnamespace ORDER BY 1"
    before = postgres.run(state, name)
    with pytest.raises(timeslip.StoreError, match=cause):
        timeslip.open(postgres.url(name))
    assert postgres.run(state, name) == before


def test_the_commands_take_a_url_and_never_show_its_password(postgres, tmp_path):
    url = postgres.url(postgres.new_database())
    assert "there is no store" in cli("log", "--store", url).stderr
    with timeslip.open(url) as store:
        store.timeline("main").append(user("The zebra sleeps."))
        said = [repr(store)]
    (tmp_path / "out").touch()
    for words in (
        ["log"],
        ["log", "main"],
        ["recall", "main", "zebra"],
        ["export", "main", "--output", tmp_path / "out"],
    ):
        done = cli(*words, "--store", url)
        assert done.stderr == ""
        assert "zebra" in done.stdout + (tmp_path / "out").read_text()
    for wrong in (
        url,
        postgres.url("nowhere"),
        *(url.replace(PASSWORD, f"{PASSWORD}{odd}x") for odd in "%/@"),
        url.replace("tester", "me@host"),
        f"{url}&password={PASSWORD}&x=1",
    ):
        done = cli("show", "nothing", "--store", wrong)
        assert done.returncode == 1
        said.append(done.stderr)
    assert PASSWORD not in "".join(said)


def test_the_planners_statistics_never_quote_what_was_said(postgres):
    with timeslip.open(postgres.url(name := postgres.new_database())) as store:
        for n in range(3):
            store.timeline(f"zebra{n}").append(user("zebra"))
    postgres.run("ANALYZE", name)
    statistics = str(postgres.run("SELECT s::text FROM pg_stats s WHERE schemaname = 'timeslip'", name))
    assert "entries" in statistics
    assert ("zebra" in statistics, b"zebra".hex() in statistics) == (False, False)


def test_a_write_waits_out_an_outage_of_twenty_seconds(postgres):
    with closing(Server()) as server, timeslip.open(server.url("postgres")) as store:
        t = store.timeline("main")
        server.crash()
        threading.Timer(20, server.start).start()
        t.append(user("After."))
        assert list(store.timeline("main").history()) == [user("After.")]


def test_a_transaction_too_large_to_keep_a_log_of_is_not_repeated(postgres, monkeypatch):
    monkeypatch.setattr(postgres_session, "_LARGEST_LOG", 20_000)
    with cutting(postgres.port) as (port, cuts), timeslip.open(postgres.url(postgres.new_database(), port)) as store:
        t = store.timeline("main")
        cuts.append((b"UPDATE heads", False))
        with pytest.raises(timeslip.StoreError, match="cannot use the store"):
            t.append(user(prose(20_000)))
        t.append(user("Small."))
        assert list(store.timeline("main").history()) == [user("Small.")]


@pytest.mark.parametrize(
    "keywords", [f"host=127.0.0.1 password={PASSWORD}", f"sslrootcert=/a dbname = a password={PASSWORD}"]
)
def test_connection_keywords_are_not_taken_for_a_files_name(keywords, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(timeslip.InvalidInput, match="postgresql:// URL") as refusal:
        timeslip.open(keywords)
    assert (PASSWORD in str(refusal.value), list(tmp_path.iterdir())) == (False, [])


def test_a_session_that_cannot_write_reads_a_store_of_format_1_as_it_is(postgres):
    name = postgres.new_database()
    with timeslip.open(postgres.url(name)) as store:
        head = store.start().append(user("Here."))
    postgres.run("UPDATE timeslip.format SET version = 1", name)
    postgres.run(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with timeslip.open(postgres.url(name)) as store:
        assert store.at(head).context() == [user("Here.")]
    assert postgres.run("SELECT version FROM timeslip.format", name) == [(1,)]
