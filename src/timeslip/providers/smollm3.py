"""The help that SmolLM3 needs to call tools, besides the chat template in `smollm3.jinja`.

It often writes a call as JSON alone, without the tag at which llama.cpp starts to check and parse one. After a cut it
also forges stand-ins and the results of a recall, in place of the call that would fetch them.
"""

from collections.abc import Callable

import regex

from timeslip.core import wording
from timeslip.core.message import Json

OPENING_TAG = "<tool_call>"

_LABEL = regex.compile(r"\[(Archived:|Note in place of|message \d+,) ")  # of a stand-in, a note or a hit
_OPENING = r'\s*(```\w*\s*)?(\[\s*)?\{\s*("type":\s*"function",\s*)?("function":\s*\{\s*)?'
_ARGUMENTS = r'"(arguments|parameters)"\s*:'


def _is_prompted(body: Json) -> bool:
    """Whether the user has just spoken. Otherwise the model is to answer from a result, or to write a note."""
    last = body["messages"][-1]
    return last["role"] == "user" and not str(last["content"]).startswith("[timeslip:")


def hinted(body: Json) -> Json:
    """With a line after the prompt, if something has left the view, that says to look it up."""
    ours = [str(message.get("content")) for message in body["messages"] if message["role"] != "user"]
    if not _is_prompted(body) or not any(map(_LABEL.search, ours)):
        return body
    return body | {"messages": [*body["messages"], {"role": "system", "content": wording.LOOK_IT_UP}]}


class BareCall(Exception):
    """The model has begun a call without its tag, after the text `before`."""

    def __init__(self, before: str) -> None:
        self.before = before


class Watch:
    """Passes on the text of the reply to `body` as it arrives, but holds back whatever may yet prove to be a call."""

    def __init__(self, body: Json, on_text: Callable[[str], None]) -> None:
        offered = "|".join(regex.escape(tool["function"]["name"]) for tool in body["tools"])
        # On a line of its own. Within a sentence, it is more likely to be an example for the reader.
        shapes = [rf'(\A|\s*\n){_OPENING}"name"\s*:\s*"({offered})"\s*(,\s*{_ARGUMENTS}|\}})']
        shapes.append(rf'\A{_OPENING}"name"\s*:\s*"[\w.-]+"\s*,\s*"arguments"')  # to a tool that it made up
        shapes.append(rf'\A{_OPENING}"arguments"\s*:')
        if _is_prompted(body):
            shapes.append(rf"\A\s*{_LABEL.pattern}")
        self._call = regex.compile("|".join(shapes))
        self._on_text = on_text
        self._text = ""
        self._passed = 0

    def add(self, text: str) -> None:
        """Raises `BareCall`."""
        self._text += text
        found = self._call.search(self._text, self._passed, partial=True)
        if found is None:
            self.finish()
            return
        self._pass_on(found.start())
        if not found.partial:
            self._text = self._text[: self._passed]
            raise BareCall(self._text)

    def finish(self) -> None:
        """Pass on what was held back and came to nothing."""
        self._pass_on(len(self._text))

    def _pass_on(self, end: int) -> None:
        if end > self._passed:
            self._on_text(self._text[self._passed : end])
            self._passed = end
