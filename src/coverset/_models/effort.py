"""The one setting that trades fit time against width, and the reporting of that time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from coverset._core.checks import require_choice
from coverset._core.holdout import BACKTESTS, Holdout

Progress: TypeAlias = Callable[[int, int, str], object]
"""Called with the stages done, the stages in all, and what starts now."""


@dataclass(frozen=True)
class Effort:
    """How much work each part of a model may do. A part with no steps is left out."""

    name: str
    folds: int
    user_folds: int  # of a user's own model, for its out-of-fold residuals
    boosting_rounds: int
    network_steps: int
    network_width: int
    kernel_steps: int
    cell_rows: int
    large_cell_rows: int  # for an exact process, or for classes
    auxiliary_model: bool  # whether a Gaussian process informs the spread of a user's own model
    draws: int = 1  # inducing rows for each real one
    care: int = 1  # how many times more slowly the spread's trees learn; at 0 it is all linear
    noise_factors: tuple[float, ...] = (1.0,)  # among which each cell of a process chooses
    keep_rows: bool = False  # whether that process, and the built-in model's, is the exact one

    def suited(self, holdout: Holdout) -> Self:
        """The budget for rows that are held out by entity or by time.

        A process draws on a row's neighbours, which a new entity or a later date does not have.
        """
        if holdout.is_by_row:
            return self
        lean = replace(self, kernel_steps=0, auxiliary_model=False)
        return (
            lean if holdout.times is None else replace(lean, folds=BACKTESTS, user_folds=BACKTESTS)
        )


EFFORTS = {
    "fast": Effort("fast", 3, 3, 60, 0, 0, 40, 300, 600, auxiliary_model=False),
    "balanced": Effort("balanced", 4, 5, 250, 500, 64, 120, 350, 900, auxiliary_model=True),
    "best": Effort(
        "best",
        8,
        8,
        1500,
        1200,
        128,
        400,
        500,
        1200,
        auxiliary_model=True,
        draws=4,
        care=8,
        noise_factors=(1.0, 0.35, 3.0),
    ),
}
IN_FOLDS = replace(EFFORTS["fast"], user_folds=2, care=0)
"""For the spread of a user's model in each fold of CV+, where more gained nothing."""


def read_effort(effort: str | Effort, keep_rows: bool = False) -> Effort:
    """The budget that a name stands for."""
    if isinstance(effort, Effort):
        return effort
    require_choice("effort", effort, tuple(EFFORTS))
    require_choice("keep_rows", keep_rows, (False, True))
    return replace(EFFORTS[effort], keep_rows=bool(keep_rows))


@dataclass
class Stages:
    """Counts the stages of a fit for a `Progress` callback, if there is one."""

    progress: Progress | None = None
    total: int = 0
    done: int = 0

    def start(self, what: str) -> None:
        """Report that the next stage begins."""
        if self.progress is not None:
            self.progress(self.done, self.total, what)
        self.done += 1

    def finish(self) -> None:
        """Report that the fit is over."""
        self.done = self.total
        self.start("done")
