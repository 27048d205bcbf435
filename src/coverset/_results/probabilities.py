"""Calibrated class probabilities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.labels import label_keys
from coverset._core.ranks import read_level
from coverset._core.types import ArrayLike, LabelArray
from coverset._guarantees.clauses import Clause, define
from coverset._guarantees.guarantee import Guarantee, compose
from coverset._results.boxes import by_output
from coverset._results.result import Columns, Index, Result, with_rows
from coverset._results.sets import Sets
from coverset._scores.ranked import APS

define(
    implied_sets=Clause(
        "Romano, Sesia and Candes 2020", "approximate", premise="the probabilities are calibrated"
    )
)


@dataclass(eq=False, repr=False)
class CalibratedProbabilities(Result):
    """The chance of each class, for each row.

    Attributes
    ----------
    proba : ndarray
        A column for each of `classes`. Each row sums to 1.
    lower, upper : ndarray or None
        The Venn-Abers pair of each class, widened to hold `proba`. The other methods have none.
    classes : ndarray
        The label of each column.
    guarantee : Guarantee
        What is promised, and on what assumption.
    index : pandas.Index or None
        The caller's index.
    """

    proba: Floats
    lower: Floats | None
    upper: Floats | None
    classes: LabelArray
    guarantee: Guarantee
    index: Index = None

    _per_row = ("proba", "lower", "upper")
    _target = "labels"

    def _at_level(self, alpha: float) -> Sets:
        """The fewest labels that leave out a chance of at most `alpha`, by `upper` if it is there.

        The labels that look least likely are those whose chance was estimated too low, so by
        `proba` the sets of many classes would fall short although every bound holds.
        """
        chances = self.proba if self.upper is None else self.upper
        total = chances.sum(axis=1, keepdims=True)
        mask = APS(randomized=False).scores(chances / total, 0.0) < 1 - alpha / total
        guarantee = compose(["implied-sets"], read_level(alpha), self.guarantee.n, {})
        return Sets(mask, self.classes, guarantee, self.index)

    def losses(self, y: ArrayLike) -> Floats:
        """1 where the truth is not among the fewest labels that hold 90% of the probability."""
        return self._at_level(0.1).losses(y)

    def _widened(self, rows: Ints, other: Self) -> Self:
        added = [(0, 0), (0, len(self.classes) - len(other.classes))]  # by a later calibration
        own = {name: np.pad(getattr(other, name), added) for name in self._per_row}
        for name, outer in (("lower", np.minimum), ("upper", np.maximum)):
            own[name] = outer(own[name], getattr(self, name)[rows])
        return replace(self, **{k: with_rows(getattr(self, k), rows, v) for k, v in own.items()})

    def _columns(self) -> Columns:
        labels, tables = label_keys(self.classes), super()._columns().items()
        return {k: v for name, t in tables for k, v in by_output(labels, **{name: t}).items()}

    def _summary(self) -> str:
        return f"{len(self):,} rows of probabilities over {len(self.classes):,} classes"
