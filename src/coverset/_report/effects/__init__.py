"""Estimate the average effect of a treatment, and show it to people."""

from collections.abc import Mapping
from typing import Literal

from coverset._core.draws import read_seed
from coverset._core.errors import warns_once
from coverset._core.ranks import read_level
from coverset._core.types import ArrayLike, Label
from coverset._diagnostics.effects.study import Study
from coverset._models.effort import Progress, read_effort
from coverset._models.protocols import Trainable
from coverset._report.effects.result import AverageEffect
from coverset._schemes.settings import Workers
from coverset._tables.treatment import name_of

__all__ = ["AverageEffect", "average_effect"]


@warns_once
def average_effect(
    X: ArrayLike | None,
    y: ArrayLike,
    *,
    treatment: ArrayLike,
    alpha: float = 0.05,
    treated: Label = None,
    model: Literal["auto", "interactive", "partially-linear"] = "auto",
    on: Literal["all", "treated"] = "all",
    groups: ArrayLike | None = None,
    entities: ArrayLike | Literal["auto"] | None = "auto",
    propensity: ArrayLike | None = None,
    outcome_model: Trainable | None = None,
    treatment_model: Trainable | None = None,
    predictions: Mapping[str, ArrayLike] | None = None,
    trim: float | None = None,
    folds: int = 5,
    repeats: int = 3,
    effort: Literal["fast", "balanced", "best"] = "fast",
    n_jobs: int | None = None,
    progress: Progress | None = None,
    random_state: int = 0,
) -> AverageEffect:
    """What a treatment changes on average, by double machine learning (Chernozhukov et al. 2018).

    Models of the outcome and of the treatment predict rows that they never saw, and each corrects
    the other's errors. The answer is causal only if `X` holds every common cause of the two.

    Parameters
    ----------
    X : table or None
        What was known of each row before its treatment. None compares the arms as they are.
    y : array-like
        The outcomes.
    treatment : array-like
        Each row's arm, of two, or its dose.
    alpha : float
        The miss rate: 0.05 gives a 95% confidence interval.
    treated : label, optional
        The arm that was treated, unless the labels say so, as 0 and 1 or "no" and "yes" do.
    model : {"auto", "interactive", "partially-linear"}
        "interactive" lets the effect differ between rows, and is the default for two arms.
        "partially-linear" fits y = effect * treatment + g(X), and is the model of a dose.
    on : {"all", "treated"}
        The rows that the effect is averaged over.
    groups : array-like, optional
        A label for each row. Each group gets an effect, with intervals that all hold at once.
        Unless `propensity` is known, they are adjusted for: the built-in models add them to `X`,
        and your own need them there.
    entities : array-like, "auto" or None
        Whose each row is, where rows of one school or patient are not independent. They then stay
        in one fold, and errors are clustered. If the treatment varies within them, each is
        compared with itself, as by fixed effects. "auto" looks for their key in `X`.
    propensity : float or array-like, optional
        The chance of treatment, where it is known by design, as in a trial or an A/B test.
    outcome_model, treatment_model : object, optional
        Any scikit-learn regressors, or classifiers for a target of 0 and 1. None is the built-in
        model, which takes a raw table.
    predictions : mapping, optional
        Predictions that were cross-fitted elsewhere, with a column for each split. The keys are
        "treatment", and "control" and "treated" for the outcome under each arm or, in the
        partially linear model, "outcome". Any that is left out is fitted here, and a known
        `propensity` takes the place of "treatment".
    trim : float, optional
        Leave out rows whose chance of either arm is below this. By default that is a fiftieth of
        the arm's share of the rows, for estimated chances. A warning counts them.
    folds, repeats : int
        The folds of one split, and how many splits are drawn.
    effort : {"fast", "balanced", "best"}
        How long the built-in models' trees may learn.
    n_jobs : int, optional
        How many folds train at once.
    progress : function of (done, total, what), optional
        Called as each fold ends.
    random_state : int
        The seed of the folds and of the built-in models.

    Examples
    --------
    >>> effect = average_effect(None, [1, 4, 2, 5] * 50, treatment=[0, 1] * 100, propensity=0.5)
    >>> round(effect.estimate, 1), effect.lower < 3 < effect.upper
    (3.0, True)
    """
    study = Study(
        level=read_level(alpha),
        model=model,
        on=on,
        treated=treated,
        outcome_model=outcome_model,
        treatment_model=treatment_model,
        trim=trim,
        folds=folds,
        repeats=repeats,
        effort=read_effort(effort),
        seed=read_seed(random_state),
        workers=Workers(n_jobs, progress),
    )
    given = {} if predictions is None else predictions
    found = study.run(X, y, treatment, groups, entities, propensity, given)
    return AverageEffect(
        **vars(found),
        outcome=name_of(y, "the outcome"),
        treatment=name_of(treatment, "the treatment"),
    )
