"""`coverset update`: let a fitted model take in truths, and adapt."""

import shutil
import warnings
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import coverset as cs
from coverset.cli import options as opt
from coverset.cli.output import note, require_apart, show


def update(
    saved: opt.SavedFile,
    table: opt.TableFile,
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="COLUMN", help="The true values, if named unlike at fit."),
    ] = None,
    alpha: Annotated[
        list[float] | None,
        Option(help="A level to adapt, beside earlier ones. At first the default is 0.1."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Where to save. The default is in place.")
    ] = None,
    decimal: opt.Decimal = None,
    as_json: opt.AsJson = False,
) -> None:
    """Give a fitted model new rows with their truths, so that `predict` adapts to them.

    `coverset update price.cset last_week.csv`

    Rows whose truth is blank are left out, and so are those that a log repeats from earlier ones.
    The model is not trained again.
    """
    from coverset._core.errors import listed, muted
    from coverset._core.files import atomic_path
    from coverset.cli.answers import Question, load_predictor, target_of
    from coverset.cli.frames import as_at_fit
    from coverset.cli.inputs import read_input
    from coverset.cli.tables import read_table
    from coverset.cli.truths import with_truths

    require_apart(output := output or saved, table)
    if not isinstance(
        model := load_predictor(saved), cs.ConformalRegressor | cs.ConformalClassifier
    ):
        raise ValueError(
            f"{saved} holds a {type(model).__name__}, and no model from `fit`. To adapt the "
            "predictions of your own model, use `coverset replay`."
        )
    if isinstance(targets := model.columns.get("target"), list):
        raise ValueError(
            f"{saved} predicts several targets, {listed(targets)}, and `update` adapts one. Fit "
            "again with the new rows, or fit a model for each target."
        )
    column = target or target_of(model)
    levels = alpha or model._adapted_levels or [0.1]
    question = Question.of(model, model._request(levels[:1], None))
    rows = read_table(table, expects=[column, *question.expected_columns()], decimal=decimal)
    rows = as_at_fit(rows, model._schema)
    known = model._known_labels("y")
    kind: Literal["numbers", "labels"] = "labels" if known else "numbers"
    rows = with_truths(rows, [column], kind, known, skip=True)
    y = read_input(rows, "y", kind, [column], known)
    with muted():
        answers = question.ask(rows)[0]
    assert isinstance(answers, cs.Intervals | cs.Sets | cs.Boxes)
    earlier = model.describe()["truths_taken_in"] or 0
    with rows.naming(y=column), warnings.catch_warnings(record=True) as doubts:
        new = model._take_in(question.inputs(rows)["X"], y, levels)  # type: ignore[arg-type]
    for doubt in doubts:
        warnings.warn(doubt.message, stacklevel=1)
    is_doubted = any(doubt.category is cs.UnitsWarning for doubt in doubts)
    if is_doubted and output.exists() and output.samefile(saved):
        # A job must go on through a real shift, so it is not refused, but it can be undone.
        with atomic_path(kept := saved.with_stem(f"{saved.stem}-at-{earlier}-truths")) as partial:
            shutil.copy(saved, partial)
        note(f"note: the model as it was is kept in {kept}.")
    model.save(output)
    facts = {
        "saved": str(output),
        "truths": len(new),
        "target_coverage": 1 - levels[0],
        "their_coverage": float(answers.contains(y)[new].mean()),
        "adapted_levels": model._adapted_levels,
        "guarantee": model.guarantee(alpha=levels[0]).to_dict(),
    }
    show(facts, as_json)
