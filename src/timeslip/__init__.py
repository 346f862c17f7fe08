"""Time travel for LLM agents: fold, rewind and recall under a hard token budget."""

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of this file
if TYPE_CHECKING:
    from timeslip.agent.agent import Agent as Agent
    from timeslip.agent.events import Event as Event
    from timeslip.agent.events import Evicted as Evicted
    from timeslip.agent.events import Folded as Folded
    from timeslip.agent.events import RunResult as RunResult
    from timeslip.agent.events import TextDelta as TextDelta
    from timeslip.agent.events import ToolCalled as ToolCalled
    from timeslip.agent.events import ToolReturned as ToolReturned
    from timeslip.agent.run import Run as Run
    from timeslip.api.store import Store as Store
    from timeslip.api.store import open as open
    from timeslip.api.timeline import Timeline as Timeline
    from timeslip.archive.search import Page as Page
    from timeslip.archive.search import Passage as Passage
    from timeslip.archive.search import RowValue as RowValue
    from timeslip.core.message import Call as Call
    from timeslip.core.message import Reply as Reply
    from timeslip.core.message import Usage as Usage
    from timeslip.errors import BudgetTooSmall as BudgetTooSmall
    from timeslip.errors import ContextOverflow as ContextOverflow
    from timeslip.errors import HeadMoved as HeadMoved
    from timeslip.errors import InvalidInput as InvalidInput
    from timeslip.errors import MissingExtra as MissingExtra
    from timeslip.errors import ModelError as ModelError
    from timeslip.errors import NotFound as NotFound
    from timeslip.errors import RunFailed as RunFailed
    from timeslip.errors import StoreError as StoreError
    from timeslip.errors import TimeslipError as TimeslipError
    from timeslip.errors import TimeslipWarning as TimeslipWarning
    from timeslip.errors import WorkspaceError as WorkspaceError
    from timeslip.integrations.own_loop import Memory as Memory
    from timeslip.providers import Model as Model
    from timeslip.reports.outline import Conversation as Conversation
    from timeslip.reports.spend import Spend as Spend
    from timeslip.reports.steps import RecordedRun as RecordedRun
    from timeslip.reports.steps import Step as Step
    from timeslip.timeline.files import Restored as Restored
    from timeslip.timeline.rewinding import Rewound as Rewound
    from timeslip.upkeep.redaction import Redacted as Redacted
    from timeslip.workspace.snapshots import FileChange as FileChange
else:
    # A module is imported at the first use of one of its names, so a program pays only for the layers that it needs.
    _HOMES = {
        "timeslip.agent.agent": ["Agent"],
        "timeslip.agent.events": ["Event", "Evicted", "Folded", "RunResult", "TextDelta", "ToolCalled", "ToolReturned"],
        "timeslip.agent.run": ["Run"],
        "timeslip.api.store": ["Store", "open"],
        "timeslip.api.timeline": ["Timeline"],
        "timeslip.archive.search": ["Page", "Passage", "RowValue"],
        "timeslip.core.message": ["Call", "Reply", "Usage"],
        "timeslip.errors": [
            "BudgetTooSmall",
            "ContextOverflow",
            "HeadMoved",
            "InvalidInput",
            "MissingExtra",
            "ModelError",
            "NotFound",
            "RunFailed",
            "StoreError",
            "TimeslipError",
            "TimeslipWarning",
            "WorkspaceError",
        ],
        "timeslip.integrations.own_loop": ["Memory"],
        "timeslip.providers": ["Model"],
        "timeslip.reports.outline": ["Conversation"],
        "timeslip.reports.spend": ["Spend"],
        "timeslip.reports.steps": ["RecordedRun", "Step"],
        "timeslip.timeline.files": ["Restored"],
        "timeslip.timeline.rewinding": ["Rewound"],
        "timeslip.upkeep.redaction": ["Redacted"],
        "timeslip.workspace.snapshots": ["FileChange"],
    }
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(home), name))
        raise AttributeError(f"module 'timeslip' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
