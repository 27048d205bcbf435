"""Where the error of a forecast is centred and how far it reaches, from what its cutoff knew."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Floats, Ints, blocks
from coverset._models.forecasts.past import Past
from coverset._storage.saveable import Saveable

# What each feature adds to the log of the size, before there are any errors to learn from.
_PRIOR = {
    "constant": 0.0,
    "horizon": 0.25,
    "seasons back": 0.1,
    "length": -0.1,
    "level": 0.15,
    "growth": 0.25,
    "forecast to level": 0.3,
    "step change": 0.15,
    "noise": 0.25,
    "recent noise": 0.1,
    "phase change": 0.1,
    "zeros": 0.0,
    "gap to the last value": 0.0,
    "gap to the last season": 0.1,
}
_BAND_PRIOR = {"width": 0.5, "lean": 0.0}  # which halves the others
# How many errors each prior is worth. Some also take a share of the errors, however many they are,
# because a backtest of many series is still one stretch of time.
_CONSTANT_ROWS, _SIZE_ROWS, _HORIZON_ROWS = 6, 200, 100
_SHIFT_ROWS, _SHIFT_SHARE, _SIDE_ROWS, _SIDE_SHARE = 150, 0.01, 300, 0.03
_LEAST_ERROR, _MOST_ERROR = 0.15, 6.0  # in usual errors: exact hits and wild misses count as these
_STEPS, _BLOCK = 6, 2**14
_TINY = 1e-9  # the unit where nothing at all has varied


class Outlook(NamedTuple):
    """Forecasts, what was known when they were made, and their own band if they have one."""

    past: Past
    horizons: Ints
    pred: Floats
    band: tuple[Floats, ...] = ()

    def take(self, rows: Ints | slice) -> "Outlook":
        past, band = Past._make(one[rows] for one in self.past), (one[rows] for one in self.band)
        return Outlook(past, self.horizons[rows], self.pred[rows], tuple(band))


class Spreads(NamedTuple):
    """For each row, where the truth is centred, and the size of its errors below and above."""

    centre: Floats
    below: Floats
    above: Floats

    def scores(self, y: Floats) -> Floats:
        """How far `y` is from the centre, in the size of its own side. It rises with `y`."""
        return (y - self.centre) / np.where(y > self.centre, self.above, self.below)

    def values(self, scores: float | Floats) -> Floats:
        """The inverse of `scores`."""
        return self.centre + scores * np.where(np.greater(scores, 0), self.above, self.below)


@dataclass(eq=False, repr=False)
class ErrorModel(Saveable, tag="ErrorModel"):
    """Small regressions, pooled across series, for the errors of one forecaster.

    The size of an error is unit * exp(size @ features), by a gamma regression, where the unit is
    the series' volatility. The centre moves towards simple rival forecasts, as far as Huber's
    regression finds that the truth did. The sizes below and above the centre then get a gamma
    regression each. All are drawn to a prior, so that a few windows still give sensible answers.

    Attributes
    ----------
    relative_unit, least_unit : float
        For a series with few changes to go by: its unit as a share of its level, and where it has
        no level.
    limits : ndarray
        The least, the mean and the most of each feature in the backtest.
    by_horizon : ndarray
        A factor of the sizes at each horizon of the backtest.
    growth : float
        Past those, sizes grow as this power of the horizon.
    """

    relative_unit: float
    least_unit: float
    limits: Floats
    size: Floats
    shift: Floats
    sides: Floats
    by_horizon: Floats
    growth: float = 0.5
    floors: tuple[float, float] = (0.05, 0.5)  # in units: under a mean and a lone gap, for the log
    bend: float = 2.0  # in sizes: a rival further off than this pulls only logarithmically
    youth: float = 2.0  # with n values, the unit is 1 + youth / (n + 1) times as large

    @classmethod
    def cross_fit(
        cls, outlook: Outlook, y: Floats, periods: Ints, sample: Ints, overlap: float
    ) -> tuple[Self, Spreads]:
        """The model of a `sample` of rows, and the spreads of all, centred by other `periods`.

        A shock that is common to one period looks like a bias, and scores that were centred by it
        would hide it. `overlap` rows count as one, as windows share truths and series shocks.
        """
        seen, none = outlook.take(sample), np.empty(0)
        horizons = np.ones(outlook.horizons.max())
        self = cls(*_units(seen, y[sample]), none, none, none, none, horizons)
        unit, features, gaps = self._inputs(seen)
        is_known = ~np.isnan(features)
        mean = np.nansum(features, axis=1) / np.maximum(is_known.sum(axis=1), 1)
        filled = np.where(is_known, features, mean[:, None])
        self.limits = np.array([filled.min(axis=1), mean, filled.max(axis=1)])
        features, errors = self._centred(features), (y[sample] - seen.pred) / unit

        prior = np.array([*_PRIOR.values()])
        prior = np.append(prior / 2, [*_BAND_PRIOR.values()]) if outlook.band else prior
        penalty = overlap * np.append(_CONSTANT_ROWS, np.full(len(prior) - 1, _SIZE_ROWS))
        least = _LEAST_ERROR * (np.median(abs(errors[errors != 0])) if errors.any() else _TINY)
        self.size = _gamma_regression(features, np.fmax(abs(errors), least), prior, penalty)
        sizes = np.exp(self.size @ features)

        pulls, ratios = self._pulls(gaps, sizes), errors / sizes
        rest = [periods[sample] != period for period in range(periods.max() + 1)]
        firmness = overlap * _SHIFT_ROWS + _SHIFT_SHARE * len(sample)
        shifts = [_huber_regression(pulls[:, rows], ratios[rows], firmness) for rows in rest]
        self.shift = _huber_regression(pulls, ratios, firmness)
        errors -= sizes * (self.shift @ pulls)

        sizes = np.fmax(abs(errors), least)
        both = _gamma_regression(features, sizes, prior, penalty)
        penalty = np.full(len(prior), overlap * _SIDE_ROWS + _SIDE_SHARE * len(sample))
        penalty[0] = overlap * _SIDE_ROWS / 3
        sides = (np.flatnonzero(errors < 0), np.flatnonzero(errors > 0))
        self.sides = np.array(
            [_gamma_regression(features[:, rows], sizes[rows], both, penalty) for rows in sides]
        )
        ratios = np.minimum(sizes * np.exp(-both @ features), _MOST_ERROR)
        total, count = (np.bincount(seen.horizons - 1, w, len(horizons)) for w in (ratios, None))
        firmness = overlap * _HORIZON_ROWS
        self.by_horizon = (total / ratios.mean() + firmness) / (count + firmness)
        return self, self.predict(outlook, np.transpose(shifts)[:, periods])

    def predict(self, outlook: Outlook, shifts: Floats | None = None) -> Spreads:
        """The spreads of some rows. `shifts` has a column for each, in place of `shift`."""
        found = np.empty((3, len(outlook.pred)))
        for rows in blocks(len(outlook.pred), _BLOCK):
            unit, features, gaps = self._inputs(block := outlook.take(rows))
            sizes = np.exp(_combined(self.size, features := self._centred(features)))
            shift = self.shift if shifts is None else shifts[:, rows]
            found[0, rows] = block.pred + unit * sizes * _combined(shift, self._pulls(gaps, sizes))
            found[1:, rows] = [unit * np.exp(_combined(side, features)) for side in self.sides]
        horizons = np.arange(1, outlook.horizons.max(initial=0) + 1)
        factors = np.maximum(horizons / len(self.by_horizon), 1) ** self.growth
        factors *= self.by_horizon.take(horizons - 1, mode="clip")
        found[1:] *= factors[outlook.horizons - 1]
        return Spreads(*found)

    def _inputs(self, outlook: Outlook) -> tuple[Floats, Floats, Floats]:
        """Each row's unit; and in that unit, its features and its gaps to the rivals."""
        past, pred, (low, high) = outlook.past, outlook.pred, self.floors
        volatility, level = past.volatility, np.fmax(past.level, past.usual_level)
        # With few changes to go by, the unit is drawn towards the panel's usual share of the level.
        guess, share = self.relative_unit * np.fmax(level, abs(pred)), 1 / (past.length + 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            unit = np.where(
                volatility > 0, volatility * (guess / volatility) ** share, guess * share
            )
        unit = np.where((level == 0) | (unit == 0), np.maximum(unit, self.least_unit), unit)
        unit *= 1 + self.youth * share

        def log(sizes: Floats, floor: float) -> Floats:
            return np.log(abs(sizes) / unit + floor)

        level = log(past.level, high)
        features = [
            np.zeros(len(pred)),
            np.log(outlook.horizons),
            np.log(past.seasons_back),
            -np.log(share),
            level,
            level - log(past.usual_level, high),
            log(pred, high) - level,
            log(past.step_change, low),
            log(past.noise, low),
            log(past.recent_noise, low),
            log(past.phase_change, high),
            past.zeros,
            log(pred - past.last, high),
            log(pred - past.phase_last, high),
        ]
        gaps = [rival - pred for rival in (past.phase_last, past.phase_mean, past.last, past.mean)]
        gaps += [past.seasons_back * past.drift, past.last_change]
        if outlook.band:
            lower, upper = outlook.band
            gaps.append(lean := (lower + upper) / 2 - pred)
            features += [log(upper - lower, low), np.tanh(lean / (abs(upper - lower) + low * unit))]
        return unit, np.array(features), _or_zero(np.array(gaps) / unit)

    def _centred(self, features: Floats) -> Floats:
        """Features are held to the backtest's range, and one that is not known is at its mean."""
        least, mean, most = self.limits[..., None]
        features = _or_zero(features.clip(least, most) - mean)
        features[0] = 1.0
        return features

    def _pulls(self, gaps: Floats, sizes: Floats) -> Floats:
        return np.vstack([self.bend * np.arcsinh(gaps / (self.bend * sizes)), np.ones(len(sizes))])


def _units(outlook: Outlook, y: Floats) -> tuple[float, float]:
    """A high share of the level, and a low unit, among the series that have varied."""
    changes, levels = outlook.past.volatility, outlook.past.level
    if not (changes > 0).any():  # all are constant or new, so only their errors show a scale
        changes, levels = abs(y - outlook.pred), abs(outlook.pred)
    if not (is_varied := changes > 0).any():
        return _TINY, _TINY
    shares = changes[is_varied] / np.fmax(levels, changes)[is_varied]
    return float(np.quantile(shares, 0.75)), float(np.quantile(changes[is_varied], 0.1))


def _or_zero(values: Floats) -> Floats:
    np.copyto(values, 0.0, where=np.isnan(values))
    return values


def _combined(weights: Floats, rows: Floats) -> Floats:
    """`weights @ rows`, to the same last digit in any batch."""
    return sum(map(np.multiply, weights, rows), np.zeros(rows.shape[1]))


def _gamma_regression(features: Floats, sizes: Floats, prior: Floats, penalty: Floats) -> Floats:
    """Ridge regression of log E[size], by Fisher scoring from least squares on the logs."""
    inverse = np.linalg.inv(features @ features.T + np.diag(penalty))
    weights = prior + inverse @ (features @ (np.log(sizes) - prior @ features))
    for _ in range(_STEPS):
        excess = np.minimum(sizes * np.exp(-weights @ features), _MOST_ERROR) - 1
        weights += inverse @ (features @ excess - penalty * (weights - prior))
    return np.asarray(weights)


def _huber_regression(features: Floats, y: Floats, penalty: float) -> Floats:
    """Ridge regression under Huber's loss with its bend at 1, by majorizing steps from zero."""
    inverse = np.linalg.inv(features @ features.T + penalty * np.eye(len(features)))
    weights = np.zeros(len(features))
    for _ in range(_STEPS):
        weights += inverse @ (features @ np.clip(y - weights @ features, -1, 1) - penalty * weights)
    return weights
