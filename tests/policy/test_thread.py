"""What a cut leaves in view, and how we speak in it."""

import re

import pytest
import standin
from samples import flat, prose
from sessions import Session, in_order
from speech import FORMATS, messages_of, user_words

import timeslip
from timeslip.api.store import forest_of
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep.checking import check

every_format = pytest.mark.parametrize("format", FORMATS)


@every_format
def test_a_rule_given_midway_and_the_question_that_a_yes_answers_stay_in_order(format):
    s = Session(format)
    s.user("Empty the cache folder.")
    s.work(3)
    s.reply("It is empty.")
    s.user("Antworte ab jetzt auf Deutsch, and leave vendor/ alone.")
    s.reply(f"{prose(900)} May I convert the TIFF files?")
    s.user("Yes, all of them.")
    for n in range(5):
        s.work(4)
        s.reply("Done.")
        s.user(f"Now please look at module number {n}.")
    assert in_order(s.sent(), "Empty the cache", "auf Deutsch", "convert the TIFF files?", "Yes, all", "number 4")
    assert "auf Deutsch" in user_words(s.t.request())


@every_format
@pytest.mark.parametrize(
    ("tool", "plan"),
    [
        ("TodoWrite", lambda item: {"todos": [{"content": item, "status": "pending"}]}),
        ("update_plan", lambda item: {"plan": [{"step": item, "status": "pending"}]}),
        ("update_todo_list", lambda item: {"todos": f"[ ] {item}"}),
        ("mcp__board__setTasks", lambda item: {"taskList": [item]}),
    ],
)
def test_the_latest_plan_stays_though_a_large_read_was_made_beside_it(format, tool, plan):
    s = Session(format)
    s.user("Go.")
    s.round((tool, plan("Old step"), "Saved."))
    s.work(3)
    s.round(("read", {"path": "big"}, f"{prose(300)} middle {prose(300)}"), (tool, plan(f"New {prose(60)}"), "Saved."))
    s.work()
    assert (f"New {prose(60)}" in s.sent(), "Old step" in s.sent(), "middle" in s.sent()) == (True, False, False)


def test_a_plan_that_is_kept_item_by_item_loses_only_what_is_done():
    s = Session("anthropic")
    s.user("Go.")
    for id, subject in enumerate(["Paint the door", "Oil the hinge"], 1):
        s.round(("TaskCreate", {"subject": subject}, f"Task #{id} created"))
    s.round(("TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated"))
    s.work()
    assert ("Oil the hinge" in s.sent(), "Paint the door" in s.sent()) == (True, False)


@every_format
@pytest.mark.parametrize("way", ["result", "message after the call", "message alone", "file"])
def test_a_skill_stays_whole_and_does_not_displace_the_request(format, way):
    s, skill = Session(format), f"Sign the tag. {prose(250)} Post the checksum."
    s.user("List the packages.")
    s.reply("There are five.")
    s.user("Release the loans package only.")
    if way == "result":
        s.round(("use_skill", {"name": "release"}, skill))
    elif way == "file":
        s.round(("shell", {"command": ["bash", "-lc", "cat skills/release/SKILL.md"]}, skill))
    elif way == "message alone":
        s.user(f"<skill>{skill}</skill>")
    else:
        s.round(("Skill", {"skill": "release"}, "Launching."))
        s.user(skill)
    s.work()
    assert in_order(s.sent(), "loans package only", skill)


def test_a_tool_that_was_found_and_an_answer_through_a_tool_stay_as_results():
    s = Session("anthropic")
    s.user("Go.")
    s.round(("lookup", {}, [{"type": "tool_reference", "tool_name": "get_tides"}]))
    s.round(("AskUserQuestion", {"question": "Which port?"}, f"The answer: {prose(50)} Leith"))
    s.round(("Edit", {"file_path": "a"}, "Refused. To tell you how to proceed, the user said: use tabs"))
    s.work()
    assert in_order(s.sent(), '"tool_reference"', "Which port?", f"{prose(50)} Leith", "use tabs")
    assert "Leith" not in user_words(s.t.request())


def test_what_a_client_injects_does_not_push_the_users_words_out():
    s = Session("anthropic")
    for n in range(12):
        reminder = f"<system-reminder>{prose(300, n)}</system-reminder>"
        s.user(
            f"{reminder}\nRule {n} is to be kept in mind.\n{reminder}", f"<task-notification>{n}</task-notification>"
        )
        s.work(1)
    s.work()
    assert in_order(s.sent(), *(f"Rule {n} is" for n in range(12)))
    assert "<task-notification>5" not in s.sent()


@pytest.mark.parametrize("current", [True, False])
def test_a_long_paste_keeps_its_ends_and_costs_no_other_prompt_its_place(current):
    s = Session()
    s.user("Never push.")
    s.work(2)
    s.user(f"Here is the log: {prose(20_000)} What failed?", *[] if current else ["And why?"])
    s.work()
    assert in_order(s.sent(), "Never push.", "Here is the log", "What failed?")


def test_past_their_share_the_oldest_prompts_leave_behind_a_marker_the_first_among_them():
    s = Session(budget=2_000)
    for n in range(80):
        s.user(f"Order {n}. {prose(20, n)}")
        s.reply(prose(100, n))
    shown = [int(n) for n in re.findall(r"Order (\d+)\.", s.sent())]
    assert shown == list(range(shown[0], 80))
    assert 10 < len(shown) < 80
    assert f"[Archived: messages 1-{2 * shown[0]}.]" in s.sent()


@every_format
def test_the_ledger_says_which_message_has_each_file(format):
    s = Session(format)
    s.user("Go.")
    read = s.round(("Read", {"filePath": "lib/tide.py"}, f"ebb {prose(100)}"))
    s.round(("str_replace_editor", {"command": "create", "path": "lib/new.py"}, "ok"))
    s.round(("apply_patch", {"input": "*** Begin Patch\n*** Update File: lib/moon.py\n"}, "ok"))
    s.round(("bash", {"command": "cat > notes.md <<END\nx\nEND"}, "ok"))
    s.work(20)
    changed = re.search(r"Changed lib/new.py \((\d+)\), lib/moon.py \(\d+\), notes.md", s.sent())
    assert "lib/new.py" in s.t.read(int(changed[1])).text
    assert f"Read lib/tide.py ({read})" in s.sent()


@every_format
def test_a_file_called_unchanged_is_located_only_once_its_read_has_left(format):
    s, again = Session(format), ("Read", {"file_path": "a.py"}, "File unchanged since last read.")
    s.user("Go.")
    read = s.round(("Read", {"file_path": "a.py"}, prose(300)))
    s.round(again)
    assert "timeslip" not in flat(s.t.request())
    s.work(20)
    s.round(again)
    assert f"Its text is in message {read}," in flat(messages_of(s.t.request())[-1])
    assert "Its text" not in user_words(s.t.request())


def test_notes_stay_under_their_prompts_and_the_table_is_shown_once():
    s = Session()
    for name in ("first", "second"):
        s.user(f"Do the {name} job.")
        start = s.t.head
        s.work(1)
        s.t.update_table({"job": name})
        s.t.fold(after=start, note=f"The {name} note.")
    s.work()
    assert in_order(s.sent(), "first job", "first note", "second job", "second note")
    assert re.findall(r"job: (\w+)", s.sent()) == ["second"]


@every_format
def test_no_line_of_ours_follows_a_question_to_the_user(format):
    s = Session(format)
    s.user("Refund me.")
    s.reply("Do you confirm?")
    s.t.update_table({"amount": 500})
    s.user("No.")
    assert [m["content"][0]["text"] for m in messages_of(s.t.request()) if m.get("role") == "user"] == [
        "Refund me.",
        "No.",
    ]


def reading_agent(store, script, **options):
    def read(n: int):
        return f"doc{n}q {prose(350, n)}"

    return timeslip.Agent(model=ScriptedModel(script, **options), tools=[read], budget=5_000, store=store)


@every_format
def test_the_reminder_ends_a_result_once_and_names_a_stretch_that_can_be_folded(store, format):
    def script(request):
        last = flat(messages_of(request)[-1])
        if found := re.search(r"tokens used, [\d,]+ left.*Largest: messages (\d+)-(\d+) \(read", last):
            assert "tokens used" not in user_words(request)
            return call("fold", note="Dull.", first=int(found[1]), last=int(found[2]))
        return "Done." if "Dull." in flat(request) else call("read", n=len(agent.model.requests))

    agent = reading_agent(store, script, format=format)
    agent.run_sync("Go.")
    *_, before, after = map(flat, agent.model.requests)
    assert ("Archived" in after, after.count("q ") < before.count("q ")) == (False, True)
    assert sum("tokens used" in flat(request) for request in agent.model.requests) == 1
    assert check(forest_of(store)).problems == []


@every_format
def test_a_fold_of_any_stretch_is_widened_to_whole_rounds_and_leaves_the_users_words(store, format):
    reads = [call("read", n=n) for n in range(4)]
    folds = [call("fold", note="x", first=90, last=99), call("fold", note="Both dull.", first=5, last=8)]
    agent = reading_agent(store, [*reads[:2], "Read.", *reads[2:], *folds, "Done."], format=format)
    agent.run_sync("Go.")
    agent.run_sync("Keep to tabs.")
    assert "between 2 and 11" in flat(agent.model.requests[-2])
    standin.check(format, agent.model.requests[-1], complete=False)
    sent = flat(agent.model.requests[-1])
    assert in_order(sent, "doc0q", "Keep to tabs.", "in place of messages 4-9", "Both dull.", "doc3q")
    assert ("doc1q" in sent, "doc2q" in sent) == (False, False)


def test_a_fold_by_steps_leaves_the_plan(store):
    def write_todos(todos: list[str]):
        return "Saved."

    def read():
        return prose(300)

    script = [call("read"), call("write_todos", todos=["Oil the hinge"]), call("fold", note="Dull."), "Done."]
    agent = timeslip.Agent(model=ScriptedModel(script), tools=[read, write_todos], store=store)
    agent.run_sync("Go.")
    assert in_order(flat(agent.model.requests[-1]), "Dull.", "Oil the hinge")
    assert prose(300) not in flat(agent.model.requests[-1])


@pytest.mark.parametrize(("name", "role"), [("openai/gpt-5", "system"), ("ollama/qwen3", "user")])
def test_our_words_take_the_users_role_only_where_no_other_is_allowed(store, name, role):
    agent = timeslip.Agent(model=ScriptedModel(lambda _: prose(300), name=name), budget=3_000, store=store)
    for n in range(12):
        agent.run_sync(f"Question {n}")
    messages = [m for request in agent.model.requests for m in request["messages"] if m["role"] != "assistant"]
    ours = [message for message in messages if not message["content"].startswith("Question")]
    assert {message["role"] for message in ours} == {role}
    assert all(re.fullmatch(r"\[timeslip: .*\]", message["content"]) for message in ours)


@pytest.mark.parametrize(
    ("tool", "text"),
    [("read", "<feedback>Broken.</feedback>"), ("ask_question", "It depends."), ("load_skill", "Sign the tag.")],
)
def test_nothing_that_came_from_a_tool_pushes_out_a_prompt_or_the_plan(tool, text):
    s = Session()
    s.user("Never push. <target_environment>staging only</target_environment>")
    s.round(("TodoWrite", {"todos": ["Oil the hinge"]}, "Saved."))
    s.user("Strip <system-reminder> tags, and leave vendor/.\n<system-reminder>It is Monday.</system-reminder>")
    for n in range(25):
        s.round((tool, {"n": n}, f"{text} {prose(250, n)}"))
    s.user("Now the next thing, please.")
    s.work(8)
    assert in_order(s.sent(), "Never push.", "staging only", "Oil the hinge", "leave vendor/", "the next thing")


def test_what_a_user_typed_while_a_tool_ran_stays_whole():
    s, typed = Session(budget=12_000), f"Stop. {prose(200, 7)} Use tabs."
    s.user("Go.")
    s.round(("read", {}, f"{prose(1_500)}<system-reminder>The user sent the following message:\n{typed}"))
    s.work(20)
    assert typed in s.sent()


def test_an_item_that_was_made_beside_an_open_one_does_not_come_back_as_open():
    s = Session()
    s.user("Go.")
    s.round(*(("TaskCreate", {"subject": f"Job {id}"}, f"Task #{id} created") for id in (1, 2)))
    s.round(("TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated"))
    s.work()
    assert ("Job 1" in s.sent(), "Job 2" in s.sent()) == (False, True)


def test_one_step_that_wrote_the_plan_beside_a_read_is_folded_alone(store):
    def write_todos(todos: list[str]):
        return "Saved."

    def read(n: int):
        return f"{prose(150)} doc{n}q {prose(150)}"

    both = [call("read", n=2), call("write_todos", todos=["Oil the hinge"])]
    model = ScriptedModel([call("read", n=1), both, call("fold", note="Dull."), "Done."])
    timeslip.Agent(model=model, tools=[read, write_todos], store=store).run_sync("Go.")
    assert in_order(flat(model.requests[-1]), "doc1q", "Oil the hinge", "Dull.")
    assert "doc2q" not in flat(model.requests[-1])


def test_a_small_fold_earns_no_second_reminder(store):
    def script(request):
        if found := re.search(r"Largest: messages (\d+)", flat(messages_of(request)[-1])):
            return call("fold", note="Dull.", first=int(found[1]), last=int(found[1]))
        return "Done." if "[Archived" in flat(request) else call("read", n=len(agent.model.requests))

    agent = reading_agent(store, script)
    assert agent.run_sync("Go.").stop == "answer"
    assert sum("tokens used" in flat(request) for request in agent.model.requests) == 1
