"""The HTTP endpoint that pods report to. Each pod's token is good for its own path alone."""

import asyncio
import hmac

import aiohttp
from aiohttp import web

from seatrial.controller.cluster.lease import Lease
from seatrial.controller.context import Context
from seatrial.controller.job import preparation
from seatrial.controller.pod_state import Pod
from seatrial.controller.pods.common import REPORT_PORT, callback_path, callback_token
from seatrial.controller.state import JobState
from seatrial.controller.trial import rules
from seatrial.protocol import wire
from seatrial.protocol.report import PrepareReport, TrialReply, TrialReport

LARGEST_PLAN_BYTES = 128 * 2**20
RECORD_TIMEOUT_SEC = 20


def application(context: Context, lease: Lease, ready: asyncio.Event) -> web.Application:
    async def handle(request: web.Request) -> web.Response:
        token = callback_token(context.settings, request.path)
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()):
            raise web.HTTPUnauthorized
        if not lease.held and lease.holder_address and "Forwarded" not in request.headers:
            return await _forward(context, request, lease.holder_address)
        if not ready.is_set():
            raise web.HTTPServiceUnavailable
        namespace, name, owner = (request.match_info[key] for key in ("namespace", "pod", "owner"))
        jobs = context.namespaces[namespace].jobs.values() if namespace in context.namespaces else ()
        if pod := context.trial_pods.get(owner, {}).get(name):
            return await _from_runner(context, request, pod)
        if job := next((each for each in jobs if each.uid == owner), None):
            return await _from_prepare(context, request, job, name)
        # The pod may only be missing from what we have seen so far.
        raise web.HTTPServiceUnavailable if any(job.run for job in jobs) else web.HTTPGone

    app = web.Application(client_max_size=LARGEST_PLAN_BYTES)
    path = callback_path("{namespace}", "{pod}", "{owner}")
    app.add_routes([web.get(path, handle), web.post(path, handle)])
    return app


async def _from_runner(context: Context, request: web.Request, pod: Pod) -> web.Response:
    report = wire.decode(TrialReport, await request.read())
    trial = context.trial_of(pod)
    if trial is None:
        job = context.namespace(pod.namespace).jobs.get(pod.job)
        raise web.HTTPServiceUnavailable if job and not job.run and not job.status.finished_at else web.HTTPGone
    earlier = trial.reports.get(pod.name)
    if report != earlier and (earlier is None or earlier["stage"] not in rules.LAST_STAGES):
        trial.reports[pod.name] = report
        trial.refusals, trial.not_before = 0, 0
        context.queue.add(trial)
    if report["stage"] in rules.LAST_STAGES:
        recorded = asyncio.get_running_loop().create_future()
        trial.listeners.append(recorded)
        context.queue.add(trial)
        if not (await asyncio.wait([recorded], timeout=RECORD_TIMEOUT_SEC))[0]:
            raise web.HTTPServiceUnavailable
    reply: TrialReply = {}
    if pod.task_exit:
        reply["task_exit"] = pod.task_exit
    if (budget := trial.job.spec and trial.job.spec.budget.job) and (budget.usd or budget.tokens):
        reply["has_budget"] = True
        if exhausted := trial.run.spending.exhausts(budget):
            reply["stop_spending"] = exhausted
    return web.json_response(reply)


async def _from_prepare(context: Context, request: web.Request, job: JobState, pod: str) -> web.Response:
    run, digest = job.run, job.digest
    if pod != preparation.pod_name(job, digest):
        raise web.HTTPGone
    if request.method == "GET":
        return web.json_response(job.manifest)
    report = wire.decode(PrepareReport, await request.read())
    if run is None or run.prepared is None or run.prepared[0] != digest:
        raise web.HTTPServiceUnavailable
    # If we stop before the plan is stored, the pod is made again and finds its pins.
    if "plan" not in run.prepared[1] and "failure" not in run.prepared[1]:
        run.prepared = (digest, report)
        context.queue.add(job, first=True)
    return web.json_response({})


async def _forward(context: Context, request: web.Request, leader: str) -> web.Response:
    """A replica that stands by is behind the same Service as the one that works."""
    url = request.url.with_host(leader).with_port(REPORT_PORT)
    headers = {"Authorization": request.headers["Authorization"], "Forwarded": "by=standby"}
    try:
        async with context.api.session.request(
            request.method, url, data=await request.read(), headers=headers
        ) as answer:
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise web.HTTPServiceUnavailable from error
