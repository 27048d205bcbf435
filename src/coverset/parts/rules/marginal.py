"""One threshold for every row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverset.base.arrays import Floats, Ints
from coverset.base.ranks import Level
from coverset.parts.rules.rule import NO_EXTRAS, Extras, Rule, require_scores


def order_statistic(scores: Floats, rank: int) -> float:
    """The `rank`-th smallest score, counting from 1, or infinity past the end. It never sorts."""
    return math.inf if rank > len(scores) else float(np.partition(scores, rank - 1)[rank - 1])


@dataclass(eq=False, repr=False)
class Marginal(Rule):
    """The conformal order statistic of all the scores."""

    scores: Floats
    method = "marginal"

    def __post_init__(self) -> None:
        require_scores(self.scores)

    @property
    def n(self) -> int:
        return len(self.scores)

    @cached_property
    def sorted_scores(self) -> Floats:
        return np.sort(self.scores)

    def threshold(self, level: Level, extras: Extras = NO_EXTRAS) -> float:
        return order_statistic(self.scores, level.rank(self.n))

    def p_values(self, scores: Floats, u: Any, extras: Extras = NO_EXTRAS) -> Floats:
        below = np.searchsorted(self.sorted_scores, scores, side="left")
        through = below if np.isscalar(u) else np.searchsorted(self.sorted_scores, scores, "right")
        return np.asarray((self.n - through + u * (through - below + 1)) / (self.n + 1))

    def take(self, rows: Ints) -> Self:
        return type(self)(self.scores[rows])
