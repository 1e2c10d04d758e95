"""The client, on each transport, against scripted answers: paging, and watches that expire or break."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice

import pytest
from kubernetes.aio.client import Configuration as AsyncConfiguration
from kubernetes.client import Configuration

from seatrial.kube.api import Api
from seatrial.kube.blocking import BlockingApi
from seatrial.kube.errors import ClusterError
from seatrial.kube.resources import TRIALS
from seatrial.local.node.api import mirror


def item(name, version="1"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}


def listed(*items, version="1", **metadata):
    return 200, [{"items": items, "metadata": {"resourceVersion": version, **metadata}}]


def events(*pairs):
    return 200, [{"type": kind, "object": body} for kind, body in pairs]


class OnLoop:
    """`Api`, with the calls of `BlockingApi`."""

    def __init__(self, runner, host):
        async def connect():
            return Api(AsyncConfiguration(host))

        self.run = runner.run
        self.api = self.run(connect())

    def each(self, values):
        async def advance():
            return await anext(values, None)

        return iter(lambda: self.run(advance()), None)

    def items(self, resource):
        return list(self.each(self.api.items(resource, "team")))

    def watch(self, resource):
        return (change for changes in self.each(self.api.watch(resource, "team")) for change in changes)


@pytest.fixture(params=["blocking", "async"])
def scripted(request):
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
        return api, asked

    with HTTPServer(("127.0.0.1", 0), Handler) as server, asyncio.Runner() as runner:
        host = f"http://127.0.0.1:{server.server_port}"
        on_loop = OnLoop(runner, host)
        api = on_loop if request.param == "async" else BlockingApi(Configuration(host=host, proxy=""), "team")
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield client
        runner.run(on_loop.api.session.close())
        server.shutdown()


def test_a_list_takes_every_page(scripted):
    client, asked = scripted(listed(item("a"), **{"continue": "next"}), listed(item("b")))
    assert client.items(TRIALS) == [item("a"), item("b")]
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
    seen = [(kind, body["metadata"]["name"]) for kind, body in islice(client.watch(TRIALS), 6)]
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
        next(client.watch(TRIALS))


@pytest.mark.parametrize("scripted", ["async"], indirect=True)
def test_the_nodes_mirror_shows_only_whole_lists(scripted):
    client, _ = scripted(
        listed(),
        events(("ERROR", {"code": 410, "message": "too old"})),
        listed(item("a"), **{"continue": "next"}),
        listed(item("b")),
        events(("DELETED", item("a", "2"))),
    )
    assert [sorted(each) for each in islice(client.each(mirror(client.api, TRIALS)), 3)] == [[], ["a", "b"], ["b"]]
