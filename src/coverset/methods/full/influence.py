"""What one more row would do to a logistic regression, without refitting it.

The training loss is replaced by its quadratic approximation, as influence functions do (Abad
Martinez, Bhatt, Weller and Cherubin 2023). The new row's own loss is kept exact, which matters
for the unlikely labels that decide the size of a set.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from coverset.base.arrays import Floats

MOST_COEFFICIENTS = 4_000
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 50, 1.5, 1e-6  # the last two are changes of a logit


class Influence:
    """A trained logistic regression, and the inverse of its Hessian.

    Parameters
    ----------
    X : ndarray
        The training rows.
    slopes, intercepts : ndarray
        A row for each logit: one for two classes, and else one a class. `intercepts` may be None.
    penalty : float
        The curvature that the L2 penalty adds to the summed loss, for each slope.
    """

    def __init__(
        self, X: Floats, slopes: Floats, intercepts: Floats | None, penalty: float
    ) -> None:
        self.coefficients = slopes if intercepts is None else np.column_stack([slopes, intercepts])
        count, width = self.coefficients.shape
        self.X = X = self._padded(X)
        penalties = penalty * (np.arange(width) < slopes.shape[1])
        self.to_classes = np.eye(count) if count > 1 else np.array([[0.0, 1.0]])
        self.logits = X @ self.coefficients.T
        chances = self._probabilities(self.logits)[:, -count:]
        spread = (chances[:, :, None] * X[:, None, :]).reshape(len(X), -1)
        hessian = np.diag(np.tile(penalties, count)) - spread.T @ spread
        for logit in range(count):
            own = slice(logit * width, (logit + 1) * width)
            hessian[own, own] += spread[:, own].T @ X
        # Shifting every logit alike changes nothing, so the Hessian can be singular.
        sizes = np.sqrt(np.maximum(hessian.diagonal(), np.finfo(float).tiny))
        scale = np.outer(sizes, sizes)
        inverse = np.linalg.pinv(hessian / scale, rtol=1e-10, hermitian=True) / scale
        self.inverse = inverse.reshape(count, width, count, width)

    def _padded(self, X: Floats) -> Floats:
        """`X`, with a column of ones if there is an intercept."""
        return np.hstack([X, np.ones((len(X), self.coefficients.shape[1] - X.shape[1]))])

    def _probabilities(self, logits: Floats) -> Floats:
        return np.asarray(softmax(logits @ self.to_classes, axis=-1))

    def with_each_label(self, x: Floats) -> Iterator[Floats]:
        """For each label of the row `x`: all probabilities once it is added, its own last."""
        x = self._padded(x[None])[0]
        response = self.inverse @ x  # how the coefficients answer a pull on each of its logits
        moves = np.vstack([self.X, x]) @ response  # and how every row's logits do
        logits = np.vstack([self.logits, self.coefficients @ x])
        for pull in self._pulls(logits[-1], moves[:, -1]):
            yield self._probabilities(logits + (moves @ pull).T)

    def _pulls(self, logits: Floats, give: Floats) -> Floats:
        """For each label, the pull that equals the row's own residual after its logits move."""
        targets, identity = self.to_classes.T, np.eye(len(logits))
        pulls = np.zeros_like(targets)
        for _ in range(_MOST_STEPS):  # Newton's method, with steps cut short so that it settles
            chances = self._probabilities(logits + pulls @ give) @ targets
            curvature = chances[:, :, None] * (identity - chances[:, None, :])
            gaps = (targets - chances - pulls)[:, :, None]
            steps = np.linalg.solve(identity + curvature @ give, gaps)[:, :, 0]
            lengths = abs(steps @ give).max(axis=1, keepdims=True)
            pulls += steps / np.maximum(lengths / _LONGEST_STEP, 1)
            if lengths.max() < _SETTLED:
                break
        return pulls
