"""The estimators that hold rows out: by one split or, with `cv`, by folds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np

from coverset._core.arrays import Ints
from coverset._core.checks import require_rows
from coverset._core.errors import InputError, warns_once
from coverset._core.holdout import Fold
from coverset._core.types import Alpha, ArrayLike, Clips
from coverset._diagnostics.planning import plan
from coverset._estimators.answers import IntervalEstimator
from coverset._estimators.base import Estimator, FitOptions
from coverset._estimators.deciding import DecidingEstimator
from coverset._guarantees.combinations import given, require_compatible
from coverset._models.adapters.base import Keywords, Predicts
from coverset._models.threads import obeying
from coverset._models.training import in_model_order
from coverset._results.boxes import Boxes
from coverset._results.intervals import Intervals
from coverset._schemes.adapting import Adapter
from coverset._schemes.cases import Check
from coverset._schemes.cross.scheme import Cross
from coverset._schemes.deploying import deploy, deploy_trained, recalibrate
from coverset._schemes.scheme import HeldOutScheme, Scheme
from coverset._schemes.settings import Source
from coverset._schemes.split import Split
from coverset._scores.positions import Centrality
from coverset._tables.structure.found import Choice, Structure
from coverset._tables.totals.frames import refuse_totals
from coverset._tasks.contract import Facts

if TYPE_CHECKING:  # importing them would slow the loading of every model
    from sklearn.model_selection import BaseCrossValidator
    from sklearn.utils import Tags

_FRESH_ROWS = "Calibrate on fresh rows; `fit` has already calibrated on rows that it held out."


@dataclass(eq=False, repr=False, kw_only=True)
class HeldOutEstimator(Estimator):
    """The settings and steps that the regressor and the classifier share."""

    __metadata_request__fit: ClassVar[dict[str, None]] = {"sample_weight": None, "groups": None}

    time: Choice = "auto"
    entity: Choice = "auto"
    cv: "int | Literal['loo', 'oob'] | BaseCrossValidator | Iterable[Fold] | None" = None
    minmax: bool = False
    group_by: Source = None
    condition_on: Source = None
    weight_by: Source = None
    ordered: bool = False
    calibration_size: float | None = None
    effort: str = "balanced"
    keep_rows: bool = False
    predict_params: Keywords | None = None

    def _scheme(self) -> type[Scheme]:
        return Split if self.cv is None else Cross

    @warns_once
    def fit(self, X: ArrayLike, y: ArrayLike, **options: object) -> Self:
        """Split the rows, train a copy of the model on one part and calibrate on the other.

        Parameters
        ----------
        X : table
            Anything that the model takes. It reaches the model as it is.
        y : array-like
            The targets. For a regressor, several columns give boxes.
        **options
            `groups`, `ids` and `X_target` are as for `calibrate`. Any others, such as
            `sample_weight` or `eval_set`, go to the model's `fit`. Those with a value for each row
            are split with the rows, and go to its `predict` too if that names them.
        """
        problem, rows, settings = self._read(X, y, cast(FitOptions, options))
        refuse_totals(rows.X, y)
        with obeying(self.n_jobs):
            like, deployment, _ = deploy(self._scheme(), problem, rows, settings)
        return self._keep(like, deployment, rows.X, y, settings)

    @warns_once
    def _fit_checked(
        self, X: ArrayLike, y: ArrayLike, alpha: float, options: FitOptions
    ) -> dict[str, Check]:
        """`fit`, with the coverage and size that each case of rows gets at this level."""
        problem, rows, settings = self._read(X, y, options)
        with obeying(self.n_jobs):
            like, deployment, checks = deploy(self._scheme(), problem, rows, settings, alpha)
        self._keep(like, deployment, rows.X, y, settings)
        return checks

    @warns_once
    def calibrate(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        X_target: ArrayLike | None = None,
        **arguments: ArrayLike,
    ) -> Self:
        """Calibrate on rows that the model never trained on, in place of any earlier calibration.

        The model is the one that `fit` trained or, without `fit`, the already trained `estimator`.

        Parameters
        ----------
        X, y
            The rows, as `fit` takes them.
        groups : array-like, optional
            Each row's entity, where no column holds it. Every new row is then of a new entity.
        ids : array-like, optional
            An id for each row, to key the draws of a classifier's randomized score.
        X_target : table, optional
            Unlabelled rows like those to come. Coverage is then aimed at their population.
        **arguments : array-like
            What the model's `predict` needs for each row, such as an exposure.
        """
        from sklearn.exceptions import NotFittedError

        if self.cv is not None:
            raise InputError("cv", "calibrates within `fit`. Set cv=None to use `calibrate`.")
        options: FitOptions = {"groups": groups, "ids": ids, "X_target": X_target}
        split = self._learnt.scheme if self.__sklearn_is_fitted__() else None
        if isinstance(split, Split) and split.trained_on is not None:
            # With every column, or the rows that it trained on could not be told.
            X = self._learnt.schema.matched(self._joined(X, arguments), type(self).__name__)
            X = self._matched(X)
            problem, rows, settings = self._read(X, y, options, self._learnt)
            refuse_totals(rows.X, y)
            split.require_unseen(X, rows.y, _FRESH_ROWS)
            self._learnt.call.require_unseen(X, rows.y)
            like, deployment, _ = recalibrate(
                split, self._learnt.deployment, problem, rows, settings
            )
            self._learnt = replace(self._learnt, scheme=like, deployment=deployment, adapter=None)
            return self
        if self.estimator is None:
            raise NotFittedError("There is no model yet. Call `fit`, or pass a trained estimator.")
        X = in_model_order(self._as_table(X), self.estimator)
        options = cast(FitOptions, options | arguments)
        problem, rows, settings = self._read(X, y, options, is_trained=True)
        refuse_totals(rows.X, y)
        like, deployment, _ = deploy_trained(problem, rows, settings)
        return self._keep(like, deployment, rows.X, y, settings)

    def update(
        self, X: ArrayLike, y: ArrayLike, *, alpha: Alpha | None = None, **arguments: ArrayLike
    ) -> Self:
        """Take in truths as they arrive, so that later answers adapt to them.

        Answers then keep their coverage in the long run, whatever the data do. The model itself is
        not trained again. `save` keeps the state; `fit` and `calibrate` start afresh.

        Parameters
        ----------
        X, y
            Rows that are new since `fit`, with their truths. They may be a log that has grown
            or, with a time, a rolling window: the rows that it repeats are skipped, with a warning.
            A label that the model has never seen is a miss, also with a warning.
        alpha : float or list of float, optional
            The levels to adapt, beside those named before. At first the default is 0.1.
        """
        self._take_in(self._joined(X, arguments), y, alpha)
        return self

    @warns_once
    def _take_in(self, X: ArrayLike, y: ArrayLike, alpha: Alpha | None) -> Ints:
        """Update, and say which of the rows were new."""
        fitted, X = self._fitted, self._matched(X)
        problem, rows, settings = self._read(X, y, {}, fitted, are_truths=True)
        require_rows("y", len(rows.y))
        require_compatible("update", *problem.options, *given(per_class=settings.per_class))
        like = fitted.scheme
        assert isinstance(like, HeldOutScheme)
        clock = fitted.deployment.structure._clock
        since = f", such as those after {clock.last_spelled}" if clock else ""
        like.require_unseen(X, rows.y, f"Give only truths that are new{since}.")
        if self.estimator is None:
            self._predict(X)  # for what it says of their cells, as the streams learn in silence
        alphas = [] if alpha is None else np.ravel(alpha).tolist()
        adapter, new = (fitted.adapter or Adapter()).updated(
            like, fitted.deployment, rows, settings, alphas
        )
        self._learnt = replace(fitted, adapter=adapter, deployment=fitted.deployment.after(X))
        return new

    @property
    def _adapted_levels(self) -> list[float]:
        return list(adapter.streams) if (adapter := self._fitted.adapter) else []

    @property
    def structure_(self) -> Structure:
        """The time, entities, copies and row numbers that were found or named. Print it."""
        return self._fitted.deployment.structure

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        adapter = self._fitted.adapter
        own = {"structure": str(self.structure_), "truths_taken_in": adapter and adapter.truths}
        own["likely_coverage"] = None if delta else self._likely_coverage(alpha)
        return super()._facts(alpha, delta) | own

    def _likely_coverage(self, alpha: float) -> str | None:
        """The range of one fit's coverage, where a single threshold gives it a Beta law."""
        promise = self._fitted.scheme.guarantee(alpha, None)
        usual = plan(alpha=alpha, n=promise.n) if promise.method == "marginal" else None
        if usual is None or usual.n < usual.fewest_rows:
            return None
        if isinstance(self._fitted.scheme.conformity_score(), Centrality):
            return (
                f"{1 - alpha:.1%} to {1 - alpha / 2:.1%} on average. Each tail may miss "
                f"{alpha / 2:.1%}, but most targets lie on one end, where none can."
            )
        return (
            f"{usual.low:.1%} to {usual.high:.1%} in 9 fits of 10, on rows like the {usual.n:,} "
            "that calibrate. Ties can raise it."
        )

    @property
    def calibration_(self) -> Any:
        """The calibration of a split, as the array API gives one; None with `cv`."""
        scheme = self._fitted.scheme
        return scheme.calibrations["coverage"] if isinstance(scheme, Split) else None

    @property
    def held_out_(self) -> Ints:
        """The positions of the rows that `fit` kept from training."""
        if not isinstance(scheme := self._fitted.scheme, Split) or scheme.held_out is None:
            raise AttributeError("`held_out_` is set by `fit`, without `cv`.")
        return scheme.held_out


@dataclass(eq=False, repr=False, kw_only=True)
class ConformalRegressor(
    HeldOutEstimator, IntervalEstimator[Intervals | Boxes], tag="ConformalRegressor"
):
    """A regressor whose intervals hold the truth at a chosen rate.

    Parameters
    ----------
    estimator : object, optional
        Any regressor or pipeline; for `calibrate`, any trained model or function. For CQR, also a
        (lower, upper) pair or a (lower, median, upper) triple. None is the built-in model, which
        takes a raw table.
    predicts : sequence of float or str, optional
        What the model's columns are, if it gives several for one target: the levels of quantiles,
        or "mean" with "std", "variance" or "log_variance". Boosters say so themselves.
    predict_params : dict, optional
        Arguments for every call of the model's `predict`.
    nonconformity : {"auto", "absolute", "normalized", "cqr"} or IntervalScore
        "auto" adapts the width to each row. "absolute" gives one width to all.
    time : "auto", column, list of columns or None
        When each row happened: a date, a number, or a year and its parts. Rows after the last known
        time are calibrated on backtests. "auto" looks for such a column, and None does not.
    entity : "auto", column, list of columns or None
        Whose each row is. Rows of an unseen entity are calibrated on whole entities. None also
        stops the search for copies of rows, for rows made by SMOTE and for row numbers.
    cv : int, splitter, "loo" or "oob", optional
        Use every row through CV+, jackknife+ or out-of-bag models, in place of one split.
    minmax : bool
        With `cv`: wider intervals with a stronger promise, which is 1 - alpha for "loo".
    group_by : column, list of columns or function of X, optional
        Coverage then holds within each group.
    condition_on : list of numeric columns or function of X, optional
        Coverage then holds along these features, such as 0/1 marks of overlapping groups.
    weight_by : column or function of X, optional
        Known covariate-shift weights. To estimate them, give `X_target` to `fit` or `calibrate`.
    decay : float, optional
        For drift: what each step of age multiplies a row's weight by. It implies `ordered`.
    ordered : bool
        The rows are in time order, or a `time` orders them, so the latest ones calibrate.
    side : {"both", "upper", "lower", "equal-tailed"}
        A two-sided interval, one bound alone, or two bounds that each miss alpha / 2.
    clip : (low, high), optional
        A range that always holds the truth, such as (0, None). Several outputs may each have their
        own, in a list or by name.
    joint : bool
        For several outputs: cover them all at once. If false, each gets an interval of its own.
    calibration_size : float or int, optional
        The share or number of rows that `fit` holds out. The default depends on the table's size.
    effort : {"fast", "balanced", "best"}
        For the built-in model and "auto": more time buys narrower intervals.
    keep_rows : bool
        Let those hold the training rows, and so give them to whoever has the model. It buys an
        exact Gaussian process, and intervals that are a little narrower.
    n_jobs : int, optional
        With `cv`: how many folds train at once. At 1, the built-in model keeps to one thread.
    verbose : bool or function of (done, total, what)
        Report progress.
    random_state : int or None
        The seed of the split and of the built-in model.

    Attributes
    ----------
    estimator_ : object
        The trained model.
    calibration_ : IntervalCalibration or None
        Its calibration; None with `cv`.
    held_out_ : ndarray
        The positions of the rows that `fit` kept from training.
    structure_ : object
        What was found: its `time`, `entity`, `copies` and `row_numbers`. Print it.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ConformalRegressor(Ridge()).fit(X[:400], y[:400])
    >>> len(model.predict_interval(X[400:], alpha=0.1))
    42
    """

    predicts: Predicts | None = None

    clip: Clips | None = None  # type: ignore[assignment]
    joint: bool = True

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.cv is None
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class ConformalClassifier(HeldOutEstimator, DecidingEstimator, tag="ConformalClassifier"):
    """A classifier whose label sets hold the truth at a chosen rate, and that makes decisions.

    Parameters
    ----------
    estimator : object, optional
        Any classifier or pipeline that gives probabilities, logits or margins. None is the
        built-in model, which takes a raw table.
    nonconformity : {"auto", "lac", "margin", "top-k", "aps", "raps", "saps", "ordinal"} or SetScore
        "auto" is "lac", which gives the smallest sets. "ordinal" gives sets without gaps.
    per_class : bool or "clustered"
        Make coverage hold within each true class or, for many rare classes, each cluster of them.
    shift : {"covariate", "label"}
        What differs in `X_target`: the features' distribution, or the classes' shares.
    time, entity, cv, minmax, group_by, condition_on, weight_by, decay, ordered
        As for `ConformalRegressor`. With `cv`, the sets are cross-conformal.
    predict_params, calibration_size, effort, keep_rows, n_jobs, verbose, random_state
        As for `ConformalRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        Every label seen in training or calibration.
    estimator_ : object
        The trained model.
    calibration_ : SetCalibration or None
        Its calibration; None with `cv`.
    held_out_, structure_
        As for `ConformalRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> ConformalClassifier(GaussianNB()).fit(X, y).predict_set(X[:1], alpha=0.1).labels
    [[0]]
    """

    per_class: bool | Literal["clustered"] = False
    shift: Literal["covariate", "label"] = "covariate"

    def fit(self, X: ArrayLike, y: ArrayLike, **options: object) -> Self:
        """As `ConformalRegressor.fit`. More rows are held out if a rare class needs them."""
        super().fit(X, y, **options)
        if not self.per_class and self.cv is None:  # per-class sets warn at their own level
            self._warn_of_rare_class()
        return self
