"""A client that rewrites its history in a known way keeps its conversation."""

from functools import partial

import pytest
from samples import flat, prose, user
from sdk_clients import PROTOCOLS, Client
from standin import Say

from timeslip.api.store import forest_of
from timeslip.core.entries import Setup
from timeslip.formats import fingerprint
from timeslip.mirror import run
from timeslip.mirror.matching import Mirror

NAMED = {"session-id": "s"}


def texts(*words, type="text"):
    return [{"type": type, "text": text} for text in words]


def reminder(words):
    return f"<system-reminder>\n{words}\n</system-reminder>"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_table_outlasts_a_reminder_that_moves_to_the_newest_prompt(proxy, protocol):
    p = proxy()
    client = Client(protocol, p.url, headers=NAMED, read=lambda path: "text")
    p.steps += [Say("", [("timeslip_update_table", {"rows": {"owner": "night shift"}})]), "Noted."]
    for prompt in ("Plan it.", "And refunds?", "And tax?"):
        content = texts(prompt, reminder("Plan mode."), type="input_text" if protocol == "responses" else "text")
        client.say(content)
        content.pop()
    assert "night shift" in flat(p.requests[-1].body)


def test_a_prompt_sent_again_in_another_mode_has_only_that_mode(proxy):
    p = proxy()
    for mode in (["Plan mode."], []):
        Client("chat", p.url, headers=NAMED).say(texts("Do it.", *map(reminder, mode)))
    assert "Plan mode." not in flat(p.requests[-1].body)


def test_pins_outlast_each_of_opencodes_compactions(proxy):
    p = proxy()
    client = Client("anthropic", p.url, headers=NAMED)
    for rule in ("Never push.", "Never merge."):
        client.say(f"timeslip: pin {rule}")
        client.history = [user("What did we do so far?"), {"role": "assistant", "content": f"{len(rule)} things."}]
        client.say("Go on.")
    sent = flat(p.requests[-1].body)
    assert (sent.count("Never push."), sent.count("Never merge."), "12 things." in sent) == (1, 1, True)


@pytest.mark.parametrize("tail", [0, 1])
@pytest.mark.parametrize("undone", [False, True])
def test_opencodes_compaction_goes_on_from_before_what_its_own_undo_took_back(proxy, tail, undone):
    p = proxy()
    client = Client("chat", p.url, headers=NAMED, read=lambda path: "text")
    prompts = ["One.", "Two.", "Three."]
    for prompt in prompts:
        p.steps += [Say("", [("timeslip_update_table", {"rows": {"last": f"row of {prompt}"}})]), "Noted."]
        client.say(prompt)
    if undone:
        del prompts[-1], client.history[-2:]
    quoted = "\n\n".join(f"[User]: {prompt}" for prompt in prompts[: len(prompts) - tail])
    Client("chat", p.url, headers=NAMED).say(f"Here is the conversation so far:\n\n<conversation>\n{quoted}")
    summary = [user("What did we do so far?"), {"role": "assistant", "content": "Counted."}]
    client.history = summary + (client.history[-2:] if tail else [])
    client.say("Go on.")
    sent = flat(p.requests[-1].body)
    assert (f"row of {prompts[-1]}" in sent, "Three." in sent) == (True, not undone)


def test_rules_and_skills_that_a_compacted_history_repeats_are_sent_once(proxy):
    p = proxy()
    client = Client("anthropic", p.url, headers=NAMED)
    rules, skill = reminder("Rules: use R4471."), f"Base directory for this skill: a\n{prose(60)} K9902 {prose(60, 1)}"
    client.say(texts(rules, reminder("Said only once: M1203."), "Fix the bug."))
    client.say(skill)
    client.say("Thanks.")
    client.history = []
    summary = "This session is being continued from a previous conversation."
    client.say(texts(rules, summary, reminder(f"These skills were invoked:\n{skill}"), "Go on."))
    sent = flat(p.requests[-1].body)
    assert [sent.count(words) for words in ("R4471", "K9902", "M1203", "Fix the bug.")] == [1, 1, 1, 1]


def test_a_system_message_after_a_command_leaves_no_empty_reply(proxy):
    p = proxy()
    client = Client("anthropic", p.url)
    client.say("Hello.")
    client.history += [user("timeslip: status"), {"role": "system", "content": "You are Sonnet."}]
    client.go_on()
    client.say("Well?")
    sent = flat(p.requests[-1].body)
    assert ("You are Sonnet." in sent, "[empty]" in sent) == (True, False)


def searched(query):
    search = {"type": "tool_search_call", "execution": "server", "arguments": {"paths": [query]}}
    return [user("Find it."), search, {"role": "assistant", "content": "Found."}, user("Use it.")]


@pytest.mark.parametrize(("released", "query"), [(False, "reworded"), (True, "rate")])
def test_a_hosted_tool_search_does_not_start_a_new_conversation(store, monkeypatch, released, query):
    client, setup = run.Client(name="s"), Setup("responses", None)
    with monkeypatch.context() as patch:
        if released:
            patch.setattr(fingerprint, "roll", partial(fingerprint.roll, searches=True))
        first = Mirror(forest_of(store), "proxy").follow(client, setup, searched("rate"))
    second = Mirror(forest_of(store), "proxy").follow(client, setup, searched(query))
    assert second.head.entry.id == first.head.entry.id
