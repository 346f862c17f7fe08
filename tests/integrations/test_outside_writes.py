"""What a program writes to the timeline that has an adapter's conversation's name."""

import pytest
from frameworks import LangChain, OpenAIAgents
from samples import flat, prose
from standin import Say, StandIn

ADAPTERS = pytest.mark.parametrize(("kind", "protocol"), [(LangChain, "chat"), (OpenAIAgents, "responses")])


@ADAPTERS
async def test_pins_and_rows_are_sent_from_then_on_through_cuts_and_folds(store, kind, protocol):
    steps = []
    with StandIn(lambda _: steps.pop(0) if steps else "ok") as provider:
        agent = kind(protocol, provider.url, store, 3_000, name="support")
        steps.append("The parcel number is P-7731.")
        await agent.say("Hello.")
        await agent.say("Thanks.")
        t = store.timeline("support")
        t.update_table({"tier": "gold-member"})
        t.pin(2)
        t.append({"role": "user", "content": "Never promise a refund."}, pin=True)
        for turn in range(6):
            steps += [
                Say("", [("read", {"path": f"f{turn}"})]),
                Say("", [("fold", {"note": "Dull."})]),
                prose(500, turn),
            ]
            await agent.say(f"Read file {turn}.")
            for request in provider.requests[-3:]:
                sent = flat(request.body)
                assert [sent.count(text) for text in ("P-7731", "Never promise a refund.")] == [1, 1]
                assert "gold-member" in sent
    assert ("Archived" in sent, provider.violations) == (True, [])
    assert store.timeline("support").table == {"tier": "gold-member"}


@ADAPTERS
async def test_a_row_written_during_a_request_is_kept_and_an_earlier_fork_lacks_it(store, kind, protocol):
    def answer(request):
        if "Write now." in flat(request.body) and not store.timeline("support").table:
            store.timeline("support").update_table({"tier": "gold-member"})
        return "ok"

    with StandIn(answer) as provider:
        agent = kind(protocol, provider.url, store, 3_000, name="support")
        await agent.say("Hello.")
        early = await agent.here()
        await agent.say("Second.")
        await agent.say("Write now.")
        await agent.say("Well?")
        assert "gold-member" in flat(provider.requests[-1].body)
        await agent.go_back(early)
        await agent.say("Another way.")
        assert "gold-member" not in flat(provider.requests[-1].body)


async def test_two_chats_with_no_name_each_keep_their_own_thinking(store):
    steps = [Say("Hello.", thinking="thought-first"), Say("Hello.", thinking="thought-second")]
    with StandIn(lambda _: steps.pop(0) if steps else "ok") as provider:
        chats = [LangChain("anthropic", provider.url, store, 9_000, checkpointer=None, system_prompt=s) for s in "AB"]
        said = [await chat.agent.ainvoke({"messages": ["Hi"]}) for chat in chats]
        await chats[0].agent.ainvoke({"messages": [*said[0]["messages"], "Well?"]})
    assert "thought-first" in flat(provider.requests[-1].body)
