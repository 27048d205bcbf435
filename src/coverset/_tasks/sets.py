"""Split conformal label sets."""

from dataclasses import dataclass
from typing import Literal, Self, Unpack, overload

from coverset._core.arrays import Array, Floats, as_float64, by_blocks, like, to_numpy
from coverset._core.checks import require_choice, require_rows
from coverset._core.draws import TIE_STREAM, read_seed
from coverset._core.errors import InputError
from coverset._core.inputs import (
    ClassMatrix,
    Kind,
    Labels,
    Matrix,
    Numbers,
    RowKeys,
)
from coverset._core.labels import class_columns, label_keys
from coverset._core.ties import label_slack
from coverset._core.types import Alpha, Alphas, ArrayLike, Label
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee
from coverset._results.result import Index
from coverset._results.sets import Sets, fill_empty
from coverset._rules.choose import choose_rule
from coverset._rules.clustered import cluster_classes
from coverset._rules.estimated import are_estimated
from coverset._rules.marginal import Marginal
from coverset._rules.mondrian import Clustered, PerClass
from coverset._rules.rule import Extras, Rule, Threshold, read_extras
from coverset._rules.weighted import LabelShift
from coverset._scores.names import implied_order, score_for
from coverset._scores.probabilities import Probabilities, read_classes, require_own_draws
from coverset._scores.sets import SetScore
from coverset._tables.rows import column_names, require_oldest_first, shared_index
from coverset._tasks.calibration import GroupOptions, SplitCalibration
from coverset._tasks.classes import ReadsProbabilities
from coverset._tasks.contract import Facts
from coverset._tasks.label_shift import ByClass, read_by_class
from coverset._tasks.tuning import TUNED, settle


def calibrate_sets(
    y: Labels,
    proba: ClassMatrix,
    *,
    classes: ArrayLike | None = None,
    score: str | SetScore = "lac",
    per_class: bool | Literal["clustered"] = False,
    groups: RowKeys | None = None,
    entities: RowKeys | None = None,
    weights: Numbers | None = None,
    decay: float | None = None,
    features: Matrix | None = None,
    class_weights: ByClass | None = None,
    logits: bool = False,
    ids: RowKeys | None = None,
    random_state: int = 0,
) -> "SetCalibration":
    """Learn how far down its ranking a model puts the truth, from rows it never trained on.

    Parameters
    ----------
    y : array-like
        The true labels, of any type.
    proba : table of shape (rows, classes)
        The model's probabilities.
    classes : array-like, optional
        The label of each column, such as `model.classes_`. It defaults to a frame's column names,
        and otherwise to 0, 1, 2 and so on.
    score : {"lac", "margin", "top-k", "aps", "raps", "saps", "ordinal"} or SetScore
        "lac" gives the smallest sets, and "aps", "raps" and "saps" adapt more to how hard each row
        is. "ordinal" gives sets without gaps: see `Ordinal`.
    per_class : bool or "clustered"
        Make coverage hold within each true class or, for many rare classes, each cluster of them.
    groups, entities, weights, decay, features
        As for `calibrate_intervals`.
    class_weights : array-like or mapping, optional
        For label shift: each class's new share divided by its share in calibration.
    logits : bool
        `proba` holds logits, here and when predicting.
    ids : array-like, optional
        An id for each row, to key a randomized score's draws. Without them, rows with equal
        probabilities draw alike.
    random_state : int
        The seed of those draws, and of any rows set apart to tune the score.

    Examples
    --------
    >>> proba = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.3, 0.7]]
    >>> calibration = calibrate_sets(["no", "yes", "yes", "yes"], proba, classes=["no", "yes"])
    >>> calibration.predict([[0.95, 0.05], [0.5, 0.5]], alpha=0.2).labels
    [['no'], ['no', 'yes']]
    """
    by_row = {"groups": groups, "weights": weights, "features": features, "entities": entities}
    index = shared_index(y=y, proba=proba, **by_row, ids=ids)
    require_oldest_first(index, decay)
    return SetCalibration._learn(
        y,
        proba,
        read_extras(groups, weights, features, entities),
        classes=classes,
        score=score,
        per_class=per_class,
        decay=decay,
        class_weights=class_weights,
        logits=logits,
        ids=ids,
        seed=read_seed(random_state),
        feature_names=column_names(features),
    )


class SetOptions(GroupOptions, total=False):
    nonempty: bool
    ids: RowKeys | None


class _Options(SetOptions, total=False):
    weights: Numbers | None
    features: Matrix | None
    logits: bool | None


@dataclass(eq=False, repr=False, kw_only=True)
class ScoredClasses(ReadsProbabilities):
    """A calibration that scores each label, perhaps with a random draw."""

    score: SetScore
    seed: int = 0

    @property
    def inputs(self) -> dict[str, Kind]:
        return {
            n: kind for n, kind in super().inputs.items() if n != "ids" or self.score.randomized
        }

    def _require_same_inputs(self, **inputs: object) -> None:
        if not self.score.randomized:
            del inputs["ids"]
        super()._require_same_inputs(**inputs)

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        return {"score": repr(self.score)} | super()._facts(alpha, delta)


@dataclass(eq=False, repr=False, kw_only=True)
class SetCalibration(ScoredClasses, SplitCalibration, tag="SetCalibration"):
    """What `calibrate_sets` learnt. It gives sets at any level, and can be saved."""

    _unbounded = "labels are kept whatever their score"

    @classmethod
    def _learn(
        cls,
        y: Labels,
        proba: ClassMatrix,
        extras: Extras,
        *,
        classes: ArrayLike | None,
        score: str | SetScore,
        per_class: bool | Literal["clustered"],
        decay: float | None,
        class_weights: ByClass | None,
        ids: RowKeys | None,
        seed: int,
        logits: bool = False,
        feature_names: list[Label] | None = None,
    ) -> Self:
        """`calibrate_sets` for extras that are already checked."""
        require_choice("per_class", per_class, (False, True, "clustered"))
        options = extras.names + given(
            decay=decay, class_weights=class_weights, per_class=per_class, ids=ids
        )
        require_compatible(*options, *given(clustered=per_class == "clustered"))
        labels, names = read_classes(classes, proba, y)
        chosen = score_for(score, labels, implied_order(labels, y))
        table = Probabilities.read(proba, labels, names, logits=logits, ids=ids, seed=seed)
        truth = class_columns("y", y, labels)
        require_rows("y", len(truth))

        chosen, kept = settle(chosen, table, truth, extras.entities)
        scores = extras.unstretched(table.truth_scores(chosen, truth))
        if kept is not None:
            scores, truth, extras = scores[kept], truth[kept], extras.take(kept)
            options.append(TUNED)

        keys = label_keys(labels)
        rule: Rule
        if class_weights is not None:
            ratio = read_by_class("class_weights", class_weights, keys, absent=None)
            if len(ratio) != len(keys) or not ratio.any():
                problem = f"needs a weight for each of {len(keys)} classes, not all 0."
                raise InputError("class_weights", problem)
            rule = LabelShift(scores, ratio[truth], ratio)
            if are_estimated(class_weights, ratio):
                extras = extras._replace(caveats=("estimated-shares",))
        elif per_class == "clustered":
            clusters, rows = cluster_classes(scores, truth, len(keys), seed=seed)
            rule = Clustered(Marginal(scores[rows]), keys, truth[rows], clusters)
        else:
            rule = choose_rule(scores, extras, decay)
            rule = PerClass(rule, keys, truth) if per_class else rule
        return cls(
            score=chosen,
            classes=labels,
            names=names,
            logits=logits,
            seed=seed,
            rules=[rule],
            options=options,
            caveats=extras.caveats,
            feature_names=feature_names,
        )

    @overload
    def predict(
        self, proba: ClassMatrix, *, alpha: float = 0.1, **options: Unpack[_Options]
    ) -> Sets: ...
    @overload
    def predict(
        self, proba: ClassMatrix, *, alpha: Alphas, **options: Unpack[_Options]
    ) -> dict[float, Sets]: ...
    def predict(
        self,
        proba: ClassMatrix,
        *,
        alpha: Alpha = 0.1,
        delta: float | None = None,
        nonempty: bool = False,
        groups: RowKeys | None = None,
        weights: Numbers | None = None,
        features: Matrix | None = None,
        ids: RowKeys | None = None,
        logits: bool | None = None,
    ) -> Sets | dict[float, Sets]:
        """Label sets for new rows.

        Parameters
        ----------
        proba : table of shape (rows, classes)
            The model's probabilities for the new rows.
        alpha : float or list of float
            The miss rate: 0.1 gives 90% sets. A list gives a mapping from level to result.
        delta : float, optional
            Meet the level for all but this share of calibration sets, not just on average.
        nonempty : bool
            Add the likeliest label to each empty set. Coverage can only rise.
        groups, weights, features, ids
            For the new rows, exactly those that calibration was given.
        logits : bool, optional
            Whether `proba` holds logits, if that differs from calibration.

        Returns
        -------
        Sets
        """
        inputs = {"groups": groups, "weights": weights, "features": features, "ids": ids}
        self._require_same_inputs(**inputs)
        index = shared_index(proba=proba, **inputs)
        table = self._probabilities(proba, logits, ids, self.seed)
        return self._apply(
            table, self._extras(groups, weights, features), alpha, delta, index, nonempty
        )

    def _apply(
        self,
        table: Probabilities,
        extras: Extras,
        alpha: Alpha,
        delta: float | None = None,
        index: Index = None,
        nonempty: bool = False,
    ) -> Sets | dict[float, Sets]:
        """`predict` for probabilities and extras that are already checked."""

        def sets(thresholds: list[Threshold], guarantee: Guarantee) -> Sets:
            mask = table.members(self.score, thresholds[0])
            return Sets(mask, self.classes, guarantee, index, _order=self.score._columns)

        found = self._at_levels(alpha, delta, extras, sets)
        if nonempty:
            fill_empty(found, table.matrix)
        return found

    def p_values(
        self,
        proba: ClassMatrix,
        *,
        smoothed: bool = False,
        groups: RowKeys | None = None,
        weights: Numbers | None = None,
        ids: RowKeys | None = None,
    ) -> Floats:
        """The conformal p-value of each label, a column a class.

        A label is in the set at `alpha` exactly when its plain p-value is above `alpha`. `smoothed`
        breaks ties at random, which makes the truth's p-value exactly uniform; it needs `ids`
        where rows have equal probabilities.
        """
        if "features" in self.options:
            raise ValueError("A calibration with `features` gives sets, but no p-values.")
        self._require_same_inputs(groups=groups, weights=weights, ids=ids)
        shared_index(proba=proba, groups=groups, weights=weights, ids=ids)
        table, extras = (
            self._probabilities(proba, None, ids, self.seed),
            read_extras(groups, weights),
        )

        def block_values(rows: slice) -> Array:
            block = table.block(rows)
            u = table.draws_for(self.score, block, rows)
            rule, own = self.rules[0], extras.take(rows)
            scores = to_numpy(as_float64(self.score.scores(block, u)))
            slack = label_slack(scores)
            values = rule.p_values(scores - slack, 1.0, own)
            if smoothed:
                ties = to_numpy(table.draws(block, rows, TIE_STREAM))
                untied = rule.p_values(scores + slack, 0 * ties, own)
                if ids is None and not rows.start:  # one block is sample enough
                    alone = rule.p_values(scores + slack, 1.0, own)
                    require_own_draws(self.score, ties, values - alone, alone - untied)
                values = untied + ties * (values - untied)
            return like(values, block)

        p_values: Floats = by_blocks(table.matrix, block_values)
        return p_values
