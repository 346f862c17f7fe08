"""HTTP/1.1 on loopback, with keep-alive and server-sent events."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    body: object = None
    events: list | None = None
    hang_up: bool = False
    retry: bool = True
    headers: tuple = ()


class Listener:
    """Serves `respond(path, headers, raw_body) -> Reply`. It never polls, so it stops at once."""

    def __init__(self, respond):
        self.respond = respond
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._address = self._socket.getsockname()
        self.url = f"http://127.0.0.1:{self._address[1]}"
        self._connections = set()
        self._closing = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        self._closing = True
        socket.create_connection(self._address).close()  # the portable way to wake accept()
        self._thread.join()
        self._socket.close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            connection, peer = self._socket.accept()
            if self._closing:
                connection.close()
                return
            self._connections.add(connection)
            threading.Thread(target=self._converse, args=(connection, peer), daemon=True).start()

    def _converse(self, connection, peer):
        with connection, suppress(OSError):  # a client may leave at any moment
            _Handler(connection, peer, self)
        self._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.rfile.read(int(headers.get("content-length", 0)))
        reply = self.server.respond(self.path.partition("?")[0], headers, raw)
        self.send_response(reply.status)
        for name, value in reply.headers:
            self.send_header(name, value)
        if reply.status >= 400:
            self.send_header("retry-after-ms", "1")
        if not reply.retry:
            self.send_header("x-should-retry", "false")
        if reply.events is None:
            self._send_json(reply)
        else:
            self._send_events(reply)
        self.close_connection |= reply.hang_up

    def _send_json(self, reply):
        data = json.dumps(reply.body).encode()
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if reply.hang_up else data)

    def _send_events(self, reply):
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        chunks = []
        for name, data in reply.events:
            label = f"event: {name}\n" if name else ""
            event = f"{label}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
            chunks.append(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"".join(chunks) + (b"" if reply.hang_up else b"0\r\n\r\n"))

    def log_message(self, *_):
        pass
