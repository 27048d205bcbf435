import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier
from support import draw_labels, reference_threshold

import coverset as cs
from coverset._core import arrays
from coverset._scores.names import SET_SCORES

SETTLED = [cs.LAC(), cs.Margin(), cs.TopK(), cs.APS(), cs.RAPS(0.125, 1), cs.SAPS(0.25)]


def reference_score(score, row, label, u):
    """Each score from its definition, in exact fractions."""
    row, u = [Fraction(p) for p in row], Fraction(u)
    own = row[label]
    above, tied = [p for p in row if p > own], [p for p in row if p == own]
    if isinstance(score, cs.LAC):
        return 1 - own
    if isinstance(score, cs.Margin):
        return max(row[:label] + row[label + 1 :]) - own
    if isinstance(score, cs.TopK):
        return len(above) + u * len(tied)
    if isinstance(score, cs.SAPS):
        steps = [max(row)] + [Fraction(score.weight)] * len(row)
        return sum(steps[: len(above)]) + u * sum(steps[len(above) : len(above) + len(tied)])
    extra = getattr(score, "penalty", 0) * max(
        0, len(above + tied) - getattr(score, "free_ranks", 0)
    )
    return sum(above) + u * sum(tied) + Fraction(extra)


def tied_rows(rng, rows, classes):
    """Multiples of 1/16, so ties abound and floats are exact."""
    return rng.multinomial(16, rng.dirichlet(np.ones(classes), rows)) / 16


@pytest.mark.parametrize("score", SETTLED, ids=repr)
@given(seed=st.integers(0, 10**6), classes=st.integers(2, 26))
def test_every_kernel_agrees_with_the_definition(score, seed, classes):
    rng = np.random.default_rng(seed)
    proba, u = tied_rows(rng, 4, classes), rng.integers(1, 9, (4, 1)) / 8
    expected = np.array(
        [
            [float(reference_score(score, list(p), k, d)) for k in range(classes)]
            for p, [d] in zip(proba, u, strict=True)
        ]
    )
    np.testing.assert_array_equal(score.scores(proba, u), expected)
    columns = rng.integers(classes, size=(4, 1))
    own = np.take_along_axis(expected, columns, axis=1)
    np.testing.assert_array_equal(score.of_labels(proba, columns, u), own)
    for threshold in (own, own - 1e-9, float(own[0, 0]), -5.0, math.inf):
        np.testing.assert_array_equal(score.members(proba, threshold, u), expected <= threshold)


@pytest.mark.parametrize("score", SETTLED, ids=repr)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sorting_and_not_sorting_agree_to_the_last_bit(score, dtype):
    rng = np.random.default_rng(0)
    proba, u = rng.dirichlet(np.full(300, 0.05), 200).astype(dtype), rng.random((200, 1))
    columns = rng.integers(300, size=(200, 1))
    own, every = score.of_labels(proba, columns, u), score.scores(proba, u)
    np.testing.assert_array_equal(own, np.take_along_axis(every, columns, axis=1))
    np.testing.assert_array_equal(score.members(proba, own, u), every <= own)


@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
@pytest.mark.parametrize("score", [cs.LAC(), cs.APS(randomized=False)], ids=repr)
@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("grouped", [False, True])
def test_every_rule_agrees_with_the_definition(score, per_class, grouped):
    rng = np.random.default_rng(1)
    proba, groups = tied_rows(rng, 80, 3), rng.integers(2, size=80) * grouped
    y = draw_labels(rng, proba)
    scores = np.array([[reference_score(score, list(p), k, 1) for k in range(3)] for p in proba])
    extras = {"groups": groups} if grouped else {}
    calibration = cs.calibrate_sets(y, proba, score=score, per_class=per_class, **extras)
    mask = calibration.predict(proba, alpha=0.3, **extras).mask
    p_values = calibration.p_values(proba, **extras)
    for (row, label), value in np.ndenumerate(scores):
        peers = scores[np.arange(80), y][(groups == groups[row]) & ((y == label) | (not per_class))]
        assert mask[row, label] == (value <= reference_threshold(peers, 0.3))
        assert p_values[row, label] == pytest.approx(
            (1 + (peers >= value).sum()) / (len(peers) + 1)
        )


def test_one_hot_rows_tie_under_plain_aps():
    y = np.arange(20) % 3
    proba = np.eye(3)[np.where(np.arange(20) < 6, (y + 1) % 3, y)]
    assert cs.calibrate_sets(y, proba, score=cs.APS(randomized=False)).predict(proba).mask.all()


@pytest.fixture(scope="module")
def tree_on_digits():
    X, y = load_digits(return_X_y=True)
    tree = DecisionTreeClassifier(random_state=0).fit(X[:600], y[:600])
    return tree.predict_proba(X[600:]), y[600:]


@pytest.mark.parametrize("score", SET_SCORES)
def test_a_trees_probabilities_are_covered(tree_on_digits, score):
    proba, y = tree_on_digits
    covered = []
    for seed in range(60):
        known, new = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
        calibration = cs.calibrate_sets(y[known], proba[known], score=score, random_state=seed)
        covered.append(cs.coverage(calibration.predict(proba[new]), y[new]))
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_lac_keeps_the_probability_at_the_threshold(dtype):
    for p in np.arange(1, 100) / 100:
        proba = np.array([[p, 1 - p]] * 9, dtype=dtype)
        assert cs.calibrate_sets([0] * 9, proba).predict(proba).mask[:, 0].all()


@pytest.mark.parametrize("score", ["aps", "raps", "saps"])
@pytest.mark.parametrize("with_ids", [False, True])
def test_a_row_gets_the_same_set_in_any_batch(score, with_ids, monkeypatch):
    rng = np.random.default_rng(2)
    proba = rng.dirichlet(np.ones(20), 700)
    ids = np.array([f"row {k}" for k in range(700)])

    def keyed(rows):
        return {"ids": ids[rows]} if with_ids else {}

    known, new = slice(500), np.arange(500, 700)
    y = draw_labels(rng, proba)
    calibration = cs.calibrate_sets(y[known], proba[known], score=score, **keyed(known))
    together = calibration.predict(proba[new], **keyed(new)).mask
    alone = np.vstack([calibration.predict(proba[[k]], **keyed([k])).mask for k in new])
    np.testing.assert_array_equal(alone, together)
    assert 0.82 < alone[np.arange(200), y[new]].mean() < 0.97
    monkeypatch.setattr(arrays, "_CPU_BLOCK", 60)
    monkeypatch.setattr(arrays, "cores", lambda: 3)
    backwards = calibration.predict(proba[new[::-1]], **keyed(new[::-1])).mask
    np.testing.assert_array_equal(backwards[::-1], together)
    jittered = calibration.predict(proba[new] * (1 + 2e-16), **keyed(new)).mask
    np.testing.assert_array_equal(jittered, together)


@pytest.mark.parametrize("score", SET_SCORES)
@pytest.mark.parametrize("classes", [["b", "a"], [True, False], [1, 0, -1], [30, 10, 20], [1, "x"]])
def test_labels_go_through_classes(score, classes):
    rng = np.random.default_rng(3)
    proba = rng.dirichlet(np.ones(len(classes)), 50)
    columns = draw_labels(rng, proba)
    y = [classes[k] for k in columns]
    named = cs.Ordinal(classes) if score == "ordinal" else score  # or numbers go by their size
    sets = cs.calibrate_sets(y, proba, classes=classes, score=named).predict(proba)
    plain = cs.calibrate_sets(columns, proba, score=score).predict(proba)
    np.testing.assert_array_equal(sets.mask, plain.mask)
    assert sets.labels == [[classes[k] for k in row] for row in plain.labels]
    np.testing.assert_array_equal(sets.contains(y), plain.contains(columns))


def test_a_frames_columns_are_matched_by_name():
    frame = pd.DataFrame({"cat": [0.9] * 9, "dog": [0.1] * 9}, index=range(10, 19))
    for classes in (None, ["dog", "cat"]):
        calibration = cs.calibrate_sets(["cat"] * 9, frame, classes=classes)
        sets = calibration.predict(frame[["dog", "cat"]])
        assert sets.to_frame().loc[10].tolist() == [["cat"], 1]
    with pytest.raises(ValueError, match="calibration had"):
        calibration.predict(frame.rename(columns={"dog": "cow"}))


def test_an_absent_class():
    proba = np.array([[0.8, 0.15, 0.05]] * 9 + [[0.1, 0.85, 0.05]] * 9)
    y = [0] * 9 + [1] * 9
    assert cs.calibrate_sets(y, proba).predict(proba[:1]).labels == [[0]]
    with pytest.warns(cs.CoverageWarning, match=r"class 2 \(0 rows\)"):
        assert cs.calibrate_sets(y, proba, per_class=True).predict(proba[:1]).labels == [[0, 2]]


def test_a_truth_with_no_column_is_never_dropped():
    proba = np.full((9, 2), 0.5)
    with pytest.raises(ValueError, match=r"row 8.*'cow'"):
        cs.calibrate_sets(["cat"] * 8 + ["cow"], proba, classes=["cat", "dog"])
    with pytest.raises(ValueError, match=r"is -1.*`classes`"):
        cs.calibrate_sets([-1] * 9, proba)
    sets = cs.calibrate_sets([0] * 9, proba).predict(proba[:2])
    assert sets.contains([0, 7]).tolist() == [True, False]


def test_labels_spelled_otherwise_are_not_measured_as_all_missed():
    proba = np.tile([0.9, 0.1], (9, 1))
    sets = cs.calibrate_sets(["cat"] * 9, proba, classes=["cat", "dog"]).predict(proba[:2])
    assert cs.coverage(sets, ["dog", "cow"]) == 0
    with pytest.raises(ValueError, match=r"'Cat'.*Spell the labels alike"):
        cs.coverage(sets, ["Cat", "Dog"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([2.0, 3.5], "logits"),
        ([-0.5, 1.5], "negative"),
        ([math.nan, 1], "NaN"),
        ([0.2, 0.2], "0.4"),
    ],
)
@pytest.mark.parametrize("score", ["lac", "raps"])
def test_what_is_not_a_probability_is_refused(row, message, score):
    good = np.full((600, 2), 0.5)
    bad = np.vstack([good[1:], row])
    with pytest.raises(ValueError, match=f"row 599.*{message}"):
        cs.calibrate_sets([0] * 600, bad, score=score)
    with pytest.raises(ValueError, match=f"row 599.*{message}"):
        cs.calibrate_sets([0] * 600, good, score=score).predict(bad)


def test_logits():
    rng = np.random.default_rng(4)
    proba = rng.dirichlet(np.ones(5), 200)
    y, logits = draw_labels(rng, proba), np.log(proba) + 800
    expected = cs.calibrate_sets(y[:99], proba[:99], score="aps").predict(proba[99:]).mask
    calibration = cs.calibrate_sets(y[:99], logits[:99], score="aps", logits=True)
    np.testing.assert_array_equal(calibration.predict(logits[99:]).mask, expected)
    np.testing.assert_array_equal(calibration.predict(proba[99:], logits=False).mask, expected)


class Surprise(cs.SetScore):
    def scores(self, proba, u):
        return -np.log2(proba)


def test_p_values_of_a_score_of_ones_own():
    proba = np.array([[p, 1 - p] for p in (1 / 2, 1 / 4, 1 / 4, 1 / 8)])
    calibration = cs.calibrate_sets([0] * 4, proba, score=Surprise())
    new = np.tile(proba[1], (2000, 1))
    assert calibration.p_values(new)[0, 0] == 0.8
    u = (5 * calibration.p_values(new, smoothed=True, ids=range(2000))[:, 0] - 1) / 3
    np.testing.assert_allclose(np.sort(u), np.linspace(0, 1, 2000), atol=0.04)


def test_nonempty_and_the_measures_of_sets():
    calibration = cs.calibrate_sets([0] * 9, [[0.9, 0.1]] * 9)
    new = [[0.4, 0.6], [0.95, 0.05]]
    sets = calibration.predict(new)
    assert (cs.empty_share(sets), cs.singleton_share(sets), cs.mean_size(sets)) == (0.5, 0.5, 0.5)
    assert calibration.predict(new, nonempty=True).labels == [[1], [0]]
    assert len(calibration.predict(np.empty((0, 2)))) == 0


@pytest.mark.parametrize("score", ["raps", "saps"])
def test_tuning_never_sees_the_rows_that_calibrate(score):
    rng = np.random.default_rng(5)
    proba = rng.dirichlet(np.full(30, 0.2), 1000)
    y = draw_labels(rng, proba)
    calibration = cs.calibrate_sets(y, proba, score=score)
    assert calibration.n == 800
    kept = np.sort(np.random.default_rng(0).permutation(1000)[200:])
    fixed = cs.calibrate_sets(y[kept], proba[kept], score=calibration.score)
    assert fixed.thresholds() == calibration.thresholds()
    y[kept] = 0
    assert cs.calibrate_sets(y, proba, score=score).score == calibration.score
    assert cs.calibrate_sets(y[:400], proba[:400], score=score).n == 400


def test_labels_stay_text_in_a_notebook():
    sets = cs.calibrate_sets(["<b>"] * 9, [[1, 0]] * 9, classes=["<b>", "x"]).predict([[1, 0]])
    assert "&lt;b&gt;" in sets._repr_html_()


@pytest.mark.parametrize("score", ["lac", "margin", "aps"])
def test_a_repeated_row_keeps_its_label_when_served_alone(score):
    for logits in np.random.default_rng(6).normal(0, 3, (100, 1, 9)):
        copies = np.repeat(logits, 50, axis=0)
        calibration = cs.calibrate_sets([3] * 50, copies, score=score, logits=True)
        assert calibration.predict(logits).mask[0, 3]
        assert calibration.p_values(logits)[0, 3] == 1


@pytest.mark.parametrize("score", ["lac", "aps", "top-k"])
def test_smoothed_p_values_of_repeated_rows_are_uniform_or_refused(score):
    rng = np.random.default_rng(11)
    proba = np.array([[0.7, 0.3], [0.4, 0.6]])[rng.integers(2, size=6000)]
    y, old, new = draw_labels(rng, proba), slice(3000), slice(3000, None)
    with pytest.raises(cs.InputError, match="`ids` is needed"):
        cs.calibrate_sets(y[old], proba[old], score=score).p_values(proba[new], smoothed=True)
    calibration = cs.calibrate_sets(y[old], proba[old], score=score, ids=range(3000))
    found = calibration.p_values(proba[new], smoothed=True, ids=range(3000, 6000))
    uniform = np.linspace(0, 1, 3000)
    np.testing.assert_allclose(np.sort(found[np.arange(3000), y[new]]), uniform, atol=0.05)
    distinct = rng.dirichlet([1, 1], 6000)
    assert cs.calibrate_sets(y, distinct, score=score).p_values(distinct, smoothed=True).all()
