"""A user's model gets its columns in the types of its fit, by whichever route they come."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import run_command

import coverset as cs
from coverset._tables.inputs import Inputs
from coverset.cli.frames import model_frame
from coverset.cli.tables import read_table


def objects(*cells):
    return pd.Series(cells, dtype=object)


TIMES = pd.Series(["2020-01-01", "2021-03-04 05:00", None], dtype="M8[us]")
TABLE = pd.DataFrame(
    {
        "flag": objects(True, False, np.nan),
        "flag or None": objects(True, False, None),
        "count": objects(1, 2**60 + 1, pd.NA),
        "size": objects(0.1, 2.0, np.nan),
        "price": objects(Decimal("0.1"), Decimal("2.5"), None),
        "day": objects(dt.date(2020, 1, 1), dt.date(1950, 2, 3), None),
        "moment": TIMES.astype(object),
        "code": objects("007", "7", None),
        "word": pd.Series(["a", "", "NA"], dtype=str),
        "nullable word": pd.Series(["a", "07", None], dtype="string"),
        "nullable flag": pd.Series([True, False, True], dtype="boolean"),
        "nullable count": pd.Series([1, 2, None], dtype="Int64"),
        "id": [2**60, 2**60 + 1, 3],
        "single": np.array([0.1, 0.2, 0.3], "float32"),
        "zoned": TIMES.dt.tz_localize("Asia/Tokyo"),
        "wait": pd.to_timedelta([1, 90, None], "s"),
        "grade": pd.Categorical([2, 1, None], [2, 1], ordered=True),
        "answer": pd.Categorical([True, False, None]),
        "batch": TIMES.astype("category"),
        "bin": pd.cut([1.0, 2.0, 3.0], 3),
        "mixed": objects(1, "8A", 2.5),
    }
)


def exactly(frame):
    """Each column's type, less a time's unit, and each cell's type and value."""
    return {
        name: (column.dtype.kind, type(column.dtype), [repr(cell) for cell in column.tolist()])
        for name, column in frame.items()
    }


@pytest.mark.parametrize("route", ["csv", "parquet", "dicts", "json"])
def test_every_route_gives_the_types_of_the_fit(route, tmp_path):
    table = TABLE.drop(columns=["bin", "mixed"] * (route == "parquet"))
    inputs, path = Inputs.of(table), tmp_path / f"table.{route}"
    if route in ("csv", "parquet"):
        getattr(table, f"to_{route}")(path, index=False)
        found = model_frame(read_table(path), inputs)
    else:
        records = table.astype(object).where(table.notna(), None).to_dict("records")
        records = json.loads(json.dumps(records, default=str)) if route == "json" else records
        found = inputs.matched(records, "it")
    assert exactly(found) == exactly(table)
    assert found.grade.dtype == table.grade.dtype


def test_a_model_of_polars_gets_its_types_from_a_file(tmp_path):
    table = pl.DataFrame(
        {
            "count": [2**60 + 1, None],
            "grade": pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "hi"])),
            "day": [dt.date(2020, 1, 1), None],
            "flag": [True, None],
            "code": ["007", "7"],
        }
    )
    table.write_csv(path := tmp_path / "table.csv")
    found = model_frame(read_table(path), Inputs.of(table))
    assert (found.schema, found.rows()) == (table.schema, table.rows())


def test_text_is_refused_for_objects_that_it_cannot_stand_for(tmp_path):
    table = pd.DataFrame({"tags": [[1], [2], [3]], "x": 1.5})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    inputs = Inputs.of(table)
    with pytest.raises(ValueError, match=r"row 2: it has the text '\[1\]' in the column 'tags'"):
        model_frame(read_table(path), inputs)
    with pytest.raises(cs.InputError, match="text cannot stand for"):
        inputs.matched({"tags": "[1]", "x": 1}, "it")
    inputs.unused = ["tags"]
    assert len(model_frame(read_table(path), inputs)) == 3


def test_the_command_answers_as_python_does(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.integers(3, size=90)
    X, y = TABLE.loc[rows, ["flag", "flag or None", "code"]], 5 * rows + rng.normal(size=90)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), list(X)))
    model = cs.ConformalRegressor(make_pipeline(encoder, Ridge()), nonconformity="absolute")
    model.fit(X, y).save(tmp_path / "m.cset")
    X.assign(id=1).to_csv(tmp_path / "new.csv", index=False)
    assert not run_command(f"predict {tmp_path}/m.cset {tmp_path}/new.csv -o {tmp_path}/out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, model.predict(X))
