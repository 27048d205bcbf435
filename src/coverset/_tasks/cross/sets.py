"""Cross-conformal label sets (Vovk 2015; Romano, Sesia and Candes 2020)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Unpack, overload

import numpy as np

from coverset._core.arrays import Array, Bools, Floats, count_below, to_numpy
from coverset._core.checks import require_rows
from coverset._core.draws import read_seed
from coverset._core.inputs import ClassMatrix, FoldMatrices, Labels, RowKeys
from coverset._core.labels import class_columns, label_keys
from coverset._core.ranks import Level, each_level
from coverset._core.ties import label_slack
from coverset._core.types import Alpha, Alphas, ArrayLike
from coverset._guarantees.combinations import given, require_compatible
from coverset._results.result import Index
from coverset._results.sets import Sets, fill_empty
from coverset._rules.rule import Extras, read_extras
from coverset._scores.names import implied_order, score_for, untuned
from coverset._scores.probabilities import Probabilities, read_classes
from coverset._scores.sets import SetScore
from coverset._tables.keys import Keys, id_hashes
from coverset._tables.rows import shared_index
from coverset._tasks.cross.calibration import (
    CrossCalibration,
    fold_cells,
    fold_rule,
    read_folds,
    row_blocks,
)
from coverset._tasks.sets import ScoredClasses, SetOptions


def calibrate_cross_sets(
    y: Labels,
    proba: ClassMatrix,
    *,
    folds: Labels,
    classes: ArrayLike | None = None,
    score: str | SetScore = "lac",
    per_class: bool = False,
    groups: RowKeys | None = None,
    entities: RowKeys | None = None,
    minmax: bool = False,
    logits: bool = False,
    ids: RowKeys | None = None,
    random_state: int = 0,
) -> "CrossSetCalibration":
    """Calibrate cross-conformal sets on out-of-fold probabilities.

    Parameters
    ----------
    y : array-like
        The true labels, of any type.
    proba : table of shape (rows, classes)
        For each row, the probabilities of the model that was trained without its fold. A class
        that a fold's model never saw has probability 0.
    folds : array-like
        The label of the fold that held out each row.
    classes, score, per_class, groups, entities, logits, random_state
        As for `calibrate_sets`. RAPS and SAPS are not tuned here, as every row calibrates: a
        setting left open takes its usual value.
    minmax : bool
        Keep a label if any fold's own set holds it. Sets are larger, and promise more.
    ids : array-like, optional
        An id for each row, to key a randomized score's draws. With them a new row has one draw
        for all folds; without them, one for each fold, which makes sets somewhat larger.

    Examples
    --------
    >>> proba = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.3, 0.7]]
    >>> calibration = calibrate_cross_sets([0, 1, 1, 1], proba, folds=[0, 1, 0, 1])
    >>> calibration.predict([[[0.95, 0.05]], [[0.8, 0.2]]], alpha=0.2).labels
    [[0]]
    """
    require_compatible("folds", *given(clustered=not isinstance(per_class, bool)))
    shared_index(y=y, proba=proba, folds=folds, groups=groups, entities=entities, ids=ids)
    seed, (labels, names) = read_seed(random_state), read_classes(classes, proba, y)
    chosen = untuned(score_for(score, labels, implied_order(labels, y)))
    table = Probabilities.read(proba, labels, names, logits=logits, ids=ids, seed=seed)
    truth = class_columns("y", y, labels)
    require_rows("y", len(truth))
    keys, by_class = read_folds(folds), Keys(label_keys(labels), truth) if per_class else None
    extras = read_extras(groups, entities=entities)
    return CrossSetCalibration(
        rules=[fold_rule(table.truth_scores(chosen, truth), keys, extras, by_class)],
        folds=keys.labels,
        minmax=minmax,
        score=chosen,
        classes=labels,
        names=names,
        logits=logits,
        seed=seed,
        options=given(groups=groups, entities=entities, per_class=per_class, ids=ids),
    )


@dataclass(eq=False, repr=False, kw_only=True)
class CrossSetCalibration(ScoredClasses, CrossCalibration, tag="CrossSetCalibration"):
    """What `calibrate_cross_sets` learnt. It gives sets at any level, and can be saved."""

    _unbounded = "labels are kept whatever their score"

    def _clause(self) -> str:
        return "cross-conformal"

    @overload
    def predict(
        self, proba: FoldMatrices, *, alpha: float = 0.1, **options: Unpack[SetOptions]
    ) -> Sets: ...
    @overload
    def predict(
        self, proba: FoldMatrices, *, alpha: Alphas, **options: Unpack[SetOptions]
    ) -> dict[float, Sets]: ...
    def predict(
        self,
        proba: FoldMatrices,
        *,
        alpha: Alpha = 0.1,
        delta: float | None = None,
        nonempty: bool = False,
        groups: RowKeys | None = None,
        ids: RowKeys | None = None,
    ) -> Sets | dict[float, Sets]:
        """Label sets for new rows, from the probabilities of every fold's model.

        Parameters
        ----------
        proba : list or mapping of tables
            For each fold, its model's probabilities for the new rows. A list, or an array of shape
            (folds, rows, classes), follows the sorted labels in `folds`.
        alpha : float or list of float
            The miss rate aimed at. The result's `guarantee` gives the coverage that is proven.
        delta : None
            Refused: coverset has no such bound for folds.
        nonempty : bool
            Add the label that is likeliest over all folds to each empty set.
        groups, ids : array-like, optional
            For the new rows, if calibration was given them.

        Returns
        -------
        Sets
        """
        self._require_same_inputs(groups=groups, ids=ids)
        entries, index = self._by_fold({"proba": proba}, groups=groups, ids=ids)
        tables = [self._probabilities(entry["proba"]) for entry in entries]
        blocks = (
            np.stack([to_numpy(table.block(rows)) for table in tables], axis=1)
            for rows in row_blocks(tables[0].matrix.shape[0], len(tables) * len(self.classes))
        )
        return self._apply(blocks, read_extras(groups), alpha, delta, index, nonempty, ids)

    def _apply(
        self,
        blocks: Iterable[Floats],
        extras: Extras,
        alpha: Alpha,
        delta: float | None = None,
        index: Index = None,
        nonempty: bool = False,
        ids: object = None,
    ) -> Sets | dict[float, Sets]:
        """`predict` for probabilities that come in blocks of shape (rows, folds, classes)."""
        self._require_same_inputs(ids=ids)
        guarantees = self._levels(alpha, delta, extras)
        keys = None if ids is None else id_hashes(ids)
        masks, totals, rows = [], [], slice(0, 0)
        for block in blocks:
            rows = slice(rows.stop, rows.stop + len(block))
            scores = self._label_scores(block, None if keys is None else keys[rows])
            masks.append(self._members(scores, extras.take(rows), list(guarantees)))
            totals.append(block.sum(axis=1) if nonempty else block[:0, 0].copy())
        mask_at = dict(zip(guarantees, np.hstack(masks), strict=True))

        def sets(at: Level) -> Sets:
            return Sets(mask_at[at], self.classes, guarantees[at], index, None, self.score._columns)

        found = each_level(alpha, None, sets)
        if nonempty:
            fill_empty(found, np.concatenate(totals))
        return found

    def _label_scores(self, block: Floats, keys: Array) -> Floats:
        """The score of each label under each fold's model, lowered so that ties are inside."""
        _, folds, classes = block.shape
        keys = None if keys is None else np.repeat(keys, folds)
        table = Probabilities(block.reshape(-1, classes), keys=keys, seed=self.seed)
        scores = table.label_scores(self.score).reshape(block.shape)
        return np.asarray(scores - label_slack(scores))

    def _members(self, scores: Floats, extras: Extras, levels: list[Level]) -> Bools:
        """At each level, the labels that fewer calibration rows score below than the rank."""
        masks = np.ones((len(levels), len(scores), len(self.classes)), dtype=bool)
        for cell, rows, classes in fold_cells(self.rules[0], extras):
            if not cell.n:
                continue
            own = scores[rows, :, classes]
            own = own if len(cell.folds) == len(self.folds) else own[:, cell.folds]
            if self.minmax:
                below = count_below(cell.sorted_scores, own.min(axis=1))
            elif len(cell.folds) == len(cell.ascending):
                below = np.count_nonzero(cell.ascending[:, None] < own, axis=1)
            else:
                known = enumerate(np.split(cell.ascending, np.cumsum(cell.sizes)[:-1]))
                below = np.asarray(sum(count_below(fold, own[:, k]) for k, fold in known))
            for mask, level in zip(masks, levels, strict=True):
                mask[rows, classes] = below < cell.rank(level)
        return masks
