"""Bounds on a table of new forecasts, as intervals, as quantiles or as columns of that table."""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from coverset._core.arrays import Floats, Ints, first_true
from coverset._core.errors import InputError, warn
from coverset._core.ranks import Level, read_level, read_quantile
from coverset._core.ties import widened
from coverset._core.types import Alpha
from coverset._models.forecasts.errors import Spreads
from coverset._results.forecasts import WORDS, Placed
from coverset._tables.long import LongTable, bound_name
from coverset._tables.panels import Forecasts
from coverset._tables.rows import take_rows
from coverset._tasks.forecasts.forecaster import Batch, ForecasterErrors
from coverset._tasks.forecasts.scores import Way

WAYS: dict[str, tuple[Way, ...]] = {"both": (-1, 1), "upper": (1,), "lower": (-1,)}
_CAUSES = {  # the gravest first
    "horizon": "they lie further ahead than the backtest, so their scale is extrapolated",
    "no history": "their scale is guessed from the size of the forecast",
    "stale history": "the history ends before their cutoff, so their scale is an old one",
    "in backtest": "truths after their cutoff helped to calibrate, which flatters their coverage",
}


def first_steps(rows: Forecasts, steps: int) -> Forecasts:
    """The first steps of each window, all of which must be there."""
    is_early = rows.horizons <= steps
    counts = np.bincount(rows.window, is_early)
    if (counts < steps).any():
        short = first_true(counts < steps)
        raise InputError(
            "total",
            f"is {steps:,}, but the series {rows.labels[rows.windows.series[short]]!r} has "
            f"forecasts for only {int(counts[short]):,} of the first {steps:,} steps.",
        )
    return rows.take(is_early)


def outside_codes(rows: Forecasts, horizon: int, end: float, own_ends: Floats) -> Ints:
    """Each row's place in `WORDS`, with a warning of each.

    The truths reached `horizon` and the shared `end`, or each series' own.
    """
    windows = rows.windows
    is_early = (windows.cutoffs < end) & rows.shares_date(end)
    is_early |= windows.cutoffs < own_ends[windows.series]
    of_windows = (windows.ends == windows.starts, windows.is_stale, is_early)
    causes = [rows.horizons > horizon, *(flags[rows.window] for flags in of_windows)]
    codes = np.select(causes, [WORDS.index(word) for word in _CAUSES])
    for word, cause in _CAUSES.items():
        if count := np.count_nonzero(codes == WORDS.index(word)):
            warn(f'{count:,} of {len(rows):,} forecasts are marked "{word}" in `outside`: {cause}.')
    return codes


class Bounds:
    """One forecaster's bounds on a batch, or on the `total` of so many steps of each window.

    They come in the order of the user's table. Past the horizon `reach` they are infinite.
    """

    def __init__(
        self, errors: ForecasterErrors, batch: Batch, total: int | None, reach: float
    ) -> None:
        rows, outlook = batch.forecasts, batch.outlook(errors.columns)
        parts = [outlook.pred, *errors.model.predict(outlook)]
        parts = [part.reshape(-1, total).sum(axis=1) for part in parts] if total else parts
        places = np.arange(len(rows))[(total or 1) - 1 :: total]
        order = np.argsort(rows.rows[places], kind="stable")
        self.pred, self.spreads = parts[0][order], Spreads._make(one[order] for one in parts[1:])
        self.total, self.placed = total, Placed(rows, places[order])
        self.is_floored = batch.is_floored[self.placed.places]
        zeros, self.kinds = batch.past.zeros[self.placed.places], errors.scores.by_kind
        self.kind, self.zeros = (zeros > errors.scores.sparse) * 1, zeros ** (total or 1)
        self.is_far = self.placed.horizons > reach
        if count := np.count_nonzero(self.is_far):
            warn(f"{count:,} intervals past the horizon {reach:g} are unbounded. Backtest further.")

    def at(self, level: Level, side: str, *, joint: bool = False) -> tuple[Floats, Floats]:
        """The lower and the upper bounds. Each side that is bounded has an equal tail."""
        ways = WAYS[side]
        tail, least = level.per_tail(len(ways)), np.where(self.is_far, math.inf, -math.inf)
        if joint:
            rows = self.placed.forecasts
            lengths, codes = np.unique(rows.horizons[rows.firsts[1:] - 1], return_inverse=True)
            table = [[one.of_path(level, ways, int(k)) for k in lengths] for one in self.kinds]
            least = np.maximum(least, np.array(table)[self.kind, codes[self.placed.windows]])

        def bound(way: Way) -> Floats:
            threshold = self._thresholds(tail, way)[self.kind] if way in ways else math.inf
            return self.spreads.values(way * widened(np.maximum(threshold, least)))

        lower, upper = bound(-1), bound(1)
        # A bound just above zero would miss every zero of a series that has many.
        has_zeros = self.zeros > (0 if joint else float(tail.alpha))
        lower[self.is_floored & (lower < np.where(has_zeros, self.spreads.below, 0.0))] = 0.0
        upper[self.is_floored & (upper < 0)] = 0.0
        return lower, upper

    def quantile(self, q: float) -> Floats:
        """Ranks round away from the median, so two quantiles keep the coverage between them."""
        if (share := read_quantile(q)) < Fraction(1, 2):
            return self.at(Level(share), "lower")[0]
        return self.at(Level(1 - share), "upper")[1]

    def _thresholds(self, level: Level, way: Way) -> Floats:
        if self.total is None:
            return np.array([scores.of_step(level, way) for scores in self.kinds])
        return np.array([scores.of_total(level, way, self.total) for scores in self.kinds])


def with_bounds(
    table: LongTable,
    models: Mapping[str, Bounds],
    outside: Ints,
    alpha: Alpha,
    q: Alpha,
    joint: bool,
    prefix: str,
) -> object:
    """The table with each model's bounds and quantiles. For totals, a table of keys and sums."""
    added: dict[str, Floats] = {}
    for name, bounds in models.items():
        for level in map(read_level, np.ravel(alpha)):
            pair = zip(("lo", "hi"), bounds.at(level, "both", joint=joint), strict=True)
            added |= {bound_name(name, end, 1 - level.alpha): bound for end, bound in pair}
        added |= {bound_name(name, "q", read_quantile(k)): bounds.quantile(k) for k in np.ravel(q)}
    words = {"outside": np.array(WORDS, dtype=object)[outside]}
    columns = {prefix + name: cells for name, cells in (added | words).items()}
    rows, places = bounds.placed
    if total := bounds.total:
        columns = {name: one.pred for name, one in models.items()} | columns
        if (target := table.layout.target) in table.names:
            sums = rows.truths(table).reshape(-1, total).sum(axis=1)
            columns = {target: sums[places // total]} | columns
        keys = take_rows(table.key_frame(), bounds.placed.rows)
        table = LongTable(table.argument, keys, table.layout)
    if table.layout.cutoff not in table.names:
        cutoffs = rows.windows.cutoffs[bounds.placed.windows]
        table = table.with_cutoffs(cutoffs, rows.history.calendar.is_dated)
    return table.extended(columns)
