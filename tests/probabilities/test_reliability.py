import numpy as np
from matplotlib.figure import Figure

from coverset.plots.distributions import reliability


def test_each_bin_is_a_point_and_labels_stay_text():
    proba = [[0.9, 0.1]] * 4 + [[0.2, 0.8]] * 2
    ax = reliability([0, 0, 0, 1, 1, 1], proba, label=r"$\oops$", ax=Figure().subplots())
    reliability([0, 0, 0, 0, 0, 1], proba, ax=ax)
    reliability([0, 0, 0, 0, 0, 1], proba, label="after", ax=ax).figure.draw_without_rendering()
    np.testing.assert_allclose(ax.containers[0][0].get_xydata(), [[0.1, 0.25], [0.8, 1]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"\$\oops\$", "after"]
