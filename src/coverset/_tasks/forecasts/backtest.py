"""What a backtest shows as a whole: whether it fits its history, where it ends, and its floors."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, distinct
from coverset._core.errors import InputError, listed, warn
from coverset._storage.saveable import Saveable
from coverset._tables.keys import Hashes
from coverset._tables.panels import Forecasts, History

_MOST_CROSSINGS = 0.01  # of the backtest's truths, below a floor of zero that is kept
_MANY, _FEWEST_ABSENT = 0.05, 20  # a share of the steps or of the values; steps
_COMPARED = 1000  # truths, with the history's values


def check_history(rows: Forecasts, y: Floats) -> None:
    """Warn where the history lacks the backtest's series or dates, or has other values for them."""
    windows, places = rows.windows, rows.history.places(rows.labels)
    is_absent = places[windows.series] == len(rows.history.labels)
    if is_absent.all():
        names, others = listed(rows.labels, 3), listed(rows.history.labels, 3)
        raise InputError("history", f"has none of the backtest's series: {others}, not {names}.")
    for problem, flags in {
        "lacks the series {}, so their scale is guessed from the forecast's size": is_absent,
        "ends before a cutoff of the series {}, so an older scale is used": windows.is_stale,
    }.items():
        if flags.any():
            names = listed([rows.labels[k] for k in distinct(windows.series[flags])])
            warn(f"The history {problem.format(names)}. Give the whole history of every series.")
    some = slice(None, None, len(y) // _COMPARED + 1)
    values, y = rows.history.at(places[rows.series[some]], rows.times[some]), y[some]
    if np.sum(abs(values - y) > 0.01 * abs(y)) > np.sum(~np.isnan(values)) / 2:
        warn(
            "Most truths of the backtest differ from the history's values on the same dates, so "
            "the intervals may be wider than need be. Give both in the same units."
        )


def require_zeros(history: History, y: Floats, blanks: int) -> None:
    """Refuse counts whose steps of 0 have no row: the backtest then lacks all those errors.

    `blanks` counts the history's rows that say a value is not known.
    """
    values = history.values
    if not len(values) or min(values.min(), y.min()) != 1 or (values % 1).any():
        return
    steps = int(history.steps[-1]) + 1
    absent = steps - len(values) - blanks
    if absent >= max(_FEWEST_ABSENT, _MANY * steps) and np.mean(values == 1) >= _MANY:
        raise InputError(
            "history",
            f"holds small counts but no 0, and has no row for {absent:,} of its {steps:,} steps. "
            "If those were 0, add them to the history and the backtest, or the intervals will "
            "miss them. If they are not known, add them to the history as blanks.",
        )


def floors_of(rows: Forecasts, y: Floats) -> tuple[bool, bool]:
    """Whether zero is a floor for a series that was never below it, and for a new series."""
    starts, ends = rows.windows.starts, rows.windows.ends
    is_positive = ~rows.history.has_been_negative(starts, ends)
    crossings = np.mean((is_positive & (ends > starts))[rows.window] & (y < 0))
    return bool(crossings <= _MOST_CROSSINGS), bool(is_positive.all() and y.min() >= 0)


def _ends(rows: Forecasts) -> tuple[Ints, Floats]:
    """The series of some rows, and the last date of each."""
    firsts = np.flatnonzero(np.diff(rows.series, prepend=-1))
    return rows.series[firsts], np.maximum.reduceat(rows.times, firsts)


def shared_end(rows: Forecasts) -> float:
    """The last date of some rows, if nearly all their series share it; else minus infinity."""
    ends = _ends(rows)[1]
    return float(np.median(ends)) if np.mean(ends == np.median(ends)) > 0.9 else -math.inf


@dataclass(frozen=True, eq=False)
class OwnEnds(Saveable, tag="OwnEnds"):
    """A hash of the name of some series, in order, and the last date of each one's backtest."""

    series: Hashes = field(default_factory=lambda: np.empty(0, np.int64))
    dates: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, rows: Forecasts, shared: float) -> Self:
        """Those of the series that do not end on the `shared` date."""
        series, dates = _ends(rows)
        hashes, dates = rows.series_hashes[series[dates != shared]], dates[dates != shared]
        order = np.argsort(hashes)
        return cls(hashes[order], dates[order])

    def of_series(self, rows: Forecasts) -> Floats:
        """The end of each series of some rows, or minus infinity if it is not among these."""
        dates = np.append(self.dates, -math.inf)[np.searchsorted(self.series, rows.series_hashes)]
        return np.where(np.isin(rows.series_hashes, self.series), dates, -math.inf)
