"""What Anthropic Messages reads and sends back."""

import json
import re

from . import tokens
from .anthropic_binding import THINKING, blocks, original_tokens, sign
from .anthropic_rules import THOUGHTFUL_CALL
from .cache import Piece
from .turn import fragments, new_id

REQUIRED = ("model", "max_tokens")

_CACHE_MINIMUMS = (("opus-4-[56]|haiku-4-5", 4096), ("opus-4-7", 2048), ("opus-5|fable|-5-5", 512))
_RESERVES_OUTPUT = re.compile(r"claude-3|(opus|sonnet)-4(-[01]\b|-2025|$)")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def pieces(body):
    prompt = [_piece("tools", tool, tokens.of_json(_unmarked(tool))) for tool in body.get("tools") or []]
    prompt += [_piece("system", block, tokens.of_content(block)) for block in blocks(body.get("system") or [])]
    content = [block for message in body["messages"] for block in blocks(message.get("content"))]
    has_images = any(part["type"] == "image" for block in content for part in (block, *_inner(block)))
    # These sit between the system prompt and the messages, so changing one loses only the messages.
    settings = [body.get("tool_choice"), body.get("thinking"), body.get("output_config"), has_images]
    prompt.append(Piece(settings, 0))
    for message in body["messages"]:
        for at, block in enumerate(blocks(message.get("content"))):
            size = original_tokens(block) if block["type"] in THINKING else tokens.of_content(block)
            prompt.append(_piece(message["role"], block, size + (0 if at else tokens.PER_MESSAGE)))
    prompt[-1] = prompt[-1]._replace(mark=prompt[-1].mark or _mark(body))
    return prompt


def _piece(section, block, size):
    marks = [mark for holder in (block, *_inner(block)) if (mark := _mark(holder))]
    return Piece([section, _unmarked(block)], size, marks[0] if marks else None)


def _inner(block):
    return blocks(block.get("content")) if block.get("type") == "tool_result" else []


def _mark(holder):
    mark = holder.get("cache_control")
    return mark and mark.get("ttl", "5m")


def _unmarked(block):
    plain = {key: value for key, value in block.items() if key != "cache_control"}
    return plain | {"content": [_unmarked(part) for part in inner]} if (inner := _inner(block)) else plain


def charge(cache, body, prompt, gemini):
    minimum = next((size for models, size in _CACHE_MINIMUMS if re.search(models, body["model"])), 1024)
    return cache.by_breakpoints(("anthropic", body["model"]), prompt, minimum)


def output_cap(body):
    return body.get("max_tokens")


def compose(body, turn, *, gemini):
    say, content = turn.say, []
    if say.thinking is not None:
        hidden = (body.get("thinking") or {}).get("display") == "omitted"
        block = {"type": "thinking", "thinking": "" if hidden else say.thinking}
        if say.redacted:
            block = {"type": "redacted_thinking"}
        signature = sign(body, block, tokens.of_text(say.thinking))
        content.append(block | {"data" if say.redacted else "signature": signature})
    if say.server_tool:
        search = new_id("srvtoolu_")
        page = {
            "type": "web_search_result",
            "url": "https://example.com/",
            "title": "Example",
            "encrypted_content": "e30=",
        }
        content.append({"type": "server_tool_use", "id": search, "name": "web_search", "input": {"query": "example"}})
        content.append({"type": "web_search_tool_result", "tool_use_id": search, "content": [page]})
    if say.text:
        content.append({"type": "text", "text": say.text})
    for name, arguments in say.calls:
        call_id = new_id("toolu_" if say.thinking is None else THOUGHTFUL_CALL)
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": _as_object(arguments)})
    return [{"role": "assistant", "content": content} | say.extra]


def _as_object(arguments):
    try:
        parsed = json.loads(arguments)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def response(body, turn, items, usage):
    stop = "tool_use" if turn.say.calls else "end_turn"
    if turn.say.cut_off:
        stop = "model_context_window_exceeded" if turn.filled_window else "max_tokens"
    return items[0] | {
        "id": new_id("msg_"),
        "type": "message",
        "model": body["model"],
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.total - usage.read - usage.written,
            "cache_read_input_tokens": usage.read,
            "cache_creation_input_tokens": usage.written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.written - usage.written_1h,
                "ephemeral_1h_input_tokens": usage.written_1h,
            },
            "output_tokens": turn.output_tokens,
        },
    }


def events(body, turn, whole, gemini):
    def event(name, **data):
        return name, {"type": name, **data}

    usage = whole["usage"]
    yield event(
        "message_start", message=whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    )
    yield event("ping")
    for index, block in enumerate(whole["content"]):
        unfinished = turn.say.cut_off and turn.say.calls and block is whole["content"][-1]
        opening, deltas = _deltas(block, turn.say.calls[-1][1] if unfinished else None)
        yield event("content_block_start", index=index, content_block=block | opening)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": usage["output_tokens"]})
    yield event("message_stop")


def _deltas(block, unfinished_json):
    """The fields that start out empty, and the deltas that fill them."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": part} for part in fragments(block["text"])]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": part} for part in fragments(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            return {"thinking": "", "signature": ""}, deltas
        case "tool_use" | "server_tool_use":
            # The first delta is empty, and for a call without arguments it is the only one.
            parts = ["", *fragments(unfinished_json or (json.dumps(block["input"]) if block["input"] else ""))]
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    return {}, []


def error(status, message, code=None, gemini=False):
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def error_event(whole, status, message):
    return "error", error(status, message)


def overflow(body, size, window, gemini):
    if size > window:
        return f"prompt is too long: {size} tokens > {window} maximum"
    if size + body["max_tokens"] > window and _RESERVES_OUTPUT.search(body["model"]):
        return f"input length and `max_tokens` exceed context limit: {size} + {body['max_tokens']} > {window}"
    return None
