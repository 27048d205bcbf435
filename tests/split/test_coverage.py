"""With continuous scores, coverage is exactly rank / (n + 1). One rank more or less must fail."""

import math

import numpy as np
import pytest
from scipy.stats import binom
from support import assert_mean_is, draw_labels

import coverset as cs

# (N + 1)(1 - ALPHA) is not whole, so the mean lies strictly between 1 - alpha and that + 1/(N + 1).
N, ALPHA, TRIALS, NEW = 11, 0.3, 300, 150
STEP = 1 / (N + 1)
EXPECTED = math.ceil((N + 1) * (1 - ALPHA)) * STEP


def regression(rng, rows, kind):
    pred, scale = rng.normal(size=rows), rng.uniform(0.5, 2, rows)
    y = pred + scale * rng.exponential(size=rows)
    inputs = {"absolute": {"pred": pred}, "normalized": {"pred": pred, "scale": scale}}
    return y, inputs.get(kind, {"lower": pred - scale, "upper": pred + scale})


@pytest.mark.guarantee("marginal")
@pytest.mark.parametrize("kind", ["absolute", "normalized", "cqr"])
@pytest.mark.parametrize("side", ["both", "upper", "lower", "equal-tailed"])
def test_intervals(kind, side):
    rng, covered = np.random.default_rng(0), []
    for _ in range(3 * TRIALS):
        (y, known), (truth, new) = regression(rng, N, kind), regression(rng, NEW, kind)
        intervals = cs.calibrate_intervals(y, **known, side=side).predict(**new, alpha=ALPHA)
        covered.append(cs.coverage(intervals, truth))
    tail = math.floor((N + 1) * ALPHA / 2) * STEP
    assert 1 - ALPHA < EXPECTED < 1 - ALPHA + STEP
    assert_mean_is(covered, 1 - 2 * tail if side == "equal-tailed" else EXPECTED, step=STEP)


@pytest.mark.guarantee("marginal")
@pytest.mark.parametrize("score", ["lac", "margin", cs.TopK(True), "aps", "raps", "saps"], ids=str)
@pytest.mark.parametrize("classes", [2, 6])
def test_sets(score, classes):
    rng, covered = np.random.default_rng(1), []
    for _ in range(TRIALS):
        proba = rng.dirichlet(np.ones(classes), N + NEW)
        y = draw_labels(rng, proba)
        sets = cs.calibrate_sets(y[:N], proba[:N], score=score).predict(proba[N:], alpha=ALPHA)
        covered.append(cs.coverage(sets, y[N:]))
    assert_mean_is(covered, EXPECTED, step=STEP)


@pytest.mark.guarantee("groups")
def test_each_group_of_intervals():
    rng, covered = np.random.default_rng(2), []
    known, new = np.repeat([1, 100], N), np.repeat([1, 100], NEW)
    for _ in range(TRIALS):
        calibration = cs.calibrate_intervals(rng.normal(0, known), 0 * known, groups=known)
        intervals = calibration.predict(0 * new, groups=new, alpha=ALPHA)
        covered.append(intervals.contains(rng.normal(0, new)).reshape(2, -1).mean(axis=1))
    for group in np.transpose(covered):
        assert_mean_is(group, EXPECTED, step=STEP)


@pytest.mark.guarantee("per-class", "groups-per-class")
@pytest.mark.parametrize("groups", [1, 2])
def test_each_class(groups):
    rng, covered = np.random.default_rng(3), []

    def rows(each):
        cell = np.repeat(np.arange(2 * groups), each)
        p = rng.beta(1 + 2 * cell, 2)
        return cell % 2, np.column_stack([p, 1 - p]), {"groups": cell // 2} if groups > 1 else {}

    for _ in range(TRIALS):
        (y, proba, known), (truth, new, extras) = rows(N), rows(NEW)
        calibration = cs.calibrate_sets(y, proba, per_class=True, score="aps", **known)
        sets = calibration.predict(new, alpha=ALPHA, **extras)
        covered.append(sets.contains(truth).reshape(-1, NEW).mean(axis=1))
    for cell in np.transpose(covered):
        assert_mean_is(cell, EXPECTED, step=STEP)


@pytest.mark.guarantee("marginal")
def test_delta_bounds_the_share_of_unlucky_calibration_sets():
    rng = np.random.default_rng(4)
    # For uniform scores, the threshold is itself the coverage.
    unlucky = [
        cs.conformal_quantile(rng.random(20), alpha=0.3, delta=0.25) < 0.7 for _ in range(3000)
    ]
    chances = binom.sf(np.arange(20), 20, 0.7)
    expected = chances[chances <= 0.25].max()
    assert_mean_is(unlucky, expected, step=np.sort(abs(chances - expected))[1])
