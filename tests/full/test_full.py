"""Full conformal, against refitting at each candidate truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.dummy import DummyRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_mean_is

import coverset as cs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(19, 3))
NEW = RNG.normal(size=(4, 3)) * [[1], [1], [6], [25]]  # the far rows outweigh the training rows
Y = X @ [1, -2, 0.5] + RNG.normal(size=19)
unbounded_is_fine = pytest.mark.filterwarnings("ignore:The interval is unbounded")
approximate_is_fine = pytest.mark.filterwarnings("ignore:Full conformal has no closed form")


def hat_matrix(estimator, table):
    """Every model here predicts a linear function of the truths that it trained on."""
    if not isinstance(estimator, KNeighborsRegressor):
        return clone(estimator).fit(table, np.eye(len(table))).predict(table)
    gaps = cdist(table, table, "minkowski", p=estimator.p) + np.diag([np.inf] * len(table))
    near = gaps <= np.sort(gaps, axis=1)[:, [estimator.n_neighbors - 1]]
    if estimator.weights == "distance":
        with np.errstate(divide="ignore"):
            near = np.where(
                (gaps == 0).any(axis=1)[:, None], gaps == 0, near / (gaps + (gaps == 0))
            )
    return near / near.sum(axis=1, keepdims=True)


def reference_bounds(estimator, table, y, row, alpha, side, decay=None):
    """Try every truth at which two residuals can tie, and one beyond all of those."""
    maker = np.eye(len(y) + 1) - hat_matrix(estimator, np.vstack([table, row]))
    base, slope = maker[:, :-1] @ y, maker[:, -1]
    with np.errstate(divide="ignore", invalid="ignore"):
        ties = np.concatenate([(s * base - base[-1]) / (slope[-1] - s * slope) for s in (1, -1)])
    truths = np.append(ties[abs(ties) < 1e5], [-1e5, 1e5])
    residuals = base + truths[:, None] * slope
    weights = (decay or 1) ** np.arange(len(y), -1, -1)
    bounds = []
    for sign, free in ((-1, "upper"), (1, "lower")):
        scores = abs(residuals) if side == "both" else sign * residuals
        slack = 1e-11 * (1 + abs(truths[:, None]))
        p_values = (scores >= scores[:, -1:] - slack) @ weights / weights.sum()
        kept = truths[p_values > alpha / (1 + (side == "equal-tailed")) + 1e-12]
        edge = (sign * kept).max()
        bounds.append(sign * (np.inf if edge == 1e5 or side == free else edge))
    return bounds


def assert_exact(estimator, table, y, new, side="both", decay=None, alphas=(0.2, 0.5)):
    model = cs.FullConformalRegressor(estimator, side=side, decay=decay).fit(table, y)
    for alpha, found in model.predict_interval(new, alpha=alphas).items():
        expected = [reference_bounds(estimator, table, y, row, alpha, side, decay) for row in new]
        np.testing.assert_allclose(found.to_frame()[["lower", "upper"]], expected, atol=1e-7)
        assert found.guarantee.method == ("recency" if decay else "full")


@unbounded_is_fine
@pytest.mark.parametrize("decay", [None, 0.95])
@pytest.mark.parametrize("side", ["both", "upper", "lower", "equal-tailed"])
@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegression(),
        Ridge(2.0, fit_intercept=False),
        make_pipeline(StandardScaler(), Ridge(5.0)),
        KernelRidge(alpha=0.3, kernel="rbf"),
        KernelRidge(alpha=2, kernel="poly", degree=2),
        KNeighborsRegressor(3),
        KNeighborsRegressor(4, weights="distance", p=3),
    ],
)
def test_closed_forms_equal_refitting(estimator, side, decay):
    assert_exact(estimator, X, Y, NEW, side, decay)


@unbounded_is_fine
@given(
    st.integers(0, 2**32),
    st.sampled_from(["both", "upper", "lower"]),
    st.sampled_from(
        [
            LinearRegression(),
            LinearRegression(fit_intercept=False),
            Ridge(),
            KNeighborsRegressor(1, p=1),
            KNeighborsRegressor(3, p=1),
            KNeighborsRegressor(9, p=1),
            KNeighborsRegressor(2, p=1, weights="distance"),
        ]
    ),
)
def test_closed_forms_equal_refitting_with_ties(seed, side, estimator):
    rng = np.random.default_rng(seed)
    table = rng.binomial(2, [0.5, 0.3, 0.05], (12, 3)) * 1.0  # the last column is often unseen
    assert_exact(estimator, table[:9], rng.integers(0, 4, 9) * 1.0, table[9:], side)


@unbounded_is_fine
@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge(0.5)])
def test_degenerate_designs(estimator):
    for design in (
        lambda table: np.column_stack([table, table.sum(axis=1), np.full(len(table), 0.1)]),
        lambda table: np.column_stack([table, np.arange(len(table)) == 1]),  # a lone category
        lambda table: np.cos(table @ np.linspace(-9, 9, 90).reshape(3, 30) ** 2),  # wide
    ):
        assert_exact(estimator, design(X), Y, design(NEW))


def test_a_row_of_zeros_is_equally_far_from_all_by_the_cosine():
    table, new = np.pad(X, [(0, 0), (0, 2)]), np.pad(NEW, [(0, 0), (0, 2)])
    model, found = cs.FullConformalRegressor(KNeighborsRegressor(metric="cosine")), []
    for size in (0, 1):  # at 1, each of the two rows has a direction of its own
        table[0], new[0] = size * np.eye(table.shape[1])[-2:]
        intervals = model.fit(table, Y).predict_interval(new, alpha=0.2)
        found.append([intervals.lower, intervals.upper])
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found)


def test_a_truth_on_the_boundary_is_inside():
    line = np.arange(30.0)[:, None] / 7
    for estimator, y in (
        (LinearRegression(), 0.3 * line[:, 0]),
        (KNeighborsRegressor(), [0.1] * 30),
    ):
        model = cs.FullConformalRegressor(estimator).fit(line[::2], y[::2])
        assert model.predict_interval(line[1::2]).contains(y[1::2]).all()


class OpaqueRidge(Ridge):
    """A subclass, for which no closed form is assumed."""


@pytest.mark.parametrize(
    ("side", "decay"), [("both", None), ("equal-tailed", 0.97), ("upper", None)]
)
def test_the_search_says_its_cost_and_errs_outward(side, decay):
    exact = cs.FullConformalRegressor(side=side, decay=decay).fit(X, Y)
    model = cs.FullConformalRegressor(OpaqueRidge(), side=side, decay=decay).fit(X, Y)
    with pytest.warns(cs.CoverageWarning, match=r"approximate.*about \d+ refits"):
        found = model.predict_interval(NEW[:1], alpha=0.2)
    expected = exact.predict_interval(NEW[:1], alpha=0.2)
    assert found.guarantee.kind == "approximate"
    assert found.lower <= expected.lower
    assert found.upper >= expected.upper
    np.testing.assert_allclose(
        *(one.to_frame() - one.prediction[0] for one in (found, expected)), rtol=0.011
    )


class Lopsided(cs.IntervalScore):
    """A miss above counts three times as much as one below."""

    def score(self, y, forecast):
        return np.maximum(3 * (y - forecast.pred), forecast.pred - y)

    def bounds(self, threshold, forecast):
        return forecast.pred - threshold, forecast.pred + threshold / 3


@approximate_is_fine
def test_the_search_inverts_any_score():
    model = cs.FullConformalRegressor(nonconformity=Lopsided()).fit(X, Y)
    found = model.predict_interval(NEW[:1], alpha=0.2)
    candidates = found.prediction + np.linspace(-9, 9, 9001)
    targets = np.column_stack([np.tile(Y, (9001, 1)), candidates])
    fitted = targets @ hat_matrix(Ridge(), np.vstack([X, NEW[:1]])).T
    scores = Lopsided().score(targets, cs.Forecast(fitted))
    kept = candidates[(scores >= scores[:, -1:]).mean(axis=1) > 0.2]
    reach = np.concatenate([found.lower, found.upper]) - found.prediction
    np.testing.assert_allclose(reach, kept[[0, -1]] - found.prediction, rtol=0.015)


@approximate_is_fine
def test_searches_are_seeded_and_nested():
    model = cs.FullConformalRegressor(ExtraTreeRegressor(min_samples_leaf=5)).fit(X, Y)
    both = model.predict_interval(NEW[:2], alpha=[0.2, 0.3])
    assert (both[0.2].lower <= both[0.3].lower).all()
    assert (both[0.2].upper >= both[0.3].upper).all()
    assert model.predict_interval(NEW[1:2], alpha=0.3).upper == both[0.3].upper[1]


@approximate_is_fine
def test_unbounded_intervals_come_with_their_reason():
    with pytest.warns(cs.CoverageWarning, match="too flexible"):
        found = (
            cs.FullConformalRegressor(DecisionTreeRegressor()).fit(X, Y).predict_interval(NEW[:1])
        )
    assert found.width == np.inf
    with pytest.warns(cs.CoverageWarning, match="at least 99 rows"):
        found = cs.FullConformalRegressor(clip=(-9, 9)).fit(X, Y).predict_interval(NEW, alpha=0.01)
    assert (found.width == 18).all()
    with pytest.warns(cs.CoverageWarning, match="closer to 1"):
        found = cs.FullConformalClassifier(decay=0.5).fit(X, Y > 0).predict_set(NEW)
    assert found.mask.all()


@unbounded_is_fine
@pytest.mark.guarantee("full", "recency")
@pytest.mark.parametrize(
    ("estimator", "decay", "expected"),
    [
        (Ridge(), None, 0.6),
        (KernelRidge(kernel="rbf"), None, 0.6),
        (KNeighborsRegressor(2), None, 0.6),
        (Ridge(), 0.999, 0.8),  # three of the four rows now weigh just under 0.6 of the whole
    ],
)
def test_coverage_is_the_rank(estimator, decay, expected):
    rng, covered = np.random.default_rng(1), []
    for _ in range(130):
        table = rng.normal(size=(64, 2))
        y = table[:, 0] + rng.uniform(-3, 3, 64)
        model = cs.FullConformalRegressor(estimator, decay=decay).fit(table[:4], y[:4])
        covered.append(model.predict_interval(table[4:], alpha=0.4).contains(y[4:]).mean())
    assert_mean_is(covered, expected, step=0.2)


class Mean:
    """The quickest model to refit."""

    def fit(self, table, y):
        self.mean = y.mean()

    def predict(self, table):
        return np.full(len(table), self.mean)


@approximate_is_fine
@pytest.mark.guarantee("full-approximate")
def test_the_search_covers_at_the_rank():
    rng, covered = np.random.default_rng(2), []
    for _ in range(130):
        model = cs.FullConformalRegressor(Mean()).fit(np.zeros((4, 1)), rng.random(4))
        found = model.predict_interval([[0.0]], alpha=0.4)
        covered.append(np.ptp(np.clip([found.lower, found.upper], 0, 1)))
    assert_mean_is(covered, 0.6, step=0.2)


@pytest.mark.parametrize("decay", [None, 0.95])
@pytest.mark.filterwarnings("ignore:About .* never seen")
def test_sets_equal_refitting(decay):
    labels = np.array(["rare", *np.where(Y[1:] > 0, "up", "down")])
    model = cs.FullConformalClassifier(GaussianNB(var_smoothing=0.1), decay=decay).fit(X, labels)
    p_values, weights = np.empty((4, 3)), (decay or 1) ** np.arange(19, -1, -1)
    for row, column in np.ndindex(4, 3):
        table, truths = np.vstack([X, NEW[row]]), np.append(labels, model.classes_[column])
        proba = GaussianNB(var_smoothing=0.1).fit(table, truths).predict_proba(table)
        scores = 1 - proba[truths[:, None] == model.classes_]
        p_values[row, column] = weights @ (scores >= scores[-1]) / weights.sum()
    for alpha, sets in model.predict_set(NEW, alpha=[0.1, 0.3, 0.9]).items():
        np.testing.assert_array_equal(sets.mask, p_values > alpha)
    assert model.predict_set(NEW, alpha=0.9, nonempty=True).size.min() == 1


@pytest.mark.parametrize(("classes", "intercept"), [(2, True), (3, True), (3, False)])
def test_the_shortcut_is_close_to_refitting(classes, intercept):
    table, y = make_classification(162, 6, n_informative=3, n_classes=classes, random_state=0)
    strength = {"alpha": 2.0} if hasattr(LogisticRegression(), "alpha") else {"C": 0.5}
    logistic = LogisticRegression(
        **strength, fit_intercept=intercept, solver="newton-cholesky", tol=1e-9
    )
    fast, exact = (
        cs.FullConformalClassifier(logistic, shortcut=shortcut).fit(table[:150], y[:150])
        for shortcut in (True, False)
    )
    for label, proba in enumerate(
        fast._fitted.scheme._influence.with_each_label(table[150], fast._fitted.scheme.tolerances)
    ):
        refit = clone(logistic).fit(table[:151], np.append(y[:150], label))
        moved = abs(refit.predict_proba(table[:151]) - fast.predict_proba(table[:151])).max()
        assert abs(refit.predict_proba(table[:151]) - proba).max() < moved / 10
    found = fast.predict_set(table[150:])
    np.testing.assert_array_equal(found.mask, exact.predict_set(table[150:]).mask)
    assert found.guarantee.kind == "approximate"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (cs.FullConformalRegressor(decay=2), "at most 1"),
        (cs.FullConformalRegressor(side="left"), "one of"),
        (cs.FullConformalRegressor(clip=(5, None)), "known range"),
        (cs.FullConformalRegressor(KernelRidge(kernel="precomputed")), "precomputed"),
        (cs.FullConformalClassifier(GaussianNB(), shortcut=True), "needs a LogisticRegression"),
        (
            cs.FullConformalClassifier(LogisticRegression(class_weight="balanced"), shortcut=True),
            "class_weight",
        ),
    ],
)
def test_bad_settings_are_refused_at_fit(model, message):
    with pytest.raises(cs.InputError, match=message):
        model.fit(X, (Y > 0) * 1)


def test_delta_is_refused_and_no_rows_are_fine():
    model = cs.FullConformalRegressor(DummyRegressor()).fit(X, Y)
    with pytest.raises(ValueError, match="cannot be combined"):
        model.predict_interval(NEW, delta=0.1)
    assert len(model.predict_interval(NEW[:0])) == 0


def with_text(frame_type):
    return lambda table: frame_type({"x": table[:, 0], "t": np.where(table[:, 1] > 0, "a", "b")})


ENCODED = make_column_transformer((OneHotEncoder(), ["t"]), (StandardScaler(), ["x"]))


@unbounded_is_fine
@pytest.mark.parametrize(
    ("estimator", "form"),
    [
        (Ridge(), np.array),
        (Ridge(), sparse.csr_array),
        (make_pipeline(StandardScaler(), Ridge()), np.ndarray.tolist),
        (make_pipeline(ENCODED, Ridge()), with_text(pd.DataFrame)),
        (
            make_pipeline(ENCODED, Ridge()),
            lambda t: with_text(pd.DataFrame)(t).astype({"t": "category"}),
        ),
        (
            make_pipeline(ENCODED, Ridge()),
            lambda t: with_text(pd.DataFrame)(t).replace("b", np.nan),
        ),
        (make_pipeline(ENCODED, Ridge()), with_text(pl.DataFrame)),
    ],
)
def test_any_table_works_and_is_saved(estimator, form, tmp_path):
    model = cs.FullConformalRegressor(estimator).fit(form(X), Y)
    model.save(tmp_path / "full.cset")
    before, after = (
        m.predict_interval(form(NEW)) for m in (model, cs.load(tmp_path / "full.cset"))
    )
    assert before.guarantee.method == "full"
    np.testing.assert_allclose(before.to_frame(), after.to_frame())


def test_the_classifier_keeps_the_index_its_own_rows_and_its_file(tmp_path):
    frame, new = (
        pd.DataFrame(X.copy(), columns=list("abc")),
        pd.DataFrame(NEW, list("wxyz"), list("abc")),
    )
    model = cs.FullConformalClassifier(nonconformity="raps", shortcut=True).fit(frame, Y > 0)
    before = model.predict_set(new).to_frame()
    frame.iloc[:] = 0
    model.save(tmp_path / "full.cset")
    assert before.equals(cs.load(tmp_path / "full.cset").predict_set(new).to_frame())
    assert list(before.index) == list("wxyz")


@parametrize_with_checks([cs.FullConformalRegressor(), cs.FullConformalClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.guarantee("full")
@unbounded_is_fine
@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_step_that_picks_rows_by_position_cannot_single_out_the_new_one(offset):
    """Each row of a bag is the new row in turn, which is the exact average over its orders."""
    rng = np.random.default_rng(5)
    table = rng.normal(size=(20, 10))
    y, steps = table[:, 0] + rng.normal(size=20), (StandardScaler(), Nystroem(n_components=14))
    model = cs.FullConformalRegressor(make_pipeline(*steps, Ridge(0.001)), random_state=1)
    covered = [
        model.fit(np.delete(table, row, 0) + offset, np.delete(y, row))
        .predict_interval(table[[row]] + offset, alpha=0.3)
        .contains(y[[row]])
        for row in range(20)
    ]
    assert np.sum(covered) in (14, 15)  # an interval also spans any gap in the set


def test_new_entities_get_no_exact_promise():
    rng, patient = np.random.default_rng(0), np.arange(30).repeat(5)
    X = pd.DataFrame({"patient_id": patient, "age": rng.normal(size=30)[patient]})
    model = cs.FullConformalRegressor().fit(X, rng.normal(size=150))
    assert model.predict_interval(X[:2]).guarantee.kind == "finite-sample"
    with pytest.warns(cs.CoverageWarning, match="No calibration speaks for 2 of 2"):
        found = model.predict_interval(X[:2].assign(patient_id=30))
    assert (found.guarantee.kind, set(found.outside)) == ("approximate", {"uncalibrated"})


def test_copies_count_once():
    X, y = np.hsplit(np.random.default_rng(0).normal(size=(60, 21)), [20])
    once = cs.FullConformalRegressor().fit(X[:50], y[:50, 0])
    with pytest.warns(cs.CoverageWarning, match="50 rows are copies"):
        twice = cs.FullConformalRegressor().fit(np.tile(X[:50], (2, 1)), np.tile(y[:50, 0], 2))
    np.testing.assert_allclose(*(one.predict_interval(X[50:]).upper for one in (once, twice)))


def test_row_numbers_that_the_target_runs_along_are_no_feature():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    order = np.append(np.argsort((x + noise)[:200]), np.arange(200, 600))
    X, y = pd.DataFrame({"x": x[order], "id": range(600)}), (x + noise)[order]
    found = cs.FullConformalRegressor().fit(X[:200], y[:200]).predict_interval(X[200:])
    assert cs.coverage(found, y[200:]) == pytest.approx(0.9, abs=0.07)
