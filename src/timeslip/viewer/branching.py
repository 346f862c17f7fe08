"""How do I branch from here?"""

import shlex

from timeslip.core.message import Json


def store(location: str | None) -> Json:
    """How to name the store in a shell and in Python. An export does not say where it came from."""
    if not location:
        return {"shell": "", "python": repr("store.db")}
    return {"shell": f" --store {shlex.quote(location)}", "python": repr(location)}
