"""Ask a saved calibration or model about a table's rows, and turn its answers into columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

import coverset as cs
from coverset._core.arrays import Array
from coverset._core.inputs import Kind, by_fold, declared_inputs
from coverset._core.labels import factorize, label_keys
from coverset._results.result import LabelLists, Result
from coverset._tables.spelling import folded
from coverset._tasks.contract import Calibration, Predictor, Request
from coverset.cli.frames import model_frame
from coverset.cli.inputs import read_input, under_own_names
from coverset.cli.long import long_frame, naming_files
from coverset.cli.tables import Table

STATED = "nominal_"
PROMISE_COLUMN = "promised_coverage"  # where that is less than 1 - alpha, as for CV+
LONG_RUN_COLUMN = "long_run_promise"  # marks the answers of a stream
LEVEL_COLUMN = STATED + "alpha"
"""The column that tells an audit or a monitor the level of the answers beside it."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_FEW_CLASSES = 16


def load_predictor(path: Path) -> Predictor:
    """The calibration or model in a file."""
    if not isinstance(saved := cs.load(path), Predictor):
        raise ValueError(
            f"{path} holds a {type(saved).__name__}, which is no calibration and no fitted model."
        )
    return saved


def target_of(saved: Predictor | None) -> str:
    """The column, or columns a,b, whose truths a saved file learnt from."""
    if not (held := saved.columns.get("target") if saved else None):
        raise cs.InputError("target", "is missing: name the column that holds it.")
    return ",".join(map(str, held)) if isinstance(held, list) else str(held)


def saved_columns(predictor: Predictor, name: str) -> list[str]:
    """The columns that held an input in calibration; else those named as in Python."""
    held, kind = predictor.columns.get(name), predictor.inputs.get(name, "numbers")
    if held is None and kind in ("matrix", "probabilities", "fold matrices", "long table"):
        held = [str(label) for label in predictor._known_labels(name) or [name]]
    names = (
        [str(held or name)] if held is None or isinstance(held, str | int) else [*map(str, held)]
    )
    if not kind.startswith("fold"):
        return names
    return [f"{one}_{fold}" for fold in predictor._known_labels("folds") or () for one in names]


@dataclass
class Question:
    """A request to a saved object, and the columns that hold each of its inputs."""

    predictor: Predictor
    request: Request
    kinds: dict[str, Kind]
    columns: dict[str, list[str]]

    @classmethod
    def of(cls, predictor: Predictor, request: Request, *, judged: bool = False) -> Self:
        """The question that reads the columns which calibration read."""
        kinds = predictor.inputs | (predictor._judged_with if judged else {})
        names = list(kinds)
        if isinstance(predictor, Calibration):
            kinds |= declared_inputs(predictor._predict)
            names = [name for name in kinds if name in (*names, *predictor.columns)]
            names = [name for name in names if name != "weights" or predictor.ratio is None]
        columns = {
            name: saved_columns(predictor, name) for name in names if name not in request.options
        }
        return cls(predictor, request, kinds, columns)

    def expected_columns(self) -> list[str]:
        """Names that the table's header should hold."""
        return [name for names in self.columns.values() for name in names]

    def name_columns(self, table: Table, named: Mapping[str, Sequence[str]]) -> None:
        """Read these columns in place of the saved ones, unless they only reorder them."""
        for name, patterns in under_own_names(named, self.kinds, "this file").items():
            found = table.expand(patterns)
            if self.kinds[name].startswith("fold"):
                ends = [f"_{fold}" for fold in self.predictor._known_labels("folds") or ()]
                found.sort(
                    key=lambda one: next((k for k, e in enumerate(ends) if one.endswith(e)), 0)
                )
            if set(map(folded, found)) != set(map(folded, self.columns.get(name, ()))):
                self.columns[name] = found

    def inputs(self, table: Table) -> dict[str, object]:
        """What the predictor needs of `table`."""
        predictor, inputs = self.predictor, dict[str, object]()
        if isinstance(predictor, Calibration):
            table = replace(table, percent_points=predictor.percent_points)
            if callable(predictor.ratio) and isinstance(shift := predictor.columns["shift"], dict):
                inputs["weights"] = predictor.ratio(table.features(shift))
        for name, columns in self.columns.items():
            kind, schema = self.kinds[name], predictor._schema
            if kind == "table" and schema is None:
                inputs[name] = range(len(table))
            elif kind == "table" and schema is not None:
                inputs[name] = model_frame(table, schema, is_builtin=predictor._reads_any_frame)
            elif layout := predictor._layout:
                inputs[name] = long_frame(table, layout, columns)
            elif kind.startswith("fold"):
                cells = by_fold(
                    kind, table.matrix(columns), len(predictor._known_labels("folds") or ())
                )
                is_binary = cells.shape[2:] == (1,)
                inputs[name] = np.dstack([1 - cells, cells]) if is_binary else cells
            else:
                known, blank_ok = predictor._known_labels(name), name in predictor._gapped
                inputs[name] = read_input(table, name, kind, columns, known, blank_ok=blank_ok)
        return inputs

    def ask(self, table: Table) -> list[Result]:
        """The answers for the rows of `table`."""
        named = {name: c for name, c in self.columns.items() if self.kinds[name] != "table"}
        whole = naming_files(**{name: table for name in named if self.predictor._layout})
        with table.naming(**{name: c if c[1:] else c[0] for name, c in named.items()}), whole:
            return self.predictor._answer(self.inputs(table), self.request)


def answer_columns(results: list[Result], *, as_text: bool, predictions: bool) -> list[pl.Series]:
    """The columns that hold some results. Their level is in their names, or else in a column."""
    levels = [one.guarantee.alpha for one in results if one.guarantee.alpha is not None]
    columns = results[0]._predictions() if predictions else {}
    for result in results:
        alpha = result.guarantee.alpha
        suffix = f"_{alpha:g}" if alpha is not None and len(levels) > 1 else ""
        columns |= {name + suffix: cells for name, cells in result._columns().items()}
        if (
            alpha is not None
            and (least := result.guarantee.coverage) is not None
            and least < 1 - alpha - 1e-9
        ):
            columns[PROMISE_COLUMN + suffix] = np.full(len(result), least)
        if result.guarantee.kind == "long-run":
            columns[LONG_RUN_COLUMN + suffix] = np.ones(len(result), bool)
    columns |= {STATED + name: cells for name, cells in results[0]._settings().items()}
    series = [_series(cells, as_text).alias(name) for name, cells in columns.items()]
    if len(levels) == 1:
        series.append(pl.Series(LEVEL_COLUMN, levels).new_from_index(0, len(results[0])))
    for name, words in results[0]._notes().items():
        cells = _series(words, as_text).alias(name)
        series.append(cells.replace("", None) if as_text else cells)  # or it is written as ""
    return series


def _series(cells: Array, as_text: bool) -> pl.Series:
    if isinstance(cells, LabelLists):
        return _label_lists(cells, as_text)
    if cells.dtype.kind in "biuf":
        return pl.Series(cells, nan_to_null=cells.dtype.kind == "f")
    labels, codes = factorize("prediction", cells)
    texts = [one if one is None else inert(str(one)) if as_text else str(one) for one in labels]
    return pl.Series(texts, dtype=pl.String).gather(codes)


def inert(text: str) -> str:
    """`text` as a spreadsheet will show it, not run it."""
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def with_prefix(table: Table, columns: list[pl.Series], prefix: str) -> list[pl.Series]:
    """`columns`, under names that overwrite none of the table's and that no spreadsheet runs."""
    if inert(prefix) != prefix:
        raise cs.InputError("prefix", "would make a spreadsheet read the header as a formula.")
    for taken in filter(None, (table.find(prefix + column.name) for column in columns)):
        problem = "the output would overwrite it. Add --prefix, such as --prefix conformal_."
        raise table.error(taken, None, problem)
    return [column.alias(prefix + column.name) for column in columns]


def _label_lists(sets: LabelLists, as_text: bool) -> pl.Series:
    """Each set as a list or, for a text file, as JSON, whose "[" also keeps it from being run."""
    mask, keys = sets.mask, label_keys(sets.classes)
    codes = None
    if len(keys) <= _FEW_CLASSES:  # few distinct sets, so spell each once
        bits = 1 << np.arange(len(keys))
        patterns, codes = factorize("sets", mask @ bits)
        mask = np.array(patterns)[:, None] & bits > 0
    if as_text:
        keys = [json.dumps(key, ensure_ascii=False) for key in keys]
    rows, places = np.nonzero(mask)
    members = pl.DataFrame({"row": rows, "labels": pl.Series(keys, strict=False).gather(places)})
    by_row = members.group_by(pl.col("row").set_sorted(), maintain_order=True)
    filled = by_row.agg("labels")["labels"]
    has_any = mask.any(axis=1)
    lists = filled.append(pl.Series([[]], dtype=filled.dtype))
    lists = lists.gather(np.where(has_any, np.cumsum(has_any) - 1, len(lists) - 1))
    if as_text:
        lists = "[" + lists.list.join(",") + "]"
    return lists if codes is None else lists.gather(codes)
