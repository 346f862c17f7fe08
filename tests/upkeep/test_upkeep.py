"""`timeslip check` and `copy`."""

import json
import threading

import pytest
import stories
from samples import chatter, cli, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.database import codec
from timeslip.upkeep import copying
from timeslip.upkeep.checking import check

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("indexed")]

QUERIES = [
    "reindex lock",
    '"pool exhausted"',
    "lantern river",
    "checkou",
    "静默",
    "naïve a1b2c3",
    "it's: 'odd' \\ & | !",
]


@pytest.fixture
def story(store, tmp_path):
    (tmp_path / "work").mkdir()
    told = stories.incident(store, tmp_path / "work")
    store.timeline("incident").append(user("系统静默重启 naïve a1b2c3d4e5 it's odd \0 \ud800"))
    return told


def test_a_copy_either_way_keeps_ids_and_ranks_recall_identically(store, story, location, postgres, tmp_path):
    url, back = postgres.url(postgres.new_database()), tmp_path / "back.db"
    assert "Copied" in cli("copy", location, url).stdout
    assert "Copied" in cli("copy", url, back).stdout
    assert "already has conversations" in cli("copy", back, url).stderr
    expected = [store.timeline("incident").recall(query, limit=50) for query in QUERIES]
    assert all(expected)
    for place in (url, back):
        with timeslip.open(place) as copied:
            assert list(forest_of(copied).tree.everything(1)) == list(forest_of(store).tree.everything(1))
            assert [copied.timeline("incident").recall(query, limit=50) for query in QUERIES] == expected
            copied.at(story.found).append(user("A new branch."))
            assert check(forest_of(copied)).problems == []


@pytest.mark.contract
def test_a_copy_of_a_live_store_is_sound(store, location, tmp_path):
    t, done = store.timeline("main", budget=600), threading.Event()
    chatter(t, 150)

    def keep_writing():
        while not done.is_set():
            chatter(t, 1)

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        assert cli("copy", location, tmp_path / "backup.db").returncode == 0
    finally:
        done.set()
        writer.join()
    with timeslip.open(tmp_path / "backup.db") as backup:
        copied = list(backup.timeline("main").history())
        assert len(copied) >= 300
        assert copied == list(t.history())[: len(copied)]
        assert check(forest_of(backup)).problems == []


@pytest.mark.contract
def test_check_finds_each_kind_of_damage_and_mends_the_index(store, story, location):
    forest = forest_of(store)
    database, prompt = forest.database, forest.tree.at(1, 1)
    sound = json.loads(cli("check", "--json", "--store", location).stdout)
    assert (sound["problems"], sound["requests"]) == ([], 20)
    changed = codec.pack({"chat": user("Why did checkout fail last night? ")})
    fold = next(forest.tree.everything(1, kinds=["fold"]))
    lost = codec.content_of(fold) | {"view": fold.view | {"items": ["0" * 16]}}
    for sql, values, cause in [
        ("DELETE FROM entries WHERE id = ?", [bytes.fromhex(forest.tree.at(1, 3).id)], "out of place"),
        ("UPDATE entries SET body = ? WHERE id = ?", [changed, bytes.fromhex(prompt.id)], "does not match the hash"),
        ("UPDATE entries SET body = ? WHERE id = ?", [b"junk", bytes.fromhex(prompt.id)], "cannot be read"),
        ("UPDATE entries SET body = ? WHERE id = ?", [codec.pack(lost), bytes.fromhex(fold.id)], "a view needs entry"),
        ("UPDATE heads SET entry = 5", [], "names that lead nowhere"),
        ("UPDATE passages SET stop = stop + 1", [], "index"),
    ]:
        with database.transaction(keep=False):
            database.rows(sql, values)
            forest.forget()
            assert cause in " ".join(check(forest).problems)
    with database.transaction():
        database.remove_postings("1_")
    assert cli("check", "--store", location).returncode == 1
    assert "all is well" in cli("check", "--rebuild-index", "--store", location).stdout
    copying.rebuild_index(database)
    assert store.timeline("incident").recall("reindex")


@pytest.mark.contract
def test_the_last_branch_that_a_store_can_number_works_and_the_next_is_refused(store):
    store.start()
    database = forest_of(store).database
    with database.transaction():
        database.rows("INSERT INTO segments VALUES (?, 1, NULL)", [2**29 - 2])
        database.segments_were_copied()
    t = store.start()
    hello = t.append(user("The quartz is here."))
    assert [hit.entry_id for hit in t.recall("quartz")] == [hello]
    with pytest.raises(timeslip.StoreError, match="536,870,911 branches, its limit"):
        store.start()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("INSERT INTO passages VALUES (1 << 40, 1 << 44, 0, 1, 1)", "passages of no entry"),
        ("""UPDATE entries SET body = CAST('{"chat":[]}' AS BLOB) WHERE kind = 'message'""", "cannot be read"),
    ],
)
def test_check_reports_a_stray_passage_and_a_body_of_the_wrong_shape(store, location, damage, said):
    store.start().append(user("Hello."))
    forest_of(store).database.rows(damage)
    done = cli("check", "--store", location)
    assert (done.returncode, said in done.stdout) == (1, True)
