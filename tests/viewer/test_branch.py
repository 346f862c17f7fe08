"""How do I branch from here?"""

import os
import shlex
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from samples import assistant, chatter, flat, user
from servers import serving
from standin import StandIn

import timeslip
from timeslip.api.store import forest_of
from timeslip.viewer import step
from timeslip.viewer.app import application
from timeslip.viewer.page import export

pytestmark = pytest.mark.slow

expect.set_options(timeout=20_000)


def copied(page, label):
    button = page.get_by_role("button", name=f"Copy: {label}")
    button.click()
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("exported", [False, True])
def test_the_copied_text_runs_in_another_folder(page, tmp_path, monkeypatch, exported):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    name = "Mara's $work.db"
    with timeslip.open(name) as store, StandIn() as model, serving(application(forest_of(store), None)) as address:
        forest, t = forest_of(store), store.start(budget=2_000)
        chatter(t, 100, words=8)
        t.append(user("Before the fork."))
        here = t.append(assistant("Noted."))
        t.append(user("After the fork."))
        environment = os.environ | {"TIMESLIP_MODEL": "openai/x", "OPENAI_BASE_URL": f"{model.url}/v1"}
        if exported:
            html = export(forest, forest.find(here))
            assert "work.db" not in html
            assert "store.db" not in html
            (tmp_path / "a.html").write_text(html, "utf-8")
            address = (tmp_path / "a.html").as_uri()
            environment["TIMESLIP_STORE"] = str(tmp_path / name)
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{address}#/{here}/branch")

        def run(*arguments, typed=""):
            options = {"cwd": "elsewhere", "env": environment, "capture_output": True, "text": True, "timeout": 120}
            done = subprocess.run([sys.executable, *arguments], input=typed, **options)
            assert done.returncode == 0, done.stderr
            return done.stdout

        assert run("-c", copied(page, "As a timeline") + "\nprint(t.head)").strip() == here
        run("-c", copied(page, "With an agent"))
        run("-m", *shlex.split(copied(page, "In the chat")), typed="And another.\n")
        assert page.evaluate("() => main.scrollWidth <= main.clientWidth")
        page.goto("about:blank")  # or it would go on asking a server that has stopped
        leaves = forest.tree.leaves(forest.find(here).conversation)
        histories = [flat(list(store.at(leaf.id).history())) for leaf in leaves]
        new = [history for history in histories if "After the fork." not in history]
        assert len(new) == 2
        assert all("Before the fork." in history for history in new)
    assert os.listdir("elsewhere") == []


def test_a_database_is_named_without_its_password(postgres):
    url = postgres.url("postgres")
    separator = "&" if "?" in url else "?"
    with timeslip.open(f"{url}{separator}sslpassword=hunter2") as store:
        named = step.store_reference(forest_of(store).database.location)
    assert "hunter2" not in flat(named)
    assert named["python"].startswith("'postgres")
    assert "PGPASSWORD" in named["advice"]
