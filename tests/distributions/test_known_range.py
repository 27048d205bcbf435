import numpy as np
import pytest

import coverset as cs


@pytest.mark.parametrize("pred", [-30.0, 1.0, 5.0, 9.5, 40.0])
@pytest.mark.parametrize("truth", [-1.0, 0.0, 3.0, 10.0])
def test_a_known_range_equals_clipping_every_value(pred, truth):
    y = np.random.default_rng(0).uniform(0, 10, 39)
    plain, clipped = (
        cs.calibrate_distribution(y, [5] * 39, scale=[1] * 39, clip=clip).predict([pred], scale=[2])
        for clip in (None, (0, 10))
    )
    for q in (0.01, 0.1, 0.5, 0.9):
        expected = 0 if q == 0.01 else plain.quantile(q).clip(0, 10)
        assert clipped.quantile(q) == expected
    assert clipped.cdf(truth) == {-1.0: 0, 10.0: 1}.get(truth, plain.cdf(truth))
    values = (pred + 2 * (y - 5)).clip(0, 10)
    crps = abs(values - truth).mean() - abs(values - values[:, None]).mean() / 2
    assert clipped.crps(truth) == pytest.approx(crps, abs=1e-9)
