"""Categories that the built-in model does not know."""

import numpy as np
import pandas as pd
import pytest
from deployment.tables import OnX, fast, plain, series, visits
from support import run_command

import coverset as cs
from coverset._core.errors import warn
from coverset._schemes.settings import ALONE


def homes(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"town": rng.choice(["Oslo", "Bergen", "Molde", None], rows)})
    X["make"] = [f"m{k}" for k in rng.zipf(2.5, rows)]  # with a tail too rare to list
    X["note"] = [f"n{k}" for k in rng.integers(0, 300, rows)]
    return X, 3.0 * (X.town == "Oslo").to_numpy() + rng.normal(size=rows)


@pytest.fixture(scope="module")
def model():
    return fast(entity=None).fit(*homes(400, 0))


def test_rare_categories_identifiers_blanks_and_other_cases_get_no_warning(model):
    for seed, rows in enumerate([1, 1, 1, 5, 30, 30, 3000]):
        model.predict_interval(homes(rows, seed + 1)[0])
    model.predict(pd.DataFrame({"town": ["OSLO ", "N/A"], "make": ["m1", "m999"], "note": "new"}))


@pytest.mark.parametrize("ask", ["predict", "predict_interval", "predict_distribution"])
@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(("column", "cell"), [("town", "Olso"), ("make", "m1.")])
def test_one_unseen_category_is_named(model, ask, rows, column, cell):
    X = homes(rows, 1)[0]
    X.make = X.make.where(X.make.isin(["m1", "m2", "m3", "m4"]), "m1")
    X.loc[rows - 1, column] = cell
    message = f"'{column}' in 1 of {rows} rows, such as '{cell}'"
    with pytest.warns(cs.CoverageWarning, match=message) as caught:
        getattr(model, ask)(X)
    assert sum("does not know" in str(one.message) for one in caught) == 1


def test_more_unlisted_rows_than_rare_categories_explain_are_named(model):
    X = homes(12, 1)[0].assign(make=["new"] * 11 + ["m1"])
    with pytest.warns(cs.CoverageWarning, match="'make' in 11 of 12 rows, such as 'new'"):
        model.predict_interval(X)


@pytest.mark.parametrize(("column", "blank"), [("size", np.nan), ("size", "#N/A"), ("kind", None)])
def test_a_first_blank_is_named(column, blank):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.random(60), "gappy": [np.nan, 1, 2] * 20, "x": rng.random(60)})
    X = X.assign(kind=["a", "b"] * 30, z=rng.random(60))
    model, new = fast().fit(X, 2 * X["size"]), X[:3].astype({column: object})
    new.loc[1, column] = blank
    for ask in (model.predict, model.predict_interval):
        with pytest.warns(cs.CoverageWarning, match=f"column '{column}' in 1 of 3 rows. The"):
            ask(new)


def test_folds_and_classifiers_warn_and_a_new_entity_is_no_unseen_category():
    X, y = homes(120, 0)
    folded = cs.ConformalClassifier(effort="fast", cv=2).fit(X[["town"]], y > 1)
    with pytest.warns(cs.CoverageWarning, match="such as 'Olso'"):
        folded.predict_set(pd.DataFrame({"town": ["Olso"]}))
    keyed = fast().fit(*visits(20, each=8))
    assert keyed.predict_interval(visits(1, first=99)[0]).answered_as[0] == "new entity"


def test_the_command_counts_over_the_whole_file(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m.cset")
    X = homes(300, 1)[0]
    X.loc[[0, 299], "town"] = "Oslo."
    X.to_csv("new.csv", index=False)
    assert run_command("predict m.cset new.csv -o out.csv") == 0
    assert capsys.readouterr().err.count("'town' in 2 of 300 rows, such as 'Oslo.'") == 1


def test_an_update_warns_of_an_unseen_category_and_of_truths_in_other_units():
    (X, y), (new, truths) = homes(120, 0), homes(30, 1)
    model = fast().fit(X[["town"]], y + 20)
    with pytest.warns(cs.CoverageWarning, match="in 1 of 10 rows, such as 'Oslo.'"):
        model.update(new[:10].assign(town=[*new.town[:9], "Oslo."]), truths[:10] + 20)
    for rows, unit in ((slice(10, 20), 100), (slice(20, 30), 0.001)):
        with pytest.warns(cs.CoverageWarning, match="in other units"):
            model.update(new[rows], unit * (truths[rows] + 20))


def test_a_large_batch_may_have_the_few_new_cells_that_chance_brings(model):
    X = homes(3000, 1)[0]
    model.predict_interval(X.assign(town=X.town.mask(X.index < 3, "Bodo")))
    with pytest.warns(cs.CoverageWarning, match="'town' in 40 of 3,000 rows"):
        model.predict_interval(X.assign(town=X.town.mask(X.index < 40, "Bodo")))


def test_a_call_warns_once_though_several_models_read_the_table():
    X, y = series(330, slope=0)
    X["rain"] = np.where(X.index % 5, (X.index * 7 % 31).astype(str), "T")
    model = fast()
    for call in (
        lambda: model.fit(X[:300], y[:300]),
        lambda: model.predict_interval(X[300:]),
        lambda: model.predict_interval(X[300:]),
        lambda: model.predict_distribution(X[300:]),
        lambda: model.update(X[300:], y[300:]),
    ):
        with pytest.warns(cs.CoverageWarning) as caught:
            call()
        assert [one.filename for one in caught if "but also 'T'" in str(one.message)] == [__file__]


def test_truths_in_smaller_units_are_warned_of_though_an_upper_bound_holds_them():
    X, y = series(330, slope=0)
    model = plain(OnX(), side="upper").fit(X[:300], y[:300])
    new = X[300:].assign(x=np.linspace(1.5, 2, 30))
    with pytest.warns(cs.CoverageWarning, match="times their predictions"):
        model.update(new, new.x / 1000)


@pytest.mark.filterwarnings("ignore:.*(too few|mostly blank)")
@pytest.mark.parametrize("kind", ["folds", "individual", "average"])
def test_a_fit_says_once_how_it_reads_a_column_though_each_part_has_its_own_example(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"rent": [f"{one:,}" for one in rng.integers(1000, 9000, 80)]})
    y, t = rng.normal(size=80), np.arange(80) % 2
    fits = {
        "folds": lambda: fast(cv=2).fit(X, y),
        "individual": lambda: cs.ConformalEffect(effort="fast").fit(X, y, treatment=t),
        "average": lambda: cs.average_effect(X, y, treatment=t, folds=2, repeats=1),
    }
    with pytest.warns(cs.CoverageWarning) as caught:
        fits[kind]()
    assert [one.filename for one in caught if "is read as" in str(one.message)] == [__file__]


def test_a_workers_warning_keeps_its_class():
    with pytest.warns(cs.UnitsWarning, match="grams"):
        ALONE.map(lambda unit: warn(unit, cs.UnitsWarning), ["grams"], 1, "folds")
