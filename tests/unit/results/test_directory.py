import pytest

from seatrial.client.sources import DirectorySource
from seatrial.results.records import NotFound
from tests.support.jobs import result, write, write_job, write_trial


def read(root, name="job"):
    source = DirectorySource(root)
    job = source.job(name)
    return job, {trial.name: trial for trial in source.trials(job)}


def indexed(directory, **fields):
    return {"directory": directory, "task": "x", "agent": "mine", "variant": "terse", "attempt": 1, **fields}


def means(job):
    return [(row.mean, row.scored) for row in job.rows if row.mean is not None]


def test_a_trial_of_harbors(tmp_path):
    write_job(tmp_path / "job", [result("x", 0.5, agent="codex", model="openai/gpt", cost=0.25)] * 2)
    job, trials = read(tmp_path)
    assert (job.phase, job.datasets, means(job), job.usage.cost_usd) == ("Completed", ["suite"], [(0.5, 2)], 0.5)
    assert (trials["t1"].row, trials["t1"].attempt) == (("codex", "openai/gpt", None), 2)
    assert trials["t1"].seconds["agent_execution"] == 30


def test_a_running_job_is_read_again_as_it_goes(tmp_path):
    job = write_job(tmp_path / "job", [result("x")], total=3)
    write(job, {"t1/config.json": {"task": {"path": "/tasks/y"}}, "notes/readme.txt": "not a trial"})
    source = DirectorySource(tmp_path)
    counts = source.job("job").counts
    assert (source.job("job").phase, counts.scored, counts.running, counts.pending) == ("Running", 1, 1, 1)
    write_trial(job, "t1", result("y", 0))
    assert means(source.job("job")) == [(0.5, 2)]


def test_only_indexed_trials_count(tmp_path):
    job = write_job(tmp_path / "job", [result("x", 1), result("x", 0)], total=3)
    invalid = {"type": "InvalidTaskError", "message": "no tests"}
    write(job, {"trials.json": {"format": 1, "trials": [indexed("t0"), indexed("bad", error=invalid), indexed("t9")]}})
    job, trials = read(tmp_path)
    assert {name: trial.phase for name, trial in trials.items()} == {"t0": "Scored", "bad": "Errored", "t9": "Pending"}
    assert [(row.agent, row.variant, row.mean, row.mean_all) for row in job.rows] == [("mine", "terse", 1, 0.5)]


@pytest.mark.parametrize("content", ["", '{"task_name": "x"', "[]", b"\xff", result("x", {"reward": "high"})])
def test_a_broken_result_is_a_named_error_and_not_a_zero(tmp_path, content):
    write(write_job(tmp_path / "job", [result("x"), result("x")]), {"t1/result.json": content})
    job, trials = read(tmp_path)
    assert (means(job), job.counts.errored) == ([(1, 1)], 1)
    assert trials["t1"].error.type == "UnreadableResultError"
    assert "t1/result.json" in trials["t1"].error.message


@pytest.mark.parametrize(("index", "cause"), [("{", "cannot be read"), ({"format": 2, "trials": []}, "Upgrade")])
def test_a_broken_index_is_named_and_hides_no_other_job(tmp_path, index, cause):
    write_job(tmp_path / "good", [result("x")])
    write(write_job(tmp_path / "broken", [result("x")]), {"trials.json": index})
    good, broken = DirectorySource(tmp_path).jobs()
    assert (good.phase, broken.phase, means(broken)) == ("Completed", "Unreadable", [])
    assert cause in broken.message


def test_same_named_tasks_of_two_datasets_are_two_tasks(tmp_path):
    write_job(tmp_path / "job", [result("x", 1, dataset="one"), result("x", 0, dataset="two")] * 2)
    assert read(tmp_path)[0].rows[0].pass_at_k == {"2": 0.5}


def test_verification_off_is_not_an_error(tmp_path):
    write_job(tmp_path / "job", [result("x", None, config={"task": {"path": "x"}, "verifier": {"disable": True}})])
    job, _ = read(tmp_path)
    assert (job.counts.scored, job.counts.errored, means(job)) == (1, 0, [])


@pytest.mark.parametrize("name", ["../outside", "linked", "", "missing"])
def test_no_name_or_link_leads_outside(tmp_path, name):
    write_job(tmp_path / "outside", [result("x")])
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/linked").symlink_to(tmp_path / "outside")
    with pytest.raises(NotFound):
        read(tmp_path / "jobs", name)
