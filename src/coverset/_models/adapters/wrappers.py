"""scikit-learn's models around other models: pipelines, searches and the like."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from coverset._core.errors import InputError
from coverset._core.types import ArrayLike, Label
from coverset._models.adapters.base import Adapter, Keywords, Predicts, adapter
from coverset._models.adapters.validation import VALIDATION_TABLES, with_tables


class Wrapper(Adapter):
    """A model that hands its table, and the arguments of `fit`, to one model inside."""

    untrained: ClassVar[str]
    """The parameter that holds that model."""
    trained: ClassVar[str]
    """The attribute that holds it after training."""

    @property
    def inner(self) -> Adapter:
        model = getattr(self.model, self.trained, None)
        return adapter(getattr(self.model, self.untrained) if model is None else model)

    def around(self, model: object) -> object:
        """An untrained copy, with `model` inside."""
        from sklearn.base import clone

        shell = copy.copy(self.model)
        setattr(shell, self.untrained, None)  # scikit-learn cannot clone every model
        setattr(shell := clone(shell), self.untrained, model)
        return shell

    @property
    def _label(self) -> str:
        """What `set_params` calls the model inside."""
        return self.untrained

    @property
    def _given(self) -> Adapter:
        return adapter(getattr(self.model, self.untrained))

    def layers(self) -> Iterator[Adapter]:
        yield self
        if self.inner.model is not None:  # which stands for a default
            yield from self.inner.layers()

    def copy(self) -> object:
        return self.around(self._given.copy())

    def keyword(self, name: str) -> str:
        if name in VALIDATION_TABLES and any(isinstance(one, Pipeline) for one in self.layers()):
            raise InputError(
                name,
                f"would skip the steps of the pipeline inside this {self.name}. Let the model "
                "hold out its own rows to stop early, or wrap the pipeline alone.",
            )
        return self.inner.keyword(name)

    def fit(self, X: ArrayLike, y: ArrayLike, arguments: Keywords) -> None:
        """An argument goes to the model inside, unless its name says where it goes."""
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            arguments = {k if "__" in k else self.keyword(k): v for k, v in arguments.items()}
        self.model.fit(X, y, **arguments)

    def loss_settings(self) -> set[str]:
        return {f"{self._label}__{name}" for name in self._given.loss_settings()}

    def at_quantile(self, level: float) -> object:
        return self.around(self._given.at_quantile(level))

    def predicts(self) -> Predicts | None:
        return self.inner.predicts()

    def places(self, names: Sequence[Label] | None) -> list[int] | None:
        return self.inner.places(names)

    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        return self.inner.columns_used(names)


class Pipeline(Wrapper, of=["sklearn.Pipeline"]):
    @property
    def inner(self) -> Adapter:
        return adapter(self.model.steps[-1][1])

    _given = inner

    @property
    def _label(self) -> str:
        return str(self.model.steps[-1][0])

    @property
    def _steps(self) -> list[Adapter]:
        return [adapter(step) for _, step in self.model.steps if step not in (None, "passthrough")]

    def around(self, model: object) -> object:
        from sklearn.base import clone

        shell, (*head, (name, _)) = copy.copy(self.model), self.model.steps
        shell.steps = [*head, (name, None)]
        (shell := clone(shell)).steps[-1] = name, model
        return shell

    def keyword(self, name: str) -> str:
        return f"{self._label}__{self.inner.keyword(name)}"

    def fit(self, X: ArrayLike, y: ArrayLike, arguments: Keywords) -> None:
        """Validation rows pass through the earlier steps, which `Pipeline.fit` would skip."""
        from sklearn import get_config

        if VALIDATION_TABLES.isdisjoint(arguments) or get_config()["enable_metadata_routing"]:
            return super().fit(X, y, arguments)
        prefix, head = f"{self._label}__", self.model[:-1]
        early = {k: v for k, v in arguments.items() if "__" in k and not k.startswith(prefix)}
        own = {k: v for k, v in arguments.items() if k not in early}
        if head.steps:
            X = head.fit_transform(X, y, **early)
            own, self.model.steps[:-1] = with_tables(own, head.transform), head.steps
        return self.inner.fit(X, y, {k.removeprefix(prefix): v for k, v in own.items()})

    def places(self, names: Sequence[Label] | None) -> list[int] | None:
        return self._steps[0].places(names)

    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        """A step that keeps each column in its place, such as a scaler, leaves it to the next."""
        from sklearn.base import OneToOneFeatureMixin

        steps = (one for one in self._steps if not isinstance(one.model, OneToOneFeatureMixin))
        return first.columns_used(names) if (first := next(steps, None)) else None


class Search(Wrapper, of=["sklearn.BaseSearchCV"]):
    untrained, trained = "estimator", "best_estimator_"

    def keyword(self, name: str) -> str:
        return name if name == "groups" else super().keyword(name)

    def at_quantile(self, level: float) -> object:
        """The search is judged by the pinball loss, and tries no other loss."""
        from sklearn.base import clone
        from sklearn.metrics import make_scorer, mean_pinball_loss

        search = clone(super().at_quantile(level))
        fixed = self._given.loss_settings()

        def candidates(values: object) -> object:
            if isinstance(values, list | tuple) and all(hasattr(v, "predict") for v in values):
                return [adapter(model).at_quantile(level) for model in values]
            return values

        def narrowed(grid: Mapping[str, object]) -> dict[str, object]:
            return {key: candidates(values) for key, values in grid.items() if key not in fixed}

        for name in {"param_grid", "param_distributions"} & vars(search).keys():
            grids = getattr(search, name)
            is_one = isinstance(grids, Mapping)
            setattr(search, name, narrowed(grids) if is_one else list(map(narrowed, grids)))
        search.scoring = make_scorer(mean_pinball_loss, alpha=level, greater_is_better=False)
        search.refit = True
        return search

    def ask(self, method: str, X: ArrayLike, arguments: Keywords) -> object:
        return self.inner.ask(method, X, arguments)  # a search's own methods take no arguments


class TransformedTarget(Wrapper, of=["sklearn.TransformedTargetRegressor"]):
    """Quantiles carry over, as the transformation is monotone."""

    untrained, trained = "regressor", "regressor_"

    def predicts(self) -> Predicts | None:
        found = self.inner.predicts()
        return None if found is None or "mean" in found else found


class Frozen(Wrapper, of=["sklearn.FrozenEstimator"]):
    untrained = trained = "estimator"

    def copy(self) -> object:
        return self.model

    def keeps_training(self) -> bool:
        return True


class ColumnTransformer(Adapter, of=["sklearn.ColumnTransformer"]):
    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        places = self.model._transformer_to_input_indices  # however each step named its columns
        kept = (name for name, step, _ in self.model.transformers_ if step != "drop")
        used, known = _union(places[name] for name in kept) or [], self.column_names()
        if known is None or isinstance(names, range):
            return used
        wanted = {known[place] for place in used}  # a later frame may lack those that it drops
        return [place for place, name in enumerate(names) if name in wanted]


class Union(Adapter, of=["sklearn.FeatureUnion"]):
    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        parts = (part for _, part in self.model.transformer_list if part != "drop")
        return _union(adapter(part).columns_used(names) for part in parts)


class Committee(Adapter, of=["sklearn._BaseHeterogeneousEnsemble"]):
    """Voting and stacking."""

    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        if getattr(self.model, "passthrough", False):
            return None
        return _union(adapter(member).columns_used(names) for member in self.model.estimators_)


def _union(parts: Iterable[list[int] | None]) -> list[int] | None:
    found: set[int] = set()
    for places in parts:
        if places is None:
            return None
        found.update(map(int, places))
    return sorted(found)
