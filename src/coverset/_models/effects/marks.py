"""Encode a table with a mark for each category, where those are few enough."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Bools, Floats
from coverset._core.holdout import Holdout
from coverset._models.table import CategoryColumn, Matrix, TableEncoder
from coverset._tables.columns import Columns

_MOST_MARKS, _MOST_CELLS = 200, 2**27


class MarkingEncoder(NamedTuple):
    """A category's mean target is shrunk, and would leave some confounding that a mark takes up.

    The `marked` columns lose their features in the `encoder`, and the others are `kept`.
    """

    encoder: TableEncoder
    marked: list[CategoryColumn]
    kept: Bools

    @classmethod
    def learn(cls, X: object, targets: Floats, holdout: Holdout) -> tuple[Self, Matrix]:
        """As `TableEncoder.learn`. Columns of fewer categories are marked first."""
        encoder, features = TableEncoder.learn(X, targets, holdout)
        encoder.judges_batches = False
        texts = [one for one in encoder.columns if isinstance(one, CategoryColumn)]
        texts.sort(key=lambda one: len(one.features))
        totals = np.cumsum([len(one.features) for one in texts])
        few = texts[: np.count_nonzero(totals <= min(_MOST_MARKS, _MOST_CELLS // holdout.n))]
        widths = [np.count_nonzero(scaling[1]) for scaling in encoder.scalings]
        # A table with nothing to go on is encoded as one constant feature.
        kept = np.repeat([one not in few for one in encoder.columns] or True, widths or 1)
        self = cls(encoder, [replace(one, features=np.eye(len(one.features))) for one in few], kept)
        return self, self._joined(X, features)

    def encode(self, X: object) -> Matrix:
        """`X` as numbers. Its columns are those of the training table."""
        return self._joined(X, self.encoder.encode(X))

    def _joined(self, X: object, features: Matrix) -> Matrix:
        table = Columns(X)
        marks = (one.encode(table[table.names.index(one.name)])[0] for one in self.marked)
        return np.hstack([features[:, self.kept], *marks], dtype=np.float32)
