"""The command and its servers, each in a process of its own, as users run them."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TOKEN = "a-token-for-the-benchmark-alone"


def timeslip_command(*words: str, refused: bool = False, **variables: str) -> str:
    """What it prints. `refused` is for a command that asks before it acts, and is told nothing."""
    done = subprocess.run(
        [sys.executable, "-m", "timeslip", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=os.environ | variables,
    )
    if done.returncode and not (refused and "[y/N]" in done.stderr):
        raise RuntimeError(f"timeslip {' '.join(words)} failed: {done.stderr}")
    return done.stdout


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2)  # Linux's `clock_getcpuclockid`, which Python does not offer

    @contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def wait_until_idle(self) -> None:
        """It may go on working after a reply."""
        while True:
            before = self.cpu_seconds()
            time.sleep(0.1)
            if self.cpu_seconds() - before < 0.002:
                return


@contextmanager
def serving(log: Path, module: str, *words: str) -> Iterator[Server]:
    with log.open("w") as output:
        variables = os.environ | {"TIMESLIP_TOKEN": TOKEN}
        process = subprocess.Popen([sys.executable, "-m", module, *words], stdout=output, stderr=output, env=variables)
    try:
        while not (found := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", log.read_text())):
            if process.poll() is not None:
                raise RuntimeError(f"{module} did not start: {log.read_text()}")
            time.sleep(0.02)
        yield Server(found[0], process.pid)
    finally:
        process.terminate()
        process.wait()
