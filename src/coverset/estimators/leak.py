"""Recognise the rows that a model trained on, so that calibrating on them can be refused."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from coverset.base.arrays import Ints, is_foreign, to_numpy
from coverset.base.draws import mix
from coverset.base.rows import column_names, row_count
from coverset.parts.saved import Saveable

Hashes = NDArray[np.int64]
_FALSE_REFUSAL = 1e-6


@dataclass(eq=False)
class TrainingRows(Saveable):
    """Hashes of the rows that trained a model.

    Attributes
    ----------
    hashes : ndarray
        One for each distinct training row, features and target together.
    repeat_rate : float
        An upper bound on the chance that a fresh row equals a training row.
    totals : list of int
        The sum of the hashes of the training rows, and of all the rows that `fit` was given.
    """

    hashes: Hashes
    repeat_rate: float
    totals: list[int]

    @classmethod
    def of(cls, X: Any, y: Any, training: Ints) -> Self:
        """Remember the `training` rows of a table."""
        given = row_hashes(X, y)
        hashes, counts = np.unique(given[training], return_counts=True)
        # A fresh row repeats one about as often as a training row repeats another (Good 1953).
        # Repeats come in pairs at least, so there are half as many independent trials.
        unique, repeats = int((counts == 1).sum()), int(counts[counts > 1].sum())
        rate = special.betaincinv(repeats / 2 + 1, unique / 2, 0.999) if unique else 1.0
        # Where most rows repeat, a few unseen kinds decide the rate, so leave a margin.
        rate = min(1.0, rate + 0.05 * repeats / len(training))
        return cls(hashes, float(rate), [int(given[training].sum()), int(given.sum())])

    def refuse_leak(self, X: Any, y: Any) -> None:
        """Raise if more rows were trained on than repetition in the data explains."""
        given = row_hashes(X, y)
        seen, n = int(np.isin(given, self.hashes).sum()), len(given)
        chance = special.betainc(seen, n - seen + 1, self.repeat_rate) if seen else 1.0
        if chance < _FALSE_REFUSAL or int(given.sum()) in self.totals:
            raise ValueError(
                f"{seen:,} of these {n:,} rows are rows that `fit` trained on. A model errs less "
                "on those, so this leak would make the results too narrow and void the guarantee. "
                "Calibrate on fresh rows; `fit` has already calibrated on rows that it held out."
            )


def row_hashes(X: Any, y: Any) -> Hashes:
    """A hash of each row that ignores whether it comes as a frame, an array or a sparse matrix."""
    total = np.zeros(row_count(y), dtype=np.int64)
    columns = _columns(y)
    if sparse.issparse(X):
        cells = X.tocoo()
        np.add.at(total, cells.row, _cell_hashes(cells.data, cells.col + len(columns)))
    else:
        columns += _columns(X)
    for place, column in enumerate(columns):
        total += _cell_hashes(column, np.array([place]))
    return total


def _columns(table: Any) -> list[NDArray[Any]]:
    if (names := column_names(table)) is not None:
        is_pandas = hasattr(table, "iloc")
        return [
            np.asarray(table.iloc[:, i] if is_pandas else table[n]) for i, n in enumerate(names)
        ]
    try:
        cells = to_numpy(table) if is_foreign(table) else np.asarray(table)
    except ValueError:  # ragged rows, such as lists of tokens
        cells = np.array([str(row) for row in table])
    return list(cells.reshape(len(cells), -1).T)


def _cell_hashes(cells: NDArray[Any], places: NDArray[Any]) -> Hashes:
    """A zero hashes to zero, so sparse and dense rows agree."""
    if cells.dtype.kind in "biuf":
        numbers = cells.astype(np.float64) + 0.0
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
    else:
        from pandas import isna
        from pandas.util import hash_array

        text = np.fromiter(map(str, cells), dtype=object, count=len(cells))
        text[isna(cells)] = ""
        bits = hash_array(text).view(np.int64)
    return np.asarray(mix(mix(bits) * (2 * places.astype(np.int64) + 1)))
