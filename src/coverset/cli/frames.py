"""Rebuild from a file's columns the frame that a saved estimator was fitted on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import polars as pl

from coverset._core.errors import InputError, warn
from coverset._core.labels import factorize, label_keys
from coverset._core.types import ArrayLike, Label
from coverset._tables.column_types import Kind
from coverset._tables.columns import Cells, cells_of
from coverset._tables.fitted_types import fitted_frame
from coverset._tables.inputs import Inputs
from coverset._tables.parsers import as_moments
from coverset._tables.readings import Convention
from coverset._tables.records import read_durations
from coverset._tables.spelling import read_labels
from coverset._tables.years import Years
from coverset.cli.amounts import find_amounts, with_amounts_as_fitted
from coverset.cli.cells import are_blank, iso_texts, read_cells
from coverset.cli.tables import Table

if TYPE_CHECKING:
    import pandas as pd


def describe_inputs(table: Table, X: pl.DataFrame, numbers: Iterable[str] = ()) -> Inputs:
    """What it takes to read later files as the features `X`, and other `numbers`, were read."""
    inputs = replace(Inputs.of(X), blanks=None, amounts=find_amounts(table, X))
    for name in (*X.select(pl.selectors.numeric()).columns, *numbers):
        if mark := table.mark_to_save(name):
            inputs.conventions[name] = mark
    return inputs


def as_at_fit(table: Table, inputs: Inputs | None) -> Table:
    """A table whose truths and features are read by the marks and dates that a model saved."""
    if inputs is None:
        return table
    return replace(
        table,
        conventions={table.find(str(name)): one for name, one in inputs.conventions.items()},
        years={table.find(str(name)): one for name, one in inputs.years.items()},
    )


def model_frame(table: Table, inputs: Inputs, *, is_builtin: bool = False) -> ArrayLike:
    """The frame that a saved estimator was fitted on, rebuilt from a file's columns.

    For the built-in model, pandas is spared unless it alone can hold the names or the categories.
    """
    pairs = list(zip(inputs.names or (), inputs.kinds or (), strict=False))
    conventions: dict[Label, Convention] = {str(name): "" for name, kind in pairs if kind == "date"}
    conventions |= {str(name): one for name, one in inputs.conventions.items()}
    years: dict[Label, Years] = {str(name): one for name, one in inputs.years.items()}
    table = replace(
        table, conventions=conventions, percent_points=inputs.percent_points, years=years
    )
    if inputs.names is None or inputs.kinds is None:
        if inputs.width is None:
            raise ValueError(
                "The model was fitted on a list or a series, and no table. Fit it on a frame."
            )
        if table.frame.width != inputs.width:
            raise table.error(
                None,
                None,
                f"it has {table.frame.width} columns, and the model was fitted on an array of "
                f"{inputs.width} with no names. Give just those, or fit the model on a frame.",
            )
        return table.matrix(table.frame.columns)
    pairs = [one for one in pairs if one[0] not in inputs.optional or table.find(str(one[0]))]
    if is_builtin or inputs.blanks is None:
        table = with_amounts_as_fitted(table, inputs)
    is_plain = not inputs.levels and all(isinstance(name, str) for name, _ in pairs)
    if inputs.blanks is None or (is_builtin and (is_plain or inputs.library != "pandas")):
        return pl.DataFrame([_if_read(table, name, kind, inputs) for name, kind in pairs])
    columns = {name: _plain(table, name, kind, inputs) for name, kind in pairs}
    with _naming_rows(table):
        return cast(ArrayLike, fitted_frame(columns, inputs, is_builtin=is_builtin))


@contextmanager
def _naming_rows(table: Table) -> Iterator[None]:
    """Reword an error that names its column itself, to name the file and its row."""
    try:
        yield
    except InputError as error:
        raise table.error(None, error.row, f"it {error.problem}") from error


def _plain(table: Table, label: Label, kind: Kind, inputs: Inputs) -> Cells:
    """A column as `fitted_frame` takes it."""
    name, subtype = str(label), inputs.subtypes.get(label)
    given = table.column(name)
    if known := inputs.levels.get(label):
        if inputs.level_types.get(label) in ("days", "times"):
            return cells_of(label_keys(table.typed(name, "date").to_numpy()))
        return table.labels(name, known).astype(object)
    if subtype == "integer" and (given.dtype == pl.String or given.dtype.is_integer()):
        whole = given.cast(pl.Int64, strict=False)  # a float would round a long id
        if whole.null_count() == given.null_count():
            return cells_of(whole.to_list()) if whole.has_nulls() else whole.to_numpy()
    if subtype == "objects" and (periods := _periods(table, name)) is not None:
        return cells_of(periods)
    if subtype in ("mixed", "objects") and given.dtype != pl.String:
        return cells_of(given.to_list())
    cells = _of_kind(table, label, kind, inputs)
    if subtype == "mixed":  # as a sheet holds them: a cell that spells a number is one
        texts, codes = factorize(name, cells)
        pairs = zip(texts, read_labels(texts, ()), strict=True)
        values = [one if isinstance(one, int | float) else text for text, one in pairs]
        return cells_of(values)[codes]
    if kind == "boolean":
        return cells.cast(pl.Float64).to_numpy()
    if kind == "date":
        if not cells.dtype.is_temporal() and cells.count():
            raise table.error(name, None, f"it holds {cells.dtype}, not dates.")
        is_exact = cells.dtype in (pl.Datetime, pl.Duration, pl.Time)
        return (cells if is_exact else cells.cast(pl.Datetime("us"))).to_numpy()
    return cells.to_numpy() if kind == "number" else cells.to_numpy().astype(object)


def _if_read(table: Table, label: Label, kind: Kind, inputs: Inputs) -> pl.Series:
    """`_of_kind`, but a column that no answer depends on stays text rather than stop a command."""
    try:
        return _of_kind(table, label, kind, inputs)
    except ValueError:
        if label not in inputs.optional:
            raise
        return table.typed(str(label), None)


def _of_kind(table: Table, label: Label, kind: Kind, inputs: Inputs) -> pl.Series:
    name, blanks = str(label), inputs.blanks
    if inputs.subtypes.get(label) == "duration" and table.column(name).dtype == pl.String:
        texts = table.column(name)
        with _naming_rows(table):
            return pl.Series(
                name, read_durations(name, texts.set(are_blank(texts), None).to_list())
            )
    had_counts = kind == "text" and inputs.counts_periods
    if (had_counts or kind == "number") and (periods := _periods(table, name)) is not None:
        from coverset.cli.periods import counts_of

        return counts_of(periods).cast(pl.String if had_counts else pl.Float64).alias(name)
    if kind == "number" or kind == "date":
        return table.typed(name, kind)
    if (periods := _periods(table, name)) is not None:  # it learnt their names, such as 2024Q1
        return pl.Series(name, periods.astype("string"))
    cells = table.typed(name, None)
    if kind == "text" and blanks is not None:  # the user's own model knows "WD " apart from "WD"
        cells = table.column(name).alias(name).cast(pl.String).replace(blanks, None)
        if inputs.gaps.get(label) == "empty" and table.source.layout is not None:
            cells = cells.fill_null("")
    if cells.dtype == pl.Boolean or (cells.dtype != pl.String and kind != "boolean"):
        return cells
    if kind == "text":
        return _respelled_dates(table, cells) if name in table.conventions else cells
    if kind == "category":
        return cells.cast(pl.Categorical)
    labels = table.labels(name, [False, True]).tolist()
    if stray := [row for row, label in enumerate(labels) if label not in (False, True, None)]:
        raise table.error(name, stray[0], f"{cells[stray[0]]!r} is neither true nor false.")
    return pl.Series(name, labels, pl.Boolean)


def _periods(table: Table, name: str) -> "pd.PeriodIndex | None":
    """A column as pandas' periods, if the file holds it so."""
    cells, columnar = table.column(name), table.source.columnar
    if columnar is None or cells.name not in columnar.periods:
        return None
    from coverset.cli.periods import as_periods

    return as_periods(cells, columnar.periods[cells.name])


def _respelled_dates(table: Table, cells: pl.Series) -> pl.Series:
    """Dates in another order than at fit, as ISO text. A batch alone might not show the order."""
    if (order := table.convention(cells.name, "date")) == table.conventions[cells.name]:
        return cells
    days = read_cells(cells, "date", order, False, years := table.years.get(cells.name))
    if years and (doubt := years.near_the_turn(cells, days)):
        warn(str(table.error(cells.name, None, doubt)))
    return iso_texts(pl.Series(cells.name, as_moments(days))).fill_null(cells)
