"""How far the arms differ in each column, and the columns that must not be adjusted for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, distinct
from coverset._core.errors import InputError
from coverset._diagnostics.audit.columns import shown
from coverset._tables.structure.survey import Column, Survey
from coverset._tables.treatment import FEWEST_ENTITIES, FEWEST_ROWS, Treatment

_MOST_LEVELS = 30  # of a column's categories, the commonest
_FALSE_REFUSAL = 1e-6


class Balance(NamedTuple):
    """How a column, or its least balanced category, goes with the treatment.

    For two arms, these are standardized differences: the treated mean less the control mean, over
    the root mean variance of the arms. For a dose, they are correlations.

    Attributes
    ----------
    before, after : float
        In the table as it is, and once the model of the treatment has been allowed for.
    """

    column: str
    before: float
    after: float


def safe_unit(values: Floats) -> float:
    """1, or a power of 2 near the largest value if products of such could overflow or vanish."""
    exponent = math.frexp(np.abs(values).max(initial=0.0))[1]
    return math.ldexp(0.5, exponent) if abs(exponent) > 60 else 1.0


def read_features(survey: Survey) -> list[Column]:
    """The surveyed columns, with all their rows."""
    return [survey.whole(column.place) for column in survey.columns]


def measure_balance(
    columns: list[Column], treatment: Treatment, adjusted: Floats, rows: Ints
) -> list[Balance]:
    """The balance of each column, worst first.

    `adjusted` holds, for the `rows` that count, their weights or the residuals of their doses.
    """
    t, found = treatment.values, []
    spread = np.bincount(rows, adjusted, len(t))
    weights = np.array([1 - t, t, (1 - t) * spread, t * spread])
    for column in columns:
        own = []
        for name, values in _indicators(column):
            is_known = ~np.isnan(values)
            if treatment.arms is None:
                kept = is_known[rows]
                before = _correlation(values[is_known], t[is_known])
                after = _correlation(values[rows[kept]], adjusted[kept])
            else:
                before, after = _gaps(values, is_known, weights)
            own.append(Balance(name, float(before), float(after)))
        found += [max(own, key=_severity)] if own else []
    return sorted(found, key=_severity, reverse=True)


def _severity(balance: Balance) -> float:
    return max(abs(balance.before), abs(balance.after))


def name_of_column(column: Column) -> str:
    """Its name or, in an array, x and its place."""
    return f"x{column.name}" if isinstance(column.name, int) else str(column.name)


def _indicators(column: Column) -> Iterator[tuple[str, Floats]]:
    """A column as numbers: itself or a mark for each common category, and one for its blanks."""
    if column.amounts:
        column = Column(column.place, column.name, column.amounts.numbers(column.cells))
    name, values = name_of_column(column), column.values
    is_blank = np.isnan(values)
    if column.reading and len(column.distinct) > 1:
        yield name, values / safe_unit(column.distinct)
    elif not column.reading:
        counts = np.bincount(values[~is_blank].astype(np.intp))
        commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        for code in commonest[counts[commonest] >= FEWEST_ROWS]:
            yield f"{name} = {column.texts.texts[code]}", 1.0 * (values == code)
    if is_blank.any() and not is_blank.all():
        yield f"{name} is missing", 1.0 * is_blank


def _gaps(values: Floats, is_known: Bools, weights: Floats) -> Floats:
    """Standardized differences. The `weights` are those of each arm before, then of each after."""
    centred, totals = np.where(is_known, values - values[is_known.argmax()], 0), weights @ is_known
    with np.errstate(divide="ignore", invalid="ignore"):  # an arm may have no value, or one
        means = weights @ centred / totals
        unit = np.sqrt(np.nansum(weights[:2] @ centred**2 / totals[:2] - means[:2] ** 2) / 2)
        gaps = (means[1::2] - means[::2]) / unit
    return np.where(np.isfinite(gaps), gaps, 0)


def _correlation(first: Floats, second: Floats) -> float:
    is_varied = len(first) > 1 and np.ptp(first) and np.ptp(second)
    return float(np.corrcoef(first / safe_unit(first), second)[0, 1]) if is_varied else 0.0


def refuse_giveaways(
    columns: list[Column], y: Floats, treatment: Treatment, entities: Ints | None
) -> None:
    """Refuse a column that is the outcome, or from which the treatment can be read off."""
    y, t = y / safe_unit(y), treatment.values
    kinds = np.unique(t, return_inverse=True)[1]
    for column in columns:
        name = shown(name_of_column(column))
        if column.reading and _are_one(column.values, y):
            raise InputError("X", f"holds the outcome itself, in {name!r}. Drop that column.")
        is_copy = treatment.arms is None and column.reading and _are_one(column.values, t)
        if is_copy or _separates(column, treatment, kinds, entities):
            clustered = (
                " If it names the entities that were assigned as wholes, give it as `entities`."
            )
            raise InputError(
                "X",
                f"gives the treatment away in the column {name!r}, so no row has a like that was "
                "treated otherwise. Drop the column if it records or follows from the treatment. "
                "If it decided the treatment, this table cannot show the effect."
                + clustered
                * (FEWEST_ENTITIES <= len(column.distinct) < len(t) and entities is None),
            )


def _are_one(values: Floats, other: Floats) -> bool:
    """Whether two columns are the same, up to their units."""
    head = slice(0, 100)  # most columns differ at once
    if np.isnan(values).any() or 0 < abs(_correlation(values[head], other[head])) < 0.99:
        return False
    return abs(_correlation(values, other)) > 1 - 1e-9


def _separates(column: Column, treatment: Treatment, kinds: Ints, entities: Ints | None) -> bool:
    """Whether each value goes with one treatment, where chance or a mere id would not explain that.

    `kinds` numbers the distinct treatments.
    """
    codes, count = column.codes, len(column.distinct) + 1
    of_value = np.full(count, -1)
    of_value[codes] = kinds
    if (of_value[codes] != kinds).any():
        return False
    seen = of_value[of_value >= 0]
    if treatment.arms and column.reading and np.count_nonzero(np.diff(seen)) <= 2:  # cut, or band
        return True
    units = np.arange(len(kinds)) if entities is None else entities
    repeats = len(distinct(units * count + codes)) - len(seen)
    # By chance, a repeated value keeps its treatment about as often as two random rows share one.
    by_chance = repeats * np.log(np.sum((np.bincount(kinds) / len(kinds)) ** 2))
    return bool(repeats >= len(seen) / 2 and by_chance < np.log(_FALSE_REFUSAL))
