"""Find what a table's making left in it: copies of rows, and running row numbers."""

from typing import TYPE_CHECKING, cast

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.arrays import Floats, Ints, distinct, is_tensor, namespace
from coverset._core.draws import fixed_generator
from coverset._core.frames import as_frame, is_pandas
from coverset._tables.columns import declared_categories
from coverset._tables.identity import RowHasher
from coverset._tables.rows import Rows, row_count
from coverset._tables.structure.entities import IDS
from coverset._tables.structure.survey import Column, Survey, vocabulary

if TYPE_CHECKING:
    from scipy import sparse

_NUMBERINGS = IDS | vocabulary("index idx row rowid rownames rownum unnamed")
_LEAST_DENSITY = 0.6  # of row numbers within their range, as a split leaves gaps
_FEWEST_COPIES, _FEWEST_ORIGINALS = 0.05, 30  # a share that can cost a point of coverage; rows
_FEWEST_COPIED, _PILE = 8, 4  # rows; times as often as the others that repeat
_COLUMNS_A_STAMP, _FEWEST_SHARED = 3, 3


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


def find_copies(
    survey: Survey, target: Floats, skipped: list[int], *, restamped: bool = False
) -> Ints | None:
    """A code for each row, which its copies share; or None if there are few.

    Rows of a few coarse columns repeat by chance, and new rows will repeat them too. Repeats are
    copies where rows that differ hardly ever agree on the finer half of the features. New rows also
    repeat a row that piles up, as dormant accounts do, so those are no copies.

    Copies that were `restamped` may differ in a few columns that never repeat, such as a load's id.
    """
    columns = [one for one in survey.columns if one.place not in skipped]
    columns.sort(key=lambda one: len(one.distinct), reverse=True)
    most = (1 - _FEWEST_COPIES) * len(target)
    if not columns or len(distinct(target[:, 0])) > most:
        return None
    most_stamps = len(columns) // _COLUMNS_A_STAMP * restamped
    if len(survey.whole(columns[most_stamps].place).distinct) > most:
        return None
    whole = (survey.whole(one.place) for one in columns)
    cells = [
        one.cells for k, one in enumerate(whole) if k >= most_stamps or len(one.distinct) <= most
    ]
    if restamped and len(cells) < _FEWEST_SHARED:
        return None
    hasher = RowHasher(digits=15)
    finer = hasher(*cells[: (len(cells) + 1) // 2])
    hashes = hasher(target, finer.view(np.int32).reshape(-1, 2), *cells[(len(cells) + 1) // 2 :])
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    by_chance = len(firsts) - len(distinct(finer[firsts]))
    counts = np.bincount(codes)
    repeats = counts[counts > 1]
    if len(repeats) < max(_FEWEST_COPIED, 4 * by_chance) or len(firsts) < _FEWEST_ORIGINALS:
        return None
    is_piled = counts > _PILE * np.median(repeats)
    # A lone finer column may fix the target. Chance then shows only by its uneven counts.
    if len(cells) <= 2 and counts[~is_piled].var() > 2 * counts[~is_piled].mean():
        return None
    apart = np.where(is_piled[codes], ~np.arange(len(codes)), codes)
    codes = np.unique(apart, return_inverse=True)[1]
    return codes if codes.max() < most else None


def sketched(X: "sparse.sparray") -> Floats:
    """Two random sums of a sparse row, each of half its cells. They agree only where those do."""
    rng = fixed_generator()
    halves = rng.permutation(X.shape[1])[:, None] % 2 == [0, 1]
    return np.asarray(X @ (halves * rng.uniform(1, 2, halves.shape)))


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
