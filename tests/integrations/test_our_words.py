"""Our own words, as each framework sends them on."""

import itertools

import pytest
from frameworks import LangChain, OpenAIAgents, PydanticAI
from samples import flat, prose
from speech import messages_of
from standin import Say, StandIn

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

PICTURE = "iVBORw0KGgo" + "A" * 400 + "="
URL = f"data:image/png;base64,{PICTURE}"
REMINDER = "tokens used"


def langchain_look(n: int):
    """Look."""
    return [{"type": "text", "text": f"View {n}."}, {"type": "image", "base64": PICTURE, "mime_type": "image/png"}]


def pydantic_look(n: int):
    """Look."""
    from pydantic_ai import BinaryContent

    return [f"View {n}.", BinaryContent.from_data_uri(URL)]


def agents_look(n: int):
    """Look."""
    from agents import ToolOutputImage, ToolOutputText

    return [ToolOutputText(text=f"View {n}."), ToolOutputImage(image_url=URL)]


def langchain_fail(n: int):
    """Fail."""
    raise ValueError(f"Jammed {n}. {prose(250, n)}")


def pydantic_fail(n: int):
    """Fail."""
    from pydantic_ai import ToolFailed

    raise ToolFailed(f"Jammed {n}. {prose(250, n)}")


async def until_reminded(kind, protocol, tool, store, budget, **options):
    """The messages of the request whose last result has the reminder, and that result."""
    numbers = iter(range(1, 20))

    def script(request):
        if REMINDER in flat(request.body):
            return "Done."
        return Say(calls=[(tool.__name__, {"n": next(numbers)})], thinking="Next.")

    with StandIn(script) as provider:
        agent = kind(protocol, provider.url, store, budget, tools=[tool], **options)
        assert await agent.say("Go.") == "Done."
    assert provider.violations == []
    assert REMINDER not in await agent.history()
    messages = messages_of(provider.requests[-1].body)
    assert flat(messages).count(REMINDER) == 1
    if protocol == "responses":
        return messages, messages[-1]
    [result] = messages[-1]["content"]
    assert result["type"] == "tool_result"
    return messages, result


@pytest.mark.parametrize(
    ("kind", "protocol", "tool"),
    [
        (LangChain, "anthropic", langchain_look),
        (PydanticAI, "anthropic", pydantic_look),
        (OpenAIAgents, "responses", agents_look),
    ],
)
async def test_a_result_that_ends_with_our_words_keeps_its_picture(store, kind, protocol, tool):
    messages, result = await until_reminded(kind, protocol, tool, store, 9_000)
    assert [flat(result).count(piece) for piece in ("View ", PICTURE, REMINDER)] == [1, 1, 1]
    assert flat(messages).count(PICTURE) == flat(messages).count("View ") > 1
    assert "attachment follows" not in flat(messages)


@pytest.mark.parametrize(("kind", "tool"), [(LangChain, langchain_fail), (PydanticAI, pydantic_fail)])
async def test_a_result_that_ends_with_our_words_is_still_an_error(store, kind, tool):
    from langchain.agents.middleware import ToolRetryMiddleware

    options = {}
    if kind is LangChain:
        options["middleware"] = [ToolRetryMiddleware(max_retries=0)]  # which turns an exception into an error result
    _, result = await until_reminded(kind, "anthropic", tool, store, 3_000, **options)
    assert result["is_error"] is True
    assert flat(result).index("Jammed") < flat(result).index(REMINDER)


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize("kind", [LangChain, PydanticAI, OpenAIAgents])
async def test_our_lines_stay_where_we_put_them_and_never_join_the_instructions(store, kind, protocol):
    with StandIn(lambda _: "Noted.") as provider:
        agent = kind(protocol, provider.url, store, 2_000, model="gpt-5")
        for n in range(11):
            await agent.say(f"Order {n}. {prose(230, n)}")
    assert provider.violations == []
    opened = reminded = False
    for request in provider.requests:
        messages = messages_of(request.body)
        assert "timeslip:" not in request.body.get("instructions", "")
        if "instructions" not in request.body:
            assert "Be brief." in flat(messages[0])
            assert "timeslip:" not in flat(messages.pop(0))
        for line, following in itertools.pairwise(messages):
            if REMINDER in flat(line):
                reminded = True
                assert line["role"] in ("system", "developer")
                assert "Order" in flat(following)
        opened = opened or "nothing new from the user" in flat(messages[0])
    assert (opened, reminded) == (True, True)
