"""What an audit adds for forecasts: their tables, horizons and series, and the MSIS."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from coverset._core.arrays import distinct
from coverset._core.errors import InputError, listed
from coverset._diagnostics.audit.columns import Column
from coverset._diagnostics.audit.outcomes import UNSTATED, Outcomes, as_intervals
from coverset._diagnostics.audit.significance import Standard
from coverset._diagnostics.metrics import interval_scores
from coverset._results.forecasts import ForecastIntervals
from coverset._tables.long import BOUND, Layout, LongTable
from coverset._tables.panels import Forecasts, History
from coverset._tables.rows import column_names, shared_index
from coverset._tables.seasons import read_season

LONG_OPTIONS = ("history", "season", "model", "series", "cutoff", "target")
"""The inputs of `audit` that describe a long table."""

Level = TypeVar("Level")

_MOST_HORIZONS = 24  # more are shown in ranges


def is_long_table(table: object, inputs: Mapping[str, object]) -> bool:
    """Whether `table` holds intervals around forecasts from cutoffs."""
    if (names := column_names(table)) is None:
        return False
    is_named = any(BOUND.fullmatch(str(name)) for name in names) and "lower" not in names
    return (
        is_named
        or bool(inputs.keys() & set(LONG_OPTIONS))
        or set(Layout().names[:-1]) <= set(names)
    )


def read_long_table(
    frame: object, time: str, inputs: Mapping[str, object]
) -> ForecastIntervals | dict[float, ForecastIntervals]:
    """The intervals in the columns `lower` and `upper`, or else a model's at each level."""
    usual = {"series": "unique_id", "cutoff": "cutoff", "target": "y"}
    layout = Layout.of(time=time, **{k: inputs.get(k, v) for k, v in usual.items()})  # type: ignore[arg-type]
    layout = layout.fitted_to(column_names(frame) or ())
    table, model = LongTable("result", frame, layout), inputs.get("model")
    if model is None and {"lower", "upper"} <= set(table.names):
        levels = {None: ["lower", "upper"]}
        return intervals_in(table, levels, "prediction", inputs)[None]
    model = chosen_model(table, model)
    return intervals_in(table, table.levels_of(model), model, inputs)


def chosen_model(table: LongTable, model: object) -> str:
    """The one model whose bounds a table has, or the one asked for among several."""
    models = list(dict.fromkeys(name for name, _ in table.bounds()))
    if not models:
        problem = (
            f"has no bounds such as 'ETS-lo-95' and 'ETS-hi-95': it has {listed(table.names)}."
        )
        raise InputError(table.argument, problem)
    if model in models or (model is None and len(models) == 1):
        return str(model or models[0])
    raise InputError("model", f"must name one of the models with bounds: {listed(models, 12)}.")


def intervals_in(
    table: LongTable, levels: Mapping[Level, list[str]], pred: str, inputs: Mapping[str, object]
) -> dict[Level, ForecastIntervals]:
    """The intervals in each level's pair of columns. Without a history, cutoffs give horizons."""
    given = inputs.get("history")
    history = History.unknown(table) if given is None else History.read(given, table.layout)
    rows, found = Forecasts.read(table, history), {}
    season = read_season(inputs.get("season"), history)
    for level, pair in levels.items():
        plain = as_intervals(*map(table.column, pair))
        found[level] = ForecastIntervals(
            plain.lower,
            plain.upper,
            UNSTATED,
            table.numbers(pred, gapped=True) if pred in table.names else None,
            shared_index(result=table.frame),
            _places=np.argsort(rows.rows),
            _forecasts=rows,
            _keys=table.keys(),
            _season=season,
        )
    return found


def for_forecasts(
    result: ForecastIntervals, outcomes: Outcomes, standard: Standard
) -> tuple[Standard, list[Column]]:
    """The standard for rows that miss together, and the columns of horizons and series.

    It also gives `outcomes` each row's interval score over its series' mean absolute seasonal
    difference up to the cutoff. Their mean is the MSIS (Makridakis et al. 2020).
    """
    places, known = result._places[outcomes.known], outcomes.known
    rows = result._forecasts.take(np.sort(places))
    window, windows = result._placed.windows, result._forecasts.windows
    series = len(distinct(rows.windows.series))
    outcomes.repeats = rows.overlap
    outcomes.copies = min(rows.overlap * len(rows) / len(rows.windows.series), len(rows) / series)
    outcomes.notes.append(
        f"The rows are of {series:,} series in {len(rows.windows.series):,} windows. A window's "
        f"errors go together, so every {outcomes.copies:.3g} rows count as one, and "
        "no slice is searched for. No series has a promise of its own, so none is flagged."
    )
    if not len(rows.history.values):
        outcomes.notes.append("The MSIS needs the history of the series.")
    elif standard.has_level and isinstance(outcomes.truth, np.ndarray):
        scales = rows.history.naive_errors(windows.starts, windows.ends, result._season)[window]
        outcomes.costs = interval_scores(result, outcomes.truth, 1 - standard.coverage) / scales
        length = f"{result._season:,} step{'s' * (result._season > 1)}"
        outcomes.notes.append(f"The MSIS is scaled by the changes over a season of {length}.")
        if count := np.count_nonzero(np.isnan(scales[known])):
            note = f"The MSIS leaves out {count:,} rows whose history has no seasonal change."
            outcomes.notes.append(note)
    steps, codes = np.unique(result.horizon[known], return_inverse=True)
    horizons = Column("horizon", "horizon", codes, steps.tolist())
    if len(steps) > _MOST_HORIZONS:
        horizons = Column("horizon", "horizon", steps[codes].astype(np.float64))
    present, codes = np.unique(windows.series[window[known]], return_inverse=True)
    by_series = Column("series", "series", codes, [rows.labels[k] for k in present.tolist()])
    columns = [by_series] if result._is_joint else [horizons, by_series]
    return replace(standard, copies=outcomes.copies), columns
