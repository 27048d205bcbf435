import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import coverset as cs


def test_the_worked_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(__file__).parents[2] / "examples" / "worked_example.py"
    run = SimpleNamespace(**runpy.run_path(str(script)))
    truth, scores = run.y[run.TEST], np.sort(abs(run.y - run.pred)[run.CALIBRATE])

    thresholds = [run.calibration.thresholds(alpha=alpha) for alpha in run.LEVELS]
    assert thresholds == [scores[k - 1] for k in (1471, 1426, 1351, 1201, 1051, 901, 751)]
    assert np.round(thresholds, 3).tolist() == [3.859, 3.083, 2.338, 1.55, 1.086, 0.818, 0.634]
    covered = [round(cs.coverage(run.plain[alpha], truth), 3) for alpha in run.LEVELS]
    assert covered == [0.974, 0.957, 0.909, 0.817, 0.72, 0.619, 0.524]

    found = [
        cs.coverage(run.adaptive, truth),
        cs.mean_width(run.adaptive),
        cs.coverage(run.moved, run.y_moved),
        run.set_calibration.thresholds(),
        cs.coverage(run.sets, run.labels[run.TEST]),
        cs.singleton_share(run.sets),
        cs.empty_share(run.sets),
    ]
    assert found == pytest.approx([0.898, 4.138, 0.807, 0.690, 0.895, 0.819, 0], abs=5e-4)
    assert cs.mean_size(run.sets) == pytest.approx(1.18, abs=5e-3)
    assert (tmp_path / "worked_example.png").stat().st_size > 10_000
