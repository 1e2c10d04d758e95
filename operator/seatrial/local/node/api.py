"""The Kubernetes client as the node's own controllers use it."""

from collections.abc import AsyncIterator

from kubernetes.aio.client import Configuration

from seatrial.kube.api import Api
from seatrial.kube.resources import Manifest, Resource
from seatrial.local.node import pki


def connect() -> Api:
    login = Configuration(pki.API_SERVER, ssl_ca_cert=str(pki.CA))
    login.cert_file, login.key_file = str(pki.ADMIN_CERT), str(pki.ADMIN_KEY)
    return Api(login)


async def mirror(api: Api, resource: Resource, **query: str) -> AsyncIterator[dict[str, Manifest]]:
    """Yield all the objects, by UID, at the start and whenever one changes."""
    objects = {}
    async for changes in api.watch(resource, None, (), **query):
        for event, item in changes:
            objects[item["metadata"]["uid"]] = item
            if event == "DELETED":
                del objects[item["metadata"]["uid"]]
        yield objects
