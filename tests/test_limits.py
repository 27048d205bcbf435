"""Input past a stated limit is refused before any work is done on it."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

import coverset as cs
from coverset.cli.tables import read_table


def test_the_built_in_models():
    with pytest.raises(ValueError, match="takes 1,000,000,000"):
        cs.ConformalRegressor().fit(np.broadcast_to(0.0, (1000, 10**7)), np.zeros(1000))
    with pytest.raises(ValueError, match="has 1,001 classes"):
        cs.ConformalClassifier().fit(np.zeros((4004, 1)), np.arange(4004) // 4)


def test_kernel_ridge():
    with pytest.raises(ValueError, match="limit for kernel ridge is 20,000"):
        cs.FullConformalRegressor(KernelRidge()).fit(np.zeros((20_001, 1)), np.zeros(20_001))


def test_a_file_too_large_for_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("coverset.cli.tables._MOST_CELLS", 100)
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 100)
    with pytest.raises(ValueError, match="reads at most 100 into memory"):
        read_table(tmp_path / "a.csv")
