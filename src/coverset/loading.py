"""Open a saved file."""

import os
from importlib import import_module
from typing import Any

import coverset
from coverset.base.errors import FormatError
from coverset.parts.saved import Saveable, read

# A file names types, never modules. Loading imports only the home of a public type and these, the
# homes of parts that are imported late. The lightest come first.
_LATE_MODULES = (
    "coverset.parts.rules.tabulated",
    "coverset.parts.rules.conditional",
    "coverset.methods.anytime.rules",
    "coverset.models.classifier",
    "coverset.estimators.folds",
)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a calibration, model, stream or monitor that `save` or the command line wrote.

    Nothing in the file is run: it holds no pickle, and can name only a fixed list of types.

    Raises
    ------
    FormatError
        If the file is damaged, of another format, or from a newer coverset.
    """
    return read(path, _find_type)


def _find_type(name: str) -> type[Saveable]:
    if name in dir(coverset):
        getattr(coverset, name)
    for module in _LATE_MODULES:
        if name not in Saveable.types:
            import_module(module)
    if name not in Saveable.types:
        remedy = "Import the module that defines it first." if "." in name else "Upgrade coverset."
        raise FormatError(f"holds the unknown type {name!r}. {remedy}")
    return Saveable.types[name]
