"""Read what `coverset monitor` counts in a log."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from coverset._core.arrays import Floats, Ints, first_true
from coverset._core.errors import listed, warn
from coverset._core.ranks import USUAL_ALPHA
from coverset._diagnostics.audit.outcomes import read_outcomes
from coverset._diagnostics.monitors.coverage import LONG_RUN
from coverset._guarantees.guarantee import Guarantee
from coverset._tables.keys import Keys
from coverset._tasks.contract import Predictor
from coverset.cli.answers import LONG_RUN_COLUMN
from coverset.cli.audited import Audited, answered_again, doubt_target, leak_in
from coverset.cli.frames import as_at_fit
from coverset.cli.tables import Doubt, Table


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
    """Each row's value, and the level that they promise. `columns` learn its decimal mark."""
    promise, others = None, 0
    log = as_at_fit(log, saved._schema if saved else None)
    log = replace(log, percent_points="percent_points" in columns)
    own = log.find(columns.get("watch") or columns["target"])
    if "decimal" in columns:
        log.conventions = {**log.conventions, own: columns["decimal"]}
    named = {role: columns.get(role) for role in ("lower", "upper", "labels")}
    if "target" in columns:
        doubt_target(log, columns["target"], saved)
        if leak := leak_in(log, columns["target"], saved):
            warn(leak)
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
    if own and "decimal" not in columns and log.kind(own) == "number":
        with suppress(Doubt):  # labels may look like numbers
            columns |= {"decimal": mark} if (mark := log.mark_to_save(own)) else {}
    rows = np.flatnonzero(~np.isnan(values))
    if "time" in columns and len(rows):
        rows = rows[np.argsort(log.take(rows).times(columns["time"]), kind="stable")]
    return Log(values, rows, alpha or USUAL_ALPHA, promise, int(others))


def _covered(found: Audited, level: float | None) -> Floats:
    """1 for a hit, 0 for a miss, and NaN where the truth is not known yet."""
    if found.holds_sets:
        sets, truths = found.sets(level)
        if doubt := found.unlike_truths(sets, truths):  # no error, as a real collapse must alarm
            warn(str(doubt))
        pairs = zip(sets, truths, strict=True)
        return np.array(
            [np.nan if truth is None else truth in labels for labels, truth in pairs], float
        )
    y, (lower, upper) = found.table.numbers(found.target, blank_ok=True), found.bounds(level)
    is_half = (np.isnan(lower) & np.isfinite(upper)) | (np.isnan(upper) & np.isfinite(lower))
    if is_half.any():
        problem = "one bound is blank. Write inf for no bound, or leave both blank for no values."
        raise found.table.error(None, first_true(is_half), problem)
    return np.where(np.isnan(y), np.nan, (lower <= y) & (y <= upper))
