"""Commands typed as a prompt, such as `timeslip: pin TEXT`. Neither they nor their answers reach a model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from timeslip.core.entries import Cut, Entry, Rewind, Said
from timeslip.core.message import Message, Part, Text
from timeslip.errors import InvalidInput
from timeslip.formats import compose
from timeslip.policy import clients
from timeslip.policy.edits import pins
from timeslip.policy.folding import check_note, since_the_prompt
from timeslip.timeline.head import Head

# A verb that we do not know is still a command if it stands alone, so that a slip of the finger gets the help.
_COMMAND = re.compile(
    r"timeslip: *(?:(?P<verb>pin|unpin|fold|bottle|undo)\s+(?P<text>.+)|(?P<alone>[a-z]{0,12}))",
    re.DOTALL | re.IGNORECASE,
)
_QUOTED_UNDO = re.compile(r'^\[User\]: "?timeslip: *undo', re.MULTILINE | re.IGNORECASE)
UNMANAGED = "timeslip cannot manage this session for now"  # opens our answer to a command that could not be stored


@dataclass(frozen=True)
class Command:
    verb: str
    text: str

    @property
    def undoes(self) -> int:
        """How many prompts it takes back."""
        if self.verb == "undo" and re.fullmatch("[0-9]{0,6}", self.text):
            return int(self.text or 1)
        return 0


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


def is_a_command(typed: str) -> bool:
    return bool(_COMMAND.fullmatch(_unquoted(typed.strip())))


def prompts_among(entries: Iterable[Entry]) -> list[Entry]:
    """Less pins, what a client's compaction wrote in the user's name or sent again, and another client's prompts."""
    found: list[Entry] = []
    for entry in entries:
        if isinstance(entry.body, Cut) and entry.body.why == "handed":
            found = []
        if not isinstance(said := entry.body, Said) or said.pinned or said.recalled:
            continue
        is_of_a_summary = entry.text == clients.OPENCODE_ASKS or clients.summary_in(said.message)
        if clients.is_from_a_person(said.message) and not is_of_a_summary:
            found.append(entry)
    return found


def is_quoted(prompt: Entry, messages: list[Message]) -> bool:
    """By its first line, since a client words the rest, such as attachments, in its own way."""
    first_line = clients.what_was_typed(prompt.text).partition("\n")[0]
    return any(first_line in message.text for message in messages)


def require_no_quoted_undo(prompts: list[Message]) -> None:
    if (asked := clients.quotation_in(prompts)) and _QUOTED_UNDO.search(asked.speech):
        raise InvalidInput("the summary would bring back undone prompts: compact after timeslip has stored a turn")


def follows_an_undo(messages: list[Message]) -> bool:
    """Whether that is what the user typed last but one."""
    typed = list(filter(clients.is_from_a_person, messages))
    return len(typed) > 1 and any(command.undoes for command in CommandFilter().sift(typed[-2])[1])


def _left_of(prompt: Message, *, first: bool) -> list[Message]:
    """What stays of an undone prompt: results beside it, and the project's rules that a client puts with its first."""
    parts: list[Part] = list(prompt.results)
    if first and not clients.summary_in(prompt):
        parts += [part for part in prompt.parts if isinstance(part, Text) and not clients.what_was_typed(part.text)]
    return [compose(prompt.format, prompt.role, *parts)] if parts else []


def _undo(head: Head, count: int) -> None:
    """Branch before those prompts, with today's setup and pins. A rewind with no note makes that the newest branch."""
    source, view, tree = head.entry, head.view, head.forest.tree
    prompts = prompts_among(tree.walk(source, kinds=["message", "eviction"]))
    left = []
    if prompts:
        oldest = prompts[-count:][0]
        head.rewind(tree.get(str(oldest.parent)), None)
        left = _left_of(oldest.said.message, first=oldest is prompts[0])
    head.edit(Rewind("", source.id), lambda same: same)
    head.configure(view.setup)
    for message in left:
        head.append(message, strays=True)
    pinned = [item.message.text for item in pins(view)]
    for item in pins(head.view):
        if item.message.text not in pinned:
            head.unpin(item.number)
    for text in pinned:
        take_effect(head, Command("pin", text))


def take_effect(head: Head, command: Command) -> None:
    """Pins and undos follow from the history alone, so they outlast a lost store. Raises `BudgetTooSmall`."""
    if command.undoes:
        _undo(head, command.undoes)
    pinned = pins(head.view)
    if command.verb == "pin" and command.text and all(item.message.text != command.text for item in pinned):
        head.append(compose(head.view.setup.format, "user", Text(command.text)), pin=True)
    if command.verb == "unpin":
        for item in pinned:
            if command.text in item.message.text:
                head.unpin(item.number)


def fold(head: Head, note: str) -> int:
    """Put a note in place of the work since the previous prompt, and return the tokens that this won back."""
    with head.writing():
        before = replace(head.view, meter=head.view.meter.unanchored())  # so that both sizes are estimates
        first, frees = since_the_prompt(before)
        check_note(note, before, frees)
        head.fold_in_place(first, before.number, note)
    return max(0, before.tokens - head.view.tokens)


def without_commands(messages: list[Message]) -> tuple[list[Message], Command | None]:
    """A client's history, less the commands, our answers and what was undone; and any command that awaits its answer.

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
            if command.undoes:
                kept = _without_last(command.undoes, kept, list(pinned.values()))
    return kept, command_filter.awaiting


def spent_among(messages: list[Message]) -> list[Message]:
    """The commands, our answers and what was undone, in a piece of a history that may begin in mid-turn."""
    if not messages:
        return []
    earlier = compose(messages[0].format, "user", Text("An earlier prompt, which an undo may reach."))
    kept = set(map(id, without_commands([earlier, *messages])[0]))
    return [message for message in messages if id(message) not in kept]


def _without_last(count: int, messages: list[Message], pinned: list[Message]) -> list[Message]:
    """A client's summary counts as a prompt here, since it tells of those that it replaced."""
    pin_ids = set(map(id, pinned))
    starts = [at for at, one in enumerate(messages) if clients.is_from_a_person(one) and id(one) not in pin_ids]
    if not starts:
        return messages
    start = starts[-count:][0]
    later_pins = [message for message in messages[start:] if id(message) in pin_ids]
    return messages[:start] + _left_of(messages[start], first=start == starts[0]) + later_pins
