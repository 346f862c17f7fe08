import itertools
import re
import warnings

import anthropic
import openai
import pytest
import standin
from samples import assistant, calling, flat, prose, result, user
from speech import FORMATS, call_ids, messages_of, results
from standin import Say, StandIn

import timeslip

PNG, PDF = "iVBORw0KGgo=", "JVBERi0xLjQ="
MEDIA = {
    "chat": [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}},
    ],
    "anthropic": [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}},
    ],
    "responses": [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
        {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"},
    ],
}
SCHEMA = {"type": "object", "properties": {}}
TOOL = {
    "chat": {"type": "function", "function": {"name": "read", "parameters": SCHEMA}},
    "anthropic": {"name": "read", "input_schema": SCHEMA},
    "responses": {"type": "function", "name": "read", "parameters": SCHEMA},
}


def step(t, format, say, answer=None):
    """Append the stand-in's reply and the results of its calls. Returns the id of the reply's last message."""
    replies = standin.answer(format, t.request(), say)
    id = [t.append(reply) for reply in replies][-1]
    calls = [call for reply in replies for call in call_ids(reply)]
    for message, _ in results(format, dict.fromkeys(calls, answer or prose(200))) if calls else []:
        t.append(message)
    return id


def reading(**options):
    return Say("Let me look.", [("read", {"n": 1}), ("read", {"n": 2})], "Hmm.", **options)


@pytest.mark.parametrize("format", FORMATS)
def test_in_its_own_format_a_message_is_sent_as_stored(store, format):
    t = store.start(format=format)
    t.append(user([*MEDIA[format], {"type": "hologram", "depth": None}]))
    step(t, format, reading(extra={"x-new": {"a": [""]}}))
    step(t, format, Say("Done", thinking="", redacted=True, server_tool=format != "chat"))
    assert t.context() == list(t.history())


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FORMATS, 2)))
def test_a_conversion_is_valid_keeps_text_calls_and_media_and_says_what_it_dropped(store, source, target):
    t = store.start(format=source, system_prompt="Be brief.", tools=[TOOL[source]])
    t.append(user([*MEDIA[source], {"type": "hologram"}]))
    step(t, source, reading(), "The code is 4711")
    with pytest.warns(timeslip.TimeslipWarning, match="dropped: hologram block, thinking"):
        request = t.request(format=target)
    standin.check(target, request)
    assert all(text in flat(request) for text in ("Be brief.", "Let me look.", PNG, PDF))
    assert flat(request).count("The code is 4711") == 2
    assert "Hmm." not in flat(request)

    t.configure(format=target)
    with pytest.warns(timeslip.TimeslipWarning):
        step(t, target, reading())
    with pytest.warns(timeslip.TimeslipWarning):
        standin.check(target, t.request())


def test_an_image_in_a_result_follows_all_the_results_in_chat(store):
    t = store.start(format="anthropic")
    t.append(user("Look"))
    t.append(
        {"role": "assistant", "content": [{"type": "tool_use", "id": i, "name": "see", "input": {}} for i in "ab"]}
    )
    content = [{"type": "text", "text": "A cat"}, MEDIA["anthropic"][0]]
    t.append(user([{"type": "tool_result", "tool_use_id": i, "content": content} for i in "ab"]))
    context = t.context(format="chat")
    assert [message["role"] for message in context] == ["user", "assistant", "tool", "tool", "user"]
    assert context[-1]["content"] == [MEDIA["chat"][0]] * 2


def test_sdk_objects_can_be_appended_and_sent_back(store):
    with StandIn(lambda _: Say("Hi", thinking="Hmm.")) as server:
        claude = anthropic.Anthropic(base_url=server.url, api_key="x")
        gpt = openai.OpenAI(base_url=f"{server.url}/v1", api_key="x")
        replies = {
            "anthropic": lambda request: [claude.messages.create(model="m", max_tokens=99, **request)],
            "chat": lambda request: [gpt.chat.completions.create(model="m", **request).choices[0].message],
            "responses": lambda request: gpt.responses.create(model="m", store=False, **request).output,
        }
        for format, reply in replies.items():
            t = store.start(format=format, system_prompt="Be brief.", tools=[TOOL[format]])
            for _ in range(2):
                t.append(user("Hello"))
                objects = reply(t.request())
                for message in objects:
                    t.append(message)
            assert list(t.history())[-1] == objects[-1].to_dict()
            assert "usage" not in flat(t.context())
    assert server.violations == []


@pytest.mark.parametrize(
    ("format", "message", "named"),
    [
        ("anthropic", {"role": "tool", "content": "x"}, "role"),
        (
            "anthropic",
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": "{}"}]},
            r"\[0\]\.input",
        ),
        ("anthropic", user([{"type": "thinking", "thinking": "x"}]), "only the assistant"),
        ("anthropic", user([{"type": "image"}]), r"content\[0\]\.source"),
        ("responses", {"type": "function_call", "name": "f", "arguments": "{}"}, "call_id"),
        ("responses", {"type": "reasoning"}, "summary"),
        ("responses", user([{"type": "text", "text": "x"}]), "input_text"),
        ("chat", user([{"type": "tool_result"}]), 'format="anthropic"'),
    ],
)
def test_a_malformed_message_is_refused_by_naming_the_field(store, format, message, named):
    with pytest.raises(timeslip.InvalidInput, match=named):
        store.start(format=format).append(message)


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_folding_a_result_leaves_the_turn_that_asked_for_it_unchanged(store, format):
    t = store.start(format=format)
    t.append(user("Go"))
    call = step(t, format, reading())
    turn = store.at(call).history()
    step(t, format, reading())
    t.fold(after=call, note="Dull")
    standin.check(format, t.request())
    turn = list(turn)
    assert t.context()[: len(turn)] == turn


def test_thinking_that_an_eviction_invalidated_leaves_for_good_and_stays_in_the_store(tmp_path):
    with timeslip.open(tmp_path / "s.db") as store:
        t = store.timeline("main", format="anthropic", budget=3000)
        t.append(user("Go"))
        stale = set()
        for n in range(20):
            step(t, "anthropic", Say(f"Step {n}.", [("read", {})], f"Thought {n}."))
            sent = flat(t.request())
            standin.check("anthropic", t.request())
            assert not any(thought in sent for thought in stale)
            stale |= {f"Thought {i}." for i in range(n + 1) if f"Step {i}." in sent and f"Thought {i}." not in sent}
        request = t.request()
    assert stale
    with timeslip.open(tmp_path / "s.db") as store:
        assert store.timeline("main").request() == request
        assert all(thought in flat(list(store.timeline("main").history())) for thought in stale)


def test_a_new_system_prompt_invalidates_signed_thinking(store):
    t = store.start(format="anthropic")
    t.append(user("Go"))
    step(t, "anthropic", reading())
    t.configure(system_prompt="Be brief.")
    standin.check("anthropic", t.request())
    assert "Hmm." not in flat(t.context())


def test_reasoning_leaves_with_its_call_and_is_never_sent_alone(store):
    t = store.start(format="responses", budget=1500)
    t.append(user("Go"))
    for _ in range(10):
        step(t, "responses", Say(calls=[("read", {})], thinking="Hmm."))
    kinds = [item.get("type") for item in t.context()]
    assert 0 < kinds.count("reasoning") == kinds.count("function_call") == kinds.count("function_call_output") < 10
    t.append(standin.answer("responses", t.request(), reading())[0])
    t.append(user("Stop"))
    standin.check("responses", t.request())


@pytest.mark.parametrize(
    ("call", "output"),
    [
        ({"type": "custom_tool_call", "name": "patch", "input": "*** Begin"}, "custom_tool_call_output"),
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, "function_call_output"),
    ],
)
def test_an_interrupted_call_of_another_kind_gets_an_output_that_matches(store, call, output):
    t = store.start(format="responses")
    t.append(user("Go"))
    t.append(call | {"call_id": "a"})
    _, sent, answer = t.context()
    assert (f"{sent['type']}_output", answer["type"]) == (output, output)


def test_a_signature_on_an_empty_part_survives(tmp_path):
    reply = {"role": "assistant", "content": "", "extra_content": {"google": {"thought_signature": "c2ln"}}}
    with timeslip.open(tmp_path / "s.db") as store:
        t = store.timeline("main")
        t.append(user("Go"))
        t.append(reply)
    with timeslip.open(tmp_path / "s.db") as store:
        assert store.timeline("main").context() == [user("Go"), reply]


def test_cache_marks_are_ours_alone_and_one_sits_before_what_may_be_folded(store):
    mark = {"type": "ephemeral", "ttl": "1h"}
    t = store.start(format="anthropic", system_prompt=[{"type": "text", "text": "Be brief.", "cache_control": mark}])
    for _ in range(6):
        t.append(user([{"type": "text", "text": "Go", "cache_control": {"type": "ephemeral"}}]))
        step(t, "anthropic", reading())
    request = t.request()
    standin.check("anthropic", request)
    assert flat(request).count(flat(mark)) == flat(request).count("cache_control") == 4
    assert request["messages"][-2]["content"][-1]["cache_control"] == mark
    assert len(messages_of(request)) == 18


def test_opening_system_messages_become_anthropics_system_text(store):
    t = store.start()
    t.append({"role": "system", "content": "Be brief."})
    t.append({"role": "assistant", "content": "How can I help?"})
    t.append(user("Hello"))
    with warnings.catch_warnings(action="error"):
        request = t.request(format="anthropic")
    standin.check("anthropic", request)
    assert request["system"][0]["text"] == "Be brief."


def test_a_fold_from_the_middle_of_a_reply_takes_the_rest_of_its_round(store):
    t = store.start(format="responses")
    t.append(user("Go"))
    step(t, "responses", reading())
    t.fold(after=2, through=3, note="x")
    standin.check("responses", t.request())
    assert "function_call" not in flat(t.context())


@pytest.mark.parametrize("format", FORMATS)
def test_a_tool_name_that_the_model_made_up_cannot_leave_the_conversation_stuck(store, format):
    t = store.start(format=format)
    t.append(user("Go"))
    step(t, format, Say(calls=[("multi_tool_use.parallel", {})], thinking="Hmm."))
    standin.check(format, t.request())
    assert "multi_tool_use.parallel" in flat(list(t.history()))


@pytest.mark.parametrize("format", ["anthropic", "responses"])
@pytest.mark.parametrize("edit", [lambda t: t.fold(after=1, note="n"), lambda t: t.update_table({"a": 1})])
def test_a_reply_that_follows_an_edit_is_a_reply_of_its_own(store, format, edit):
    t = store.start(format=format)
    t.append(user("Go"))
    step(t, format, Say(prose(100), thinking="Hmm."))
    edit(t)
    step(t, format, Say("The answer", thinking="Aha."))
    t.append(user("Thanks"))
    standin.check(format, t.request())
    [reply] = [flat(message) for message in t.context() if "The answer" in flat(message)]
    assert prose(100) not in reply
    assert re.search(r"\[(Note|Table).*The answer", flat(t.context()))


@pytest.mark.parametrize("first", [Say("Part", thinking="Hmm.", cut_off=True), reading()])
def test_an_agent_carries_on_from_a_cut_off_reply_or_an_open_round(store, first):
    with StandIn([first, *[Say("Rest", thinking="Aha.")] * 3]) as server:
        agent = timeslip.Agent(model="anthropic/x", base_url=server.url, store=store)
        reply = store.at(agent.run_sync("Go").run_id).recall("Part look")[0].entry_id
        agent.run_sync(parent_id=reply)
        assert agent.run_sync("And?").text == "Rest"


def test_an_eviction_inside_a_turn_is_accepted_with_thinking_enabled(store):
    def read():
        return prose(300)

    with StandIn([*[Say(calls=[("read", {})], thinking="Hmm.")] * 8, "Done"]) as server:
        options = {"budget": 2500, "model_params": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
        agent = timeslip.Agent(model="anthropic/x", base_url=server.url, store=store, tools=[read], **options)
        assert agent.run_sync("Go").text == "Done"
    assert "[Archived" in flat(server.requests[-1].body)


@pytest.mark.parametrize("service", ["google", "openai"])
def test_a_chat_branch_can_move_to_a_stricter_service(store, service):
    t, ids = store.start(), ["chatcmpl-tool-" + digit * 32 for digit in "12"]
    for message in (user("Go"), assistant("Well."), calling(*ids) | {"content": "\n\n"}):
        t.append(message)
    for id in reversed(ids):
        t.append(result(id, ""))
    with StandIn(gemini=service == "google") as server:
        agent = timeslip.Agent(model=f"{service}/x", base_url=f"{server.url}/v1", store=store)
        assert agent.run_sync(parent_id=t.head).text == "ok"


def test_a_fetched_document_is_recallable_and_a_generated_image_is_not_text(store):
    t = store.start(format="anthropic", budget=2000)
    t.append(user("Fetch"))
    document = {"type": "document", "source": {"type": "text", "data": "zebra secret " * 3000}}
    t.append(assistant([{"type": "web_fetch_tool_result", "content": {"type": "result", "content": document}}]))
    assert t.recall("zebra")
    t = store.start(format="responses")
    t.append(user("Draw"))
    t.append({"type": "image_generation_call", "id": "ig_1", "result": "QUJD" * 200_000})
    assert t.context() == list(t.history())
    assert t.tokens < 5000


def test_sealed_reasoning_counts_against_the_budget(store):
    t = store.start()
    t.append(assistant("Hi") | {"reasoning_details": [{"type": "reasoning.encrypted", "data": "QUJD" * 5000}]})
    assert t.tokens >= standin.count("chat", t.request())


def test_an_image_of_a_type_that_anthropic_cannot_read_is_left_out(store):
    t = store.start(format="anthropic")
    t.append(user("Go"))
    t.append(assistant([{"type": "tool_use", "id": "a", "name": "read", "input": {}}]))
    svg = {"type": "image", "source": {"type": "base64", "media_type": "image/svg+xml", "data": PNG}}
    t.append(user([{"type": "tool_result", "tool_use_id": "a", "content": [svg]}, {"type": "text", "text": "STOP"}]))
    standin.check("anthropic", t.request())


def test_what_the_user_says_beside_a_result_outlasts_ordinary_rounds(store):
    t = store.start(format="anthropic", budget=2000)
    t.append(user("Go"))
    t.append(assistant([{"type": "tool_use", "id": "a", "name": "read", "input": {}}]))
    t.append(user([{"type": "tool_result", "tool_use_id": "a"}, {"type": "text", "text": "STOP"}]))
    for _ in range(7):
        step(t, "anthropic", reading())
    assert "STOP" in flat(t.context())
