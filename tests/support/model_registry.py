"""A small npm registry: it serves each NAME.tgz in a directory, described by the manifest in NAME.json beside it."""

import json
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.endswith(".tgz"):
            return super().do_GET()
        name, versions = unquote(self.path[1:]), {}
        for path in sorted(Path(self.directory).glob("*.json")):
            manifest = json.loads(path.read_text())
            manifest["dist"]["tarball"] = f"http://{self.headers['host']}/{path.stem}.tgz"
            if manifest["name"] == name:
                versions[manifest["version"]] = manifest
        if not versions:
            return self.send_error(404)
        newest = max(version for version in versions if "-" not in version)
        body = json.dumps({"name": name, "dist-tags": {"latest": newest}, "versions": versions}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)


def registry(directory, host="127.0.0.1", port=0):
    server = ThreadingHTTPServer((host, port), partial(Handler, directory=directory))
    server.requests = []
    return server


if __name__ == "__main__":
    registry(sys.argv[2], "0.0.0.0", int(sys.argv[1])).serve_forever()
