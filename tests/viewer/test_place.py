"""The viewer keeps its reader's place while others write, and while its server restarts."""

import re
import socket
from contextlib import contextmanager

import openai
import pytest
from playwright.sync_api import expect
from samples import assistant, chatter, prose, user
from servers import command
from standin import StandIn

from timeslip.api.store import forest_of
from timeslip.serving import in_background
from timeslip.viewer.app import application

pytestmark = pytest.mark.slow

expect.set_options(timeout=20_000)


@pytest.fixture
def long(store):
    """A timeline of 400 messages, most of them archived."""
    t = store.start(budget=3_000)
    with forest_of(store).database.transaction():
        chatter(t, 200)
    return t


def at(page, id):
    expect(page.locator(".entry > .heading code")).to_have_text(id[:8])


def expect_following(page, on):
    expect(page.locator(".follow")).to_have_text("Following" if on else "Follow new steps")


def tree_size(page):
    return int(page.locator(".row").first.get_attribute("aria-setsize"))


@contextmanager
def noticed(page):
    """Waits until the page shows that something was written."""
    size = tree_size(page)
    yield
    expect(page.locator(".row").first).not_to_have_attribute("aria-setsize", str(size))


def open_the_archive(page):
    """Returns a message in it, scrolled to."""
    page.locator(".panel details.archived summary").first.click()
    card = page.locator(".panel details.archived[open] .card").nth(20)
    card.scroll_into_view_if_needed()
    return card


def test_it_follows_the_proxy_until_the_reader_scrolls_or_opens_something(page, store, viewer, tmp_path):
    forest = forest_of(store)
    history = [say(prose(40, turn)) for turn in range(150) for say in (user, assistant)]
    with (
        StandIn(lambda _: f"Answer {len(history)}.") as provider,
        command(
            tmp_path / "log", "serve", "--upstream", provider.url, "--budget", 4_000, "--store", tmp_path / "store.db"
        ) as proxy,
        openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="a-key") as client,
    ):

        def turn():
            history.append(user("Go on."))
            reply = client.chat.completions.create(model="stand-in", messages=history)
            history.append(assistant(reply.choices[0].message.content))
            [conversation] = forest.tree.conversations()
            return forest.tree.newest(conversation).id

        page.goto(f"{viewer}/#/{turn()}")
        expect_following(page, True)
        at(page, followed := turn())
        expect_following(page, True)
        assert followed in page.url

        card = open_the_archive(page)
        expect_following(page, False)
        place = card.bounding_box()
        with noticed(page):
            newest = turn()
        at(page, followed)
        assert card.bounding_box() == place

        page.get_by_role("button", name="Follow new steps").click()
        at(page, newest)
        expect_following(page, True)
        page.locator(".tree").hover()
        page.mouse.wheel(0, -600)
        expect_following(page, False)
        with noticed(page):
            turn()
        at(page, newest)


def test_a_write_to_another_branch_moves_nothing_and_a_rewind_is_followed(page, store, viewer, long):
    other = store.at(long.head)
    long.append(user("This way."))
    other.append(user("That way."))
    chatter(long, 3)
    page.goto(f"{viewer}/#/{long.head}")
    expect(page.locator(".plot polyline").first).to_be_attached()
    row = page.locator(".row", has_text="This way.")
    place = row.bounding_box()
    with noticed(page), forest_of(store).database.transaction():
        chatter(other, 30)
    at(page, long.head)
    assert row.bounding_box() == place
    expect_following(page, True)
    long.rewind(4, note="Start over.")
    at(page, long.head)
    expect(page.locator(".row[aria-selected=true]")).to_be_in_viewport()


def test_an_address_keeps_its_branch_and_one_key_moves_to_the_next(page, store, viewer, long):
    fork = long.head
    old = long.append(user("Old way."))
    new = store.at(fork).append(user("New way."))
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{viewer}/#/{old}")
    at(page, old)
    page.keyboard.press("ArrowLeft")
    at(page, fork)
    page.reload()
    expect(page.locator(".branches")).to_have_text("Branch 1 of 2")
    page.keyboard.press("ArrowRight")
    at(page, old)
    page.keyboard.press("b")
    at(page, new)
    page.get_by_role("button", name="Branch 2 of 2").click()
    at(page, old)
    assert page.evaluate("() => main.scrollWidth <= main.clientWidth")


def test_on_a_phone_a_link_opens_at_its_head_and_back_returns_to_what_was_open(page, store, viewer, long):
    page.set_viewport_size({"width": 390, "height": 800})
    latest = long.append(assistant(prose(200)))
    page.goto(f"{viewer}/#/{latest}")
    card = open_the_archive(page)
    card.get_by_role("link").scroll_into_view_if_needed()
    place = card.bounding_box()
    card.get_by_role("link").click()
    expect(page.locator(".entry > .heading code")).not_to_have_text(latest[:8])
    expect(page.locator(".entry > .heading")).to_be_in_viewport()
    page.go_back()
    at(page, latest)
    assert card.bounding_box() == place

    question = page.get_by_role("button", name="Did it leave the view later?")
    question.click()
    expect(page.locator(".entry .fate")).to_contain_text("No fold or cut has taken it, as of message 401.")
    chatter(long, 40)
    question.click()
    expect(page.locator(".entry > .heading .kind")).to_have_text("cut")


def test_a_redacted_secret_leaves_the_page_without_a_reload(page, store, viewer):
    t = store.start(budget=3_000)
    t.append(user("The password is hunter2-hunter2."))
    chatter(t, 150)
    t.append(user("Again: hunter2-hunter2."))
    page.goto(f"{viewer}/#/{t.head}")
    open_the_archive(page)
    for part in ("#title", ".tree", ".entry", ".panel"):
        expect(page.locator(part)).to_contain_text("hunter2")
    store.redact("hunter2-hunter2")
    expect(page.locator("html")).not_to_contain_text("hunter2")
    at(page, t.head)
    assert "hunter2" not in page.content()


def test_a_comparison_that_is_being_read_offers_to_update(page, store, viewer, long):
    other = store.at(long.head)
    long.append(assistant(f"{prose(300)} THE-END"))
    other.append(assistant("That way."))
    page.goto(f"{viewer}/#/{long.head}/compare")
    panel = page.locator(".panel")
    expect(panel).to_contain_text("That way.")
    other.append(assistant("Further."))
    expect(panel).to_contain_text("Further.")
    panel.get_by_role("button", name="Show all").first.click()
    other.append(assistant("Further still."))
    update = panel.get_by_role("button", name="There are new steps")
    expect(update).to_be_visible()
    expect(panel).to_contain_text("THE-END")
    update.click()
    expect(panel).to_contain_text("Further still.")


def test_the_page_recovers_at_the_same_place_when_the_server_restarts(page, store, long):
    port = 0

    @contextmanager
    def started(token):
        nonlocal port
        with socket.create_server(("127.0.0.1", port)) as listener:
            port = listener.getsockname()[1]
            with in_background(application(forest_of(store), token), listener):
                yield f"http://127.0.0.1:{port}/?token={token}"

    def is_back():
        expect(status).to_have_text("live")
        expect(field).to_have_count(0)
        assert card.bounding_box() == place

    status, field = page.locator("#status"), page.get_by_label("Access token")
    with started("the-first-token") as address:
        page.goto(f"{address}#/{long.head}")
        card = open_the_archive(page)
        place = card.bounding_box()
    expect(status).to_have_text("offline")
    with started("the-first-token"):
        is_back()
    with started("a-pasted-token") as address:
        field.fill("a-wrong-token")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("That was not it.")
        field.fill(address)
        page.keyboard.press("Enter")
        is_back()
    with started("another-tabs-token") as address:
        expect(field).to_be_visible()
        with page.context.new_page() as tab:
            tab.goto(address)
        is_back()
    earlier = forest_of(store).find(long.head).parent
    page.locator(f"#entry-{earlier}").click()
    expect(status).to_have_text("offline")
    with started("another-tabs-token"):
        at(page, earlier)
        page.close()
    assert all(re.search("status of 401|net::ERR_", complaint) for complaint in page.complaints)
    page.complaints.clear()
