"""The order statistics behind CV+, without a matrix of calibration rows by new rows.

For a new row, each calibration row offers a lower and an upper bound: its own score, put on its
own fold's forecast. CV+ takes the `depth`-th outermost offer on each side. Within a fold, offers
are ordered as the scores are, so this is a selection among K sorted lists.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset.base.arrays import Floats, Ints
from coverset.base.labels import rows_by_code
from coverset.parts.scores.intervals import Forecast, IntervalScore

_CACHE_CELLS = 2**16


@dataclass
class Offers:
    """The bounds that the calibration rows offer.

    Forecasts come as cells: cell `row * folds + fold` is that fold's forecast for that new row.
    """

    scores: list[IntervalScore]  # one for all the folds, or one for each
    thresholds: Floats  # fold after fold, ascending within a fold
    sizes: Ints

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.sizes)

    def outermost(self, forecast: Forecast, depth: int) -> tuple[Floats, Floats]:
        """For each new row, the `depth`-th lowest lower offer and highest upper offer."""
        folds = len(self.sizes)
        rows = len(forecast.pred) // folds
        # Both ways are exact. These are their rough costs, in nanoseconds.
        candidates = int(np.minimum(self.sizes, depth).sum())
        rounds = min(depth, folds * math.log2(max(2 * depth / folds, 2)))
        is_merged = (
            rounds * (20_000 * len(self.scores) + rows * (folds + 30)) < rows * candidates * 8
        )
        select, width = (self._merge, folds) if is_merged else (self._partition, candidates)
        step = max(1, _CACHE_CELLS // width) * folds
        blocks = [
            select(forecast.take(slice(start, start + step)), depth)
            for start in range(0, max(rows, 1) * folds, step)
        ]
        lower, upper = map(np.concatenate, zip(*blocks, strict=True))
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
        """List every offer that is among its own fold's `depth` outermost, and select."""
        folds = len(self.sizes)
        rows = len(forecast.pred) // folds
        if folds == len(self.thresholds) and len(self.scores) == 1:  # one offer a cell
            lower, upper = self.scores[0].bounds(np.tile(self.thresholds, rows), forecast)
            width = folds
        else:
            counts = np.minimum(self.sizes, depth)
            fold = np.repeat(np.arange(folds), counts)
            places = np.arange(len(fold)) + (self._ends - np.cumsum(counts))[fold]
            cells = (np.arange(rows)[:, None] * folds + fold).ravel()
            lower, upper = self._bounds(np.tile(self.thresholds[places], rows), forecast, cells)
            width = len(fold)
        return (
            np.partition(lower.reshape(rows, width), depth - 1)[:, depth - 1].copy(),
            np.partition(upper.reshape(rows, width), width - depth)[:, width - depth].copy(),
        )

    def _merge(self, forecast: Forecast, depth: int) -> tuple[Floats, Floats]:
        return self._merge_side(forecast, depth, 0), -self._merge_side(forecast, depth, 1)

    def _merge_side(self, forecast: Forecast, depth: int, side: int) -> Floats:
        """The `depth`-th least lower offer (side 0) or negated upper offer (side 1).

        Look `stride` offers ahead in each list. At most `folds * (stride - 1)` offers precede the
        least one seen, so while the answer lies deeper than that, its whole stride can be passed.
        With the stride halving, that takes about `folds * log2(depth / folds)` rounds, each over
        all the new rows at once.
        """
        folds = len(self.sizes)
        rows = len(forecast.pred) // folds
        cells, first_cells = np.arange(rows * folds), np.arange(rows) * folds
        ends = np.tile(self._ends, rows)  # each list is read from its end down to its start
        starts = ends - np.tile(self.sizes, rows)

        def look(cells: Ints, places: Ints) -> Floats:
            offers = self._bounds(self.thresholds.take(places, mode="clip"), forecast, cells)[side]
            return np.where(places < starts[cells], np.inf, -offers if side else offers)

        remaining = depth
        while True:
            stride = max(1, remaining // (2 * folds))
            ahead = look(cells, ends - stride)
            while remaining > folds * (stride - 1) + 1:
                least = first_cells + ahead.reshape(rows, folds).argmin(axis=1)
                ends[least] = moved = ends[least] - stride
                ahead[least] = look(least, moved - stride)
                remaining -= stride
            if stride == 1:
                return np.asarray(ahead.reshape(rows, folds).min(axis=1))
