"""Encode a table with a mark for each category, where those are few enough."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.holdout import Holdout
from coverset._models.table import CategoryColumn, Matrix, TableEncoder
from coverset._tables.columns import Columns, Texts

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
        """As `TableEncoder.learn`, for a dose and an outcome. The fewest categories go first."""
        encoder, features = TableEncoder.learn(X, targets, holdout)
        encoder.judges_batches = False
        texts = [one for one in encoder.columns if isinstance(one, CategoryColumn)]
        texts.sort(key=lambda one: len(one.features))
        totals = np.cumsum([len(one.features) for one in texts])
        few = texts[: np.count_nonzero(totals <= min(_MOST_MARKS, _MOST_CELLS // holdout.n))]
        parts = []
        for column, (_, units) in zip(encoder.columns, encoder.scalings, strict=True):
            is_kept = np.full(len(units), column not in few)
            # Through its mean outcome, the treatment's model would share the outcome's noise.
            is_kept[1:2] &= not isinstance(column, CategoryColumn)
            parts.append(is_kept[units > 0])
        # A table with nothing to go on is encoded as one constant feature.
        kept = np.concatenate(parts or [[True]])
        self = cls(encoder, [replace(one, features=np.eye(len(one.features))) for one in few], kept)
        return self, self._joined(X, features)

    def encode(self, X: object) -> Matrix:
        """`X` as numbers. Its columns are those of the training table."""
        return self._joined(X, self.encoder.encode(X))

    def unmarked(self, X: object, new: object) -> Iterator[tuple[Ints, Ints]]:
        """Both tables' codes, for each column with categories that lack a mark.

        A category that `X` lacks has the code -1. A column that is mostly such in `new` is skipped.
        """
        tables = Columns(X), Columns(new)
        marked = [one.name for one in self.marked if not one.unknown]
        for place, column in self.encoder.by_place.items():
            if isinstance(column, CategoryColumn) and column.name not in marked:
                known, asked = (Texts.of(column.name, table[place]) for table in tables)
                places = {text: code for code, text in enumerate(known.texts)}
                codes = np.array([places.get(text, -1) for text in asked.texts])[asked.codes]
                if np.mean(codes >= 0) > 0.5:
                    yield known.codes, codes

    def _joined(self, X: object, features: Matrix) -> Matrix:
        table = Columns(X)
        marks = (one.encode(table[table.names.index(one.name)])[0] for one in self.marked)
        return np.hstack([features[:, self.kept], *marks], dtype=np.float32)
