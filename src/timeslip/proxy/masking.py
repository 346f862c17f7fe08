"""Taking redacted text out of whatever is about to be sent upstream."""

from contextlib import suppress

from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.formats import accept
from timeslip.formats.contract import Dialect
from timeslip.proxy.body import Asked, parse, serialise
from timeslip.proxy.fallback import bound_seals, without_thinking
from timeslip.upkeep.fingerprints import Fingerprints


def masked(payload: bytes, asked: Asked, redacted: Fingerprints) -> bytes:
    """What is about to be sent for that request, without redacted text. The very same bytes if they have none."""
    try:
        body = parse(payload)
    except InvalidInput:  # such as an upload
        for text, mask in redacted.found_in(payload).items():
            payload = payload.replace(text, mask.encode())
        return payload
    new = redacted.masked(body)
    if new is body:
        return payload
    if asked.wants != "other" and isinstance(new.get(asked.dialect.HISTORY), list):
        with suppress(InvalidInput):  # the provider may understand what we do not
            new = _without_broken_seals(asked.dialect, body, new)
    return serialise(new)


def _without_broken_seals(dialect: Dialect, old: Json, new: Json) -> Json:
    """The provider would refuse thinking that was signed over text which has now changed."""
    messages = [accept(raw, dialect.FORMAT) for raw in new[dialect.HISTORY]]
    changed = dialect.system_and_tools(old) != dialect.system_and_tools(new)
    broken: set[str] = set()
    for raw, message in zip(old[dialect.HISTORY], messages, strict=True):
        changed = changed or raw != message.raw
        if changed:
            broken |= bound_seals([message])
    if not broken:
        return new
    return without_thinking(dialect, new, messages, broken)
