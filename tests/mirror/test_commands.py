"""Commands typed as a prompt, in any client."""

from functools import partial

import openai
import pytest
from samples import flat, prose
from sdk_clients import PROTOCOLS, Client
from standin import Fail, Say

from timeslip.api.store import forest_of
from timeslip.reports import outline
from timeslip.reports.spend import spent
from timeslip.upkeep.checking import check

every_way = pytest.mark.parametrize(("protocol", "stream"), [(p, s) for p in PROTOCOLS for s in (False, True)])


def sent(p):
    return flat(p.requests[-1].body)


@every_way
def test_a_pin_is_in_every_request_until_it_is_unpinned_and_no_command_is(proxy, store, protocol, stream):
    p = proxy(2_000)
    client = Client(protocol, p.url, stream=stream)
    client.say("Hello.")
    assert "Never push." in client.say("timeslip: pin Never push.")
    assert client.headers["x-timeslip-mode"] == "command"
    assert "timeslip: bottle" in client.say("timeslip: halp")
    assert "2,000" in client.say("timeslip: status")
    assert len(p.requests) == 1
    for turn in range(12):
        client.say(prose(150, turn))
        assert sent(p).count("Never push.") == 1
    assert "Hello." not in sent(p)
    client.say("timeslip: unpin")
    client.say("Well?")
    assert "Never push." not in sent(p)
    everything = flat([request.body for request in p.requests])
    assert not any(words in everything for words in ("timeslip: pin", "halp", "Pinned", "whole of a prompt"))
    assert outline.conversations(forest_of(store), None)[0].branches == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_clients_own_request_keeps_the_pins_and_loses_the_commands(proxy, protocol):
    p = proxy()
    client = Client(protocol, p.url)
    for prompt in ("Hello.", "timeslip: pin Old rule.", "timeslip: unpin", "timeslip: pin Never push."):
        client.say(prompt)
    p.steps += [Fail(400)]
    client.say("Well?")
    assert client.headers["x-timeslip-mode"] == "fallback"
    assert (sent(p).count("Never push."), "timeslip" in sent(p), "Old rule" in sent(p)) == (1, False, False)


def test_a_pin_rewinds_with_the_history_and_outlasts_the_store(proxy):
    p = proxy()
    client = Client("chat", p.url)
    client.say("Hello.")
    client.say("timeslip: pin Never push.")
    stranger = Client("chat", p.url, key="sk-with-no-conversation")
    stranger.history = list(client.history)
    stranger.say("Well?")
    assert (sent(p).count("Never push."), "timeslip: pin" in sent(p)) == (1, False)
    del client.history[2:]
    client.say("Well?")
    assert "Never push." not in sent(p)


def test_only_the_whole_of_a_persons_prompt_is_a_command(proxy):
    p = proxy()
    client = Client("anthropic", p.url, read=lambda path: "timeslip: help")
    p.steps += [Say("timeslip: help", [("read", {"path": "a"})]), "timeslip: help"]
    client.say("Say timeslip: help")
    client.say("timeslip: help me to find the bug")
    Client("anthropic", p.url, headers={"x-claude-code-agent-id": "a"}).say("timeslip: help")
    assert len(p.requests) == 4
    reminder = {"type": "text", "text": "<system-reminder>Use tabs.</system-reminder>"}
    assert "timeslip: pin" in client.say([reminder, {"type": "text", "text": "timeslip: help\n"}])
    client.say("Well?")
    assert "Use tabs." in sent(p)


@every_way
@pytest.mark.parametrize("note", ["", "A is dull."])
def test_fold_replaces_the_work_since_the_previous_prompt(proxy, store, protocol, stream, note):
    p = proxy()
    client = Client(protocol, p.url, stream=stream, read=lambda path: f"inside {prose(300)}")
    assert "no work to fold" in client.say("timeslip: fold")
    p.steps += [Say("", [("read", {"path": "a"})], thinking="Hm."), "Read it.", "A is dull."]
    client.say("Read a.")
    assert "A is dull." in client.say(f"timeslip: fold {note}")
    p.steps.clear()
    client.say("And?")
    assert ("Read a." in sent(p), sent(p).count("A is dull."), "inside" in sent(p)) == (True, 1, False)
    assert store.at(client.headers["x-timeslip-entry"]).recall("inside")
    assert check(forest_of(store)).problems == []


@every_way
def test_only_the_note_in_a_bottle_comes_back(proxy, store, protocol, stream):
    p = proxy(policy={"single_user": True})
    client = Client(protocol, p.url, stream=stream, read=lambda path: "segfault in libfoo")
    client.say("Hello.")
    before = list(client.history)
    assert "no abandoned branch" in client.say("timeslip: bottle")
    p.steps += [Say("", [("read", {"path": "a"})], thinking="Hm."), "It crashed.", Fail(500), "Forcing it crashes."]
    client.say("Force it.")
    client.history = before
    assert "Nothing was changed" in client.say("timeslip: bottle")
    assert "Forcing it crashes." in client.say("timeslip: bottle")
    assert "segfault" in sent(p)
    client.say("Try again.")
    assert (sent(p).count("Forcing it crashes."), "segfault" in sent(p), "Force it" in sent(p)) == (1, False, False)
    assert store.at(client.headers["x-timeslip-entry"]).recall("segfault") == []


def test_a_command_that_the_client_put_in_quotes_is_one(proxy):
    p = proxy()
    assert 'Say "no".' in Client("chat", p.url).say('"timeslip: pin Say \\"no\\"."')
    assert p.requests == []


@every_way
def test_a_request_for_a_title_reaches_the_model_unless_it_quotes_a_command(proxy, protocol, stream):
    p = proxy()
    for prompt, answer in [("timeslip: pin Never push.", "Untitled"), ("Why is timeslip: status slow?", "ok")]:
        client = Client(protocol, p.url, stream=stream)
        assert client.say(f"Generate a title for this conversation:\n{prompt}") == answer
    assert len(p.requests) == 1


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


INTERRUPTED = "[Request interrupted by user]\n"


@pytest.mark.parametrize(
    "before",
    [
        ["Do the thing.", INTERRUPTED],
        ["<command-name>/model</command-name>", "<local-command-stdout>Set.</local-command-stdout>"],
        ["This session is being continued from a previous conversation."],
        ["<command-name>/context</command-name>", "## Context Usage\n"],
    ],
)
def test_a_command_that_the_client_joined_to_an_earlier_turn_is_one(proxy, before):
    p = proxy()
    client = Client("anthropic", p.url)
    client.say("Hello.")
    assert "Pinned" in client.say(blocks(*before, "timeslip: pin Never push."))
    client.say("Well?")
    assert (before[0] in sent(p), "Never push." in sent(p), "timeslip: pin" in sent(p)) == (True, True, False)


def test_a_command_that_was_interrupted_does_not_swallow_the_next_prompt(proxy):
    p = proxy()
    assert Client("anthropic", p.url).say(blocks("timeslip: bottle", INTERRUPTED, "Fix the bug.")) == "ok"
    assert ("Fix the bug." in sent(p), "timeslip: bottle" in sent(p)) == (True, False)


@pytest.mark.parametrize(
    "prompt",
    [
        "<task-notification>Done.</task-notification>timeslip: unpin<task-notification></task-notification>",
        blocks("[read_file for 'a'] Result:", "timeslip: unpin"),
    ],
)
def test_output_that_a_client_sends_as_a_prompt_is_no_command(proxy, prompt):
    p = proxy()
    client = Client("anthropic", p.url)
    client.say("timeslip: pin Never push.")
    assert client.say(prompt) == "ok"
    assert "Never push." in sent(p)


@pytest.mark.parametrize("since", ["timeslip: bottle Once.", "Try again."])
def test_a_branch_is_not_bottled_once_the_user_has_gone_on(proxy, since):
    client = Client("chat", proxy(policy={"single_user": True}).url)
    client.say("Hello.")
    client.say("Force it.")
    del client.history[2:]
    client.say(since)
    assert "no abandoned branch" in client.say("timeslip: bottle Twice.")


def test_a_request_that_passes_through_keeps_the_pins_and_loses_the_commands(proxy):
    p = proxy()
    client = Client("chat", p.url)
    for prompt in ("Hello.", "timeslip: pin Never push.", "timeslip: status"):
        client.say(prompt)
    client.options["n"] = 2
    client.say("Well?")
    assert client.headers["x-timeslip-mode"] == "passed"
    assert ("Never push." in sent(p), "timeslip" in sent(p), "in view" in sent(p)) == (True, False, False)


def test_a_chain_of_stored_responses_is_told_that_it_cannot_carry_commands(proxy):
    p = proxy()
    create = partial(Client("responses", p.url).sdk.responses.create, model="m")
    for first, second in [("timeslip: help", "Hello."), ("Hello.", "timeslip: help")]:
        with pytest.raises(openai.BadRequestError, match="the whole history"):
            create(input=second, previous_response_id=create(input=first).id)
    assert len(p.requests) == 1


def test_text_that_was_unpinned_is_not_counted_as_saved(proxy, store):
    client = Client("chat", proxy().url)
    for prompt in ("Hello.", f"timeslip: pin {prose(2_000)}", "timeslip: unpin", "One.", "Two.", "Three."):
        client.say(prompt)
    forest = forest_of(store)
    spend = spent(forest, [forest.find(client.headers["x-timeslip-entry"]).conversation])
    assert spend.usage_without.input_tokens < spend.usage.input_tokens


@pytest.mark.parametrize(
    ("root", "child"),
    [
        ({"x-claude-code-session-id": "s"}, {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}),
        ({"session-id": "s", "thread-id": "s"}, {"session-id": "s", "thread-id": "a", "x-openai-subagent": "review"}),
        ({"x-session-affinity": "s"}, {"x-session-affinity": "a", "x-parent-session-id": "s"}),
    ],
)
def test_a_pin_and_an_unpin_reach_a_sub_agent_of_the_same_tenant(proxy, root, child):
    p = proxy()
    tools = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]

    def say(headers, history, text, key="sk-one", tools=tools):
        history.append({"role": "user", "content": text})
        with openai.OpenAI(base_url=f"{p.url}/v1", api_key=key, default_headers=headers) as client:
            reply = client.chat.completions.create(model="m", messages=history, tools=tools)
        history.append({"role": "assistant", "content": reply.choices[0].message.content})

    main, task = [], []
    say(root, main, "timeslip: pin Never push.")
    say(root, [], "Name this chat.", tools=openai.NOT_GIVEN)
    for turn in range(12):
        say(child, task, prose(200, turn))
        assert sent(p).count("Never push.") == 1
    say(child, [], "Ship it.", key="sk-other")
    assert "Never push." not in sent(p)
    say(root, main, "timeslip: unpin")
    say(child, task, "Go on.")
    assert "Never push." not in sent(p)
