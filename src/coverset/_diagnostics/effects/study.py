"""The steps behind `average_effect`: check the table, cross-fit, trim, solve and diagnose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Floats, Ints, distinct, to_numpy
from coverset._core.checks import as_floats, as_matrix, read_count, require, require_choice
from coverset._core.errors import InputError, listed, warn
from coverset._core.frames import is_sparse
from coverset._core.holdout import Holdout
from coverset._core.ranks import Level
from coverset._core.types import ArrayLike
from coverset._diagnostics.audit.columns import shown
from coverset._diagnostics.effects.balance import (
    Balance,
    measure_balance,
    read_features,
    refuse_giveaways,
    safe_unit,
)
from coverset._diagnostics.effects.groups import are_among, by_group, degrees_of_freedom
from coverset._diagnostics.effects.overlap import Overlap, most_telling, unexplained_share
from coverset._diagnostics.effects.records import Effect
from coverset._guarantees.guarantee import compose
from coverset._models.effects.nuisances import NuisanceLearner
from coverset._models.effort import Effort
from coverset._models.means import require_learner
from coverset._models.protocols import Trainable
from coverset._rules.rule import read_entities
from coverset._schemes.effects.crossfit import cross_fit
from coverset._schemes.settings import Workers
from coverset._tables.columns import declared_categories
from coverset._tables.keys import Keys, read_keys
from coverset._tables.records import read_records
from coverset._tables.rows import shared_index
from coverset._tables.structure.found import find_structure, is_auto
from coverset._tables.structure.survey import Column, Survey
from coverset._tables.treatment import (
    FEWEST_ENTITIES,
    FEWEST_ROWS,
    Treatment,
    read_propensity,
    read_treatment,
    require_enough_of_each,
    require_plausible,
    with_column,
)
from coverset._tasks.effects import average
from coverset._tasks.effects.average import Moments, SplitEffect, critical_value
from coverset._tasks.effects.clauses import propensity_clause

_MOST_GROUPS, _MOST_CELLS = 1_000, 10**9
_UNBALANCED = 0.1
_THIN_OVERLAP = 0.05
_MUCH_ADJUSTED = 3  # standard errors


@dataclass(frozen=True, kw_only=True)
class Study:
    """The settings of `coverset.average_effect`, which documents them."""

    level: Level
    model: str
    on: str
    treated: object
    outcome_model: Trainable | None
    treatment_model: Trainable | None
    trim: float | None
    folds: int
    repeats: int
    effort: Effort
    seed: int
    workers: Workers

    def __post_init__(self) -> None:
        require_choice("model", self.model, ("auto", "interactive", "partially-linear"))
        require_choice("on", self.on, ("all", "treated"))
        if read_count("folds", self.folds) < 2:
            raise InputError("folds", "must be 2 or more, so that other rows can train the models.")
        if self.trim is not None and not (isinstance(self.trim, Real) and 0 <= self.trim < 0.5):
            raise InputError("trim", f"must be 0 or more and below 0.5, not {self.trim!r}.")

    def run(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        treatment: ArrayLike,
        groups: ArrayLike | None,
        entities: ArrayLike | str | None,
        propensity: ArrayLike | None,
        predictions: Mapping[str, ArrayLike],
    ) -> Effect:
        """The effect, with all that was checked on the way."""
        if isinstance(X, dict) and (columns := read_records(X)):
            import pandas as pd

            X = pd.DataFrame(columns)
        is_searched = isinstance(entities, str) and is_auto(entities)
        rows = {"y": y, "treatment": treatment, "groups": groups}
        rows |= {"entities": None if is_searched else entities}
        rows |= {"propensity": None if isinstance(propensity, Real) else propensity}
        for name in (name for name, values in rows.items() if isinstance(values, str)):
            problem = f"must hold the values, not a column's name. Pass frame[{rows[name]!r}]."
            raise InputError(name, problem)
        shared_index(X=X, **rows)
        is_dose = {"auto": None, "interactive": False, "partially-linear": True}[self.model]
        outcomes, doses = (
            as_floats("y", y),
            read_treatment(treatment, self.treated, is_dose=is_dose),
        )
        _refuse_too_large(X)
        units = safe_unit(outcomes), safe_unit(doses.values)
        table = _Table(
            outcomes / units[0],
            doses._replace(values=doses.values / units[1]),
            units,
            None if rows["entities"] is None else read_entities("entities", entities),
            None if groups is None else _read_groups(groups),
            read_features(survey := Survey.of(X)),
        )
        if not np.ptp(table.y):
            raise InputError("y", "is the same in every row, so nothing has an effect on it.")
        require_enough_of_each(table.treatment, table.entities)
        columns_given = len(table.columns)
        if propensity is None:  # known chances leave nothing to confound
            X, table = self._with_groups(X, table, bool(predictions))
        refuse_giveaways(table.columns, table.y, table.treatment, table.entities)
        is_linear = self._is_linear(table.treatment, propensity)
        fitted = self._predictions(X, table, is_linear, propensity, predictions)
        searched = survey if is_searched else None
        effect = self._solved(table, fitted, is_linear, propensity is not None, searched)
        if len(table.columns) > columns_given:
            effect.notes.append(
                "The groups are adjusted for too, so the treatment must not have changed them."
            )
        much = _MUCH_ADJUSTED * effect.standard_error
        if propensity is None and 0 < much < (moved := abs(effect.estimate - effect.unadjusted)):
            effect.notes.append(
                f"Adjusting moved the estimate by {moved / effect.standard_error:,.0f} standard "
                "errors. The interval does not allow for any of that confounding which the models "
                "missed, so it may cover less often than it says."
            )
        return effect

    def _with_groups(
        self, X: ArrayLike | None, table: "_Table", has_predictions: bool
    ) -> tuple[ArrayLike | None, "_Table"]:
        """The features and the table, with the groups among them: they may be a common cause."""
        if (groups := table.groups) is None or are_among(groups, table.columns):
            return X, table
        if has_predictions or self.outcome_model is not None or self.treatment_model is not None:
            if X is not None and not table.columns:  # only those models can read such features
                return X, table
            raise InputError(
                "groups",
                "is not among the columns of `X`, so your models do not adjust for it, which may "
                "bias every effect. Add it to `X` and to the models' features.",
            )
        names = np.array([f"group{code}" for code in range(len(groups.labels))], object)
        labels = np.array([shown(label) for label in groups.labels], object)
        column = Column(len(table.columns), "groups", labels[groups.codes])
        cells = names[groups.codes]
        X = cells[:, None] if X is None else with_column(X, cells, "groups")
        return X, table._replace(columns=[*table.columns, column])

    def _is_linear(self, treatment: Treatment, propensity: object) -> bool:
        is_linear = self.model == "partially-linear" or treatment.arms is None
        if is_linear and (self.on == "treated" or self.trim is not None):
            name = "on" if self.on == "treated" else "trim"
            raise InputError(name, "needs two arms and the interactive model.")
        if treatment.arms is None and propensity is not None:
            raise InputError("propensity", "is a chance of one of two arms, but this is a dose.")
        return is_linear

    def _predictions(
        self,
        X: ArrayLike | None,
        table: "_Table",
        is_linear: bool,
        propensity: ArrayLike | None,
        predictions: Mapping[str, ArrayLike],
    ) -> dict[str, Floats]:
        """Each nuisance, as given or else cross-fitted, with a column for each split."""
        y, t = table.y, table.treatment.values
        require_learner("outcome_model", self.outcome_model, X, y)
        require_learner("treatment_model", self.treatment_model, X, t)
        outcomes = ["outcome"] if is_linear else ["control", "treated"]
        learners = dict.fromkeys(outcomes, self.outcome_model) | {"treatment": self.treatment_model}
        given, is_known = (
            _read_predictions(predictions, list(learners), table),
            propensity is not None,
        )
        if is_known:
            if self.treatment_model is not None:
                raise InputError("propensity", "is known, so leave out the model of the treatment.")
            given["treatment"] = read_propensity(propensity, len(t))[:, None]
            require_plausible(given["treatment"][:, 0], t, table.entities)
        repeats = max((one.shape[1] for one in given.values()), default=1)
        if repeats == 1 and len(given) < len(learners):
            repeats = read_count("repeats", self.repeats)
        seeds = np.random.default_rng(self.seed).integers(2**31, size=repeats).tolist()
        splits = [Holdout(len(y), seed, table.entities) for seed in seeds]
        builtin = NuisanceLearner(self.effort, is_linear, is_randomized=is_known)
        return cross_fit(X, y, t, learners, given, builtin, splits, int(self.folds), self.workers)

    def _solved(
        self,
        table: "_Table",
        fitted: dict[str, Floats],
        is_linear: bool,
        is_known: bool,
        searched: Survey | None,
    ) -> Effect:
        on_treated, alpha, notes = self.on == "treated", float(self.level.alpha), list[str]()
        overlap = self._overlap(table, fitted["treatment"], is_linear, is_known, notes)
        rows = np.flatnonzero(overlap.kept)
        y, t, moments = table.y[rows], table.treatment.values[rows], []
        for k in range(fitted["treatment"].shape[1]):
            own = [column[rows, k] for column in fitted.values()]
            moments.append(
                average.partially_linear(y, t, own[0], own[1])
                if is_linear
                else average.interactive(y, t, own[0], own[1], own[2], on_treated)
            )
        entities = None if table.entities is None else table.entities[rows]
        if searched and (key := _clustering_key(searched, table, rows, moments)):
            name, entities = key
            notes.append(
                f"Rows that share a value of {name!r} err together, so the standard error "
                "counts each value once. Give it as `entities` to hold whole ones out too."
            )
        unit = table.units[0] / table.units[1]
        splits = [SplitEffect.of(one, entities, unit) for one in moments]
        arms = t if table.treatment.arms else np.zeros(len(t))
        # The fewer entities an arm has, the less sure the standard error is of itself.
        freedom = math.inf if entities is None else degrees_of_freedom(arms, entities)
        groups = {}
        if table.groups is not None:
            keys, kept = (
                Keys(table.groups.labels, table.groups.codes[rows]),
                table.treatment._replace(values=t),
            )
            groups = by_group(keys, y, kept, moments, entities, alpha, unit, notes)
        expected = fitted["treatment"].mean(axis=1)
        balance = _balance(table, rows, expected[rows], is_linear, on_treated, entities, notes)
        subject = "the average effect" + " on the treated" * on_treated
        subject += f" among rows with {overlap}" * (len(rows) < len(table.y))
        clauses = [propensity_clause(is_known), *["partially-linear"] * is_linear, "average-effect"]
        details: dict[str, float] = {"rows": len(rows)}
        details |= {} if entities is None else {"entities": len(distinct(entities))}
        return Effect(
            guarantee=replace(compose(clauses, self.level, None, details), subject=subject),
            model="partially-linear" if is_linear else "interactive",
            on=self.on,
            arms=table.treatment.arms,
            unadjusted=_slope(table.treatment.values, table.y) * unit,
            groups=groups,
            balance=balance,
            notes=notes,
            kept=overlap.kept,
            predictions={name: one * table.unit_of(name) for name, one in fitted.items()},
            _treatment=table.treatment.values * table.units[1],
            _limits=(overlap.low, overlap.high),
            _splits=splits,
            _errors=critical_value(alpha, freedom),
        )

    def _overlap(
        self, table: "_Table", expected: Floats, is_linear: bool, is_known: bool, notes: list[str]
    ) -> Overlap:
        """The rows that count. The partially linear model discounts the others by itself."""
        treatment, on_treated = table.treatment, self.on == "treated"
        every_row = Overlap(0.0, 1.0, np.ones(len(table.y), dtype=bool))
        left = unexplained_share(treatment, expected, table.columns) if is_linear else 1.0
        if left < _THIN_OVERLAP:
            notes.append(
                f"The features explain {1 - left:.1%} of the treatment's variance. If they "
                "explain all of it, the rest is the model's error, and the answer is void."
            )
            warn(notes[-1])
        if treatment.arms is None or (is_known and self.trim is None):
            return every_row
        overlap = Overlap.of(treatment.values, expected, self.trim, on_treated)
        if is_linear and overlap.kept.mean() > 0.1:
            notes.append(
                "Where the effect differs between rows, the partially linear model gives an "
                "average that favours those whose treatment was least predictable."
            )
            return every_row
        causes = treatment, table.columns
        overlap.require_most(
            treatment.values, expected, *causes, on_treated=on_treated, fewest=FEWEST_ROWS
        )
        if lost := np.count_nonzero(~overlap.kept):
            notes.append(
                f"{lost:,} of {len(table.y):,} rows are left out, as their treatment was nearly "
                f"certain.{most_telling(treatment, table.columns)} The answer is about the other "
                f"rows: those with {overlap}."
            )
            warn(notes[-1])
        return overlap


class _Table(NamedTuple):
    """The outcome and the treatment are in `units` in which their squares cannot overflow."""

    y: Floats
    treatment: Treatment
    units: tuple[float, float]
    entities: Ints | None
    groups: Keys | None
    columns: list[Column]

    def unit_of(self, nuisance: str) -> float:
        return self.units[nuisance == "treatment"]


def _refuse_too_large(X: ArrayLike | None) -> None:
    if not is_sparse(X) and (cells := math.prod(getattr(X, "shape", ()))) > _MOST_CELLS:
        problem = f"has {cells:,} cells, and the limit is {_MOST_CELLS:,}."
        raise InputError("X", f"{problem} Give a random sample of the rows, or fewer columns.")


def _slope(t: Floats, y: Floats) -> float:
    centred = t - t.mean()
    return float(centred @ (y - y.mean()) / (centred @ centred))


def _read_groups(groups: ArrayLike) -> Keys:
    if len((keys := read_keys("groups", groups)).labels) > _MOST_GROUPS:
        problem = f"has {len(keys.labels):,} values, and the limit is {_MOST_GROUPS:,}. Bin them."
        raise InputError("groups", problem)
    declared = {label: place for place, label in enumerate(declared_categories(groups) or ())}
    ranks = [declared.get(label, label) for label in keys.labels]
    try:
        order = sorted(range(len(ranks)), key=lambda k: (ranks[k] is None, ranks[k]))
    except TypeError:  # labels of several types
        return keys
    return Keys([keys.labels[k] for k in order], np.argsort(order)[keys.codes])


def _read_predictions(given: object, names: list[str], table: _Table) -> dict[str, Floats]:
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        raise InputError("predictions", f"must be a mapping with any of the keys {listed(names)}.")
    found: dict[str, Floats] = {}
    for name, values in given.items():
        argument = f"predictions[{name!r}]"
        shared_index(y=table.y, **{argument: values})
        found[name] = matrix = to_numpy(as_matrix(argument, values)) / table.unit_of(name)
        if name == "treatment" and "control" in names:
            require((matrix >= 0) & (matrix <= 1), argument, matrix, "A chance lies from 0 to 1.")
    if len({matrix.shape[1] for matrix in found.values()} - {1}) > 1:
        raise InputError("predictions", "must each have one column, or one for every split.")
    return found


def _clustering_key(
    survey: Survey, table: _Table, rows: Ints, moments: list[Moments]
) -> tuple[object, Ints] | None:
    """A key among the features by which the `rows` err together: its name, and their entities."""
    influences = [one.solved()[1] for one in moments]

    def err_together(entities: Ints) -> bool:
        """Whether counting entities raises the variance by more than its own noise would."""
        if (count := np.count_nonzero(np.bincount(entities))) < FEWEST_ENTITIES:
            return False
        rises = [np.sum(np.bincount(entities, one) ** 2) / (one @ one or 1.0) for one in influences]
        return bool(np.median(rises) * count / (count - 1) > 1 + 2 * math.sqrt(2 / count))

    # The search is slow, and most tables have no column for which it could matter.
    repeating = (
        one for one in table.columns if FEWEST_ENTITIES <= len(one.distinct) < len(table.y)
    )
    if not any(err_together(column.codes[rows]) for column in repeating):
        return None
    found = find_structure(survey, table.y, None, "auto")
    if found.entities is None or not err_together(found.entities[rows]):
        return None
    return found.structure.entity, found.entities[rows]


def _balance(
    table: _Table,
    rows: Ints,
    expected: Floats,
    is_linear: bool,
    on_treated: bool,
    entities: Ints | None,
    notes: list[str],
) -> list[Balance]:
    """The balance under the weights that the estimate gives the rows, with a note if it is poor."""
    t = table.treatment.values[rows]
    units = np.arange(len(t)) if entities is None else np.unique(entities, return_inverse=True)[1]
    adjusted, noise = t - expected, 1 / math.sqrt(units.max() + 1)
    if table.treatment.arms:
        adjusted = np.abs(t - expected.clip(0, 1))  # the chance of the other arm
        if not is_linear:
            adjusted /= (1 - expected) * (1 if on_treated else expected)
        for arm, label in enumerate(table.treatment.arms):
            own = adjusted[t == arm]
            if (worth := own.sum() ** 2 / (own @ own or 1.0)) < min(FEWEST_ROWS, len(own) / 2):
                notes.append(
                    f"Once weighted, the {len(own):,} rows of the arm {label!r} are worth "
                    f"{worth:.0f}, too few to trust the interval. Ask about rows more like "
                    "theirs, by `trim` or `on`."
                )
                warn(notes[-1])
        totals = (np.bincount(units, adjusted * (t == arm)) for arm in (0, 1))
        noise = math.sqrt(sum(one @ one / (one.sum() ** 2 or 1.0) for one in totals))
    balance = measure_balance(table.columns, table.treatment, adjusted, rows)
    if poor := [
        shown(one.column) for one in balance if abs(one.after) > max(_UNBALANCED, 3 * noise)
    ]:
        notes.append(
            f"The model of the treatment leaves {listed(poor)} out of balance, so the answer leans "
            "on the model of the outcome there."
        )
    return balance
