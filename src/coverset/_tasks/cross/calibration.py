"""What the cross calibrations for intervals and for sets share: the folds and their promise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverset._core.arrays import Array, Floats, blocks, first_true
from coverset._core.errors import InputError, listed
from coverset._core.labels import places_in, require_labelled
from coverset._core.ranks import Level, read_level
from coverset._core.types import Alpha, Label
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee, compose
from coverset._results.result import Index
from coverset._rules.folded import EntitiesOutOfFold, OutOfFold, miss_bound
from coverset._rules.mondrian import Mondrian, PerClass
from coverset._rules.rule import (
    Extras,
    Rows,
    Rule,
    one_row_of_each,
)
from coverset._tables.keys import Keys
from coverset._tables.rows import column_names, row_count, shared_index
from coverset._tasks.calibration import RuleCalibration

BLOCK_CELLS = 2**20
"""How many predictions, over all folds, are held at once."""


def read_folds(folds: object) -> Keys:
    """The sorted labels of the folds, and each row's place among them."""
    labels, codes = require_labelled("folds", folds)
    if len(labels) < 2:
        raise InputError(
            "folds",
            "must name the fold that held out each row, and at least two folds. For one model "
            "and rows that it never saw, use `calibrate_intervals` or `calibrate_sets`.",
        )
    ordered = sorted(labels, key=lambda label: (isinstance(label, str), label))
    return Keys(ordered, places_in(ordered, labels)[codes])


def fold_rule(scores: Floats, folds: Keys, extras: Extras, classes: Keys | None = None) -> Rule:
    """The out-of-fold scores of all rows, or of each group and class apart."""
    rule: Rule = OutOfFold(scores, folds.codes)
    if (entities := extras.entities) is not None:
        fold_of_entity = folds.codes[np.unique(entities, return_index=True)[1]]
        if (is_astray := folds.codes != fold_of_entity[entities]).any():
            problem = "differs from the fold of its entity's first row. Keep each entity in one."
            raise InputError("folds", problem, first_true(is_astray))
        rule = EntitiesOutOfFold(scores, folds.codes, entities)
    rule = rule if extras.groups is None else Mondrian(rule, *extras.groups)
    return rule if classes is None else PerClass(rule, *classes)


def row_blocks(rows: int, width: int) -> list[slice]:
    """Runs of new rows that are short enough to hold `width` numbers for each."""
    return blocks(rows, max(1, BLOCK_CELLS // width))


def fold_cells(rule: Rule, extras: Extras) -> Iterator[tuple[OutOfFold, Rows, slice]]:
    """`rule.cells`, each of which holds out-of-fold scores."""
    for cell, rows, classes in rule.cells(extras):
        if not isinstance(cell, OutOfFold):
            raise ValueError("A cross calibration needs out-of-fold scores.")
        yield cell, rows, classes


@dataclass(eq=False, repr=False, kw_only=True)
class CrossCalibration(RuleCalibration):
    """Out-of-fold scores. Its `caveats` say how the folds were drawn, where that matters.

    Attributes
    ----------
    folds : list
        The label of each fold, in the order in which `predict` takes their predictions.
    minmax : bool
        Whether the answer spans every fold's own answer at the pooled threshold.
    """

    folds: list[Label]
    minmax: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        held = np.concatenate([cell.folds for cell in self._cells])
        if not np.array_equal(np.flatnonzero(np.bincount(held)), np.arange(len(self.folds))):
            raise ValueError("Each row needs one of the folds, and each fold a row.")

    @cached_property
    def _cells(self) -> list[OutOfFold]:
        rule = self.rules[0]
        return [cell for cell, *_ in fold_cells(rule, one_row_of_each(rule.group_labels()))]

    def _clause(self) -> str:
        """The clause of plain folds without `minmax`."""
        raise NotImplementedError

    def _level(self, alpha: float, delta: float | None) -> Level:
        require_compatible(*given(delta=delta), "folds")
        return read_level(alpha)

    def _guarantee(self, level: Level | None) -> Guarantee:
        assert level is not None
        rule, tails, miss = self.rules[0], len(self.rules), 2 * level.alpha
        share, is_symmetric = level.per_tail(tails), len(self._cells) == 1 or self._is_jackknife
        # The tournament of Barber et al. is known for single rows, and for single entities.
        is_symmetric &= "entities" not in self.options or self._is_jackknife
        if set(self.caveats) <= {"stratified-folds", "given-folds"} or "entities" in self.options:
            # A cell of too few rows never misses.
            sizes = [cell.units for cell in self._cells if cell.rank(share) <= cell.sizes.sum()]
            bounds = [miss_bound(share.alpha, one, self.minmax, is_symmetric) for one in sizes]
            miss = tails * max(bounds, default=share.alpha)
        scheme = self.caveats or ("minmax" if self.minmax else self._clause(),)
        details: dict[str, float] = {} if self._is_jackknife else {"folds": len(self.folds)}
        details |= {**rule.details(), "nominal_coverage": float(1 - level.alpha)}
        own = [one for one in rule.clauses() if one != "entities" or "grouped-folds" not in scheme]
        guarantee = compose((*own, *scheme), level, rule.n, details)
        return replace(guarantee, coverage=max(float(1 - miss), 0.0))

    @property
    def _is_jackknife(self) -> bool:
        return len(self.folds) == self.rules[0].details().get("entities", self.n)

    def _levels(self, alpha: Alpha, delta: float | None, extras: Extras) -> dict[Level, Guarantee]:
        """Each level that `alpha` asks for, with its promise. It warns of any that is too high."""
        found: dict[Level, Guarantee] = {}
        self._at_levels(alpha, delta, extras, lambda _, g: found.update({read_level(g.alpha): g}))
        return found

    def _shortfall(self, rule: Rule, level: Level, extras: Extras) -> str:
        if "out-of-bag" in self.caveats and all(level.rank(c.n) <= c.n for c in self._cells):
            return "too many rows are in every member's sample. Raise `n_estimators`."
        return super()._shortfall(rule, level, extras)

    def _known_labels(self, name: str) -> list[Label] | None:
        return self.folds if name == "folds" else super()._known_labels(name)

    def _by_fold(
        self, inputs: Mapping[str, object], **others: object
    ) -> tuple[list[dict[str, object]], Index]:
        """The `inputs` of each fold, and the index that they share with the `others`."""
        given = {name: self._entries(name, v) for name, v in inputs.items() if v is not None}
        named = {
            f"{name}[{label!r}]": entry
            for name, entries in given.items()
            for label, entry in zip(self.folds, entries, strict=True)
        }
        each = [{name: given[name][fold] for name in given} for fold in range(len(self.folds))]
        return each, shared_index(**named, **others)

    def _entries(self, name: str, values: Array) -> list[object]:
        """The entry of each fold: by label in a mapping or a frame, else by position."""
        count = len(self.folds)
        keys = list(values) if isinstance(values, Mapping) else column_names(values)
        if keys is None:
            if row_count(values) != count or np.ndim(values[0]) == 0:
                raise InputError(
                    name,
                    f"must hold one entry for each of the {count:,} folds, with that fold's "
                    "predictions for every new row: [model.predict(X) for model in models].",
                )
            return [values[fold] for fold in range(count)]
        for spelling in (self.folds, [str(label) for label in self.folds]):
            places = places_in(keys, spelling)
            if len(keys) == count and (places >= 0).all():
                return [values[keys[place]] for place in places]
        raise InputError(
            name, f"has the keys {listed(keys)}, but the folds are {listed(self.folds)}."
        )
