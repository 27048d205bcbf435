import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import coverset as cs
from coverset._diagnostics.audit.significance import Standard


def judged(covered, *args, alpha=0.1, **options):
    """An audit of the intervals [-1, 1], with truths that are `covered` or lie above."""
    n = len(covered)
    bounds = (-np.ones(n), np.ones(n))
    return cs.audit(bounds, np.where(covered, 0.0, 2.0), *args, alpha=alpha, **options)


def people(rng, n):
    return pd.DataFrame(
        {
            "region": rng.choice(["north", "south", "east", "west"], n),
            "age": rng.integers(11, 86, n),
            **{f"x{i}": rng.normal(size=n) for i in range(4)},
        }
    )


@pytest.mark.parametrize("by", ["group", None])
def test_the_first_line_names_a_group_that_is_never_covered(by):
    group = np.where(np.arange(2000) % 10, "many", "few")
    report = judged(group == "many", {"group": group}, by=by)
    assert str(report).splitlines()[0] == (
        "Coverage fails for group = few: 0% covered (n = 200). "
        "Overall it is 90.0%, against 90% promised."
    )
    (finding,) = report.findings
    assert (finding.mask == (group == "few")).all()
    assert "`groups=`" in finding.remedy
    assert "too low" in finding.remedy


def test_a_planted_slice_is_found_and_confirmed_on_other_rows():
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        X = people(rng, 5000)
        inside = ((X.region == "south") & (X.age > 70)).to_numpy()
        for finding in judged(rng.random(5000) < np.where(inside, 0.5, 0.921), X).findings[:1]:
            assert 0.3 < finding.confirmation.n / finding.n < 0.7
            found += (finding.mask ^ inside).sum() < 50 and finding.columns == ["region", "age"]
    assert found >= 18


@pytest.mark.parametrize("grouped", [False, True])
def test_sound_intervals_from_a_small_calibration_seldom_raise_a_finding(grouped):
    rng, runs, raised, naive = np.random.default_rng(1), 100, 0, 0
    X = people(rng, 3000)[["region", "x0"]].astype({"region": "category"})  # quicker than text
    for _ in range(runs):
        known = np.tile(X.region.unique(), 19) if grouped else None
        calibration = cs.calibrate_intervals(rng.normal(size=76), np.zeros(76), groups=known)
        found = calibration.predict(np.zeros(3000), groups=X.region if grouped else None)
        y = rng.normal(size=3000)
        raised += bool(cs.audit(found, y, X, by="region").findings)
        naive += bool(cs.audit(found, y, by=X.region, n_calibration=math.inf).findings)
    assert raised <= 0.05 * runs < naive / 2


def test_a_general_shortfall_is_one_finding():
    rng = np.random.default_rng(2)
    report = judged(rng.random(5000) < 0.7, people(rng, 5000), by="region")
    assert [finding.where for finding in report.findings] == ["all rows"]
    assert report.verdict.startswith("Coverage fails overall")


@given(st.integers(1, 60), st.data())
def test_the_confidence_interval_is_clopper_and_pearsons(n, data):
    covered = data.draw(st.integers(0, n))
    overall = judged(np.arange(n) < covered).overall
    assert (overall.low, overall.high) == pytest.approx(stats.binomtest(covered, n).proportion_ci())


def test_p_values_agree_with_scipy():
    standard = Standard(0.9, 99, 99)
    assert standard.p_value(40, 50, 99) == pytest.approx(stats.betabinom.cdf(40, 50, 90, 10))
    assert standard.expected_range(50, 99) == pytest.approx(
        np.array(stats.betabinom.interval(0.95, 50, 90, 10)) / 50
    )
    fisher = stats.hypergeom.cdf(30, 500, 350, 50)
    assert standard.p_values(*np.c_[[30, 50, 99]], (350, 500), 0.05) == pytest.approx(fisher)


def test_tables_agree_with_a_group_by():
    rng = np.random.default_rng(3)
    frame = people(rng, 900).assign(lower=-rng.random(900), upper=2 * rng.random(900))
    table = cs.audit(frame[["lower", "upper"]], frame.x0, by=frame.region).breakdown("region")
    for row in table.rows:
        own = frame[frame.region == row.label]
        assert (row.n, row.above) == (len(own), (own.x0 > own.upper).sum())
        assert row.below == (own.x0 < own.lower).sum()
        assert row.coverage == pytest.approx(own.x0.between(own.lower, own.upper).mean())
        assert row.size == pytest.approx((own.upper - own.lower).mean())


@pytest.mark.parametrize("scale", [1, 1e-7, 1e9])
def test_a_finding_means_exactly_what_it_says(scale):
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"a": rng.normal(size=6000) * scale, "b": rng.integers(0, 1000, 6000)})
    report = judged((abs(X.a) > scale / 2) | (X.b < 600), X)
    assert report.findings[-1].columns == ["a", "b"]
    for finding in report.findings[-1:]:
        assert (X.eval(finding.where.replace(",", "")) == finding.mask).all()


def test_every_form_of_intervals_gives_one_answer():
    y, lower, upper = [0, 1, 5, -3], np.array([-1.0, 1, 0, -2]), np.array([1.0, 2, 4, 2])
    pairs, named = np.column_stack([lower, upper]), {"lower": lower, "upper": upper}
    frames = pd.DataFrame(named), pl.DataFrame(named)
    for form in ((lower, upper), pairs, pairs[:, :, None], pairs.tolist(), named, *frames):
        overall = cs.audit(form, y).overall
        assert (overall.coverage, overall.above, overall.below) == (0.5, 1, 1)


def test_every_form_of_sets_gives_one_answer():
    lists, y = [["a"], ["a", "b"], [], ["c"]], ["a", "b", "a", "unknown"]
    mask, classes = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 0, 1]]), ["a", "b", "c"]
    forms = [lists, [*map(set, lists)], pd.Series(lists), pl.DataFrame({"labels": lists})]
    reports = [cs.audit(form, y) for form in [*forms, pd.DataFrame(mask, columns=classes)]]
    masks = (mask, mask.tolist(), (mask == 1).tolist(), (mask == 1)[:, :, None])
    reports += [cs.audit(form, y, classes=classes) for form in masks]
    assert {(report.coverage, report.overall.size) for report in reports} == {(0.5, 1.0)}


def test_a_class_that_is_under_covered_is_named():
    y = np.where(np.arange(1000) % 10, "cat", "dog")
    report = cs.audit([["cat"]] * 1000, y, pd.DataFrame({"y": y}), alpha=0.1)
    assert [str(finding) for finding in report.findings] == ["class = dog: 0% covered (n = 100)"]
    assert "per_class" in report.findings[0].remedy


def test_a_calibration_or_a_mapping_gives_the_level_curve():
    rng = np.random.default_rng(5)
    calibration, y = cs.calibrate_intervals(rng.normal(size=50), np.zeros(50)), rng.normal(size=99)
    report = cs.audit(calibration, y, pred=np.zeros(99), alpha=0.2)
    results = calibration.predict(np.zeros(99), alpha=[0.5, 0.2])
    assert report.coverage == report.levels[0.2].coverage == cs.coverage(results[0.2], y)
    assert report.levels[0.01].size == math.inf
    assert cs.audit(results, y).levels == {alpha: report.levels[alpha] for alpha in results}


def test_the_promise_is_the_guarantees_own():
    promise = cs.Guarantee("jackknife+", alpha=0.1, coverage=0.8, n=500)
    found = cs.Intervals(-np.ones(1000), np.ones(1000), promise)
    y = np.where(np.arange(1000) < 810, 0, 2)
    assert (cs.audit(found, y).status, cs.audit(found, y, alpha=0.1).status) == ("holds", "fails")
    unstated = cs.audit((found.lower, found.upper), y)
    assert (unstated.status, unstated.findings) == ("unclear", [])
    assert "Which level was promised?" in unstated.verdict
    assert "90%" not in str(unstated) + unstated.to_html()
    assert cs.audit(replace(found, guarantee=replace(promise, coverage=0.9)), y).findings


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days,
        lambda days: days.tz_localize("Europe/Paris"),
        lambda days: days.strftime("%Y-%m-%d").tolist(),
        lambda days: pl.Series(days.to_numpy()).dt.date(),
        lambda days: list(days.date),
    ],
)
def test_drift_is_found_in_time(spell):
    days = pd.date_range("2024-01-01 12:00", periods=200).repeat(10)
    report = judged(days < "2024-06-29", time=spell(days))
    assert report.findings[0].where == "time > 2024-06-28"
    assert report.breakdown("time").rows[0].ends[0] == "2024-01-01"


def test_the_worst_slab_follows_an_oblique_direction():
    X = np.random.default_rng(6).normal(size=(4000, 5))
    assert judged(X.sum(axis=1) < 2.87, X).worst_slab.coverage < 0.3


def test_empty_groups_null_groups_and_missing_truths():
    group = pd.Categorical(["a"] * 80 + [None] * 20 + ["b"] * 5, categories=["a", "b", "unused"])
    y = [0] * 80 + [2] * 20 + [None] * 5
    report = cs.audit((-np.ones(105), np.ones(105)), y, by=group, alpha=0.2)
    counts = {row.label: row.n for row in report.breakdown("group").rows}
    assert counts == {"a": 80, None: 20, "b": 0, "unused": 0}
    assert report.findings[0].where == "group is missing"
    assert report.findings[0].mask.nonzero()[0].tolist() == list(range(80, 100))
    assert "no truth are left out (5)" in report.verdict
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["n_missing"] == 5


def test_unbounded_and_empty_intervals():
    lower, upper = [-math.inf, math.nan, 3, 0, 0], [math.inf, math.nan, 1, 2, math.inf]
    report = cs.audit((lower, upper), [1] * 5)
    assert (report.coverage, report.overall.size) == (0.6, pytest.approx(2 / 3))
    assert report.breakdown("width").rows[-1].size == math.inf
    assert "unbounded" in report.to_html()


def test_thousands_of_categories():
    rng = np.random.default_rng(7)
    store = rng.integers(0, 3000, 45_000)
    report = judged((rng.random(45_000) < 0.9) & (store != 1234), by=store)
    assert report.findings[0].where == "group = 1234"
    assert "weakest of 3,000" in str(report)
    assert len(report.to_html()) < 50_000


@given(st.data(), st.integers(1, 40))
def test_any_small_table_can_be_audited_and_shown(data, n):
    def column(cells):
        return data.draw(st.lists(cells, min_size=n, max_size=n))

    X = {"number": column(st.floats()), "text": column(st.none() | st.text(max_size=2))}
    report = judged(column(st.booleans()), X, by=["number", "text"])
    assert all(sum(row.n for row in table.rows) == n for table in report.breakdowns)
    assert report.verdict in str(report)
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["n"] == n


def test_the_gate_looks_at_all_rows_and_at_findings():
    group = np.arange(2000) % 10
    report = judged((group > 0) | (np.arange(2000) < 1000), by=group)
    assert report.shortfalls(0.4) == []
    assert report.shortfalls(0.9) == ["group = 0: 50% covered (n = 200)"]
    assert len(report.shortfalls(0.96)) == 2


BOUNDS = ([0.0, 0, 0], [1.0, 1, 1])


@pytest.mark.parametrize(
    ("result", "y", "options", "message"),
    [
        (BOUNDS, [0, 0], {}, "has 3 rows but `y` has 2"),
        (BOUNDS, [None] * 3, {}, "missing in every row"),
        (([], []), [], {}, "is empty"),
        (BOUNDS[::-1], [0] * 3, {}, "swapped"),
        (([0, None, 0], [1] * 3), [0] * 3, {}, "`lower`, row 1"),
        (BOUNDS, [0] * 3, {"by": "region"}, "`X` is needed"),
        (BOUNDS, [0] * 3, {"by": "region", "X": {"a": [1] * 3}}, "columns are 'a'"),
        (BOUNDS, [0] * 3, {"X": np.ones((2, 2))}, "`X` has 2 rows"),
        (BOUNDS, [0] * 3, {"time": ["May", "June", "May"]}, "2024-03-31"),
        (BOUNDS, [0] * 3, {"alpha": 90}, "use 0.1"),
        (BOUNDS, [0] * 3, {"n_calibration": 0}, "number of rows"),
        (BOUNDS, [0] * 3, {"groups": [1] * 3}, "no option"),
        (BOUNDS, pd.Series([0] * 3), {"by": pd.Series([1] * 3, [2, 1, 0])}, "another order"),
        ([["one"], [], ["two"]], [1, 2, 1], {}, "Spell the labels alike"),
        ([[1, 5], [2, 6], [0, 3]], [1, 2, 1], {}, "several ways"),
        ([0.1, 0.2, 0.3], [0] * 3, {}, "not a list of labels"),
    ],
)
def test_bad_input_is_named(result, y, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.audit(result, y, **options)


def test_a_truth_matches_the_numeral_that_spells_it():
    assert cs.audit([["1"], [], ["2"], ["2"]], [1, 2, 1, 2], alpha=0.1).coverage == 0.5


def test_a_shortfall_that_hangs_on_the_calibration_size_is_called_so():
    covered = np.arange(20_000) % 100 < 86
    reports = [judged(covered, n_calibration=rows) for rows in (None, 100, 5000)]
    assert [report.status for report in reports] == ["unclear", "holds", "fails"]
    assert reports[0].verdict.startswith("Coverage falls short: 86.0%")


def test_the_search_allows_for_the_unluckiest_of_many_groups():
    rng, raised = np.random.default_rng(8), 0
    known, group = np.arange(30 * 29) % 30, np.arange(9000) % 30
    for _ in range(20):
        calibration = cs.calibrate_intervals(rng.normal(size=870), np.zeros(870), groups=known)
        found = calibration.predict(np.zeros(9000), groups=group)
        raised += bool(cs.audit(found, rng.normal(size=9000), {"group": group}).findings)
    assert raised <= 1


def test_columns_made_from_the_truth_are_not_searched():
    rng = np.random.default_rng(0)
    pred = np.sort(rng.normal(100, 10, 2000)).round(2)
    y = pred + rng.normal(0, 3, 2000)
    made = {"resid": pred - y, "squared": (y - pred) ** 2, "ape": 100 * abs(y - pred) / y}
    X = pd.DataFrame(made).round(3).assign(log=np.log(y), is_covered=abs(y - pred) <= 5)
    X = X.assign(close=y + rng.normal(size=2000), rank=np.arange(2000))
    report = cs.audit((pred - 5, pred + 5), y, X, alpha=0.1, n_calibration=1000)
    assert report.searched == ["midpoint", "close", "rank"]
    assert sum("made from the truth" in note for note in report.notes) == 5
