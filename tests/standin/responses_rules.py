"""What OpenAI Responses refuses."""

from . import responses_reasoning
from .chat_rules import TOOL_NAME
from .responses_reasoning import is_generated, kind_of
from .violation import objects, require, string

_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_ID_PREFIXES = {"function_call": "fc", "reasoning": "rs", "message": "msg"}
_INPUT_PARTS = ("input_text", "input_image", "input_file")
_OUTPUT_PARTS = ("output_text", "refusal")
# Unknown part types pass, but these are known to belong to the other protocols: a conversion has leaked.
_OTHER_PROTOCOLS = ("text", "image_url", "file", "image", "document", "tool_use", "tool_result", "thinking")


def items_of(body):
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given, "input")


def check(body, *, complete, foreign, **_):
    for at, tool in enumerate(objects(body.get("tools") or [], "tools")):
        if string(tool, "type", f"tools[{at}]") == "function":
            _check_name(tool, f"tools[{at}]")
    items = items_of(body)
    # The calls that a stateful request answers are in history that the stand-in does not keep.
    stateful = body.get("previous_response_id") or body.get("conversation")
    require(items or stateful or not complete, "Missing required parameter: 'input'.", "missing_required_parameter")
    ids = set()
    deepseek = "deepseek" in (body.get("model") or "")
    for at, item in enumerate(items):
        _check_item(item, f"input[{at}]", any_id=deepseek)
        if item_id := item.get("id"):
            require(item_id not in ids, f"Duplicate item found with id {item_id}. Remove duplicate items.")
            ids.add(item_id)
    _check_pairs(items, complete, stateful)
    _check_programs(items, stateful)
    if deepseek:
        _check_calls_have_reasoning(items)
    else:
        responses_reasoning.verify(items, stored=body.get("store") is not False, complete=complete, foreign=foreign)


def _check_programs(items, stateful):
    programs = {item.get("call_id") for item in items if kind_of(item) == "program"}
    for item in items:
        named = (
            item.get("call_id") if kind_of(item) == "program_output" else (item.get("caller") or {}).get("caller_id")
        )
        require(stateful or not named or named in programs, f"No program found with call_id {named}.")


def _check_calls_have_reasoning(items):
    reasoned = False
    for item in items:
        reasoned = kind_of(item) == "reasoning" or (reasoned and is_generated(item))
        require(reasoned or kind_of(item) not in _CALLS, "The reasoning_text in the thinking mode must be passed back.")


def _check_name(holder, where):
    name = string(holder, "name", where)
    require(TOOL_NAME.fullmatch(name), f"Invalid '{where}.name': {name!r} does not match pattern.", "invalid_value")


def _check_item(item, where, *, any_id):
    kind = string(item, "type", where) if "type" in item else "message"
    if item.get("id") is not None and not any_id:
        prefix = _ID_PREFIXES.get(kind, "")
        require(
            string(item, "id", where).startswith(prefix),
            f"Invalid '{where}.id': Expected an ID that begins with '{prefix}'.",
        )
    if kind in _CALLS or kind in _OUTPUTS:
        call_id = string(item, "call_id", where)
        require(call_id, f"Invalid '{where}.call_id': empty string.", "empty_string")
        require(
            len(call_id) <= 64, f"Invalid '{where}.call_id': string too long (above 64).", "string_above_max_length"
        )
    if kind in _CALLS:
        _check_name(item, where)
        string(item, _CALLS[kind], where)
    elif kind in _OUTPUTS:
        _check_parts(item.get("output"), f"{where}.output", _OUTPUT_PARTS)
    elif kind == "reasoning":
        objects(item.get("summary"), f"{where}.summary")
    elif kind == "message":
        role = item.get("role")
        require(role in ("system", "developer", "user", "assistant"), f"Invalid value for '{where}.role': {role!r}.")
        _check_parts(item.get("content"), f"{where}.content", _INPUT_PARTS if role == "assistant" else _OUTPUT_PARTS)


def _check_parts(content, where, misplaced):
    if isinstance(content, str):
        return
    for at, part in enumerate(objects(content, where)):
        here = f"{where}[{at}]"
        kind = string(part, "type", here)
        require(
            kind not in misplaced + _OTHER_PROTOCOLS, f"Invalid value for '{here}.type': {kind!r}.", "invalid_value"
        )
        if kind in ("input_text", "output_text"):
            string(part, "text", here)
        elif kind == "input_image" and not part.get("file_id"):
            string(part, "image_url", here)


def _check_pairs(items, complete, stateful):
    waiting = {}
    for at, item in enumerate(items):
        kind, call_id = kind_of(item), item.get("call_id")
        if kind in _OUTPUTS:
            require(
                call_id in waiting or stateful, f"No tool call found for function call output with call_id {call_id}."
            )
            waiting.pop(call_id, None)
        elif call_id and is_generated(item):
            require(kind not in _CALLS or call_id not in waiting, f"Duplicate function call with call_id {call_id}.")
            waiting[call_id] = at
    for call_id, at in waiting.items():
        excused = kind_of(items[at]) not in _CALLS or (not complete and all(map(is_generated, items[at:])))
        require(excused, f"No tool output found for function call {call_id}.")
