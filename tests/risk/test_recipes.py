import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from support import assert_mean_is, reference_threshold

import coverset as cs
from coverset import (
    calibrate_abstention,
    calibrate_multilabel,
    calibrate_precision,
    calibrate_recall,
)


def cases(rng, n, decimals=9):
    """Scores that are each row's true chance, so the precision above t is (1 + t) / 2."""
    scores = rng.random(n).round(decimals)
    return rng.random(n) < scores, scores


@pytest.mark.parametrize("decimals", [1, 9])
def test_recall_is_the_conformal_threshold_of_the_positive_rows(decimals):
    y, scores = cases(np.random.default_rng(0), 120, decimals)
    threshold = -reference_threshold(-scores[y], 0.2)
    flags = calibrate_recall(np.where(y, "ill", "well"), scores, positive="ill").predict(
        scores, alpha=0.2
    )
    np.testing.assert_array_equal(flags.flagged, scores >= threshold)


@pytest.mark.parametrize("delta", [None, 0.1])
@pytest.mark.parametrize("decimals", [1, 9])
def test_multilabel_matches_the_full_table_of_losses(delta, decimals):
    Y, scores = (one.reshape(100, 3) for one in cases(np.random.default_rng(1), 300, decimals))
    grid, labelled = np.unique(scores), Y.any(axis=1)
    missed = (Y[..., None] & (scores[..., None] < grid)).sum(axis=1)[labelled]
    table = cs.calibrate_risk(missed / Y[labelled].sum(axis=1, keepdims=True), grid)
    sets = calibrate_multilabel(Y, scores).predict(scores, alpha=0.2, delta=delta)
    np.testing.assert_array_equal(sets.mask, scores >= table.threshold(alpha=0.2, delta=delta))
    assert sets.guarantee.n == labelled.sum() < 100


@pytest.mark.guarantee("recall")
def test_the_share_of_labels_missed_is_alpha():
    rng = np.random.default_rng(2)  # true labels score uniformly, so a threshold is its own risk
    single = [calibrate_recall([1] * 9, rng.random(9)) for _ in range(400)]
    assert_mean_is([one.threshold(alpha=0.3) for one in single], 0.3, step=0.1)
    several = [calibrate_multilabel(np.ones((9, 2)), rng.random((9, 2))) for _ in range(800)]
    assert_mean_is([one.threshold(alpha=0.3) for one in several], 5 / 19, step=1 / 19)


@pytest.mark.parametrize("decimals", [1, 9])
def test_precision_matches_a_binomial_test_of_each_candidate(decimals):
    y, scores = cases(np.random.default_rng(3), 2000, decimals)
    calibration = calibrate_precision(y, scores)
    candidates = calibration.thresholds
    p = [binom.cdf((~y[scores >= t]).sum(), (scores >= t).sum(), 0.2) for t in candidates]
    expected = candidates[np.array(p) <= 0.1 / len(candidates)].min()
    np.testing.assert_array_equal(
        calibration.predict(scores, alpha=0.2).flagged, scores >= expected
    )
    assert 0.6 <= expected < 0.75


@pytest.mark.guarantee("precision", "abstention")
@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
def test_an_error_rate_just_too_high_passes_for_a_share_delta_of_calibration_sets():
    rng, flagged, answered = np.random.default_rng(4), [], []
    for _ in range(1200):
        y, level = rng.random(10) < 0.5 - 1e-9, {"alpha": 0.5, "delta": 0.172}
        flags = calibrate_precision(np.append(y, True), [1] * 10 + [0], thresholds=[1])
        answers = calibrate_abstention(y, [[0.1, 0.9]] * 10, thresholds=[0.8])
        flagged.append(flags.threshold(**level) < math.inf)
        answered.append(answers.threshold(**level) < math.inf)
    for passes in (flagged, answered):
        assert_mean_is(passes, binom.cdf(3, 10, 0.5), step=binom.pmf(3, 10, 0.5))


@pytest.mark.guarantee("precision")
def test_candidates_taken_from_the_ranks_keep_the_promise():
    rng, passes = np.random.default_rng(5), []
    for _ in range(600):  # the score is noise, so every candidate is just too wrong
        calibration = calibrate_precision(rng.random(200) < 0.7 - 1e-9, rng.random(200))
        passes.append(len(calibration.qualified(alpha=0.3, delta=0.3)) > 0)
    assert 0.3 / 8 < np.mean(passes) <= 0.3


def test_abstention_is_precision_on_the_top_label():
    rng, classes = np.random.default_rng(6), np.array(["owl", "cat", "dog"])
    proba = rng.dirichlet([0.3] * 3, 1000)
    y = classes[(np.log(proba) + rng.gumbel(size=proba.shape)).argmax(axis=1)]
    answers = calibrate_abstention(y, proba, classes=classes).predict(proba, alpha=0.15)
    top = proba.max(axis=1)
    flags = calibrate_precision(classes[proba.argmax(axis=1)] == y, top).predict(top, alpha=0.15)
    np.testing.assert_array_equal(answers.answered, flags.flagged)
    assert 0.3 < answers.answered.mean() < 1
    assert (answers.prediction != y)[answers.answered].mean() < 0.15
    assert answers.guarantee.delta == 0.1


def test_a_model_that_is_good_enough_answers_every_row():
    calibration = calibrate_abstention([0] * 200, [[0.9, 0.1]] * 200)
    assert calibration.predict([[0.5, 0.5]]).answered.all()


def test_when_nothing_qualifies_each_recipe_says_so_and_takes_no_risk():
    y, scores, proba = [1, 0, 1], [0.2, 0.5, 0.9], [[0.8, 0.2], [0.5, 0.5], [0.1, 0.9]]
    with pytest.warns(cs.CoverageWarning, match="every row is flagged.*no threshold qualifies"):
        assert calibrate_recall(y, scores).predict([-9]).flagged.all()
    with pytest.warns(cs.CoverageWarning, match="no row is flagged"):
        assert not calibrate_precision(y, scores).predict([9]).flagged.any()
    with pytest.warns(cs.CoverageWarning, match="no row is answered"):
        assert not calibrate_abstention(y, proba).predict([[0, 1]]).answered.any()
    with pytest.warns(cs.CoverageWarning, match="every label is kept"):
        assert calibrate_multilabel([[1, 0]], [[0.9, 0.1]]).predict([[0, 0]]).mask.all()


def test_multilabel_matches_columns_by_name_and_reads_a_list_of_tables():
    Y = pd.DataFrame([[1, 1, 0]] * 9, columns=["sea", "sun", "ski"])
    scores = pd.DataFrame([[0.2, 0.9, 0.6]] * 9, columns=["ski", "sea", "sun"])
    calibration = calibrate_multilabel(Y, scores)
    assert calibration.predict(scores[:1], alpha=0.2).labels == [["sea", "sun"]]
    tables = [np.array([[1 - p, p]]) for p in (0.1, 0.7, 0.8)]
    assert calibration.predict(tables, alpha=0.2).labels == [["sun", "ski"]]


def test_every_recipe_answers_alike_after_saving(tmp_path):
    y, scores = cases(np.random.default_rng(7), 500)
    scores = pd.Series(scores, index=range(500, 1000))
    table = pd.DataFrame({"no": 1 - scores, "yes": scores})
    for calibration, new in [
        (calibrate_recall(y, scores), scores),
        (calibrate_precision(y, scores), scores),
        (calibrate_abstention(np.where(y, "yes", "no"), table), table),
        (calibrate_multilabel(np.column_stack([~y, y]), table), table),
    ]:
        calibration.save(tmp_path / "r.cset")
        before, after = (
            one.predict(new, alpha=0.25) for one in (calibration, cs.load(tmp_path / "r.cset"))
        )
        assert repr(before) == repr(after)
        pd.testing.assert_frame_equal(before.to_frame(), after.to_frame().loc[scores.index])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibrate_recall(["a", "b"], [1, 2]), "`positive` is needed"),
        (lambda: calibrate_recall([1, 2], [1, 2]), "`positive` is needed"),
        (lambda: calibrate_recall([0, 0], [1, 2]), "no row of the positive class"),
        (lambda: calibrate_precision([1, None], [1, 2]), "`y`, row 1"),
        (lambda: calibrate_precision([1, 0], [1, np.nan]), "`scores`, row 1"),
        (lambda: calibrate_precision([1, 0], np.eye(2)), r"proba\[:, 1\]"),
        (lambda: calibrate_multilabel([[2, 0]], [[1, 1]]), "with 1 and the others with 0"),
        (lambda: calibrate_multilabel([[0, 0]], [[1, 1]]), "marks no label"),
        (lambda: calibrate_multilabel([[1, 0]], [[1, 1]], classes=["a"]), "each of the 2 columns"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(cs.InputError, match=message):
        call()


def test_the_last_bits_of_a_repeated_score_do_not_change_its_flag():
    noisy = 0.3 + np.spacing(0.3) * np.arange(-8, 9)
    assert calibrate_recall([1] * 99, [0.3] * 99).predict(noisy).flagged.all()
    assert calibrate_multilabel([[1]] * 99, [[0.3]] * 99).predict(noisy[:, None]).mask.all()
    precision = calibrate_precision([0] * 500 + [1] * 500, [0.3] * 500 + [0.8] * 500)
    assert precision.predict([*noisy, 0.8]).flagged.tolist() == [False] * 17 + [True]
