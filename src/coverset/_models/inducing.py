"""Made-up rows that lie where the real ones do, so that a process need keep none of those."""

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._models.scaling import FeatureScaler
from coverset._models.table import Matrix

FEWEST_ROWS = 10
"""That any stored point stands for."""

_LEAST_SPREAD = 0.05  # in normal scores, so that not even a row with ten copies is drawn as it is


def inducing_rows(
    features: Matrix, places: Floats, scaler: FeatureScaler, draws: int, rng: np.random.Generator
) -> Matrix:
    """`draws` rows for each of `features`, made from summaries of small groups of nearby `places`.

    Each cell is drawn on its own, from its group's mean, variance and share of blanks. So the draws
    say nothing of which values came together in one row.
    """
    scores, drawn = scaler.normal_scores(features), []
    for group in _groups(places):
        own = scores[group]
        counts = (~np.isnan(own)).sum(axis=0)
        mean = np.nansum(own, axis=0) / np.maximum(counts, 1)
        spread = np.sqrt(np.nansum((own - mean) ** 2, axis=0) / np.maximum(counts, 1))
        shape = (draws * len(own), own.shape[1])
        cells = mean + np.maximum(spread, _LEAST_SPREAD) * rng.standard_normal(shape)
        # The mean of a value or two would be those values.
        is_known = (rng.random(shape) * len(own) < counts) & (counts > 2)
        drawn.append(np.where(is_known, cells, np.nan))
    return scaler.from_normal_scores(np.vstack(drawn)).astype(np.float32)


def _groups(places: Floats) -> list[Ints]:
    """Cut the rows in two along their main axis, again and again, down to `FEWEST_ROWS`."""
    waiting, groups = [np.arange(len(places))], []
    while waiting:
        rows = waiting.pop()
        if len(rows) < 2 * FEWEST_ROWS:
            groups.append(rows)
            continue
        centred = places[rows] - places[rows].mean(axis=0)
        along = centred @ centred[np.argmax((centred**2).sum(axis=1))]
        for _ in range(2):  # the power method
            along = centred @ (centred.T @ along / (np.abs(along).max() or 1))
        order = np.argsort(along, kind="stable")
        # The cut that leaves the least variance, and is even enough to keep the cuts few.
        least = max(FEWEST_ROWS, len(rows) // 8)
        cuts = np.arange(least, len(rows) - least + 1)
        gains = np.cumsum(along[order])[cuts - 1] ** 2 / (cuts * (len(rows) - cuts))
        waiting += np.split(rows[order], [cuts[np.argmax(gains)]])
    return groups
