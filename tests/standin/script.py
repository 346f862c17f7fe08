"""What a test tells the stand-in to do next."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Say:
    """One assistant turn. Each call is `(name, arguments)`, with the arguments as a dict or as raw text."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str | None = None
    redacted: bool = False
    extra: dict = field(default_factory=dict)
    server_tool: bool = False
    cut_off: bool = False


@dataclass(frozen=True)
class Fail:
    """An HTTP error or, with `mid_stream` on a streamed request, an error event inside a 200."""

    status: int
    message: str = "The stand-in was told to fail."
    mid_stream: bool = False
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Hangup:
    """Drop the connection halfway through the reply."""


def as_step(step):
    if isinstance(step, str):
        return Say(step)
    if not isinstance(step, Say | Fail | Hangup):
        raise TypeError(f"A step is a str, Say, Fail or Hangup, not {step!r}")
    return step
