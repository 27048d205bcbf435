"""Audit intervals or sets from any source, and show the result to people."""

from collections.abc import Mapping
from typing import Literal

from coverset._core.types import ArrayLike
from coverset._diagnostics.audit.inputs import measure
from coverset._report.report import Report

__all__ = ["Report", "audit"]


def audit(
    result: object,
    y: ArrayLike,
    X: ArrayLike | Mapping[str, ArrayLike] | None = None,
    *,
    by: str | ArrayLike | Mapping[str, ArrayLike] | None = None,
    time: str | ArrayLike | None = None,
    entities: ArrayLike | Literal["auto"] | None = "auto",
    alpha: float | None = None,
    n_calibration: float | None = None,
    classes: ArrayLike | None = None,
    random_state: int = 0,
    **inputs: object,
) -> Report:
    """Measure coverage on rows with known truths, and find where it fails.

    For other answers, such as flags, a row counts as covered if it keeps their promise.
    If every slice of the rows is covered as promised, at most 5% of audits raise a finding.

    Parameters
    ----------
    result : any of coverset's results, or intervals or sets from another library
        A pair (lower, upper), an array or frame of those two columns, a list of labels for each
        row, or a true/false matrix with a column a class. A mapping from level to result, a
        calibration or a fitted conformal model also gives coverage at other levels. Forecasts, or a
        long table with columns such as `ETS-lo-95`, are also shown by horizon and series.
    y : array-like
        The truths, of rows used neither to train nor to calibrate. Rows whose truth is missing are
        left out, and the verdict counts them.
    X : frame or matrix, optional
        Features to search for under-covered slices: numbers, labels or dates, with gaps or not.
    by : column name, list of names, array-like or frame, optional
        Groups, each of which gets a row in a table.
    time : column name or array-like, optional
        Each row's date, or a number that orders the rows.
    entities : array-like, "auto" or None
        Each row's entity, such as its patient, if one can have several. One row of each is audited.
        "auto" looks for a key among the columns, and allows for how far its rows miss together.
        None takes the rows as independent.
    alpha : float, optional
        The miss rate that was promised. coverset's results know theirs. Where none is known,
        slices are only compared with the other rows.
    n_calibration : int, optional
        How many rows calibrated it, as that sets how far coverage may stray by chance. coverset's
        results know it; otherwise 200 is assumed. `math.inf` allows for no such spread.
    classes : array-like, optional
        The label of each column of a true/false matrix.
    random_state : int
        The seed that splits the rows between searching and confirming.
    **inputs
        What a calibration's `predict` needs, such as `pred=` or `proba=`. With plain bounds,
        `pred=` gives the point predictions. A long table takes `history=` for its MSIS, `model=`,
        `season=`, and the names of its columns as `calibrate_forecasts` does.

    Examples
    --------
    >>> y, region = [0] * 900 + [9] * 100, ["north"] * 900 + ["south"] * 100
    >>> report = audit(([-1] * 1000, [1] * 1000), y, {"region": region}, alpha=0.1)
    >>> report.coverage, report.findings
    (0.9, [region = south: 0% covered (n = 100)])
    """
    measured = measure(
        result,
        y,
        X=X,
        by=by,
        time=time,
        alpha=alpha,
        n_calibration=n_calibration,
        classes=classes,
        entities=entities,
        random_state=random_state,
        inputs=inputs,
    )
    return Report(**vars(measured))
