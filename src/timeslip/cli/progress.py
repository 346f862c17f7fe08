"""What an agent does and finds, as `ask` and `chat` print it."""

from timeslip.agent.events import Event, Evicted, Folded, ToolCalled, ToolReturned
from timeslip.cli.terminal import notice, say
from timeslip.core.entries import Stop
from timeslip.core.message import Call
from timeslip.core.text import one_line
from timeslip.documents.ask import Findings
from timeslip.documents.files import Skipped
from timeslip.documents.wording import NOTHING_RELEVANT
from timeslip.formats.wire import parse_arguments

_GUARDS = {"max_iter": "its cap on steps", "max_tokens": "its cap on output"}
_VERBS = {"read_document": "read", "search_documents": "search", "update_table": "table"}


def describe(event: Event) -> list[str | tuple[str, str]]:
    """Nothing for an event that needs no line."""
    match event:
        case ToolCalled(Call(name="recall") as call):
            return line("recall", _arguments(call), "")
        case ToolReturned(call, text, True):
            return line(_VERBS.get(call.name, call.name), one_line(text, 100), "")
        case ToolReturned(call, _, _, tokens) if call.name not in ("fold", "recall"):
            return line(_VERBS.get(call.name, call.name), _arguments(call), f"{tokens:,} tokens in view")
        case Folded(note, _, _, saved, tokens):
            return line("fold", one_line(note, 60), f"{saved:,} won back, {tokens:,} in view")
        case Evicted(saved, tokens):
            return line("evict", "older messages move to the archive", f"{saved:,} won back, {tokens:,} in view")
    return []


def line(verb: str, what: str, figures: str) -> list[str | tuple[str, str]]:
    return [(f"{verb:>8}  ", "cyan"), what, (f"  {figures}", "dim")]


def _arguments(call: Call) -> str:
    words = []
    for name, value in (parse_arguments(call.arguments) or {}).items():
        words.append(value if isinstance(value, str) else f"{name} {value}")
    return one_line(", ".join(words), 80)


def skipped(files: list[Skipped]) -> None:
    for file in files:
        notice((f"{'skip':>8}  ", "yellow"), f"{file.path}: {file.reason}")


def guard(stop: Stop) -> None:
    if stop in _GUARDS:
        notice(f"warning: the run stopped at {_GUARDS[stop]}, so the answer may be unfinished")


def sources(findings: Findings) -> None:
    for source in findings.sources:
        quoted = "".join(f"  > {text}\n" for text in source.quote.splitlines())
        say("\n", quoted, (f"    {source.path}, {source.place}", "cyan"))
    unverified(findings.unverified)
    if not findings.sources and findings.answer != NOTHING_RELEVANT:
        say("\n", ("Nothing that was read bears this out.", "yellow"))


def unverified(quotes: list[str]) -> None:
    for quote in quotes:
        say("\n", ("Not found in the files: ", "yellow"), f'"{quote}"')
