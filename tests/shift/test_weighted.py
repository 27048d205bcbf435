import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_mean_is, ramp

import coverset as cs

pytestmark = pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")


def reference(scores, weights, own, alpha):
    """The least score with a share 1 - alpha of all weight, the new row's too, below it."""
    weights = [Fraction(float(weight)) for weight in weights]
    needed = (1 - Fraction(str(alpha))) * (sum(weights) + Fraction(float(own)))
    pairs = list(zip(scores, weights, strict=True))
    enough = [t for t in scores if sum(w for s, w in pairs if s <= t) >= needed]
    return min(enough, default=math.inf) if any(weights) else math.inf


def upper(y, weights, own, alpha):
    calibration = cs.calibrate_intervals(y, np.zeros(len(y)), weights=weights)
    return calibration.predict([0.0], alpha=alpha, weights=[own]).upper[0]


@pytest.mark.parametrize(
    ("weights", "own", "expected"),
    [
        ([1] * 5 + [0] * 5, 1, 5),
        ([1e12] + [1] * 9, 1, 1),
        ([1] * 10, 1e6, math.inf),
        *(([value] * 10, value, 9) for value in (1, 0.1, 1 / 3, 7, 1e-300, 1e308)),
    ],
)
def test_known_answers(weights, own, expected):
    assert upper(ramp(10)[0], weights, own, 0.2) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.1, 1 - 0.9, 0.2, 1 / 3, 0.44, 0.7])
def test_equal_weights_give_the_unweighted_answer(alpha):
    for n in range(1, 120):
        plain = cs.calibrate_intervals(*ramp(n)).predict([0.0], alpha=alpha).upper[0]
        assert upper(ramp(n)[0], [0.1] * n, 0.1, alpha) == plain


@pytest.mark.parametrize("weights", [[-1] + [1] * 9, [math.nan] + [1] * 9, [0] * 10])
def test_bad_weights_are_refused(weights):
    with pytest.raises(cs.InputError, match="weights"):
        cs.calibrate_intervals(*ramp(10), weights=weights)


def test_results_report_the_effective_size_and_rows_with_no_support():
    calibration = cs.calibrate_intervals(*ramp(40), weights=[1, 3] * 20)
    with pytest.warns(cs.CoverageWarning, match="1 of 2 rows.*little or no data"):
        intervals = calibration.predict([0, 0], weights=[1, 100])
    assert intervals.guarantee.details["effective_sample_size"] == pytest.approx(32)


rows = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5), st.integers(0, 2)), min_size=1)
levels = st.sampled_from([0.1, 0.2, 0.3, 0.5])


@given(rows.filter(lambda r: any(w for _, w, _ in r)), st.integers(0, 5), levels)
def test_weights_agree_with_the_definition_overall_and_by_group(rows, own, alpha):
    y, weights, groups = np.array(rows, dtype=float).T
    assert upper(y, weights, own, alpha) == pytest.approx(reference(y, weights, own, alpha))
    calibration = cs.calibrate_intervals(y, 0 * y, weights=weights, groups=groups)
    found = calibration.predict([0] * 3, alpha=alpha, weights=[own] * 3, groups=[0, 1, 2]).upper
    expected = [reference(y[groups == g], weights[groups == g], own, alpha) for g in range(3)]
    assert found == pytest.approx(expected)


@given(st.lists(st.integers(0, 20), min_size=1), st.sampled_from([0.5, 0.93, 1.0]), levels)
def test_decay_agrees_with_the_definition(y, decay, alpha):
    weights = [decay ** (len(y) - place) for place in range(len(y))]
    found = cs.calibrate_intervals(y, [0] * len(y), decay=decay).predict([0], alpha=alpha).upper
    assert found[0] == pytest.approx(reference(y, weights, 1, alpha))


@pytest.mark.parametrize("score", ["lac", "margin", "top-k", cs.APS(randomized=False)])
@pytest.mark.parametrize("kind", ["weights", "class_weights"])
def test_weighted_sets_agree_with_the_definition(score, kind):
    rng = np.random.default_rng(0)
    proba, y, ratio = rng.dirichlet([1] * 3, 50), rng.integers(3, size=30), np.array([1, 2, 5])
    weights = rng.integers(1, 6, 50) if kind == "weights" else None
    settings = {"weights": weights[:30]} if kind == "weights" else {"class_weights": ratio}
    calibration = cs.calibrate_sets(y, proba[:30], score=score, **settings)
    new = {"weights": weights[30:]} if kind == "weights" else {}
    scores = calibration.score.scores(proba, 1.0)
    known, known_weights = scores[np.arange(30), y], weights[:30] if new else ratio[y]
    own = np.broadcast_to(weights[30:, None] if new else ratio, (20, 3))
    limits = np.vectorize(lambda w: reference(known, known_weights, w, 0.3), otypes=[float])(own)
    mask = calibration.predict(proba[30:], alpha=0.3, **new).mask
    assert (mask == (scores[30:] <= limits)).all()
    assert (mask == (calibration.p_values(proba[30:], **new) > 0.3 + 1e-12)).all()


# Two kinds of row, equally common at calibration. The second scores higher, and is then 3 in 4.
RATIO, SHARES, ROWS, ALPHA, TRIALS = np.array([1.0, 3.0]), np.array([0.25, 0.75]), 9, 0.3, 2500


def exact_coverage():
    """Scores are uniform on (0, 1) for the first kind and on (1, 2) for the second."""
    total = 0.0
    for heavy in range(ROWS + 1):
        light = ROWS - heavy
        positions = [k / (light + 1) for k in range(1, light + 1)]
        positions += [1 + k / (heavy + 1) for k in range(1, heavy + 1)]
        for kind in (0, 1):
            limit = reference(positions, [1] * light + [3] * heavy, RATIO[kind], ALPHA)
            total += math.comb(ROWS, heavy) / 2**ROWS * SHARES[kind] * np.clip(limit - kind, 0, 1)
    return total


def coverage_of(thresholds):
    return np.clip(thresholds - [0, 1], 0, 1) @ SHARES


@pytest.mark.guarantee("weighted", "weighted-groups")
@pytest.mark.parametrize("by_group", [False, True])
def test_weighted_coverage_under_covariate_shift(by_group):
    rng = np.random.default_rng(1)
    kinds = rng.integers(2, size=(TRIALS, ROWS))
    y = kinds + rng.random(kinds.shape)
    if by_group:
        groups = np.arange(TRIALS)
        calibration = cs.calibrate_intervals(
            y.ravel(), 0 * y.ravel(), weights=RATIO[kinds.ravel()], groups=groups.repeat(ROWS)
        )
        new = {"weights": np.tile(RATIO, TRIALS), "groups": groups.repeat(2)}
        found = calibration.predict(np.zeros(2 * TRIALS), alpha=ALPHA, **new).upper.reshape(-1, 2)
    else:
        found = [
            cs.calibrate_intervals(row, 0 * row, weights=RATIO[kind])
            .predict([0, 0], alpha=ALPHA, weights=RATIO)
            .upper
            for row, kind in zip(y, kinds, strict=True)
        ]
    assert exact_coverage() >= 1 - ALPHA
    assert_mean_is(coverage_of(np.array(found)), exact_coverage(), step=1 / (ROWS + 1))


@pytest.mark.guarantee("label-shift")
def test_coverage_under_label_shift():
    def proba(labels, draws):
        truth = 1 - (labels + draws) / 2
        return np.where(labels[:, None] == [0, 1], truth[:, None], 1 - truth[:, None])

    rng, trials = np.random.default_rng(2), []
    for _ in range(1000):
        y, new = rng.integers(2, size=ROWS), rng.choice(2, 50, p=SHARES)
        calibration = cs.calibrate_sets(y, proba(y, rng.random(ROWS)), class_weights=RATIO)
        trials.append(
            cs.coverage(calibration.predict(proba(new, rng.random(50)), alpha=ALPHA), new)
        )
    assert_mean_is(trials, exact_coverage(), step=1 / (ROWS + 1))


@pytest.mark.guarantee("recency")
def test_decay_covers_without_drift_and_follows_it():
    rng, weights = np.random.default_rng(3), 0.9 ** np.arange(12, 0, -1)
    found = [
        cs.calibrate_intervals(y, 0 * y, decay=0.9).predict([0], alpha=0.3).upper[0]
        for y in rng.random((1000, 12))
    ]
    # With no drift the weights lie in random order, and the k-th score covers k / 13.
    sums = rng.permuted(np.tile(weights, (100_000, 1)), axis=1).cumsum(axis=1)
    expected = np.mean((sums < 0.7 * (weights.sum() + 1)).sum(axis=1) + 1) / 13
    assert expected >= 0.7
    assert_mean_is(found, expected, step=1 / 13)

    y = rng.random(2000) * np.repeat([1, 2], [1800, 200])
    assert cs.calibrate_intervals(y, 0 * y).predict([0]).upper[0] < 1
    assert 1.7 < cs.calibrate_intervals(y, 0 * y, decay=0.98).predict([0]).upper[0] < 2


@pytest.mark.parametrize("kind", [pd.DatetimeIndex, lambda dates: dates.to_period("D")])
def test_decay_refuses_an_index_that_runs_backwards(kind):
    y = pd.Series(np.arange(40) % 2, kind(pd.date_range("2024-01-01", periods=40)))
    for calibrate in (
        lambda y: cs.calibrate_intervals(y, 0 * y, decay=0.99),
        lambda y: cs.calibrate_sets(y, np.full((40, 2), 0.5), decay=0.99),
        lambda y: cs.calibrate_boxes(y.to_frame(), 0 * y.to_frame(), decay=0.99, scale=[1]),
    ):
        calibrate(y)
        with pytest.raises(cs.InputError, match="oldest row first"):
            calibrate(y[::-1])
