"""Samples of the models of one row's effect."""

import numpy as np

import coverset as cs
from samples.data import NEW, X, bounds, pred, y

arm = np.where((np.arange(120) * 0.732051) % 1 < 0.3 + 0.4 * pred, "yes", "no")


def fitted(entities="auto", **settings):
    model = cs.ConformalEffect(effort="fast", **settings)
    return model.fit(X, y + (arm == "yes"), treatment=arm, entities=entities)


def intervals(saved):
    answers = (
        saved.predict_interval(X[NEW], alpha=0.4),
        saved.predict_interval(X[NEW], y[NEW] + 2, treatment=arm[NEW], alpha=0.4),
        saved.predict_outcome(X[NEW], treatment="yes", alpha=0.4),
    )
    return [*np.ravel([bounds(one) for one in answers]), saved.guarantee().kind == "finite-sample"]


SAMPLES = {
    "effect": (fitted, intervals),
    "effect-in-a-trial": (lambda: fitted(propensity=0.5), intervals),
    "effect-in-a-panel": (lambda: fitted(np.arange(120) // 3), intervals),
}
