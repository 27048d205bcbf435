"""Read a column of a file in bulk. Polars takes the usual cells, and the parsers all others."""

from collections.abc import Callable

import polars as pl

from coverset._core.arrays import Floats
from coverset._tables.amounts import number_in
from coverset._tables.parsers import CLOCK, NUMBER_FORMS, as_days
from coverset._tables.readings import Convention, Kind, Parsed
from coverset._tables.spelling import BLANKS
from coverset._tables.years import Found, Years, find_years


def parsed(
    cells: pl.Series, kind: Kind, percent_points: bool = False, years: Years | None = None
) -> Parsed:
    """The distinct cells of a column of text, ready to be parsed."""
    return Parsed(_distinct(cells), kind, percent_points, years)


def years_in(cells: pl.Series) -> Found:
    """What a column of text says of its years. Without their times, few dates are distinct."""
    return find_years(_distinct(cells.str.replace(CLOCK.pattern, "")))


def _distinct(cells: pl.Series) -> list[str]:
    return cells.drop_nulls().unique(maintain_order=True).to_list()


def rewritten(cells: pl.Series, rewrite: Callable[[str], str]) -> pl.Series:
    """A column of text, with each distinct cell rewritten once."""
    return cells.replace({text: rewrite(text) for text in _distinct(cells)})


def without_units(cells: pl.Series) -> pl.Series:
    """The numbers of a column of amounts, as they are written."""
    return rewritten(cells, number_in)


def read_cells(
    cells: pl.Series,
    kind: Kind,
    convention: Convention,
    percent_points: bool,
    years: Years | None = None,
) -> Floats:
    """Each cell's number or days since 1970, as `Parsed.strictly` gives them."""

    def one_by_one(rest: pl.Series) -> pl.Series:
        distinct = parsed(rest, kind, percent_points, years)
        return rest.replace_strict(distinct.texts, distinct.strictly(convention))

    def by_form(rest: pl.Series) -> pl.Series:
        form, digits = NUMBER_FORMS[convention], rest
        for pattern, replacement in form.rewrites:
            digits = digits.str.replace_all(pattern.pattern, replacement)
        if not percent_points:
            digits = (digits + "e-2").zip_with(rest.str.contains("%", literal=True), digits)
        return digits.cast(pl.Float64, strict=False).set(
            ~rest.str.contains(form.whole.pattern), None
        )

    values = plain_values(cells.clear(len(cells)) if convention == "comma" else cells, kind)
    for read in (by_form, one_by_one) if kind == "number" else (one_by_one,):
        if values.null_count() > cells.null_count():
            rows = (values.is_null() & cells.is_not_null()).arg_true()
            values.scatter(rows, read(cells[rows]))
    return values.to_numpy()


def plain_values(cells: pl.Series, kind: Kind) -> pl.Series:
    """The values of cells that are written as programs write them. Others are null."""
    if kind == "number":
        return cells.cast(pl.Float64, strict=False)
    texts = cells.str.extract(r"^\d{4}-\d\d-\d\d[T ][\d:.]+$", 0).str.replace(
        "T", " ", literal=True
    )
    moments = texts.str.to_datetime("%F %T%.f", time_unit="us", strict=False)
    return pl.Series(as_days(moments.to_numpy()), nan_to_null=True)


def are_blank(texts: pl.Series) -> pl.Series:
    """Which cells are null, or one of the usual ways to say so."""
    return texts.str.strip_chars().str.to_lowercase().is_in(BLANKS).fill_null(True)


def iso_texts(moments: pl.Series) -> pl.Series:
    """Dates as text such as 2024-01-31, with the time in UTC unless it is midnight."""
    return moments.cast(pl.Datetime("us")).cast(pl.String).str.strip_suffix(" 00:00:00.000000")
