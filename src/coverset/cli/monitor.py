"""`coverset monitor`: read a growing log, and raise an alarm when coverage or the data change."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import coverset as cs
from coverset.cli import options as opt
from coverset.cli.monitor_state import findings, load_state, require_same
from coverset.cli.output import note, require_apart, show

if TYPE_CHECKING:
    from coverset._core.types import ArrayLike
    from coverset._guarantees.guarantee import Guarantee
    from coverset.cli.monitor_state import Watcher

_PICTURES = (".png", ".svg", ".pdf")


def monitor(
    table: opt.TableFile,
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="COLUMN", help="The true values; blank until known."),
    ] = None,
    watch: Annotated[
        str | None, opt.column("Numbers to watch for any change, with no need of truths.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE.cset", help="Keep the evidence here between runs.")
    ] = None,
    alpha: Annotated[
        float | None,
        Option(help="The miss rate to watch. The default is the log's own."),
    ] = None,
    false_alarm: Annotated[
        float | None, Option(help="The chance of ever raising a false alarm. The default is 0.05.")
    ] = None,
    calibration: Annotated[
        str | None,
        Option(
            metavar="FILE|ROWS",
            help="The saved file behind the log, or its number of calibration rows.",
        ),
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="TABLE", help="With --watch: rows from before the log.")
    ] = None,
    lower: Annotated[str | None, opt.column("The lower bounds, if not named lower.")] = None,
    upper: Annotated[str | None, opt.column("The upper bounds, if not named upper.")] = None,
    labels: Annotated[str | None, opt.column("The label sets, if not named labels.")] = None,
    row_id: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="Row ids. Without them, its cells identify a row."),
    ] = None,
    time: Annotated[str | None, opt.column("Count new rows in this order, not the file's.")] = None,
    entity: Annotated[
        str | None, opt.column("Whose each row is, or none. The default is the model's key.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the evidence over time, as .png, .svg or .pdf.")
    ] = None,
    decimal: opt.Decimal = None,
    as_json: opt.AsJson = False,
) -> None:
    """Watch a log, and exit with status 1 once coverage has fallen. Run it as often as you like.

    `coverset monitor log.csv --target price --calibration price.cset --state watch.cset`

    Before truths arrive: `coverset monitor log.csv --watch prediction --reference cal.csv`

    Later runs need only the log and --state. No row is counted twice.
    """
    from coverset._diagnostics.monitors.coverage import LONG_RUN
    from coverset._guarantees.combinations import given
    from coverset.cli.answers import target_of
    from coverset.cli.audited import promise_of, read_calibration
    from coverset.cli.log_entities import choose_entities, doubt_of, entities_in
    from coverset.cli.log_rows import ids_from_cells, named_ids
    from coverset.cli.logs import read_log
    from coverset.cli.tables import read_table

    require_apart(state, table, reference)
    require_apart(plot, table, reference, state)
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise cs.InputError("plot", f"must end in one of {', '.join(_PICTURES)}.")
    named = {"target": target, "watch": watch, "lower": lower, "upper": upper, "labels": labels}
    named |= {"id": row_id, "time": time, "entity": entity}
    kept = load_state(state, named)
    columns: dict[str, object] = (
        kept.columns if kept else {role: name for role, name in named.items() if name}
    )
    if calibration is None and "calibration" in columns:
        calibration = str(columns["calibration"])
        if not Path(calibration).exists():
            raise cs.InputError("calibration", f"is needed again, as {calibration} is gone.")
    calibration_rows, saved = read_calibration(
        calibration,
        has_bounds="lower" in columns or "upper" in columns,
        has_labels="labels" in columns,
    )
    if saved is not None and not {"target", "watch"} & {*columns}:
        columns["target"] = target_of(saved)
    if ("target" in columns) == ("watch" in columns):
        raise cs.InputError("target", "watches coverage, and --watch watches a column. Give one.")
    stray = given(reference=reference)
    if "watch" in columns:
        stray = given(alpha=alpha, calibration=calibration, lower=lower, upper=upper, labels=labels)
        stray += given(entity=entity)
    if stray:
        raise cs.InputError(
            stray[0], f"does not go with --{'watch' if 'watch' in columns else 'target'}."
        )

    names = [str(columns[role]) for role in named if role in columns]
    log = read_table(table, expects=names, decimal=decimal)
    values, rows, level, promise, others = read_log(
        log, columns, alpha or getattr(kept, "alpha", None), saved
    )
    if promise and calibration:  # only that file can judge these answers, in later runs too
        columns["calibration"] = str(Path(calibration).resolve())
    risk = getattr(kept, "false_alarm", 0.05) if false_alarm is None else false_alarm
    watcher: Watcher
    if "watch" in columns:
        earlier: ArrayLike = ()
        if reference is not None and kept is None:
            earlier = read_table(reference, expects=names, decimal=decimal).numbers(
                str(columns["watch"])
            )
        watcher = cs.ExchangeabilityMonitor(earlier, false_alarm=risk)
    else:
        if saved is not None and promise is None:
            promise = promise_of(saved, level)
        elif kept and saved and saved._schema:  # a model's promise follows the cases in the log
            promise = None
        if promise is not None and promise.kind == "long-run":
            raise ValueError(
                f"{calibration} has been updated, so its promise {LONG_RUN} Give a column of its "
                "errors as --watch instead or, for answers from before that, --calibration "
                "with the number of rows that `coverset fit` printed."
            )
        kind, key = choose_entities(saved, log, columns, may_search=kept is None)
        watcher = _coverage_monitor(kind, kept, level, risk, calibration_rows, promise)
        if isinstance(watcher, cs.EntityMonitor):
            watcher._key = key
    watcher = watcher if kept is None else require_same(kept, watcher, state)

    watcher.columns, before = columns, watcher.steps
    ids = None
    if "id" in columns:
        ids = named_ids(log, watcher)[rows]
    elif state is not None:
        ids = ids_from_cells(log, watcher, rows)[rows]
    if isinstance(watcher, cs.EntityMonitor):
        entities, known = entities_in(log, rows, columns, watcher._key)
        watcher.update(values[rows], entities=entities, known=known, ids=ids)
    else:
        watcher.update(values[rows], ids=ids)
    if state is not None:
        watcher.save(state)
    if plot is not None:
        _draw(watcher, plot)
    facts = {"new_rows": watcher.steps - before, "waiting_rows": len(log) - len(rows) - others}
    facts |= {"rows_outside_the_promise": others} if others else {}
    facts["skipped_as_counted"] = len(rows) - facts["new_rows"]
    show({"alarm": watcher.alarm, **facts, **findings(watcher, as_json=as_json)}, as_json)
    if isinstance(watcher, cs.CoverageMonitor) and (doubt := doubt_of(watcher, saved, log, level)):
        note(f"note: {doubt}")
    if watcher.alarm:
        raise Exit(1)


def _coverage_monitor(
    kind: "type[cs.CoverageMonitor]",
    kept: "Watcher | None",
    alpha: float,
    false_alarm: float,
    rows: float | None,
    promise: "Guarantee | None",
) -> "cs.CoverageMonitor":
    if promise is not None:
        # Only the rows are taken. CV+ proves less than the level asked for, but aims at it.
        aim = replace(promise, coverage=1 - alpha)
        if aim.measure == "precision" and aim.delta is None:  # only the few that it would flag
            aim = replace(aim, n=None)
        return kind.of(aim, false_alarm=false_alarm)
    if rows is None and isinstance(kept, cs.CoverageMonitor):
        rows = kept.calibration_rows
    elif rows is None:
        note(
            "note: without --calibration a small calibration set is assumed, which slows the alarm."
        )
    return kind(alpha=alpha, false_alarm=false_alarm, calibration_rows=rows)


def _draw(watcher: "Watcher", path: Path) -> None:
    from matplotlib.figure import Figure

    from coverset._core.files import atomic_path
    from coverset.plots.evidence import evidence

    figure = Figure(figsize=(7, 4), layout="constrained")
    evidence(watcher, figure.add_subplot())
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=150)
