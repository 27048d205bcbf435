"""Weigh the regressor's members by their out-of-fold outputs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Floats
from coverset._models.curves import Curves, OnCurves
from coverset._models.ensemble import MemberOutputs
from coverset._storage.saveable import Saveable

_LEAST_SHARE_VARIANCE = 0.005  # of a member's share around an equal one
_LEAST_CURVE_SHARE, _MOST_HANDICAP = 0.1, 1e4


def member_shares(by_member: dict[str, Floats], z: Floats, weights: Floats) -> dict[str, float]:
    """Each member's share in the stack."""
    shares = _stack(np.hstack(list(by_member.values())), z, weights)
    return dict(zip(by_member, shares.tolist(), strict=True))


def stacked(by_member: dict[str, Floats], shares: dict[str, float]) -> Floats:
    """The weighted sum of the members' outputs."""
    return np.asarray(np.add.reduce([one * by_member[name] for name, one in shares.items()])[:, 0])


@dataclass(eq=False, repr=False)
class PanelMember(Saveable, tag="PanelMember"):
    """Curves as a member, which has no answer for a new series.

    There the others stand in, by their `shares` without it, and err `handicap` times as much. The
    spread is told so, as there may have been no such row to learn that from.
    """

    curves: Curves
    shares: dict[str, float]
    handicap: float

    @classmethod
    def learn(
        cls, curves: Curves, own: OnCurves, outputs: MemberOutputs, z: Floats, weights: Floats
    ) -> Self | None:
        """From the curves' `own` held-out predictions, unless these add little to the `outputs`."""
        others, has_curve = member_shares(outputs.by_member, z, weights), ~np.isnan(own.z)
        every = outputs.by_member | {"curves": own.z[:, None]}
        every, z = {name: one[has_curve] for name, one in every.items()}, z[has_curve]
        if not len(z):
            return None
        shares = member_shares(every, z, weights[has_curve])
        without, error = (abs(stacked(every, one) - z).mean() + 1e-12 for one in (others, shares))
        # The others have learnt each pair of a shop and an item too, but cannot know a new one.
        handicap = float(np.clip(np.hypot(without, curves.interaction) / error, 1, _MOST_HANDICAP))
        return cls(curves, others, handicap) if shares["curves"] >= _LEAST_CURVE_SHARE else None

    def beside(self, outputs: MemberOutputs, own: OnCurves) -> MemberOutputs:
        """The other members' `outputs`, joined by the curves' `own` predictions."""
        is_lost = np.isnan(own.z)
        filled = np.where(is_lost, stacked(outputs.by_member, self.shares), own.z)
        by_member = outputs.by_member | {"curves": filled[:, None]}
        handicaps = np.where(is_lost, self.handicap, own.doubts)
        return outputs._replace(by_member=by_member, handicaps=handicaps)


def _stack(outputs: Floats, z: Floats, weights: Floats) -> Floats:
    """Non-negative least squares (Breiman 1996), reweighted so that outliers do not set it.

    A prior draws the shares towards equal ones, as few rows would follow a member's luck. It has
    heavy tails, and so lets go where one member is plainly the best.
    """
    from scipy.optimize import nnls

    members = outputs.shape[1]
    robust, pull = weights, 0.0
    for _ in range(6):
        root = np.sqrt(robust)
        design = np.vstack([outputs * root[:, None], pull * np.eye(members)])
        aims = np.append(z * root, np.full(members, pull / members))
        shares: Floats = nnls(design, aims, maxiter=1000)[0]
        error = np.abs(z - outputs @ shares)
        robust = weights / np.maximum(error, error.mean() + 1e-12)
        variance = _LEAST_SHARE_VARIANCE + np.mean((shares - 1 / members) ** 2)
        pull = np.sqrt(np.mean(robust * error**2) / variance)
    return shares
