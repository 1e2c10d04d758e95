"""An admission webhook that changes the agent pods of one namespace."""

import base64
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support.cluster import kubectl, wait_for
from tests.support.internet import Internet

PORT = 7443


@contextmanager
def mutating(ns, change):
    """`change` edits a pod in place."""
    reviewed = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            reviewed.append(request["uid"])
            if not request.get("dryRun"):
                change(request["object"])
            patch = json.dumps([{"op": "replace", "path": "/spec", "value": request["object"]["spec"]}])
            response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": _base64(patch)}
            body = json.dumps(review | {"response": response}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with Internet() as internet:
        address = internet.addresses[0]
        internet.serve(Handler, PORT, certified=[address])
        webhook = {
            "name": "pods.admission.example",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://{address}:{PORT}/", "caBundle": _base64(internet.authority_pem)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
            "objectSelector": {"matchLabels": {"seatrial.dev/role": "agent"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }
        kind = "MutatingWebhookConfiguration"
        metadata = {"name": ns.name}
        ns.apply(
            {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [webhook]}
        )
        try:
            probe = (
                "run",
                "probe",
                "--image=none.example/none",
                "--labels=seatrial.dev/role=agent",
                "--dry-run=server",
            )
            wait_for(lambda: ns.kubectl(*probe, check=False) and reviewed, "the webhook to be called")
            yield
        finally:
            kubectl("delete", kind, ns.name)


def _base64(text):
    return base64.b64encode(text.encode()).decode()
