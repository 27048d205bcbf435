"""Weights that were estimated make a guarantee approximate, so they must know it wherever they go.

Their type says so through NumPy's arithmetic. Frames, lists and files keep no type, so their
logarithms also lie on a fine grid, which rescaling shifts as a whole and clipping only thins.
"""

import math

import numpy as np

from coverset._core.arrays import Floats

_STEP = 1e-8 * math.pi  # of the grid: no weights that people write down are on it
_ROUNDING = 2e-14  # of a logarithm, after some arithmetic and a file
_MOST_READ, _MOST_COMPARED = 1000, 100


class EstimatedWeights(np.ndarray[tuple[int], np.dtype[np.float64]]):
    """An array of estimated weights."""


def as_estimated(weights: Floats) -> Floats:
    """`weights`, marked. Each is rounded down, which moves no threshold that lay on a rank."""
    with np.errstate(divide="ignore"):
        steps = np.floor(np.log(weights) / _STEP - 0.5) + 0.5
    return np.asarray(np.exp(steps * _STEP)).view(EstimatedWeights)


def are_estimated(given: object, weights: Floats) -> bool:
    """Whether the checked `weights`, `given` by a user, were marked."""
    sample = weights[:: len(weights) // _MOST_READ + 1]
    logs = np.sort(np.log(sample[sample > 0]))
    logs = logs[np.diff(logs, prepend=-math.inf) > _STEP / 2][:_MOST_COMPARED]
    # The grid's own offset gives away even a lone value, unless that was rescaled.
    offsets = np.sort(np.append(logs % _STEP, _STEP / 2))
    marked = int(np.count_nonzero(np.diff(offsets) < _ROUNDING))
    return isinstance(given, EstimatedWeights) or 10 * marked > len(logs)
