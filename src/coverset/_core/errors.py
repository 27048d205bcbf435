"""The errors and the warnings that coverset raises."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

Given = ParamSpec("Given")
Returned = TypeVar("Returned")

_UNSAID: ContextVar[list[str] | None] = ContextVar("unsaid", default=None)
_SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)


class InputError(ValueError):
    """A bad value in one argument. Its fields let a front end name the column and the line."""

    def __init__(self, argument: str, problem: str, row: int | None = None) -> None:
        super().__init__(argument, problem, row)
        self.argument, self.problem, self.row = argument, problem, row

    def __str__(self) -> str:
        place = "" if self.row is None else f", row {self.row} (counting from 0),"
        return f"`{self.argument}`{place} {self.problem}"


class FormatError(ValueError):
    """A saved file that cannot be read, or an object that cannot be saved."""


class CoverageWarning(UserWarning):
    """A result is valid but uninformative, or its guarantee is weaker than it may seem."""


class UnitsWarning(CoverageWarning):
    """Truths are so far from their answers, or forecasts from their past, that units may differ."""


class _Remark(str):
    topic: str
    kind: type[CoverageWarning]


def about(topic: str, message: str, kind: type[CoverageWarning] = CoverageWarning) -> _Remark:
    """A message that repeats any other on its topic, though they quote different cells."""
    remark = _Remark(message)
    remark.topic, remark.kind = topic, kind
    return remark


def warn(message: str, kind: type[CoverageWarning] = CoverageWarning) -> None:
    """Raise a `CoverageWarning` that points at the caller's own line.

    A message that `muted` gathered keeps its kind.
    """
    remark = message if isinstance(message, _Remark) else about(message, message, kind)
    if (unsaid := _UNSAID.get()) is not None:
        unsaid.append(remark)
        return
    if (said := _SAID.get()) is not None:
        if remark.topic in said:
            return
        said.add(remark.topic)
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("coverset."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(str(remark), remark.kind, stacklevel=depth)


def warns_once(function: Callable[Given, Returned]) -> Callable[Given, Returned]:
    """Give each warning once a call, though each of several models reads the same table."""

    @wraps(function)
    def call(*args: Given.args, **kwargs: Given.kwargs) -> Returned:
        token = _SAID.set(set() if (said := _SAID.get()) is None else said)
        try:
            return function(*args, **kwargs)
        finally:
            _SAID.reset(token)

    return call


@contextmanager
def muted() -> Iterator[list[str]]:
    """Gather what `warn` would say, in this thread alone, as `warnings.catch_warnings` cannot."""
    token = _UNSAID.set(unsaid := list[str]())
    try:
        yield unsaid
    finally:
        _UNSAID.reset(token)


def nearest_first(name: object, names: Sequence[object]) -> list[object]:
    """`names`, with any that `name` may be a slip for in front."""
    from difflib import get_close_matches

    spelled = {str(known).casefold(): known for known in names}
    near = [spelled[text] for text in get_close_matches(str(name).casefold(), spelled)]
    return near + [known for known in names if known not in near]


def listed(items: Sequence[object], most: int = 5) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
