"""Commands typed as a prompt, such as `timeslip: pin TEXT`. Neither they nor their answers reach a model."""

import re
from dataclasses import dataclass, replace

from timeslip.core import spellings
from timeslip.core.entries import Pin
from timeslip.core.eviction import fit
from timeslip.core.items import Shown
from timeslip.core.message import Message, Text
from timeslip.core.view import View
from timeslip.formats import compose
from timeslip.timeline.head import Head

# A verb that we do not know is still a command if it stands alone, so that a slip of the finger gets the help.
_COMMAND = re.compile(r"timeslip: *(?:(pin|unpin|fold|bottle)\s+(.+)|([a-z]{0,12}))", re.DOTALL | re.IGNORECASE)
# Where Claude Code, Codex and OpenCode quote a prompt, when they ask a model to name the session.
_FOR_A_TITLE = (
    re.compile(r"<session>\n(.*)\n</session>\s+Write the title", re.DOTALL),
    re.compile(r"Generate a concise, single-line task title .*?\nUser prompt:\n(.*)", re.DOTALL),
    re.compile(r"\AGenerate a title for this conversation:\n(.*)", re.DOTALL),
)


@dataclass(frozen=True)
class Command:
    verb: str
    text: str
    beside: str  # what the client put around it, which the model may still need


def command_in(message: Message) -> Command | None:
    """Only if it is all that the user typed."""
    if message.role != "user" or "timeslip:" not in message.speech.lower():
        return None
    if not all(isinstance(part, Text) for part in message.parts):
        return None
    typed = spellings.typed_text(message)
    if not (found := _COMMAND.fullmatch(_unquoted(typed))):
        return None
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    before, _, after = "\n".join(texts).rpartition(typed)
    return Command((found[1] or found[3]).lower(), found[2] or "", (before + after).strip())


def _unquoted(typed: str) -> str:
    """`opencode run` puts an argument that has spaces in quotes."""
    if typed.startswith('"') and typed.endswith('"'):
        return typed[1:-1].replace('\\"', '"')
    return typed


def asks_for_a_commands_title(prompts: list[Message]) -> bool:
    """Whether these are a client's request for a title, and all that it would be made from is a command."""
    text = "\n".join(prompt.speech for prompt in prompts)
    for pattern in _FOR_A_TITLE:
        if (found := pattern.search(text)) and _COMMAND.fullmatch(_unquoted(found[1].strip())):
            return True
    return False


def pins(view: View) -> list[Shown]:
    return [item for item in view.shown if item.id in view.pins and item.message.role == "user"]


def take_effect(head: Head, command: Command) -> None:
    """Pins follow from the history alone, so they rewind with it and outlast a lost store. Raises `BudgetTooSmall`."""
    format = head.view.setup.format
    if command.beside:
        head.append(compose(format, "user", Text(command.beside)))
    pinned = pins(head.view)
    if command.verb == "pin" and command.text and all(item.message.text != command.text for item in pinned):
        head.append(compose(format, "user", Text(command.text)), pin=True)
    if command.verb == "unpin":
        for item in pinned:
            if command.text in item.message.text:
                view = head.view
                rest = tuple(other for other in view.items if other.id != item.id)
                unpinned = replace(view, items=rest, pins=view.pins - {item.id}, meter=view.meter.unanchored())
                head.write(Pin(item.number, removed=True), fit(unpinned, view))


def without_commands(messages: list[Message], view: View) -> list[Message]:
    """A client's history, less the commands and our answers, with each text that is pinned in its command's place."""
    waiting = {item.message.text: item.message for item in pins(view)}
    kept, answering = [], False
    for message in messages:
        if command := command_in(message):
            answering = True
            if command.beside:
                kept.append(compose(message.format, "user", Text(command.beside)))
            if command.verb == "pin" and command.text in waiting:
                kept.append(waiting.pop(command.text))
        elif not (answering and is_our_answer(message)):
            answering = answering and message.role == "system"
            kept.append(message)
    return [*waiting.values(), *kept]  # the client may have compacted their commands away


def is_our_answer(message: Message) -> bool:
    """Given that it follows a command."""
    return message.role == "assistant" and not message.calls
