"""How the targets around a row scatter, as a process that holds no neighbours can tell it.

A process's mean is a weighted sum of the nearby targets. The same weights on their squares, their
cubes and the sizes of their errors give a local variance, skew and error, with no further solve.
"""

import numpy as np

from coverset._core.arrays import Floats, Ints

MOMENTS = 3


def moment_aims(target: Floats, errors: Floats) -> Floats:
    """The columns to weigh, from each row's target and its leave-one-out error."""
    return np.column_stack([target**2, target**3, abs(errors)])


def central(means: Floats, moments: Floats) -> Floats:
    """The weighted sums of `moment_aims`, with the powers taken about the process's `means`.

    Some weights are negative, and so may a variance be.
    """
    mean, (square, cube, error) = means[:, 0], moments.T
    variance = square - mean * mean
    return np.array([variance, cube - mean * (square + 2 * variance), error]).T


def left_out_moments(weights: Floats, precision: Floats, target: Floats, rows: Ints) -> Floats:
    """What some of a cell's `rows` would get from `central`, had each not been in the cell.

    Its mean would then give the other targets these `weights`. A row's target also moves its
    neighbours' errors, so those are taken without it too. Dropping a row from the inverse
    covariance `precision` is a step of Gaussian elimination.
    """
    dual, diagonal = precision @ target, precision.diagonal()
    steps = precision[rows] / -diagonal[rows, None]
    pivots = diagonal + steps * precision[rows]
    pivots[np.arange(len(rows)), rows] = 1
    errors = (dual.T + steps * dual[rows]) / pivots
    moments = weights @ moment_aims(target, np.zeros_like(target))
    moments[:, -1] = np.vecdot(weights, abs(errors))
    return central(weights @ target, moments)
