"""Venn-Abers pairs (Vovk and Petej 2014) for every possible new row, from one isotonic fit.

The upper probability is the isotonic fit at a new row that is added as a hit. Draw the running
count of hits against the running count of rows. Adding that row moves the points to its left by
(-1, -1), and its fit is the steepest of the tangents from those points to the lower hull on their
right. So one tangent a point and a running maximum give the whole step function. Only points near
the hull can matter, and they are few.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, count_below, distinct, row_sums
from coverset._storage.saveable import Saveable
from coverset._tasks.probabilities.curves import hull_corners, require_curve, tally

# An eighth apart in log-odds around even chances, and ever wider to the ends of the floats.
_EDGES = distinct(np.r_[0, 1 / (1 + np.exp(-2 * np.sinh(np.arange(-104, 60) / 16))), 1])


@dataclass(eq=False)
class VennAbersCurve(Saveable, tag="VennAbersCurve"):
    """The two step functions of one class. Each knot is where their next values start."""

    knots: Floats
    lower: Floats
    upper: Floats

    def __post_init__(self) -> None:
        require_curve(self.knots, self.lower, 1)
        require_curve(self.knots, self.upper, 1)

    @classmethod
    def fit(cls, chances: Floats, hits: Bools) -> Self:
        distinct, rows, total = tally(chances, hits)
        corners, last = hull_corners(rows, total), len(distinct)
        upper_from, upper = _upper_steps(rows, total, corners)
        # The lower probability is one less the upper one of the misses, read from the right.
        misses = rows - total
        mirrored = (rows[-1] - rows[::-1], misses[-1] - misses[::-1], last - corners[::-1])
        lower_from, of_misses = _upper_steps(*mirrored)
        # A new row that ties with a calibration row is beyond it for neither bound.
        upper_knots = np.nextafter(distinct[upper_from[1:] - 1], np.inf)
        lower_knots = distinct[last - lower_from[:0:-1]]
        knots = np.union1d(lower_knots, upper_knots)
        starts = np.append(-np.inf, knots)
        return cls(
            knots,
            1 - of_misses[::-1][np.searchsorted(lower_knots, starts, "right")],
            upper[np.searchsorted(upper_knots, starts, "right")],
        )

    @classmethod
    def fit_in_bins(cls, chances: Floats, hits: Bools) -> Self:
        """The curve of chances that are rounded down to fixed edges, which keeps the promise.

        It has at most 163 knots, where the exact curve of a rare class has one for most rows.
        """
        binned = _EDGES[count_below(_EDGES, chances, "right") - 1]
        lower, upper = cls.fit(binned, hits)(_EDGES)
        is_step = np.append(True, (np.diff(lower) != 0) | (np.diff(upper) != 0))
        return cls(_EDGES[is_step][1:], lower[is_step], upper[is_step])

    def __call__(self, chances: Floats) -> tuple[Floats, Floats]:
        step = count_below(self.knots, chances, "right")
        return self.lower.take(step), self.upper.take(step)


def merge_pairs(lower: Floats, upper: Floats) -> Floats:
    """One probability for each class's pair, in rows that sum to 1."""
    classes = lower.shape[1]
    if classes == 2:  # the least regret in log loss, whichever bound was the right one
        merged = upper
    else:
        # Only the true class's upper bound is the right one, so leaning on all of them would feed
        # the many unlikely classes. Each goes as far up its gap as makes the row sum to 1.
        gaps = upper - lower
        merged = lower + gaps * ((1 - row_sums(lower)) / row_sums(gaps)).clip(1 / classes, 1)
    return np.asarray(merged / row_sums(merged))


def _upper_steps(rows: Ints, hits: Ints, corners: Ints) -> tuple[Ints, Floats]:
    """The points of a tally at which the upper probability rises, and its value from each on."""
    hull_x, hull_y = rows[corners], hits[corners]
    points = np.flatnonzero(hits - 1 <= np.interp(rows - 1, hull_x, hull_y) + 1e-6)
    x, y = rows[points] - 1, hits[points] - 1
    # Bisect for the corner that each tangent touches: the first whose next edge is as steep.
    run, rise = np.append(np.diff(hull_x), 0), np.append(np.diff(hull_y), 1)
    low, high = np.searchsorted(corners, points), np.full(len(points), len(corners) - 1)
    while (low < high).any():
        middle = (low + high) // 2
        is_enough = rise[middle] * (hull_x[middle] - x) >= (hull_y[middle] - y) * run[middle]
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    steepest = np.maximum.accumulate((hull_y[low] - y) / (hull_x[low] - x))
    rises = np.diff(steepest, prepend=-1.0) > 0
    return points[rises], steepest[rises]
