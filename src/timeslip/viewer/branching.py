"""How do I branch from here?"""

import os
import shlex

from timeslip.core.message import Json


def store(location: str | None) -> Json:
    """How to name the store from any folder, in a shell and in Python. `location` has no password, and is None in an
    export, which does not say where it came from."""
    if location is None:
        return _from_the_environment("This file does not say where its store is. Set TIMESLIP_STORE to it first.")
    if location == ":memory:":
        return _from_the_environment("No other process can open this store, which is in memory.")
    if "://" in location:
        return _named(location, "If the database needs a password, set PGPASSWORD first.")
    return _named(os.path.realpath(location), None)


def _named(location: str, advice: str | None) -> Json:
    shell = f" --store {shlex.quote(location)}"
    return {"shell": shell, "python": repr(location), "imports": "import timeslip", "advice": advice}


def _from_the_environment(advice: str) -> Json:
    python = 'os.environ["TIMESLIP_STORE"]'
    return {"shell": "", "python": python, "imports": "import os\nimport timeslip", "advice": advice}
