"""Read pandas' periods, and their names such as 2024Q1, as the dates of their starts."""

import re
import sys
from functools import lru_cache

from coverset._core.types import LabelArray
from coverset._tables.parsers import WEEK, quarter_name

# Of a year, a quarter or a week. Other periods are named by a date, which is their start.
_NAME = re.compile(rf"\d{{4}}(-?Q[1-4])?|{WEEK.pattern}")


def frequency_of(values: object) -> str:
    """That of a column of periods, such as "Q-DEC", or "" for any other column."""
    dtype = getattr(values, "dtype", None)
    if "pandas" not in sys.modules or getattr(dtype, "kind", "") != "O":
        return ""
    import pandas as pd

    values = getattr(dtype, "categories", values)
    if pd.api.types.infer_dtype(values) != "period":
        return ""
    try:
        return str(pd.PeriodIndex(values).freqstr)
    except (TypeError, ValueError):  # they have several
        return ""


def starts_of(periods: object) -> LabelArray:
    import pandas as pd

    starts: LabelArray = pd.PeriodIndex(periods).to_timestamp().to_numpy()
    return starts


@lru_cache(2**14)
def spelled_start(text: str, frequency: str) -> str:
    """The first day of the period of this name, as ISO text. Any other text stays as it is."""
    if not _NAME.fullmatch(name := quarter_name(text)):
        return text
    import pandas as pd

    try:
        return str(pd.Period(name, frequency).asfreq("D", "start"))
    except ValueError:
        return text
