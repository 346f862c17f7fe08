"""Starting a client so that its requests come through a proxy, with no file of the user's changed.

It runs as if the shell had started it: it has the terminal, gets our signals, and gives us its exit status.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import NoReturn

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)


def run(words: list[str], environment: dict[str, str]) -> int:
    """Its exit status, or minus the signal that ended it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (number in _FROM_THE_KEYBOARD and _in_the_foreground()):  # or else the terminal sent it to us both
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    before = {}
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the child is to inherit
            before[number] = signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(words, env=environment, close_fds=False)
        for missed in early:
            os.kill(child.pid, missed)
        child.returncode = _wait(child.pid)
        return child.returncode
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait(pid: int) -> int:
    while True:
        _, status = os.waitpid(pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if _in_the_foreground():  # a client that reads Ctrl-Z itself may stop alone, and the shell is waiting for us
            os.killpg(os.getpgrp(), signal.SIGTSTP)


def _in_the_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def exit_as(status: int) -> NoReturn:
    """A shell tells death by a signal from an exit, and stops a loop only for the first."""
    if status >= 0:
        sys.exit(status)
    number = -status
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)
