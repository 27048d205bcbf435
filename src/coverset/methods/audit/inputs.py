"""Check what `audit` is given, and hand it to `examine`."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from coverset.base.arrays import Floats
from coverset.base.draws import read_seed
from coverset.base.errors import CoverageWarning, InputError
from coverset.base.ranks import read_rate
from coverset.base.rows import row_count, shared_index, take_column
from coverset.methods.audit.columns import Column, dates, read_column, read_table, shown
from coverset.methods.audit.examine import Rows, examine
from coverset.methods.audit.outcomes import Outcomes, read_numbers, read_outcomes
from coverset.methods.audit.records import Audit, Tally
from coverset.methods.audit.significance import Standard
from coverset.parts.guarantees import percent
from coverset.parts.rules.rule import Groups

ASSUMED_ALPHA, ASSUMED_ROWS = 0.1, 1000
LEVEL_NOTE = f"No level was given, so {percent(1 - ASSUMED_ALPHA)} is assumed. Set it with `alpha`."
LEVELS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MOST_GROUPS = 20_000


def measure(
    result: Any,
    y: Any,
    *,
    X: Any,
    by: Any,
    time: Any,
    alpha: Any,
    n_calibration: Any,
    classes: Any,
    random_state: Any,
    inputs: dict[str, Any],
) -> Audit:
    """The measurements behind `coverset.audit`, which documents the arguments."""
    if row_count(y) == 0:
        raise InputError("y", "is empty. An audit needs rows with a known truth.")
    if alpha is not None:
        alpha = float(read_rate("alpha", alpha))
    at_level, alphas = _source(result, X, inputs)
    if alphas:
        level = alpha or (ASSUMED_ALPHA if ASSUMED_ALPHA in alphas else alphas[0])
        result, alphas = at_level(level), sorted({*alphas, level})
    outcomes = read_outcomes(result, y, classes)
    if not outcomes.known.any():
        raise InputError("y", "is missing in every row. An audit needs rows with a known truth.")
    if inputs.get("pred") is not None:
        outcomes.prediction = inputs["pred"]

    notes = outcomes.notes
    if missing := np.count_nonzero(~outcomes.known):
        notes.append(
            f"Rows with no truth are left out: {missing:,} of them. If hard cases are the ones "
            "that lack a truth, real coverage is lower."
        )
    stated = alpha if not alphas else None if outcomes.guarantee else level
    standard = _standard(outcomes, stated, n_calibration)
    columns = _columns(outcomes, X, by, time, paired=(result, y))
    levels = _level_curve(at_level, alphas, y, classes)
    is_assumed = stated is None and outcomes.guarantee is None
    return examine(outcomes, columns, standard, read_seed(random_state), levels, is_assumed)


def _source(result: Any, X: Any, inputs: dict[str, Any]) -> tuple[Callable[..., Any], list[float]]:
    """A way to get the result at any level, and the levels on offer, if there are several."""
    predict = getattr(result, "predict_interval", None) or getattr(result, "predict_set", None)
    if predict is not None:
        if X is None:
            raise InputError("X", "is missing. A model needs the rows to predict.")
        return lambda alpha: predict(X, alpha=alpha, **inputs), list(LEVELS)
    if hasattr(result, "predict"):
        if not inputs:
            raise InputError("result", "is a calibration, so it needs `pred=` or `proba=` too.")
        return lambda alpha: result.predict(alpha=alpha, **inputs), list(LEVELS)
    if unused := [name for name in inputs if name != "pred"]:
        raise InputError(unused[0], "is no option of `audit`, except to pass on to a calibration.")
    if not isinstance(result, Mapping):
        return lambda alpha: result, []
    results = {float(read_rate("alpha", alpha)): one for alpha, one in result.items()}

    def at_level(alpha: float) -> Any:
        if alpha not in results:
            raise InputError("alpha", f"is {alpha:g}, but the results are for {list(results)}.")
        return results[alpha]

    return at_level, list(results)


def _level_curve(
    at_level: Callable[..., Any], alphas: list[float], y: Any, classes: Any
) -> dict[float, Tally]:
    if len(alphas) < 2:
        return {}
    with warnings.catch_warnings():  # levels that nobody asked for may be out of reach
        warnings.simplefilter("ignore", CoverageWarning)
        return {
            alpha: Rows.of(read_outcomes(at_level(alpha), y, classes)).tally(percent(1 - alpha))
            for alpha in alphas
        }


def _standard(outcomes: Outcomes, alpha: float | None, rows: Any) -> Standard:
    """What coverage is held to, with a note on whatever had to be assumed."""
    guarantee, notes = outcomes.guarantee, outcomes.notes
    if alpha is not None:
        coverage = 1 - alpha
    elif guarantee is not None and guarantee.coverage:
        coverage = guarantee.coverage
        if guarantee.alpha and coverage < 1 - guarantee.alpha - 1e-9:
            notes.append(
                f"This method aims at {percent(1 - guarantee.alpha)} but promises only "
                f"{coverage:.1%}, and is held to its promise."
            )
    else:
        coverage = 1 - ASSUMED_ALPHA
        notes.insert(0, LEVEL_NOTE)
    if rows is not None and (not isinstance(rows, Real) or not float(rows) >= 1):
        raise InputError("n_calibration", f"must be a number of rows, 1 or more, not {rows!r}.")
    rows = rows or (guarantee and guarantee.n)
    if not rows:
        rows = ASSUMED_ROWS
        notes.append(
            f"The calibration size was not given, so {rows:,} rows are assumed in judging what "
            "chance explains. Set it with `n_calibration`."
        )
    return Standard.of(coverage, rows, guarantee)


def _columns(outcomes: Outcomes, X: Any, by: Any, time: Any, paired: Any) -> list[Column]:
    """Every column to slice by, cut to the rows that have a truth."""
    table = read_table(X)
    groups = _named("by", by, X, table)
    times = {} if time is None else _named("time", time, X, table)
    for argument, named in (("X", table), ("by", groups), ("time", times)):
        for values in named.values():
            shared_index(y=paired[1], **{argument: values})
            if hasattr(paired[0], "require_paired"):
                paired[0].require_paired(argument, values)

    columns = [_as_groups(read_column(name, "group", values)) for name, values in groups.items()]
    if isinstance(outcomes.truth, Groups):
        columns.append(Column("class", "class", outcomes.truth.codes, outcomes.truth.labels))
        columns.append(Column("set size", "size", outcomes.size))
    columns += [_as_time(read_column(name, "time", values)) for name, values in times.items()]
    if outcomes.bounds is not None:
        if outcomes.prediction is not None:
            shared_index(y=paired[1], pred=outcomes.prediction)
            points = read_numbers("pred", outcomes.prediction)
            columns += _if_varied("prediction", points)
        else:
            with np.errstate(invalid="ignore"):
                middle = outcomes.bounds[0] / 2 + outcomes.bounds[1] / 2
            columns += [replace(one, name="midpoint") for one in _if_varied("prediction", middle)]
        columns += _if_varied("width", _to_four_digits(outcomes.size))
    for name, values in table.items():
        column = read_column(name, "feature", values)
        if _is_truth(column, outcomes):
            outcomes.notes.append(f"The column {shown(name)} is the truth, so it is not searched.")
        elif name not in times and (name not in groups or column.labels is None):
            columns.append(column)
    return columns if outcomes.known.all() else [one.take(outcomes.known) for one in columns]


def _named(argument: str, given: Any, X: Any, table: dict[Any, Any]) -> dict[Any, Any]:
    """The columns that an argument means: names of columns of `X`, a table, or one's values."""
    if isinstance(given, str | int):
        given = [given]
    elif not isinstance(given, list | tuple) or not _are_names(given, table):
        if len(getattr(given, "shape", ())) == 2 or given is None or isinstance(given, dict):
            return read_table(given)
        return {getattr(given, "name", None) or {"by": "group"}.get(argument, argument): given}
    if X is None:
        raise InputError(argument, f"names the column {given[0]!r}, so `X` is needed too.")
    return {
        name if name in table else f"x{name}": table[name]
        if name in table
        else take_column(X, name, argument)
        for name in given
    }


def _are_names(given: Any, table: dict[Any, Any]) -> bool:
    return bool(table) and len(given) != row_count(next(iter(table.values())))


def _as_groups(column: Column) -> Column:
    """Numbers are labels, such as a store's number, when each recurs. Otherwise they are ranges."""
    if column.labels is None and column.unit is None:
        distinct, codes = np.unique(column.values, return_inverse=True)
        is_whole = (np.isnan(distinct) | (distinct == np.floor(distinct))).all()
        if len(distinct) <= 20 or (is_whole and len(distinct) <= len(codes) / 10):
            labels = [
                None if math.isnan(key) else int(key) if key.is_integer() else key
                for key in distinct.tolist()
            ]
            column = replace(column, values=codes, labels=labels)
    if len(column.labels or ()) > _MOST_GROUPS:
        raise InputError(
            "by",
            f"has {len(column.labels or ()):,} groups in {column.name!r}, and the limit is "
            f"{_MOST_GROUPS:,}. Merge some, or leave the column to the search of the features.",
        )
    return column


def _as_time(column: Column) -> Column:
    if column.labels is None:
        return column
    try:
        with warnings.catch_warnings():  # NumPy converts a time zone to UTC, and warns that it did
            warnings.simplefilter("ignore", UserWarning)
            moments = np.array(column.labels, dtype="datetime64[s]")
    except (TypeError, ValueError) as error:
        raise InputError(
            "time", f"must hold numbers, dates, or text such as 2024-03-31 ({error})."
        ) from None
    return dates(column.name, "time", moments[column.values])


def _to_four_digits(widths: Floats) -> Floats:
    """Equal widths differ in their last digits, which must not become bins."""
    with np.errstate(all="ignore"):
        unit = 10.0 ** (3 - np.floor(np.log10(widths)))
        rounded = np.round(widths * unit) / unit
    return np.where(np.isfinite(rounded), rounded, widths)


def _if_varied(role: str, values: Floats) -> list[Column]:
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    is_varied = high > low * (1.01 if role == "width" else 1)
    return [Column(role, role, values)] if is_varied else []


def _is_truth(column: Column, outcomes: Outcomes) -> bool:
    """Extreme truths are always under-covered, so slicing by the truth would mislead."""
    truth = outcomes.truth
    if not isinstance(truth, Groups):
        head = slice(0, 100)  # most columns differ at once
        return column.labels is None and all(
            np.array_equal(column.values[rows], truth[rows], equal_nan=True)
            for rows in (head, slice(None))
        )
    rows = np.flatnonzero(outcomes.known)[:1000]
    own = column.values[rows].tolist()
    own = own if column.labels is None else [column.labels[code] for code in own]
    return bool(own == [truth.labels[code] for code in truth.codes[rows]])
