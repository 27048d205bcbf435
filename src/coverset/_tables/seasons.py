"""The length of the main cycle of some series: as given, as their dates say, or as they show."""

from statistics import NormalDist

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.checks import read_count
from coverset._core.errors import InputError
from coverset._tables.panels import History

_MOST_SEASON = 10_080
_MOST_SERIES, _MOST_STEPS = 200, 2048  # that are searched
_CYCLES = 4  # how many multiples of a season vouch for it
_FALSE_SEASONS = 0.01  # the chance of finding one where there is none
_WEAKEST = 0.03  # a correlation too slight to matter, however many series show it
_AS_GOOD = 0.8  # of a cycle's strength, at which a part of it is the season
_WILD = 2.5  # mean absolute changes
_ROUNDING = 1e-9  # of a value: the errors of a straight line have cycles of their own


def read_season(season: object, history: History) -> int:
    """Check a user's `season`. By default it is that of the dates, or else of the values."""
    if season is None:
        return history.calendar.season if history.calendar.is_dated else find_season(history)
    if (steps := read_count("season", season)) > _MOST_SEASON:
        raise InputError("season", f"is {steps:,}, and the limit is {_MOST_SEASON:,} steps.")
    return steps


def find_season(history: History) -> int:
    """The lag at whose multiples the series' changes surely repeat the most; 1 if at none."""
    changes = _changes(history)
    if not len(seasons := np.arange(2, changes.shape[1] // 2 + 1)):
        return 1
    products, squares, pairs = map(_lagged_sums, (changes, changes**2, np.sign(changes) ** 2))
    lags, pairs = seasons[:, None] * np.arange(1, _CYCLES + 1), np.rint(pairs)
    count = np.maximum(pairs[lags].sum(axis=1), 1)
    # A trend that bends lifts all lags alike. Noise lowers the first, so that one is left out.
    level = (products[2:].cumsum() / np.maximum(pairs[2:].cumsum(), 1))[lags[:, -1] - 2]
    strength = products[lags].sum(axis=1) / count - np.maximum(level, 0)

    # Neighbouring changes (Bartlett's formula) and series that move together tell less.
    overlaps = changes @ changes.T
    copies = np.sum(overlaps**2) / np.sum(overlaps.diagonal() ** 2)
    inflation = copies * (1 + 2 * (products[1] / products[0]) ** 2)
    error = np.sqrt(inflation * np.maximum(squares[lags].sum(axis=1), count)) / count
    sure = strength + NormalDist().inv_cdf(_FALSE_SEASONS / len(seasons)) * error
    if sure[best := sure.argmax()] < _WEAKEST:
        return 1
    is_part = (seasons[best] % seasons == 0) & (strength >= _AS_GOOD * strength[best])
    return int(seasons[is_part][0])


def _changes(history: History) -> Floats:
    """The latest changes of the longest series but straight ones, standardized. A gap is 0."""
    starts, ends = history.starts[:-2], history.starts[1:-1]
    if not len(history.values):
        return np.zeros((0, 0))
    # Ties go by value, so that the order of the series does not matter.
    longest = np.lexsort([history.values[ends - 1], ends - starts])[-_MOST_SERIES:]
    starts, ends = starts[longest], ends[longest]
    values = history.recent(starts, ends, min(int(np.max(ends - starts)), _MOST_STEPS))
    is_bent = abs(np.diff(values, 2)) > _ROUNDING * abs(values[:, 2:])
    changes = np.diff(values[is_bent.any(axis=1)])
    if not len(changes):
        return np.zeros((0, 0))
    changes -= np.nanmean(changes, axis=1, keepdims=True)
    changes = (changes / np.nanmean(abs(changes), axis=1, keepdims=True)).clip(-_WILD, _WILD)
    changes -= np.nanmean(changes, axis=1, keepdims=True)
    return np.asarray(np.nan_to_num(changes / np.nanstd(changes, axis=1, keepdims=True)))


def _lagged_sums(values: Floats) -> Floats:
    """The sum of x(t) x(t - lag) over all series, for each lag up to twice their length."""
    length = values.shape[1]
    power = np.sum(abs(np.fft.rfft(values, 2 * length)) ** 2, axis=0)
    return np.pad(np.fft.irfft(power)[:length], (0, length + 1))
