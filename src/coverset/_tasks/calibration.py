"""Calibrations whose thresholds come from rules: from a level to thresholds and a guarantee."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import ClassVar, TypeAlias, TypedDict, TypeVar, overload

import numpy as np

from coverset._core.arrays import Bools, Floats
from coverset._core.checks import as_floats, require_rows
from coverset._core.errors import InputError, listed, warn
from coverset._core.inputs import RowKeys
from coverset._core.ranks import Level, each_level, for_each, is_several, read_level
from coverset._core.types import Alpha, Alphas, ArrayLike, Label
from coverset._guarantees.combinations import require_compatible
from coverset._guarantees.guarantee import Guarantee, compose
from coverset._results.result import Result
from coverset._rules.cells import Cells
from coverset._rules.marginal import Marginal
from coverset._rules.mondrian import ByLabel
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, Threshold, one_row_of_each, read_extras
from coverset._tables.rows import column_names, take_column
from coverset._tasks.contract import Calibration, Facts, Request

Answer = TypeVar("Answer")
Solved: TypeAlias = tuple[list[Threshold], Guarantee]
Cutoffs: TypeAlias = float | list[float]

_MOST_REMEMBERED = 256
_PLAIN = (float, type(None))


class GroupOptions(TypedDict, total=False):
    """The options of `predict` that every rule takes, for its overloads."""

    delta: float | None
    groups: RowKeys | None


@overload
def conformal_quantile(
    scores: ArrayLike, *, alpha: float = 0.1, delta: float | None = None
) -> float: ...
@overload
def conformal_quantile(
    scores: ArrayLike, *, alpha: Alphas, delta: float | None = None
) -> dict[float, float]: ...
def conformal_quantile(
    scores: ArrayLike, *, alpha: Alpha = 0.1, delta: float | None = None
) -> float | dict[float, float]:
    """The threshold that a new, exchangeable score stays within with probability 1 - `alpha`.

    Parameters
    ----------
    scores : array-like
        The n calibration scores.
    alpha : float or list of float
        The miscoverage. A list gives a mapping from level to threshold.
    delta : float, optional
        Meet the level for all but this share of calibration sets, not just on average.

    Returns
    -------
    float
        The ceil((n + 1)(1 - alpha))-th smallest score; infinite, with a warning, when there are
        too few.

    Examples
    --------
    >>> conformal_quantile([0.5, 1.2, 2.1], alpha=0.25)
    2.1
    """
    rule = Marginal(as_floats("scores", scores, infinite=True))
    require_rows("scores", rule.n)

    def threshold(level: Level) -> float:
        if level.rank(rule.n) > rule.n:
            warn(f"The threshold is infinite, because {rule.shortfall(level)}")
        return rule.threshold(level)

    return each_level(alpha, delta, threshold)


@dataclass(eq=False, repr=False, kw_only=True)
class RuleCalibration(Calibration):
    """Calibration scores under a rule.

    Attributes
    ----------
    rules : list of Rule
        One rule, or one for each tail of an equal-tailed interval.
    caveats : tuple of str
        The clauses that its inputs or its scheme add to the guarantee, such as estimated weights.
    """

    rules: list[Rule]
    caveats: tuple[str, ...] = ()
    # Thresholds that serve every row, so that a lone row costs no selection.
    _remembered: dict[tuple[float, float | None], Solved] = field(default_factory=dict, init=False)

    _claim: ClassVar[tuple[str, ...]] = ()
    """The task's own clause, if it promises something other than coverage."""
    _unbounded: ClassVar[str] = "the interval is unbounded"
    """What an infinite threshold means to the user."""

    def __post_init__(self) -> None:
        if not self.rules:
            raise ValueError("A calibration needs a rule.")

    @property
    def n(self) -> int:
        """How many rows calibrate it."""
        return self.rules[0].n

    def guarantee(self, *, alpha: float = 0.1, delta: float | None = None) -> Guarantee:
        return self._guarantee(self._level(alpha, delta))

    def _level(self, alpha: float, delta: float | None) -> Level:
        if delta is not None:
            require_compatible("delta", *self.options)
        return read_level(alpha, delta)

    def _guarantee(self, level: Level | None) -> Guarantee:
        rule = self.rules[0]
        clauses = (*rule.clauses(), *self.caveats, *self._claim)
        return compose(clauses, level, rule.n, rule.details())

    def _request(self, alphas: list[float] | None, delta: float | None, **asked: object) -> Request:
        usual, usual_delta = self.rules[0].usual_levels()
        return Request(alphas or usual, delta if alphas or delta else usual_delta, asked)

    def _known_labels(self, name: str) -> list[Label] | None:
        return self.rules[0].group_labels() if name == "groups" else None

    def _extras(self, groups: object, weights: object = None, features: object = None) -> Extras:
        """The checked extras of new rows."""
        return read_extras(groups, weights, features)

    def _at_levels(
        self,
        alpha: Alpha,
        delta: float | None,
        extras: Extras,
        answer: Callable[[list[Threshold], Guarantee], Answer],
    ) -> Answer | dict[float, Answer]:
        """`answer` for the thresholds (one for each rule) and the guarantee of each level."""
        if type(alpha) is float or not is_several(alpha):
            return self._marked(answer(*self._solved(alpha, delta, extras)), extras)  # type: ignore[arg-type]
        solved = for_each(alpha, partial(self._solved, delta=delta, extras=extras))
        if extras.features is not None:  # quantile regressions cross; raising one keeps its promise
            for lax, strict in pairwise(sorted(solved, reverse=True)):
                solved[strict][0][:] = map(np.maximum, solved[strict][0], solved[lax][0])
        return {level: self._marked(answer(*parts), extras) for level, parts in solved.items()}

    def _solved(self, alpha: float, delta: float | None, extras: Extras) -> Solved:
        is_plain = extras is NO_EXTRAS and type(alpha) is float and type(delta) in _PLAIN
        if is_plain and (solved := self._remembered.get((alpha, delta))):
            return solved
        level = self._level(alpha, delta)
        solved = self._thresholds(level, extras), self._guarantee(level)
        if self._has_unbounded(solved[0]):
            self._warn_of_unbounded(level, extras, solved[0])
        elif is_plain and len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[alpha, delta] = solved
        return solved

    def _marked(self, found: Answer, extras: Extras) -> Answer:
        if isinstance(self.rules[0], ByLabel) and isinstance(found, Result):
            found._cells = Cells(self.rules[0], extras.groups)
        return found

    def _share(self, level: Level) -> Level:
        """The level of each rule."""
        return level.per_tail(len(self.rules))

    def _thresholds(self, level: Level, extras: Extras) -> list[Threshold]:
        share = self._share(level)
        return [extras.stretched(rule.threshold(share, extras)) for rule in self.rules]

    def _has_unbounded(self, thresholds: list[Threshold]) -> bool:
        if set(map(type, thresholds)) == {float}:
            return math.inf in thresholds
        return bool(self._is_unbounded(thresholds).any())

    @staticmethod
    def _is_unbounded(thresholds: list[Threshold]) -> Bools:
        """Whether a threshold is infinite: for each row, or once for all of them."""
        highest = reduce(np.maximum, thresholds)
        is_infinite = np.asarray(highest == math.inf)
        return np.asarray(is_infinite.any(axis=1)) if is_infinite.ndim == 2 else is_infinite

    def _warn_of_unbounded(
        self, level: Level, extras: Extras, thresholds: list[Threshold], rows: str | None = None
    ) -> None:
        if rows is None and np.ndim(thresholds[0]) == 1:
            is_unbounded = self._is_unbounded(thresholds)
            rows = f" for {np.count_nonzero(is_unbounded):,} of {len(is_unbounded):,} rows"
        rule = self.rules[int(np.argmax([np.any(one == math.inf) for one in thresholds]))]
        warn(
            f"At alpha={self._guarantee(level).alpha or float(level.alpha):g}, "
            f"{self._unbounded}{rows or ''}, because "
            f"{self._shortfall(rule, self._share(level), extras)}"
        )

    def _shortfall(self, rule: Rule, level: Level, extras: Extras) -> str:
        return rule.shortfall(level, extras)

    def _by_group(
        self, alpha: float, delta: float | None, values: Callable[[Floats], Floats] = np.asarray
    ) -> Cutoffs | dict[Label, Cutoffs]:
        """The thresholds of each tail or class, for each group if there are groups."""
        level, labels = self._level(alpha, delta), self.rules[0].group_labels()
        thresholds = self._thresholds(level, extras := one_row_of_each(labels))
        if self._has_unbounded(thresholds):
            self._warn_of_unbounded(level, extras, thresholds, "")
        table = values(np.column_stack(thresholds)).tolist()
        rows = [row[0] if len(row) == 1 else row for row in table]
        return rows[0] if labels is None else dict(zip(labels, rows, strict=True))


@dataclass(eq=False, repr=False, kw_only=True)
class SplitCalibration(RuleCalibration):
    """The scores of one model, on rows that it never saw.

    Attributes
    ----------
    feature_names : list or None
        The columns of `features`, if that was a frame, so that later frames are matched by name.
    """

    feature_names: list[Label] | None = None

    def thresholds(
        self, *, alpha: float = 0.1, delta: float | None = None
    ) -> Cutoffs | dict[Label, Cutoffs] | None:
        """The threshold of the score at a level, to apply elsewhere.

        It is a number; a list with one for each tail or class; or a mapping from group to those.
        It is None where every row has its own, as with `weights` or `features`.
        """
        return None if {"weights", "features"} & set(self.options) else self._by_group(alpha, delta)

    def _known_labels(self, name: str) -> list[Label] | None:
        return self.feature_names if name == "features" else super()._known_labels(name)

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        level = {"alpha": alpha, "delta": delta}
        threshold = self.thresholds(alpha=alpha, delta=delta)
        return super()._facts(alpha, delta) | level | {"threshold": threshold}

    def _extras(self, groups: object, weights: object = None, features: object = None) -> Extras:
        """A frame of features is matched by name."""
        names, known = column_names(features), self.feature_names
        if names is not None and known is not None and names != known:
            if set(names) != set(known):
                problem = f"has the columns {listed(names)}, but calibration had {listed(known)}."
                raise InputError("features", problem)
            columns = (take_column(features, name, "features") for name in known)
            features = np.column_stack([np.asarray(column) for column in columns])
        return read_extras(groups, weights, features)
