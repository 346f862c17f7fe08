import pytest

from timeslip.core import wording
from timeslip.providers.smollm3 import BareCall, Watch, hinted

CALL = '{"name": "stock", "arguments": {"item": "nails"}}'


STAND_IN = {"role": "assistant", "content": wording.archived(2, 3, [], "", False)}
PROMPT = {"role": "user", "content": "How many?"}


def body(*messages):
    return {"messages": list(messages), "tools": [{"function": {"name": name}} for name in ("stock", "recall")]}


def stream(text, size, passed):
    watch = Watch(body(PROMPT), passed.append)
    try:
        for start in range(0, len(text), size):
            watch.add(text[start : start + size])
    finally:
        watch.finish()


@pytest.mark.parametrize("size", [1, 3, 1_000])
@pytest.mark.parametrize(
    ("before", "written"),
    [
        ("", CALL),
        ("Let me look.", f"\n\n{CALL}"),
        ("Let me look.", f"\n```json\n{CALL}\n```"),
        ("", f"[{CALL}]"),
        ("", '{\n  "name": "recall",\n  "parameters": {}\n}'),
        ("", '{"name":"stock"}'),
        ("", '{"name": "invented", "arguments": {}}'),
        ("", '{"arguments": {}, "name": "recall"}'),
        ("", f'{{"type": "function", "function": {CALL}}}'),
        ("", STAND_IN["content"]),
        ("", wording.hit(5, "tool", "today", None, "It is 412.")),
        ("", wording.fold_note("Nothing.", 2, 3)),
    ],
)
def test_no_part_of_a_bare_call_is_passed_on(before, written, size):
    passed = []
    with pytest.raises(BareCall) as raised:
        stream(before + written, size, passed)
    assert "".join(passed) == raised.value.before == before


@pytest.mark.parametrize("size", [1, 3, 1_000])
@pytest.mark.parametrize(
    "text",
    [
        '{"name": "stock", "price": 3}',
        f"A call looks like this: {CALL}",
        '{"name": "resize", "parameters": {}}',
        "It says [Archived: ...] above. ",
        "```python\nprint({})\n```",
        'Cut off at {"name": "sto',
    ],
)
def test_any_other_text_is_passed_on_whole(text, size):
    passed = []
    stream(text, size, passed)
    assert "".join(passed) == text


def test_plain_words_are_not_held_back():
    passed = []
    Watch(body(PROMPT), passed.append).add("There are")
    assert passed == ["There are"]


def test_the_hint_follows_a_prompt_once_something_has_left_the_view():
    assert hinted(body(PROMPT)) == body(PROMPT)
    assert hinted(body(STAND_IN, PROMPT))["messages"][-1] == {"role": "system", "content": wording.LOOK_IT_UP}


@pytest.mark.parametrize(
    "last", [{"role": "tool", "content": "412"}, {"role": "user", "content": wording.ask_for_reflection(1)}]
)
def test_no_call_is_urged_after_a_result_or_a_request_for_a_note(last):
    assert hinted(body(STAND_IN, last)) == body(STAND_IN, last)
    passed = []
    Watch(body(STAND_IN, last), passed.append).add(STAND_IN["content"])
    assert passed == [STAND_IN["content"]]
