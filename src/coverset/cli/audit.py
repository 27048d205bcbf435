"""`coverset audit`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from coverset.cli import options as opt
from coverset.cli.options import Decimal, Delta, Seed, TableFile, column
from coverset.cli.output import note, require_apart, say

if TYPE_CHECKING:
    from coverset._core.arrays import Bools
    from coverset._diagnostics.audit.records import Tally
    from coverset._tasks.contract import Predictor
    from coverset.cli.tables import Table

_COLUMNS = Option(metavar="COLUMN", help="Groups to tabulate. Repeat it for several columns.")
_OTHER_ANSWERS = (
    "The file of --calibration gives other answers than the table holds, and the table of levels "
    "is that file's. Unless it was updated since, or `predict` had other options, it is not the "
    "file that made them."
)


def audit(
    table: TableFile,
    target: Annotated[
        str | None,
        Option(
            "--target",
            "-t",
            metavar="COLUMN",
            help="The true values, unless a saved file names them.",
        ),
    ] = None,
    by: Annotated[list[str] | None, _COLUMNS] = None,
    time: Annotated[str | None, column("Dates, or numbers that order the rows.")] = None,
    entity: Annotated[
        str, column("Audit one row of each, such as of each patient; or none.")
    ] = "auto",
    alpha: Annotated[
        float | None, Option(help="The miss rate that was promised, if the table does not say it.")
    ] = None,
    delta: Delta = None,
    calibration: Annotated[
        str | None,
        Option(metavar="ROWS|FILE.cset", help="How many rows calibrated it, or the saved file."),
    ] = None,
    lower: Annotated[str | None, column("The lower bounds, if not named lower.")] = None,
    upper: Annotated[str | None, column("The upper bounds, if not named upper.")] = None,
    labels: Annotated[str | None, column("The label sets, if not named labels.")] = None,
    pred: Annotated[str | None, column("The point predictions, if not named prediction.")] = None,
    features: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Search only these columns. By default, all the others."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Do not search these, such as one made from the truth."),
    ] = None,
    history: opt.History = None,
    model: opt.Model = None,
    season: opt.Season = None,
    series: opt.Series = None,
    cutoff: opt.Cutoff = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as a page.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    fail_under: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Exit with status 1 if all rows, or a failing slice, are covered less than "
            "this, such as 0.85.",
        ),
    ] = None,
    seed: Seed = 0,
    decimal: Decimal = None,
) -> None:
    """Measure coverage and find where it fails, for intervals or sets from any library.

    With a saved file as --calibration, it audits any of coverset's answers, such as flags.
    """
    from coverset._core.errors import InputError, muted, warn
    from coverset._diagnostics.audit.examine import counted_together
    from coverset._diagnostics.audit.inputs import measure
    from coverset._diagnostics.audit.outcomes import Claimed
    from coverset._diagnostics.planning import read_share
    from coverset._report.report import Report
    from coverset.cli.answers import saved_columns, target_of
    from coverset.cli.audited import (
        Audited,
        answered_again,
        cells_of,
        doubt_target,
        leak_in,
        promise_of,
        read_calibration,
    )
    from coverset.cli.frames import as_at_fit
    from coverset.cli.long import actuals, fitted_to, layout_of, open_beside, read_long
    from coverset.cli.tables import read_table

    if fail_under is not None:
        read_share("fail_under", fail_under, "0.85")
    require_apart(html, table, history, Path(calibration) if calibration else None)
    rows, saved = read_calibration(
        calibration, has_bounds=bool(lower or upper), has_labels=bool(labels)
    )
    target = target or target_of(saved)
    layout = layout_of(saved, series, time, cutoff, target)
    expected = [target, lower, upper, labels]
    past = read_long(history, layout, decimal) if history else None
    source = read_table(open_beside(past, table, expected, layout, decimal))
    source = as_at_fit(source, saved._schema if saved else None)
    if saved is not None and "pred" in saved.columns:
        pred = pred or source.find(saved_columns(saved, "pred")[0])
    layout = fitted_to(layout, source)
    if past and not source.find(target):
        source.frame = source.frame.with_columns(actuals(source, past, layout))
    named = {"lower": lower, "upper": upper, "labels": labels, "pred": pred}
    found = Audited.find(source, target, saved, model=model, **named)
    doubt_target(source, target, saved)
    forecasts = found and found.as_forecasts(layout, saved, past, season)
    if not forecasts and (
        stray := opt.settings(history=history, season=season, series=series, cutoff=cutoff)
    ):
        problem = f"needs intervals with the column {layout.time!r}, and a history or cutoffs"
        raise InputError(
            next(iter(stray)), f"{problem}. Name columns with --series, --time and --cutoff."
        )
    inputs: dict[str, object] = {}
    result: object
    if found is None:
        assert saved is not None
        result, y, unsearched = answered_again(source, target, saved, alpha, delta)
        alpha = alpha if result.guarantee.alpha is None else None
    else:
        results: dict[float | None, object] = {}
        cells = None if saved is None else cells_of(saved, source)
        for level in found.levels:
            results[level], y = found.read(level)
            results[level] = forecasts[level] if forecasts else results[level]
            if saved is not None and (level or alpha):
                results[level] = Claimed(
                    results[level], promise_of(saved, level or alpha, source), cells
                )
            elif not forecasts and (stated := found.stated_promise(level)):
                results[level] = Claimed(results[level], stated, None)
        result, unsearched = results.get(None, results), found.result_columns()
        rows = rows or (promise_of(saved, None, source).n if saved else None)
        if found.pred and not found.holds_sets:
            inputs["pred"] = source.numbers(found.pred, blank_ok=True)
    timed = source.expand([time] if time else None)
    key = entity if entity.lower() not in ("auto", "none") or source.find(entity) else None
    unsearched |= {*timed, *source.expand([key] if key else None)}
    unsearched |= set(source.frame.columns) if forecasts else set()  # their rows miss together
    others = [
        name
        for name in source.named_columns
        if name not in unsearched and not source.column(name).dtype.is_nested()
    ]
    ignored = source.expand(ignore)
    searched = source.expand(features) or [name for name in others if name not in ignored]
    is_auto = key is None and entity.lower() == "auto"
    with muted():  # they are read only in case one names the entities
        beside = {n.strip(): source.values(n) for n in others if is_auto and n not in searched}
    coded = _categories(source, saved)
    is_model = saved._schema is not None if saved else bool(source.find("prediction"))
    with source.naming(
        y=target, time=time, entities=key, **(next(iter(found.levels.values())) if found else {})
    ):
        measured = measure(
            result,
            y,
            X={n.strip(): _codes(source, n) if n in coded else source.values(n) for n in searched},
            by={
                n.strip(): (_codes if n in coded else _groups)(source, n) for n in source.expand(by)
            },
            time={n.strip(): source.moments(n) for n in timed} or None,
            alpha=alpha,
            n_calibration=rows,
            random_state=seed,
            inputs=inputs,
            entities=source.labels(key) if key else "auto" if is_auto else None,
            unsearched=beside,
            origin="effect" if saved and saved._judged_with else "fit" if is_model else "calibrate",
        )
    report = Report(**vars(measured))
    if leak := leak_in(source, target, saved):
        warn(leak)
        report.notes.insert(0, leak)
    if saved is not None and not (report.levels or saved._layout):
        pred = found.pred if found else None
        levels = _other_levels(source, report._counted, saved, target, pred, report.notes)
        report.levels.update(counted_together(levels, report._copies, report.overall.n))
        level = (next(iter(found.levels)) or alpha) if levels and found else None
        if found and level and not found.is_given_by(saved, level):
            report.notes.append(_OTHER_ANSWERS)
    if html is not None:
        report.to_html(html, title=f"Coverage audit of {source.find(target) or target}")
    say(report.to_json().rstrip() if as_json else str(report))
    if html is not None:
        note(f"Wrote {html}.")
    if fail_under is not None and (shortfalls := report.shortfalls(fail_under)):
        note(f"Under {100 * fail_under:g}%: {'; '.join(shortfalls[:12])}.")
        raise typer.Exit(1)


def _categories(table: "Table", saved: "Predictor | None") -> set[str | None]:
    """The columns that a model was told to read as categories, however like numbers they look."""
    if saved is None or (schema := saved._schema) is None:
        return set()
    pairs = zip(schema.names or (), schema.kinds or (), strict=False)
    return {table.find(str(name)) for name, kind in pairs if kind == "category"}


def _codes(table: "Table", name: str) -> object:
    import polars as pl

    return table.categories(name).cast(pl.String).cast(pl.Categorical)


def _groups(table: "Table", name: str) -> object:
    """A column to tabulate by. A word among numbers is a group of its own, as a quarter is."""
    from coverset._tables.parsers import QUARTER

    with suppress(ValueError):
        kind = table.kind(name)
        if kind and not table.column(name).cast(str).str.contains(QUARTER.pattern).any():
            return table.typed(name, kind, tolerated=None)
    return table.categories(name)


def _other_levels(
    table: "Table",
    counted: "Bools",
    saved: "Predictor",
    target: str,
    pred: str | None,
    notes: list[str],
) -> dict[float, "Tally"]:
    """Coverage at other levels, from predicting some of the table's rows again."""
    from coverset._core.errors import muted
    from coverset._diagnostics.audit.levels import LEVELS, level_curve, repeated_rows
    from coverset._results.result import CLASS_RATE
    from coverset.cli.answers import Question
    from coverset.cli.audited import stated_settings
    from coverset.cli.inputs import read_input

    rows = table.take(places := repeated_rows(counted, saved))
    stated = stated_settings(rows, saved).items()
    asked = {name: value for name, value in stated if not name.startswith((CLASS_RATE, "delta"))}
    request = saved._request(None, None, **asked)._replace(alphas=LEVELS)
    question = Question.of(saved, request, judged=True)
    if pred and question.kinds.get("pred") == "numbers":
        question.columns["pred"] = [pred]
    try:
        with muted():
            results = question.ask(rows)
        kind, known = results[0]._target, saved._known_labels("y")
        y = read_input(rows, "target", kind, rows.expand([target]), known, blank_ok=True)
        return level_curve(results, y, counted[places])
    except ValueError as error:
        notes.append(f"Other levels are not shown, as predicting again failed: {error}")
        return {}
