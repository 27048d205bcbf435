"""Count, pair and select the rows of whatever a user passes: frames, arrays, matrices, lists."""

from collections.abc import Mapping, Sequence, Sized
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from coverset._core.arrays import Floats, Ints, is_tensor, like, namespace, to_numpy
from coverset._core.errors import InputError, listed, nearest_first
from coverset._core.frames import as_frame, is_pandas, is_sparse
from coverset._core.types import ArrayLike, Label

if TYPE_CHECKING:
    import pandas as pd

Rows = TypeVar("Rows")


def row_count(table: object) -> int:
    """How many rows `table` has. A lone value is one row."""
    shape = getattr(table, "shape", None)
    if shape is not None:
        return int(shape[0]) if len(shape) else 1
    if isinstance(table, str):
        return 1
    as_frame(table)  # refuses a lazy one
    return len(table if isinstance(table, Sized) else np.atleast_1d(np.asarray(table)))


def column_count(X: object) -> int | None:
    """How many columns `X` has, or None if it is no table."""
    shape = getattr(X, "shape", None)
    if shape is None:
        try:
            shape = np.shape(X[:1] if isinstance(X, list | tuple) else np.asarray(X))
        except ValueError:
            return None
        if isinstance(X, list | tuple) and len(shape) > 1 and len(set(map(len, X))) > 1:
            return None
    return int(shape[1]) if len(shape) > 1 else None


def take_rows(table: Rows, rows: Ints) -> Rows:
    """The given rows of `table`, in its own type."""
    if is_pandas(table):
        taken = table.iloc[rows]
    elif isinstance(table, list | tuple):
        taken = [table[row] for row in rows]
    elif is_sparse(table):
        taken = table.tocsr()[rows].asformat(table.format)
    elif is_tensor(table):
        taken = namespace(table).take(table, like(rows, table), axis=0)
    elif (frame := as_frame(table)) is not None:
        taken = frame[rows].to_native()
    else:
        taken = (cast(Ints, table) if hasattr(table, "shape") else np.asarray(table))[rows]
    return cast(Rows, taken)


def column_names(table: object) -> list[Label] | None:
    """The names of a frame's columns, or None for anything that has none."""
    if table is None or type(table) is np.ndarray:
        return None
    if is_pandas(table) and table.ndim == 2:
        return list(table.columns.tolist())  # far quicker than iterating over an index
    return None if (frame := as_frame(table)) is None else list(frame.columns)


def take_column(table: object, column: object, argument: str) -> ArrayLike:
    """One column of `table`: by name in a frame, by position in an array."""
    names = column_names(table)
    if names is not None and column in names:
        return cast("pd.DataFrame", table)[column]  # type: ignore[no-any-return]
    if names is None and isinstance(column, int):
        if is_sparse(table):
            return np.ravel(table.tocsc()[:, [column]].toarray())
        return np.asarray(table)[:, column]
    has = (
        "the input has no column names"
        if names is None
        else f"the columns are {listed(nearest_first(column, names))}"
    )
    raise InputError(argument, f"names the column {column!r}, but {has}.")


def take_columns(table: Rows, places: list[int]) -> Rows:
    """The given columns of `table`, in its own type."""
    if is_pandas(table):
        taken = table.iloc[:, places]
    elif is_sparse(table):
        taken = table.tocsr()[:, places]
    elif (frame := as_frame(table)) is not None:
        taken = frame[:, places].to_native()
    else:
        taken = np.asarray(table)[:, places]
    return cast(Rows, taken)


def with_columns(table: Rows, columns: Mapping[Label, Floats]) -> Rows:
    """`table` with these columns too: by name in a frame, and last in an array."""
    if is_pandas(table) and table.ndim == 2:
        joined = table.assign(**{str(name): values for name, values in columns.items()})
    elif (frame := as_frame(table)) is not None:
        import narwhals.stable.v2 as nw

        backend = frame.implementation
        new = (nw.new_series(str(k), values, backend=backend) for k, values in columns.items())
        joined = frame.with_columns(*new).to_native()
    elif is_sparse(table):
        from scipy import sparse

        joined = sparse.hstack([table, np.column_stack(list(columns.values()))], format="csr")
    else:
        cells = to_numpy(table) if hasattr(table, "shape") else np.array(table, dtype=object)
        if cells.ndim != 2:
            raise InputError(
                str(next(iter(columns))),
                "goes with the rows of a frame or a 2-D array. In records, give it as a field. For "
                "text or images, give the model a frame of both, and let it take them apart.",
            )
        joined = np.column_stack(  # codes and text stay what they are
            [cells if cells.dtype.kind == "f" else cells.astype(object), *columns.values()]
        )
    return cast(Rows, joined)


def column_places(argument: str, names: Sequence[Label], wanted: Sequence[Label]) -> list[int]:
    """Where each wanted column stands among `names`. It must be there exactly once."""
    places = {name: place for place, name in enumerate(names)}
    if len(places) < len(names) and (twice := [name for name in wanted if names.count(name) > 1]):
        raise InputError(argument, f"has more than one column named {twice[0]!r}. Keep one.")
    if missing := [name for name in wanted if name not in places]:
        raise InputError(argument, f"lacks the column {listed(missing)}, which the model needs.")
    return [places[name] for name in wanted]


def shared_index(**inputs: object) -> "pd.Index | None":
    """Check that the inputs pair up row by row. Return their pandas index, if one has any."""
    first, count, indexed, index = "", 0, "", None
    for name, values in inputs.items():
        if values is None:
            continue
        if callable(values):
            raise InputError(name, "must hold a value for each row, so call it first: ratio(X).")
        rows = row_count(values)
        if not first:
            first, count = name, rows
        elif rows != count:
            raise InputError(
                name,
                f"has {rows:,} rows but `{first}` has {count:,}, so row {min(rows, count):,} "
                "(counting from 0) has no partner. Give one value for each row.",
            )
        if not is_pandas(values):
            continue
        if index is None:
            indexed, index = name, values.index
        else:
            require_same_order(name, values.index, indexed, index)
    return index


def require_oldest_first(index: "pd.Index | None", decay: object) -> None:
    """Refuse a `decay` for rows whose index of dates says that they are not in time order."""
    if decay is None or index is None:
        return
    is_dated = index.inferred_type in ("datetime64", "datetime", "date", "period")
    if is_dated and not index.dropna().is_monotonic_increasing:
        raise InputError(
            "decay",
            "needs the oldest row first, but the dates in the index do not ascend. Sort the rows "
            "with .sort_index(), or pass .to_numpy() if their order is right.",
        )


def require_same_order(name: str, index: "pd.Index", other_name: str, other: "pd.Index") -> None:
    """Refuse two pandas indexes that hold the same labels in another order."""
    if not index.equals(other) and index.isin(other).all() and other.isin(index).all():
        raise InputError(
            name,
            f"has the same index labels as `{other_name}` in another order. Align them with "
            ".loc[...], or pass .to_numpy() to pair them by position.",
        )
