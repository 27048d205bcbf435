"""What all four estimators share: the checks of their input, their scheme, tags and saving."""

import math
import sys
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats
from coverset._core.checks import as_weights
from coverset._core.draws import read_seed
from coverset._core.errors import InputError, warn, warns_once
from coverset._core.frames import as_series, is_pandas, is_sparse
from coverset._core.inputs import Kind
from coverset._core.labels import from_one_hot
from coverset._core.types import ArrayLike, Label
from coverset._estimators.rows_held import holds_rows
from coverset._guarantees.guarantee import Guarantee
from coverset._models.adapters.base import Keywords
from coverset._models.adapters.bound import unbound
from coverset._models.arguments import Call, prepare
from coverset._models.effort import Progress
from coverset._models.fitting import own_score
from coverset._models.inspection import may_take_dicts
from coverset._models.sklearn_bases import BaseEstimator
from coverset._models.trained import require_untrained
from coverset._models.training import unused_columns
from coverset._rules.rule import read_entities
from coverset._schemes.adapting import Adapter
from coverset._schemes.deployment import Deployment
from coverset._schemes.problems import Problem
from coverset._schemes.scheme import HeldOutScheme, Scheme
from coverset._schemes.settings import ALONE, Found, Question, Rows, Settings, Workers, each
from coverset._schemes.unread import unread_columns
from coverset._storage.saveable import Saveable, State
from coverset._tables.inputs import Inputs
from coverset._tables.records import read_records
from coverset._tables.rows import column_names, column_places, row_count, shared_index, take_column
from coverset._tasks.contract import ColumnNames, Facts, Predictor

if TYPE_CHECKING:
    from sklearn.utils import Tags

Answer = TypeVar("Answer", bound=Found)
_MOST_BUILTIN_CELLS = 10**9


class FitOptions(TypedDict, total=False):
    """The keyword arguments of `fit` that are not the model's.

    They stay out of its signature because scikit-learn takes a named `sample_weight` to mean that
    a weight of 2 equals a repeated row, which no random split can honour.
    """

    sample_weight: ArrayLike | None
    groups: ArrayLike | None
    ids: ArrayLike | None
    X_target: ArrayLike | None


_OWN_OPTIONS = FitOptions.__annotations__.keys()
_CALL_SETTINGS = ("predict_params", "predicts")


@dataclass(eq=False, repr=False)
class Fitted(Saveable, tag="Fitted"):
    """All that an estimator learns. It is replaced whole, so a failure leaves no mixture."""

    scheme: Scheme
    schema: Inputs
    targets: list[Label] | None
    seed: int
    deployment: Deployment = field(default_factory=Deployment)
    adapter: Adapter | None = None
    call: Call = field(default_factory=Call)

    @cached_property
    def inputs(self) -> Inputs:
        """The schema for new rows, which may lack the columns that nothing reads."""
        inputs = copy(self.schema)
        inputs.optional = unread_columns(self.scheme, self.deployment, inputs)
        return inputs


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator, Predictor):  # type: ignore[misc]
    """An estimator around a model. A subclass says which problem it solves, and by which scheme."""

    estimator: object = None
    _: KW_ONLY
    decay: float | None = None
    n_jobs: int | None = None
    verbose: bool | Progress = False
    random_state: int | np.random.RandomState | None = 0

    def _problem(self, y: ArrayLike) -> Problem:
        raise NotImplementedError

    def _scheme(self) -> type[Scheme]:
        raise NotImplementedError

    def _model(self) -> object:
        """The model to train. None is the built-in one."""
        return self.estimator

    def _read(
        self,
        X: ArrayLike,
        y: ArrayLike,
        options: FitOptions,
        earlier: Fitted | None = None,
        *,
        is_trained: bool = False,
        are_truths: bool = False,
    ) -> tuple[Problem, Rows, Settings]:
        """Check the rows and the settings, before any training or to follow an `earlier` fit."""
        from sklearn.utils import column_or_1d, get_tags

        weights, groups = options.get("sample_weight"), options.get("groups")
        ids, X_target = options.get("ids"), options.get("X_target")
        if isinstance(self.estimator, type):
            name = self.estimator.__name__
            raise InputError("estimator", f"is a class. Pass an object: {name}().")
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(y, str):
            raise InputError("y", f"must hold the values, not a column's name. Pass frame[{y!r}].")
        X = self._as_table(X)
        shared_index(X=X, y=y, sample_weight=weights, groups=groups, ids=ids)
        _require_features(X, y, is_builtin=self._model() is None)
        model, X, arguments, call = prepare(
            None if earlier else self._model(),
            X,
            y,
            {name: value for name, value in options.items() if name not in _OWN_OPTIONS},
            is_trained=is_trained,
            groups=groups,
            **{name: None if earlier else getattr(self, name, None) for name in _CALL_SETTINGS},
        )
        shared = {f.name for f in fields(self)} & {f.name for f in fields(Settings)}
        params: dict[str, Any] = {name: getattr(self, name) for name in shared - {"estimator"}}
        params["nonconformity"] = own_score(model, params["nonconformity"])
        settings = Settings(
            **params,
            estimator=self._model() if earlier else model,
            call=call,
            seed=earlier.seed if earlier else self._seed(),
            workers=self._workers(),
            has_entities=groups is not None,
            X_target=None if X_target is None else Inputs.of(X).matched(X_target, "the model"),
        )
        problem = copy(earlier.scheme.problem) if earlier else self._problem(y)
        settings.require_compatible(*problem.options, *self._scheme().options)
        if ids is not None and not hasattr(self, "predict_set"):
            raise InputError("ids", "key a classifier's random draws, and a regressor has none.")
        if getattr(y, "shape", ())[1:] == (1,) and not get_tags(self).target_tags.multi_output:
            column_or_1d(y, warn=True)  # scikit-learn's convention where one output is all there is
        weights = None if weights is None else as_weights("sample_weight", weights)
        entities = None if groups is None else read_entities("groups", groups)
        read = problem.read_truths if are_truths else problem.read
        rows = Rows(X, read(y, settings), weights, ids, entities, arguments=arguments)
        if model is not None and not is_trained:
            require_untrained(model, X, rows.y, has_classes=hasattr(self, "predict_set"))
        return problem, rows, settings

    def _as_table(self, X: ArrayLike) -> ArrayLike:
        """Records as a frame, unless the model may want the dicts themselves."""
        records = read_records(X) if isinstance(X, list | dict) else None
        if not records or may_take_dicts(self._model()):
            return X
        import pandas as pd

        return pd.DataFrame(records)  # type: ignore[no-any-return]

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a copy of the model, and calibrate it."""
        raise NotImplementedError

    def _keep(
        self, scheme: Scheme, deployment: Deployment, X: ArrayLike, y: ArrayLike, settings: Settings
    ) -> Self:
        schema, targets, by = Inputs.of(X), _target_names(y), settings.group_by
        if targets and targets[1:] and hasattr(self, "predict_set"):  # those name the classes
            targets = None
        if schema.names and self._model() is not None:
            schema.unused = [schema.names[place] for place in unused_columns(scheme.estimator, X)]
        if schema.levels and schema.names:  # only a user's own model may go by a category's code
            read = set(schema.names) - set(schema.unused)
            kept = [
                *(by if isinstance(by, list) else [by]),
                *(() if self._model() is None else read),
            ]
            schema.levels = {name: own for name, own in schema.levels.items() if name in kept}
        self._learnt = Fitted(
            scheme, schema, targets, settings.seed, deployment, None, settings.call
        )
        return self

    @property
    def _fitted(self) -> Fitted:
        if "_learnt" not in self.__dict__:
            from sklearn.exceptions import NotFittedError

            steps = "`fit` or `calibrate`" if hasattr(self, "calibrate") else "`fit`"
            raise NotFittedError(f"This {type(self).__name__} needs {steps} first.")
        return self._learnt

    @property
    def _schema(self) -> Inputs:
        """The table that it was fitted on, so that one like it can be rebuilt from a file."""
        return self._fitted.inputs

    @property
    def _reads_any_frame(self) -> bool:
        return self._model() is None

    def _joined(self, X: ArrayLike, arguments: Keywords) -> ArrayLike:
        """`X` with the arguments that the model needs for each row."""
        call = self._fitted.call
        return call.joined(X, arguments, self._schema.width) if arguments or call.columns else X

    def _matched(self, X: ArrayLike) -> ArrayLike:
        # Once Polars has run it hangs in a forked process, as under a web server.
        X = self._schema.matched(X, type(self).__name__, is_builtin=self._model() is None)
        if self.estimator is None and self._schema.names and column_names(X) is None:
            warn("X has no column names, so its columns are taken to be in the order of the fit.")
        return X

    def _seed(self) -> int:
        from sklearn.utils import check_random_state

        if isinstance(self.random_state, Integral):
            return read_seed(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _workers(self) -> Workers:
        if not self.verbose:
            return ALONE if self.n_jobs is None else Workers(self.n_jobs)
        return Workers(self.n_jobs, self.verbose if callable(self.verbose) else _print_progress)

    @property
    def estimator_(self) -> Any:
        """The trained model, or a list with that of each fold or output."""
        return unbound(self._fitted.scheme.estimator)

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen at fit."""
        if (width := self._schema.width) is None:
            raise AttributeError("n_features_in_")
        return width

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns seen at fit."""
        if (names := self._schema.names) is None:
            raise AttributeError("feature_names_in_")
        return np.array(names, dtype=object)

    def guarantee(self, *, alpha: float = 0.1, delta: float | None = None) -> Guarantee:
        """What predictions at this level would promise, for each case of rows."""
        fitted = self._fitted
        adapted = fitted.adapter.guarantee(alpha) if fitted.adapter and delta is None else None
        return adapted or fitted.deployment.guarantee(fitted.scheme, alpha, delta)

    @warns_once
    def _predict(self, X: ArrayLike) -> Floats:
        X, deployment = self._matched(X), self._learnt.deployment
        pred = deployment.predict(self._learnt.scheme, X)
        if self._model() is None:
            deployment.warn_of_lost_columns(self._learnt.scheme, X)
        return pred

    @warns_once
    def _ask(self, X: ArrayLike, ask: Question) -> Found:
        X, fitted = self._matched(X), self._learnt
        if ask.ids is not None:
            shared_index(X=X, ids=ask.ids)
        if fitted.adapter is not None and isinstance(fitted.scheme, HeldOutScheme):
            return as_estimators(
                fitted.adapter.adapted(fitted.scheme, fitted.deployment, X, ask), X
            )
        return as_estimators(fitted.deployment.answer(fitted.scheme, X, ask), X)

    @property
    def inputs(self) -> dict[str, Kind]:
        """The table "X", and "ids" if they keyed the draws of a randomized score."""
        return {"X": "table", "ids": "keys"} if self._fitted.scheme.needs_ids() else {"X": "table"}

    @property
    def columns(self) -> ColumnNames:
        """The names of the columns of "X" and of the "target", where they are known."""
        targets = self._fitted.targets or []
        named: dict[str, Any] = {"X": self._schema.names}
        named["target"] = targets[0] if len(targets) == 1 else targets
        return {name: columns for name, columns in named.items() if columns}

    def _known_labels(self, name: str) -> list[Label] | None:
        return self._fitted.scheme.problem.labels if name == "y" else None

    def _require_unseen(self, X: ArrayLike, y: ArrayLike) -> None:
        """Refuse to measure coverage on rows that `fit` trained on."""
        if hasattr(self, "classes_"):
            y = from_one_hot("y", y, self.classes_)
        self._fitted.scheme.require_unseen(self._matched(X), y, "Measure it on fresh rows.")

    def _one_batch(self) -> AbstractContextManager[None]:
        return self._fitted.deployment.one_batch()

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        model, score = self._model(), self._fitted.scheme.conformity_score()
        names, unread = self._schema.names, set(self._schema.optional)
        return {
            "model": "built-in" if model is None else type(model).__name__,
            "holds_rows": holds_rows(self),
            "target": self._fitted.targets,
            "features": names and [name for name in names if name not in unread],
            "score": score and repr(score),
            "classes": self._known_labels("y") if hasattr(self, "classes_") else None,
        }

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt" in self.__dict__

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import get_tags

        tags, model = super().__sklearn_tags__(), self._model()
        if model is None:
            tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        elif hasattr(model, "__sklearn_tags__"):
            tags.input_tags = get_tags(model).input_tags
        return tags

    def _state(self) -> State:
        """A subclass's own fitted attributes are saved too."""
        learnt = {k: v for k, v in vars(self).items() if k == "_learnt" or k.endswith("_")}
        return {"params": self.get_params(deep=False), **learnt}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        restored = cls(**state.pop("params"))
        if "_learnt" in state and not isinstance(state["_learnt"], Fitted):
            raise TypeError("the fitted state is of the wrong type")
        restored.__dict__.update(state)
        return restored


def as_estimators(found: Answer, X: ArrayLike) -> Answer:
    """A scheme's results, with the index of `X`, and marked so that remedies name our settings."""
    index = X.index if is_pandas(X) else None
    for result in each(found):
        result.index, result._origin = index, "estimator"  # type: ignore[misc, union-attr]
    return found


def _target_names(y: ArrayLike) -> list[Label] | None:
    """The name of each column of targets, if they have any."""
    name = getattr(y, "name", None)
    return column_names(y) or ([name] if isinstance(name, str) and name else None)


def _require_features(X: ArrayLike, y: ArrayLike, is_builtin: bool) -> None:
    shape, names = getattr(X, "shape", (row_count(X), 1)), column_names(X) or []
    column_places("X", names, names)
    if shape[1:] == (0,):
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if is_builtin and len(shape) == 1 and not _is_one_column(X):
        raise ValueError("X must be a table. Reshape your data: one feature is X[:, None].")
    if is_builtin and not is_sparse(X) and math.prod(shape) > _MOST_BUILTIN_CELLS:
        raise InputError(
            "X",
            f"has {math.prod(shape):,} cells, and the built-in model takes "
            f"{_MOST_BUILTIN_CELLS:,}. Fit it on a random sample of the rows, or pass a model of "
            "your own.",
        )
    for name in set(_target_names(y) or ()) & set(names):
        targets = take_column(y, name, "y") if column_names(y) else y
        if np.array_equal(np.asarray(take_column(X, name, "X")), np.asarray(targets)):
            raise InputError("X", f"holds the target {name!r} itself. Drop that column.")


def _is_one_column(X: ArrayLike) -> bool:
    """Whether something flat is a series or texts. An array of numbers could as well be a row."""
    if isinstance(X, np.ndarray):
        return any(isinstance(cell, str) for cell in X)
    return as_series(X) is not None


def _print_progress(done: int, total: int, what: str) -> None:
    print(f"[{done}/{total}] {what}", file=sys.stderr)
