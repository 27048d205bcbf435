"""Give up a learnt spread that does no better than a constant one."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from coverset._core.arrays import Floats
from coverset._models.scored import ModelWithBands
from coverset._models.size import ResidualSize
from coverset._models.spread import Spread
from coverset._models.target import TargetScale
from coverset._scores.intervals import Forecast

_JUDGED = slice(1, 4)  # the bands of 80% to 95%


def steadied(model: ModelWithBands, held_out: Forecast, y: Floats) -> ModelWithBands:
    """The model with normal bands of one width, unless its own are better by a standard error.

    An arm has few rows, from which a spread learns noise. Both are judged out of fold, by the
    interval score (Gneiting and Raftery 2007).
    """
    scale, levels = TargetScale.plain(y), np.array(model.spread.levels)
    size = np.abs(scale.forward(y) - scale.forward(held_out.pred)).mean() * (np.pi / 2) ** 0.5
    shape = np.tile([NormalDist().inv_cdf(1 - level / 2) for level in levels], 2)
    spread = Spread(ResidualSize(float(size)), shape)
    steady = replace(model, scale=scale, spread=spread, learnt=None)

    def losses(forecast: Forecast) -> Floats:
        lower, upper = (np.asarray(end)[:, _JUDGED] for end in (forecast.lower, forecast.upper))
        beyond = np.maximum(lower - y[:, None], y[:, None] - upper).clip(0)
        return np.asarray((upper - lower + 2 * beyond / levels[_JUDGED]).sum(axis=1))

    even = steady.around(held_out.pred, size * shape.reshape(2, 1, -1))
    gains = (losses(even) - losses(held_out)) / scale.knee
    return model if not size or gains.mean() > gains.std() / len(y) ** 0.5 else steady
