"""Find the copies of rows in a table: exact ones, and those that differ by a stamp or a hair."""

from typing import TYPE_CHECKING

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, distinct
from coverset._core.draws import fixed_generator
from coverset._tables.identity import RowHasher
from coverset._tables.structure.survey import Column, Survey

if TYPE_CHECKING:
    from scipy import sparse

_FEWEST_COPIES, _FEWEST_ORIGINALS = 0.05, 30  # a share that can cost a point of coverage; rows
_FEWEST_COPIED, _PILE = 8, 4  # rows; times as often as the others that repeat
_COLUMNS_A_STAMP, _FEWEST_SHARED = 3, 3
_HAIR, _CLEARING = 0.005, 10  # of the middle half of a column's values; hairs
_MOST_NEAR, _MOST_CROWDED = 12, 0.25  # rows; of those that have a near copy
_MOST_COMPARED = 12  # columns; more would cost memory, and tell no more


def find_copies(
    survey: Survey, target: Floats, skipped: list[int], *, restamped: bool = False
) -> Ints | None:
    """A code for each row, which its copies share; or None if there are few.

    Rows of a few coarse columns repeat by chance, and new rows will repeat them too. Repeats are
    copies where rows that differ hardly ever agree on the finer half of the features. New rows also
    repeat a row that piles up, as dormant accounts do, so those are no copies.

    Copies that were `restamped` may differ in a few columns that never repeat, such as a load's id.
    """
    columns = [one for one in survey.columns if one.place not in skipped]
    columns.sort(key=lambda one: len(one.distinct), reverse=True)
    most = (1 - _FEWEST_COPIES) * len(target)
    if not columns or len(distinct(target[:, 0])) > most:
        return None
    most_stamps = len(columns) // _COLUMNS_A_STAMP * restamped
    if len(survey.whole(columns[most_stamps].place).distinct) > most:
        return None
    whole = (survey.whole(one.place) for one in columns)
    shared = [one for k, one in enumerate(whole) if k >= most_stamps or len(one.distinct) <= most]
    cells = [one.cells for one in shared]
    if restamped and len(cells) < _FEWEST_SHARED:
        return None
    # Without its time, a slow series repeats too. So fewer columns must tell such rows apart.
    is_by_time = restamped and len(shared) == len(columns)
    hasher, half = RowHasher(digits=15), (len(cells) + (not is_by_time)) // 2
    finer = hasher(*cells[:half])
    hashes = hasher(target, finer.view(np.int32).reshape(-1, 2), *cells[half:])
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    by_chance = len(firsts) - len(distinct(finer[firsts]))
    counts = np.bincount(codes)
    if np.sum(counts > 1) < max(_FEWEST_COPIED, 4 * by_chance) or len(firsts) < _FEWEST_ORIGINALS:
        return None
    is_piled, usual = _are_piled(counts, target[firsts, 0]), _usual(counts, target[firsts, 0])
    # A lone finer column may fix the rest, as a product does. Chance then shows by uneven counts.
    is_lone = len(shared) <= 2 or 2 * len(shared[1].distinct) < len(firsts)
    if is_lone and np.mean(((counts - usual) ** 2 / usual)[~is_piled]) > 2:
        return None
    return _apart(codes, is_piled)


def find_near_copies(survey: Survey, target: Floats, skipped: list[int]) -> Ints | None:
    """The same for copies that were rounded or jittered, which lie within a hair of each other.

    So do rows that are merely dense, but those have no clearing around them. Labels, dates and
    whole numbers that never repeat may be stamps, and are not compared.
    """
    most = (1 - _FEWEST_COPIES) * len(survey.rows)
    columns = [one for one in survey.columns if one.place not in skipped]
    columns = [one for one in columns if len(one.distinct) <= most or _has_fractions(one)]
    columns = sorted(columns, key=_fineness, reverse=True)[:_MOST_COMPARED]
    if len(columns) < _FEWEST_SHARED or not _has_close_pairs(columns, target[survey.rows, 0]):
        return None
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    columns = [Column(0, None, target[:, 0]), *(survey.whole(one.place) for one in columns)]
    points, kinds = np.unique([*map(_in_hairs, columns)], axis=1, return_inverse=True)
    gaps, nearest = KDTree(points.T).query(
        points.T, _MOST_NEAR, p=np.inf, distance_upper_bound=_CLEARING
    )
    is_near = gaps <= 1
    is_crowded = (np.isfinite(gaps) & ~is_near).any(axis=1) | is_near[:, -1]
    is_copied = is_near[:, 1]
    if is_copied.mean() < 2 * _FEWEST_COPIES or is_crowded[is_copied].mean() > _MOST_CROWDED:
        return None
    links = coo_array((is_near[is_near], (is_near.nonzero()[0], nearest[is_near])))
    count, groups = csgraph.connected_components(links, directed=False)
    # The groups come in order of the target, which must have no say in what is held out.
    _, firsts, codes = np.unique(groups[kinds.ravel()], return_index=True, return_inverse=True)
    codes = np.argsort(np.argsort(firsts))[codes]
    is_piled = _are_piled(np.bincount(codes), target[np.sort(firsts), 0])
    return _apart(codes, is_piled) if count >= _FEWEST_ORIGINALS else None


def _has_fractions(column: Column) -> bool:
    return column.kind == "number" and len(column.distinct) > 1 and not column.is_whole


def _fineness(column: Column) -> tuple[bool, int]:
    return _has_fractions(column), len(column.distinct)


def _in_hairs(column: Column, rows: Ints | slice = slice(None)) -> Floats:
    """Its values, in a unit within which copies agree. Only fractions may differ at all."""
    if not _has_fractions(column):
        return np.asarray(2 * _CLEARING * column.codes[rows], float)
    low, high = column.distinct[[(quarter := len(column.distinct) // 4), -1 - quarter]]
    hairs: Floats = (column.values[rows] - low) / (high - low) / _HAIR
    return np.nan_to_num(hairs, nan=-1e15)


def _has_close_pairs(columns: list[Column], target: Floats) -> bool:
    """A quick first look at the sample, along its finest column alone."""
    columns = [*columns, Column(0, None, target)]
    columns.sort(key=_fineness, reverse=True)
    if not _has_fractions(columns[1]):
        return False
    order = np.argsort(columns[0].values)
    first, second, gaps = order[:-1], order[1:], np.zeros(len(order) - 1)
    for column in columns[1:] + columns[:1]:
        gaps = np.maximum(gaps, abs(_in_hairs(column, first) - _in_hairs(column, second)))
        if len(kept := np.flatnonzero(gaps <= _CLEARING)) < _FEWEST_COPIED:
            return False
        first, second, gaps = first[kept], second[kept], gaps[kept]
    near, around = (int(np.sum(one)) for one in ((gaps > 0) & (gaps <= 1), gaps > 1))
    return near >= max(_FEWEST_COPIED, around)


def _usual(counts: Ints, targets: Floats) -> Floats:
    """How often each row's class usually repeats, as it may have been oversampled."""
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    logs = np.log(counts)
    means = np.where(sizes >= _FEWEST_COPIED, np.bincount(classes, logs) / sizes, logs.mean())
    return np.asarray(np.exp(means)[classes])


def _are_piled(counts: Ints, targets: Floats) -> Bools:
    usual = np.maximum(np.median(counts[counts > 1]), _usual(counts, targets))
    return np.asarray(counts > _PILE * usual)


def _apart(codes: Ints, is_piled: Bools) -> Ints | None:
    """The codes, with one of its own for each row of a pile; or None if few copies are left."""
    apart = np.where(is_piled[codes], ~np.arange(len(codes)), codes)
    codes = np.unique(apart, return_inverse=True)[1]
    return codes if codes.max() < (1 - _FEWEST_COPIES) * len(codes) else None


def sketched(X: "sparse.sparray") -> Floats:
    """Two random sums of a sparse row, each of half its cells. They agree only where those do."""
    rng = fixed_generator()
    halves = rng.permutation(X.shape[1])[:, None] % 2 == [0, 1]
    return np.asarray(X @ (halves * rng.uniform(1, 2, halves.shape)))
