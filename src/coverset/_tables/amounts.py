"""Read text that holds an amount and its unit, such as 12 kg, or a time, such as 13:45."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from string import ascii_lowercase
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.errors import listed
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Cells, Texts
from coverset._tables.keys import Hashes
from coverset._tables.parsers import NUMBER_FORMS
from coverset._tables.readings import Convention, Reading, Tell
from coverset._tables.salting import exact_hashes, salt_of
from coverset._tables.spelling import folded, is_blank, milliseconds

_AMOUNT = re.compile(r"(\W{0,3}\d[\d.,' ]{0,24}?) *(°?[^\W\d_][\w/. ]{0,11})?")
_MARK = re.compile("[.,]")
_PLURAL = re.compile(r"(?<=\w\w)s?\.?$")
_VOTING_TEXTS = 1_000
_FEWEST_TEXTS, _FEWEST_OF_A_UNIT = 13, 5  # different ones; fewer serve as well as categories
_MOST_UNITS, _LEAST_SHARE = 6, 0.9
_MOST_LETTERS = 3  # as in 12K, 3M and 1B; with more, they are codes such as 29A and 40D


@dataclass(eq=False, repr=False)
class AmountColumn(Saveable, tag="AmountColumn"):
    """A feature for each of the `units`, missing in the cells of the others. None is converted.

    The units are kept as salted hashes, as one may be the street of 12 Elm Street.
    """

    name: Label
    salt: str
    units: Hashes
    reading: Reading
    unknown: float = 0.0  # the share of training cells that had no amount

    @classmethod
    def learn(cls, column: Texts, tell: Tell = None) -> Self | None:
        """The column, if nearly all its different texts are amounts in a few units."""
        voting = column.texts[:: len(column.texts) // _VOTING_TEXTS + 1]
        texts = [text for text in voting if not is_blank(text)]
        counts = Counter(part[1] for part in map(_parted, texts) if part)
        units = sorted(unit for unit, count in counts.items() if count >= _FEWEST_OF_A_UNIT)
        enough = max(_LEAST_SHARE * len(texts), _FEWEST_TEXTS)
        if (
            not any(units)
            or len(units) > _MOST_UNITS
            or len({*units} & {*ascii_lowercase}) > _MOST_LETTERS
            or sum(map(counts.__getitem__, units)) < enough
        ):
            return None
        hashes = exact_hashes(units, salt := salt_of(units))
        numbers, places = _split(column, hashes, salt)
        reading = Reading.learn(column._replace(texts=numbers.tolist()), tell)
        if reading is None or reading.kind != "number":
            return None
        return cls(column.name, salt, hashes, reading, float(np.mean(places[column.codes] < 0)))

    def encode(self, cells: Cells, tell: Tell = None) -> tuple[Floats, Bools]:
        """The features, and which cells have none."""
        column = Texts.of(self.name, cells)
        numbers, places = _split(column, self.units, self.salt)
        if tell and (strays := [*filter(self._is_stray, compress(column.texts, places < 0))]):
            tell(
                f"The column {self.name!r} holds amounts, but also {listed(strays)}. Those are "
                "read as missing; write them in a unit that it often had at fit."
            )
        values = self.reading.read(self.name, numbers[column.codes], tell)
        in_unit = places[column.codes, None] == np.arange(len(self.units))
        return np.where(in_unit, values[:, None], np.nan), np.isnan(values)

    def _is_stray(self, text: str) -> bool:
        """Where some cells had no amount at fit, a word in its place may be a known category."""
        return _parted(text) is not None if self.unknown else not is_blank(text)

    def numbers(self, cells: Cells) -> Floats:
        """Each cell's number, in whichever of the units it has."""
        return np.asarray(np.fmax.reduce(self.encode(cells)[0], axis=1))


def decimal_mark(column: Texts) -> Convention | None:
    """The mark that a column of amounts is read by: "" if it has no marks, None if no amounts."""
    if (amounts := AmountColumn.learn(column)) is None:
        return None
    is_marked = any(_MARK.search(number_in(text)) for text in column.texts)
    return amounts.reading.convention if is_marked else ""


def number_in(text: str) -> str:
    """An amount's number as it is written, or "" if the text is no amount."""
    return amount[1] if (amount := _AMOUNT.fullmatch(folded(text))) else ""


def with_mark(text: str, old: Convention, new: Convention) -> str:
    """An amount with a `new` decimal mark, and none for thousands. Any other text stays."""
    marks = _MARK.findall(number := number_in(text))
    if not marks or not NUMBER_FORMS[old].whole.match(number):
        return text
    decimal, wanted = ("," if one == "comma" else "." for one in (old, new))
    return _MARK.sub(lambda mark: wanted * (mark[0] == decimal), text, count=len(marks))


def _split(column: Texts, units: Hashes, salt: str) -> tuple[Cells, Ints]:
    """Each text's number and the place of its unit; or a blank and -1."""
    parts = list(map(_parted, column.texts))
    found = list({part[1] for part in parts if part})
    known = {unit: place for place, unit in enumerate(units.tolist())}
    hashes = zip(found, exact_hashes(found, salt).tolist(), strict=True)
    places = {unit: known[one] for unit, one in hashes if one in known}
    parts = [part if part and part[1] in places else None for part in parts]
    numbers = np.array([part[0] if part else "" for part in parts], dtype=object)
    return numbers, np.array([places[part[1]] if part else -1 for part in parts], np.intp)


def _parted(text: str) -> tuple[str, str] | None:
    """A text's number, and its unit in the singular. A time is milliseconds in the unit ":"."""
    if (time := milliseconds(text := folded(text))) is not None:
        return str(time), ":"
    if amount := _AMOUNT.fullmatch(text):
        return amount[1], _PLURAL.sub("", amount[2] or "")
    return None
