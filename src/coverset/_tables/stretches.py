"""One hash of some rows, by which they are found again wherever they lie together."""

from typing import TypeAlias

import numpy as np

from coverset._core.arrays import Bools
from coverset._core.draws import mix
from coverset._tables.keys import Hashes
from coverset._tables.leak import has_few_kinds

Stretch: TypeAlias = tuple[int, int, bool, int]
"""Its size, its salt, whether its order counts, and its hash."""

_BASE = 0x5851F42D4C957F2D  # odd, so that no power of it is 0


def stretch_of(rows: Hashes, salt: int) -> Stretch:
    is_ordered = has_few_kinds(rows)
    return len(rows), salt, is_ordered, int(_terms(rows, salt, is_ordered)[0].sum())


def are_of(stretch: Stretch, rows: Hashes) -> Bools:
    """Which rows lie together as that stretch."""
    size, salt, is_ordered, total = stretch
    flags = np.zeros(len(rows), bool)
    if not 0 < size <= len(rows):
        return flags
    terms, weights = _terms(rows, salt, is_ordered)
    sums = np.cumsum(np.append(0, terms))
    expected = total * np.append(1, weights)[: len(rows) - size + 1]
    for start in np.flatnonzero(sums[size:] - sums[:-size] == expected).tolist():
        flags[start : start + size] = True
    return flags


def _terms(rows: Hashes, salt: int, is_ordered: bool) -> tuple[Hashes, Hashes]:
    """What each row adds to a rolling hash (Karp and Rabin 1987), and the weight of its place."""
    weights = np.cumprod(np.full(len(rows), _BASE if is_ordered else 1, np.int64))
    return mix(mix(rows) + salt) * weights, weights
