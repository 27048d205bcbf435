"""Adjust for the entities themselves, where the treatment varies within them."""

import numpy as np
from scipy.special import fdtrc

from coverset._core.arrays import Bools, Floats, Ints, distinct
from coverset._core.errors import InputError, warn
from coverset._diagnostics.audit.columns import shown
from coverset._diagnostics.effects.overlap import (
    Overlap,
    check_unexplained,
    no_overlap,
    share_between,
)
from coverset._diagnostics.effects.table import Comparison, Table
from coverset._models.effects.panels import additive_terms, product_terms, varies_within
from coverset._tables.structure.entities import may_be_key
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.survey import Column, Survey
from coverset._tables.treatment import Treatment
from coverset._tasks.effects.average import Moments
from coverset._tasks.effects.within import (
    FEWEST_VARYING,
    FixedEffects,
    centred,
    comparable,
    imputed_within,
    slope_within,
)

_BY_CHANCE = 0.01  # how often entities that are alike are taken to differ


def with_panel_key(survey: Survey, table: Table, notes: list[str]) -> Table:
    """The table with the entities of a key among its features, if they could confound the effect.

    Either target will do, as a difference in the treatment that is too weak to see can bias it.
    """
    t = table.treatment.values

    def differs(values: Floats, codes: Ints) -> bool:
        count, share = len(distinct(codes)), share_between(values, codes)
        ratio = share / max(1 - share, 1e-12) * (len(t) - count) / (count - 1)
        return bool(fdtrc(count - 1, len(t) - count, ratio) < _BY_CHANCE)

    def matters(codes: Ints) -> bool:
        is_varied = len(varies_within(t, codes)) >= FEWEST_VARYING
        return is_varied and (differs(t, codes) or differs(table.y, codes))

    # The search is slow, and most tables have no column for which it could matter.
    if not any(may_be_key(one) and matters(one.codes) for one in table.columns):
        return table
    found = find_structure(survey, table.y, "auto", "auto")
    if found.entities is None or not matters(found.entities):
        return table
    name = shown(found.structure.entity)
    notes.append(f"{name!r} is taken to name entities. If it does not, set `entities` to none.")
    return table._replace(entities=found.entities)


def copies_among(survey: Survey, table: Table) -> Ints | None:
    """A code that a row shares with its copies. Those have its treatment too."""
    if (alike := find_structure(survey, table.y, "auto", "auto").copies) is None:
        return None
    doses = np.unique(table.treatment.values, return_inverse=True)[1]
    cells, codes = np.unique(alike * len(alike) + doses, return_inverse=True)
    return codes if len(cells) < len(codes) else None


def with_copies(copies: Ints, table: Table, notes: list[str]) -> Table:
    """The table with each set of copies as an entity, as they tell no more than one row does."""
    count = len(copies) - len(distinct(copies))
    notes.append(f"{count:,} rows are copies. Each set counts as one entity.")
    return table._replace(entities=copies)


def is_panel(table: Table, notes: list[str]) -> bool:
    """Whether the treatment varies within enough entities to compare each with itself."""
    if table.entities is None:
        return False
    count = len(varies_within(table.treatment.values, table.entities))
    if count < FEWEST_VARYING:
        how = f"varies within only {count} of the" if count else "is constant within the"
        notes.append(
            f"The treatment {how} entities, so they are compared with each other, and the "
            "features must hold all that sets them apart."
        )
        if count:
            warn(notes[-1])
    return count >= FEWEST_VARYING


def compare_within(
    table: Table,
    fitted: dict[str, Floats],
    is_linear: bool,
    on_treated: bool,
    trim: float | None,
    notes: list[str],
) -> Comparison:
    """Rows against others of their entity. The `fitted` nuisances are more terms to adjust by."""
    assert table.entities is not None
    y, t, entities = table.y, table.treatment.values, table.entities
    if not len(varies_within(y, entities)):
        raise InputError("y", "is the same in all the rows of an entity. Give one row for each.")
    notes.append(
        f"The treatment varies within {len(varies_within(t, entities)):,} of the "
        f"{len(distinct(entities)):,} entities. Each is compared with itself, which adjusts for "
        "all that is constant in it, and errors are clustered by entity. That assumes that "
        "entities would otherwise move alike, and that past outcomes did not steer the treatment."
    )
    if table.treatment.arms and (clock := _staggered_by(table.columns, t, entities)):
        on_treated = not is_linear
        notes.append(
            f"Once treated, an entity stays so as {shown(clock.name)!r} rises, "
            + (
                "so this is the effect on the treated rows."
                if on_treated
                else "so this model misleads if the effect changes. The interactive one does not."
            )
        )
    overlap = Overlap(0.0, 1.0, np.ones(len(t), dtype=bool))
    if trim is not None:
        overlap = Overlap.of(t, fitted["treatment"], trim, on_treated)
    is_wanted = (t == 1) | (not on_treated)

    def among(rows: Ints) -> list[Moments]:
        own, doses = entities[rows], t[rows]
        if len(varies_within(doses, own)) < FEWEST_VARYING:
            return []
        terms = additive_terms(table.columns, rows, own)
        if is_linear:  # a slope takes up all the confounding that noisy predictions leave
            errors = FixedEffects.of(terms, own).errors(np.column_stack([doses, y[rows]]))
            terms = np.hstack([terms, product_terms(table.columns, rows, own, errors)])
        designs = (np.hstack([terms, more]) for more in _learnt(table, fitted, rows, terms, own))
        if is_linear:
            return [slope_within(y[rows], doses, design, own) for design in designs]
        asked = (is_wanted & overlap.kept)[rows] & comparable(doses, terms, own)
        if len(distinct(own[asked])) < FEWEST_VARYING:
            return []
        return [imputed_within(y[rows], doses, design, own, asked) for design in designs]

    if not (moments := among(rows := np.arange(len(t)))):
        problem = f"under {FEWEST_VARYING} entities have rows with likes in the other arm"
        raise no_overlap(problem, table.treatment, table.columns)
    weights = np.mean([one.representer for one in moments], axis=0)
    if is_linear:
        left = np.mean([one.weight for one in moments])
        within = Treatment(centred(t, entities))
        check_unexplained(float(left / within.values.var()), within, table.columns, notes)
    else:
        overlap = overlap._replace(kept=(moments[0].weight > 0) | ~is_wanted)
        _tell_of_left_out(overlap.kept, notes)
    weights *= 2 * t - 1 if table.treatment.arms else 1
    whom = "likes in the other arm of their entity"
    return Comparison(rows, moments, among, weights, overlap, on_treated, whom)


def _learnt(
    table: Table, fitted: dict[str, Floats], rows: Ints, terms: Floats, entities: Ints
) -> list[Floats]:
    """For each split, the predictions that tell more of their target than the `terms` do.

    One that saw other rows of the entity leans against its own row, and would hide the effect.
    """
    fit = FixedEffects.of(terms, entities)
    of_dose, of_outcome = (fit.errors(one[rows]) for one in (table.treatment.values, table.y))
    targets = np.array([of_dose if name == "treatment" else of_outcome for name in fitted]).T
    splits = np.stack([one[rows].T for one in fitted.values()], axis=2)
    return [one[:, np.sum(fit.errors(one) * targets, axis=0) > 0] for one in splits]


def _staggered_by(columns: list[Column], t: Floats, entities: Ints) -> Column | None:
    """A column along which each entity's control rows all come before its treated ones."""
    for column in (one for one in columns if one.reading):
        last, first = np.full((2, entities.max() + 1), [[-1], [len(t)]])
        np.maximum.at(last, entities[t == 0], column.codes[t == 0])
        np.minimum.at(first, entities[t == 1], column.codes[t == 1])
        if (last < first).all():
            return column
    return None


def _tell_of_left_out(kept: Bools, notes: list[str]) -> None:
    if lost := np.count_nonzero(~kept):
        notes.append(
            f"The answer is not about {lost:,} of the {len(kept):,} rows, as their entity never "
            "had the other arm, or next to no row with their features did."
        )
        warn(notes[-1])
