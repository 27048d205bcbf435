"""Part a table into overlapping cells of nearby rows, each small enough to solve a process in."""

import numpy as np

from coverset._core.arrays import Floats, Ints, blocks
from coverset._models.inducing import FEWEST_ROWS
from coverset._models.kernel import lifted, squared_distances

_CORE_SHARE = 0.45  # of a cell's rows; the others are its margin, owned by the cells around it


def cell_centres(places: Floats, cell_rows: int, rng: np.random.Generator) -> Floats:
    """A few rounds of k-means. Each centre is the mean of many rows."""
    if len(places) <= 2 * cell_rows:
        return np.asarray(places.mean(axis=0, keepdims=True))
    centres = rng.choice(places, int(len(places) / (_CORE_SHARE * cell_rows)) + 1, replace=False)
    for _ in range(8):
        owners, _ = _nearest(places, centres)
        kept = np.flatnonzero(np.bincount(owners) >= FEWEST_ROWS)
        centres = np.array([places[owners == k].mean(axis=0) for k in kept])
    return centres


def cell_members(places: Floats, centres: Floats, cell_rows: int) -> tuple[Ints, list[Ints]]:
    """Each row's nearest centre, and each centre's rows: its own, then those it nearly owns."""
    (owners, own_gaps), cells, places = _nearest(places, centres), [], lifted(places)
    for k, centre in enumerate(lifted(centres)):
        gaps = squared_distances(centre[None], places)[0] - own_gaps
        gaps[owners == k] = -np.inf
        size = int(np.clip(np.count_nonzero(owners == k), cell_rows, 2 * cell_rows))
        if len(centres) == 1 or size > len(gaps):
            size = len(gaps)
        near = np.flatnonzero(gaps <= np.partition(gaps, size - 1)[size - 1])
        cells.append(near[np.argsort(gaps[near], kind="stable")[:size]])
    return owners, cells


def _nearest(places: Floats, centres: Floats) -> tuple[Ints, Floats]:
    """Each place's nearest centre, and the squared distance to it."""
    owners, least, centres = np.empty(len(places), np.intp), np.empty(len(places)), lifted(centres)
    for rows in blocks(len(places), 2**10):
        gaps = squared_distances(lifted(places[rows]), centres)
        owners[rows], least[rows] = gaps.argmin(axis=1), gaps.min(axis=1)
    return owners, least
