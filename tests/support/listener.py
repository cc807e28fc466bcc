"""A server on loopback that notes what it is sent."""

from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def listening(answer):
    """Give its address and its requests. `answer(body)` returns a status, headers and a body."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append((self.headers, body))
            status, headers, content = answer(body)
            with suppress(ConnectionError):  # the client has timed out
                self.send_response(status)
                for header in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()
