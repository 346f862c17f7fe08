"""Commands typed as a prompt, such as `timeslip: pin TEXT`. Neither they nor their answers reach a model."""

import re
from dataclasses import dataclass

from timeslip.core.message import Message, Part, Text
from timeslip.formats import compose
from timeslip.policy import clients
from timeslip.policy.edits import pins
from timeslip.timeline.head import Head

# A verb that we do not know is still a command if it stands alone, so that a slip of the finger gets the help.
_COMMAND = re.compile(
    r"timeslip: *(?:(?P<verb>pin|unpin|fold|bottle)\s+(?P<text>.+)|(?P<alone>[a-z]{0,12}))", re.DOTALL | re.IGNORECASE
)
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


class CommandFilter:
    """Takes a client's messages in order, and keeps the commands and our answers to them from the model."""

    def __init__(self) -> None:
        self.awaiting: Command | None = None  # the newest thing that the user typed, until its answer has gone by

    def sift(self, message: Message) -> tuple[Message | None, list[Command]]:
        """What of a message is for the model, and the commands in it."""
        if message.role == "system":  # a client may add these after a prompt
            if self.awaiting and message.format == "anthropic" and all(isinstance(p, Text) for p in message.parts):
                # Only a reply may follow one, and ours is left out.
                return compose("anthropic", "user", Text(f"<system-reminder>\n{message.text}\n</system-reminder>")), []
            return message, []
        awaited, self.awaiting = self.awaiting, None
        if message.role == "assistant":
            if awaited and not message.calls:
                return None, []
            return message, []
        rest: list[Part] = []
        found = []
        for prompt in _prompts(message):
            self.awaiting, beside = _command_in(prompt)
            rest += beside
            if self.awaiting:
                found.append(self.awaiting)
        if not found:
            return message, []
        return compose(message.format, message.role, *rest) if rest else None, found


def _prompts(message: Message) -> list[list[Part]]:
    prompts: list[list[Part]] = [[]]
    for part in message.parts:
        prompts[-1].append(part)
        if isinstance(part, Text) and clients.ends_a_prompt(part.text):
            prompts.append([])
    return [prompt for prompt in prompts if prompt]


def _command_in(prompt: list[Part]) -> tuple[Command | None, list[Part]]:
    """A command, if it is all that the user typed; and the rest, such as what the client put around it."""
    if not any(isinstance(part, Text) and "timeslip:" in part.text.lower() for part in prompt):
        return None, prompt
    own = [part for part in prompt if not isinstance(part, Text) or clients.what_was_typed(part.text)]
    if len(own) != 1 or not isinstance(block := own[0], Text):
        return None, prompt
    typed = clients.what_was_typed(block.text)
    if not (found := _COMMAND.fullmatch(_unquoted(typed))):
        return None, prompt
    rest = [part for part in prompt if part is not block]
    if around := block.text.replace(typed, "").strip():
        rest.append(Text(around))
    return Command((found["verb"] or found["alone"]).lower(), found["text"] or ""), rest


def _unquoted(typed: str) -> str:
    """`opencode run` puts an argument that has spaces in quotes."""
    if typed.startswith('"') and typed.endswith('"'):
        return typed[1:-1].replace('\\"', '"')
    return typed


def asks_for_a_title(prompts: list[Message]) -> bool:
    text = "\n".join(prompt.speech for prompt in prompts)
    return any(pattern.search(text) for pattern in _FOR_A_TITLE)


def asks_for_a_commands_title(prompts: list[Message]) -> bool:
    """Whether these are a client's request for a title, and all that it would be made from is a command."""
    text = "\n".join(prompt.speech for prompt in prompts)
    for pattern in _FOR_A_TITLE:
        if (found := pattern.search(text)) and _COMMAND.fullmatch(_unquoted(found[1].strip())):
            return True
    return False


def take_effect(head: Head, command: Command) -> None:
    """Pins follow from the history alone, so they rewind with it and outlast a lost store. Raises `BudgetTooSmall`."""
    pinned = pins(head.view)
    if command.verb == "pin" and command.text and all(item.message.text != command.text for item in pinned):
        head.append(compose(head.view.setup.format, "user", Text(command.text)), pin=True)
    if command.verb == "unpin":
        for item in pinned:
            if command.text in item.message.text:
                head.unpin(item.number)


def without_commands(messages: list[Message]) -> tuple[list[Message], Command | None]:
    """A client's history, less the commands and our answers; and any command that still awaits its answer.

    Each text that is pinned stands in its command's place.
    """
    command_filter, kept, pinned = CommandFilter(), list[Message](), dict[str, Message]()
    for message in messages:
        rest, found = command_filter.sift(message)
        if rest:
            kept.append(rest)
        for command in found:
            if command.verb == "pin" and command.text and command.text not in pinned:
                pinned[command.text] = compose(message.format, "user", Text(command.text))
                kept.append(pinned[command.text])
            if command.verb == "unpin":
                gone = [pinned.pop(text) for text in list(pinned) if command.text in text]
                kept = [one for one in kept if not any(one is pin for pin in gone)]
    return kept, command_filter.awaiting
