"""What an engine must offer: to run a function on every chunk of a frame's rows."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Protocol, TypeAlias

Chunk: TypeAlias = Any
"""Some rows of some columns, as a pandas DataFrame."""
Table: TypeAlias = Any
"""New columns for a chunk, as an Arrow table."""


class Engine(Protocol):
    """The module that adapts one engine."""

    def spelling(self, name: Any) -> Any:
        """What two column names share if the engine takes them for the same."""

    def total(self, frame: Any, names: list[Any], work: Callable[[Chunk], Any]) -> Any:
        """The sum of `work` over all chunks, added up on the workers. None stands for nothing."""

    def extended(
        self, frame: Any, names: list[Any], work: Callable[[Chunk], Table], schema: Any
    ) -> Any:
        """`frame`, still lazy, with the columns that `work` makes."""


def added_up(parts: Iterable[Any]) -> Any:
    """The sum of the parts that are not None, or None. It holds two at a time."""
    present = (part for part in parts if part is not None)
    return reduce(operator.add, present, next(present, None))
