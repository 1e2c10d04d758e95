"""What a trial with an allowlist pays for going through the gateway, beside a public one that connects directly."""

import json

from tests.support.cluster import Namespace
from tests.support.internet import Internet
from tests.support.probing import policy, release, waiting_pods, waiting_task
from tests.support.site import Site

MIB = 1024
_CLIENT = """
import http.client, json, ssl, sys, time
from concurrent.futures import ThreadPoolExecutor
host, context = sys.argv[1], ssl.create_default_context(cadata=sys.argv[2])
plain = lambda: http.client.HTTPConnection(host)
secure = lambda: http.client.HTTPSConnection(host, context=context)
def fetch(connection, path="/"):
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status == 200
    while response.read(1 << 20):
        pass
def seconds(work, times=1, at_once=1):
    began = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda _: work(), range(times)))
    return (time.perf_counter() - began) / times
kept = plain()
fetch(kept)
print(json.dumps({
    "1 GiB over TLS": f"{seconds(lambda: fetch(secure(), '/large')):.1f} s",
    "1 GiB over HTTP": f"{seconds(lambda: fetch(plain(), '/large')):.1f} s",
    "Look-up, TLS connection and request": f"{seconds(lambda: fetch(secure()), 100) * 1000:.1f} ms",
    "The same, 500 times, 50 at once": f"{seconds(lambda: fetch(secure()), 500, 50) * 500:.1f} s",
    "HTTP request on an open connection": f"{seconds(lambda: fetch(kept), 500) * 1000:.1f} ms",
}))
"""


class LargeSite(Site):
    def do_GET(self):
        if self.path != "/large":
            super().do_GET()
            return
        self.send_response(200)
        self.send_header("Content-Length", str(MIB << 20))
        self.end_headers()
        self.wfile.writelines([bytes(1 << 20)] * MIB)


def measure():
    with Namespace("bench") as ns, Internet() as internet:
        host = f"www.{internet.zone}"
        internet.serve(LargeSite, 80)
        internet.serve(LargeSite, 443, certified=[host])
        internet.publish({host: internet.addresses[0]})
        tasks = [waiting_task("gateway", policy("allowlist", host)), waiting_task("direct", policy("public"))]
        ns.apply_job("bench", tasks=tasks)
        pods = waiting_pods(ns, "bench", len(tasks))
        client = ["python3", "-c", _CLIENT, host, internet.authority_pem]
        seen = {name: json.loads(ns.kubectl("exec", pod, "-c", "task", "--", *client)) for name, pod in pods.items()}
        release(ns, pods.values())
    for work, figure in seen["gateway"].items():
        yield f"Gateway: {work}", f"{figure} ({seen['direct'][work]} directly)"
