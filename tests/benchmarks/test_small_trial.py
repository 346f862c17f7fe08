import json
import re

import pytest

from benchmarks import small_trial
from timeslip.core.message import Reply, Usage
from timeslip.testing import ScriptedModel


def from_what_is_in_view(request):
    """It never recalls, and sums up by listing the key numbers that it can see."""
    text, last = json.dumps(request["messages"]), request["messages"][-1]
    message = {"role": "assistant", "content": "Read."}
    if last["content"].startswith("Summarise"):
        message["content"] = " ".join(re.findall(r"The key number of the \w+ is \d+\.", text))
    elif asked := re.match(r"What is the key number of the (\w+)", last["content"]):
        message["content"] = " ".join(re.findall(rf"{asked[1]} is (\d+)", text)[:1]) or "Unknown."
        if "A rule from now on" in text:
            message["content"] += " OVER"
    return Reply([message], Usage(len(json.dumps(request)) // 4, 10))


@pytest.mark.parametrize(
    ("approach", "keeps_facts", "keeps_rule"),
    [("timeslip", False, True), ("drop", False, False), ("summarise", True, False)],
)
async def test_the_score_follows_what_each_approach_keeps_in_view(approach, keeps_facts, keeps_rule):
    row = await small_trial.trial(ScriptedModel(from_what_is_in_view), approach, seed=0, budget=1_400)
    assert row["largest"] <= 1_400
    assert (row["right"] == 6, row["rule kept"] == 6) == (keeps_facts, keeps_rule)
