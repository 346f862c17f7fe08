"""Where did this error happen? The list's search and the Recall panel."""

import re

import pytest
from playwright.sync_api import expect
from samples import assistant, chatter, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.testing import ScriptedModel, call
from timeslip.viewer import finding

expect.set_options(timeout=20_000)
ERROR = "KeyError: 'crate_no'"
TRACEBACK = 'File "load.py", line 7, in read\n    row = rows[name]\n' * 150 + ERROR


def session(store):
    """Hundreds of messages, many with the error's words, and one with the error."""
    t = store.start(budget=8_000)
    t.append(user("Load the crates."))
    failed = t.append(assistant(TRACEBACK))
    for n in range(150):
        t.append(user(f"No crate has key {n}, which is an error."))
        t.append(assistant(f"{n}: " + "The shelves were counted again. " * 20))
    return t, failed


class Failing(ScriptedModel):
    async def complete(self, request, **options):
        raise timeslip.TimeslipError("quota exhausted")


def search(page, query):
    page.get_by_role("searchbox").fill(query)
    page.keyboard.press("Enter")


@pytest.mark.slow
def test_an_error_on_a_rewound_branch_comes_first_and_opens_at_its_mark(page, store, viewer, tmp_path):
    t, failed = session(store)
    t.rewind(1)
    t.append(assistant("Another way."))
    store.start().append(user("No crate, no key, no error."))
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(viewer)
    search(page, ERROR)
    first = page.locator(".conversation").first
    expect(first.locator("mark")).to_have_text(ERROR)
    expect(first).to_contain_text("not on the newest branch")
    assert page.evaluate("() => main.scrollWidth <= main.clientWidth")
    page.screenshot(path=tmp_path / "found.png")
    first.click()
    expect(page.locator(".entry mark")).to_have_text(ERROR)
    expect(page.locator(".entry mark")).to_be_in_viewport()
    assert failed in page.url
    page.get_by_role("link", name="Clear").click()
    expect(page.locator("mark")).to_have_count(0)
    page.go_back()
    expect(page.locator(".entry mark")).to_have_text(ERROR)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".entry")).to_contain_text("No crate has key 0")
    expect(page.locator("mark, .sought")).to_have_count(0)


@pytest.mark.slow
def test_a_failed_run_shows_its_error_once(page, store, viewer):
    with pytest.raises(timeslip.TimeslipError) as failure:
        timeslip.Agent(model=Failing([]), store=store).run_sync("Go.")
    page.goto(f"{viewer}/#/{failure.value.run_id}")
    expect(page.locator(".entry")).to_contain_text("quota exhausted")
    assert page.locator(".entry").inner_text().count("quota exhausted") == 1


@pytest.mark.slow
def test_a_failed_run_is_found_by_its_error_and_every_kind_of_match_opens_marked(page, store, viewer):
    with pytest.raises(timeslip.TimeslipError, match="quota exhausted"):
        timeslip.Agent(model=Failing([]), store=store).run_sync("Go.")
    store.start().append(user("We stopped at the café, \x1b[1mre\x1b[0m db, to parse_header."))
    for query, mark in [
        ("quota exhausted", "quota exhausted"),
        ("stopping", "stopped"),
        ("cafe", "café"),
        ("db ox", "db"),
        ("parseHeader", "parse"),
    ]:
        page.goto(f"{viewer}/#//search/{query}")
        page.locator(".conversation").click()
        expect(page.locator(".entry mark").first).to_have_text(mark)


@pytest.mark.slow
def test_a_search_says_when_nothing_is_exact_and_is_never_stale(page, store, viewer):
    t, _ = session(store)
    page.goto(viewer)
    search(page, "KeyError: 'pallet_no'")
    expect(page.get_by_role("status").filter(has_text="No exact match")).to_be_visible()
    search(page, "okapi")
    expect(page.locator("main")).to_contain_text("Nothing matches")
    t.append(user("An okapi."))
    expect(page.locator(".conversation mark")).to_have_text("okapi")
    held = []
    page.route(re.compile("query=shelves"), lambda route: held.append(route))
    search(page, "shelves")
    expect(page.locator(".conversations")).to_have_text("Searching…")
    search(page, "crates")
    expect(page.locator(".conversation mark")).to_have_text("crates")


@pytest.mark.slow
def test_recall_puts_the_exact_match_first_and_marks_what_the_answer_would_hold(page, store, viewer):
    t, _ = session(store)
    page.goto(f"{viewer}/#/{t.head}/recall")
    search(page, ERROR)
    cards = page.locator(".panel .card")
    expect(cards.first.locator("mark")).to_have_text(ERROR)
    expect(page.locator(".panel")).to_contain_text(re.compile(r"passages matched\. Showing \d+"))
    answer = finding.recall(forest_of(store), forest_of(store).find(t.head), ERROR)["answer"]
    expect(page.get_by_text("would be given to the model")).to_have_count(answer.count("\n[message "))
    expect(page.get_by_text("given to the model", exact=True)).to_have_count(0)
    cards.first.get_by_role("link").click()
    expect(page.locator(".entry mark")).to_be_in_viewport()


@pytest.mark.slow
def test_back_returns_to_the_same_place_in_the_list(page, store, viewer):
    for n in range(70):
        store.start().append(user(f"Conversation {n}."))
    page.goto(viewer)
    page.get_by_role("button", name="Show more").click()
    chosen = page.locator(".conversation", has_text="Conversation 9.")
    chosen.scroll_into_view_if_needed()
    place = chosen.bounding_box()
    chosen.click()
    expect(page.locator(".entry")).to_contain_text("Conversation 9.")
    page.go_back()
    expect(chosen).to_be_focused()
    assert chosen.bounding_box() == place


def test_identical_passages_are_given_only_as_often_as_the_answer_holds_them(store):
    t = store.start(budget=1_000)
    for _ in range(30):
        t.append(user("The zebra is by the gate. " * 8))
        t.append(assistant("Noted."))
    found = finding.recall(forest_of(store), forest_of(store).find(t.head), "zebra")
    given = [hit["message"] for hit in found["hits"] if hit["given"]]
    assert given
    assert given == [int(number) for number in re.findall(r"\[message (\d+)", found["answer"])]
    assert not found["asked"]


def test_a_recall_that_the_model_made_is_known_as_asked(store):
    t = store.start(budget=3_000)
    t.append(user("The key is under the zebra."))
    chatter(t, 60)
    model = ScriptedModel([call("recall", query="zebra"), "Under the zebra."])
    timeslip.Agent(model=model, store=store, budget=3_000).run_sync("Where is the key?", parent_id=t.head)
    forest = forest_of(store)
    [answered] = [e for e in forest.tree.everything(forest.find(t.head).conversation) if e.speaker == "tool"]
    for step in (answered, forest.find(answered.parent)):
        assert [finding.recall(forest, step, query)["asked"] for query in ("zebra", "okapi")] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("query", ["", "zebra", "gate zebra", "savanna"])
def test_a_conversation_deleted_at_any_moment_of_a_listing_does_not_fail_it(store, monkeypatch, query):
    forest = forest_of(store)
    store.timeline("savanna").append(user("A zebra stays."))
    rows, left = forest.database.rows, [0]

    def deleting(*arguments):
        left[0] -= 1
        if left[0] == 0:
            store.delete(doomed)
            left[0] = 0  # the deletion's own reads do not count
        return rows(*arguments)

    monkeypatch.setattr(forest.database, "rows", deleting)
    for moment in range(1, 1_000):
        doomed = store.timeline("savanna too").append(user("A zebra goes."))
        left[0] = moment
        titles = [c["title"] for c in finding.conversations(forest, query, 50)["conversations"]]
        if left[0] > 0:
            break
        assert "A zebra stays." in titles
        if left[0] < 0:  # the listing read on after it
            assert titles == ["A zebra stays."]
    assert moment > 5
