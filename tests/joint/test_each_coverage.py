import numpy as np
import pytest

import coverset as cs


@pytest.mark.parametrize("joint", [True, False])
def test_coverage_measures_what_boxes_promise(joint):
    cal, new = np.random.default_rng(0).normal(size=(2, 2000, 3))
    boxes = cs.calibrate_boxes(cal, 0 * cal, joint=joint).predict(0 * new)
    assert cs.coverage(boxes, new) == pytest.approx(0.9, abs=0.03)
