"""The viewer and its export, in a real Chromium."""

import json
import re
from pathlib import Path

import httpx2
import pytest
import stories
from playwright.sync_api import expect
from samples import SHARED, assistant, calling, chatter, cli, needs_data, prose, result, rows_read, user
from servers import command, serving

import timeslip
from timeslip.api.store import forest_of
from timeslip.testing import ScriptedModel, call
from timeslip.transcripts.importing import import_file
from timeslip.viewer import answers, chart, finding
from timeslip.viewer.app import application
from timeslip.viewer.step import step as step_at

pytestmark = pytest.mark.slow

expect.set_options(timeout=20_000)
HOSTILE = '</script><script>alert(1)</script><img src=x onerror="alert(2)"><a href="javascript:alert(3)">$data</a><!--'


@pytest.fixture(params=["served", "exported"])
def address(request, viewer, tmp_path):
    """Gives the address of an entry."""

    def exported(id):
        output = ("--output", tmp_path / "a.html", "--store", tmp_path / "store.db")
        assert cli("export", id, "--html", "--patch", *output).returncode == 0
        return f"{(tmp_path / 'a.html').as_uri()}#/{id}"

    return exported if request.param == "exported" else lambda id: f"{viewer}/#/{id}"


def tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()
    expect(page.locator(".tabs [aria-current]")).to_have_text(name)
    return page.locator(".panel")


def at(page, text):
    expect(page.locator(".entry")).to_contain_text(text)
    expect(page.locator(".row[aria-selected=true]")).to_contain_text(text)


def test_every_view_of_a_run_with_folds_and_branches(page, store, tmp_path, address):
    (tmp_path / "work").mkdir()
    story = stories.incident(store, tmp_path / "work")
    page.goto(address(story.last))
    panel = page.locator(".panel")
    expect(panel.locator(".fill")).to_contain_text("of 4,000 tokens")
    fill = [int(size.replace(",", "")) for size in panel.locator(".fill b").all_text_contents()]
    assert min(fill) > 0
    assert fill[0] == sum(fill[1:])
    assert not re.search("eviction|framing|digest|pointer", page.locator("body").inner_text())
    expect(page.locator(".entry dl")).to_contain_text("openai/stand-in")
    panel.locator("details.archived summary").first.click()
    expect(panel.locator("details.archived .card").first).to_be_visible()
    panel.get_by_role("button", name="Open beside message 11").click()
    expect(panel.locator(".beside")).to_contain_text(
        re.compile("a reindex job held a lock.*lock wait on orders_pkey", re.S)
    )

    expect(tab(page, "Request")).to_contain_text("It matches the hash")
    shown = cli("show", story.last, "--json", "--store", tmp_path / "store.db").stdout
    assert json.loads(panel.locator("pre").text_content()) == json.loads(shown)["request"]
    expect(tab(page, "Table")).to_contain_text("concurrent reindex")
    expect(tab(page, "Compare").locator(".patch")).to_contain_text("+pool = 200")
    expect(panel.locator(".beside")).to_contain_text(re.compile("Fix the reindex job.*Try a bigger pool", re.S))
    tab(page, "Branch").get_by_role("button", name="Copy: In the chat").click()
    expect(panel).to_contain_text(f"timeslip chat --resume {story.last}")
    expect(panel).to_contain_text(re.compile("Copied|Selected"))

    expect(page.locator(".legend").first).to_contain_text(re.compile("Budget4KKeeping everything7"))
    expect(page.locator(".legend .key[data-kind]")).to_have_text(["Cut", "Fold", "Rewind"])
    expect(page.locator(".axis")).to_contain_text(re.compile("^message.*10.*20.*30"))
    assert page.locator(".chart").bounding_box()["height"] < 800 / 4
    assert not re.search("eviction|framing|digest|pointer", page.locator("body").inner_text())
    for kind, text in (("eviction", "tokens won back"), ("rewind", "only hides the lock"), ("fold", "api: /checkout")):
        dot = page.locator(f".plot circle[data-kind={kind}]").first.bounding_box()
        page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
        at(page, text)
    expect(tab(page, "Table")).to_contain_text("The table is empty at this step")
    assert all(url.startswith(page.url.split("#")[0]) for url in page.asked)


def test_keys_walk_through_time_and_every_entry_has_an_address(page, store, address):
    t = store.start()
    first, old = t.append(user("First.")), t.append(assistant("Old way."))
    t.rewind(first)
    t.append(assistant("New way."))
    page.goto(address(old))
    at(page, "Old way.")
    for key, text in (
        ("ArrowLeft", "First."),
        ("ArrowRight", "Old way."),
        ("ArrowDown", "New way."),
        ("Home", "budget"),
    ):
        page.keyboard.press(key)
        at(page, text)
    for _ in range(5):
        page.keyboard.press("ArrowRight")
    at(page, "New way.")
    assert t.head in page.url
    page.reload()
    at(page, "New way.")


def test_stored_text_stays_text(page, store, address, tmp_path):
    (work := tmp_path / "work").mkdir()
    t = store.timeline(HOSTILE, system_prompt=HOSTILE, workspace=work)
    first = t.append(user(f"{HOSTILE}\0\ud800"))
    store.at(first).append(assistant(HOSTILE))
    t.append(calling("a", name=HOSTILE))
    (work / "<img src=x onerror=alert(4)>").write_text(HOSTILE)
    t.append(result("a", HOSTILE * 9))
    t.update_table({HOSTILE: HOSTILE})
    t.fold(after=first, note=HOSTILE)
    page.goto(address(t.head))
    for name in ("Request", "Table", "Compare", "Context"):
        expect(tab(page, name)).to_contain_text("<script>alert(1)</script>")
        assert page.locator("script").count() == 2
        assert page.locator("img, a[href^=javascript]").count() == 0


def test_what_is_shown_is_exact(page, store, address):
    t = store.timeline("exact", budget=8_000)
    first = t.append(user(f"{'😀' * 200} {prose(500)} THE-END"))
    t.append(assistant(prose(3_000)))
    t.append(calling("a", name="edit", text='say "hi"\nthen go', id=12345678901234567891, also={"a": [1, 2]}))
    t.append(result("a", "\x1b[31mFAILED\x1b[0m twice"))
    t.update_table({"id": 12345678901234567891})
    t.fold(after=first, note=f"See [Table 2]. {prose(600)} NOTE-END")
    t.append(user(prose(15_000) + " MIDDLE " + prose(15_000)))
    page.goto(address(t.head).replace(t.head, "exact"))
    expect(page.locator(".panel .card").first).to_be_visible()
    while (buttons := page.locator(".panel").get_by_role("button", name="Show all")).count():
        buttons.first.click()
    expect(page.locator(".panel")).to_contain_text("THE-END")
    expect(page.locator(".panel")).to_contain_text("more characters are archived")
    expect(page.locator(".panel")).not_to_contain_text("MIDDLE")
    assert int(page.locator(".fill [data-kind=table] b").text_content()) < 50
    expect(tab(page, "Table")).to_contain_text("12345678901234567891")
    page.locator(".row", has_text="→ edit text: say").click()
    expect(page.locator(".entry pre")).to_have_text(
        '→ edit text: say "hi" then go id: 12345678901234567891 also: {"a": [1, 2]}'
    )
    page.keyboard.press("ArrowRight")
    at(page, "FAILED twice")
    expect(tab(page, "Context").locator(".source")).to_contain_text('edit text: say "hi"')
    page.locator(".row[data-kind=fold]").click()
    page.locator(".entry .card[data-kind=note]").get_by_role("button").click()
    expect(page.locator(".entry")).to_contain_text("NOTE-END")


def test_only_real_calls_are_laid_out_and_only_real_colour_codes_go(page, store, address):
    t = store.start(budget=None)
    source = r'red {"code": "\u001b[31m"}'
    t.append(user(source))
    words = 'Like so:\nname({"a": 1})\nedit({"b": 2})\n```'
    calls = {HOSTILE: '{"<b>": "<i>"}', "broken": '{"a": oops, "b', "edit": json.dumps({"text": "\x1b[1mbold"})}
    made = [{"id": name, "type": "function", "function": {"name": name, "arguments": it}} for name, it in calls.items()]
    reply = t.append({"role": "assistant", "content": words, "tool_calls": made})
    t.append(result("edit", "\x1b[38:5:1mred\x1b(B\x1b[m \x1b]8;;file:///a\x07link\x1b]8;;\x07"))
    page.goto(address(t.head))
    at(page, "red link")
    shown = f'{words} → {HOSTILE} <b>: <i> broken({{"a": oops, "b) → edit text: bold'
    expect(page.locator(".panel .card[data-kind=assistant] pre")).to_have_text(shown)
    expect(page.locator(".panel .card[data-kind=user] pre")).to_have_text(source)
    expect(page.locator(".largest")).to_contain_text(source)
    expect(page.locator(f"#entry-{reply}")).to_contain_text(f"{words} → </script>")
    page.locator(f"#entry-{reply}").click()
    expect(page.locator(".entry pre")).to_have_text(shown)


def test_a_sub_agent_is_shown_under_its_call_and_leads_back_to_it(page, store, address):
    clerk = timeslip.Agent(name="clerk", model=ScriptedModel(["Paid."]))
    model = ScriptedModel([call("clerk", prompt="Settle it."), "Done."])
    run = timeslip.Agent(model=model, tools=[clerk.as_tool()], store=store).run_sync("It came broken.")
    page.goto(address(run.run_id))
    page.locator(".row", has_text="→ clerk").click()
    expect(page.locator(".entry .sub-agent pre")).to_have_text("Paid.")
    page.locator(".entry .sub-agent").get_by_role("link").click()
    at(page, "clerk: answer")
    page.locator(".row[data-kind=delegation]").click()
    page.get_by_role("link", name="Go to its call").click()
    at(page, "prompt: Settle it.")


def test_recall_at_a_reply_does_not_know_that_reply(store):
    run = timeslip.Agent(model=ScriptedModel(["A zebra."]), store=store).run_sync("An okapi?")
    forest = forest_of(store)
    assert [finding.recall(forest, forest.find(run.run_id), word)["total"] for word in ("okapi", "zebra")] == [1, 0]


def test_recall_is_as_of_the_step(page, store, viewer):
    t = store.start(budget=1_000)
    t.append(user("Hello."))
    early = t.append(assistant("Hi."))
    t.append(user("The key is under the zebra."))
    chatter(t, 20)
    for id, expected in ((t.head, "given to the model"), (early, "Nothing matches at this step")):
        page.goto(f"{viewer}/#/{id}")
        expect(page.locator(".entry code")).to_have_text(id[:8])
        tab(page, "Recall").get_by_role("searchbox").fill("zebra")
        page.keyboard.press("Enter")
        expect(page.locator(".panel")).to_contain_text(expected)


def test_the_list_is_searchable_and_both_pages_keep_up_with_a_writer(page, viewer, tmp_path):
    page.goto(viewer)
    expect(page.locator("main")).to_contain_text("No conversations yet")
    with timeslip.open(tmp_path / "store.db") as writer:
        writer.start().append(user("About lighthouses."))
        t = writer.timeline("savanna")
        t.append(user("About zebras."))
        expect(page.locator(".conversation")).to_have_count(2)
        for query, count in (("okapi", 0), ("AVANN", 1), ("nothing", 0), ("zebra", 1)):
            page.get_by_role("searchbox").fill(query)
            page.keyboard.press("Enter")
            expect(page.locator(".conversation")).to_have_count(count)
        page.locator(".conversation").click()
        at(page, "About zebras.")
        page.get_by_role("button", name="Follow new steps").click()  # a search opens at its match, and stays there
        expect(page.locator(".follow")).to_have_text("Following")
        t.append(assistant("They have stripes."))
        at(page, "They have stripes.")
        t.rewind(1, note="Ask about manes.")
        at(page, "Ask about manes.")
        page.go_back()
        expect(page.get_by_role("searchbox")).to_have_value("zebra")


@needs_data
def test_every_view_of_a_real_transcript_at_phone_width_in_the_dark(page, store, address):
    path = next((SHARED / "transcripts" / "claude-code" / "compacted").iterdir())
    head = import_file(forest_of(store), path).conversations[0].head
    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(address(head))
    page.get_by_role("button", name="Open beside").click()
    expect(page.locator(".beside .archived .card")).to_have_count(answers.PAGE)
    page.locator(".beside").get_by_role("button", name="Show more").click()
    expect(page.locator(".beside .archived .card").nth(answers.PAGE)).to_be_attached()
    for name in ("Request", "Table", "Recall", "Compare", "Branch", "Context"):
        expect(tab(page, name)).not_to_be_empty()
        assert page.evaluate("() => main.scrollWidth <= main.clientWidth")
    expect(page.locator("body")).to_have_css("background-color", "rgb(19, 20, 23)")
    page.get_by_role("button", name="light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 245)")


def test_a_token_is_asked_for_and_errors_say_what_is_wrong(page, store):
    store.start().append(user("Private."))
    with serving(application(forest_of(store), "a-token-of-some-length")) as url:
        page.goto(url)
        page.get_by_label("Access token").fill("a-token-of-some-length")
        page.keyboard.press("Enter")
        expect(page.locator(".conversation")).to_contain_text("Private.")
        page.goto(f"{url}/#/nowhere")
        expect(page.get_by_role("alert")).to_contain_text("no entry, run or name matches 'nowhere'")
        page.close()
    assert [re.search(r"status of (\d+)", complaint)[1] for complaint in page.complaints] == ["401", "404"]
    page.complaints.clear()


def printed_address(log):
    return re.search(r"http://\S+/\?token=\S+", log.read_text())[0]


def test_each_start_has_a_new_token_without_which_nothing_is_read(store, tmp_path):
    store.start().append(user("Private."))
    log, tokens = tmp_path / "log", []
    for _ in range(2):
        with command(log, "ui", "--store", tmp_path / "store.db") as ui, httpx2.Client(base_url=ui.url) as client:
            assert client.get("/api/conversations").status_code == 401
            tokens.append(token := printed_address(log).partition("=")[2])
            assert token not in client.get("/").text + client.get(printed_address(log)).text
            assert "Private." in client.get("/api/conversations", headers={"x-timeslip-token": token}).text
        assert log.read_text().count(token) == 1
    assert tokens[0] != tokens[1]


def test_the_printed_address_opens_every_tab_and_its_token_is_not_passed_on(page, store, tmp_path):
    id = store.start().append(user("Private."))
    referrers = []
    page.on("request", lambda request: referrers.append(request.headers.get("referer")))
    with command(
        tmp_path / "log", "ui", "--store", tmp_path / "store.db", TIMESLIP_TOKEN="a token & #more+of%20it"
    ) as ui:
        page.goto(f"{printed_address(tmp_path / 'log')}#/{id}")
        at(page, "Private.")
        assert page.url == f"{ui.url}/#/{id}"
        page.reload()
        at(page, "Private.")
        other = page.context.new_page()
        other.goto(page.url)
        at(other, "Private.")
        other.close()
        page.close()
    assert not any(referrers)


def test_a_page_without_the_lines_of_files_says_how_to_get_them(page, store, tmp_path):
    (tmp_path / "work").mkdir()
    story = stories.incident(store, tmp_path / "work")
    cli("export", story.last, "--html", "--output", tmp_path / "a.html", "--store", tmp_path / "store.db")
    page.goto((tmp_path / "a.html").as_uri())
    expect(tab(page, "Compare")).to_contain_text("Export with --patch")


def test_it_only_reads_and_only_for_its_own_page(viewer):
    with httpx2.Client(base_url=viewer) as client:
        assert "default-src 'none'; script-src 'sha256-" in client.get("/").headers["content-security-policy"]
        assert client.post("/api/conversations").status_code == 405
        assert client.get("/api/rows?segment=-1").status_code == 400
        for headers in ({"host": "rebound.test"}, {"origin": "https://page.test"}):
            assert client.get("/api/conversations", headers=headers).status_code == 403


def test_what_is_loaded_does_not_grow_with_the_conversation(page, store, viewer):
    forest, t, read = forest_of(store), store.start(budget=1_000), []
    for turns in (500, 1_500):
        with forest.database.transaction():
            chatter(t, turns, words=20)
        chart.chart(forest, forest.tree.get(t.head))  # the bill needs every entry, once
        forest.forget()
        with rows_read(store) as tally:
            page.goto(f"{viewer}/?{turns}#/{t.head}")
            expect(page.locator(".row[aria-selected=true]")).to_be_visible()
            expect(page.locator(".plot polyline.in-view")).to_be_visible()
        assert page.locator(".row").count() < 50
        read.append(tally.count)
        page.goto("about:blank")  # or it would follow the next writes
    assert read[1] < 1.5 * read[0]


def test_a_message_links_to_the_fold_that_took_it_later(page, store, address):
    t = store.start()
    hello = t.append(user("Hello"))
    tangent = t.append(assistant(prose(300)))
    t.fold(after=hello, note="Nothing came of it.")
    page.goto(address(tangent))
    expect(page.locator(".entry .place")).to_have_text("message 2")
    expect(page.locator(".row .number")).to_have_text(["", "1", "2", ""])
    page.get_by_role("button", name="Did it leave the view later?").click()
    at(page, "Nothing came of it.")
    expect(page.locator(".entry .place")).to_have_text("after message 2")


def test_a_thread_is_shown_with_each_message_either_in_view_or_archived(page, store, viewer):
    forest = forest_of(store)
    import_file(forest, Path(__file__).parents[1] / "fixtures" / "export-2.jsonl")
    head = forest.find("chat")
    page.goto(f"{viewer}/#/{head.id}")
    panel = page.locator(".panel")
    expect(panel.locator(".card[data-kind=notice]")).to_contain_text("ends the result above")
    expect(panel.locator(".card[data-kind=table]")).to_contain_text("owner: Mara")
    assert panel.locator(".card[data-kind=pointer]").count() > 1
    step = step_at(forest, head)
    numbers = [item["number"] for item in step["items"] if "number" in item]
    for label in panel.locator("details.archived summary").all_text_contents():
        ends = list(map(int, re.findall(r"\d+", label)))
        numbers += range(ends[0], ends[-1] + 1)
    assert sorted(numbers) == list(range(1, step["number"] + 1))
