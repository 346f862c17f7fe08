"""Requests to a model from one head: each is sent within the budget, traced and recorded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from timeslip.core import wording
from timeslip.core.entries import Aside, Trace
from timeslip.core.message import Json, Message, Usage
from timeslip.core.view import View
from timeslip.errors import ContextOverflow, TimeslipWarning
from timeslip.formats.render import Rendering
from timeslip.formats.wire import parse_arguments
from timeslip.memory import replies
from timeslip.providers.anthropic_messages import with_valid_thinking
from timeslip.providers.model import Model
from timeslip.timeline.head import Head


@dataclass(frozen=True)
class Answer:
    messages: list[Message]
    trace: Trace
    truncated: bool

    @property
    def text(self) -> str:
        return "".join(message.speech for message in self.messages)


class Exchange:
    def __init__(self, head: Head, model: Model, max_tokens: int, parameters: Json) -> None:
        self.head = head
        self.usage = Usage()
        self.peak = 0  # the largest request, by the provider's count where it gives one
        self.failure: Trace | None = None  # the last request, if it has had no answer
        self._model = model
        self._max_tokens = max_tokens
        self._parameters = parameters

    async def ask(self, on_text: Callable[[str], None]) -> Answer:
        """Send the head's view. If the provider finds it too long, evict and try once more."""
        self.head.remind()
        try:
            return await self._send(self.head.view, on_text)
        except ContextOverflow:
            if not self.head.shrink(self.failure):
                raise
        return await self._send(self.head.view, on_text)

    def record(self, answer: Answer) -> None:
        replies.record(self.head, answer.messages, answer.trace)

    async def note(self, view_within: Callable[[int | None], View]) -> str:
        """Ask for a note in a view of its own, and leave the head's as it is. An overflow is tried again at half."""
        view = view_within(None)
        try:
            return await self._aside(view)
        except ContextOverflow:
            return await self._aside(view_within(view.tokens // 2))

    async def _aside(self, view: View) -> str:
        try:
            answer = await self._send(view, lambda _: None)
        except BaseException:
            if self.failure:
                self.head.write(Aside(""), view, trace=self.failure)
                self.failure = None
            raise
        replies.warn_if_truncated(view, replies.prompt_size(answer.messages, answer.trace.usage), self._model.name)
        # A model that has the fold tool may well hand in its note that way.
        fold = view.setup.memory_tools[:1]
        calls = (call for message in answer.messages for call in message.calls if call.name in fold)
        note = next((str((parse_arguments(call.arguments) or {}).get("note", "")) for call in calls), answer.text)
        self.head.write(Aside(note), view, trace=answer.trace)
        if answer.truncated and note.strip():
            warnings.warn("a note was cut off by the cap on output", TimeslipWarning, stacklevel=1)
            note += wording.CUT_OFF
        return note.strip()

    async def _send(self, view: View, on_text: Callable[[str], None]) -> Answer:
        rendering = Rendering(view)
        request = self._parameters | rendering.request()
        if view.hides_latest_thinking and view.setup.format == "anthropic":
            request = with_valid_thinking(request, hidden=True)
        rendering.report()
        pending = replies.Pending(self.head.entry.id, rendering.digest, self._model.name)
        try:
            reply = await self._model.complete(request, max_tokens=self._max_tokens, on_text=on_text)
            messages = replies.checked(reply.messages, self._model.format, self._model.name)
        except BaseException as error:
            self.failure = pending.trace(error=str(error) or type(error).__name__)
            raise
        self.failure = None
        self.peak = max(self.peak, replies.prompt_size(messages, reply.usage) or view.tokens)
        self.usage += reply.usage or Usage()
        return Answer(messages, pending.trace(usage=reply.usage), reply.truncated)
