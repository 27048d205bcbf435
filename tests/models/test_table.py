from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import coverset as cs
from coverset._core.errors import CoverageWarning, InputError
from coverset._models.table import CategoryColumn, NumberColumn, TableEncoder
from coverset._tables.readings import Reading

ROWS = 60
DAYS = [date(2024, 1, 1) + timedelta(days=7 * k + k % 3) for k in range(ROWS)]
RAW = {
    "size": [None if k % 9 == 0 else k * 1.5 for k in range(ROWS)],
    "town": [["Ayr", "Bath", "Cork", None][k % 4] for k in range(ROWS)],
    "new": [[True, False, None][k % 3] for k in range(ROWS)],
    "sold": DAYS,
    "id": [f"row {k}" for k in range(ROWS)],
    "same": [7] * ROWS,
    "empty": [None] * ROWS,
}


def learn(X, rows=ROWS, **options):
    return TableEncoder.learn(X, np.arange(float(rows))[:, None], seed=0, **options)


def test_every_kind_of_frame_encodes_alike_and_useless_columns_are_dropped():
    encoder, _ = learn(pd.DataFrame(RAW))
    assert [column.name for column in encoder.columns] == ["new", "size", "sold", "town"]
    expected = encoder.encode(pd.DataFrame(RAW))
    for table in (
        pl.DataFrame(RAW),
        pl.DataFrame(RAW).to_arrow(),
        pl.DataFrame(RAW).to_dicts(),
        pd.DataFrame(RAW).to_numpy(),
        pd.DataFrame(RAW).convert_dtypes(),
        pd.DataFrame(RAW).astype({"town": "category", "sold": "datetime64[s]"}),
        pd.DataFrame(RAW).astype({"sold": str, "size": str, "new": str}),
        pd.DataFrame(RAW).iloc[:, 3::-1].assign(extra=1),
    ):
        np.testing.assert_array_equal(encoder.encode(table), expected)


def test_a_missing_column_is_named():
    encoder, _ = learn(pd.DataFrame(RAW))
    with pytest.raises(InputError, match="lacks the column 'town'"):
        encoder.encode(pd.DataFrame(RAW).drop(columns="town"))
    with pytest.raises(InputError, match=r"has 2 features, but .* expecting 7"):
        encoder.encode(np.zeros((1, 2)))


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match="more than one column named 'a'"):
        learn(pd.DataFrame(np.eye(ROWS, 2), columns=["a", "a"]))


def test_unseen_categories_are_average_and_known_ones_survive_a_change_of_type():
    encoder, _ = learn(pd.DataFrame({"code": ["007", "x", "y", "z"] * 15}))
    known, unseen, other = encoder.encode(pd.DataFrame({"code": ["007", "new", "newer"]}))
    assert (unseen == other).all()
    assert (known != unseen).any()
    assert (encoder.encode(pd.DataFrame({"code": [7.0]})) == known).all()


def test_a_rare_category_does_not_give_away_its_rows_targets():
    rng = np.random.default_rng(0)
    noise, codes = rng.normal(size=(2_000, 1)), rng.integers(0, 700, 2_000)
    encoder, features = TableEncoder.learn(table := [f"c{code}" for code in codes], noise, seed=0)
    assert abs(np.corrcoef(features[:, 0], noise[:, 0])[0, 1]) < 0.1
    assert np.corrcoef(encoder.encode(table)[:, 0], noise[:, 0])[0, 1] > 0.4


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (["call us"], "'price' holds numbers, but also 'call us'"),
        (["4,5"], "'4,5' is read as 4.5"),
        (["8A"], "give it a categorical type"),
    ],
)
@pytest.mark.parametrize("times", [1, 40])
def test_numbers_among_text_are_never_taken_for_categories_in_silence(odd, message, times):
    table = pd.DataFrame({"price": [str(k) for k in range(ROWS - times)] + odd * times})
    with pytest.warns(CoverageWarning, match=message):
        encoder, _ = learn(table)
    assert isinstance(encoder.columns[0], NumberColumn)
    learn(table, quiet=True)


def test_a_stray_word_at_predict_time_is_named_and_a_blank_is_not():
    encoder, _ = learn(pd.DataFrame({"price": range(ROWS)}))
    assert np.isnan(encoder.encode(pd.DataFrame({"price": ["", "N/A", None]}))).all()
    with pytest.warns(CoverageWarning, match="'sold out'"):
        encoder.encode(pd.DataFrame({"price": ["3", "sold out"]}))


def test_declared_categories_stay_categories():
    codes = [str(k % 5) for k in range(ROWS)]
    frames = pd.DataFrame({"zip": codes}, dtype="category"), pl.DataFrame({"zip": codes})
    for table in (frames[0], frames[1].cast(pl.Categorical)):
        assert isinstance(learn(table)[0].columns[0], CategoryColumn)


def test_a_date_gives_its_place_in_the_year_month_week_and_day():
    cells = np.array(["2024-02-03T06:00", "NaT"], dtype="datetime64[m]")
    (saturday, missing), _ = NumberColumn("when", Reading("date")).encode(cells)
    assert saturday.tolist() == [19_756.25, 33, 2, 5, 6]
    assert np.isnan(missing).all()


@pytest.mark.parametrize(("offset", "unit"), [(1e15, 1), (0, 1e-60), (0, 1e200)])
def test_float32_loses_no_column_however_it_is_scaled(offset, unit):
    _, features = learn(offset + unit * np.arange(float(ROWS)))
    assert len(np.unique(features)) == ROWS


def test_a_sparse_matrix_encodes_as_its_dense_form():
    matrix = sparse.random(ROWS, 8, density=0.3, format="csr", random_state=0)
    np.testing.assert_array_equal(learn(matrix)[1], learn(matrix.toarray())[1])


def test_a_new_row_gets_the_count_that_its_category_had_in_training():
    """In a nearly balanced panel, a count that is off by one would name another category."""
    shops = np.repeat([f"s{k}" for k in range(15)], 40 + np.arange(15))
    X, y = pd.DataFrame({"shop": shops}), np.random.default_rng(0).normal(size=(len(shops), 1))
    encoder, features = TableEncoder.learn(X, y, 0)
    np.testing.assert_array_equal(encoder.encode(X), features)


def test_a_category_tells_each_of_many_classes():
    rng = np.random.default_rng(0)
    product = rng.integers(90, size=900)
    X = pd.DataFrame({"product": [f"p{one}" for one in product], "price": rng.random(900)})
    department = product % 30
    model = cs.ConformalClassifier(effort="fast").fit(X[:700], department[:700])
    assert np.mean(model.predict(X[700:]) == department[700:]) > 0.95
