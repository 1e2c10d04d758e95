"""What a released commit stored opens whole with no cluster. Only the command line and the CRDs are used."""

import html
import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support import released
from tests.support.cli import SEATRIAL
from tests.support.released import JOBS, corrected, differences, expected_output, export_differences

CRDS = Path(__file__).parents[2] / "crds"
ENV = os.environ | {"TZ": "UTC", "KUBECONFIG": os.devnull}
TYPES = {"object": dict, "array": list, "string": str, "integer": int, "number": int | float, "boolean": bool}
CONSTRAINTS = {
    "enum": lambda value, allowed: value in allowed,
    "pattern": lambda value, pattern: re.search(pattern, value),
    "required": lambda value, keys: value.keys() >= set(keys),
    "minimum": lambda value, least: value >= least,
    "maximum": lambda value, most: value <= most,
    **dict.fromkeys(("minLength", "minItems", "minProperties"), lambda value, least: len(value) >= least),
    **dict.fromkeys(("maxLength", "maxItems", "maxProperties"), lambda value, most: len(value) <= most),
}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """The two jobs directories."""
    store, pulled = (released.unpack(name, tmp_path_factory.mktemp(name)) for name in ("store", "pulled"))
    return {"store": store / "jobs", "pulled": pulled}


def export(directory, export_format):
    done = subprocess.run([SEATRIAL, "export", directory, "-f", export_format], env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("source", ["store", "pulled"])
def test_a_jobs_directory_gives_every_value(directories, source, job):
    (directory,) = directories[source].glob(f"{job}*")
    found = export_differences("json", expected_output(source, f"{job}.json"), export(directory, "json"))
    assert found == corrected(job)


@pytest.mark.parametrize("job", ["mixed", "model"])
@pytest.mark.parametrize("export_format", ["csv", "junit", "markdown"])
def test_the_other_formats_give_every_value(directories, job, export_format):
    expected = expected_output("pulled", f"{job}.{export_format}")
    found = export_differences(export_format, expected, export(directories["pulled"] / job, export_format))
    assert found == corrected(job, export_format)


@pytest.mark.parametrize("source", ["store", "pulled"])
def test_the_viewer_shows_every_trial(directories, source):
    with subprocess.Popen([SEATRIAL, "view", directories[source]], env=ENV, stdout=subprocess.PIPE, text=True) as view:
        try:
            address = view.stdout.readline().strip()

            def page(path):
                with urllib.request.urlopen(address + path) as answer:
                    return html.unescape(answer.read().decode())

            for job in (json.loads(expected_output(source, f"{name}.json")) for name in JOBS):
                assert job["name"] in page(f"jobs/{job['id']}")
                for trial in job["trials"]:
                    shown = page(f"jobs/{job['id']}/trials/{trial['name']}")
                    errors = [trial["error"], *(retry["error"] for retry in trial["retries"])]
                    steps = [step["name"] for step in trial["steps"] if step["name"]]
                    wanted = [trial["task"], *steps, *(error["type"] for error in errors if error)]
                    assert [text for text in wanted if text not in shown] == [], trial["name"]
                    if job["name"].startswith("model"):
                        assert "touch /tmp/solved" in page(f"jobs/{job['id']}/trials/{trial['name']}/trajectory")
        finally:
            view.terminate()


def schema_faults(value, schema, path=""):
    """What the API server would prune or refuse. Its CEL rules are left to the cluster test."""
    if "type" in schema and not isinstance(value, TYPES[schema["type"]]):
        yield f"{path} is no {schema['type']}"
        return
    for name, holds in CONSTRAINTS.items():
        if name in schema and not holds(value, schema[name]):
            yield f"{path} breaks {name}"
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from schema_faults(item, schema["items"], f"{path}/{index}")
    elif isinstance(value, dict):
        for key, item in value.items():
            if inner := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield from schema_faults(item, inner, f"{path}/{key}")
            elif not schema.get("x-kubernetes-preserve-unknown-fields"):
                yield f"{path}/{key} would be pruned"


@pytest.fixture(scope="module")
def schemas():
    definitions = (yaml.safe_load(path.read_text())["spec"] for path in CRDS.glob("*.yaml"))
    return {
        (f"{spec['group']}/{version['name']}", spec["names"]["kind"]): version["schema"]["openAPIV3Schema"]
        for spec in definitions
        for version in spec["versions"]
        if version["served"]
    }


def resource_faults(resource, schemas):
    content = {part: resource[part] for part in ("spec", "status")}
    schema = schemas[resource["apiVersion"], resource["kind"]]
    return list(schema_faults(content, schema, resource["metadata"]["name"]))


@pytest.mark.parametrize("read", [released.saved_resources, released.saved_reports])
def test_every_resource_fits_the_crds(schemas, read):
    snapshot = read()
    assert snapshot.jobs and snapshot.trials
    resources = [*snapshot.jobs.values(), *snapshot.trials.values()]
    assert [fault for resource in resources for fault in resource_faults(resource, schemas)] == []


def test_a_resource_that_does_not_fit_is_noticed(schemas):
    job = released.saved_resources().jobs["gated"]
    job["spec"] |= {"attempts": 0, "suspend": "no"}
    job["status"]["results"][0]["unknown"] = 1
    assert resource_faults(job, schemas) == [
        "gated/spec/attempts breaks minimum",
        "gated/spec/suspend is no boolean",
        "gated/status/results/0/unknown would be pruned",
    ]


def test_the_saved_reports_cover_every_last_stage():
    messages = released.saved_reports().termination_messages().values()
    assert {json.loads(message)["stage"] for message in messages} == {"done", "handed-over", "graded"}


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"added": 1, "error": {"type": "A", "blame": "task"}}, []),
        ({"error": {}}, ["/error/type is missing"]),
        ({"error": None}, ["/error was {'type': 'A'} and is None"]),
        ({"rewards": {"reward": 0}}, ["/rewards/reward was 1 and is 0"]),
        ({"rewards": {"reward": 1, "style": 0}}, ["/rewards/style is new"]),
        ({"steps": []}, ["/steps was ['one'] and is []"]),
    ],
)
def test_the_comparison_allows_only_new_fields(change, found):
    stored = {"error": {"type": "A"}, "rewards": {"reward": 1}, "steps": ["one"]}
    assert differences(stored, stored | change) == found
