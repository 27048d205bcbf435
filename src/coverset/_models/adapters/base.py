"""The adapter of a model that keeps scikit-learn's conventions, and the choice of any other."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

from coverset._core.errors import InputError, listed
from coverset._core.types import ArrayLike, Label
from coverset._tables.rows import column_places

Keywords: TypeAlias = Mapping[str, object]
Predicts: TypeAlias = Sequence[float] | Sequence[str]
"""What the columns of a prediction are: quantiles at these levels, or a mean and its spread."""

_ADAPTERS: dict[str, type["Adapter"]] = {}

# By class: the parameter that takes the quantile, and those that choose the pinball loss.
_QUANTILE_SETTINGS: dict[str, tuple[str, dict[str, str]]] = {
    "QuantileRegressor": ("quantile", {}),
    "GradientBoostingRegressor": ("alpha", {"loss": "quantile"}),
    "HistGradientBoostingRegressor": ("quantile", {"loss": "quantile"}),
}


class Adapter:
    """One model, and how to copy it, train it and ask it."""

    is_native: ClassVar[bool] = False
    """Whether it must be asked through this adapter, as its own `predict` will not do."""
    matches_names: ClassVar[bool] = True
    """Whether it checks the names of a frame's columns. Others read them by position."""

    def __init__(self, model: Any) -> None:  # of a library that is not imported, so not typed
        self.model = model

    def __init_subclass__(cls, of: Sequence[str] = ()) -> None:
        """`of` names the classes that it adapts, each as "package.Class"."""
        _ADAPTERS.update(dict.fromkeys(of, cls))

    @property
    def name(self) -> str:
        return type(self.model).__name__

    def layers(self) -> Iterator["Adapter"]:
        """This model and, if it wraps another, that one, and so on down."""
        yield self

    @property
    def last(self) -> "Adapter":
        """The model inside all the wrappers."""
        *_, last = self.layers()
        return last

    # Training

    def copy(self) -> object:
        """A copy to train. Only a model that has `get_params` is sure to forget its training."""
        from sklearn.base import clone

        return clone(self.model, safe=False)

    def starts_afresh(self) -> bool:
        """Whether a copy is known to have learnt nothing."""
        from sklearn.base import BaseEstimator

        usual = BaseEstimator.__sklearn_clone__
        own = getattr(type(self.model), "__sklearn_clone__", usual)
        return hasattr(self.model, "get_params") and own is usual

    def keeps_training(self) -> bool:
        """Whether it is known to be trained in a way that a copy keeps."""
        return False

    def keyword(self, name: str) -> str:
        """What its `fit` calls the argument `name` of the model inside."""
        return name

    def fit(self, X: ArrayLike, y: ArrayLike, arguments: Keywords) -> None:
        self.model.fit(X, y, **arguments)

    def takes(self, method: str, name: str, *, among_any: bool = False) -> bool:
        """Whether a method names this argument or, with `among_any`, takes any at all."""
        try:
            accepted = inspect.signature(getattr(self.model, method)).parameters
        except (AttributeError, ValueError):
            return False
        return name in accepted or (
            among_any and any(one.kind == one.VAR_KEYWORD for one in accepted.values())
        )

    def loss_settings(self) -> set[str]:
        """The parameters that `at_quantile` sets or removes."""
        return set(self._quantile_settings(0.5))

    def at_quantile(self, level: float) -> object:
        """An untrained copy that is set to predict this quantile."""
        from sklearn.base import clone

        if not (settings := self._quantile_settings(level)):
            raise InputError(
                "nonconformity",
                f'is "cqr", but {self.name} cannot predict quantiles. Use QuantileRegressor, '
                "GradientBoostingRegressor, HistGradientBoostingRegressor, LightGBM, XGBoost or "
                'CatBoost; a pair (lower, upper) of quantile models; or nonconformity="auto".',
            )
        return clone(self.model).set_params(**settings)

    def _quantile_settings(self, level: float) -> Keywords:
        for kind in type(self.model).__mro__:
            if kind.__name__ in _QUANTILE_SETTINGS:
                name, loss = _QUANTILE_SETTINGS[kind.__name__]
                return {**loss, name: level}
        return {}

    # Asking

    def predicts(self) -> Predicts | None:
        """What the columns of its prediction are, if its settings say so."""
        return None

    def predict(self, X: ArrayLike, arguments: Keywords) -> object:
        """Its own output: numbers or, from a classifier that has no `predict_proba`, scores."""
        return self.ask("predict", X, arguments)

    def ask(self, method: str, X: ArrayLike, arguments: Keywords) -> object:
        return getattr(self.model, method)(X, **arguments)

    # Columns

    def column_names(self) -> Sequence[Label] | None:
        """The names of the columns that trained it, if they had any."""
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None else list(names)

    def spelled(self, name: Label) -> str:
        """A column's name as the model would have stored it."""
        return str(name)

    def places(self, names: Sequence[Label] | None) -> list[int] | None:
        """Where its columns stand among a frame's `names`. None leaves the frame as it is."""
        if names is None or (known := self.column_names()) is None:
            return None
        wanted, spelled = list(map(self.spelled, known)), list(map(self.spelled, names))
        if missing := sorted(set(wanted) - set(spelled)):
            if self.matches_names or list(names) == list(range(len(names))):
                return None
            raise InputError(
                "X",
                f"lacks the column {listed(missing)}, which trained this {self.name}. Name the "
                "columns as they were then, or pass an array to have them read by position.",
            )
        return None if wanted == spelled else column_places("X", spelled, wanted)

    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        """The places, among `names`, of the columns that it reads once trained. None is all."""
        if hasattr(self.model, "get_support"):  # a selector of features
            return list(map(int, self.model.get_support(indices=True)))
        return None


def adapter(model: object) -> Adapter:
    """The adapter of `model`."""
    return _adapter_of(type(model))(model)  # type: ignore[arg-type]


@lru_cache(256)
def _adapter_of(kind: type) -> Callable[[object], Adapter]:
    for base in kind.__mro__:
        if found := _ADAPTERS.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return found
    is_function = "__call__" in dir(kind) and "predict" not in dir(kind)
    return _ADAPTERS["builtins.function"] if is_function else Adapter
