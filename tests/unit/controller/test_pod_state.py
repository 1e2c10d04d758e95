import pytest

from seatrial.controller.pod_state import read_pod

DISRUPTED = {"type": "DisruptionTarget", "status": "True"}


def read(metadata=None, **status):
    return read_pod(
        {
            "metadata": {
                "namespace": "n",
                "name": "p",
                "uid": "u",
                "creationTimestamp": "2026-01-01T00:00:00Z",
                **(metadata or {}),
            },
            "status": status,
        }
    )


def container(name, **state):
    return {"containerStatuses": [{"name": name, "state": state}]}


@pytest.mark.parametrize(
    ("status", "fault"),
    [
        ({"phase": "Running"}, None),
        (
            {"reason": "Evicted", "message": 'Usage of EmptyDir volume "logs" exceeds the limit "1Mi".'},
            "DiskLimitExceededError",
        ),
        (
            {"reason": "Evicted", "message": "Container task exceeded its local ephemeral storage limit"},
            "DiskLimitExceededError",
        ),
        ({"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."}, "PodEvictedError"),
        ({"phase": "Failed", "reason": "DeadlineExceeded"}, "TrialTimeoutError"),
        ({"phase": "Failed", "reason": "OutOfcpu"}, "PodLostError"),
        ({"phase": "Failed", "conditions": [DISRUPTED | {"reason": "PreemptionByScheduler"}]}, "PodEvictedError"),
        ({"phase": "Failed", "conditions": [DISRUPTED | {"reason": "DeletionByPodGC"}]}, "PodLostError"),
        ({"phase": "Running", "conditions": [DISRUPTED | {"reason": "EvictionByEvictionAPI"}]}, None),
        (container("runner", terminated={"exitCode": 137, "reason": "OOMKilled"}), "RunnerCrashedError"),
        (container("runner", terminated={"exitCode": 143, "reason": "Error"}), None),
        (container("runner", terminated={"exitCode": 143}) | {"phase": "Failed"}, "RunnerCrashedError"),
        (container("task", terminated={"exitCode": 137, "reason": "OOMKilled"}), None),
        (container("task", terminated={"exitCode": 128, "reason": "StartError"}), "EnvironmentStartError"),
        (container("task", waiting={"reason": "InvalidImageName"}), "ImagePullError"),
        (container("task", waiting={"reason": "ImagePullBackOff"}), None),
    ],
)
def test_faults_get_their_names(status, fault):
    found = read(**status).fault
    assert (found and found.type) == fault


def test_only_our_container_has_final_report():
    assert read(**container("task", terminated={"exitCode": 0, "message": "{}"})).termination_message == ""
    assert read(**container("runner", terminated={"exitCode": 0, "message": "{}"})).termination_message == "{}"


def test_a_pod_that_is_being_deleted_is_lost():
    assert read({"deletionTimestamp": "2027-01-01T00:00:00Z"}, phase="Running").fault.type == "PodLostError"
