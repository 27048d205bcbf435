"""All the structure of a table: found by itself, or named."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.errors import InputError, listed
from coverset._core.frames import is_sparse
from coverset._core.types import Label, LabelArray
from coverset._storage.saveable import Saveable
from coverset._tables.spelling import by_name
from coverset._tables.structure.clock import Clock, find_clock, named_clock
from coverset._tables.structure.copies import find_copies, find_near_copies, sketched
from coverset._tables.structure.entities import EntityKey, find_key, is_label
from coverset._tables.structure.numbering import find_row_numbers, follows
from coverset._tables.structure.survey import Column, Survey

Choice: TypeAlias = Label | Sequence[Label]
"""The word "auto", a column, several that make one key or one time together, or None for none."""

_FEWEST_ROWS = 30  # fewer show nothing
_MOST_CLASSES = 8


@dataclass(eq=False, repr=False)
class Structure(Saveable, tag="Structure"):
    """What `fit` found in a table, or was told of it. `str(structure)` says it in words.

    Attributes
    ----------
    time, entity : label, list or None
        The column or columns that tell each row's time, and its entity.
    copies : int
        How many rows are copies of another, if enough are to matter.
    row_numbers : list
        The columns that merely number the rows, and are no features.
    """

    _clock: Clock | None = None
    _key: EntityKey | None = None
    copies: int = 0
    row_numbers: list[Label] = field(default_factory=list)
    _remarks: list[str] = field(default_factory=list)  # on what was made of it

    @property
    def time(self) -> Label | list[Label]:
        return _one_or_all(self._clock.names or ["the index"]) if self._clock else None

    @property
    def entity(self) -> Label | list[Label]:
        return _one_or_all(self._key.names) if self._key else None

    def __str__(self) -> str:
        clock, key = self._clock, self._key
        parts = [
            clock and f"The time is in {clock}, up to {clock.last_spelled}.",
            key and f"The entity is in {key}, which has {key.count:,} values.",
            self.copies and f"{self.copies:,} rows are copies, and stay with their originals.",
            self.row_numbers and f"The row numbers in {listed(self.row_numbers)} are no feature.",
            *self._remarks,
        ]
        return " ".join(str(part) for part in parts if part) or "No time and no entities."

    def __repr__(self) -> str:
        return f"Structure({str(self)!r})"


def _one_or_all(names: list[Label]) -> Label | list[Label]:
    return names[0] if len(names) == 1 else names


class Finding(NamedTuple):
    """A structure, with what only the fit needs of it."""

    structure: Structure
    times: Floats | None
    entities: Ints | None
    copies: Ints | None
    numberings: list[int]  # the places of row numbers
    telling: list[int]  # those of them along which the target runs
    labels: list[int]  # those of the key's columns that are mere names


def find_structure(survey: Survey, y: LabelArray, time: Choice, entity: Choice) -> Finding:
    """Look for what is "auto". Copies and row numbers are looked for unless `entity` is None."""
    survey = replace(survey, columns=sorted(survey.columns, key=lambda one: by_name(one.name)))
    is_enough = len(survey.rows) >= _FEWEST_ROWS
    clock = times = key = entities = copies = None
    if is_auto(time):
        clock, times = (is_enough and find_clock(survey)) or (None, None)
    elif time is not None:
        clock, times = named_clock(survey, time)
    columns = [] if entity is None or is_auto(entity) else survey.named("entity", entity)
    numberings, telling, taken = [], [], clock.places if clock else []
    if entity is not None and is_enough:
        target = _as_numbers(y)
        numberings = find_row_numbers(survey, taken + [one.place for one in columns])
        telling = [one.place for one in numberings if follows(one, target)]
        copies = find_copies(survey, target, [one.place for one in numberings])
        stamps = taken + [one.place for one in numberings]
        if not columns:
            own = survey if copies is None else survey.among(np.unique(copies, True)[1])
            found = find_key(own, target, times, stamps)
            columns = [found] if found else []
        # With a key, such rows are an entity's, and new ones may be of it too.
        if not columns and (near := find_near_copies(survey, target, stamps)) is not None:
            copies = near
        elif not columns and copies is None:
            copies = find_copies(survey, target, stamps, restamped=True)
    elif entity is not None and is_sparse(survey.X) and len(y) >= _FEWEST_ROWS:
        copies = find_copies(Survey.of(sketched(survey.X)), _as_numbers(y), [])
    if columns:
        key, entities = EntityKey.learn(survey.X, columns)
        if key.count == 1:
            raise InputError("entity", f"names {key}, which holds a single entity. Leave it out.")
    count = 0 if copies is None else len(copies) - int(copies.max()) - 1
    return Finding(
        Structure(clock, key, count, [one.name for one in numberings]),
        times,
        entities,
        copies,
        [one.place for one in numberings],
        telling,
        [one.place for one in columns if is_label(one) and one.place not in taken],
    )


def is_auto(choice: Choice) -> bool:
    return isinstance(choice, str) and choice == "auto"


def _as_numbers(y: LabelArray) -> Floats:
    """The targets as columns of numbers. Labels give a number each, then a mark for the common."""
    if y.dtype.kind == "f":
        return np.asarray(y, float).reshape(len(y), -1)
    codes = Column(0, None, y).codes
    common = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_CLASSES]
    return np.column_stack([codes, codes[:, None] == common]).astype(float)
