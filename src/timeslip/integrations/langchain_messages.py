"""LangChain's messages: how each is recorded, and the copy that goes out when a cut has changed one."""

from itertools import dropwhile
from typing import Any, cast

from timeslip.core.message import Json, Opaque
from timeslip.errors import needs_extra
from timeslip.formats.wire import without
from timeslip.integrations import adapter
from timeslip.integrations.context import Ours, Own, Piece
from timeslip.policy import clients

with needs_extra("timeslip.integrations.langchain", "langchain"):
    from langchain_core.messages import AIMessage, AnyMessage, ChatMessage, SystemMessage, ToolMessage
    from langchain_core.messages.utils import convert_to_messages

_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_THINKING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")


def recorded_history(messages: list[AnyMessage]) -> list[Json]:
    history = list(map(recorded, messages))
    for raw in dropwhile(lambda raw: raw["role"] == "system", history):
        if raw["role"] == "system":  # the instructions have changed
            raw[clients.PURPOSE] = "standing"
    return history


def recorded(message: AnyMessage) -> Json:
    fields = message.additional_kwargs
    # Every request reads the whole history, and LangChain is slow to find that a bare string is one block of text.
    if isinstance(message.content, str) and (not fields or all(one is None for one in fields.values())):
        return _as_chat(message, str(message.content), [])
    blocks = message.content_blocks
    raw = _as_chat(message, *_content_and_thinking(blocks))
    source = fields.get("lc_source")  # which LangChain sets on what the user did not type
    if source == "summarization" or any(map(_changes_tools, blocks)):
        raw[clients.PURPOSE] = "standing"
    elif source and raw["role"] == "user":
        raw[clients.PURPOSE] = "injected"
    return raw


def _changes_tools(block: Any) -> bool:
    match block:
        case {"type": "non_standard", "value": {"type": str(kind)}} | {"type": "server_tool_call", "name": str(kind)}:
            return clients.changes_tools(Opaque(kind, ""))
    return False


def _content_and_thinking(blocks: list[Any]) -> tuple[str | list[Json], list[Json]]:
    parts, thinking = [], []
    for block in blocks:
        match block:
            case {"type": "text", "text": words}:
                parts.append(adapter.text_part(words))
            case {"type": "reasoning"}:
                extras = block.get("extras") or {}
                sealed = extras.get("signature") or extras.get("encrypted_content")
                thinking.append(adapter.reasoning(block.get("reasoning", ""), sealed, bound="signature" in extras))
            case {"type": "non_standard", "value": {"type": "redacted_thinking", "data": sealed}}:
                thinking.append(adapter.reasoning("", sealed, bound=True))
            case {"type": "image" | "file" | "audio" | "video" as kind, "base64": data}:
                parts.append(adapter.media_part(kind, f"data:{block.get('mime_type')};base64,{data}"))
            case {"type": "image" | "file" | "audio" | "video" as kind}:
                parts.append(adapter.media_part(kind, block.get("url") or block.get("file_id") or ""))
            case {"type": "tool_call" | "invalid_tool_call"}:
                pass
            case _:
                parts.append(adapter.opaque_part(block))
    return adapter.content(parts), thinking


def _as_chat(message: AnyMessage, content: str | list[Json], thinking: list[Json]) -> Json:
    match message:
        case AIMessage():
            asked: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
            calls = [adapter.tool_call(call["id"], call["name"], call["args"]) for call in asked]
            return adapter.assistant_message(content, thinking, calls)
        case ToolMessage():
            raw = {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
            return raw | {clients.PURPOSE: "failed"} if message.status == "error" else raw
        case SystemMessage() | ChatMessage(role="developer"):
            return {"role": "system", "content": content}
        case ChatMessage(role="system" | "assistant" as role):
            return {"role": role, "content": content}
    return {"role": "user", "content": content}


def outgoing(piece: Piece, history: list[AnyMessage]) -> AnyMessage:
    if isinstance(piece, Ours):
        return cast(AnyMessage, convert_to_messages([(piece.role, piece.text)])[0])
    message = history[piece.index]
    if isinstance(message, AIMessage) and not _keeps_thinking(message, piece):
        message = _without_thinking(message)
    if isinstance(message, AIMessage) and piece.hidden_calls:
        message = _without_calls(message, piece.hidden_calls)
    if piece.text is not None:
        message = _with_text(message, piece.text)
    if piece.ending:
        message = _ended(message, piece.ending)
    return message


def _keeps_thinking(reply: AIMessage, piece: Own) -> bool:
    """OpenAI's reasoning, which has an id, is valid only before the very items that it led to."""
    if isinstance(reply.content, str) or (piece.text is None and not piece.hidden_calls):
        return piece.thinking
    is_tied = any(isinstance(block, dict) and _is_thinking(block) and "id" in block for block in reply.content)
    return piece.thinking and not is_tied


def _without_thinking(reply: AIMessage) -> AIMessage:
    fields = without(reply.additional_kwargs, *_THINKING_FIELDS)
    if isinstance(reply.content, str) or not any(map(_is_thinking, reply.content)):
        return reply.model_copy(update={"additional_kwargs": fields})
    blocks: list[Any] = []
    for block in reply.content:
        if isinstance(block, dict) and block.get("type") in ("text", "function_call"):
            blocks.append(without(block, "id"))  # OpenAI refuses an item's id without the reasoning that led to it
        elif isinstance(block, dict) and block.get("type") == "tool_call":
            blocks.append(block | {"extras": without(block.get("extras") or {}, "item_id")})
        elif not _is_thinking(block):
            blocks.append(block)
    return reply.model_copy(update={"additional_kwargs": fields, "content": blocks})


def _without_calls(reply: AIMessage, places: tuple[int, ...]) -> AIMessage:
    """The provider's own copies go too, and LangChain then writes the rest from `tool_calls`."""
    asked: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    valid = [call for place, call in enumerate(reply.tool_calls) if place not in places]
    first = len(reply.tool_calls)
    invalid = [call for place, call in enumerate(reply.invalid_tool_calls, first) if place not in places]
    content = reply.content
    if isinstance(content, list):
        hidden = [asked[place] for place in places]
        content = [block for block in content if not _is_one_of(block, hidden)]
    fields = without(reply.additional_kwargs, "tool_calls", "function_call")
    return reply.model_copy(
        update={"content": content, "tool_calls": valid, "invalid_tool_calls": invalid, "additional_kwargs": fields}
    )


def _with_text(message: AnyMessage, text: str) -> AnyMessage:
    if isinstance(message.content, str) or not isinstance(message, AIMessage):
        return message.model_copy(update={"content": text})
    blocks = list(filter(_is_thinking, message.content))
    if text:
        blocks.append(adapter.text_part(text))
    blocks += [block for block in message.content if _is_one_of(block, message.tool_calls)]
    return message.model_copy(update={"content": blocks})


def _ended(result: AnyMessage, words: str) -> AnyMessage:
    if isinstance(result.content, str):
        return result.model_copy(update={"content": f"{result.content}\n{words}"})
    return result.model_copy(update={"content": [*result.content, adapter.text_part(words)]})


def _is_thinking(block: Any) -> bool:
    if isinstance(block, dict) and block.get("type") == "non_standard":
        block = block.get("value")
    return isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS


def _is_one_of(block: Any, calls: list[Any]) -> bool:
    return isinstance(block, dict) and any(call["id"] == block.get("call_id", block.get("id", "")) for call in calls)
