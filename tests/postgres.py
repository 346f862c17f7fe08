"""A real PostgreSQL server of our own, on loopback, and a way to break connections to it."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from servers import eventually

_found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
PROGRAMS = _found and Path(_found).resolve().parent
PASSWORD = "hunter2-not-shown"


class Server:
    def __init__(self, *options):
        self._folder = tempfile.mkdtemp()
        self._options = options
        self._numbers = itertools.count()
        self._user = {"user": 65534, "group": 65534} if os.getuid() == 0 else {}  # it refuses to run as root
        if self._user:
            os.chown(self._folder, 65534, 65534)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        words = [
            PROGRAMS / "initdb",
            "-D",
            "data",
            "-U",
            "tester",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]
        subprocess.run(words, cwd=self._folder, check=True, capture_output=True, **self._user)
        self.start()

    def url(self, database, port=None):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{port or self.port}/{database}?sslmode=disable"

    def run(self, sql, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.run(f"CREATE DATABASE {name}")
        return name

    def start(self):
        import psycopg

        def answers():
            with suppress(psycopg.OperationalError):
                return self.run("SELECT 1")

        words = [PROGRAMS / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", "", *self._options]
        self._process = subprocess.Popen(words, cwd=self._folder, stderr=subprocess.DEVNULL, **self._user)
        eventually(answers)

    def crash(self):
        """It stops at once, and has to recover from its log."""
        self._process.send_signal(3)
        self._process.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)


@contextmanager
def cutting(port):
    """A relay to `port`. Append `(word, delivered)` to its `cuts` to drop the next connection that sends that word."""
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source, sink, muted, watch):
        with suppress(OSError):
            while data := source.recv(65536):
                if watch and cuts and cuts[0][0] in data:
                    muted.set()
                    if cuts.pop(0)[1]:
                        sink.sendall(data)
                    break
                if watch or not muted.is_set():
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                client, muted = listener.accept()[0], threading.Event()
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server, muted, True), (server, client, muted, False)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    cuts = []
    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield listener.getsockname()[1], cuts
        listener.shutdown(socket.SHUT_RDWR)
