"""The unmodified SDKs, through the proxy, against the strict stand-in."""

import json

import anthropic
import openai
import pytest
from samples import flat, prose
from sdk_clients import PROTOCOLS, Client
from standin import Fail, Hangup, Say

from timeslip.api.store import forest_of
from timeslip.proxy.relay import HIDDEN_ROUNDS
from timeslip.reports import outline

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
ERRORS = (openai.APIError, anthropic.APIError)


def recall(query, text=""):
    return Say(text, [("timeslip_recall", {"query": query})], thinking="I should look.")


def last_message(request):
    return flat((request.body.get("messages") or request.body["input"])[-1])


def everything(store):
    forest = forest_of(store)
    return [entry for number in forest.tree.conversations() for entry in forest.tree.everything(number)]


@pytest.mark.slow
@every_protocol
@streamed_or_not
def test_a_fact_outlives_ten_budgets_and_a_branch_from_before_it_never_knew(proxy, store, protocol, stream):
    p = proxy(2_000)
    files = {"safe": "The vault code is Q7391-quartz."}
    client = Client(protocol, p.url, stream=stream, read=lambda path: files.get(path) or prose(900, path))
    client.say("Hello.")
    before = list(client.history)
    p.steps += [Say("", [("read", {"path": "safe"})], thinking="First.")]
    p.steps += [Say("", [("timeslip_update_table", {"rows": {"keeper": "Ilse"}})], thinking="Noted."), "Saved."]
    client.say("Look in the safe.")
    for turn in range(20):
        p.steps += [Say("Reading.", [("read", {"path": f"f{turn}"})], thinking="Next."), Say("Done.", thinking="Hm.")]
        assert client.say(f"Read file {turn}.") == "Done."
    assert len(flat(list(store.at(client.headers["x-timeslip-entry"]).history()))) > 10 * 2_000 * 5
    assert "Q7391" not in flat(p.requests[-1].body)
    assert "Ilse" in flat(p.requests[-1].body)

    p.steps += [recall("vault code"), "It is Q7391."]
    assert client.say("What is the code?") == "It is Q7391."
    assert "Q7391-quartz" in last_message(p.requests[-1])
    assert "timeslip_" not in str(client.history) + str(client.last)

    client.history = before
    p.steps += [recall("vault code"), "No idea."]
    client.say("What is the code?")
    assert "Q7391" not in flat(p.requests[-1].body)
    assert "Ilse" not in flat(p.requests[-1].body)
    assert max(request.input_tokens for request in p.requests) <= 2_000
    [conversation] = outline.conversations(forest_of(store), None)
    assert conversation.branches == 2


@every_protocol
@streamed_or_not
def test_a_fold_beside_the_clients_own_call_is_applied_when_its_result_comes(proxy, store, protocol, stream):
    p = proxy(8_000)
    client = Client(protocol, p.url, stream=stream, read=lambda path: f"inside-{path} {prose(600)}")
    if protocol == "anthropic":
        client.options |= {"thinking": {"type": "enabled", "budget_tokens": 1_024}, "max_tokens": 2_000}
    fold = ("timeslip_fold", {"note": "A is dull."})
    p.steps += [
        Say("", [("read", {"path": "a"})], thinking="First."),
        Say("Next.", [fold, ("read", {"path": "b"})], thinking="So."),
        "Bye.",
    ]
    assert client.say("Read both.") == "Bye."
    sent = flat(p.requests[-1].body)
    assert "A is dull." in sent
    assert "inside-b" in sent
    assert "inside-a" not in sent
    assert "timeslip_" not in str(client.history)
    assert store.at(client.headers["x-timeslip-entry"]).recall("inside-a")


@every_protocol
def test_text_from_hidden_rounds_is_one_well_formed_stream_and_is_recognised_later(proxy, store, protocol):
    p = proxy()
    client = Client(protocol, p.url, stream=True)
    p.steps += [recall("a", "First."), recall("b", "Second."), Say("Third.", thinking="Enough.")]
    assert client.say("Go.").split("\n\n") in (["First.", "Second.", "Third."], ["First.Second.Third."])
    assert "timeslip_" not in str(client.events)
    if protocol == "chat":
        assert client.last.choices[0].message.role == "assistant"
        assert [c.choices[0].finish_reason for c in client.events if c.choices[0].finish_reason] == ["stop"]
        assert len({chunk.id for chunk in client.events}) == 1
    elif protocol == "anthropic":
        assert [event.type for event in client.events].count("message_start") == 1
        assert [event.index for event in client.events if event.type == "content_block_start"] == list(range(6))
        assert client.last.usage.input_tokens == p.requests[-1].input_tokens
    else:
        assert [event.sequence_number for event in client.events] == list(range(len(client.events)))
        assert [event.item.id for event in client.events if event.type.endswith("item.done")] == [
            item.id for item in client.last.output
        ]
        assert client.events[0].response.id == client.last.id
    client.say("And?")
    assert flat(p.requests[-1].body).count("Second.") == 1
    assert outline.conversations(forest_of(store), None)[0].branches == 1


@every_protocol
@streamed_or_not
def test_a_retry_duplicates_nothing(proxy, store, protocol, stream):
    p = proxy()
    client = Client(protocol, p.url, stream=stream)
    p.steps += [Fail(503, "Overloaded, friend."), "Same.", "Same."]
    with pytest.raises(ERRORS, match="Overloaded, friend") as refused:
        client.say("Only once.")
    assert refused.value.status_code == 503
    client.go_on()
    del client.history[1:]
    client.go_on()
    assert [entry.text for entry in everything(store) if entry.text] == ["Only once.", "Same."]
    assert outline.conversations(forest_of(store), None)[0].branches == 1
    assert outline.request_at(forest_of(store), forest_of(store).find(client.headers["x-timeslip-entry"])).exact


@every_protocol
@streamed_or_not
@pytest.mark.parametrize(
    "failure", [Fail(500, "Broken.", mid_stream=True), Fail(429, "Slow down."), Hangup()], ids=repr
)
def test_a_failure_after_a_hidden_round_is_a_failure_and_no_finished_turn(proxy, store, protocol, stream, failure):
    p = proxy()
    client = Client(protocol, p.url, stream=stream)
    p.steps += [recall("x", "Looking."), failure]
    with pytest.raises((*ERRORS, RuntimeError)):  # the latter is the Responses SDK's word for `response.failed`
        client.say("Hi.")
    assert forest_of(store).find(client.headers["x-timeslip-entry"]).body.stop == "error"
    assert client.go_on() == "ok"
    assert "Looking." not in flat(p.requests[-1].body)


@every_protocol
def test_hidden_rounds_are_capped(proxy, protocol):
    p = proxy(20_000)
    client = Client(protocol, p.url, read=str)
    p.steps += [recall("x")] * HIDDEN_ROUNDS + ["Fine."]
    assert client.say("Hi.") == "Fine."
    assert ["timeslip_" in flat(request.body["tools"]) for request in p.requests[-2:]] == [True, False]
    p.steps += [recall("x")] * (HIDDEN_ROUNDS + 1)
    with pytest.raises(ERRORS, match="gave no answer"):
        client.say("Again.")
    assert client.go_on() == "ok"
    assert "timeslip_" in flat(p.requests[-1].body["tools"])


_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
STRUCTURED = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": _SCHEMA}}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": _SCHEMA}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "n", "schema": _SCHEMA}}},
}
FORCED = {
    "chat": {"type": "function", "function": {"name": "read"}},
    "anthropic": {"type": "tool", "name": "read"},
    "responses": {"type": "function", "name": "read"},
}


@every_protocol
@streamed_or_not
def test_structured_output_and_a_forced_tool_keep_working(proxy, protocol, stream):
    p = proxy()
    client = Client(protocol, p.url, stream=stream, read=lambda path: "text")
    client.options |= STRUCTURED[protocol]
    p.steps += [recall("x", "Let me look."), '{"n": 1}']
    assert json.loads(client.say("How many?")) == {"n": 1}
    assert STRUCTURED[protocol].items() <= p.requests[-1].body.items()
    client.options["tool_choice"] = FORCED[protocol]
    p.steps += [Say("", [("read", {"path": "a"})])]
    client.say("Read.")
    assert p.requests[-2].body["tool_choice"] == FORCED[protocol]
    assert "Let me look." in flat(p.requests[-1].body)


@every_protocol
def test_a_request_that_cannot_fit_gets_the_providers_overflow_error(proxy, store, protocol):
    p = proxy(1_000)
    with pytest.raises(ERRORS, match=r"system text [\d,]+, tool definitions \d+") as refused:
        Client(protocol, p.url, system=prose(2_000)).say("Hi.")
    assert refused.value.status_code == 400
    assert ("prompt is too long" if protocol == "anthropic" else "context_length_exceeded") in flat(refused.value.body)
    assert p.requests == everything(store) == []


@every_protocol
def test_the_providers_own_overflow_causes_one_eviction_and_one_retry(proxy, protocol):
    p = proxy(50_000, window=4_000)
    client = Client(protocol, p.url)
    for turn in range(12):
        assert client.say(prose(300, turn)) == "ok"
    assert 400 in [request.status for request in p.requests]


@every_protocol
def test_a_conversation_can_join_midway_and_a_client_can_edit_a_reply(proxy, protocol):
    p = proxy()
    direct = Client(protocol, p.provider.url, read=lambda path: "text")
    p.steps += [Say("", [("read", {"path": "a"})], thinking="Signed elsewhere."), Say("Read it.", thinking="Again.")]
    direct.say("Hello.")
    client = Client(protocol, p.url, read=direct.read)
    client.history = direct.history
    p.steps += [recall("x", "Looking."), Say("Found.", thinking="Yes.")]
    client.say("More.")
    client.history = json.loads(json.dumps(client.history, default=lambda o: o.to_dict()).replace("Found.", "Lost."))
    assert client.say("Really?") == "ok"
    assert "Lost." in flat(p.requests[-1].body)
    assert "Found." not in flat(p.requests[-1].body)


def test_moving_cache_marks_and_a_changing_billing_block_do_not_hide_a_conversation(proxy, store):
    p = proxy(8_000)
    client, mark = Client("anthropic", p.url), {"type": "ephemeral"}
    for turn in range(25):
        billing = {"type": "text", "text": f"x-anthropic-billing-header: cch={turn}"}
        client.system = [billing, {"type": "text", "text": "Be brief.", "cache_control": mark}]
        client.say([{"cache_control": mark, "text": f"Turn {turn}.", "type": "text"}])
        client.history[-2]["content"] = f"Turn {turn}."
        assert p.requests[-1].body["system"][0] == billing
    [conversation] = outline.conversations(forest_of(store), None)
    assert (conversation.messages, conversation.branches) == (50, 1)
    assert sum(node.kind == "setup" for node in outline.outline(forest_of(store), 1)) == 1


@pytest.mark.parametrize(("asked", "marks"), [({}, 0), ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 4)])
def test_cache_marks_are_placed_only_for_a_client_that_caches(proxy, asked, marks):
    p = proxy()
    client = Client("anthropic", p.url)
    client.options["extra_body"] = asked
    client.say("One.")
    client.say("Two.")
    assert flat(p.requests[-1].body).count("cache_control") == flat(p.requests[-1].body).count('"1h"') == marks


@pytest.mark.parametrize(
    "header", ["x-timeslip-conversation", "x-claude-code-session-id", "session_id", "session-id", "x-session-affinity"]
)
def test_system_text_may_change_only_in_a_named_conversation(proxy, store, header):
    p = proxy()
    for headers, kept in ((None, False), ({header: "mine"}, True)):
        client = Client("chat", p.url, headers=headers, system="You serve customer 41.")
        p.steps += [Say("", [("timeslip_update_table", {"rows": {"k": "hidden-value"}})]), "Hello."]
        client.say("Hi.")
        client.system = "You serve customer 42."
        client.say("Still there?")
        assert ("hidden-value" in flat(p.requests[-1].body)) == kept
        assert p.requests[-1].body["messages"][0] == {"role": "system", "content": "You serve customer 42."}
    [(name, head)] = forest_of(store).tree.names(forest_of(store).tree.conversations()[0]).items()
    assert (name.split("@")[0], head) == ("mine", client.headers["x-timeslip-entry"])


@every_protocol
@pytest.mark.parametrize("other", ["key", "x-timeslip-user", "Ocp-Apim-Subscription-Key"])
def test_tenants_with_the_same_words_and_the_same_name_share_nothing(proxy, store, protocol, other):
    p, named = proxy(), {"x-timeslip-conversation": "main"}
    first = Client(protocol, p.url, headers=named)
    p.steps += [Say("", [("timeslip_update_table", {"rows": {"k": "private-value"}})]), "Hello."]
    first.say("Hi.")
    headers = named | ({} if other == "key" else {other: "bob"})
    second = Client(protocol, p.url, key="sk-second" if other == "key" else "sk-first", headers=headers)
    second.history = list(first.history)
    p.steps += [Say("", [("timeslip_recall", {"row": "k"}), ("timeslip_recall", {"message": 2})])]
    second.say("Tell me.")
    assert "private-value" not in flat(p.requests[-1].body)
    assert not any(name.startswith("x-timeslip") for name in p.requests[-1].headers)
    assert len(outline.conversations(forest_of(store), None)) == 2


@every_protocol
@streamed_or_not
def test_record_only_stores_every_turn_and_changes_no_request(proxy, store, protocol, stream):
    p = proxy(record_only=True)
    for url in (p.provider.url, p.url):
        client = Client(protocol, url, stream=stream, read=lambda path: prose(5_000))
        client.history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
        p.steps += [Say("", [("read", {"path": "a"})], thinking="Hm."), "Long."]
        client.say("Read.")
    assert p.requests[0].body == p.requests[2].body
    assert p.requests[1].input_tokens == p.requests[3].input_tokens
    assert client.headers["x-timeslip-mode"] == "recorded"
    history = flat(list(store.at(client.headers["x-timeslip-entry"]).history()))
    assert (history.count(prose(5_000)), history.count("Long."), history.count("Hello.")) == (1, 1, 1)


def test_geminis_rules_hold_in_mixed_rounds(proxy):
    p = proxy(gemini=True)
    client, read = Client("chat", p.url, read=lambda path: prose(100)), ("read", {"path": "a"})
    client.model = "gemini-3-pro"
    p.steps += [Say("", [read, ("timeslip_recall", {"query": "x"})], thinking="Hm.")]
    p.steps += [Say("", [("timeslip_fold", {"note": "Dull."}), read], thinking="Hm."), "Done."]
    assert client.say("Go.") == "Done."


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
def test_an_empty_reply_keeps_the_rounds_before_it(proxy, protocol):
    p = proxy()
    client = Client(protocol, p.url)
    p.steps += [Say("", [("timeslip_update_table", {"rows": {"keeper": "Ilse"}})]), Say("")]
    client.say("Note it.")
    client.say("Well?")
    assert "Ilse" in flat(p.requests[-1].body)


def test_retries_get_through_a_window_that_one_eviction_does_not_reach(proxy):
    p = proxy(32_000, window=3_000)
    client = Client("chat", p.url)
    client.history = [{"role": role, "content": prose(300, n)} for n in range(16) for role in ("user", "assistant")]
    with pytest.raises(ERRORS, match="maximum context length"):
        client.say("And?")
    assert client.go_on() == "ok"


def test_claude_codes_environment_stays_and_its_tidied_calls_are_recognised(proxy, store):
    p = proxy(2_500)
    client = Client("anthropic", p.url, headers={"x-claude-code-session-id": "s"}, read=lambda path: prose(300, path))
    client.history = [{"role": "user", "content": "Work."}, {"role": "system", "content": "# Environment"}]
    for turn in range(8):
        p.steps += [recall("x", "One."), Say("Two.", [("read", {"path": str(turn)})], thinking="Hm."), "Done."]
        client.go_on()
        call = client.history[-3]["content"][-1].to_dict()  # and, as litellm does, the texts become one
        client.history[-3]["content"] = [{"type": "text", "text": "One.Two."}, call | {"input": {"tidied": True}}]
        client.history.append({"role": "user", "content": "Again."})
    assert "Archived" in flat(p.requests[-1].body)
    assert "# Environment" in flat(p.requests[-1].body)
    assert outline.conversations(forest_of(store), None)[0].branches == 1


def test_without_memory_tools_the_budget_still_holds(proxy):
    p = proxy(1_000, memory_tools=False)
    client = Client("chat", p.url)
    for turn in range(10):
        client.say(prose(200, turn))
    assert all("tools" not in request.body and request.input_tokens <= 1_000 for request in p.requests)


@every_protocol
@pytest.mark.parametrize("opening", [[], [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "4"}]])
def test_chats_that_open_alike_are_separate_conversations(proxy, store, protocol, opening):
    p = proxy()
    clients = {name: Client(protocol, p.url) for name in ("Ann", "Bob", "Cyd")}
    for name, client in clients.items():
        client.history += opening
        p.steps.append(f"Hello, {name}.")
        client.say(f"Hi {name}" if opening else "Hi")
    for name, client in clients.items():
        client.say(f"I am {name}.")
    store.delete(clients.pop("Bob").headers["x-timeslip-entry"])
    assert [one.branches for one in outline.conversations(forest_of(store), None)] == [1, 1]
    for name, client in clients.items():
        assert store.at(client.headers["x-timeslip-entry"]).recall(name)


def test_a_chat_that_gets_the_reply_that_an_older_one_got_does_not_join_it(proxy, store):
    p = proxy()
    for name in ("Ann", "Bob"):
        client = Client("chat", p.url)
        client.say("Hi")
        client.say(f"I am {name}.")
    assert [(one.branches, one.messages) for one in outline.conversations(forest_of(store), None)] == [(1, 4)] * 2


def test_delete_refuses_a_chat_that_cannot_be_told_from_another(proxy, store):
    p = proxy()
    ann, bob = Client("chat", p.url), Client("chat", p.url)
    for client, prompt in ((ann, "Hi"), (bob, "Hi"), (ann, "I am Ann."), (bob, "I am Bob.")):
        client.say(prompt)
    [conversation] = outline.conversations(forest_of(store), None)
    with pytest.raises(ValueError, match=f"several chats.*delete {conversation.id}"):
        store.delete(ann.headers["x-timeslip-entry"])
    assert store.at(bob.headers["x-timeslip-entry"]).recall("Bob")
    store.delete(conversation.id)
    assert everything(store) == []
