import asyncio
import time
from unittest.mock import AsyncMock

import pytest

from seatrial.controller import clock, namespaces
from seatrial.controller.context import OperatorContext
from seatrial.controller.settings import Settings
from seatrial.kube.api import PODS


@pytest.mark.parametrize(("seconds_ago", "forced"), [(5, False), (120, True)])
def test_a_pod_whose_node_never_confirms_its_deletion_is_removed(seconds_ago, forced):
    api = AsyncMock()
    metadata = {"namespace": "n", "name": "p", "uid": "u", "resourceVersion": "1", "creationTimestamp": clock.stamp(0)}

    async def reconcile():
        context = OperatorContext(api, Settings(image="i"))
        context.pod_watch.observe(
            {"metadata": metadata | {"deletionTimestamp": clock.stamp(time.time() - seconds_ago)}}
        )
        await namespaces.reconcile(context, context.namespace("n"))

    asyncio.run(reconcile())
    assert api.delete.await_args_list == [((PODS, "n", "p", "u"), {"gracePeriodSeconds": 0})] * forced
