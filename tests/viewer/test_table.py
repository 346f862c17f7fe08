"""How did this value change?"""

import pytest
from playwright.sync_api import expect
from samples import chatter

from timeslip.api.store import forest_of
from timeslip.viewer.page import export

pytestmark = pytest.mark.slow

expect.set_options(timeout=20_000)


@pytest.mark.parametrize("exported", [False, True])
def test_a_row_opens_its_history_and_a_write_says_what_it_did(page, store, viewer, tmp_path, exported):
    t = store.start(budget=4_000)
    t.update_table({"owner": "Mara"})
    for size in range(60):
        chatter(t, 2, words=8)
        t.update_table({"pool/size": size})
    kept = t.head
    t.update_table({"pool/size": "on another branch"})
    t.rewind(kept)
    t.update_table({"owner": None})
    address = f"{viewer}/"
    if exported:
        forest = forest_of(store)
        (tmp_path / "a.html").write_text(export(forest, forest.find(t.head)), "utf-8")
        address = (tmp_path / "a.html").as_uri()

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{address}#/{t.head}/table")
    changes = page.locator(".history td")
    expect(page.locator(".entry td")).to_have_text("deletedwas Mara")
    page.locator(".entry").get_by_role("link", name="owner").click()
    expect(changes).to_have_text(["deletedwas Mara", "set to Mara"])
    page.locator(".panel").get_by_role("link", name="pool/size").click()
    expect(changes).to_have_text([f"set to {size}was {size - 1}" for size in range(59, 9, -1)])
    assert page.evaluate("() => main.scrollWidth <= main.clientWidth")
    page.get_by_role("link", name="Earlier changes").click()
    expect(changes).to_have_count(10)
    page.locator(".history").get_by_role("link", name="after 8 messages").click()
    expect(page.locator(".entry td")).to_have_text("set to 1was 0")
