"""How good intervals and sets are, each as one number."""

import numpy as np

from coverset._core.arrays import Array, Floats, to_numpy
from coverset._core.checks import as_vector
from coverset._core.errors import InputError
from coverset._core.ranks import read_rate
from coverset._core.types import ArrayLike
from coverset._results.intervals import Intervals
from coverset._results.result import Result
from coverset._results.sets import Sets


def _mean(values: Array) -> float:
    if values.shape[0] == 0:
        raise InputError("result", "has no rows to measure.")
    return float(to_numpy(values).mean())


def _require_result_first(result: object) -> None:
    if not isinstance(result, Result):
        raise TypeError(
            f"The first argument must be one result of `predict`, not a {type(result).__name__}. "
            "The truths come second."
        )


def coverage(result: Result, y: ArrayLike) -> float:
    """The share of rows whose interval or set holds the truth, or that keep another promise.

    Where each of several outputs has a promise of its own, it is their mean coverage.
    """
    _require_result_first(result)
    is_whole = "each-output" not in result.guarantee.clauses
    if is_whole and hasattr(result, "contains") and result.guarantee.coverage is not None:
        share = _mean(result.contains(y))  # it refuses a missing truth, which `losses` leaves out
        if not share:
            result.losses(y)  # it refuses labels that are all spelled otherwise
        return share
    losses = result.losses(y)
    return _mean(1 - losses[~np.isnan(losses)])


def mean_width(intervals: Intervals) -> float:
    """The mean length. An empty interval counts 0, and one unbounded interval makes it infinite."""
    return _mean(intervals.width)


def mean_size(sets: Sets) -> float:
    """The mean number of labels in a set."""
    return _mean(sets.size)


def empty_share(result: Intervals | Sets) -> float:
    """The share of intervals or sets that hold nothing."""
    return _mean(result.empty if isinstance(result, Intervals) else result.size == 0)


def singleton_share(sets: Sets) -> float:
    """The share of sets that hold exactly one label."""
    return _mean(sets.size == 1)


def interval_score(intervals: Intervals, y: ArrayLike, *, alpha: float | None = None) -> float:
    """Mean of the width plus 2 / alpha times the miss (Gneiting and Raftery 2007). Lower is better.

    `alpha` defaults to the intervals' own. An empty interval is scored as its point prediction, and
    as infinite if there is none.
    """
    _require_result_first(intervals)
    intervals._require_paired("y", y)
    rate = float(read_rate("alpha", intervals.guarantee.alpha if alpha is None else alpha))
    return _mean(interval_scores(intervals, to_numpy(as_vector("y", y)), rate))


def interval_scores(intervals: Intervals, truth: Floats, alpha: float) -> Floats:
    """The interval score of each row."""
    point = np.inf if intervals.prediction is None else to_numpy(intervals.prediction)
    outside = np.maximum(to_numpy(intervals.lower) - truth, truth - to_numpy(intervals.upper))
    miss = np.where(np.isnan(outside), abs(truth - point), np.maximum(outside, 0))
    return np.asarray(to_numpy(intervals.width) + 2 / alpha * miss)
