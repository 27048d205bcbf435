"""Find the rows that were made up between two others of their class.

SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) makes them so, as do ADASYN and other heirs. Such a
row lies on its parents' segment to the last digits, which chance never gives. Once rounded, it
lines up no better than real rows can, and only its place in the table tells it.
"""

from collections.abc import Iterator

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.draws import fixed_generator
from coverset._core.labels import factorize, rows_by_code
from coverset._core.types import LabelArray
from coverset._tables.identity import RowHasher
from coverset._tables.structure.survey import Column, Survey, sampled

_FEWEST_ROWS, _MOST_COLUMNS = 25, 8
_LONGER, _MOST_REAL = 5, 5  # times as long as any other run of its class; rows at its start
_GLANCE, _LOOK = 12, 100  # rows of a class that are tested, at first and on suspicion
_FEWEST_DIRECTIONS = 12  # real lines, as of an amount and its tax, have few
_NEAREST, _MOST_COMPARED = 1_000, 250  # rows: with one that is tested; each with every other
_PRECISION = 1e-10  # in standard deviations, and in shares of a segment
_DENOMINATORS = np.arange(1, 400)
_LEAST_PROGRESS = 0.005  # the share of rows that a round must remove, for another to follow


def find_interpolated(survey: Survey, y: LabelArray) -> Ints | None:
    """The made-up rows of a table, if it has many."""
    labels, codes = factorize("y", y)
    start = _start_of_tail(survey, codes) or len(y)
    before = _on_segments(survey, rows_by_code(codes[:start], len(labels)))
    made = np.concatenate([*before, np.arange(start, len(y))])
    return np.sort(made) if len(made) else None


def _start_of_tail(survey: Survey, codes: Ints) -> int | None:
    """Where a mixed table ends, if runs follow that fill up its classes to exactly one size."""
    sizes, starts = np.bincount(codes), np.flatnonzero(np.diff(codes, prepend=-1))
    if np.ptp(sizes) or len(starts) < _FEWEST_ROWS + len(sizes):
        return None
    lengths, most = np.diff(starts, append=len(codes)), len(sizes) - 1
    is_long = lengths[-most:] >= np.maximum(_FEWEST_ROWS, sizes[0] // 4)
    if not (count := int(is_long[::-1].cumprod().sum())):
        return None
    numbers = [survey.whole(one.place).values for one in survey.columns if one.reading]
    if len(numbers) < 2:
        return None
    table, start = np.column_stack(numbers), int(starts[-count])
    for first, length in zip(starts[-count:], lengths[-count:], strict=True):
        real, made = table[:start][codes[:start] == codes[first]], table[first : first + length]
        runs = lengths[:-count][codes[starts[:-count]] == codes[first]]
        if not (len(runs) and length >= _LONGER * runs.max() and _may_stem_from(made, real)):
            return None
    return start


def _may_stem_from(made: Floats, real: Floats) -> bool:
    """Whether rows are mostly new, yet in the range of the others. The first few may be real."""
    real, made = np.vstack([real, made[:_MOST_REAL]]), made[_MOST_REAL:]
    is_inside = (real.min(axis=0) <= made) & (made <= real.max(axis=0))
    hasher = RowHasher(digits=15)
    return bool(is_inside.all() and np.isin(hasher(made), hasher(real)).mean() < 0.5)


def _on_segments(survey: Survey, classes: list[Ints]) -> list[Ints]:
    """The rows between two of their class, if some class has many and another has none."""
    columns = sorted(filter(_is_fine, survey.columns), key=lambda one: -len(one.distinct))
    if len(columns := columns[:_MOST_COLUMNS]) < 2:
        return []
    table = np.array(
        [(survey.whole(one.place).values - one.values.mean()) / one.values.std() for one in columns]
    )
    classes = [rows for rows in classes if len(rows) >= _FEWEST_ROWS]
    clouds = [np.nan_to_num(table.take(rows, axis=1), copy=False).T for rows in classes]
    if not any(_count_directions(cloud, _GLANCE) for cloud in clouds):
        return []
    counts = [_count_directions(cloud, _LOOK) for cloud in clouds]
    return [
        np.delete(rows, _ends(cloud))
        for rows, cloud, count in zip(classes, clouds, counts, strict=True)
        if count >= _FEWEST_DIRECTIONS and min(counts) <= 1
    ]


def _is_fine(column: Column) -> bool:
    """Whether it holds many fractions, and no blank."""
    if column.kind != "number" or column.is_whole or np.isnan(column.values).any():
        return False
    return len(column.distinct) >= max(_FEWEST_ROWS, len(column.values) // 10)


def _count_directions(cloud: Floats, count: int) -> int:
    """How many directions the segments have, on which a sample of so many rows lies."""
    rows, others = sampled(len(cloud), count), cloud[None]
    if len(cloud) > _NEAREST:
        lengths = np.einsum("rc,rc->r", cloud, cloud) / 2
        gaps = (lengths - cloud @ row for row in cloud[rows])
        others = cloud[np.array([one.argpartition(_NEAREST)[:_NEAREST] for one in gaps])]
    angles = np.sort(_segments(cloud[rows], others)[1])
    return int(np.sum(np.diff(angles, prepend=-np.inf) > 1e-6))


def _segments(own: Floats, others: Floats) -> tuple[Ints, Floats]:
    """The `own` rows that lie between two of their `others`, and the angle of each one's segment.

    Seen from such a row, both ends have one slope in any plane, so they sort next to each other.
    """
    others = np.broadcast_to(others, (len(own), *others.shape[1:]))
    plane = np.cos(np.outer([1, 2], np.arange(own.shape[1]) + 1))
    run, rise = (others @ axis - (own @ axis)[:, None] for axis in plane)
    angles = np.arctan(rise / np.where(run, run, np.inf))
    order = angles.argsort()
    rows, ranks = np.nonzero(np.diff(np.take_along_axis(angles, order, 1)) < 1e-8)
    ends = order[rows, ranks], order[rows, ranks + 1]
    between = np.flatnonzero(run[rows, ends[0]] * run[rows, ends[1]] < -(_PRECISION**2))
    between = between[np.unique(rows[between], return_index=True)[1]]
    rows, first, second = (one[between] for one in (rows, *ends))
    gone, way = own[rows] - others[rows, first], others[rows, second] - others[rows, first]
    shares = np.sum(gone * way, axis=1, keepdims=True) / np.sum(way**2, axis=1, keepdims=True)
    is_on = abs(gone - shares * way).max(axis=1) < _PRECISION
    # On a grid, or in a gap that was filled in equal steps, the share is a simple fraction.
    is_on &= abs(shares - (shares * _DENOMINATORS).round() / _DENOMINATORS).min(axis=1) > _PRECISION
    # And real rows repeat their values, where a made-up one has new values in two columns or more.
    is_on &= np.sum(np.sum(others[rows] == own[rows, None], axis=1) == 1, axis=1) >= 2
    return rows[is_on], angles[rows, first][is_on]


def _ends(cloud: Floats) -> Ints:
    """The rows that lie between no others. Those that a crowd hid show once it has gone."""
    rows, rng = np.arange(len(cloud)), fixed_generator()
    while True:
        count, parts = len(rows), _neighbourhoods(cloud, rows, rng)
        rows = np.concatenate(
            [np.delete(part, _segments(cloud[part], cloud[None, part])[0]) for part in parts]
        )
        if len(rows) >= (1 - _LEAST_PROGRESS) * count:
            return rows


def _neighbourhoods(cloud: Floats, rows: Ints, rng: np.random.Generator) -> Iterator[Ints]:
    """Small parts of some rows, by halving them along the line through two random ones."""
    if len(rows) <= _MOST_COMPARED:
        yield rows
        return
    first, second = cloud[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(cloud[rows] @ (first - second))], 2):
        yield from _neighbourhoods(cloud, half, rng)
