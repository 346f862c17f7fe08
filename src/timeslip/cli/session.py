"""One sitting of the chat: reading the keyboard, turns, slash commands and rewinding."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.shortcuts import choice
from prompt_toolkit.styles import Style

from timeslip.agent.agent import Agent
from timeslip.agent.events import Event, TextDelta
from timeslip.api.store import Store
from timeslip.api.timeline import Timeline
from timeslip.cli import display, progress
from timeslip.cli.terminal import AnswerPrinter, console, safe, say
from timeslip.core import wording
from timeslip.core.entries import Entry
from timeslip.core.message import Json
from timeslip.core.text import one_line
from timeslip.documents import ask as asking
from timeslip.documents.library import Library, Reading
from timeslip.documents.wording import question
from timeslip.errors import InvalidInput, ModelError, TimeslipError
from timeslip.providers import Model
from timeslip.reports import outline
from timeslip.timeline.files import Restore
from timeslip.timeline.forest import Forest, Point
from timeslip.timeline.rewinding import save_present

_HELP = {
    "/rewind": "go back to an earlier prompt, or fold from it (or press Escape twice)",
    "/tree": "draw every branch of this conversation",
    "/context": "show exactly what the model will see next",
    "/recall QUERY": "search this branch, in view or archived",
    "/table [ROW=VALUE]": "show the table of current values, or set a row",
    "/pin [NUMBER]": "keep a message in view for good; by default, your last one",
    "/help": "show this",
    "/exit": "leave (or press Ctrl-D)",
}
_COMMANDS = [usage.split()[0] for usage in _HELP]
_WAYS_BACK = [("back", "Go back"), ("note", "Go back with a note"), ("fold", "Fold from here")]
_WHAT = [("conversation", "The conversation"), ("files", "The files"), ("both", "Both")]
_YES_OR_NO = [(True, "Yes"), (False, "No")]
_METER_CELLS = 20
T = TypeVar("T")
_STYLE = Style.from_dict({"prompt": "bold ansigreen", "bottom-toolbar": "noreverse ansibrightblack"})


class Session:
    """The loop behind `timeslip chat`: it reads a line, and runs it as a slash command or as a turn of an `Agent`.

    It keeps only its place in the conversation: a name if there is one, and otherwise the id of the head. All else
    is in the store, so an error or Ctrl-C ends the step and loses nothing.
    """

    def __init__(
        self, forest: Forest, model: Model, options: Json, library: Library | None, head: str | None, name: str | None
    ) -> None:
        self._store, self._forest = Store(forest), forest
        self._model, self._library = model, library
        self._head, self._name = head, name
        self._options: dict[str, Any] = options | {"store": self._store}  # for each agent that it makes
        if library and asking.chooses_its_pages(model):
            self._agent = asking.reader(Reading(library), name="chat", model=model, **self._options)
        else:
            system = self._point().view.setup.system_text if head else None
            self._agent = Agent(name="chat", model=model, system_prompt=system or None, **self._options)
        self._draft = ""
        self._answer = AnswerPrinter()
        self._keyboard = Keyboard(self._meter)
        self._runner = asyncio.Runner()

    def run(self) -> str | None:
        """Returns the id of its last entry."""
        say(("timeslip", "bold"), (f"  {self._model.name}  /help lists the commands", "dim"))
        if self._head:
            for entry in self._prompts()[-1:]:
                say((f"Resuming after: {one_line(entry.text, 70)}", "dim"))
        with self._runner:
            while self._step():
                pass
        return self._head

    def _step(self) -> bool:
        try:
            draft, self._draft = self._draft, ""
            line = self._keyboard.line(draft).strip()
            word = line.split()[0] if line else ""
            if word in ("/exit", "/quit"):
                return False
            if word in _COMMANDS:
                getattr(self, f"_{word[1:]}")(line.removeprefix(word).strip())  # each is the method of its name
            elif word.startswith("/") and word[1:].isalpha():  # a path is not a command
                raise InvalidInput(f"there is no command {word}: /help lists them")
            elif line:
                self._turn(line)
        except EOFError:
            return False
        except KeyboardInterrupt:
            pass
        except TimeslipError as error:
            say((str(error), "red"))
        return True

    @property
    def _place(self) -> dict[str, Any]:
        if self._name:
            return {"timeline": self._name}
        return {"parent_id": self._head}

    def _point(self) -> Point:
        if self._name and (entry := self._forest.tree.named(self._name)):
            self._head = entry.id  # another chat may share the name
        if self._head is None:
            raise InvalidInput("nothing has been said yet")
        return self._forest.point(self._forest.tree.get(self._head))

    def _change(self, edit: Callable[[Timeline], object]) -> None:
        here = self._point().entry.id
        timeline = self._store.timeline(self._name) if self._name else self._store.at(here)
        edit(timeline)
        self._head = timeline.head

    def _meter(self) -> str:
        if self._head is None:
            return "0 tokens in view"
        view = self._point().view
        if not (budget := view.setup.budget):
            return f"{view.tokens:,} tokens in view"
        full = round(_METER_CELLS * view.tokens / budget)
        bar = "█" * full + "░" * (_METER_CELLS - full)
        return f"{bar} {view.tokens:,} of {budget:,} tokens in view · Esc Esc to rewind"

    def _turn(self, prompt: str) -> None:
        try:
            self._answer.wait()
            self._runner.run(self._converse(prompt))
        except KeyboardInterrupt:
            self._answer.end()
            say(("Stopped.", "dim"))
        finally:
            self._answer.end()

    async def _converse(self, prompt: str) -> None:
        try:
            if self._library and not asking.chooses_its_pages(self._model):
                found = await asking.ask(prompt, self._library, self._model, self._show, **self._place, **self._options)
                self._head, stop = found.run_id, found.stop
                self._answer.end()
                if not found.tokens_read:
                    say(found.answer)
                progress.sources(found)
            else:
                run = self._agent(prompt, **self._place)
                async for event in run:
                    self._show(event)
                self._head, stop = run.run_id, (await run).stop
        except BaseException as error:
            self._head = getattr(error, "run_id", None) or self._head  # what it did is kept
            raise
        self._answer.end()
        progress.guard(stop)

    def _show(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._answer.write(event.text)
        elif line := progress.describe(event):
            self._answer.end()
            say(*line)
            self._answer.wait()

    def _prompts(self) -> list[Entry]:
        prompts: list[Entry] = []
        for entry in self._forest.tree.walk(self._point().entry, kinds=["message"]):
            # Reading for a model without tools asks the user's question a second time.
            if entry.speaker == "user" and not (prompts and entry.text == question(prompts[-1].text)):
                prompts.append(entry)
        return prompts

    def _rewind(self, typed: str) -> None:
        self._draft = typed  # what was half typed comes back, unless an earlier prompt takes its place
        prompts = self._prompts()
        if not prompts:
            raise InvalidInput("there is no earlier prompt on this branch; /tree shows the others")
        labels = [(i, one_line(entry.text, max(20, console().width - 12))) for i, entry in enumerate(prompts)]
        prompt = prompts[self._keyboard.pick("Back to before which prompt?", labels, len(prompts) - 1)]
        what, restore = "conversation", None
        if prompt.files:
            what = self._keyboard.pick("Take back what?", _WHAT, what)
        if what != "conversation":  # the prompt's own snapshot has whatever the user changed before sending it
            restore = Restore(self._forest, prompt)
            display.restoration(str(restore.snapshots.workspace), restore.preview)
            if restore.preview.changes and not self._keyboard.pick("Restore them?", _YES_OR_NO, True):
                return
        if what == "files":
            self._restore(restore)
        else:
            self._take_back(prompt, restore)

    def _take_back(self, prompt: Entry, restore: Restore | None) -> None:
        """Rewind or fold the conversation to before a prompt, and then restore the files if that was agreed."""
        way, before = self._keyboard.pick("And then?", _WAYS_BACK, "back"), prompt.parent
        assert before is not None
        note = "" if way == "back" else self._note(before)
        if way == "fold":
            self._change(lambda timeline: timeline.fold(after=before, note=note))
            say(("Folded. The text is still there for /recall.", "dim"))
            return self._restore(restore)
        left = self._point().entry
        rewound = self._agent.rewind(before, note=note or None, **self._place)
        say((f"Went back. The branch that you left is {display.short(left.id)}.", "dim"))
        self._head, self._draft = rewound.head, prompt.text
        for call in rewound.effects:
            say(("Not undone: ", "yellow"), one_line(f"{call.name}({call.arguments})", 100))
        return self._restore(restore, left)

    def _restore(self, restore: Restore | None, after: Entry | None = None) -> None:
        if restore and (undo := restore.apply(save_present(self._forest, restore, after)).undo):
            say((f"Restored. To undo: timeslip restore {display.short(undo)}", "dim"))

    def _note(self, since: str) -> str:
        try:
            with console().status("Writing a note"):
                draft = self._runner.run(self._agent.reflect(since, **self._place))
        except ModelError as error:
            say((f"{error}. Write the note yourself.", "red"))
            draft = ""
        return self._keyboard.edit("note", draft).strip()

    def _tree(self, _: str) -> None:
        entry = self._point().entry
        display.tree(outline.outline(self._forest, entry.conversation), entry.id)

    def _context(self, _: str) -> None:
        display.request(outline.request_at(self._forest, self._point().entry, sent=False))

    def _recall(self, query: str) -> None:
        if not query:
            raise InvalidInput("/recall needs something to search for")
        display.hits(self._store.at(self._point().entry.id).recall(query, limit=5))

    def _table(self, assignment: str) -> None:
        if assignment:
            row, equals, value = assignment.partition("=")
            if not equals:
                raise InvalidInput("set a row with /table ROW=VALUE, or delete it with /table ROW=")
            self._change(lambda timeline: timeline.update_table({row.strip(): value.strip() or None}))
        say(wording.rows(self._point().view.table) or "The table is empty.")

    def _pin(self, which: str) -> None:
        if which.isdecimal():
            number = int(which)
        elif not which and (prompts := self._prompts()):
            number = prompts[-1].number
        else:
            raise InvalidInput("/pin takes a message's number, as /recall shows it")
        self._change(lambda timeline: timeline.pin(number))
        say((f"Message {number} will stay in view.", "dim"))

    def _help(self, _: str) -> None:
        for usage, effect in _HELP.items():
            say((f"{usage:<20}", "cyan"), effect)
        say(("Alt-Enter starts a new line, and Ctrl-C stops an answer.", "dim"))


class Keyboard:
    """Reads from the terminal. Ctrl-C, or Escape in a list, raises `KeyboardInterrupt`; Ctrl-D raises `EOFError`."""

    def __init__(self, status: Callable[[], str]) -> None:
        self._session: PromptSession[str] | None = None
        if sys.stdin.isatty():
            keys = KeyBindings()
            keys.add("escape", "escape")(lambda event: event.app.exit(result=f"/rewind {event.current_buffer.text}"))
            keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
            self._session = PromptSession(
                [("class:prompt", "you> ")],
                key_bindings=keys,
                completer=WordCompleter(_COMMANDS, sentence=True),
                complete_while_typing=False,
                bottom_toolbar=status,
                style=_STYLE,
            )

    def line(self, draft: str) -> str:
        if self._session is None:
            return input()
        return self._session.prompt(default=safe(draft))

    def pick(self, title: str, options: Sequence[tuple[T, str]], default: T) -> T:
        if self._session is None:
            raise InvalidInput("choosing from a list needs a terminal")
        keys = KeyBindings()
        keys.add("escape", eager=True)(lambda event: event.app.exit(exception=KeyboardInterrupt))
        return choice(
            title, options=[(value, safe(label)) for value, label in options], default=default, key_bindings=keys
        )

    def edit(self, label: str, text: str) -> str:
        try:
            return PromptSession[str]([("class:prompt", f"{label}> ")], style=_STYLE).prompt(default=safe(text))
        except EOFError:
            raise KeyboardInterrupt from None  # it gives up this step, and not the whole chat
