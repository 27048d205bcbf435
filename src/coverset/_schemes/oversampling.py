"""Leave out the rows that were made up between others of a class, as by SMOTE.

Such a row is no draw like a new one, and gives away its two parents to a model that trains on it.
Each parent has many partners, so no split keeps the families apart.
"""

from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Ints
from coverset._core.errors import warn
from coverset._schemes.classification import Classification
from coverset._schemes.problems import Problem
from coverset._schemes.settings import Rows, Settings
from coverset._tables.structure.interpolated import find_interpolated
from coverset._tables.structure.survey import Survey

_REMEDY = (
    "Give the table as it was before oversampling, and `per_class=True` to cover each class. If "
    "those rows are real, give `entity=None`."
)


class RealRows(NamedTuple):
    """The `places` of the rows that are kept, those `rows`, and a `remark` on the others."""

    places: Ints
    rows: Rows
    remark: str


def real_rows(problem: Problem, survey: Survey, rows: Rows, settings: Settings) -> RealRows | None:
    """None, unless some rows are made up and can be left out. It warns of any that it finds."""
    if not isinstance(problem, Classification) or settings.entity is None:
        return None
    if (made := find_interpolated(survey, rows.y)) is None:
        return None
    found = f"{len(made):,} rows seem made up from others of their class, as by SMOTE"
    if _names_rows(settings.cv):
        warn(f"{found}. This `cv` keeps them, so real rows are covered less. {_REMEDY}")
        return None
    warn(f"{(remark := f'{found}, and are left out.')} {_REMEDY}")
    rows = rows.take(places := np.delete(np.arange(len(rows.y)), made))
    if rows.entities is not None:
        rows = rows._replace(entities=np.unique(rows.entities, return_inverse=True)[1])
    return RealRows(places, rows, remark)


def _names_rows(cv: object) -> bool:
    """Whether the folds are given by the places of their rows."""
    return hasattr(cv, "test_fold") or (hasattr(cv, "__iter__") and not isinstance(cv, str))
