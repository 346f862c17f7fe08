"""What the model is offered: `fold`, `recall` and `update_table`. And checking the arguments of any tool."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from timeslip.core import wording
from timeslip.core.entries import Setup
from timeslip.core.message import Call, Json, ToolSpec
from timeslip.errors import InvalidInput
from timeslip.formats import protocol
from timeslip.formats.wire import parse_arguments

if TYPE_CHECKING:
    import pydantic


def specs(prefix: str = "", *, restores: bool = False, remembers: bool = False) -> list[ToolSpec]:
    """Made afresh, since frameworks change the schemas that they are given."""
    fold = {
        "note": {"type": "string", "description": wording.FOLD_NOTE},
        "steps": {"type": "integer", "description": wording.FOLD_STEPS},
        "first": {"type": "integer"},
        "last": {"type": "integer"},
    }
    if restores:
        fold["restore_files"] = {"type": "boolean", "description": wording.FOLD_RESTORE}
    numbers = {name: {"type": "integer"} for name in ("message", "page", "before", "after")}
    recall = {"query": {"type": "string"}, **numbers, "row": {"type": "string"}}
    about_recall = wording.RECALL_TOOL
    if remembers:
        recall["session"] = {"type": "string"}
        about_recall += wording.RECALL_SESSIONS
    table = {"rows": {"type": "object", "description": wording.TABLE_ROWS}}
    return [
        _spec(prefix + "fold", wording.FOLD_TOOL, fold, required=["note"]),
        _spec(prefix + "recall", about_recall, recall, required=[]),
        _spec(prefix + "update_table", wording.TABLE_TOOL, table, required=["rows"]),
    ]


def _spec(name: str, description: str, properties: Json, required: list[str]) -> ToolSpec:
    return ToolSpec(name, description, {"type": "object", "properties": properties, "required": required})


def offer(setup: Setup, prefix: str = "") -> Setup:
    """`setup` with the three tools after its own."""
    form, offered = protocol(setup.format).messages, replace(setup, memory=prefix)
    for spec in filter(None, map(form.read_tool, setup.tools)):
        if offered.our_tool(spec.name):
            raise InvalidInput(f"a tool is named {spec.name!r}, as one of timeslip's own is: rename it, or prefix ours")
    ours = [form.write_tool(spec) for spec in specs(prefix, restores=setup.fold_restores, remembers=setup.remembers)]
    return replace(offered, tools=setup.tools + ours)


def remembering(setup: Setup, scope: str) -> Setup:
    scoped = replace(setup, scope=scope, remembers=True, tools=setup.own_tools)
    return scoped if setup.memory is None else offer(scoped, setup.memory)


def with_files(setup: Setup, workspace: str | None, fold_restores: bool) -> Setup:
    if fold_restores and not workspace:
        raise InvalidInput("a fold can restore files only if there is a workspace")
    return replace(setup, workspace=workspace, fold_restores=fold_restores)


def checked_arguments(call: Call, model: "type[pydantic.BaseModel]", *, nulls: bool = True) -> Json:
    """Those that were given, by the names of the model's fields. Raises `InvalidInput` with a line for the caller."""
    import pydantic

    given = parse_arguments(call.arguments)
    if given is None:
        raise InvalidInput("the arguments are not a JSON object")
    if not nulls:
        given = {name: value for name, value in given.items() if value is not None}
    try:
        checked = model.model_validate(given)
    except pydantic.ValidationError as error:
        raise InvalidInput(faults_in(error)) from None
    return {name: getattr(checked, name) for name in checked.model_fields_set}


def faults_in(error: "pydantic.ValidationError") -> str:
    faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in error.errors())
    return "; ".join(faults)


def our_arguments(call: Call, setup: Setup) -> Json:
    """Forgiving of how models spell things: null for an absent argument, and numbers or objects in quotes."""
    model = _model(setup.our_tool(call.name), setup.fold_restores, setup.remembers)
    try:
        return checked_arguments(call, model, nulls=False)
    except InvalidInput as error:
        raise InvalidInput(f"{error}. {call.name} takes {', '.join(model.model_fields)}") from None


@functools.cache
def _model(tool: str | None, restores: bool, remembers: bool) -> "type[pydantic.BaseModel]":
    import pydantic

    unquoted = pydantic.BeforeValidator(lambda value: parse_arguments(value) if isinstance(value, str) else value)
    types: dict[str, Any] = {"string": str, "integer": int, "boolean": bool, "object": Annotated[Json, unquoted]}
    [schema] = [spec.parameters for spec in specs(restores=restores, remembers=remembers) if spec.name == tool]
    fields: dict[str, Any] = {}
    for name, field in schema["properties"].items():
        if name in schema["required"]:
            fields[name] = (types[field["type"]], ...)
        else:
            fields[name] = (types[field["type"]] | None, None)
    config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return pydantic.create_model("Arguments", __config__=config, **fields)
