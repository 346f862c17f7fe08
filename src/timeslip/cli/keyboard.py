"""Reading from the person at the terminal."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.shortcuts import choice
from prompt_toolkit.styles import Style

from timeslip.cli.terminal import safe
from timeslip.errors import InvalidInput

T = TypeVar("T")
_STYLE = Style.from_dict({"prompt": "bold ansigreen", "bottom-toolbar": "noreverse ansibrightblack"})


class Keyboard:
    """Ctrl-C raises `KeyboardInterrupt`, as does Escape in a list; Ctrl-D raises `EOFError`."""

    def __init__(self, commands: list[str], status: Callable[[], str]) -> None:
        self._session: PromptSession[str] | None = None
        if sys.stdin.isatty():
            keys = KeyBindings()
            keys.add("escape", "escape")(lambda event: event.app.exit(result=f"/rewind {event.current_buffer.text}"))
            keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
            self._session = PromptSession(
                [("class:prompt", "you> ")],
                key_bindings=keys,
                completer=WordCompleter(commands, sentence=True),
                complete_while_typing=False,
                bottom_toolbar=status,
                style=_STYLE,
            )

    def line(self, draft: str) -> str:
        if self._session is None:
            return input()
        return self._session.prompt(default=safe(draft))

    def pick(self, title: str, options: Sequence[tuple[T, str]], default: T) -> T:
        if self._session is None:
            raise InvalidInput("choosing from a list needs a terminal")

        def cancel(event: Any) -> None:
            event.app.exit(exception=KeyboardInterrupt)

        keys = KeyBindings()
        keys.add("escape", eager=True)(cancel)
        return choice(
            title, options=[(value, safe(label)) for value, label in options], default=default, key_bindings=keys
        )

    def edit(self, label: str, text: str) -> str:
        try:
            return PromptSession[str]([("class:prompt", f"{label}> ")], style=_STYLE).prompt(default=safe(text))
        except EOFError:
            raise KeyboardInterrupt from None  # it gives up this step, and not the whole chat
