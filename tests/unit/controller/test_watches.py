import asyncio

from seatrial.controller.cluster import watches
from seatrial.controller.work_queue import Work, WorkQueue
from seatrial.kube.api import PODS


def body(uid, version):
    return {"metadata": {"uid": uid, "name": uid, "namespace": "n", "resourceVersion": str(version)}}


class Listing:
    """An API server whose watches say nothing."""

    def __init__(self, *bodies):
        self.bodies = bodies

    async def pages(self, *_, **__):
        yield {"items": self.bodies}

    async def items(self, *_, **__):
        for each in self.bodies:
            yield each


def watch(seen):
    return watches.Watch(
        PODS,
        "",
        lambda each: seen.append(int(each["metadata"]["resourceVersion"])),
        lambda each: seen.append(f"deleted {each['metadata']['uid']}"),
    )


def test_what_arrives_late_is_dropped():
    seen = []
    pods = watch(seen)
    pods.observe(body("a", 10))
    pods.watch_event("ADDED", body("a", 9))
    pods.watch_event("DELETED", body("a", 11))
    pods.observe(body("a", 10))
    assert seen == [10, "deleted a"]


def test_a_list_finds_deletions_that_the_watch_missed():
    seen = []
    pods = watch(seen)
    pods.observe(body("a", 1))
    pods.observe(body("b", 2))
    asyncio.run(pods.resync(Listing(body("b", 2)), ""))
    assert seen == [1, 2, "deleted a"]
    assert not pods.stalled


def test_a_silent_watch_is_made_up_for_and_reported_until_it_speaks(monkeypatch):
    monkeypatch.setattr(watches, "STALL_SEC", -1)
    seen = []
    pods = watch(seen)
    for _ in range(2):
        asyncio.run(pods.resync(Listing(body("a", 5)), ""))
    assert (seen, pods.stalled) == ([5], True)
    pods.watch_event("MODIFIED", body("a", 6))
    assert not pods.stalled


def test_a_small_job_does_not_wait_behind_a_huge_one():
    async def served():
        queue, order, finished = WorkQueue(), [], asyncio.Event()
        for lane in ["huge"] * 100 + ["small"]:
            queue.add(Work(lane=lane))

        async def note(work):
            order.append(work.lane)
            if len(order) == 101:
                finished.set()

        worker = asyncio.create_task(queue.serve(note))
        await finished.wait()
        worker.cancel()
        return order

    assert asyncio.run(served()).index("small") == 1
