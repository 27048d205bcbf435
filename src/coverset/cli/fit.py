"""`coverset fit`: train the built-in model on a raw table, and calibrate it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from typer import Option

import coverset as cs
from coverset.cli import options as opt
from coverset.cli.output import note, progress_bar, require_apart, rounded, show

if TYPE_CHECKING:
    import polars as pl

    from coverset._core.types import ArrayLike
    from coverset._schemes.cases import Check
    from coverset.cli.tables import Table

Task: TypeAlias = Literal["regression", "classification"]
Names: TypeAlias = list[str] | None
_FEWEST_ROWS = 20
_MOST_NUMBERED_CLASSES = 10
_MOST_SHOWN = 12  # classes, the least covered first
_CASES = {"like": "rows_like_these", "new entity": "new_entities", "later": "later_dates"}
_LATER_FALLS_SHORT = (
    "Later dates fell short: the latest rows strayed further than earlier backtests foretold, and "
    "rows to come may too. `predict` also spans the answer for like rows, which this check leaves "
    "out. As truths arrive, give them to `coverset update`, or fit again."
)


def fit(
    table: opt.TableFile,
    target: Annotated[
        str, Option("--target", "-t", metavar="COLUMN", help="The true values; a,b for several.")
    ],
    output: opt.SaveTo,
    task: Annotated[
        Task | None,
        Option(help="Intervals or label sets. The default is worked out from the target."),
    ] = None,
    effort: Annotated[
        Literal["fast", "balanced", "best"], Option(help="More time buys narrower results.")
    ] = "balanced",
    keep_rows: Annotated[
        bool,
        Option("--keep-rows", help="Let the file hold the rows, for slightly narrower results."),
    ] = False,
    drop: opt.Drop = None,
    text: opt.Text = None,
    skip_blank_targets: opt.SkipBlankTargets = False,
    cv: Annotated[
        int | None, Option(min=2, help="Use every row, through this many folds of CV+.")
    ] = None,
    jobs: Annotated[int | None, Option(help="With --cv: how many folds train at once.")] = None,
    time: Annotated[
        str,
        Option(
            metavar="COLUMN", help="When each row happened: a date, a number, year,month; or none."
        ),
    ] = "auto",
    entity: Annotated[
        str, Option(metavar="COLUMN", help="Whose each row is, such as a patient's id; or none.")
    ] = "auto",
    decay: opt.Decay = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Groups: coverage holds within each one.")
    ] = None,
    features: opt.Features = None,
    shift_to: opt.ShiftTo = None,
    label_shift: opt.LabelShift = False,
    side: opt.Side = "both",
    least: opt.Least = None,
    most: opt.Most = None,
    each: opt.Each = False,
    score: opt.Score = None,
    order: opt.Order = None,
    per_class: opt.PerClass = False,
    clustered: opt.Clustered = False,
    alpha: Annotated[float, Option(help="The miss rate to check. The file serves any.")] = 0.1,
    seed: opt.Seed = 0,
    decimal: opt.Decimal = None,
    as_json: opt.AsJson = False,
) -> None:
    """Train a model on a raw table, calibrate it, and check it on rows held out.

    `coverset fit sales.csv --target price -o price.cset`

    Every other column is a feature: numbers, text, dates and blanks need no preparation. It finds a
    time and repeated entities by itself, and calibrates later rows and new entities apart.
    """
    import numpy as np

    from coverset._core.checks import as_matrix
    from coverset._core.labels import factorize
    from coverset._core.ranks import read_level
    from coverset._estimators.base import FitOptions
    from coverset._guarantees.combinations import given
    from coverset._tables.spelling import USUAL_LABELS
    from coverset.cli.frames import describe_inputs, model_frame
    from coverset.cli.inputs import set_score
    from coverset.cli.tables import read_table
    from coverset.cli.truths import with_truths

    read_level(alpha)
    require_apart(output, table, shift_to)
    if label_shift and shift_to is None:
        raise cs.InputError("label_shift", "needs --shift-to.")
    rows = read_table(table, expects=[target], decimal=decimal)
    targets = rows.expand([target])
    is_numeric = task == "regression" if task else rows.kind(targets[0]) == "number"
    task, reason = (task, "as --task says") if task else _guess_task(rows, *targets)
    if (order or score == "ordinal") and "--task" not in reason:
        task, reason = "classification", "as the labels have an order"
    known = USUAL_LABELS if skip_blank_targets and targets[0] not in rows.expand(text) else None
    rows = with_truths(
        rows, targets, "numbers" if is_numeric else "labels", known, skip=skip_blank_targets
    )
    if len(rows) < _FEWEST_ROWS:
        raise rows.error(None, None, f"{len(rows)} rows are too few. Give at least {_FEWEST_ROWS}.")
    dropped, in_order = rows.expand(drop), False
    when, whose = _named(rows, time), _named(rows, entity)
    if isinstance(when, list) and len(when) == 1 and rows.kind(when[0]):
        rows = rows.take(np.argsort(rows.times(when[0]), kind="stable"))
        # A time or a key that is no feature is not in the rows to come, which are then all new.
        when = None if (in_order := when[0] in dropped) else when
    options: FitOptions = {}
    if isinstance(whose, list) and whose[0] in dropped:
        options["groups"], whose = rows.keys(whose), "auto"
    if each and len(targets) == 1:
        raise cs.InputError("each", "needs several targets, as in --target a,b.")
    for_intervals = given(side=side != "both", min=least, max=most)
    for_sets = given(score=score, per_class=per_class, clustered=clustered, label_shift=label_shift)
    for_sets += given(order=order)
    if stray := for_sets if task == "regression" else for_intervals:
        raise cs.InputError(stray[0], f"does not apply to {task} ({reason}).")
    X, y = read_features(rows, targets, drop, text), _truths(rows, targets, task, text)
    if whose == "auto" and not options and (key := _dropped_key(rows, X, targets, dropped, y)):
        options["groups"] = rows.keys([key])
        note(
            f"The dropped column {key!r} names repeated entities, so every row to come counts as "
            "a new one's. If not, give --entity none."
        )
    if shift_to is not None:
        options["X_target"] = model_frame(
            read_table(shift_to, expects=X.columns, decimal=decimal),
            describe_inputs(rows, X),
        )
    note(f"Task: {task}, {reason}. The table has {len(rows):,} rows and {X.width:,} features.")

    model: cs.ConformalRegressor | cs.ConformalClassifier
    if task == "regression":
        model = cs.ConformalRegressor(side=side, clip=opt.known_range(least, most), joint=not each)
    else:
        model = cs.ConformalClassifier(
            nonconformity=set_score(score, order, factorize("y", y)[0]) or "auto",
            per_class="clustered" if clustered else per_class,
            shift="label" if label_shift else "covariate",
        )
    groups, along = _among(X, rows, "by", by), _among(X, rows, "features", features)
    if along:
        with rows.naming(features=along):
            as_matrix("features", rows.matrix(along))
    model.set_params(effort=effort, cv=cv, n_jobs=jobs, ordered=in_order, decay=decay)
    for name, choice in (("time", when), ("entity", whose)):
        model.set_params(
            **{name: _among(X, rows, name, choice) if isinstance(choice, list) else choice}
        )
    model.set_params(condition_on=along, keep_rows=keep_rows, random_state=seed)
    model.set_params(group_by=groups[0] if groups and len(groups) == 1 else groups)
    with (
        rows.naming(y=targets if targets[1:] else targets[0], groups=entity),
        progress_bar() as report,
    ):
        checks = model.set_params(verbose=report)._fit_checked(X, y, alpha, options)
    model.set_params(verbose=False)
    model._fitted.targets = [name.strip() for name in targets]
    schema = describe_inputs(rows, X, targets if task == "regression" else ())
    model._fitted.schema = replace(schema, levels=model._fitted.schema.levels)
    model.save(output)
    first = next(iter(checks.values()))
    trained = model.estimator_
    while isinstance(trained, list):  # of outputs or folds, which all read the columns alike
        trained = trained[0]
    facts = {
        "saved": str(output),
        "task": task,
        **trained.encoder_.readings(),
        "structure": str(model.structure_),
        "held_out_rows": first.rows,
        "target_coverage": 1 - alpha,
    }
    cases = {_CASES[case]: _figures(check) for case, check in checks.items()}
    if as_json or list(checks) == ["like"]:
        facts |= _figures(first)
    if as_json or list(checks) != ["like"]:
        facts |= (
            cases
            if as_json
            else {name: _in_words(checks[case]) for case, name in _CASES.items() if case in checks}
        )
    if "later" in checks and _falls_short(checks["later"], alpha):
        facts["caution"] = _LATER_FALLS_SHORT
    if isinstance(model, cs.ConformalClassifier):
        facts["rare_classes"] = model._lacking()
    facts["likely_coverage"] = model._likely_coverage(alpha)
    facts["note"] = shift_to and "Measured before the shift, whose rows lack truths."
    show(facts | {"guarantee": model.guarantee(alpha=alpha).to_dict()}, as_json)


def _falls_short(check: "Check", alpha: float) -> bool:
    """Whether the coverage is lower than so few rows explain."""
    from coverset._diagnostics.audit.significance import exact_interval

    return bool(exact_interval(round(check.coverage * check.rows), check.rows)[1] < 1 - alpha)


def _figures(check: "Check") -> dict[str, object]:
    sizes = {f"mean_{name}": size for name, size in check.sizes.items()}
    by_class = {"coverage_by_class": check.by_class} if check.by_class else {}
    return {"held_out_rows": check.rows, "measured_coverage": check.coverage, **sizes, **by_class}


def _in_words(check: "Check") -> str:
    sizes = "".join(f", mean {name} {rounded(size, 4)}" for name, size in check.sizes.items())
    shares = [f"{label} = {share:.1%}" for label, share in check.by_class.items()]
    more = ", ... (--json has all)" * (len(shares) > _MOST_SHOWN)
    by_class = f"; by class: {', '.join(shares[:_MOST_SHOWN])}{more}" if shares else ""
    return f"coverage {check.coverage:.1%}{sizes}, on {check.rows:,} rows{by_class}"


def _named(rows: "Table", choice: str) -> list[str] | str | None:
    """The columns that --time or --entity names; or "auto", or None."""
    if choice.lower() in ("auto", "none") and not rows.find(choice):
        return "auto" if choice.lower() == "auto" else None
    return rows.expand([choice])


def _dropped_key(
    rows: "Table", X: "pl.DataFrame", targets: list[str], dropped: list[str], y: "ArrayLike"
) -> str | None:
    """The dropped column that names the entities, unless one of the features `X` does."""
    import numpy as np

    from coverset._tables.structure.entities import may_be_key
    from coverset._tables.structure.found import find_structure
    from coverset._tables.structure.survey import Survey

    def key_of(table: "pl.DataFrame") -> object:
        return find_structure(Survey.of(table), np.asarray(y), "auto", "auto").structure.entity

    others = rows.frame.select(one for one in rows.named_columns if one in {*dropped} - {*targets})
    if not any(map(may_be_key, Survey.of(others).columns)):
        return None
    key = key_of(X.with_columns(others.get_columns()))  # the features are already parsed
    return str(key) if key in dropped and key_of(X) is None else None


def _among(X: "pl.DataFrame", rows: "Table", option: str, patterns: Names) -> Names:
    """The features that an option names."""
    names = [name.strip() for name in rows.expand(patterns)]
    if stray := [name for name in names if name not in X.columns]:
        raise cs.InputError(option, f"names {stray[0]!r}, which is the target or is dropped.")
    return names or None


def _guess_task(rows: "Table", target: str, *others: str) -> tuple[Task, str]:
    import numpy as np

    if others:
        return "regression", "as there are several targets"
    if rows.kind(target) != "number":
        return "classification", f"as {target!r} holds labels"
    values = rows.numbers(target, blank_ok=True)
    values = np.unique(values[~np.isnan(values)])
    if len(values) <= _MOST_NUMBERED_CLASSES and (values == values.round()).all():
        return "classification", f"as {target!r} holds just {len(values)} whole numbers"
    return "regression", f"as {target!r} holds {len(values):,} distinct numbers"


def _truths(rows: "Table", targets: list[str], task: Task, text: Names) -> "ArrayLike":
    import pandas as pd

    from coverset._core.checks import as_floats
    from coverset._core.labels import require_labelled
    from coverset._tables.spelling import first_unlikely_class

    target, *others = targets
    if others:
        if task != "regression":
            raise cs.InputError("target", "names several columns, and classification takes one.")
        return pd.DataFrame({one.strip(): _truths(rows, [one], task, text) for one in targets})  # type: ignore[no-any-return]
    with rows.naming(y=target):
        if task == "regression":
            return as_floats("y", rows.numbers(target))
        labels = rows.labels(target)
        keys, codes = require_labelled("y", labels)
    if (row := first_unlikely_class(keys, codes)) is not None:
        if rows.column(target).name in rows.expand(text):
            return pd.Categorical(labels)  # type: ignore[no-any-return]
        raise rows.error(
            target,
            row,
            f"{labels[row]!r} may mean that it is unknown. Leave out such rows "
            f"({(codes == codes[row]).sum():,}) with --skip-blank-targets or, if it is a class, "
            "name the column with --text.",
        )
    if not 2 <= (count := len(keys)) <= len(rows) / 2:
        raise rows.error(
            target,
            None,
            f"it holds {count:,} distinct labels in {len(rows):,} rows. Classification needs two "
            "or more classes that repeat; for numbers, use --task regression.",
        )
    return labels.astype(str) if labels.dtype.kind == "f" else labels


def read_features(rows: "Table", targets: list[str], drop: Names, text: Names) -> "pl.DataFrame":
    """Every column but the target and those dropped, as the built-in models take them."""
    import shlex

    import polars as pl

    from coverset._core.errors import listed
    from coverset.cli.amounts import with_plain_amounts

    unused, as_text = {*targets, *rows.expand(drop)}, rows.expand(text)
    names = [name for name in rows.named_columns if name not in unused]
    if not names:
        raise rows.error(None, None, f"it has no column besides {targets[0]!r} to learn from.")
    parts: list[pl.Series] = []
    errors: dict[str, ValueError] = {}
    for name in names:
        try:
            is_numeric = name not in as_text and rows.kind(name) == "number"
            parts += rows.features({name.strip(): is_numeric}).get_columns()
        except ValueError as error:
            errors[name.strip()] = error
    if errors:
        (_, first), *others = errors.items()
        also = f" The like holds for {listed([name for name, _ in others])}." if others else ""
        options = {
            flag: " ".join(f"{flag} {shlex.quote(name)}" for name in errors)
            for flag in ("--text", "--drop")
        }
        raise ValueError(
            f"{first}{also} Or add `{options['--text']}` to read the cells as categories, or "
            f"`{options['--drop']}` to do without them."
        )
    X = pl.DataFrame(parts).with_columns(
        pl.col(name.strip()).cast(pl.String).cast(pl.Categorical)
        for name in as_text
        if name in names
    )
    return with_plain_amounts(rows, X)
