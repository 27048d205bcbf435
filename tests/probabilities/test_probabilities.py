import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from support import assert_mean_is

import coverset as cs
from coverset import brier_score, calibration_error

METHODS = ["venn-abers", "platt", "isotonic", "temperature"]


def two_columns(chances):
    return np.column_stack([1 - np.asarray(chances), chances])


def overconfident(rng, n, classes):
    """Truths drawn from some logits, and a model that triples those logits."""
    logits = rng.normal(size=(n, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), softmax(3 * logits, axis=1)


def reference_pair(chances, hits, new):
    """The isotonic fit at the new row, added as a miss and as a hit, by the minimax formula."""
    x = np.append(chances, new)
    starts, ends = np.unique(x[x <= new]), np.unique(x[x >= new])
    within = (starts[:, None, None] <= x) & (x <= ends[:, None])
    means = [within @ np.append(hits, label) / within.sum(axis=2) for label in (0.0, 1.0)]
    return [table.min(axis=1).max() for table in means]


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), min_size=1, max_size=40))
def test_venn_abers_matches_its_definition_with_ties(rows):
    chances, hits = np.array([row[0] for row in rows]) / 12, [row[1] for row in rows]
    new = np.arange(25) / 24
    found = cs.calibrate_probabilities(hits, two_columns(chances)).predict(two_columns(new))
    lower, upper = np.transpose([reference_pair(chances, hits, one) for one in new])
    np.testing.assert_allclose(found.lower, np.column_stack([1 - upper, lower]), atol=1e-12)
    np.testing.assert_allclose(found.upper, np.column_stack([1 - lower, upper]), atol=1e-12)
    np.testing.assert_allclose(found.proba, two_columns(upper / (1 - lower + upper)))


def test_venn_abers_matches_a_refit_for_each_of_many_classes():
    rng = np.random.default_rng(0)
    (y, proba), (_, new) = overconfident(rng, 1500, 3), overconfident(rng, 30, 3)
    found = cs.calibrate_probabilities(y, proba).predict(new)
    for (row, column), chance in np.ndenumerate(new):
        for label, bounds in enumerate([found.lower, found.upper]):
            x, hits = np.append(proba[:, column], chance), np.append(y == column, label)
            refit = IsotonicRegression().fit_transform(x, hits)[-1]
            outer = (min, max)[label](refit, found.proba[row, column])
            assert bounds[row, column] == pytest.approx(outer)
    np.testing.assert_allclose(found.proba.sum(axis=1), 1)


@pytest.mark.parametrize(("rows", "classes"), [(30, 2), (30, 3), (3000, 3), (500, 20)])
def test_the_merged_probability_lies_within_its_bounds(rows, classes):
    rng = np.random.default_rng(2)
    calibration = cs.calibrate_probabilities(*overconfident(rng, rows, classes))
    found = calibration.predict(overconfident(rng, 500, classes)[1])
    assert ((found.lower <= found.proba) & (found.proba <= found.upper)).all()
    np.testing.assert_allclose(found.proba.sum(axis=1), 1)
    assert "which the true label picks" in str(found.guarantee)


def test_many_unlikely_classes_do_not_drain_the_likely_one():
    rng = np.random.default_rng(9)
    logits = 4 * rng.normal(size=(4000, 50))
    y, proba = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), softmax(logits, axis=1)
    found = cs.calibrate_probabilities(y[:1000], proba[:1000]).predict(proba[1000:])
    assert calibration_error(y[1000:], found) < 0.06


@pytest.mark.guarantee("venn-abers")
def test_the_bound_of_the_true_label_is_perfectly_calibrated():
    """Each row of a bag is the new row in turn, which is the exact average over its orders."""
    rng = np.random.default_rng(1)
    for _ in range(20):
        chances = rng.integers(0, 8, 15) / 7
        y, proba = (rng.random(15) < chances**2).astype(int), two_columns(chances)
        chosen = np.empty(15)
        for row in range(15):
            others = np.arange(15) != row
            found = cs.calibrate_probabilities(y[others], proba[others]).predict(proba[[row]])
            chosen[row] = (found.upper if y[row] else found.lower)[0, 1].round(12)
        for value in set(chosen):
            assert y[chosen == value].mean() == pytest.approx(value)


@pytest.mark.guarantee("rescaled")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("classes", [2, 4])
def test_overconfidence_is_removed(method, classes):
    rng = np.random.default_rng(2)
    (y, proba), (truth, new) = (overconfident(rng, n, classes) for n in (20_000, 5000))
    found = cs.calibrate_probabilities(y, proba, method=method).predict(new)
    is_right = found.proba.argmax(axis=1) == truth
    assert_mean_is(found.proba.max(axis=1) - is_right, 0, step=0.1)
    assert calibration_error(truth, found) < calibration_error(truth, new) / 3
    assert brier_score(truth, found) < brier_score(truth, new)
    assert (found.lower is None) == (found.guarantee.kind == "approximate")


def test_isotonic_matches_scikit_learn():
    y, proba = overconfident(np.random.default_rng(3), 300, 2)
    proba, new = two_columns(proba[:, 1].round(2)), np.linspace(0, 1, 333)
    found = cs.calibrate_probabilities(y, proba, method="isotonic").predict(two_columns(new))
    expected = IsotonicRegression(out_of_bounds="clip").fit(proba[:, 1], y).predict(new)
    np.testing.assert_allclose(found.proba[:, 1], expected, atol=1e-12)


def test_platt_matches_a_logistic_regression_on_softened_targets():
    y, proba = overconfident(np.random.default_rng(4), 300, 2)
    odds = logit(proba[:, 1:])
    soft = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / (300 - y.sum() + 2))
    model = LogisticRegression(tol=1e-10)
    model.fit(np.vstack([odds, odds]), [1] * 300 + [0] * 300, 1e12 * np.append(soft, 1 - soft))
    found = cs.calibrate_probabilities(y, proba, method="platt").predict(proba)
    np.testing.assert_allclose(found.proba[:, 1], expit(model.decision_function(odds)), atol=1e-5)


@pytest.mark.parametrize("size", [1, 1000])
def test_the_temperature_has_the_least_log_loss_for_logits_of_any_size(size):
    y, proba = overconfident(np.random.default_rng(5), 400, 3)
    logits = size * np.log(proba) + 7
    found = cs.calibrate_probabilities(y, logits, method="temperature", logits=True).predict(logits)
    losses = [log_loss(y, softmax(logits / one / size, axis=1)) for one in np.linspace(2, 4, 41)]
    assert min(losses) - 1e-4 < log_loss(y, found.proba) <= min(losses)


@pytest.mark.parametrize("method", METHODS)
def test_probabilities_of_exactly_0_and_1_do_not_rule_the_fit(method):
    rng = np.random.default_rng(6)
    chances = rng.integers(0, 11, 4000) / 10
    y, proba = rng.random(4000) < chances.clip(0.03, 0.97), two_columns(chances)
    found = cs.calibrate_probabilities(y, proba, method=method).predict(proba)
    assert abs(found.proba[:, 1] - chances).max() < 0.08


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_constant_model_gets_the_base_rate(method):
    y, proba = [1] * 300 + [0] * 700, [[0.1, 0.9]] * 1000
    found = cs.calibrate_probabilities(y, proba, method=method).predict(proba[:1])
    assert found.proba[0, 1] == pytest.approx(0.3, abs=0.002)


def test_a_model_that_is_never_wrong_is_not_made_certain():
    proba = [[0.8, 0.2], [0.3, 0.7]]
    with pytest.warns(cs.CoverageWarning, match="right on every calibration row"):
        calibration = cs.calibrate_probabilities([0, 1], proba, method="temperature")
    np.testing.assert_allclose(calibration.predict(proba).proba, proba)


def test_a_single_observed_class_widens_venn_abers_and_stops_the_others():
    y, proba = [0] * 9, two_columns(np.arange(1, 10) / 20)
    found = cs.calibrate_probabilities(y, proba).predict(two_columns([0, 0.9]))
    np.testing.assert_allclose([found.lower[:, 1], found.upper[:, 1]], [[0, 0], [0.1, 1]])
    for method in METHODS[1:]:
        with pytest.raises(cs.InputError, match="no row of the class 1"):
            cs.calibrate_probabilities(y, proba, method=method)


@pytest.mark.parametrize("method", METHODS)
def test_labels_and_column_names_survive_saving(method, tmp_path):
    y, proba = overconfident(np.random.default_rng(7), 200, 3)
    names = np.array(["owl", "cat", "dog"])
    frame = pd.DataFrame(proba, columns=names, index=range(500, 700))
    cs.calibrate_probabilities(names[y], frame, method=method).save(tmp_path / "p.cset")
    found = cs.load(tmp_path / "p.cset").predict(frame[["dog", "owl", "cat"]])
    expected = cs.calibrate_probabilities(y, proba, method=method).predict(proba)
    np.testing.assert_allclose(found.proba, expected.proba, atol=1e-7)
    assert found.to_frame().loc[500, "proba_cat"] == found.proba[0, 1]
    assert len(cs.load(tmp_path / "p.cset").predict(frame[:0])) == 0


@pytest.mark.parametrize(
    ("y", "proba", "options", "message"),
    [
        ([0, 1], [[0.5, 0.5], [np.nan, 0.5]], {}, "row 1.*NaN"),
        ([0, None], [[0.5, 0.5]] * 2, {}, "`y`, row 1.*missing"),
        ([0, 1], [[2.0, -1.0]] * 2, {}, "logits=True"),
        ([0, 1], [[0, -np.inf]] * 2, {"method": "temperature", "logits": True}, "row 1.*-inf"),
        ([0, 1], [0.2, 0.7], {}, "column for each class"),
        ([0, 0], [[1.0], [1.0]], {}, "at least two classes"),
        ([0, 1], [[0.5, 0.5]] * 2, {"method": "beta"}, "must be one of"),
    ],
)
def test_bad_input_is_refused(y, proba, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.calibrate_probabilities(y, proba, **options)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_brier_score_matches_scikit_learn(classes):
    y, proba = overconfident(np.random.default_rng(8), 100, classes)
    each = [brier_score_loss(y == k, proba[:, k]) for k in range(classes)]
    assert brier_score(y, proba) == pytest.approx(each[1] if classes == 2 else sum(each))


def test_the_calibration_error_weighs_each_bin_by_its_rows():
    proba = two_columns([0.1, 0.2, 0.3, 0.9])
    found = calibration_error(["n", "y", "y", "y"], proba, classes=["n", "y"], bins=2)
    assert found == pytest.approx(0.75 * (2 / 3 - 0.2) + 0.25 * 0.1)
    assert calibration_error([0, 1], [[0.7, 0.2, 0.1]] * 2) == pytest.approx(0.2)


@pytest.mark.guarantee("implied-sets")
def test_an_audit_holds_probabilities_to_the_sets_that_they_imply():
    rng, shares = np.random.default_rng(0), [0.62, 0.2, 0.1, 0.08]
    y, proba = rng.choice(4, 20_000, p=shares), np.full((20_000, 4), 0.25)
    found = cs.calibrate_probabilities(y[:10_000], proba[:10_000]).predict(proba[10_000:])
    assert_mean_is(1 - found.losses(y[10_000:]), 0.92, step=0.08)


def test_an_audit_passes_sound_probabilities_of_many_classes_and_fails_overconfident_ones():
    rng = np.random.default_rng(0)
    proba = rng.dirichlet([0.5] * 19 + [0.03], 8000)  # its sets seldom hold the last class
    y = (proba.cumsum(axis=1) < rng.random((8000, 1))).sum(axis=1)
    found = cs.calibrate_probabilities(y[:500], proba[:500]).predict(proba[500:])
    report = cs.audit(found, y[500:])
    assert report.overall.coverage > 0.9
    assert not report.findings
    noisy = np.where(rng.random(7500) < 0.3, rng.integers(20, size=7500), y[500:])
    assert cs.audit(found, noisy).overall.fails
