"""Cells of new rows that the built-in model never learnt from: new categories, and first blanks."""

from collections.abc import Collection, Iterable, Iterator
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from coverset._core.types import Label
from coverset._models.estimator import BuiltinModel
from coverset._models.table import CategoryColumn, Column, NumberColumn
from coverset._models.words import WordsColumn
from coverset._schemes.scheme import Scheme
from coverset._tables.amounts import AmountColumn
from coverset._tables.columns import Cells, Columns, Texts
from coverset._tables.spelling import is_blank

_MARGIN = 4  # on the share of rare categories, which a row or two may be all that tells
_FALSE_ALARM = 1e-3  # for a column and a batch
_MOST_BY_CHANCE = 0.01  # of a batch
_STRAY_MARKS = " .,;:'\"`*\0"


class Unseen(NamedTuple):
    """The rows of a batch that have, in one column, a blank or else a category not listed."""

    place: int
    is_blank: bool
    name: Label
    rows: int
    example: str = ""
    is_slip: bool = False  # whether the example is a listed category, but for stray marks
    expected: float = 0.0  # the share of rows whose category was merely too rare to list


def find_unseen(like: Scheme, table: Columns, skipped: Collection[int]) -> Iterator[Unseen]:
    """Identifiers and free text are passed over, unless their words are seldom new."""
    judged = {
        place: column
        for place, column in _judged_columns(like).items()
        if place < len(table.names)  # the model of one arm also reads the other's prediction
        and place not in skipped
    }
    filled = {
        k: one
        for k, one in judged.items()
        if isinstance(one, NumberColumn | AmountColumn) and not one.unknown
    }
    numbers = table.few_numbers([*filled]) if judged else None  # it speeds up text's columns too
    for place in filled if numbers is None or np.isnan(numbers).any() else ():
        if count := _count_blanks(filled[place], table[place]):
            yield Unseen(place, True, judged[place].name, count)
    for place, column in judged.items():
        if isinstance(column, CategoryColumn):
            yield from _unlisted(place, column, Texts.of(column.name, table[place]))
        elif isinstance(column, WordsColumn):
            cells = Texts.of(column.name, table[place])
            if (counts := np.bincount(cells.codes) * column.have_new_words(cells.texts)).any():
                example = cells.texts[counts.argmax()]
                yield Unseen(
                    place, False, column.name, counts.sum(), example, False, column.unknown
                )


def without_traits(found: list[Unseen], blind: Scheme, new_rows: int) -> list[Unseen]:
    """Less the categories that new entities bring along, such as a second code or a name.

    The model for those, `blind`, has learnt which categories hardly any two entities share.
    """
    shared = _judged_columns(blind)
    return [one for one in found if one.place in shared or one.is_slip or one.rows > new_rows]


def _judged_columns(like: Scheme) -> dict[int, Column]:
    """By place. Of several folds or outputs, the one that expects the most unknown cells speaks."""
    found: dict[int, Column] = {}
    for model in models if isinstance(models := like.estimator, list) else [models]:
        if isinstance(model, BuiltinModel):
            own: dict[int, Column] = {**model.encoder_.by_place}
            for words in (one for one in model.encoder_.columns if isinstance(one, WordsColumn)):
                place = model.encoder_.names.index(words.name)
                if place not in own or _MARGIN * own[place].unknown >= 1:
                    own[place] = words
            for place, column in own.items():
                if column.unknown >= found.get(place, column).unknown:
                    found[place] = column
    return {place: column for place, column in found.items() if _MARGIN * column.unknown < 1}


def _unlisted(place: int, column: CategoryColumn, cells: Texts) -> Iterator[Unseen]:
    if not (is_lost := column.places(cells.texts) < 0).any():
        return
    counts, blank = np.bincount(cells.codes) * is_lost, cells.flags(is_blank)
    if counts[blank].any() and column.places([""])[0] < 0:
        yield Unseen(place, True, column.name, counts[blank].sum(), expected=column.unknown)
    counts[blank] = 0
    if texts := list(compress(cells.texts, counts)):
        slips = column.places([" ".join(text.strip(_STRAY_MARKS).split()) for text in texts]) >= 0
        is_slip, _, example = max(zip(slips.tolist(), counts[counts > 0], texts, strict=True))
        yield Unseen(place, False, column.name, counts.sum(), example, is_slip, column.unknown)


def _count_blanks(column: NumberColumn | AmountColumn, cells: Cells) -> int:
    if cells.dtype.kind in "biufM":
        return int(np.count_nonzero(cells != cells))
    texts = Texts.of(None, cells)
    blanks = cells[texts.flags(is_blank)[texts.codes]]  # an accountant's dash among them is 0
    return int(np.isnan(column.reading.read(column.name, blanks, None)).sum()) if len(blanks) else 0


def remarkable(found: Iterable[Unseen], rows: int, known: int) -> Iterator[Unseen]:
    """Each column's total over the parts of a batch, unless rare categories can account for it.

    Whatever none of the `known` rows had may still turn up once in so many, so a large batch of
    like rows has a few such cells.
    """
    by_chance = rows * min(_MARGIN / max(known, 1), _MOST_BY_CHANCE)
    for _, group in groupby(sorted(found), key=lambda one: (one.place, one.is_blank)):
        from scipy.special import bdtrc

        parts = list(group)
        first = max(parts, key=lambda one: (one.is_slip, one.rows))
        count = sum(one.rows for one in parts)
        chance = bdtrc(count - 1, rows, _MARGIN * first.expected)
        if first.is_slip or (count > by_chance and chance < _FALSE_ALARM):
            yield first._replace(rows=count)
