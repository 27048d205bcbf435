"""Read what `coverset monitor` counts in a log, and tell its rows apart from run to run."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from coverset._core.arrays import Bools, Floats, Ints, first_true
from coverset._core.draws import id_keys, mix
from coverset._core.errors import listed
from coverset._core.ranks import USUAL_ALPHA
from coverset._core.types import LabelArray
from coverset._diagnostics.audit.outcomes import read_outcomes
from coverset._diagnostics.monitors.coverage import LONG_RUN
from coverset._diagnostics.monitors.monitor import Monitor
from coverset._guarantees.guarantee import Guarantee
from coverset._tables.identity import RowHasher, numbered_copies
from coverset._tables.keys import Hashes, Keys, id_hashes
from coverset._tasks.contract import Predictor
from coverset.cli.answers import LONG_RUN_COLUMN
from coverset.cli.audited import Audited, answered_again
from coverset.cli.cells import are_blank, iso_texts, plain_values
from coverset.cli.output import note
from coverset.cli.tables import Table

_REMEDY = "Give each row its own, or leave out --id."
_MOST_CORRECTED = 0.05  # of the counted rows in a log


class _LogHasher(RowHasher):
    def _word_bits(self, words: LabelArray) -> Hashes:
        return np.asarray(id_keys(words))  # pandas takes longer to import than a log to hash


_HASHER = _LogHasher(digits=13)  # a spreadsheet keeps 15, so a log that it saved has the same rows


class Log(NamedTuple):
    """What a monitor counts."""

    values: Floats
    rows: Ints  # those that have a value, oldest first
    alpha: float
    promise: Guarantee | None  # of answers that only the saved file can judge
    others: int  # rows with a truth that the promise is not about, such as unflagged ones


def read_log(
    log: Table, columns: dict[str, Any], alpha: float | None, saved: Predictor | None
) -> Log:
    """Each row's value, and the level that they promise."""
    promise, others = None, 0
    log = replace(log, percent_points="percent_points" in columns)
    named = {role: columns.get(role) for role in ("lower", "upper", "labels")}
    if "watch" in columns:
        values = log.numbers(columns["watch"], blank_ok=True)
    elif found := Audited.find(log, columns["target"], saved, **named):
        stated = [level for level in found.levels if level is not None]
        alpha = stated[0] if alpha is None and len(stated) == 1 else alpha
        if stated and alpha not in stated:
            raise log.error(None, None, f"its levels are {listed(stated)}. Give one as --alpha.")
        if mark := found.beside(alpha if stated else None, LONG_RUN_COLUMN):
            problem = f"the promise {LONG_RUN} Give a column of its errors as --watch instead."
            raise log.error(mark, None, problem)
        if alpha is None and not (saved and found.is_given_by(saved, USUAL_ALPHA)):
            problem = "it states no level. Give the miss rate that was promised, as in --alpha 0.1."
            raise log.error(None, None, problem)
        values = _covered(found, alpha if stated else None)
    else:
        assert saved is not None
        result, y, _ = answered_again(log, columns["target"], saved, alpha)
        outcomes = read_outcomes(result._at_level(alpha or USUAL_ALPHA), y)
        counted = outcomes.known
        if len(rates := sorted(set(outcomes.class_rates.values()))) < 2:
            alpha = result.guarantee.alpha or alpha
        elif alpha in rates and isinstance(truth := outcomes.truth, Keys):
            has_rate = [outcomes.class_rates.get(label) == alpha for label in truth.labels]
            counted = counted & np.array(has_rate, bool)[truth.codes]
        else:
            problem = f"its classes have the rates {listed(rates)}. Watch each by its own --alpha."
            raise log.error(None, None, problem)
        values = np.where(counted, outcomes.covered, np.nan)
        promise, others = outcomes.guarantee, np.isnan(values).sum() - outcomes.missing
    rows = np.flatnonzero(~np.isnan(values))
    if "time" in columns and len(rows):
        rows = rows[np.argsort(log.take(rows).times(columns["time"]), kind="stable")]
    return Log(values, rows, alpha or USUAL_ALPHA, promise, int(others))


def _covered(found: Audited, level: float | None) -> Floats:
    """1 for a hit, 0 for a miss, and NaN where the truth is not known yet."""
    if found.holds_sets:
        pairs = zip(*found.sets(level), strict=True)
        return np.array(
            [np.nan if truth is None else truth in labels for labels, truth in pairs], float
        )
    y, (lower, upper) = found.table.numbers(found.target, blank_ok=True), found.bounds(level)
    is_half = (np.isnan(lower) & np.isfinite(upper)) | (np.isnan(upper) & np.isfinite(lower))
    if is_half.any():
        problem = "one bound is blank. Write inf for no bound, or leave both blank for no values."
        raise found.table.error(None, first_true(is_half), problem)
    return np.where(np.isnan(y), np.nan, (lower <= y) & (y <= upper))


def row_ids(log: Table, watcher: Monitor, rows: Ints) -> Hashes:
    """The ids of some `rows`. Each keeps its own as its truth comes, or as the log is changed."""
    if "id" not in watcher.columns:
        ids, marks = _by_cells(log, watcher.columns)
        is_counted, is_unlike = watcher._recognised(ids, marks)
        _require_few_unlike(log, is_counted, is_unlike)
        watcher._remember(np.append(marks[rows], marks[is_unlike]))
        return ids[rows]
    names = log.expand([option := str(watcher.columns["id"])])
    parts = pl.DataFrame([_id_column(log, name, is_alone=len(names) == 1) for name in names])
    ids = id_hashes(parts if len(names) > 1 else parts.to_series())
    if (is_repeated := numbered_copies(ids) != ids).any():
        raise log.error(option, first_true(is_repeated), f"the id is repeated. {_REMEDY}")
    return ids[rows]


def _by_cells(log: Table, columns: dict[str, Any]) -> tuple[Hashes, Hashes]:
    """Each row's id and mark, in a log without id columns.

    The id is of its cells but the truth, and its number among rows just like it. The mark is also
    of its truth and, for all but the first of such rows, of its place. The columns that the log
    first had are noted in `columns`, so that a new one changes nothing.
    """
    truth = log.find(columns["target"]) if "target" in columns else None
    usual = [name for name in log.frame.columns if name != truth]
    cells = [log.column(name) for name in columns.setdefault("identity", usual)]
    hashes = _HASHER(pl.DataFrame(map(_hashable, cells)) if cells else np.zeros(len(log)))
    ids = numbered_copies(hashes)
    marks = mix(ids + np.arange(len(log)) * (ids != hashes))
    if truth is not None:
        marks += _HASHER(_hashable(log.column(truth)).to_frame())
    if columns.get("spelled_ids"):
        from coverset._storage.migrations.tables import spelled_ids

        ids = np.asarray(id_keys(spelled_ids(cells, len(log))))
    return ids, marks


def _require_few_unlike(log: Table, is_counted: Bools, is_unlike: Bools) -> None:
    """A few such rows were corrected or moved. More could as well be new rows like old ones."""
    if not is_unlike.any():
        return
    problem = (
        "it has the cells of a row that was counted, but another truth or place "
        f"({is_unlike.sum():,} of {is_counted.sum():,} such rows)."
    )
    if is_unlike.sum() > _MOST_CORRECTED * is_counted.sum():
        problem += (
            " Nothing tells whether they are new. Give the earlier log with the new rows at its "
            "end, or begin again with --id and a new --state."
        )
        raise log.error(None, first_true(is_unlike), problem)
    problem += " They are taken as corrected or moved, and not counted again."
    note(f"note: {log.error(None, first_true(is_unlike), problem)}")


def _id_column(log: Table, name: str, *, is_alone: bool) -> pl.Series:
    """Ids as whole numbers or as text. A date within a key is one id however it is written."""
    ids = log.column(name).cast(pl.String)
    numbers = ids.cast(pl.Int64, strict=False)
    if not numbers.has_nulls() and numbers.cast(pl.String).equals(ids):
        return numbers
    if not is_alone and log.kind(name) == "date":
        ids = iso_texts(log.typed(name, "date", tolerated=None))
    ids = ids.str.strip_chars().str.replace(r"^(\d+)\.0*$", "$1")
    if (is_missing := are_blank(ids)).any():
        raise log.error(name, is_missing.arg_max(), f"the id is missing. {_REMEDY}")
    return ids


def _hashable(cells: pl.Series) -> pl.Series:
    """A column as a text file would give it, with plain numbers and times already read."""
    if cells.dtype.is_nested():
        as_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, default=str).encode
        return pl.Series(cells.name, map(as_json, cells.to_list()))
    cells = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
    for kind in ("number", "date") if cells.dtype == pl.String else ():
        for some in (cells.head(100), cells):  # most columns are ruled out at once
            if (values := plain_values(some, kind)).null_count() > some.null_count():
                break
        else:
            return values.alias(cells.name)
    return cells
