"""Check a matrix of class probabilities."""

import numpy as np

from coverset._core.arrays import (
    Array,
    as_float64,
    by_columns,
    first_true,
    namespace,
    row_sums,
    to_numpy,
)
from coverset._core.checks import as_numbers
from coverset._core.errors import InputError

# Half precision and files with two decimals stay within this; logits and sigmoids do not.
_SUM_TOLERANCE = 0.05
_LOGITS_HINT = "If these are logits, pass logits=True."


def as_class_matrix(name: str, values: object) -> Array:
    """`values` as floats with a column for each class. `probabilities` checks the cells."""
    matrix = as_numbers(name, values)
    if matrix.ndim != 2:
        raise InputError(
            name,
            f"must have a row for each case and a column for each class, not shape "
            f"{tuple(matrix.shape)}. For one row pass [row]; for the chance p of the second of "
            "two classes pass np.column_stack([1 - p, p]).",
        )
    return matrix


def probabilities(name: str, matrix: Array, rows: slice, *, logits: bool = False) -> Array:
    """Some rows of `matrix` as checked probabilities.

    It takes a block of rows so that the check reads them while the kernel has them in the cache.
    """
    block = by_columns(matrix[rows, :])
    xp = namespace(block)
    if block.shape[0] == 0:
        return block
    if logits:
        block = softmax(block)
    off_by = xp.max(xp.abs(row_sums(block) - 1))
    if (xp.min(block) >= 0) & (off_by <= _SUM_TOLERANCE):  # NaN fails both
        return block
    cells = to_numpy(block)
    totals = cells.sum(axis=1)
    row = first_true(~((cells.min(axis=1) >= 0) & (abs(totals - 1) <= 0.999 * _SUM_TOLERANCE)))
    if not np.isfinite(totals[row]):
        problem = "holds a missing (NaN) or infinite value. Remove the row or supply its values."
    elif cells[row].min() < 0:
        problem = f"holds the negative value {cells[row].min():g}. {_LOGITS_HINT}"
    else:
        problem = f"sums to {totals[row]:g}, not 1. Give a column for every class. {_LOGITS_HINT}"
    raise InputError(name, problem, (rows.start or 0) + row)


def softmax(logits: Array) -> Array:
    """Each row of logits as probabilities."""
    xp = namespace(logits)
    logits = as_float64(logits)
    with np.errstate(invalid="ignore"):  # an infinite logit gives NaN, which is then reported
        odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    return odds / row_sums(odds)
