"""The contract of a calibration: all that the command line, the audit and the engines know."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

from coverset._core.errors import InputError, muted, warn
from coverset._core.inputs import Kind, declared_inputs, parameters
from coverset._core.types import ArrayLike, Label
from coverset._guarantees.guarantee import Guarantee
from coverset._results.result import CLASS_RATE, Result
from coverset._storage.saveable import Saveable

if TYPE_CHECKING:
    from coverset._tables.inputs import Inputs
    from coverset._tables.long import Layout

Facts: TypeAlias = dict[str, object]
ColumnNames: TypeAlias = dict[str, str | int | Sequence[str | int] | dict[str, bool]]
"""The column, or columns, that held each input."""


class Request(NamedTuple):
    """What a front end asks for: levels, and options of the task's own, such as `nonempty`."""

    alphas: list[float]
    delta: float | None = None
    options: Mapping[str, object] = {}


class Predictor(Saveable):
    """Whatever answers new rows under a guarantee: a calibration, or a fitted estimator."""

    _by_row: ClassVar[bool] = True
    """Whether a row's answer is the same in any batch, so that a table can be streamed."""
    _gapped: ClassVar[tuple[str, ...]] = ()
    """The inputs in which a new row may lack values."""

    if TYPE_CHECKING:

        @property
        def columns(self) -> ColumnNames:
            """Which columns of a file held each input and the "target", where that is known."""

    @property
    def _schema(self) -> "Inputs | None":
        """The table that it was fitted on, if an input is a table."""
        return None

    @property
    def _reads_any_frame(self) -> bool:
        """Whether that table may come in any library's frame, with the same answers."""
        return False

    @property
    def _layout(self) -> "Layout | None":
        """The columns of series and times, if an input is a long table.

        `_known_labels` names all that it may read there, and a request needs the option `history`.
        """
        return None

    @property
    def _judged_with(self) -> dict[str, Kind]:
        """Further inputs, without which its answers cannot be set against the truths."""
        return {}

    def _require_unseen(self, X: ArrayLike, y: ArrayLike) -> None:
        """Refuse to measure coverage on rows that it trained on."""

    def _one_batch(self) -> AbstractContextManager[None]:
        """A context in which the rows answered count as one batch, for any warning about them."""
        return nullcontext()

    @property
    def inputs(self) -> dict[str, Kind]:
        """The per-row inputs that predicting needs, and the kind of each."""
        raise NotImplementedError

    def guarantee(self, *, alpha: float = 0.1, delta: float | None = None) -> Guarantee:
        """What predictions at this level would promise."""
        raise NotImplementedError

    def describe(self, *, alpha: float | None = None, delta: float | None = None) -> Facts:
        """Plain facts about it, with its guarantee at a level. `coverset inspect` prints them."""
        request = self._request(None if alpha is None else [alpha], delta)
        level = request.alphas[0], request.delta
        guarantee = self.guarantee(alpha=level[0], delta=level[1])
        facts: Facts = {"holds": type(self).__name__, "inputs": list(self.inputs)}
        with muted() as unsaid:
            facts |= self._facts(*level)
        if unsaid and alpha is None:  # nobody chose this level, so it is no fault
            facts["note"] = f"The level is chosen when predicting. {' '.join(unsaid)}"
        elif unsaid:
            warn(" ".join(unsaid))
        return facts | {"guarantee": guarantee.to_dict()}

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        """What `describe` says of this task alone."""
        return {}

    def _request(self, alphas: list[float] | None, delta: float | None, **asked: object) -> Request:
        """A request, with the usual levels where none are given."""
        return Request(alphas or [0.1], delta, asked)

    def _known_labels(self, name: str) -> list[Label] | None:
        """The labels that an input, or "y", can have, so that a file's spellings can be matched."""
        return None

    def _answer(self, inputs: Mapping[str, object], request: Request) -> list[Result]:
        """A result for each level, and then any that has no level."""
        raise NotImplementedError


@dataclass(eq=False, repr=False, kw_only=True)
class Calibration(Predictor):
    """What was learnt from calibration rows. A subclass writes `predict` and `guarantee`.

    The annotations of `predict` declare its inputs: see `_core/inputs.py`.

    Attributes
    ----------
    options : list of str
        The options that calibration was given. The per-row ones are needed again to predict.
    columns : dict
        Which column of a file held each input, so that the command line finds them again.
    ratio : DensityRatio or None
        What estimated the weights from those columns, so that new rows can be weighed.
    percent_points : bool
        Whether 5% in such a column is 5, and not 0.05.
    """

    options: list[str] = field(default_factory=list)
    columns: ColumnNames = field(default_factory=dict)
    ratio: Saveable | None = None
    percent_points: bool = False

    @property
    def _predict(self) -> Callable[..., Result | dict[float, Result]]:
        return getattr(type(self), "predict")  # type: ignore[no-any-return]  # noqa: B009

    @property
    def inputs(self) -> dict[str, Kind]:
        """The first input of `predict`, and each other one that calibration was given."""
        first, *_ = declared = declared_inputs(self._predict)
        return {name: kind for name, kind in declared.items() if name in (first, *self.options)}

    def _require_same_inputs(self, **inputs: object) -> None:
        """Refuse a per-row input that only one of calibration and prediction was given."""
        for name, value in inputs.items():
            if value is None and name in self.options:
                raise InputError(name, "was given to calibrate, so predicting needs it too.")
            if value is not None and name not in self.options:
                raise InputError(
                    name, "was not given to calibrate. Give it at both steps or neither."
                )

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        return {"classes": self._known_labels("y"), "columns": self.columns}

    def _answer(self, inputs: Mapping[str, object], request: Request) -> list[Result]:
        takes = parameters(self._predict)
        refuse_options(self, *(name for name in (*inputs, *request.options) if name not in takes))
        level = {"alpha": request.alphas, "delta": request.delta}
        self.guarantee(alpha=request.alphas[0], delta=request.delta)  # it may refuse `delta`
        level = {name: value for name, value in level.items() if name in takes}
        found = self._predict(self, **{**inputs, **level, **request.options})
        return list(found.values()) if isinstance(found, dict) else [found]

    def __repr__(self) -> str:
        request = self._request(None, None)
        guarantee = self.guarantee(alpha=request.alphas[0], delta=request.delta)
        return f"{type(self).__name__}({guarantee.method}, {guarantee.n:,} rows)"


def refuse_options(predictor: Predictor, *names: str, to: str = "") -> None:
    """An option that would be ignored is refused: its user expects a promise that is not made."""
    if names:
        problem = f"does not apply to {to or 'this ' + type(predictor).__name__}."
        if names[0] in ("quantile", "exceed"):
            problem += " It needs a regressor, or `coverset calibrate --kind distribution`."
        if names[0].startswith(CLASS_RATE):
            raise InputError("alpha", f"names a class, which {problem} It needs triage.")
        raise InputError(names[0], problem)
