"""The node's certificate authority, and the kubeconfig that trusts it."""

import base64
from typing import Any

from seatrial.local import host, layout

CA = layout.PKI / "ca.crt"
SERVER_CERT, SERVER_KEY = layout.PKI / "server.crt", layout.PKI / "server.key"
ADMIN_CERT, ADMIN_KEY = layout.PKI / "admin.crt", layout.PKI / "admin.key"
API_SERVER = f"https://{layout.NODE_IP}:6443"


def create() -> None:
    layout.PKI.mkdir(mode=0o700, parents=True)
    signed = ["-CA", str(CA), "-CAkey", str(layout.PKI / "ca.key"), "-addext", "basicConstraints=CA:FALSE"]
    names = [f"IP:{layout.NODE_IP}", f"IP:{layout.API_SERVICE_IP}"] + [
        f"DNS:kubernetes{suffix}" for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local")
    ]
    _issue("ca", "/CN=seatrial-local", "-addext", "keyUsage=critical,keyCertSign")
    _issue("server", "/CN=apiserver", *signed, "-addext", f"subjectAltName={','.join(names)}")
    _issue("admin", "/O=system:masters/CN=admin", *signed)


def _issue(name: str, subject: str, *options: str) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{layout.PKI}/{name}.key"]
    out = ["-out", f"{layout.PKI}/{name}.crt", "-days", "3650", "-subj", subject]
    host.run("openssl", "req", "-x509", *key, *out, *options)


def kubeconfig() -> dict[str, Any]:
    ca, cert, key = (base64.b64encode(path.read_bytes()).decode() for path in (CA, ADMIN_CERT, ADMIN_KEY))
    name = "seatrial-local"
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": API_SERVER, "certificate-authority-data": ca}}],
        "users": [{"name": name, "user": {"client-certificate-data": cert, "client-key-data": key}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
