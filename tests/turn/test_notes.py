"""A request for a note is stored when it ends, which may be after a redaction."""

import asyncio

import pytest
from samples import prose

import timeslip
from timeslip.api.store import forest_of
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep.checking import check

SECRET = "swordfish-7Q2x-marlin"


def read(page: int) -> str:
    return prose(300, page)


@pytest.mark.parametrize("second_fails", [False, True])
async def test_notes_that_are_under_way_during_a_redaction_do_not_store_its_text_again(second_fails):
    steps = [call("update_table", rows={"key": SECRET}), [call("read", page=1), call("read", page=2)]]
    both_asked, asked = asyncio.Barrier(2), []

    async def reply(request):
        if steps:
            return steps.pop(0)
        if len(asked) == 2:
            return "Done."
        asked.append(request)
        is_second = len(asked) == 2
        if is_second:
            assert store.redact(SECRET).entries
        await both_asked.wait()
        return timeslip.ModelError("it is down") if is_second and second_fails else f"The key is {SECRET}."

    with timeslip.open(":memory:") as store:
        agent = timeslip.Agent(model=ScriptedModel(reply), tools=[read], fold_over=50, parallel=2, store=store)
        if second_fails:
            with pytest.raises(timeslip.ModelError, match="it is down"):
                await agent("Read both pages.")
        else:
            assert (await agent("Read both pages.")).text == "Done."
        assert all(SECRET in str(request) for request in asked)
        assert not store.redact(SECRET, dry_run=True).entries
        assert check(forest_of(store)).problems == []
