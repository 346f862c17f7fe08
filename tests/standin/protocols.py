"""The stand-in without HTTP: check, count and answer a request body."""

from . import anthropic_rules, anthropic_wire, chat_rules, chat_wire, responses_rules, responses_wire
from .script import Say, as_step
from .turn import generate
from .violation import check_json

RULES = {"chat": chat_rules, "anthropic": anthropic_rules, "responses": responses_rules}
PROTOCOLS = {"chat": chat_wire, "anthropic": anthropic_wire, "responses": responses_wire}

_NOT_IN_BODY = ("betas", "extra_body", "extra_headers", "extra_query", "timeout", "user_profile_id", "workspace_id")


def check(protocol, body, *, gemini=False, complete=True, foreign=None):
    """Raise `Violation` unless a provider would accept these SDK arguments.

    `complete=False` allows an empty conversation, or one that ends with an assistant turn and its unanswered calls.
    `foreign` is a `Signatures` that vouches for thinking which the stand-in did not produce.
    """
    headers = {name.lower(): value for name, value in (body.get("extra_headers") or {}).items()}
    if body.get("betas"):
        headers.setdefault("anthropic-beta", ",".join(body["betas"]))
    sent = {key: value for key, value in body.items() if key not in _NOT_IN_BODY} | (body.get("extra_body") or {})
    admit(protocol, sent, headers, gemini=gemini, complete=complete, foreign=foreign)


def admit(protocol, body, headers, *, gemini, complete, foreign):
    """Check a request as it travels. Return the body that the model reads, and notes on what was left out."""
    check_json(body)
    dropped = RULES[protocol].check(body, gemini=gemini, complete=complete, foreign=foreign, headers=headers)
    if not dropped:
        return body, []
    messages = list(body["messages"])
    for at, index in reversed(dropped):
        content = messages[at]["content"]
        messages[at] = messages[at] | {"content": content[:index] + content[index + 1 :]}
    note = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
    return body | {"messages": messages}, [note | {"path": f"messages.{at}.content.{index}"} for at, index in dropped]


def count(protocol, body):
    """The size of the prompt, in the stand-in's tokens."""
    return sum(piece.tokens for piece in PROTOCOLS[protocol].pieces(body))


def answer(protocol, body, step, *, gemini=False):
    """The messages or items that the server would add to this conversation. The body is not checked."""
    say, wire = as_step(step), PROTOCOLS[protocol]
    if not isinstance(say, Say):
        raise TypeError(f"{step!r} gives no messages; play it through a StandIn")
    return wire.compose(body, generate(say, wire.output_cap(body)), gemini=gemini)
