"""A timeline's whole history, as a provider's messages or as Markdown."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import WHOLE, Entry, Fold, Look, Rewind, Said, Setup, TableWrite
from timeslip.core.message import Call, Format, Json, Media, Opaque, Part, Result, Text, Thinking, text_of
from timeslip.core.view import View, empty_view
from timeslip.errors import TimeslipWarning
from timeslip.formats.render import Rendering
from timeslip.formats.wire import dumps
from timeslip.timeline.forest import Forest


def messages(forest: Forest, head: Entry, format: Format | None = None) -> list[Json] | Json:
    """A list of messages, or a request body where a list could not hold the system text or the tools."""
    view = _whole_history(forest, head)
    rendering = Rendering(view, format)
    request = rendering.request()
    rendering.report()
    if (format or view.setup.format) == "anthropic":
        # A request has our cache marks, which are no part of the conversation.
        for block in (*request.get("system", ()), *request.get("tools", ())):
            block.pop("cache_control", None)
        request["messages"] = rendering.messages
        if isinstance(view.setup.system, str) and len(request.get("system", ())) == 1:
            request["system"] = request["system"][0]["text"]
    if len(request) > 1:
        return request
    only: list[Json] = request.popitem()[1]
    return only


def _whole_history(forest: Forest, head: Entry) -> View:
    final = forest.point(head).view
    view = empty_view(replace(final.setup, budget=None), final.setup_id, forest.count)
    as_sent, strays = False, 0  # signed thinking is valid only while all before it is just what the model saw
    for entry in forest.tree.walk(head):
        if isinstance(said := entry.body, Said):
            signed = any(isinstance(part, Thinking) and part.bound for part in said.message.parts)
            look = None
            if said.answers and not any(said.answers):
                strays += 1
            else:
                look = Look(thinking=as_sent or not signed)
                as_sent = as_sent and said.look == WHOLE
            view = view.push(entry.id, replace(said, look=look), entry.trace)
        elif isinstance(setup := entry.body, Setup):
            same = (setup.system, setup.tools) == (final.setup.system, final.setup.tools)
            as_sent = same and (as_sent or not view.number)
        elif entry.base == entry.depth:
            as_sent = False
    if strays:
        warning = f"tool results that answer no call cannot be sent, so {strays} were left out; jsonl keeps them"
        warnings.warn(warning, TimeslipWarning, stacklevel=3)
    return view


def markdown(forest: Forest, head: Entry) -> Iterator[str]:
    """Its paragraphs, with each note where it was written. Stored text is always code, so none of it is markup."""
    yield f"# Conversation {head.id}"
    shown = Setup()
    for entry in forest.tree.walk(head):
        match entry.body:
            case Said(message):
                yield f"## {entry.number}. {message.role.capitalize()}"
                yield from filter(None, map(_paragraph, message.parts))
            case Setup() as setup:
                if setup.system_text and setup.system_text != shown.system_text:
                    yield f"## System text\n\n{_fenced(setup.system_text)}"
                if setup.tools and setup.tools != shown.tools:
                    yield "## Tools\n\n" + _fenced("\n".join(map(dumps, setup.tools)))
                shown = setup
            case Fold(note, first, last):
                yield f"## Note in place of {wording.numbers(first, last)}\n\n{_fenced(note)}"
            case Rewind(note):
                yield f"## Note from an abandoned branch\n\n{_fenced(note)}"
            case TableWrite(rows):
                yield f"## Table update\n\n{_fenced(wording.rows(rows))}"


def _paragraph(part: Part) -> str:
    match part:
        case Text(text):
            return text and _fenced(text)
        case Thinking(text):
            return text and f"Thinking:\n\n{_fenced(text)}"
        case Call(_, name, arguments):
            return f"Call to {_name(name)}:\n\n{_fenced(arguments)}"
        case Result(_, inner, error):
            media = [wording.left_out(piece.kind) for piece in inner if isinstance(piece, Media)]
            block = _fenced("\n".join([text_of(inner), *media]))
            if error:
                return f"Error:\n\n{block}"
            return block
        case Opaque(kind, text) if text:
            return f"{_name(kind)}:\n\n{_fenced(text)}"
    return wording.left_out(_name(part.kind))


def _name(name: str) -> str:
    """Code within a line. A name that could end the code or the line gets a block of its own."""
    if re.fullmatch(r"[\w ./:-]+", name):
        return f"`{name}`"
    return f"\n\n{_fenced(name)}\n\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
