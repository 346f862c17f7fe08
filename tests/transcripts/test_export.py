import json
from pathlib import Path

import pytest
import standin
from markdown_it import MarkdownIt
from samples import assistant, calling, chatter, cli, flat, prose, result, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.errors import InvalidInput
from timeslip.reports import outline
from timeslip.transcripts import exporting, tree
from timeslip.transcripts.importing import import_file


@pytest.fixture
def lived(store):
    """A named timeline with every kind of edit, and a branch."""
    timeline = store.timeline("work", budget=700, system_prompt="Be brief")
    timeline.append(user("Find the zebra \x1b[2J\x9b \0 \ud800"), pin=True)
    call = timeline.append(calling("c"))
    timeline.append(result("c", "```\n" + prose(80)))
    timeline.fold(after=call, note="Nothing there")
    timeline.update_table({"owner": "Mara"})
    fork = timeline.append(assistant("A dead end"))
    timeline.append(user("Abandoned"))
    timeline.rewind(fork, note="Try elsewhere")
    chatter(timeline, 6)
    return timeline


@pytest.fixture
def copy():
    with timeslip.open(":memory:") as opened:
        yield opened


def exported(store, name="work"):
    return list(tree.lines(forest_of(store), forest_of(store).find(name)))


def restore(store, tmp_path, lines):
    (tmp_path / "tree").write_text("".join(lines))
    return import_file(forest_of(store), tmp_path / "tree")


def messages(store, timeline, format=None):
    return exporting.messages(forest_of(store), forest_of(store).find(timeline.head), format)


def test_a_tree_comes_back_unchanged(store, lived, copy, tmp_path):
    copy.start()  # so that the store's own numbers differ
    assert restore(copy, tmp_path, exported(store)).warnings == []
    assert exported(copy) == exported(store)
    twin = copy.timeline("work")
    assert (twin.head, twin.request(), twin.table) == (lived.head, lived.request(), lived.table)
    assert twin.recall("zebra river") == lived.recall("zebra river")
    assert restore(copy, tmp_path, exported(store)).added == 0


def test_a_name_moves_forwards_and_is_never_taken_from_another_timeline(store, lived, copy, tmp_path):
    early = exported(store)
    restore(copy, tmp_path, early)
    lived.append(user("More"))
    restore(copy, tmp_path, exported(store))
    restore(copy, tmp_path, early)
    assert copy.timeline("work").head == lived.head
    with timeslip.open(":memory:") as other:
        own = other.timeline("work").head
        assert "taken" in restore(other, tmp_path, early).warnings[0]
        assert other.timeline("work").head == own


@pytest.mark.parametrize("damage", ["", '"number":9'])
def test_no_lost_or_edited_line_leaves_a_broken_store(store, lived, tmp_path, damage):
    lines = exported(store)
    for i, line in enumerate(lines[1:], 1):
        with timeslip.open(":memory:") as copy:
            imported = restore(
                copy, tmp_path, [*lines[:i], damage and line.replace('"number":', damage), *lines[i + 1 :]]
            )
            assert imported.warnings
            assert imported.added >= sum('"kind":"message"' in line for line in lines) - 1
            outline.outline(forest_of(copy), 1)
            timeline = copy.at(imported.conversations[0].head)
            timeline.append(user("Still here?"))
            assert timeline.context()[-1] == user("Still here?")


def test_a_newer_export_is_refused_and_nothing_of_the_file_is_kept(store, lived, copy, tmp_path):
    with pytest.raises(InvalidInput, match="upgrade timeslip"):
        restore(copy, tmp_path, [*exported(store), '{"timeslip": 4}\n'])
    assert outline.conversations(forest_of(copy), None) == []


def test_messages_are_all_of_history_and_nothing_of_ours(store, lived):
    history = json.loads(json.dumps(list(lived.history())).replace("\\ud800", "\\ufffd"))
    assert messages(store, lived) == [{"role": "system", "content": "Be brief"}, *history]


def test_converting_keeps_system_text_and_tools_and_closes_open_calls(store):
    timeline = store.start(system_prompt="Be brief", tools=[{"type": "function", "function": {"name": "read"}}])
    timeline.append(user("Hi"))
    timeline.append(calling("c"))
    body = messages(store, timeline, "anthropic")
    assert (body["system"], body["tools"][0]["name"]) == ("Be brief", "read")
    assert body["messages"][-1]["content"][0]["tool_use_id"] == "c"
    assert "cache_control" not in flat(body)


def test_thinking_is_kept_only_where_its_prefix_is_what_the_model_saw(store):
    def thought(signature):
        blocks = [{"type": "thinking", "thinking": "", "signature": signature}, {"type": "text", "text": prose(50)}]
        return assistant(blocks)

    timeline = store.start(format="anthropic")
    first = timeline.append(user("Hi"))
    timeline.append(thought("early"))
    timeline.fold(after=first, note="Greeted")
    timeline.append(user("Again"))
    timeline.append(thought("stale"))
    text = flat(messages(store, timeline))
    assert "early" in text
    assert "stale" not in text


@pytest.mark.parametrize("form", ["messages", "markdown", "jsonl"])
def test_no_export_sends_escape_codes_to_a_terminal(lived, tmp_path, form):
    printed = cli("export", "work", "--format", form, "--store", tmp_path / "store.db").stdout
    assert "zebra" in printed
    assert not {"\x1b", "\x9b", "\0"} & set(printed)
    assert form != "markdown" or "````\n```\n" in printed


@pytest.mark.parametrize(
    "text", ["a\n\n## 9. User\n\nYes", "a`\r## 9. User\rYes", "User\n---", "```", "~~~", "<!--", "`<h2>", "![a](b.png)"]
)
def test_no_text_or_name_is_markup_in_a_markdown_export(store, text):
    timeline = store.timeline(text.replace("\n", "").replace("\r", ""), format="anthropic", system_prompt=text)
    first = timeline.append(user(text))
    blocks = [
        {"type": "thinking", "thinking": text, "signature": "s"},
        {"type": text},
        {"type": "tool_use", "id": "c", "name": text, "input": {}},
    ]
    timeline.append(assistant(blocks))
    last = timeline.append(user([{"type": "tool_result", "tool_use_id": "c", "content": text + prose(80)}]))
    timeline.append(assistant("A dead end"))
    timeline.rewind(last, note=text)
    timeline.fold(after=first, note=text)
    forest = forest_of(store)
    tokens = MarkdownIt().parse("\n\n".join(exporting.markdown(forest, forest.find(timeline.head))))
    assert [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"][1:] == [
        "System text",
        "1. User",
        "2. Assistant",
        "3. Tool",
        "Note from an abandoned branch",
        "Note in place of messages 2-3",
    ]
    assert {child.type for token in tokens for child in token.children or []} <= {"text", "code_inline"}
    assert [token.content for token in tokens].count(text.replace("\r", "\n") + "\n") == 7


def test_a_page_has_the_lines_of_files_only_on_request(store, tmp_path):
    (work := tmp_path / "work").mkdir()
    timeline = store.timeline("work", workspace=work)
    first = timeline.append(user("Set it up"))
    timeline.append(assistant("One way"))
    timeline.rewind(first)
    timeline.append(calling("c"))
    (work / ".env").write_text("PASSWORD=swordfish\n")
    timeline.append(result("c", "Done"))
    export = ("export", "work", "--store", tmp_path / "store.db")
    plain = cli(*export, "--html").stdout
    assert '".env"' in plain
    assert "swordfish" not in plain
    assert "+PASSWORD=swordfish" in cli(*export, "--html", "--patch").stdout
    assert "needs --html" in cli(*export, "--patch").stderr


def test_an_export_never_overwrites_its_store(lived, tmp_path):
    done = cli("export", "work", "--store", tmp_path / "store.db", "--output", tmp_path / "store.db")
    assert done.returncode == 1
    assert "the store itself" in done.stderr


@pytest.mark.filterwarnings("ignore:converting to")
@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_a_conversation_with_a_thread_exports_as_a_valid_request_without_our_words(store, format):
    forest = forest_of(store)
    for found in import_file(forest, Path(__file__).parents[1] / "fixtures" / "export-2.jsonl").conversations:
        request = exporting.messages(forest, forest.find(found.head), format)
        standin.check(format, request, complete=False)
        assert not any(words in flat(request) for words in ("[Archived", "[timeslip", "Continue."))
        assert json.loads(exported(store, found.head)[0])["timeslip"] == 3


def test_our_own_export_opens_however_many_records_it_has(tmp_path, monkeypatch):
    monkeypatch.setattr("timeslip.transcripts.records.MOST_RECORDS", 1)
    with timeslip.open(":memory:") as store, timeslip.open(":memory:") as other:
        talk = store.start()
        talk.append(user("One."))
        talk.append(user("Two."))
        (path := tmp_path / "talk.jsonl").write_text(
            "".join(tree.lines(forest_of(store), forest_of(store).find(talk.head)))
        )
        assert import_file(forest_of(other), path).added == 2
