"""Smooth many series at once, each as a local linear trend (Harvey 1989) on common knots."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Bools, Floats, Ints
from coverset._models.blurring import rounded

_MOST_KNOTS = 32
_USUAL_AHEAD = 0.2  # of a span, as in a backtest
_LEAST_JUMP = 5  # times a series' mean step
_VAGUE = 1e3  # a series' own mean may vary so many times as much as all the rest


class Prior(NamedTuple):
    """Variances over one span, beside a noise of 1: of a random walk, a slope, and its changes."""

    walk: float
    slope: float
    bend: float

    def covariance(self, at: Floats) -> Floats:
        low, high = np.minimum.outer(at, at), np.maximum.outer(at, at)
        moving = self.walk + self.slope * high + self.bend * low * (3 * high - low) / 6
        return np.asarray(_VAGUE * (1 + self.walk + self.slope) + low * moving)


class PanelRows(NamedTuple):
    """Each row's series, counted from 0 or else -1, and its time, target and weight."""

    series: Ints
    times: Floats
    z: Floats
    weights: Floats

    def take(self, rows: Ints) -> Self:
        return type(self)(self.series[rows], self.times[rows], self.z[rows], self.weights[rows])

    def steps(self) -> tuple[Ints, Ints]:
        """Each row that has a next one in its series, and that next one. They come in order."""
        order = np.lexsort([self.times, self.series])
        is_next = (np.diff(self.series[order]) == 0) & (self.series[order[1:]] >= 0)
        return order[:-1][is_next], order[1:][is_next]


class Smoother:
    """Curves that are straight between knots, of which there are about half as many as rows.

    To look `forward`, they crowd towards the latest row, and one more, a span after it, carries
    each curve on. Other curves stay level, so that a later row's union allows for a trend's end.
    """

    def __init__(self, rows: PanelRows, count: int, forward: bool) -> None:
        self.has_series = rows.series >= 0
        rows = rows.take(np.flatnonzero(self.has_series))
        self.rows = rows._replace(weights=rows.weights * ~_are_spikes(rows))
        self.sizes = np.bincount(rows.series, minlength=count)
        usual = int(np.median(self.sizes[self.sizes > 0]))
        at = np.linspace(0, 1, int(np.clip(usual // 2 + 1 + forward, 2, _MOST_KNOTS)))
        self.at = np.append(1 - (1 - at) ** 2, 2) if forward else at
        span = float(np.ptp(rows.times)) or 1.0
        self.knots = rows.times.max() + (self.at - 1) * rounded(span, span / 8)
        self.left, self.share = _between(self.knots, rows.times)

    def _summed(self, to_left: Floats, to_right: Floats) -> Floats:
        """The weighted sums, for each series and knot, of what rows give the knots around them."""
        cells, size = self.rows.series * len(self.at) + self.left, self.sizes.size * len(self.at)
        sums = np.bincount(cells, self.rows.weights * to_left, size).astype(float)
        sums += np.bincount(cells + 1, self.rows.weights * to_right, size)
        return sums.reshape(-1, len(self.at))

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        near, far, k = 1 - self.share, self.share, np.arange(len(self.at))
        gram = np.zeros((len(self.sizes), len(k), len(k)))
        gram[:, k, k] = self._summed(near**2, far**2)
        gram[:, k[:-1], k[1:]] = gram[:, k[1:], k[:-1]] = self._summed(near * far, 0 * far)[:, :-1]
        return gram, self._summed(self.rows.z * near, self.rows.z * far)

    def _posterior(self, prior: Prior) -> Floats:
        """Each series' covariance among the knots."""
        precision = self._moments[0] + np.linalg.inv(prior.covariance(self.at))
        return np.asarray(np.linalg.inv(precision))

    def doubts(self, prior: Prior) -> Floats:
        """How many times more than an active one each series' forecast errs, and 1 at least.

        That is high for one that has lain dormant. Backtests see only the active ones err, so the
        latest rows set the usual error, even where most series are dormant.
        """
        ahead = np.array([1 - _USUAL_AHEAD, _USUAL_AHEAD])
        variances = 1 + self._posterior(prior)[:, -2:, -2:] @ ahead @ ahead
        is_recent = self.rows.times >= np.quantile(self.rows.times, 1 - _USUAL_AHEAD)
        logs = np.log(variances / np.median(variances[self.rows.series[is_recent]])) / 2
        return np.exp(rounded(logs.clip(0), 1))

    def smooth(self, prior: Prior) -> tuple[Floats, Floats]:
        """Each series' values at the knots, NaN if it has no row; and leave-one-out predictions."""
        posterior, (series, times, z, weights) = self._posterior(prior), self.rows
        values = np.einsum("sij,sj->si", posterior, self._moments[1])
        values[self.sizes == 0] = np.nan
        sides = (self.left, 1 - self.share), (self.left + 1, self.share)
        leverage = weights * sum(
            posterior[series, i, j] * a * b for i, a in sides for j, b in sides
        )
        errors = (z - interpolated(self.knots, values, series, times)) / (1 - leverage)
        left_out = np.full(len(self.has_series), np.nan)
        left_out[self.has_series] = np.where(self.sizes[series] > 1, z - errors, np.nan)
        return values, left_out


def _are_spikes(rows: PanelRows) -> Bools:
    """The rows that jump far from their series, which then comes back.

    A jump in a series' last row is taken for one, unless most of the panel's jumps have lasted.
    """
    (earlier, later), z, count = rows.steps(), rows.z, rows.series.max() + 1
    before, after = np.tile(np.arange(len(z)), (2, 1))
    before[later], after[earlier] = earlier, later
    sizes, series = abs(z[later] - z[earlier]), rows.series[later]
    usual = np.bincount(series, sizes, count) / np.bincount(series, minlength=count).clip(1)

    def is_far_from(others: Ints) -> Bools:
        return np.asarray(abs(z - z[others]) > _LEAST_JUMP * usual[rows.series])

    is_jump = is_far_from(before) & is_far_from(before[before])
    is_spike = is_jump & (abs(z[after] - z[before]) < abs(z[after] - z) / 2)
    is_last = after == np.arange(len(z))
    jumps_last = np.count_nonzero(is_jump & ~is_last) > 2 * np.count_nonzero(is_spike)
    return np.asarray(is_spike | (is_jump & is_last & (not jumps_last)))


def interpolated(
    knots: Floats, values: NDArray[np.floating], series: Ints, times: Floats
) -> Floats:
    """Each row's place on the curve of its series, which is flat beyond the knots; or NaN."""
    left, share = _between(knots, times)
    found = values[series, left] * (1 - share) + values[series, left + 1] * share
    return np.where(series < 0, np.nan, found)


def _between(knots: Floats, times: Floats) -> tuple[Ints, Floats]:
    """The knot before each time, and the share of the way to the next."""
    places = np.interp(times, knots, np.arange(len(knots)))
    left = np.fmin(places, len(knots) - 2).astype(np.intp)
    return left, places - left
