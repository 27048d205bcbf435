"""Which of several candidates the calibration losses show to be safe."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.labels import rows_by_code
from coverset._core.ranks import Level
from coverset._core.types import Label
from coverset._rules.mondrian import ListedClasses, ListedGroups
from coverset._rules.rule import (
    ALL,
    NO_EXTRAS,
    Extras,
    Rows,
    Rule,
    read_extras,
)
from coverset._tables.keys import Keys

# Three thirds must count as one loss, however their sum rounds.
_ROUNDING = 1e-9
_TESTS_AT_ONCE = 256


@dataclass(eq=False, repr=False)
class RiskEvidence(Rule, tag="RiskEvidence"):
    """The losses of each candidate, on a scale from 0 to 1. The threshold is the last safe one.

    Attributes
    ----------
    candidates : ndarray
        The thresholds, the most cautious first. Infinity is kept to mean that none is safe.
    totals : ndarray
        The sum of each candidate's losses.
    rows : ndarray
        How many rows each sum is over.
    calibration_rows : int
        How many rows there were.
    binary : bool
        A loss can only be 0 or 1, which allows exact tests.
    search : {"monotone", "sequence", "holm", "bonferroni"}
        Either the loss never falls from one candidate to the next; or they are tested in order, as
        in `_in_sequence`; or all at once with this correction. Holm's needs fixed candidates.
    squares : ndarray or None
        The sum of each candidate's squared losses, which allows the betting bound. Without it, a
        loss that is not binary gets the Hoeffding-Bentkus bound.
    stride : float
        In a sequence, how many rows each candidate was meant to add to the one before.
    """

    candidates: Floats
    totals: Floats
    rows: Ints
    calibration_rows: int
    binary: bool
    search: Literal["monotone", "sequence", "holm", "bonferroni"]
    squares: Floats | None = None
    stride: float = 1.0

    is_constant = True
    lack = "no threshold qualifies on the calibration rows"

    def __post_init__(self) -> None:
        if not self.candidates.shape == self.totals.shape == self.rows.shape == (len(self.rows),):
            raise ValueError("Each candidate needs a total loss and a count of rows.")
        if np.isnan(self.candidates).any() or not (self.totals >= 0).all():
            raise ValueError("The losses must be 0 or more.")
        if (self.squares is not None and self.squares.shape != self.rows.shape) or self.stride <= 0:
            raise ValueError("Each candidate needs a sum of squares, and a stride above 0.")

    @property
    def n(self) -> int:
        return self.calibration_rows

    @property
    def risks(self) -> Floats:
        """The mean loss of each candidate: NaN where it is over no rows."""
        return self.totals / np.where(self.rows > 0, self.rows, np.nan)

    @property
    def offered(self) -> Ints | slice:
        """The candidates that are thresholds. An infinite one in a sequence is only a step."""
        return np.flatnonzero(self.candidates < math.inf) if self.search == "sequence" else ALL

    def threshold(self, level: Level, extras: Extras = NO_EXTRAS) -> float:
        safe = self.safe(level)
        return float(self.candidates[safe[-1]]) if len(safe) else math.inf

    def need(self, level: Level) -> str:
        return "alpha must clear the risk by a margin for chance in each"

    def safe(self, level: Level) -> Ints:
        """The candidates that meet `level`, in order."""
        if not self.n:
            return np.arange(0)
        if self.search == "monotone":
            # The betting bound need not fall along the candidates, but the wealth that it bounds
            # does, so any candidate that passes vouches for those before it.
            candidates = range(len(self.totals))
            return np.arange(bisect_left(candidates, True, key=lambda j: not self._meets(level, j)))
        if self.search == "sequence":
            return self._in_sequence(level)
        assert level.delta is not None
        # A total a whole loss above its expectation has a p-value of 1/2 or more, so needs no test.
        tested = (self.totals < float(level.alpha) * self.rows + 1) | (2 * level.delta >= 1)
        p_values = np.ones(count := len(self.totals))
        p_values[tested] = self._p_values(level, np.flatnonzero(tested))
        order = np.argsort(p_values)
        shared_by = np.arange(count, 0, -1) if self.search == "holm" else count
        passes = np.logical_and.accumulate(p_values[order] <= float(level.delta) / shared_by)
        return np.sort(order[passes])

    def _in_sequence(self, level: Level) -> Ints:
        """Fixed-sequence testing with several starts: the fallback procedure of Wiens (2003).

        One sequence would often end within its first few rows, by bad luck. So each start brings
        a share of delta, which a run of passes carries on to the next start, and a failure loses.
        Starts lie about three times apart, from twice the rows that a faultless test needs to the
        end, and the j-th share is in proportion to j^-1.5. A start certifies only what follows it.
        """
        assert level.delta is not None
        last = len(self.rows) - 1
        needed = Level(level.alpha, level.delta**2).rows_needed()
        first = min(max(needed / self.stride, 1), last - 1)
        count = 1 + round(math.log((last - 1) / first, 3)) if first > 0 else 1
        starts = [round(first * ((last - 1) / first) ** (j / (count - 1))) for j in range(1, count)]
        edges, shares = [round(first), *starts, last], np.arange(1.0, count + 1) ** -1.5
        is_safe, budget = np.zeros(last + 1, dtype=bool), 0.0
        for (start, end), share in zip(pairwise(edges), shares / shares.sum(), strict=True):
            budget += float(level.delta) * share
            failure = self._first_failure(level, budget, start, end + 1)
            is_safe[start + 1 : failure] = True
            budget *= failure > end
        return np.flatnonzero(is_safe & (self.candidates < math.inf))

    def _first_failure(self, level: Level, budget: float, start: int, stop: int) -> int:
        """The first candidate from `start` whose p-value is above `budget`, or else `stop`."""
        expected = float(level.alpha) * self.rows[start:stop]
        # Chernoff's bound, exp(-margin^2 / (2 expected)), passes most with no exact test.
        margins = expected - self.totals[start:stop]
        doubtful = start + np.flatnonzero(margins <= np.sqrt(-2 * math.log(budget) * expected))
        for place in range(0, len(doubtful), _TESTS_AT_ONCE):
            tested = doubtful[place : place + _TESTS_AT_ONCE]
            if len(failures := tested[self._p_values(level, tested) > budget]):
                return int(failures[0])
        return stop

    def _meets(self, level: Level, candidate: int) -> bool:
        n, total = int(self.rows[candidate]), self.totals[candidate]
        if self.binary:  # a miss is a loss of 1, so this is the conformal rank
            return bool(n - total >= level.rank(n))
        if level.delta is None:  # the new row may have the worst loss (Angelopoulos et al. 2024)
            return bool(n - total + _ROUNDING >= level.weight_needed(n + 1))
        return bool(self._p_values(level, candidate) <= float(level.delta))

    def _squares_at(self, candidates: int | Rows) -> Floats | None:
        return None if self.squares is None else self.squares[candidates]

    def _p_values(self, level: Level, candidates: int | Rows) -> Floats:
        """Against a risk above alpha: binomial, by betting, or Hoeffding-Bentkus."""
        from scipy.special import betaincc

        alpha, n, total = float(level.alpha), self.rows[candidates], self.totals[candidates]
        if (squares := self._squares_at(candidates)) is not None:
            return _by_betting(alpha, n, total, squares)
        most = np.ceil(total - _ROUNDING)
        binomial = np.where(most < n, betaincc(most + 1, np.maximum(n - most, 1), alpha), 1.0)
        if self.binary:
            return binomial
        # Hoeffding's bound is the bet on the most variable losses (Bates et al. 2021).
        return np.asarray(np.minimum(_by_betting(alpha, n, total, total), math.e * binomial))


def _by_betting(alpha: float, n: Ints, total: Floats, squares: Floats) -> Floats:
    """One over the wealth, prod(1 + bet (alpha - loss)), of the best constant bet.

    That is a p-value although the bet is chosen in hindsight: Theorem 1 of Ming, Shen and Wang
    (2026), "Optimized combination of independent or simultaneous e-values", arXiv:2603.10329v1.
    Given two moments, wealth is least if every loss is 1 or one other value, so that case is taken.
    Its logarithm is then n times the relative entropy between two coins.
    """
    from scipy.special import rel_entr

    gain = 1 - np.minimum(total / n, alpha)
    size = np.clip((1 - (2 * total - squares) / n) / gain, gain, 1)  # of a gain that is not 0
    seen, fair = gain / size, (1 - alpha) / size
    return np.asarray(np.exp(-n * (rel_entr(seen, fair) + rel_entr(1 - seen, 1 - fair))))


def evidence_by_cell(
    evidence: Callable[[Rows, int | None], RiskEvidence],
    groups: object,
    classes: list[Label] | None = None,
) -> Rule:
    """The `evidence` of some rows and perhaps a class: for all, or each group and class apart."""
    keys = groups if isinstance(groups, Keys) else read_extras(groups).groups

    def of_class(k: int | None) -> Rule:
        if keys is None:
            return evidence(ALL, k)
        each = rows_by_code(keys.codes, len(keys.labels) + 1)
        return ListedGroups(keys.labels, [evidence(rows, k) for rows in each])

    if classes is None:
        return of_class(None)
    no_rows: Rule = evidence(slice(0), 0)
    no_rows = no_rows if keys is None else ListedGroups([], [no_rows])
    return ListedClasses(classes, [*map(of_class, range(len(classes))), no_rows])
