"""What is promised of an effect, and what that assumes of how the treatment was given."""

from coverset._guarantees.clauses import Clause, define

_DML = "Chernozhukov et al. 2018"
_UNCONFOUNDED = "rows or their entities are independent draws, there is no hidden confounding"
_NEAR = "the models that adjust for the features are near the truth"

define(
    average_effect=Clause(
        _DML,
        "approximate",
        "The interval holds {subject} with a probability that tends to {coverage} as the sample "
        "grows",
        subject="the average effect",
    ),
    partially_linear=Clause(
        "Robinson 1988",
        "approximate",
        premise="the outcome changes with the treatment at one rate in every row and at every dose",
    ),
    counterfactual=Clause(
        "Lei and Candes 2021",
        claim="{subject} is covered with probability {at_least} {coverage}, on average over rows",
        premise="new rows are drawn like the old, with no drift over time",
        subject="The unseen outcome",
        replaces="weighted",
    ),
    known_propensity=Clause(
        "Lei and Candes 2021",
        premise=_UNCONFOUNDED + ", and the treatment was assigned with the chances given",
    ),
    estimated_propensity=Clause(
        "Lei and Candes 2021",
        "approximate",
        premise=f"{_UNCONFOUNDED}, and {_NEAR}",
    ),
    new_entities=Clause(
        "Lee, Barber and Willett 2023",
        scope=" of new entities, each of which counts once",
    ),
    within_entities=Clause(
        "No theorem",
        "approximate",
        premise="entities are independent draws, any hidden confounder is constant within one, "
        f"past outcomes did not steer the treatment, and {_NEAR}",
    ),
    imputed_arms=Clause(
        "No theorem",
        "approximate",
        premise="the arms differ in the {one_arm:,} entities that calibrate with one arm only "
        "as they do in the rest, which no data can show,",
    ),
    between_entities=Clause(
        "Lei and Candes 2021",
        "approximate",
        premise="entities are independent draws, there is no hidden confounding, which too few had "
        f"both arms to show or to remove, and {_NEAR}",
    ),
)


def propensity_clause(is_known: bool) -> str:
    """The clause that says where the chances of treatment came from."""
    return "known-propensity" if is_known else "estimated-propensity"
