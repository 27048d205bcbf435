"""What every rule offers, and the per-row extras that rules read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from coverset._core.arrays import Floats, Ints, first_true, has_nan, to_numpy
from coverset._core.checks import as_matrix, as_weights
from coverset._core.errors import InputError
from coverset._core.ranks import Level
from coverset._core.types import Label
from coverset._rules.estimated import are_estimated
from coverset._storage.saveable import Saveable
from coverset._tables.keys import Keys, read_keys

Threshold: TypeAlias = float | Floats
"""One for all rows, one a row, or a column a class. It is infinite where rows are too few."""
Rows: TypeAlias = Ints | slice
ALL = slice(None)
_EXTRAS = ("groups", "weights", "features", "entities")


class Extras(NamedTuple):
    """What a rule may know of some rows besides their scores."""

    groups: Keys | None = None
    weights: Floats | None = None
    features: Floats | None = None
    caveats: tuple[str, ...] = ()  # the clauses by which these weaken a guarantee
    entities: Ints | None = None  # a code for each calibration row; new rows need none
    stretch: Floats | None = None  # how many times as large each row's positive scores are

    @property
    def names(self) -> list[str]:
        """Which extras there are."""
        return [] if self is NO_EXTRAS else [n for n in _EXTRAS if getattr(self, n) is not None]

    def take(self, rows: Rows) -> "Extras":
        """The extras of the given rows."""
        return Extras(
            self.groups and Keys(self.groups.labels, self.groups.codes[rows]),
            None if self.weights is None else self.weights[rows],
            None if self.features is None else self.features[rows],
            self.caveats,
            None if self.entities is None else self.entities[rows],
            None if self.stretch is None else self.stretch[rows],
        )

    def unstretched(self, scores: Floats) -> Floats:
        """Calibration scores, as they would be with no `stretch`."""
        return scores if self.stretch is None else np.minimum(scores, scores / self.stretch)

    def stretched(self, threshold: Threshold) -> Threshold:
        """The threshold of such scores, for new rows with their `stretch`."""
        if self.stretch is None:
            return threshold
        return np.asarray(np.maximum(threshold, (np.transpose(threshold) * self.stretch).T))


NO_EXTRAS = Extras()


def read_extras(
    groups: object = None,
    weights: object = None,
    features: object = None,
    entities: object = None,
    stretch: Floats | None = None,
) -> Extras:
    """Check a user's per-row extras."""
    if (
        groups is None
        and weights is None
        and features is None
        and entities is None
        and stretch is None
    ):
        return NO_EXTRAS
    return Extras(
        None if groups is None else read_keys("groups", groups),
        checked := None if weights is None else as_weights("weights", weights),
        None if features is None else to_numpy(as_matrix("features", features)),
        ("estimated-weights",) * (checked is not None and are_estimated(weights, checked)),
        None if entities is None else read_entities("entities", entities),
        stretch,
    )


def read_entities(name: str, values: object) -> Ints:
    """A code for each row's entity, which may have several columns."""
    labels, codes = read_keys(name, values)
    if None in labels:
        row = first_true(codes == labels.index(None))
        raise InputError(name, "is missing. Give each row its entity, or one of its own.", row)
    return codes


def one_row_of_each(groups: list[Label] | None) -> Extras:
    """The extras of a table with a row for each group, if there are groups."""
    return NO_EXTRAS if groups is None else Extras(Keys(groups, np.arange(len(groups))))


@dataclass(eq=False, repr=False)
class Rule(Saveable):
    """Calibration scores, and a way to turn them into thresholds. Rules live in main memory."""

    clause: ClassVar[str] = "marginal"
    is_constant: ClassVar[bool] = False
    """Whether one threshold serves every new row."""

    lack: ClassVar[str] = "calibration has too few rows"
    """Why a group or class has an infinite threshold."""

    @property
    def n(self) -> int:
        """How many rows calibrate it."""
        raise NotImplementedError

    def threshold(self, level: Level, extras: Extras = NO_EXTRAS) -> Threshold:
        """The threshold for new rows."""
        raise NotImplementedError

    def p_values(self, scores: Floats, u: float | Floats, extras: Extras = NO_EXTRAS) -> Floats:
        """The p-value of each cell of a matrix of new scores. Ties count `u`: 1, or a column."""
        raise ValueError(f"The {self.clause} rule gives thresholds, but no p-values.")

    def shortfall(self, level: Level, extras: Extras = NO_EXTRAS) -> str:
        """Why some thresholds are infinite, and the remedy."""
        return f"{self.n:,} calibration rows are too few: {rows_needed(level)}."

    def need(self, level: Level) -> str:
        """What a group or class needs for a finite threshold, in words."""
        return f"{rows_needed(level)} in each"

    def clauses(self) -> tuple[str, ...]:
        """Its part of a guarantee, after that of any rule that it wraps."""
        return (self.clause,)

    def details(self) -> dict[str, float]:
        """Figures that the guarantee should report."""
        return {}

    def usual_levels(self) -> tuple[list[float], float | None]:
        """The levels, and the `delta`, to use where a front end is given none."""
        return [0.1], None

    def group_labels(self) -> list[Label] | None:
        """The groups that it tells apart, if any."""
        return None

    def cells(self, extras: Extras) -> Iterator[tuple["Rule", Rows, slice]]:
        """Each rule within that has rows of its own, with the new rows and classes it serves."""
        yield self, ALL, ALL

    def take(self, rows: Ints) -> Self:
        """The same rule on some of its calibration rows."""
        raise NotImplementedError


def rows_needed(level: Level) -> str:
    """How many rows a level needs, in words."""
    return f"this level needs at least {level.rows_needed():,} rows"


def require_scores(scores: Floats) -> None:
    """Refuse what a plug-in score or a damaged file could hand to a rule."""
    if scores.ndim != 1 or scores.dtype != np.float64 or has_nan(scores):
        raise ValueError("A score must give one number for each row, and never NaN.")
