"""Find the answers in a table: intervals or sets from any library, or those of a saved file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

import coverset as cs
from coverset._core.arrays import Floats, first_true
from coverset._core.errors import listed, muted, warn
from coverset._core.inputs import Kind
from coverset._core.labels import factorize
from coverset._core.types import ArrayLike, Label, LabelArray
from coverset._diagnostics.audit.forecasts import chosen_model, intervals_in
from coverset._guarantees.cases import GuaranteeByCase, by_case
from coverset._guarantees.guarantee import Guarantee
from coverset._results.forecasts import ForecastIntervals
from coverset._results.intervals import Intervals
from coverset._results.result import CLASS_RATE, Result
from coverset._results.sets import Sets
from coverset._rules.cells import Cells
from coverset._tables.leak import LeakError
from coverset._tables.long import Layout, LongTable
from coverset._tables.spelling import column_key
from coverset._tasks.contract import Predictor
from coverset.cli.answers import (
    LEVEL_COLUMN,
    LONG_RUN_COLUMN,
    PROMISE_COLUMN,
    STATED,
    Question,
    answer_columns,
    inert,
    load_predictor,
)
from coverset.cli.frames import model_frame
from coverset.cli.inputs import read_input
from coverset.cli.long import date_alike, history_frame, long_frame, naming_files
from coverset.cli.options import as_number
from coverset.cli.tables import Table

_COMPARED_ROWS, _SEARCHED_ROWS = 1000, 20_000
_LEVEL = r"_(0\.\d+|\d(?:\.\d+)?e-\d+)"


@dataclass
class Audited:
    """A table, and for each level in it, the columns of its bounds or its sets."""

    table: Table
    target: str
    levels: dict[float | None, dict[str, str]]
    pred: str | None

    @classmethod
    def find(
        cls,
        table: Table,
        target: str,
        saved: Predictor | None,
        *,
        pred: str | None = None,
        model: str | None = None,
        **named: str | None,
    ) -> Self | None:
        """Look for the `named` columns or, with none, for those that `predict` writes.

        None means that the answers are of another kind, which only `saved` can explain.
        """
        given = {role: name for role, name in named.items() if name is not None}
        if saved is not None and (
            table.find(STATED + "kind") or promise_of(saved).coverage is None
        ):
            if given and not table.find(STATED + "kind"):
                raise _other_kind(table, "label sets" if "labels" in given else "intervals", saved)
            return None
        if "labels" in given and len(given) > 1:
            raise ValueError(
                "Give --lower and --upper for intervals or --labels for sets, not both."
            )
        if given and "labels" not in given:  # one bound alone is a one-sided interval
            given = {end: end for end in ("lower", "upper") if table.find(end)} | given
        choices = [{"lower": "lower", "upper": "upper"}, {"labels": "labels"}]
        for columns in [given] if given else [] if model else choices:
            if levels := _levels(table, columns):
                pred = table.column(pred).name if pred else table.find("prediction")
                return cls(table, table.column(target).name, levels, pred)._matched_to(saved)
        for name in given.values():
            table.column(name)
        if (long := LongTable("table", table.frame, Layout())).bounds():
            model = chosen_model(long, model)
            pairs = long.levels_of(model).items()
            levels = {k: dict(zip(("lower", "upper"), pair, strict=True)) for k, pair in pairs}
            pred = table.find(pred or model)
            return cls(table, table.column(target).name, levels, pred)._matched_to(saved)
        if saved is not None:
            return None
        raise ValueError(
            f"{table.source.name} has no columns lower and upper, and none named labels. Name them "
            "with --lower and --upper, or --labels. For other answers, such as flags, give the "
            f"saved file as --calibration. It has {listed(table.frame.columns, 12)}."
        )

    def _matched_to(self, saved: Predictor | None) -> Self:
        """These answers, unless `saved` gives none of their kind, and so speaks for others."""
        if saved is not None and self.holds_sets != _gives_sets(saved):
            raise _other_kind(self.table, "label sets" if self.holds_sets else "intervals", saved)
        return self

    @property
    def holds_sets(self) -> bool:
        """Whether the results are label sets, not intervals."""
        return any("labels" in columns for columns in self.levels.values())

    def result_columns(self) -> set[str]:
        """The columns that hold the truth or what `predict` wrote, and so are no features."""
        names = {name for columns in self.levels.values() for name in columns.values()}
        keys = {name: column_key(name) for name in self.table.frame.columns}
        sizes = {name for name, key in keys.items() if re.fullmatch(f"size({_LEVEL})?", key)}
        names |= {name for name, key in keys.items() if key.endswith(LEVEL_COLUMN)}
        names |= {
            name for name, key in keys.items() if PROMISE_COLUMN in key or LONG_RUN_COLUMN in key
        }
        return {self.target, *names, *(sizes if self.holds_sets else [self.pred or self.target])}

    def beside(self, level: float | None, column: str) -> str | None:
        """The table's name for a column that was written with the answers of a level."""
        role, first = next(iter(self.levels[level].items()))
        return self.table.find(column.join(first.rsplit(role, 1)) if role in first else column)

    def stated_promise(self, level: float | None) -> Guarantee | None:
        """The promise that `predict` wrote beside the answers of a level, if it is weaker."""
        if level is None:
            return None
        if self.beside(level, LONG_RUN_COLUMN):
            return Guarantee("online", level, 1 - level)
        name = self.beside(level, PROMISE_COLUMN)
        if name is None or np.isnan(stated := self.table.numbers(name, blank_ok=True)).all():
            return None
        return Guarantee("marginal", level, float(np.nanmin(stated)))

    def is_given_by(self, saved: Predictor, alpha: float) -> bool:
        """Whether `saved` gives the table's first answers at a level, as far as it can be asked."""
        level = alpha if alpha in self.levels else None
        head = replace(self, table=self.table.take(slice(_COMPARED_ROWS)))
        question = Question.of(saved, saved._request([alpha], None))
        if self.pred and question.kinds.get("pred") == "numbers":
            question.columns["pred"] = [self.pred]
        try:
            with muted():
                result = question.ask(head.table)[0]
        except ValueError:
            return False
        if isinstance(result, Sets) and self.holds_sets:
            return list(map(len, head.sets(level)[0])) == list(map(len, result.labels))
        return isinstance(result, Intervals) and np.allclose(
            head.bounds(level), (result.lower, result.upper), 1e-6, 0, equal_nan=True
        )

    def read(self, level: float | None) -> tuple[object, ArrayLike]:
        """The bounds or the sets at a level, and the truths."""
        if not self.holds_sets:
            return self.bounds(level), self.table.numbers(self.target, blank_ok=True)
        sets, truths = self.sets(level)
        if error := self.unlike_truths(sets, truths):
            raise error
        return sets, truths

    def as_forecasts(
        self, layout: Layout, saved: Predictor | None, history: Table | None, season: int | None
    ) -> dict[float | None, ForecastIntervals]:
        """The intervals at each level, if they are of series and cutoffs; else none."""
        needed = [*layout.series, layout.time, *[layout.cutoff] * (history is None)]
        if self.holds_sets or not all(map(self.table.find, needed)):
            return {}
        if history:
            date_alike(history, layout, self.table)
        frame = long_frame(self.table, layout, [self.pred] if self.pred else [])
        levels = {level: [f"{level} {end}" for end in (0, 1)] for level in self.levels}
        for level, names in levels.items():
            frame = frame.with_columns(map(pl.Series, names, self.bounds(level)))
        season = season or (saved and saved._layout and saved.describe()["season"])  # type: ignore[assignment]
        inputs = {"history": history and history_frame(history, layout), "season": season}
        ends = next(iter(self.levels.values()))
        with naming_files(table=self.table, history=history), self.table.naming(**ends):
            return intervals_in(LongTable("table", frame, layout), levels, str(self.pred), inputs)

    def bounds(self, level: float | None) -> tuple[Floats, Floats]:
        """The lower and upper bounds at a level. One that has no column is infinite."""
        columns = self.levels[level]
        lower, upper = (
            self.table.numbers(columns[end], blank_ok=True)
            if end in columns
            else np.full(len(self.table), bound)
            for end, bound in (("lower", -np.inf), ("upper", np.inf))
        )
        return lower, upper

    def sets(self, level: float | None) -> tuple[list[frozenset[Label]], LabelArray]:
        """The label sets at a level, and the truths, spelled as the sets spell them."""
        sets = self.table.label_sets(self.levels[level]["labels"])
        return sets, self.table.labels(self.target, frozenset().union(*set(sets)))

    def unlike_truths(self, sets: list[frozenset[Label]], truths: LabelArray) -> ValueError | None:
        """What to say if no truth is a label of any set, as when the wrong column is named."""
        labels, given = frozenset().union(*set(sets)), {*truths.tolist()} - {None}
        if len(labels) < 2 or not given or not labels.isdisjoint(given):
            return None
        held, own = (listed(sorted(one, key=str)) for one in (given, labels))
        remedy = "Name the column of truths with --target, and spell the labels alike in both."
        problem = f"it holds {held}, but the answers hold {own}. {remedy}"
        return self.table.error(self.target, None, problem)


def _gives_sets(saved: Predictor) -> bool:
    """Whether one that promises coverage does so for labels, and not for numbers."""
    reads_classes = not {"probabilities", "fold matrices"}.isdisjoint(saved.inputs.values())
    return hasattr(saved, "predict_set") or (reads_classes and bool(saved._known_labels("y")))


def _other_kind(table: Table, held: str, saved: Predictor) -> ValueError:
    return table.error(
        None,
        None,
        f"it holds {held}, but the file of --calibration holds a {type(saved).__name__}, whose "
        "answers are of another kind. Give the file that made them or, for intervals or sets, its "
        "number of calibration rows.",
    )


def doubt_target(table: Table, target: str, saved: Predictor | None) -> None:
    """Warn if the truths are taken from another column, while the saved file's own is there."""
    own = saved.columns.get("target") if saved is not None else None
    if isinstance(own, str) and table.find(own) and table.find(own) not in table.expand([target]):
        warn(
            f"The file of --calibration predicts {own!r}, which {table.source.name} also has, but "
            f"--target names {target!r}. Check that this column holds the truths."
        )


def leak_in(table: Table, target: str, saved: Predictor | None) -> str | None:
    """What to say if a saved model trained on these rows, as far as they hold its features."""
    if saved is None or saved._schema is None:
        return None
    head, known = table.take(slice(_SEARCHED_ROWS)), saved._known_labels("y")
    targets = head.expand([target])
    kind: Kind = "matrix" if targets[1:] else "labels" if known else "numbers"
    try:
        with muted():
            X = model_frame(head, saved._schema, is_builtin=saved._reads_any_frame)
            saved._require_unseen(X, read_input(head, "y", kind, targets, known, blank_ok=True))
    except ValueError as error:
        return str(error) if isinstance(error, LeakError) else None
    return None


def _levels(table: Table, columns: dict[str, str]) -> dict[float | None, dict[str, str]]:
    """The given columns under the level that the table states, or those with one in their names."""
    role, first = next(iter(columns.items()))
    shape = re.compile(re.escape(column_key(first)) + _LEVEL)
    matches = filter(None, map(shape.fullmatch, map(column_key, table.frame.columns)))
    plain = {stated_level(table, first.removesuffix(role)): ""}
    for suffixes in (plain, {float(match[1]): f"_{match[1]}" for match in matches}):
        found: dict[float | None, dict[str, str]] = {
            level: {role: table.column(name + suffix).name for role, name in columns.items()}
            for level, suffix in suffixes.items()
            if all(table.find(name + suffix) for name in columns.values())
        }
        if found:
            return found
    return {}


def stated_level(table: Table, prefix: str = "") -> float | None:
    """The level that `predict` wrote beside its answers, if it did."""
    if (name := table.find(prefix + LEVEL_COLUMN)) is None:
        return None
    firsts = table.take(table.column(name).arg_unique().to_numpy())
    levels = [one for one in np.unique(firsts.numbers(name, blank_ok=True)).tolist() if one == one]
    if len(levels) > 1:
        raise table.error(
            name, None, f"it mixes the levels {listed(levels)}. Keep the rows of one."
        )
    return levels[0] if levels else None


def stated_settings(table: Table, saved: Predictor) -> dict[str, object]:
    """The options that `predict` wrote beside its answers: one value, or else a number a row."""
    settings: dict[str, object] = {}
    labels = saved._known_labels("y") or []
    written: dict[Label, Label] = {inert(one): one for one in labels if isinstance(one, str)}
    spellings: dict[str, list[Label]] = {
        "positive": [*labels, *written],
        "per_class": [False, True],
    }
    for option in ("kind", "positive", "per_class", "delta"):
        if name := table.find(STATED + option):
            held = factorize(name, table.labels(name, spellings.get(option)))[0]
            if len(held) > 1:
                raise table.error(name, None, f"it mixes {listed(held)}. Keep the rows of one.")
            for one in held:
                settings[option] = written.get(one, one)
    names = (
        n for n in table.frame.columns if n.startswith((STATED + "above", STATED + CLASS_RATE))
    )
    cells = {name.removeprefix(STATED): table.numbers(name) for name in names}
    return settings | {name: one if np.ptp(one) else float(one[0]) for name, one in cells.items()}


def read_calibration(
    given: str | None, *, has_bounds: bool = False, has_labels: bool = False
) -> tuple[float | None, Predictor | None]:
    """The rows that `--calibration` counts, or the saved calibration that it names.

    Of a distribution or of probabilities, only the rows count where options name the columns of
    bounds or of labels that were cut from them.
    """
    if given is None or re.fullmatch(r"0*[1-9]\d*|inf", given):
        return None if given is None else float(given), None
    if not Path(given).exists():
        raise ValueError(f"--calibration must be a number of rows or a saved file, not {given!r}.")
    saved = load_predictor(Path(given))
    if (has_bounds and isinstance(saved, cs.DistributionCalibration)) or (
        has_labels and isinstance(saved, cs.ProbabilityCalibration)
    ):
        return promise_of(saved).n, None
    return None, saved


def promise_of(
    saved: Predictor, alpha: float | None = None, table: Table | None = None
) -> Guarantee:
    """What `saved` promises at a level, or else at its usual one, for the cases in `table`."""
    request = saved._request(None, None)
    promise = saved.guarantee(alpha=alpha or request.alphas[0], delta=request.delta)
    if isinstance(promise, GuaranteeByCase) and table is not None and table.find("answered_as"):
        held = set(table.column("answered_as").unique())
        return by_case({k: one for k, one in promise.cases.items() if k in held} or promise.cases)
    return promise


def cells_of(saved: Predictor, table: Table) -> Cells | None:
    """The groups or classes that have their own thresholds, if the table can be predicted again."""
    if not any(name.startswith("smallest") for name in promise_of(saved).details):
        return None
    try:
        with muted():
            return Question.of(saved, saved._request(None, None)).ask(table)[0]._cells
    except ValueError:
        return None


def answered_again(
    table: Table, target: str, saved: Predictor, alpha: float | None, delta: float | None = None
) -> tuple[Result, ArrayLike, set[str]]:
    """The answers of `saved` for a table, its truths, and the columns that hold either.

    Answers that the table already has must be the same, or others would be judged in their place.
    """
    stated = stated_settings(table, saved)
    stated_delta = as_number(str(stated.pop("delta", "")))
    request = saved._request(None, delta or stated_delta, **stated)
    request = request._replace(alphas=[alpha or stated_level(table) or request.alphas[0]])
    result, targets = Question.of(saved, request, judged=True).ask(table)[0], table.expand([target])
    # Effects are judged by outcomes, which are not the columns that `predict` wrote.
    is_own = saved._judged_with or any(map(table.find, result._columns()))
    if table.find(LEVEL_COLUMN) and not is_own:
        raise _other_kind(table, f"answers at the level in {LEVEL_COLUMN!r}", saved)
    written = set()
    for column in answer_columns([result], as_text=True, predictions=True):
        if (name := table.find(column.name)) is None:
            continue
        written.add(name)
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            held = table.labels(name, [False, True]) if column.dtype == pl.Boolean else None
            cells = table.numbers(name, blank_ok=True) if held is None else held.astype(bool)
            if held is not None and not saved._by_row:  # a log may join batches, or cut them
                setattr(result, column.name, cells)
            elif (differs := ~np.isclose(cells, column.to_numpy(), 1e-4, equal_nan=True)).any():
                problem = "the saved file gives another answer. Give the same file and level."
                raise table.error(name, first_true(differs), problem)
    y = read_input(
        table, "target", result._target, targets, saved._known_labels("y"), blank_ok=True
    )
    return result, y, {*written, *targets}
