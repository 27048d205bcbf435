"""Positive definite and triangular matrices, worked by halves.

That skips the zeros and leaves nearly all the work to matrix products, which let other threads run,
unlike SciPy's LAPACK.
"""

import numpy as np

from coverset._core.arrays import Floats

_LEAF_ROWS = 64


def inverse(covariance: Floats) -> Floats:
    """The inverse of a positive definite matrix."""
    try:
        return _gram(whitening(covariance))
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.pinv(covariance, hermitian=True), dtype=np.float64)


def left_out_errors(precision: Floats, target: Floats) -> Floats:
    """Each row's leave-one-out error: Rasmussen and Williams (2006), equation 5.12."""
    return np.asarray(precision @ target / precision.diagonal()[:, None])


def whitening(covariance: Floats) -> Floats:
    """L^-1, for the lower triangular L with L L' = `covariance`."""
    from scipy.linalg import lapack

    def invert(root: Floats) -> None:
        if len(root) <= _LEAF_ROWS:
            root[:] = lapack.dtrtri(root, lower=True)[0]
            return
        half = len(root) // 2
        invert(first := root[:half, :half])
        invert(second := root[half:, half:])
        root[half:, :half] = -(second @ (root[half:, :half] @ first))

    invert(root := np.asarray(np.linalg.cholesky(covariance), np.float64))
    return root


def lower_product(lower: Floats, right: Floats) -> Floats:
    """`lower @ right`, for a lower triangular matrix."""
    product = np.empty(right.shape)
    for start in range(0, len(lower), step := 2 * _LEAF_ROWS):
        stop = start + step
        np.matmul(lower[start:stop, :stop], right[:stop], out=product[start:stop])
    return product


def _gram(lower: Floats) -> Floats:
    """`lower.T @ lower`, for a lower triangular matrix."""
    gram = np.empty(lower.shape)
    for start in range(0, len(lower), _LEAF_ROWS):
        stop = start + _LEAF_ROWS
        np.matmul(lower[start:, start:stop].T, lower[start:, :stop], out=gram[start:stop, :stop])
        gram[:start, start:stop] = gram[start:stop, :start].T
    return gram
