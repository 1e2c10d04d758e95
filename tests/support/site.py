"""A small web site for connections to reach, or not."""

import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(BaseHTTPRequestHandler):
    """Says which address was asked for which host. POST echoes its body, and /echo upgrades to echoing bytes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        if self.path != "/echo":
            self._answer(f"{self.headers['Host']} at {self.connection.getsockname()[0]}".encode())
            return
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.close_connection = True

    def do_POST(self):
        self._answer(self.rfile.read(int(self.headers["Content-Length"])))

    def _answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # cutting connections is what these tests are about
            super().handle_error(request, client_address)


@contextmanager
def serving(listener, handler=Site, certificate=None):
    """Serves on a listening socket, with TLS if given a trustme certificate."""
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(context)
        listener = context.wrap_socket(listener, server_side=True, do_handshake_on_connect=False)
    with _Server(listener.getsockname(), handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.requests = listener, []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
