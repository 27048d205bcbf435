"""What both engines share, tried on Dask's local scheduler, where a job takes milliseconds."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support import run_command

import coverset as cs

dask = pytest.importorskip("dask", reason="needs the extra coverset[dask]")
dd = pytest.importorskip("dask.dataframe", reason="needs the extra coverset[dask]")

PROBA = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def _local_scheduler():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 400
    pred = rng.normal(size=n)
    table = pd.DataFrame(rng.dirichlet([1, 1, 1], n), columns=PROBA, index=np.arange(n) // 2)
    return table.assign(
        y=pred + rng.normal(size=n),
        pred=pred,
        lo=pred - rng.random(n),
        hi=pred + rng.random(n),
        size_=rng.uniform(0.5, 2, n),
        label=rng.choice(PROBA, n),
        region=rng.choice(["north", "south", None], n),
    )


@pytest.fixture(scope="module")
def frame(rows):
    return dd.from_pandas(rows, npartitions=7)


def arrays(rows, columns):
    return {name: rows[column] for name, column in columns.items()}


@pytest.mark.parametrize("side", ["both", "upper", "lower", "equal-tailed"])
@pytest.mark.parametrize(
    "columns",
    [{"pred": "pred"}, {"pred": "pred", "scale": "size_"}, {"lower": "lo", "upper": "hi"}],
)
def test_every_interval_score(rows, frame, columns, side):
    found = cs.distributed.calibrate_intervals(frame, y="y", side=side, alpha=0.2, **columns)
    inputs = arrays(rows, columns)
    expected = cs.calibrate_intervals(rows.y, side=side, **inputs).predict(alpha=0.2, **inputs)
    predicted = cs.distributed.predict(found, frame).compute()
    pd.testing.assert_frame_equal(
        predicted[["lower", "upper"]], expected.to_frame().drop(columns="prediction")
    )


@pytest.mark.parametrize("score", ["lac", "margin", "top-k", "aps", "raps", "saps"])
def test_every_set_score(rows, frame, score):
    options = {"score": score, "logits": score == "aps"}
    found = cs.distributed.calibrate_sets(frame, y="label", proba=PROBA, alpha=0.4, **options)
    expected = cs.calibrate_sets(rows.label, rows[PROBA], **options).predict(rows[PROBA], alpha=0.4)
    predicted = cs.distributed.predict(found, frame).compute()
    assert predicted["labels"].tolist() == expected.labels


@pytest.mark.parametrize(
    "extras",
    [{"weights": "size_"}, {"weights": "size_", "groups": "region"}, {"features": ["a", "b"]}],
)
def test_rules_that_only_arrays_calibrate(rows, frame, extras):
    calibration = cs.calibrate_intervals(rows.y, rows.pred, **arrays(rows, extras))
    expected = calibration.predict(rows.pred, **arrays(rows, extras))
    found = cs.distributed.predict(calibration, frame, pred="pred", **extras).compute()
    assert_array_equal(found["upper"], expected.upper)


def test_a_missing_group_is_a_group(rows, frame):
    found = cs.distributed.calibrate_intervals(frame, y="y", pred="pred", groups="region")
    expected = cs.calibrate_intervals(rows.y, rows.pred, groups=rows.region)
    covered = expected.predict(rows.pred, groups=rows.region).contains(rows.y)
    table = cs.distributed.coverage(found, frame, by="region")
    assert table.index.tolist() == ["north", "south", None]
    assert table["covered"].iloc[-1] == covered[rows.region.isna()].sum()


@pytest.mark.parametrize(
    ("classes", "written"),
    [([10, 20, 30], [10, 20, 30]), (np.array([1, "x", 2.5], object), ["1", "x", "2.5"])],
)
def test_labels_survive_parquet(rows, frame, tmp_path, classes, written):
    calibration = cs.calibrate_sets([classes[2]] * 9, np.eye(3)[[0] * 9], classes=classes)
    cs.distributed.predict(calibration, frame, proba=PROBA).to_parquet(tmp_path)
    assert list(pd.read_parquet(tmp_path)["labels"].iloc[0]) == written
    assert list(dd.read_parquet(tmp_path).head(1)["labels"].iloc[0]) == written


def test_each_warning_comes_once(rows, frame):
    few = cs.calibrate_intervals([1, 2, 3], [0, 0, 0])
    weighted = cs.calibrate_intervals(rows.y[:10], rows.pred[:10], weights=np.ones(10))
    heavy = f"for {(rows.size_ > 10 / 9).sum()} of 400 rows, because their weight"
    for calibration, columns, text in [
        (few, {}, "9 rows"),
        (weighted, {"weights": "size_"}, heavy),
    ]:
        with pytest.warns(cs.CoverageWarning, match=text) as caught:
            cs.distributed.predict(calibration, frame, pred="pred", **columns).compute()
        assert len(caught) == 1
        with pytest.warns(cs.CoverageWarning, match=text) as caught:
            cs.distributed.coverage(calibration, frame, y="y", pred="pred", **columns)
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "price"}, "`y` names the column 'price', but the columns are 'a'"),
        ({"y": np.zeros(3)}, "`y` must be the name of a column"),
        ({"y": None}, "`y` is missing"),
        ({"y": "label"}, r"`y` \(column 'label'\) is '.', which is not a number"),
        ({"pred": None}, "`pred` is missing"),
        ({"scale": "y"}, r"`scale` \(column 'y'\) is -"),
        ({"clip": (0, None)}, "outside the known range"),
        ({"alpha": 90}, "use 0.1"),
    ],
)
def test_bad_calibration_input(frame, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.distributed.calibrate_intervals(frame, **{"y": "y", "pred": "pred"} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proba": None}, "`proba` is missing"),
        ({"proba": ["a", "a"]}, "names a column twice"),
        ({"proba": "a", "classes": [0, 1]}, r"`proba` \(column 'a'\) must have a row"),
        ({"classes": [1, 2, 3]}, r"`y` \(column 'label'\) is '.', which is not among"),
        ({"per_class": "clustered"}, "must be True or False"),
    ],
)
def test_bad_input_for_sets(frame, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.distributed.calibrate_sets(frame, **{"y": "label", "proba": PROBA} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.3}, "made for: alpha=0.1"),
        ({"groups": "region"}, "was not given to calibrate"),
        ({"proba": PROBA}, "not an input of this calibration"),
        ({"nonempty": True}, "does not apply to this IntervalCalibration"),
    ],
)
def test_a_bad_prediction_fails_before_anything_runs(frame, options, message):
    calibration = cs.distributed.calibrate_intervals(frame, y="y", pred="pred")
    with pytest.raises(cs.InputError, match=message):
        cs.distributed.predict(calibration, frame, **options)


def test_other_objects_are_refused(rows, frame):
    with pytest.raises(cs.InputError, match="not a pandas DataFrame"):
        cs.distributed.calibrate_intervals(rows, y="y", pred="pred")
    calibration = cs.distributed.calibrate_sets(frame, y="label", proba=PROBA)
    with pytest.raises(cs.InputError, match="is no calibration"):
        cs.distributed.predict(frame, calibration)
    with pytest.raises(ValueError, match="no p-values"):
        calibration.p_values(rows[PROBA])
    with pytest.raises(cs.InputError, match="thresholds cannot be averaged"):
        cs.pool([calibration, calibration])


def test_files_pass_between_frames_and_the_command_line(rows, frame, tmp_path, monkeypatch):
    def run(line):
        assert run_command(line) == 0

    monkeypatch.chdir(tmp_path)
    rows.to_parquet(tmp_path / "rows.parquet", index=False)
    made = cs.distributed.calibrate_intervals(
        frame, y="y", pred="pred", groups="region", alpha=[0.05, 0.2]
    )
    made.save(tmp_path / "frame.cset")
    run("predict frame.cset rows.parquet -o intervals.parquet")
    run("calibrate rows.parquet --target label --proba a,b,c --score aps -o file.cset")
    run("predict file.cset rows.parquet -o sets.parquet")
    for name, calibration in [("intervals", made), ("sets", cs.load(tmp_path / "file.cset"))]:
        written = pl.read_parquet(tmp_path / f"{name}.parquet")
        predicted = cs.distributed.predict(calibration, frame).compute()
        added = predicted.columns[rows.shape[1] :]
        assert predicted[added].to_dict("list") == {name: written[name].to_list() for name in added}
