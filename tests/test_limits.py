import json
import zipfile

import pytest

import timeslip
from timeslip import InvalidInput, formats
from timeslip.api.store import forest_of
from timeslip.documents import Library
from timeslip.testing import ScriptedModel, call
from timeslip.transcripts import importing, records, writing

HI = {"role": "user", "content": "Hi"}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.fixture
def store():
    with timeslip.open(":memory:") as store:
        yield store


def imported(store, path, *lines):
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return importing.import_file(forest_of(store), path)


@pytest.mark.parametrize(
    ("act", "limit"),
    [
        (lambda t: t.append(HI | {"content": "x" * 2**26}), "limit of 64 MB"),
        (lambda t: t.append(HI | {"content": [{"type": "text", "text": "x"}] * 10_001}), "limit of 10,000"),
        (lambda t: t.append(HI | {"extra": nested(101)}), "100 deep"),
        (lambda t: t.append(HI | {"extra": 10**5000}), "number too long"),
        (lambda t: t.update_table({"row": nested(101)}), "100 deep"),
        (lambda t: t.update_table({"row": "word " * 20_000}), "cap of 8,000"),
        (lambda t: t.recall("x" * 10_001), "limit of 10,000"),
    ],
)
def test_past_a_limit_the_refusal_names_it_and_nothing_is_stored(store, act, limit):
    timeline = store.start(budget=None)
    head = timeline.append(HI)
    with pytest.raises(InvalidInput, match=limit):
        act(timeline)
    assert timeline.head == head


def test_what_is_at_a_limit_is_accepted(store):
    timeline = store.start()
    timeline.append(HI | {"extra": nested(100)})
    timeline.update_table({"row": nested(100)})
    assert timeline.recall("Hi".ljust(10_000))


def test_a_message_is_measured_in_bytes_and_an_import_skips_one_that_is_too_large(store, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "LARGEST_MESSAGE", 1_000)
    result = imported(store, tmp_path / "log.jsonl", HI, HI | {"content": "語" * 400})
    assert result.added == 1
    assert "over the limit" in result.warnings[0]


def test_a_file_too_large_to_import_is_refused_by_its_size(store, tmp_path):
    with (tmp_path / "log.jsonl").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InvalidInput, match="limit of 1 GB"):
        importing.import_file(forest_of(store), tmp_path / "log.jsonl")


def test_a_conversation_too_long_to_import_is_refused(store, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_MESSAGES", 2)
    with pytest.raises(InvalidInput, match="3 messages, over the limit of 2"):
        imported(store, tmp_path / "log.jsonl", HI, HI, HI)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", [json.dumps([HI] * 4), json.dumps({"messages": [HI] * 4}), "{}\n" * 5])
def test_a_file_of_too_many_messages_is_refused_before_any_is_parsed(store, tmp_path, monkeypatch, text, encoding):
    monkeypatch.setattr(records, "MOST_RECORDS", 3)
    assert imported(store, tmp_path / "log.jsonl", HI, HI, HI | {"content": '"role"'}).added == 3
    monkeypatch.delattr(records, "_DECODER")
    (tmp_path / "log.json").write_text(text, encoding)
    with pytest.raises(InvalidInput, match="limit of 3: split it"):
        importing.import_file(forest_of(store), tmp_path / "log.json")


def test_documents_that_are_too_large_or_unpack_to_too_much_are_listed_as_skipped(tmp_path):
    (tmp_path / "notes.txt").write_text("Mara has the key.")
    with (tmp_path / "large.txt").open("wb") as file:
        file.truncate(100_000_001)
    with zipfile.ZipFile(tmp_path / "packed.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", bytes(100_000_001))
    assert ["limit of 100 MB" in skipped.reason for skipped in Library(tmp_path).skipped] == [True, True]


def test_a_long_view_loads_as_it_was_written(store):
    timeline = store.start(budget=None)
    for i in range(200):
        calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
        timeline.append({"role": "assistant", "tool_calls": calls})
        for id in "ba":
            timeline.append({"role": "tool", "tool_call_id": id, "content": str(i)})
    forest_of(store).forget()
    loaded = store.at(timeline.head)
    assert (loaded.context(), loaded.tokens) == (timeline.context(), timeline.tokens)


def test_a_tool_result_past_the_limit_is_an_error_for_the_model(store):
    def dump() -> str:
        return "x" * 2**26

    model = ScriptedModel([call("dump"), "Too large."])
    assert timeslip.Agent(model=model, tools=[dump], store=store).run_sync("Dump it.").text == "Too large."
    assert "limit of 64 MB" in model.requests[-1]["messages"][-1]["content"]
