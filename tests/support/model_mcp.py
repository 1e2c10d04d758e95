"""An MCP server with one tool, which leaves a file in /tmp. Given a port, it serves HTTP in the background."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "marks", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "mark", "description": "Leaves a mark", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "marked"}]},
}


def answer(asked, mark):
    if "id" not in asked:
        return ""
    if asked["method"] == "tools/call":
        Path("/tmp", mark).touch()
    result = RESULTS.get(asked["method"])
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    return json.dumps({"jsonrpc": "2.0", "id": asked["id"], **outcome}) + "\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(405)

    def do_POST(self):
        body = answer(json.loads(self.rfile.read(int(self.headers["content-length"]))), self.headers["x-mark"])
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__" and sys.argv[1:]:
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    if os.fork() == 0:
        os.setsid()
        server.serve_forever()
elif __name__ == "__main__":
    for line in sys.stdin:
        print(answer(json.loads(line), "by-stdio"), end="", flush=True)
