"""The LangChain middleware beside other middleware, sub-agents and checkpoints."""

import json
import random
import re

import pytest
from frameworks import LangChain
from langchain.agents import create_agent
from langchain.agents import middleware as lc
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command
from samples import prose
from standin import Say, StandIn

import timeslip
from timeslip.integrations.langchain import TimeslipMiddleware
from timeslip.integrations.langchain_messages import recorded
from timeslip.policy.clients import PURPOSE

THREAD = {"configurable": {"thread_id": "t"}}
EMAIL = "mara@example.com"


class Scripted(BaseChatModel):
    """Replies from `steps`, and then "ok". Keeps the messages of each request."""

    steps: list = []  # noqa: RUF012
    seen: list = []  # noqa: RUF012
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        self.seen.append(messages)
        reply = AIMessage("ok")
        if self.steps:
            reply = self.steps.pop(0).model_copy(deep=True)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def read(path: str) -> str:
    """Read a file."""
    return prose(450, path)


def asks(name, id="c", text="", **args):
    return AIMessage(text, tool_calls=[{"name": name, "id": id, "args": args}])


def reads(count):
    return [asks("read", f"r{n}", path=str(n)) for n in range(count)]


def texts(store, name):
    return [message["content"] for message in store.timeline(name).history()]


def masked(message):
    return message.model_copy(update={"content": message.text.replace(EMAIL, "[email]")})


@lc.wrap_model_call
def mask_requests(request, handler):
    return handler(request.override(messages=list(map(masked, request.messages))))


@lc.after_model
def mask_replies(state, runtime):
    return {"messages": [masked(state["messages"][-1])]}


@pytest.fixture
def memory():
    middleware = TimeslipMiddleware(budget=3_000, store=":memory:")
    with middleware.store:
        yield middleware


@pytest.mark.parametrize("mask", [lc.PIIMiddleware("email", apply_to_output=True), mask_replies], ids=["wrap", "after"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_reply_that_is_masked_on_its_way_out_is_neither_stored_raw_nor_recalled(tmp_path, mask, place):
    said = f"Write to {EMAIL} today."
    model = Scripted(steps=[asks("read", "r", said, path="a"), asks("recall", message=2), AIMessage(said)])
    with timeslip.open(tmp_path / "a.db") as store:
        middleware = [TimeslipMiddleware(store=store)]
        middleware.insert(place, mask)
        create_agent(model, [read], middleware=middleware).invoke({"messages": ["Hi."]}, THREAD)
        assert texts(store, "t")[-1].startswith("Write to [")
    assert "Write to [" in model.seen[-1][-1].text
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"Write to [" in stored, EMAIL.encode() in stored) == (True, False)


def test_a_reply_that_is_blocked_is_not_stored(memory):
    block = lc.PIIMiddleware("email", strategy="block", apply_to_output=True)
    with pytest.raises(lc.PIIDetectionError):
        create_agent(Scripted(steps=[AIMessage(EMAIL)]), middleware=[block, memory]).invoke({"messages": "Hi."}, THREAD)
    assert texts(memory.store, "t") == ["Hi."]


@pytest.mark.parametrize(("second_store", "answer"), [("a.db", "I am [email]"), ("lost.db", "call it again")])
def test_after_an_approval_elsewhere_recall_gives_only_what_the_model_was_sent(tmp_path, second_store, answer):
    model, saver = Scripted(steps=[asks("recall", message=1)]), InMemorySaver()
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    for path, given in (("a.db", {"messages": [f"I am {EMAIL}"]}), (second_store, approval)):
        with timeslip.open(tmp_path / path) as store:
            middleware = [mask_requests, lc.HumanInTheLoopMiddleware({"recall": True}), TimeslipMiddleware(store=store)]
            state = create_agent(model, middleware=middleware, checkpointer=saver).invoke(given, THREAD)
    assert answer in state["messages"][2].text
    assert list(state) == ["messages"]


def test_two_chats_that_open_alike_and_have_no_thread_can_both_recall(memory):
    for _ in range(2):
        model = Scripted(steps=[asks("recall", message=1)])
        create_agent(model, middleware=[memory]).invoke({"messages": ["The harbour."]})
        assert "The harbour." in model.seen[-1][-1].text


@pytest.mark.parametrize("config", [None, {"configurable": {"thread_id": "own"}}])
def test_a_sub_agent_does_not_take_its_parents_name(memory, config):
    child = create_agent(Scripted(), middleware=[memory])

    @tool(return_direct=True)
    def ask() -> str:
        """Ask."""
        return child.invoke({"messages": ["Child's task."]}, config)["messages"][-1].text

    parent = create_agent(Scripted(steps=[asks("ask")]), [ask], middleware=[memory], checkpointer=InMemorySaver())
    parent.invoke({"messages": ["Parent's task."]}, THREAD)
    assert texts(memory.store, "t")[0] == "Parent's task."
    if config:
        assert texts(memory.store, "own")[0] == "Child's task."


def test_an_agent_that_is_a_node_of_a_graph_is_named_by_the_thread(memory):
    graph = StateGraph(MessagesState).add_node("agent", create_agent(Scripted(), middleware=[memory]))
    graph.set_entry_point("agent").compile(InMemorySaver()).invoke({"messages": ["Hi."]}, THREAD)
    assert texts(memory.store, "t") == ["Hi.", "ok"]


def dropped():
    return AIMessage("A guess.", usage_metadata={"input_tokens": 2_048, "output_tokens": 3, "total_tokens": 2_051})


def long_chat():
    return [*(kind(prose(500, n)) for n in range(12) for kind in (HumanMessage, AIMessage)), "Well?"]


def test_a_reply_to_a_dropped_prompt_is_retried_with_a_shorter_one():
    model = Scripted(steps=[dropped()])
    agent = create_agent(model, middleware=[TimeslipMiddleware(budget=50_000, store=":memory:")])
    assert agent.invoke({"messages": long_chat()})["messages"][-1].text == "ok"
    first, second = model.seen
    assert len(str(second)) < len(str(first)) / 2


def test_the_table_outlasts_middleware_that_clears_old_results(memory):
    editor = lc.ContextEditingMiddleware(edits=[lc.ClearToolUsesEdit(trigger=500, keep=1)])
    model = Scripted(steps=[asks("update_table", rows={"owner": "Mara"}), *reads(2)])
    create_agent(model, [read], middleware=[editor, memory]).invoke({"messages": ["Hi."]}, THREAD)
    assert memory.store.timeline("t").table == {"owner": "Mara"}


def test_a_cut_keeps_changed_instructions_and_the_task_that_a_notification_follows(memory):
    notification = HumanMessage("A job ended.", additional_kwargs={"lc_source": "jobs"})
    history = ["Hi.", AIMessage("Hello."), SystemMessage("Refunds are forbidden."), "The task.", notification]
    model = Scripted(steps=reads(6))
    create_agent(model, [read], middleware=[memory]).invoke({"messages": history})
    sent = [message.text for message in model.seen[-1]]
    assert {"Refunds are forbidden.", "The task.", "A job ended."} <= set(sent)
    assert any(text.startswith("[Archived") for text in sent)


def test_deferred_tools_cost_nothing_until_they_are_found(memory):
    tools = [tool(f"t{n}", description=prose(200, n), extras={"defer_loading": True})(lambda: "") for n in range(20)]
    assert create_agent(Scripted(), tools, middleware=[memory]).invoke({"messages": "Hi."})["messages"][-1].text == "ok"


def test_a_clipped_message_is_a_copy_with_only_its_text_changed(memory):
    call = {"name": "files.write", "id": "c", "args": {"text": prose(60)}}
    block = {"type": "tool_use", "name": "files.write", "id": "c", "input": call["args"]}
    reply = AIMessage([block], tool_calls=[call], name="writer", response_metadata={"model_provider": "anthropic"})
    result = ToolMessage(prose(6_000), tool_call_id="c", status="error", name="files.write", artifact=7)
    model = Scripted()
    create_agent(model, middleware=[memory]).invoke({"messages": ["Write.", reply, result]})
    _, sent_reply, sent_result = model.seen[-1]
    assert len(str(model.seen[-1])) < len(result.text)
    assert (sent_reply.name, sent_reply.tool_calls) == ("writer", reply.tool_calls)
    assert sent_result.model_copy(update={"content": result.content}) == result


@pytest.mark.parametrize("seed", range(6))
def test_with_nothing_to_cut_the_model_is_sent_what_it_would_be_without_timeslip(seed):
    choose = random.Random(seed).choice
    blocks = [
        {"type": "text", "text": "Plain.", "cache_control": {"type": "ephemeral"}},
        {"type": "file", "file_id": "file-abc"},
        {"type": "video", "base64": "AAAA", "mime_type": "video/mp4"},
        {"type": "not_yet_invented", "detail": [1]},
    ]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
    steps, results = [], [[choose(blocks), choose(blocks)] for _ in range(3)]
    for n in range(3):
        calls = [{"name": "weather.get", "id": f"call:{n}.{at}", "args": {"n": n}} for at in range(choose([1, 2]))]
        fields = choose([{}, {"reasoning_content": "Hm."}, {"signatures": {"a": "b"}}])
        content = choose(["", " Padded. ", [thinking, blocks[3]]])
        provider = {"model_provider": "anthropic"}
        steps.append(AIMessage(content, tool_calls=calls, additional_kwargs=fields, response_metadata=provider))
    opening = [SystemMessage("Rule."), HumanMessage([choose(blocks)], name="ann"), choose(["", SystemMessage("New.")])]
    weather = tool("weather.get", description="Get.")(lambda n: results[n])

    def requests(*middleware):
        model = Scripted(steps=list(steps))
        create_agent(model, [weather], middleware=middleware).invoke({"messages": opening})
        return [[message.model_dump(exclude={"id"}) for message in request] for request in model.seen]

    assert requests(TimeslipMiddleware(budget=200_000, store=":memory:")) == requests()


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
def test_with_nothing_to_cut_only_our_tools_are_added_on_the_wire(protocol):
    def bodies(*middleware):
        chance = random.Random(protocol)
        steps, history = [], []
        with StandIn(lambda _: steps.pop(0) if steps else "ok") as provider:
            model = LangChain(protocol, provider.url, ":memory:", None).model
            agent = create_agent(model, [read], system_prompt="Be brief.", middleware=middleware)
            for _ in range(3):
                calls = [("read", {"path": str(n)}) for n in range(chance.randint(1, 2))]
                steps.append(Say(chance.choice(["", "So."]), calls, thinking="Hm."))
                history = agent.invoke({"messages": [*history, prose(chance.randint(5, 50))]})["messages"]
        sent = [request.body | {"tools": request.body["tools"][-1:]} for request in provider.requests]
        sealed = '"(signature|encrypted_content)": "[^"]+"'  # over the tools too, and the stand-in has checked them
        return re.sub(f"{sealed}|[0-9a-f]{{20}}", "ID", json.dumps(sent, indent=1))

    assert bodies(TimeslipMiddleware(store=":memory:")) == bodies()


async def test_a_reply_that_a_later_listed_hook_masks_at_the_runs_end_is_stored_masked(memory):
    middleware = [memory, lc.after_agent(lambda state, _: {"messages": [masked(state["messages"][-1])]}, name="Mask")]
    await create_agent(Scripted(steps=[AIMessage(EMAIL)]), middleware=middleware).ainvoke({"messages": "Hi."}, THREAD)
    assert texts(memory.store, "t") == ["Hi.", "[email]"]


def test_a_table_write_that_was_approved_on_one_fork_and_rejected_on_another_is_only_on_the_first(memory):
    middleware = [lc.HumanInTheLoopMiddleware({"update_table": True}), memory]
    model = Scripted(steps=[asks("update_table", rows={"limit": 9000})])
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": "Go."}, THREAD)
    pause = agent.get_state(THREAD).config
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert memory.store.timeline("t").table == {"limit": 9000}
    agent.invoke(None, agent.update_state(pause, None))
    agent.invoke(Command(resume={"decisions": [{"type": "reject"}]}), THREAD)
    assert memory.store.timeline("t").table == {}


@pytest.mark.parametrize("words", ["", "Hello."])
@pytest.mark.parametrize("calls", [[], [{"id": "a", "name": "read", "args": {}}]], ids=["answer", "call"])
@pytest.mark.parametrize("fields", [{}, {"refusal": None}, {"reasoning_content": ""}, {"reasoning_content": "Hm."}])
def test_a_bare_string_is_recorded_as_its_blocks_are(words, calls, fields):
    bare = AIMessage(words, tool_calls=calls, additional_kwargs=fields)
    in_blocks = AIMessage([{"type": "text", "text": words}], tool_calls=calls, additional_kwargs=fields)
    assert recorded(bare) == recorded(in_blocks)


@pytest.mark.parametrize("content", ["No such file.", [{"type": "text", "text": "No such file."}]])
def test_a_tools_error_is_recorded_as_one_in_either_form(content):
    assert recorded(ToolMessage(content, tool_call_id="a", status="error"))[PURPOSE] == "failed"
    assert PURPOSE not in recorded(ToolMessage(content, tool_call_id="a"))
