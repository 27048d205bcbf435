"""The clauses that guarantees are composed of. Each rule, scheme and task brings its own.

A new task may `define` its clause in its own module.
"""

from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["finite-sample", "approximate", "long-run"]


class Clause(NamedTuple):
    """One part of a guarantee.

    Attributes
    ----------
    source : str
        Who proved it.
    kind : {"finite-sample", "approximate", "long-run"}
        A guarantee is as weak as its weakest clause.
    claim : str
        What is promised, if not coverage. {coverage}, {alpha} and its {complement} are percentages,
        {level} is plain, and {at_least} and {at_most} gain an "about" in an approximate guarantee.
    measure : str
        The name of the share of rows that keep the claim.
    within, scope : str
        Over which rows: the kind of cell in each of which it holds, and any further words.
    premise : str
        What must be true of the data, if not exchangeability. {peers} names the cells, and
        {units} are rows or entities.
    replaces : str
        The clause that this one weakens.
    subject : str
        The claim's {subject}, where the guarantee has none of its own.
    unit : str
        What calibration counts.
    names : str
        A kind of cell that the claim names itself, so that the sentence need not.
    """

    source: str
    kind: Kind = "finite-sample"
    claim: str = ""
    measure: str = "coverage"
    within: str = ""
    scope: str = ""
    premise: str = ""
    replaces: str = ""
    subject: str = ""
    unit: str = "rows"
    names: str = ""


CLAUSES: dict[str, Clause] = {}


def define(**clauses: Clause) -> None:
    """Make clauses known by name. An underscore in a name stands for a hyphen."""
    CLAUSES.update({name.replace("_", "-"): clause for name, clause in clauses.items()})


EXCHANGEABLE = "the new rows are exchangeable with the calibration rows{peers}"
IID = "calibration and new rows{peers} are independent draws from one distribution"
_SYMMETRIC = "all {units}{peers} are exchangeable and training ignores their order"
_SHIFTED = " in the shifted population"
_BARBER_2021 = "Barber, Candes, Ramdas and Tibshirani 2021"
_VOVK_2005 = "Vovk, Gammerman and Shafer 2005"

# Rules: over which rows.
define(
    marginal=Clause("Papadopoulos et al. 2002"),
    groups=Clause("Vovk 2012", within="group"),
    per_class=Clause("Vovk 2012", within="class"),
    clustered=Clause("Ding et al. 2023", within="cluster of classes"),
    conditional=Clause(
        "Gibbs, Cherian and Candes 2025",
        scope=" under every reweighting that is a non-negative linear function of the features, "
        "such as each of several overlapping groups",
    ),
    weighted=Clause(
        "Tibshirani, Barber, Candes and Ramdas 2019",
        scope=_SHIFTED,
        premise="only the features shift and the weights are their true density ratio, not an "
        "estimate of it",
    ),
    estimated_weights=Clause(
        "Lei and Candes 2021",
        "approximate",
        scope=_SHIFTED,
        premise="only the features shift and the estimated weights are near their density ratio",
        replaces="weighted",
    ),
    label_shift=Clause(
        "Podkopaev and Ramdas 2021",
        scope=_SHIFTED,
        premise="only the class shares shift and the class weights are their true ratios, not "
        "estimates of them",
    ),
    estimated_shares=Clause(
        "Podkopaev and Ramdas 2021",
        "approximate",
        scope=_SHIFTED,
        premise="only the class shares shift and the estimated ratios are near the true ones",
        replaces="label-shift",
    ),
    recency=Clause(
        "Barber, Candes, Ramdas and Tibshirani 2023",
        "approximate",
        scope=", with a gap that is zero without drift and grows with recent drift",
        premise="the rows are in time order and the decay was fixed beforehand",
    ),
    anytime=Clause(
        "Howard and Ramdas 2022",
        scope=" at every size of the growing calibration set at once",
        premise=IID,
    ),
    e_value=Clause("Vovk 2025"),
    unseen_labels=Clause(
        "Good 1953",
        scope=", counting as covered a label that was never seen, which no set can hold",
    ),
)

# Schemes: which model predicted which rows.
define(
    **dict.fromkeys(("jackknife+", "cv+", "minmax"), Clause(_BARBER_2021, premise=_SYMMETRIC)),
    cross_conformal=Clause("Vovk and Wang 2020", premise=_SYMMETRIC),
    grouped_folds=Clause(
        "Lee, Barber and Willett 2023",
        "approximate",
        scope=" for a row of a new group",
        premise="whole groups are exchangeable and of similar size",
    ),
    stratified_folds=Clause(
        "No theorem",
        "approximate",
        premise=_SYMMETRIC + " and choosing folds by label changes little",
    ),
    given_folds=Clause(
        _BARBER_2021,
        "approximate",
        scope=" (exactly so if the folds were drawn without looking at the data)",
        premise=_SYMMETRIC,
    ),
    out_of_bag=Clause(
        "Kim, Xu and Barber 2020",
        "approximate",
        scope=" (exactly so when the number of trees is drawn at random)",
        premise=_SYMMETRIC,
    ),
    time_split=Clause(
        "Oliveira, Orenstein, Ramos and Romano 2024",
        "approximate",
        scope=", with no finite-sample promise",
        premise="the series is stationary and its dependence fades with time",
    ),
    full=Clause(_VOVK_2005, premise=_SYMMETRIC),
    full_approximate=Clause(
        _VOVK_2005,
        "approximate",
        scope=", as far as a search or a shortcut finds the exact full conformal set",
        premise=_SYMMETRIC,
    ),
    online=Clause(
        "Gibbs and Candes 2021; Angelopoulos, Candes and Tibshirani 2023",
        "long-run",
        "In each series, the share of truths covered tends to {coverage} or more, which can take "
        "thousands of them; no single step and no short series has a promise",
        premise="the scores are bounded and the truths arrive",
    ),
    pooled=Clause(
        "Gibbs and Candes 2021",
        "long-run",
        scope=". Over all series at one horizon, after T truths the share is at least {coverage} "
        "less ({allowance:g} + {waits:g} D) / T, where D is the most truths "
        "that arrive during the wait for one",
    ),
    rolling=Clause(
        "Papadopoulos et al. 2002",
        premise="each new row is exchangeable with the rows in the window",
    ),
    monitor=Clause(
        "Ville 1939",
        claim="The chance of ever raising a false alarm is at most {alpha}, however often it is "
        "read",
    ),
    miss_rate=Clause(
        "Ville 1939",
        premise="each row's chance of a miss, given the earlier rows, is at most "
        "{tolerated_percent}",
    ),
    entity_runs=Clause(
        "Ville 1939",
        premise="the entities are independent and alike, whatever their sizes and places in the "
        "log, and each row's chance of a miss is at most {tolerated_percent}: over all entities "
        "for a new one, and given the earlier bets for a known one",
    ),
    no_change=Clause(_VOVK_2005, premise="the values, any reference included, are exchangeable"),
)
