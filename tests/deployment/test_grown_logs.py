"""An update takes each row of a growing log once, and keeps nothing that tells one row."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import run_command

import coverset as cs
from coverset._core.errors import muted
from coverset._tables.batches import Batches

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 2))
Y = X[:, 0] + RNG.normal(size=900)
FRAME = pd.DataFrame(X, columns=["a", "b"])
ROWS = np.arange(900)
SHUFFLED = RNG.permutation(np.r_[200:700])


def taken(logs, X=X, y=Y, times=None):
    """What is remembered after some logs, and the rows that were new in the last."""
    batches = Batches()
    for log in logs:
        with muted():
            batches, new = batches.take_in(X[log], y[log], None if times is None else times[log])
    return batches, sorted(log[new].tolist())


@pytest.mark.parametrize(
    ("logs", "new"),
    [
        ([np.r_[:40], np.r_[:41], np.r_[:42], np.r_[:44]], [42, 43]),
        ([np.r_[:40], np.r_[40, :40, 41], np.r_[42, 40, :40, 41]], [42]),
        ([np.r_[:40], np.r_[39:-1:-1, 40]], [40]),
        ([np.r_[:20], np.r_[20:40], np.r_[20:41, :20]], [40]),
        ([np.r_[:20], np.r_[:40], np.r_[20:41]], [40]),
    ],
    ids=["appended", "both ends", "reversed", "joined", "oldest dropped"],
)
def test_only_the_new_rows_of_a_log_count(logs, new):
    assert taken(logs)[1] == new


def test_an_older_log_is_refused():
    with pytest.raises(ValueError, match="taken in before"):
        taken([np.r_[:40], np.r_[:41], np.r_[:42], np.r_[:41]])


def test_a_log_that_is_sorted_by_series_grows_in_order_of_time():
    days = np.arange(60) % 20.0
    logs = [np.flatnonzero(days < last) for last in (15, 16, 17)]
    assert taken(logs, times=days)[1] == [16, 36, 56]


def days(per_day):
    return np.floor(ROWS / per_day)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    ("per_day", "window", "step"),
    [(1, 14, 1), (4, 120, 4), (20, 300, 140), (12, 24, 12)],
    ids=["a series", "few a day", "many a day", "one day again"],
)
def test_a_rolling_window_counts_each_row_once(per_day, window, step, is_shuffled):
    order = np.random.default_rng(0).permutation if is_shuffled else np.asarray
    logs = [order(np.arange(window) + step * k) for k in range(4)]
    assert taken(logs, times=days(per_day))[1] == sorted(set(logs[3]) - set(logs[2]))


def test_the_latest_day_may_gain_rows():
    logs = [np.r_[:105], np.r_[23:108], np.r_[41:125]]
    assert taken(logs, times=days(10))[1] == list(range(108, 125))


def test_a_corrected_log_counts_once_and_the_skip_is_told():
    times, corrected = days(10), Y + (ROWS % 7 == 0)
    batches = taken([np.r_[:100]], times=times)[0]
    with pytest.warns(cs.CoverageWarning, match="100 of these 130 rows"):
        assert batches.take_in(X[:130], corrected[:130], times[:130])[1][0] == 100
    with pytest.raises(ValueError, match="taken in before"):
        batches.take_in(X[:100], corrected[:100], times[:100])


@pytest.mark.parametrize(
    ("per_day", "logs", "again"),
    [
        (10, [np.r_[:300:2], np.r_[1:300:2, 300:400]], []),
        (10, [np.r_[:50, 51:100], np.r_[50, 100:103]], []),
        (10, [np.r_[:100], np.r_[100:300:9], np.r_[50:100, 101:300:9]], []),
        (10, [np.r_[50:100], np.r_[20:120]], []),
        (10, [np.r_[:50], np.r_[80:100], np.r_[20:120]], []),
        (20, [np.r_[:50, 51:100], np.r_[20:120]], np.r_[40:50, 51:60]),
        (20, [np.r_[:10, 11:100], np.r_[:120]], np.r_[:10, 11:20]),
        (20, [np.r_[:10, 11:50, 51:100], np.r_[5:120]], np.r_[5:10, 11:20, 40:50, 51:60]),
        (1, [np.r_[:9], np.r_[:10]], np.r_[:9]),
    ],
    ids=[
        "late truths",
        "a lone one",
        "a late batch between",
        "further back",
        "a gap",
        "filled in",
        "filled in at the start",
        "filled in where the window is cut",
        "too few to hash",
    ],
)
def test_no_new_row_is_lost_and_only_a_changed_span_counts_again(per_day, logs, again):
    new = set(logs[-1]) - set(np.concatenate(logs[:-1]))
    assert taken(logs, times=days(per_day))[1] == sorted(new | set(again))


@pytest.mark.parametrize(
    ("kinds", "times", "logs"),
    [
        (12, np.zeros(900), [np.r_[:12], np.r_[12:24]]),
        (12, np.minimum(days(12), 1), [np.r_[:24], np.r_[:36]]),
        (2, days(20), [np.r_[:10, 20:30], np.r_[10:20, 30:40]]),
        (12, 20_000 + days(12) / 86_400, [np.r_[:24], np.r_[24:36, 37]]),
    ],
    ids=["by itself", "in an export", "two kinds", "a second later"],
)
def test_another_reading_of_the_same_entities_is_new(kinds, times, logs):
    found = taken(logs, (ROWS % kinds)[:, None], times=times)[1]
    assert found == sorted(set(logs[1]) - set(logs[0]))


def test_blank_and_wild_times_hide_no_rows():
    times = days(10)
    times[[98, 99, 110]] = np.nan, 1e6, np.nan
    new = set(taken([np.r_[:100], np.r_[20:120]], times=times)[1])
    assert set(range(100, 120)) <= new <= set(range(80, 120))


def test_a_saved_model_skips_what_a_window_repeats(tmp_path):
    table = FRAME.assign(day=days(5))
    model = cs.ConformalRegressor(Ridge(), nonconformity="absolute", time="day")
    model.fit(table[:200], Y[:200]).update(table[200:300], Y[200:300]).save(tmp_path / "m.cset")
    with pytest.warns(cs.CoverageWarning, match="65 of these 100 rows"):
        model = cs.load(tmp_path / "m.cset").update(table[235:335], Y[235:335])
    assert model.describe()["truths_taken_in"] == 135


def test_rows_of_few_kinds_are_known_by_their_order():
    X, y = np.zeros((200, 1)), np.random.default_rng(1).integers(2, size=200)
    assert taken([np.r_[5:65], np.r_[:200]], X, y)[1] == [*range(5), *range(65, 200)]


def test_two_hashes_do_not_give_that_of_the_row_between_them():
    gaps = set()
    for start in (0, 40):
        old = np.r_[start : start + 40]
        first, second = (batch[-1] for batch in taken([old, np.r_[old, 99]])[0].hashes)
        gaps.add((second - first) % 2**64)
    assert len(gaps) == 2


def fitted():
    model = cs.ConformalRegressor(Ridge(), nonconformity="absolute")
    return model.fit(FRAME[:200], pd.Series(Y[:200], name="y"))


def test_a_log_that_is_shuffled_with_new_rows_is_warned_of():
    model = fitted().update(FRAME[200:500], Y[200:500])
    with pytest.warns(cs.CoverageWarning, match="look like earlier ones, and count again"):
        model.update(FRAME.iloc[SHUFFLED], Y[SHUFFLED])


def test_the_command_takes_a_grown_log_as_its_new_rows(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    log = FRAME.assign(y=Y)
    fitted().update(log[200:600], Y[200:600]).save("m.cset")
    facts = []
    for name, rows in {"grown": log[200:650], "new": log[600:650]}.items():
        rows.to_csv(f"{name}.csv", index=False)
        assert not run_command(f"update m.cset {name}.csv -o {name}.cset --json")
        out, err = capfd.readouterr()
        assert ("400 of these 450 rows were taken in before" in err) == (name == "grown")
        answers = cs.load(f"{name}.cset").predict_interval(log[650:]).upper.tolist()
        facts.append(json.loads(out) | {"saved": answers})
    assert facts[0] == facts[1]


def test_a_first_window_that_reaches_into_the_fitted_rows_is_told_of_their_last_time():
    dated = FRAME.assign(date=pd.date_range("2020-01-01", periods=900))
    model = cs.ConformalRegressor(effort="fast").fit(dated[:366], Y[:366])
    with pytest.raises(ValueError, match="new, such as those after 2020-12-31"):
        model.update(dated[:400], Y[:400])
    with pytest.warns(UserWarning, match="3 of these 37 rows are from no later than 2020-12-31"):
        model.update(dated[363:400], Y[363:400])
