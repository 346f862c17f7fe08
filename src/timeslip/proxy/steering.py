"""Answering the commands that a user types into any client."""

import asyncio
import os
import shlex
from dataclasses import dataclass

from timeslip.core import wording
from timeslip.core.entries import new_id
from timeslip.core.message import Json, Message
from timeslip.errors import BudgetTooSmall, InvalidInput, ModelError, WorkspaceError
from timeslip.formats import accept
from timeslip.mirror import commands, undoing
from timeslip.mirror.commands import Command
from timeslip.mirror.run import ClientRun
from timeslip.policy import clients, edits
from timeslip.policy.folding import since_the_prompt
from timeslip.proxy import downstream
from timeslip.proxy.body import Asked, serialise
from timeslip.proxy.downstream import Downstream
from timeslip.proxy.relay import Relay, Send
from timeslip.reports import status
from timeslip.timeline.files import Restored
from timeslip.timeline.head import Head
from timeslip.turn.notes import ViewWithin, asking, for_a_note

_LONGEST_SIDE_REQUEST = 8  # messages

_OURS = "timeslip"  # begins the id of a reply that no provider has stored
HELP = """Type one of these as the whole of a prompt. The model sees neither it nor its answer.

- `timeslip: status` gives the budget, what fills it, the pins and the saving.
- `timeslip: pin TEXT` keeps the text in every request, until `timeslip: unpin`.
- `timeslip: fold [NOTE]` puts a note in place of the work since your previous prompt.
- `timeslip: undo [N]` takes back your last N prompts. `timeslip: restore` then puts back the files that it lists.
- `timeslip: bottle [NOTE]`, after an undo or your client's own rewind, brings back a note of what was learned there.

Without a NOTE, the model writes it."""
UNMANAGED = commands.UNMANAGED + ": {}. Requests go through whole, with their pins."


def for_passing(asked: Asked) -> Json | None:
    """A request that we do not manage, less its commands. None if it has none. Raises `InvalidInput` for a new one."""
    try:
        messages = asked.messages()
    except InvalidInput:
        return None
    kept, unanswered = commands.without_commands(messages)
    if unanswered or str(asked.body.get("previous_response_id")).startswith(f"resp_{_OURS}"):
        raise InvalidInput("typed commands need a request that it manages, with the whole history in it")
    if kept == messages:
        return None
    return asked.body | {asked.dialect.HISTORY: [message.raw for message in kept]}


def opening_prompts(asked: Asked) -> list[Message]:
    """Those of a request that may be one on the side: it follows no reply, and asks for no summary of a session."""
    if len(asked.history) > _LONGEST_SIDE_REQUEST or asked.dialect.unmanageable(asked.body):
        return []
    messages = asked.messages()
    if any(message.role == "assistant" for message in messages[:-1]) or any(map(clients.asks_for_a_summary, messages)):
        return []
    return [message for message in messages if message.role == "user"]


async def say(text: str, asked: Asked, out: Downstream, tokens: int = 0, run: ClientRun | None = None) -> None:
    """Give the client our answer, as its provider would have given a model's. It closes the `run`, if there is one."""
    dialect, id = asked.dialect, run.id if run else new_id()
    response, events = dialect.own_reply(text, str(asked.body.get("model")), _OURS + id, tokens)
    if run:
        await asyncio.to_thread(run.answered_by_us, [accept(raw, dialect.FORMAT) for raw in dialect.replies(response)])
        out.entry = run.head.entry.id
    out.mode = "command"
    if not asked.body.get("stream"):
        return await out.whole(200, [(b"content-type", b"application/json")], serialise(response))
    stream = b"".join(downstream.encode_event(event, named=dialect.NAMED_EVENTS) for event in events)
    if not dialect.NAMED_EVENTS:
        stream += b"data: %s\n\n" % downstream.DONE
    return await out.write(stream, last=True)


def _listed(restore: Restored) -> str:
    """A restore's changes, named for what was done to each file since it was saved."""
    done = {"added": "deleted", "deleted": "added", "modified": "modified"}
    lines = [f"\n- {change.path} (was {done[change.change]})" for change in restore.changes]
    lines += [f"\n- {path} is left alone: {why}" for path, why in restore.left_alone.items() if why != "ignored"]
    return os.fsencode("".join(lines)).decode(errors="replace")


async def _nowhere(_: object) -> None:
    pass


@dataclass(frozen=True)
class Steering:
    run: ClientRun
    asked: Asked
    send: Send
    out: Downstream

    async def respond(self, command: Command, lapses: str) -> None:
        text = await self._answer(command)
        if command.verb == "status":
            text += lapses
        await say(text, self.asked, self.out, self.run.head.view.tokens, self.run)

    async def _ask_for_note(self, head: Head, view_within: ViewWithin) -> str:
        unheard = Downstream(_nowhere)
        if self.asked.body.get("stream"):
            self.out.mode, self.out.stream = "command", downstream.EVENT_STREAM
        try:
            relay = Relay(self.run, self.asked.dialect, for_a_note(self.asked.body), self.send, unheard)
            return await relay.note(head, view_within)
        finally:
            self.out.rounds, self.out.billed = unheard.rounds, unheard.billed

    async def _answer(self, command: Command) -> str:
        """Carry the command out, and say what came of it."""
        try:
            match command.verb:
                case "status":
                    return status.described(await asyncio.to_thread(status.status_of, self.run.head))
                case "pin" | "unpin":
                    return self._pins(command)
                case "fold":
                    return await self._fold(command.text)
                case "bottle":
                    return await self._bottle(command.text)
                case "undo":
                    return await asyncio.to_thread(self._undo, command)
                case "restore":
                    return await asyncio.to_thread(self._restore)
        except WorkspaceError as error:
            return f"The files were not all put back: {error}."
        except (InvalidInput, BudgetTooSmall, ModelError) as error:
            return f"Nothing was changed: {error}."
        return HELP

    def _pins(self, command: Command) -> str:
        """They took effect as the history was followed."""
        pinned = [item.message.text for item in edits.pins(self.run.head.view)]
        if command.verb == "pin" and not command.text:
            raise InvalidInput("say what to pin, as in `timeslip: pin Never push to main.`")
        if command.verb == "pin" and command.text not in pinned:
            raise InvalidInput("that text would leave too little of the budget to work in")
        if not pinned:
            return "Nothing is pinned now."
        return "Pinned, and so in every request:\n" + "".join(f"\n- {text}" for text in pinned)

    def _undo(self, command: Command) -> str:
        """It took effect as the history was followed."""
        if not command.undoes:
            raise InvalidInput("say how many prompts to take back, as in `timeslip: undo 2`")
        prompts, saved = undoing.undone(self.run.head)
        if not prompts:
            raise InvalidInput("there is no prompt to take back")
        told = f"Prompts taken back: {prompts}. The model will not see them again. `timeslip: bottle` keeps the lesson."
        if not saved:
            return f"{told}\n\nThe files were not saved at that point, so they stay as they are."
        try:
            offered = undoing.offer(self.run, saved)
        except (WorkspaceError, InvalidInput) as error:
            return f"{told}\n\nThe files stay as they are: {error}."
        if not offered.changes:
            return f"{told}\n\nThere are no files to put back.\n{_listed(offered)}"
        return f"{told}\n\nChanged since then:\n{_listed(offered)}\n\nTo put them back, type `timeslip: restore` next."

    def _restore(self) -> str:
        restored, database = undoing.restore(self.run), self.run.head.forest.database
        if not restored.undo:
            return f"There are no files to put back.\n{_listed(restored)}"
        told = f"Put back:\n{_listed(restored)}\n\n"
        if database.location == ":memory:":
            return told + "The store is in memory, so no command can reverse this."
        store = database.identity if os.path.isabs(database.identity) else database.location
        return told + f"To reverse this, in a shell: `timeslip restore {restored.undo} --store {shlex.quote(store)}`"

    async def _fold(self, note: str) -> str:
        head = self.run.head
        since_the_prompt(head.view)  # it refuses if there is no work, before a note is paid for
        note = note or await self._ask_for_note(head, asking(head.view, wording.ASK_FOR_FOLD))
        saved = await asyncio.to_thread(commands.fold, head, note)
        return f"Folded, which won back about {saved:,} tokens. In its place:\n\n{note}"

    async def _bottle(self, note: str) -> str:
        abandoned, prompts = await asyncio.to_thread(self.run.abandoned)
        note = note or await self._ask_for_note(abandoned, asking(abandoned.view, wording.ask_for_reflection(prompts)))
        await asyncio.to_thread(self.run.bring_back, abandoned, note)
        return f"Only this comes back from the abandoned branch:\n\n{note}"
