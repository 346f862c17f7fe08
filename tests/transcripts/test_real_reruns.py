"""Every real transcript that has a model turn can be run again, in every protocol."""

import json

import pytest
from click.testing import CliRunner
from samples import SHARED, needs_data
from standin import Say, Signatures, StandIn

from timeslip.api.store import forest_of
from timeslip.cli import command
from timeslip.transcripts.importing import import_file

ROOT = SHARED / "transcripts"
FILES = sorted(path for path in ROOT.rglob("*") if path.suffix in (".json", ".jsonl", ".traj"))
MODELS = ["openai/m", "anthropic/m", "openai-responses/m"]
LAST_STEPS = 15  # whose requests hold all the earlier ones
pytestmark = [needs_data, pytest.mark.slow, pytest.mark.filterwarnings("ignore::timeslip.TimeslipWarning")]


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT))[-40:])
def test_steps_are_asked_for_alone_and_the_run_goes_on_with_valid_requests(path, store, location):
    heads = [found.head for found in import_file(forest_of(store), path).conversations]
    assert heads
    for head in heads:
        steps = store.run(head).steps[-LAST_STEPS:]
        if not steps:
            tree = forest_of(store).tree
            assert all(entry.speaker != "assistant" for entry in tree.walk(tree.get(head)))
            continue
        as_before = [Say(step.text or "Well.", [(call.name, call.arguments) for call in step.calls]) for step in steps]
        start = ["--step", str(steps[0].number)]
        answers = [step for step in steps if step.text.strip() and not step.calls]
        for model in MODELS:
            assert rerun(location, head, model, [], *start, "--each")["agreed"] == len(answers)
            [sample] = rerun(location, head, model, as_before, *start)["samples"]
            assert sample["new"]


def rerun(location, head, model, script, *options):
    """In this process, since there are hundreds."""
    replies = iter(script)
    words = ["rerun", head, "--model", model, "--store", location, "--yes", "--json", *options]
    with StandIn(lambda _: next(replies, "Done."), foreign=Signatures()) as server:
        urls = {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
        done = CliRunner().invoke(command, words, env=urls, catch_exceptions=False)
    assert [violation.message for violation in server.violations] == [], model
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)["result"]
