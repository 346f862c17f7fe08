"""Each library behind one shape: a context that yields a function which takes one turn.

That function returns how many messages the model was sent, so that a contender cannot win by forgetting. With
`limited`, each keeps to about 32K tokens by its own means.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from benchmarks.turn_cost import Texts

Turn = Callable[[], Awaitable[int]]
WINDOW = 71  # whole turns: about three quarters of 32K


class Instant:
    """A timeslip model. `ScriptedModel` would keep every request, and its memory would be counted as ours."""

    name, format, calls_tools, window = "instant", "chat", True, None

    def __init__(self, texts: Texts) -> None:
        self.texts, self.seen = texts, 0

    async def complete(self, request: dict[str, Any], *, max_tokens: int, on_text: Callable[[str], None]) -> Any:
        from timeslip import Reply

        self.seen = len(request["messages"])
        on_text(self.texts.reply)
        return Reply([{"role": "assistant", "content": self.texts.reply}])


@asynccontextmanager
async def ours(folder: Path, texts: Texts, limited: bool) -> AsyncIterator[Turn]:
    import timeslip

    with timeslip.open(folder / "store.db") as store:
        model = Instant(texts)
        agent = timeslip.Agent(model=model, store=store, budget=32_000 if limited else None)
        last_run = None

        async def turn() -> int:
            nonlocal last_run
            last_run = (await agent(prompt=texts.prompt, parent_id=last_run).collect()).run_id
            return model.seen

        yield turn


@asynccontextmanager
async def timbal(folder: Path, texts: Texts, limited: bool) -> AsyncIterator[Turn]:
    from timbal import Agent
    from timbal.core.memory_compaction import keep_last_n_turns
    from timbal.core.test_model import TestModel
    from timbal.state.tracing.providers.sqlite import SqliteTracingProvider

    seen = [0]

    def answer(messages: list[Any]) -> str:
        seen[0] = len(messages)
        return texts.reply

    limit = {"memory_compaction": keep_last_n_turns(WINDOW), "memory_compaction_ratio": 0.0} if limited else {}
    provider = SqliteTracingProvider.configured(_path=folder / "store.db")
    agent = Agent(name="bench", model=TestModel(handler=answer), tracing_provider=provider, **limit)

    async def turn() -> int:
        await agent(prompt=texts.prompt).collect()
        return seen[0]

    yield turn


@asynccontextmanager
async def langgraph(folder: Path, texts: Texts, limited: bool, *, delta: bool) -> AsyncIterator[Turn]:
    from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
    from langgraph.channels.delta import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.graph.message import _messages_delta_reducer

    class DeltaState(TypedDict):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    seen = [0]

    def model(state: Any) -> dict[str, list[Any]]:
        seen[0] = len(state["messages"])
        old = state["messages"][: -2 * WINDOW] if limited else []
        return {"messages": [*(RemoveMessage(id=message.id) for message in old), AIMessage(texts.reply)]}

    with SqliteSaver.from_conn_string(str(folder / "store.db")) as saver:
        builder = StateGraph(DeltaState if delta else MessagesState).add_node("model", model).add_edge(START, "model")
        graph = builder.compile(checkpointer=saver)

        async def turn() -> int:
            graph.invoke({"messages": [HumanMessage(texts.prompt)]}, {"configurable": {"thread_id": "1"}})
            return seen[0]

        yield turn


@asynccontextmanager
async def openai_agents(folder: Path, texts: Texts, limited: bool) -> AsyncIterator[Turn]:
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, SessionSettings, Usage
    from agents.extensions.memory import AdvancedSQLiteSession
    from openai.types.responses import ResponseOutputMessage, ResponseOutputText

    seen = [0]

    class Fake(Model):
        async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> ModelResponse:
            seen[0] = len(input)
            content = [ResponseOutputText(type="output_text", text=texts.reply, annotations=[])]
            message = ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=content
            )
            return ModelResponse(output=[message], usage=Usage(), response_id=None)

        def stream_response(self, *_: Any, **__: Any) -> Any:
            raise TypeError("this benchmark does not stream")

    settings = SessionSettings(limit=2 * WINDOW if limited else None)
    session = AdvancedSQLiteSession(
        session_id="1", db_path=folder / "store.db", create_tables=True, session_settings=settings
    )
    agent, config = Agent(name="bench", model=Fake()), RunConfig(tracing_disabled=True)  # its tracing uploads

    async def turn() -> int:
        await Runner.run(agent, texts.prompt, session=session, run_config=config)
        return seen[0]

    yield turn
    session.close()


CONTENDERS = {
    "timeslip": ours,
    "timbal": timbal,
    "LangGraph, MessagesState": partial(langgraph, delta=False),
    "LangGraph, DeltaChannel": partial(langgraph, delta=True),
    "OpenAI Agents": openai_agents,
}
