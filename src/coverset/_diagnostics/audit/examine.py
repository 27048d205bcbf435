"""Tally coverage, test the tables, and confirm the slices that the search proposes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Array, Bools, Floats, Ints
from coverset._core.types import Label
from coverset._diagnostics.audit.columns import Binned, Column, Condition, shown
from coverset._diagnostics.audit.outcomes import Outcomes
from coverset._diagnostics.audit.records import (
    MOST_FINDINGS,
    Audit,
    Breakdown,
    Finding,
    Tally,
    kept_word,
    mean_of,
)
from coverset._diagnostics.audit.remedies import Options, remedy
from coverset._diagnostics.audit.search import propose
from coverset._diagnostics.audit.significance import Standard, exact_interval, surprise
from coverset._diagnostics.audit.slab import worst_slab

# The chances of a false finding. They add up to the 5% that an audit promises.
_OVERALL_RISK, _TABLE_RISK, _SEARCH_RISK = 0.01, 0.02, 0.02
_MOST_SEARCHED_CELLS, _SEARCHED_ROWS = 3_000_000, (10_000, 200_000)
_FEWEST_PER_STRATUM = 30
_USUAL_ROWS = 1000  # of calibration


@dataclass
class Rows:
    """The outcomes of the rows that have a truth."""

    covered: Bools
    size: Floats
    sides: tuple[Bools, Bools] | None
    costs: Floats | None = None
    standard: Standard | None = None  # which says how many rows count as one

    @classmethod
    def of(cls, outcomes: Outcomes, standard: Standard | None = None) -> "Rows":
        known, sides = outcomes.known, None
        if outcomes.bounds is not None and isinstance(outcomes.truth, np.ndarray):
            lower, upper = outcomes.bounds
            sides = (upper < outcomes.truth)[known], (lower > outcomes.truth)[known]
        costs = None if outcomes.costs is None else outcomes.costs[known]
        covered, size = outcomes.covered[known], outcomes.size[known]
        return cls(covered, size, sides, costs, standard)

    def tallies(self, codes: Ints, labels: list[Label], copies: Floats | float) -> list[Tally]:
        """The tally of the rows of each code, of which so many `copies` count as one."""

        def count(rows: Bools | slice, weights: Floats | None = None) -> Array:
            return np.bincount(codes[rows], weights, len(labels))

        n, covered, bounded = count(slice(None)), count(self.covered), np.isfinite(self.size)
        size = mean_of(count(bounded, self.size[bounded]), count(bounded))
        figures = [n, mean_of(covered, n), *_error_bar(covered, n, copies), size]
        figures[-1] = np.where((n > 0) & np.isnan(size) & bool(self.sides), np.inf, size)
        figures += map(count, (np.isinf(self.size), *(self.sides or ())))
        found = [Tally(*row) for row in zip(labels, *(v.tolist() for v in figures), strict=True)]
        if self.costs is None:
            return found
        scored = ~np.isnan(self.costs)
        means = mean_of(count(scored, self.costs[scored]), count(scored)).tolist()
        return [replace(row, msis=mean) for row, mean in zip(found, means, strict=True)]

    def tally(self, label: Label, inside: Bools | None = None) -> Tally:
        """The tally of all rows, or of those `inside`."""
        codes = (np.ones_like(self.covered) if inside is None else inside).astype(np.intp)
        copies = self.standard.copies_in(codes, 2) if self.standard else 1.0
        return self.tallies(codes, [None, label], copies)[1]


def _error_bar(covered: Array, n: Array, copies: Floats | float) -> tuple[Floats, Floats]:
    alone = np.ceil(n / copies).astype(np.intp)
    return exact_interval(np.rint(alone * covered / np.maximum(n, 1)).astype(np.intp), alone)


def counted_together(levels: dict[float, Tally], copies: float, rows: int) -> dict[float, Tally]:
    """The tallies, with the error bars of `rows` of which so many `copies` count as one.

    A tally of a sample of those rows has fewer of each entity.
    """
    bars = {
        alpha: _error_bar(t.coverage * t.n, t.n, 1 + (copies - 1) * min(t.n / rows, 1))
        for alpha, t in levels.items()
    }
    return {
        a: replace(levels[a], low=float(low), high=float(high)) for a, (low, high) in bars.items()
    }


class _Suspect(NamedTuple):
    conditions: list[Condition]
    p_value: float
    confirmation: Tally | None = None


def examine(
    outcomes: Outcomes,
    columns: list[Column],
    standard: Standard,
    seed: int,
    levels: dict[float, Tally],
    counted: Bools,
    options: Options,
) -> Audit:
    """Audit `outcomes` by `columns`, which hold only the rows that have a truth.

    The other `levels` were measured on the `counted` rows.
    """
    rows = Rows.of(outcomes, standard)
    n, rng = len(rows.covered), np.random.default_rng(seed)
    hits = int(rows.covered.sum())
    behind = _rows_behind(np.ones(n, dtype=bool), standard)
    p_value = standard.p_value(hits, n, behind) if standard.has_level else 1.0
    overall = replace(rows.tally("all rows"), fails=p_value <= _OVERALL_RISK)

    # A set's size follows its random draw. Where thresholds are local, a narrow width marks
    # calibration's own bad luck. Both are shown, but neither is evidence.
    untested = {"size", "width"} if standard.is_local else {"size"}
    untested.add("series")  # of forecasts, whose promise is on average over series
    if outcomes.guarantee and "implied-sets" in outcomes.guarantee.clauses:
        untested.add("class")  # even true probabilities leave a rare class out
    tabled = [column for column in columns if column.role != "feature"]
    tested = sum(column.role not in untested for column in tabled) + bool(outcomes.outputs)
    risk = _TABLE_RISK / max(1, tested)
    tables = []
    for one in tabled:
        own = standard
        if one.role == "horizon" and one.labels:  # a window has one row at each
            own = replace(standard, copies=outcomes.repeats)
        elif standard.entities and one.name == standard.entities.key:  # asked about each of them
            own = replace(standard, copies=1.0, entities=None)
        share = 0 if one.role in untested else risk
        tables.append(_tabulate(_for_table(one, n), rows, own, share, outcomes.class_rates))
    suspects = [suspect for _, found in tables for suspect in found]

    # The true class is no feature of a new row.
    searched = [column for column in columns if column.role not in {"class", *untested}]
    if entities := standard.entities:
        searched = [column for column in searched if column.name != entities.key]
    elif standard.copies > 1:  # an entity's other rows would confirm whatever its first ones showed
        searched = []
    most = np.clip(_MOST_SEARCHED_CELLS // max(len(searched), 1), *_SEARCHED_ROWS)
    seen = rng.choice(n, min(n // 2, most), replace=False)
    unseen = np.ones(n, dtype=bool)
    unseen[seen] = False
    if entities:  # whole entities search, and others confirm
        places = rng.permutation(entities.codes.max() + 1)[entities.codes]
        unseen = places >= np.sort(places)[len(seen)]
        seen = np.flatnonzero(~unseen)
    slices = propose(searched, ~rows.covered, seen, 1 - standard.coverage)
    suspects += _confirmed(slices, rows, unseen, standard)
    slab = worst_slab([c for c in searched if c.role == "feature"], ~rows.covered, seen, rng)

    general = [_Suspect([], p_value)] if overall.fails else []
    breakdowns = [table for table, _ in tables]
    findings = [
        _finding(suspect, rows, outcomes, options)
        for suspect in [*general, *_distinct(suspects, rows, standard)]
    ]
    if outcomes.outputs:
        table, failing = _by_output(outcomes, standard, risk, options)
        breakdowns.insert(0, table)
        findings[len(general) : len(general)] = failing
    copies = float(standard.copies_in(np.zeros(n, np.intp), 1)[0])
    return Audit(
        kind=outcomes.kind,
        promised=standard.coverage,
        expected=standard.expected_range(n, behind),
        overall=overall,
        findings=findings[: len(general) + MOST_FINDINGS],
        breakdowns=breakdowns,
        size_stratified=_worst_stratum(breakdowns),
        worst_slab=None if slab is None else rows.tally("worst slab", slab & unseen),
        searched=[column.name for column in searched],
        n_calibration=standard.rows,
        n_missing=outcomes.missing,
        guarantee=outcomes.guarantee,
        levels=counted_together(levels, copies, n),
        _copies=copies,
        _counted=counted,
        _lacks_entities=standard.lacks_entities,
        is_assumed=not standard.has_level,
        is_doubtful=standard.has_level
        and not standard.has_rows
        and standard.p_value(hits, n, _USUAL_ROWS) <= _OVERALL_RISK < p_value,
        notes=outcomes.notes,
    )


def _for_table(column: Column, n: int) -> Binned:
    """A table has as many ranges as its rows can fill."""
    if column.role == "size":
        small = np.array([0.0, 1, 2, 3, 4, 5, 10, 20, 50, 100, 200, 500])
        edges = small[small < column.values.max()]
        return Binned(column, edges, np.searchsorted(edges, column.values), len(edges) + 2, True)
    most = 24 if column.role == "time" else 8
    return column.binned(min(max(n // 100, 3), most))


def _tabulate(
    binned: Binned, rows: Rows, standard: Standard, risk: float, class_rates: dict[Label, float]
) -> tuple[Breakdown, list[_Suspect]]:
    """Coverage in each bin, and the worst of the bins that fail at this `risk`, if any."""
    column = binned.column
    is_ordered = column.labels is None or column.role == "horizon"
    conditions = [binned.condition(code, code + 1) for code in range(binned.bins)]
    copies = standard.copies_in(binned.codes, binned.bins)
    tallies = rows.tallies(binned.codes, [condition.label() for condition in conditions], copies)
    n = np.bincount(binned.codes, minlength=binned.bins)
    covered = np.bincount(binned.codes[rows.covered], minlength=binned.bins)
    failing: list[int] = []
    if risk:
        each = risk / np.count_nonzero(n)
        behind = standard.rows_behind(binned.codes, binned.bins)
        p_values = standard.p_values(covered, n, behind, (covered.sum(), n.sum()), each, copies)
        for code, label in enumerate(column.labels or () if column.role == "class" else ()):
            if label in class_rates:  # a promise of its own, whatever the other rows do
                own = replace(standard, coverage=1 - class_rates[label])
                p_values[code] = own.p_value(int(covered[code]), int(n[code]), behind[code])
        order = np.argsort(-surprise(n - covered, n, 1 - standard.coverage), kind="stable")
        failing = order[p_values[order] <= each].tolist()
    for code in failing:
        tallies[code] = replace(tallies[code], fails=True)
    if column.role == "time":
        for code in np.flatnonzero(n[:-1]).tolist():
            moments = column.values[binned.codes == code]
            ends = column.spell(moments.min()), column.spell(moments.max())
            tallies[code] = replace(
                tallies[code], label=" to ".join(dict.fromkeys(ends)), ends=ends
            )
    kept = [row for row in tallies if row.n or not (is_ordered or row.label is None)]
    suspects = [_Suspect([conditions[code]], p_values[code]) for code in failing[:MOST_FINDINGS]]
    return Breakdown(column.name, column.role, kept, is_ordered), suspects


def _by_output(
    outcomes: Outcomes, standard: Standard, risk: float, options: Options
) -> tuple[Breakdown, list[Finding]]:
    """Outputs with a promise each, which their mean could hide, and those that break it."""
    tallies, findings = [], []
    for name, output in outcomes.outputs.items():
        rows = Rows.of(own := replace(output, known=outcomes.known), standard)
        n = len(rows.covered)
        behind = _rows_behind(np.ones(n, dtype=bool), standard)
        p_value = standard.p_value(int(rows.covered.sum()), n, behind)
        fails = p_value <= risk / len(outcomes.outputs)
        tallies.append(replace(rows.tally(name), fails=fails))
        if fails:
            found = _finding(_Suspect([], p_value), rows, own, options)
            findings.append(replace(found, where=f"output = {shown(name)}", columns=["output"]))
    findings.sort(key=lambda found: found.coverage)
    return Breakdown("output", "output", tallies, False), findings


def _inside(conditions: list[Condition], n: int) -> Bools:
    return reduce(np.logical_and, map(Condition.holds, conditions), np.ones(n, dtype=bool))


def _rows_behind(inside: Bools, standard: Standard) -> float:
    return float(standard.rows_behind(inside.astype(np.intp), 2)[1])


def _p_value(inside: Bools, among: Bools, behind: float, rows: Rows, standard: Standard) -> float:
    counts = (inside & among & rows.covered, inside & among, among & rows.covered, among)
    covered, n, all_covered, all_n = (int(np.count_nonzero(one)) for one in counts)
    own = np.array([covered]), np.array([n]), np.array([behind])
    copies = standard.copies_in((inside & among).astype(np.intp), 2)[1:]
    return float(standard.p_values(*own, (all_covered, all_n), _SEARCH_RISK, copies)[0])


def _confirmed(
    slices: list[list[Condition]], rows: Rows, unseen: Bools, standard: Standard
) -> Iterator[_Suspect]:
    """The slices that also fail on the rows that the search never saw."""
    for conditions in slices:
        inside = _inside(conditions, len(unseen))
        behind = _rows_behind(inside, standard)
        p_value = _p_value(inside, unseen, behind, rows, standard)
        if p_value <= _SEARCH_RISK / len(slices) / standard.rivals(behind):
            tally = replace(rows.tally("held-out rows", inside & unseen), fails=True)
            yield _Suspect(conditions, p_value, tally)


def _distinct(suspects: list[_Suspect], rows: Rows, standard: Standard) -> list[_Suspect]:
    """The suspects, worst first, without those whose misses a worse one accounts for."""
    n = len(rows.covered)
    masks = [_inside(suspect.conditions, n) for suspect in suspects]
    missed = np.array([np.count_nonzero(mask & ~rows.covered) for mask in masks])
    sizes = np.array([np.count_nonzero(mask) for mask in masks])
    rate = np.clip(1 - rows.covered.mean(), 1 - standard.coverage, 1 - 1 / (n + 1))
    kept, left = [], np.ones(n, dtype=bool)
    for place in np.argsort(-surprise(missed, sizes, rate), kind="stable"):
        suspect, inside = suspects[place], masks[place]
        # A failing group or class is a finding of its own, whatever else explains it.
        is_asked = not suspect.confirmation and suspect.conditions[0].column.labels is not None
        is_new = not (inside & ~left).any() or (
            _p_value(inside, left, _rows_behind(inside, standard), rows, standard) <= 0.001
        )
        if is_asked or is_new:
            kept.append(suspect)
            left &= ~inside
    return kept[:MOST_FINDINGS]


def _finding(suspect: _Suspect, rows: Rows, outcomes: Outcomes, options: Options) -> Finding:
    conditions = suspect.conditions
    inside = _inside(conditions, len(rows.covered))
    entities = rows.standard and rows.standard.entities
    if entities and [one.column.name for one in conditions] == [entities.key]:
        rows = replace(rows, standard=None)  # one entity's rows count in full, as in its table
    tally, mask = rows.tally(None, inside), np.zeros_like(outcomes.known)
    mask[outcomes.known] = inside
    return Finding(
        where=" and ".join(map(str, conditions)) or "all rows",
        columns=[condition.column.name for condition in conditions],
        n=tally.n,
        coverage=tally.coverage,
        low=tally.low,
        high=tally.high,
        p_value=float(suspect.p_value),
        confirmation=suspect.confirmation,
        remedy=remedy(conditions, tally, outcomes.guarantee, options),
        mask=mask,
        word=kept_word(outcomes.guarantee),
    )


def _worst_stratum(breakdowns: list[Breakdown]) -> Tally | None:
    """Size-stratified coverage (Angelopoulos et al. 2021). Empty sets are reported apart."""
    strata = [row for one in breakdowns if one.role in ("size", "width") for row in one.rows]
    filled = [row for row in strata if row.n >= _FEWEST_PER_STRATUM and row.size > 0]
    return min(filled, key=lambda row: row.coverage, default=None)
