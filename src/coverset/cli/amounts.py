"""Respell amounts such as 1.250 kg for the built-in model, which knows nothing of files."""

from dataclasses import replace
from functools import partial

import polars as pl

from coverset._core.errors import warn
from coverset._core.types import Label
from coverset._tables.amounts import decimal_mark, with_mark
from coverset._tables.columns import Texts, cells_of
from coverset._tables.inputs import Inputs
from coverset._tables.readings import Convention
from coverset.cli.cells import rewritten
from coverset.cli.tables import Doubt, Table


def find_amounts(table: Table, X: pl.DataFrame) -> dict[Label, Convention]:
    """`Inputs.amounts` for the features `X` of a file. A column that defies --decimal is labels."""
    found: dict[Label, Convention] = {}
    for name in X.select(pl.col(pl.String)).columns:
        texts = Texts.of(name, cells_of(table.typed(name, None).unique(maintain_order=True)))
        if (own := decimal_mark(texts)) is not None:
            mark = own and _mark(table, name, "")
            if not mark or table.source.decimal in (None, mark):
                found[name] = mark
    return found


def with_plain_amounts(table: Table, X: pl.DataFrame) -> pl.DataFrame:
    """The features of a file, with a decimal point and no thousands mark in their amounts."""
    marks = find_amounts(table, X).items()
    return X.with_columns(_respelled(X[str(name)], mark, "point") for name, mark in marks if mark)


def with_amounts_as_fitted(table: Table, inputs: Inputs) -> Table:
    """A later file, with its amounts spelled as the model knows them."""
    columns = []
    for label, saved in inputs.amounts.items():
        if label not in inputs.optional and (cells := table.column(str(label))).dtype == pl.String:
            mark = _mark(table, str(label), saved)
            if inputs.blanks is None:  # from `coverset fit`, which made them plain
                columns.append(_respelled(cells, mark, "point"))
            elif mark != saved:
                columns.append(_respelled(cells, mark, saved))
    return replace(table, frame=table.frame.with_columns(columns))


def _mark(table: Table, name: str, saved: Convention) -> Convention:
    """A column's decimal mark. A doubt only warns, as the cells also serve as categories."""
    try:
        marked = replace(table, conventions={name: saved} if saved else {})
        return marked.convention(name, "number", has_units=True)
    except Doubt as doubt:
        mark = saved or table.source.usual_mark
        warn(f"{doubt} Here it is read with a decimal {mark}.")
        return mark


def _respelled(cells: pl.Series, old: Convention, new: Convention) -> pl.Series:
    return rewritten(cells, partial(with_mark, old=old, new=new))
