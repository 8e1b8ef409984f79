"""`tctl reproduce`, and that the manual quotes what it prints."""

import json
import re
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

PAGE = (Path(__file__).parents[2] / "benchmarks" / "results" / "papers.md").read_text(encoding="utf-8")


def test_draws_the_figures_and_prints_the_manuals_numbers(run, tmp_path):
    printed = run("reproduce -o new/figures")
    assert printed.err == ""
    assert "simulated" in printed.out.splitlines()[0]
    lines = [line.split() for line in printed.out.splitlines()]
    quoted = re.findall(r"^\|.* -?\d\.\d{3} \|$", PAGE, re.MULTILINE)
    assert len(quoted) == 13
    assert [row for row in quoted if row.replace("|", " ").split() not in lines] == []

    drawn = sorted((tmp_path / "new" / "figures").iterdir())
    assert [path.name for path in drawn] == sorted(re.findall(r"\(figures/(.*)\)", PAGE))
    assert all(imread(path)[..., :3].std() > 0.05 for path in drawn)


def test_json_at_full_size_without_matplotlib(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "pip install matplotlib" in run("reproduce", status=2).err
    result = json.loads(run("reproduce --no-figures --json --seed 1").out)
    assert result["figures"] == list(tmp_path.iterdir()) == []
    curve = result["restaurant"]["curves"][0]["curve"]
    assert [row["size"] for row in curve[::3]] == list(range(50, 1301, 50))
    assert {row["usable_splits"] for row in curve} == {150}
    assert f"| {curve[-1]['spearman']:.3f} |" not in PAGE, "another seed gives other numbers"
    study = result["tutor"]["convergence"]["certainty"]
    assert (study["n_orders"], study["sizes"]) == (20, list(range(1, 21)))


@pytest.mark.parametrize(
    ("options", "message"), [("-o notes", "is a file"), ("--seed -1", "seed"), ("--threads 0", "n_threads")]
)
def test_mistakes_leave_nothing_behind(run, tmp_path, options, message):
    (tmp_path / "notes").write_text("mine")
    assert message in run(f"reproduce {options}", status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
