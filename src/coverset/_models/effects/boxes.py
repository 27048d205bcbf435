"""Find where a target jumps: the rows on one side of each of a few thresholds."""

from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from coverset._core.arrays import Bools, Floats
from coverset._models.effects.relevance import ridge

_MOST_SIDES = 3
_FOR_A_BOX, _FOR_A_SIDE = 14, 12  # noise variances that it must explain
_PRIOR_ROWS = 10  # added to the size of a box, so that a few outliers do not make one


class Side(NamedTuple):
    """The rows whose `feature` is above a `threshold`, or those whose feature is not."""

    feature: int
    threshold: float
    is_above: bool


Box: TypeAlias = tuple[Side, ...]


def inside(box: Box, features: Floats) -> Bools:
    """Which rows the box holds."""
    is_inside = np.ones(len(features), dtype=bool)
    for feature, threshold, is_above in box:
        is_inside &= (features[:, feature] > threshold) == is_above
    return is_inside


def find_boxes(features: Floats, targets: Floats, most: int) -> list[Box]:
    """At `most` so many boxes for each target, found greedily beside a linear model.

    A line takes up part of a jump, which lends its box a side too many. So each box comes with
    those that some of its sides make.
    """
    order = np.argsort(features.T, axis=1, kind="stable")
    ascending, n = np.take_along_axis(features.T, order, 1), len(features)
    is_gap = ascending[:, :-1] < ascending[:, 1:]

    def narrowed(box: Box, errors: Floats) -> tuple[float, Box]:
        """The box with the best side more, and the sum of squares that it then explains."""
        rows = inside(box, features)
        counts, sums = (np.cumsum(part[order], axis=1) for part in (rows * 1.0, rows * errors))
        # The totals at or below each threshold, and those above it.
        counts, sums = (np.stack([s[:, :-1], s[:, -1:] - s[:, :-1]]) for s in (counts, sums))
        gains = sums**2 / (counts * (1 - counts / n) + _PRIOR_ROWS) * is_gap
        is_above, k, place = map(int, np.unravel_index(gains.argmax(), gains.shape))
        side = Side(k, float(ascending[k, place : place + 2].mean()), bool(is_above))
        return float(gains.max()), (*box, side)

    def grown(first: Side, errors: Floats) -> tuple[float, Box]:
        """After each new side, the oldest is chosen afresh."""
        gain, box = narrowed((first,), errors)
        for _ in box:
            gain, box = narrowed(box[1:], errors)
        better, longer = narrowed(box, errors)
        is_worth_it = better > gain + _FOR_A_SIDE * errors.var()
        return narrowed(longer[1:], errors) if is_worth_it else (gain, box)

    found: list[Box] = []
    for target in targets.T:
        design = np.column_stack([np.ones(n), features])
        for _ in range(most):
            errors = target - design @ ridge(design, target, 1.0)
            (side,) = narrowed((), errors)[1]
            gain, box = max(grown(side._replace(is_above=way), errors) for way in (False, True))
            if gain <= _FOR_A_BOX * errors.var():
                break
            design = np.column_stack([design, inside(box, features)])
            found += [part for k in range(_MOST_SIDES) for part in combinations(sorted(box), k + 1)]
    return list(dict.fromkeys(found))
