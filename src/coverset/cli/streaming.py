"""Copy a table of any size to a file, with columns added batch by batch."""

import errno
import re
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import polars as pl

from coverset._core.files import atomic_path
from coverset.cli.output import progress_bar
from coverset.cli.sources import ROW, Source
from coverset.cli.tables import Table


def is_parquet(output: Path | None) -> bool:
    """Whether a file's name asks for Parquet."""
    return output is not None and output.suffix.lower() in (".parquet", ".pq")


def first_rows(source: Source) -> Table:
    """A few rows, to learn the output's columns and to fail before anything is written."""
    return Table.of(source, source.head).require_rows().take(slice(4))


def append(table: Table, added: pl.DataFrame, output: Path | None) -> None:
    """Copy the file of a whole table, with columns that have a cell for each of its rows."""

    def extend(batch: Table) -> pl.DataFrame:
        return batch.frame.hstack(added[table.row_numbers.search_sorted(batch.row_numbers)])

    stream(table.source, output, table.frame.hstack(added).schema, extend)


def stream(
    source: Source, output: Path | None, schema: pl.Schema, extend: Callable[[Table], pl.DataFrame]
) -> None:
    """Write `extend` of each batch, in order. The file appears only once it is whole."""
    stop, failures = threading.Event(), []
    rows = source.head.lazy() if source.is_short else source.scan()
    with progress_bar() as report, source.reading():
        total = source.row_estimate()

        def work(batch: pl.DataFrame) -> pl.DataFrame:
            if stop.is_set():
                raise InterruptedError
            table = Table.of(source, batch)
            try:
                extended = extend(table) if len(table) else schema.to_frame()
            except BaseException as error:  # Polars would wrap it in an error of its own
                failures.append((batch[ROW][0], error))
                raise
            report(batch[ROW].max() or 0, total, "Predicting")  # type: ignore[arg-type]
            return extended

        extended = rows.map_batches(
            work,
            schema=schema,
            streamable=not source.is_short,  # a model's last digits can vary with the batch
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=False,
        )
        opened = nullcontext(sys.stdout.buffer) if output is None else atomic_path(output)
        # The main thread only waits, so that it can take a signal and clean up.
        with opened as partial, ThreadPoolExecutor(1) as pool:
            pool.submit(int)  # a pool that a signal stops as it starts its thread would not join it
            try:
                pool.submit(_write, extended, partial, output, source).result()
            except Exception as error:
                if failures:
                    raise min(failures, key=lambda failure: failure[0])[1] from None
                if "Broken pipe" in str(error):  # as from `| head`; Polars drops the errno
                    raise BrokenPipeError(errno.EPIPE, "Broken pipe") from None
                if cause := re.search(r"([^:]+) \(os error \d+\)", str(error)):  # as on a full disk
                    raise OSError(
                        f"Cannot write {output or 'the output'}: {cause[1].strip()}."
                    ) from error
                if source.columnar and "CSV" in str(error):  # lists, durations and the like
                    raise ValueError(f"{source.name}: {error}. Write a .parquet file.") from None
                raise
            finally:
                stop.set()


def write_frame(frame: pl.DataFrame, output: Path | None, like: Table) -> None:
    """Write new rows in the manner of the file of `like`, whole or not at all."""
    with nullcontext(sys.stdout.buffer) if output is None else atomic_path(output) as partial:
        _write(frame.lazy(), partial, output, like.source)


def _write(
    rows: pl.LazyFrame, target: Path | BinaryIO, output: Path | None, source: Source
) -> None:
    if is_parquet(output):
        write = source.columnar.write if source.columnar else pl.LazyFrame.sink_parquet
        write(rows, target)
        return
    separator = "," if source.layout is None else source.layout.separator
    suffix = "" if output is None else output.suffix.lower()
    if suffix in (".tsv", ".tab"):
        separator = "\t"
    elif suffix == ".csv" and separator == "\t":
        separator = ","
    rows.sink_csv(target, separator=separator, decimal_comma=source.output_mark() == "comma")
