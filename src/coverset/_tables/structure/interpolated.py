"""Find the rows that were made up between two others of their class.

SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) makes them so, as do ADASYN and other heirs.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.draws import fixed_generator
from coverset._core.labels import factorize, rows_by_code
from coverset._core.types import LabelArray
from coverset._tables.structure.segments import MOST_COLUMNS, Cloud
from coverset._tables.structure.survey import Column, Survey

_FEWEST_MADE, _FEWEST_PARENTS = 20, 6  # distinct rows of a class
_GLANCE, _LOOK, _STARE = 8, 64, 256  # rows of a class that are tested, as suspicion grows
_MOST_ASTRAY = (_GLANCE, 1), (_LOOK, 3)  # of so many appended rows, those that may be on no segment
_LEAST_RATIO, _LEAST_Z = 5, 4.5  # by which made-up rows differ from real ones
_LEAST_ASTRAY_IF_SORTED = 0.4  # of real rows, where nothing else marks their end
_MOST_BY_CHANCE, _LEAST_EXCESS = 0.3, 0.3  # shares of a class in no order that lie on segments
_FEWEST_DIRECTIONS, _SAME_DIRECTION = 12, 0.99  # segments; a cosine
_FEWEST_LONG, _LONG = 40, 2**8  # segments; the odds against a row in the box of one lying on it
_MOST_COMPARED = 1_000  # rows, each with every other
_LEAST_PROGRESS = 0.005  # the share of rows that a round must remove, for another to follow


class _Class(NamedTuple):
    """A class's `rows`, a `cloud` of the distinct ones in order, and each row's place in it."""

    rows: Ints
    cloud: Cloud
    codes: Ints


def find_interpolated(survey: Survey, y: LabelArray) -> Ints | None:
    """The made-up rows of a table, if some class has many.

    Real rows line up too, above all on a coarse grid. So they are the measure of chance: those of
    the same class, where the others were appended to them, and else those of another class.
    """
    if (table := _cloud(survey)) is None:
        return None
    labels, codes = factorize("y", y)
    members = rows_by_code(codes, len(labels))
    every = (_Class(rows, *table[rows].distinct()) for rows in members if len(rows) > _FEWEST_MADE)
    large = [one for one in every if len(one.cloud) >= _FEWEST_MADE + _FEWEST_PARENTS]
    found = [*_appended(large)] or [*_shuffled(large)]
    return np.sort(np.concatenate(found)) if found else None


def _appended(classes: list[_Class]) -> Iterator[Ints]:
    """The made-up rows at the end of the table, where each class has a run of them."""
    for rows, cloud, codes in sorted(classes, key=lambda one: -one.rows[-1]):
        is_before_run = rows - np.arange(len(rows)) <= rows[-1] - len(rows)
        first = max(codes[is_before_run].max(initial=0) + 1, _FEWEST_PARENTS)
        if starts := range(first, len(cloud) - max(_FEWEST_MADE, len(cloud) // 10) + 1):
            if (start := _start_of_tail(cloud, starts)) is None:
                return
            yield rows[np.argmax(codes == start) :]


def _start_of_tail(cloud: Cloud, starts: range) -> int | None:
    """From where on the rows lie between those before, as those do not between each other."""

    def is_made_from(start: int) -> bool:
        head, tail = cloud[:start], cloud[start:]
        return all(_astray(tail, head, count).sum() <= most for count, most in _MOST_ASTRAY)

    if is_made_from(start := starts[0]):
        least = 0.0
    elif is_made_from(starts[-1]):
        start, least = start + bisect_left(starts, True, key=is_made_from), _LEAST_ASTRAY_IF_SORTED
    else:
        return None
    # A few more real rows may follow, and those are astray far more often.
    gains = cloud[start : start + _STARE].lie_among(cloud[:start]) - 0.8
    start += int(np.argmin(gains.cumsum() - gains))
    head, tail = cloud[:start], cloud[start:]
    real, made = _astray(head, head, _STARE), _astray(tail, head, _STARE)
    error = np.append(real, made).std() * (1 / len(real) + 1 / len(made)) ** 0.5
    least = max(least, _LEAST_RATIO * made.mean(), made.mean() + _LEAST_Z * error)
    is_clear = real.mean() > least and _count_directions(tail, head) >= _FEWEST_DIRECTIONS
    return start if is_clear else None


def _shuffled(classes: list[_Class]) -> Iterator[Ints]:
    """The rows on segments, in each class that has far more of them than one of its size."""

    def shares(count: int) -> Floats:
        return np.array([1 - _astray(one.cloud, one.cloud, count).mean() for one in classes])

    if len(classes) < 2 or np.ptp(glanced := shares(_GLANCE)) < 0.25 or glanced.min() > 0.5:
        return
    sizes, lined_up = np.array([len(one.cloud) for one in classes]), shares(_LOOK)

    @cache
    def lines(place: int) -> int:
        return _count_directions(classes[place].cloud, classes[place].cloud, _LONG)

    for place, (rows, cloud, codes) in enumerate(classes):
        most = min(lined_up[place] - _LEAST_EXCESS, _MOST_BY_CHANCE)
        peers = np.flatnonzero((lined_up <= most) & (2 * sizes >= len(cloud)))
        if len(peers) and lines(place) >= max(_FEWEST_LONG, _LEAST_RATIO * min(map(lines, peers))):
            yield rows[~np.isin(codes, _ends(cloud))]


def _astray(cloud: Cloud, others: Cloud, count: int) -> Bools:
    """Which rows of a sample lie between no two of the `others`."""
    return ~cloud.sample(count).lie_among(others)


def _count_directions(cloud: Cloud, others: Cloud, least_odds: float = 1) -> int:
    """Of the segments that a sample lies on. Real lines, as of an amount and its tax, have few."""
    near, far = cloud.sample(2 * _LOOK).ends_among(others)
    steps = (others.points[far] - others.points[near])[near >= 0]
    widths = np.maximum(abs(steps) / 2, 1)
    steps = steps[widths.prod(axis=1) >= least_odds * widths.max(axis=1)] * cloud.metrics[-1] ** 0.5
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return int(np.sum(~np.tril(abs(steps @ steps.T) > _SAME_DIRECTION, -1).any(axis=1)))


def _ends(cloud: Cloud) -> Ints:
    """The rows that lie between no others. Those that a crowd hid show once it has gone."""
    rows, rng = np.arange(len(cloud)), fixed_generator()
    while True:
        parts = [rows[part] for part in cloud[rows].neighbourhoods(_MOST_COMPARED, rng)]
        count = len(rows)
        rows = np.concatenate([part[~cloud[part].lie_among(cloud[part])] for part in parts])
        if len(rows) >= (1 - _LEAST_PROGRESS) * count:
            return rows


def _cloud(survey: Survey) -> Cloud | None:
    """The table's finest numbers. Ends may be near as those are given, or standardised."""
    columns = sorted(filter(_is_measure, survey.columns), key=lambda one: -len(one.distinct))
    if len(columns := columns[:MOST_COLUMNS]) < 2:
        return None
    steps = np.array([_step(one.distinct) for one in columns])
    # Single precision is allowed for, unless so few columns are fine that chance would then do.
    precision = 3e-7 if np.sum(steps == 0) > 2 else 1e-12
    units = np.maximum(steps, [precision * abs(one.distinct).max() for one in columns])
    centres, spreads = np.transpose([(one.values.mean(), one.values.std()) for one in columns])
    points = np.column_stack([survey.whole(one.place).values for one in columns])
    points = np.nan_to_num((points - centres) / units, copy=False)
    return Cloud(points, np.array([units, units / spreads]) ** 2)


def _is_measure(column: Column) -> bool:
    """Whether it holds numbers, with no blank, and is no id."""
    if column.kind != "number" or len(column.distinct) < 2 or np.isnan(column.values).any():
        return False
    return not column.is_whole or len(column.distinct) < len(column.values)


def _step(values: Floats) -> float:
    """That of the grid to which some ascending values were rounded, or 0 if to none."""
    steps = np.append(np.diff(values).min(), 10.0 ** -np.arange(7))
    places = (values[:: len(values) // _LOOK + 1] - values[0]) / steps[:, None]
    is_grid = (abs(places - places.round()).max(axis=1) < 0.01) & (places[:, -1] < 1e9)
    return float(steps[is_grid & (steps <= 1.01 * steps[0])].max(initial=0))
