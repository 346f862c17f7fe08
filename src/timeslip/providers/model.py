"""What the agent needs from a model."""

from collections.abc import Callable
from typing import Any, Protocol

from timeslip.core.message import Format, Reply


class Model(Protocol):
    """Pass any object with these members as an agent's `model`."""

    @property
    def name(self) -> str: ...

    @property
    def format(self) -> Format: ...

    @property
    def calls_tools(self) -> bool: ...

    @property
    def window(self) -> int | None:
        """Tokens of input and output together, where that is known."""

    async def complete(self, request: dict[str, Any], *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        """Send SDK arguments, and pass the answer's text to `on_text`, on the caller's loop, as it arrives.

        Raises `ContextOverflow` if the request is too long, and `ModelError` for any other failure.
        """
        ...
