"""pydantic-ai's messages: how each is recorded, and the copies that go out in their place after a cut.

A response is recorded as one message, and so is each part of a request.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pydantic_ai import messages as m

from timeslip.core.message import Json
from timeslip.formats.wire import readable, without
from timeslip.integrations import adapter
from timeslip.integrations.adapter import jsonable
from timeslip.integrations.context import Ours, Own, Piece, with_whole
from timeslip.policy.clients import PURPOSE

_STANDING_IN_A_REPLY = (m.CompactionPart, m.NativeToolSearchCallPart, m.NativeToolSearchReturnPart)
_STANDING_RESULTS = ("tool-search", "capability-load")
# What someone says or a tool returns. Any other part of a request sets something from there on, such as the tools.
_SPOKEN = (m.UserPromptPart, m.SystemPromptPart, m.SpeechPart, m.ToolReturnPart, m.RetryFeedbackPart, m.CapabilityPart)


@dataclass(frozen=True)
class Recorded:
    """One message of our record, and the response, or the part of a request, that it was made from."""

    raw: Json
    message: m.ModelMessage
    part: m.ModelRequestPart | None = None


def recorded(messages: Sequence[m.ModelMessage]) -> list[Recorded]:
    history = []
    for message in messages:
        if isinstance(message, m.ModelResponse):
            history.append(Recorded(reply(message), message))
            continue
        # Results go first, as they do on the wire: anything between them and their calls would end the round.
        for part in sorted(message.parts, key=lambda part: not isinstance(part, m.ToolReturnPart)):
            history.append(Recorded(_said(part), message, part))
    return history


def reply(response: m.ModelResponse) -> Json:
    parts, thinking, calls = [], [], []
    for part in response.parts:
        match part:
            case m.TextPart(text):
                parts.append(adapter.text_part(text))
            case m.ThinkingPart(text):
                signed_by_claude = bool(part.signature) and "claude" in (response.model_name or "")
                bound = signed_by_claude or part.provider_name == "anthropic"
                thinking.append(adapter.reasoning(text, part.signature, bound=bound))
            case m.ToolCallPart():
                calls.append(adapter.tool_call(part.tool_call_id, part.tool_name, part.args))
            case _:
                parts.append(adapter.opaque_part(_details(part)))
    raw = adapter.assistant_message(adapter.content(parts), thinking, calls)
    if any(isinstance(part, _STANDING_IN_A_REPLY) for part in response.parts):
        raw[PURPOSE] = "standing"
    return raw


def _said(part: m.ModelRequestPart) -> Json:
    match part:
        case m.SystemPromptPart():
            return {"role": "system", "content": part.content}
        case m.UserPromptPart():
            return {"role": "user", "content": _content(part.content)}
        case m.SpeechPart():
            return {"role": "user", "content": _content([part.transcript or part.audio or ""])}
        case m.ToolReturnPart():
            returned = _content([part.model_response_str(), *part.files])
            raw = {"role": "tool", "tool_call_id": part.tool_call_id, "content": returned}
            if part.tool_kind in _STANDING_RESULTS:
                raw[PURPOSE] = "standing"
            elif part.outcome != "success":
                raw[PURPOSE] = "failed"
            return raw
        case m.RetryFeedbackPart(str(text)):
            return {"role": "user", "content": text, PURPOSE: "injected"}
        case m.RetryFeedbackPart():
            return {"role": "user", "content": part.model_response(), PURPOSE: "injected"}
        case m.CapabilityPart():
            return _from_a_capability(part)
        case m.InstructionDeltaPart():
            return {"role": _role(part), "content": part.render(), PURPOSE: "standing"}
        case m.InstructionBaselinePart():  # never sent, and the instructions are counted as system text
            return {"role": "system", "content": part.part_kind, PURPOSE: "standing"}
    return {"role": _role(part), "content": readable(_details(part)), PURPOSE: "standing"}


def _from_a_capability(part: m.CapabilityPart) -> Json:
    content = _content(part.model_content())
    if part.rendering.voice == "instruction" and part.scope == "conversation":
        return {"role": _role(part), "content": content, PURPOSE: "standing"}
    if part.source.authority == "user":
        return {"role": "user", "content": content}
    return {"role": "user", "content": content, PURPOSE: "injected"}


def _role(part: m.ModelRequestPart) -> str:
    return "system" if part.source.authority == "operator" else "user"


def _details(part: Any) -> Json:
    """What is recorded can be recalled, so it leaves out the fields that are for the application alone."""
    return without(jsonable(part), "timestamp", "metadata")


def _content(items: Any) -> str | list[Json]:
    if isinstance(items, str | m.TextContent):
        items = [items]
    return adapter.content([_item(item) for item in items if not isinstance(item, m.CachePoint)])


def _item(item: Any) -> Json:
    match item:
        case str(text) | m.TextContent(content=text):
            return adapter.text_part(text)
        case m.BinaryContent():
            return adapter.media_part("image" if item.is_image else "file", item.data_uri)
        case m.ImageUrl():
            return adapter.media_part("image", item.url)
        case m.FileUrl():
            return adapter.media_part("file", item.url)
    return adapter.opaque_part(_details(item))


def outgoing(messages: list[m.ModelMessage], history: list[Recorded], pieces: list[Piece]) -> list[m.ModelMessage]:
    """What to send in place of `messages`, of which `history` is the record."""
    pieces = _with_what_is_in_force(pieces, history)
    if pieces == [Own(index) for index in range(len(history))]:
        return messages

    def message_of(piece: Piece) -> int:
        return id(history[piece.index].message if isinstance(piece, Own) else piece)

    sent: list[m.ModelMessage] = []
    for _, (first, *rest) in groupby(pieces, key=message_of):
        if isinstance(first, Ours):
            sent.append(_ours(first, sent))
        elif isinstance(original := history[first.index].message, m.ModelResponse):
            sent += [_response(original, own) for own in (first, *rest) if isinstance(own, Own)]
        else:
            sent.append(_request(original, [own for own in (first, *rest) if isinstance(own, Own)], history))
    last, latest = sent[-1], messages[-1]
    if isinstance(last, m.ModelRequest) and isinstance(latest, m.ModelRequest) and last is not latest:
        sent[-1] = replace(latest, parts=last.parts)  # the last request carries the instructions
    return sent


def _with_what_is_in_force(pieces: list[Piece], history: list[Recorded]) -> list[Piece]:
    """pydantic-ai works out the instructions, tools and settings from the history, so those parts go out whole."""
    in_force: dict[object, int] = {}  # by what it sets: a later part replaces an earlier one
    for index, one in enumerate(history):
        if isinstance(one.part, m.InstructionDeltaPart):
            in_force[str(one.part.id)] = index
        elif one.part is not None and not isinstance(one.part, _SPOKEN):
            in_force[index] = index
    return with_whole(pieces, in_force.values())


def _ours(piece: Ours, before: list[m.ModelMessage]) -> m.ModelMessage:
    if piece.role == "assistant":
        return m.ModelResponse([m.TextPart(piece.text)])
    # pydantic-ai takes the system parts that open a history for its standing prompt, so there ours is a user line.
    has_begun = any(isinstance(part, m.UserPromptPart | m.TextPart) for one in before for part in one.parts)
    if piece.role == "system" and has_begun:
        return m.ModelRequest([m.SystemPromptPart(piece.text)])
    return m.ModelRequest([m.UserPromptPart(piece.text)])


def _request(request: m.ModelRequest, kept: list[Own], history: list[Recorded]) -> m.ModelRequest:
    if len(kept) == len(request.parts) and all(own.unchanged for own in kept):
        return request
    changes = {id(history[own.index].part): own for own in kept}
    parts = []
    for part in request.parts:
        if own := changes.get(id(part)):
            parts.append(_ended(_reworded(part, own.text), own.ending))
    return replace(request, parts=parts)


def _reworded(part: m.ModelRequestPart, text: str | None) -> m.ModelRequestPart:
    if text is None:
        return part
    match part:
        case m.UserPromptPart([*items]) if points := [item for item in items if isinstance(item, m.CachePoint)]:
            return replace(part, content=[text, points[-1]])
        case m.SpeechPart():
            return replace(part, transcript=text, audio=None)
        case m.ToolReturnPart() if part.tool_kind:  # its kind promises a shape that text does not have
            return m.ToolReturnPart(part.tool_name, text, part.tool_call_id, outcome=part.outcome)
        case m.InstructionDeltaPart():  # one that a later change has replaced
            return replace(part, content=text, base_hash=None)
        case m.CapabilityPart() if part.model_content() is not getattr(part, "content", None):  # it writes its own
            attributes = {name: getattr(part, name, None) for name in part.rendering.attributes}
            return m.UnknownCapabilityPart(
                content=text, data=attributes, kind=part.kind, rendering=part.rendering, source=part.source
            )
    shorter: Any = copy.copy(part)
    shorter.content = text
    return shorter  # type: ignore[no-any-return]


def _ended(part: m.ModelRequestPart, words: str) -> m.ModelRequestPart:
    # The framework itself reads a result that has a kind, such as a tool search's, so that must keep its shape.
    if not words or not isinstance(part, m.ToolReturnPart) or part.tool_kind:
        return part
    text = f"{part.model_response_str(wrap_if_error=False)}\n{words}"
    plain: m.ToolReturnPart = part
    return replace(plain, content=[text, *part.files] if part.files else text)


def _response(response: m.ModelResponse, own: Own) -> m.ModelResponse:
    if own.unchanged:
        return response
    calls = [at for at, part in enumerate(response.parts) if isinstance(part, m.ToolCallPart)]
    hidden = [calls[place] for place in own.hidden_calls]
    parts = [part for at, part in enumerate(response.parts) if at not in hidden]
    if own.text is not None:
        parts = _with_text(parts, own.text)
    keeps_thinking = own.thinking and _item_ids(parts) == _item_ids(response.parts)
    if not keeps_thinking and any(isinstance(part, m.ThinkingPart) for part in parts):
        parts = [_without_id(part) for part in parts if not isinstance(part, m.ThinkingPart)]
    return replace(response, parts=parts)


def _with_text(parts: list[m.ModelResponsePart], text: str) -> list[m.ModelResponsePart]:
    """The text takes the place of all but the thinking, the calls and what stands."""
    thinking = [part for part in parts if isinstance(part, m.ThinkingPart)]
    standing = [part for part in parts if isinstance(part, _STANDING_IN_A_REPLY)]
    calls = [part for part in parts if isinstance(part, m.ToolCallPart)]
    if not text:
        return [*thinking, *standing, *calls]
    first = next((part for part in parts if isinstance(part, m.TextPart)), m.TextPart(""))
    return [*thinking, *standing, replace(first, content=text), *calls]


def _item_ids(parts: Sequence[m.ModelResponsePart]) -> list[str]:
    """OpenAI gives each item an id, and refuses reasoning that has lost the item which followed it."""
    return [id for part in parts if (id := getattr(part, "id", None))]


def _without_id(part: m.ModelResponsePart) -> m.ModelResponsePart:
    """OpenAI refuses an item that has its id but not the reasoning that it came with."""
    return replace(part, id=None) if isinstance(part, m.TextPart | m.ToolCallPart) else part
