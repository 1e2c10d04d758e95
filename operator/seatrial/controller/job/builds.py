"""Builds the images that a job's plan lacks. Jobs in one namespace that want the same image share its pod."""

import itertools

from seatrial.controller import namespaces
from seatrial.controller.context import Context
from seatrial.controller.job import admission, records
from seatrial.controller.network import build_policy
from seatrial.controller.pod_state import Pod, Waiting
from seatrial.controller.pods.build import build_pod
from seatrial.controller.state import BUILD_POD_PREFIX, Experiment, JobState, NamespaceState, Run
from seatrial.protocol import wire
from seatrial.protocol.errors import Error, ErrorType, TrialError
from seatrial.protocol.names import BUILT_IMAGE_PREFIX
from seatrial.protocol.report import BuildReport

MOST_LOST_PODS = 3


def list_missing(run: Run, experiment: Experiment) -> None:
    unfinished = (name for name, trial in run.trials.items() if not trial.finished and not trial.withdrawn)
    for name in itertools.chain(unfinished, experiment.backlog):
        task = experiment.wanted[name].cell.task
        for image in admission.needed_images(experiment.wanted[name]):
            settled = image in experiment.images or image in experiment.build_errors or image in experiment.builds
            if image.startswith(BUILT_IMAGE_PREFIX) and task["plan"] and not settled:
                key = image.removeprefix(BUILT_IMAGE_PREFIX)
                experiment.builds[image] = (task["plan"]["builds"][key], task["directory"])
                if report := records.read(experiment.job, run, experiment.digest, key):
                    _settle(experiment, image, wire.convert(BuildReport, report))


async def reconcile(context: Context, run: Run, experiment: Experiment, *, may_start: bool) -> Waiting | None:
    namespace, waiting = context.namespace(experiment.job.namespace), None
    while window := list(itertools.islice(experiment.builds, context.settings.builds.parallelism)):
        reports = {image: await _advance(context, experiment, image, may_start) for image in window}
        for image, report in reports.items():
            if report:
                await records.write(
                    context, experiment.job, run, experiment.digest, image.removeprefix(BUILT_IMAGE_PREFIX), report
                )
                _settle(experiment, image, report)
                for trial in run.active:
                    if trial.status.pod is None:
                        context.queue.add(trial)
            elif pod := namespace.pods.get(_pod_name(image)):
                waiting = waiting or pod.waiting
        await clean_up(context, namespace)
        if not any(reports.values()):
            break
    return waiting


async def clean_up(context: Context, namespace: NamespaceState) -> None:
    for pod in [pod for pod in namespace.pods.values() if pod.role == "build"]:
        if not any(
            _may_want(job, BUILT_IMAGE_PREFIX + pod.name.removeprefix(BUILD_POD_PREFIX))
            for job in namespace.jobs.values()
        ):
            await namespaces.delete_pod(context, pod, at_once=pod.ended)


def _may_want(job: JobState, image: str) -> bool:
    if job.run and job.run.experiment and job.run.experiment.digest == job.digest and job.spec:
        return image in job.run.experiment.builds and not job.spec.cancel
    return not job.status.finished_at


async def _advance(context: Context, experiment: Experiment, image: str, may_start: bool) -> BuildReport | None:
    job, name = experiment.job, _pod_name(image)
    pod = context.namespace(job.namespace).pods.get(name)
    if pod is None:
        if not may_start:
            return None
        build, directory = experiment.builds[image]
        try:
            manifest = build_pod(job, name, image.removeprefix(BUILT_IMAGE_PREFIX), build, directory, context.settings)
        except TrialError as error:
            return {"error": error.error}
        await namespaces.create_pod(context, manifest, [build_policy(job, context.settings)[1]])
    elif report := _report(pod):
        return report
    elif pod.fault and not pod.deleting:
        losses = experiment.build_losses[image] = experiment.build_losses.get(image, 0) + pod.started
        if losses > MOST_LOST_PODS or not pod.fault.kind.is_infrastructure:
            return {"error": Error(ErrorType.SANDBOX_BUILD_FAILED, pod.fault.message)}
        await namespaces.delete_pod(context, pod, at_once=True)
    return None


def _report(pod: Pod) -> BuildReport | None:
    try:
        return None if pod.deleting else wire.decode(BuildReport, pod.last_words)
    except ValueError:
        return None


def _settle(experiment: Experiment, image: str, report: BuildReport) -> None:
    del experiment.builds[image]
    if "image" in report:
        experiment.images[image] = report["image"]
    else:
        experiment.build_errors[image] = report["error"]
    experiment.backlog.extend(experiment.awaiting_image.pop(image, []))


def _pod_name(image: str) -> str:
    return BUILD_POD_PREFIX + image.removeprefix(BUILT_IMAGE_PREFIX)
