"""What `fit` finds in a table, and what it rightly does not."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from deployment.tables import fast, plain, visits
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.dummy import DummyRegressor

import coverset as cs
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.numbering import blanked
from coverset._tables.structure.survey import Survey

RNG = np.random.default_rng(0)
N = 600
X0, NOISE = RNG.normal(size=(2, N))
DAYS = pd.Series(pd.date_range("2015-01-31", periods=N, freq="5D"))


def found(X, y=X0 + NOISE, time="auto", entity="auto"):
    return find_structure(Survey.of(X), np.asarray(y), time, entity)


TIMES = {
    "dates": {"when": DAYS},
    "zoned": {"when": DAYS.dt.tz_localize("Asia/Tokyo")},
    "text": {"when": DAYS.dt.strftime("%d/%m/%Y")},
    "years": {"Year": DAYS.dt.year},
    "decimal years": {"time": DAYS.dt.year + DAYS.dt.day_of_year / 366},
    "parts": {"yr_sold": DAYS.dt.year, "mo_sold": DAYS.dt.month},
    "named months": {"year": DAYS.dt.year, "month": DAYS.dt.strftime("%b"), "day": DAYS.dt.day},
    "quarters": {"quarter": DAYS.dt.to_period("Q")},
    "digits": {"date": DAYS.dt.strftime("%Y%m%d").astype(int)},
    "months in digits": {"month": DAYS.dt.strftime("%Y%m").astype(int)},
    "seconds": {"timestamp": (DAYS - pd.Timestamp(0)).dt.total_seconds()},
    "a count": {"period": np.arange(N) // 7},
    "a running count": {"t": np.arange(N)},
}


@pytest.mark.parametrize("spelling", TIMES)
def test_a_time_is_found_in_any_order_of_rows(spelling):
    X, order = pd.DataFrame(TIMES[spelling]).assign(x=X0), RNG.permutation(N)
    finding = found(X[:500].iloc[order[order < 500]], NOISE[:500])
    clock = finding.structure._clock
    assert clock.names == list(TIMES[spelling])
    assert (finding.structure.entity, finding.structure.row_numbers) == (None, [])
    assert (np.diff(clock.read(X)) >= 0).all()
    assert not clock.distances(X[:500]).any()
    assert clock.distances(X[-1:]) > 0


def test_an_index_of_dates_is_a_time_and_rows_without_it_count_as_later():
    X = pd.DataFrame({"x": X0}, index=DAYS)
    clock = found(X[:500], NOISE[:500]).structure._clock
    assert (clock.distances(X) > 0).tolist() == [False] * 500 + [True] * 100
    assert clock.distances(X.reset_index(drop=True)).all()


def test_of_several_dates_the_latest_is_the_time_and_a_wild_one_is_no_end():
    X = pd.DataFrame({"signup": DAYS - pd.Timedelta(days=900), "order": DAYS, "x": X0})
    X.loc[3, "order"] = pd.Timestamp("2199-12-31")
    assert str(found(X).structure) == "The time is in 'order', up to 2023-04-14."


ORDINARY = {
    "region": RNG.choice(list("abcdefgh"), N),
    "product_type": RNG.choice([f"t{k}" for k in range(40)], N),
    "neighbourhood": RNG.choice([f"n{k}" for k in range(22)], N),
    "age": RNG.integers(18, 90, N),
    "x7": RNG.integers(18, 90, N),
    "YearBuilt": RNG.integers(1900, 2020, N),
    "year_of_construction": RNG.integers(1900, 2020, N),
    "birth_date": DAYS.sample(frac=1, random_state=0).to_numpy(),
    "month": RNG.integers(1, 13, N),
    "hour": RNG.integers(24, size=N),
    "time": RNG.exponential(size=N),
    "amount": np.where(RNG.random(N) < 0.5, 1000, RNG.integers(1, 90, N) * 25),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_column_is_no_structure_though_it_matters(name):
    values = ORDINARY[name]
    codes = np.unique(values, return_inverse=True)[1]
    effect = RNG.normal(size=N)[codes] if values.dtype.kind == "U" else np.sin(codes / codes.std())
    X = pd.DataFrame({name: values, "x": X0, "band": codes > np.median(codes)})
    X = X.drop(columns="band") if values.dtype.kind == "U" else X
    assert str(found(X, X0 + 3 * effect + NOISE).structure) == "No time and no entities."


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, np.array])
@pytest.mark.parametrize("attribute", [True, False])
def test_a_key_is_found_without_a_name_as_text_or_as_a_number(library, attribute):
    X, y = visits()
    X, order = X.rename(columns={"patient": "a"}), RNG.permutation(len(y))
    X = X if attribute else X.drop(columns="age")
    for key in (X.a, X.a.str[1:].astype(int) * 7 + 1000):
        finding = found(library(X.assign(a=key).iloc[order]), y[order])
        assert finding.structure.entity == (0 if library is np.array else "a")
        assert len(set(zip(finding.entities, X.a[order], strict=True))) == 60


def test_a_sparse_matrix_shows_its_copies_but_not_its_chance_repeats():
    words = sparse.random_array((N // 2, 500), density=0.03, random_state=0, format="csr")
    twice = np.arange(N) // 2
    assert found(words[twice], NOISE[twice]).structure.copies == N // 2
    marks = sparse.csr_array(np.random.default_rng(0).integers(2, size=(N, 8)))
    assert found(marks, NOISE > 0).structure.copies == 0


def test_numbers_that_make_a_panel_are_a_key_unless_the_target_is_smooth_along_them():
    X = pd.DataFrame({"time": np.arange(N) % 12, "bird": np.arange(N) // 12})
    bird, rng = X.bird.to_numpy(), np.random.default_rng(0)

    def is_key(own):
        return found(X, own[bird] + rng.normal(size=N)).structure.entity == "bird"

    assert sum(is_key(0.6 * rng.normal(size=50)) for _ in range(20)) >= 14
    assert sum(is_key(3 * np.sin(np.arange(50) / 6)) for _ in range(20)) <= 2


def test_a_small_panel_needs_no_evidence_from_its_targets():
    X = pd.DataFrame(
        {"label": np.repeat(list("abcdefghijk"), 9), "year": [*range(2001, 2010)] * 11}
    )
    assert found(X, NOISE[:99]).structure.entity == "label"
    assert found(X.assign(year=RNG.permutation(X.year)), NOISE[:99]).structure.entity is None


def test_known_entities_are_recognised_in_any_spelling_but_not_kept():
    X = pd.DataFrame({"id": ["ann@x.org"] * 3 + ["007"] * 3 + ["bo@x.org"] * 2 + [None] * 3})
    finding = found(X, np.arange(11.0), entity="id")
    key = finding.structure._key
    assert finding.entities.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 5]
    new = pd.DataFrame({"id": ["Ann@X.org ", 7, "bo@x.org", None, "cy"]})
    assert key.is_new(key.hashes(new)).tolist() == [False, False, True, True, True]
    assert len(key.known) == 2
    assert b"x.org" not in pickle.dumps(finding.structure)
    other = found(X.replace("bo@x.org", "di@x.org")[::-1], np.arange(11.0), entity="id")
    assert other.structure._key.salt == key.salt  # it tells nothing of a rare key


def test_no_part_of_a_deployment_holds_a_cell():
    X, y = visits()
    X["town"] = np.where(X.age > 50, "Springfield", "Shelbyville")
    stored = pickle.dumps(plain(DummyRegressor()).fit(X, y)._fitted.deployment)
    cells = [b"Springfield", b"p0003", *(value.tobytes() for value in (*X.dose.to_numpy(), *y))]
    assert not any(cell in stored or cell[::-1] in stored for cell in cells)


def test_a_value_that_one_row_holds_has_no_bin_of_its_own():
    X = np.append(np.arange(90) % 3, 17.5)[:, None]
    (column,) = plain(DummyRegressor()).fit(X, NOISE[:91])._fitted.deployment.profile.columns
    assert column.counts.tolist() == [0, 30, 30, 31, 0, 0]


def test_copies_are_told_from_rows_that_repeat_by_chance():
    twice = np.tile(np.arange(300), 2)
    assert found(X0[twice, None], (X0 + NOISE)[twice]).structure.copies == 300
    assert found(X0[twice, None], NOISE[twice] > 0).structure.copies == 300
    assert found(X0[twice, None], NOISE).structure.copies == 0
    dormant = np.where(np.arange(len(X0)) % 4 > 0, X0, 0)
    assert found(dormant[:, None], 2 * dormant).structure.copies == 0
    assert found(dormant[twice, None], 2 * dormant[twice]).structure.copies == 225
    tenure = np.random.default_rng(0).geometric(0.04, (400, 1))
    assert found(tenure, np.log(tenure[:, 0])).structure.copies == 0
    grid = RNG.integers(12, size=(N, 2))
    assert found(grid, grid @ [1.0, 0.37]).structure.copies == 0


STAMPS = {
    "uuid": [f"{value:x}" for value in np.random.default_rng(1).integers(2**60, size=N)],
    "loaded_at": DAYS,
    "snapshot_date": DAYS[np.arange(N) // 200].to_numpy(),
    "latency": X0,
}


@pytest.mark.parametrize("stamp", STAMPS)
def test_copies_are_found_though_each_has_a_stamp_of_its_own(stamp):
    rng, thrice = np.random.default_rng(0), np.arange(N) % 200
    fine = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("abcd"))
    coarse, y = (fine > 0).astype(int), fine.a + NOISE

    def copies(X, y):
        return found(X.reset_index(drop=True).assign(**{stamp: STAMPS[stamp]}), y).structure.copies

    assert copies(fine.iloc[thrice], y[thrice]) == copies(fine.iloc[thrice], y[thrice] > 0) == 400
    assert copies(fine.iloc[thrice], y) == copies(fine, y > 0) == copies(coarse, y > 0) == 0


@pytest.mark.parametrize("n", [N, 45_000])
def test_rounded_or_jittered_copies_are_told_from_dense_rows(n):
    rng, thrice = np.random.default_rng(0), np.arange(n) % (n // 3)
    X, y = rng.normal(size=(n, 6)), rng.normal(size=n)
    X[:, 5], X[::7, 0] = X[:, 5] > 0, np.nan
    rounded, jittered = X[thrice], X[thrice] + 1e-3 * rng.normal(size=X.shape) * (np.arange(6) < 5)
    rounded[: n // 3] = rounded[: n // 3].round(4)
    for copied, target in (rounded, y[thrice]), (jittered, y[thrice] > 0):
        copies = found(copied, target).copies
        assert np.mean(copies == copies[thrice]) > 0.99
        assert copies.max() + 1 >= n // 3
        assert abs(np.corrcoef(copies, target)[0, 1]) < 0.2
    line = X[:, 1:2] * [1, 2, 3]
    assert found(line, line[:, 0] ** 2).copies is found(jittered, y).copies is None


def test_an_entitys_rows_that_differ_only_in_their_time_are_no_copies():
    rng, thrice = np.random.default_rng(0), np.arange(N) % 200
    X = pd.DataFrame(rng.normal(size=(200, 4))[thrice], columns=list("abcd"))
    structure = found(X.assign(patient_id=thrice, date=DAYS), NOISE[thrice]).structure
    assert (structure.entity, structure.copies) == ("patient_id", 0)


def test_row_numbers_are_found_after_a_split_but_a_lone_column_is_kept():
    kept = RNG.permutation(800)[:N]
    assert found(pd.DataFrame({"Unnamed: 0": kept, "x": X0})).numberings == [0]
    assert found(np.column_stack([X0, kept + 1])).numberings == [1]
    assert found(pd.DataFrame({"price": kept * 37, "x": X0})).numberings == []
    assert found(kept[:, None]).numberings == []


@pytest.mark.parametrize("dtype", ["int32", "Int64", "float64", "str", "object", "category"])
def test_a_blanked_column_keeps_its_kind_and_leaves_the_original(dtype):
    cells = pd.Series([5, 6], index=[8, 9])
    X = pd.DataFrame(
        {"x": cells, "key": (cells if dtype[-1].isdigit() else cells.astype(str)).astype(dtype)}
    )
    before, result = X.copy(), blanked(X, [1])
    assert (result.key.nunique(), result.key.dtype.name) == (1, X.key.dtype.name)
    pd.testing.assert_frame_equal(X, before)
    assert blanked(pl.from_pandas(X), [1]).schema == pl.from_pandas(X).schema


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": "dosage"}, "`time` names the column 'dosage', but the columns are 'dose'"),
        ({"time": "patient"}, "which tells no time"),
        ({"time": "one"}, "a single time"),
        ({"entity": "one"}, "a single entity"),
    ],
)
def test_a_bad_name_is_refused(settings, message):
    X, y = visits()
    with pytest.raises(cs.InputError, match=message):
        plain(DummyRegressor(), **settings).fit(X.assign(one=1), y)


CELLS = st.sampled_from(
    [None, 0, 1, 2020, 20200101, 1.5, float("inf"), "a", "2020-01-01", "2020Q1"]
)
NAMES = st.sampled_from(["id", "year", "month", "date", "t", "patient", ""])


@given(
    st.dictionaries(NAMES, st.lists(CELLS, min_size=1, max_size=5), min_size=1), st.integers(0, 9)
)
def test_any_table_can_be_searched_and_answered(columns, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            name: [cells[k] for k in rng.integers(len(cells), size=40)]
            for name, cells in columns.items()
        }
    )
    model = plain(DummyRegressor()).fit(X, rng.normal(size=40))
    assert len(model.predict_interval(X[:5], alpha=0.5).outside) == 5


def test_a_loans_term_is_no_time_though_a_growing_count_of_periods_is():
    rng, months = np.random.default_rng(0), np.arange(6, 66, 6)
    for sizes, time in (([1, 9, 2, 20, 2, 40, 2, 40, 1, 90], None), (np.arange(1, 11), "Time")):
        values = rng.choice(months, len(X0), p=sizes / np.sum(sizes))
        assert found(pd.DataFrame({"x": X0, "Time": values})).structure.time == time


def test_neither_the_order_nor_the_case_of_the_columns_changes_a_fit():
    X, y = visits(30, each=4)
    X["person"] = X.patient.str[1:].astype(int) * 7  # as good a key
    X["year"], X["fy"] = 2000 + np.arange(120) % 4, 2003 - np.arange(120) % 4  # as good a time
    X["patient"] = X.patient.str[1:].astype(int)
    other = X.iloc[:, ::-1].rename(columns=str.upper)
    first, second = fast().fit(X, y), fast().fit(other, y)
    assert None not in (first.structure_.time, first.structure_.entity)
    assert str(first.structure_).upper() == str(second.structure_).upper()
    new = X.iloc[:6].assign(patient=[0, 0, 0, 31, 32, 33], fy=[2001, 2004] * 3)
    expected = first.predict_interval(new).to_frame()
    assert expected.equals(second.predict_interval(new.rename(columns=str.upper)).to_frame())
