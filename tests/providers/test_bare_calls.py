import pytest

from timeslip.core import wording
from timeslip.providers.bare_calls import BareCall, Watch

CALL = '{"name": "stock", "arguments": {"item": "nails"}}'


def stream(text, size, passed):
    watch = Watch(["stock", "recall"], passed.append)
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
        ("", wording.archived(2, 3, [], "", False)),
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
        'An example: {"name": "invented", "arguments": {}}',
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
    Watch(["stock"], passed.append).add("There are")
    assert passed == ["There are"]
