"""A process on made-up rows, and the matrix algebra under it."""

import numpy as np
import pytest

from coverset._models.distilling import Student, Teacher
from coverset._models.matrices import inverse, lower_product, whitening
from coverset._models.process import LocalProcess, SparseProcess

ROWS, RIDGE = 30, 1e-4


def kernels(left, right):
    distance = abs(left[:, None] - right)
    return np.array([np.exp(-(distance**2)), 0.3 * np.exp(-4 * distance)])


@pytest.mark.parametrize("seed", range(4))
def test_a_student_leaves_rows_out_as_refits_of_it_and_its_teacher_would(seed):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.uniform(0, 4, ROWS), rng.uniform(0, 4, 20), rng.uniform(0.01, 0.05, ROWS)
    exact = kernels(x, x).sum(axis=0) + np.diag(noise)
    y = np.linalg.cholesky(exact) @ rng.normal(size=(ROWS, 1))
    links, among = kernels(x, z), kernels(z, z) + RIDGE * np.eye(20)
    solved = np.linalg.solve(among, links.mT)
    sparse = links @ solved
    missed = np.array([[1], [0.3]]) - sparse.diagonal(axis1=1, axis2=2)
    gram = sparse.sum(axis=0) + np.diag(0.015 * (noise + missed.sum(axis=0)))

    def duals(kept, share):
        """A column for each kept row's target."""
        inside = np.ix_(kept, kept)
        taught = np.eye(len(kept))
        taught -= (noise + share * missed[1])[kept, None] * np.linalg.inv(exact[inside])
        return np.vstack(solved)[:, kept] @ np.linalg.solve(gram[inside], taught)

    def weights(share):
        others = (np.delete(np.arange(ROWS), row) for row in range(ROWS))
        return np.array(
            [np.insert(np.hstack(links)[k] @ duals(o, share), k, 0) for k, o in enumerate(others)]
        )

    share = min(np.arange(13) / 10, key=lambda share: abs(weights(share) @ y - y).sum())
    student = Student(Teacher(noise, np.linalg.inv(exact)), y, links, kernels(z, z), RIDGE)
    np.testing.assert_allclose(student.left_out, weights(share) @ y, atol=1e-6)
    np.testing.assert_allclose(student.weights(np.array([4, 0])), weights(share)[[4, 0]], atol=1e-6)
    np.testing.assert_allclose(student.duals(y), duals(np.arange(ROWS), share) @ y, atol=1e-5)


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_sparse_process_is_nearly_as_good_as_the_exact_one_and_knows_its_error(outputs):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1_600, 2)).astype(np.float32)
    y = np.sin(7 * X[:, :outputs] * X[:, 1:]) + 0.1 * rng.normal(size=(1_600, outputs))
    known = X[:600], y[:600], np.ones(600), slice(None), 30, 200
    exact, _, _ = LocalProcess.fit(*known, np.random.default_rng(1), 0)
    sparse, left_out, _ = SparseProcess.fit(*known, np.random.default_rng(1), 0)
    best, ours = (abs(one.predict(X[600:], False)[0] - y[600:]).mean() for one in (exact, sparse))
    assert ours == pytest.approx(best, rel=0.05)
    assert abs(left_out - y[:600]).mean() == pytest.approx(ours, rel=0.1)


@pytest.mark.parametrize("size", [1, 64, 65, 300])
def test_matrices_worked_by_halves_agree_with_numpy(size):
    columns = np.random.default_rng(size).normal(size=(size, size + 5))
    covariance = columns @ columns.T + np.eye(size)
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    np.testing.assert_allclose(whitening(covariance), whitener, atol=1e-10)
    np.testing.assert_allclose(inverse(covariance), np.linalg.inv(covariance), atol=1e-10)
    product = lower_product(np.tril(whitener), columns)
    np.testing.assert_allclose(product, whitener @ columns, atol=1e-10)
