"""Our servers on loopback: in a thread, which is quick, or as the real command."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import uvicorn


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class _Server(uvicorn.Server):
    """uvicorn's own polls ten times a second, which would be most of a test's time."""

    async def main_loop(self):
        while not self.should_exit:
            await asyncio.sleep(0.005)


@contextmanager
def serving(app):
    """Yields the app's URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(log, *arguments, **environment):
    """Yields the process of `timeslip ARGUMENTS --port 0`, with its `url`. It writes to the file `log`."""
    with open(log, "w") as output:
        words = [sys.executable, "-m", "timeslip", *map(str, arguments), "--port", "0"]
        process = subprocess.Popen(words, stdout=output, stderr=output, env=os.environ | environment)
    try:
        found = eventually(lambda: re.search(r"http://[\d.]+:\d+", log.read_text()) or process.poll() is not None)
        assert found is not True, log.read_text()
        process.url = found[0]
        yield process
    finally:
        process.terminate()
        process.wait(60)
