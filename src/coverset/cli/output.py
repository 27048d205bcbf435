"""What commands print. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from coverset._core.errors import InputError
from coverset._core.files import require_writable
from coverset._core.plain import json_ready

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OTHER_FORMATS = re.compile(r"\.(xls[xmb]?|ods|jsonl?|feather|arrow|ipc|gz|bz2|xz|zst|zip)")
_SHARES = re.compile(  # the names of facts that read best as percentages
    r"(.*_)?(coverage(_bounds|_by_class)?|share|promised|tolerated|false_alarm|flagged|answered|outside)"
)
_SOME_ROWS = re.compile(r"\b(\d[\d,]*) of \d[\d,]* rows")
_FLAGS = {
    "random_state": "seed",
    "groups": "by",
    "ids": "id",
    "q": "quantile",
    "entities": "entity",
    "group_by": "by",
    "X_target": "shift-to",
}
_SPELLINGS = {
    "logits=True": "--logits",
    'per_class="clustered"': "--clustered",
    "`clip`": "--min and --max",
    "`classes`": "--classes",
    "`positive`": "--positive",
    "`decay`": "--decay",
    "`delta`": "--delta",
    "`cv`": "--cv",
    "`group_by`": "--by",
    "`groups`": "--by",
    "`entities`": "--entity",
    'model="partially-linear"': "--model partially-linear",
    "`update`": "`coverset update`",
    "in `outside`": "in the column outside",
    "`outside`": "The column outside",
    "`ordered`": "--time",
    "`time=`": "--time",
    "`time=None`": "--time none",
    "`X_target`": "--shift-to",
    "`per_class`": "--per-class",
    "`weights`": "--weights",
    "`features`": "--features",
}


def _plain(text: str, stream: TextIO) -> str:
    """Users' text must not steer the terminal, nor fail in its encoding."""
    encoding = stream.encoding or "utf-8"
    text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    """Print a result."""
    print(_plain(text, sys.stdout))


def note(text: str) -> None:
    """Print a remark that must stay out of piped output."""
    print(_plain(text, sys.stderr), file=sys.stderr)


def explain(error: BaseException | str) -> str:
    """An error in one line, with Python's argument names turned into options."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    text = str(error)
    if isinstance(error, InputError) and error.row is None:
        text = f"--{_FLAGS.get(error.argument, error.argument).replace('_', '-')} {error.problem}"
    for python, option in _SPELLINGS.items():
        text = text.replace(python, option)
    return " ".join(text.split())


def merged(warnings: Iterable[str], rows: int) -> Iterator[str]:
    """The warnings of a file's batches, each once and with its count among all the `rows`."""
    counts, causes = dict[str, int](), dict[str, dict[str, None]]()
    for warning in warnings:
        effect, _, cause = warning.partition(", because ")
        count = int(some[1].replace(",", "")) if (some := _SOME_ROWS.search(effect)) else 0
        effect = _SOME_ROWS.sub("0 of 0 rows", effect, 1)
        counts[effect] = counts.get(effect, 0) + count
        causes.setdefault(effect, {})[cause] = None
    for effect, (cause, *others) in causes.items():
        because = f", {'partly ' * bool(others)}because {cause}" * bool(cause)
        yield _SOME_ROWS.sub(f"{counts[effect]:,} of {rows:,} rows", effect, 1) + because


def show(facts: Mapping[str, object], as_json: bool, write: Callable[[str], None] = say) -> None:
    """Print named facts: as JSON, or as aligned lines. A nested fact shows its "text"."""
    if as_json:
        write(json.dumps(json_ready(facts), indent=2))
        return
    known = {name: value for name, value in facts.items() if value not in (None, [], {})}
    width = max(map(len, known)) + 1
    for name, value in known.items():
        value = ("no", "yes")[value] if isinstance(value, bool) else value
        text = _readable(value, is_share=bool(_SHARES.fullmatch(name)))
        write(f"{name.replace('_', ' ').capitalize() + ':':{width}} {text}")


def _readable(value: object, is_share: bool) -> str:
    if isinstance(value, Mapping):
        pairs = [f"{name} = {_readable(item, is_share)}" for name, item in value.items()]
        return (
            str(value["text"])
            if "text" in value
            else "; ".join(pairs[:12]) + "; ..." * (len(pairs) > 12)
        )
    if isinstance(value, list | tuple):
        more = f" and {len(value) - 12:,} more" if len(value) > 12 else ""
        return ", ".join(_readable(item, is_share) for item in value[:12]) + more
    if isinstance(value, float):
        return rounded(100 * value, 3) + "%" if is_share else rounded(value, 4)
    return f"{value:,}" if type(value) is int else str(value)


def rounded(value: float, digits: int) -> str:
    """So many significant digits, or all whole ones. A short number, as users type them, stays."""
    if len(exact := f"{value:,.12g}") <= digits + 3:
        return exact
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")


@contextmanager
def progress_bar() -> Iterator[Callable[[float, float, str], None]]:
    """A function of (done, total, what) that draws a bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total, what: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Working", total=None)
        yield lambda done, total, what: bar.update(
            task, completed=done, total=total, description=escape(what)
        )


def require_apart(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would change an input."""
    if output is None or str(output) == "-":
        return
    for source in (source for source in inputs if source and source.exists()):
        if output.exists() and output.samefile(source):
            raise ValueError(f"{output} is also an input. Name another file for the output.")
        if source.resolve() in output.resolve().parents:
            raise ValueError(f"{output} is inside the input {source}. Write it somewhere else.")
    require_writable(output)


def require_table_name(output: Path | None) -> None:
    """Refuse a name that promises another format than is written."""
    if output is not None and _OTHER_FORMATS.fullmatch(output.suffix.lower()):
        raise ValueError(f"Cannot write {output}: name a .csv, .tsv or .parquet file.")
