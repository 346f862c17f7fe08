"""Time travel for LLM agents: fold, rewind and recall under a hard token budget."""

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of this file
if TYPE_CHECKING:
    from timeslip.agent.agent import Agent
    from timeslip.agent.events import Event, Evicted, Folded, RunResult, TextDelta, ToolCalled, ToolReturned
    from timeslip.agent.run import Run
    from timeslip.api.store import Store, open
    from timeslip.api.timeline import Timeline
    from timeslip.archive.search import Page, Passage, RowValue
    from timeslip.core.message import Call, Reply, Usage
    from timeslip.errors import (
        BudgetTooSmall,
        ContextOverflow,
        HeadMoved,
        InvalidInput,
        MissingExtra,
        ModelError,
        NotFound,
        RunFailed,
        StoreError,
        TimeslipError,
        TimeslipWarning,
        WorkspaceError,
    )
    from timeslip.integrations.own_loop import Memory
    from timeslip.providers import Model
    from timeslip.reports.outline import Conversation
    from timeslip.reports.spend import Spend
    from timeslip.reports.steps import RecordedRun, Step
    from timeslip.timeline.files import Restored
    from timeslip.timeline.rewinding import Rewound
    from timeslip.upkeep.redaction import Redacted
    from timeslip.workspace.snapshots import FileChange

__all__ = [
    "Agent",
    "BudgetTooSmall",
    "Call",
    "ContextOverflow",
    "Conversation",
    "Event",
    "Evicted",
    "FileChange",
    "Folded",
    "HeadMoved",
    "InvalidInput",
    "Memory",
    "MissingExtra",
    "Model",
    "ModelError",
    "NotFound",
    "Page",
    "Passage",
    "RecordedRun",
    "Redacted",
    "Reply",
    "Restored",
    "Rewound",
    "RowValue",
    "Run",
    "RunFailed",
    "RunResult",
    "Spend",
    "Step",
    "Store",
    "StoreError",
    "TextDelta",
    "Timeline",
    "TimeslipError",
    "TimeslipWarning",
    "ToolCalled",
    "ToolReturned",
    "Usage",
    "WorkspaceError",
    "open",
]

# Searched in order for a name, at its first use, so that a program pays only for the layers that it needs.
_HOMES = (
    "errors",
    "core.message",
    "providers",
    "api.store",
    "api.timeline",
    "timeline.files",
    "reports.steps",
    "integrations.own_loop",
    "agent.events",
    "agent.agent",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in __all__:
            for home in _HOMES:
                if name in (names := vars(import_module(f"timeslip.{home}"))):
                    return globals().setdefault(name, names[name])
        raise AttributeError(f"module 'timeslip' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
