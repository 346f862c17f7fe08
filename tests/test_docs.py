"""The examples run, and so does every block of code in the manual."""

import ast
import asyncio
import contextvars
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from samples import cli
from servers import command
from standin import StandIn

from timeslip.documents.ask import page_tokens
from timeslip.documents.library import Library, Reading
from timeslip.providers import local

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SERVERS = ("serve", "ui")
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.name != "demo.py")


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """Hosted models become the stand-in, and the embedded default its smallest sibling."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local, "DEFAULT", "HuggingFaceTB/SmolLM2-135M-Instruct")
    with StandIn() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "stand-in")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "stand-in")
        monkeypatch.setenv("TIMESLIP_MODEL", "openai/stand-in")
        yield
    assert server.violations == []


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, capsys):
    contextvars.Context().run(runpy.run_path, str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::timeslip.TimeslipWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda path: path.name)
def test_a_pages_python_runs_from_top_to_bottom(page, sandbox):
    code = compile("\n".join(blocks(page, "python")), page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names = {"__name__": "__main__"}
    running = contextvars.Context().run(eval, code, names)
    if inspect.iscoroutine(running):
        asyncio.run(running)


def test_the_readmes_first_question_is_answered_by_the_passage_that_is_read_first():
    """The embedded model answers from that passage whatever it says, and the docs keep changing."""
    _, question, folder, *_ = commands(ROOT / "README.md")[0]
    library = Library([ROOT / folder], page_tokens=page_tokens(2_000))
    assert "git 2.36" in Reading(library).catalogue.rank(question)[0].slice.text


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("timeslip ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda path: path.name)
def test_a_pages_commands_run_in_order(page, sandbox):
    for arguments in commands(page):
        if arguments[0] in SERVERS:  # they are started and stopped, and nothing is sent to them
            with command(Path("log"), *arguments):
                continue
        assert "://" not in str(arguments), "a command that would reach a server belongs in a text block"
        target = arguments[arguments.index(">") + 1] if ">" in arguments else None
        done = cli(*arguments[: -2 if target else None], stdin="Hello\n")
        assert done.returncode == 0, (arguments, done.stderr)
        if target:
            Path(target).write_text(done.stdout)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_pages_links_lead_to_files_and_headings_that_exist(page):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            assert anchor in anchors(target), link


def test_the_manuals_recipe_makes_a_test_that_passes(sandbox, tmp_path):
    page = ROOT / "docs/rerun.md"
    names = {}
    asyncio.run(eval(compile("\n".join(blocks(page, "python")), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names))
    Path("tests").mkdir()
    for line in blocks(page, "text")[-1].splitlines():
        assert cli(*shlex.split(line)[1:]).returncode == 0
    names["test_the_limit_is_in_view_when_the_model_decides"](tmp_path)
    assert names["paid"] == [7]
