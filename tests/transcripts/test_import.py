import io
import json
import zipfile

import pytest
from samples import SHARED, assistant, calling, cli, flat, needs_data, result, user

from timeslip.api.store import forest_of
from timeslip.core.message import Usage
from timeslip.errors import InvalidInput
from timeslip.reports import outline
from timeslip.transcripts.importing import import_file


@pytest.fixture
def load(store, tmp_path):
    """Imports records, text or bytes. Returns the outcome and the first live timeline."""

    def load(data):
        data = lines(data) if isinstance(data, list) else data
        path = tmp_path / "transcript"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        imported = import_file(forest_of(store), path)
        return imported, store.at(imported.conversations[0].head)

    return load


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def record(uuid, parent, role, content, *, reply=None, output=1, **fields):
    message = {"role": role, "content": content}
    if role == "assistant":
        usage = {"input_tokens": 2, "cache_read_input_tokens": 30, "output_tokens": output}
        message |= {"id": reply or uuid, "model": "claude-x", "usage": usage}
    common = {"sessionId": "s", "timestamp": "2025-01-01T00:00:00Z"}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "message": message} | common | fields


def chain(*texts, **fields):
    roles = ("user", "assistant")
    return [record(f"u{i}", f"u{i - 1}" if i else None, roles[i % 2], text, **fields) for i, text in enumerate(texts)]


def use(id):
    return [{"type": "tool_use", "id": id, "name": "read", "input": {}}]


def answer(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": f"text of {id}"}]


PARALLEL = [
    record("a", None, "user", "Read both"),
    record("b", "a", "assistant", use("one"), reply="r"),
    record("c", "b", "assistant", use("two"), reply="r", output=9),
    record("d", "c", "user", answer("two")),
    record("e", "b", "user", answer("one")),
    record("f", "e", "assistant", "Done"),
]


def event(kind, **payload):
    return {"type": kind, "payload": payload}


def item(role, text):
    content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
    return event("response_item", type="message", role=role, content=content)


def contents(timeline):
    return [message["content"] for message in timeline.history()]


def branches(store):
    return [conversation.branches for conversation in outline.conversations(forest_of(store), None)]


def entries(store, head):
    tree = forest_of(store).tree
    return list(tree.walk(tree.get(head), kinds=["message"]))


def test_parallel_calls_are_one_reply_priced_once_and_no_branch(load, store):
    _, timeline = load(PARALLEL)
    assert contents(timeline) == ["Read both", use("one") + use("two"), answer("two"), answer("one"), "Done"]
    assert branches(store) == [1]
    stored = entries(store, timeline.head)
    assert [entry.trace.usage for entry in stored if entry.trace] == [Usage(32, 9, 30), Usage(32, 1, 30)]
    assert {entry.time for entry in stored} == {1735689600}


def test_a_real_fork_is_kept_and_the_head_is_the_live_leaf(load, store):
    _, timeline = load([*chain("Hi", "Hello", "Tea?", "Yes"), record("x", "u1", "user", "Coffee?")])
    assert contents(timeline) == ["Hi", "Hello", "Coffee?"]
    assert branches(store) == [2]


@pytest.mark.parametrize("cut", range(1, len(PARALLEL)))
def test_a_file_that_grew_ends_where_it_would_have_in_one_go(load, store, cut):
    load(PARALLEL[:cut])
    grown, timeline = load(PARALLEL)
    assert grown.added == {1: 4, 2: 4, 3: 3, 4: 2, 5: 1}[cut]
    assert contents(timeline)[1] == use("one") + use("two")
    assert len(branches(store)) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_line_ends_and_blank_lines_change_nothing(load, encoding):
    text = lines(chain("Grüße\u2028\ufffd", "你好"))
    first, _ = load(text)
    again, _ = load(("\n" + text).replace("\n", "\r\n \r\n").encode(encoding))
    assert (again.conversations, again.added, again.warnings) == (first.conversations, 0, [])


def test_sessions_and_sidechains_that_open_alike_stay_apart(load, store):
    load(chain("Hi", "Hello"))
    load(chain("Hi", "Hello", sessionId="other"))
    load(chain("Hi", "Hello", isSidechain=True, agentId="helper"))
    assert branches(store) == [1, 1, 1]


def test_a_summary_replaces_the_earlier_text_without_becoming_the_users(load):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "logicalParentUuid": "u1"}
    summary = record("s", "b", "user", "A summary that is longer than its source", isCompactSummary=True)
    _, timeline = load([*chain("Find zebras", use("lost")), boundary, summary, record("n", "s", "assistant", "Next")])
    assert contents(timeline) == ["Find zebras", use("lost"), "Next"]
    context = timeline.context()
    assert [message["role"] for message in context if "A summary" in flat(message)] == ["assistant"]
    assert context[-1] == assistant("Next")
    assert "zebras" not in flat(context)
    assert not timeline.recall("zebras")[0].in_view


def test_a_summary_of_another_file_is_the_assistants(load):
    _, timeline = load([record("s", None, "user", "So far", isCompactSummary=True), record("n", "s", "user", "Go")])
    assert list(timeline.history()) == [assistant("So far"), user("Go")]


def test_a_missing_parent_keeps_both_sides_and_is_reported_with_the_bad_line(load):
    text = lines(chain("a", "b", "c", "d", "e")).splitlines()
    text[2] = text[2][:10]
    imported, timeline = load("\n".join(text))
    assert contents(timeline) == ["a", "b", "d", "e"]
    assert "line 3: skipped" in imported.warnings[0]
    assert "line 4: a gap: its parent u2 is missing" in imported.warnings[1]


def test_a_loop_of_parents_is_a_gap(load):
    imported, timeline = load([record("a", "b", "user", "Hi"), record("b", "a", "assistant", "Hello")])
    assert sorted(contents(timeline)) == ["Hello", "Hi"]
    assert len(imported.warnings) == 1


def test_a_deep_chain_in_reverse_order_needs_no_recursion(load):
    imported, _ = load(chain(*["x"] * 1500)[::-1])
    assert imported.conversations[0].messages == 1500


def test_a_truncated_document_gives_the_messages_before_the_cut(load):
    text = json.dumps({"system": "Be brief", "messages": [user('a "}] b'), assistant("c"), user("cut here")]}, indent=1)
    imported, timeline = load(text[: text.index("here")])
    assert contents(timeline) == ['a "}] b', "c"]
    assert "Be brief" in flat(timeline.request()["system"])
    assert "line 14: the JSON breaks off" in imported.warnings[0]


def test_a_malformed_message_is_skipped_and_a_stray_result_is_archived(load):
    imported, timeline = load(json.dumps([user("Hi"), {"role": "user", "content": 5}, result("x", "lost"), 7]))
    assert contents(timeline) == ["Hi", "lost"]
    assert timeline.context() == [user("Hi")]
    assert len(imported.warnings) == 2


@pytest.mark.parametrize(
    ("body", "format"),
    [
        ([user("Hi"), calling("c"), result("c", "ok")], "chat"),
        ([user("Hi"), assistant(use("c"))], "anthropic"),
        ({"system": "Be brief", "messages": [user("Hi")]}, "anthropic"),
        ({"instructions": "Be brief", "input": [user("Hi")]}, "responses"),
        ([user("Hi"), {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}], "responses"),
    ],
)
def test_provider_messages_keep_their_own_format(load, store, body, format):
    _, timeline = load(json.dumps(body))
    forest = forest_of(store)
    setup = forest.point(forest.find(timeline.head)).view.setup
    assert (setup.format, setup.budget, setup.system) == (format, None, "Be brief" if isinstance(body, dict) else None)


def test_codex_keeps_prompts_over_a_compaction_and_branches_at_a_rollback(load, store):
    usage = {"input_tokens": 50, "cached_input_tokens": 10, "output_tokens": 5}
    count = event("event_msg", type="token_count", info={"last_token_usage": usage, "total_token_usage": usage})
    history = [item("user", "Task")["payload"], item("user", "Summed up")["payload"]]
    _, timeline = load(
        [
            event("session_meta", id="s", base_instructions={"text": "Be brief"}),
            event("turn_context", model="gpt-x"),
            *(item("user", "Task"), item("assistant", "Working"), count),
            *(item("user", "Oops"), item("assistant", "Undone")),
            event("event_msg", type="thread_rolled_back", num_turns=1),
            event("compacted", message="", replacement_history=history),
            *(item("assistant", "Finished"), count),
        ]
    )
    request = timeline.request()
    assert request["instructions"] == "Be brief"
    assert [message["role"] for message in request["input"]] == ["user", "assistant", "user", "assistant"]
    assert "Task" in flat(request["input"][0])
    assert "Summed up" in flat(request["input"][1])
    traces = [(entry.trace.model, entry.trace.usage) for entry in entries(store, timeline.head) if entry.trace]
    assert traces == [("gpt-x", Usage(50, 5, 10)), ("gpt-x", None)]
    assert branches(store) == [2]


def test_chatgpt_follows_current_node_across_a_lost_one(load):
    def node(parent, role, text, *children):
        message = {"author": {"role": role}, "content": {"parts": [text]}}
        return {"parent": parent, "children": children, "message": message}

    mapping = {
        "a": node(None, "user", "Hi", "lost", "b"),
        "b": node("a", "assistant", "Abandoned"),
        "c": node("lost", "user", "Live"),
        "d": node("b", "user", "Later in the file"),
    }
    imported, timeline = load(json.dumps([{"id": "x", "mapping": mapping, "current_node": "c"}]))
    assert contents(timeline) == ["Hi", "Live"]
    assert (imported.added, len(imported.warnings)) == (4, 1)


@pytest.mark.parametrize("data", [b"", b"notes\n", b"\xff\x00\x89PNG", b"[]", b'{"a": 1}', b"[" * 9999], ids=range(6))
def test_what_is_no_transcript_is_refused_and_stores_nothing(load, store, data):
    with pytest.raises(InvalidInput, match="cannot import"):
        load(data)
    assert branches(store) == []


def test_a_bad_file_fails_the_command_but_not_the_other_files(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "good.jsonl").write_text(lines(chain("Hi", "Hello")))
    (tmp_path / "logs" / "settings.json").write_text("{}")
    (tmp_path / "bad").write_text("notes")
    done = cli("import", tmp_path / "bad", tmp_path / "logs", "--json", "--store", tmp_path / "s.db")
    printed = json.loads(done.stdout)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert [conversation["messages"] for conversation in printed["conversations"]] == [2]
    assert "settings.json" in printed["warnings"][0]


@needs_data
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("claude-code/compacted/*.jsonl", {"replies": 55, "messages": [124], "branches": [1]}),
        ("claude-code/subagents/*.jsonl", {"results": 40, "branches": [1]}),
        ("claude-code/handmade-fork/*", {"messages": [5], "branches": [2]}),
        ("claude-code/sidechains/*", {"branches": [1, 1, 1]}),
        ("codex/rollout-short*", {"prompts": 3, "results": 5, "replies": 7}),
        ("codex/rollout-long*", {"prompts": 3, "results": 102}),
        ("codex/stitched*", {"branches": [1]}),
        ("openai/tau*", {"messages": [62, 62, 62], "branches": [1, 1, 1]}),
        ("openai/*.traj", {"messages": [24], "results": 11}),
        ("anthropic/*", {"messages": [3] * 5}),
        ("chatgpt/branches/*", {"messages": [6], "branches": [3]}),
        ("chatgpt/browsing/*", {"messages": [14, 4], "results": 4}),
    ],
)
def test_real_transcripts_have_their_known_counts(store, pattern, expected):
    imports = [import_file(forest_of(store), path) for path in sorted((SHARED / "transcripts").glob(pattern))]
    conversations = [conversation for imported in imports for conversation in imported.conversations]
    stored = [entry for conversation in conversations for entry in entries(store, conversation.head)]
    found = {
        "messages": [conversation.messages for conversation in conversations],
        "branches": branches(store),
        "replies": sum(bool(entry.trace and entry.trace.usage) for entry in stored),
        "results": sum(bool(key) for entry in stored for key in entry.body.answers),
        "prompts": sum(entry.speaker == "user" for entry in stored),
    }
    assert {name: found[name] for name in expected} == expected
    assert not any(imported.warnings for imported in imports)


def test_text_around_a_document_is_skipped(load):
    imported, timeline = load("```json\n" + json.dumps([user("Hi")], indent=2) + "\n```\n")
    assert contents(timeline) == ["Hi"]
    assert len(imported.warnings) == 2


def test_chats_that_open_alike_are_separate_and_each_is_found_again(store, tmp_path):
    def imported(*texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        (tmp_path / "chat.json").write_text(json.dumps(messages))
        return import_file(forest_of(store), tmp_path / "chat.json")

    imported("Hi")
    heads = [imported("Hi", f"Hello, {name}.", "Bye").conversations[0].head for name in ("Ann", "Bob", "Cyd")]
    assert len(forest_of(store).tree.conversations()) == 3
    store.delete(heads[0])
    assert imported("Hi", "Hello, Bob.", "Bye", "Bye, Bob.").added == 1
    assert store.at(heads[2]).recall("Cyd")
    assert len(forest_of(store).tree.conversations()) == 2


def queue(operation, content=None):
    found = {"type": "queue-operation", "operation": operation, "sessionId": "s", "timestamp": "2025-01-01T00:00:01Z"}
    if content:
        found["content"] = content
    return found


HURRY = queue("enqueue", "Hurry")
ATTACHED = {"type": "attachment", "uuid": "q", "parentUuid": "e", "sessionId": "s"}
ATTACHED["attachment"] = {"type": "queued_command", "prompt": "Hurry", "commandMode": "prompt"}
UNLINKED = {"type": "attachment", "attachment": ATTACHED["attachment"]}
AFTER_IT = PARALLEL[5] | {"parentUuid": "q"}


@pytest.mark.parametrize(
    "rest",
    [
        [HURRY, queue("remove"), *PARALLEL[3:]],
        [UNLINKED, *PARALLEL[3:]],
        [HURRY, queue("remove"), *PARALLEL[3:5], UNLINKED, PARALLEL[5]],
        [HURRY, *PARALLEL[3:5], UNLINKED, queue("remove"), PARALLEL[5], UNLINKED],
        [queue("enqueue", "No"), queue("popAll", "No"), HURRY, *PARALLEL[3:5], queue("remove"), PARALLEL[5]],
        [queue("enqueue", "No"), HURRY, queue("remove", "Hurry"), *PARALLEL[3:]],
        [HURRY, queue("remove"), *PARALLEL[3:5], ATTACHED, AFTER_IT],
        [HURRY, *PARALLEL[3:5], ATTACHED, queue("remove"), AFTER_IT],
        [HURRY, *PARALLEL[3:5], queue("dequeue"), record("q", "e", "user", "Hurry"), AFTER_IT],
        [HURRY, *PARALLEL[3:5], queue("dequeue"), PARALLEL[5]],
    ],
)
def test_a_queued_prompt_is_imported_once_after_the_results_that_it_waited_for(load, rest):
    imported, t = load([*PARALLEL[:3], *rest])
    assert contents(t)[2:] == [answer("two"), answer("one"), "Hurry", "Done"]
    assert imported.added == 6
    assert load([*PARALLEL[:3], *rest])[0].added == 0


@pytest.mark.parametrize(
    ("text", "is_typed"),
    [
        ('{"task_id":"b1","tool_use_id":"t1","description":"Run the tests","task_type":"local_bash"}', False),
        ("<task-notification>b1 has ended.</task-notification>", False),
        ('{"task_id": 7} is what the server answers. Why?', True),
        ('{"task_id": 7}', True),
    ],
)
@pytest.mark.parametrize("is_attached", [False, True])
def test_a_background_tasks_notice_is_not_imported_as_the_users_words(load, text, is_typed, is_attached):
    rest = [queue("enqueue", text), queue("remove"), *PARALLEL[3:]]
    if is_attached:
        rest = [*PARALLEL[3:5], ATTACHED | {"attachment": {"type": "queued_command", "prompt": text}}, AFTER_IT]
    _, t = load([*PARALLEL[:3], *rest])
    assert contents(t)[4:] == ([text, "Done"] if is_typed else ["Done"])


def test_a_queued_prompt_that_an_earlier_import_passed_over_does_not_double_what_follows(load):
    _, before = load(PARALLEL)
    imported, after = load([*PARALLEL[:3], HURRY, queue("remove"), *PARALLEL[3:]])
    assert (imported.added, after.head) == (1, before.head)


@pytest.mark.parametrize("between", ["", " ", ",", "\0\0", '{"type": "user", "message": {"content": "cut sh'])
def test_two_records_on_one_line_are_both_read(load, between):
    _, t = load(between.join(map(json.dumps, chain("Hi", "Hello"))))
    assert len(contents(t)) == 2


CHATS = [[user("One"), assistant("1")], [user("Two"), assistant("2")]]
BODIES = [{"messages": chat} for chat in CHATS]


@pytest.mark.parametrize("text", [lines(CHATS), *map(json.dumps, [CHATS, BODIES, {"conversations": BODIES}])])
def test_a_list_of_conversations_gives_each(load, text):
    imported, t = load(text)
    assert (len(imported.conversations), contents(t), imported.warnings) == (2, ["One", "1"], [])


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def test_chatgpts_zip_is_read_within_the_size_limit(load, monkeypatch):
    def export(text):
        message = {"author": {"role": "user"}, "content": {"parts": [text]}}
        return json.dumps([{"id": text[:3], "mapping": {"a": {"message": message}}}])

    data = zipped({"user.json": "{}", "conversations-000.json": export("One"), "conversations-001.json": export("Two")})
    assert [one.source for one in load(data)[0].conversations] == ["ChatGPT", "ChatGPT"]
    monkeypatch.setattr("timeslip.transcripts.importing.LARGEST_FILE", 2000)
    for bad, cause in [
        (zipped({"conversations.json": export("x" * 3000)}), "unpacked, it is larger"),
        (zipped({"user.json": "{}"}), "no conversations.json"),
        (data[:100], "damaged"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            load(bad)


def test_windows_1252_is_read_and_a_torn_character_does_not_make_utf_8_pass_for_it(load):
    text = lines(chain("Un café à 5 €, s\u2019il vous plaît", "Voilà"))
    _, t = load(text.encode("cp1252"))
    assert contents(t)[0] == "Un café à 5 €, s\u2019il vous plaît"
    assert load(text.encode() + b'{"a": "\xc3')[0].added == 0
