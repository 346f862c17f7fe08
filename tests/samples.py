"""Tiny factories for messages and text."""

import json
import multiprocessing
import os
import random
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

SHARED = Path(os.environ.get("TIMESLIP_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
needs_data = pytest.mark.skipif(not SHARED.is_dir(), reason="no public data sets: see docs/contributing.md")

_WORDS = "river stone morning paper window garden engine market silver letter bridge cloud harbour lantern".split()  # noqa: SIM905


def prose(words, seed=0):
    chosen = random.Random(seed).choices(_WORDS, k=words)
    return " ".join(word + "." * (i % 12 == 11) for i, word in enumerate(chosen))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calling(*ids, name="read", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def flat(value):
    """Any request or context as one string to search."""
    return json.dumps(value, ensure_ascii=False)


def chatter(timeline, turns, words=60):
    for turn in range(turns):
        timeline.append(user(f"Question {turn}: {prose(words // 4, turn)}"))
        timeline.append(assistant(prose(words, turn)))


@contextmanager
def rows_read(store):
    """Counts the rows that the store's database returns."""
    database, tally = store._forest.database, SimpleNamespace(count=0)
    real = database.rows

    def counting(*arguments):
        rows = real(*arguments)
        tally.count += len(rows)
        return rows

    database.rows = counting
    try:
        yield tally
    finally:
        del database.rows


# Each command gets a process of its own, forked from one that has already paid for the slow imports.
_commands = multiprocessing.get_context("forkserver")
_commands.set_forkserver_preload(["anthropic", "genai_prices", "openai", "prompt_toolkit", "pytest", "rich.console"])


def _be_the_command(folder, cwd, environment, arguments):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        with open(Path(folder, name), "w" if number else "r") as file:
            os.dup2(file.fileno(), number)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.stdin, sys.argv = open(0, closefd=False), ["timeslip", *arguments]  # noqa: SIM115
    runpy.run_module("timeslip", run_name="__main__")


def cli(*arguments, stdin=None, **environment):
    """Run the real command in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stdin").write_text(stdin or "")
        words = list(map(str, arguments))
        process = _commands.Process(target=_be_the_command, args=(folder, os.getcwd(), os.environ | environment, words))
        process.start()
        process.join(120)
        process.kill()
        done = subprocess.CompletedProcess(
            words, process.exitcode, *(Path(folder, n).read_text() for n in ("stdout", "stderr"))
        )
    assert "Traceback" not in done.stderr, done.stderr
    return done
