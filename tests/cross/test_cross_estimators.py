"""The estimators with `cv`, against models refitted by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_mean_is, reference_threshold

import coverset as cs
from coverset._schemes.cross.models import LeaveOneOutLines
from coverset._scores.intervals import with_side
from coverset._tasks.cross import calibration as cross

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(30, 3)), RNG.normal(size=(6, 3))
Y = X @ [1, -2, 0.5] + RNG.normal(size=30)
LABELS = np.array(["rare", *np.where(Y[1:] > 0, "up", "down")])


def plus_bounds(residuals, preds, alpha=0.2):
    """Jackknife+, where `preds[i]` comes from the model that left out row i."""
    ends = [
        [sign * reference_threshold(sign * column + residuals, alpha) for column in preds.T]
        for sign in (-1, 1)
    ]
    return np.array(ends)


def refitted_bounds(estimator, table, new, folds, weights=None, new_rows=1):
    """The other rows of a new entity have infinite residuals."""
    residuals, preds = np.empty(30), np.empty((30, new.shape[0]))
    for fold in set(folds):
        held = folds == fold
        extras = {} if weights is None else {"sample_weight": weights[~held]}
        model = clone(estimator).fit(table[~held], Y[~held], **extras)
        residuals[held], preds[held] = abs(Y[held] - model.predict(table[held])), model.predict(new)
    residuals = np.append(residuals, [np.inf] * (new_rows - 1))
    return plus_bounds(residuals, np.vstack([preds, preds[: new_rows - 1]]))


def folds_of(model):
    rule = model._fitted.scheme.calibrations["coverage"].rules[0]
    while hasattr(rule, "rule"):
        rule = rule.rule
    return rule.fold_of_row


def bounds_of(model, new=NEW):
    found = model.predict_interval(new, alpha=0.2)
    np.testing.assert_allclose(found.prediction, model.predict(new), atol=1e-9)
    return np.array([found.lower, found.upper])


DESIGNS = {
    "plain": lambda table: table,
    "rank-deficient": lambda table: np.column_stack(
        [table, table.sum(axis=1), table[:, 0] * 0 + 7]
    ),
    "leverage one": lambda table: np.column_stack([table, np.arange(len(table)) == 2]),
    "wide": lambda table: np.cos(table @ np.linspace(-9, 9, 120).reshape(3, 40) ** 2),
    "badly scaled": lambda table: table * [1e7, 1, 1e-1],
}


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("estimator", "weights"),
    [
        (LinearRegression(), None),
        (LinearRegression(fit_intercept=False), np.arange(30) % 4 * 1.0),
        (Ridge(2.0), np.arange(30) % 4 * 1.0),
        (Ridge(0.1, fit_intercept=False), None),
    ],
)
def test_the_closed_form_equals_refitting(estimator, weights, design):
    table, new = DESIGNS[design](X), DESIGNS[design](NEW)
    model = cs.ConformalRegressor(estimator, cv="loo").fit(table, Y, sample_weight=weights)
    assert isinstance(model._fitted.scheme.models, LeaveOneOutLines)
    expected = refitted_bounds(estimator, table, new, np.arange(30), weights)
    np.testing.assert_allclose(bounds_of(model, new), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("design", "refits"), [("plain", 0), ("rank-deficient", 0), ("leverage one", 1)]
)
def test_only_the_rows_that_need_it_are_refitted(design, refits):
    calls = []
    model = cs.ConformalRegressor(LinearRegression(), cv="loo", verbose=lambda *a: calls.append(a))
    model.fit(DESIGNS[design](X), Y)
    assert len(calls) == refits


@pytest.mark.parametrize(
    ("estimator", "form"),
    [
        (LinearRegression(positive=True), np.asarray),
        (make_pipeline(StandardScaler(), Ridge(5)), np.asarray),
        (Ridge(), sparse.csr_array),
    ],
)
def test_other_models_are_refitted(estimator, form):
    model = cs.ConformalRegressor(estimator, cv="loo").fit(form(X), Y)
    expected = refitted_bounds(estimator, form(X), form(NEW), np.arange(30))
    np.testing.assert_allclose(bounds_of(model, form(NEW)), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("cv", "groups", "method"),
    [
        (5, None, "cv+"),
        (splitters.KFold(4, shuffle=True, random_state=0), None, "cv+"),
        (list(splitters.KFold(3).split(X)), None, "given-folds"),
        (3, list("abcdef") * 5, "entities-cv+"),
        ("loo", list("abcdef") * 5, "entities-jackknife+"),
        (splitters.GroupKFold(3), list("abcdef") * 5, "grouped-folds"),
    ],
)
def test_folds_equal_refitting(cv, groups, method, monkeypatch):
    monkeypatch.setattr(cross, "BLOCK_CELLS", 12)
    weights = np.linspace(1, 2, 30)
    model = cs.ConformalRegressor(Ridge(), cv=cv).fit(X, Y, groups=groups, sample_weight=weights)
    folds = folds_of(model)
    expected = refitted_bounds(Ridge(), X, NEW, folds, weights, 5 if groups else 1)
    np.testing.assert_allclose(bounds_of(model), expected)
    assert model.guarantee().method == method
    assert groups is None or (folds.reshape(5, 6) == folds[:6]).all()


@pytest.mark.parametrize("side", ["both", "upper"])
@pytest.mark.parametrize(
    ("estimator", "nonconformity"),
    [(Ridge(), "normalized"), (QuantileRegressor(alpha=0), "cqr"), (None, "auto")],
)
def test_every_score_equals_the_definition(estimator, nonconformity, side):
    model = cs.ConformalRegressor(
        estimator, nonconformity=nonconformity, cv=2, side=side, effort="fast"
    ).fit(X, Y)
    offers = []
    for row, fold in enumerate(folds_of(model)):
        regressor = model._fitted.scheme.models.models[fold]
        score = with_side(regressor.score, side)
        threshold = score.score(Y[[row]], regressor.forecast(X[[row]]))
        offers.append(score.bounds(threshold[0], regressor.forecast(NEW)))
    lower, upper = np.sort(offers, axis=0).transpose(1, 0, 2)
    np.testing.assert_allclose(bounds_of(model), [lower[5], upper[-6]], rtol=1e-5)


@pytest.mark.parametrize(
    ("cv", "options", "message"),
    [
        (splitters.TimeSeriesSplit(3), {}, "exactly the other rows"),
        (splitters.ShuffleSplit(5, random_state=0), {}, "more than once"),
        (splitters.RepeatedKFold(n_splits=2), {}, "more than once"),
        (splitters.PredefinedSplit([-1, 0, 1] * 10), {}, "never holds out row 0"),
        (splitters.PredefinedSplit([0] * 30), {}, "one fold"),
        (list(splitters.KFold(3).split(X)), {"groups": [0, 1] * 15}, "one group in different"),
        (1, {}, "from 2 to"),
        (31, {}, "number of rows, 30"),
        (3, {"groups": [0, 1] * 15}, "number of groups, 2"),
        ("jackknife", {}, "a splitter"),
        (0.2, {}, "a splitter"),
        ("oob", {}, "forest or bagging"),
        ("oob", {"groups": [0, 1] * 15}, "no code"),
    ],
)
def test_splits_without_a_theorem_are_refused(cv, options, message):
    with pytest.raises(ValueError, match=message):
        cs.ConformalRegressor(Ridge(), cv=cv).fit(X, Y, **options)


def test_ensembles_with_no_unseen_rows_are_refused():
    with pytest.raises(cs.InputError, match="bootstrap=True"):
        cs.ConformalRegressor(ExtraTreesRegressor(3), cv="oob").fit(X, Y)
    leaky = make_pipeline(SelectKBest(f_regression, k=1), RandomForestRegressor(3))
    with pytest.raises(cs.InputError, match="learns from `y`"):
        cs.ConformalRegressor(leaky, cv="oob").fit(X, Y)
    model = cs.ConformalRegressor(RandomForestRegressor(1, random_state=0), cv="oob").fit(X, Y)
    with pytest.warns(cs.CoverageWarning, match="n_estimators"):
        assert np.isinf(model.predict_interval(NEW).width).all()


@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestRegressor(20, random_state=0),
        BaggingRegressor(Ridge(), 20, max_features=2, random_state=0),
    ],
)
def test_out_of_bag_intervals_equal_the_definition(ensemble, monkeypatch):
    monkeypatch.setattr(cross, "BLOCK_CELLS", 100)
    model = cs.ConformalRegressor(make_pipeline(StandardScaler(), ensemble), cv="oob").fit(X, Y)
    scaler, trained = model.estimator_
    table = scaler.transform(np.vstack([X, NEW]))
    columns = getattr(trained, "estimators_features_", [slice(None)] * 20)
    votes = np.array([m.predict(table[:, c]) for m, c in zip(trained, columns, strict=True)])
    unseen = [[row not in drawn for drawn in trained.estimators_samples_] for row in range(30)]
    preds = np.array([votes[members].mean(axis=0) for members in unseen])
    np.testing.assert_allclose(
        bounds_of(model), plus_bounds(abs(Y - preds.diagonal()), preds[:, 30:])
    )


def cross_conformal_mask(old, new, alpha=0.2):
    """LAC sets, where `new[i]` comes from the model that left out row i."""
    known = 1 - old[np.arange(30), np.unique(LABELS, return_inverse=True)[1]]
    return (1 + (known[:, None, None] >= 1 - new).sum(axis=0)) / 31 > alpha


@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestClassifier(20, min_samples_leaf=3, random_state=0),
        BaggingClassifier(KNeighborsClassifier(weights="distance"), 20, random_state=0),
    ],
)
def test_out_of_bag_sets_equal_the_definition(ensemble):
    model = cs.ConformalClassifier(ensemble, cv="oob").fit(X, LABELS)
    trained, votes = model.estimator_, np.zeros((20, 36, 3))
    for vote, member in zip(votes, trained, strict=True):
        vote[:, member.classes_.astype(int)] = member.predict_proba(np.vstack([X, NEW]))
    unseen = [[row not in drawn for drawn in trained.estimators_samples_] for row in range(30)]
    proba = np.array([votes[members].mean(axis=0) for members in unseen])
    expected = cross_conformal_mask(proba[np.arange(30), np.arange(30)], proba[:, 30:])
    np.testing.assert_array_equal(model.predict_set(NEW, alpha=0.2).mask, expected)
    np.testing.assert_allclose(model.predict_proba(NEW), proba[:, 30:].mean(axis=0))


@pytest.mark.parametrize("cv", [3, "loo"])
def test_sets_equal_refitting_when_a_fold_lacks_a_class(cv):
    model = cs.ConformalClassifier(GaussianNB(), cv=cv).fit(X, LABELS)
    folds, proba = folds_of(model), np.zeros((30, 36, 3))
    for row in range(30):
        refit = GaussianNB().fit(X[folds != folds[row]], LABELS[folds != folds[row]])
        columns = np.searchsorted(model.classes_, refit.classes_)
        proba[row][:, columns] = refit.predict_proba(np.vstack([X, NEW]))
    expected = cross_conformal_mask(proba[np.arange(30), np.arange(30)], proba[:, 30:])
    np.testing.assert_array_equal(model.predict_set(NEW, alpha=0.2).mask, expected)


class GaplessNB(GaussianNB):
    """Like XGBoost, it refuses labels that skip a number."""

    def fit(self, table, labels):
        if len(set(labels)) <= max(labels):
            raise ValueError("A label is missing.")
        return super().fit(table, labels)


def test_a_fold_may_skip_a_numbered_class():
    codes = np.unique(LABELS, return_inverse=True)[1]
    strict, plain = (
        cs.ConformalClassifier(m, cv=3).fit(X, codes) for m in (GaplessNB(), GaussianNB())
    )
    np.testing.assert_array_equal(strict.predict_proba(NEW), plain.predict_proba(NEW))


def test_a_fold_may_train_on_one_class():
    model = cs.ConformalClassifier(LogisticRegression(), cv=3).fit(X, LABELS == "rare")
    assert model.predict_set(NEW, alpha=0.2).mask.shape == (6, 2)
    np.testing.assert_allclose(model.predict_proba(NEW).sum(axis=1), 1)


@pytest.mark.parametrize("cv", [4, "loo", "oob"])
def test_each_group_has_the_bounds_of_its_own_rows(cv):
    estimator = BaggingRegressor(Ridge(), 20, random_state=0) if cv == "oob" else Ridge()
    model = cs.ConformalRegressor(estimator, cv=cv, group_by=lambda table: table[:, 0] > 0)
    model.fit(X, Y)
    table, folds = np.vstack([X, NEW]), folds_of(model)
    if cv == "oob":
        preds = np.array([votes.mean(axis=0) for votes in unseen_votes(model.estimator_, table)])
    else:
        preds = np.array([Ridge().fit(X[folds != k], Y[folds != k]).predict(table) for k in folds])
    residuals = abs(Y - preds.diagonal())
    for row, found in enumerate(bounds_of(model).T):
        peers = (X[:, 0] > 0) == (NEW[row, 0] > 0)
        expected = plus_bounds(residuals[peers], preds[peers][:, [30 + row]])
        np.testing.assert_allclose(found, expected[:, 0])


def unseen_votes(ensemble, table):
    """For each training row, the predictions of the members that never drew it."""
    votes = np.array([member.predict(table) for member in ensemble])
    drawn = ensemble.estimators_samples_
    return [votes[[row not in rows for rows in drawn]] for row in range(30)]


@pytest.mark.parametrize("score", [cs.Normalized(), cs.CQR()])
def test_out_of_bag_members_give_the_spread(score):
    forest = RandomForestRegressor(40, random_state=0)
    model = cs.ConformalRegressor(forest, nonconformity=score, cv="oob").fit(X, Y)
    ends = []
    for row, votes in enumerate(unseen_votes(model.estimator_, np.vstack([X, NEW]))):
        mean, scale = votes.mean(axis=0), votes.std(axis=0)
        forecast = cs.Forecast(mean, scale, mean - 1.645 * scale, mean + 1.645 * scale)
        threshold = score.score(Y[[row]], forecast.take([row]))
        ends.append(score.bounds(threshold, forecast.take(slice(30, None))))
    lower, upper = np.sort(ends, axis=0).transpose(1, 0, 2)
    np.testing.assert_allclose(bounds_of(model), [lower[5], upper[-6]], atol=1e-3)


@pytest.mark.parametrize("cv", [3, "loo"])
def test_each_class_is_judged_by_its_own_rows(cv):
    labels = (Y > 1).astype(int)
    model = cs.ConformalClassifier(GaussianNB(), cv=cv, per_class=True).fit(X, labels)
    folds, table = folds_of(model), np.vstack([X, NEW])
    refits = [GaussianNB().fit(X[folds != k], labels[folds != k]) for k in folds]
    scores = 1 - np.array([refit.predict_proba(table) for refit in refits])
    for label, found in enumerate(model.predict_set(NEW, alpha=0.3).mask.T):
        own = np.flatnonzero(labels == label)
        above = scores[own, own, label][:, None] >= scores[own, 30:, label]
        np.testing.assert_array_equal(found, (1 + above.sum(axis=0)) / (len(own) + 1) > 0.3)


def test_folds_share_the_cells_evenly_and_see_no_other_labels():
    table, labels = np.column_stack([np.arange(30) < 12, X]), np.arange(30) % 2

    def folds(labels, **settings):
        model = cs.ConformalClassifier(GaussianNB(), cv=3, group_by=0, **settings)
        return folds_of(model.fit(table, labels))

    assert pd.crosstab(folds(labels), table[:, 0]).to_numpy().tolist() == [[6, 4]] * 3
    np.testing.assert_array_equal(folds(labels), folds(Y > 0))
    by_cell = pd.crosstab(folds(labels, per_class=True), [table[:, 0], labels])
    assert by_cell.to_numpy().tolist() == [[3, 3, 2, 2]] * 3


def others(folds):
    """For each row, the rows that train its model."""
    return np.not_equal.outer(folds, folds)


def coverage_by_definition(training, y, peers, rank=3):
    """CV+ around the training mean at a rank, for a new target from U(0, 1), in many trials."""
    means = (training * y[:, None]).sum(axis=-1) / training.sum(axis=-1)
    errors, means = abs(y - means)[:, peers], means[:, peers]
    lower, upper = -np.sort(errors - means)[:, rank - 1], np.sort(means + errors)[:, rank - 1]
    return (upper.clip(0, 1) - lower.clip(0, 1)).mean()


@pytest.mark.guarantee("cv+", "grouped-folds", "out-of-bag")
@pytest.mark.parametrize("method", ["cv+", "grouped-folds", "out-of-bag", "groups-cv+"])
def test_coverage_is_that_of_the_definition_when_the_models_differ(method):
    """Each model predicts the mean of its own rows. Four rows calibrate, so a rank is about 0.2."""
    rng, n, covered = np.random.default_rng(2), 8 if method == "groups-cv+" else 4, []
    table, sizes = np.arange(n)[:, None] // 4, np.repeat([1, 3], 4)[:n]
    for seed in range(110):
        model = cs.ConformalRegressor(DummyRegressor(), cv=2, random_state=seed)
        if method == "out-of-bag":
            bag = BaggingRegressor(DummyRegressor(), 6, max_samples=1, random_state=seed)
            model.set_params(estimator=bag, cv="oob")
        if method == "grouped-folds":
            model.set_params(cv=splitters.GroupKFold(2))
        model.set_params(group_by=0 if n == 8 else None)
        model.fit(table, sizes * rng.random(n), groups=list("aabb") if "ed" in method else None)
        found = model.predict_interval([[0]], alpha=0.4)
        covered.append(np.ptp(np.clip([found.lower, found.upper], 0, 1)))
    training = others(np.arange(n) % 2)
    if method == "out-of-bag":
        drawn = rng.multinomial(6, [0.25] * 4, 50_000)
        training = (drawn[:, None] + 1e-9) * others(np.arange(4))
    rank = 4 if method == "grouped-folds" else 3  # 0.6 of three groups' weight is 3.6 rows
    expected = coverage_by_definition(training, sizes * rng.random((50_000, n)), slice(4), rank)
    assert found.guarantee.method == method
    assert_mean_is(covered, expected, step=0.19)


class Centred:
    """A classifier whose chance of the class 1 is the feature, less its training mean."""

    def fit(self, table, labels):
        self.mean = table.mean()

    def predict_proba(self, table):
        chance = (table - self.mean + 1) / 2
        return np.column_stack([1 - chance, chance])


@pytest.mark.guarantee("stratified-folds")
@pytest.mark.parametrize("per_class", [False, True])
def test_sets_cover_as_the_definition_does_when_the_models_differ(per_class):
    rng, n, covered = np.random.default_rng(2), 8 if per_class else 4, []
    labels, folds = np.arange(n + 100) % 2, np.arange(n) // 2 % 2
    for seed in range(110):
        table = rng.random((n + 100, 1))
        cv = 2 if per_class else splitters.StratifiedKFold(2)
        model = cs.ConformalClassifier(Centred(), cv=cv, per_class=per_class, random_state=seed)
        found = model.fit(table[:n], labels[:n]).predict_set(table[n:], alpha=0.4)
        covered.append(found.contains(labels[n:]).mean())
    x, new = rng.random((50_000, n)), rng.random((50_000, 1))  # a new row of the class 0
    means = x @ others(folds) / (n / 2)
    below = np.where(labels[:n], means - x, x - means) < new - means
    expected = (below[:, :: 1 + per_class].sum(axis=1) < 3).mean()
    method = "per-class-cross-conformal" if per_class else "stratified-folds"
    assert found.guarantee.method == method
    assert_mean_is(covered, expected, step=0.19)


def prices(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.exp(10 + 0.7 * X[:, 0] + 0.4 * X[:, 1] + 0.4 * rng.normal(size=n))


def test_folds_of_your_own_model_cover_the_dearest_fifth_of_prices():
    (new, truth), found = prices(1_500, 99), []
    for seed in range(4):
        model = cs.ConformalRegressor(LinearRegression(), cv=3).fit(*prices(300, seed))
        intervals = model.predict_interval(new)
        covered, pred = intervals.contains(truth), intervals.prediction
        found.append([covered.mean(), covered[pred > np.quantile(pred, 0.8)].mean()])
        assert (intervals.lower >= 0).all()
    overall, dearest = np.mean(found, axis=0)
    assert overall == pytest.approx(0.9, abs=0.03)
    assert dearest > 0.8  # one width gets about 0.65


def test_the_spread_of_a_fold_never_reads_that_fold_and_its_bounds_equal_the_definition():
    (table, y), folds = prices(150, 0), np.arange(150) // 50
    model, shaken = (
        cs.ConformalRegressor(LinearRegression(), cv=splitters.KFold(3)).fit(table, target)
        for target in (y, np.where(folds == 0, -3 * y, y))
    )
    own, other = (one._fitted.scheme.models.models for one in (model, shaken))
    np.testing.assert_array_equal(own[0].forecast(NEW).upper, other[0].forecast(NEW).upper)
    each = [
        own[k].score.bounds(own[k].score.score(y[[i]], own[k].forecast(table[[i]])), new)
        for k in range(3)
        for new in [own[k].forecast(NEW)]
        for i in np.flatnonzero(folds == k)
    ]
    expected = [
        [sign * reference_threshold(sign * column, 0.2) for column in ends.T]
        for sign, ends in zip((-1, 1), np.array(each).swapaxes(0, 1), strict=True)
    ]
    np.testing.assert_allclose(bounds_of(model), expected, rtol=1e-7)


def test_a_model_that_memorises_still_covers():
    rng, covered = np.random.default_rng(3), []
    for _ in range(20):
        table = rng.normal(size=(240, 38))
        y = table[:, 0] + rng.normal(size=240)
        model = cs.ConformalRegressor(LinearRegression(), cv="loo").fit(table[:40], y[:40])
        covered.append(model.predict_interval(table[40:]).contains(y[40:]).mean())
    assert 0.8 <= np.mean(covered) <= 0.97


def test_jobs_and_progress_change_nothing():
    from joblib import parallel_config

    calls = []
    model = cs.ConformalRegressor(Ridge(), cv=3, n_jobs=2, verbose=lambda *a: calls.append(a[:2]))
    with parallel_config("threading"):
        model.fit(X, Y)
    assert calls == [(1, 3), (2, 3), (3, 3)]
    alone = cs.ConformalRegressor(Ridge(), cv=3).fit(X, Y)
    np.testing.assert_array_equal(bounds_of(model), bounds_of(alone))


@pytest.mark.parametrize(
    "model",
    [
        cs.ConformalRegressor(Ridge(), cv=3, side="equal-tailed", clip=(-9, 9)),
        cs.ConformalRegressor(Ridge(), cv="loo", minmax=True),
        cs.ConformalRegressor(RandomForestRegressor(12, max_depth=2, random_state=0), cv="oob"),
        cs.ConformalClassifier(GaussianNB(), cv=3, nonconformity="raps"),
    ],
)
def test_frames_keep_their_index_and_saving_keeps_the_answers(model, tmp_path):
    frame, new = (pd.DataFrame(table, columns=list("abc")).iloc[::-1] for table in (X, NEW))
    is_regressor = isinstance(model, cs.ConformalRegressor)
    model.fit(frame, (Y if is_regressor else LABELS)[::-1]).save(tmp_path / "model.cset")
    before, after = (
        (one.predict_interval if is_regressor else one.predict_set)(table, alpha=0.2).to_frame()
        for one, table in ((model, new), (cs.load(tmp_path / "model.cset"), new[["c", "b", "a"]]))
    )
    assert before.equals(after)
    assert before.index.equals(new.index)


def test_ties_survive_the_rounding_of_sums():
    table = np.tile([[0.0], [1.0], [2.0]], (30, 1))
    forest = RandomForestRegressor(37, random_state=0)
    for estimator, cv, score in [
        (forest, "oob", "auto"),
        (forest, "oob", "normalized"),
        (LinearRegression(), "loo", "auto"),
    ]:
        y = 0.1 + 0.7 * table[:, 0]
        model = cs.ConformalRegressor(estimator, cv=cv, nonconformity=score).fit(table, y)
        assert model.predict_interval(table, alpha=0.5).contains(y).all()
    labels = RNG.permutation(90) % 3
    model = cs.ConformalClassifier(RandomForestClassifier(37, random_state=0), cv="oob")
    bag = model.fit(table, labels)._fitted.scheme.models
    np.testing.assert_array_equal(next(bag.forecasts(table)).pred[::91], bag.out_of_bag(table).pred)


@pytest.mark.parametrize("cv", [5, "oob"])
def test_a_row_has_one_draw_in_all_folds(cv):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    table = 4 * np.eye(3)[labels] + rng.normal(size=(1500, 3))
    estimator = BaggingClassifier(GaussianNB(), 20, random_state=0) if cv == "oob" else GaussianNB()
    model = cs.ConformalClassifier(estimator, cv=cv, nonconformity="aps")
    sets = model.fit(table[:500], labels[:500]).predict_set(table[500:], alpha=0.2)
    assert cs.coverage(sets, labels[500:]) == pytest.approx(0.8, abs=0.06)  # 3 standard errors
    assert model.predict_set(table[:-6:-1], alpha=0.2).labels == sets.labels[:-6:-1]
    assert list(model.inputs) == ["X"]
    with pytest.raises(cs.InputError, match="both steps or neither"):
        model.predict_set(table[:2], ids=[0, 1])


@pytest.mark.parametrize("cv", [3, "oob", "built-in"])
def test_a_column_that_the_model_ignores_changes_no_draw(cv, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    labels = np.digitize(table.a + rng.normal(size=300), [-1, 1])
    kept = make_column_transformer(("passthrough", ["a", "b"]))
    estimator = make_pipeline(kept, BaggingClassifier(GaussianNB(), 20, random_state=0))
    extra = pd.DataFrame({"id": rng.permutation(300) * 7})
    if cv == "built-in":
        estimator, cv, extra = None, 2, extra.assign(id=1)
    model = cs.ConformalClassifier(estimator, cv=cv, nonconformity="aps", effort="fast")
    plain = model.fit(table[:200], labels[:200]).predict_set(table[200:], alpha=0.3)
    model.fit(extra.join(table)[:200], labels[:200]).save(tmp_path / "m.cset")
    for new in (extra.join(table), table):
        found = cs.load(tmp_path / "m.cset").predict_set(new[200:], alpha=0.3)
        np.testing.assert_array_equal(found.mask, plain.mask)


@pytest.mark.guarantee("cv+")
def test_a_mostly_zero_target_gets_cv_plus_of_scores_with_half_as_many_above_them():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(303, 3))
    y = (rng.logistic(size=303) < table[:, 0] - 1.5) * rng.exponential(size=303)
    model = cs.ConformalRegressor(Ridge(), cv=3).fit(table, y)
    lows, highs = [], []
    for fold, own in enumerate(model._fitted.scheme.models.models):
        held = folds_of(model) == fold
        scores = sorted(own.score.score(y[held], own.forecast(table[held])), reverse=True)
        for above in range(len(scores)):
            lower, upper = own.score.bounds(scores[above // 2], own.forecast(NEW))
            lows.append(lower)
            highs.append(upper)
    for alpha, found in model.predict_interval(NEW, alpha=[0.05, 0.1, 0.11, 0.2]).items():
        for way, ends, bounds in ((-1, lows, found.lower), (1, highs, found.upper)):
            expected = [way * reference_threshold(way * row, alpha) for row in np.transpose(ends)]
            np.testing.assert_allclose(bounds, expected, atol=1e-6)
