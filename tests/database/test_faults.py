"""Real processes, killed and in crowds, and real disks that fail."""

import itertools
import multiprocessing
import os
import random
import resource
import signal
import time

import pytest
from samples import assistant, chatter, cli, prose, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.upkeep.checking import check

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("indexed")]

fork = multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def loaded(location):
    """So that no child spends its short life importing."""
    with timeslip.open(location) as store:
        store.start().append(user("Warm up."))


def write_until_killed(location, seed, pipe):
    t, chance = timeslip.open(location).timeline("main", budget=600), random.Random(seed)
    for n in itertools.count():
        prompt = t.append(user(f"{seed} {n} {prose(chance.randint(5, 120), n)}"))
        os.write(pipe, prompt.encode())
        os.write(pipe, t.append(assistant(prose(80, n))).encode())
        if chance.random() < 0.3:
            os.write(pipe, t.fold(after=prompt, note="Dull.").encode())


@pytest.mark.contract
@pytest.mark.parametrize("kills", [200])
def test_random_kills_lose_no_acknowledged_entry(location, kills):
    chance, acknowledged = random.Random(0), ""
    for seed in range(kills):
        read, write = os.pipe()
        child = fork.Process(target=write_until_killed, args=(location, seed, write))
        child.start()
        os.close(write)
        with open(read) as pipe:
            acknowledged += pipe.read(16 * chance.randint(1, 8))  # however slow the machine, some reach a fold
            time.sleep(chance.uniform(0, 0.02))
            child.kill()
            acknowledged += pipe.read()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    ids = [acknowledged[i : i + 16] for i in range(0, len(acknowledged), 16)]
    with timeslip.open(location) as store:
        forest = forest_of(store)
        entries = list(forest.tree.walk(forest.find("main")))
        assert [entry.id for entry in entries if entry.id in set(ids)] == ids
        assert {"Said", "Fold", "Cut"} <= {type(entry.body).__name__ for entry in entries}
        assert check(forest).problems == []
    print(f"{len(ids)} acknowledged, {len(entries)} stored")


def write_turns(location, writer, name, together, turns):
    together.wait()
    with timeslip.open(location) as store:
        t = store.timeline(name, budget=800)
        for turn in range(turns):
            while True:
                try:
                    t.append(user(f"{writer} {turn} {prose(30, turn)}"))
                    break
                except timeslip.HeadMoved:
                    t = store.timeline(name)


@pytest.mark.contract
@pytest.mark.parametrize("heads", [1, 16])
@pytest.mark.parametrize("turns", [50])
def test_sixteen_processes_lose_nothing_and_are_never_locked_out(location, heads, turns):
    together = fork.Barrier(16)
    writers = [
        fork.Process(target=write_turns, args=(location, n, f"h{n % heads}", together, turns)) for n in range(16)
    ]
    for writer in writers:
        writer.start()
    assert [writer.join() or writer.exitcode for writer in writers] == [0] * 16
    with timeslip.open(location) as store:
        for head in range(heads):
            said = [tuple(map(int, m["content"].split()[:2])) for m in store.timeline(f"h{head}").history()]
            assert sorted(said, key=lambda one: one[0]) == [
                (n, t) for n in range(head, 16, heads) for t in range(turns)
            ]
        assert check(forest_of(store)).problems == []


def fill_the_disk(location):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    t, kept = timeslip.open(location).timeline("main"), []
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    with pytest.raises(timeslip.StoreError, match=r"cannot use the store .*disk"):  # noqa: PT012
        while True:
            t.append(message := user(prose(500, len(kept))))
            kept.append(message)
    assert kept == list(t.history()) != []
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    t.append(user("There is room again."))
    assert list(timeslip.open(location).timeline("main").history())[:-1] == kept


def test_a_full_disk_is_a_clear_error_and_writing_resumes_after_it(location):
    child = fork.Process(target=fill_the_disk, args=[location])
    child.start()
    child.join()
    assert child.exitcode == 0
    assert cli("check", "--store", location).returncode == 0


def test_a_read_only_store_can_be_read_and_refuses_writes(as_a_user):
    def scenario(home):
        with timeslip.open(home / "s.db") as store:
            id = store.start().append(user("Hello"))
        (home / "s.db").chmod(0o444)
        with timeslip.open(home / "s.db") as store:
            with pytest.raises(timeslip.StoreError, match="readonly"):
                store.at(id).append(user("More"))
            assert list(store.at(id).history()) == [user("Hello")]

    as_a_user(scenario)


@pytest.mark.parametrize("share", [0.0001, 0.02, 0.5, 0.95])
def test_a_truncated_store_is_reported_and_left_as_it_is(location, share):
    with timeslip.open(location) as store:
        chatter(store.timeline("main"), 200)
    os.truncate(location, size := int(os.path.getsize(location) * share))
    done = cli("check", "--store", location)
    assert done.returncode == 1
    assert "damaged" in done.stdout + done.stderr or "not a timeslip store" in done.stderr
    assert os.path.getsize(location) == size
