"""Taking redacted text out of a body on its way upstream."""

from contextlib import suppress

from timeslip.core.message import Json, Thinking
from timeslip.errors import InvalidInput
from timeslip.formats import accept
from timeslip.formats.contract import Dialect
from timeslip.proxy import body as bodies
from timeslip.proxy.fallback import seals, without_thinking
from timeslip.upkeep.fingerprints import Fingerprints


def masked(payload: bytes, dialect: Dialect | None, redacted: Fingerprints) -> bytes | None:
    """None if it has no redacted text. There is no `dialect` if it is not a request for a reply."""
    try:
        body = bodies.parse(payload)
    except InvalidInput:  # such as an upload
        return _masked_bytes(payload, redacted)
    new = redacted.masked(body)
    if new is body:
        return None
    if dialect and isinstance(new.get(dialect.HISTORY), list):
        with suppress(InvalidInput):  # the provider may understand what we do not
            new = _without_broken_seals(dialect, body, new)
    return bodies.serialise(new)


def _masked_bytes(payload: bytes, redacted: Fingerprints) -> bytes | None:
    if not (found := redacted.found_in(payload)):
        return None
    for text, mask in found.items():
        payload = payload.replace(text, mask.encode())
    return payload


def _without_broken_seals(dialect: Dialect, old: Json, new: Json) -> Json:
    """The provider would refuse thinking that was signed over text which has now changed."""
    messages = [accept(raw, dialect.FORMAT) for raw in new[dialect.HISTORY]]
    changed = dialect.system_and_tools(old) != dialect.system_and_tools(new)
    broken: set[str] = set()
    for raw, message in zip(old[dialect.HISTORY], messages, strict=True):
        changed = changed or raw != message.raw
        for part in message.parts:
            if changed and isinstance(part, Thinking) and part.bound:
                broken.update(seals(part))
    if not broken:
        return new
    return without_thinking(dialect, new, messages, broken)
