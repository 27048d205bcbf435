"""Free text, as the target that its common words predict."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, compress, pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.holdout import Holdout
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Cells, Texts
from coverset._tables.keys import Hashes
from coverset._tables.readings import Tell
from coverset._tables.salting import exact_hashes, salt_of
from coverset._tables.spelling import UNCURLED, folded

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FEWEST_TEXTS = 5  # different ones that must hold a word
_MOST_WORDS, _MOST_ROWS = 20_000, 60_000
_FOLDS = 5
# Thai, Japanese and Chinese put no space between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_WHOLE = re.compile(r"([0-9]+)(?:\.0*)?")
_ID = re.compile(r"(?=.*[0-9])[\w.:/#-]{1,100}", re.ASCII)
_PREFIXES, _MOST_DISTINCT = 5, 0.8
_PENALTIES = (1.0, 5.0)
_LEAST_EVIDENCE = 4.0  # standard errors of the out-of-fold correlation with the target


@dataclass(eq=False, repr=False)
class WordsColumn(Saveable, tag="WordsColumn"):
    """A ridge regression on which words, and pairs of words, a text holds.

    Only words that several texts share count, and they are kept as salted `hashes`, in order.
    """

    name: Label
    salt: str
    hashes: Hashes
    slopes: Floats  # (word, output)
    unknown: float = 1.0  # the share of fresh cells to expect with a word that is not listed
    most_characters: int = 2_000  # that count, of a text
    prefixes: int = 0  # a text's beginnings of up to this many characters count as words too
    digits: int = 0  # to which zeros padded the codes at fit, as in 02134

    @classmethod
    def learn(cls, column: Texts, target: Floats, holdout: Holdout) -> tuple[Self, Floats] | None:
        """The column and its rows' cross-fitted features, if its words tell of the target."""
        self, rows = cls(column.name, "", np.arange(0), np.empty(0)), holdout.sample(_MOST_ROWS)
        # Codes that begin alike are akin, as postcodes are. Unique ids would only tell their order.
        others = len(column.codes) - int(np.bincount(column.codes).max())  # not blanks, say
        self.prefixes = _PREFIXES * (len(column.texts) - 1 < _MOST_DISTINCT * others)
        # The parts of an id such as S041_2 would tell its subject, whom new rows need not share.
        if not self.prefixes and column.flags(_ID.fullmatch).mean() > 0.5:
            return None
        padded = filter(None, map(_WHOLE.fullmatch, column.texts))
        self.digits = min((len(one[1]) for one in padded if re.match("0.", one[1])), default=0)
        sampled = (column.texts[code] for code in np.unique(column.codes[rows]).tolist())
        counts = Counter(chain.from_iterable(map(self._words, sampled)))
        common = sorted(w for w, count in counts.most_common(_MOST_WORDS) if count >= _FEWEST_TEXTS)
        if not common:
            return None
        self.salt = salt_of(common)
        self.hashes = np.sort(exact_hashes(common, self.salt))
        design, target = self._design(column), target - target.mean(axis=0)
        # Rarer words tell more, so they are shrunk less: by their inverse document frequency.
        rarity = 1 + np.log(len(target) / np.bincount(design.indices))[:, None]
        rarity /= np.sqrt(np.mean(rarity[design.indices] ** 2))
        folds, is_forward = holdout.fold_of_row(_FOLDS), holdout.times is not None

        def slopes(rows: Ints, penalty: float) -> Floats:
            weighted = design[rows].multiply(rarity.T).tocsr()
            return np.asarray(rarity * _ridge(weighted, target[rows], penalty))

        def out_of_fold(penalty: float) -> Floats:
            pred = np.zeros_like(target)
            for fold in np.unique(folds)[int(is_forward) :]:
                others = folds[rows] < fold if is_forward else folds[rows] != fold
                pred[folds == fold] = design[folds == fold] @ slopes(rows[others], penalty)
            return np.asarray(pred)

        trials = {penalty: out_of_fold(penalty) for penalty in _PENALTIES}
        penalty, pred = min(trials.items(), key=lambda trial: ((trial[1] - target) ** 2).sum())
        if np.vdot(pred, target) <= _LEAST_EVIDENCE * np.linalg.norm((pred * target).sum(axis=1)):
            return None
        self.slopes = slopes(rows, penalty)
        # A word that only just has enough texts would not be listed without a fresh cell's own.
        sure = {word for word in common if counts[word] > _FEWEST_TEXTS}
        codes, sizes = np.unique(column.codes[rows], return_counts=True)
        is_rare = [not sure.issuperset(self._split(column.texts[code])[1]) for code in codes]
        self.unknown = float(np.average(is_rare, weights=sizes))
        return self, pred

    def encode(self, cells: Cells, tell: Tell = None) -> tuple[Floats, Bools]:
        """The prediction of each output. No cell counts as unknown."""
        return self._design(Texts.of(self.name, cells)) @ self.slopes, np.zeros(len(cells), bool)

    def have_new_words(self, texts: list[str]) -> Bools:
        """Which texts hold a word that is not listed, as one that names a new subject does."""
        words = [self._split(text)[1] for text in texts]
        listed = self._listed(words)
        return np.array([not all(word in listed for word in own) for own in words], bool)

    def _split(self, text: str) -> tuple[str, list[str]]:
        """A text in one spelling, and its single words."""
        text = folded(text[: self.most_characters])
        if whole := _WHOLE.fullmatch(text):  # readers and spreadsheets make 2134 of 02134
            text = whole[1].zfill(self.digits) if self.digits else whole[1].lstrip("0") or "0"
        return text, _WORD.findall(text)

    def _words(self, text: str) -> list[str]:
        text, words = self._split(text)
        start = text[:-1][: self.prefixes].translate(UNCURLED)
        starts = (f"^{start[: size + 1]}" for size in range(len(start)))
        return list(dict.fromkeys([*words, *map(" ".join, pairwise(words)), *starts]))

    def _listed(self, words: list[list[str]]) -> dict[str, int]:
        """The place of each of these words that is listed."""
        distinct = list(dict.fromkeys(chain.from_iterable(words)))
        hashes = exact_hashes(distinct, self.salt)
        places = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        is_listed = self.hashes[places] == hashes
        return dict(zip(compress(distinct, is_listed), places[is_listed].tolist(), strict=True))

    def _design(self, column: Texts) -> "csr_array":
        """A row for each cell, of length 1, with equal parts for the listed words that it holds."""
        from scipy.sparse import csr_array

        words = [self._words(text) for text in column.texts]
        listed = self._listed(words)
        held = [[listed[word] for word in own if word in listed] for own in words]
        sizes = np.array([len(own) for own in held], np.intp)
        cells = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
        parts = cells, np.fromiter(chain.from_iterable(held), np.intp), np.append(0, sizes.cumsum())
        return csr_array(parts, (len(held), len(self.hashes)))[column.codes]


def _ridge(design: "csr_array", target: Floats, penalty: float) -> Floats:
    """The slopes of all outputs as one system, so that they share each pass over the design."""
    from scipy.sparse.linalg import LinearOperator, cg

    sums = design.T @ target

    def times_gram(slopes: Floats) -> Floats:
        return np.ravel(design.T @ (design @ slopes.reshape(sums.shape))) + penalty * slopes

    gram = LinearOperator((sums.size, sums.size), times_gram, dtype=float)
    return np.reshape(cg(gram, sums.ravel(), rtol=1e-3, maxiter=50)[0], sums.shape)
