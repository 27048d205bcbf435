"""The order statistics behind CV+, without a matrix of calibration rows by new rows.

For a new row x, calibration row i gives the bounds mu_k(x) - R_i and mu_k(x) + R_i, where R_i is
its score and mu_k the model trained without its fold. CV+ (Barber, Candes, Ramdas and Tibshirani
2021) takes the `depth`-th outermost on each side. Within a fold, the bounds are ordered as the
scores are, so this is a selection among K sorted lists.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset._core.arrays import Floats, Ints, blocks
from coverset._core.labels import rows_by_code
from coverset._scores.intervals import Forecast, IntervalScore

_CACHE_CELLS = 2**16


@dataclass
class FoldBounds:
    """The bounds that each calibration row's score gives around its own fold's forecast.

    Forecasts come as cells: cell `row * folds + fold` is that fold's forecast for that new row.
    """

    scores: list[IntervalScore]  # one for all the folds, or one for each
    thresholds: Floats  # fold after fold, ascending within a fold
    sizes: Ints

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.sizes)

    def outermost(self, forecast: Forecast, depth: int) -> tuple[Floats, Floats]:
        """For each new row, the `depth`-th lowest lower bound and highest upper bound."""
        folds = len(self.sizes)
        rows = len(forecast.pred) // folds
        # Both ways are exact. These are their rough costs, in nanoseconds.
        candidates = int(np.minimum(self.sizes, depth).sum())
        rounds = min(depth, folds * math.log2(max(2 * depth / folds, 2)))
        calls = len(self.scores) * (1 + rows * folds // _CACHE_CELLS)
        is_merged = rounds * (30_000 * calls + rows * (2 * folds + 10)) < 8 * rows * candidates
        select, width = (self._merge, folds) if is_merged else (self._partition, candidates)
        step = max(1, _CACHE_CELLS // width) * folds
        found = [select(forecast.take(cells), depth) for cells in blocks(rows * folds, step)]
        lower, upper = map(np.concatenate, zip(*found, strict=True))
        return lower, upper

    def _bounds(self, thresholds: Floats, forecast: Forecast, cells: Ints) -> tuple[Floats, Floats]:
        if len(self.scores) == 1:
            return self.scores[0].bounds(thresholds, forecast.take(cells))
        lower, upper = np.empty((2, len(cells)))
        by_fold = rows_by_code(cells % len(self.sizes), len(self.sizes))
        for score, own in zip(self.scores, by_fold, strict=True):
            lower[own], upper[own] = score.bounds(thresholds[own], forecast.take(cells[own]))
        return lower, upper

    def _partition(self, forecast: Forecast, depth: int) -> tuple[Floats, Floats]:
        """List every bound that is among its own fold's `depth` outermost, and select."""
        folds = len(self.sizes)
        rows = len(forecast.pred) // folds
        if folds == len(self.thresholds) and len(self.scores) == 1:  # one score a cell
            lower, upper = self.scores[0].bounds(np.tile(self.thresholds, rows), forecast)
            width = folds
        else:
            counts = np.minimum(self.sizes, depth)
            fold = np.repeat(np.arange(folds), counts)
            places = np.arange(len(fold)) + (self._ends - np.cumsum(counts))[fold]
            cells = (np.arange(rows)[:, None] * folds + fold).ravel()
            lower, upper = self._bounds(np.tile(self.thresholds[places], rows), forecast, cells)
            width = len(fold)
        return _selected(lower, width, depth - 1), _selected(upper, width, width - depth)

    def _merge(self, forecast: Forecast, depth: int) -> tuple[Floats, Floats]:
        return self._merge_side(forecast, depth, 0), -self._merge_side(forecast, depth, 1)

    def _merge_side(self, forecast: Forecast, depth: int, side: int) -> Floats:
        """The `depth`-th least lower bound (side 0) or negated upper bound (side 1).

        Look `stride` bounds ahead in each list. At most `folds * (stride - 1)` bounds precede the
        least one seen, so while the answer lies deeper than that, its whole stride can be passed.
        With the stride halving, that takes about `folds * log2(depth / folds)` rounds, each over
        all the new rows at once.
        """
        folds = len(self.sizes)
        rows = len(forecast.pred) // folds
        # Lists are laid out fold by fold, as a minimum down columns is the fast kind.
        each_row = np.arange(rows)
        numbers = np.arange(folds, dtype=np.min_scalar_type(folds))[:, None]
        cells = ((first_cells := each_row * folds) + numbers).ravel()
        ends = np.repeat(self._ends, rows)  # each list is read from its end down to its start
        starts, shortest = self._ends - self.sizes, int(self.sizes.min())

        def look(fold: Ints, cells: Ints, places: Ints) -> Floats:
            bounds = self._bounds(self.thresholds.take(places, mode="clip"), forecast, cells)[side]
            bounds = -bounds if side else bounds
            if depth - remaining + 2 * stride <= shortest:  # no list can have run out
                return bounds
            return np.where(places < starts.take(fold), np.inf, bounds)

        remaining, every_fold = depth, np.repeat(np.arange(folds), rows)
        while True:
            stride = max(1, remaining // (2 * folds))
            ahead = np.require(look(every_fold, cells, ends - stride), np.float64, "W")
            table = ahead.reshape(folds, rows)
            while remaining > folds * (stride - 1) + 1:
                is_least = (table == table.min(axis=0)).view(np.uint8)
                fold = (is_least * numbers).max(axis=0).astype(np.intp)
                least = fold * rows + each_row
                ends[least] = moved = ends.take(least) - stride
                ahead[least] = look(fold, first_cells + fold, moved - stride)
                remaining -= stride
            if stride == 1:
                return np.asarray(table.min(axis=0))


def _selected(bounds: Floats, width: int, place: int) -> Floats:
    """The bound at that place in the order of each run of `width`. It reorders a fresh array."""
    table = np.require(bounds, requirements=["O", "W"]).reshape(-1, width)
    table.partition(place)
    return table[:, place].copy()
