"""From nothing to a model: importing, and reading a file."""

import subprocess
import sys

from pyarrow import compute, csv

import tctl
from tctl.io.write import save_table


def test_import(race):
    def python(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=False).returncode

    def both_succeed(ours, theirs):
        assert ours == theirs == 0

    # Names are imported on first use, so the bare import would measure nothing.
    peer = "import numpy, scipy.linalg"
    race(
        python("import tctl; tctl.read, tctl.TCTL"),
        python(peer),
        both_succeed,
        peer_name=peer,
        target=1 / 1.2,
    )


def test_csv_of_5M_rows_to_a_model(race, size, tmp_path):
    per_dialogue = tctl.simulate.restaurant(10_000).lengths.mean() + 1
    corpus, path = tctl.simulate.restaurant(round(size(5e6, 1e4) / per_dialogue)), tmp_path / "log.csv"
    save_table(tctl.log_table(corpus), path)

    def same_rows(model, table):
        decisions = compute.not_equal(table["action"], "")
        assert model.q_table()["count"].sum() == compute.sum(decisions).as_py()

    race(
        lambda: tctl.TCTL().fit(tctl.read(path, state=corpus.features), warn=False),
        lambda: csv.read_csv(path),
        same_rows,
        peer_name="pyarrow, parsing only",
        target=1 / 1.3,
        rounds=5,
    )
