"""Every error that timeslip raises on purpose."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from timeslip.core.message import Usage


class TimeslipError(Exception):
    """The root of all our errors. The message is one line that names the cause."""

    # Set when the error ended a run that had begun: its id, its usage, and its cost if the prices are known.
    run_id: str | None = None
    usage: "Usage | None" = None
    cost: float | None = None


class TimeslipWarning(UserWarning):
    """Something worked, but not wholly as asked."""


class InvalidInput(TimeslipError, ValueError):
    """An argument, a message or a file cannot be used. Nothing was stored."""


class NotFound(TimeslipError, LookupError):
    """No entry, run, name or message matches what was asked for."""


class BudgetTooSmall(TimeslipError):
    """What must stay in view does not fit. `items` maps each part to its tokens."""

    def __init__(self, budget: int, items: Mapping[str, int]) -> None:
        super().__init__(budget, items)
        self.budget = budget
        self.items = {name: tokens for name, tokens in items.items() if tokens}

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {tokens:,}" for name, tokens in self.items.items())
        return (
            f"a budget of {self.budget:,} tokens is too small: {sum(self.items.values()):,} must stay in view "
            f"({parts}); raise the budget or shorten these"
        )


class HeadMoved(TimeslipError):
    """Another writer moved a named head first. Open the name again to go on from where it is now."""


class StoreError(TimeslipError):
    """The store cannot be opened, read or written."""


class WorkspaceError(TimeslipError):
    """Files could not be saved or restored. None was lost."""


class MissingExtra(TimeslipError, ImportError):
    """A feature needs packages that the base install leaves out. The advice keeps the installer and the source."""

    def __init__(self, feature: str, extra: str) -> None:
        from importlib.metadata import distributions

        records = [found.read_text("direct_url.json") for found in distributions(name="timeslip")]
        origin = json.loads(next(filter(None, records), "{}"))
        source = f"git+{origin['url']}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else origin.get("url")
        requirement = f"timeslip[{extra}] @ {source}" if source else f".[{extra}]"
        command = f'pip install "{requirement}"'
        if os.path.exists(f"{sys.prefix}/uv-receipt.toml"):
            command = f'uv tool install "{requirement}", naming any other extras that you use too'
        elif os.path.exists(f"{sys.prefix}/pipx_metadata.json"):
            command = f'pipx install --force "{requirement}"'
        super().__init__(f'{feature} needs the "{extra}" extra: run {command}')


@contextmanager
def needs_extra(feature: str, extra: str) -> Iterator[None]:
    """Around the imports of a feature that is not in the base install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(feature, extra) from error


class ModelError(TimeslipError):
    """A model could not be loaded or reached, or refused a request."""

    status: int | None = None  # of the provider's HTTP response
    retry_after: float = 0  # seconds that it asked us to wait


class RateLimited(ModelError):
    """The provider is taking no more requests for now."""


class ContextOverflow(ModelError):
    """The provider says that the request is longer than the model's window."""


class RunFailed(TimeslipError):
    """An exception that is not ours ended a run. It is the `__cause__`."""
