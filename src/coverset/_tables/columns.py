"""Split whatever a user passes into named columns of numbers, dates or text, and join them."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import NamedTuple, Self, TypeAlias, cast

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, to_numpy
from coverset._core.checks import is_missing
from coverset._core.errors import InputError
from coverset._core.frames import as_frame, as_series, is_pandas, is_sparse
from coverset._core.labels import label_keys
from coverset._core.types import Label, LabelArray
from coverset._tables.rows import Rows, column_names, column_places

Cells: TypeAlias = LabelArray
"""One column: numbers, datetime64 in UTC, or objects."""

_FEW_ROWS = 16


class Columns:
    """The columns of a frame, an array, a sparse matrix or a list, each taken on demand."""

    names: list[Label]
    is_named: bool
    rows: int
    native: Callable[[int], object]
    """The column at a place, in its own library's type."""
    _cells: Cells | None  # all of them, once `few_numbers` has taken them out

    def __init__(self, X: object) -> None:
        self._table, self._cells = X, None
        if is_pandas(X) and X.ndim == 2:
            self._hold(X.columns.tolist(), len(X), lambda j: X.iloc[:, j])
        elif (frame := as_frame(X)) is not None:
            self._hold(frame.columns, len(frame), lambda j: frame[:, j].to_native())
        elif is_sparse(X):
            matrix = X.tocsc()
            self._hold(X.shape[1], X.shape[0], lambda j: matrix[:, [j]].toarray().ravel())
        elif isinstance(X, list) and X and isinstance(X[0], Mapping):
            keys = list(dict.fromkeys(key for record in X for key in record))
            self._hold(keys, len(X), lambda j: _objects([record.get(keys[j]) for record in X]))
        else:
            # NumPy would turn a list that mixes words and numbers into text of one vast width.
            array = np.array(X, dtype=object) if isinstance(X, list | tuple) else to_numpy(X)
            if array.ndim == 0:
                raise InputError("X", f"must be a table of rows, not {type(X).__name__}.")
            array = array.reshape(len(array), math.prod(array.shape[1:]))
            self._hold(array.shape[1], len(array), lambda j: array[:, j])

    def _hold(
        self, names: Sequence[object] | int, rows: int, take: Callable[[int], object]
    ) -> None:
        self.is_named = not isinstance(names, int)
        labels = range(names) if isinstance(names, int) else names
        self.names = [name if isinstance(name, int) else str(name) for name in labels]
        self.rows, self.native = rows, take

    def few_numbers(self, places: list[int]) -> Floats | None:
        """Some columns of a few rows at once, or None unless they hold plain numbers.

        Taking columns out one by one would be most of the cost of a lone request.
        """
        X = self._table
        if self.rows > _FEW_ROWS or len(getattr(X, "shape", ())) != 2:
            return None
        if self._cells is None:
            if type(X) is np.ndarray or is_pandas(X):
                self._cells = X.to_numpy() if is_pandas(X) else X
            elif (frame := as_frame(X)) is not None:  # by rows: one type would recount durations
                flat = _objects([cell for row in frame.rows() for cell in row])
                self._cells = flat.reshape(frame.shape)
            else:
                return None
        cells = self._cells.take(places, axis=1)
        is_plain = cells.dtype.kind in "iuf" or set(map(type, cells.flat)) <= {int, float, bool}
        return cells.astype(np.float64, copy=False) if is_plain else None

    def __getitem__(self, place: int) -> Cells:
        if self._cells is not None and set(map(type, self._cells[:, place])) == {str}:
            return self._cells[:, place]
        if (cells := cells_of(self.native(place))).dtype.kind == "c":
            raise InputError("X", "holds complex numbers. Pass real ones.")
        return cells


def cells_of(values: object) -> Cells:
    """One column of any library in NumPy. A duration is its seconds."""
    is_numpy = isinstance(getattr(values, "dtype", None), np.dtype)
    if is_pandas(values) and values.dtype.kind == "O":  # text or categories, quicker than below
        cells = np.asarray(values, dtype=object)
    elif is_numpy or (series := as_series(values)) is None:
        cells = _objects(values) if isinstance(values, list | tuple) else to_numpy(values)
    elif series.dtype in (nw.Datetime, nw.Date, nw.Duration, nw.Float32, nw.Int64, nw.UInt64):
        cells = series.to_numpy()
    elif series.dtype.is_numeric():
        cells = series.cast(nw.Float64).to_numpy()
    elif series.dtype == nw.Boolean and not series.null_count():
        cells = series.to_numpy()
    else:
        cells = _objects(series.to_list())
    return np.divide(cells, np.timedelta64(1, "s")) if cells.dtype.kind == "m" else cells


def _objects(values: Sequence[object]) -> Cells:
    return np.fromiter(values, dtype=object, count=len(values))


def declared_categories(values: object) -> list[Label] | None:
    """The categories that a column's type lists, or None if it is not of a categorical type."""
    series = None if isinstance(values, np.ndarray) else as_series(values)
    if series is None or series.dtype not in (nw.Categorical, nw.Enum):
        return None
    if is_pandas(native := series.to_native()):
        return label_keys(getattr(native.dtype, "categories", ()))
    return label_keys(series.dtype.categories) if isinstance(series.dtype, nw.Enum) else []


class Texts(NamedTuple):
    """A column as its distinct texts, a missing one as "", and each row's place among them."""

    name: Label
    texts: list[str]
    codes: Ints

    @classmethod
    def of(cls, name: Label, cells: Cells) -> Self:
        """Any cells as text."""
        cells = cells.astype("datetime64[us]") if cells.dtype.kind == "M" else cells
        places: dict[str, int] = {}
        codes = [
            places.setdefault(cell.strip() if type(cell) is str else _as_text(cell), len(places))
            for cell in cells.tolist()
        ]
        return cls(name, list(places), np.array(codes, dtype=np.intp))

    def flags(self, test: Callable[[str], object]) -> Bools:
        """Which of the texts pass a test."""
        return np.fromiter(map(test, self.texts), dtype=bool, count=len(self.texts))


def _as_text(cell: object) -> str:
    """One spelling for 1, 1.0 and "1": a reader's choice of type varies from file to file."""
    if isinstance(cell, bool | np.bool_ | float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return "" if not isinstance(cell, Sized) and is_missing(cell) else str(cell).strip()


def stack_rows(top: Rows, bottom: object, argument: str = "X") -> Rows:
    """One table of the rows of `top` and then of `bottom`, which is the argument so named.

    It has the columns of `top`. Frames give a Polars frame, or one of pandas if their types differ.
    """
    upper, lower = Columns(top), Columns(bottom)
    places = list(range(len(lower.names)))
    if upper.is_named and lower.is_named:
        places = column_places(argument, lower.names, upper.names)
    elif len(places) != len(upper.names):
        raise InputError(
            argument,
            f"has {len(places)} columns but the other table has {len(upper.names)}. "
            "Give the same columns, in the same order.",
        )
    if not upper.is_named and (is_sparse(top) or is_sparse(bottom)):
        from scipy import sparse

        both = sparse.vstack([sparse.csr_array(top), sparse.csr_array(bottom)], format="csr")
    elif upper.is_named:
        both = _stacked_frames(top, bottom, places)
    elif isinstance(top, list | tuple):
        both = [*top, *(bottom if isinstance(bottom, list | tuple) else to_numpy(bottom))]
    else:
        parts = to_numpy(top), to_numpy(bottom)
        both = np.concatenate([parts[0], parts[1].reshape(-1, *parts[0].shape[1:])])
    return cast(Rows, both)


def _stacked_frames(top: object, bottom: object, places: list[int]) -> object:
    frames = [as_frame(table) for table in (top, bottom) if not is_pandas(table)]
    if len(frames) == 2 and frames[0] is not None and frames[1] is not None:
        import polars as pl

        parts = frames[0].to_polars(), frames[1][:, places].to_polars()
        pairs = zip(parts[0].dtypes, parts[1].dtypes, strict=True)
        if all(a == b or b == pl.Null or (a.is_numeric() and b.is_numeric()) for a, b in pairs):
            return pl.concat(parts, how="vertical_relaxed")
    import pandas as pd

    upper, lower = Columns(top), Columns(bottom)

    def in_pandas(table: Columns, place: int) -> "pd.Series":
        values = table.native(place)
        return values if is_pandas(values) else pd.Series(table[place]).infer_objects()

    columns = {}
    for k, place in enumerate(places):
        column = pd.concat([in_pandas(upper, k), in_pandas(lower, place)], ignore_index=True)
        is_declared = declared_categories(upper.native(k)) is not None
        columns[k] = column.astype("category") if is_declared else column
    return pd.DataFrame(columns).set_axis(column_names(top) or upper.names, axis=1)
