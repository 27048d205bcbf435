"""Thresholds from weighted scores, for when new rows are not like the calibration rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, count_below
from coverset._core.ranks import Level
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, Threshold, require_scores


@dataclass(eq=False, repr=False)
class Weighted(Rule, tag="Weighted"):
    """The weighted quantile, with the new row's own weight at infinity (Tibshirani et al. 2019)."""

    scores: Floats
    weights: Floats
    clause = "weighted"

    def __post_init__(self) -> None:
        require_scores(self.scores)
        if self.weights.shape != self.scores.shape or not (self.weights >= 0).all():
            raise ValueError("Each score needs one weight of 0 or more.")

    @property
    def n(self) -> int:
        return len(self.scores)

    @cached_property
    def unit(self) -> float:
        """A unit in which sums cannot overflow, and equal or whole weights add exactly."""
        heaviest = float(self.weights.max(initial=0.0)) or 1.0
        if ((self.weights == heaviest) | (self.weights == 0)).all():
            return heaviest
        return math.ldexp(0.5, math.frexp(heaviest)[1])

    @cached_property
    def steps(self) -> tuple[Floats, Floats]:
        """The sorted scores, then infinity; and the weight below each, in `unit`s."""
        order = np.argsort(self.scores)
        below = np.cumulative_sum(self.weights[order] / self.unit, include_initial=True)
        return np.append(self.scores[order], np.inf), below

    def new_weights(self, extras: Extras) -> float | Floats:
        """The weights of the new rows."""
        assert extras.weights is not None
        return extras.weights

    def threshold(self, level: Level, extras: Extras = NO_EXTRAS) -> Threshold:
        scores, below = self.steps
        if below[-1] == 0:
            return math.inf
        with np.errstate(over="ignore"):
            needed = level.weight_needed(below[-1] + self.new_weights(extras) / self.unit)
        threshold: Floats = scores[count_below(below[1:], np.asarray(needed))]
        return threshold if threshold.ndim else float(threshold)

    def p_values(self, scores: Floats, u: float | Floats, extras: Extras = NO_EXTRAS) -> Floats:
        known, below = self.steps
        if below[-1] == 0:
            return np.asarray(np.ones_like(scores) * u)
        own = np.asarray(self.new_weights(extras) / self.unit)
        own = own[:, None] if own.ndim == 1 else own
        under = below[count_below(known[:-1], scores)]
        through = below[count_below(known[:-1], scores, "right")]
        return np.asarray((below[-1] - through + u * (through - under + own)) / (below[-1] + own))

    @cached_property
    def effective_rows(self) -> float:
        """Kish's effective sample size: how many equally weighted rows these are worth."""
        weights = self.weights / self.unit
        return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0

    def details(self) -> dict[str, float]:
        return {"effective_sample_size": self.effective_rows}

    def shortfall(self, level: Level, extras: Extras = NO_EXTRAS) -> str:
        return (
            f"their weight is too large beside the calibration rows, which are worth "
            f"{self.effective_rows:,.1f} equally weighted rows. They lie where calibration has "
            "little or no data: calibrate on more rows like them, or raise alpha."
        )

    def take(self, rows: Ints) -> Self:
        return type(self)(self.scores[rows], self.weights[rows])


class Recency(Weighted, tag="Recency"):
    """Weights that decay with age, where a new row weighs 1 (Barber et al. 2023)."""

    clause = "recency"

    @classmethod
    def decaying(cls, scores: Floats, decay: float) -> Self:
        """Weigh scores, oldest first, by `decay` to the power of their age."""
        return cls(scores, decay ** np.arange(len(scores), 0, -1, dtype=np.float64))

    def new_weights(self, extras: Extras) -> float | Floats:
        return 1.0

    def shortfall(self, level: Level, extras: Extras = NO_EXTRAS) -> str:
        return (
            f"the decayed weights add up to {self.weights.sum():,.1f}, and this level needs "
            f"{level.rows_needed():,}. Move `decay` closer to 1, add rows, or raise alpha."
        )


@dataclass(eq=False, repr=False)
class LabelShift(Weighted, tag="LabelShift"):
    """A weight for each class, so each label has its own threshold (Podkopaev and Ramdas 2021)."""

    class_weights: Floats
    clause = "label-shift"

    def new_weights(self, extras: Extras) -> float | Floats:
        return self.class_weights[None, :]
