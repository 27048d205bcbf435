"""Recognise frames, series and sparse matrices. Lists, arrays and tensors import nothing."""

import sys
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from coverset._core.arrays import is_tensor

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pandas as pd
    from narwhals.stable.v2.typing import IntoDataFrame, IntoSeries
    from scipy import sparse

Frame: TypeAlias = "nw.DataFrame[IntoDataFrame]"
Series: TypeAlias = "nw.Series[IntoSeries]"


def is_pandas(values: object) -> TypeGuard["pd.DataFrame | pd.Series"]:
    """Whether `values` has a pandas index. Its columns may repeat, which narwhals refuses."""
    if type(values) is np.ndarray or "pandas" not in sys.modules:
        return False
    import pandas as pd  # this waits, if another thread is still importing it

    return isinstance(values, (pd.DataFrame, pd.Series))


def is_sparse(values: object) -> TypeGuard["sparse.sparray"]:
    """Whether `values` is one of SciPy's sparse matrices."""
    if type(values) is np.ndarray or "scipy.sparse" not in sys.modules:
        return False
    import scipy.sparse

    return bool(scipy.sparse.issparse(values))


def _is_plain(values: object) -> bool:
    return type(values).__module__ in ("builtins", "numpy") or is_tensor(values)


def as_frame(table: object) -> "Frame | None":
    """`table` in narwhals, or None if it is no frame. A lazy frame is refused."""
    if _is_plain(table):
        return None
    import narwhals.stable.v2 as nw

    frame: object = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("This is a lazy frame. Call .collect() on it, or see coverset.distributed.")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_series(values: object) -> "Series | None":
    """`values` in narwhals, or None if it is no column of a frame library."""
    if _is_plain(values):
        return None
    import narwhals.stable.v2 as nw

    pandas = nw.dependencies.get_pandas()
    if pandas and isinstance(values, pandas.Index | pandas.api.extensions.ExtensionArray):
        values = pandas.Series(values)
    return (
        nw.from_native(values, series_only=True) if nw.dependencies.is_into_series(values) else None
    )


def declared_order(values: object) -> list[object] | None:
    """The categories of an ordered categorical of pandas, or of an enum of Polars."""
    dtype = getattr(values, "dtype", None)
    is_ordered = getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"
    return list(getattr(dtype, "categories", ())) if is_ordered else None


def is_text(values: object) -> bool:
    """Whether `values` is a frame library's column of strings."""
    series = as_series(values)
    return series is not None and type(series.dtype).__name__ == "String"
