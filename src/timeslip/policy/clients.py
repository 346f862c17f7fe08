"""Telling what a message or a call is for, by its shape and the words in its name. Every client has its own.

What is found here is stored with the cut that used it, so these rules are free to improve.
"""

import json
import re
import weakref
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

from timeslip.core import wording
from timeslip.core.entries import Setup
from timeslip.core.items import role, without_tags
from timeslip.core.message import Call, Json, Message, Opaque, Part, Result, Text, flattened, text_of
from timeslip.core.view import Verb, View
from timeslip.policy import shell

# A field in which an adapter says what a framework's message is: "injected" (not the user's words), "standing",
# or "failed" (a result that the framework marks as an error or a denial).
PURPOSE = "x-timeslip"

_Found = TypeVar("_Found")
_Asked = TypeVar("_Asked", Message, Call)

# Users write tags of their own, such as <context>, and some clients wrap the real request in one.
_INJECTED_TAG = re.compile(
    r"<([a-z]+[-_](?:reminder|notification)|environment_(?:context|details)|local-command-[a-z]+|bash-std(?:out|err)"
    r"|ide_[a-z_]+|[a-z-]{1,40}-hook|turn_aborted)[ >]"
)
_INJECTED_LINE = re.compile(r"\[Request interrupted by user[^\]]{0,80}\]|Caveat: The messages below .*")
_RESULT_AS_A_PROMPT = re.compile(r"\[\w+( for [^\n]{0,300})?\] Result:")  # from a client that has no tool role
_SUMMARY = re.compile(
    r"\s*(This session is being continued from a previous conversation|Another language model started to solve this)"
)
_ASKS_FOR_A_SUMMARY = re.compile(r"Your task is to create a detailed summary of th|CONTEXT CHECKPOINT COMPACTION")
OPENCODE_ASKS = "What did we do so far?"  # and its summary is the reply
_OPENCODE_QUOTES = "Here is the conversation so far:\n\n<conversation>\n"  # when it asks for that summary
_END_OF_A_QUOTATION = re.compile("</conversation>|</prior-summary>")
_OPENCODE_GOES_ON = "or stop and ask for clarification if you are unsure how to proceed."  # after that summary
# Where Claude Code, Codex and OpenCode quote a prompt, when they ask a model to name the session.
_FOR_A_TITLE = (
    re.compile(r"<session>\n(.*)\n</session>\s+Write the title", re.DOTALL),
    re.compile(r"Generate a concise, single-line task title .*?\nUser prompt:\n(.*)", re.DOTALL),
    re.compile(r"\AGenerate a title for this conversation:\n(.*)", re.DOTALL),
)
_SKILL_TEXT = re.compile(r"\s*(<skill[ >_]|Base directory for this skill)")
# How clients hand on what a user typed while a tool ran, or on refusing it.
_RELAYED = re.compile(
    r"how to proceed, the user said:|The user sent (the following|a new) message|the following feedback:"
    r"|<feedback>|<user_message>|<answer>"
)
_ASSENT = re.compile(r"(yes|yeah|yep|no|nope|ok|okay|sure|go ahead|do it|please do|option)\b", re.IGNORECASE)
_UNCHANGED = re.compile(r"\b(unchanged|(not|n't) (been )?(changed|modified)) since\b", re.IGNORECASE)
_TOOL_CHANGE = re.compile(
    r"tool_(search|reference|addition|removal)|additional_tools|mcp_list_tools|configuration_update"
    r"|^compaction(_summary)?$"
)

_PLAN_FILE = re.compile(r"(^|/)\.\w+/plans/[^/]+\.md$")
_SHORTEST_PLAN = 300  # characters, below which a call only says that there is one
_SHORTEST_REPORT = 40
_PATH_FIELD = re.compile(r"(.*_)?(path|file|filename|filepath)s?")
_CHANGING = {"write", "edit", "multiedit", "patch", "replace", "create", "insert", "append", "save", "update"}
_CHANGING |= {"delete", "remove", "move", "rename"}
_READING = {"read", "view", "open", "cat", "get", "load"}

USUAL_WINDOW, LONG_WINDOW, _CODEX_WINDOW = 200_000, 1_000_000, 258_400  # tokens
_CODEX_TOOLS = {"exec_command", "shell_command", "update_plan"}
_COMPACTS_AT = 0.95  # of the window
_CLAUDE_CODE_LEAVES = 33_000  # tokens of its window
_BEFORE_CLAUDE_4_7 = re.compile(r"claude-(3|[a-z]+-4(?![-.][7-9](?!\d)))")


def _once(read: Callable[[_Asked], _Found]) -> Callable[[_Asked], _Found]:
    """Remember the answer while its message or call lives: every cut asks again about all that is in view."""
    known: dict[int, tuple[_Found, object]] = {}  # by identity: many messages are equal, and some cannot be hashed

    @wraps(read)
    def cached(asked: _Asked) -> _Found:
        if (key := id(asked)) not in known:
            known[key] = read(asked), weakref.ref(asked, lambda _: known.pop(key, None))
        return known[key][0]

    return cached


@lru_cache(maxsize=1_024)
def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@_once
def arguments_of(call: Call) -> Json:
    """By names in snake case. Free text, as a custom tool takes, is under "input"."""
    try:
        return {"_".join(_words(name)): value for name, value in json.loads(call.arguments).items()}
    except (ValueError, AttributeError, RecursionError):
        return {"input": call.arguments}


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [one for one in values if isinstance(one, str) and one]


# What users and clients say


@_once
def injected_tags(message: Message) -> tuple[str, ...]:
    """The tags in which a client has put text of its own into a user's message."""
    return tuple(dict.fromkeys(_INJECTED_TAG.findall(message.speech)))


def is_injected(tag: str) -> bool:
    """Whether it is one that only clients write."""
    return bool(_INJECTED_TAG.match(f"<{tag}>"))


def is_a_result(message: Message) -> bool:
    """Whether it is a tool's output, from a client that has no role for that."""
    return message.role == "user" and bool(_RESULT_AS_A_PROMPT.match(message.speech))


def proposes_a_plan(reply: Message) -> bool:
    return any("plan" in _words(block.tag) for block in reply.tagged)


def what_was_typed(block: str) -> str:
    """Only what is surely the user's own in one block of text: output inside a client's tags may imitate them."""
    if opening := _INJECTED_TAG.search(block):
        closings = [f"</{tag}>" for tag in set(_INJECTED_TAG.findall(block))]
        ends = [block.rfind(closing) + len(closing) for closing in closings if closing in block]
        block = block[: opening.start()] + block[max(ends, default=opening.start()) :]
    return _INJECTED_LINE.sub("", block).strip()


def ends_a_prompt(block: str) -> bool:
    """Claude Code makes one message of the user's turns that had no reply between them. Such a block ends one."""
    endings = ("[Request interrupted by user", "<local-command-std", "## Context Usage\n")
    return block.startswith(endings) or bool(_SUMMARY.match(block))


@_once
def is_typed(message: Message) -> bool:
    """Whether it holds anything but results and what a client injected."""
    if relayed(message.speech):
        return True
    if message.raw.get(PURPOSE) or is_a_result(message) or asks_for_a_summary(message):
        return False
    if any(not isinstance(part, Text | Result) for part in message.parts):
        return True
    return bool(_INJECTED_LINE.sub("", without_tags(message.speech, injected_tags(message))).strip())


def is_from_a_person(message: Message) -> bool:
    """Whether it holds a prompt, alone or beside results."""
    is_opencodes = what_was_typed(message.speech).endswith(_OPENCODE_GOES_ON)
    return message.from_user and is_typed(message) and not is_opencodes


def to_be_titled(prompts: list[Message]) -> str | None:
    """If they ask for a session's title, the text that it is to be made from."""
    text = "\n".join(prompt.speech for prompt in prompts)
    for pattern in _FOR_A_TITLE:
        if found := pattern.search(text):
            return found[1]
    return None


def relayed(text: str) -> str:
    """The end of the text, from where a client begins to quote its user. Empty if it does not."""
    found = _RELAYED.search(text)
    return text[found.start() :] if found else ""


def asks_for_a_summary(message: Message) -> bool:
    return bool(_ASKS_FOR_A_SUMMARY.search(message.speech))


def summary_in(message: Message) -> str:
    """What Claude Code or Codex has put in place of its own history, by its marker. Empty if there is none."""
    tags = injected_tags(message)
    for part in message.parts:
        if isinstance(part, Text) and message.role == "user" and _SUMMARY.match(text := without_tags(part.text, tags)):
            return text
        if isinstance(part, Opaque) and part.kind == "compaction" and message.format == "responses":
            return str((part.raw or {}).get("encrypted_content"))
    return ""


def summary_at(news: list[Message], *, opening: bool) -> int | None:
    """Where a client's summary starts among its new messages. With `opening` they are its whole history."""
    if opening and len(news) > 1 and news[0].text == OPENCODE_ASKS and news[1].role == "assistant":
        return 1
    return max((at for at, message in enumerate(news) if summary_in(message)), default=None)


def quotation_in(prompts: list[Message]) -> Message | None:
    """OpenCode's request for its summary, which quotes all that it shows in one prompt."""
    return next((prompt for prompt in prompts if _OPENCODE_QUOTES in prompt.speech), None)


def with_quotation(prompt: Message, view: View) -> str:
    """The words of that request, quoting a view in place of the client's history and its earlier summary."""
    quoted = "".join(f"[{role(item).capitalize()}]: {item.text}\n\n" for item in view.items)
    *_, instructions = _END_OF_A_QUOTATION.split(prompt.speech)
    return f"{_OPENCODE_QUOTES}{quoted}</conversation>{instructions}"


@_once
def is_skill_text(message: Message) -> bool:
    return bool(_SKILL_TEXT.match(message.speech))


def is_a_folders_rules(message: Message) -> bool:
    """Codex sends them as if the user had typed them."""
    return message.speech.startswith("# AGENTS.md instructions")


def answers(prompt: str, reply: str) -> bool:
    """Whether a prompt means little without the reply before it."""
    prompt = prompt.strip()
    if len(prompt) <= 12 or _ASSENT.match(prompt):
        return True
    return len(prompt) <= 300 and any(mark in reply[-600:] for mark in "?？؟")


# When clients compact


def claude_code_compacts_at(model: str, betas: str) -> int:
    """Before Claude 4.7 it uses 200K of a longer window, unless the user has asked for all, as its `betas` show."""
    is_short = _BEFORE_CLAUDE_4_7.search(model) and "context-1m" not in betas
    return (USUAL_WINDOW if is_short else LONG_WINDOW) - _CLAUDE_CODE_LEAVES


def compacts_at(setup: Setup, window: int) -> float:
    """The tokens at which the client would have compacted without us. `window` is its model's."""
    has_codex_tools = any(tool.get("name") in _CODEX_TOOLS for tool in setup.tools)
    if setup.format == "responses" and (has_codex_tools or "Codex" in setup.system_text):
        window = min(window, _CODEX_WINDOW)
    return setup.compacts_at or _COMPACTS_AT * window


# What tools do


def asks_the_user(call: Call) -> bool:
    words = set(_words(call.name))
    if words & {"question", "questions", "clarify", "clarification"}:
        return "user" in words or not words & {"get", "search", "list", "mcp"}
    return words == {"ask"} or bool(words & {"user", "human"} and words & {"ask", "input", "prompt", "confirm"})


def loads_a_skill(call: Call) -> bool:
    if {"skill", "capability"}.intersection(_words(call.name)):
        return True
    return any(verb == "Read" and path.endswith("SKILL.md") for verb, path in files(call))


def finds_tools(call: Call) -> bool:
    words = set(_words(call.name))
    return bool(words & {"tool", "tools"} and words & {"search", "find", "load", "discover", "enable", "disable"})


def changes_tools(part: Part) -> bool:
    """A block that holds from there on: a tool found, added or withdrawn, a setting, or the provider's compaction."""
    return any(isinstance(one, Opaque) and _TOOL_CHANGE.search(one.kind) for one in flattened([part]))


@_once
def writes_the_plan(call: Call) -> bool:
    """Whether it gives a whole plan or to-do list, and so replaces the last call of its name."""
    named = re.search(r"todo|to_do|plan|task|checklist", call.name.lower())
    for field, value in arguments_of(call).items():
        if named and isinstance(value, list) and re.search(r"todo|plan|task|step|item", field):
            return True
        if named and isinstance(value, str) and field in ("plan", "todo", "todos", "checklist"):
            return True
        if field in ("plan", "todos") and isinstance(value, list):
            return True
    return "plan" in _words(call.name)


def holds_the_approved_plan(call: Call, result: Result | None) -> bool:
    """A client may take the plan as an argument, echo it in the result, or have it written to a file."""
    words = set(_words(call.name))
    if "plan" in words and words & {"exit", "approve", "approval", "submit", "present", "propose", "finalize"}:
        return len(call.arguments) + len(text_of(result.parts) if result else "") > _SHORTEST_PLAN
    return "write" in words and any(_PLAN_FILE.search(path) for _, path in files(call))


def is_a_report(call: Call, result: Result) -> bool:
    """Whether a sub-agent wrote it, which another call would not write again."""
    words = _words(call.name)
    is_an_agent = "agent" in words or "subagent" in words or words in (["task"], ["task", "output"])
    return is_an_agent and len(text_of(result.parts)) > _SHORTEST_REPORT


def gives_a_reason(result: Result) -> bool:
    """Whether it is our own refusal of a call, with the words of whoever refused it."""
    text, bare = text_of(result.parts), wording.refused("")
    return text.startswith(bare) and text not in (bare, wording.refused(wording.MOVED_ON))


def amends_the_plan(call: Call) -> bool:
    """Whether it adds or changes some items, and leaves the others as they were."""
    words, arguments = set(_words(call.name)), arguments_of(call)
    if writes_the_plan(call):
        return arguments.get("merge") is True
    return bool(words & {"task", "todo"} and words & {"create", "add", "update"})


def plan_item(call: Call, result: Result | None) -> tuple[str, bool]:
    """The id of the one item that such a call adds or changes, or "", and whether that item is now done with."""
    arguments = arguments_of(call)
    done = arguments.get("status") in ("completed", "done", "deleted", "cancelled")
    for field in ("task_id", "todo_id", "id"):
        if field in arguments:
            return str(arguments[field]), done
    if result and (found := re.search(r"#(\w+)", text_of(result.parts))):
        return found[1], done
    return "", False


def _strings(call: Call) -> list[tuple[bool, str]]:
    """Each text that a call is given, and whether it is a shell command."""
    found = []
    for field, value in arguments_of(call).items():
        if call.name == "exec" and field == "input" and isinstance(value, str):
            found += shell.strings_in(value)
        elif field in ("command", "cmd") and _texts(value):
            found += [(True, shell.unwrapped(_texts(value)))]
        else:
            found += [(False, text) for text in _texts(value)]
    return found


@_once
def commands(call: Call) -> list[str]:
    """The shell commands that a call runs. An editor's "view" or "str_replace" is not one."""
    is_an_editor = any(map(_PATH_FIELD.fullmatch, arguments_of(call)))
    return [text for is_command, text in _strings(call) if is_command and not (is_an_editor and text.isidentifier())]


def applies_a_patch(call: Call) -> bool:
    return any(shell.patched(text) for _, text in _strings(call))


@_once
def files(call: Call) -> list[tuple[Verb, str]]:
    """The files that a call changes or reads."""
    arguments = arguments_of(call)
    words = set(_words(call.name))
    if (action := str(arguments.get("command", ""))).isidentifier():  # an editor that is one tool
        words = set(_words(action))
    paths = []
    for field in filter(_PATH_FIELD.fullmatch, arguments):
        paths += _texts(arguments[field])
    if paths and words & _CHANGING:
        return [("Changed", path) for path in paths]
    if paths and words & _READING:
        return [("Read", path) for path in paths]
    found: list[tuple[Verb, str]] = []
    for is_command, text in _strings(call):
        found += [("Changed", path) for path in shell.patched(text)]
        if is_command:
            found += shell.files(text)
    return list(dict.fromkeys(found))


def says_unchanged(result: Result) -> bool:
    """Whether a tool withheld a file, since the model has read it before."""
    text = text_of(result.parts)
    return len(text) < 500 and bool(_UNCHANGED.search(text))
