"""The outside world: models, each found by a name such as `openai/gpt-4o-mini`."""

import os
from collections.abc import Callable
from typing import Any, Protocol

from timeslip.core.message import Format, Reply
from timeslip.errors import InvalidInput
from timeslip.providers.endpoint import SERVICES, Endpoint
from timeslip.providers.hosted import ChatModel, MessagesModel, ResponsesModel


class Model(Protocol):
    """What an agent needs from a model. Pass any object with these members as its `model`."""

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


def default_model() -> str:
    """Never a hosted model, unless the user has named one."""
    from timeslip.providers.local import DEFAULT

    return os.environ.get("TIMESLIP_MODEL") or f"local/{DEFAULT}"


def resolve(name: str, *, base_url: str | None = None, api_key: str | None = None) -> Model:
    provider, _, model = name.partition("/")
    if provider == "local" and model:
        from timeslip.providers.local import LocalModel

        if base_url or api_key:
            raise InvalidInput(f"{name} runs in this process, so it takes no base_url or api_key: use openai/{model}")
        return LocalModel(model)
    if provider not in SERVICES or not model:
        raise InvalidInput(
            f"unknown model {name!r}: write PROVIDER/MODEL, where the provider is one of {', '.join(SERVICES)}; "
            "or local/ and a Hugging Face repo or .gguf path"
        )
    classes: dict[str, Callable[..., Model]] = {"anthropic": MessagesModel, "openai-responses": ResponsesModel}
    return classes.get(provider, ChatModel)(name, Endpoint.of(provider, base_url, api_key))
