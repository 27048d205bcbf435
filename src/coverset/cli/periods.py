"""Go between pandas' periods, which a file holds as bare counts, and the dates at their starts."""

import json
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd

_NAME, _SETTINGS, _PERIOD = b"ARROW:extension:name", b"ARROW:extension:metadata", b"pandas.period"


def frequencies(schema: pa.Schema) -> dict[str, str]:
    """That of each column of periods. Arrow knows their type only once pandas has told it."""
    found = {}
    for field in schema:
        if getattr(field.type, "extension_name", "").encode() == _PERIOD:
            found[field.name] = field.type.freq
        elif (field.metadata or {}).get(_NAME) == _PERIOD:
            found[field.name] = json.loads(field.metadata[_SETTINGS])["freq"]
    return found


def as_starts(counts: pa.Array, frequency: str) -> pa.Array:
    """Days or, for periods shorter than one, times."""
    import pandas as pd

    ordinals = counts.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
    starts = pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())
    is_daily = pd.Period(ordinal=1, freq=frequency).start_time.time() == pd.Timestamp(0).time()
    return starts.cast(pa.date32()) if is_daily else starts


def as_periods(starts: pl.Series, frequency: str) -> "pd.PeriodIndex":
    import pandas as pd

    return pd.DatetimeIndex(starts.to_numpy()).to_period(frequency)


def counts_of(periods: "pd.PeriodIndex") -> pl.Series:
    return pl.Series(periods.asi8).set(pl.Series(periods.isna()), None)


def as_counts(name: str, frequency: str) -> pl.Expr:
    """A column of starts, as a file holds their periods."""

    def counts(starts: pl.Series) -> pl.Series:
        return counts_of(as_periods(starts, frequency))

    return pl.col(name).map_batches(counts, pl.Int64, is_elementwise=True)
