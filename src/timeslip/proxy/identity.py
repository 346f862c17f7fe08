"""Whose request this is, and which of their conversations."""

import re
from dataclasses import replace

from starlette.requests import Request

from timeslip.archive.scopes import scope_of
from timeslip.core.message import Json
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client
from timeslip.policy.clients import claude_code_compacts_at

# Gateways have headers of their own, and one too many only makes a conversation look new.
_CREDENTIAL = re.compile(r".*(key|token|authorization|secret)|openai-(organization|project)|x-timeslip-user")
_NO_OWNER = re.compile(r".*idempotency-key|x-timeslip-token")  # which say nothing of whose request it is
_SUB_AGENTS = {  # the header that marks one, and the header that names the conversation that it works for
    "x-claude-code-agent-id": "x-claude-code-session-id",
    "x-openai-subagent": "session-id",
    "x-parent-session-id": "x-parent-session-id",
}
# In order of precedence. A sub-agent shares its parent's session, and has an id of its own.
_CONVERSATIONS = (
    ("x-timeslip-conversation",),
    ("x-claude-code-session-id", "x-claude-code-agent-id"),
    ("thread-id",),  # Codex, newest first
    ("session-id",),
    ("session_id",),
    ("x-opencode-session",),
    ("x-session-affinity",),
)


def is_a_person(request: Request) -> bool:
    """A sub-agent's prompts are written by a model."""
    return not any(header in request.headers for header in _SUB_AGENTS)


def identify(request: Request, body: Json, mirror: Mirror, *, single_user: bool) -> Client:
    """The tenant, as a keyed hash, and the name that the conversation has in the store, if the client gives one."""
    headers = request.headers
    fields = [*headers.items(), *request.query_params.multi_items()]
    user = _user_in(body)
    if single_user:  # whose token may be refreshed at any time
        fields = [(name, value) for name, value in fields if name == "x-timeslip-user"]
        user = ""
    keys = [(name, value) for name, value in fields if _CREDENTIAL.fullmatch(name) and not _NO_OWNER.fullmatch(name)]
    tenant = mirror.marks.keyed(sorted(keys)).hex()
    # Claude Code fills in a call's defaults, and trims its commands, before it sends the call back.
    client = Client(tenant, likeness="call ids" if "x-claude-code-session-id" in headers else "usual", user=user)
    given = next((names for names in _CONVERSATIONS if headers.get(names[0], "").strip()), None)
    if given is None:
        return replace(client, anonymous=not single_user)
    suffix = mirror.marks.keyed([tenant, user]).hex() if user else tenant

    def stored(name: str) -> str:
        return f"{mirror.storable(name.encode('latin-1').decode(errors='backslashreplace'))}@{suffix[:8]}"

    client = replace(client, name=stored("/".join(filter(None, map(headers.get, given)))))
    client = replace(client, is_a_session=given != _CONVERSATIONS[0] and is_a_person(request))
    for sign, names_parent in _SUB_AGENTS.items():
        if sign in headers and (parent := headers.get(names_parent)) and stored(parent) != client.name:
            return replace(client, parent=stored(parent))
    return client


def compacts_at(request: Request, model: str) -> int | None:
    if "x-claude-code-session-id" not in request.headers:
        return None
    return claude_code_compacts_at(model, ",".join(request.headers.getlist("anthropic-beta")))


def scope_for(client: Client, project: str, mirror: Mirror) -> str:
    """The store's owner shares the project with imported logs. Each other tenant has a scope of its own in it."""
    if client.owner == mirror.marks.keyed([]).hex() and not client.user:
        return project
    return scope_of("tenant", client.owner, client.user, project)


def _user_in(body: Json) -> str:
    """OpenAI's two fields for the person behind a request, and Anthropic's."""
    given = [body.get("user"), body.get("safety_identifier")]
    if isinstance(metadata := body.get("metadata"), dict):
        given.append(metadata.get("user_id"))
    return "\n".join(str(one) for one in given if one)
