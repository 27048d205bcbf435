"""What a scheme is given: rows, an estimator's settings, and a question about new rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, Ints
from coverset._core.errors import InputError, muted, warn
from coverset._core.holdout import Holdout
from coverset._core.labels import factorize
from coverset._core.types import Alpha, ArrayLike, Clip, Label, Side
from coverset._guarantees.combinations import given, require_compatible
from coverset._models.arguments import NO_ARGUMENTS, Arguments, Call
from coverset._models.effort import Effort, Progress, read_effort
from coverset._models.threads import obeying
from coverset._results.result import Result
from coverset._storage.saveable import Saveable
from coverset._tables.rows import shared_index, take_column, take_rows
from coverset._tables.structure.clock import Clock
from coverset._tables.structure.found import Choice
from coverset._tables.structure.numbering import blanked

Item = TypeVar("Item")
Done = TypeVar("Done")
Found: TypeAlias = Result | Mapping[float, Result]
"""A result, or one for each level."""
Targets: TypeAlias = NDArray[Any]
Source: TypeAlias = Label | Sequence[Label] | Callable[[Any], ArrayLike]
"""A column of X, several, or a function of X. None is no source."""


def each(found: Done | Mapping[float, Done]) -> Iterable[Done]:
    """The result of each level."""
    return found.values() if isinstance(found, dict) else [found]  # type: ignore[list-item]


class Rows(NamedTuple):
    """A table, its checked targets, its weights in training, and the ids that key its draws.

    The other fields say how the rows are to be held out.
    """

    X: ArrayLike
    y: Targets
    weights: Floats | None = None
    ids: ArrayLike | None = None
    entities: Ints | None = None  # codes; new rows are of new entities
    copies: Ints | None = None  # codes that a row shares with its copies
    times: Floats | None = None  # new rows come later
    distances: Floats | None = None  # of backtested rows, from their origin
    arguments: Arguments = NO_ARGUMENTS  # of the model's `fit`

    def take(self, rows: Ints) -> "Rows":
        """The given rows."""
        parts = (part if part is None else take_rows(part, rows) for part in self[:-1])
        return Rows._make([*parts, self.arguments.take(rows)])

    @property
    def units(self) -> Ints | None:
        """A code that the rows which stay together share."""
        return self.copies if self.entities is None else self.entities


class Workers(NamedTuple):
    """How many fits run at once, and who hears of each."""

    n_jobs: int | None = None
    progress: Progress | None = None

    def map(
        self, work: Callable[[Item], Done], items: Iterable[Item], count: int, what: str
    ) -> list[Done]:
        """What `work` makes of each of the `count` items. Its warnings are given from here."""
        from sklearn.utils.parallel import Parallel, delayed

        done: list[Done] = []
        jobs = (delayed(_overheard)(work, item) for item in items)
        with obeying(self.n_jobs):
            for one, unsaid in Parallel(self.n_jobs, return_as="generator")(jobs):
                done.append(one)
                for message in unsaid:
                    warn(message)
                if self.progress:
                    self.progress(len(done), count, what)
        return done


def _overheard(work: Callable[[Item], Done], item: Item) -> tuple[Done, list[str]]:
    """Another process knows neither the caller's filters nor what has been said."""
    with muted() as unsaid:
        return work(item), unsaid


ALONE = Workers()


class Question(NamedTuple):
    """What is asked about new rows."""

    alpha: Alpha
    delta: float | None = None
    nonempty: bool = False
    ids: ArrayLike | None = None
    workers: Workers = ALONE


class Given(NamedTuple):
    """What a rule conditions on for some rows, as the array API takes it."""

    groups: ArrayLike | None = None
    weights: ArrayLike | None = None
    features: ArrayLike | None = None
    entities: Ints | None = None
    stretch: Floats | None = None


_NOTHING_GIVEN = Given()


@dataclass(eq=False, repr=False)
class Stretch(Saveable, tag="Stretch"):
    """Scores grow as sqrt(1 + rate d) at a distance d in time, as backtests up to `longest` did."""

    clock: Clock
    rate: float
    longest: float


@dataclass(eq=False, repr=False)
class Conditions(Saveable, tag="Conditions"):
    """Where in X each row's group, weight and conditioning features are found.

    Several columns make a group as a tuple or, with a `separator`, as their joined text.
    """

    group_by: Source = None
    weight_by: Source = None
    condition_on: Source = None
    separator: str | None = None
    stretch: Stretch | None = None

    def of(self, X: ArrayLike, distances: Floats | None = None) -> Given:
        """Their values for the rows of `X`. Backtested rows bring their own `distances`."""
        found = _NOTHING_GIVEN
        if not (self.group_by is None and self.weight_by is None and self.condition_on is None):
            names = ("group_by", "weight_by", "condition_on")
            groups, weights, features = (self._select(X, name) for name in names)
            shared_index(X=X, groups=groups, weights=weights, features=features)
            found = Given(groups, weights, features)
        if self.stretch is None:
            return found
        distances = self.stretch.clock.distances(X) if distances is None else distances
        return found._replace(stretch=np.sqrt(1 + self.stretch.rate * distances))

    def _select(self, X: ArrayLike, setting: str) -> ArrayLike | None:
        source: Source = getattr(self, setting)
        if source is None or callable(source):
            return None if source is None else source(X)
        if not (isinstance(source, list | tuple) and source):
            return take_column(X, source, setting)
        columns = [take_column(X, column, setting) for column in source]
        if setting != "group_by":
            return np.column_stack(list(map(np.asarray, columns)))
        if self.separator:
            rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
            return [self.separator.join(map(str, row)) for row in rows]
        keys = (factorize(setting, column) for column in columns)  # each keeps its own type
        return np.column_stack([np.fromiter(labels, object)[codes] for labels, codes in keys])


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The parameters of any estimator, and those of one call of `fit` or `calibrate`."""

    estimator: Any
    nonconformity: Any
    seed: int
    workers: Workers = ALONE
    effort: str | Effort = "fast"
    keep_rows: bool = False
    side: Side = "both"
    clip: Clip | None = None  # of several outputs, `Clips`, until it is shared out
    joint: bool = True
    per_class: bool | Literal["clustered"] = False
    shift: str = "covariate"
    group_by: Source = None
    weight_by: Source = None
    condition_on: Source = None
    decay: float | None = None
    ordered: bool = False
    calibration_size: float | None = None
    cv: object = None
    minmax: bool = False
    shortcut: bool = False
    has_entities: bool = False
    X_target: ArrayLike | None = None
    time: Choice = None
    entity: Choice = None
    clock: Clock | None = None
    blanked: list[int] = field(default_factory=list)  # the columns that the model must not read
    unused: list[int] = field(default_factory=list)  # and those that it was seen not to
    call: Call = field(default_factory=Call)

    def require_compatible(self, *others: str) -> None:
        """Refuse settings that do not go together, or with the `others` of a scheme and a task."""
        if self.X_target is not None and self.weight_by is not None:
            raise InputError("X_target", "estimates weights, and `weight_by` gives them. Use one.")
        if self.cv is None and self.minmax:
            raise InputError("minmax", "is only for use with `cv`.")
        names = {"groups": "group_by", "weights": "weight_by", "features": "condition_on"}
        options = given(
            **{option: getattr(self, name) for option, name in names.items()},
            decay=self.decay,
            ordered=self.ordered,
            per_class=self.per_class,
            clustered=self.per_class == "clustered",
            calibration_size=self.calibration_size,
            out_of_bag=self.is_out_of_bag,
            entities=self.has_entities and self.cv is not None,
        )
        if self.X_target is not None:
            options.append("class_weights" if self.shift == "label" else "weights")
            names[options[-1]] = "X_target"
        require_compatible(*others, *options, **names, entities="groups")

    @property
    def is_out_of_bag(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "oob"

    @property
    def budget(self) -> Effort:
        """What our own models may spend, and keep."""
        return read_effort(self.effort, self.keep_rows)

    @property
    def is_in_order(self) -> bool:
        return bool(self.ordered) or self.decay is not None

    @property
    def can_weigh_entities(self) -> bool:
        """Whether the hierarchical rule goes with the other settings."""
        others = (self.weight_by, self.condition_on, self.X_target)
        return all(one is None for one in others) and self.per_class != "clustered"

    def conditions(self, X: ArrayLike) -> Conditions:
        """The conditions, with the weights that lead from the rows of `X` to `X_target`."""
        weight_by = self.weight_by
        if self.X_target is not None and self.shift == "covariate":
            from coverset._models.shift.ratio import density_ratio

            weight_by = density_ratio(X, self.X_target, random_state=self.seed)
        return Conditions(self.group_by, weight_by, self.condition_on)

    def holdout(self, rows: Rows) -> Holdout:
        """How the rows are held out: in whole units at random or, if in order, the latest."""
        if rows.times is None and self.is_in_order:
            return Holdout.of(len(rows.y), self.seed, in_order=True)
        return Holdout(len(rows.y), self.seed, rows.units, rows.times)

    def for_training(self, rows: Rows, holdout: Holdout, places: Ints) -> tuple[Ints, Holdout]:
        """Which of these rows a model trains on, and how its inner folds hold them out.

        The built-in model gets one of each copy, so that it can still leave out single rows.
        """
        inner = replace(holdout.take(places), times=None)
        is_plain = self.estimator is None and rows.entities is None and rows.weights is None
        if rows.copies is None or not is_plain:
            return places, inner
        places = np.sort(places[np.unique(rows.copies[places], return_index=True)[1]])
        return places, Holdout(len(places), holdout.seed)

    def as_seen(self, rows: Rows) -> Rows:
        """The rows as the model gets them."""
        return rows._replace(X=blanked(rows.X, self.blanked))

    def with_plain_score(self, name: str) -> Self:
        """The settings with "auto" read as a score that needs no spread: CQR for a pair."""
        score = "cqr" if isinstance(self.estimator, tuple | list) else name
        return replace(self, nonconformity=score) if self.nonconformity == "auto" else self

    def for_refits(self, plain_score: str) -> Self:
        """The settings of one of many fits, which can be sent to another process.

        For a user's model "auto" becomes the `plain_score`, as a spread needs folds of its own.
        """
        plain = self if self.estimator is None else self.with_plain_score(plain_score)
        return replace(plain, workers=ALONE, cv=None)
