"""Categories of new rows that the built-in model does not know, and so takes for average."""

from collections.abc import Collection, Iterable, Iterator
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from coverset._core.types import Label
from coverset._models.estimator import BuiltinModel
from coverset._models.table import CategoryColumn
from coverset._schemes.scheme import Scheme
from coverset._tables.columns import Columns, Texts
from coverset._tables.spelling import is_blank

_MARGIN = 4  # on the share of rare categories, which a row or two may be all that tells
_FALSE_ALARM = 1e-3  # for a column and a batch
_STRAY_MARKS = " .,;:'\"`*\0"


class Unseen(NamedTuple):
    """The rows of a batch whose category in one column is not listed."""

    place: int
    name: Label
    rows: int
    example: str
    is_slip: bool  # whether the example is a listed category, but for stray marks
    expected: float  # the share of rows whose category was merely too rare to list


def find_unseen(like: Scheme, table: Columns, skipped: Collection[int]) -> Iterator[Unseen]:
    """Identifiers and free text are passed over, as most of their values are new."""
    for place, column in _categories(like).items():
        if place in skipped or _MARGIN * column.unknown >= 1:
            continue
        cells = Texts.of(column.name, table[place])
        if (is_lost := column.places(cells.texts) < 0).any():
            counts = np.bincount(cells.codes) * (is_lost & ~cells.flags(is_blank))
            if texts := list(compress(cells.texts, counts)):
                tidied = [" ".join(text.strip(_STRAY_MARKS).split()) for text in texts]
                slips = (column.places(tidied) >= 0).tolist()
                is_slip, _, example = max(zip(slips, counts[counts > 0], texts, strict=True))
                yield Unseen(place, column.name, counts.sum(), example, is_slip, column.unknown)


def _categories(like: Scheme) -> dict[int, CategoryColumn]:
    """By place. Of several folds or outputs, the one with the most rare categories speaks."""
    found: dict[int, CategoryColumn] = {}
    for model in models if isinstance(models := like.estimator, list) else [models]:
        if isinstance(model, BuiltinModel):
            for place, column in model.encoder_.categories.items():
                if column.unknown >= found.get(place, column).unknown:
                    found[place] = column
    return found


def remarkable(found: Iterable[Unseen], rows: int) -> Iterator[Unseen]:
    """Each column's total over the parts of a batch, unless rare categories can account for it."""
    for _, group in groupby(sorted(found), key=lambda one: one.place):
        from scipy.special import bdtrc

        parts = list(group)
        first = max(parts, key=lambda one: (one.is_slip, one.rows))
        count = sum(one.rows for one in parts)
        if first.is_slip or bdtrc(count - 1, rows, _MARGIN * first.expected) < _FALSE_ALARM:
            yield first._replace(rows=count)
