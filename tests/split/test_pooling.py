import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import reference_threshold

import coverset as cs

N = 600
BATCHES = [slice(0, 1), slice(1, 250), slice(250, 257), slice(257, N)]
rng = np.random.default_rng(0)
PRED = rng.normal(size=N)
Y = PRED + rng.normal(size=N)
PROBA = rng.dirichlet([1, 1, 1], N)
LABEL = rng.integers(0, 3, N)
PER_ROW = {
    "scale": rng.uniform(0.5, 2, N),
    "lower": PRED - 1,
    "upper": PRED + 1,
    "groups": np.array(["late", None, 7], dtype=object)[np.arange(N) // 200],
    "weights": rng.uniform(0.5, 2, N),
    "features": rng.random((N, 2)),
    "ids": np.arange(N),
}


def inputs(names, rows=slice(None)):
    return {name: PER_ROW[name][rows] for name in names.split()}


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("", {"clip": (-50, 50)}),
        ("scale", {"side": "equal-tailed"}),
        ("lower upper groups", {}),
        ("weights", {"side": "upper"}),
        ("weights groups", {}),
        ("features", {}),
        ("", {"decay": 0.99}),
    ],
)
def test_intervals_are_those_of_one_call(names, options, tmp_path):
    whole = cs.calibrate_intervals(Y, PRED, **inputs(names), **options)
    cs.pool(
        cs.calibrate_intervals(Y[rows], PRED[rows], **inputs(names, rows), **options)
        for rows in BATCHES
    ).save(tmp_path / "pooled.cset")
    found, expected = (
        calibration.predict(PRED[::20], **inputs(names, slice(0, N, 20)))
        for calibration in (cs.load(tmp_path / "pooled.cset"), whole)
    )
    assert_array_equal([found.lower, found.upper], [expected.lower, expected.upper])
    assert found.guarantee == expected.guarantee


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("", {"score": "aps", "random_state": 4}),
        ("ids", {"score": cs.RAPS(0.1, 1), "logits": True}),
        ("", {"per_class": True}),
        ("groups", {"per_class": True}),
        ("weights", {"score": "margin"}),
        ("", {"class_weights": [1, 2, 0.5]}),
        ("", {"decay": 0.99}),
    ],
)
def test_sets_are_those_of_one_call(names, options):
    whole = cs.calibrate_sets(LABEL, PROBA, **inputs(names), **options)
    pooled = cs.pool(
        cs.calibrate_sets(LABEL[rows], PROBA[rows], **inputs(names, rows), **options)
        for rows in BATCHES
    )
    assert_array_equal(*(each.p_values(PROBA, **inputs(names)) for each in (pooled, whole)))
    assert_array_equal(*(each.predict(PROBA, **inputs(names)).mask for each in (pooled, whole)))


@given(st.lists(st.lists(st.integers(0, 20), min_size=1, max_size=8), min_size=1, max_size=5))
def test_agrees_with_the_definition(batches):
    pooled = cs.pool(cs.calibrate_intervals(y, [0] * len(y)) for y in batches)
    expected = reference_threshold([y for batch in batches for y in batch], 0.5)
    assert pooled.predict([0], alpha=0.5).upper == pytest.approx(expected, rel=1e-12)


def test_batches_are_freed_as_they_go():
    seen = []

    def calibrated():
        assert all(batch() is None for batch in seen)
        proba = PROBA.copy()
        seen.append(weakref.ref(proba))
        return cs.calibrate_sets(LABEL, proba)

    assert cs.pool(calibrated() for _ in range(3)).n == 3 * N


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ({}, {"score": "aps"}, r"score: batch 0 has LAC\(\), and batch 1 has APS"),
        ({"score": cs.SAPS(0.1)}, {"score": cs.SAPS(0.2)}, "tuned on each batch"),
        ({}, {"classes": [2, 1, 0]}, "classes"),
        ({}, {"random_state": 1}, "random_state"),
        ({}, {"logits": True}, "logits"),
        ({}, inputs("groups"), "options"),
        ({"decay": 0.9}, {"decay": 0.99}, "decay"),
        ({"class_weights": [1, 1, 2]}, {"class_weights": [1, 2, 1]}, "class_weights"),
        (inputs("features"), {"features": PRED}, "number of features"),
        ({"per_class": True}, {"per_class": "clustered"}, "batch 1 .* cluster the classes"),
    ],
)
def test_batches_that_differ_are_refused(one, other, message):
    with pytest.raises(cs.InputError, match=message):
        cs.pool(cs.calibrate_sets(LABEL, PROBA, **options) for options in (one, other))


def test_what_is_not_a_run_of_calibrations_is_refused():
    intervals = cs.calibrate_intervals(Y, PRED)
    for calibrations, message in [
        ([], "is empty"),
        (intervals, "a list or a generator"),
        ([(Y, PRED)], "is a tuple"),
        ([intervals, cs.calibrate_sets(LABEL, PROBA)], "kind"),
        ([intervals, cs.calibrate_intervals(Y, PRED, side="upper")], "side='upper'"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.pool(calibrations)
