"""How people write names, labels and missing values."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from coverset._core.arrays import Ints, first_true
from coverset._core.labels import label_key, label_keys, plain_text
from coverset._core.types import Label

BLANKS = ["", "-", "--", "\u2013", "\u2014", ".", "..", "...", "?", "\\n", "none", "null"]
"""Ways to write a missing value, in lower case."""
BLANKS += ["na", "n/a", "n.a.", "n.a", "<na>", "nan", "nat"]
BLANKS += ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!"]
BLANKS += ["#error!", "#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#n/d", "#¡div/0!"]
USUAL_LABELS = ("none", "-", "--")  # as in none, mild, severe; or + and -
# A word processor curls quotes and lengthens dashes as they are typed.
UNCURLED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")
_NUMBER = re.compile(r"[-+]?([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]*)?")
_AMOUNT = re.compile(r"(-?(?:0|[1-9][0-9]*)(?:[.,][0-9]+)*) *(°?[^\W\d_]+(?:/\w+)?)")
_CLOCK = re.compile(
    r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,6}):(\d\d)(?::(\d\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?"
)


def folded(name: object) -> str:
    """A name without the differences that people do not mean: case, spaces, accent encoding."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def column_key(name: Label) -> str:
    """What all spellings of a column's name share, such as "unit_price" and "Unit Price "."""
    return folded(name).replace(" ", "_")


def by_name(name: Label) -> tuple[str, str]:
    """A key to sort columns by, so that their order in a table counts for nothing: x2, then x10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), column_key(name)), str(name)


def is_blank(label: Label) -> bool:
    """Whether `label` is missing, or one of the usual ways to say so."""
    return label is None or (isinstance(label, str) and label.strip().lower() in BLANKS)


def first_unlikely_class(labels: list[Label], codes: Ints) -> int | None:
    """The first row whose class is more likely a missing value in writing, such as "NA"."""
    flags = [
        one is not None and is_blank(one) and folded(one) not in USUAL_LABELS for one in labels
    ]
    return first_true(np.array(flags)[codes]) if any(flags) else None


def milliseconds(text: str) -> int | None:
    """The length of a `folded` time, such as 13:45, 1:45 pm or 1 day, 2:03:04."""
    if not (clock := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (int(one or 0) for one in clock.groups()[:4])
    if clock[6]:
        hours = hours % 12 + 12 * (clock[6] == "p")
    elif clock[5] and not clock[4]:  # a stopwatch's 1:02.35
        hours, minutes, seconds = 0, hours, minutes
    fraction = round(1000 * float(f".{clock[5][1:]}")) if clock[5] else 0
    return 1000 * (((24 * days + hours) * 60 + minutes) * 60 + seconds) + fraction


def loose_key(label: Label) -> object:
    """What all spellings of a label share: "02134", 2134, "2,134.0"; "TRUE" and 1; "É" and "é".

    So do "1.50 kg" and "1,5kg", and "13:45:00" and "1:45 PM". The score 1:70 is not 2:10.
    """
    text = folded(label).translate(UNCURLED)
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", ""))
    if amount := _AMOUNT.fullmatch(text):
        for digits in (amount[1], amount[1].translate(str.maketrans(".,", ",."))):
            if _NUMBER.fullmatch(digits):
                whole, _, fraction = digits.replace(",", "").partition(".")
                return f"{whole}.{fraction}".rstrip("0").rstrip(".") + f" {amount[2]}"
    if ":" in text and not re.search(":[6-9]", text) and (time := milliseconds(text)) is not None:
        return ":", time
    return {"true": 1, "false": 0}.get(text, text)


def _plain_label(cell: object) -> Label:
    """The value that a cell spells: 3 for "3" and "3.0", True for "TRUE". "007" stays text."""
    if not isinstance(cell, str):
        return label_key(cell)
    text = plain_text(cell)
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.0*)?", text):
        return int(text.partition(".")[0])
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]", text):
        return float(text)
    return {"true": True, "false": False, "": None}.get(text.lower(), text)


def read_labels(cells: Sequence[Label], known: Iterable[object] | None = None) -> list[Label]:
    """The label that each distinct cell stands for: one of the `known` ones, however spelled."""
    pairs = [(cell, _plain_label(cell)) for cell in cells]
    if known is None:  # one word among them makes them all text
        is_text = any(isinstance(value, str) for _, value in pairs)
        return [
            str(cell).strip() if is_text and isinstance(value, int | float) else value
            for cell, value in pairs
        ]
    exact = {key: key for key in label_keys(known)}
    loose: dict[object, list[Label]] = {}
    for key in exact.keys() - {None}:
        loose.setdefault(loose_key(key), []).append(key)

    def match(cell: Label, value: Label) -> Label:
        if cell in exact or value in exact or value is None:
            return exact.get(cell, exact.get(value))
        alike = loose.get(loose_key(value), [])
        return alike[0] if len(alike) == 1 else value

    return [match(cell, value) for cell, value in pairs]


def read_members(text: str) -> list[Label] | None:
    """The labels in a cell: JSON, as Python or NumPy print them, or joined by | ; or commas."""
    text = text.strip()
    if text in ("", "set()"):
        return []
    if text[0] not in "[{(":
        return [part for part in re.split("[|;,]", text) if part.strip()]
    try:
        members = json.loads(text)
        return None if any(isinstance(one, list | dict) for one in members) else list(members)
    except ValueError:
        inner = re.sub(r"np\.\w+\(([^)]*)\)", r"\1", text[1:-1])
    if text[-1] not in "]})":
        return None
    if quoted := re.findall(r"'([^']*)'|\"([^\"]*)\"", inner):
        return [single or double for single, double in quoted]
    parts = re.split("[|;,]", inner) if re.search("[|;,]", inner) else inner.split()
    return [part.strip() for part in parts if part.strip()]
