"""What Anthropic Messages refuses."""

import re
from itertools import groupby, pairwise

from . import anthropic_binding
from .anthropic_binding import THINKING, blocks
from .violation import Violation, objects, require, string

THOUGHTFUL_CALL = "toolu_thought"

_FIELDS = {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "thinking", "stream", "metadata"),
    *("cache_control", "container", "diagnostics", "inference_geo", "output_config", "service_tier", "speed"),
    *("stop_sequences", "temperature", "top_k", "top_p"),
}
_BETA_FIELDS = {
    *("billing_policy", "compaction", "context_management", "fallback_credit_token", "fallbacks", "mcp_servers"),
    *("output_format", "resumption", "server_timeout_minutes", "thread"),
}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_ID = re.compile(r"[a-zA-Z0-9_-]+")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
# Unknown block types pass, but these are known to belong to the other protocols: a conversion has leaked.
_OTHER_PROTOCOLS = ("image_url", "input_text", "output_text", "input_image", "input_file", "function_call")
_ONLY_IN = {"tool_use": "assistant", "tool_result": "user"} | dict.fromkeys(THINKING, "assistant")


def check(body, *, complete, foreign, headers, **_):
    """Return the positions of the thinking blocks that the request asked to have dropped rather than refused."""
    _check_settings(body, headers.get("anthropic-beta", ""))
    messages = objects(body.get("messages"), "messages")
    require(messages or not complete, "messages: at least one message is required")
    require(len(messages) <= 100_000, "messages: at most 100000 messages are allowed")
    for at, message in enumerate(messages):
        _check_message(message, f"messages.{at}", body.get("model") or "")
    messages = [message for message in messages if not _is_directive(message)]
    if messages:
        require(messages[0]["role"] != "system", "messages.0: use the top-level `system` parameter, not this role")
        require(messages[0]["role"] == "user", 'messages.0: first message must use the "user" role')
        require(
            messages[-1]["role"] != "assistant" or not complete,
            "This model does not support assistant message prefill. The conversation must end with a user message.",
        )
    turns = _turns(messages)
    _check_pairs(turns, any(tool.get("type") == "wait_20261101" for tool in body.get("tools") or []))
    _check_cache_marks(body)
    _check_fallbacks(messages)
    _check_system_places(messages)
    thinking = body.get("thinking") or {}
    if thinking.get("type") == "enabled":
        _check_open_turn_keeps_thinking(turns)
    drop = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
    return anthropic_binding.verify(body, foreign, drop)


def _is_directive(message):
    return message.get("role") == "system" and message.get("output_config") and not message.get("content")


def _check_system_places(messages):
    for before, after in pairwise(message["role"] for message in messages):
        require((before, after) != ("assistant", "system"), "role 'system' must follow a 'user' message")
        require((before, after) != ("system", "user"), "role 'system' must precede an 'assistant' message, or be last")


def _check_settings(body, betas):
    for field in body:
        require(field in _FIELDS or (betas and field in _BETA_FIELDS), f"{field}: Extra inputs are not permitted")
    model = body.get("model") or ""
    if re.search(r"claude-[a-z]+-5", model):
        require("temperature" not in body, "`temperature` is not supported for this model.")
    choice = body.get("tool_choice")
    if choice is not None and string(choice, "type", "tool_choice") in ("any", "tool"):
        require("sonnet-5-5" not in model, "tool_choice: a forced tool choice is not supported for this model.")
    if "block_binding" in (body.get("thinking") or {}):
        require(_BINDING_BETA in betas, "thinking.block_binding: Extra inputs are not permitted")
    names = set()
    for at, tool in enumerate(objects(body.get("tools", []), "tools")):
        if tool.get("type") in (None, "custom", "function"):
            name = string(tool, "name", f"tools.{at}")
            require(
                _TOOL_NAME.fullmatch(name), f"tools.{at}.name: String should match pattern '^{_TOOL_NAME.pattern}$'"
            )
            require(isinstance(tool.get("input_schema"), dict), f"tools.{at}.input_schema: Field required")
            require(name not in names, "tools: Tool names must be unique.")
            names.add(name)
    if body.get("system", "") != "":
        for at, block in enumerate(_block_list(body["system"], "system")):
            require(block.get("type") == "text", f"system.{at}.type: Input should be 'text'")
            _check_block(block, f"system.{at}", "system")


def _block_list(content, where):
    return blocks(content) if isinstance(content, str) else objects(content, where)


def _check_message(message, where, model):
    role = message.get("role")
    require(role in ("user", "assistant", "system"), f"{where}.role: Unexpected role {role!r}")
    if role == "system" and "claude" in model:
        require(re.search("opus-4-8|opus-5|fable|mythos", model), f"{where}: role 'system' is not supported on {model}")
    if _is_directive(message):
        return
    content = _block_list(message.get("content"), f"{where}.content")
    require(content, f"{where}: content must be non-empty")
    for at, block in enumerate(content):
        _check_block(block, f"{where}.content.{at}", role)


def _check_block(block, where, role):
    kind = string(block, "type", where)
    require(kind not in _OTHER_PROTOCOLS, f"{where}: Input tag {kind!r} does not match any of the expected tags")
    require(
        _ONLY_IN.get(kind, role) == role, f"{where}: `{kind}` blocks can only be in `{_ONLY_IN.get(kind)}` messages"
    )
    match kind:
        case "text":
            require(string(block, "text", where).strip(), f"{where}: text content blocks must be non-empty")
        case "thinking":
            string(block, "thinking", where)
        case "tool_use":
            require(
                _ID.fullmatch(string(block, "id", where)), f"{where}.id: String should match pattern '^{_ID.pattern}$'"
            )
            require(string(block, "name", where), f"{where}.name: String should have at least 1 character")
            require(isinstance(block.get("input"), dict), f"{where}.input: Input should be a valid dictionary")
        case "tool_result":
            string(block, "tool_use_id", where)
            require(not {"status", "is_error"} <= block.keys(), f"{where}: send `status` or `is_error`, not both")
            for at, inner in enumerate(_block_list(block.get("content") or [], f"{where}.content")):
                _check_block(inner, f"{where}.content.{at}", "tool result")
        case "image" | "document":
            require(role != "assistant", f"{where}: `{kind}` blocks are not permitted within assistant turns")
            if string(block.get("source"), "type", f"{where}.source") == "base64":
                allowed = _IMAGE_TYPES if kind == "image" else ("application/pdf",)
                require(
                    block["source"].get("media_type") in allowed, f"{where}.source.media_type: should be in {allowed}"
                )
                string(block["source"], "data", f"{where}.source")


def _turns(messages):
    """Adjacent messages of one role, merged: `(index of the first, role, blocks)`."""
    turns = []
    for role, group in groupby(enumerate(messages), key=lambda pair: pair[1]["role"]):
        members = list(group)
        turns.append((members[0][0], role, [block for _, message in members for block in blocks(message["content"])]))
    return turns


def _check_pairs(turns, can_wait):
    seen, running, waiting = set(), set(), []
    for at, _, content in turns:
        calls, leading = [], True
        for block in content:
            if block["type"] == "tool_result":
                call_id = block["tool_use_id"]
                require(
                    call_id in waiting or call_id in running,
                    f"messages.{at}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
                    "`tool_use` block has a single `tool_result` block, in the next message.",
                )
                if leading and call_id in waiting:
                    waiting.remove(call_id)
                running.discard(call_id)
                if block.get("status") == "running":
                    require(can_wait, f"messages.{at}: a `running` result needs the `wait_20261101` tool")
                    running.add(call_id)
                continue
            leading = False
            if block["type"] == "tool_use":
                require(block["id"] not in seen, f"messages.{at}: `tool_use` ids must be unique: {block['id']}")
                seen.add(block["id"])
                calls.append(block["id"])
        if waiting:
            raise Violation(
                f"messages.{at - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(waiting)}. The next message must begin with a result for each."
            )
        waiting = calls


def _check_open_turn_keeps_thinking(turns):
    if len(turns) > 1 and any(
        block["type"] == "tool_use" and block["id"].startswith(THOUGHTFUL_CALL) for block in turns[-2][2]
    ):
        at, _, content = turns[-2]
        require(
            any(block["type"] in THINKING for block in content),
            f"messages.{at}: Expected `thinking` or `redacted_thinking`. When `thinking` is enabled, the turn whose "
            "tool results are being returned must keep its thinking.",
        )


def _check_fallbacks(messages):
    for message in messages:
        kinds = [block["type"] for block in blocks(message["content"])]
        for at, kind in enumerate(kinds):
            declined = kind in (*THINKING, "tool_use") and "fallback" in kinds[at:]
            require(not declined, f"a `{kind}` block from before the final `fallback` block must be left out")


def _check_cache_marks(body):
    holders = [*body.get("tools", []), *blocks(body.get("system"))]
    from_code = set()
    for message in body["messages"]:
        for block in blocks(message.get("content")):
            if (block.get("caller") or {}).get("type", "direct") != "direct":
                from_code.add(block.get("id"))
            if block.get("cache_control"):
                scoped = message.get("clear_at") == "next_user_message"
                require(not scoped, "cache_control cannot be set on a turn-scoped system message")
                called = block.get("id") or block.get("tool_use_id")
                require(called not in from_code, "cache_control cannot be set on a call from code, or on its result")
            if block["type"] == "tool_result":
                holders += blocks(block.get("content"))
            holders.append(block)
    lifetimes = []
    for holder in [*holders, body]:
        if (mark := holder.get("cache_control")) is not None:
            require(holder.get("type") not in THINKING, "cache_control cannot be set on thinking blocks")
            require(string(mark, "type", "cache_control") == "ephemeral", "cache_control.type: should be 'ephemeral'")
            lifetimes.append(mark.get("ttl", "5m"))
            require(lifetimes[-1] in ("5m", "1h"), "cache_control.ttl: Input should be '5m' or '1h'")
    require(len(lifetimes) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}.")
    require(lifetimes == sorted(lifetimes), "a ttl='1h' cache_control block must not come after a ttl='5m' one")
