"""Answer a level that no stream steers by following a stricter one that is adapted."""

from dataclasses import replace

import numpy as np

from coverset._core.ranks import read_level
from coverset._guarantees.clauses import Clause, define
from coverset._guarantees.guarantee import Guarantee, compose
from coverset._results.intervals import Intervals
from coverset._results.result import Result
from coverset._results.sets import Sets

define(
    following=Clause(
        "No theorem",
        "approximate",
        scope=", with no finite-sample promise",
        premise="the errors at this level have changed as at the stricter level that is adapted",
    )
)


def following_guarantee(alpha: float) -> Guarantee:
    """What a level promises while it follows another."""
    return compose(["following"], read_level(alpha), None, {})


def following(
    own: Result, fitted: Result, adapted: Result, *, nonempty: bool, is_whole: bool
) -> Result:
    """An interval moves as its leader's did from `fitted` to `adapted`. A set is cut to it."""
    guarantee = following_guarantee(own.guarantee.alpha or 0.1)
    if isinstance(own, Sets) and isinstance(adapted, Sets):
        mask = own.mask & adapted.mask
        mask |= adapted.mask & ~mask.any(axis=1, keepdims=True) & nonempty
        return replace(own, mask=mask, guarantee=guarantee)
    assert isinstance(own, Intervals)
    assert isinstance(fitted, Intervals)
    assert isinstance(adapted, Intervals)
    ends, old, new = (np.array([one.lower, one.upper]) for one in (own, fitted, adapted))
    with np.errstate(all="ignore"):  # an open end has no place to follow
        growth = np.nan_to_num(adapted.width / fitted.width - 1, posinf=0, neginf=0)
        ends += np.nan_to_num(new - old + (ends - old) * growth, posinf=0, neginf=0)
    lower, upper = np.sort(ends.round() + 0.0 if is_whole else ends, axis=0).clip(*new)
    return replace(own, lower=lower, upper=upper, guarantee=guarantee)
