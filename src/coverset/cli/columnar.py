"""Read Parquet, Feather and folders of Parquet parts, and write Parquet with the same types."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

from coverset.cli.periods import as_counts, as_starts, frequencies
from coverset.cli.unpacking import starts_with

if TYPE_CHECKING:
    from polars._typing import ParquetMetadataContext
    from pyarrow.dataset import Dataset

_ODD_OFFSET = re.compile(r"[-+]\d\d:?(?!00)\d\d")  # such as +05:30, which Polars has no zone for
_TABLE_LOGS = {"_delta_log", ".hoodie"}


@dataclass
class Columnar:
    """A table whose columns have types. `schema` is as its writer declared it."""

    path: Path
    schema: pa.Schema
    rows: pl.LazyFrame
    count: int

    @classmethod
    def open(cls, path: Path, name: str) -> Self:
        """Polars reads a plain Parquet file, as it is quickest. Arrow reads everything else."""
        with _naming(name):
            if path.is_file() and starts_with(path, b"PAR1"):
                with pq.ParquetFile(path) as file:
                    schema, count = file.schema_arrow, file.metadata.num_rows
                    # Polars reads Spark's INT96 times as nanoseconds, which end in the year 2262.
                    has_int96 = any(column.physical_type == "INT96" for column in file.schema)
                if not has_int96 and _in_known_zones(schema) == schema and not frequencies(schema):
                    return cls(path, schema, pl.scan_parquet(path, glob=False), count)
            dataset = _dataset(path)
            return cls(path, dataset.schema, _scan(dataset, name), dataset.count_rows())

    @property
    def periods(self) -> dict[str, str]:
        """The frequency of each column of pandas' periods. `rows` has the dates of their starts."""
        return frequencies(self.schema)

    def write(self, rows: pl.LazyFrame, target: Path | BinaryIO) -> None:
        """Write `rows`, which have this table's columns, with what Polars does not carry over.

        That is the order of categories, time zones, periods, and pandas' record of its index and
        its types.
        """
        declared = self.schema.metadata or {}
        pandas = {key: text for key, text in declared.items() if key.lower().startswith(b"pandas")}
        ordered = [
            field.name
            for field in self.schema
            if getattr(field.type, "ordered", False)
            and rows.collect_schema()[field.name] == pl.Categorical
        ]

        dated = pl.selectors.expand_selector(rows, pl.selectors.temporal())
        periods = {name: frequency for name, frequency in self.periods.items() if name in dated}

        def restored(field: pa.Field) -> pa.Field:
            if field.name in periods:
                return self.schema.field(field.name)
            if field.name in ordered:
                index, values = field.type.index_type, field.type.value_type
                return field.with_type(pa.dictionary(index, values, ordered=True))
            if field.name in self.schema.names and getattr(field.type, "tz", None):
                zone = self.schema.field(field.name).type.tz
                return field.with_type(pa.timestamp(field.type.unit, zone))
            return field

        def metadata(written: "ParquetMetadataContext") -> dict[str, str]:
            fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written.arrow_schema)))
            schema = base64.b64encode(pa.schema(map(restored, fields), pandas).serialize())
            entries = pandas | {b"ARROW:schema": schema}
            return {key.decode(): text.decode() for key, text in entries.items()}

        enums = (pl.col(name).cast(pl.Enum(self._levels(name))) for name in ordered)
        counts = (as_counts(name, frequency) for name, frequency in periods.items())
        rows.with_columns(*enums, *counts).sink_parquet(target, metadata=metadata)

    def _levels(self, name: str) -> list[str]:
        parts = (batch[name].dictionary for batch in _batches(_dataset(self.path), [name]))
        return list({level: None for part in parts for level in part.to_pylist()})


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {name}: {str(error).rstrip().rstrip('.')}.") from None


def _dataset(path: Path) -> "Dataset":
    import pyarrow.dataset as ds

    parquet = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us", pre_buffer=False)
    if path.is_file():
        return ds.dataset(path, format=parquet if starts_with(path, b"PAR1") else "feather")
    if logs := _TABLE_LOGS & {one.name for one in path.iterdir()}:
        raise pa.ArrowInvalid(
            f"only its {logs.pop()} says which parts are current. Export it first"
        )
    parts = list(ds.dataset(path, format=parquet).get_fragments())
    if not parts:
        raise pa.ArrowInvalid("the folder holds no Parquet files")
    # As Spark and Dask number them: part.2 comes before part.10.
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.path))
    files, schemas = [part.path for part in parts], [part.physical_schema for part in parts]
    for file, schema in zip(files, schemas, strict=True):
        if set(schema.names) != set(schemas[0].names):
            raise pa.ArrowInvalid(f"{file} has other columns than {files[0]}")
    keys = _folder_keys([Path(file).relative_to(path) for file in files], schemas[0].names)
    return ds.dataset(
        files,
        pa.unify_schemas([*schemas, keys], promote_options="permissive"),
        parquet,
        partitioning=ds.partitioning(keys, flavor="hive"),
    )


def _folder_keys(files: list[Path], held: list[str]) -> pa.Schema:
    """The columns that only folders such as year=2024 hold. A code such as 02134 stays text."""
    keys: dict[str, pa.DataType] = {}
    for key, is_key, value in (name.partition("=") for file in files for name in file.parent.parts):
        if is_key and key not in held:
            is_whole = re.fullmatch(r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__", value)
            keys[key] = keys.get(key, pa.int64()) if is_whole else pa.string()
    return pa.schema(keys)


def _batches(dataset: "Dataset", columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    """With threads, Arrow would read on however far behind the rest of the work is."""
    yield from dataset.to_batches(
        columns=columns, batch_readahead=1, fragment_readahead=1, use_threads=False
    )


def _scan(dataset: "Dataset", name: str) -> pl.LazyFrame:
    def frames(
        columns: list[str] | None, wanted: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        with _naming(name):
            for batch in _batches(dataset, columns):
                frame = _frame(batch)
                if most is not None:
                    frame, most = frame.head(most), most - len(frame)
                yield frame if wanted is None else frame.filter(wanted)
                if most is not None and most <= 0:
                    return

    empty = pa.record_batch(
        [pa.nulls(0, one.type) for one in dataset.schema], schema=dataset.schema
    )
    return register_io_source(frames, schema=_frame(empty).schema)


def _frame(batch: pa.RecordBatch) -> pl.DataFrame:
    for name, frequency in frequencies(batch.schema).items():
        starts = as_starts(batch[name], frequency)
        batch = batch.set_column(batch.schema.get_field_index(name), name, starts)
    return pl.DataFrame(batch.cast(_in_known_zones(batch.schema)))


def _in_known_zones(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        field.with_type(pa.timestamp(field.type.unit, "UTC"))
        if _ODD_OFFSET.fullmatch(getattr(field.type, "tz", None) or "")
        else field
        for field in schema
    )
