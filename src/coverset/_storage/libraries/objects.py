"""The libraries' Python objects: each is an empty instance that is given its attributes."""

import re
from functools import cache
from importlib import import_module

from coverset._core.errors import FormatError
from coverset._storage.libraries.builders import Apart, builder
from coverset._storage.limits import require, with_few_threads
from coverset._storage.saveable import State, path_of

_MODULES = re.compile(
    r"(lightgbm\.sklearn|xgboost\.(sklearn|callback)|sklearn\.utils\._metadata_requests"
    r"|sklearn\.(_loss|calibration|cluster|compose|covariance|cross_decomposition|decomposition"
    r"|discriminant_analysis|dummy|ensemble|feature_extraction|feature_selection|frozen"
    r"|gaussian_process|impute|isotonic|kernel_approximation|kernel_ridge|linear_model|manifold"
    r"|metrics|mixture|model_selection|multiclass|multioutput|naive_bayes|neighbors|neural_network"
    r"|pipeline|preprocessing|random_projection|semi_supervised|svm|tree)(\.(?!tests)\w+)*)"
)
# A class of those modules is trusted if it descends from one of these.
_FAMILIES = re.compile(
    "BaseEstimator|BaseCrossValidator|BaseShuffleSplit|_RepeatedSplits|Kernel|_BaseScorer"
    "|_MultimetricScorer|_PassthroughScorer|BaseLoss|BaseLink|Interval|BaseOptimizer|TreePredictor"
    "|_CalibratedClassifier|_BisectingTree|make_column_selector|(Method)?MetadataRequest"
    "|EarlyStopping|EvaluationMonitor"
)
# What serves training alone, and is a cycle, native code or a folder of pickles.
_DROPPED = {"Birch": ("root_", "dummy_leaf_"), "BisectingKMeans": ("_kmeans_single",)}
_CACHE = "memory"


def lineage(kind: type) -> tuple[str, ...]:
    """The names of a class and of those that it descends from."""
    return tuple(base.__name__ for base in kind.__mro__)


def _is_trusted(kind: object) -> bool:
    if not (isinstance(kind, type) and _MODULES.fullmatch(kind.__module__)):
        return False
    return any(map(_FAMILIES.fullmatch, lineage(kind)))


@cache
def _class_at(path: str) -> type:
    module, _, name = path.rpartition(".")
    kind = vars(import_module(module)).get(name) if _MODULES.fullmatch(module) else None
    if not isinstance(kind, type) or not _is_trusted(kind):
        raise FormatError(f"holds {path}, which could run code when loaded.")
    return kind


def take_apart(value: object) -> Apart | None:
    """The class and the attributes of `value`, if its class is trusted."""
    kind = type(value)
    if isinstance(value, tuple) and kind.__name__ == "_ImputerTriplet":
        return "imputation", list(value)
    if not _is_trusted(kind):
        return None
    state = _kept(kind, dict(kind.__getstate__(value) or {}))  # type: ignore[call-overload]
    if "MetadataRequest" in kind.__name__ and not isinstance(state["owner"], str):
        state["owner"] = type(state["owner"]).__name__  # it is there for messages
    return "object", path_of(kind), state


def _kept(kind: type, state: State) -> State:
    dropped = _DROPPED.get(kind.__name__, ())
    return {k: None if k == _CACHE else v for k, v in state.items() if k not in dropped}


@builder("object")
def _object(path: str, state: State) -> object:
    return restored(_class_at(path), state)


@builder("imputation")
def _imputation(parts: list[object]) -> object:
    from sklearn.impute._iterative import _ImputerTriplet

    return _ImputerTriplet(*parts)


def restored(kind: type, state: State) -> object:
    """An instance with these attributes, made without its constructor."""
    hidden = _methods(kind) & state.keys()
    require(not hidden, f"a {kind.__name__} replaces its class's {min(hidden, default='')}")
    instance: object = object.__new__(kind)
    state = with_few_threads(_kept(kind, state))
    getattr(kind, "__setstate__", lambda _, state: vars(instance).update(state))(instance, state)
    return instance


@cache
def _methods(kind: type) -> frozenset[str]:
    """What an attribute must not hide, as the checks rely on the class's own behaviour."""
    members = {name: one for base in reversed(kind.__mro__) for name, one in vars(base).items()}
    behaviour = {name for name, one in members.items() if hasattr(one, "__get__")}
    return frozenset(
        {name for name in behaviour if not hasattr(members[name], "__set__")}
        | {"_impl", "_sparse_kernels"}
    )
