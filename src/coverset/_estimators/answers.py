"""What a fitted regressor and a fitted classifier answer, whatever their scheme."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.checks import as_numbers
from coverset._core.errors import warns_once
from coverset._core.types import Alpha, Alphas, ArrayLike, Clip, LabelArray, Side
from coverset._estimators.base import Estimator, as_estimators
from coverset._models.sklearn_bases import ClassifierMixin, RegressorMixin
from coverset._results.boxes import output_names
from coverset._results.distributions import Distributions
from coverset._results.result import Result
from coverset._results.sets import Sets
from coverset._schemes.classification import Classification
from coverset._schemes.outputs import SeveralOutputs
from coverset._schemes.problems import Problem
from coverset._schemes.regression import Regression
from coverset._schemes.settings import Question
from coverset._scores.intervals import IntervalScore
from coverset._scores.sets import SetScore
from coverset._tasks.contract import Request, refuse_options
from coverset._tasks.distributions import split_questions, with_questions

Bounds = TypeVar("Bounds", bound=Result)


@dataclass(eq=False, repr=False, kw_only=True)
class IntervalEstimator(RegressorMixin, Estimator, Generic[Bounds]):  # type: ignore[misc]
    """An estimator of numbers."""

    nonconformity: str | IntervalScore = "auto"
    side: Side = "both"
    clip: Clip | None = None

    def _problem(self, y: ArrayLike) -> Problem:
        shape = as_numbers("y", y).shape
        if len(shape) == 2 and shape[1] > 1:
            return SeveralOutputs(output_names(y) or list(range(shape[1])))
        return Regression()

    def predict(self, X: ArrayLike, **arguments: ArrayLike) -> Floats:
        """Point predictions. The `arguments` are those of each row, such as an exposure."""
        return self._predict(self._joined(X, arguments))

    @overload
    def predict_interval(
        self,
        X: ArrayLike,
        *,
        alpha: float = 0.1,
        delta: float | None = None,
        **arguments: ArrayLike,
    ) -> Bounds: ...
    @overload
    def predict_interval(
        self, X: ArrayLike, *, alpha: Alphas, delta: float | None = None, **arguments: ArrayLike
    ) -> dict[float, Bounds]: ...
    def predict_interval(
        self,
        X: ArrayLike,
        *,
        alpha: Alpha = 0.1,
        delta: float | None = None,
        **arguments: ArrayLike,
    ) -> object:
        """Intervals with miscoverage `alpha`; boxes if there are several outputs.

        A list of levels gives a mapping from level to result. With `delta`, a split meets the
        level for all but that share of calibration sets, not just on average.
        """
        return self._ask(
            self._joined(X, arguments), Question(alpha, delta, False, None, self._workers())
        )

    @warns_once
    def predict_distribution(self, X: ArrayLike, **arguments: ArrayLike) -> Distributions:
        """From a split, the distribution of each target: its CDF, quantiles and exceedances."""
        X, fitted = self._matched(self._joined(X, arguments)), self._learnt
        if fitted.adapter is not None:
            fitted.adapter.warn_of_unadapted("distributions")
        return as_estimators(fitted.deployment.distributions(fitted.scheme, X), X)

    def _answer(self, inputs: Mapping[str, Any], request: Request) -> list[Result]:
        asked, others = split_questions(request)
        refuse_options(self, *(name for name in (*inputs, *others.options) if name != "X"))
        last = [with_questions(self.predict_distribution(inputs["X"]), asked)] if asked else []
        found = self.predict_interval(inputs["X"], alpha=request.alphas, delta=request.delta)
        return [*found.values(), *last]


@dataclass(eq=False, repr=False, kw_only=True)
class SetEstimator(ClassifierMixin, Estimator):  # type: ignore[misc]
    """An estimator of labels."""

    nonconformity: str | SetScore = "auto"

    def _problem(self, y: ArrayLike) -> Problem:
        return Classification()

    @property
    def classes_(self) -> LabelArray:
        """Every label seen in training or calibration."""
        problem = self._fitted.scheme.problem
        assert isinstance(problem, Classification)
        return problem.classes

    def predict_proba(self, X: ArrayLike, **arguments: ArrayLike) -> Floats:
        """The model's probabilities, with a column for each of `classes_`."""
        return self._predict(self._joined(X, arguments))

    def predict(self, X: ArrayLike, **arguments: ArrayLike) -> LabelArray:
        """The likeliest label of each row."""
        return np.asarray(self.classes_[self.predict_proba(X, **arguments).argmax(axis=1)])

    @overload
    def predict_set(
        self,
        X: ArrayLike,
        *,
        alpha: float = 0.1,
        delta: float | None = None,
        nonempty: bool = False,
        ids: ArrayLike | None = None,
        **arguments: ArrayLike,
    ) -> Sets: ...
    @overload
    def predict_set(
        self,
        X: ArrayLike,
        *,
        alpha: Alphas,
        delta: float | None = None,
        nonempty: bool = False,
        ids: ArrayLike | None = None,
        **arguments: ArrayLike,
    ) -> dict[float, Sets]: ...
    def predict_set(
        self,
        X: ArrayLike,
        *,
        alpha: Alpha = 0.1,
        delta: float | None = None,
        nonempty: bool = False,
        ids: ArrayLike | None = None,
        **arguments: ArrayLike,
    ) -> object:
        """Label sets with miscoverage `alpha`. See `SetCalibration.predict` for the options."""
        return self._ask(
            self._joined(X, arguments), Question(alpha, delta, nonempty, ids, self._workers())
        )

    def _answer(self, inputs: Mapping[str, Any], request: Request) -> list[Result]:
        options = {**inputs, **request.options}
        refuse_options(self, *(name for name in options if name not in ("X", "ids", "nonempty")))
        return list(self.predict_set(**options, alpha=request.alphas, delta=request.delta).values())
