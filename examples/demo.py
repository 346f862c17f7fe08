"""`make demo`: the embedded model folds a letter, recalls a detail of it, and forgets a branch. It needs no key."""

import asyncio

from timeslip import Agent, Folded, ToolCalled

LETTER = """From the harbour office, to all who keep a boat here.

The east quay will be closed for repairs from 3 March until 20 April. Boats that are moored there must move to the
north basin before the work begins, or the office will tow them at the owner's cost.

The repairs were ordered after the winter storms, when divers found that the sea had scoured the sand from under the
wall. The old piles will be drawn and new ones driven, so there will be some noise on weekdays. We are sorry for the
trouble, and we thank you for your patience.

Water and power in the north basin are free for as long as the work lasts. The showers are behind the chandlery, and
the code for their door is 7351. Please keep dogs on a lead, take your rubbish home, and leave the slipway clear for
the lifeboat at all times."""


def read_letter() -> str:
    """Read the letter that came today."""
    return LETTER


reader = Agent(tools=[read_letter], fold_over={"read_letter": 100}, budget=2_000, max_iter=4, store=":memory:")
talker = Agent(memory_tools=False, store=":memory:")


async def say(agent: Agent, prompt: str, after: str | None) -> str:
    print(f"  you    {prompt}", flush=True)
    run = agent(prompt, parent_id=after)
    async for event in run:
        if isinstance(event, ToolCalled):
            print(f"  call   {event.call.name} {event.call.arguments}", flush=True)
        elif isinstance(event, Folded):
            print(f"  fold   {event.note}", flush=True)
    result = await run
    usage = result.usage
    print(f"  model  {result.text}")
    print(f"         ({usage.cached_tokens:,} of {usage.input_tokens:,} input tokens were cached)")
    return result.run_id


async def main() -> None:
    print("Fold: the model's note takes the place of a letter.")
    folded = await say(reader, "Read the letter. When is the east quay closed?", after=None)

    print("\nRecall: what the note left out is in the archive.")
    await say(reader, "Search the archive: what is the code for the showers?", after=folded)

    print("\nRewind: a branch remembers nothing that came after its parent.")
    opening = await say(talker, "We are planning a boat trip. Say OK.", after=None)
    planned = await say(talker, "We sail on Friday. Say OK.", after=opening)
    await say(talker, "Which day did I say we sail?", after=planned)
    print("  ... and from before the day was chosen, where it can only guess:")
    await say(talker, "Which day did I say we sail?", after=opening)


asyncio.run(main())
