"""Find the key that says whose each row is, and recognise its values later without their text."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.draws import fixed_generator
from coverset._core.errors import listed
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Columns, Texts
from coverset._tables.keys import Hashes, placed
from coverset._tables.salting import salt_of, salted
from coverset._tables.structure.clock import CALENDAR_WORDS
from coverset._tables.structure.survey import Column, Survey, vocabulary

IDS = vocabulary("id uid uuid guid key")
_NOUNS = vocabulary(
    "patient subject participant person individual respondent customer client user member account "
    "worker employee student pupil child household family firm company ticker store shop branch "
    "school hospital clinic center centre site station plant farm plot animal device machine unit "
    "sensor engine vehicle player team country state county city district sku item"
)
_SUFFIXES = vocabulary("code no nr num number name")
# Such a column has few values in the world, and a table holds nearly all of them.
_CATEGORIES = vocabulary(
    "type category cat kind segment region brand make color colour status level grade "
    "title occupation industry sector department genre language age"
)
FEWEST_ROWS_KNOWN = 3  # the file says nothing of a value that only a row or two hold
_FEWEST, _FEWEST_UNNAMED = 10, 20  # entities; of numbers with no telling name, or by an attribute
_MOST_PAIRS, _MOST_COMPARED = 2_000, 100
_LEAST_LIKENESS, _LEAST_Z, _LEAST_Z_NAMED = 0.05, 4.5, 2.5
_LEAST_JAG = 3  # times what noise alone gives


@dataclass(eq=False, repr=False)
class EntityKey(Saveable, tag="EntityKey"):
    """The columns of a key, and salted hashes of the entities that had at least three rows."""

    places: list[int]
    names: list[Label]
    salt: str
    known: Hashes
    count: int  # of all entities

    @classmethod
    def learn(cls, X: object, columns: list[Column]) -> tuple[Self, Ints]:
        """The key, and a code for each row's entity. A row with a blank key is one of its own."""
        places, names = [one.place for one in columns], [one.name for one in columns]
        _, texts, codes = columns[0].texts
        # A salt made from a rare key would confirm a guess at it.
        salt = salt_of(sorted(compress(texts, np.bincount(codes) >= FEWEST_ROWS_KNOWN)))
        self = cls(places, names, salt, np.arange(0), 0)
        hashes = self.hashes(X)
        distinct, counts = np.unique(hashes[hashes != 0], return_counts=True)
        blanks = len(distinct) + np.cumsum(hashes == 0) - 1
        codes = np.where(hashes == 0, blanks, np.searchsorted(distinct, hashes))
        self.known, self.count = distinct[counts >= FEWEST_ROWS_KNOWN], int(codes.max()) + 1
        # Numbered by first row, so that the salt has no say in which entities are held out.
        return self, np.argsort(np.argsort(np.unique(codes, return_index=True)[1]))[codes]

    def hashes(self, X: object) -> Hashes:
        """The salted hash of each row's key. It is 0 for a blank."""
        table = Columns(X)
        columns = (Texts.of(None, table[place]) for place in self.places)
        parts = (salted(column.texts, self.salt)[column.codes] for column in columns)
        return np.asarray(sum(placed(part, place) for place, part in enumerate(parts)))

    def is_new(self, hashes: Hashes) -> Bools:
        """Which rows are of an entity that is not known."""
        before, after = (self.known.searchsorted(hashes, side) for side in ("left", "right"))
        return np.asarray(before == after)

    def find(self, X: object) -> Ints:
        """Each row's place among the `known` entities, or -1."""
        hashes = self.hashes(X)
        return np.where(self.is_new(hashes), -1, self.known.searchsorted(hashes))

    def __str__(self) -> str:
        return listed(self.names)


def find_key(
    survey: Survey, target: Floats, times: Floats | None, skipped: list[int]
) -> Column | None:
    """The column that names entities, if any. `target` has a column for each output.

    Beyond a name such as "patient_id", the evidence is that rows which share a value are alike:
    they agree on another column, or their targets are close. An age has that too, but so have
    rows whose ages are next to each other, so those are what numbers are compared with. Text or a
    telling name needs no more evidence where the table is a panel of it, and numbers need less.
    """
    columns = [one for one in survey.columns if one.place not in skipped]
    times = None if times is None else times[survey.rows]
    candidates = [one for one in columns if may_be_key(one)]
    if len(columns) > _MOST_COMPARED:  # pixels and counts, unless a name says otherwise
        candidates = [one for one in candidates if _hint(one) or one.kind == "text"]
    candidates.sort(key=lambda one: (_hint(one), is_label(one), len(one.distinct)), reverse=True)
    errors = _errors(target[survey.rows], survey.columns[:_MOST_COMPARED]) if candidates else target
    for column in candidates:
        hint, others = _hint(column), [one for one in columns if one is not column]
        has_attribute = is_alike = hint == 2
        is_panel, z = _is_panel(column, times), _LEAST_Z_NAMED if hint else _LEAST_Z
        if not has_attribute and len((pairs := _pairs(column))[0]) >= _FEWEST:
            has_attribute = any(
                _is_attribute(one, column, pairs) for one in others[:_MOST_COMPARED]
            )
            is_alike = is_label(column) and any(_are_alike(one, pairs, z) for one in errors.T)
        if is_panel and is_label(column):
            is_alike |= column.kind == "text" or _is_jagged(column, errors)
        if not (has_attribute or is_alike or (is_panel and hint)):
            continue
        whole = survey.whole(column.place)
        sizes = np.bincount(whole.codes)[: len(whole.distinct)]
        # Without a name or an attribute to go by, a few large groups are a category.
        is_many = (
            hint
            or (has_attribute and len(sizes) >= _FEWEST_UNNAMED)
            or len(sizes) ** 2 >= sizes.sum()
            or is_panel
        )
        repeated = sizes[sizes >= (2 if is_label(column) else FEWEST_ROWS_KNOWN)].sum()
        # A measure has favourite values, such as 0 or a round sum, that no one entity matches.
        is_even = sizes.max() <= (sizes.sum() / 2 if hint else 10 * sizes.mean())
        if is_many and is_even and repeated >= (0.3 if hint else 0.9) * len(whole.codes):
            return whole
    return None


def is_label(column: Column) -> bool:
    """Whether a column's values could be mere names. Fractions are measurements."""
    return column.kind == "text" or column.is_whole


def _hint(column: Column) -> int:
    """2 for a name such as "patient_id", 1 for "patient" or "store code", and else 0."""
    words = [word for word in column.words if word not in _SUFFIXES] or [""]
    is_joined = words[-1].endswith("id") and words[-1][:-2] in _NOUNS
    return 2 if words[-1] in IDS or words[0] == "id" or is_joined else int(words[-1] in _NOUNS)


def may_be_key(column: Column) -> bool:
    count, fewest = (
        len(column.distinct),
        _FEWEST if _hint(column) or column.kind == "text" else _FEWEST_UNNAMED,
    )
    if column.kind == "date" or not fewest <= count < np.count_nonzero(~np.isnan(column.values)):
        return False
    return not column.is_named(_CATEGORIES | CALENDAR_WORDS)


def _pairs(key: Column) -> tuple[Ints, Ints, Ints]:
    """Rows, for each another of the same key, and one of the next number or of another text."""
    rng, count = fixed_generator(), len(key.distinct)
    codes = np.append(rng.permutation(count) if key.ranks is None else key.ranks, count)[key.codes]
    order = np.lexsort([rng.random(len(codes)), codes])[: np.count_nonzero(codes < count)]
    codes, starts = codes[order], np.searchsorted(codes[order], np.arange(count + 1))
    places = np.flatnonzero((codes[:-1:2] == codes[1::2]) & (codes[:-1:2] < count - 1)) * 2
    places = rng.permutation(places)[:_MOST_PAIRS]
    rivals = rng.integers(starts[codes[places] + 1], starts[codes[places] + 2])
    return order[places], order[places + 1], order[rivals]


def _is_attribute(column: Column, key: Column, pairs: tuple[Ints, Ints, Ints]) -> bool:
    """Whether a column is constant within the key's values, and is no mere function of a number."""
    if len(column.distinct) == len(key.distinct) or len(column.distinct) < 2:
        return False
    own, same, rival = (column.codes[rows] for rows in pairs)
    if np.mean(own != same) > 0.02 * np.mean(own != rival):
        return False
    jumps, by_chance = np.mean(abs(own - rival)), np.mean(abs(own - own[::-1]))
    changes = len(np.unique(key.codes[pairs[0]][own != rival]))
    return bool(changes >= 5 and jumps >= 0.4 * by_chance)


def are_alike_within(key: Column, values: Floats) -> bool:
    """Whether the rows of one entity are clearly alike in some values."""
    return len((pairs := _pairs(key))[0]) >= _FEWEST and _are_alike(values, pairs)


def _are_alike(values: Floats, pairs: tuple[Ints, Ints, Ints], z: float = _LEAST_Z) -> bool:
    """Whether values lie clearly closer within the key's values than between them."""
    own, same, rival = (values[rows] for rows in pairs)
    gains = abs(own - rival) - abs(own - same)
    least = max(_LEAST_LIKENESS * abs(own - rival).mean(), z * gains.std() / len(own) ** 0.5)
    return bool(gains.mean() > least)


def _is_jagged(key: Column, errors: Floats) -> bool:
    """Whether the mean error jumps from each number to the next, as it would not along a dose.

    Second differences of the means are set against the noise of those means.
    """
    sizes = np.bincount(key.codes)
    means = np.column_stack([np.bincount(key.codes, one) / sizes for one in errors.T])
    noise = (errors - means[key.codes]).var(axis=0) * np.mean(1 / sizes)
    bends = np.median(np.diff(means, 2, axis=0) ** 2, axis=0)
    # A second difference has 6 times their variance, and a squared normal's median is 0.455.
    return bool((bends > _LEAST_JAG * 6 * 0.455 * noise).any())


def _errors(target: Floats, columns: list[Column]) -> Floats:
    """What a straight line through the ranks of the numbers leaves of the target's ranks."""
    numbers = [one.codes / max(len(one.distinct), 1) for one in columns if one.reading]
    design = np.column_stack([np.ones(len(target)), *numbers[: len(target) // 10]])
    ranks = np.column_stack([np.searchsorted(np.sort(one), one) for one in target.T]) / len(target)
    return np.asarray((ranks - design @ np.linalg.lstsq(design, ranks)[0]).round(9))


def _is_panel(key: Column, times: Floats | None) -> bool:
    """Whether times repeat, but hardly ever within one value of the key."""
    if times is None:
        return False
    distinct, codes = np.unique(times, return_inverse=True)
    cells = len(np.unique(key.codes * len(distinct) + codes))
    is_dense = len(distinct) * max(len(key.distinct), 20) <= 10 * len(codes)
    return cells >= 0.99 * len(codes) and is_dense
