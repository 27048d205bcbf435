"""One threshold for every row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, count_below
from coverset._core.ranks import Level
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, require_scores

_SAMPLE = 4096
_MOST_STRIDE = 61  # a prime, so that it falls in step with no usual period of the rows


def order_statistic(scores: Floats, rank: int) -> float:
    """The `rank`-th smallest score, counting from 1, or infinity past the end. It never sorts."""
    n = len(scores)
    if rank > n:
        return math.inf
    if n >= 16 * _SAMPLE:
        # A sample brackets the answer, so few scores are copied (Floyd and Rivest 1975).
        sample = np.sort(scores[:: min(n // _SAMPLE, _MOST_STRIDE)])
        place = len(sample) * rank / n
        margin = 2 + 4 * math.sqrt(place * (1 - rank / n))
        edges = np.concatenate([[-np.inf], sample, [np.inf]])
        low, high = edges.take([int(place - margin), int(place + margin)], mode="clip")
        is_kept = scores >= low
        below = n - np.count_nonzero(is_kept)
        is_kept &= scores <= high
        bracket = scores.compress(is_kept)
        if below < rank <= below + len(bracket):
            scores, rank = bracket, rank - int(below)
    # Integers are selected faster. Read as such, floats from 0 up keep their order and the rest lie
    # below them, so an answer from 0 up is right.
    ordered = scores.astype(np.float64)
    ordered.view(np.int64).partition(rank - 1)
    if math.copysign(1, ordered.item(rank - 1)) < 0:
        ordered.partition(rank - 1)
    return ordered.item(rank - 1)


@dataclass(eq=False, repr=False)
class Marginal(Rule, tag="Marginal"):
    """The conformal order statistic of all the scores."""

    scores: Floats
    is_constant = True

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

    def p_values(self, scores: Floats, u: float | Floats, extras: Extras = NO_EXTRAS) -> Floats:
        below = count_below(self.sorted_scores, scores)
        if not isinstance(u, np.ndarray):  # in few passes, as there may be millions
            return np.asarray((self.n + u - below) / (self.n + 1))
        through = count_below(self.sorted_scores, scores, "right")
        return np.asarray((self.n - through + u * (through - below + 1)) / (self.n + 1))

    def take(self, rows: Ints) -> Self:
        part = object.__new__(type(self))  # its scores are checked already
        part.scores = self.scores.take(rows)
        return part
