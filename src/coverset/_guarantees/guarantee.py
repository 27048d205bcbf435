"""A guarantee: what is promised, over which rows, and on what assumption."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, Context
from fractions import Fraction
from functools import cache

from coverset._core.ranks import Level
from coverset._guarantees.clauses import CLAUSES, EXCHANGEABLE, Clause, Kind
from coverset._storage.saveable import Saveable, import_until

_COVERED = "The truth is covered with probability {at_least} {coverage}"


def percent(share: float | Fraction) -> str:
    """A share as a percentage with no needless digits."""
    return f"{100 * float(share):.6g}%"


@dataclass(frozen=True, repr=False)
class Guarantee(Saveable, tag="Guarantee"):
    """What a result promises. `str(guarantee)` says it in a sentence.

    Attributes
    ----------
    method : str
        Its clauses' names joined, or that of the clause which makes it approximate.
    alpha : float or None
        The level asked for.
    coverage : float or None
        The coverage promised: 1 - `alpha` for split methods, less for CV+ and jackknife+.
    n : int or None
        How many rows calibrated it.
    delta : float or None
        The share of calibration sets for which the promise may fail. None means on average.
    details : dict
        Figures of the method's own, such as the effective sample size.
    clauses : tuple of str
        The rows of the table of guarantees that it is composed of.
    subject : str
        The words of the claim that its user chose, such as the class to flag.
    """

    method: str
    alpha: float | None = None
    coverage: float | None = None
    n: int | None = None
    delta: float | None = None
    details: dict[str, float] = field(default_factory=dict)
    clauses: tuple[str, ...] = ()
    subject: str = ""

    def __post_init__(self) -> None:
        if not self.clauses:
            object.__setattr__(self, "clauses", (self.method,))
        for name in self.clauses:
            _clause(name)

    @property
    def _parts(self) -> list[Clause]:
        return [CLAUSES[name] for name in self.clauses]

    @property
    def _task(self) -> Clause:
        """The clause that says what is promised."""
        return next((part for part in self._parts if part.claim), Clause("", claim=_COVERED))

    @property
    def kind(self) -> Kind:
        """One of "finite-sample", "approximate" and "long-run"."""
        kinds = (part.kind for part in self._parts if part.kind != "finite-sample")
        return max(kinds, default="finite-sample")

    @property
    def measure(self) -> str:
        """The name of the share that is promised, such as "coverage" or "precision"."""
        return self._task.measure

    @property
    def _cells(self) -> list[str]:
        return [part.within for part in reversed(self._parts) if part.within]

    @property
    def assumption(self) -> str:
        """What must be true of the data."""
        premises = dict.fromkeys(part.premise for part in self._parts if part.premise)
        peers = " of each " + " and ".join(self._cells) if self._cells else ""
        # A bound in a premise is rounded down, so that the sentence stays true.
        bound = Context(3, ROUND_DOWN).create_decimal(f"{self.details.get('tolerated', 0):.12g}")
        units = "entities" if {"entities", "grouped-folds"} & {*self.clauses} else "rows"
        words = {"peers": peers, "units": units, "tolerated_percent": percent(float(bound))}
        text = " and ".join(premises or [EXCHANGEABLE]).format(**self.details, **words)
        is_implied = self.delta is None or "independent" in text
        return text if is_implied else text + " and drawn independently"

    def __str__(self) -> str:
        task = self._task
        claim, cells = task.claim, [cell for cell in self._cells if cell != task.names]
        scope = " within each " + " of each ".join(cells) if cells else ""
        scope += "".join(part.scope for part in self._parts)
        about = " about" * (self.kind == "approximate")
        template = claim + (scope or ", on average over rows" * (claim == _COVERED))
        text = template.format(
            **self.details,
            coverage=percent(self.coverage or 0),
            alpha=percent(self.alpha or 0),
            complement=percent(1 - (self.alpha or 0)),
            level=f"{self.alpha or 0:g}",
            subject=self.subject or task.subject,
            at_least="at least" + about,
            at_most="at most" + about,
        )
        if self.delta is not None:
            text += f", for at least {percent(1 - self.delta)} of calibration sets"
        figures = {f"calibration_{task.unit}": self.n, **self.details}
        spelled = template + "".join(part.premise for part in self._parts)
        notes = "; ".join(
            f"{name.replace('_', ' ')}: {value:{',.5g' if isinstance(value, float) else ','}}"
            for name, value in figures.items()
            if value is not None and "{" + name not in spelled
        )
        return f"{text}, provided that {self.assumption}" + (f" ({notes})." if notes else ".")

    def __repr__(self) -> str:
        return f"Guarantee({str(self)!r})"

    def to_dict(self) -> dict[str, object]:
        """The fields and the sentence, ready for JSON."""
        return self._state() | {"kind": self.kind, "assumption": self.assumption, "text": str(self)}


def compose(
    clauses: Iterable[str], level: Level | None, n: int | None, details: dict[str, float]
) -> Guarantee:
    """The guarantee that some clauses make together. A claim of coverage is for 1 - alpha."""
    method, names, is_coverage = _joined(*clauses)
    if level is None:
        return Guarantee(method, n=n, details=details, clauses=names)
    missed, out_of = level.alpha.as_integer_ratio()
    coverage = (out_of - missed) / out_of if is_coverage else None
    delta = None if level.delta is None else float(level.delta)
    return Guarantee(method, missed / out_of, coverage, n, delta, details, names)


@cache
def _joined(*clauses: str) -> tuple[str, tuple[str, ...], bool]:
    """The method that some clauses make, those that it keeps, and whether it claims coverage."""
    parts = {name: _clause(name) for name in clauses}
    replaced = {"marginal", *(part.replaces for part in parts.values())}
    names = tuple(name for name in parts if name not in replaced) or ("marginal",)
    weak = [name for name in names if CLAUSES[name].kind != "finite-sample"]
    is_coverage = all(part.measure == "coverage" for part in parts.values())
    return weak[-1] if weak else "-".join(names), names, is_coverage


def _clause(name: str) -> Clause:
    if name not in CLAUSES:
        import_until(name, CLAUSES)
    if name not in CLAUSES:
        raise ValueError(f"No guarantee is known for the method {name!r}.")
    return CLAUSES[name]
