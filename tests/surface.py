"""The public surface as lines of text. `python tests/surface.py` prints it."""

import asyncio
import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import click

MODULES = ["timeslip", *(f"timeslip.{name}" for name in ("documents", "state", "testing"))]
MODULES += [f"timeslip.integrations.{name}" for name in ("langchain", "mcp_tools", "openai_agents", "pydantic_ai")]
# Visible, but not in the reference: constructors that only we call, and how a call remembers its provider's JSON.
_OURS_ALONE = re.compile(r"timeslip\.((Model|Run|Store|Timeline|MissingExtra)\.__init__|Call\.(raw|edited|stored))")


def _signature(function):
    """Names, kinds and defaults. Annotations may widen."""
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return re.sub(r"<Keep.KEEP: '\w+'>", "unchanged", str(inspect.Signature(parameters)))


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("timeslip")]
    yield f"class {name}({', '.join(b.__name__ for b in kind.__bases__ if not b.__name__.startswith('_'))})"
    if dataclasses.is_dataclass(kind) and "__dataclass_fields__" in vars(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if not field.name.startswith("_"))
    for base in ours:
        if "__dataclass_fields__" not in vars(base):
            held = re.findall(
                r"(?m)(?:\bself\.|^    )([a-z]\w*)(?:: \w| = )", re.sub(r'(?s)""".*?"""', "", inspect.getsource(base))
            )
            yield from (f"{name}.{attribute}" for attribute in sorted(set(held)))
        for member, value in vars(base).items():
            if member.startswith("_") and (
                member not in ("__init__", "__call__") or "__dataclass_fields__" in vars(base)
            ):
                continue
            if inspect.isfunction(value):
                yield f"{'async ' * inspect.iscoroutinefunction(value)}{name}.{member}{_signature(value)}"
            elif isinstance(value, property):
                yield f"{name}.{member}"


def lines():
    return [line for line in _all_lines() if not _OURS_ALONE.match(line)]


def _all_lines():
    from timeslip.agent.events import Output
    from timeslip.cli import command
    from timeslip.integrations.mcp import server
    from timeslip.turn.specs import specs

    for module in map(importlib.import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isclass(value):
                yield from _members(name, value)
            else:
                yield name + (_signature(value) if inspect.isfunction(value) else "")
    context = click.Context(command)
    for name in command.list_commands(context):
        for parameter in command.get_command(context, name).params:
            words = "/".join(parameter.opts) if isinstance(parameter, click.Option) else parameter.human_readable_name
            traits = ["flag"] * getattr(parameter, "is_flag", False) + ["required"] * parameter.required
            traits += ["many"] * (parameter.nargs == -1) + list(getattr(parameter.type, "choices", ()))
            traits += [f"={parameter.default}"] * (type(parameter.default) in (int, str))
            yield " ".join(["$ timeslip", name, words, *traits])
    for spec in specs("", restores=True):
        fields = {name: field["type"] for name, field in spec.parameters["properties"].items()}
        yield f"tool {spec.name} {json.dumps(fields)} required {spec.parameters['required']}"
    yield from _members("timeslip.RunResult.output", Output)
    for tool in asyncio.run(server(None, None).list_tools()):
        schema = tool.input_schema
        yield f"mcp {tool.name} {list(schema['properties'])} required {schema.get('required', [])}"
    source = "".join(path.read_text() for path in Path(inspect.getfile(server)).parents[1].rglob("*.py"))
    yield from (f"variable {name}" for name in sorted(set(re.findall(r'"(TIMESLIP_\w+)"', source))))


if __name__ == "__main__":
    print(*lines(), sep="\n")
