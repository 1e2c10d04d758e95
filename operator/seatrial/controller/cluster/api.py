"""The Kubernetes client as the operator uses it."""

from typing import Any

from seatrial.controller import metrics
from seatrial.kube.api import Api, ApiError, Manifest, Resource


class OperatorApi(Api):
    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
    ) -> Any:
        metrics.API_REQUESTS.labels(method).inc()
        return await super().request(method, path, body, query, headers)

    async def write_status(self, resource: Resource, namespace: str, name: str, uid: str, status: Manifest) -> bool:
        """Replaces the status. Returns False if the object is gone."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        headers = {
            "Content-Type": "application/json-patch+json",
            "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        }
        try:
            await self.request("PATCH", resource.path(namespace, name) + "/status", patch, headers=headers)
        except ApiError as error:
            if error.status not in (404, 422):
                raise
            # A failed test and an invalid status share a code.
            current = await self.get(resource, namespace, name)
            if current and current["metadata"]["uid"] == uid:
                raise
            return False
        return True
