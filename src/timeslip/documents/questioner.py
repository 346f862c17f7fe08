"""Asking about many texts, one to a request, on a timeline that remembers the texts and the replies."""

from collections.abc import Callable
from dataclasses import replace

from timeslip.agent.asker import Asker
from timeslip.agent.concurrency import off_loop
from timeslip.core import saved
from timeslip.core.entries import WHOLE, Aside, Entry, Said
from timeslip.core.items import Shown, insert, show
from timeslip.core.message import Text
from timeslip.core.view import View
from timeslip.errors import BudgetTooSmall, ModelError
from timeslip.formats import compose
from timeslip.policy.cost import SHORTEST_CACHED
from timeslip.policy.cutting import fit
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head


class Earlier:
    """What the runs up to `end` stored: each text, and the latest reply to each instruction about it."""

    def __init__(self, forest: Forest, end: Entry | None) -> None:
        self.texts: dict[str, Entry] = {}
        self.replies: dict[tuple[str, str], str] = {}
        if end is None:
            return
        text_by_id = {}
        for entry in forest.tree.walk(end):
            match entry.body:
                case Said(message, look=None):
                    self.texts[message.text] = entry
                    text_by_id[entry.id] = message.text
                case Aside(reply) if reply.strip() and entry.view:
                    for id in saved.ids_in(entry.view) & text_by_id.keys():
                        self.replies[text_by_id[id], entry.inserted.get("instruction", "")] = reply.strip()


class Questioner:
    """Where one run lays a text before the model. It is made just after the run's prompt was stored.

    Every request is one frozen view, of the system text and that prompt, and then a text and an instruction. The texts
    go straight to the archive, where recall finds them, so they never push out the beginning that all requests share.
    """

    def __init__(self, head: Head) -> None:
        self._head = head
        self.earlier = Earlier(head.forest, head.entry)
        self._base = replace(head.view, items=(self._whole(head.locate(head.view.number)),))
        self.is_worth_warming = self._base.tokens >= SHORTEST_CACHED  # long enough for a provider to cache

    def room(self, instruction: str) -> int | None:
        """The tokens that the budget leaves for a text. None if there is no budget."""
        base = self._base
        if base.setup.budget is None:
            return None
        framing = insert("instruction", instruction, 0, base.count).tokens + insert("note", "", 0, base.count).tokens
        return base.meter.allows(base.setup.budget) - base.estimate - framing

    async def ask(self, asker: Asker, text: str, instruction: str, begun: Callable[[], None] = lambda: None) -> str:
        entry = await off_loop(self._keep, text)

        def within(lower_budget: int | None) -> View:
            if lower_budget is not None:  # a text that was clipped to fit would pass for read
                raise ModelError(f"the request is too long for {asker.model.name}: lower the budget")
            return self._view(entry, instruction)

        return await asker.note(within, begun)

    def _keep(self, text: str) -> Entry:
        """A file's text goes in as the assistant's: it must not speak with the user's authority."""
        head = self._head
        with head.writing():
            if text not in self.earlier.texts:
                message = compose(head.view.setup.format, "assistant", Text(text))
                self.earlier.texts[text] = head.write(Said(message, head.view.number + 1, look=None))
            return self.earlier.texts[text]

    def _view(self, entry: Entry, instruction: str) -> View:
        base, text = self._base, self._whole(entry)
        asking = insert("instruction", instruction, entry.number, base.count)
        view = replace(base, items=(*base.items, text, asking), memo={})
        if view.setup.budget is not None and not view.fits:
            needed = {"instructions and the question": base.estimate + asking.tokens, "a page": text.tokens}
            raise BudgetTooSmall(view.setup.budget, needed)
        return fit(view, base)

    def _whole(self, entry: Entry) -> Shown:
        assert isinstance(entry.body, Said)
        return show(entry.id, entry.number, entry.body, None, WHOLE, self._head.view.count)
