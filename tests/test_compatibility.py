"""What a released version stored still opens, whole. Never change these fixtures: add one for each new format."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import standin
from samples import cli, flat, prose, user

import timeslip
from timeslip import folders
from timeslip.api.store import forest_of
from timeslip.core import wording
from timeslip.core.entries import Setup
from timeslip.database import codec, postgres, sqlite
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client
from timeslip.turn import specs
from timeslip.upkeep.checking import check

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "format-2.json").read_text())
THREADED = json.loads((FIXTURES / "format-3.json").read_text())
LATE = json.loads((FIXTURES / "format-3-late.json").read_text())  # with decisions, a redaction and a deleted branch
QUOTING = json.loads((FIXTURES / "format-4.json").read_text())  # with excerpts, a fork, a hand-over and an undo
STORES = {"format-2.db": EXPECTED, "format-3.db": THREADED, "format-3-late.db": LATE, "format-4.db": QUOTING}


def holds_all_that_it_did(store, held=EXPECTED):
    for head, expected in held["timelines"].items():
        t = store.at(head)
        assert (list(t.history()), t.request(), t.table) == (
            expected["history"],
            expected["request"],
            expected["table"],
        )
        assert {hit.entry_id for hit in t.recall("quartz")} == set(expected["quartz"])
        t.append({"role": "user", "content": "It can go on."})
    found = check(forest_of(store))
    assert (found.problems, found.requests) == ([], held["requests"])


@pytest.mark.contract
def test_a_store_of_format_2_opens_whole_and_knows_its_clients(location, tmp_path):
    old = shutil.copy(FIXTURES / "format-2.db", tmp_path / "store.db")
    if "://" in location:
        assert cli("copy", old, location).returncode == 0
    with timeslip.open(location) as store:
        forest = forest_of(store)
        kinds = {codec.kind_of(entry) for n in forest.tree.conversations() for entry in forest.tree.everything(n)}
        assert kinds == set(EXPECTED["kinds"])
        run = Mirror(forest, "proxy").follow(Client("tenant"), specs.offer(Setup(), "timeslip_"), EXPECTED["client"])
        assert run.head.view.table == {"hidden": "from the client"}
        holds_all_that_it_did(store)


def test_an_export_of_version_1_imports_whole(store, location):
    assert cli("import", FIXTURES / "export-1.jsonl", "--store", location).stderr == ""
    holds_all_that_it_did(store)


@pytest.mark.contract
@pytest.mark.parametrize("name", ["format-3.db", "format-3-late.db", "format-4.db"])
def test_a_store_of_a_later_format_opens_whole(location, tmp_path, name):
    old = shutil.copy(FIXTURES / name, tmp_path / "store.db")
    if "://" in location:
        assert cli("copy", old, location).returncode == 0
    with timeslip.open(location) as store:
        holds_all_that_it_did(store, STORES[name])


@pytest.mark.parametrize(
    ("name", "held"), [("export-2.jsonl", THREADED), ("export-2-late.jsonl", LATE), ("export-3.jsonl", QUOTING)]
)
def test_an_export_of_a_later_version_imports_whole(store, location, name, held):
    assert cli("import", FIXTURES / name, "--store", location).stderr == ""
    holds_all_that_it_did(store, held)


@pytest.mark.contract
@pytest.mark.parametrize(("sqlite_format", "postgres_format"), [(2, 1), (3, 2)])
def test_an_earlier_release_refuses_a_store_that_we_have_opened(location, monkeypatch, sqlite_format, postgres_format):
    def open_as_released():
        with monkeypatch.context() as patch:
            patch.setattr(sqlite, "MIGRATIONS", sqlite.MIGRATIONS[:sqlite_format])
            patch.setattr(postgres, "MIGRATIONS", postgres.MIGRATIONS[:postgres_format])
            return timeslip.open(location)

    with open_as_released() as store:
        head = store.start().append(user("Hello."))
    with timeslip.open(location) as store:
        assert store.at(head).context() == [user("Hello.")]
    with pytest.raises(timeslip.StoreError, match=r"version [34], .* upgrade timeslip"):
        open_as_released()


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_released_postgres_store_opens_whole_where_it_is_read_only_and_where_it_is_not(location, tmp_path):
    assert cli("copy", shutil.copy(FIXTURES / "format-3-late.db", tmp_path), location).returncode == 0
    with timeslip.open(location) as store:
        forest_of(store).database.rows("UPDATE format SET version = 2")  # whose tables were the same
    with timeslip.open(f"{location}&options=-c%20default_transaction_read_only%3Don") as store:
        for head, expected in LATE["timelines"].items():
            assert store.at(head).request() == expected["request"]
        assert forest_of(store).database.rows("SELECT version FROM format") == [(2,)]
    with timeslip.open(location) as store:
        holds_all_that_it_did(store, LATE)


@pytest.mark.parametrize("name", STORES)
def test_a_released_store_that_is_read_only_still_opens(as_a_user, name):
    data = (FIXTURES / name).read_bytes()

    def scenario(home):
        (path := home / "old.db").write_bytes(data)
        path.chmod(0o400)
        with timeslip.open(path) as store:
            for head, expected in STORES[name]["timelines"].items():
                assert list(store.at(head).history()) == expected["history"]
                assert store.at(head).request() == expected["request"]
            assert check(forest_of(store)).problems == []
        assert path.read_bytes() == data

    as_a_user(scenario)


@pytest.mark.parametrize(
    ("format", "head"),
    [("anthropic", "5f4a0793b9995d42"), ("responses", "4ac6a1d8c3bed66c"), ("chat", "6e38210bd58a00f5")],
)
def test_a_released_conversation_says_continue_until_its_next_cut_and_never_after(tmp_path, format, head):
    with timeslip.open(shutil.copy(FIXTURES / "format-2.db", tmp_path / "store.db")) as store:
        t, sent = store.at(head), {}
        for turn in range(8):
            t.append(user(f"Question {turn}"))
            sent[t.head] = request = t.request()
            standin.check(format, request, complete=False)
            for message in standin.answer(format, request, standin.Say(prose(120, turn), thinking="Hmm.")):
                t.append(message)
        texts = list(map(flat, sent.values()))
        assert ("Continue." in texts[0], "Archived" in texts[-1]) == (True, True)
        assert ["Continue." in text for text in texts] == ["Archived" not in text for text in texts]
        if format == "anthropic":  # thinking is sent both before the cut and after it
            assert {"Archived" in text for text in texts if '"signature"' in text} == {False, True}
    with timeslip.open(tmp_path / "store.db") as store:
        assert {id: store.at(id).request() for id in sent} == sent
        assert store.at(head).request() == EXPECTED["timelines"][head]["request"]
        assert check(forest_of(store)).problems == []


def test_released_migrations_are_never_edited():
    released = [sqlite.MIGRATIONS[:2], postgres.MIGRATIONS[:1]]
    assert hashlib.sha256(repr(released).encode()).hexdigest()[:16] == "0971518f6a3e93c2"
    assert [sqlite.MIGRATIONS[2], postgres.MIGRATIONS[1]] == [(), ()]


def test_the_words_that_rendering_adds_are_never_edited():
    """The digests of stored requests cover them."""
    constants = ["GO_ON", "INTERRUPTED", "SEE_NOTE", "EMPTY", "CLIPPED_ARGUMENTS", "RAW_ARGUMENTS", "SYSTEM_LABEL"]
    words = [getattr(wording, name) for name in (*constants, "MEDIA_FOLLOWS")]
    words += [wording.clipped(1, 2_000), wording.page_of(1, 2_000, 3_000, 4_000), wording.left_out("image")]
    assert hashlib.sha256(repr(words).encode()).hexdigest()[:16] == "5fb5b62acab83875"
    assert wording.NOTHING_NEW == "[timeslip: nothing new from the user.]"


def test_a_transcript_is_imported_under_the_ids_that_it_had_before(location, tmp_path):
    """Or else importing it again would duplicate it."""
    (tmp_path / "a.json").write_text('[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]')
    done = json.loads(cli("import", tmp_path / "a.json", "--json", "--store", location).stdout)
    assert done["conversations"][0]["head"] == "d07e0620750ec0f1"


def test_snapshots_are_where_earlier_versions_left_them(store, location, tmp_path):
    def short(path):
        return hashlib.sha256(str(Path(path).resolve()).encode()).hexdigest()[:16]

    (work := tmp_path / "work").mkdir()
    root = forest_of(store).tree.get(store.start(workspace=work).head)
    assert folders.snapshots() == (tmp_path / "data-home/timeslip/snapshots").resolve()
    assert (folders.snapshots() / short(work) / "refs" / short(location) / root.id / root.files).is_file()


def keys_in(value, path):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith((".request", ".setup", ".table", ".left_alone", ".message")):
        return {path}
    return {key for name, item in value.items() for key in keys_in(item, f"{path}.{name}")}


def test_json_output_keeps_its_keys(tmp_path):
    old, (a, b, *_) = shutil.copy(FIXTURES / "format-2.db", tmp_path / "store.db"), EXPECTED["timelines"]
    commands = [["log"], ["log", a], ["show", a], ["diff", a, b], ["replay", a], ["check"]]
    commands += [["recall", head, "quartz"] for head, expected in EXPECTED["timelines"].items() if expected["quartz"]]
    printed = set()
    for words in [*commands, ["import", FIXTURES / "export-1.jsonl"]]:
        printed |= keys_in(json.loads(cli(*words, "--json", "--store", old).stdout), words[0])
    assert set((FIXTURES / "json-keys.txt").read_text().split()) <= printed
