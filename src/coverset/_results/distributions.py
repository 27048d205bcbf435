"""Predictive distributions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import ClassVar, TypeAlias, overload

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, count_below
from coverset._core.checks import as_floats
from coverset._core.errors import warn
from coverset._core.ranks import Level, is_several, read_level, read_quantile
from coverset._core.types import Alpha, Alphas, ArrayLike
from coverset._guarantees.cases import LIKE, by_case
from coverset._guarantees.guarantee import Guarantee, compose
from coverset._results.intervals import Intervals
from coverset._results.result import Columns, Index, Result
from coverset._rules.cells import Cells
from coverset._rules.marginal import Marginal
from coverset._rules.rule import Extras, Rule
from coverset._rules.weighted import Weighted
from coverset._scores.intervals import Forecast
from coverset._scores.positions import Positions

_HALF = Fraction(1, 2)
_LOWER, _UPPER = 0, 1
_GRID = (np.arange(200) + 0.5) / 200  # of levels

Family: TypeAlias = tuple[Positions, list[Rule]]
"""A scale, and on it a rule for the lower tail and one for the upper."""


@dataclass(eq=False, repr=False)
class Distributions(Result):
    """One distribution a row: the calibration rows' positions, placed in the row's own bands.

    Nothing is tabulated. Each question costs one search a row.

    Attributes
    ----------
    guarantee : Guarantee
        What is promised, and on what assumption.
    index : pandas.Index or None
        The caller's index.
    """

    _forecast: Forecast
    _extras: Extras
    _positions: Positions
    _rules: list[Rule]
    guarantee: Guarantee
    index: Index = None
    _quantiles: Sequence[float] = (0.1, 0.5, 0.9)  # those of `to_frame`, with the chances
    _exceeded: Sequence[float] = ()  # of exceeding these values
    _proven: Family | None = None  # if the above only estimate: no quantile lies within these

    _per_row: ClassVar[tuple[str, ...]] = ("_forecast", "_extras")

    def __len__(self) -> int:
        return len(self._forecast.pred)

    @property
    def prediction(self) -> Floats:
        """The point predictions."""
        return np.asarray(self._forecast.point)

    @property
    def clip(self) -> tuple[float, float] | None:
        """A known range. Whatever chance lies beyond an end sits on that end."""
        return self._positions.clip

    def cdf(self, y: ArrayLike) -> Floats:
        """The chance that each truth is at most `y`: one number for all rows, or one a row.

        It is (k + 1/2) / (n + 1) when k of the n calibration rows lie no higher than `y` does.
        The half sits within the target's range.
        """
        y = self._read("y", y)
        low, high = self._positions.ends
        above = 0.5 + (1 * (y < low) - (y >= high)) / 2 if self._positions.has_ends else 0.5
        return self._within_range(self._as_extreme(_LOWER, y) - self._own_share * above, y)

    def exceedance(self, value: ArrayLike) -> Floats:
        """The chance that each truth is above `value`: one number for all rows, or one a row."""
        return 1 - self.cdf(self._read("value", value))

    def cdf_bounds(self, y: ArrayLike) -> tuple[Floats, Floats]:
        """The least and the most that the CDF at `y` can be, as ties fall one way or the other.

        At the truth, a point drawn evenly between the two is uniform: exactly so, unless values
        pile up at an end of the range or are whole numbers.
        """
        y = self._read("y", y)
        least = self._within_range(1 - self._as_extreme(_UPPER, y), np.nextafter(y, -math.inf))
        return least, self._within_range(self._as_extreme(_LOWER, y), y)

    def _within_range(self, cdf: Floats, y: Floats) -> Floats:
        if self.clip is None:
            return cdf
        return np.select([y < self.clip[0], y >= self.clip[1]], [0.0, 1.0], cdf)

    @overload
    def quantile(self, q: float) -> Floats: ...
    @overload
    def quantile(self, q: Alphas) -> dict[float, Floats]: ...
    def quantile(self, q: Alpha) -> Floats | dict[float, Floats]:
        """The value that each truth falls below with chance `q`. A list gives a mapping.

        Ranks round away from the median, so the range between two quantiles keeps its coverage.
        One that the calibration rows are too few to reach is infinite, with a warning.
        """
        if is_several(q):
            return {one: self.quantile(one) for one in q}
        return self._quantile(read_quantile(q))

    def _quantile(self, share: Fraction) -> Floats:
        tail, level = (_LOWER, Level(share)) if share < _HALF else (_UPPER, Level(1 - share))
        way = 2 * tail - 1

        def of(positions: Positions, rules: list[Rule]) -> Floats:
            threshold = rules[tail].threshold(level, self._extras)
            return positions.values(way * threshold, self._forecast, way)

        values = of(self._positions, self._rules)
        if self._proven:
            values = (np.minimum, np.maximum)[tail](values, of(*self._proven))
        if unbounded := np.count_nonzero(np.isinf(values)):
            warn(
                f"The {float(share):g} quantile is infinite for {unbounded:,} of {len(self):,} "
                f"rows, because {self._rules[tail].shortfall(level, self._extras)}"
            )
        return values

    def crps(self, y: ArrayLike) -> Floats:
        """The continuous ranked probability score of each row, in units of `y`. Lower is better.

        It scores the calibration residuals alone, as the new row's own share has no place on the
        line. It is infinite for a row that no calibration row speaks for. With bands, or values
        that pile up, it is twice the mean pinball loss of their quantiles at 200 levels.
        """
        y = self._read("y", y, infinite=False)
        is_bent = self._forecast.lower is not None or self._positions.cuts is not None
        if is_bent or self._positions.support.whole:
            return self._crps_on_grid(y)
        low, high = self._positions.ends
        inside = y.clip(low, high)
        ends = (inside, low, high) if self._positions.has_ends else (inside,)
        scores = [self._positions.of(np.asarray(at), self._forecast) for at in ends]
        values = np.empty(len(self))
        for rule, rows, _ in self._rules[_UPPER].cells(self._extras):
            values[rows] = _crps(rule, *(one[rows] for one in scores))
        scale = 1.0 if self._forecast.scale is None else self._forecast.scale
        return np.asarray(values * scale + abs(y - inside))

    def _crps_on_grid(self, y: Floats) -> Floats:
        total = np.zeros(len(self))
        for share, values in zip(_GRID, self._on_grid(), strict=True):
            total += (y - values) * (share - (y < values))
        return 2 * total / len(_GRID)

    def _on_grid(self) -> Iterator[Floats]:
        """The quantiles of the calibration rows alone, at each level of the grid."""
        places, cell_of_row = [np.copysign(math.inf, _GRID - 0.5)], np.zeros(len(self), np.intp)
        for rule, rows, _ in self._rules[_UPPER].cells(self._extras):
            knots, cdf = _empirical(rule)
            if len(knots):
                cell_of_row[rows] = len(places)
                places.append(knots[np.searchsorted(cdf, _GRID)])
        for place in np.transpose(places):
            yield self._positions.values(place[cell_of_row], self._forecast, 1)

    def _read(self, name: str, values: ArrayLike, *, infinite: bool = True) -> Floats:
        vector = as_floats(name, values, infinite=infinite)
        if isinstance(values, Real) or getattr(values, "ndim", 1) == 0:
            return np.broadcast_to(vector, len(self))
        self._require_paired(name, values)
        return vector

    def _as_extreme(self, tail: int, y: Floats) -> Floats:
        """The conformal p-value of `y` in one tail."""
        place = self._positions.edge(y, self._forecast, 1 - 2 * tail)
        scores = place if tail == _UPPER else np.negative(place, out=place)
        return self._rules[tail].p_values(scores[:, None], 1.0, self._extras)[:, 0]

    @cached_property
    def _own_share(self) -> Floats:
        return own_shares(self._rules[_LOWER], len(self), self._extras)

    def _warn_if_uninformed(self) -> None:
        """Say so if some rows outweigh all the calibration rows that speak for them."""
        if uninformed := np.count_nonzero(np.broadcast_to(self._own_share, len(self)) > 0.5):
            warn(
                f"The distribution says next to nothing for {uninformed:,} of {len(self):,} rows, "
                f"because {self._rules[_LOWER].shortfall(Level(_HALF), self._extras)}"
            )

    def _widened(self, rows: Ints, other: "Distributions") -> "Distributions":
        places = np.zeros(len(self), np.intp)
        places[rows] = np.arange(len(rows))
        own = {one.name: getattr(self, one.name) for one in fields(Distributions)}
        is_joined = np.isin(np.arange(len(self)), rows)
        return SpanningDistributions(
            **own, _first=self, _second=other[places], _is_joined=is_joined
        )

    def _at_level(self, alpha: float) -> Intervals:
        """The central intervals."""
        level = read_level(alpha)
        lower, upper = (self.quantile(float(q)) for q in (level.alpha / 2, 1 - level.alpha / 2))
        cases = getattr(self.guarantee, "cases", {LIKE: self.guarantee})
        guarantee = by_case({case: _of_intervals(one, level) for case, one in cases.items()})
        found = Intervals(lower, upper, guarantee, self.prediction, self.index)
        found._origin, found._outside, found._case = self._origin, self._outside, self._case
        found._cells = Cells(self._rules[0], self._extras.groups)
        return found

    def losses(self, y: ArrayLike) -> Floats:
        """1 where the truth lies outside the quantiles at 0.05 and 0.95."""
        return self._at_level(0.1).losses(y)

    def _columns(self) -> Columns:
        columns = {f"quantile_{q:.12g}": self.quantile(q) for q in self._quantiles}
        return columns | {f"exceeds_{y:.12g}": self.exceedance(y) for y in self._exceeded}

    def _summary(self) -> str:
        return f"{len(self):,} predictive distributions"


@dataclass(eq=False, repr=False, kw_only=True)
class SpanningDistributions(Distributions):
    """For the joined rows, the outer of two distributions' quantiles; for the others, the first's.

    So each central interval is the union of the two, and the CDF is whichever is nearer to 1/2.
    """

    _first: Distributions
    _second: Distributions
    _is_joined: Bools

    _per_row = ("_forecast", "_extras", "_first", "_second", "_is_joined")

    def _either(self, first: Floats, joined: Floats) -> Floats:
        return np.where(self._is_joined, joined, first)

    def _nearer_half(self, first: Floats, second: Floats) -> Floats:
        return self._either(
            first, np.clip(0.5, np.minimum(first, second), np.maximum(first, second))
        )

    @property
    def prediction(self) -> Floats:
        return self._either(self._first.prediction, self._second.prediction)

    def cdf(self, y: ArrayLike) -> Floats:
        y = self._read("y", y)
        return self._nearer_half(self._first.cdf(y), self._second.cdf(y))

    def cdf_bounds(self, y: ArrayLike) -> tuple[Floats, Floats]:
        y = self._read("y", y)
        least, most = map(self._nearer_half, self._first.cdf_bounds(y), self._second.cdf_bounds(y))
        return least, most

    def _quantile(self, share: Fraction) -> Floats:
        first, second = self._first._quantile(share), self._second._quantile(share)
        return self._either(first, (np.minimum if share < _HALF else np.maximum)(first, second))

    def _on_grid(self) -> Iterator[Floats]:
        both = zip(_GRID, self._first._on_grid(), self._second._on_grid(), strict=True)
        for share, first, second in both:
            yield self._either(first, (np.minimum if share < 0.5 else np.maximum)(first, second))

    def crps(self, y: ArrayLike) -> Floats:
        y = self._read("y", y, infinite=False)
        return self._either(self._first.crps(y), self._crps_on_grid(y))


def own_shares(rule: Rule, rows: int, extras: Extras) -> Floats:
    """The probability that each new row holds itself: one 1 / (n + 1) for all, without extras."""
    beyond = np.full((1 if rule.is_constant else rows, 1), math.inf)
    return rule.p_values(beyond, 1.0, extras)[:, 0]


def _of_intervals(guarantee: Guarantee, level: Level) -> Guarantee:
    clauses = [name for name in guarantee.clauses if name != "distribution"]
    return compose(clauses, level, guarantee.n, guarantee.details)


def _empirical(rule: Rule) -> tuple[Floats, Floats]:
    """A rule's sorted scores, and their CDF. There are none if none has weight."""
    if isinstance(rule, Marginal):
        return rule.sorted_scores, np.arange(1, rule.n + 1) / max(rule.n, 1)
    assert isinstance(rule, Weighted)
    scores, below = rule.steps
    return (scores[:-1], below[1:] / below[-1]) if below[-1] else (scores[:0], below[:0])


def _crps(
    rule: Rule, scores: Floats, low: Floats | None = None, high: Floats | None = None
) -> Floats:
    """The integral of (F - step at the score)^2 from `low` to `high`, for F the rule's scores' CDF.

    It is linear between the rule's scores, and there a sum of terms that never cancel.
    """
    knots, cdf = _empirical(rule)
    if not len(knots):
        return np.full(len(scores), math.inf)
    gaps, cdf = np.diff(knots), cdf[:-1]
    left = np.cumulative_sum(gaps * cdf**2, include_initial=True)
    right = np.cumulative_sum((gaps * (1 - cdf) ** 2)[::-1], include_initial=True)[::-1]
    inside = scores.clip(knots[0], knots[-1])
    before = (count_below(knots, inside) - 1).clip(0)
    slopes = np.append(2 * cdf - 1, 0.0).take(before)
    total = (left + right).take(before) + slopes * (inside - knots.take(before))
    total += abs(scores - inside)
    if low is not None and high is not None:
        total -= np.interp(low, knots, left) + np.maximum(low - knots[-1], 0)
        total -= np.interp(high, knots, right) + np.maximum(knots[0] - high, 0)
    return np.asarray(total)
