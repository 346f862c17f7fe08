"""Why do these branches differ?"""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from samples import assistant, chatter, cli, prose, user

import timeslip
from timeslip.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

expect.set_options(timeout=20_000)


def look_up(crate: int) -> str:
    """Find a crate."""
    return f"Crate {crate} is on the quay."


async def awaited(run):
    return await run


def test_a_rerun_opens_beside_its_original_at_the_first_difference(page, store, viewer, tmp_path):
    t = store.start()
    chatter(t, 150)

    def agent(name, crates, answer, rule, budget):
        replies = [*(call("look_up", crate=crate) for crate in crates), answer, "Goodbye."]
        model = ScriptedModel(replies, name=name)
        system = f"{prose(600)} {rule}"
        return timeslip.Agent(model=model, tools=[look_up], system_prompt=system, budget=budget, store=store)

    old = agent("old-model", [1, 2], "Both are there.", "Be thorough.", 30_000)
    original = old.run_sync("Where are the crates?", parent_id=t.head)
    old.run_sync("Thanks.", parent_id=original.run_id)
    new = agent("new-model", [1], "One is there.", "Be brief.", 20_000)
    with ThreadPoolExecutor() as pool:  # the browser has this thread's event loop
        again = pool.submit(asyncio.run, awaited(new.rerun(original.run_id))).result()
    t.append(user("A newer branch, which has nothing to do with it."))
    cli("export", again.run_id, "--html", "--output", tmp_path / "a.html", "--store", tmp_path / "store.db")

    page.set_viewport_size({"width": 390, "height": 1500})
    page.emulate_media(color_scheme="dark")
    for address in ((tmp_path / "a.html").as_uri(), f"{viewer}/"):
        page.goto(f"{address}#/{again.run_id}/compare")
        panel = page.locator(".panel")
        expect(panel).to_contain_text(f"This branch is a re-run of {original.run_id[:8]}")
        for row in ("Modelnew-modelold-model", "Budget20,000 tokens30,000 tokens", "Be brief.*Be thorough"):
            expect(panel.locator(".differences")).to_contain_text(re.compile(row, re.S))
        expect(panel.locator(".answers pre")).to_have_text(["One is there.", "Both are there."])
        for side, text in zip(panel.locator(".beside > div").all(), ("One is there", "look_up"), strict=True):
            expect(side.locator(".card").first).to_contain_text(re.compile(f"message 304.*{text}", re.S))
        assert page.evaluate("() => main.scrollWidth <= main.clientWidth")

    twins = []
    for _ in range(2):
        same = agent("old-model", [1, 2], "Both are there.", "Be thorough.", 30_000)
        with ThreadPoolExecutor() as pool:
            twins.append(pool.submit(asyncio.run, awaited(same.rerun(original.run_id))).result())
    page.goto(f"{viewer}/#/{twins[0].run_id}/compare")
    expect(page.locator(".verdict")).to_have_text("No difference, until this branch ends and the other goes on")
    page.goto(f"{viewer}/#/{twins[0].run_id}/compare/{twins[1].run_id}")
    expect(page.locator(".verdict")).to_have_text("No difference in calls, results or answers")


def test_the_other_branch_is_kept_through_growth_and_reloads_and_never_swapped(page, store, viewer, tmp_path):
    t = store.start()
    chatter(t, 150)
    fork = t.head
    question = t.append(user("Try the index."))
    t.append(assistant(prose(400)))
    t.fold(after=question, note="The index is fine.")
    mine = store.at(t.head)
    t.rewind(fork, note="Not the index.")
    chosen = t.append(assistant("It is the lock."))

    page.goto(f"{viewer}/#/{mine.head}/compare")
    panel = page.locator(".panel")
    expect(panel.locator(".edits")).to_contain_text(re.compile("The index is fine.*Not the index", re.S))
    t.append(assistant("It is the lock, for certain."))
    expect(panel.locator(".answers")).to_contain_text("for certain")
    store.at(chosen).append(assistant("A third way."))
    expect(panel.locator("option")).to_have_count(2)
    page.reload()
    expect(panel.locator(".answers")).to_contain_text("for certain")

    page.goto(f"{viewer}/#/{t.head}/compare/{t.head}")
    expect(panel).to_contain_text("This is the branch that you chose")
    page.goto(f"{viewer}/#/{mine.head}/compare/{'0' * 16}")
    expect(panel).to_contain_text("The other branch is not here")
    assert "404" in page.complaints.pop()
    panel.locator("select").select_option(index=1)
    expect(panel.locator(".answers")).to_contain_text("A third way.")
