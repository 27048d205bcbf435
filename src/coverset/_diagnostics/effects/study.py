"""The steps behind `average_effect`: check the table, cross-fit, and hand over to `solve`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from coverset._core.arrays import Floats, Ints, to_numpy
from coverset._core.checks import as_floats, as_matrix, read_count, require, require_choice
from coverset._core.errors import InputError, listed
from coverset._core.frames import is_sparse
from coverset._core.holdout import Holdout
from coverset._core.ranks import Level
from coverset._core.types import ArrayLike
from coverset._diagnostics.audit.columns import shown
from coverset._diagnostics.effects.balance import (
    read_features,
    refuse_giveaways,
    safe_unit,
)
from coverset._diagnostics.effects.groups import are_among
from coverset._diagnostics.effects.panels import copies_among, with_copies, with_panel_key
from coverset._diagnostics.effects.records import Effect
from coverset._diagnostics.effects.solving import solve
from coverset._diagnostics.effects.table import Table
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
from coverset._tables.structure.found import is_auto
from coverset._tables.structure.survey import Column, Survey
from coverset._tables.treatment import (
    Treatment,
    read_propensity,
    read_treatment,
    require_enough_of_each,
    require_plausible,
    with_column,
)

_MOST_GROUPS, _MOST_CELLS = 1_000, 10**9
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
        table = Table(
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
        columns_given, notes = len(table.columns), list[str]()
        sets = copies_among(survey, table) if is_searched else table.entities
        if is_searched and propensity is None:
            table = with_panel_key(survey, table, notes)
        searched = survey if is_searched and table.entities is None else None
        if searched and sets is not None:  # a key's entities hold their copies
            table = with_copies(sets, table, notes)
        # Your own learners may fail on a found key's unseen values, so their folds ignore it.
        together = sets if self._has_learners else table.entities
        if propensity is None:  # known chances leave nothing to confound
            X, table = self._with_groups(X, table, bool(predictions))
        refuse_giveaways(table.columns, table.y, table.treatment, table.entities)
        is_linear = self._is_linear(table.treatment, propensity)
        fitted = self._predictions(X, table, together, is_linear, propensity, predictions)
        effect = solve(
            table,
            fitted,
            is_linear,
            propensity is not None,
            searched,
            notes,
            level=self.level,
            on=self.on,
            trim=self.trim,
        )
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

    @property
    def _has_learners(self) -> bool:
        return self.outcome_model is not None or self.treatment_model is not None

    def _with_groups(
        self, X: ArrayLike | None, table: Table, has_predictions: bool
    ) -> tuple[ArrayLike | None, Table]:
        """The features and the table, with the groups among them: they may be a common cause."""
        if (groups := table.groups) is None or are_among(groups, table.columns):
            return X, table
        if has_predictions or self._has_learners:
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
        table: Table,
        together: Ints | None,
        is_linear: bool,
        propensity: ArrayLike | None,
        predictions: Mapping[str, ArrayLike],
    ) -> dict[str, Floats]:
        """Each nuisance, as given or else cross-fitted, with a column for each split.

        Rows that share a code of `together` stay in one fold.
        """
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
        splits = [Holdout(len(y), seed, together) for seed in seeds]
        builtin = NuisanceLearner(self.effort, is_linear, is_randomized=is_known)
        return cross_fit(X, y, t, learners, given, builtin, splits, int(self.folds), self.workers)


def _refuse_too_large(X: ArrayLike | None) -> None:
    if not is_sparse(X) and (cells := math.prod(getattr(X, "shape", ()))) > _MOST_CELLS:
        problem = f"has {cells:,} cells, and the limit is {_MOST_CELLS:,}."
        raise InputError("X", f"{problem} Give a random sample of the rows, or fewer columns.")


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


def _read_predictions(given: object, names: list[str], table: Table) -> dict[str, Floats]:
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
