"""What full conformal keeps of the training rows, and how it refits with one more."""

import copy
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.checks import is_missing, require_rows
from coverset._core.frames import as_frame, is_sparse
from coverset._core.holdout import Holdout
from coverset._core.ranks import Level, read_level
from coverset._core.types import ArrayLike, LabelArray
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee
from coverset._models.inspection import seeded
from coverset._schemes.full.rank_test import RankTest
from coverset._schemes.full.recognise import require_solvable
from coverset._schemes.full.tolerances import Tolerances
from coverset._schemes.problems import Problem
from coverset._schemes.scheme import Scheme
from coverset._schemes.settings import Done, Question, Rows, Settings, Targets, Workers
from coverset._schemes.shards.tabulation import read_levels
from coverset._scores.intervals import Forecast
from coverset._scores.settings import Score
from coverset._storage.saveable import Saveable, State
from coverset._tables.columns import stack_rows
from coverset._tables.identity import RowHasher
from coverset._tables.leak import TrainingRows
from coverset._tables.rows import row_count, take_rows
from coverset._tables.structure.numbering import blanked


@dataclass(eq=False, repr=False)
class TrainingTable(Saveable, tag="TrainingTable"):
    """A private copy of the training features. Frames and sparse tables are saved as arrays."""

    X: ArrayLike

    def _state(self) -> State:
        if is_sparse(self.X):
            cells = self.X.tocoo()
            return {"X": cells.data, "places": list(cells.coords), "shape": list(cells.shape)}
        if (frame := as_frame(self.X)) is None:
            return {"X": self.X}
        kinds = frame.schema.items()
        return {
            "X": {column.name: _plain(column.to_numpy()) for column in frame.iter_columns()},
            "library": frame.implementation.value,
            "categories": [name for name, kind in kinds if kind in (nw.Categorical, nw.Enum)],
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        if "places" in state:
            from scipy import sparse

            return cls(sparse.csr_array((state["X"], tuple(state["places"])), state["shape"]))
        if "library" not in state:
            return cls(state["X"])
        if state["library"] not in ("pandas", "polars", "pyarrow"):
            raise ValueError("The training table is of an unknown library.")
        frame = nw.from_dict(state["X"], backend=state["library"])
        casts = [frame.get_column(name).cast(nw.Categorical) for name in state["categories"]]
        return cls((frame.with_columns(*casts) if casts else frame).to_native())


def _plain(cells: LabelArray) -> ArrayLike:
    if cells.dtype != object:
        return cells
    # An encoder can tell NaN from None, so only the missing values that a file cannot hold change.
    return [cell if isinstance(cell, float) or not is_missing(cell) else None for cell in cells]


def own_order(*tables: ArrayLike) -> Ints:
    """An order of the rows that follows from their values alone.

    The guarantee needs training to ignore the order given, in which the new row comes last. The
    first hash is of single precision, and the second parts the rows that it cannot.
    """
    coarse = RowHasher()(*tables)
    if len(np.unique(coarse)) == len(coarse):
        return np.argsort(coarse)
    return np.lexsort([RowHasher(digits=15)(*tables), coarse])


@dataclass(eq=False, repr=False, kw_only=True)
class Full(Scheme):
    """A model trained on every row, and those rows, to train it again with one more."""

    model: object
    table: TrainingTable
    y: Targets
    score: Score
    seed: int = 0
    decay: float | None = None
    tolerances: Tolerances = field(default_factory=Tolerances)
    blanked: list[int] = field(default_factory=list)  # the columns that the model does not read

    options = ("full",)
    _holds_rows = True

    def __post_init__(self) -> None:
        self.test = RankTest(len(self.y), self.decay)
        if row_count(self.table.X) != self.test.n:
            raise ValueError("Each training row needs a target.")

    @classmethod
    def _train(cls, problem: Problem, rows: Rows, settings: Settings, **fields: Any) -> Self:
        require_rows("y", len(rows.y))
        require_solvable(settings.estimator, len(rows.y))
        rows, settings = settings.as_seen(rows), settings.for_refits(problem.plain_score)
        settings = replace(settings, estimator=seeded(settings.estimator, settings.seed))
        return cls(
            problem=problem,
            model=problem.train(rows, Holdout(len(rows.y), settings.seed), settings),
            table=TrainingTable(copy.deepcopy(rows.X)),
            y=rows.y.copy(),
            seed=settings.seed,
            decay=settings.decay,
            blanked=settings.blanked,
            **fields,
        )

    @property
    def is_exact(self) -> bool:
        """Whether the answer is that of refitting at every candidate."""
        raise NotImplementedError

    @property
    def estimator(self) -> object:
        return self.problem.estimator(self.model)

    def predict(self, X: ArrayLike) -> Floats:
        return self.problem.predict(self.model, blanked(X, self.blanked))

    def guarantee(self, alpha: float, delta: float | None) -> Guarantee:
        require_compatible("full", *given(delta=delta))
        return self.problem.qualified(self.test.guarantee(read_level(alpha), self.is_exact))

    def require_unseen(self, X: ArrayLike, y: ArrayLike, remedy: str) -> None:
        known = TrainingRows.of(self.table.X, self.y, np.arange(len(self.y)))
        known.refuse_leak(blanked(X, self.blanked), y, remedy)

    def conformity_score(self) -> Score:
        return self.score

    def _levels(self, ask: Question) -> list[Level]:
        require_compatible("full", *given(delta=ask.delta, ids=ask.ids))
        return read_levels(ask.alpha, None)

    def _refit(self, table: ArrayLike, y: Targets) -> Forecast:
        """The forecast for the rows of `table`, by the model trained on them."""
        settings = Settings(estimator=self.estimator, nonconformity=self.score, seed=self.seed)
        rows = Rows(table, y).take(own_order(y, table))
        model = self.problem.train(rows, Holdout(len(y), self.seed), settings)
        return self.problem.forecast(model, table)

    def _cost(self, refits: int) -> tuple[float, str]:
        """The seconds that so many refits would take, going by one, and the same in words."""
        start = time.perf_counter()
        self._refit(self.table.X, self.y)
        seconds = refits * (time.perf_counter() - start)
        amount, unit = (max(seconds, 1), "s") if seconds < 120 else (seconds / 60, "min")
        return seconds, f"about {refits:,} refits, or roughly {amount:,.0f} {unit} on one core"

    def _warn_if_long(self, refits: int, remedy: str) -> None:
        seconds, words = self._cost(refits)
        if seconds > 60:
            warnings.warn(f"Full conformal takes {words}. {remedy}", stacklevel=5)

    def _each_row(
        self, new: ArrayLike, work: Callable[[ArrayLike], Done], workers: Workers
    ) -> list[Done]:
        """What `work` makes of the training table with each row of `new` at its end."""
        both, n, count = stack_rows(self.table.X, new), len(self.y), row_count(new)
        tables = (take_rows(both, np.append(np.arange(n), n + row)) for row in range(count))
        return workers.map(work, tables, count, "rows")
