import subprocess
import sys

SCRIPT = """
import sys, coverset as cs
cs.calibrate_intervals(range(9), [0] * 9, groups=["a"] * 9).save(sys.argv[1])
cs.load(sys.argv[1]).predict([0], groups=["a"])
cs.calibrate_sets([0] * 9, [[1, 0]] * 9, score="raps").predict([[1, 0]])
print(*sys.modules)
"""


def test_the_array_api_loads_nothing_heavy(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "a.cset"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "numpy" in loaded
    assert not loaded & {"sklearn", "scipy", "pandas", "polars", "matplotlib", "lightgbm", "torch"}
