"""Requests to the API server, as plain JSON: the typed client costs more CPU and memory than all the rest."""

import json
import os
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import Configuration

from seatrial.protocol import names

Manifest = dict[str, Any]
PAGE_SIZE = 500
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str | None, name: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}/{name}".rstrip("/")


EVALJOBS = Resource(names.API_VERSION, "evaljobs")
TRIALS = Resource(names.API_VERSION, "trials")
PODS = Resource("v1", "pods")
CONFIGMAPS = Resource("v1", "configmaps")
CLAIMS = Resource("v1", "persistentvolumeclaims")
EVENTS = Resource("v1", "events")
NODES = Resource("v1", "nodes")
SERVICES = Resource("v1", "services")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "endpointslices")
LEASES = Resource("coordination.k8s.io/v1", "leases")
POLICIES = Resource("networking.k8s.io/v1", "networkpolicies")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


# What a request raises when the API server refuses it or cannot be reached.
REQUEST_ERRORS = (ApiError, aiohttp.ClientError, TimeoutError)


class Api:
    def __init__(self, login: Any) -> None:
        self._login = login
        self.host: str = login.host
        tls = ssl.create_default_context(cafile=login.ssl_ca_cert)
        if login.cert_file:
            tls.load_cert_chain(login.cert_file, login.key_file)
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            timeout=aiohttp.ClientTimeout(total=60, sock_connect=5),
            headers={"User-Agent": "seatrial-operator", "Accept-Encoding": "identity"},
        )

    @classmethod
    async def connect(cls) -> Self:
        login = Configuration()
        if "KUBECONFIG" in os.environ:
            await config.load_kube_config(client_configuration=login)
        else:
            config.load_incluster_config(login)
        return cls(login)

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
    ) -> Any:
        headers = {"Content-Type": "application/json", **(headers or {})}
        if token := await self._login.get_api_key_with_prefix("BearerToken", alias="authorization"):
            headers["Authorization"] = token
        data = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        url = self.host + path
        async with self.session.request(method, url, data=data, params=query, headers=headers) as response:
            content = await response.read()
        if response.status < 400:
            return json.loads(content)
        is_status = response.content_type == "application/json"
        raise ApiError(response.status, json.loads(content)["message"] if is_status else response.reason or "")

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Manifest | None:
        try:
            found: Manifest = await self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        return found

    async def pages(
        self, resource: Resource, namespace: str | None, *, metadata_only: bool = False, **query: str
    ) -> AsyncIterator[Manifest]:
        headers = {"Accept": _METADATA_ONLY} if metadata_only else None
        query |= {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.request("GET", resource.path(namespace), query=query, headers=headers)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def items(self, resource: Resource, namespace: str | None, **query: str) -> AsyncIterator[Manifest]:
        async for page in self.pages(resource, namespace, metadata_only=False, **query):
            for item in page["items"] or []:
                yield item

    async def create(self, resource: Resource, manifest: Manifest) -> Manifest:
        created: Manifest = await self.request("POST", resource.path(manifest["metadata"]["namespace"]), manifest)
        return created

    async def ensure(self, resource: Resource, manifest: Manifest) -> Manifest:
        """Creates the object, or returns the one that already has its name."""
        try:
            return await self.create(resource, manifest)
        except ApiError as error:
            metadata = manifest["metadata"]
            if error.status == 409 and (found := await self.get(resource, metadata["namespace"], metadata["name"])):
                return found
            raise

    async def delete(self, resource: Resource, namespace: str, name: str, uid: str, **options: Any) -> None:
        """Deletes that very object, and not a later one of the same name."""
        try:
            await self.request("DELETE", resource.path(namespace, name), {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
