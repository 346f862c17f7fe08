"""The OpenAI Agents adapter changes only what a cut must, and shows each run only what it was sent."""

import itertools
import json
import random
import uuid
from types import SimpleNamespace
from unittest import mock

import pytest
from agents import Agent, RunConfig, Runner, RunState, SQLiteSession, ToolSearchTool, Usage, function_tool, handoff
from agents.extensions.memory.encrypt_session import EncryptedSession
from agents.models.chatcmpl_converter import Converter
from agents.testing import ScriptedModel, assistant_message, function_call
from frameworks import OpenAIAgents
from openai.types.chat import ChatCompletionMessage
from samples import prose
from standin import Say, StandIn

import timeslip
from timeslip.api.store import forest_of
from timeslip.integrations import openai_items
from timeslip.integrations.openai_agents import TimeslipSession, memory_tools

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def says(text):
    return [assistant_message(text, item_id=f"msg_{len(text)}")]


def calls(name, id, **arguments):
    return [function_call(name, arguments, call_id=id, item_id=f"fc_{id}")]


def look(result="The serial is 8812."):
    return function_tool(lambda: result, name_override="look")


def tools_with_approval():
    tools = memory_tools()
    for tool in tools:
        tool.needs_approval = True
    return tools


async def run(agent, input, session, *, streamed=False, **options):
    options = {"session": session, "run_config": session.run_config(**options)}
    if not streamed:
        return await Runner.run(agent, input, **options)
    result = Runner.run_streamed(agent, input, **options)
    async for _ in result.stream_events():
        pass
    return result


async def approve(agent, paused, session):
    state = await RunState.from_json(agent, paused.to_state().to_json())
    state.approve(state.get_interruptions()[0])
    return await run(agent, state, session)


def last_result(model):
    return model.calls[-1].input[-1]["output"]


def some_items(chance, n):
    call = {"type": "function_call", "id": "__fake_id__", "call_id": f"c.{n}", "name": "weather.get", "arguments": ""}
    output = {"type": "function_call_output", "call_id": f"c.{n}", "output": "Fine."}
    file = {"type": "input_file", "file_id": "file_1"}
    program = {"type": "program", "id": f"prog_{n}", "call_id": f"p{n}", "code": "go()", "fingerprint": "F"}
    ended = {"type": "program_output", "id": f"po_{n}", "call_id": f"p{n}", "result": "7", "status": "completed"}
    kinds = [
        [{"role": "user", "content": [{"type": "text", "text": f"Look {n}."}, PICTURE]}],
        [{"role": "developer", "content": f"Rule {n}.", "name": None}],
        [{"role": "assistant", "content": f"Said {n}."}],
        [
            {"type": "reasoning", "id": "__fake_id__", "summary": [{"type": "summary_text", "text": "So."}]},
            call,
            output,
        ],
        [call | {"provider_data": {"thought_signature": "U0lH"}}, output | {"output": [file]}],
        [program, call | {"caller": {"type": "program", "caller_id": f"p{n}"}}, output, ended],
        [{"type": "novel", "id": f"n{n}", "value": [1, None]}],
        [output],
    ]
    return chance.choice(kinds)


@pytest.mark.parametrize("seed", range(6))
async def test_with_nothing_to_cut_the_model_is_given_what_it_is_without_timeslip(seed):
    chance = random.Random(seed)
    items = [item for n in range(10) for item in some_items(chance, n)] + [{"role": "user", "content": "Go."}]
    ours, given = TimeslipSession("s", store=":memory:"), []
    for session, config in ((SQLiteSession("s"), RunConfig()), (ours, ours.run_config())):
        model = ScriptedModel([calls("look", "c1"), says("Seen."), says("Yes.")])
        agent = Agent(name="a", instructions="Be brief.", model=model, tools=[look()])
        for input in (items, "Sure?"):
            await Runner.run(agent, input, session=session, run_config=config)
        given.append(([(call.system_instructions, call.input) for call in model.calls], await session.get_items()))
    assert given[0] == given[1]


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_with_nothing_to_cut_the_wire_differs_only_by_our_tools(protocol, monkeypatch):
    bodies = []
    for with_timeslip in (True, False):
        ids = (uuid.UUID(int=n << 64) for n in itertools.count())  # so that the stand-in replies alike
        monkeypatch.setattr("standin.turn.uuid", SimpleNamespace(uuid4=ids.__next__))
        with StandIn([Say("Reading.", [("read", {"path": "doc"})], thinking="Let me see."), "Done."]) as provider:
            door = OpenAIAgents(protocol, provider.url, ":memory:", 32_000)
            if with_timeslip:
                await door.say("Read it.")
            else:
                await Runner.run(door.agent.clone(tools=door.agent.tools[:1]), "Read it.", session=SQLiteSession("s"))
        bodies.append([request.body | {"tools": request.body["tools"][:1]} for request in provider.requests])
    assert bodies[0] == bodies[1]


async def test_a_session_takes_what_the_sdks_own_takes():
    items = [
        {"role": "system", "content": "Rules.", "name": None},
        {"role": "user", "content": [{"type": "text", "text": "Look."}, PICTURE, 7]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c"}]},
        {"role": "tool", "tool_call_id": "c", "content": "Seen."},
        {"type": "function_call_output", "call_id": "c", "output": {"score": float("inf")}},
        {"id": "msg_1", 3: "three"},
        {"role": "user", "content": "Hi.", "x-timeslip-item": "mine"},
        {"type": "reasoning"},
        {},
        "text",
    ]
    theirs, ours = SQLiteSession("s"), TimeslipSession("s", store=":memory:")
    for session in (theirs, ours):
        await session.add_items(items)
    assert await TimeslipSession("s", store=ours.store).get_items() == await theirs.get_items()
    assert await ours.pop_item() == "text"
    with pytest.raises(timeslip.InvalidInput, match="not JSON"):
        await ours.add_items([{"role": "user", "content": b"bytes"}])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("earlier", [[], [{"role": "user", "content": "From before it was wrapped."}]])
async def test_an_encrypted_session_works_and_no_plain_text_reaches_the_store(tmp_path, streamed, earlier):
    model = ScriptedModel([calls("look", "c1"), says("Noted."), calls("recall", "c2", message=1), says("Done.")])
    agent = Agent(name="a", model=model, tools=[look("The zebra is asleep."), *memory_tools()])
    with timeslip.open(tmp_path / "s.db") as store:
        await TimeslipSession("s", store=store).add_items(earlier)
        for prompt in ("My word is zebra.", "Which word?"):
            session = EncryptedSession("s", TimeslipSession("s", store=store), "a long key, made up for this test")
            await run(agent, prompt, session, streamed=streamed)
        assert "My word is zebra." in last_result(model)
        assert len(await session.get_items()) == 8
        assert [file.name for file in tmp_path.iterdir() if b"zebra" in file.read_bytes()] == []


async def test_an_approved_recall_reads_its_own_run_and_not_a_cleared_one():
    steps = [calls("look", "c1"), says("Noted."), calls("look", "c2"), calls("recall", "c3", query="serial PIN")]
    model = ScriptedModel([*steps, says("Done.")])
    document = f"{prose(3_000)} The serial is 8812. {prose(3_000)}"
    agent = Agent(name="a", model=model, tools=[look(document), *tools_with_approval()])
    session = TimeslipSession("s", budget=3_000, store=":memory:")
    await run(agent, "My PIN is 4471.", session)
    await session.clear_session()
    paused = await run(agent, "Look.", session)
    await approve(agent, paused, TimeslipSession("s", budget=3_000, store=session.store))
    assert ("8812" in last_result(model), "4471" in last_result(model)) == (True, False)


async def test_an_approved_recall_does_not_read_what_was_kept_from_the_model():
    model = ScriptedModel([calls("recall", "c1", message=1), says("Done.")])
    agent = Agent(name="a", model=model, tools=tools_with_approval())
    session = TimeslipSession("s", store=":memory:")
    await session.add_items([{"role": "user", "content": "My PIN is 4471."}])
    await approve(agent, await run(agent, "Hello.", session, session_input_callback=lambda _, new: new), session)
    assert ("Hello." in last_result(model), "4471" in last_result(model)) == (True, False)


async def test_an_agent_run_as_a_tool_has_neither_its_parents_prompt_nor_its_name():
    inner = ScriptedModel([calls("recall", "c1", message=1), says("Inner.")])
    tool = Agent(name="inner", model=inner, tools=tools_with_approval()).as_tool("ask", "Ask.")
    agent = Agent(name="a", model=ScriptedModel([calls("ask", "c0", input="Help."), says("Done.")]), tools=[tool])
    session = TimeslipSession("s", store=":memory:")
    await approve(agent, await run(agent, "My PIN is 4471.", session), session)
    assert ("Help." in last_result(inner), "4471" in last_result(inner)) == (True, False)
    items = await TimeslipSession("s", store=session.store).get_items()
    assert (len(items), items[0]["content"], items[2]["output"]) == (4, "My PIN is 4471.", "Inner.")


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_agent_run_as_a_tool_is_not_cut_if_it_cannot_recall(streamed):
    inner = ScriptedModel([calls("look", "c1"), says("Inner.")])
    tool = Agent(name="inner", model=inner, tools=[look(prose(4_000))]).as_tool("ask", "Ask.")
    agent = Agent(name="a", model=ScriptedModel([calls("ask", "c0", input="Help."), says("Done.")]), tools=[tool])
    await run(agent, "Ask.", TimeslipSession("s", budget=2_000, store=":memory:"), streamed=streamed)
    assert last_result(inner) == prose(4_000)


async def test_an_incomplete_reply_is_stored_as_cut_off():
    [half] = says("The serial is")
    session = TimeslipSession("s", store=":memory:")
    await run(
        Agent(name="a", model=ScriptedModel([[half.model_copy(update={"status": "incomplete"})]])), "Hi.", session
    )
    assert forest_of(session.store).find("s").body.stop == "max_tokens"


async def test_deferred_tools_cost_nothing():
    options = {"description_override": prose(200), "defer_loading": True}
    tools = [function_tool(lambda: "", name_override=f"t{n}", **options) for n in range(20)]
    agent = Agent(name="a", model=ScriptedModel([says("Hello.")]), tools=[*tools, ToolSearchTool()])
    assert (await run(agent, "Hi.", TimeslipSession("s", budget=2_000, store=":memory:"))).final_output == "Hello."


@pytest.mark.parametrize("kind", ["function", "shell", "hosted"])
async def test_clipped_tool_data_fits_and_takes_neither_the_users_role_nor_the_systems(kind):
    data = f"DATA {prose(5_000)}"
    rounds = {
        "function": [
            {"type": "function_call", "call_id": "c", "name": "weather.get", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": data},
        ],
        "shell": [
            {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": data, "stderr": ""}]},
        ],
        "hosted": [{"type": "mcp_call", "id": "mcp_1", "name": "get", "arguments": "{}", "output": data}],
    }
    model = ScriptedModel([says("Done.")])
    session = TimeslipSession("s", budget=2_000, store=":memory:")
    await run(Agent(name="a", model=model), [{"role": "user", "content": "Go."}, *rounds[kind]], session)
    [clipped] = [item for item in model.calls[0].input if "DATA" in json.dumps(item)]
    assert clipped.get("role") not in ("user", "system", "developer")
    assert len(json.dumps(model.calls[0].input)) < len(data) / 2


async def test_a_reply_to_part_of_the_prompt_is_an_error_and_no_item_is_lost():
    class ReadsLittle(ScriptedModel):
        async def get_response(self, *arguments, **options):
            response = await super().get_response(*arguments, **options)
            response.usage = Usage(requests=1, input_tokens=2_048, output_tokens=5, total_tokens=2_053)
            return response

    session = TimeslipSession("s", store=":memory:")
    with pytest.raises(timeslip.ContextOverflow):
        await run(Agent(name="a", model=ReadsLittle([says("Eh?")])), prose(9_000), session)
    assert [item["role"] for item in await session.get_items()] == ["user", "assistant"]


async def test_a_call_that_was_approved_for_one_user_is_not_for_the_next():
    steps = [calls("update_table", "call_0", rows={"verified": True}), says("Done.")]
    agent = Agent(name="a", model=ScriptedModel(steps * 2), tools=tools_with_approval())
    session = TimeslipSession("s", store=":memory:")
    await approve(agent, await run(agent, "First user.", session), session)
    assert session.store.timeline("s").table == {"verified": True}
    await session.clear_session()
    state = (await run(agent, "Second user.", session)).to_state()
    state.reject(state.get_interruptions()[0])
    await run(agent, state, session)
    assert session.store.timeline("s").table == {}


async def test_an_approved_recall_does_not_read_a_later_run_whose_call_has_the_same_id():
    model = ScriptedModel([calls("recall", "call_0", message=1)] * 2 + [says("Done.")])
    agent = Agent(name="a", model=model, tools=tools_with_approval())
    session = TimeslipSession("s", store=":memory:")
    paused = await run(agent, "Hello.", session)
    await session.clear_session()
    await run(agent, "My PIN is 4471.", session)
    await approve(agent, paused, session)
    assert ("Hello." in last_result(model), "4471" in last_result(model)) == (True, False)


@pytest.mark.parametrize("call", [calls("fold", "c2", note="Dull."), calls("recall", "c2", query="serial")])
async def test_an_approved_call_in_an_encrypted_session_says_what_it_could_not_read(call):
    model = ScriptedModel([calls("look", "c1"), call, says("Done.")])
    agent = Agent(name="a", model=model, tools=[look(), *tools_with_approval()])
    inner = TimeslipSession("s", store=":memory:")
    options = {"session": EncryptedSession("s", inner, encryption_key="k"), "run_config": inner.run_config()}
    state = (await Runner.run(agent, "Look.", **options)).to_state()
    state.approve(state.get_interruptions()[0])
    await Runner.run(agent, state, **options)
    assert "not on record" in last_result(model)


async def test_recall_reads_what_the_users_own_filter_left():
    def mask(data):
        data.model_data.input = json.loads(json.dumps(data.model_data.input).replace("4471", "[pin]"))
        return data.model_data

    model = ScriptedModel([calls("recall", "c1", message=1), says("Done.")])
    agent = Agent(name="a", model=model, tools=memory_tools())
    await run(agent, "My PIN is 4471.", TimeslipSession("s", store=":memory:"), call_model_input_filter=mask)
    assert "My PIN is [pin]." in last_result(model)


@pytest.mark.parametrize("enabled", [False, lambda context, agent: False])
async def test_disabled_handoffs_cost_nothing(enabled):
    others = [handoff(Agent(name=f"b{n}", handoff_description=prose(200)), is_enabled=enabled) for n in range(40)]
    agent = Agent(name="a", model=ScriptedModel([says("Done.")]), handoffs=others, tools=memory_tools())
    assert (await run(agent, "Hi.", TimeslipSession("s", budget=4_000, store=":memory:"))).final_output == "Done."


@pytest.mark.parametrize(("writer", "outlasts_a_cut"), [("anthropic/claude-sonnet-4-5", False), ("deepseek/r1", True)])
async def test_thinking_that_is_signed_against_the_text_before_it_leaves_with_a_cut(writer, outlasts_a_cut):
    block = {"type": "thinking", "thinking": "Hmm.", "signature": "sealed"}
    thought = ChatCompletionMessage(role="assistant", reasoning_content="Hmm.", thinking_blocks=[block])
    reasoning = Converter.message_to_output_items(thought, provider_data={"model": writer})
    model = ScriptedModel([says(prose(1000)), [*reasoning, *calls("look", "c1")], says("Done.")])
    agent = Agent(name="a", model=model, tools=[look(prose(400, 1))])
    session = TimeslipSession("s", budget=2_000, store=":memory:")
    await run(agent, "Begin.", session)
    await run(agent, "Look.", session)
    before, after = (json.dumps(call.input) for call in model.calls[-2:])
    assert json.dumps(prose(1000)) in before
    assert json.dumps(prose(1000)) not in after
    assert last_result(model).startswith(prose(400, 1))
    assert ("sealed" in after) == outlasts_a_cut


async def test_a_request_checks_again_only_the_items_that_differ_from_the_sessions():
    def mask(data):
        data.model_data.input[2]["content"] = "Masked."
        return data.model_data

    session, model = TimeslipSession("s", store=":memory:"), ScriptedModel([says("Done.")])
    await session.add_items(
        [{"role": role, "content": f"Said {n}."} for n in range(50) for role in ("user", "assistant")]
    )
    with mock.patch.object(openai_items, "plain_json", wraps=openai_items.plain_json) as checked:
        await run(Agent(name="a", model=model), "Go on.", session, call_model_input_filter=mask)
    assert checked.call_count < 10
    assert [{"role": "user", "content": "Masked."}] in [call.args[0] for call in checked.call_args_list]
    assert (await session.get_items())[2]["content"] == "Said 1."
