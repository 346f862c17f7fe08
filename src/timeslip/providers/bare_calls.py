"""Noticing a call that a small model writes without the tag at which llama.cpp starts to check and parse one.

SmolLM3 often writes the JSON alone. After a cut it also copies the stand-ins, which is how its earlier calls now look.
"""

from collections.abc import Callable

import regex

OPENING_TAG = "<tool_call>"


class BareCall(Exception):
    """The model has begun such a call, after the text `before`."""

    def __init__(self, before: str) -> None:
        self.before = before


class Watch:
    """Passes a reply's text on as it arrives, but holds back whatever may yet turn out to be a call."""

    def __init__(self, tools: list[str], on_text: Callable[[str], None]) -> None:
        offered = "|".join(map(regex.escape, tools))
        opening = r'\s*(```\w*\s*)?(\[\s*)?\{\s*"name"\s*:\s*'
        arguments = r',\s*"(arguments|parameters)"'
        to_a_tool = rf'{opening}"({offered})"\s*({arguments}|\}})'
        # Only at the start: further into a reply, it is more likely to be an example for the reader.
        to_any_name = rf'\A{opening}"[\w.-]+"\s*{arguments}'
        as_a_stand_in = r"\A\s*\[Archived:"
        self._call = regex.compile("|".join([to_a_tool, to_any_name, as_a_stand_in]))
        self._on_text = on_text
        self._text = ""
        self._passed = 0
        self._is_call = False

    def add(self, text: str) -> None:
        """Raises `BareCall`."""
        self._text += text
        found = self._call.search(self._text, self._passed, partial=True)
        if found is None:
            self.finish()
            return
        self._pass_on(found.start())
        if not found.partial:
            self._is_call = True
            raise BareCall(self._text[: self._passed])

    def finish(self) -> None:
        """Pass on what was held back and came to nothing."""
        if not self._is_call:
            self._pass_on(len(self._text))

    def _pass_on(self, end: int) -> None:
        if end > self._passed:
            self._on_text(self._text[self._passed : end])
            self._passed = end
