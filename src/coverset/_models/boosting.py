"""Gradient-boosted trees: grown by LightGBM, then kept and applied as plain arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, Ints, blocks
from coverset._core.holdout import Fold
from coverset._core.openmp import import_lightgbm
from coverset._models.scaling import Reals, by_column
from coverset._models.threads import may_use_threads, stop_if_abandoned
from coverset._storage.saveable import Saveable

_BLOCK = 2**15  # rows times trees; a block's working arrays stay in the cache
_MOST_MASK_BYTES, _MOST_MASKED_FEATURES = 2**26, 96  # with more features, a walk is quicker
_THREADED_CELLS = 2_000_000  # on smaller tables, threads spend longer waiting than working


def takes_every_core(features: Reals) -> bool:
    """Whether the trees of this table are grown in threads."""
    return features.size >= _THREADED_CELLS and may_use_threads()


def _usual_settings(features: Reals) -> dict[str, object]:
    return {
        "verbose": -1,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "num_threads": 0 if takes_every_core(features) else 1,
    }


@dataclass(eq=False, repr=False)
class BoostedTrees(Saveable, tag="BoostedTrees"):
    """The mean of one boosted model a fold, as a sum of trees.

    Nodes are numbered across all trees; a negative number `k` stands for the leaf `~k`. No native
    code reads these arrays, so a damaged file can raise an error but cannot crash the process.
    """

    roots: NDArray[np.int32]  # a row for each round, a column for each output
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    children: NDArray[np.int32]
    leaves: NDArray[np.float32]
    missing: float = -3e30  # below every encoded value, so one split sets the missing rows apart

    def __post_init__(self) -> None:
        nodes = np.arange(len(self.feature))[:, None]
        if self.children.shape != (len(nodes), 2) or self.threshold.shape != self.feature.shape:
            raise ValueError("the arrays of a tree differ in length")
        if ((self.children >= 0) & (self.children <= nodes)).any():
            raise ValueError("a tree has a loop")

    def __getstate__(self) -> dict[str, object]:
        """A pickle leaves out the masks, which are far larger than the trees."""
        return self._state()

    @classmethod
    def fit(
        cls,
        features: Reals,
        label: Floats | Ints,
        weights: Floats | None,
        folds: list[Fold],
        rounds: int,
        settings: dict[str, object],
        *,
        refit: bool = False,
    ) -> tuple[Self, Floats, Floats]:
        """The model, its raw out-of-fold predictions, and the gain from each feature.

        `settings` are LightGBM's. All folds stop together, when their mean loss stops falling.
        With `refit`, one model of all the rows, stopped there too, takes the place of their mean.
        """
        lightgbm = import_lightgbm()
        features, settings = _filled(features, cls.missing), _usual_settings(features) | settings
        table = lightgbm.Dataset(features, label, weight=weights, params=settings)
        patience = lightgbm.early_stopping(max(rounds // 12, 10), verbose=False)
        trained = lightgbm.cv(
            settings,
            table,
            rounds,
            folds=[(train, np.sort(held)) for train, held in folds],
            callbacks=[patience, lambda _: stop_if_abandoned()],
            return_cvbooster=True,
        )["cvbooster"]
        best, boosters = trained.best_iteration, trained.boosters
        threads = {"num_threads": settings["num_threads"]}
        held_out = [
            booster.predict(features[held], num_iteration=best, raw_score=True, **threads)
            for booster, (_, held) in zip(boosters, folds, strict=True)
        ]
        gain = np.sum([booster.feature_importance("gain", best) for booster in boosters], axis=0)
        boosters = [lightgbm.train(settings, table, best)] if refit else boosters
        texts = [booster.model_to_string(num_iteration=best) for booster in boosters]
        outputs = boosters[0].num_model_per_iteration()
        return cls.from_texts(texts, outputs), np.concatenate(held_out).reshape(-1, outputs), gain

    @classmethod
    def grow(cls, features: Reals, label: Floats, rounds: int, settings: dict[str, object]) -> Self:
        """One model of all the rows, which never stops early."""
        lightgbm, settings = import_lightgbm(), _usual_settings(features) | settings
        table = lightgbm.Dataset(_filled(features, cls.missing), label, params=settings)
        return cls.from_texts([lightgbm.train(settings, table, rounds).model_to_string()], 1)

    @classmethod
    def from_texts(cls, texts: list[str], outputs: int) -> Self:
        """The mean of some models, from LightGBM's text format."""
        roots, feature, threshold, children, leaves = [], [], [], [], []
        nodes = leaf_count = 0
        for text in texts:
            for block in text.split("end of trees")[0].split("\nTree=")[1:]:
                tree = dict(line.split("=") for line in block.splitlines() if "=" in line)
                links = np.array([tree[f"{side}_child"].split() for side in ("left", "right")], int)
                roots.append(nodes if links.size else ~leaf_count)
                children.append(np.where(links >= 0, links + nodes, links - leaf_count).T)
                feature += tree["split_feature"].split()
                threshold += tree["threshold"].split()
                leaves += tree["leaf_value"].split()
                nodes, leaf_count = len(feature), len(leaves)
        # Rounded down, a threshold sends every float32 value the same way as before.
        exact = np.array(threshold, dtype=np.float64).clip(-3e38, 3e38)
        rounded = exact.astype(np.float32)
        return cls(
            np.array(roots, dtype=np.int32).reshape(-1, outputs),
            np.array(feature, dtype=np.int32),
            np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
            np.vstack(children).astype(np.int32),
            (np.array(leaves, dtype=np.float64) / len(texts)).astype(np.float32),
        )

    def predict(self, features: Reals) -> Floats:
        """Raw scores, a column for each output."""
        features = _filled(features, self.missing)
        total = np.empty((len(features), self.roots.shape[1]))
        reached = self._masks.leaves_reached if self._masks else self._leaves_reached
        for rows in blocks(len(features), max(_BLOCK // self.roots.size, 1)):
            values = self.leaves.take(reached(features[rows])).reshape(-1, *self.roots.shape)
            values.sum(axis=1, dtype=np.float64, out=total[rows])
        return total

    @cached_property
    def _masks(self) -> "_LeafMasks | None":
        return _LeafMasks.of(self)

    def _leaves_reached(self, block: NDArray[np.float32]) -> Ints:
        """Walk every row down every tree at once, one level a step."""
        cells, children = block.ravel(), self.children.ravel()
        reached = np.tile(self.roots.ravel(), len(block))
        walking = np.flatnonzero(reached >= 0)
        node, row_start = reached[walking], walking // self.roots.size * block.shape[1]
        while len(node):
            index = node.astype(np.intp)
            right = cells.take(row_start + self.feature.take(index)) > self.threshold.take(index)
            node = reached[walking] = children.take(2 * index + right)
            going = np.flatnonzero(node >= 0)
            node, walking, row_start = node.take(going), walking.take(going), row_start.take(going)
        return (~reached).astype(np.intp)


class _LeafMasks(NamedTuple):
    """Finds leaves without a walk, after QuickScorer (Lucchese et al. 2015).

    The thresholds of a feature cut it into bins. For each bin and tree, a word has a bit for each
    leaf that such a value can reach. The one bit that all of a row's bins leave on is its leaf.
    """

    features: NDArray[np.int32]  # those that any tree reads
    keys: NDArray[np.complex128]  # where each bin ends
    words: NDArray[np.unsignedinteger]  # (bin, tree)
    first_leaves: Ints

    @classmethod
    def of(cls, trees: BoostedTrees) -> Self | None:
        """None if a tree has more leaves than a word has bits, or the words take too much room."""
        roots, children = trees.roots.ravel(), trees.children
        branching = np.flatnonzero(roots >= 0)
        sizes = np.zeros(len(roots), np.intp)
        sizes[branching] = np.diff(roots[branching], append=len(children))
        features, column = np.unique(trees.feature, return_inverse=True)
        if not 0 < sizes.max() < 64 or len(features) > _MOST_MASKED_FEATURES:
            return None
        cuts = by_column(column, trees.threshold)
        last = by_column(np.arange(len(features)), np.full(len(features), np.inf))
        keys, word = np.union1d(cuts, last), np.min_scalar_type(2 ** int(sizes.max()))
        if len(keys) * len(roots) * word.itemsize > _MOST_MASK_BYTES:
            return None
        tree = np.repeat(np.arange(len(roots)), sizes)
        first_leaves = np.cumsum(sizes + 1) - sizes - 1
        is_node = children >= 0
        bits = np.where(is_node, 0, ~children - first_leaves[tree, None]).astype(word)
        under, below = (~is_node).astype(word) << bits, children[is_node]
        for _ in range(sizes.max()):  # a level a turn, until each side knows all its leaves
            if ((found := under[below, 0] | under[below, 1]) == under[is_node]).all():
                break
            under[is_node] = found
        # A node rules out its left side in the bins above its threshold, and its right in the rest.
        lefts, rights = np.zeros((2, len(keys), len(roots)), word)
        bins = keys.searchsorted(cuts)
        np.bitwise_or.at(lefts, (bins + 1, tree), under[:, 0])
        np.bitwise_or.at(rights, (bins, tree), under[:, 1])
        for k in np.flatnonzero(keys.imag < np.inf).tolist():
            lefts[k + 1] |= lefts[k]
        for k in np.flatnonzero(keys.imag < np.inf)[::-1].tolist():
            rights[k] |= rights[k + 1]
        lefts |= rights
        lefts ^= (2 << sizes.astype(word)) - 1  # of all a tree's leaves, those not ruled out
        return cls(features, keys, lefts, first_leaves)

    def leaves_reached(self, block: NDArray[np.float32]) -> Ints:
        values = block.take(self.features, axis=1)
        bins = self.keys.searchsorted(by_column(np.arange(len(self.features)), values))
        left_on = np.bitwise_and.reduce(self.words.take(bins.T, axis=0))
        return np.asarray(self.first_leaves + np.bitwise_count(left_on - 1))


def _filled(features: Reals, missing: float) -> NDArray[np.float32]:
    return np.ascontiguousarray(np.where(np.isnan(features), missing, features), np.float32)
