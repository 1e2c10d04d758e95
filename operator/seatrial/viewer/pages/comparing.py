"""Side by side: two jobs or rows, and two trials' artifacts."""

from collections import Counter
from dataclasses import dataclass

from seatrial.results.compare import CompareError, compare, select
from seatrial.results.keys import reward_for
from seatrial.results.records import TrialRecord, row_label, scores
from seatrial.viewer import differences
from seatrial.viewer.analysis import JobAnalysis, Scale, reward_choices
from seatrial.viewer.request import PageRequest


@dataclass(frozen=True, slots=True)
class ComparedTrials:
    analysis: JobAnalysis
    row: str  # empty if the job has no trials
    trials: list[TrialRecord]


def jobs(request: PageRequest) -> str:
    ticked = request.every("job")
    # The list of jobs is newest first, and the earlier job is the one to compare against.
    first = request.query.get("a") or (ticked[-1] if ticked else None)
    second = request.query.get("b") or (ticked[0] if ticked else first)
    known = request.cache.jobs.soon() or request.cache.source.live_jobs()
    if not first or not second:
        return request.render("compare", known=known)
    analyses = request.analysis(first), request.analysis(second)
    one_job = analyses[0].job.id == analyses[1].job.id
    before = _side(analyses[0], request.query.get("row_a"))
    after = _side(analyses[1], request.query.get("row_b"), like=None if one_job else before.row, default=int(one_job))
    keys = [key for key in reward_choices(analyses[0].job) if key in reward_choices(analyses[1].job)]
    key = request.reward_key(keys) if keys else None
    request.query |= {"a": first, "b": second, "job": ""}
    values = {"known": known, "sides": (before, after), "keys": keys}
    try:
        result = compare(scores(before.trials), scores(after.trials), key)
    except CompareError as error:
        return request.render("compare", problem=str(error), **values)
    scales = [Scale.of(analysis.job, result.reward) for analysis in analyses]
    return request.render(
        "compare",
        result=result,
        tasks=request.paged(result.flipped if request.query.get("only") == "flipped" else result.tasks, 100),
        scale=Scale(min(scale.low for scale in scales), max(scale.high for scale in scales)),
        examples=lambda task: _examples(before, after, task, result.reward),
        **values,
    )


def _side(analysis: JobAnalysis, row: str | None, like: str | None = None, default: int = 0) -> ComparedTrials:
    """Rows are never pooled. A row that the job lacks was chosen for another job, before the form was changed."""
    labels = [row_label(key) for key, trials in analysis.by_row.items() if trials]
    if not labels:
        return ComparedTrials(analysis, "", [])
    chosen = next((label for label in (row, like) if label and label in labels), labels[min(default, len(labels) - 1)])
    return ComparedTrials(analysis, chosen, select(analysis.trials, chosen))


def _examples(
    before: ComparedTrials, after: ComparedTrials, task: str, key: str
) -> tuple[TrialRecord, TrialRecord] | None:
    """One graded attempt from each side: the two whose rewards lie furthest apart."""

    def reward(trial: TrialRecord) -> float:
        return reward_for(trial, key) or 0.0

    old, new = (
        [
            trial
            for trial in side.analysis.by_task.get(task, ())
            if reward_for(trial, key) is not None and side.row == row_label(trial.row)
        ]
        for side in (before, after)
    )
    if not old or not new:
        return None
    extremes = (min(old, key=reward), max(new, key=reward)), (max(old, key=reward), min(new, key=reward))
    return max(extremes, key=lambda pair: abs(reward(pair[0]) - reward(pair[1])))


def artifacts(request: PageRequest) -> str:
    query = request.query
    ticked = request.every("trial")
    if len(ticked) == 2:
        query |= {"a": ticked[0], "b": ticked[1], "trial": ""}
    if not {"job", "a", "b"} <= query.keys():
        raise ValueError("Choose exactly two trials to compare.")
    before, after = request.trial(query["job"], query["a"]), request.trial(query.get("job_b", query["job"]), query["b"])
    pair = differences.TrialPair(request.files, before, after)
    found = pair.differences(query.get("path"))
    page = request.paged([difference for difference in found if difference.state != "same"], 10)
    return request.render(
        "diff",
        sides=(before, after),
        states=Counter(difference.state for difference in found),
        page=page,
        shown=[(each, None if each.state == "not compared" else pair.rows(each)) for each in page.items],
        max_lines=differences.MAX_LINES_SHOWN,
    )
