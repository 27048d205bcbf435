"""Tell the rows of a log apart from run to run, so that a monitor counts each of them once."""

import json
from typing import cast

import numpy as np
import polars as pl

from coverset._core.arrays import Bools, Ints, are_among, distinct, first_true
from coverset._core.draws import id_keys, mix
from coverset._core.types import LabelArray
from coverset._diagnostics.monitors.monitor import Monitor
from coverset._tables.identity import RowHasher, numbered_copies
from coverset._tables.keys import Hashes, id_hashes
from coverset._tables.parsers import MONTH_AND_NUMBER, QUARTER, WEEK, WEEKDAY
from coverset.cli.cells import are_blank, iso_texts, plain_values
from coverset.cli.log_dates import with_dates
from coverset.cli.output import note
from coverset.cli.tables import Table

_REMEDY = "Give each row its own, or leave out --id."
_MOST_CORRECTED = 0.05  # of the counted rows in a log
_OPENING = 30  # rows
_WORDY = rf"^\s*({WEEKDAY}|({MONTH_AND_NUMBER.pattern}|{WEEK.pattern}|{QUARTER.pattern})\s*$)"


class _LogHasher(RowHasher):
    def _word_bits(self, words: LabelArray) -> Hashes:
        return np.asarray(id_keys(words))  # pandas takes longer to import than a log to hash


_HASHER = _LogHasher(digits=13)  # a spreadsheet keeps 15, so a log that it saved has the same rows


def named_ids(log: Table, watcher: Monitor) -> Hashes:
    """A hash of each row's cells in the columns that --id names."""
    names = log.expand([option := str(watcher.columns["id"])])
    log = with_dates(log, watcher, names)
    parts = pl.DataFrame([_id_column(log, name, is_alone=len(names) == 1) for name in names])
    ids = id_hashes(parts if len(names) > 1 else parts.to_series())
    if (is_repeated := numbered_copies(ids) != ids).any():
        raise log.error(option, first_true(is_repeated), f"the id is repeated. {_REMEDY}")
    return ids


def ids_from_cells(log: Table, watcher: Monitor, rows: Ints) -> Hashes:
    """A hash of each row's cells but the truth, and of its number among rows just like it.

    That cannot tell a new look-alike from an old row, nor an edited row from a new one. So the
    `watcher` also gets two marks of each of the `rows` that it is about to count: of its id, truth
    and, for a later copy, its place; and of its truth between the ids of its neighbours.
    """
    columns, evidence = watcher.columns, watcher._evidence
    truth = log.find(str(columns["target"])) if "target" in columns else None
    usual = [name for name in log.frame.columns if name != truth]
    names = cast(list[str], columns.setdefault("identity", usual))  # a later one changes nothing
    hashes = _hashes(with_dates(log, watcher, names), names)
    ids, truths = numbered_copies(hashes), _hashes(log, [truth] if truth else [])
    own = mix(ids + np.arange(len(log)) * (ids != hashes)) + truths
    padded = np.pad(ids, 1)
    between = mix(mix(padded[:-2]) + padded[2:]) + truths
    if columns.get("spelled_ids"):
        from coverset._storage.migrations.tables import spelled_ids

        ids = np.asarray(id_keys(spelled_ids([log.column(name) for name in names], len(log))))
    keys = id_hashes(ids)
    is_counted = are_among(keys, evidence.counted)
    around = np.pad(is_counted, 1, constant_values=is_counted.any())
    is_edited = ~is_counted & around[:-2] & around[2:]
    is_edited[is_edited] = are_among(between[is_edited], evidence.marks)
    opening = _opening_mark(truths[first := rows[:_OPENING]])
    if are_among(opening, evidence.marks).any():
        is_edited[first] = ~is_counted[first]
    is_unlike = is_edited | (is_counted & ~are_among(own, evidence.marks))
    is_unlike &= len(evidence.marks) > 0  # an older state has none
    _require_few(log, is_unlike, int((is_counted | is_edited).sum()))
    marked = np.append(rows, np.flatnonzero(is_unlike))
    evidence.marks = distinct(np.hstack([evidence.marks, own[marked], between[marked], opening]))
    evidence.counted = distinct(np.append(evidence.counted, keys[is_edited]))
    return ids


def _opening_mark(truths: Hashes) -> Hashes:
    """One mark of a log's first truths, which outlasts a change of all its rows' other cells.

    There is none if they are so few or so alike that another log could begin with them too.
    """
    if len(np.unique(truths)) <= _OPENING / 2:
        return truths[:0]
    return np.asarray(mix(truths + np.arange(len(truths))).sum(keepdims=True))


def _hashes(log: Table, names: list[str]) -> Hashes:
    cells = [_hashable(log, log.column(name).name) for name in names]
    return _HASHER(pl.DataFrame(cells) if cells else np.zeros(len(log)))


def _require_few(log: Table, is_unlike: Bools, known: int) -> None:
    """A few such rows were corrected or moved. More could as well be new rows like old ones."""
    if not is_unlike.any():
        return
    problem = (
        "it is like a row that was counted, but for its truth, its place or another cell "
        f"({is_unlike.sum():,} of {known:,} rows that seem counted)."
    )
    if is_unlike.sum() > _MOST_CORRECTED * known:
        problem += (
            " Nothing tells whether they are new. Give the earlier log with the new rows at its "
            "end, or begin again with --id and a new --state."
        )
        raise log.error(None, first_true(is_unlike), problem)
    problem += " They are taken as corrected or moved, and not counted again."
    note(f"note: {log.error(None, first_true(is_unlike), problem)}")


def _id_column(log: Table, name: str, *, is_alone: bool) -> pl.Series:
    """Ids as whole numbers or as text. A date is one id however it is written."""
    ids = log.column(name).cast(pl.String)
    numbers = ids.cast(pl.Int64, strict=False)
    is_date = name in log.conventions
    if not is_date and not numbers.has_nulls() and numbers.cast(pl.String).equals(ids):
        return numbers
    # An older state notes no dates, and it holds Dec-67, 1967Q4 and Friday, 1 Dec 1967 as words.
    is_unnoted = not is_alone and log.kind(name) == "date" and not ids.str.contains(_WORDY).any()
    if is_date or is_unnoted:
        ids = iso_texts(log.typed(name, "date", tolerated=None))
    ids = ids.str.strip_chars().str.replace(r"^(\d+)\.0*$", "$1")
    if (is_missing := are_blank(ids)).any():
        raise log.error(name, is_missing.arg_max(), f"the id is missing. {_REMEDY}")
    return ids


def _hashable(log: Table, name: str) -> pl.Series:
    """A column as a text file would give it, with plain numbers and times already read."""
    if name in log.conventions:
        return log.typed(name, "date", tolerated="")
    cells = log.column(name)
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
    return log.typed(cells.name, None) if cells.dtype == pl.String else cells
