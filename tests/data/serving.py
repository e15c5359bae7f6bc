"""An HTTP server on loopback that fails as it is told to."""

import contextlib
import hashlib
import http.server
import random
import threading

CONTENT = random.Random(0).randbytes(500_000).hex().encode()
SHA256 = hashlib.sha256(CONTENT).hexdigest()
PIECE = 200_000


class Server(http.server.ThreadingHTTPServer):
    """Gives `content` at every path. Each request first takes a fault from `faults`: a status,
    "drop" or "stall" after `piece` bytes, "short" for a range that ends there, or a function that
    is called and may return one of these."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/file"
        self.content, self.piece, self.faults = CONTENT, PIECE, []
        self.ranges = self.lengths = True
        self.validator = "ETag"
        self.starts, self.sent = [], 0
        self.stalled, self.released = threading.Event(), threading.Event()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        server.starts.append(start)
        fault = server.faults.pop(0) if server.faults else None
        fault = fault() if callable(fault) else fault
        content = server.content
        start *= server.ranges
        if isinstance(fault, int) or start >= len(content):
            self.send_error(fault or 416)
            return

        body = content[start : start + server.piece if fault == "short" else None]
        self.send_response(206 if start else 200)
        if start:
            last = start + len(body) - 1
            self.send_header("Content-Range", f"bytes {start}-{last}/{len(content)}")
        if server.lengths:
            self.send_header("Content-Length", str(len(body)))
        if server.validator:
            self.send_header(server.validator, f'"{hashlib.sha256(content).hexdigest()}"')
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.write(body[: server.piece] if fault else body)
            if fault == "stall":
                server.stalled.set()
                server.released.wait(120)
                self.write(body[server.piece :])

    def write(self, data):
        self.server.sent += len(data)
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None):
    with Server() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
