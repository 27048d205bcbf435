"""Tables in which rows were made up between others of a class, as by SMOTE."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from support import assert_mean_is

import coverset as cs
from coverset._tables.structure.interpolated import find_interpolated
from coverset._tables.structure.survey import Survey

pytestmark = pytest.mark.filterwarnings("ignore:A class is rare")


def real(rng, n, shares=(0.85, 0.15)):
    y = rng.choice(len(shares), n, p=shares)
    return rng.normal(size=(n, 4)) + np.eye(4)[y], y


def smote(rng, X, y):
    """By the definition of Chawla et al. (2002), until the classes are equal."""
    for label, lacking in enumerate(np.bincount(y).max() - np.bincount(y)):
        own = X[y == label]
        first = rng.integers(len(own), size=lacking)
        second = KDTree(own).query(own, 6)[1][first, rng.integers(1, 6, lacking)]
        made = own[first] + rng.random((lacking, 1)) * (own[second] - own[first])
        X, y = np.vstack([X, made]), np.r_[y, [label] * lacking].astype(int)
    return X, y


def found(X, y):
    made = find_interpolated(Survey.of(X), y)
    return np.isin(np.arange(len(y)), [] if made is None else made)


@pytest.mark.parametrize(
    "stored", [lambda X: X, lambda X: X * [1, 10, 100, 1_000] + 7, lambda X: X[:, :2]]
)
def test_the_made_up_rows_of_each_class_are_picked_out_in_any_order(stored):
    rng = np.random.default_rng(0)
    X, y = smote(rng, *real(rng, 400, (0.7, 0.2, 0.1)))
    order = rng.permutation(len(y))
    is_found = found(stored(X)[order], y[order])
    assert is_found[order >= 400].mean() > 0.97
    assert not is_found[order < 400].any()


@pytest.mark.parametrize("stored", [lambda X: X.astype(np.float32), lambda X: (30 * X).astype(int)])
def test_rounded_ones_are_told_by_their_place_at_the_end(stored):
    rng = np.random.default_rng(0)
    X, y = smote(rng, *real(rng, 400, (0.7, 0.2, 0.1)))
    is_found = found(stored(X), y)
    assert is_found[400:].all()
    assert not is_found[:395].any()


@pytest.mark.parametrize("kind", ["fresh", "copies"])
def test_other_rows_that_fill_up_a_class_are_kept(kind):
    rng = np.random.default_rng(0)
    X, y = real(rng, 400)
    own, lacking = X[y == 1], np.ptp(np.bincount(y))
    more = rng.normal(own.mean(axis=0), size=(lacking, 4))
    more = more if kind == "fresh" else rng.choice(own, lacking)
    assert not found(np.vstack([X, more]), np.r_[y, [1] * lacking]).any()


def test_real_rows_of_a_grid_are_kept_among_made_up_ones():
    rng = np.random.default_rng(0)
    X, y = real(rng, 600)
    X, y = smote(rng, (3 * X[:, :3]).round() / 7, y)
    order = rng.permutation(len(y))
    is_found = found(X[order], y[order])
    assert is_found[order >= 600].mean() > 0.5
    assert not is_found[order < 600].any()


def test_a_table_that_was_sorted_by_class_keeps_its_real_rows():
    rng = np.random.default_rng(0)
    X, y = real(rng, 800)
    is_found = found(*smote(rng, X[np.argsort(y)], np.sort(y)))
    assert is_found[800:].mean() > 0.97
    assert not is_found[:800].any()


def test_a_large_class_is_searched_in_parts():
    rng = np.random.default_rng(0)
    X, y = smote(rng, *real(rng, 2_500))
    order = rng.permutation(len(y))
    assert np.mean(found(X[order], y[order]) == (order >= 2_500)) > 0.99


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    "kind", ["grid", "shares", "prices", "crowded class", "copies", "shrinking", "filled gaps"]
)
def test_real_rows_that_line_up_are_kept(kind, is_sorted):
    rng = np.random.default_rng(0)
    y, amounts = rng.integers(2, size=600), rng.uniform(1, 50, 600)
    walk, known = rng.normal(size=(600, 4)).cumsum(axis=0), np.flatnonzero(rng.random(600) < 0.3)
    filled = np.column_stack([np.interp(np.arange(600), known, one[known]) for one in walk.T])
    X = {
        "shrinking": (rng.normal(size=(600, 3)) * np.linspace(30, 1, 600)[:, None]).round(),
        "filled gaps": np.where(y[:, None], filled, walk),
        "grid": np.column_stack([*np.unravel_index(np.arange(600), (10, 10, 6))]),
        "shares": rng.dirichlet([2, 2, 2], 600).round(2),
        "prices": amounts[:, None] * np.where(y[:, None], [1, 2.5, 0.2], rng.random((600, 3))),
        "crowded class": (rng.normal(size=(600, 3)) * np.where(y, 2, 200)[:, None]).round(),
        "copies": rng.normal(size=(600, 3))[np.where(y, np.arange(600) % 40, np.arange(600))],
    }[kind]
    order = np.argsort(y, kind="stable") if is_sorted else np.arange(600)
    assert not found(X[order], y[order]).any()


@pytest.mark.filterwarnings("ignore:.*as by SMOTE", "ignore:These rows are plainly unlike")
def test_real_rows_are_covered_after_oversampling_and_a_split():
    rng, covered, ignoring = np.random.default_rng(0), [], []
    for _ in range(15):
        (X, y), (new, truth) = smote(rng, *real(rng, 600)), real(rng, 500)
        rows = rng.permutation(len(y))[: len(y) * 4 // 5]
        for entity, shares in (("auto", covered), (None, ignoring)):
            model = cs.ConformalClassifier(
                KNeighborsClassifier(15, weights="distance"), entity=entity, calibration_size=199
            ).fit(X[rows], y[rows])
            shares.append(cs.coverage(model.predict_set(new, alpha=0.2), truth))
    assert_mean_is(covered, 0.8, step=0.1)
    assert np.mean(ignoring) < 0.73


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: cs.ConformalClassifier(GaussianNB()).fit(X, y),
        lambda X, y: cs.ConformalClassifier(GaussianNB(), cv=KFold(3)).fit(X, y),
        lambda X, y: cs.ConformalClassifier(GaussianNB().fit(-X[:99], y[:99])).calibrate(X, y),
        lambda X, y: cs.ConformalClassifier(GaussianNB()).fit(-X[:99], y[:99]).calibrate(X, y),
        lambda X, y: cs.FullConformalClassifier(KNeighborsClassifier()).fit(X, y),
    ],
)
def test_the_answers_are_those_of_the_table_before_oversampling(fit):
    rng = np.random.default_rng(0)
    (X, y), (new, _) = real(rng, 300), real(rng, 30)
    with pytest.warns(cs.CoverageWarning, match="rows seem made up"):
        model = fit(*smote(rng, X, y))
    assert model.predict_set(new).labels == fit(X, y).predict_set(new).labels
    assert model.guarantee().n == fit(X, y).guarantee().n


def test_rows_keep_the_numbers_that_they_were_given_with():
    rng = np.random.default_rng(0)
    X, y = smote(rng, *real(rng, 300))
    order = rng.permutation(len(y))
    X, y = pd.DataFrame(X[order], columns=list("abcd")), y[order]
    with pytest.warns(cs.CoverageWarning, match="are left out"):
        model = cs.ConformalClassifier(GaussianNB()).fit(X, y)
    assert (order[model.held_out_] < 300).all()
    assert f"{len(y) - 300} rows seem made up" in str(model.structure_)
    with pytest.warns(cs.CoverageWarning, match="This `cv` keeps them"):
        cs.ConformalClassifier(GaussianNB(), cv=list(KFold(3).split(X))).fit(X, y)
