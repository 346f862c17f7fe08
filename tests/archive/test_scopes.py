"""Searching and recalling across conversations."""

import json
import random
import re
import subprocess
import sys

import httpx2
import pytest
from standin import Say

import timeslip
from timeslip import Agent, InvalidInput
from timeslip.api.store import forest_of
from timeslip.archive import scopes
from timeslip.reports import outline
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.head import Head
from timeslip.transcripts import tree
from timeslip.transcripts.importing import import_file
from timeslip.turn import recall

FACT = re.compile(r"fact\d+x")


def recalling(request):
    """A prompt that is JSON holds the arguments of a call to recall, whose result is then the answer."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return "Read."
    return call("recall", **json.loads(last["content"])) if last["content"].startswith("{") else "Noted."


def agent_on(store):
    return Agent(name="a", model=ScriptedModel(recalling), store=store)


def recalled(agent, arguments, **where):
    agent.run_sync(json.dumps(arguments), **where)
    return agent.model.requests[-1]["messages"][-1]["content"]


def cli(store, *words, **options):
    command = [sys.executable, "-m", "timeslip", words[0], "--store", str(store), *words[1:]]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize("seed", range(4))
def test_a_users_scope_reaches_just_the_live_branches_of_its_other_conversations(store, seed):
    chance, agent, chats = random.Random(seed), agent_on(store), []
    for step in range(18):
        if len(chats) < 5:
            chats.append({"scope": ["ann", "ann", "ann", "bob", None][step], "name": chance.choice([None, f"n{step}"])})
            chats[-1]["runs"] = []
        chat = chats[-1] if step < 5 else chance.choice(chats)
        runs = chat["runs"]
        where = {"timeline": chat["name"]} if chat["name"] else {"parent_id": runs[-1][0] if runs else None}
        if len(runs) > 1 and chance.random() < 0.6:
            del runs[chance.randrange(1, len(runs)) :]
            agent.rewind(runs[-1][0], **where)
        else:
            runs.append((agent.run_sync(f"walrus fact{step}x", scope=chat["scope"], **where).run_id, f"fact{step}x"))
    forest = forest_of(store)
    for chat in chats:
        others = [other for other in chats if other is not chat and chat["scope"] and other["scope"] == chat["scope"]]
        with forest.transaction(keep=False):  # so that asking moves no live branch
            head = Head(forest, forest.point(forest.tree.get(chat["runs"][-1][0])))
            found = {fact for step in range(18) for fact in FACT.findall(recall.answer(head, query=f"fact{step}x"))}
        assert found == {fact for other in others for _, fact in other["runs"]}


@pytest.mark.parametrize("seed", range(3))
def test_a_project_reaches_no_other_project_tenant_sibling_or_undone_prompt(proxy, seed):
    chance = random.Random(seed)
    doors = {name: proxy(30_000, policy=remembering(name)) for name in ("/one", "/two")}
    places = [("/one", None), ("/one", None), ("/one", "eve"), ("/one", "eve"), ("/two", None)]
    chats = [Chat(doors[project], f"chat{n}", user) for n, (project, user) in enumerate(places)]
    facts = {chat: [] for chat in chats}
    for step, chat in enumerate(chats + chance.choices(chats, k=14)):
        move = chance.choice(["say", "edit", "undo"]) if len(facts[chat]) > 1 else "say"
        if move == "undo":
            chat.say("timeslip: undo")
            facts[chat].pop()
            continue
        if move == "edit":
            del chat.history[facts[chat].pop()[1] :]
        facts[chat].append((f"fact{step}x", len(chat.history)))
        chat.say(f"walrus fact{step}x")
    for chat, place in zip(chats, places, strict=True):
        others = [other for other, its in zip(chats, places, strict=True) if its == place and other is not chat]
        assert set(FACT.findall(chat.recall("walrus"))) == {fact for other in others for fact, _ in facts[other]}


def remembering(folder, remembers=True):
    return {"single_user": True, "project": scopes.project_of(folder), "remembers": remembers}


class Chat:
    def __init__(self, door, name, user=None, **headers):
        self.door, self.history = door, []
        self.headers = {"authorization": "Bearer fake", "x-timeslip-conversation": name} | headers
        if user:
            self.headers["x-timeslip-user"] = user

    def say(self, prompt):
        self.history.append({"role": "user", "content": prompt})
        body = {"model": "m", "messages": self.history}
        reply = httpx2.post(f"{self.door.url}/v1/chat/completions", json=body, headers=self.headers)
        self.history.append(reply.raise_for_status().json()["choices"][0]["message"])

    def recall(self, query):
        self.door.steps.append(Say(calls=[("timeslip_recall", {"query": query})]))
        self.say("Look it up.")
        return self.door.requests[-1].body["messages"][-1]["content"]


def test_a_project_is_reached_only_when_asked_from_within_it_and_never_in_a_sub_agent(proxy):
    plain, one, two = (proxy(30_000, policy=remembering(*how)) for how in [("/one", False), ["/one"], ["/two"]])
    Chat(plain, "first").say("walrus fact1x")
    Chat(two, "far").say("walrus fact2x")
    Chat(plain, "helper", **{"x-openai-subagent": "review"}).say("walrus fact3x")
    chat = Chat(plain, "second")
    assert FACT.findall(chat.recall("walrus")) == []
    chat.door = two
    assert FACT.findall(chat.recall("walrus")) == []
    chat.door = one
    assert FACT.findall(chat.recall("walrus")) == ["fact1x"]


def test_a_hit_says_which_session_and_when_and_only_its_scope_can_open_it(store):
    agent = agent_on(store)
    agent.run_sync("The walrus is called Wally.", scope="ann", parent_id=None)
    found = recalled(agent, {"query": "walrus"}, scope="ann", parent_id=None)
    [session] = re.findall(r"\[session (\w{8})\] \[message 1, user, \d{4}-.*\]\nThe walrus", found)
    assert "Wally" in recalled(agent, {"session": session, "message": 1}, scope="ann", parent_id=None)
    assert "no other session" in recalled(agent, {"session": session, "message": 1}, scope="bob", parent_id=None)


def test_a_call_with_another_scope_starts_afresh_or_is_refused(store):
    agent = agent_on(store)
    first = agent.run_sync("One.", scope="ann")
    assert agent.run_sync("Two.", scope="ann").parent_run_id == first.run_id
    assert agent.run_sync("Three.", scope="bob").parent_run_id is None
    assert agent.run_sync("Four.").parent_run_id is None
    with pytest.raises(InvalidInput, match="did not start with this scope"):
        agent.run_sync("Five.", scope="bob", parent_id=first.run_id)
    with pytest.raises(InvalidInput, match="not blank"):
        agent.run_sync("Six.", scope="")


def test_redact_reaches_what_was_recalled_and_delete_names_who_has_it(tmp_path):
    path, secret = tmp_path / "s.db", "hunter2-9f8e7d6c5b4a"
    with timeslip.open(path) as store:
        agent = agent_on(store)
        source = agent.run_sync(f"The walrus password is {secret}", scope="ann", parent_id=None)
        assert secret in recalled(agent, {"query": "walrus"}, scope="ann", timeline="reader")
        agent.run_sync("Hello.", scope="ann", timeline="bystander")
        cli(path, "redact", secret, "--yes")
        _, named = cli(path, "delete", source.run_id, "--yes").split("These recalled")
        assert "reader" in named
        assert "bystander" not in named
        agent.run_sync("Go on.", scope="ann", timeline="reader")
    sent = json.dumps(agent.model.requests[-1])
    assert "The walrus password is" in sent
    assert secret not in sent


def test_search_keeps_to_the_work_tree_that_a_log_names_and_to_an_age(tmp_path):
    path, here = tmp_path / "s.db", tmp_path / "here"
    (here / ".git").mkdir(parents=True)
    (here / "src").mkdir()
    for n, (folder, year) in enumerate([(here / "src", 2001), (here, 2999), (tmp_path, 2999)]):
        record = {"type": "user", "uuid": f"u{n}", "parentUuid": None, "sessionId": f"s{n}", "cwd": str(folder)}
        record |= {"timestamp": f"{year}-01-02T00:00:00Z", "message": {"role": "user", "content": f"walrus fact{n}x"}}
        (tmp_path / f"{n}.jsonl").write_text(json.dumps(record))
    cli(path, "import", *map(str, tmp_path.glob("*.jsonl")))
    assert FACT.findall(cli(path, "search", "walrus", "fact0x", cwd=here)) == ["fact0x", "fact1x"]
    assert sorted(FACT.findall(cli(path, "search", "walrus", "--all", "--since", "7d"))) == ["fact1x", "fact2x"]


def test_a_session_is_known_by_its_clients_id_and_titled_by_what_was_typed(proxy, store):
    door = proxy(30_000)
    Chat(door, "my-session").say("<system-reminder>\nRules.\n</system-reminder>\nRepair the rounding.")
    forest = forest_of(store)
    number = forest.find("my-session").conversation
    assert outline.conversation(forest, number).title == "Repair the rounding."
    assert "Repair the rounding." in [node.text for node in outline.outline(forest, number)]


def test_a_status_line_shows_the_session_that_its_client_names(tmp_path):
    with timeslip.open(tmp_path / "s.db") as store:
        store.timeline("mine@0123abcd", budget=11_000)
        store.timeline("other@0123abcd", budget=22_000)
    assert "/11k" in cli(tmp_path / "s.db", "status", "--line", input='{"session_id": "mine"}')
    assert "/22k" in cli(tmp_path / "s.db", "status", "--line", input="")


@pytest.mark.parametrize("where", ["left", "shared"])
def test_a_bookmark_is_not_the_live_branch_until_an_agent_runs_on_it(store, where):
    agent = agent_on(store)
    runs = {"shared": agent.run_sync("walrus fact1x", scope="ann").run_id}
    for name, fact in [("left", "fact2x"), ("live", "fact3x")]:
        runs[name] = agent.run_sync(f"walrus {fact}", scope="ann", parent_id=runs["shared"]).run_id

    def reached():
        head = scopes.live_head(forest_of(store), forest_of(store).find(runs["live"]).conversation)
        return FACT.findall(" ".join(entry.text for entry in forest_of(store).tree.walk(head)))

    store.name(runs[where], "mark")
    assert reached() == ["fact1x", "fact3x"]
    store.name(runs["left"], "mark", move=True)
    assert "fact2x" not in recalled(agent, {"query": "walrus"}, scope="ann", parent_id=None)
    agent.run_sync("Go on.", scope="ann", timeline="mark")
    agent.run_sync("An aside.", scope="ann", parent_id=runs["live"])
    assert reached() == ["fact1x", "fact2x"]


@pytest.mark.parametrize("order", [("ann", None), (None, "ann")])
def test_calls_with_and_without_a_scope_share_no_conversation(store, order):
    agent = agent_on(store)
    agent.run_sync("fact1x", scope=order[0])
    agent.run_sync("fact2x", scope=order[1])
    assert FACT.findall(json.dumps(agent.model.requests[-1])) == ["fact2x"]


def test_a_bookmark_is_still_one_after_an_export_and_an_import(store, tmp_path):
    agent = agent_on(store)
    shared = agent.run_sync("walrus fact1x", scope="ann").run_id
    left, live = (agent.run_sync(fact, scope="ann", parent_id=shared).run_id for fact in ("fact2x", "fact3x"))
    store.name(left, "mark")
    (path := tmp_path / "tree.jsonl").write_text("".join(tree.lines(forest_of(store), forest_of(store).find(live))))
    with timeslip.open(":memory:") as other:
        import_file(forest := forest_of(other), path)
        assert scopes.live_head(forest, forest.find("mark").conversation).id == live
