"""Open a saved file."""

import os
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import coverset
from coverset.base.errors import FormatError
from coverset.parts.saved import Saveable, read

# A file names types, never modules. These are the only modules that loading imports besides the
# public ones: the homes of parts that are imported late.
_LATE_MODULES = ("coverset.parts.rules.conditional", "coverset.parts.rules.tabulated")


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
    for _ in _imports(name):
        if name in Saveable.types:
            break
    if name not in Saveable.types:
        remedy = "Import the module that defines it first." if "." in name else "Upgrade coverset."
        raise FormatError(f"holds the unknown type {name!r}. {remedy}")
    return Saveable.types[name]


def _imports(name: str) -> Iterator[object]:
    """Import ever more of coverset, lightest first, so that a calibration needs no scikit-learn."""
    yield None
    if name in dir(coverset):
        yield getattr(coverset, name)
    yield from map(import_module, _LATE_MODULES)
    yield from (getattr(coverset, public) for public in dir(coverset))
