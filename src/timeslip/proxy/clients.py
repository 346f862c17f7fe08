"""Whose request this is, and which of their conversations."""

from starlette.requests import Request

from timeslip.memory.mirror import Mirror

_CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "openai-organization", "openai-project")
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
_LONGEST_NAME = 180


def identify(request: Request, mirror: Mirror) -> tuple[str, str | None]:
    """The tenant, as a keyed hash, and the name that the conversation has in the store, if the client gives one."""
    headers = request.headers
    in_query = [request.query_params.getlist(name) for name in ("key", "api-key", "api_key")]
    tenant = mirror.keyed([*map(headers.getlist, (*_CREDENTIALS, "x-timeslip-user")), in_query]).hex()
    given = next((names for names in _CONVERSATIONS if headers.get(names[0], "").strip()), None)
    if given is None:
        return tenant, None
    name = "/".join(filter(None, map(headers.get, given))).encode("latin-1").decode(errors="backslashreplace")
    if len(name) > _LONGEST_NAME or not name.isprintable():
        name = mirror.keyed(name).hex()
    return tenant, f"{name}@{tenant[:8]}"
