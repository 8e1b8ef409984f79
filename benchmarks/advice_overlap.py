"""Prints a table for results/advice.md: `python -m benchmarks.advice_overlap`."""

from unittest.mock import patch

import tctl
from benchmarks.tables import print_table
from tctl.studies.advice.overlap import Overlap
from tests.worlds.requests import TRUE_SWAPS, judged

SEEDS = range(100, 105)


def row(world, n, learn):
    logs = [tctl.read_transcripts(world(n, seed=seed)) for seed in SEEDS]

    def counts():
        advice = (tctl.advise(log, states=tctl.States(learn=learn), warn=False) for log in logs)
        return map(sum, zip(*(judged(each, world) for each in advice), strict=True))

    with patch.object(Overlap, "lacks", return_value=False):
        unchecked = counts()
    cells = (f"{checked} ({without})" for checked, without in zip(counts(), unchecked, strict=True))
    return f"`{world.__name__}`", f"{n:,}", "learnt" if learn else "default", *cells


if __name__ == "__main__":
    rows = [row(world, n, learn) for world in TRUE_SWAPS for n in (300, 1000) for learn in (False, True)]
    print_table(["World", "Chats", "States", "True advice", "False advice"], rows)
