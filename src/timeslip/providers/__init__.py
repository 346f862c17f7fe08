"""The outside world: models, each found by a name such as `openai/gpt-4o-mini`."""

import os

from timeslip.errors import InvalidInput
from timeslip.providers.endpoint import SERVICES, Endpoint
from timeslip.providers.hosted import ChatModel, MessagesModel, ResponsesModel
from timeslip.providers.model import Model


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
    endpoint = Endpoint.of(provider, base_url, api_key)
    if provider == "anthropic":
        return MessagesModel(name, endpoint)
    if provider == "openai-responses":
        return ResponsesModel(name, endpoint)
    return ChatModel(name, endpoint)
