"""How the shape of the residuals varies, where rows are too few for a network to learn it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Floats
from coverset._models.blurring import rounded
from coverset._models.network import Loss
from coverset._models.optimizers import Adam
from coverset._storage.saveable import Saveable

_STEPS, _RATE = 60, 0.06
_PENALTY = 700.0  # on the slopes of standard clues, beside the sum of the rows' losses


@dataclass(eq=False, repr=False)
class ShapeLine(Saveable, tag="ShapeLine"):
    """A linear model of a few clues, for any loss.

    One shape for all rows suits a mostly-zero target worst: its low rows have the longest tails.
    `ends` are the target's floor and cap.
    """

    ends: Floats
    limits: Floats
    slopes: Floats
    intercept: Floats
    most_room: float = 5.0  # in sizes; an end that is further off makes no difference

    @classmethod
    def fit(cls, pred: Floats, sizes: Floats, ends: Floats, loss: Loss, outputs: int) -> Self:
        """Learn `outputs` numbers for each row, from its prediction and its size."""
        self = cls(ends, np.empty(0), np.empty(0), np.empty(0))
        clues, rows = self._clues(pred, sizes), np.arange(len(pred))
        centre, unit = clues.mean(axis=0), clues.std(axis=0) + 1e-3
        design = np.column_stack([np.ones(len(rows)), (clues - centre) / unit])
        optimizer = Adam(slopes := np.zeros((design.shape[1], outputs)), _RATE, (0.7, 0.9), 1e-8)
        for step in range(_STEPS):
            gradient = design.T @ loss(design @ slopes, rows)[1] + _PENALTY * slopes
            optimizer.step(gradient, 1 - step / _STEPS)
        self.limits = rounded(np.array([clues.min(axis=0), clues.max(axis=0)]), unit)
        self.slopes = slopes[1:] / unit[:, None]
        self.intercept = slopes[0] - centre @ self.slopes
        return self

    def _clues(self, pred: Floats, sizes: Floats) -> Floats:
        rooms = np.minimum(np.abs(pred - self.ends[:, None]) / sizes, self.most_room)
        return np.array([pred, np.log(sizes), *np.log1p(rooms)]).T

    def predict(self, pred: Floats, sizes: Floats) -> Floats:
        """A column for each output."""
        clues = self._clues(pred, sizes).clip(*self.limits)
        return np.asarray(clues @ self.slopes + self.intercept)
