"""pydantic-ai's own messages go out, our tools read what the model was sent, and a cut leaves what stands."""

import json
import random
import re
from dataclasses import dataclass, replace

import pytest
from frameworks import PydanticAI
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RetryModelRequest,
    Tool,
    ToolApproved,
)
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability, Capability, PrepareTools
from pydantic_ai.models.function import FunctionModel
from samples import prose
from standin import Say, StandIn

import timeslip
from timeslip.integrations.pydantic_ai import TimeslipCapability

CARD = "4111-1111"


@pytest.fixture
def memory():
    return TimeslipCapability(budget=3_000, store=":memory:")


class Scripted:
    """Replies with each of `steps`, and then "ok". Keeps what it was sent."""

    def __init__(self, *steps):
        self.steps, self.seen, self.tools = list(steps), [], []
        self.model = FunctionModel(self.reply)

    async def reply(self, messages, info):
        self.seen.append(messages)
        self.tools = [tool.name for tool in info.function_tools]
        step = self.steps.pop(0) if self.steps else [m.TextPart("ok")]
        if isinstance(step, Exception):
            raise step
        return m.ModelResponse(step)

    @property
    def parts(self):
        return [part for message in self.seen[-1] for part in message.parts]

    @property
    def sent(self):
        return "\n".join(str(getattr(part, "content", "")) for part in self.parts)


def call(name, call_id="c1", **arguments):
    return [m.ToolCallPart(name, arguments, call_id)]


def read() -> str:
    return prose(1_200)


def reads(count):
    return [call("read", f"r{n}") for n in range(count)]


def masked(message):
    parts = list(message.parts)
    for at, part in enumerate(parts):
        if isinstance(part, m.UserPromptPart | m.TextPart):
            parts[at] = replace(part, content=part.content.replace(CARD, "[card]"))
    return replace(message, parts=parts)


class MaskBefore(AbstractCapability):
    async def before_model_request(self, ctx, request):
        return replace(request, messages=list(map(masked, request.messages)))


class MaskOnPreparing(AbstractCapability):
    async def prepare_model_request(self, ctx, request):
        return replace(request, messages=list(map(masked, request.messages)))


class MaskAfter(AbstractCapability):
    async def after_model_request(self, ctx, *, request_context, response):
        return masked(response)


class MaskAround(AbstractCapability):
    async def wrap_model_request(self, ctx, *, request_context, handler):
        return masked(await handler(request_context))


async def need_approval(ctx, tools):
    return [replace(tool, kind="unapproved") for tool in tools]


@dataclass(kw_only=True)
class Page(m.DataCapabilityPart[str], namespace="test", tag="page"):
    pass


@dataclass(kw_only=True)
class Pages(m.DataCapabilityPart[list[str]], namespace="test", tag="pages"):
    def model_content(self):
        return "\n".join(self.content)


SOURCE = m.ToolResultSource(tool_name="fetch", tool_call_id="c1")


@pytest.mark.parametrize("seed", range(4))
async def test_with_nothing_to_cut_the_model_is_sent_what_it_would_be_without_us(seed):
    def without_clocks(value):
        if isinstance(value, list):
            return list(map(without_clocks, value))
        if isinstance(value, dict):
            varying = ("timestamp", "request_timestamp", "duration", "run_id", "record_id", "usage")
            return {key: without_clocks(item) for key, item in value.items() if key not in varying}
        return value

    async def requests(capabilities):
        chance = random.Random(seed)
        media = [m.VideoUrl("https://example.invalid/a.mp4"), m.BinaryContent(b"%PDF", media_type="application/pdf")]
        extras = [m.ThinkingPart("Hm.", signature="s", provider_name="google"), m.TextPart("So.", id="t")]
        script, history = Scripted(), None
        agent = Agent(script.model, system_prompt="Rule.", capabilities=capabilities, retries=9)
        agent.instructions(name="mood", on_change="append")(lambda: f"Be {chance.choice(['brief', 'kind'])}.")

        @agent.tool(name="weather.get")
        async def get(ctx):
            if chance.random() < 0.3:
                raise ModelRetry("Again.")
            if chance.random() < 0.5:
                ctx.enqueue(Page(content="A page.", source=SOURCE))
            return chance.choice(["Sun.", {"a": 1}, None, *media, ["Both.", *media]])

        for turn in range(3):
            for n in range(chance.randint(1, 2)):
                script.steps.append([*chance.sample(extras, chance.randint(0, 2)), *call("weather.get", f"c{turn}{n}")])
            prompt = chance.choice(["Go.", ["See.", chance.choice(media), m.CachePoint()]])
            history = (await agent.run(prompt, message_history=history, conversation_id="c")).all_messages()
        return [without_clocks(json.loads(m.ModelMessagesTypeAdapter.dump_json(one))) for one in script.seen]

    assert await requests([TimeslipCapability(budget=200_000, store=":memory:")]) == await requests([])


@pytest.mark.parametrize("kind", [Page, Pages])
async def test_clipped_data_is_still_data_and_its_metadata_is_not_recorded(memory, kind):
    script = Scripted(call("fetch"))
    agent = Agent(script.model, capabilities=[memory])
    text = "PAGE " + prose(6_000)

    @agent.tool
    async def fetch(ctx):
        ctx.enqueue(kind(content=text if kind is Page else [text], source=SOURCE, metadata={"note": "APP-ONLY"}))

    await agent.run("Fetch it.", conversation_id="c")
    [carrier] = [part for part in script.parts if "PAGE " in str(getattr(part, "content", ""))]
    assert not isinstance(carrier, m.SystemPromptPart)
    assert len(str(carrier.content)) < len(text)
    assert "APP-ONLY" not in script.sent + str(list(memory.store.timeline("c").history()))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mask", [MaskBefore, MaskOnPreparing])
async def test_recall_gives_a_prompt_as_it_was_sent(memory, mask, order):
    script = Scripted(call("recall", message=1))
    await Agent(script.model, capabilities=[mask(), memory][::order]).run(f"Mine is {CARD}.")
    assert CARD not in script.sent
    assert script.sent.count("[card]") == 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mask", [MaskAfter, MaskAround])
async def test_a_masked_reply_is_neither_stored_raw_nor_recalled(tmp_path, mask, order):
    says = m.TextPart(f"Yours is {CARD}.")
    script = Scripted([says, *call("recall", message=2)], [says])
    with timeslip.open(tmp_path / "a.db") as store:
        memory = TimeslipCapability(store=store)
        await Agent(script.model, capabilities=[mask(), memory][::order]).run("Mine?", conversation_id="c")
        assert CARD not in script.sent
        assert list(store.timeline("c").history())[-1]["content"] == "Yours is [card]."
    assert not any(CARD.encode() in file.read_bytes() for file in tmp_path.glob("a.db*"))


@pytest.mark.parametrize("mask", [MaskAfter, MaskAround])
async def test_a_streamed_reply_is_stored_masked(memory, mask):
    async def stream(messages, info):
        yield f"Yours is {CARD}."

    agent = Agent(FunctionModel(stream_function=stream), capabilities=[mask(), memory])
    async with agent.run_stream("Mine?", conversation_id="c") as run:
        await run.get_output()
    assert [raw["content"] for raw in memory.store.timeline("c").history()] == ["Mine?", "Yours is [card]."]


@pytest.mark.parametrize("same_store", [True, False])
async def test_an_approved_recall_reads_what_was_sent_or_is_refused(memory, same_store):
    script = Scripted(call("recall", message=1))

    def agent(ours):
        capabilities = [MaskBefore(), ours, PrepareTools(need_approval)]
        return Agent(script.model, output_type=[str, DeferredToolRequests], capabilities=capabilities)

    paused = await agent(memory).run(f"Mine is {CARD}.")
    resumer = TimeslipCapability(store=memory.store if same_store else ":memory:")
    approval = DeferredToolResults(approvals={"c1": True})
    await agent(resumer).run(message_history=paused.all_messages(), deferred_tool_results=approval)
    assert CARD not in script.sent
    assert ("[card]" if same_store else "call it again") in script.parts[-1].content


@pytest.mark.parametrize(("edit", "table"), [(None, {"refund": 9000}), ({"rows": {"refund": 90}}, {})])
async def test_an_approved_call_is_run_unless_it_was_edited(memory, edit, table):
    script = Scripted(call("update_table", rows={"refund": 9000}))
    capabilities = [memory, PrepareTools(need_approval)]
    agent = Agent(script.model, output_type=[str, DeferredToolRequests], capabilities=capabilities)
    paused = await agent.run("Note it.", conversation_id="c")
    approval = DeferredToolResults(approvals={"c1": ToolApproved(override_args=edit)})
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=approval)
    assert dict(memory.store.timeline("c").table) == table


async def test_our_tools_work_under_the_frameworks_prefix(memory):
    script = Scripted(call("mem_update_table", rows={"a": 1}), call("mem_recall", "c2", message=1))
    agent = Agent(script.model, capabilities=[memory.prefix_tools("mem"), MaskOnPreparing()])
    await agent.run(f"Mine is {CARD}.", conversation_id="c")
    assert dict(memory.store.timeline("c").table) == {"a": 1}
    assert "[card]" in script.parts[-1].content


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rejection", [ModelRetry, RetryModelRequest])
async def test_after_a_rejected_reply_the_next_request_is_made_afresh(memory, rejection, order):
    class Reject(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            if response.text != "bad":
                return response
            raise ModelRetry("In French.") if rejection is ModelRetry else RetryModelRequest()

    script = Scripted([m.TextPart("bad")])
    await Agent(script.model, capabilities=[Reject(), memory][::order]).run("Hi.", conversation_id="c")
    expected = ["Hi.", "bad", "In French."] if rejection is ModelRetry else ["Hi."]
    assert len(script.parts) == len(expected)
    assert [raw["content"] for raw in memory.store.timeline("c").history()] == [*expected, "ok"]


async def test_an_overflow_is_retried_once_with_a_shorter_request():
    overflow = RuntimeError("prompt is too long")
    script = Scripted(*reads(4), overflow, overflow)
    with pytest.raises(RuntimeError):
        await Agent(script.model, tools=[read], capabilities=[TimeslipCapability(store=":memory:")]).run("Read.")
    assert len(script.seen) == 6
    assert len(script.seen[5]) < len(script.seen[4])


async def test_changed_instructions_outlast_cuts_and_changes_to_others(memory):
    script, history, policy = Scripted(), None, "ALLOWED"
    agent = Agent(script.model, capabilities=[memory])
    agent.instructions(name="policy", on_change="append")(lambda: f"Refunds are {policy}.")
    agent.instructions(name="news", on_change="append")(lambda: f"{len(script.seen)} {prose(200)}")
    for turn in range(9):
        history = (await agent.run(f"TURN-{turn} {prose(300)} END-{turn}", message_history=history)).all_messages()
        policy = "FORBIDDEN"
    assert "[Archived" in script.sent
    assert "FORBIDDEN" in script.sent


async def test_a_loaded_capability_outlasts_a_cut(memory):
    refunds = Capability(id="refunds", description="Refunds.", instructions="ASK-FIRST", defer_loading=True)
    refunds.tool_plain(name="refund")(lambda: "Done.")
    script = Scripted(call("load_capability", id="refunds"), *reads(4))
    await Agent(script.model, tools=[read], capabilities=[memory, refunds]).run("Go.")
    assert "r0" not in [getattr(part, "tool_call_id", None) for part in script.parts]
    assert "ASK-FIRST" in script.sent
    assert "refund" in script.tools


async def test_a_validators_retry_does_not_take_the_place_of_the_task(memory):
    script = Scripted([m.TextPart("Hello.")], [m.TextPart("bad")], *reads(4))
    agent = Agent(script.model, tools=[read], capabilities=[memory])

    @agent.output_validator
    async def check(output: str) -> str:
        if output == "bad":
            raise ModelRetry("Read first.")
        return output

    await agent.run("THE-TASK", message_history=(await agent.run("Hi.")).all_messages())
    assert "THE-TASK" in script.sent


async def test_deferred_tools_cost_nothing_until_they_are_found(memory):
    tools = [Tool(read, name=f"t{n}", description=prose(500), defer_loading=True) for n in range(10)]
    assert (await Agent(Scripted().model, tools=tools, capabilities=[memory]).run("Hi.")).output == "ok"


@pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")
@pytest.mark.parametrize(
    "protocol", ["chat", *(pytest.param(name, marks=pytest.mark.slow) for name in ("anthropic", "responses"))]
)
async def test_with_nothing_to_cut_only_our_tools_are_added_on_the_wire(protocol):
    async def bodies(capabilities):
        chance = random.Random(protocol)
        steps = []
        with StandIn(lambda _: steps.pop(0) if steps else "ok") as provider:
            model = PydanticAI(protocol, provider.url, ":memory:", None).agent.model
            agent, history = Agent(model, instructions="Be brief.", tools=[read], capabilities=capabilities), None
            for _ in range(2):
                steps.append(Say(chance.choice(["", "So."]), [("read", {})] * chance.randint(1, 2)))
                history = (await agent.run(prose(chance.randint(5, 50)), message_history=history)).all_messages()
        sent = [request.body | {"tools": request.body["tools"][:1]} for request in provider.requests]
        return re.sub("[0-9a-f]{20}", "ID", json.dumps(sent, indent=1))

    assert await bodies([TimeslipCapability(store=":memory:")]) == await bodies([])


async def test_a_sub_agent_that_is_given_its_parents_messages_does_not_take_its_name(memory):
    child, names = Agent(Scripted().model, capabilities=[memory]), []
    parent = Agent(Scripted(call("ask")).model, capabilities=[memory])

    @parent.tool
    async def ask(ctx):
        await child.run("Child's task.", message_history=ctx.messages[:-1])
        names.extend(message["content"] for message in memory.store.timeline("p").history())

    await parent.run("Parent's task.", conversation_id="p")
    assert names == ["Parent's task.", ""]
