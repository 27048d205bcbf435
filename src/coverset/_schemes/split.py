"""Split conformal: one model, calibrated on rows that it never saw."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.checks import require_rows
from coverset._core.errors import InputError, muted
from coverset._core.holdout import FEWEST_CALIBRATING, Holdout, calibration_rows
from coverset._core.ranks import USUAL_ALPHA, read_level
from coverset._core.types import ArrayLike
from coverset._guarantees.combinations import require_compatible
from coverset._models.trained import warn_of_own_rows
from coverset._results.distributions import Distributions
from coverset._rules.rule import read_extras
from coverset._schemes.classification import Classification
from coverset._schemes.problems import Problem
from coverset._schemes.scheme import HeldOutScheme, Scheme, require_enough
from coverset._schemes.settings import Found, Question, Rows, Settings, Targets
from coverset._scores.intervals import Forecast
from coverset._tables.leak import TrainingRows
from coverset._tables.rows import row_count, take_rows
from coverset._tables.structure.numbering import blanked
from coverset._tasks.distributions import DistributionCalibration
from coverset._tasks.tuning import TUNED

LOW_RATE = 0.02
"""The error rate that each class should have calibration rows enough for."""
_MOST_CHECK_ROWS = 5_000


@dataclass(eq=False, repr=False, kw_only=True)
class Split(HeldOutScheme, tag="Split"):
    """A model and its calibrations. `held_out` are the rows that `fit` kept from training."""

    model: object
    held_out: Ints | None = None

    @classmethod
    def fit(cls, problem: Problem, rows: Rows, settings: Settings) -> Self:
        """Which rows are held out ignores the targets, as stratifying would void the guarantee."""
        require_enough(rows)
        holdout = settings.holdout(rows)
        count = held_count(settings.calibration_size, holdout.n)
        if rows.copies is not None and settings.calibration_size is None:
            originals = len(np.unique(rows.copies))  # one of each calibrates
            count = calibration_rows(originals) * holdout.n // originals
        training, held = holdout.split(_for_rare_class(count, problem, rows, settings))
        used, inner = settings.for_training(rows, holdout, training)
        with numbered_as(used):
            model = problem.train(settings.as_seen(rows.take(used)), inner, settings)
        self = cls(problem=problem, model=model, blanked=settings.blanked)
        self = self.calibrated(rows, settings, held)
        return replace(self, trained_on=TrainingRows.of(rows.X, rows.y, training), held_out=held)

    @classmethod
    def adopt(cls, problem: Problem, rows: Rows, settings: Settings, warns: bool = False) -> Self:
        """Calibrate an estimator that is trained already. It `warns` if these seem its own rows."""
        model, left = problem.adopt(rows, settings.holdout(rows), settings)
        self = cls(problem=problem, model=model).calibrated(rows, settings, left, warns)
        self.calibrations["coverage"].options += [TUNED] * (len(left) < len(rows.y))
        return self

    def calibrated(
        self, rows: Rows, settings: Settings, held: Ints | None = None, warns: bool = False
    ) -> Self:
        """The same model, calibrated on `rows`, or on the `held` ones alone."""
        held = np.arange(len(rows.y)) if held is None else held
        require_rows("y", len(held))
        self = replace(self, conditions=settings.conditions(rows.X))
        if rows.times is not None:  # for `decay`
            held = held[np.argsort(rows.times[held], kind="stable")]
        rows = rows if len(held) == len(rows.y) and rows.times is None else rows.take(held)
        caveats = ["time-split"] * (settings.ordered and settings.decay is None)
        with numbered_as(held):
            self = self.calibrated_on(forecast := self.forecast(rows.X), rows, settings, *caveats)
        if warns:
            warn_of_own_rows(forecast.pred, rows.y, getattr(self.problem, "classes", None))
        return self

    def calibrated_on(
        self, forecast: Forecast, rows: Rows, settings: Settings, *caveats: str
    ) -> Self:
        """The same model, calibrated on a forecast of `rows` that did not learn from them."""
        if rows.units is not None and (rows.entities is None or not settings.can_weigh_entities):
            # One row of each unit is exchangeable with a new one, under any rule.
            drawn = Holdout(len(rows.y), settings.seed, rows.units).one_of_each()
            caveats = ("entities",) * (rows.entities is not None) + caveats
            forecast, rows = (
                forecast.take(drawn),
                rows._replace(entities=None, copies=None).take(drawn),
            )
        given = self.conditions.of(rows.X, rows.distances)._replace(entities=rows.entities)
        calibrations = self.problem.calibrate(self.model, forecast, rows, given, settings)
        for calibration in calibrations.values():
            calibration.caveats += caveats
        return replace(self, calibrations=calibrations)

    @property
    def estimator(self) -> object:
        return self.problem.estimator(self.model)

    def predict(self, X: ArrayLike) -> Floats:
        return self.problem.predict(self.model, blanked(X, self.blanked))

    def forecast(self, X: ArrayLike) -> Forecast:
        return self.problem.forecast(self.model, blanked(X, self.blanked))

    def distributions(self, X: ArrayLike) -> Distributions:
        calibration = self.calibrations.get("distribution")
        if not isinstance(calibration, DistributionCalibration):
            causes = self.problem.options or ("features",)
            require_compatible("distribution", *causes, features="condition_on")
            raise NotImplementedError
        return calibration._apply(self.forecast(X), read_extras(*self.conditions.of(X)))


def fit_and_check(
    kind: type[Scheme], problem: Problem, rows: Rows, settings: Settings, alpha: float
) -> tuple[Scheme, Found, Found, Targets]:
    """Answer a tenth of the rows, which neither train nor calibrate, and then put them to use.

    It gives the final scheme; those answers; the ones whose sizes to report; and their targets.
    The check ignores `X_target`, whose rows have none. A split adds the rows to its calibration,
    which can move a small table's threshold far, so widths are the final scheme's. A set's size
    bounds its coverage, so those two come from the same answers. Folds train again.
    """
    n, before, ask = len(rows.y), replace(settings, X_target=None), Question(alpha)
    rest, check = settings.holdout(rows).split(min(n // 10, _MOST_CHECK_ROWS))
    if kind is Split:
        usual = _for_rare_class(calibration_rows(n), problem, rows.take(rest), settings)
        size = max(usual - len(check), usual * 2 // 3, min(usual, FEWEST_CALIBRATING))
        before = replace(before, calibration_size=size)
    with numbered_as(rest):
        trial = kind.fit(problem, rows.take(rest), before)
    with numbered_as(check), muted():
        found = trial.answer(rows.take(check).X, ask)
    final: Scheme
    if isinstance(trial, Split):
        unseen = np.union1d(rest[trial.held_out], check)
        final = replace(trial.calibrated(rows, settings, unseen), held_out=unseen)
    else:
        final = kind.fit(problem, rows, settings)
    # The final scheme has more rows, so its warnings are the ones to heed.
    ahead = rows.take(check).X if settings.X_target is None else settings.X_target
    last = final.answer(take_rows(ahead, np.arange(min(row_count(ahead), _MOST_CHECK_ROWS))), ask)
    is_paired = isinstance(problem, Classification) and settings.X_target is None
    sized = last if isinstance(trial, Split) and not is_paired else found
    return final, found, sized, rows.y[check]


def held_count(size: float | None, n: int) -> int:
    """How many of `n` rows a `calibration_size` holds out."""
    if size is None:
        return calibration_rows(n)
    if isinstance(size, Real) and 0 < size < (n if isinstance(size, Integral) else 1):
        return int(size) if isinstance(size, Integral) else min(math.ceil(size * n), n - 1)
    raise InputError(
        "calibration_size", f"must be a share below 1 or a count below {n:,}, not {size!r}."
    )


def _for_rare_class(count: int, problem: Problem, rows: Rows, settings: Settings) -> int:
    """`count`, or more, up to a quarter of the rows, so that the rarest class has enough of them.

    Only the labels of the other three quarters are read, which train whatever the count. So the
    held-out rows stay independent of the model and of their own number, and every promise is exact.
    """
    most = len(rows.y) // 4
    if not isinstance(problem, Classification) or settings.calibration_size or count >= most:
        return count
    surely_training = settings.holdout(rows).split(most)[0]
    sizes = np.unique(rows.y[surely_training], return_counts=True)[1]
    share, needed = sizes.min() / sizes.sum(), read_level(LOW_RATE).rows_needed()
    is_hopeless = share * most < read_level(USUAL_ALPHA).rows_needed()
    if is_hopeless or share > 1 / (2 * len(sizes)):  # many even classes have none that is rare
        return count
    enough = (needed + 2 * math.sqrt(needed)) / share  # two standard deviations to spare
    return max(count, min(math.ceil(enough / 20) * 20 - 1, most))


@contextmanager
def numbered_as(rows: Ints) -> Iterator[None]:
    """Make an error name the caller's row, not its place among `rows`."""
    try:
        yield
    except InputError as error:
        if error.row is None or error.row >= len(rows):
            raise
        raise InputError(error.argument, error.problem, int(rows[error.row])) from None
