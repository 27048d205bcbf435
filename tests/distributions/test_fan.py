import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import ramp

import coverset as cs
from coverset.plots.distributions import fan


def drawn(found, *truth, **options):
    ax = fan(found, *truth, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax


def test_bands_are_the_quantiles_in_the_order_of_the_medians():
    found = cs.calibrate_distribution(*ramp(19)).predict([200, 0, 100])
    ax = drawn(found, pd.Series([3, 1, 2], name=r"$\oops$"), alpha=0.1)
    median, truth = ax.lines
    np.testing.assert_allclose(median.get_ydata(), [10, 110, 210])
    assert truth.get_ydata().tolist() == [1, 2, 3]
    edges = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(edges.round(9)) == {1, 19, 101, 119, 201, 219}


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_an_index_of_dates_is_the_axis(zone):
    days = pd.date_range("2024-01-01", periods=3, name="day", tz=zone)
    ax = drawn(cs.calibrate_distribution(*ramp(19)).predict(pd.Series([5, 0, 9], index=days)))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [15, 10, 19])
    assert ax.get_xlabel() == "day"


def test_an_unbounded_band_fills_the_chart():
    found = cs.calibrate_distribution(*ramp(5)).predict([0, 1])
    with pytest.warns(cs.CoverageWarning, match="infinite"):
        ax = drawn(found, x=[10, 20])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == set(ax.get_ylim())


def test_many_rows_are_thinned():
    found = cs.calibrate_distribution(*ramp(19)).predict(np.arange(20_000))
    assert len(drawn(found).lines[0].get_xdata()) == 5000
