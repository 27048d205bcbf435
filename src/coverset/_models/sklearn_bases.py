"""scikit-learn's base classes, without the wait for its import.

That import takes several times as long as loading a built-in model, which predicts without it. So
our estimators derive from these stand-ins, and each stand-in takes its namesake as its base once
scikit-learn is imported: by anyone, or here when one of its methods is wanted. No program can name
the real classes before then, so `isinstance`, `clone` and the rest see an ordinary estimator.
"""

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["BaseEstimator", "ClassifierMixin", "RegressorMixin"]

_HOME = "sklearn.base"


class _Inherited:
    """An attribute that scikit-learn will supply."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> object:
        _adopt(import_module(_HOME))
        return getattr(owner if instance is None else instance, self._name)


_ROUTED = ("fit", "predict", "predict_proba", "score")
_INHERITED = (
    *("get_params", "set_params", "score", "get_metadata_routing", "__sklearn_tags__"),
    *("__repr__", "__dir__", "_repr_html_", "_repr_mimebundle_"),
    *(f"set_{method}_request" for method in _ROUTED),
)
_Waiting = type("_Waiting", (), {name: _Inherited() for name in _INHERITED})


class _Defined:
    """Ends the chain of `__init_subclass__` for a class that has been through the rest of it."""

    def __init_subclass__(cls, *, is_adopted: bool = False, **options: object) -> None:
        if not is_adopted:
            super().__init_subclass__(**options)


if TYPE_CHECKING:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
else:

    class BaseEstimator(_Waiting, _Defined): ...

    class ClassifierMixin(_Waiting): ...

    class RegressorMixin(_Waiting): ...


def _adopt(home: ModuleType) -> None:
    """Give each stand-in its real base."""
    for stand_in in (ClassifierMixin, RegressorMixin, BaseEstimator):
        stand_in.__bases__ = (getattr(home, stand_in.__name__), *stand_in.__bases__[1:])
    for kind in _descendants(BaseEstimator):  # this hook adds `set_fit_request` and its like
        super(BaseEstimator, kind).__init_subclass__(is_adopted=True)


def _descendants(kind: type[object]) -> Iterator[type[object]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


class _Watcher:
    """An import hook that loads `sklearn.base` in the usual way, and then calls `_adopt`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _HOME:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adopt(module)


if _HOME in sys.modules:
    _adopt(import_module(_HOME))
else:
    sys.meta_path.insert(0, _Watcher())
