"""Tell rows apart by a hash that is the same from a frame, an array, a sparse matrix or a file.

Hashes are saved, so they must never change: numbers go through SplitMix64's mixer, and words
through pandas' SipHash under a fixed key.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.draws import mix
from coverset._core.frames import is_pandas, is_sparse, is_text
from coverset._core.labels import factorize
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Cells, Columns, Texts, cells_of
from coverset._tables.keys import Hashes, placed
from coverset._tables.parsers import as_days, parse_date, parse_number
from coverset._tables.rows import row_count
from coverset._tables.spelling import is_blank

_NARROW = re.compile(
    r"(?i)^([-+\u2212$€£¥%\s.,]*\d[\d\s.,'\u2019]*(e[-+]?\d+)?[$€£¥%\s]*"
    r"|\d{4}-(\d\d-\d\d|W).*|true|false|-|\?|na|#?n/a|nan|nat|none|null|)$"
)


@dataclass(frozen=True)
class RowHasher(Saveable, tag="RowHasher"):
    """Hashes rows by their values. Text counts as the number or date that it spells.

    Attributes
    ----------
    digits : int or None
        The significant digits that count, as a number's last ones need not survive a file. None
        stands for single precision.
    is_narrow : bool
        Whether only the commonest spellings of numbers, dates and blanks count as such.
    percent_points : bool
        Whether 5% is 5, and not 0.05.
    """

    digits: int | None = None
    is_narrow: bool = False
    percent_points: bool = False

    def __call__(self, *tables: object) -> Hashes:
        """A hash of each row of some tables, side by side."""
        total, first = np.zeros(row_count(tables[0]), dtype=np.int64), 0
        for table in tables:
            if is_sparse(table):  # a zero hashes to zero, so sparse and dense rows agree
                cells = table.tocoo()
                np.add.at(total, cells.row, placed(self.bits(cells.data), first + cells.col))
                first += table.shape[1]
                continue
            for column in columns_of(table):
                total += placed(self.bits(column), first)
                first += 1
        return total

    def bits(self, values: object) -> Hashes:
        """A hash of each cell of one column."""
        if is_text(values) and not is_pandas(values):  # only the distinct texts become objects
            labels, codes = factorize("X", values)
            return self.bits(labels)[codes]
        cells = cells_of(values)
        if cells.dtype.kind in "biufM":
            return self._number_bits(as_days(cells) if cells.dtype.kind == "M" else cells)
        column = Texts.of(None, cells)
        spelled = np.fromiter(map(self._value, column.texts), np.float64, len(column.texts))
        bits, is_word = self._number_bits(spelled), np.isnan(spelled) & ~column.flags(is_blank)
        if self.is_narrow:
            is_word |= ~column.flags(_NARROW.match)
        if is_word.any():
            bits[is_word] = self._word_bits(np.array(column.texts, dtype=object)[is_word])
        return bits[column.codes]

    def _word_bits(self, words: Cells) -> Hashes:
        from pandas.util import hash_array

        return np.asarray(
            hash_array(words, hash_key="0123456789123456", categorize=False), np.int64
        )

    def _value(self, text: str) -> float:
        """Only a date that starts with its year has one reading in any batch."""
        value = parse_number(text, "point", self.percent_points)
        if math.isnan(value) and ("," in text or "." in text):
            value = parse_number(text, "comma", self.percent_points)
        return parse_date(text, "day") if math.isnan(value) and text[:4].isdigit() else value

    def _number_bits(self, values: Cells) -> Hashes:
        if self.digits is not None:
            values = significant(values.astype(np.float64), self.digits)
        size = 4 if self.digits is None else 8
        with np.errstate(over="ignore"):
            numbers = np.add(values, 0, dtype=f"f{size}", casting="unsafe")  # -0 becomes 0
        numbers[np.isnan(numbers)] = np.nan
        return np.asarray(numbers.view(f"i{size}"), dtype=np.int64)


def columns_of(table: object) -> Iterator[object]:
    """Each column, in its own library's type."""
    try:
        columns = Columns(table)
    except ValueError:  # not a table: only the user's own model knows how to read it
        return iter([[str(row) for row in cast("Iterable[object]", table)]])
    return map(columns.native, range(len(columns.names)))


def numbered_copies(hashes: Hashes) -> Hashes:
    """`hashes`, changed so that the second, the third and later copies of a row differ."""
    if np.diff(np.sort(hashes)).all():
        return hashes
    order = np.argsort(hashes, kind="stable")
    copies = np.empty_like(hashes)
    copies[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return np.asarray(hashes + mix(copies))


def significant(values: Floats, digits: int) -> Floats:
    """`values` rounded to so many significant digits."""
    with np.errstate(all="ignore"):
        unit = 10.0 ** (digits - 1 - np.floor(np.log10(abs(values))))
        whole = np.round(values * unit)
        rounded = np.where(unit < 1, whole * np.round(1 / unit), whole / unit)  # exact powers only
    return np.where(np.isfinite(rounded), rounded, values)
