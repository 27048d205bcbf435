"""The classification scores by name."""

from coverset._core.errors import InputError
from coverset._core.frames import declared_order
from coverset._core.labels import label_keys
from coverset._core.types import Label, LabelArray
from coverset._scores.ordinal import Ordinal
from coverset._scores.ranked import APS, RAPS, SAPS, RankedScore, TopK
from coverset._scores.sets import LAC, Margin, SetScore

SET_SCORES: dict[str, type[SetScore]] = {
    "lac": LAC,
    "margin": Margin,
    "top-k": TopK,
    "aps": APS,
    "raps": RAPS,
    "saps": SAPS,
    "ordinal": Ordinal,
}


def choose_set_score(score: object, argument: str = "score") -> SetScore:
    """The score that a name stands for, or a copy of the user's own."""
    if isinstance(score, SetScore):
        return score._from_state(score._state())
    name = (
        score.lower().replace("_", "-").replace("topk", "top-k") if isinstance(score, str) else ""
    )
    if name not in SET_SCORES:
        raise InputError(
            argument,
            f"must be one of {', '.join(SET_SCORES)}, or a coverset.SetScore, not {score!r}.",
        )
    return SET_SCORES[name]()


def untuned(score: SetScore) -> SetScore:
    """`score` with its usual value for each open setting, for when no row is free to tune on."""
    return score.candidates()[0] if isinstance(score, RankedScore) else score


def score_for(
    score: object, classes: LabelArray, order: list[Label] | None, argument: str = "score"
) -> SetScore:
    """`choose_set_score` for columns of these classes, with any `order` that the input implies."""
    if not isinstance(chosen := choose_set_score(score, argument), Ordinal):
        return chosen
    inner = untuned(choose_set_score(chosen.score))
    return chosen._arranged(inner, label_keys(classes), order, argument)


def implied_order(classes: LabelArray, y: object = ()) -> list[Label] | None:
    """That of an ordered categorical `y`; else that of classes in text, unless they are sorted."""
    if (declared := declared_order(y)) is not None:
        return label_keys(declared)
    keys = label_keys(classes)
    texts = [key for key in keys if isinstance(key, str)]
    is_sorted = texts in (sorted(texts), sorted(texts, key=str.casefold))
    return None if is_sorted else keys
