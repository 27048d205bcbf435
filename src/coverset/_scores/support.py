"""The values that a target can take, as far as its own values show them."""

import math

import numpy as np

from coverset._core.arrays import Floats
from coverset._scores.bands import NestedBands

_FEWEST_ROWS = 20


def learn_support(y: Floats) -> NestedBands:
    """The score that knows the target's limits: a floor at 0, or an end where values pile up."""
    if len(y) < _FEWEST_ROWS:
        return NestedBands()
    low, high, pile = float(y.min()), float(y.max()), max(len(y) / 200, 5)
    floor = low if np.count_nonzero(y == low) >= pile else 0.0 if low >= 0 else -math.inf
    cap = high if np.count_nonzero(y == high) >= pile else math.inf
    return NestedBands(floor, cap, whole=bool((y == np.round(y)).all()))


def learn_atoms(y: Floats) -> NestedBands:
    """The support, if values pile up on it: they are whole numbers, or sit on one of its ends."""
    support = learn_support(y)
    return (
        support
        if support.whole or np.isin([support.floor, support.cap], y).any()
        else NestedBands()
    )
