"""Rules that only some providers have: a request that they would take from the client, they take from us."""

import pytest
import standin
from samples import assistant, calling, flat, prose, result, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.entries import Setup
from timeslip.formats.anthropic import dialect
from timeslip.formats.quirks import Quirk
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client
from timeslip.turn.cycle import Turn

MARK = {"cache_control": {"type": "ephemeral"}}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
PROGRAM = {"type": "program", "id": "prog_1", "call_id": "p", "code": "await price()", "fingerprint": "f"}
BY_PROGRAM = {"caller": {"type": "program", "caller_id": "p"}}
SHELL = {"type": "shell_call", "id": "sh_1", "call_id": "s", "action": {"commands": ["ls"]}}
LISTED = {"type": "shell_call_output", "id": "sho_1", "call_id": "s", "output": [{"stdout": "a.txt"}]}
SEARCH = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "tides"}}
SEALED = {"type": "compaction", "id": "cmp_1", "encrypted_content": "QUJD" * 40}
PRICE = {"type": "function_call", "call_id": "c", "name": "price", "arguments": "{}"}


def system(content, **fields):
    return {"role": "system", "content": content, **fields}


def said(text):
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def holding(store, format, *messages, **options):
    t = store.start(format=format, **options)
    for message in messages:
        t.append(message)
    return t


@pytest.mark.parametrize(("voice", "count"), [(1, 3), (2, 14)])
def test_a_voice_that_has_been_stored_gains_no_quirk(voice, count):
    assert sum(quirk.value.since <= voice for quirk in Quirk) == count


def test_a_system_message_keeps_a_valid_place_through_cuts(store):
    t = store.start(format="anthropic", budget=1500)
    t.append(user("Go"))
    for n in range(12):
        t.append(assistant([{"type": "tool_use", "id": f"t{n}", "name": "read", "input": {}}]))
        t.append(user([{"type": "tool_result", "tool_use_id": f"t{n}", "content": prose(150)}]))
        t.append(system(f"{n} files read."))
        standin.check("anthropic", t.request())
    t.append(user("Stop"))
    standin.check("anthropic", t.request())
    assert "[Archived" in flat(t.context())


@pytest.mark.parametrize("content", [{}, {"content": []}])
def test_a_bare_directive_goes_as_it_came(store, content):
    directive = {"role": "system", "output_config": {"effort": "low"}, **content}
    t = holding(store, "anthropic", user("A"), assistant("B"), directive, user("C"), directive)
    assert t.context() == list(t.history())
    standin.check("anthropic", t.request())


def test_a_cache_mark_moves_back_past_what_cannot_take_one(store):
    use = {"type": "tool_use", "id": "a", "name": "price", "input": {}, "caller": {"type": "code_execution_20250825"}}
    answer = user([{"type": "tool_result", "tool_use_id": "a", "content": "7"}])
    t = holding(store, "anthropic", user("Go"), assistant([use]), answer, system("Now.", clear_at="next_user_message"))
    standin.check("anthropic", t.request())
    assert ["cache_control" in flat(message) for message in t.request()["messages"]] == [True, False, False, False]


def test_a_clients_marks_keep_their_lifetime_and_never_become_five(store):
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    messages = [user([{"type": "text", "text": "A"} | hour]), assistant("B"), user("C")]
    messages.append(system("Now.", clear_at="next_user_message"))
    t = holding(store, "anthropic", *messages, system_prompt="Be brief.")
    assert flat(dialect.outgoing({"messages": messages}, t.request())).count('"1h"') == 4
    standin.check("anthropic", dialect.outgoing({"messages": messages} | MARK, t.request()))


def test_a_request_on_a_thread_that_the_server_holds_is_not_managed():
    assert "thread" in dialect.unmanageable({"thread": {"type": "continue", "previous_message_id": "msg_0"}})


def test_a_program_and_a_hosted_shell_go_back_as_they_came(store):
    output = {"type": "function_call_output", "call_id": "c", "output": "7"} | BY_PROGRAM
    done = {"type": "program_output", "id": "po_1", "call_id": "p", "result": "7"}
    t = holding(store, "responses", user("Go"), THOUGHT, PROGRAM, PRICE | BY_PROGRAM, output)
    assert t.context() == list(t.history())
    for item in (done, SHELL, LISTED, said("Seven."), user("More")):
        t.append(item)
    assert t.context() == list(t.history())


def test_nothing_names_a_program_that_has_left(store):
    t = holding(store, "responses", user("Go"), PROGRAM, PRICE | BY_PROGRAM)
    t.append({"type": "function_call_output", "call_id": "c", "output": prose(100)} | BY_PROGRAM)
    t.append({"type": "program_output", "id": "po_1", "call_id": "p", "result": "seven"})
    t.fold(after=1, through=4, note="Priced.")
    standin.check("responses", t.request())
    assert "seven" in flat(t.context())


def test_a_reply_that_loses_its_reasoning_keeps_its_hosted_items(store):
    novel = {"type": "hologram", "id": "ho_1"}
    t = holding(store, "responses", user("Go"), SEALED, novel, THOUGHT, SEARCH, said(prose(3000)), budget=1500)
    assert t.context()[1:3] == [SEALED, novel]
    assert "tides" in flat(t.context())
    assert "ws_1" not in flat(t.context())


@pytest.mark.parametrize(
    ("format", "change"),
    [
        ("anthropic", system([{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "deploy"}}])),
        ("anthropic", assistant([{"type": "compaction", "content": "So far."}])),
        ("responses", {"type": "configuration_update", "reasoning": {"effort": "high"}}),
        ("responses", SEALED),
        ("responses", SEALED | {"encrypted_content": "QUJD" * 450}),
    ],
)
def test_what_holds_from_there_on_outlasts_cuts(store, format, change):
    t = holding(store, format, user("Go"), change, budget=2000)
    for n in range(14):
        t.append(assistant(prose(120, n)))
        t.append(user(prose(60, n)))
    assert "[Archived" in flat(t.context())
    [block] = change.get("content") or [change]
    assert flat(block) in flat(t.context())
    standin.check(format, t.request())


def test_a_strangers_hosted_call_keeps_the_reasoning_that_it_needs(store):
    history = [user("Go"), THOUGHT, SEARCH, said("High at noon."), user("More")]
    run = Mirror(forest_of(store), "proxy").follow(Client(), Setup(format="responses"), history)
    assert Turn(run).request()["input"] == history


def test_deepseek_gets_its_reasoning_back_or_a_blank(store):
    reply = calling("a") | {"reasoning_content": prose(500)}
    t = holding(store, "chat", user("Go"), reply, result("a", prose(3000)), budget=1500)
    assert prose(500) not in flat(t.context())
    standin.check("chat", t.request() | {"model": "deepseek-v4"})

    thought = {"type": "reasoning", "id": "0b1c", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    t = holding(store, "responses", user("Go"), thought, PRICE | {"id": "9a8b"})
    assert t.context()[:3] == list(t.history())
    thought["content"][0]["text"] = prose(3000)
    t = holding(store, "responses", user("Go"), thought, PRICE, budget=1500)
    standin.check("responses", t.request() | {"model": "deepseek-v4"})


def test_a_field_that_only_a_reply_may_have_is_stored_and_not_sent(store):
    t = holding(store, "chat", user("Hi"), assistant("Hello") | {"channel": "analysis"}, user("More"))
    standin.check("chat", t.request())
    assert "analysis" in flat(list(t.history()))


@pytest.mark.parametrize("model", ["openai/mistral-small", "google/gemini-3"])
def test_a_branch_can_move_to_mistral_or_gemini(store, model):
    id = "tool_update_todo_list_" + "a" * 20 if "gemini" in model else "a"
    signed = {"reasoning_details": [{"type": "reasoning.encrypted", "format": "google-gemini-v1", "id": id}]}
    t = holding(store, "chat", user("Go"), calling(id) | signed, result(id, "ok"))
    with standin.StandIn() as server:
        agent = timeslip.Agent(model=model, base_url=server.url, store=store)
        assert agent.run_sync("Stop", parent_id=t.head).text == "ok"


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("anthropic", {"messages": [user("A"), system("S"), user("B")]}),
        ("anthropic", {"messages": [user("A"), assistant("B"), system("S")]}),
        (
            "anthropic",
            {"messages": [user("A"), system([{"type": "text", "text": "S"} | MARK], clear_at="next_user_message")]},
        ),
        ("chat", {"messages": [user("A"), assistant("B") | {"channel": "final"}]}),
        ("chat", {"model": "mistral", "messages": [user("A"), calling("a"), result("a", "x"), user("B")]}),
        ("chat", {"model": "deepseek", "messages": [user("A"), calling("a"), result("a", "x")]}),
        ("responses", {"input": [user("A"), {"type": "program_output", "call_id": "p"}]}),
    ],
)
def test_the_stand_in_knows_these_rules(format, body):
    with pytest.raises(standin.Violation):
        standin.check(format, body)
