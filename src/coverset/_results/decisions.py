"""Decisions: rows that are flagged, answered or reviewed, and thresholds that are safe."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, to_numpy
from coverset._core.checks import as_gapped, as_matrix
from coverset._core.errors import InputError, listed
from coverset._core.inputs import Kind
from coverset._core.labels import factorize, label_key, matches_in, places_in
from coverset._core.types import ArrayLike, Label, LabelArray
from coverset._guarantees.guarantee import Guarantee
from coverset._results.result import CLASS_RATE, Columns, Index, Result, with_rows


@dataclass(eq=False, repr=False)
class Flags(Result):
    """Which rows are singled out.

    Attributes
    ----------
    flagged : ndarray of bool
        The decision for each row.
    guarantee : Guarantee
        What is promised, and on what assumption.
    index : pandas.Index or None
        The caller's index.
    p_values : ndarray or None
        For outliers, the conformal p-value of each row.
    positive : label or None
        The truth of a row that should be flagged. None stands for 1 or True.
    """

    flagged: Bools
    guarantee: Guarantee
    index: Index = None
    p_values: Floats | None = None
    positive: Label = None

    _per_row: ClassVar[tuple[str, ...]] = ("flagged", "p_values")
    _target: ClassVar[Kind] = "labels"

    def losses(self, y: ArrayLike) -> Floats:
        """For recall, 1 for a positive row that is not flagged; else for a flagged negative one."""
        self._require_paired("y", y)
        labels, codes = factorize("y", y)
        if self.positive is None and not {0, 1, None} >= set(labels):
            is_signed = {-1, 1, None} >= set(labels)  # detectors differ on which is the outlier
            if self.p_values is not None or not is_signed:
                raise InputError(
                    "y",
                    f"holds {listed(labels)}. Mark the rows to flag with True or 1 and the others "
                    "with 0, or calibrate with their label as `positive`.",
                )
        truth = positives(labels, self.positive)[codes]
        if self.guarantee.measure == "recall":
            return np.where(truth == 1, ~self.flagged, np.nan)
        return np.where(self.flagged, 1 - truth, np.nan)

    def _widened(self, rows: Ints, other: Self) -> Self:
        if self.guarantee.measure == "recall":
            flagged = self.flagged[rows] | other.flagged
            return replace(self, flagged=with_rows(self.flagged, rows, flagged))
        flagged, routed = _selected(self, self.flagged, rows, other.flagged)
        return replace(self, flagged=flagged, _case=routed)

    def _columns(self) -> Columns:
        evidence: Columns = {} if self.p_values is None else {"p_value": self.p_values}
        return evidence | {"flagged": self.flagged}

    def _sizes(self) -> dict[str, Floats]:
        return {"flagged": self.flagged.astype(float)}

    def _summary(self) -> str:
        return f"{np.count_nonzero(self.flagged):,} of {len(self):,} rows flagged"


@dataclass(eq=False, repr=False, kw_only=True)
class Selection(Flags):
    """Which rows are selected as exceeding their bar.

    Attributes
    ----------
    flagged : ndarray of bool
        The decision for each row.
    p_values : ndarray
        The evidence against each row's being at or below its bar. Smaller is stronger.
    above : ndarray
        The bar of each row.
    """

    above: Floats

    _per_row = ("flagged", "p_values", "above")
    _target = "numbers"

    def losses(self, y: ArrayLike) -> Floats:
        """1 for a flagged row whose target is not above its bar, and 0 for one whose target is."""
        self._require_paired("y", y)
        targets = as_gapped("y", y)
        return np.where(self.flagged & ~np.isnan(targets), targets <= self.above, np.nan)

    def _settings(self) -> Columns:
        return {"above": self.above}


def _selected(
    result: Result, so_far: Bools, rows: Ints, own: Bools, agrees: Bools | bool = True
) -> tuple[Bools, Ints]:
    """The selection in which `rows` follow their `own` case, and a mark on the rows routed so far.

    A share of the selected rows survives neither a union nor an intersection, so each case decides
    alone. No calibration is of rows that are in two cases, so those need both to agree.
    """
    routed = np.zeros(len(so_far), np.intp) if result._case is None else result._case
    own = own & ((so_far[rows] & agrees) | (routed[rows] == 0))
    return with_rows(so_far, rows, own), with_rows(routed, rows, 1)


def positives(labels: list[Label], positive: object) -> Floats:
    """1 for the `positive` label, 0 for the others, and NaN for a missing one."""
    known, key = set(labels) - {None}, 1 if positive is None else label_key(positive)
    if positive is None and not (known <= {0, 1} or known <= {-1, 1}):
        raise InputError("positive", f"is needed, to say which of {listed(labels)} to flag.")
    if key not in known and len(known) > 1:
        raise InputError("y", f"has no row of the positive class {key!r}, only {listed(labels)}.")
    return np.array([np.nan if label is None else label == key for label in labels], float)


@dataclass(eq=False, repr=False)
class Answers(Result):
    """A label for each row, or an abstention.

    Attributes
    ----------
    prediction : ndarray
        The likeliest label of every row, answered or not.
    answered : ndarray of bool
        The rows whose prediction the guarantee covers.
    guarantee : Guarantee
        What is promised, and on what assumption.
    index : pandas.Index or None
        The caller's index.
    """

    prediction: LabelArray
    answered: Bools
    guarantee: Guarantee
    index: Index = None

    _per_row = ("prediction", "answered")
    _target = "labels"

    def losses(self, y: ArrayLike) -> Floats:
        """1 for a wrong answer and 0 for a right one. NaN for a row that is not answered."""
        self._require_paired("y", y)
        answers, codes = factorize("prediction", self.prediction)
        places, known = places_of_truths(y, answers)
        return np.where(self.answered & known, places != codes, np.nan)

    def _widened(self, rows: Ints, other: Self) -> Self:
        agrees = self.prediction[rows] == other.prediction
        answered, routed = _selected(self, self.answered, rows, other.answered, agrees)
        prediction = with_rows(self.prediction, rows, other.prediction)
        return replace(self, prediction=prediction, answered=answered, _case=routed)

    def _sizes(self) -> dict[str, Floats]:
        return {"answered": self.answered.astype(float)}

    def _summary(self) -> str:
        return f"{np.count_nonzero(self.answered):,} of {len(self):,} rows answered"


@dataclass(eq=False, repr=False)
class Decisions(Result):
    """A class for each case, unless it goes to review.

    Attributes
    ----------
    decision : ndarray
        The class, or None for a case that goes to review.
    review : ndarray of bool
        The cases that a person must decide.
    guarantee : Guarantee
        What is promised, and on what assumption.
    rates : dict
        For each true class, the share that may be decided wrongly.
    index : pandas.Index or None
        The caller's index.
    """

    decision: LabelArray
    review: Bools
    guarantee: Guarantee
    rates: dict[Label, float]
    index: Index = None

    _per_row = ("decision", "review")
    _target = "labels"

    def losses(self, y: ArrayLike) -> Floats:
        """1 for a case that is decided wrongly; 0 for one that is decided rightly or reviewed."""
        self._require_paired("y", y)
        (places, known), (labels, codes) = (
            places_of_truths(y, [*self.rates]),
            factorize("decision", self.decision),
        )
        is_wrong = ~self.review & (places_in(self.rates, labels)[codes] != places)
        return np.where(known, is_wrong, np.nan)

    def error_rates(self, y: ArrayLike) -> dict[Label, float]:
        """For each true class, the share of its cases decided wrongly. NaN if it has none."""
        losses, places = self.losses(y), places_of_truths(y, [*self.rates])[0]
        each = (losses[places == place] for place in range(len(self.rates)))
        shares = (float(own.mean()) if len(own) else np.nan for own in each)
        return dict(zip(self.rates, shares, strict=True))

    def _widened(self, rows: Ints, other: Self) -> Self:
        """A case is decided only where both decide it alike, so both promises hold."""
        doubted = rows[other.review | (self.decision[rows] != other.decision)]
        decision, review = (
            with_rows(self.decision, doubted, None),
            with_rows(self.review, doubted, 1),
        )
        return replace(self, decision=decision, review=review)

    def _settings(self) -> Columns:
        rates = self.rates.items() if len(set(self.rates.values())) > 1 else ()
        own = {f"{CLASS_RATE}{label}": np.full(len(self), rate) for label, rate in rates}
        return super()._settings() | own

    def _sizes(self) -> dict[str, Floats]:
        return {"review": self.review.astype(float)}

    def _summary(self) -> str:
        return f"{np.count_nonzero(self.review):,} of {len(self):,} cases sent to review"


def places_of_truths(y: object, labels: list[Label]) -> tuple[Ints, Bools]:
    """The place of each true label among `labels` or else -1, and which truths are known."""
    truths, codes = factorize("y", y)
    places, given = matches_in(labels, truths), [label for label in truths if label is not None]
    if len(labels) > 1 and given and (places < 0).all():
        raise InputError(
            "y",
            f"holds {listed(given)}, but the answers hold {listed(labels)}. Spell the labels alike "
            "in both, or name a matrix's columns with `classes`.",
        )
    return places[codes], np.array([label is not None for label in truths], dtype=bool)[codes]


@dataclass(eq=False, repr=False)
class Thresholds(Result):
    """The threshold that keeps the loss of each row small.

    Attributes
    ----------
    threshold : ndarray
        The least cautious one that qualifies, for each row.
    guarantee : Guarantee
        What is promised, and on what assumption.
    candidates : ndarray
        All the thresholds, the most cautious first.
    bounds : (low, high)
        The range of the loss.
    monotone : bool
        Whether the loss moves one way along the candidates.
    index : pandas.Index or None
        The caller's index.
    """

    threshold: Floats
    guarantee: Guarantee
    candidates: Floats
    bounds: tuple[float, float]
    monotone: bool
    index: Index = None

    _per_row = ("threshold",)
    _target = "matrix"

    def losses(self, y: ArrayLike) -> Floats:
        """Each row's loss at its threshold, as a share of `bounds`.

        `y` holds the loss at that threshold alone, or at every candidate as in calibration.
        """
        self._require_paired("y", y)
        table, (low, high) = to_numpy(as_matrix("y", y)), self.bounds
        if table.shape[1] not in (1, len(self.candidates)):
            raise InputError("y", f"needs one column of losses, or {len(self.candidates):,}.")
        if self.monotone and table[:, 0].sum() > table[:, -1].sum():
            table = table[:, ::-1]
        if table.shape[1] > 1:
            table = table[np.arange(len(self)), places_in(self.candidates, list(self.threshold))]
        if not ((low <= table) & (table <= high)).all():
            raise InputError("y", f"holds losses outside the stated bounds [{low:g}, {high:g}].")
        return np.asarray((table.ravel() - low) / (high - low))

    @property
    def _promised(self) -> float:
        low, high = self.bounds
        return (high - (self.guarantee.alpha or 0)) / (high - low)

    def _summary(self) -> str:
        return f"thresholds for {len(self):,} rows"
