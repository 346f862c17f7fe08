"""`timeslip: undo` and `timeslip: restore`."""

import re
import shlex
import subprocess
import sys

import openai
import pytest
from samples import assistant, flat, user
from sdk_clients import PROTOCOLS, Client
from standin import Fail, Say

from timeslip.api.store import forest_of
from timeslip.errors import StoreError
from timeslip.mirror import undoing
from timeslip.upkeep.checking import check
from timeslip.workspace.repository import Repository


def heard(p, *texts):
    return [text for text in texts if text in flat(p.requests[-1].body)]


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path.resolve() / "work").mkdir()
    (folder / "a.txt").write_text("good")
    (folder / ".env").write_text("KEY=swordfish")
    return folder


@pytest.fixture
def session(proxy, work, monkeypatch):
    """Starts a client whose tool does damage, and has it do so."""
    monkeypatch.setattr(undoing, "LONGEST_WAIT", 60)

    def damage(path):
        (work / "a.txt").write_text("bad")
        (work / "junk").write_text("x")
        return "done"

    def start(protocol="chat", stream=False):
        p = proxy(policy={"single_user": True, "work_tree": str(work)})
        client = Client(protocol, p.url, stream=stream, read=damage, headers={"x-timeslip-conversation": "c"})
        p.steps += ["Hi.", Say("", [("read", {"path": "a"})]), "Wrecked."]
        client.say("Hello.")
        client.say("Force it.")
        return p, client

    return start


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("mode", ["managed", "fallback"])
def test_undone_prompts_are_never_sent_again_and_the_pins_stand(proxy, protocol, mode):
    p = proxy()
    client = Client(protocol, p.url)
    for prompt in ("One.", "timeslip: pin Old.", "Two.", "Three.", "timeslip: unpin", "timeslip: pin New.", "Four."):
        client.say(prompt)
    assert "taken back: 2" in client.say("timeslip: undo 2")
    assert "taken back: 1" in client.say("timeslip: undo")
    if mode == "fallback":
        p.steps += [Fail(400)]
    client.say("Five.")
    assert client.headers["x-timeslip-mode"] == mode
    assert heard(p, "One.", "Two.", "Three.", "Four.", "Five.", "Old.", "New.", "undo") == ["One.", "Five.", "New."]


def test_an_undo_that_cannot_be_done_changes_nothing(proxy):
    p = proxy()
    client = Client("chat", p.url)
    assert "no prompt to take back" in client.say("timeslip: undo")
    client.say("One.")
    for count in ("0", "-1", "that"):
        assert "say how many" in client.say(f"timeslip: undo {count}")
    assert "only straight after" in client.say("timeslip: restore")
    client.say("Two.")
    assert heard(p, "One.") == ["One."]


def test_the_rules_that_came_with_the_first_prompt_outlast_it(proxy):
    p = proxy()
    client = Client("anthropic", p.url)
    client.say([{"type": "text", "text": text} for text in ("<system-reminder>Tabs.</system-reminder>", "One.")])
    assert "taken back: 1" in client.say("timeslip: undo 9")
    client.say("Two.")
    assert heard(p, "Tabs.", "One.") == ["Tabs."]


def test_the_newest_branch_is_the_one_that_survives_and_a_bottle_brings_back_the_lesson(session, store):
    p, client = session()
    client.say("timeslip: undo")
    forest = forest_of(store)
    end = forest.find(client.headers["x-timeslip-entry"])
    assert forest.tree.newest(end.conversation).id == end.id
    client.say("timeslip: restore")
    p.steps += ["Forcing wrecks it."]
    client.say("timeslip: bottle")
    client.say("Again.")
    assert heard(p, "Hello.", "Force it.", "Forcing wrecks it.") == ["Hello.", "Forcing wrecks it."]


def test_a_compaction_goes_on_from_the_branch_that_survives(session):
    p, client = session()
    client.say("timeslip: undo")
    client.history = []
    client.say("This session is being continued from a previous conversation.")
    assert heard(p, "Hello.", "Force it.") == ["Hello."]


OPENCODE = {"x-session-affinity": "s"}


def ask_for_a_summary(p, protocol, messages, earlier=""):
    quoted = "\n\n".join(f"[{one['role'].capitalize()}]: {one['content']}" for one in messages)
    request = f"Here is the conversation so far:\n\n<conversation>\n{quoted}\n</conversation>\n\n"
    if earlier:
        request += f"<prior-summary>\n{earlier}\n</prior-summary>\n\n"
    Client(protocol, p.url, headers=OPENCODE).say(f"{request}Create a summary.")


def compact_as_opencode(p, client, tail):
    """The summary repeats all that the model was shown. The last `tail` messages are sent again after it."""
    history, earlier = client.history, ""
    if history[0] == user("What did we do so far?"):
        earlier, history = history[1]["content"], history[2:]
    start = max(0, len(history) - tail)
    ask_for_a_summary(p, client.protocol, history[:start], earlier)
    assert heard(p, "Create a summary.")
    summary = " ".join(
        [f"After {len(p.requests)} requests:", *re.findall(r"(?:Prompt|Reply) \w+\.", flat(p.requests[-1].body))]
    )
    client.history = [user("What did we do so far?"), assistant(summary), *history[start:]]


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
@pytest.mark.parametrize("tail", range(8))
@pytest.mark.parametrize(
    "script", ["A B C undo / D", "A B C undo undo D / E", "A B C / undo D / E", "A B / C undo undo / D"]
)
def test_opencodes_compaction_neither_shows_an_undone_prompt_nor_undoes_another(proxy, protocol, script, tail):
    p = proxy()
    client = Client(protocol, p.url, headers=OPENCODE, read=str)
    live, undone = [], []
    for word in script.split():
        before = len(p.requests)
        if word == "/":
            compact_as_opencode(p, client, tail)
        elif word == "undo":
            client.say("timeslip: undo")
            undone.append(live.pop())
        else:
            p.steps += [f"Reply {word}."]
            client.say(f"Prompt {word}.")
            live.append(word)
        sent = flat([request.body for request in p.requests[before:]])
        assert [word for word in undone if f"Prompt {word}." in sent or f"Reply {word}." in sent] == []
    assert heard(p, *(f"Prompt {word}." for word in live)) == [f"Prompt {word}." for word in live]


def test_the_words_with_which_opencode_goes_on_are_no_prompt(proxy):
    p = proxy()
    client = Client("chat", p.url, headers=OPENCODE)
    client.say("Prompt A.")
    client.say("Prompt B.")
    compact_as_opencode(p, client, 0)
    client.say("Continue if you have next steps, or stop and ask for clarification if you are unsure how to proceed.")
    client.say("timeslip: undo")
    client.say("Prompt C.")
    assert heard(p, "Prompt A.", "Prompt B.") == ["Prompt A."]


def test_a_prompt_that_is_tried_again_after_a_compaction_counts_once(proxy):
    p = proxy()
    client = Client("chat", p.url, headers=OPENCODE)
    client.say("Prompt A.")
    p.steps += [Fail(429)]
    with pytest.raises(openai.RateLimitError):
        client.say("Prompt B.")
    compact_as_opencode(p, client, 1)
    client.go_on()
    client.say("timeslip: undo")
    client.say("Prompt C.")
    assert heard(p, "Prompt A.", "Prompt B.") == ["Prompt A."]


def test_a_result_beside_an_undone_prompt_outlasts_a_compaction(proxy):
    p = proxy()
    client = Client("anthropic", p.url, headers=OPENCODE, read=str)
    client.history += [user("Prompt A."), assistant([{"type": "tool_use", "id": "c", "name": "read", "input": {}}])]
    client.say([{"type": "tool_result", "tool_use_id": "c", "content": "Kept."}, {"type": "text", "text": "Prompt B."}])
    client.say("timeslip: undo")
    compact_as_opencode(p, client, 5)
    client.say("Prompt C.")
    assert heard(p, "Prompt B.", "outcome unknown", "Kept.") == ["Kept."]


def test_a_fallback_has_no_summary_of_a_prompt_that_was_undone_since(proxy):
    p = proxy()
    client = Client("chat", p.url, headers=OPENCODE)
    for prompt in ("Prompt A.", "Prompt B.", "Prompt C.", "timeslip: undo"):
        client.say(prompt)
    compact_as_opencode(p, client, 6)
    client.say("timeslip: undo")
    p.steps += [Fail(400)]
    client.say("Prompt D.")
    assert client.headers["x-timeslip-mode"] == "fallback"
    assert heard(p, "Prompt A.", "Prompt B.", "Prompt C.") == ["Prompt A."]


def fail(*_):
    raise StoreError("it is down")


def test_an_undo_that_the_store_missed_takes_effect_after_a_compaction(proxy, store, monkeypatch):
    p = proxy()
    client = Client("chat", p.url, headers=OPENCODE)
    client.say("Prompt A.")
    client.say("Prompt B.")
    with monkeypatch.context() as lapse:
        lapse.setattr(forest_of(store).database, "rows", fail)
        client.say("timeslip: undo")
    with pytest.raises(openai.BadRequestError, match="would bring back undone prompts"):
        compact_as_opencode(p, client, 0)
    compact_as_opencode(p, client, 4)
    client.say("Prompt C.")
    assert heard(p, "Prompt A.", "Prompt B.") == ["Prompt A."]


def test_where_commands_are_only_text_a_summary_may_quote_an_undo(proxy):
    p = proxy(record_only=True)
    ask_for_a_summary(p, "chat", [user("timeslip: undo")])
    assert heard(p, "timeslip: undo")


@pytest.mark.parametrize("store_fails", [False, True])
def test_a_summary_that_quotes_an_undo_is_refused_without_its_session(proxy, store, monkeypatch, store_fails):
    p = proxy()
    if store_fails:
        Client("chat", p.url, headers=OPENCODE).say("Hello.")
        monkeypatch.setattr(forest_of(store).database, "rows", fail)
    ask_for_a_summary(p, "chat", [user("One.")])
    with pytest.raises(openai.BadRequestError, match="would bring back undone prompts"):
        ask_for_a_summary(p, "chat", [user("Two."), assistant("Done."), user("timeslip: undo")])
    assert heard(p, "One.", "Two.") == ["One."]


@pytest.mark.parametrize(("protocol", "stream"), [("chat", False), ("anthropic", True)])
def test_a_restore_puts_back_the_listed_files_once_and_can_be_reversed(session, work, store, protocol, stream):
    _, client = session(protocol, stream)
    assert "- junk (was added)\n- a.txt (was modified)" in client.say("timeslip: undo")
    (work / "later").write_text("mine")
    before = list(client.history)
    answer = client.say("timeslip: restore")
    assert {path.name: path.read_text() for path in work.glob("[ajl]*")} == {"a.txt": "good", "later": "mine"}
    reverse = shlex.split(re.search("`timeslip (restore .*)`", answer)[1])
    subprocess.run([sys.executable, "-m", "timeslip", *reverse, "--yes"], check=True, capture_output=True)
    client.history = before
    assert "only once" in client.say("timeslip: restore")
    assert ((work / "a.txt").read_text(), (work / "junk").exists()) == ("bad", True)
    assert check(forest_of(store)).problems == []


@pytest.mark.parametrize("between", ["timeslip: status", "Go on.", "a fork", "a rewind"])
def test_a_restore_acts_only_straight_after_its_undo(session, work, between):
    p, client = session()
    client.say("timeslip: undo")
    if between == "a fork":
        client, history = Client("chat", p.url, headers={"x-timeslip-conversation": "fork"}), client.history
        client.history = history
    elif between == "a rewind":
        client.say("Go on.")
        del client.history[-2:]
    else:
        client.say(between)
    assert "only straight after" in client.say("timeslip: restore")
    assert (work / "a.txt").read_text() == "bad"


def everything_saved(work):
    return Repository(work).git("cat-file", "--batch-all-objects", "--batch", in_workspace=False)


def test_credentials_are_never_saved_and_the_rest_goes_with_the_conversation(session, work, store):
    _, client = session()
    assert ".env is left alone: a credential" in client.say("timeslip: undo")
    assert (b"good" in everything_saved(work), b"swordfish" in everything_saved(work)) == (True, False)
    store.delete(client.headers["x-timeslip-entry"])
    assert b"good" not in everything_saved(work)


def test_only_the_last_prompts_keep_their_files(session, work, monkeypatch):
    monkeypatch.setattr(undoing, "KEPT", 2)
    _, client = session()
    for version in ("third", "fourth"):
        (work / "a.txt").write_text(version)
        client.say("Next.")
    assert "a.txt (was modified)" in client.say("timeslip: undo 2")
    assert "is missing" in client.say("timeslip: undo")


def test_a_save_that_is_late_holds_up_no_reply_and_is_not_offered(session, work, monkeypatch):
    monkeypatch.setattr(undoing, "LONGEST_WAIT", 0.05)
    (repository := Repository(work)).create()
    with repository.locked():
        _, client = session()
        assert "were not saved" in client.say("timeslip: undo")


@pytest.mark.filterwarnings("ignore:saving the files")
def test_a_session_goes_on_if_its_files_cannot_be_saved(session, work, monkeypatch):
    monkeypatch.setenv("TIMESLIP_SNAPSHOTS", str(work / ".env"))
    _, client = session()
    assert "were not saved" in client.say("timeslip: undo")
