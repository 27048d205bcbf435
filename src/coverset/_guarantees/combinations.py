"""The options that do not go together, and the true reason for each pair."""

from itertools import combinations, product

_SHIFTS = ("weights", "decay", "class_weights")
_OF_THE_MIX = ("precision", "abstention", "probabilities")
_SPELLINGS = {
    "folds": "cv",
    "out_of_bag": 'cv="oob"',
    "full": "full conformal",
    "outputs": "a target of several columns",
    "distribution": "predict_distribution",
}

REFUSALS: dict[frozenset[str], str] = {
    frozenset(pair): reason
    for reason, pairs in {
        "no theorem bounds the luck of one calibration set there without further assumptions": [
            ("delta", "full"),
            ("delta", "decay"),
        ],
        "each corrects for another shift, and no theorem covers their product": list(
            combinations(_SHIFTS, 2)
        ),
        "no theorem covers folds that mix earlier and later rows, and so train on the future": [
            ("folds", "ordered")
        ],
        "add the groups to `features` as 0/1 columns instead": [("features", "groups")],
        "per-class coverage already holds under any label shift": [("class_weights", "per_class")],
        "that promise needs calibration rows that are drawn like the new ones, and weights do not "
        "make them so. Triage and recall allow for the shift": list(product(_OF_THE_MIX, _SHIFTS)),
        "every row calibrates there": [("folds", "calibration_size")],
        "coverset has no code for it with K folds, and with a fold for each row no theorem bounds "
        "the luck of one calibration set without further assumptions": [("delta", "folds")],
        "coverset has no rule for several rows of an entity there. Keep one row of each entity, "
        "drawn at random, and leave `entities` out": list(
            product(["entities"], (*_SHIFTS, "features", "clustered"))
        ),
        "coverset has no code for the pair. Give recent rows to `calibrate` instead, or fit "
        "again": list(product(["update"], ("outputs", "per_class"))),
        "coverset has no code for the pair": [
            *product(["delta"], ("weights", "class_weights", "features")),
            *product(["distribution"], ("folds", "full", "features", "outputs")),
            *product(["outputs"], ("folds", "full")),
            ("out_of_bag", "entities"),
            ("full", "ids"),
            *product(["features"], (*_SHIFTS, "per_class", "triage", "recall", *_OF_THE_MIX)),
            *product(["folds"], (*_SHIFTS, "features", "clustered")),
            *product(["clustered"], ("groups", "weights")),
            *product(["decay"], ("groups", "per_class")),
            ("class_weights", "groups"),
            ("weights", "per_class"),
        ],
    }.items()
    for pair in pairs
}


def given(**options: object) -> list[str]:
    """The names of the options that are set."""
    return [name for name, value in options.items() if value is not None and value is not False]


def require_compatible(*options: str, **spellings: str) -> None:
    """Refuse options that do not go together. `spellings` are a front end's own names for them."""
    for pair in combinations(options, 2):
        if reason := REFUSALS.get(frozenset(pair)):
            first, second = ((_SPELLINGS | spellings).get(option, option) for option in pair)
            raise ValueError(f"`{first}` cannot be combined with `{second}`: {reason}.")
