from types import SimpleNamespace

import pytest
from support import run_command


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a command line in an empty folder, and expect the given exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = run_command(line)
        out, err = capfd.readouterr()
        assert found == status, err
        if status == 2 and not err.startswith("Usage"):
            assert err.splitlines()[-1].startswith("error: ")
        return SimpleNamespace(out=out, err=err)

    return run
