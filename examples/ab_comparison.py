"""Give two prompts the same recorded run, and compare their answers. The refund is paid only once."""

import asyncio

from timeslip import Agent
from timeslip.testing import ScriptedModel, call

paid: list[int] = []


def refund(order: int) -> str:
    paid.append(order)
    return "Refunded."


def agent(system_prompt: str | None, answer: str) -> Agent:
    return Agent(system_prompt=system_prompt, model=ScriptedModel([call("refund", order=7), answer]), tools=[refund])


async def main() -> None:
    original = await agent(None, "I have refunded it.")("Order 7 came broken.")

    variants = {"warm": agent("Be warm.", "So sorry! Your money is on its way."), "curt": agent("Be curt.", "Done.")}
    results = await asyncio.gather(*(variant.rerun(original.run_id) for variant in variants.values()))
    for name, result in zip(variants, results, strict=True):
        print(f"{name}: {result.text} (first differs at step {result.differs_at})")
    print("Refunds paid:", paid)


asyncio.run(main())
