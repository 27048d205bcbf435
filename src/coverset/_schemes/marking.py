"""For a scheme that calibrates like rows alone: mark the rows that it does not speak for."""

from dataclasses import replace

import numpy as np

from coverset._core.types import ArrayLike
from coverset._guarantees.cases import LATER, NEW_ENTITY
from coverset._models.training import unused_columns
from coverset._schemes.deployment import Deployment
from coverset._schemes.scheme import Scheme
from coverset._tables.rows import row_count
from coverset._tables.structure.found import Finding
from coverset._tables.structure.profile import Profile
from coverset._tables.structure.survey import Survey


def marking(survey: Survey, found: Finding, like: Scheme, X: ArrayLike) -> Deployment:
    """A deployment in which later rows and new entities are uncalibrated, and far rows outside."""
    clock, key = found.structure._clock, found.structure._key
    skipped = [*found.numberings, *(key.places if key else ())]
    skipped += unused_columns(like.estimator, X)
    every, timed = np.ones(row_count(X), bool), clock.places if clock else []
    return Deployment(
        replace(found.structure, copies=0, row_numbers=[]),
        {case: None for case, column in ((NEW_ENTITY, key), (LATER, clock)) if column},
        Profile.learn(survey, skipped, every, found.times, timed),
        is_drawn_alike=False,  # for an effect, a batch may be of one arm
    )
