"""Text such as 12 kg and 13:45, which the built-in model reads as numbers."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from support import run_command

import coverset as cs
from coverset._tables.amounts import AmountColumn
from coverset._tables.columns import Texts
from coverset._tables.spelling import loose_key

NAN = np.nan
CLOCKS = [f"{k}:{k + 10}" for k in range(20)]


def learn(texts):
    return AmountColumn.learn(Texts.of("size", np.array(texts, dtype=object)))


def read(column, *texts):
    return column.encode(np.array(texts, dtype=object))[0]


def parcels(n, seed):
    rng = np.random.default_rng(seed)
    kilos, minutes = rng.integers(1, 120, n), rng.integers(1_440, size=n)
    sent = [datetime.time(*divmod(one, 60)) for one in minutes.tolist()]
    X = pd.DataFrame({"weight": [f"{one} kg" for one in kilos], "sent": sent})
    return X, kilos / 20 + minutes / 240 + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize(
    ("spellings", "seconds"),
    [
        (["13:45", "13:45:00", "1:45 PM", "1:45 p.m.", datetime.time(13, 45)], 49_500),
        (["12:05 AM", "0:05", "00:05:00"], 300),
        (["26:03:04", "1 days 02:03:04", "1 day, 2:03:04"], 93_784),
        (["-1 day, 23:55:00", "-1 days +23:55:00"], -300),
        (["1:02.35", "0:01:02.35", "1:02,35"], 62.35),
    ],
)
def test_a_time_is_the_same_however_it_is_written(spellings, seconds):
    np.testing.assert_array_equal(read(learn(CLOCKS), *spellings), round(1000 * seconds))


def test_each_unit_has_a_feature_in_any_case_or_number():
    column = learn([f"{k} {unit}" for k in range(10) for unit in ("months", "years")])
    found = read(column, "1 Month", "2.5years", "-3 months", None)
    np.testing.assert_array_equal(found, [[1, NAN], [NAN, 2.5], [-3, NAN], [NAN, NAN]])


def test_the_columns_own_decimal_mark_holds():
    assert read(learn([f"{k},5 kg" for k in range(20)]), "1.234,5 kg", "2,125 kg").tolist() == [
        [1234.5],
        [2.125],
    ]


@pytest.mark.parametrize(
    "texts",
    [
        [f"{k} kg" for k in range(12)],
        [f"P{k}" for k in range(40)],
        [f"{k}{letter}" for k in range(1, 10) for letter in "ABCD"],
        [f"{k:03}" for k in range(40)],
        [f"{k} {street} St" for k in range(9) for street in "ABCDEFGH"],
        [*(f"{k} kg" for k in range(20)), "light", "heavy", "bulky"],
    ],
)
def test_few_levels_ids_addresses_and_mixtures_are_no_amounts(texts):
    assert learn(texts) is None


def test_amounts_narrow_the_intervals_and_name_no_entity():
    (X, y), (new, truth) = parcels(600, 0), parcels(1_000, 1)
    model = cs.ConformalRegressor(effort="fast").fit(X, y)
    intervals = model.predict_interval(new)
    assert model.structure_.entity is None
    assert intervals.width.mean() < 1.4  # the noise alone gives 0.99
    assert 0.82 < intervals.contains(truth).mean() < 0.96
    for cell, message in [("12 lb", "also '12 lb'"), ("heavy", "also 'heavy'"), (None, "blank")]:
        with pytest.warns(cs.CoverageWarning) as caught:
            model.predict_interval(new[:1].assign(weight=[cell]))
        assert any(message in str(one.message) for one in caught)


def test_a_key_that_looks_like_amounts_is_still_found():
    rng = np.random.default_rng(0)
    who = rng.integers(100, size=600)
    X = pd.DataFrame({"tag": [f"{one}a" for one in who], "x": rng.normal(size=600)})
    y = rng.normal(size=100)[who] + 0.3 * rng.normal(size=600)
    assert cs.ConformalRegressor(effort="fast").fit(X, y).structure_.entity == "tag"


def test_times_of_a_typed_file_match_those_of_a_text_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = parcels(200, 0)
    pl.DataFrame(X.assign(y=y).to_dict("list")).write_parquet("known.parquet")
    X.assign(sent=[f"{one:%I:%M %p}" for one in X.sent]).to_csv("new.csv", index=False)
    assert run_command("fit known.parquet -t y --effort fast -o model.cset") == 0
    assert run_command("predict model.cset new.csv -o out.csv") == 0
    assert np.std(pd.read_csv("out.csv").prediction - y) < 0.5


@pytest.mark.parametrize("entity", [None, "slot"])
def test_respelled_amounts_and_times_keep_their_categories_and_keys(entity):
    rng = np.random.default_rng(0)
    slots, packs = rng.integers(24, size=600), rng.integers(1, 7, 600)
    y = rng.normal(size=24)[slots] + rng.normal(size=7)[packs] + 0.3 * rng.normal(size=600)
    X = pd.DataFrame(
        {"slot": [f"{one}:30" for one in slots], "pack": [f"{one / 2} kg" for one in packs]}
    )
    saved = X.assign(
        slot=[datetime.time(one, 30) for one in slots],
        pack=[f"{one / 2:g}KG".replace(".", ",") for one in packs],
    )
    model = cs.ConformalRegressor(effort="fast", entity=entity).fit(X, y)
    np.testing.assert_array_equal(*(model.predict_interval(one).upper for one in (X, saved)))


def test_codes_that_only_resemble_one_amount_or_time_stay_apart():
    codes = ["1a", "01a", "10a", "1as", "1.5a", "15a", "1.2.3a", "1:70", "2:10", "7800000"]
    assert len(set(map(loose_key, codes))) == len(codes)
    assert loose_key("1,250 kg") == loose_key("1250kg") == loose_key("1.250,0 kg")


def test_an_amount_far_beyond_the_known_range_is_marked(tmp_path):
    X, y = parcels(300, 0)
    cs.ConformalRegressor(effort="fast").fit(X, y).save(tmp_path / "model.cset")
    with pytest.warns(cs.CoverageWarning, match="far beyond the known range, in 'weight'"):
        found = cs.load(tmp_path / "model.cset").predict_interval(
            X[:2].assign(weight=["60 kg", "6000 kg"])
        )
    assert found.outside.tolist() == ["", "range"]


@pytest.mark.parametrize("holder", [str, object])
def test_typed_durations_match_those_in_text(holder):
    minutes = np.random.default_rng(0).integers(-60, 3_000, 200)
    typed = pd.DataFrame({"took": pd.to_timedelta(minutes, unit="min")}, index=np.arange(200) * 2)
    X = typed.astype(holder)
    X.iloc[0, 0] = typed.iloc[0, 0] = None
    model = cs.ConformalRegressor(effort="fast").fit(X, minutes / 100)
    for new in (typed, pl.from_pandas(typed)):
        np.testing.assert_array_equal(model.predict(new), model.predict(X))


def write_parcels(path, grams, spelling, sep=","):
    weights = [spelling(one) + " kg" for one in grams]
    table = pd.DataFrame({"weight": weights, "y": grams // 10 + np.arange(len(grams)) % 7})
    table.to_csv(path, sep=sep, index=False)
    return table


SPELLINGS = {  # clean, and with decimal commas
    "three places": (lambda g: f"{g / 1000:.3f}", lambda g: f"{g / 1000:.3f}".replace(".", ",")),
    "thousands": (str, lambda g: f"{g:,}".replace(",", ".")),
}


@pytest.mark.parametrize(("kind", "levels"), [("three places", 15), ("thousands", 200)])
def test_amounts_with_decimal_commas_give_the_clean_answers(tmp_path, monkeypatch, kind, levels):
    monkeypatch.chdir(tmp_path)
    grams, (clean, commas) = 1125 + np.arange(200) * 37 % levels * 25, SPELLINGS[kind]
    table = write_parcels("clean.csv", grams, clean)
    write_parcels("commas.csv", grams, commas, ";")
    fit = "-t y --task regression --entity none --effort fast"
    assert run_command(f"fit clean.csv {fit} -o clean.cset") == 0
    assert run_command(f"fit commas.csv {fit} --decimal comma -o commas.cset") == 0
    cs.ConformalRegressor(effort="fast").fit(table[["weight"]], table.y).save("frame.cset")

    def predicted(words):
        assert run_command(f"predict {words} -o out.parquet") == 0
        return pd.read_parquet("out.parquet").upper.tolist()

    assert (
        predicted("clean.cset clean.csv")
        == predicted("clean.cset commas.csv --decimal comma")
        == predicted("commas.cset commas.csv")  # it remembers the mark
        == predicted("commas.cset clean.csv --decimal point")
    )
    assert predicted("frame.cset clean.csv") == predicted("frame.cset commas.csv --decimal comma")


def test_an_amount_in_doubt_gets_one_warning_that_names_the_option(tmp_path, capsys):
    write_parcels(path := tmp_path / "a.csv", 1125 + np.arange(60), SPELLINGS["three places"][1])
    assert run_command(f"fit {path} -t y --effort fast -o {tmp_path / 'a.cset'}") == 0
    (said,) = [line for line in capsys.readouterr().err.splitlines() if "1,125" in line]
    assert "--decimal comma" in said


@pytest.mark.parametrize("versions", [["1.250", "1250", "2.125"], ["1.250", "1250", "1.25"] * 5])
def test_labels_that_look_like_amounts_stay_as_written(tmp_path, monkeypatch, versions):
    monkeypatch.chdir(tmp_path)
    labels = [f"{k // 3 or ''}{one} beta" for k, one in enumerate(versions)]
    codes = np.arange(150) % len(labels)
    table = pd.DataFrame({"version": np.array(labels)[codes], "y": codes * 10 + np.arange(150) % 2})
    table.to_csv("all.csv", sep=";", index=False)
    table[:1].to_csv("one.csv", sep=";", index=False)
    fit = "fit all.csv -t y --task regression --entity none --effort fast"
    assert run_command(f"{fit} --decimal comma -o a.cset") == 0
    assert run_command("predict a.cset one.csv --decimal comma -o out.parquet") == 0
    assert pd.read_parquet("out.parquet").prediction[0] < 4  # 1250 beta has 10


@pytest.mark.filterwarnings("ignore:.*is read as")
def test_a_frames_own_decimal_commas_are_not_rewritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spelling = lambda g: f"{g / 1000:g}".replace(".", ",")  # noqa: E731
    table = write_parcels("a.csv", 1000 + np.arange(100) * 25, spelling, ";")
    (model := cs.ConformalRegressor(effort="fast").fit(table[["weight"]], table.y)).save("a.cset")
    assert run_command("predict a.cset a.csv --decimal comma -o out.parquet") == 0
    np.testing.assert_allclose(pd.read_parquet("out.parquet").prediction, model.predict(table))


def test_a_unit_is_not_stored():
    column = learn([f"{k} {street}" for k in range(1, 9) for street in ("Elm St", "Hospice Ln")])
    assert b"hospice" not in pickle.dumps(column)
    np.testing.assert_array_equal(read(column, "3 hospice ln"), [[NAN, 3]])


def test_an_effects_balance_shows_an_amount_that_confounds():
    rng = np.random.default_rng(0)
    kilos = rng.uniform(1, 120, 300).round(1)
    X, t = pd.DataFrame({"weight": [f"{one} kg" for one in kilos]}), rng.random(300) < kilos / 120
    own = {"outcome_model": DummyRegressor(), "treatment_model": DummyClassifier()}
    (found,) = cs.average_effect(X, rng.normal(size=300), treatment=t, **own).balance
    assert found.column == "weight"
    assert found.before > 1
