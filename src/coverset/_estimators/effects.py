"""Intervals for what a treatment would do to one row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, overload

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.checks import as_floats
from coverset._core.errors import InputError, warn, warns_once
from coverset._core.inputs import Kind
from coverset._core.labels import label_key
from coverset._core.ranks import each_alpha
from coverset._core.types import Alpha, Alphas, ArrayLike, Label
from coverset._diagnostics.effects.balance import read_features, refuse_giveaways
from coverset._diagnostics.effects.overlap import Overlap, most_telling
from coverset._estimators.base import Estimator, as_estimators
from coverset._models.means import require_learner
from coverset._models.protocols import Trainable
from coverset._results.intervals import Intervals
from coverset._results.result import Columns, Result
from coverset._rules.rule import read_entities
from coverset._schemes.effects.arms import Arms, Propensity, known_propensity
from coverset._schemes.marking import marking
from coverset._schemes.problems import Problem
from coverset._schemes.regression import Regression
from coverset._schemes.scheme import Scheme
from coverset._schemes.settings import Found, each
from coverset._scores.intervals import IntervalScore
from coverset._tables.rows import shared_index
from coverset._tables.structure.found import Structure, find_structure
from coverset._tables.structure.survey import Survey
from coverset._tables.totals.frames import refuse_totals
from coverset._tables.treatment import (
    arm_named,
    name_of,
    read_arms,
    read_treatment,
    require_enough_of_each,
    require_plausible,
)
from coverset._tasks.contract import ColumnNames, Facts, Request, refuse_options


@dataclass(eq=False, repr=False, kw_only=True)
class ConformalEffect(Estimator, tag="ConformalEffect"):
    """Intervals for one row's outcome under either arm, and for its own effect.

    It is weighted conformal prediction (Lei and Candes 2021), and assumes no hidden confounding.
    The promise is exact with a known `propensity`, and approximate with an estimated one.

    Parameters
    ----------
    estimator : object, optional
        Any regressor or pipeline; each arm gets a copy. None is the built-in model.
    propensity : float, column or function of X, optional
        The chance of treatment, where it is known by design, as in a trial or an A/B test.
    treatment_model : object, optional
        Any classifier, to estimate that chance. None is the built-in model.
    treated : label, optional
        The arm that was treated, unless the labels say so, as 0 and 1 or "no" and "yes" do.
    calibration_size : float or int, optional
        The share or number of rows to hold out. The default is 30%, and less of a large table.
    nonconformity, effort, verbose, random_state
        As for `ConformalRegressor`.

    Attributes
    ----------
    arms_ : list
        The labels of the control arm and of the treated one.
    estimator_ : list
        Their trained models.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> X, t = np.arange(400.0)[:, None] % 7, np.arange(400) % 2
    >>> y = X[:, 0] + 5 * t + np.sin(np.arange(400))
    >>> model = ConformalEffect(Ridge(), propensity=0.5, nonconformity="absolute")
    >>> bool(model.fit(X, y, treatment=t).predict_interval([[3.0]], alpha=0.1).lower[0] > 2)
    True
    """

    propensity: Propensity | None = None
    treatment_model: Trainable | None = None
    treated: Label = None
    nonconformity: str | IntervalScore = "auto"
    calibration_size: float | None = None
    effort: str = "balanced"
    decay: None = field(default=None, init=False)
    n_jobs: None = field(default=None, init=False)

    def _problem(self, y: ArrayLike) -> Problem:
        return Regression()

    def _scheme(self) -> type[Scheme]:
        return Arms

    @warns_once
    def fit(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        treatment: ArrayLike,
        entities: ArrayLike | Literal["auto"] | None = "auto",
    ) -> Self:
        """Split the rows, train the models on one part and calibrate on the other.

        Parameters
        ----------
        X : table
            What was known of each row before its treatment.
        y, treatment : array-like
            Each row's outcome, and its arm, of two.
        entities : array-like, "auto" or None
            Whose each row is. Whole entities are then held out, and the promise is for a row of a
            new one. "auto" looks for a key in `X`, and None does not. Rows of new entities by such
            a key, and rows after the last time in `X`, are marked as uncalibrated. Where the
            treatment varies within entities, given or found, each is compared with itself, which
            adjusts for all that is constant in it.
        """
        arms, is_searched = read_treatment(treatment, self.treated), isinstance(entities, str)
        if is_searched and entities != "auto":
            raise InputError("entities", f"must hold the values. Pass frame[{entities!r}].")
        entities = None if is_searched else entities
        shared_index(X=X, treatment=treatment, entities=entities)
        units = None if entities is None else read_entities("entities", entities)
        _, rows, settings = self._read(X, y, {"groups": units})
        refuse_totals(rows.X, y)
        require_enough_of_each(arms, units)
        require_learner("treatment_model", self.treatment_model, rows.X, arms.values)
        columns = read_features(survey := Survey.of(rows.X))
        found = find_structure(survey, rows.y, "auto", "auto" if is_searched else None)
        rows = rows._replace(copies=found.copies)
        refuse_giveaways(columns, rows.y, arms, rows.units)
        if self.propensity is not None:
            if self.treatment_model is not None:
                raise InputError("propensity", "is known, so leave out the model of the treatment.")
            require_plausible(known_propensity(self.propensity, rows.X), arms.values, units)
        _warn_of_key(found.structure)
        scheme, t, chances = Arms.train(
            rows, arms, settings, self.propensity, self.treatment_model, found
        )
        if self.propensity is None:
            overlap = Overlap.of(t, chances[:, None])
            overlap.require_most(t, chances[:, None], arms, columns)
            if lost := np.count_nonzero(~overlap.kept):
                warn(
                    f"The treatment of {lost:,} of the {len(t):,} held-out rows was nearly certain."
                    f"{most_telling(arms, columns)} Little is known of such rows' other arm, and "
                    "their intervals may be unbounded."
                )
        scheme.column = name_of(treatment, "treatment")
        return self._keep(scheme, marking(survey, found, scheme, rows.X), rows.X, y, settings)

    @property
    def _arms(self) -> Arms:
        scheme = self._fitted.scheme
        assert isinstance(scheme, Arms)
        return scheme

    @property
    def arms_(self) -> list[Label]:
        """The labels of the control arm and of the treated one."""
        return list(self._arms.labels)

    @warns_once
    def predict(self, X: ArrayLike) -> Floats:
        """The predicted effect on each row: its outcome if treated, less that if not."""
        return self._arms.predict(self._matched(X))

    def predict_propensity(self, X: ArrayLike) -> Floats:
        """Each row's chance of treatment, as given or as estimated."""
        return self._arms.models.chances(self._matched(X))

    @overload
    def predict_outcome(
        self, X: ArrayLike, *, treatment: Label, alpha: float = 0.1
    ) -> Intervals: ...
    @overload
    def predict_outcome(
        self, X: ArrayLike, *, treatment: Label, alpha: Alphas
    ) -> dict[float, Intervals]: ...
    @warns_once
    def predict_outcome(self, X: ArrayLike, *, treatment: Label, alpha: Alpha = 0.1) -> object:
        """Intervals for the outcome that each row would have, were they all given this arm.

        `treatment` is the arm's label. Where those are words, 1 is the treated arm and 0 the other.
        """
        X, arms = self._matched(X), self._arms
        arm = arm_named("treatment", treatment, arms.labels, by_place=True)
        return self._at(
            alpha,
            X,
            arms.calibration.outcome,
            arms.models.forecast(X, arm),
            arm,
            arms.models.chances(X),
        )

    @overload
    def predict_interval(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        treatment: ArrayLike | None = None,
        alpha: float = 0.1,
    ) -> Intervals: ...
    @overload
    def predict_interval(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        treatment: ArrayLike | None = None,
        alpha: Alphas,
    ) -> dict[float, Intervals]: ...
    @warns_once
    def predict_interval(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        treatment: ArrayLike | None = None,
        alpha: Alpha = 0.1,
    ) -> object:
        """Intervals for each row's own effect: its outcome if treated, less that if not.

        They hold however the two outcomes depend on each other, which no data can show.

        Parameters
        ----------
        X : table
            Rows that `fit` did not see.
        y, treatment : array-like, optional
            Each row's outcome and its arm, where these were seen. The intervals are then about
            half as wide, as only the other outcome is unknown.
        alpha : float or list of float
            The miss rate. A list gives a mapping from level to result.
        """
        X, arms = self._matched(X), self._arms
        if y is None and treatment is None:
            return self._at(
                alpha, X, arms.calibration.effect, arms.models.forecasts(X), arms.models.chances(X)
            )
        if y is None or treatment is None:
            raise InputError(
                "y" if y is None else "treatment",
                "is missing. A seen outcome and its arm come together. For the outcome under one "
                "arm, call `predict_outcome`.",
            )
        shared_index(X=X, y=y, treatment=treatment)
        seen = as_floats("y", y), read_arms(treatment, arms.labels)
        arms.require_unseen(X, seen[0], "Ask about fresh rows, or fit on the other rows.")
        return self._at(
            alpha,
            X,
            arms.calibration.effect_given,
            arms.models.forecasts(X),
            *seen,
            arms.models.chances(X),
        )

    def _at(
        self, alpha: Alpha, X: ArrayLike, answer: Callable[..., Intervals], *known: object
    ) -> Found:
        """What `answer` makes of what is `known` of the rows of `X`, at each level."""
        levels = each_alpha(alpha, lambda level: answer(*known, level))
        found = as_estimators(self._fitted.deployment.route(self._arms, X, lambda *_: levels), X)
        for result in each(found):
            result._origin = "effect"
        return found

    @property
    def _judged_with(self) -> dict[str, Kind]:
        return {"treatment": "labels"}

    @property
    def columns(self) -> ColumnNames:
        """The names of the columns of "X", of the "target" and of the "treatment"."""
        return super().columns | {"treatment": self._arms.column}

    def _known_labels(self, name: str) -> list[Label] | None:
        return self.arms_ if name == "treatment" else None

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        source = "estimated" if self.propensity is None else "known"
        return super()._facts(alpha, delta) | {"arms": self.arms_, "propensity": source}

    @warns_once
    def _answer(self, inputs: Mapping[str, Any], request: Request) -> list[Result]:
        """The effects; or the outcomes, under the option `treatment` or each row's own arm."""
        refuse_options(self, *({*inputs, *request.options} - {"X", "treatment"}))
        self.guarantee(alpha=request.alphas[0], delta=request.delta)  # it refuses `delta`
        X, arms, alphas = self._matched(inputs["X"]), self._arms, request.alphas
        if "treatment" in inputs:
            shared_index(X=X, treatment=inputs["treatment"])
            had = read_arms(inputs["treatment"], arms.labels)
            found = self._at(alphas, X, arms.calibration.observed, arms.models.forecasts(X), had)
            assert isinstance(found, dict)
        elif (arm := request.options.get("treatment")) is not None:
            found = self.predict_outcome(X, treatment=label_key(arm), alpha=alphas)
        else:
            effects = self.predict_interval(X, alpha=alphas).items()
            found = {level: _Effects(**vars(one)) for level, one in effects}
        return list(found.values())


def _warn_of_key(found: Structure) -> None:
    if found.entity is not None:
        warn(
            f"{found.entity!r} seems to name entities, and the promise is for more rows of these "
            "same ones. For new ones, give that column as `entities`; if not, set entities=None."
        )


class _Effects(Intervals):
    """Effects as a front end gets them, which must not be taken for intervals of the outcome."""

    def _columns(self) -> Columns:
        return {f"effect_{name}": cells for name, cells in super()._columns().items()}

    def _predictions(self) -> Columns:
        return {"effect": np.asarray(self.prediction)}

    def losses(self, y: ArrayLike) -> Floats:
        raise InputError(
            "treatment",
            "is missing. No row shows its own effect, so an audit checks the outcome under the arm "
            "that each row had: audit(model, y, X, treatment=t).",
        )
