"""Estimate a panel's mean effect within its entities, to correct the models of the arms."""

from collections.abc import Sequence

import numpy as np

from coverset._core.arrays import Floats, Ints, distinct
from coverset._core.errors import warn
from coverset._core.holdout import Holdout
from coverset._core.types import ArrayLike
from coverset._models.effects.panels import varies_within
from coverset._models.protocols import Trainable
from coverset._schemes.settings import ALONE, Rows, Settings
from coverset._tables.structure.numbering import blanked
from coverset._tasks.effects.within import FEWEST_VARYING, Contrast

_FOLDS = 3


def contrast_within(
    rows: Rows,
    t: Floats,
    entities: Ints,
    training: Ints,
    key: list[int],
    settings: Settings,
    learner: Trainable | None,
) -> Contrast | None:
    """What the `training` rows show within entities, by models that saw neither them nor the `key`.

    A model that knows an entity, if only by a feature that is constant in it, is most biased where
    it had one arm, and so shows no contrast.
    """
    from coverset._models.effects.nuisances import NuisanceLearner  # a saved model needs no SciPy
    from coverset._schemes.effects.crossfit import cross_fit

    if (count := len(varies_within(t[training], taught := entities[training]))) < FEWEST_VARYING:
        if count:
            warn(
                f"The treatment varies within only {count} of the {len(distinct(taught)):,} "
                "entities that train, so they are compared with each other, and the features must "
                f"hold all that sets them apart. With {FEWEST_VARYING}, each is compared with "
                "itself."
            )
        return None
    # Of a pair of quantiles either will do, as the contrast makes up for a shift.
    own = settings.estimator[0] if isinstance(settings.estimator, Sequence) else settings.estimator
    learners = {"control": own, "treated": own, "treatment": learner}
    builtin = NuisanceLearner(settings.budget, is_linear=False, is_randomized=False)

    def shown(X: ArrayLike, together: Ints | None) -> Contrast:
        folding = [Holdout(len(t), settings.seed, together)], _FOLDS, ALONE
        trains = np.isin(np.arange(len(t)), training)
        fitted = cross_fit(X, rows.y, t, learners, {}, builtin, *folding, trains)
        control, treated, chances = values = np.hstack([*fitted.values()]).T
        contrast = Contrast.of(rows.y[trains], t[trains], taught, *values[:, trains])
        if trains.all():
            return contrast
        missed = contrast.effect - np.mean((treated - control)[trains])
        blind = np.array([control - missed * chances, treated + missed * (1 - chances)])
        blind += np.mean((rows.y - np.choose(t.astype(int), blind))[trains])  # a quantile's shift
        return contrast._replace(blind=blind[:, ~trains])

    keyless = blanked(rows.X, key)
    if rows.entities is not None or (own is None and learner is None):
        return shown(keyless, entities)
    # A found key asks two things of a user's model that its own fit did not. It may refuse either
    # in any way; any other fault comes up again once both are dropped.
    failures: list[Exception] = []
    for together in (entities, rows.units):
        try:
            contrast = shown(keyless, together)
            break
        except Exception as error:
            failures.append(error)
    else:
        contrast = shown(rows.X, rows.units)
    if failures:
        warn(
            "Your models could not be tested on entities that they never saw, so the effects may "
            "keep some of the bias from what sets entities apart, and be covered less. One raised "
            f"{type(failures[-1]).__name__}: {failures[-1]}"
        )
    return contrast
