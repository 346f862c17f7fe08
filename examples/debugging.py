"""An agent gave a wrong answer. See what it was sent, and take that run again with a larger budget."""

import asyncio

from timeslip import Agent
from timeslip.testing import ScriptedModel, call


def read_log(day: int) -> str:
    print(f"(the tool reads the log of day {day})")
    quiet = f"All was quiet on day {day}. " * 100
    if day == 1:
        return f"The pump failed. {quiet}"
    return quiet


def model() -> ScriptedModel:
    """It reads four logs, and then answers from what is in view."""
    days = [4, 3, 2, 1]

    def reply(request: dict) -> object:
        if days:
            return call("read_log", day=days.pop())
        if "pump failed" in str(request):
            return "The pump failed."
        return "Nothing failed."

    return ScriptedModel(reply)


async def main() -> None:
    agent = Agent(model=model(), tools=[read_log], budget="3k")
    wrong = await agent("Did anything fail this week?")
    last = agent.store.run(wrong.run_id).steps[-1]
    print(f"At 3k: {wrong.text} Was the fault in the last request? {'pump failed' in str(last.request)}")

    again = await Agent(model=model(), tools=[read_log], budget="8k").rerun(wrong.run_id)
    print(f"At 8k: {again.text} It first differs at step {again.differs_at}, and no log was read again.")


asyncio.run(main())
