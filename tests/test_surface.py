import subprocess
import sys
from pathlib import Path

import pytest
import surface
from samples import cli

import timeslip


def test_every_public_name_can_be_imported():
    assert [getattr(timeslip, name).__name__ for name in timeslip.__all__ if name != "Event"] == [
        name for name in timeslip.__all__ if name != "Event"
    ]
    assert timeslip.RunResult in timeslip.Event.__args__


def test_neither_the_library_nor_the_command_imports_anything_heavy_to_start():
    heavy = {"openai", "anthropic", "pydantic", "rich", "prompt_toolkit", "numpy", "xllamacpp", "genai_prices", "lxml"}
    program = "import sys, timeslip.cli as c; c.command.list_commands(0); from timeslip import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert heavy & set(loaded.split()) == set()


@pytest.mark.parametrize("name", ["status", "recall", "check", "import", "replay"])
def test_a_command_that_calls_no_model_imports_no_agent_or_server(name):
    program = f"import sys, timeslip.cli as c; print(c.command.get_command(0, {name!r}).name, *sys.modules)"
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert found[0] == name
    assert not {"timeslip.agent", "timeslip.documents", "timeslip.cli.servers"} & set(found)


def test_the_public_surface_is_the_frozen_one():
    """Add to the file with `python tests/surface.py`. A line that goes, or loses anything, breaks someone's program."""
    assert surface.lines() == (Path(__file__).parent / "fixtures" / "surface.txt").read_text().splitlines()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_completion_has_a_script(shell):
    assert "_timeslip_completion" in cli(_TIMESLIP_COMPLETE=f"{shell}_source").stdout


@pytest.mark.parametrize(("typed", "offered"), [("timeslip red", "redact"), ("timeslip serve --up", "--upstream")])
def test_commands_and_flags_are_completed(typed, offered):
    done = cli(_TIMESLIP_COMPLETE="bash_complete", COMP_WORDS=typed, COMP_CWORD=str(typed.count(" ")))
    assert done.stdout == f"plain,{offered}\n"


@pytest.mark.parametrize("typed", ["timeslip log --store wo", "timeslip copy wo", "timeslip chat --workspace wo"])
def test_stores_and_workspaces_are_completed_as_paths(typed):
    done = cli(_TIMESLIP_COMPLETE="bash_complete", COMP_WORDS=typed, COMP_CWORD=str(typed.count(" ")))
    assert done.stdout == "file,wo\n"
