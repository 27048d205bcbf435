"""Find the running row numbers that a table's making left in it, and blank them."""

from typing import cast

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.arrays import Floats, is_tensor, namespace
from coverset._core.frames import as_frame, is_pandas
from coverset._tables.columns import declared_categories
from coverset._tables.rows import Rows, row_count
from coverset._tables.structure.entities import IDS
from coverset._tables.structure.survey import Column, Survey, vocabulary

_NUMBERINGS = IDS | vocabulary("index idx row rowid rownames rownum unnamed")
_LEAST_DENSITY = 0.6  # of row numbers within their range, as a split leaves gaps


def find_row_numbers(survey: Survey, skipped: list[int]) -> list[Column]:
    """The columns of whole numbers that never repeat, and that fill their range or say "id"."""

    def is_numbering(column: Column) -> bool:
        values = column.distinct
        if len(values) < len(column.cells) or not column.is_whole:
            return False
        if not column.words or column.words[-1] in _NUMBERINGS:
            return True
        return bool(rows >= _LEAST_DENSITY * np.ptp(values))

    rows = row_count(survey.X)
    likely = [one for one in survey.columns if one.place not in skipped and is_numbering(one)]
    found = [whole for one in likely if is_numbering(whole := survey.whole(one.place))]
    # If nothing else varies, the numbers are what the user means to learn from.
    return found if len(found) < sum(len(one.distinct) > 1 for one in survey.columns) else []


def follows(numbers: Column, target: Floats) -> bool:
    """Whether rows whose numbers are next to each other have targets clearly alike."""
    ranks = np.column_stack([np.searchsorted(np.sort(one), one) for one in target.T])
    centred = (ranks - ranks.mean(axis=0))[np.argsort(numbers.values)]
    lagged = (centred[1:] * centred[:-1]).sum(axis=0)
    return bool((lagged > 4 * (centred**2).sum(axis=0) / len(target) ** 0.5).any())


def blanked(X: Rows, places: list[int]) -> Rows:
    """A copy of `X` whose given columns hold 0 in every row, each in a type of its own kind."""
    if not places:
        return X
    if is_pandas(X):
        copy = X.copy(deep=False)
        for place in places:
            column = X.iloc[:, place]
            zeros = np.full(len(X), 0 if column.dtype.kind in "biuf" else "0")
            dtype = column.dtype if declared_categories(column) is None else "category"
            copy.isetitem(place, type(column)(zeros, index=X.index).astype(dtype))
        return cast(Rows, copy)
    if (frame := as_frame(X)) is not None:
        for name, dtype in (list(frame.schema.items())[place] for place in places):
            zero = nw.lit(0 if dtype.is_numeric() else "0")
            kind = (
                nw.Categorical if dtype == nw.Enum else nw.String if dtype == nw.Object else dtype
            )
            frame = frame.with_columns(zero.cast(kind).alias(name))
        return cast(Rows, frame.to_native())
    if is_tensor(X):
        tensor = namespace(X).asarray(X, copy=True)
        tensor[:, places] = 0
        return cast(Rows, tensor)
    array = np.array(X, dtype=object if isinstance(X, list) else None)
    for place in places:
        array[:, place] = "0" if len(array) and isinstance(array[0, place], str) else 0
    return cast(Rows, array.tolist() if isinstance(X, list) else array)
