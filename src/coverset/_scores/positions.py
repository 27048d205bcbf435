"""Where a value lies in its row's nested family: the one scale on which rows share a law."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.censored import imputed
from coverset._core.ties import REFIT, moved, widened
from coverset._scores.bands import NestedBands, offset_at, position_of
from coverset._scores.intervals import Forecast, IntervalScore
from coverset._storage.saveable import Saveable

ATOM_SHARE, FEWEST_PILED = 0.03, 5
"""A value that this share of the rows have is an atom. Any but an end or a whole number
also needs so many rows."""
_FEWEST_ROWS, _FEWEST_TO_CUT = 60, 20  # to learn a law, and cuts alone
_CUTS, _LAW, _DRAWS, _DRAWS_A_ROW, _ROUNDS = 25, 400, 20_000, 100, 4
_STANDARD_ERRORS = 2.5
_FEWEST_KNOWN = 3  # rows that share a value, before a cut may tell it
_SLACK_ROWS, _SLACK_AT_PILE = 2, 0.5  # by which the count below a cut may be off, before it moves
_LOOSENING = 4  # of that slack, each time that the cuts blunt the quantiles
_JUDGED_LEVELS, _MOST_EXTRA_LOSS = (0.05, 0.25, 0.5, 0.75, 0.95), 1.05


@dataclass(eq=False)
class Positions(Saveable, tag="Positions"):
    """A rising map from each row's values to positions, and back.

    A position is the signed place among the forecast's nested bands, or else y - pred, over any
    scale. A whole number takes up the positions within a half of it, an end of the range takes
    up all those beyond it, and any other atom those between its two `cuts`.

    Attributes
    ----------
    support : NestedBands
        The range and the whole numbers that are believed. The bands start at its `centre`.
    clip : (low, high) or None
        A range that is known.
    reach : float
        Calibration rows within the range lie within this of 0. A value outside the range lies
        twice as far out again, so that quantiles keep their promise if the belief is wrong.
    cuts : ndarray or None
        Some values, and under each the value that stands for it in the bands, as cut points do in
        ordinal regression. It is linear between them, and jumps at a value that is there twice.
    law, law_rows
        Evenly spaced quantiles of the training rows' positions, and how many rows those were.
    lone_tail : int
        1 if most of those rows lay on the floor, so that only the upper tail can miss; -1 if on the
        cap; else 0.
    """

    support: NestedBands = field(default_factory=NestedBands)
    clip: tuple[float, float] | None = None
    reach: float = 0.0
    cuts: Floats | None = None
    law: Floats | None = None
    law_rows: int = 0
    lone_tail: int = 0

    @classmethod
    def learn(
        cls,
        support: NestedBands,
        y: Floats,
        forecast: Forecast,
        clip: tuple[float, float] | None = None,
        *,
        anywhere: bool = True,
    ) -> Self:
        """Where values pile up, learn `cuts` and a `law` from rows that will not calibrate."""
        self = cls(support, clip)
        if len(y) >= _FEWEST_ROWS:
            self = self.with_cuts(y, forecast, anywhere=anywhere)
        if self.cuts is None:
            return self
        law = np.quantile(self.placed(y, forecast)[1], (np.arange(_LAW) + 0.5) / _LAW)
        on_floor, on_cap = (int(np.mean(y == end) > 0.5) for end in self.ends)
        return replace(self, law=law, law_rows=len(y), lone_tail=on_floor - on_cap)

    def with_cuts(
        self,
        y: Floats,
        forecast: Forecast,
        weights: Floats | None = None,
        groups: Ints | None = None,
        own_share: float = 0.0,
        *,
        anywhere: bool,
    ) -> Self:
        """This map with `cuts`, if values pile up: `anywhere`, or on an end or a whole number.

        Each cut moves until the rows' mean chance of lying below it is the share that does. A
        chance counts half of the `own_share` that a new row holds itself. A precise model errs by
        less than the gap between two rows, so a cut moves no further than it must, and less
        where that would blunt the quantiles. The errors never decide whether there are cuts, as
        that decides which rows calibrate.
        """
        support, (values, codes, counts) = self.support, np.unique(y, False, True, True)
        is_atom = counts >= max(ATOM_SHARE * len(y), _FEWEST_KNOWN)
        is_atom &= support.whole | np.isin(values, self.ends) | anywhere & (counts >= FEWEST_PILED)
        if len(y) < _FEWEST_TO_CUT or len(values) == 1 or not is_atom.any():
            return self
        weights = np.ones(len(y)) if weights is None else weights
        below = np.cumulative_sum(np.bincount(codes, weights), include_initial=True) / weights.sum()
        shares, between = below[1:-1], values[:-1] / 2 + values[1:] / 2
        floor, cap = self.ends
        between = np.select([values[:-1] == floor, values[1:] == cap], [floor, cap], between)
        between = values[:-1] + 0.5 if support.whole else between
        levels = np.append(np.arange(1, _CUTS) / _CUTS, [0.985, 0.995])
        chosen = np.unique(np.searchsorted(shares, levels).clip(max=len(shares) - 1))
        between = between[chosen]
        if len(chosen) > 1:  # a cut just above a rare value would give that target away
            gaps = np.diff(between, prepend=-math.inf, append=math.inf)
            step = np.exp2(np.frexp(np.minimum(gaps[:-1], gaps[1:]))[1] - 2.0)
            blurred = np.floor(between / step) * step
            blurred = np.floor(blurred) + 0.5 if support.whole else blurred
            is_rare = (counts[chosen] < _FEWEST_KNOWN) & (between < cap)
            between = np.where(is_rare, blurred.clip(values[0]), between)
        shares = below[values[:-1].searchsorted(between, "right")]
        # An atom gets a cut on each side that lies within the range.
        starts = values[is_atom & (values != floor)] - support.whole / 2
        ends = values[is_atom & (values != cap)] + support.whole / 2
        sides, before = np.append(starts, ends), values.searchsorted(starts)
        around = [sides, below[np.append(before, values.searchsorted(ends, "right"))]]
        between, shares = np.unique(np.hstack([[between, shares], around]), axis=1)
        shares = ((shares - own_share / 2) / (1 - own_share)).clip(0, 1)
        count = min(_DRAWS, _DRAWS_A_ROW * len(y))
        evenly = np.cumsum(weights).searchsorted(np.arange(count) * weights.sum() / count, "right")
        # Each of these rows meets the position of another of its group.
        peers = np.zeros(count, np.intp) if groups is None else groups[evenly]
        shuffled = np.random.default_rng(0).permutation(count)
        rows = forecast.take(evenly[shuffled[np.argsort(peers[shuffled], kind="stable")]])
        table, is_side = (y, forecast, weights, groups), np.isin(between, sides)
        most = _MOST_EXTRA_LOSS * self._loss(*table)
        # Slack on both sides of a pile comes out of its own chance, so those start with little.
        off = np.where(is_side & (not support.whole), _SLACK_AT_PILE, _SLACK_ROWS) / len(y)
        while True:
            cut, slack = self, (shares + np.array([-off, off])).clip(0, 1)
            for _ in range(_ROUNDS * (1 if groups is None else 2)):  # several laws settle slowly
                places = cut.placed(*table)[1][evenly]
                drawn = cut._at(places[np.argsort(peers, kind="stable")], rows, 1)
                cuts = np.array([between, between.clip(*np.quantile(drawn, slack))])
                rises = np.diff(cuts[1], prepend=-math.inf) > 0
                cut = replace(self, cuts=cuts[:, rises | is_side])
            if off.min() >= 1 or cut._loss(*table) <= most:
                return cut
            off *= _LOOSENING

    def _loss(self, y: Floats, forecast: Forecast, weights: Floats, groups: Ints | None) -> float:
        """The pinball loss of a few quantiles of one law for all these rows."""
        self, places = self.placed(y, forecast, weights, groups)
        total = 0.0
        for level, place in zip(_JUDGED_LEVELS, np.quantile(places, _JUDGED_LEVELS), strict=True):
            excess = y - self.values(place, forecast, -1 if level < 0.5 else 1)
            total += float(weights @ np.maximum(level * excess, (level - 1) * excess))
        return total

    @property
    def ends(self) -> tuple[float, float]:
        low, high = self.clip or (-math.inf, math.inf)
        return min(max(low, self.support.floor), high), max(min(high, self.support.cap), low)

    @property
    def has_ends(self) -> bool:
        return self.ends != (-math.inf, math.inf)

    @property
    def jumps(self) -> Floats:
        """The atoms that are neither ends nor whole numbers."""
        return np.empty(0) if self.cuts is None else self.cuts[0, 1:][np.diff(self.cuts[0]) == 0]

    def of(self, y: Floats, forecast: Forecast) -> Floats:
        """The position of `y`, were there no range and no whole numbers."""
        y = y if self.cuts is None else _through(y, *self.cuts)
        if forecast.lower is None:
            place = y - forecast.pred
        else:
            place = position_of(y, replace(forecast, pred=self.support.centre(forecast.pred)))
        return np.asarray(place if forecast.scale is None else place / forecast.scale)

    def edge(self, y: Floats, forecast: Forecast, way: int) -> Floats:
        """The last position with a value up to `y` (`way` 1), or the first from `y` on (-1)."""
        last = way * (np.floor(way * y) + 0.5) if self.support.whole else y
        if len(jumps := self.jumps):
            last = np.where(np.isin(y, jumps), np.nextafter(y, way * math.inf), last)
        place = self.of(last, forecast)
        if not self.reach:
            return place
        low, high = self.ends
        above, below = (y >= high, y < low) if way > 0 else (y > high, y <= low)
        return np.asarray(
            place.clip(-self.reach, self.reach) + 2 * self.reach * (1 * above - below)
        )

    def values(self, place: float | Floats, forecast: Forecast, way: int) -> Floats:
        """The value at a position. Rounding goes up (`way` 1) or down (-1)."""
        place, (low, high) = way * widened(way * place), self.ends
        beyond = np.sign(place) * (np.abs(place) > (self.reach or math.inf))
        values = self._at(place - 2 * self.reach * beyond, forecast, way)
        if self.cuts is not None:
            values = _through(moved(values, way), *self.cuts[::-1])
            values = np.where(np.isin(values, self.jumps), values, moved(values, way))
        if self.support.whole:
            values = way * np.floor(way * values + 0.5) + 0.0
        if self.reach:
            least = np.select([beyond < 0, beyond > 0], [-math.inf, high], low)
            values = values.clip(least, np.select([beyond > 0, beyond < 0], [math.inf, low], high))
        return np.asarray(values if self.clip is None else values.clip(*self.clip))

    def _at(self, place: Floats, forecast: Forecast, way: int) -> Floats:
        offset = place if forecast.scale is None else place * forecast.scale
        if forecast.lower is not None:
            forecast = replace(forecast, pred=self.support.centre(forecast.pred))
            offset = way * widened(way * offset_at(offset, forecast))
        return np.asarray(forecast.pred + offset)

    def placed(
        self,
        y: Floats,
        forecast: Forecast,
        weights: Floats | None = None,
        groups: Ints | None = None,
        *,
        is_plain: bool = False,
    ) -> tuple[Self, Floats]:
        """This map with its `reach`, and a position for each calibration row.

        Where a value takes up many positions, the row gets one of them, so that the rows together
        follow the likeliest law. Any such choice keeps the promise of the quantiles: it can only
        move them outwards from those of the innermost positions, which are exchangeable scores.
        If the rule `is_plain`, only the sorted positions count, and the `law` has its say in them.
        """
        if not (self.support.whole or self.has_ends or len(self.jumps)):
            return self, self.of(y, forecast)
        low, high = self.ends
        farthest = max(abs(self.edge(y, forecast, way)).max() for way in (-1, 1))
        self = replace(self, reach=2 * float(farthest) or 1.0)
        limit = np.where((y < low) | (y > high), math.inf, self.reach)
        first, last = (self.edge(y, forecast, way).clip(-limit, limit) for way in (-1, 1))
        places = imputed(first, last, weights, groups)
        if is_plain and self.law is not None:
            places = self._pooled(np.sort(places), self.law).clip(np.sort(first), np.sort(last))
        return replace(self, law=None), places

    def _pooled(self, places: Floats, law: Floats) -> Floats:
        """The quantiles of both, as far as chance explains their gap from the sorted `places`."""
        n, ranks = len(places), np.arange(len(places))
        levels, both = (ranks + 1) / (n + 1), np.append(places, law)
        weights = np.repeat([1.0, max(self.law_rows, 0) / len(law)], [n, len(law)])
        pooled = np.quantile(both, levels, method="inverted_cdf", weights=weights)
        slack = np.ceil(_STANDARD_ERRORS * np.sqrt(n * levels * (1 - levels))).astype(np.intp)
        return np.asarray(pooled.clip(*places.take([ranks - slack, ranks + slack], mode="clip")))


@dataclass(eq=False)
class Centrality(IntervalScore, tag="Centrality"):
    """How far into either tail the nearest of a value's `positions` lies, for a `lone_tail`.

    Positions are turned so that this tail is the upper one. One in the other tail counts as its
    mirror image in `law`: rising quantiles of the training rows', at levels symmetric about a half.
    """

    positions: Positions
    law: Floats

    @classmethod
    def mirrored(cls, positions: Positions, y: Floats, forecast: Forecast) -> tuple[Self, Floats]:
        """The score, and the least that each calibration row scores.

        An interval that spent all of alpha on the lone tail would buy its width by missing large
        values. So each row of the other half scores as its mirror image in rank, and the bound is
        the tail's alpha / 2 quantile. Higher scores can only raise a threshold, so it still covers.
        """
        way = positions.lone_tail
        law = np.sort(way * (np.zeros(1) if positions.law is None else positions.law))
        is_alone = (np.diff(law, prepend=-math.inf) > 0) & (np.diff(law, append=math.inf) > 0)
        law = law[kept] if (kept := is_alone & is_alone[::-1]).any() else np.zeros(1)
        positions, places = positions.placed(y, forecast)
        order = np.argsort(places := way * places, kind="stable")
        places[order] = np.maximum(places[order], places[order[::-1]])
        # No mirror image of a position within the range may pass for one outside it.
        reach = positions.reach + 4 * float(abs(law).max())
        return cls(replace(positions, reach=reach), law), places

    def __repr__(self) -> str:
        return f"Centrality({self.positions.support!r})"

    def _mirror(self, place: Floats) -> Floats:
        """The position with as many training rows beyond it in the other tail. It undoes itself."""
        return -_through(place, self.law, -self.law[::-1])

    def score(self, y: Floats, forecast: Forecast) -> Floats:
        way = self.positions.lone_tail
        first, last = (way * self.positions.edge(y, forecast, end) for end in (-way, way))
        return np.asarray(np.maximum(first, self._mirror(last)).clip(np.median(self.law)))

    def bounds(self, threshold: Floats, forecast: Forecast) -> tuple[Floats, Floats]:
        way = self.positions.lone_tail
        # A steep stretch of the mirror magnifies rounding.
        other = self._mirror(threshold + REFIT * (1 + abs(threshold)))
        ends = {way: way * threshold, -way: way * other}
        lower, upper = (self.positions.values(ends[end], forecast, end) for end in (-1, 1))
        return lower, upper


def _through(x: Floats, known: Floats, images: Floats) -> Floats:
    """The piecewise linear map through some points, with slope 1 beyond them."""
    return np.asarray(np.interp(x, known, images) + (x - np.clip(x, known[0], known[-1])))
