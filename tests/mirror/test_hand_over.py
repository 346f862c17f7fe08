"""A new conversation that goes on from another: a hand-over, and a client's own fork."""

import pytest
from click.testing import CliRunner
from samples import flat, prose
from sdk_clients import PROTOCOLS, Client
from standin import Say

from timeslip.api.store import forest_of
from timeslip.archive import whole_store
from timeslip.archive.scopes import recalled_from
from timeslip.cli.servers import run
from timeslip.core.entries import new_id
from timeslip.errors import NotFound
from timeslip.mirror.going_on import HandOver
from timeslip.reports.spend import spent
from timeslip.upkeep import checking, erasure, redaction
from timeslip.upkeep.secret import Secret

SECRET = "sk-live-4f9a8b7c6d5e"
FILE = f"def weigh_crate(crate):\n    return crate.net_mass\n{SECRET}"
PLAN = f"First rename the scale. {prose(80)}"


def session(p, name, protocol="anthropic", **options):
    return Client(protocol, p.url, **{"headers": {"session-id": name}, "read": lambda path: FILE} | options)


def first_session(proxy, protocol="anthropic"):
    p = proxy(20_000)
    client = session(p, "first", protocol)
    client.say("timeslip: pin Never push.")
    client.history.append({"role": "user", "content": "# AGENTS.md instructions for /work\n\nUse tabs."})
    p.steps += [Say("", [("timeslip_update_table", {"rows": {"owner": "night shift"}})])]
    p.steps += [Say("", [("read", {"path": "scale.py"})]), "It uses weigh_crate."]
    client.say("<system-reminder>\nUse the TodoWrite tool.\n</system-reminder>\nFix the scale.")
    return p, client


def newest(store):
    tree = forest_of(store).tree
    return tree.newest(tree.conversations()[0])


def taking_over(proxy, store):
    return proxy(20_000, policy={"hand_over": HandOver(newest(store).id, new_id())})


@pytest.mark.parametrize(("old", "new"), list(zip(PROTOCOLS, [*PROTOCOLS[1:], PROTOCOLS[0]], strict=True)))
def test_another_client_gets_the_thread_the_files_the_table_and_the_pins_with_a_bill_of_its_own(proxy, store, old, new):
    first_session(proxy, old)
    forest, end = forest_of(store), newest(store)
    p = taking_over(proxy, store)
    session(p, "second", new).say("Go on.")
    sent = flat(p.requests[-1].body)
    for words in ("Never push.", "night shift", "Fix the scale.", "It uses weigh_crate."):
        assert sent.count(words) == 1
    assert ("TodoWrite" in sent, "Use tabs." in sent) == (False, False)
    assert not any(item.calls for item in forest.point(newest(store)).view.shown)
    assert forest.tree.newest(end.conversation) == end
    bill = spent(forest, [newest(store).conversation])
    assert (bill.requests, bill.usage_without.input_tokens < bill.usage.input_tokens) == (1, True)
    assert checking.check(forest).problems == []


def test_an_approved_plan_and_the_working_set_are_handed_over_without_their_calls(proxy, store):
    p = proxy(20_000)
    client = session(p, "first", read=lambda **_: "def weigh_crate(crate):\n    return crate.net_mass")
    p.steps += [Say("", [("read", {"path": "scale.py"})]), "Read."]
    client.say("Plan it.")
    call = {"type": "tool_use", "id": "t1", "name": "ExitPlanMode", "input": {"plan": PLAN}}
    client.history += [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": [call]}]
    client.say([{"type": "tool_result", "tool_use_id": "t1", "content": "Approved."}])
    p = taking_over(proxy, store)
    session(p, "second", "responses").say("Go on.")
    sent = p.requests[-1].body["input"]
    assert (flat(sent).count(PLAN), "crate.net_mass" in flat(sent), "function_call" in flat(sent)) == (1, True, False)


def test_only_the_first_turn_of_a_person_takes_over(proxy, store):
    first_session(proxy)
    p = taking_over(proxy, store)
    session(p, "side", read=None).say("quota")
    session(p, "", headers={"session-id": "a", "x-openai-subagent": "review"}).say("Review.")
    session(p, "second").say("Go on.")
    session(p, "third").say("Something else.")
    assert ["night shift" in flat(request.body) for request in p.requests] == [False, False, True, False]


def test_an_undo_stops_at_the_hand_over(proxy, store):
    first_session(proxy)
    p = taking_over(proxy, store)
    client = session(p, "second")
    for prompt in ("Break it.", "timeslip: undo 5", "Go on."):
        client.say(prompt)
    sent = flat(p.requests[-1].body)
    assert ("Break it." in sent, "Fix the scale." in sent, "TodoWrite" in sent) == (False, True, False)


def test_what_was_handed_over_outlasts_its_source_and_can_be_redacted(proxy, store):
    first_session(proxy)
    forest, source = forest_of(store), newest(store).conversation
    p = taking_over(proxy, store)
    client = session(p, "second")
    client.say("Go on.")
    assert recalled_from(forest, [source]) == [newest(store).conversation]
    erasure.delete(forest, [source])
    assert len(redaction.redact(forest, Secret(SECRET)).conversations) == 1
    p.steps += [Say("", [("timeslip_recall", {"query": "TodoWrite"})])]
    client.say("What were you told?")
    assert "Use the TodoWrite tool" in flat(p.requests[-1].body["messages"][-1])
    assert not any(SECRET in entry.text for entry in forest.tree.everything(newest(store).conversation))
    assert checking.check(forest).problems == []


def test_a_project_with_no_session_has_nothing_to_hand_over():
    result = CliRunner().invoke(run, ["--store", ":memory:", "--from", "last", "--", "true"])
    assert isinstance(result.exception, NotFound)
    assert "this project has no session" in str(result.exception)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_fork_sends_what_its_parent_would_have_and_then_goes_its_own_way(proxy, store, protocol):
    p, parent = first_session(proxy, protocol)
    fork = session(p, "fork", protocol)
    fork.history = list(parent.history)
    for client in (fork, parent):
        client.say("Go on.")
    assert p.requests[-1].body == p.requests[-2].body
    fork.say("timeslip: pin Only here.")
    parent.say("Well?")
    assert "Only here." not in flat(p.requests[-1].body)
    assert checking.check(forest_of(store)).problems == []


@pytest.mark.parametrize(
    "other", [{"key": "sk-second"}, {"headers": None}, {"headers": {"x-timeslip-conversation": "fork"}}, {}]
)
def test_another_owner_another_kind_of_chat_or_an_edited_history_is_no_fork(proxy, other):
    p, parent = first_session(proxy)
    stranger = session(p, "fork", **other)
    stranger.history = list(parent.history)
    if not other:
        stranger.history[3] = {"role": "user", "content": "Fix the scales."}
    stranger.say("Go on.")
    assert "night shift" not in flat(p.requests[-1].body)


@pytest.mark.parametrize("how", ["hand-over", "fork"])
def test_a_copy_has_no_undone_prompt_and_a_search_lists_what_it_shares_once(proxy, store, how):
    p, first = first_session(proxy)
    p.steps += [Say("A walrus.", thinking="Perhaps a narwhal.")]
    for prompt in ("Guess.", "Try the zebra.", "timeslip: undo"):
        first.say(prompt)
    forest, source = forest_of(store), newest(store).conversation
    if how == "hand-over":
        p = taking_over(proxy, store)
    second = session(p, "second")
    if how == "fork":
        second.history = list(first.history)
    p.steps += [Say("", [("timeslip_recall", {"query": "Try Perhaps"})])]
    second.say("Go on.")
    sent = flat(p.requests[-1].body)
    assert ("A walrus." in sent, "zebra" in sent, "narwhal" in sent) == (True, False, how == "fork")
    assert [len(whole_store.search(forest, word, 10)) for word in ("walrus", "zebra", "narwhal")] == [1, 0, 0]
    erasure.delete(forest, [source])
    assert "taken back: 1" in second.say("timeslip: undo")
    assert checking.check(forest).problems == []
