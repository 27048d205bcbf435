"""Check numeric input once, at the edge. Nothing is broadcast, dropped or filled in."""

from collections.abc import Collection

import numpy as np

from coverset._core.arrays import (
    Array,
    Floats,
    all_true,
    as_float64,
    first_true,
    is_tensor,
    namespace,
    to_numpy,
)
from coverset._core.errors import InputError

_FLOAT64 = np.dtype(np.float64)


def as_numbers(name: str, values: object) -> Array:
    """`values` as a float32 or float64 array of any shape. Tensors stay on their device."""
    array: Array = values if is_tensor(values) else _numpy_numbers(name, values)
    array = array.detach() if hasattr(array, "detach") else array
    xp = namespace(array)
    if array.dtype in (xp.float64, xp.float32):
        return array
    if xp.isdtype(array.dtype, "complex floating"):
        raise InputError(name, "holds complex numbers. Complex data not supported.")
    is_half = xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits < 32
    return xp.astype(array, xp.float32 if is_half else xp.float64)


def _numpy_numbers(name: str, values: object) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan, values.data)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(name, "has rows of different lengths.") from None
    if array.dtype.kind in "fiubc":
        return array
    if array.dtype.kind in "mM":
        raise InputError(name, "holds dates or durations. Convert them to numbers, such as days.")
    cells = np.atleast_1d(np.asarray(values, dtype=object))
    numbers = np.empty(cells.shape)
    for place, cell in np.ndenumerate(cells):
        try:
            if isinstance(cell, str | bytes):
                raise TypeError
            numbers[place] = np.nan if is_missing(cell) else float(cell)
        except (TypeError, ValueError):
            raise InputError(name, f"is {cell!r}, which is not a number.", place[0]) from None
    return numbers


def is_missing(cell: object) -> bool:
    """Whether one value is None, NaN, NaT or pandas' NA."""
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def flattened(name: str, array: Array) -> Array:
    """One value a row: a column shaped (n, 1) and a lone value are flattened, nothing else."""
    if array.ndim == 1:
        return array
    if array.ndim == 0 or (array.ndim == 2 and array.shape[1] == 1):
        return namespace(array).reshape(array, (-1,))
    raise InputError(name, f"must hold one value a row, but has shape {tuple(array.shape)}.")


def as_vector(name: str, values: object, *, infinite: bool = False) -> Array:
    """`values` as flat float64, all finite; with `infinite`, only free of NaN."""
    is_clean = type(values) is np.ndarray and values.ndim == 1 and values.dtype is _FLOAT64
    vector = values if is_clean else as_float64(flattened(name, as_numbers(name, values)))
    xp = np if is_clean else namespace(vector)
    good = ~xp.isnan(vector) if infinite else xp.isfinite(vector)
    if not all_true(good):
        remedy = "Remove the row or supply its value: nothing is dropped or filled in silently."
        require(good, name, vector, remedy)
    return vector


def as_floats(name: str, values: object, *, infinite: bool = False) -> Floats:
    """`as_vector`, in main memory."""
    return to_numpy(as_vector(name, values, infinite=infinite))


def as_gapped(name: str, values: object) -> Floats:
    """`values` as flat float64 in main memory, with NaN for those that are missing."""
    return to_numpy(as_float64(flattened(name, as_numbers(name, values))))


def as_matrix(name: str, values: object, *, gaps: bool = False) -> Array:
    """`values` as a float64 table, finite or with `gaps` NaN. A flat input is one column."""
    matrix = as_float64(as_numbers(name, values))
    xp = namespace(matrix)
    if matrix.ndim > 2:
        raise InputError(name, f"must be a table, but has shape {tuple(matrix.shape)}.")
    matrix = matrix if matrix.ndim == 2 else xp.reshape(matrix, (-1, 1))
    good = ~xp.isinf(matrix) if gaps else xp.isfinite(matrix)
    require(good, name, matrix, "Every value must be a finite number.")
    return matrix


def as_scale(name: str, values: object) -> Array:
    """`values` as flat float64, all above zero."""
    scale = as_vector(name, values)
    require(scale > 0, name, scale, "A scale must be above 0; put a small floor under it.")
    return scale


def as_weights(name: str, values: object) -> Floats:
    """`values` as a flat float64 NumPy array, none negative."""
    weights = as_floats(name, values)
    require(weights >= 0, name, weights, "A weight must be 0 or more.")
    return weights


def require(good: Array, name: str, values: Array, remedy: str) -> None:
    """Raise an error that names the first value for which `good` is false."""
    if all_true(good):
        return
    bad = ~to_numpy(good)
    value = to_numpy(values)[bad][0]
    shown = "missing (NaN)" if np.isnan(value) else f"{value:g}"
    raise InputError(name, f"is {shown}. {remedy}", first_true(bad))


def require_rows(name: str, count: int) -> None:
    """Refuse to calibrate on nothing."""
    if count == 0:
        raise InputError(name, "is empty. Calibration needs rows that the model never trained on.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    for choice in choices:
        if value is choice or (type(value) is type(choice) and value == choice):
            return
    raise InputError(name, f"must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def read_count(name: str, value: object, row: int | None = None) -> int:
    """Check a whole number of steps or rows."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    number = float(value) if is_number and not isinstance(value, bool) else 0.0  # type: ignore[arg-type]
    if not (number >= 1 and number.is_integer()):
        raise InputError(name, f"must be a whole number, 1 or more, not {value!r}.", row)
    return int(number)
