import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ramp, reference_threshold

import coverset as cs

finite = st.floats(-1e9, 1e9, allow_subnormal=False).filter(lambda x: x == 0 or abs(x) > 1e-9)


def assert_bounds(result, lower, upper):
    np.testing.assert_allclose([result.lower[0], result.upper[0]], [lower, upper], rtol=1e-12)
    assert result.lower[0] <= lower
    assert result.upper[0] >= upper


def test_a_value_at_the_threshold_is_inside():
    calibration = cs.calibrate_intervals([0.9] * 20, [0.2] * 20)
    assert calibration.predict([0.2]).contains([0.9]).all()


@given(finite, finite, finite, st.floats(1e-6, 1e6), st.sampled_from(["both", "equal-tailed"]))
def test_every_score_keeps_its_own_boundary_value(y, pred, other, scale, side):
    for inputs in ({"pred": pred}, {"pred": pred, "scale": scale}, {"lower": pred, "upper": other}):
        rows = {name: [value] * 19 for name, value in inputs.items()}
        calibration = cs.calibrate_intervals([y] * 19, **rows, side=side)
        assert calibration.predict(**rows).contains([y] * 19).all()


def test_sides():
    y, pred = ramp(39)
    assert_bounds(cs.calibrate_intervals(y, pred, side="equal-tailed").predict([0]), 2, 38)
    assert_bounds(cs.calibrate_intervals(y, pred, side="upper").predict([0]), -math.inf, 36)
    assert_bounds(cs.calibrate_intervals(y, pred, side="lower").predict([0]), 4, math.inf)
    with pytest.warns(cs.CoverageWarning, match="19 rows"):
        result = cs.calibrate_intervals(*ramp(18), side="equal-tailed").predict([0])
    assert_bounds(result, -math.inf, math.inf)


def test_cqr():
    calibration = cs.calibrate_intervals(ramp(9)[0] + 1, lower=[0] * 9, upper=[1] * 9)
    assert_bounds(calibration.predict(lower=[0], upper=[1], alpha=0.2), -8, 9)


def test_a_band_that_shrinks_past_nothing_is_empty():
    calibration = cs.calibrate_intervals([0] * 9, lower=[-5] * 9, upper=[5] * 9)
    result = calibration.predict(lower=[-1, -6], upper=[1, 6])
    assert result.empty.tolist() == [True, False]
    assert result.width.round(9).tolist() == [0, 2]
    assert result.contains([0, 0]).tolist() == [False, True]
    assert cs.coverage(result, [0, 0]) == 0.5
    assert cs.empty_share(result) == 0.5
    assert cs.interval_score(result, [3, 0]) == pytest.approx((20 * 3 + 2) / 2)


def test_clip():
    calibration = cs.calibrate_intervals(*ramp(9), clip=(0, None))
    result = calibration.predict([1, -20])
    assert_bounds(result, 0, 10)
    assert result.empty.tolist() == [False, True]
    with pytest.raises(ValueError, match=r"`y`, row 5.*known range"):
        cs.calibrate_intervals(*ramp(9), clip=(0, 5))
    with pytest.raises(ValueError, match="must be a pair"):
        cs.calibrate_intervals(*ramp(9), clip=(5, 0))


@pytest.mark.parametrize("group", ["small", "unseen"])
def test_a_small_or_unseen_group_gets_the_whole_line(group):
    calibration = cs.calibrate_intervals(*ramp(12), groups=["big"] * 9 + ["small"] * 3)
    with pytest.warns(cs.CoverageWarning, match=f"'{group}'"):
        result = calibration.predict([0, 0], groups=[group, "big"])
    assert_bounds(result, -math.inf, math.inf)
    assert result.upper[1] == pytest.approx(9)
    assert cs.coverage(result, [1e9, 10]) == 0.5
    assert cs.interval_score(result, [0, 0]) == cs.mean_width(result) == math.inf


@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([-7, 0, 3, 10**12])), min_size=1))
def test_groups_agree_with_the_definition(rows):
    y, groups = map(np.array, zip(*rows, strict=True))
    result = cs.calibrate_intervals(y, 0 * y, groups=groups).predict(
        0 * y, groups=groups, alpha=0.3
    )
    expected = [reference_threshold(y[groups == group], 0.3) for group in groups]
    np.testing.assert_allclose(result.upper, expected, rtol=1e-12)


@pytest.mark.parametrize("first", [list, np.array, pd.Series, pl.Series, pd.Categorical])
@pytest.mark.parametrize("second", [list, pd.Series, pl.Series])
@pytest.mark.parametrize(
    "labels",
    [("a", None), (1, 2), (True, False), (0.5, None), tuple(pd.date_range("2024", periods=2))],
)
def test_group_labels_match_across_containers(first, second, labels):
    calibration = cs.calibrate_intervals(*ramp(18), groups=first([labels[0]] * 9 + [labels[1]] * 9))
    result = calibration.predict([0, 0], groups=second([labels[1], labels[0]]))
    np.testing.assert_allclose(result.upper, [18, 9])


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pl.Series,
        lambda v: v[:, None],
        lambda v: v.astype(np.uint8),
        lambda v: v.astype(np.float16),
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: pd.DataFrame({"a": v}),
    ],
)
def test_shapes_and_types_give_the_flat_float_answer(convert):
    pred, y = ramp(20)
    result = cs.calibrate_intervals(convert(y), convert(pred)).predict(convert(np.array([3.0])))
    assert result.lower.shape == (1,)
    assert_bounds(result, -16, 22)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pred": [0, 0]}, "`pred` has 2 rows but `y` has 3"),
        ({"pred": 0}, "`pred` has 1 rows"),
        ({"y": [1, math.nan, math.nan]}, r"`y`, row 1 .*NaN"),
        ({"y": [1, None, 3]}, r"`y`, row 1 .*NaN"),
        ({"y": pd.Series([1, 2, None], dtype="Int64")}, r"`y`, row 2 .*NaN"),
        ({"y": np.ma.array([1, 2, 3], mask=[0, 1, 0])}, r"`y`, row 1 .*NaN"),
        ({"y": [1, "two", 3]}, r"`y`, row 1 .*'two'"),
        ({"y": np.ones((3, 2))}, "one value a row"),
        ({"pred": [0, 0, math.inf]}, r"`pred`, row 2 .*inf"),
        ({"scale": [1, 0, 1]}, r"`scale`, row 1 .*above 0"),
        ({"lower": [0, 0, 0]}, "`upper` is missing"),
        ({"pred": None}, "`pred` is missing"),
        ({"weights": np.exp}, "call it first"),
        ({"side": "left"}, "`side` must be one of"),
        ({"score": cs.CQR()}, "CQR needs them"),
        ({"weights": [1, 1, 1], "decay": 0.9}, "cannot be combined"),
    ],
)
def test_bad_input_names_the_argument_and_row(change, message):
    with pytest.raises(ValueError, match=message):
        cs.calibrate_intervals(**({"y": [1, 2, 3], "pred": [0, 0, 0]} | change))


def test_pandas_rows_are_never_paired_out_of_order():
    y = pd.Series(ramp(20)[0], index=range(100, 120))
    with pytest.raises(ValueError, match="another order"):
        cs.calibrate_intervals(y, y[::-1])
    result = cs.calibrate_intervals(y, y * 0).predict(y)
    assert result.to_frame().index.equals(y.index)
    assert result.to_frame("polars").columns == ["prediction", "lower", "upper"]
    with pytest.raises(ValueError, match="another order"):
        result.contains(y[::-1])


@pytest.mark.parametrize("name", ["scale", "groups", "weights"])
def test_extras_are_needed_at_both_steps(name):
    with pytest.raises(ValueError, match=f"`{name}` was given to calibrate"):
        cs.calibrate_intervals(*ramp(9), **{name: [1] * 9}).predict([0])
    with pytest.raises(ValueError, match=f"`{name}` was not given"):
        cs.calibrate_intervals(*ramp(9)).predict([0], **{name: [1]})


def test_several_levels_are_nested_and_each_states_its_guarantee():
    results = cs.calibrate_intervals(*ramp(99)).predict([0], alpha=[0.2, 0.05], delta=None)
    assert {alpha: round(r.upper[0]) for alpha, r in results.items()} == {0.2: 80, 0.05: 95}
    guarantee = results[0.05].guarantee
    assert (guarantee.coverage, guarantee.n, guarantee.kind) == (0.95, 99, "finite-sample")
    assert "at least 95%" in repr(results[0.05])
    assert "exchangeable" in results[0.05]._repr_html_()


def test_delta_is_shared_among_groups_and_refused_with_weights():
    y, pred = ramp(400)
    grouped = cs.calibrate_intervals(y, pred, groups=y > 200)
    upper = grouped.predict([0], groups=[False], delta=0.1).upper[0]
    assert upper == pytest.approx(cs.conformal_quantile(y[:200], delta=0.05))
    with pytest.raises(ValueError, match="`delta` cannot be combined with `weights`"):
        cs.calibrate_intervals(y, pred, weights=y).predict([0], weights=[1], delta=0.1)


def test_a_warning_comes_at_every_call_and_no_rows_give_no_intervals():
    calibration = cs.calibrate_intervals(*ramp(4))
    for _ in range(2):
        with pytest.warns(cs.CoverageWarning):
            calibration.predict([0])
    assert len(calibration.predict([], alpha=0.5)) == 0


class Ratio(cs.IntervalScore):
    def score(self, y, forecast):
        return np.abs(np.log(y / forecast.pred))

    def bounds(self, threshold, forecast):
        return forecast.pred * np.exp(-threshold), forecast.pred * np.exp(threshold)


def test_a_score_of_ones_own():
    calibration = cs.calibrate_intervals(ramp(9)[0], [1] * 9, score=Ratio(), groups=[0] * 9)
    result = calibration.predict([9], groups=[0])
    np.testing.assert_allclose([result.lower[0], result.upper[0]], [1, 81])


@pytest.mark.parametrize("row", [0, 50, 99])
def test_a_score_of_nan_is_refused_even_beside_infinite_ones(row):
    class Broken(cs.Absolute):
        def score(self, y, forecast):
            return np.where(y == row, math.nan, math.inf)

    with pytest.raises(ValueError, match="never NaN"):
        cs.calibrate_intervals(np.arange(100), np.zeros(100), score=Broken())


def test_an_upper_bound_below_the_known_range_is_empty():
    calibration = cs.calibrate_intervals([1.0] * 20, [0] * 20, side="upper", clip=(0, None))
    assert calibration.predict([0, -2]).empty.tolist() == [False, True]


def test_crossed_bounds_from_a_subclass_of_absolute_are_empty():
    class Crossed(cs.Absolute):
        def bounds(self, threshold, forecast):
            return super().bounds(threshold, forecast)[::-1]

    assert cs.calibrate_intervals(*ramp(20), score=Crossed()).predict([0]).empty.all()
