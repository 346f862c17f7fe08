import asyncio
import functools
import itertools
import re

import pytest
import standin
from samples import calling, flat, prose

import timeslip
from timeslip import Agent
from timeslip.core import wording
from timeslip.testing import ScriptedModel, call


def read(name: str, words: int = 300):
    """Read a document."""
    return f"{name} begins. {prose(words // 2)} The {name} code is {len(name) * 1111}. {prose(words // 2, 1)}"


def call_text(name, words=None):
    if words:
        return f"read {call('read', name=name, words=words).arguments}"
    return f"read {call('read', name=name).arguments}"


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def run(store, script, prompt="Go", **options):
    model = ScriptedModel(script)
    outcome = Agent(model=model, store=store, **{"tools": [read]} | options).run_sync(prompt)
    for request in model.requests:
        standin.check("chat", request)
        assert standin.count("chat", request) <= options.get("budget", 32_000)
        assert request.get("tools") == model.requests[0].get("tools")
    return outcome, model.requests


def test_plain_functions_are_tools_sync_or_async(store):
    async def add(a: int, schema: int = 2):
        """Add two numbers."""
        return {"sum": a + schema}

    def greet(greeting, name):
        return f"{greeting} {name}"

    script = [[call("add", a="40"), call("greet", name="Ida")], "Done"]
    outcome, requests = run(store, script, tools=[add, functools.partial(greet, greeting="Hej")])
    assert outcome.text == "Done"
    assert results(requests[1]) == ['{"sum": 42}', "Hej Ida"]
    tools = {tool["function"]["name"]: tool["function"] for tool in requests[0]["tools"]}
    assert list(tools) == ["add", "greet", "fold", "recall", "update_table"]
    assert tools["add"]["description"] == "Add two numbers."
    assert tools["add"]["parameters"]["required"] == ["a"]


def test_async_tools_of_one_round_run_together(store):
    met = asyncio.Barrier(2)

    async def meet(who: str):
        await asyncio.wait_for(met.wait(), 5)
        return who

    _, requests = run(store, [[call("meet", who="a"), call("meet", who="b")], "Done"], tools=[meet])
    assert results(requests[1]) == ["a", "b"]


def test_what_goes_wrong_in_a_call_reaches_the_model_as_a_line(store):
    def fail():
        raise OSError("disk on fire")

    broken = calling("x")
    broken["tool_calls"][0]["function"]["arguments"] = "{oops"
    script = [[call("fail"), call("nope"), call("read"), call("read", name="a", colour=1)], broken, "Done"]
    _, requests = run(store, script, tools=[read, fail])
    assert results(requests[2]) == [
        "Error: OSError: disk on fire",
        "Error: there is no tool named 'nope'",
        "Error: name: Field required",
        "Error: colour: Extra inputs are not permitted",
        "Error: the arguments are not a JSON object",
    ]


def test_the_model_folds_one_document_and_reads_the_next(store):
    script = [
        call("read", name="a"),
        [call("fold", note="A is dull"), call("read", name="b")],
        call("fold", note="B is too"),
        call("recall", query="a code"),
        "Done",
    ]
    _, requests = run(store, script)
    assert requests[2]["messages"][:2] == requests[1]["messages"][:2]
    assert results(requests[3]) == [
        "[Note in place of message 3]\nA is dull",
        "[Note in place of messages 5-6]\nB is too",
    ]
    assert '"fold"' not in flat(requests[3]["messages"])
    assert "The a code is 1111" in results(requests[4])[-1]


def test_a_fold_of_several_steps_stops_at_the_users_message(store):
    model = ScriptedModel(
        [
            call("read", name="a"),
            "Read",
            call("read", name="b"),
            call("read", name="c"),
            call("fold", note="Both dull", steps=9),
            "Done",
        ]
    )
    agent = Agent(model=model, tools=[read], store=store)
    agent.run_sync("First")
    agent.run_sync("Second")
    first, second = results(model.requests[-1])
    assert first.startswith("a begins")
    assert second == "[Note in place of messages 7-9]\nBoth dull"


@pytest.mark.parametrize("before", [[], [call("count")]], ids=["nothing", "a short result"])
def test_a_needless_fold_is_no_error_and_points_back_to_the_task(store, before):
    def count() -> int:
        return 412

    model = ScriptedModel([*before, call("fold", note="There are 412 of them, " * 5), "412"], format="anthropic")
    Agent(model=model, tools=[count], store=store).run_sync("How many?")
    [result] = model.requests[-1]["messages"][-1]["content"]
    assert not result.get("is_error")
    assert re.search(r"Left as it is, since .*\. Go on with the user's request", str(result["content"]))


def test_a_short_hit_does_not_keep_a_long_one_out_of_a_recall(store):
    t = store.start(budget=None)
    hello = t.append({"role": "user", "content": "Hello"})
    t.append({"role": "assistant", "content": "The mill."})
    t.append({"role": "assistant", "content": f"The mill opens with 2528. {'Nothing else was found there. ' * 30}"})
    t.fold(after=hello, note="Done.")
    model = ScriptedModel([call("recall", query="mill"), "Done"])
    Agent(model=model, store=store, budget=1_100).run_sync("How does it open?", parent_id=t.head)
    found = results(model.requests[-1])[-1]
    assert found.index("The mill.") < found.index("2528")
    assert found.count("Nothing else") < 30


def test_a_recall_of_what_is_in_view_points_back_to_the_task(store):
    _, requests = run(store, [call("read", name="a"), call("recall", query="begins"), "Done"])
    assert results(requests[-1])[-1].endswith("already above. Go on with the user's request.")


def test_a_refused_fold_is_an_error_result_and_can_be_tried_again(store):
    script = [call("fold", note="x"), call("read", name="a"), call("fold", note=" "), call("fold", note="Dull"), "Done"]
    _, requests = run(store, script)
    assert "nothing to fold" in results(requests[1])[0]
    assert "the note is empty" in results(requests[3])[-1]
    assert results(requests[3])[-1].endswith("go on with the user's request.")
    assert results(requests[4])[-1].endswith("Dull")


def test_the_models_table_is_redrawn_at_an_eviction_after_one_warning(store):
    script = [call("update_table", rows={"owner": "Mara"}), *(call("read", name=f"n{n}", words=150) for n in range(12))]
    outcome, requests = run(store, [*script, "Done"], budget=3000)
    assert store.at(outcome.run_id).table == {"owner": "Mara"}
    evicted = next(i for i, request in enumerate(requests) if "[Archived" in flat(request))
    assert flat(requests[evicted - 1]).count("tokens used") == 1
    assert "owner: Mara" in requests[evicted]["messages"][2]["content"]
    for earlier, later in itertools.pairwise(requests[:evicted]):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


def test_recall_near_the_budget_is_bounded_seen_and_never_indexed(store):
    reads = [call("read", name=f"n{n}", words=700) for n in range(9)]
    script = [*reads, call("recall", query="n0 code river"), call("recall", message=3, page="1"), "Done"]
    outcome, requests = run(store, script, budget=3000)
    found, page = results(requests[-2])[-1], results(requests[-1])[-1]
    assert "passages match" in found.splitlines()[0]
    assert "[message 3, tool, " in found
    assert "The n0 code is 2222" in found
    assert page.startswith("[message 3, tool, page 1 of 2]\nn0 begins")
    assert {hit.message for hit in store.at(outcome.run_id).recall('"n0"')} == {2, 3}


def test_a_repeated_call_is_told_so(store):
    _, requests = run(store, [call("read", name="a", words=4), call("read", words=4, name="a"), "Done"])
    first, second = results(requests[-1])
    assert "already made this exact call, in message 2" in second
    assert second.endswith(first)


def test_a_run_that_hits_the_step_cap_says_so_and_can_be_continued(store):
    model = ScriptedModel([call("read", name="a"), call("read", name="b"), "Done"])
    agent = Agent(model=model, tools=[read], store=store, max_iter=2)
    assert agent.run_sync("Go").stop == "max_iter"
    outcome = agent.run_sync()
    assert (outcome.stop, outcome.text) == ("answer", "Done")
    assert len(results(model.requests[-1])) == 2


def test_the_budget_and_the_reply_must_fit_the_window_together(store):
    model = ScriptedModel(["Hi"], window=8000)
    with pytest.raises(timeslip.InvalidInput, match="8,000-token window"):
        Agent(model=model, store=store, budget=4000, max_tokens=8000).run_sync("Go")
    with pytest.raises(timeslip.InvalidInput, match="8,000-token window"):
        Agent(model=model, store=store, max_tokens=8000).run_sync("Go")
    assert Agent(model=model, store=store).run_sync(prose(20_000)).tokens <= 7000


def noting(first_calls, note):
    """A script that makes some calls, writes a note whenever it is asked for one, and then answers."""

    def script(request):
        last = request["messages"][-1]
        if last["content"] == "Go":
            return first_calls
        return note(request) if "Write a short note" in last["content"] else "Done"

    return script


def test_a_large_result_is_folded_by_one_request_in_the_same_context(store):
    script = noting([call("read", name="big"), call("read", name="small", words=2)], lambda _: "Code 3333")
    outcome, (first, asking, last) = run(store, script, fold_over=100)
    assert asking["messages"][0] == first["messages"][0]
    assert results(asking) == [read("big"), f"{read('small', 2)}\n{wording.ask_for_note(call_text('big'))}"]
    assert results(last) == ["[Note in place of message 3]\nCode 3333", read("small", 2)]
    assert "Write a short note" not in flat([last, list(store.at(outcome.run_id).history())])


def test_a_result_too_large_for_the_budget_is_read_page_by_page_with_the_note_carried(store):
    notes = iter(f"note{n}." for n in range(100))
    script = noting(
        [call("read", name="huge", words=9000), call("read", name="big", words=2000)], lambda _: next(notes)
    )
    _, (_, *asking, last) = run(store, script, fold_over=100, budget=2000)
    pages = [results(request)[0] for request in asking if results(request)[0].startswith("[message 3")]
    assert "".join(page.partition("\n")[2] for page in pages) == read("huge", 9000)
    assert all(f"note{n - 1}." in flat(asking[n]) for n in range(1, len(pages)))
    assert results(last) == [
        f"[Note in place of message 3]\nnote{len(pages) - 1}.",
        f"[Note in place of message 4]\nnote{len(asking) - 1}.",
    ]
    assert "[Archived" not in flat(last)


def test_a_note_writer_that_returns_nothing_commits_no_fold_and_the_caller_is_told(store):
    with pytest.warns(timeslip.TimeslipWarning, match="message 3 was not folded: the note is empty"):
        _, requests = run(store, noting(call("read", name="a"), lambda _: ""), fold_over=100)
    assert results(requests[-1]) == [read("a")]


def test_a_note_writer_that_raises_commits_no_fold_and_the_caller_is_told(store):
    with pytest.raises(timeslip.ModelError, match="overloaded") as caught:
        run(store, noting(call("read", name="a"), lambda _: timeslip.ModelError("overloaded")), fold_over=100)
    assert results(store.at(caught.value.run_id).request()) == [read("a")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "gpt-4o"}, "unknown model"),
        ({"tools": [lambda: 1]}, "a tool is a function with a name"),
        ({"tools": [read, read]}, "two tools"),
        ({"max_iter": 0}, "max_iter"),
        ({"fold_over": {"raed": 1}}, "raed"),
        ({"model_params": {"messages": []}}, "messages"),
    ],
)
def test_bad_options_are_refused_at_once(options, cause):
    with pytest.raises(timeslip.InvalidInput, match=cause):
        Agent(**{"model": ScriptedModel([])} | options)


@pytest.mark.parametrize(
    ("budget", "first", "note", "beside"), [(32_000, 9000, 1, [16_000]), (2000, 300, 200, [900] * 3)]
)
def test_a_fold_holds_when_the_reads_beside_it_force_an_eviction(store, budget, first, note, beside):
    reads = [call("read", name=f"n{i}", words=words) for i, words in enumerate(beside)]
    script = [call("read", name="a", words=first), [call("fold", note=prose(note, 7)), *reads], "Done"]
    _, requests = run(store, script, budget=budget)
    assert results(requests[-1])[0] == f"[Note in place of message 3]\n{prose(note, 7)}"
    assert len(results(requests[-1])) == 1 + len(beside)


def test_a_wide_round_keeps_something_of_each_result(store):
    _, requests = run(store, [[call("read", name=f"n{i}", words=60) for i in range(12)], "Done"], budget=2000)
    assert all(text.startswith(f"n{i} begins") for i, text in enumerate(results(requests[-1])))


def test_a_row_stays_in_view_when_the_call_that_set_it_is_clipped(store):
    reads = [call("read", name=f"n{i}", words=900) for i in range(6)]
    _, requests = run(store, [[call("update_table", rows={"plan": prose(200, 3)}), *reads], "Done"], budget=2500)
    assert prose(200, 3) in flat(requests[-1])


def test_a_note_request_that_overflows_is_tried_again_in_smaller_pages(store):
    def note(request):
        return timeslip.ContextOverflow("too long") if len(flat(request)) > 14_000 else "Noted"

    _, requests = run(store, noting(call("read", name="a", words=3000), note), budget=8000, fold_over=100)
    assert results(requests[-1]) == ["[Note in place of message 3]\nNoted"]
    pages = (
        results(request)[0].removesuffix(f"\n{wording.ask_for_note(call_text('a', 3000))}")
        for request in requests[2:-1]
    )
    assert "".join(page.partition("\n")[2] for page in pages) == read("a", 3000)


def test_pages_shrink_to_leave_room_for_a_long_note(store):
    script = noting(call("read", name="a", words=1000), lambda _: prose(125))
    _, requests = run(store, script, budget=1000, fold_over=0)
    assert results(requests[-1])[0].endswith(prose(125))


def test_a_page_that_adds_nothing_keeps_the_note_so_far(store):
    notes = iter(["Key fact"])
    script = noting(call("read", name="a", words=4000), lambda _: next(notes, ""))
    _, requests = run(store, script, budget=2000, fold_over=0)
    assert results(requests[-1])[0].endswith("Key fact")


def test_a_note_that_was_cut_off_says_so(store):
    cut = timeslip.Reply([{"role": "assistant", "content": "The amount is 12"}], truncated=True)
    with pytest.warns(timeslip.TimeslipWarning, match="cut off"):
        _, requests = run(store, noting(call("read", name="a"), lambda _: cut), fold_over=0)
    assert results(requests[-1])[0].endswith("12 [cut off]")


def test_the_retry_after_an_overflow_does_not_bring_back_what_was_redacted_meanwhile(store, location):
    def script(request):
        if len(agent.model.requests) == 1:
            return call("update_table", rows={"key": "tok-4471-secret"}, unknown=None)
        if "Again" in flat(request) and "tok-4471" in flat(request):
            with timeslip.open(location) as other:
                other.redact("tok-4471-secret")
            return timeslip.ContextOverflow("too long")
        return prose(1_500)

    agent = timeslip.Agent(model=ScriptedModel(script), store=store)
    agent.run_sync("Note it.")
    done = agent.run_sync("Again")
    assert store.at(done.run_id).table == {"key": "[redacted]"}
    assert "tok-4471" not in flat(agent.model.requests[-1])
