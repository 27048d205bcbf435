"""Classification scores that need no ranking of the labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from coverset.base.arrays import Array, as_float64, namespace, pick, row_counts
from coverset.parts.scores.settings import Score


def tie_slack(scores: Any) -> Any:
    """How far apart two scores can be and still be a tie.

    A model's last bits vary with its batch. Where rows repeat, the threshold is a score that many
    rows have, and they must not fall out of their sets when they are served one at a time. The
    noise shrinks towards probabilities of 0 and 1, where a confident model's scores crowd.
    """
    size = np.minimum(np.abs(scores), 2.0)
    return 1e-15 + 1e-12 * np.minimum(size, np.abs(1 - size))


class SetScore(Score):
    """How strange each label is beside a row's probabilities. Subclass it and write `scores`.

    A label is in the set exactly when its score is at most the threshold. With `randomized` set,
    `u` is a column of uniform draws, one a row; otherwise it is 1.
    """

    randomized: bool = False

    def scores(self, proba: Array, u: Any) -> Array:
        """A score for every cell of `proba`; larger is stranger."""
        raise NotImplementedError

    def of_labels(self, proba: Array, columns: Array, u: Any) -> Array:
        """The score of one given label in each row, as a column. Override it only for speed."""
        return pick(self.scores(proba, u), columns)

    def members(self, proba: Array, threshold: Array, u: Any) -> Array:
        """Which labels score at most `threshold`. Override it only for speed."""
        return as_float64(self.scores(proba, u)) <= threshold


@dataclass
class LAC(SetScore):
    """1 - p: the smallest sets on average (Sadinle, Lei and Wasserman 2019)."""

    def scores(self, proba: Array, u: Any) -> Array:
        return 1 - as_float64(proba)

    def of_labels(self, proba: Array, columns: Array, u: Any) -> Array:
        return self.scores(pick(proba, columns), u)


@dataclass
class Margin(SetScore):
    """The highest probability among the other labels, less the label's own."""

    def scores(self, proba: Array, u: Any) -> Array:
        xp = namespace(proba)
        proba = as_float64(proba)
        top = xp.max(proba, axis=1, keepdims=True)
        is_top = proba == top
        below = xp.max(xp.where(is_top, 0.0, proba), axis=1, keepdims=True)
        runner_up = xp.where(row_counts(is_top) > 1, top, below)
        return xp.where(is_top, runner_up, top) - proba
