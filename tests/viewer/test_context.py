"""What fills the context, and why something left it."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from samples import SHARED, assistant, calling, chatter, needs_data, prose, result, user

from timeslip.api.store import forest_of
from timeslip.core.entries import Cut, Insertion
from timeslip.core.tokens import Meter
from timeslip.policy.cutting import cut_to
from timeslip.timeline.head import Head
from timeslip.transcripts.importing import import_file
from timeslip.viewer.page import export
from timeslip.viewer.removed import taken_by
from timeslip.viewer.step import step


def work(timeline, rounds):
    for at in range(rounds):
        timeline.append(calling(f"c{at}", name="read_file", path=f"src/file{at}.py"))
        timeline.append(result(f"c{at}", prose(100, at)))


def head_of(store, timeline):
    forest = forest_of(store)
    return Head(forest, forest.point(forest.find(timeline.head)))


def step_at(store, id):
    forest = forest_of(store)
    return step(forest, forest.find(id))


def in_view(store, id):
    forest = forest_of(store)
    return {item.number for item in forest.point(forest.find(id)).view.shown}


def test_the_parts_add_up_past_300_items_and_after_calibration(store):
    t = store.start(budget=None)
    t.append(user("Look."))
    t.append(calling("big", name="read_file", path="early.log"))
    t.append(result("big", prose(5_000)))
    work(t, 160)
    plain = step_at(store, t.head)
    head = head_of(store, t)
    calibrated = replace(head.view, meter=Meter(ratio=1.5))
    with head.writing():
        head.edit(Insertion(), lambda _: calibrated)
    found = step_at(store, head.entry.id)
    assert found["tokens"] > 1.4 * plain["tokens"]
    assert sum(part["tokens"] for part in found["parts"]) == found["tokens"]
    assert found["parts"][0]["name"] == "results of read_file"
    assert (found["largest"][0]["number"], found["largest"][0]["label"]) == (3, "read_file early.log")


def test_results_in_one_message_are_shared_by_their_size(store):
    t = store.start(format="anthropic", budget=None)
    t.append(user("Look."))
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("long", "short")]
    t.append({"role": "assistant", "content": calls})
    texts = {"long": prose(2_000), "short": prose(20)}
    t.append(user([{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in texts.items()]))
    parts = {part["name"]: part["tokens"] for part in step_at(store, t.head)["parts"]}
    assert parts["results of long"] > 50 * parts["results of short"]


def test_a_lowered_budget_lists_the_messages_and_notes_that_it_took(store):
    t = store.start(budget=20_000)
    first = t.append(user("Look."))
    work(t, 10)
    t.fold(after=first, note=f"THE-NOTE {prose(500)}")
    work(t, 20)
    before = in_view(store, t.head)
    t.configure(budget=1_000)
    left = step_at(store, t.head)["left"]
    assert left["why"] == "The budget was lowered from 20,000 to 1,000 tokens."
    assert left["numbers"] == sorted(before - in_view(store, t.head)) != []
    assert "THE-NOTE" in left["notes"][0]["text"]
    assert left["instead"][0]["text"].startswith("[Archived")


@pytest.mark.parametrize(
    ("why", "words"),
    [("full", "budget of 5,000"), ("cold", "expired"), ("carried", "Carrying"), ("handed", "Another client")],
)
def test_a_cut_says_why_it_was_made(store, why, words):
    t = store.start(budget=5_000)
    work(t, 20)
    head = head_of(store, t)
    with head.writing():
        head.edit(Cut(why=why), lambda view: cut_to(view, 5_000, kept=300))
    assert words in step_at(store, head.entry.id)["left"]["why"]


def test_a_reminder_that_caused_a_cut_says_so(store):
    t = store.start(budget=3_000)
    work(t, 18)
    head = head_of(store, t)
    with head.writing():
        head.give_notice(prose(900))
    left = step_at(store, head.entry.id)["left"]
    assert left["why"] == "This reminder needed room."
    assert left["numbers"] == sorted(in_view(store, t.head) - in_view(store, head.entry.id)) != []


def test_a_message_that_was_clipped_as_it_came_says_so(store):
    t = store.start(budget=1_000)
    assert step_at(store, t.append(user("Hello.")))["left"]["why"] is None
    left = step_at(store, t.append(assistant(prose(5_000))))["left"]
    [clip] = left["clipped"]
    assert (left["numbers"], clip["number"]) == ([], 2)
    assert clip["after"] < 1_000 < clip["before"]


def test_a_message_that_came_back_is_traced_to_the_latest_entry_that_took_it(store):
    forest, t = forest_of(store), store.start(budget=None)
    first = t.append(user("Look."))
    chatter(t, 3)
    fold = t.fold(after=first, note="Talked.")
    assert taken_by(forest, forest.find(t.head), 3)["id"] == fold
    assert taken_by(forest, forest.find(t.head), 1) is None
    t.pin(3)
    head = head_of(store, t)
    with head.writing():
        head.unpin(3)
    assert taken_by(forest, head.entry, 3)["id"] == head.entry.id


@pytest.mark.slow
@needs_data
def test_a_real_session_shows_what_fills_its_context(page, store, viewer):
    forest = forest_of(store)
    imported = import_file(forest, SHARED / "long-sessions" / "25-730c662552-0.jsonl")
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{viewer}/#/{imported.conversations[0].head}/context")
    expect(page.locator(".parts")).to_contain_text("results of Read", timeout=20_000)
    total, *parts = [int(size.replace(",", "")) for size in page.locator(".fill b").all_text_contents()]
    assert total == sum(parts)
    assert parts == sorted(parts, reverse=True)
    expect(page.locator(".largest")).to_contain_text(re.compile(r"\d+: Read \S+"))
    assert page.locator(".panel").evaluate("panel => panel.scrollWidth <= panel.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    reply = next(entry for entry in forest.tree.walk(forest.find(imported.conversations[0].head)) if entry.trace)
    page.goto(f"{viewer}/#/{reply.id}/context")
    expect(page.locator(".fill p b")).to_have_text(f"{reply.trace.usage.input_tokens:,}")
    expect(page.locator(".parts li").first).to_contain_text("not in the log")


@pytest.mark.slow
@pytest.mark.parametrize("exported", [False, True])
def test_an_archived_message_leads_to_the_cut_that_lists_exactly_what_left(page, store, viewer, tmp_path, exported):
    forest, t = forest_of(store), store.start(budget=4_000)
    t.append(user("Look."))
    work(t, 3)
    t.pin(t.append(user("Never touch the tests.")))
    work(t, 100)
    cut = next(forest.tree.walk(forest.find(t.head), kinds=["eviction"]))
    gone = sorted(in_view(store, cut.parent) - in_view(store, cut.id))
    assert gone[0] < 8 < gone[-1]
    address = f"{viewer}/"
    if exported:
        (tmp_path / "a.html").write_text(export(forest, forest.find(t.head)), "utf-8")
        address = (tmp_path / "a.html").as_uri()
    page.goto(f"{address}#/{t.head}/context")
    page.locator(".panel details.archived summary").first.click()
    page.get_by_role("button", name="Why did this leave?").first.click()
    expect(page.locator(".left .why")).to_contain_text("budget of 4,000 tokens", timeout=20_000)
    assert cut.id in page.url
    expect(page.locator(".left .why")).to_contain_text(f"Message {cut.number + 1} needed room")
    expect(page.locator(".entry > .heading .kind")).to_have_text("cut")
    page.get_by_text(f"{len(gone)} messages moved to the archive: 2–7, 9–{gone[-1]}").click()
    expect(page.locator(".gone .card .heading a")).to_have_text([f"message {number}" for number in gone])
    page.get_by_text("In their place").click()
    expect(page.locator(".instead")).to_contain_text("src/file0.py")
    page.get_by_role("button", name=f"Go to message {cut.number + 1}").click()
    expect(page.locator(".entry .place")).to_have_text(f"message {cut.number + 1}")
