"""Trials' output: from the runner's log while a pod exists, and from the store once it is gone."""

import codecs
import json
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import click

from seatrial.cli import follow
from seatrial.cli.options import live_job
from seatrial.cli.selection import is_of, matches, no_such_trial
from seatrial.client.cluster_source import ClusterSource, trial_record
from seatrial.kube.blocking import BlockingApi
from seatrial.kube.errors import ClusterError
from seatrial.kube.resources import PODS, TRIALS, Manifest
from seatrial.protocol import names
from seatrial.results.records import JobRecord, TrialRecord
from seatrial.results.text import one_line, terminal_output

Result = TypeVar("Result")

# Each takes a connection to the API server. Further trials are printed from the store when they end.
_MOST_STREAMS = 50
_LONGEST_LINE = 1 << 20
_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")


class Printer:
    def __init__(self, kube: BlockingApi, source: ClusterSource, job: JobRecord, as_json: bool) -> None:
        self._kube, self._source, self._job, self._as_json = kube, source, job, as_json
        self._labelled = True
        self._lock = threading.Lock()

    def print_so_far(self, pattern: str) -> None:
        trials = [trial for trial in self._source.trials(self._job) if matches(trial, pattern)]
        if not trials:
            raise no_such_trial(self._job, pattern)
        self._labelled = len(trials) > 1
        for trial in trials:
            if trial.finished or (trial.pod and not self.print_pod(trial, trial.pod, follow=False)):
                self.print_stored(trial, "agent", "verifier")
                self.print_ending(trial)

    def follow(self, pattern: str) -> None:
        wanted = None
        if pattern != "*" and self._job.counts.total:
            wanted = {trial.name for trial in self._source.trials(self._job) if matches(trial, pattern)}
            if not wanted:
                raise no_such_trial(self._job, pattern)
        self._labelled = len(wanted) > 1 if wanted else self._job.counts.total != 1
        if not _Following(self, self._kube, self._job, pattern).until_ended(wanted):
            raise no_such_trial(self._source.job(self._job.name), pattern)

    def print_pod(self, trial: TrialRecord, pod: str, follow: bool) -> bool:
        """False if the log could not be read to its end."""
        try:
            self._print(trial, self._kube.log(pod, names.RUNNER_CONTAINER, follow))
        except ClusterError as error:
            if error.status in (401, 403):
                raise
            return False
        return True

    def print_stored(self, trial: TrialRecord, *parts: str) -> bool:
        """False if there was nothing."""
        files, directory, printed = self._source.files, f"{self._job.path}/{trial.name}", False
        for step in [f"steps/{step.name}/" for step in trial.steps if step.name] or [""]:
            for part in parts:
                with suppress(FileNotFoundError):
                    for entry in files.list(f"{directory}/{step}{part}"):
                        if entry.size and _is_output(part, entry.name):
                            self._line(trial, f"--- {step}{part}/{entry.name}", bold=True)
                            self._print(trial, files.stream(f"{directory}/{step}{part}/{entry.name}"))
                            printed = True
        return printed

    def print_ending(self, trial: TrialRecord) -> None:
        if trial.finished:
            words = [f"{key} = {value:g}" for key, value in (trial.rewards or {}).items()]
            words += [f"{trial.error.type}: {trial.error.message}"] if trial.error else []
            self._line(trial, one_line(f"--- {trial.phase}{': ' if words else ''}{', '.join(words)}"), bold=True)

    def _print(self, trial: TrialRecord, chunks: Iterable[bytes]) -> None:
        held = ""
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            held += text
            end = len(held) if len(held) > _LONGEST_LINE else held.rfind("\n") + 1
            if end:
                self._line(trial, held[:end])
                held = held[end:]
        if held:
            self._line(trial, held)

    def _line(self, trial: TrialRecord, text: str, bold: bool = False) -> None:
        lines = terminal_output(text).removesuffix("\n").split("\n")
        if self._as_json:
            lines = [json.dumps({"trial": trial.name, "line": line}) for line in lines]
        else:
            colour = _COLOURS[sum(trial.name.encode()) % len(_COLOURS)]
            label = click.style(f"{one_line(trial.name)} | ", fg=colour) if self._labelled else ""
            lines = [label + (click.style(line, bold=True) if bold else line) for line in lines]
        with self._lock:
            click.echo("\n".join(lines))


def _is_output(part: str, name: str) -> bool:
    return name == "test-stdout.txt" if part == "verifier" else name.endswith(".txt") and name != "exit-code.txt"


class _Following:
    """Streams each pod's log as it starts. When a trial ends, what no stream showed is taken from the store."""

    def __init__(self, printer: Printer, kube: BlockingApi, job: JobRecord, pattern: str) -> None:
        self._printer, self._kube, self._job, self._pattern = printer, kube, job, pattern
        self._selector = f"{names.JOB_LABEL}={job.name}"
        self._trials: dict[str, TrialRecord] = {}
        self._ended: set[str] = set()
        self._agent_printed: set[str] = set()
        self._started_pods: dict[str, dict[str, str]] = defaultdict(dict)  # by Trial: each pod's role
        self._streams: dict[str, dict[str, Future[bool]]] = defaultdict(dict)

    def until_ended(self, wanted: set[str] | None) -> bool:
        """False if no trial matched."""
        jobs = (("JOB", job) for job in follow.changes(self._kube, live_job(self._kube, self._job.name)))
        trials = (("TRIAL", trial) for _, trial in self._kube.watch(TRIALS, labelSelector=self._selector))
        pods = (
            ("POD", pod) for event, pod in self._kube.watch(PODS, labelSelector=self._selector) if event != "DELETED"
        )
        for kind, item in _merged(jobs, trials, pods):
            if kind == "TRIAL":
                self._see_trial(item)
            elif kind == "POD":
                self._see_pod(item)
            elif follow.has_ended(item):
                for trial in self._kube.items(TRIALS, labelSelector=self._selector):
                    self._see_trial(trial)
                break
            if wanted and wanted <= self._ended:
                break
        return bool(self._trials)

    def _see_trial(self, item: Manifest) -> None:
        name, trial = item["metadata"]["name"], trial_record(item)
        if not is_of(item, self._job) or not matches(trial, self._pattern) or trial.name in self._ended:
            return
        self._trials[name] = trial
        if trial.finished:
            self._finish(name, trial)
        else:
            self._start_streams(name)

    def _see_pod(self, pod: Manifest) -> None:
        labels = pod["metadata"]["labels"]
        runners = (
            each for each in pod["status"].get("containerStatuses", []) if each["name"] == names.RUNNER_CONTAINER
        )
        if labels.get(names.ROLE_LABEL) in ("agent", "verifier") and any("containerID" in each for each in runners):
            self._started_pods[labels[names.TRIAL_LABEL]][pod["metadata"]["name"]] = labels[names.ROLE_LABEL]
            self._start_streams(labels[names.TRIAL_LABEL])

    def _start_streams(self, name: str) -> None:
        trial = self._trials.get(name)
        if trial and not trial.finished:
            roles = set(self._started_pods[name].values())
            unseen = roles == {"verifier"} and not self._streams[name] and name not in self._agent_printed
            if unseen and self._printer.print_stored(trial, "agent"):
                self._agent_printed.add(name)  # its pod had gone, and its output belongs before the verifier's
            for pod in self._started_pods[name].keys() - self._streams[name].keys():
                if sum(not each.done() for pods in self._streams.values() for each in pods.values()) < _MOST_STREAMS:
                    self._streams[name][pod] = _in_background(self._printer.print_pod, trial, pod, True)

    def _finish(self, name: str, trial: TrialRecord) -> None:
        roles = self._started_pods.pop(name, {})
        shown = [roles[pod] for pod, stream in self._streams.pop(name, {}).items() if stream.result()]
        separate = sum(step.mode == "separate" for step in trial.steps)
        missed_agent = "agent" not in shown and name not in self._agent_printed
        missed_verifier = shown.count("verifier") < separate or (missed_agent and separate < max(1, len(trial.steps)))
        self._printer.print_stored(trial, *["agent"] * missed_agent, *["verifier"] * missed_verifier)
        self._printer.print_ending(trial)
        self._ended.add(trial.name)


def _in_background(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Unlike an executor's, this thread does not hold up Ctrl-C."""
    future: Future[Result] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def _merged(*sources: Iterator[tuple[str, Manifest]]) -> Iterator[tuple[str, Manifest]]:
    """The sources end only by raising."""
    events: queue.SimpleQueue[tuple[str, Manifest] | Future[None]] = queue.SimpleQueue()

    def drain(source: Iterator[tuple[str, Manifest]]) -> None:
        for event in source:
            events.put(event)

    for source in sources:
        _in_background(drain, source).add_done_callback(events.put)
    while True:
        event = events.get()
        if isinstance(event, Future):
            event.result()
        else:
            yield event
