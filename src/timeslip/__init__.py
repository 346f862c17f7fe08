"""Time travel for LLM agents: fold, rewind and recall under a hard token budget."""

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of this file
if TYPE_CHECKING:
    from timeslip._public import *  # noqa: F403
else:
    from importlib import import_module

    # The names are imported at the first use of any of them, so a command pays only for the layers that it needs.
    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if (name == "open" or name[:1].isupper()) and name in __dir__():  # any other name may be a submodule's
            return globals().setdefault(name, getattr(import_module("timeslip._public"), name))
        raise AttributeError(f"module 'timeslip' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [name for name in dir(import_module("timeslip._public")) if not name.startswith("_")]
