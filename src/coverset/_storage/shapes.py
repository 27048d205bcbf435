"""How the fields of a saved type must fit together, beyond the types that they declare.

A rule is a path of fields and what is found there. A path goes through every item of a list, and
ends quietly at None. Its terms are:

    rows, 2, rows+1    the length of the next axis of an array or a list; a name keeps its value
    _, +               any length; any but 0
    0..rows            the range of the cells, less its end
    =rows              a count
    sizes              whole numbers by which memory is allocated
    Name               an object of that class
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from coverset._storage.fields import DATA
from coverset._storage.limits import charge
from coverset._storage.saveable import State

Sizes: TypeAlias = dict[str, int]

_BUILTIN = "encoder_ TableEncoder; ensemble_ Ensemble"
RULES = {
    "AmountColumn": "units +",
    "ArmModels": "by_arm 2",
    "Arms": "labels 2",
    "Blend": "at_first +; at_first o; error o",
    "BoostedTrees": "feature n; leaves l; roots + + -l..n; children n 2 -l..n",
    "BuiltinClassifier": f"{_BUILTIN}; pool_ Pool; pool_.prior c; ensemble_.linear.intercept c",
    "BuiltinRegressor": f"{_BUILTIN}; scale_ TargetScale; support_ NestedBands; limits_ 2; "
    "mean_gap_ MeanGap; panel_ PanelMember",
    "CategoryColumn": "hashes 2 l; features l+1 _",
    "Clustered": "labels l; clusters l",
    "Contenders": "columns n; chances n; is_first n; is_true n; groups n",
    "Covariance": "log_weights 2 2 f; mixing 2 f f; log_variances 3",
    "Curves": "key.known +; key.known s; knots k; values s k; doubts s; effects.intercept 1",
    "EffectCalibration": "arm_scores 2; scores + n; arms n 0..2; chances n",
    "Ensemble": "linear.slopes f o; dense d 0..f; trees.feature _ 0..f; trees.roots _ o; "
    "process.members.features _ d; process.members.duals _ _ o; network.scaler.centre d",
    "FeatureScaler": "centre f; unit f; knots f 2 +; gapped _ 0..f",
    "Fitted": "schema.width =f; scheme.models.slopes f _",
    "GaussianProcess": "members +",
    "Inputs": "width =f; names f; kinds f",
    "LinearMember": "centre f; limits 2 f; slopes f o; intercept o",
    "LocalProcess": "scaler.centre f; scaler.gapped g; covariance.mixing 2 f+g _; features n f; "
    "target n; centres c f+f+g+g; cells c + 0..n; duals c + o; moments _ + 3",
    "LogRatio": "slopes f; trees.feature _ 0..f",
    "MeanGap": "knots +; knots k; factors k",
    "Networks": "scaler.centre f; waved _ 0..f; limits 2 _",
    "OnlineIntervals": "tuning Tuning; score IntervalScore",
    "OnlineSets": "tuning Tuning",
    "OutOfFold": "fold_of_row sizes",
    "OwnEnds": "series s; dates s",
    "PanelCalibration": "weightings +; scores t _; weightings.scores t _",
    "Pool": "prior +; product_weights +; member_weights m +; mixture_weights m",
    "Positions": "cuts 2 +; law +",
    "Centrality": "law +",
    "RankBets": "tails t; accounts t; at_least +",
    "Refitted": "models +",
    "Renumbered": "classes_ +",
    "RiskCalibration": "candidates c; rules.candidates _ 0..c",
    "SetCalibration": "classes c; rules.class_weights c",
    "ShapeLine": "ends 2; limits 2 4; slopes 4 4; intercept 4",
    "SizeLine": "scaler.centre f; scaler.gapped g; slopes f+g+1",
    "Spans": "starts +; starts s; sizes s; hashes s",
    "Spread": "levels l; shape l+l",
    "StandIns": "scores + n; arms n 0..2; own n; others n",
    "TableEncoder": "columns c; scalings c 2 _",
    "TrainingRows": "marks +; runs _",
    "TrainingTable": "shape.0 sizes",
    "Tuning": "spans s; size_prior s+1; bias_prior s+1",
    "WordsColumn": "hashes +; hashes w; slopes w +",
}


def _layers_chain(state: State) -> bool:
    """A scale for each input, then a matrix and a bias for each layer."""
    for scales, *layers in state["members"]:
        waves = 2 * len(state["waved"]) * len(state["frequencies"])
        widths = [len(state["scaler"].centre) + len(state["scaler"].gapped) + waves]
        widths += [len(bias) for bias in layers[1::2]]
        shapes = [shape for pair in pairwise(widths) for shape in (pair, pair[1:])]
        if not layers or [one.shape for one in (scales, *layers)] != [(widths[0],), *shapes]:
            return False
    return bool(state["members"])


def _duals_match_cells(state: State) -> bool:
    """One or two for each row of a cell, and as many for the moments."""
    sizes = list(map(len, state["duals"]))
    if state.get("moments") and list(map(len, state["moments"])) != sizes:
        return False
    return sizes in ([count * len(cell) for cell in state["cells"]] for count in (1, 2))


def _encoder_feeds_ensemble(state: State) -> bool:
    if "ensemble_" not in state:
        return True
    units = np.concatenate([[], *(scaling[1] for scaling in state["encoder_"].scalings)])
    return max(np.count_nonzero(units > 0), 1) == len(state["ensemble_"].linear.centre)


def _holds_a_scheme(state: State) -> bool:
    models = state["models"] if isinstance(state.get("models"), list) else [state.get("model", ...)]
    is_calibrated = "coverage" in state.get("calibrations", ["coverage"])
    return is_calibrated and not any(type(model) in DATA for model in models)


_OTHERS: dict[str, Callable[[State], bool]] = {
    "Networks": _layers_chain,
    "LocalProcess": _duals_match_cells,
    "Pool": lambda s: len(s["product_weights"]) == sum(map(len, s["member_weights"])),
    "BuiltinClassifier": _encoder_feeds_ensemble,
    "BuiltinRegressor": _encoder_feeds_ensemble,
    **dict.fromkeys(
        ("Split", "Cross", "Refitted", "FullRegression", "FullClassification"), _holds_a_scheme
    ),
}


def require_fitting_fields(kind: type, state: State) -> None:
    """Refuse fields that contradict each other, before the object is built from them."""
    rules, others = _rules_of(kind)
    sizes: Sizes = {}
    for path, terms in rules:
        for value in _at(state.get(path[0]), path[1:]):
            if not _fits(value, terms, sizes):
                raise ValueError(f"the {' '.join(path)} of a {kind.__name__} does not fit the rest")
    if not all(fits(state) for fits in others):
        raise ValueError(f"the parts of a {kind.__name__} do not fit together")


@cache
def _rules_of(
    kind: type,
) -> tuple[list[tuple[list[str], list[str]]], list[Callable[[State], bool]]]:
    tags = [vars(base).get("_tag") for base in kind.__mro__]
    rules = (rule.split() for tag in tags if tag in RULES for rule in RULES[tag].split(";"))
    others = [_OTHERS[tag] for tag in tags if tag in _OTHERS]
    return [(path.split("."), terms) for path, *terms in rules], others


def _at(value: object, path: list[str]) -> Iterator[object]:
    if value is None:
        return
    if not path:
        yield value
    elif not isinstance(value, list):
        yield from _at(getattr(value, path[0], None), path[1:])
    elif path[0].isdigit():
        yield value[int(path[0])]
    else:
        for item in value:
            yield from _at(item, path)


def _fits(value: object, terms: list[str], sizes: Sizes) -> bool:
    if not terms:
        return True
    term, rest = terms[0], terms[1:]
    if term[0].isupper():
        return any(base.__name__ == term for base in type(value).__mro__)
    if term[0] == "=":
        return isinstance(value, int) and value >= 0 and _has_length(value, term[1:], sizes)
    if term == "sizes" or ".." in term:
        return _is_in_range(np.asarray(value), term, sizes)
    if isinstance(value, list | tuple):
        is_sized = _has_length(len(value), term, sizes)
        return is_sized and (not rest or all(_fits(item, rest, sizes) for item in value))
    axes = terms[:-1] if ".." in terms[-1] else terms
    if not isinstance(value, np.ndarray) or value.ndim != len(axes):
        return False
    is_sized = all(_has_length(n, axis, sizes) for n, axis in zip(value.shape, axes, strict=True))
    return is_sized and _fits(value, terms[len(axes) :], sizes)


def _has_length(length: int, term: str, sizes: Sizes) -> bool:
    if term in "_+":
        return term == "_" or length > 0
    return length == (sizes.setdefault(term, length) if term.isalpha() else _size(term, sizes))


def _size(term: str, sizes: Mapping[str, int]) -> int:
    if term[0] == "-":
        return -_size(term[1:], sizes)
    return sum(sizes[part] if part.isalpha() else int(part) for part in term.split("+"))


def _is_in_range(cells: NDArray[np.int64], term: str, sizes: Sizes) -> bool:
    if not cells.size:
        return True
    if term == "sizes":
        charge(8 * int(cells.max()))
        return True
    low, _, high = term.partition("..")
    return bool(_size(low, sizes) <= cells.min() and cells.max() < _size(high, sizes))
