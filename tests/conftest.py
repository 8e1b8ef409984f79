import shlex
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from tctl.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_logs():
    """The folder of public corpora, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public corpora are not beside this checkout")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a `tctl` command line in an empty folder, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        actual, printed = main(shlex.split(line)), capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return command
