"""Offering and answering `fold`, `recall` and `update_table`."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import CallKey, Eviction, Said, Setup
from timeslip.core.fold import Span, check_note
from timeslip.core.items import Shown, rounds
from timeslip.core.message import Call, Json, Message, Result, Text, ToolSpec, text_of
from timeslip.errors import InvalidInput, NotFound, TimeslipWarning, WorkspaceError
from timeslip.formats import compose, wire
from timeslip.formats.wire import parse_arguments
from timeslip.memory import recall
from timeslip.timeline import files
from timeslip.timeline.head import Head


def _field(type: str, description: str = "") -> Json:
    return {"type": type, "description": description} if description else {"type": type}


def _spec(name: str, description: str, required: list[str], **properties: Json) -> ToolSpec:
    return ToolSpec(name, description, {"type": "object", "properties": properties, "required": required})


def specs(prefix: str = "", *, restores: bool = False) -> list[ToolSpec]:
    """Made afresh, since frameworks change the schemas that they are given."""
    return [
        _spec(
            prefix + "fold",
            wording.FOLD_TOOL,
            ["note"],
            note=_field("string", wording.FOLD_NOTE),
            steps=_field("integer", wording.FOLD_STEPS),
            **({"restore_files": _field("boolean", wording.FOLD_RESTORE)} if restores else {}),
        ),
        _spec(
            prefix + "recall",
            wording.RECALL_TOOL,
            [],
            query=_field("string"),
            message=_field("integer"),
            page=_field("integer"),
            before=_field("integer"),
            after=_field("integer"),
            row=_field("string"),
        ),
        _spec(prefix + "update_table", wording.TABLE_TOOL, ["rows"], rows=_field("object", wording.TABLE_ROWS)),
    ]


@dataclass(frozen=True)
class Outcome:
    """What a tool call came to."""

    text: str
    error: bool = False

    def message(self, call: Call, setup: Setup) -> Message:
        return compose(setup.format, "tool", Result(call.id, (Text(self.text),), self.error))


def failure(reason: object) -> Outcome:
    return Outcome(wording.failed(reason), error=True)


def with_files(setup: Setup, workspace: str | None, fold_restores: bool) -> Setup:
    if fold_restores and not workspace:
        raise InvalidInput("a fold can restore files only if there is a workspace")
    return replace(setup, workspace=workspace, fold_restores=fold_restores)


def offer(setup: Setup, prefix: str = "") -> Setup:
    """`setup` with the three tools after its own."""
    form, offered = wire(setup.format), replace(setup, memory=prefix)
    for spec in filter(None, map(form.read_tool, setup.tools)):
        if spec.name in offered.memory_tools:
            raise InvalidInput(f"a tool is named {spec.name!r}, as one of timeslip's own is: rename it, or prefix ours")
    return replace(
        offered, tools=setup.tools + [form.write_tool(spec) for spec in specs(prefix, restores=setup.fold_restores)]
    )


def withdraw(head: Head) -> None:
    """Take the three tools away from a model that will not stop calling them."""
    head.configure(replace(head.view.setup, tools=head.view.setup.own_tools))


def answer(head: Head, call: Call) -> Outcome:
    """Answer a call to one of our tools in the open round. A fold is checked now, and applied by `close_round`."""
    name = call.name.removeprefix(head.view.setup.memory or "")
    try:
        arguments = _arguments(call, next(spec for spec in _specs(head) if spec.name == name))
        match name:
            case "fold":
                if _accepted_fold(head):
                    raise InvalidInput("this round already has a fold")
                span = _span(head, arguments.get("steps", 1))
                # Abandoning an attempt is worth a fold even if it wins no room.
                check_note(arguments["note"], head.view, None if arguments.get("restore_files") else span)
                if arguments.get("restore_files"):
                    _check_restore(head, span)
                return Outcome(wording.FOLDED)
            case "recall":
                return Outcome(recall.answer(head, **arguments))
            case _:
                head.update_table(arguments["rows"], announce=False)
                return Outcome(wording.TABLE_UPDATED)
    except (InvalidInput, NotFound) as error:
        return failure(error)


def rehearse(head: Head, call_id: str) -> Outcome:
    """The answer to one of our calls in the open round, after those before it. The caller undoes what this writes."""
    for key, id in head.view.tail.open:
        if (call := _call(head, key)).name in head.view.setup.memory_tools:
            outcome = answer(head, call)
            if id == call_id:
                return outcome
            head.append(outcome.message(call, head.view.setup))
    return failure("that call is not in the latest reply")


def take_effect(head: Head, results: Said) -> None:
    """For calls that were only rehearsed, now that their results are in: a person may have refused one meanwhile."""
    for key, result in zip(results.answers, results.message.results, strict=True):
        if key and text_of(result.parts) == wording.TABLE_UPDATED:
            call = _call(head, key)
            if call.name in head.view.setup.memory_tools[2:]:
                head.update_table(_arguments(call, _specs(head)[2])["rows"], announce=False)
    close_round(head, touch_files=False)  # a client's history may be a replay of what happened long ago


def _call(head: Head, key: CallKey) -> Call:
    said = head.locate(key[0]).body
    assert isinstance(said, Said)
    return said.message.calls[key[1]]


def close_round(head: Head, *, touch_files: bool = True) -> None:
    """Apply the fold that the model asked for in the round that has just had its last result, if it did."""
    if not head.view.tail.open and (accepted := _accepted_fold(head)):
        key, call = accepted
        arguments = _arguments(call, _specs(head)[0])
        span = _span(head, arguments.get("steps", 1))
        head.fold(
            span,
            arguments["note"],
            by_call=key,
            restored=touch_files and bool(arguments.get("restore_files")) and _restore(head, span),
        )


def _specs(head: Head) -> list[ToolSpec]:
    return specs(restores=head.view.setup.fold_restores)


def _check_restore(head: Head, span: Span) -> None:
    calls = (call for _, said in head.round(head.view.tail.round) for call in said.message.calls)
    if any(call.name not in head.view.setup.memory_tools for call in calls):
        raise InvalidInput("restoring files would undo the calls beside this one: make it on its own")
    files.at(head.forest, head.locate(span.first - 1))


def _restore(head: Head, span: Span) -> bool:
    """If it fails, the fold goes ahead, and its note tells the model that the effects remain."""
    try:
        restore = files.Restore(head.forest, head.locate(span.first - 1))
        undo = head.write(restore.record, snapshot=restore.present).id if restore.preview.changes else None
        restore.apply(undo)
    except (WorkspaceError, NotFound, InvalidInput) as error:
        warnings.warn(f"a fold did not restore the files: {error}", TimeslipWarning, stacklevel=1)
        return False
    return True


def _arguments(call: Call, spec: ToolSpec) -> Json:
    """Forgiving of how models spell things: null for an absent argument, and numbers or objects in quotes."""
    given = parse_arguments(call.arguments)
    if given is None:
        raise InvalidInput("the arguments are not a JSON object")
    fields = spec.parameters["properties"]
    arguments = {name: value for name, value in given.items() if value is not None}
    for name, value in arguments.items():
        if name not in fields:
            raise InvalidInput(f"{spec.name} takes {', '.join(fields)}, and not {name!r}")
        arguments[name] = _typed(name, value, fields[name]["type"])
    for name in spec.parameters["required"]:
        if name not in arguments:
            raise InvalidInput(f"{spec.name} needs {name}")
    return arguments


def _typed(name: str, value: Any, kind: str) -> Any:
    match kind, value:
        case ("string", str()) | ("object", dict()):
            return value
        case "boolean", bool() | "true" | "false":
            return value in (True, "true")
        case "string", int() | float():
            return str(value)
        case "integer", int() | float() | str() if (digits := str(value).removesuffix(".0")).isdecimal():
            return int(digits[:18])
        case "object", str() if (rows := parse_arguments(value)) is not None:
            return rows
    raise InvalidInput(f"{name} must be of type {kind}")


def _accepted_fold(head: Head) -> tuple[CallKey, Call] | None:
    """Read from the timeline: the view may have clipped the call, and another process may have answered it."""
    folds: dict[CallKey | None, Call] = {}
    for entry, said in head.round(head.view.tail.round):
        for i, call in enumerate(said.message.calls):
            if call.name in head.view.setup.memory_tools[:1]:
                folds[entry.number, i] = call
        for key, result in zip(said.answers, said.message.results, strict=True):
            if key and key in folds and text_of(result.parts) == wording.FOLDED:
                return key, folds[key]
    return None


def _span(head: Head, steps: int) -> Span:
    """The last `steps` rounds before the open one, as the model saw them, and never the user's words."""
    opening = seen = head.locate(head.view.tail.round)
    while seen.parent and (seen is opening or isinstance(seen.body, Eviction)):
        seen = head.forest.tree.get(seen.parent)
    starts: list[Shown] = []
    for group in rounds(head.forest.point(seen).view.items):
        shown = [item for item in group if isinstance(item, Shown)]
        if any(item.message.from_user for item in shown):
            starts.clear()
        # A refused fold is no step, so that trying again means what it meant the first time.
        elif any(call.name != head.view.setup.memory_tools[0] for item in shown for _, call in item.calls):
            starts.append([item for item in shown if item.message.role == "assistant"][-1])
    if steps < 1 or not starts:
        raise InvalidInput("there is nothing to fold: a fold covers earlier tool calls since the user's last message")
    span = head.span(head.locate(starts[-min(steps, len(starts))].id), head.locate(opening.number - 1))
    if any(said.message.from_user for said in span.messages):
        raise InvalidInput("that fold would cover a message from the user: fold fewer steps")
    return span
