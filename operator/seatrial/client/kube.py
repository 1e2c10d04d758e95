"""The Kubernetes API, with objects as plain dictionaries: the typed clients take seconds to import."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from kubernetes.client.rest import RESTClientObject

from seatrial.client import config
from seatrial.client.errors import ClusterError
from seatrial.protocol import names

Object = dict[str, Any]
Objects = list[Object]

_GROUPS = {
    "evaljobs": f"apis/{names.API_VERSION}",
    "trials": f"apis/{names.API_VERSION}",
    "deployments": "apis/apps/v1",
    "storageclasses": "apis/storage.k8s.io/v1",
}
_PAGE = 1000
_WATCH_SECONDS = 240
_OUTAGE_SECONDS = 300


class Kube:
    """One namespace of one cluster; the namespace "" is all of them. Threads may share it."""

    def __init__(self, configuration: Any, namespace: str) -> None:
        self.configuration = configuration
        self.namespace = namespace
        self._pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager

    @classmethod
    def connect(cls, kubeconfig: str | None = None, context: str | None = None, namespace: str | None = None) -> "Kube":
        configuration, default_namespace = config.load(kubeconfig, context)
        return cls(configuration, namespace or default_namespace)

    def within(self, namespace: str) -> "Kube":
        return Kube(self.configuration, namespace)

    def url(self, kind: str, name: str | None = None, part: str | None = None, **query: Any) -> str:
        scope = ["namespaces", self.namespace] if self.namespace else []
        path = "/".join(quote(piece, safe="") for piece in (*scope, kind, name, part) if piece)
        stated = urlencode({key: value for key, value in query.items() if value})
        return f"{self.configuration.host}/{_GROUPS.get(kind, 'api/v1')}/{path}?{stated}"

    def credentials(self) -> dict[str, str]:
        """Asked for each request, since a plug-in's token expires."""
        return {each["key"]: each["value"] for each in self.configuration.auth_settings().values() if each["value"]}

    def get(self, kind: str, name: str) -> Object | None:
        if not name.strip(".") or "/" in name or "%" in name:
            return None  # no object has such a name, and the address would mean something else
        try:
            return self._call("GET", self.url(kind, name))
        except ClusterError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind: str, selector: str = "", fields: str = "") -> Objects:
        return self._list(kind, selector, fields)[0]

    def create(self, kind: str, body: Object) -> Object:
        return self._call("POST", self.url(kind, fieldValidation="Strict"), body)

    def replace(self, kind: str, body: Object, dry_run: bool = False) -> Object:
        url = self.url(kind, body["metadata"]["name"], fieldValidation="Strict", dryRun=dry_run and "All")
        return self._call("PUT", url, body)

    def patch(self, kind: str, name: str, changes: Object) -> Object:
        return self._call("PATCH", self.url(kind, name), changes)

    def delete(self, kind: str, name: str) -> None:
        self._call("DELETE", self.url(kind, name, propagationPolicy="Background"))

    def log(self, pod: str, container: str, follow: bool) -> Iterator[bytes]:
        url = self.url("pods", pod, "log", container=container, follow=follow and "true")
        with self._open("GET", url, read_seconds=None) as response:
            while chunk := response.read1(65536):
                yield chunk

    def watch(
        self, kind: str, selector: str = "", name: str | None = None, known: Iterable[Object] = ()
    ) -> Iterator[tuple[str, Object]]:
        """What exists, then each change. It rides out an API server's restart, and misses no deletion of `known`."""
        fields = f"metadata.name={name}" if name else ""
        seen = {item["metadata"]["uid"]: item for item in known}
        version, last_contact = "", None
        while True:
            try:
                if not version:
                    items, version = self._list(kind, selector, fields)
                    earlier, seen = seen, {item["metadata"]["uid"]: item for item in items}
                    yield from (("DELETED", item) for uid, item in earlier.items() if uid not in seen)
                    yield from (("MODIFIED" if uid in earlier else "ADDED", item) for uid, item in seen.items())
                last_contact = time.monotonic()
                for event, item in self._events(kind, selector, fields, version):
                    version = item["metadata"]["resourceVersion"]
                    if event != "BOOKMARK":
                        seen[item["metadata"]["uid"]] = item
                        if event == "DELETED":
                            del seen[item["metadata"]["uid"]]
                        yield event, item
                    last_contact = time.monotonic()
            except ClusterError as error:
                # A server that is starting refuses everyone until it has read its roles.
                passing = error.is_passing or error.status in (410, 403, 404)
                if not passing or not last_contact or time.monotonic() > last_contact + _OUTAGE_SECONDS:
                    raise
                if error.status == 403 and version:
                    raise  # the list was allowed just now, so it is the watch that is not
                version = ""
                time.sleep(1)

    def _events(self, kind: str, selector: str, fields: str, version: str) -> Iterator[tuple[str, Object]]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        url = self.url(kind, None, None, labelSelector=selector, fieldSelector=fields, resourceVersion=version, **query)
        with self._open("GET", url, read_seconds=_WATCH_SECONDS + 15) as response:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ClusterError(event["object"].get("message", ""), event["object"].get("code"))
                yield event["type"], event["object"]

    def _list(self, kind: str, selector: str, fields: str) -> tuple[Objects, str]:
        items: Objects = []
        query = {"labelSelector": selector, "fieldSelector": fields, "limit": _PAGE}
        while True:
            page = self._call("GET", self.url(kind, None, None, **query))
            items += page["items"]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return items, page["metadata"]["resourceVersion"]

    def _call(self, method: str, url: str, body: Object | None = None) -> Object:
        with self._open(method, url, body) as response:
            answer: Object = json.loads(response.read())
            return answer

    @contextmanager
    def _open(
        self, method: str, url: str, body: Object | None = None, read_seconds: float | None = 70
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._pool.request(
                method,
                url,
                body=None if body is None else json.dumps(body).encode(),
                headers={"Content-Type": kind, "User-Agent": "seatrial", **self.credentials()},
                timeout=urllib3.Timeout(connect=10, read=read_seconds),
                # A request that got 429 was not carried out, so any method may be sent again.
                retries=urllib3.Retry(5, connect=1, read=0, other=0, status_forcelist=[429], allowed_methods=None),
                preload_content=False,
            )
            with response:
                if response.status >= 400:
                    raise _refusal(url, response)
                yield response
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            raise ClusterError(f"Cannot reach {self.configuration.host}: {cause.__cause__ or cause}") from None


def _refusal(url: str, response: urllib3.BaseHTTPResponse) -> ClusterError:
    text = response.read().decode(errors="replace").strip()
    if response.status == 401:
        text = "The cluster did not accept your credentials. Log in again, or choose another --context."
    elif response.headers.get("Content-Type") == "application/json":
        text = json.loads(text).get("message", text)
    elif response.status == 404 and names.API_VERSION in url:
        text = (
            "seatrial is not installed in this cluster: `seatrial doctor` says how to mend that. "
            'If you meant the local cluster, first run: eval "$(seatrial env)"'
        )
    return ClusterError(text, response.status)
