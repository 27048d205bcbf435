"""Tell which rows of numbers lie on a straight segment between two others, but for rounding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._tables.identity import RowHasher
from coverset._tables.structure.survey import sampled

MOST_COLUMNS = 16  # two bits for each make a word
_NEAREST, _FINE = (
    5,
    1_000,
)  # rows tried as the nearer end, in each metric; units that a column spans
_MOST_PAIRS = 30_000  # of a row and another, at once


@dataclass(frozen=True)
class Cloud:
    """Rows of numbers, each column in a unit that its rounding errors stay under.

    `metrics` has a row of weights on the squared columns for each sense in which ends may be near.
    """

    points: Floats
    metrics: Floats

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Ints | slice) -> Self:
        return replace(self, points=self.points[rows])

    def sample(self, count: int) -> Self:
        return self[sampled(len(self), count)]

    def distinct(self) -> tuple[Self, Ints]:
        """Each row once, in order of first sight, and each row's place among those."""
        hashes = RowHasher(digits=15)(self.points)
        _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
        return self[np.sort(firsts)], np.argsort(np.argsort(firsts))[codes]

    def lie_among(self, others: Self) -> Bools:
        """Which rows lie between two of the `others`."""
        return np.asarray(self.ends_among(others)[0] >= 0)

    def ends_among(self, others: Self) -> Ints:
        """For each row, the places of two `others` that it lies strictly between, or -1."""
        columns, size = others.points.T.copy(), max(_MOST_PAIRS // len(others), 1)
        lengths = self.metrics @ columns**2
        # Each fine column hides the ends among more neighbours, but rules out more pairs at once.
        count = min(_NEAREST + 2 * int(np.sum(np.ptp(columns, axis=1) > _FINE)), len(others))
        ends = np.full((2, len(self)), -1)
        for start in range(0, len(self), size):
            own = self.points[start : start + size]
            squares = lengths[:, None] - 2 * (own * self.metrics[:, None]) @ columns
            rows, near, far = _segments(own, columns, squares, count)
            ends[:, start + rows] = near, far
        return ends

    def neighbourhoods(self, most: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Parts of at most so many rows, by halving them along the line through two random ones."""
        parts = [np.arange(len(self))]
        while parts:
            if len(rows := parts.pop()) <= most:
                yield rows
                continue
            first, second = self.points[rng.choice(rows, 2, replace=False)]
            along = self.points[rows] @ ((first - second) * self.metrics[0])
            parts += np.array_split(rows[np.argsort(along)], 2)


def _segments(own: Floats, columns: Floats, squares: Floats, count: int) -> Ints:
    """Each triple of a row, an end among the `count` nearest by any `squares`, and a far end."""
    # In no column may both ends lie on the same side of the row, and rounding never changes that.
    sides = np.zeros(squares.shape[1:], np.uint32)
    for cells, column in zip(own.T[..., None], columns, strict=True):
        sides <<= 1
        sides |= column > cells
        sides <<= 1
        sides |= column < cells
    squares[:, is_equal := sides == 0] = np.inf
    sides[is_equal] = ~np.uint32(0)
    nearest = np.hstack([*squares.argpartition(count - 1)[..., :count]])
    is_opposite = np.take_along_axis(sides, nearest, 1)[..., None] & sides[:, None] == 0
    rows, ranks, far = np.unravel_index(np.flatnonzero(is_opposite), is_opposite.shape)
    triples = np.array([rows, nearest[rows, ranks], far])
    # Each column then allows a range of shares of the way from one end to the other.
    least, most = np.zeros(len(rows)), np.ones(len(rows))
    for cells, column in zip(own.T, columns, strict=True):
        start = column[triples[1]]
        gone, way = abs(cells[triples[0]] - start), abs(column[triples[2]] - start) + 1e-9
        least, most = np.maximum(least, (gone - 1) / way), np.minimum(most, (gone + 1) / way)
        kept = np.flatnonzero(least < most)
        triples, least, most = triples[:, kept], least[kept], most[kept]
    return triples
