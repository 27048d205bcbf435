import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import coverset as cs
from coverset._core.holdout import Holdout
from coverset._models.words import WordsColumn, _ridge
from coverset._tables.columns import Texts

WORDS = np.array([f"secret{k}" for k in range(40)])


def listings(n, seed):
    rng = np.random.default_rng(seed)
    chosen = rng.integers(len(WORDS), size=(n, 4))
    texts = [f"{' '.join(WORDS[row])}, lot n{seed}x{k}" for k, row in enumerate(chosen)]
    y = np.linspace(-2, 2, len(WORDS))[chosen].sum(axis=1) + 0.3 * rng.normal(size=n)
    return pd.DataFrame({"text": texts, "noise": rng.normal(size=n)}), y


def learn(texts, y, **structure):
    column = Texts.of("text", np.array(texts, dtype=object))
    return WordsColumn.learn(column, y[:, None], Holdout(len(y), 0, **structure))


def test_words_narrow_the_intervals_and_are_not_stored():
    (X, y), (new, truth) = listings(800, 0), listings(2_000, 1)
    model = cs.ConformalRegressor(effort="fast").fit(X, y)
    intervals = model.predict_interval(new)
    assert model.estimator_.encoder_.readings()["words"] == ["text"]
    assert intervals.width.mean() < 0.55 * 3.3 * y.std()
    assert 0.84 < intervals.contains(truth).mean() < 0.96
    assert b"secret" not in pickle.dumps(model)
    shouted = new.assign(text=new.text.str.upper())[:3]
    np.testing.assert_allclose(model.predict(shouted), intervals.prediction[:3])


def test_words_tell_many_classes_apart():
    rng = np.random.default_rng(0)
    y = rng.integers(30, size=1_500)
    chosen = np.where(
        rng.random((len(y), 4)) < 0.75, y[:, None], rng.integers(40, size=(len(y), 4))
    )
    X = pd.DataFrame({"text": [f"{' '.join(WORDS[row])} n{k}" for k, row in enumerate(chosen)]})
    model = cs.ConformalClassifier(effort="fast").fit(X[:900], y[:900])
    assert np.mean(model.predict(X[900:]) == y[900:]) > 0.8


def test_the_slopes_of_several_outputs_are_those_of_ridge_regression():
    rng = np.random.default_rng(0)
    design, target = rng.random((80, 20)) * (rng.random((80, 20)) < 0.2), rng.normal(size=(80, 5))
    exact = np.linalg.solve(design.T @ design + 2 * np.eye(20), design.T @ target)
    np.testing.assert_allclose(_ridge(csr_array(design), target, 2), exact, atol=3e-3)


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: ",".join("ABCDEFGHIJKL"[k] for k in row),
        lambda row: "_".join(f"tag{chr(97 + k)}" for k in row),
        lambda row: "".join(chr(0x4E00 + k) for k in row),
    ],
)
def test_letters_joined_tags_and_unspaced_scripts_are_words(spell):
    chosen = np.random.default_rng(0).integers(12, size=(600, 4))
    y = np.array([sum({*row}) for row in chosen.tolist()], float)
    _, pred = learn([spell(row) for row in chosen], y)
    assert np.corrcoef(pred[:, 0], y)[0, 1] > 0.9


def test_the_start_of_a_code_counts_but_not_that_of_an_id():
    serials = np.random.default_rng(0).integers(400, size=800)
    column, _ = learn([f"K{one:03}" for one in serials], serials // 100 * 1.0)
    low, high = column.encode(np.array(["K0new", "K3new"], dtype=object))[0][:, 0]
    assert high > low + 1
    assert not learn([f"K{one:03}" for one in range(400)], np.arange(400) // 100 * 1.0)


def test_blanks_or_a_placeholder_do_not_make_codes_of_ids():
    for filler in (None, "pending"):
        ids = [f"K{one:03}" if one % 3 else filler for one in range(400)]
        assert not learn(ids, np.arange(400) // 100 * 1.0)


@pytest.mark.parametrize("fitted", ["{:05}", "{}"])
def test_a_code_begins_alike_with_and_without_its_leading_zeros(fitted):
    codes = 1_000 + 50 * np.random.default_rng(0).integers(400, size=800)
    column, _ = learn([fitted.format(one) for one in codes], codes // 1_000 * 1.0)
    features = column.encode(np.array(["02134", 2134, "2134.0", "14134"], dtype=object))[0][:, 0]
    assert features[0] == features[1] == features[2] < features[3] - 1


def test_a_rare_word_and_a_blank_say_nothing():
    X, y = listings(400, 0)
    column, _ = learn(X.text, y)
    assert not column.encode(np.array(["n0x7", None, "unheard of"], dtype=object))[0].any()


def test_words_that_tell_nothing_are_left_out():
    X, _ = listings(400, 0)
    rng = np.random.default_rng(0)
    assert not any(learn(X.text, rng.normal(size=400)) for _ in range(10))


def test_words_that_only_name_an_entity_are_left_out_where_entities_are_new():
    who = np.repeat(np.arange(40), 10)
    texts = [f"{WORDS[one]} visit{k}" for k, one in enumerate(who)]
    y = np.random.default_rng(0).normal(size=40)[who]
    assert learn(texts, y)
    assert not learn(texts, y, entities=who)


def test_a_series_of_texts_is_one_column_as_a_list_is():
    X, y = listings(60, 0)
    found = [
        cs.ConformalRegressor(effort="fast").fit(texts, y).predict(texts).tolist()
        for texts in (X.text, X.text.tolist())
    ]
    assert found[0] == found[1]


def samples(joint):
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(50), 20)
    X = pd.DataFrame({"sample": [f"S{one}{joint}{k % 20}" for k, one in enumerate(who)]})
    return X, rng.normal(size=50)[who] + 0.3 * rng.normal(size=1_000)


@pytest.mark.parametrize("joint", "_-./")
def test_the_parts_of_an_id_are_no_words(joint):
    X, y = samples(joint)
    assert not learn(X["sample"], y)


def test_texts_that_name_new_subjects_get_a_warning_and_those_of_known_ones_do_not():
    X, y = samples(" visit ")
    known, like = np.split(np.random.default_rng(0).permutation(800), [700])
    model = cs.ConformalRegressor(effort="fast").fit(X.iloc[known], y[known])
    model.predict_interval(X.iloc[like])
    with pytest.warns(cs.CoverageWarning, match="'sample' in 200 of 200 rows, such as 'S40 visit"):
        model.predict_interval(X[800:])
