"""One small agent in each framework, behind one interface. Each imports its framework only when it is used."""

import json

from samples import prose
from sdk_clients import Client

import timeslip


def read(path: str) -> str:
    """Read a file."""
    return f"{prose(450, path)} The serial of {path} is SN-{path}-4471. {prose(450, path)}"


class LangChain:
    def __init__(
        self,
        protocol,
        url,
        store,
        budget,
        *,
        name="thread",
        sync=False,
        tools=(read,),
        model="m",
        cut="full",
        ours=None,
        **options,
    ):
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from timeslip.integrations.langchain import TimeslipMiddleware

        if protocol == "anthropic":
            from langchain_anthropic import ChatAnthropic

            thinking = {"type": "enabled", "budget_tokens": 1024}
            model = ChatAnthropic(model="claude", base_url=url, api_key="k", max_tokens=2_000, thinking=thinking)
        else:
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model=model, base_url=f"{url}/v1", api_key="k", use_responses_api=protocol != "chat")
        middleware = [
            TimeslipMiddleware(budget=budget, store=store, cut=cut, **ours or {}),
            *options.pop("middleware", []),
        ]
        options = {"checkpointer": InMemorySaver(), "system_prompt": "Be brief."} | options
        self.model = model
        self.agent = create_agent(model, list(tools), middleware=middleware, **options)
        self.thread = self.config = {"configurable": {"thread_id": name}}
        self.sync = sync

    async def say(self, prompt):
        arguments = {"messages": [{"role": "user", "content": prompt}]}, self.config
        self.state = self.agent.invoke(*arguments) if self.sync else await self.agent.ainvoke(*arguments)
        self.config = self.thread
        return self.state["messages"][-1].text

    async def here(self):
        return self.agent.get_state(self.thread).config

    async def go_back(self, checkpoint):
        self.config = checkpoint

    async def history(self):
        return str(self.state["messages"])


class PydanticAI:
    def __init__(
        self, protocol, url, store, budget, *, name=None, tools=(read,), model="gpt-5", cut="full", ours=None, **options
    ):
        from pydantic_ai import Agent
        from pydantic_ai.models import anthropic, openai
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        from timeslip.integrations.pydantic_ai import TimeslipCapability

        if protocol == "anthropic":
            model = anthropic.AnthropicModel("claude-sonnet-4-5", provider=AnthropicProvider(base_url=url, api_key="k"))
            options["model_settings"] = {"thinking": "low"}
        else:
            kind = openai.OpenAIChatModel if protocol == "chat" else openai.OpenAIResponsesModel
            model = kind(model, provider=OpenAIProvider(base_url=f"{url}/v1", api_key="k"))
        capability = TimeslipCapability(budget=budget, store=store, cut=cut, **ours or {})
        self.agent = Agent(model, instructions="Be brief.", tools=tools, capabilities=[capability], **options)
        self.messages = []

    async def say(self, prompt):
        result = await self.agent.run(prompt, message_history=self.messages)
        self.messages = result.all_messages()
        return result.output

    async def here(self):
        return list(self.messages)

    async def go_back(self, messages):
        self.messages = messages

    async def history(self):
        return str(self.messages)


class OpenAIAgents:
    def __init__(
        self, protocol, url, store, budget, *, name="session", tools=(read,), model="m", cut="full", ours=None
    ):
        import agents
        import openai

        from timeslip.integrations.openai_agents import TimeslipSession, memory_tools

        kind = agents.OpenAIChatCompletionsModel if protocol == "chat" else agents.OpenAIResponsesModel
        model = kind(model, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k"))
        ours = ours or {}
        offered = list(map(agents.function_tool, tools))
        if ours.get("memory_tools", True):
            offered += memory_tools()
        self.agent = agents.Agent(name="reader", instructions="Be brief.", model=model, tools=offered)
        self.session = TimeslipSession(name, budget=budget, store=store, cut=cut, **ours)

    async def say(self, prompt):
        from agents import Runner

        return (
            await Runner.run(self.agent, prompt, session=self.session, run_config=self.session.run_config())
        ).final_output

    async def here(self):
        return len(await self.session.get_items())

    async def go_back(self, length):
        for _ in range(await self.here() - length):
            await self.session.pop_item()

    async def history(self):
        return str(await self.session.get_items())


class OwnLoop:
    def __init__(self, protocol, url, store, budget, *, name=None, cut="full"):
        client = Client(protocol, url, read=read)
        self.t = store.start(budget=budget, format=protocol, system_prompt="Be brief.", tools=client.options["tools"])
        self.memory = timeslip.Memory(self.t, cut=cut)
        self.create = {
            "chat": lambda **request: client.sdk.chat.completions.create(model="m", **request),
            "anthropic": lambda **request: client.sdk.messages.create(model="m", max_tokens=1_000, **request),
            "responses": lambda **request: client.sdk.responses.create(model="m", store=False, **request),
        }[protocol]

    async def say(self, prompt):
        self.t.append({"role": "user", "content": prompt})
        while calls := self.memory.record(self.create(**self.memory.request())):
            for call in calls:
                if not self.memory.handle(call):
                    self.memory.add_result(call, read(**json.loads(call.arguments)))
        return self.t.read(self.t.head).text

    async def here(self):
        return self.t.head

    async def go_back(self, head):
        self.t.rewind(head)

    async def history(self):
        return str(list(self.t.history()))
