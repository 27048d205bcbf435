"""Read who got a treatment, or how much of it, and their known chances of getting it."""

from itertools import count
from numbers import Real
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.arrays import Floats, Ints, distinct, first_true
from coverset._core.checks import as_floats, require
from coverset._core.errors import InputError, listed
from coverset._core.frames import as_frame, is_pandas, is_sparse
from coverset._core.labels import label_key, places_in, require_labelled
from coverset._core.types import ArrayLike, Label, LabelArray
from coverset._tables.columns import Columns
from coverset._tables.rows import row_count
from coverset._tables.spelling import folded, loose_key, read_labels

FEWEST_ROWS, FEWEST_ENTITIES = 20, 10
"""What each arm needs."""

_CONTROL_WORDS = ("no", "n", "off", "control", "placebo", "untreated", "holdout")
_TREATED_WORDS = ("yes", "y", "on", "treated", "treatment")
_MOST_CODES = 10  # so few distinct numbers may be the codes of several arms


class Treatment(NamedTuple):
    """Each row's dose or, with the labels of two `arms`, 0 for control and 1 for treated."""

    values: Floats
    arms: list[Label] | None = None


def read_treatment(
    given: object, treated: object = None, *, is_dose: bool | None = False
) -> Treatment:
    """Two arms, of which `treated` names one; or a dose, if `is_dose` or, with None, if evident."""
    if isinstance(given, str):
        problem = f"must hold the values, not a column's name. Pass frame[{given!r}]."
        raise InputError("treatment", problem)
    labels, codes = require_labelled("treatment", given)
    if len(labels) < 2:
        holds = f"is {labels[0]!r} in every row" if labels else "is empty"
        raise InputError("treatment", f"{holds}, so there is nothing to compare.")
    if len(labels) == 2:
        place = _treated_place(labels, treated)
        return Treatment(1.0 * (codes == place), [labels[1 - place], labels[place]])
    counts = np.bincount(codes)
    commonest = np.argsort(-counts, kind="stable")
    n_strays = counts[commonest[2:]].sum()
    has_strays = n_strays <= min(len(codes) / 10, counts[commonest[1]])
    can_be_dose = treated is None and all(isinstance(label, int | float) for label in labels)
    is_evident = len(labels) > _MOST_CODES and not has_strays
    if can_be_dose and (is_evident if is_dose is None else is_dose):
        return Treatment(as_floats("treatment", np.array(labels, dtype=float)[codes]))
    as_dose = ' If it is a dose, set model="partially-linear".' * (can_be_dose and is_dose is None)
    if has_strays:
        row = first_true(np.isin(codes, commonest[2:]))
        raise InputError(
            "treatment",
            f"is {labels[codes[row]]!r}, while all but {n_strays:,} rows hold "
            f"{labels[commonest[0]]!r} or {labels[commonest[1]]!r}. Correct or remove those rows."
            + as_dose,
            row,
        )
    raise InputError(
        "treatment",
        f"holds {len(labels):,} values ({listed(labels)}). Keep the rows of two arms.{as_dose}",
    )


def _treated_place(labels: list[Label], treated: object) -> int:
    """A guess from the labels' order could flip the effect's sign, so only plain ones are read."""
    if treated is not None:
        return arm_named("treated", treated, labels)
    is_control = [loose_key(one) == 0 or folded(one) in _CONTROL_WORDS for one in labels]
    if sum(is_control) == 1:
        return is_control.index(False)
    is_treated = [folded(one) in _TREATED_WORDS for one in labels]
    if sum(is_treated) == 1:
        return is_treated.index(True)
    raise InputError("treated", f"must say which of {listed(labels)} is the treatment.")


def arm_named(argument: str, label: object, arms: list[Label], *, by_place: bool = False) -> int:
    """The place of one label among the `arms`. `by_place` lets 0 and 1 stand for arms in words."""
    if np.ndim(label):  # type: ignore[arg-type]
        raise InputError(argument, f"must name one of the arms, {listed(arms)}, for all the rows.")
    if (found := read_labels([label_key(label)], arms)[0]) not in arms:
        if by_place and found in (0, 1) and all(isinstance(arm, str) for arm in arms):
            return int(found == 1)
        raise InputError(argument, f"is {label!r}, but the arms are {listed(arms)}.")
    return arms.index(found)


def require_enough_of_each(treatment: Treatment, entities: Ints | None) -> None:
    """Refuse an arm, or a table of doses, that has too few rows or entities to learn from."""
    for arm, label in enumerate(treatment.arms or [None]):
        rows = np.flatnonzero((treatment.values == arm) | (treatment.arms is None))
        sizes = {"rows": (len(rows), FEWEST_ROWS)}
        if entities is not None:
            sizes["entities"] = len(distinct(entities[rows])), FEWEST_ENTITIES
        for unit, (size, fewest) in sizes.items():
            if size < fewest:
                what, each = (
                    (f"is {label!r} for", " in each arm") if treatment.arms else ("has", "")
                )
                problem = f"{what} only {size} {unit}. An effect needs at least {fewest}{each}."
                raise InputError("treatment", problem)


def read_propensity(given: object, rows: int) -> Floats:
    """Each row's known chance of treatment, from one number for all or from one a row."""
    remedy = "Each row needs a chance of either arm, so it must lie strictly between 0 and 1."
    if isinstance(given, Real):
        if not 0 < float(given) < 1:
            raise InputError("propensity", f"is {given}. {remedy}")
        return np.full(rows, float(given))
    chances = as_floats("propensity", given)
    require((chances > 0) & (chances < 1), "propensity", chances, remedy)
    return chances


def require_plausible(propensity: Floats, treatment: Floats, entities: Ints | None) -> None:
    """Refuse known chances under which so many, or so few, would hardly ever be treated.

    The other arm's chances can have the right mean, so the higher ones are also checked alone.
    """
    parts = {"rows": propensity > 0, "the rows with higher chances": propensity > propensity.mean()}
    for name, rows in parts.items():
        chances, t = propensity[rows], treatment[rows]
        spread = np.sqrt(chances * (1 - chances))
        if entities is not None:  # whole entities may have been assigned
            spread = np.bincount(entities[rows], spread)
        if abs(np.sum(t - chances)) > 6 * np.linalg.norm(spread) + 6:
            raise InputError(
                "propensity",
                f"expects {chances.mean():.1%} of {name} to be treated, but {t.mean():.1%} are. "
                "Give the chance of the treated arm, or leave it out to have it estimated.",
            )


def with_column(X: ArrayLike, values: Floats | LabelArray | int, name: str = "arm") -> ArrayLike:
    """`X` with a last column for a built-in model to read, such as each row's arm."""
    added = np.broadcast_to(values, row_count(X))
    added = added.astype(object if (is_text := added.dtype.kind in "OU") else np.float64)
    if is_sparse(X):
        from scipy import sparse

        last = added[:, None]
        if is_text:  # a mark for each
            codes = np.unique(added, return_inverse=True)[1]
            last = sparse.eye_array(codes.max() + 1, format="csr")[codes]
        return sparse.hstack([X, last], format="csr")  # type: ignore[no-any-return]
    if not (table := Columns(X)).is_named:
        cells = [table[place] for place in range(len(table.names))]
        is_numeric = all(column.dtype.kind in "biuf" for column in cells)
        return np.column_stack([*cells, added if is_numeric else added.astype(object)])
    import pandas as pd

    name = next(one for one in (name + "_" * k for k in count()) if one not in table.names)
    if is_pandas(X) or (frame := as_frame(X)) is None:
        return pd.DataFrame(X).assign(**{name: added})  # type: ignore[no-any-return]
    column = nw.new_series(
        name, added.astype(str) if is_text else added, backend=frame.implementation
    )
    return frame.with_columns(column).to_native()  # type: ignore[return-value]


def read_arms(given: object, arms: list[Label]) -> Ints:
    """0 for each row of the control arm, and 1 for each of the treated one."""
    labels, codes = require_labelled("treatment", given)
    places = places_in(arms, read_labels(labels, arms))[codes]
    if (places < 0).any():
        row = first_true(places < 0)
        problem = f"is {labels[codes[row]]!r}, but the arms are {listed(arms)}."
        raise InputError("treatment", problem, row)
    return places


def name_of(column: object, otherwise: str) -> str:
    """The name of a series, if it has one."""
    return name if isinstance(name := getattr(column, "name", None), str) and name else otherwise
