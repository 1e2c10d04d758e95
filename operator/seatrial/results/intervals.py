"""95% intervals for a mean of rewards that come in clusters, one for each task."""

import math
import sys
from collections.abc import Collection, Iterable, Sequence

from seatrial.api.status import Interval

_Z = 1.959963984540054


def finite(value: float) -> float:
    """Sums and differences of huge rewards overflow, and JSON has no infinity."""
    return max(-sys.float_info.max, min(value, sys.float_info.max))


def total(values: Collection[float]) -> float:
    try:
        return math.fsum(values)
    except OverflowError:
        shrink = 2.0 ** len(values).bit_length()
        return finite(math.fsum(value / shrink for value in values) * shrink)


def mean(values: Collection[float]) -> float:
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return finite(sum(value / len(values) for value in values))


def reward_scale(values: Iterable[float]) -> tuple[float, float]:
    """Rewards are taken to run from 0 to 1, unless some were seen outside that."""
    seen = [0.0, 1.0, *values]
    return min(seen), max(seen)


def mean_range(mean_all: float, share_left_out: float, scale: tuple[float, float]) -> Interval:
    """`mean_all` counts as 0 the trials that are left out. Here they take either end of the scale."""
    low, high = (finite(mean_all + share_left_out * end) for end in scale)
    return Interval(low=low, high=high)


def mean_interval(tasks: Collection[Sequence[float]], scale: tuple[float, float]) -> Interval:
    """Covers the mean over tasks like these. A lone task says nothing of others, so then it covers that task's own."""
    low, high = scale
    half_width = high / 2 - low / 2
    if len(tasks) == 1:
        tasks = [[value] for task in tasks for value in task]
    count = sum(map(len, tasks))
    shares = [(mean(task) / 2 - low / 2) / half_width for task in tasks]
    ends = _wilson(shares, [len(task) / count for task in tasks])
    bottom, top = (float(f"{finite(low * (1 - end) + high * end):.6g}") for end in ends)
    centre = mean([value for task in tasks for value in task])
    return Interval(low=min(bottom, centre), high=max(top, centre))


def _wilson(shares: Sequence[float], weights: Sequence[float]) -> tuple[float, float]:
    """Wilson's interval, on as many yes-or-no observations as the tasks amount to."""
    centre = min(1.0, max(0.0, sum(share * weight for share, weight in zip(shares, weights, strict=True))))
    tasks = 1 / sum(weight**2 for weight in weights)
    # One imagined task at each end of the scale keeps a few tasks that happen to agree from looking like certainty.
    padded = (centre * tasks + 1) / (tasks + 2)
    squares = sum((weight * tasks * (share - padded)) ** 2 for share, weight in zip(shares, weights, strict=True))
    spread = (squares + padded**2 + (1 - padded) ** 2) / (tasks + 1)
    effective_n = tasks / min(1.0, spread / (padded * (1 - padded)))
    shrinkage = _Z**2 / effective_n
    middle = (centre + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * centre * (1 - centre) + shrinkage**2 / 4) / (1 + shrinkage)
    return (max(0.0, middle - half_width) if centre > 0 else 0.0), (
        min(1.0, middle + half_width) if centre < 1 else 1.0
    )
