"""The lease that lets one replica work while the others stand by."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from seatrial.kube.api import LEASES, REQUEST_ERRORS, Api, Manifest

NAME = "seatrial-operator"
DURATION_SEC = 15
# The holder stops well before another may take over.
RENEWAL_DEADLINE_SEC = 11
RENEW_EVERY_SEC = 3
POLL_SEC = 0.5

log = logging.getLogger(__name__)


class LeaderLease:
    def __init__(self, api: Api, namespace: str, pod: str, address: str) -> None:
        self._api = api
        self._namespace = namespace
        self._identity = f"{pod} {address}"
        self._seen: tuple[Manifest, float] = ({}, 0.0)
        self._valid_until = 0.0

    def is_held(self) -> bool:
        return time.monotonic() < self._valid_until and not self.holder_address

    @property
    def holder_address(self) -> str | None:
        holder: str = self._seen[0].get("holderIdentity", "")
        return holder.partition(" ")[2] if holder and holder != self._identity else None

    async def acquire(self) -> None:
        while not await self._claim():
            await asyncio.sleep(POLL_SEC)

    async def keep(self) -> None:
        """Returns when the lease can no longer be counted on."""
        await asyncio.sleep(RENEW_EVERY_SEC)
        while self.is_held():
            renewed = await self._claim(timeout=self._valid_until - time.monotonic())
            await asyncio.sleep(RENEW_EVERY_SEC if renewed else POLL_SEC)

    async def release(self) -> None:
        if self.is_held():
            self._valid_until = 0
            await self._claim(release=True, timeout=2)

    async def _claim(self, *, release: bool = False, timeout: float = RENEWAL_DEADLINE_SEC) -> bool:
        started, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        holder = "" if release else self._identity
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SEC, "renewTime": now}
        try:
            async with asyncio.timeout(timeout):
                lease = await self._api.get(LEASES, self._namespace, NAME)
                if lease is None:
                    metadata = {"name": NAME, "namespace": self._namespace}
                    await self._api.create(LEASES, {"metadata": metadata, "spec": spec})
                elif self._is_free(lease["spec"]):
                    await self._api.request("PUT", LEASES.path(self._namespace, NAME), lease | {"spec": spec})
                else:
                    return False
        except REQUEST_ERRORS as error:
            log.warning("could not claim the lease: %r", error)
            return False
        self._seen = (spec, time.monotonic())
        self._valid_until = 0 if release else started + RENEWAL_DEADLINE_SEC
        return True

    def _is_free(self, spec: Manifest) -> bool:
        # Clocks differ between nodes, so expiry counts from when we last saw the lease change.
        if spec != self._seen[0]:
            self._seen = (spec, time.monotonic())
        return not self.holder_address or time.monotonic() - self._seen[1] > DURATION_SEC
