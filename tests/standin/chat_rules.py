"""What Chat Completions refuses, and what Gemini's compatible endpoint refuses besides."""

import re

from .violation import Violation, objects, require, string

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ROLES = ("system", "developer", "user", "assistant", "tool")
# Unknown part types pass, but these are known to belong to the other protocols: a conversion has leaked.
_OTHER_PROTOCOLS = ("tool_use", "tool_result", "image", "document", "input_text", "output_text", "input_image")


def check(body, *, gemini, complete, **_):
    for at, tool in enumerate(objects(body.get("tools") or [], "tools")):
        if string(tool, "type", f"tools[{at}]") == "function":
            _check_name(tool.get("function"), f"tools[{at}].function")
    require(body.get("tools") != [], "Invalid 'tools': empty array.", "empty_array")
    require(body.get("tools") or not body.get("tool_choice"), "'tool_choice' is only allowed when 'tools' are given.")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' is only allowed with 'stream'.")
    messages = objects(body.get("messages"), "messages")
    require(messages or not complete, "Invalid 'messages': empty array.", "empty_array")
    waiting = []
    for at, message in enumerate(messages):
        where, role = f"messages[{at}]", message.get("role")
        require(role in _ROLES, f"Invalid value for '{where}.role': {role!r}.", "invalid_value")
        _check_content(message, where, gemini)
        if role == "tool":
            call_id = string(message, "tool_call_id", where)
            require(
                call_id in waiting,
                f"{where}: messages with role 'tool' must be a response to a preceding message with 'tool_calls'; "
                f"nothing is waiting for {call_id!r}.",
            )
            require(not gemini or call_id == waiting[0], f"{where}: function responses must come in call order.")
            waiting.remove(call_id)
        else:
            _check_answered(waiting)
            waiting = _check_calls(message, where, gemini)
    if complete or (messages and messages[-1]["role"] != "assistant"):
        _check_answered(waiting)
    if gemini:
        _check_gemini_turns(messages, complete)
    _check_replies(messages, body.get("model") or "")
    if body.get("tools") and "gpt-5.6" in (body.get("model") or ""):
        require(
            body.get("reasoning_effort") == "none",
            "Function tools with reasoning_effort are not supported in /v1/chat/completions. To use function tools, "
            "use /v1/responses or set reasoning_effort to 'none'.",
        )


def _check_replies(messages, model):
    """The rules of compatible servers, each known by the model that it serves."""
    last_user = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=-1)
    for at, message in enumerate(messages):
        require("channel" not in message, f"messages.{at}: property 'channel' is unsupported")
        if "mistral" in model and at and message["role"] == "user":
            require(messages[at - 1]["role"] != "tool", "Unexpected role 'user' after role 'tool'")
        if "deepseek" in model and at > last_user and message.get("tool_calls"):
            require("reasoning_content" in message, "The reasoning_content in the thinking mode must be passed back.")
        ids = [call["id"] for call in message.get("tool_calls") or []]
        for detail in message.get("reasoning_details") or []:
            if ids and detail.get("format") == "google-gemini-v1" and detail.get("id"):
                require(detail["id"] in ids, f"messages[{at}]: Function call is missing a thought_signature.")


def _check_answered(waiting):
    if waiting:
        raise Violation(
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(waiting)}"
        )


def _check_name(function, where):
    name = string(function, "name", where)
    require(TOOL_NAME.fullmatch(name), f"Invalid '{where}.name': {name!r} does not match pattern.", "invalid_value")


def _check_content(message, where, gemini):
    role, content = message["role"], message.get("content")
    if content is None:
        require(role == "assistant" and message.get("tool_calls"), f"{where}.content: expected a string, got null.")
        return
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content, f"{where}.content")
    require(parts, f"Invalid '{where}.content': empty array.", "empty_array")
    for at, part in enumerate(parts):
        here = f"{where}.content[{at}]"
        kind = string(part, "type", here)
        require(kind not in _OTHER_PROTOCOLS, f"Invalid value for '{here}.type': {kind!r}.", "invalid_value")
        require(role != "tool" or kind == "text", f"{here}: tool content is text-only, but got {kind!r}.")
        if kind == "text":
            text = string(part, "text", here)
            require(not gemini or role == "tool" or text.strip(), f"{here}: text must be non-empty.")
        elif kind in ("image_url", "file", "input_audio"):
            require(role == "user", f"{here}: {kind} is only allowed for messages with role 'user'.")
            require(isinstance(part.get(kind), dict), f"{here}.{kind}: expected an object.")
            if kind == "image_url":
                string(part[kind], "url", f"{here}.image_url")


def _check_calls(message, where, gemini):
    calls = message.get("tool_calls")
    if calls is None:
        return []
    require(message["role"] == "assistant", f"{where}: only assistant messages have 'tool_calls'.")
    require(objects(calls, f"{where}.tool_calls"), f"Invalid '{where}.tool_calls': empty array.", "empty_array")
    ids = []
    for at, call in enumerate(calls):
        here = f"{where}.tool_calls[{at}]"
        call_id = string(call, "id", here)
        require(len(call_id) <= 40, f"Invalid '{here}.id': string too long (above 40).", "string_above_max_length")
        # Gemini hands out empty ids itself, and pairs results by position.
        if call_id or not gemini:
            require(call_id, f"Invalid '{here}.id': empty string.", "empty_string")
            require(call_id not in ids, f"Invalid '{here}.id': duplicate id {call_id!r}.")
        if string(call, "type", here) == "function":
            _check_name(call.get("function"), f"{here}.function")
            string(call["function"], "arguments", f"{here}.function")
        ids.append(call_id)
    return ids


def _check_gemini_turns(messages, complete):
    turns = [(at, message) for at, message in enumerate(messages) if message["role"] not in ("system", "developer")]
    require(turns or not complete, "contents is not specified")
    last_user = max((at for at, message in turns if message["role"] == "user"), default=-1)
    previous = None
    for at, message in turns:
        if calls := message.get("tool_calls"):
            require(
                previous in ("user", "tool"),
                f"messages[{at}]: Please ensure that function call turn comes immediately after a user turn or "
                "after a function response turn.",
            )
            signature = ((calls[0].get("extra_content") or {}).get("google") or {}).get("thought_signature")
            require(at < last_user or signature, f"messages[{at}]: Function call is missing a thought_signature.")
        previous = message["role"]
