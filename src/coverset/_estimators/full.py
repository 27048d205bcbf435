"""Full conformal prediction as scikit-learn estimators: every row trains and calibrates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from coverset._core.errors import warn, warns_once
from coverset._core.types import ArrayLike
from coverset._estimators.answers import IntervalEstimator, SetEstimator
from coverset._estimators.base import Estimator
from coverset._results.intervals import Intervals
from coverset._schemes.full.scheme import FullClassification, FullRegression
from coverset._schemes.marking import marking
from coverset._schemes.oversampling import real_rows
from coverset._schemes.scheme import Scheme
from coverset._scores.intervals import IntervalScore
from coverset._scores.sets import SetScore
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.survey import Survey
from coverset._tables.totals.frames import refuse_totals


class FullEstimator(Estimator):
    """It calibrates like rows alone, and marks the others."""

    @warns_once
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a copy of the model, and calibrate it. With `decay`, the oldest row comes first."""
        problem, rows, settings = self._read(X, y, {})
        refuse_totals(rows.X, y)
        survey = Survey.of(rows.X)
        if real := real_rows(problem, survey, rows, replace(settings, entity="auto")):
            rows, survey = real.rows, Survey.of(real.rows.X)
        found = find_structure(survey, rows.y, "auto", "auto")
        fresh, settings = rows, replace(settings, blanked=found.telling)
        if found.copies is not None:
            warn(
                f"{found.structure.copies:,} rows are copies, and are left out, as a new row has "
                "none to lean on. If new rows repeat these too, use `cv` with entity=None."
            )
            fresh = rows.take(np.sort(np.unique(found.copies, return_index=True)[1]))
        scheme = self._scheme().fit(problem, fresh, settings)
        return self._keep(scheme, marking(survey, found, scheme, rows.X), rows.X, y, settings)


@dataclass(eq=False, repr=False, kw_only=True)
class FullConformalRegressor(
    FullEstimator, IntervalEstimator[Intervals], tag="FullConformalRegressor"
):
    """Intervals that use every row both to train and to calibrate, and promise 1 - alpha.

    A value is kept if, with the model refitted as though it were the truth, its residual is not
    among the largest. The interval spans all such values.

    Parameters
    ----------
    estimator : regressor, optional
        Exact, with no refits, for `LinearRegression`, `Ridge` (the default), `KernelRidge` and
        `KNeighborsRegressor`, also after pipeline steps that ignore `y`. Any other model is
        searched by refitting, which is approximate, and a warning first says what it will cost.
    nonconformity : {"absolute", "normalized", "cqr"} or IntervalScore
        Any but the absolute residual is searched, with what it reads learnt again at each refit.
    decay : float, optional
        For drift: with rows in time order, each step of age multiplies a row's weight by this.
    side : {"both", "upper", "lower", "equal-tailed"}
        A two-sided interval, one bound alone, or two bounds that each miss alpha / 2.
    clip : (low, high), optional
        A range that always holds the truth, such as (0, None).
    n_jobs : int, optional
        Where refits are needed: how many new rows are worked on at once.
    verbose : bool or function of (done, total, what)
        Report the progress of refits.
    random_state : int or None
        The seed given to a model that has none.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = FullConformalRegressor(Ridge(0.1)).fit(X[:60], y[:60])
    >>> model.predict_interval(X[60:], alpha=0.1).guarantee.coverage
    0.9
    """

    nonconformity: str | IntervalScore = "absolute"

    def _scheme(self) -> type[Scheme]:
        return FullRegression

    def _model(self) -> object:
        return Ridge() if self.estimator is None else self.estimator


@dataclass(eq=False, repr=False, kw_only=True)
class FullConformalClassifier(FullEstimator, SetEstimator, tag="FullConformalClassifier"):
    """Label sets that use every row both to train and to calibrate, and promise 1 - alpha.

    A label is kept if, with the model refitted as though it were the truth, its score is not among
    the largest. That is one refit for each label of each new row.

    Parameters
    ----------
    estimator : classifier, optional
        Any classifier or pipeline; by default `LogisticRegression`. One that memorises its
        training rows, such as a deep tree, gives large sets.
    nonconformity : {"lac", "margin", "top-k", "aps", "raps", "saps", "ordinal"} or SetScore
        The score. A setting of RAPS or SAPS that is left open takes its usual value.
    shortcut : bool
        For logistic regression: approximate each refit by a few influence-function steps.
    decay, n_jobs, verbose, random_state
        As for `FullConformalRegressor`. The seed also keys a randomized score's draws.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> FullConformalClassifier().fit(X[::3], y[::3]).predict_set(X[1:2], alpha=0.1).labels
    [[0]]
    """

    nonconformity: str | SetScore = "lac"
    shortcut: bool = False

    def _scheme(self) -> type[Scheme]:
        return FullClassification

    def _model(self) -> object:
        return LogisticRegression(max_iter=1000) if self.estimator is None else self.estimator
