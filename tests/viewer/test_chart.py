"""The chart: cuts, budgets and cost along a branch."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from samples import SHARED, chatter, needs_data, prose, rows_read, user

from timeslip import Agent, Reply, Usage
from timeslip.api.store import forest_of
from timeslip.reports import spend
from timeslip.testing import ScriptedModel
from timeslip.transcripts.importing import import_file
from timeslip.viewer import chart as charting
from timeslip.viewer.page import LARGEST_EXPORT, export

expect.set_options(timeout=20_000)
SONNET = "claude-sonnet-4-5"
MISS, HIT = "cache_write_tokens", "cached_tokens"


def chart_of(store, id):
    forest = forest_of(store)
    return charting.chart(forest, forest.tree.get(id))


def ask(store, cache, *, model=SONNET, **options):
    """One request on the timeline "t", whose whole prompt is billed as `cache`, if that is given."""

    class Billing(ScriptedModel):
        async def complete(self, request, **options):
            tokens = len(str(request)) // 4
            usage = Usage(tokens, 100)
            if cache:
                usage = replace(usage, **{cache: tokens})
            return Reply((await super().complete(request, **options)).messages, usage)

    Agent(model=Billing([prose(200)], name=model), store=store, **options).run_sync(prose(1_200), timeline="t")
    return store.timeline("t")


def test_a_lost_cache_is_put_down_to_what_came_before_the_request(store):
    ask(store, MISS)
    ask(store, HIT)
    t = ask(store, MISS)
    t.fold(after=1, note="Nothing came of it.")
    ask(store, MISS)
    t = ask(store, HIT)
    with forest_of(store).transaction():
        chatter(t, 40, words=800)
    ask(store, MISS)
    ask(store, MISS, system_prompt="Be brief.")
    t = ask(store, MISS, system_prompt="Be brief.", model="claude-haiku-4-5")
    chart = chart_of(store, t.head)
    assert [loss["why"] for loss in chart["losses"]] == ["unknown", "fold", "cut", "setup", "model"]
    loss = chart["losses"][0]
    assert loss["dollars"] == pytest.approx(loss["tokens"] * (3.75 - 0.3) / 1e6)
    assert chart["spent"][-1] == pytest.approx(t.spend().cost)


def test_a_provider_that_never_caches_loses_no_cache(store):
    ask(store, None)
    assert chart_of(store, ask(store, None).head)["losses"] == []


def test_keeping_everything_is_never_less_than_what_was_in_view(store):
    ask(store, None, system_prompt=prose(3_000))
    points = chart_of(store, ask(store, None, system_prompt="Be brief.").head)["points"]
    assert points[-1]["everything"] >= max(point["high"] for point in points) > points[-1]["high"]


def test_a_growing_branch_is_read_once_and_another_branch_has_its_own_bill(store):
    t = ask(store, MISS)
    with forest_of(store).transaction():
        chatter(t, 600, words=4)
    fork = t.head
    first = chart_of(store, fork)["spent"][-1]
    t = ask(store, MISS)
    with rows_read(store) as rows:
        chart = chart_of(store, t.head)
    assert rows.count < 600
    assert chart["spent"][-1] == pytest.approx(t.spend().cost)
    t.rewind(fork)
    assert chart_of(store, t.append(user("Another way.")))["spent"][-1] == first


@pytest.mark.slow
def test_taps_snap_to_cuts_and_the_budget_line_follows_its_changes_on_a_long_branch(page, viewer, store):
    t = store.start(budget=30_000)
    with forest_of(store).transaction():
        chatter(t, 300, words=150)
        t.configure(budget=15_000)
        chatter(t, 200, words=150)
    cuts = list(forest_of(store).tree.walk(forest_of(store).tree.get(t.head), kinds=["eviction"]))
    page.goto(f"{viewer}/#/{t.head}")
    dots = page.locator(".plot circle[data-kind=eviction]")
    assert len(cuts) > 4
    expect(dots).to_have_count(len(cuts))
    for at, beside in [(0, 9), (1, -9), (-2, 9)]:
        left = dots.nth(at).evaluate("dot => dot.cx.baseVal.value")
        page.locator(".plot").click(position={"x": left + beside, "y": 30})
        expect(page).to_have_url(re.compile(cuts[at].id))
    stairs = re.findall(r" ([\d.]+)H", page.locator(".plot path.budget").get_attribute("d"))
    before, after = map(float, stairs)
    assert before < after


@pytest.mark.slow
def test_a_branch_too_long_for_one_answer_gets_its_whole_bill_and_follows_writes(page, viewer, store):
    t = ask(store, MISS, model="nobody/nothing")
    with forest_of(store).transaction():
        chatter(t, LARGEST_EXPORT // 2 + 50, words=4)
    t = ask(store, HIT, model="nobody/nothing")
    page.goto(f"{viewer}/#/{t.head}")
    summary = page.locator(".bill summary")
    expect(summary).to_contain_text(re.compile(r"Billed for the conversation[\d.]+K tokens"))
    expect(summary).to_contain_text("prices unknown")
    summary.click()
    expect(page.locator(".bill")).to_contain_text("2 requests")
    usage = ask(store, MISS, model="nobody/nothing").spend().usage
    expect(page.locator(".bill-body")).to_contain_text(f"3 requests on this branch: {usage.input_tokens:,} tokens in")
    expect(page.locator(".bill")).to_contain_text("No prices are known for nobody/nothing")
    expect(page.locator(".chart")).not_to_contain_text("$")


@pytest.mark.slow
@needs_data
def test_a_real_session_shows_its_cost_and_where_the_cache_expired_on_a_dark_phone(page, viewer, store):
    forest = forest_of(store)
    head = import_file(forest, SHARED / "long-sessions" / "13-340918e71b-0.jsonl").conversations[0].head
    bill = spend.spent_since(forest, forest.tree.get(head), 0)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{viewer}/#/{head}")
    expect(page.locator(".bill summary")).to_contain_text(spend.dollars(bill.cost))
    page.locator(".bill summary").click()
    expect(page.locator(".causes")).to_contain_text("the cache had expired")
    assert page.locator(".chart").evaluate("chart => chart.scrollWidth") <= 390
    largest = max(chart_of(store, head)["losses"], key=lambda loss: loss["tokens"])
    page.locator(".losses a").first.click()
    expect(page).to_have_url(re.compile(largest["id"]))


@pytest.mark.slow
def test_an_export_shows_the_cost_and_a_tap_opens_the_request_that_lost_the_cache(page, store, viewer, tmp_path):
    ask(store, MISS)
    ask(store, MISS)
    t = ask(store, HIT)
    forest = forest_of(store)
    t.rewind(4)
    t = ask(store, HIT)
    head = forest.find(t.head)
    branch = spend.dollars(spend.spent_since(forest, head, 0).cost)
    whole = spend.dollars(spend.spent(forest, [head.conversation]).cost)
    assert branch != whole
    page.goto(f"{viewer}/#/{t.head}")
    expect(page.locator(".bill summary")).to_contain_text(f"Cost of this branch{branch}")
    expect(page.locator(".bill .whole b")).to_have_text(whole)
    (tmp_path / "a.html").write_text(export(forest, forest.tree.get(t.head)))
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator(".bill summary")).to_contain_text(f"Cost of this branch{branch}")
    expect(page.locator(".bill .whole b")).to_have_text(whole)
    left = page.locator(".cost-plot circle").evaluate("dot => dot.cx.baseVal.value")
    page.locator(".cost-plot").click(position={"x": left + 8, "y": 5})
    expect(page).to_have_url(re.compile(chart_of(store, t.head)["losses"][0]["id"]))
