from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_mean_is

import coverset as cs


@given(
    st.lists(st.integers(0, 20), min_size=9, max_size=30),
    st.lists(st.integers(10, 25), max_size=12),
    st.sampled_from([0.1, 0.2, 0.3, 0.7]),
)
def test_p_values_and_flags_match_their_definitions(old, new, alpha):
    p = [Fraction(1 + sum(one >= score for one in old), len(old) + 1) for score in new]
    passing = [t for t in p if t * len(p) <= Fraction(str(alpha)) * sum(q <= t for q in p)]
    found = cs.calibrate_outliers(old).predict(new, alpha=alpha)
    assert found.p_values.tolist() == [float(one) for one in p]
    assert found.flagged.tolist() == [one <= max(passing, default=0) for one in p]


@pytest.mark.guarantee("outliers")
def test_the_false_discovery_rate_is_alpha_times_the_ordinary_share():
    """That is exact when alpha (n + 1) / m is whole."""
    rng, shares = np.random.default_rng(0), []
    for _ in range(2500):
        scores = rng.normal(size=4) + np.array([0, 0, 2, 2])
        flagged = cs.calibrate_outliers(rng.normal(size=7)).predict(scores, alpha=0.5).flagged
        shares.append(flagged[:2].sum() / max(flagged.sum(), 1))
    assert_mean_is(shares, 0.25, step=1 / 16)


def test_low_scores_can_be_the_outliers_even_after_saving(tmp_path):
    cs.calibrate_outliers(range(99), outliers="low").save(tmp_path / "o.cset")
    found = cs.load(tmp_path / "o.cset").predict(pd.Series({"a": -np.inf, "b": 200}), alpha=[0.1])
    assert found[0.1].to_frame().to_dict("index") == {
        "a": {"p_value": 0.01, "flagged": True},
        "b": {"p_value": 1.0, "flagged": False},
    }


def test_too_few_rows_flag_nothing_and_say_so():
    with pytest.warns(cs.CoverageWarning, match="at least 9 rows"):
        assert not cs.calibrate_outliers([1, 2, 3]).predict([99]).flagged.any()


@pytest.mark.parametrize(("scores", "message"), [([], "empty"), ([1, np.nan], "row 1")])
def test_bad_scores_are_refused(scores, message):
    with pytest.raises(cs.InputError, match=message):
        cs.calibrate_outliers(scores)
