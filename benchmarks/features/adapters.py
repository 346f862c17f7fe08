"""Rows for the frameworks. Their own time is included."""

import asyncio
import inspect

from benchmarks.features.bench import BUDGET, require, timed
from benchmarks.features.library import NOTE, reader


def langchain_turn(bench):
    """A later turn"""
    from langchain_core.messages import AIMessage

    with bench.new_store() as store:
        agent = _langchain(store, [AIMessage("Done.") for _ in range(6)])
        history = agent.invoke({"messages": [*bench.messages, "Go on."]})["messages"]

        def turn():
            history[:] = agent.invoke({"messages": [*history, "Go on."]})["messages"]

        return timed(turn, 5)


def langchain_fold_over(bench):
    """A run with `fold_over`, on a document for ten steps"""
    from langchain_core.messages import AIMessage

    count, replies = bench.size // 10 + 1, []
    for number in range(count):
        call = {"name": "read", "args": {"number": number}, "id": f"call_{number}"}
        replies += [AIMessage("", tool_calls=[call]), AIMessage(NOTE)]
    with bench.new_store() as store:
        agent = _langchain(store, [*replies, AIMessage("Done.")], [reader(bench, count)], fold_over=200)

        def run():
            history = agent.invoke({"messages": ["Read them all."]}, {"recursion_limit": 10 * count + 10})["messages"]
            assert history[-1].content == "Done."

        return timed(run)


def pydantic_ai_turn(bench):
    """A later turn"""
    from pydantic_ai import messages as parts

    history = [parts.ModelRequest([parts.UserPromptPart("Begin.")])]
    for number, step in enumerate(bench.steps):
        history.append(parts.ModelResponse([parts.ToolCallPart(step.tool, step.arguments, f"call_{number}")]))
        history.append(parts.ModelRequest([parts.ToolReturnPart(step.tool, step.result, f"call_{number}")]))
    history.append(parts.ModelResponse([parts.TextPart("That is all.")]))
    with bench.new_store() as store:
        agent = _pydantic_ai(store, [parts.TextPart("Done.") for _ in range(6)])

        def turn():
            history[:] = asyncio.run(agent.run("Go on.", message_history=history)).all_messages()

        turn()
        return timed(turn, 5)


def pydantic_ai_fold_over(bench):
    """A run with `fold_over`, on a document for ten steps"""
    from pydantic_ai import UsageLimits
    from pydantic_ai.messages import TextPart, ToolCallPart

    count, replies = bench.size // 10 + 1, []
    for number in range(count):
        replies += [ToolCallPart("read", {"number": number}), TextPart(NOTE)]
    with bench.new_store() as store:
        agent = _pydantic_ai(store, [*replies, TextPart("Done.")], [reader(bench, count)], fold_over=200)

        def run():
            result = asyncio.run(agent.run("Read them all.", usage_limits=UsageLimits(request_limit=None)))
            assert result.output == "Done."

        return timed(run)


def openai_agents_turn(bench):
    """A later turn, with its client's request to a mock"""
    from agents import Agent, OpenAIChatCompletionsModel, Runner
    from openai import AsyncOpenAI

    from timeslip.integrations.openai_agents import TimeslipSession, memory_tools

    items = [{"role": "user", "content": "Begin."}]
    for number, step in enumerate(bench.steps):
        call = {"call_id": f"call_{number}"}
        items.append(call | {"type": "function_call", "name": step.tool, "arguments": step.arguments})
        items.append(call | {"type": "function_call_output", "output": step.result})
    client = AsyncOpenAI(base_url=f"{bench.upstream}/v1", api_key="none")
    agent = Agent(name="helper", model=OpenAIChatCompletionsModel("gpt-4o", client), tools=[*memory_tools()])
    with bench.new_store() as store, asyncio.Runner() as loop:
        session = TimeslipSession("session", budget=BUDGET, store=store)
        loop.run(session.add_items(items))

        def turn():
            run = Runner.run(agent, "Go on.", session=session, run_config=session.run_config(tracing_disabled=True))
            loop.get_loop().run_until_complete(run)  # `loop.run` would spend most of the time on a `repr` of the result

        turn()
        seconds = timed(turn, 5)
        loop.run(client.close())
    return seconds


def _adapter(kind, store, options):
    require(options.keys() <= inspect.signature(kind).parameters.keys())
    return kind(budget=BUDGET, store=store, **options)


def _langchain(store, replies, tools=(), **options):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

    from timeslip.integrations.langchain import TimeslipMiddleware

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    middleware = _adapter(TimeslipMiddleware, store, options)
    return create_agent(Model(messages=iter(replies)), tools, middleware=[middleware])


def _pydantic_ai(store, replies, tools=(), **options):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from timeslip.integrations.pydantic_ai import TimeslipCapability

    left = iter(replies)
    usage = RequestUsage(output_tokens=5)  # or it would count the input by words, which looks like a dropped prompt
    model = FunctionModel(lambda _messages, _info: ModelResponse([next(left)], usage=usage))
    return Agent(model, tools=tools, capabilities=[_adapter(TimeslipCapability, store, options)])


ROWS = [langchain_turn, langchain_fold_over, pydantic_ai_turn, pydantic_ai_fold_over, openai_agents_turn]
