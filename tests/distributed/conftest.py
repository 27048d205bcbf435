"""A real Dask cluster and a real Spark session, on loopback, behind one small interface."""

import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

LOOPBACK = "127.0.0.1"


class Dask:
    name = "dask"

    def __init__(self, client):
        self.client = client

    def frame(self, *parts):
        """A frame with exactly these pandas frames as its partitions."""
        import dask.dataframe as dd

        return dd.from_map(pd.DataFrame.copy, parts, meta=parts[0].iloc[:0])

    def rows(self, frame):
        return frame.compute()

    def with_noise(self, frame, column):
        """`frame` with a column that is drawn afresh whenever it is computed."""

        def noisy(part):
            return part.assign(**{column: np.random.default_rng().random(len(part))})

        return frame.map_partitions(noisy)


class Spark:
    name = "spark"

    def __init__(self, session):
        self.session = session

    def frame(self, *parts):
        """A frame with exactly these pandas frames as its partitions."""
        import pyarrow as pa
        from pyspark.sql.pandas.types import from_arrow_schema

        schema = pa.Schema.from_pandas(pd.concat(parts), preserve_index=False)
        tables = [pa.Table.from_pandas(part, schema, preserve_index=False) for part in parts]

        def rows(batches):
            for batch in batches:
                for part in batch.column(0).to_pylist():
                    yield from tables[part].to_batches()

        numbers = self.session.range(len(parts), numPartitions=len(parts))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
            return numbers.mapInArrow(rows, from_arrow_schema(schema))

    def rows(self, frame):
        return frame.toArrow().to_pandas()

    def with_noise(self, frame, column):
        """`frame` with a column that is drawn afresh whenever it is computed."""
        from pyspark.sql import functions

        noise = functions.expr("cast(java_method('java.lang.Math', 'random') as double)")
        return frame.withColumn(column, noise)


@pytest.fixture(scope="module")
def dask_engine():
    """An idle cluster keeps polling, so it must not outlive the tests that use it."""
    pytest.importorskip("dask.dataframe", reason="needs the extra coverset[dask]")
    pytest.importorskip("distributed.client", reason="needs the extra coverset[dask]")
    import distributed

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},  # bound even with no dashboard
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield Dask(client)


def has_java():
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=home and os.path.join(home, "bin"))
    return java and subprocess.run([java, "-version"], capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def spark_engine(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql", reason="needs the extra coverset[spark]")
    if not has_java():
        pytest.skip("Spark needs Java 17 or later")
    settings = {
        "spark.master": "local[2, 2]",  # two tasks at once, and each may fail once
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # A short-lived JVM starts faster without the optimizing compiler.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = sql.SparkSession.builder.config(map=settings).getOrCreate()
    yield Spark(session)
    session.stop()


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("dask", "spark")]
)
def engine(request):
    return request.getfixturevalue(f"{request.param}_engine")
