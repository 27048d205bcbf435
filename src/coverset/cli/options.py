"""Options that several commands share, so that each is spelled and explained once."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option


def column(help: str) -> object:
    """An option that names a column."""
    return Option(metavar="COLUMN", help=help)


TableFile = Annotated[
    Path, Argument(metavar="TABLE", help="A CSV, TSV or Parquet file, or - for standard input.")
]
SavedFile = Annotated[Path, Argument(metavar="FILE.cset", help="What `fit` or `calibrate` saved.")]
SaveTo = Annotated[Path, Option("--output", "-o", help="Where to save, such as price.cset.")]
Target = Annotated[str, Option("--target", "-t", metavar="COLUMN", help="The true values.")]
Alpha = Annotated[float, Option(help="The miss rate: 0.1 gives 90% coverage.")]
Delta = Annotated[
    float | None,
    Option(help="Meet the level for all but this share of calibration sets, not just on average."),
]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="The file's decimal mark. Needed only where a number like 1,234 is ambiguous."),
]
By = Annotated[str | None, column("Groups: coverage then holds within each one.")]
Side = Annotated[
    Literal["both", "upper", "lower", "equal-tailed"],
    Option(help="One bound alone, or two that each miss alpha / 2."),
]
Least = Annotated[float | None, Option("--min", help="The truth is never below this.")]
Most = Annotated[float | None, Option("--max", help="The truth is never above this.")]
Score = Annotated[
    str | None, Option(help="For sets: lac (the default), margin, top-k, aps, raps or saps.")
]
PerClass = Annotated[bool, Option("--per-class", help="For sets: cover each true class.")]
Clustered = Annotated[
    bool, Option("--clustered", help="For sets: cover each cluster of similar, rare classes.")
]
Decay = Annotated[
    float | None,
    Option(help="For drift, with rows in time order: what a step of age multiplies a weight by."),
]
ShiftTo = Annotated[
    Path | None,
    Option(metavar="TABLE", help="Unlabelled rows like those to come. Coverage is aimed at them."),
]
LabelShift = Annotated[
    bool, Option("--label-shift", help="With --shift-to: the class shares moved, not the features.")
]
Pred = Annotated[str | None, column("The model's predictions.")]
Scale = Annotated[str | None, column("How hard each row is, above 0.")]
Lower = Annotated[str | None, column("A quantile band's lower end.")]
Upper = Annotated[str | None, column("A quantile band's upper end.")]
Proba = Annotated[
    list[str] | None,
    Option(metavar="COLUMNS", help="The class probabilities: a,b,c or a pattern such as `p_*`."),
]
Weights = Annotated[str | None, column("Known covariate-shift weights.")]
Features = Annotated[
    list[str] | None,
    Option(metavar="COLUMNS", help="Numeric columns along which coverage must hold."),
]
RowId = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="Row ids, to key a randomized score.")
]
Drop = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="Columns that are not features, such as ids.")
]
Classes = Annotated[
    str | None, Option(help="Each --proba column's label, as a,b,c, if its name lacks it.")
]
Prefix = Annotated[str, Option(help="Start the added columns' names with this.")]


def known_range(
    least: float | None, most: float | None
) -> tuple[float | None, float | None] | None:
    """The library's `clip` for --min and --max."""
    return None if least is None and most is None else (least, most)
