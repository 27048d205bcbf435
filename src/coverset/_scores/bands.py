"""A score for forecasts that give each row nested quantile bands."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from coverset._core import ties
from coverset._core.arrays import Array, Floats, Ints, to_numpy
from coverset._core.checks import as_floats, as_matrix
from coverset._core.errors import InputError
from coverset._scores.intervals import Forecast, IntervalScore

_FLAT = 1e-10  # relative: a narrower band is only rounding


@dataclass
class NestedBands(IntervalScore, tag="NestedBands"):
    """The position of a value among nested bands (Gupta, Kuchibhotla and Ramdas 2022).

    The forecast's `lower` and `upper` have a column for each of K bands, which widen strictly. The
    prediction scores 0 and the ends of band k score k, linearly between the bands and beyond the
    last. So each side of each row has a shape of its own, and one forecast serves every level.

    Parameters
    ----------
    floor, cap : float
        A range that is believed to hold the targets. A value outside it scores K higher, so the
        guarantee holds even if the belief is wrong.
    whole : bool
        The targets are believed to be whole numbers, so the bounds are too. Any other value scores
        as the worse of the two whole numbers around it.
    """

    floor: float = -math.inf
    cap: float = math.inf
    whole: bool = False

    @property
    def ends(self) -> Floats:
        """The floor and the cap."""
        return np.array([self.floor, self.cap])

    def centre(self, pred: Floats) -> Floats:
        """Where the bands of each prediction start: at the nearest value within the range."""
        return np.asarray(np.minimum(np.maximum(pred, self.floor), self.cap))

    def score(self, y: Array, forecast: Forecast) -> Array:
        forecast = replace(forecast, pred=self.centre(forecast.pred))
        if not self.whole:
            return self._position(y, forecast)
        around = [
            np.where(value == np.round(forecast.pred), 0.0, self._position(value, forecast))
            for value in (np.floor(y), np.ceil(y))
        ]
        return np.maximum(*around)

    def _position(self, y: Floats, forecast: Forecast) -> Floats:
        outside = (y < self.floor) | (y > self.cap)
        bands = np.asarray(forecast.lower).shape[1]
        return np.asarray(abs(position_of(y, forecast)) + bands * outside)

    def bounds(self, threshold: Array, forecast: Forecast) -> tuple[Array, Array]:
        forecast = replace(forecast, pred=self.centre(forecast.pred))
        pred, (below, above) = forecast.pred, _half_widths(forecast)
        level, bands = threshold + np.zeros(pred.shape), below.shape[1] - 1

        def reach(widths: Floats, level: Floats) -> Floats:
            # The slack covers the rounding of a gap, which a short step magnifies in the score.
            return np.asarray(ties.widened(_half_width_at(widths, level)))

        lower = np.maximum(pred - reach(below, level), self.floor)
        upper = np.minimum(pred + reach(above, level), self.cap)
        if (level > bands).any():
            lower = np.minimum(lower, pred - reach(below, level - bands))
            upper = np.maximum(upper, pred + reach(above, level - bands))
        if self.whole:  # the nearest whole number is always in, so that no interval is empty
            lower = np.minimum(np.ceil(lower), np.round(pred)) + 0.0
            upper = np.maximum(np.floor(upper), np.round(pred)) + 0.0
        return np.where(level < 0, math.inf, lower), np.where(level < 0, -math.inf, upper)


def position_of(y: Floats, forecast: Forecast) -> Floats:
    """0 at the prediction, k at the upper end of band k, and -k at its lower end."""
    is_below, gap = y < forecast.pred, np.abs(y - forecast.pred)
    widths = np.where(is_below[:, None], *_half_widths(forecast))
    passed = (widths[:, 1:-1] < gap[:, None]).sum(axis=1)
    start, length = _segment(widths, passed)
    return np.asarray(np.where(is_below, -1, 1) * (passed + (gap - start) / length))


def offset_at(position: Floats, forecast: Forecast) -> Floats:
    """How far above the prediction each position lies: the inverse of `position_of`."""
    position = np.broadcast_to(position, forecast.pred.shape)
    widths = np.where((position < 0)[:, None], *_half_widths(forecast))
    return np.copysign(_half_width_at(widths, abs(position)), position)


def read_levels(levels: object, quantiles: object) -> list[float] | None:
    """Check the levels of the columns of `quantiles`, if there are any."""
    if levels is None and quantiles is None:
        return None
    if levels is None or quantiles is None:
        problem = "is missing: each column of `quantiles` goes with one of the `levels`."
        raise InputError("levels" if levels is None else "quantiles", problem)
    found = as_floats("levels", levels)
    if len(np.unique(found)) < max(len(found), 2) or not ((found > 0) & (found < 1)).all():
        problem = "must be two or more different numbers between 0 and 1, such as [0.1, 0.5, 0.9]."
        raise InputError("levels", problem)
    return list(found.tolist())


def read_quantiles(quantiles: object, levels: list[float], pred: object = None) -> Forecast:
    """Nested bands around the median, from a column of quantiles for each level.

    Crossed quantiles are sorted. Where a level has no mirror image, that end of its band is
    interpolated along normal scores. `pred` is only reported.
    """
    table = np.sort(to_numpy(as_matrix("quantiles", quantiles)).astype(float), axis=1)
    if table.shape[1] != len(levels):
        problem = f"has {table.shape[1]:,} columns, but there are {len(levels):,} `levels`."
        raise InputError("quantiles", problem)
    known = np.sort([NormalDist().inv_cdf(level) for level in levels]).round(6)
    outer = np.unique(abs(known[known != 0]))
    wanted = np.concatenate([-outer[::-1], [0], outer])
    left = (np.searchsorted(known, wanted, "right") - 1).clip(0, len(known) - 2)
    table = table[:, left] + np.diff(table)[:, left] * (wanted - known[left]) / np.diff(known)[left]
    median, steps = table[:, len(outer)], np.diff(table)
    # Bands must widen, and the last step sets the pace beyond them, so it may not be a sliver.
    usual, size = steps.mean(axis=1, keepdims=True), abs(median)[:, None]
    usual = np.where(usual > _FLAT * np.maximum(size, _FLAT), usual, size / 100 + (size < _FLAT))
    least = usual * np.append(np.full(len(outer) - 1, 1e-4), 0.5)
    below, above = np.hsplit(steps, 2)
    below, above = (np.maximum(side, least).cumsum(axis=1) for side in (below[:, ::-1], above))
    point = None if pred is None else as_floats("pred", pred)
    return Forecast(median, None, median[:, None] - below, median[:, None] + above, point)


def as_nested(forecast: Forecast, stretch: Floats | None) -> Forecast:
    """A forecast whose bands, if any, are nested, and which is `stretch` times as uncertain.

    A lone band gets a second that is 1 wider, so that its ends move by equal amounts, as in CQR.
    """
    if forecast.lower is None or forecast.upper is None:
        return forecast.scaled(stretch)
    if forecast.lower.ndim == 2:
        return replace(forecast, scale=stretch)
    pred = forecast.pred.clip(forecast.lower, forecast.upper)[:, None]
    least, growth = _FLAT * (abs(pred) + _FLAT), 1 if stretch is None else stretch[:, None]
    below, above = (
        (np.maximum(abs(end[:, None] - pred), least) + [0, 1] * np.maximum(least, 1)) * growth
        for end in (forecast.lower, forecast.upper)
    )
    return Forecast(pred[:, 0], None, pred - below, pred + above, forecast.point)


def _half_widths(forecast: Forecast) -> tuple[Floats, Floats]:
    """How far each band reaches below and above the prediction, after a first column of zeros."""
    pred = forecast.pred[:, None]
    below, above = pred - forecast.lower, forecast.upper - pred
    return np.concatenate([0 * pred, below], 1), np.concatenate([0 * pred, above], 1)


def _segment(widths: Floats, band: Ints) -> tuple[Floats, Floats]:
    """Where the step up from each row's `band` starts, and its length."""
    rows = np.arange(len(widths))
    start = widths[rows, band]
    return start, widths[rows, band + 1] - start


def _half_width_at(widths: Floats, level: Floats) -> Floats:
    level = np.maximum(level, 0)
    passed = np.minimum(level, widths.shape[1] - 2).astype(np.intp)
    start, length = _segment(widths, passed)
    return np.asarray(start + (level - passed) * length)
