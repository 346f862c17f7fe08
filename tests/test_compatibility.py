"""What a released version stored still opens, whole. Never change these fixtures: add one for each new format."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from samples import cli

import timeslip
from timeslip.core.entries import Setup
from timeslip.memory import tools
from timeslip.memory.mirror import Mirror
from timeslip.store import codec, postgres, sqlite
from timeslip.timeline.checking import check
from timeslip.timeline.store import forest_of

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "format-2.json").read_text())


def holds_all_that_it_did(store):
    for head, expected in EXPECTED["timelines"].items():
        t = store.at(head)
        assert (list(t.history()), t.request(), t.table) == (
            expected["history"],
            expected["request"],
            expected["table"],
        )
        assert {hit.entry_id for hit in t.recall("quartz")} == set(expected["quartz"])
        t.append({"role": "user", "content": "It can go on."})
    found = check(forest_of(store))
    assert (found.problems, found.requests) == ([], EXPECTED["requests"])


@pytest.mark.contract
def test_a_store_of_format_2_opens_whole_and_knows_its_clients(location, tmp_path):
    old = shutil.copy(FIXTURES / "format-2.db", tmp_path / "store.db")
    if "://" in location:
        assert cli("copy", old, location).returncode == 0
    with timeslip.open(location) as store:
        forest = forest_of(store)
        kinds = {codec.kind_of(entry) for n, _ in forest.tree.conversations() for entry in forest.tree.everything(n)}
        assert kinds == set(EXPECTED["kinds"])
        turn = Mirror(forest, "proxy").follow(tools.offer(Setup(), "timeslip_"), EXPECTED["client"], owner="tenant")
        assert turn.head.view.table == {"hidden": "from the client"}
        holds_all_that_it_did(store)


def test_an_export_of_version_1_imports_whole(store, location):
    assert cli("import", FIXTURES / "export-1.jsonl", "--store", location).stderr == ""
    holds_all_that_it_did(store)


def test_released_migrations_are_never_edited():
    released = [sqlite.MIGRATIONS[:2], postgres.MIGRATIONS[:1]]
    assert hashlib.sha256(repr(released).encode()).hexdigest()[:16] == "294023eb989737c0"
