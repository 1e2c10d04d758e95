"""The client against scripted answers: paging, and watches that expire or break."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice

import pytest
from kubernetes.client import Configuration

from seatrial.client import kube
from seatrial.client.errors import ClusterError


def item(name, version="1"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}


def listed(*items, version="1", **metadata):
    return 200, [{"items": items, "metadata": {"resourceVersion": version, **metadata}}]


def events(*pairs):
    return 200, [{"type": kind, "object": body} for kind, body in pairs]


@pytest.fixture
def scripted(monkeypatch):
    answers, asked = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if answer := answers.pop(0):
                self.send_response(answer[0])
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write("".join(f"{json.dumps(line)}\n" for line in answer[1]).encode())

    def client(*script):
        answers.extend(script)
        return kube.Kube(Configuration(host=f"http://127.0.0.1:{server.server_port}", proxy=""), "team"), asked

    monkeypatch.setattr(kube.time, "sleep", lambda _: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield client
        server.shutdown()


def test_a_list_takes_every_page(scripted):
    client, asked = scripted(listed(item("a"), **{"continue": "next"}), listed(item("b")))
    assert client.list("trials") == [item("a"), item("b")]
    assert "continue=next" in asked[1]


def test_a_watch_outlives_expiry_and_a_restart_and_misses_no_deletion(scripted):
    client, asked = scripted(
        listed(item("a"), item("b")),
        events(("MODIFIED", item("a", "2")), ("BOOKMARK", {"metadata": {"resourceVersion": "5"}})),
        events(("ERROR", {"code": 410, "message": "too old"})),
        None,
        (403, [{"message": "roles are not loaded yet"}]),
        listed(item("a", "7"), item("c", "8")),
    )
    seen = [(kind, body["metadata"]["name"]) for kind, body in islice(client.watch("trials"), 6)]
    assert seen == [
        ("ADDED", "a"),
        ("ADDED", "b"),
        ("MODIFIED", "a"),
        ("DELETED", "b"),
        ("MODIFIED", "a"),
        ("ADDED", "c"),
    ]
    assert "resourceVersion=5" in asked[2]


def test_a_watch_that_is_forbidden_says_so_at_once(scripted):
    client, _ = scripted(listed(), (403, [{"message": "cannot watch trials"}]))
    with pytest.raises(ClusterError, match="cannot watch trials"):
        next(client.watch("trials"))
