import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import draw_labels

import coverset as cs
from coverset.cli import streaming

CLASSES = ["cat", "cow", "=1+1"]


@pytest.fixture
def data(run):
    rng, n = np.random.default_rng(0), 200
    pred, proba = rng.normal(50, 10, n).round(2), rng.dirichlet(np.ones(3), n).round(4)
    frame = pd.DataFrame({"id": [f"{k:03}" for k in range(n)], "zone": rng.integers(2, size=n)})
    frame = frame.assign(pred=pred, y=(pred + rng.normal(size=n)).round(2), sd=rng.uniform(1, 2, n))
    frame[[f"p_{name}" for name in CLASSES]] = proba
    frame["label"] = np.array(CLASSES)[draw_labels(rng, proba)]
    frame["day"] = pd.date_range("2024-01-01", periods=n).strftime("%d/%m/%Y")
    frame.to_csv("data.csv", index=False)
    return frame


def test_intervals_equal_the_librarys_and_cells_are_kept(run, data):
    run("calibrate data.csv -t y --pred pred --scale sd --by zone -o a.cset")
    run("predict a.cset data.csv --alpha 0.2 -o out.csv")
    inputs = {"pred": data.pred, "scale": data.sd, "groups": data.zone}
    expected = cs.calibrate_intervals(data.y, **inputs).predict(**inputs, alpha=0.2)
    np.testing.assert_array_equal(pl.read_csv("out.csv")["upper"], expected.upper)
    np.testing.assert_array_equal(
        cs.load("a.cset").predict(**inputs, alpha=0.2).upper, expected.upper
    )
    kept = [line.rsplit(",", 3)[0] for line in Path("out.csv").read_text().splitlines()]
    assert kept == Path("data.csv").read_text().splitlines()


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet"])
@pytest.mark.parametrize("classes", [3, 30])
def test_sets_equal_the_librarys(run, output, classes):
    rng = np.random.default_rng(0)
    names = [f'="{k}", é' for k in range(classes)]
    frame = pd.DataFrame(rng.dirichlet(np.ones(classes), 99), columns=names)
    y = np.array(names)[draw_labels(rng, frame.to_numpy())]
    frame.add_prefix("p_").assign(y=y, id=range(99)).to_parquet("data.parquet")
    run("calibrate data.parquet -t y --proba 'p_*' --score aps --id id -o s.cset")
    run(f"predict s.cset data.parquet --alpha 0.1 --alpha 0.9 -o {output}")
    expected = cs.calibrate_sets(y, frame, score="aps", ids=range(99))
    for alpha, sets in expected.predict(frame, alpha=[0.1, 0.9], ids=range(99)).items():
        if output == "out.parquet":
            found = pl.read_parquet(output)[f"labels_{alpha}"].to_list()
        else:
            cells = pl.read_csv(output, separator="\t" if "tsv" in output else ",")[
                f"labels_{alpha}"
            ]
            found = list(map(json.loads, cells))
        assert found == sets.labels
    assert [] in found


def test_one_column_of_probabilities(run):
    pd.DataFrame({"churn": ["yes", "no"] * 10, "p_no": [0.1, 0.9] * 10}).to_csv("data.csv")
    run("calibrate data.csv -t churn --proba p_no -o s.cset")
    assert run("predict s.cset data.csv").out.splitlines()[1] == '0,yes,0.1,"[""yes""]",1,0.1'


def test_a_calibration_from_python_names_its_columns(run, data):
    cs.calibrate_intervals(data.y, data.pred, groups=data.zone.astype(str)).save("a.cset")
    assert "no column 'groups'" in run("predict a.cset data.csv", status=2).err
    assert "inf" not in run("predict a.cset data.csv --by zone").out
    assert "--scale was not given" in run("predict a.cset data.csv --by zone --scale sd", 2).err


def test_nothing_is_overwritten_in_silence(run, data):
    before = Path("data.csv").read_bytes()
    assert "also an input" in run("calibrate data.csv -t y --pred pred -o data.csv", 2).err
    run("calibrate data.csv -t y --pred pred -o a.cset")
    for output in ("./data.csv", "a.cset"):
        assert "also an input" in run(f"predict a.cset data.csv -o {output}", 2).err
    assert Path("data.csv").read_bytes() == before
    run("predict a.cset data.csv -o out.csv")
    assert "column 'lower': the output would overwrite it" in run("predict a.cset out.csv", 2).err
    assert (
        "nominal_alpha,new_lower,new_upper,new_nominal_alpha\n"
        in run("predict a.cset out.csv --prefix new_").out
    )


@pytest.mark.parametrize("failure", ["bad cell", "full disk", "interrupt"])
def test_a_failure_leaves_no_partial_output(run, data, monkeypatch, failure):
    run("calibrate data.csv -t y --pred pred -o a.cset")
    Path("new.csv").write_text(
        "pred,id\n" + "1,1\n" * 300_000 + "oops,1\n" * (failure == "bad cell")
    )
    Path("out.csv").write_text("earlier")

    def fail(rows, target, *_):
        target.write_text("half")
        raise (
            pl.exceptions.ComputeError("IO: No space left (os error 28)")
            if failure == "full disk"
            else KeyboardInterrupt
        )

    if failure != "bad cell":
        monkeypatch.setattr(streaming, "_write", fail)
    error = run("predict a.cset new.csv -o out.csv", 130 if failure == "interrupt" else 2).err
    assert {"bad cell": "row 300002: 'oops'", "full disk": "Cannot write out.csv: No space"}.get(
        failure, ""
    ) in error
    assert Path("out.csv").read_text() == "earlier"
    assert sorted(p.name for p in Path().iterdir()) == ["a.cset", "data.csv", "new.csv", "out.csv"]


def test_a_pipe_in_a_real_process(run, data):
    run("calibrate data.csv -t y --pred pred -o a.cset")
    command = [sys.executable, "-X", "importtime", "-m", "coverset", "predict", "a.cset", "-"]
    done = subprocess.run(command, input="pred\n1\n", capture_output=True, text=True, check=True)
    assert done.stdout.startswith("pred,lower,upper,nominal_alpha\n1,-0.")
    assert "at least 90%" in done.stderr
    assert not {"sklearn", "scipy", "pandas", "matplotlib"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("calibrate data.csv -t y -o b.cset", "--pred is missing"),
        (
            "calibrate data.csv -t y --pred pred --per-class -o b.cset",
            "does not apply to intervals",
        ),
        ("calibrate data.csv -t y --pred pred --min 50 -o b.cset", "column 'y', row 3: the value"),
        ("calibrate data.csv -t y --pred y -o b.cset", "both the truth and a prediction"),
        ("calibrate data.csv -t label --proba p_cat,p_cow -o b.cset", "'=1+1'"),
        ("calibrate none.csv -t y --pred pred -o b.cset", "none.csv: No such file"),
        ("calibrate data.csv -t y --pred pred -o no/b.cset", "folder does not exist"),
        ("predict a.cset data.csv --alpha 90", "use 0.1"),
        ("predict a.cset data.csv --quantile 0.5", "--kind distribution"),
        ("predict data.csv a.cset", "not a coverset file"),
        ("fit data.csv -t y --per-class -o b.cset", "does not apply to regression"),
        ("fit data.csv -t id -o b.cset", "200 distinct labels"),
    ],
)
def test_mistakes_get_one_line(run, data, line, message):
    run("calibrate data.csv -t y --pred pred -o a.cset")
    assert message in run(line, status=2).err


def test_inspect_and_warnings(run, data):
    run("calibrate data.csv -t y --pred pred -o a.cset")
    facts = json.loads(run("inspect a.cset --alpha 0.2 --json").out)
    assert facts["threshold"] == cs.conformal_quantile(abs(data.y - data.pred), alpha=0.2)
    assert facts["guarantee"]["coverage"] == 0.8
    strict = run("predict a.cset data.csv --alpha 0.001")
    assert strict.out.splitlines()[1].endswith(",-inf,inf,0.001")
    assert strict.err.count("warning:") == 1
    assert "999 rows" in strict.err


def test_distributions_and_probabilities(run, data):
    run("calibrate data.csv -t y --pred pred --kind distribution -o d.cset")
    run("predict d.cset data.csv --quantile 0.9 --exceed 50 -o out.csv")
    expected = cs.calibrate_distribution(data.y, data.pred).predict(data.pred)
    np.testing.assert_allclose(pl.read_csv("out.csv")["quantile_0.9"], expected.quantile(0.9))
    np.testing.assert_allclose(pl.read_csv("out.csv")["exceeds_50"], expected.exceedance(50))
    run("calibrate data.csv -t label --proba 'p_*' --kind probabilities -o p.cset")
    run("predict p.cset data.csv -o out.csv")
    proba = data.filter(like="p_").to_numpy()
    expected = cs.calibrate_probabilities(data.label, proba, classes=CLASSES).predict(proba)
    np.testing.assert_allclose(pl.read_csv("out.csv")["proba_cat"], expected.proba[:, 0])


@pytest.mark.parametrize(
    ("line", "method"),
    [
        ("calibrate data.csv -t y --pred pred --drop id,day", "estimated-weights"),
        ("calibrate data.csv -t label --proba 'p_*' --label-shift", "estimated-shares"),
        ("fit data.csv -t y --effort fast --drop id,day", "estimated-weights"),
    ],
)
def test_a_file_of_target_rows(run, data, line, method):
    data[data.pred > 45].drop(columns="y").to_csv("ahead.csv", index=False)
    run(f"{line} --shift-to ahead.csv -o a.cset")
    found = json.loads(run("predict a.cset ahead.csv -o out.csv --json").out)["results"][0]
    assert found["guarantee"]["method"] == method
    assert found["guarantee"]["details"]["effective_sample_size"] < found["guarantee"]["n"]


def test_fit_a_regressor(run, data):
    done = run("fit data.csv -t y --effort fast -o m.cset --json")
    assert "Task: regression" in done.err
    assert json.loads(done.out)["measured_coverage"] > 0.6
    run("fit data.csv -t y --effort fast -o again.cset")
    assert Path("m.cset").read_bytes() == Path("again.cset").read_bytes()
    data.assign(label="unseen")[data.columns[::-1]].to_csv("new.csv", index=False, sep=";")
    run("predict m.cset new.csv --quantile 0.5 -o out.parquet")
    with pytest.warns(cs.CoverageWarning, match="'label' is mostly blank or unseen"):
        expected = cs.load("m.cset").predict_interval(data.assign(label="unseen"))
    np.testing.assert_allclose(pl.read_parquet("out.parquet")["lower"], expected.lower)
    data.drop(columns="pred").to_csv("new.csv", index=False)
    assert "no column 'pred'" in run("predict m.cset new.csv", status=2).err


def test_fit_a_classifier_whose_labels_stay_text(run, data):
    assert "Task: classification" in run("fit data.csv -t label --effort fast -o m.cset").err
    run("predict m.cset data.csv -o out.csv")
    assert set(pl.read_csv("out.csv")["prediction"]) == {"cat", "cow", "'=1+1"}


@pytest.mark.parametrize(
    ("option", "method"),
    [
        ("--cv 3 --time none", "cv+"),
        ("--time day", "backtest"),
        ("--time day --drop day", "time-split"),
        ("--by zone --time none", "groups"),
        ("--decay .99", "recency"),
    ],
)
def test_fit_states_the_guarantee_that_applies(run, data, option, method):
    facts = json.loads(run(f"fit data.csv -t y --effort fast {option} -o m.cset --json").out)
    assert facts["guarantee"]["method"] == method
    assert len(run("predict m.cset data.csv").out.splitlines()) == 201


def test_time_order_comes_from_the_dates_not_the_rows(run, data):
    run("fit data.csv -t y --effort fast --time day -o m.cset")
    data[::-1].to_csv("back.csv", index=False)
    run("fit back.csv -t y --effort fast --time day -o back.cset")
    assert Path("m.cset").read_bytes() == Path("back.cset").read_bytes()
    data[data.day.str[:2] < "13"].to_csv("vague.csv", index=False)
    assert "day or the month first" in run("fit vague.csv -t y --time day -o m.cset", 2).err


def test_a_stray_word_never_makes_categories(run, data):
    data.assign(sd=data.sd.astype(str).mask(data.index == 7, "high")).to_csv(
        "data.csv", index=False
    )
    error = run("fit data.csv -t y --effort fast -o m.cset", status=2).err
    assert "column 'sd', row 9: 'high' is not a number" in error
    run("fit data.csv -t y --effort fast --text sd -o m.cset")


def test_a_pipeline_saved_from_python(run, data):
    X = data[["label", "pred"]].assign(big=data.pred > 50, label=data.label.astype("category"))
    columns = make_column_transformer((OneHotEncoder(), ["label", "big"]), remainder="passthrough")
    model = cs.ConformalRegressor(make_pipeline(columns, Ridge()), nonconformity="absolute")
    model.fit(X, data.y).save("m.cset")
    X.to_csv("new.csv", index=False)
    run("predict m.cset new.csv -o out.csv")
    np.testing.assert_allclose(pl.read_csv("out.csv")["upper"], model.predict_interval(X).upper)


def test_a_pandas_index_is_no_feature(run, data):
    data[["pred", "y"]].sample(frac=1, random_state=0).to_parquet("data.parquet")
    run("fit data.parquet -t y --effort fast -o m.cset")
    assert cs.load("m.cset").feature_names_in_.tolist() == ["pred"]


def test_categories_keep_their_codes(run, data):
    xgboost = pytest.importorskip("xgboost")
    X = data[["label", "zone"]].astype("category")
    estimator = xgboost.XGBRegressor(enable_categorical=True, n_estimators=3, n_jobs=1)
    model = cs.ConformalRegressor(estimator, nonconformity="absolute").fit(X, data.y)
    model.save("m.cset")
    new = X[(X.label == "cow") & (X.zone == 1)]
    new.to_csv("new.csv", index=False)
    run("predict m.cset new.csv -o out.csv")
    np.testing.assert_allclose(pl.read_csv("out.csv")["prediction"], model.predict(new))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_users_pipeline_gets_text_as_its_own_reader_gave_it(run, library):
    cells = np.tile(["WD ", "", "NA", "WD"], 25)
    Path("data.csv").write_text("id,kind\n" + "".join(f"1,{cell}\n" for cell in cells))
    X = library.read_csv("data.csv")
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(1e-6))
    model = cs.ConformalRegressor(pipeline, nonconformity="absolute").fit(X, np.arange(100) % 4)
    model.save("m.cset")
    Path("blank.csv").write_text("id,kind\n1,\n")
    for name, expected in (("data.csv", model.predict(X)), ("blank.csv", model.predict(X)[1:2])):
        run(f"predict m.cset {name} -o out.csv")
        np.testing.assert_allclose(pl.read_csv("out.csv")["prediction"], expected)


def test_later_commands_know_the_targets_name_and_decimal_mark(run):
    x = np.random.default_rng(0).integers(1_000, 9_000, 200)
    table = pd.DataFrame({"x": x, "Sold": [f"{one:,}" for one in x + np.arange(200) % 50]})
    table[:150].to_csv("known.csv", index=False)
    table[150:].rename(columns=str.upper).to_csv("new.csv", index=False)
    run("fit known.csv -t sold --effort fast --decimal point -o m.cset")
    run("predict m.cset new.csv -o log.csv")
    told = json.loads(run("monitor log.csv -t sold --decimal point --json").out)["coverage"]
    assert told > 0.7
    assert json.loads(run("monitor log.csv --calibration m.cset --json").out)["coverage"] == told
    for options in ("-t sold --decimal point", ""):
        run(f"monitor log.csv --state w.cset {options}")
    shown = " ".join(run("inspect w.cset").out.split())
    assert "Promised: 90%" in shown
    assert "identity" not in shown
    assert f"{told:.1%} covered" in run("audit log.csv --calibration m.cset").out
    assert json.loads(run("update m.cset new.csv --json").out)["their_coverage"] == told
    assert "--target is missing" in run("audit log.csv", 2).err
