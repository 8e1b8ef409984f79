"""Whether rewards on states pay for quitting: `python -m benchmarks.quitting [FOLDER OF PUBLIC CORPORA]`."""

import sys
from pathlib import Path

import numpy as np

import tctl
from benchmarks.accuracy import CORPORA
from benchmarks.tables import print_table
from tests.worlds.quitting import QUITTING_LOSES, QUITTING_WINS, Interview

SIZES, RUNS = (200, 2000), 20


def in_world(kind, n):
    """For the additive reward, and for what `compare` puts first."""
    rows = []
    for seed in range(RUNS):
        world = kind(seed)
        log = world.log(n, seed, propensities=False)
        model, chosen = tctl.AdditiveReward().fit(log, warn=False), tctl.compare(log).best
        is_best = world.value(world.trained_on(model)) > world.value(world.always(world.best())) - 0.1
        rows.append([is_best, tctl.audit(model, log).passed, chosen.audit.passed])
    return kind.__name__, n, *(f"{share:.0%}" for share in np.mean(rows, axis=0))


def on_corpus(path, state):
    corpus = tctl.read(path, state=state)
    audit = tctl.audit(tctl.AdditiveReward().fit(corpus, warn=False), corpus)
    gains = [
        audit[name].gain / audit.spread for name in ("quit at once", "quit halfway", "best ending at once")
    ]
    best = tctl.compare(corpus).best
    name = path.stem + " with the turn" * ("turn" in state)
    return name, *gains, str(audit.passed), best.name, best.overall.spearman, str(best.audit.passed)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        cases = [*CORPORA.items(), ("casino", CORPORA["casino"] + " turn")]
        header = [
            "Corpus",
            "At once",
            "Halfway",
            "Best ending",
            "Passes",
            "`fit` keeps",
            "Spearman",
            "Passes",
        ]
        print_table(header, [on_corpus(folder / f"{name}.csv", state.split()) for name, state in cases])
    header = ["World", "Dialogues", "Agent is near the best", "Additive passes", "`fit`'s choice passes"]
    print_table(
        header, [in_world(kind, n) for kind in (*QUITTING_LOSES, Interview, *QUITTING_WINS) for n in SIZES]
    )
