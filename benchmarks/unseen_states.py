"""Measures whether basis="features" helps in states never logged: python -m benchmarks.unseen_states"""

import numpy as np

import tctl
from tctl.simulate import restaurant, true_score

SEEDS = range(100)


def log_without_states(n, n_states, seed):
    """Those of n uniform dialogues that avoid some states, drawn at random from all but the start."""
    corpus = restaurant(n, seed=seed)
    visited = corpus.transitions.state[corpus.steps]
    others = np.setdiff1d(np.arange(len(corpus.states)), visited[0])
    held_out = np.random.default_rng(seed).choice(others, n_states, replace=False)
    return corpus.take(np.add.reduceat(np.isin(visited, held_out), corpus.offsets[:-1]) == 0)


def trial(corpus):
    plain, extended = (tctl.TCTL(basis=basis).fit(corpus, warn=False) for basis in ("states", "features"))
    unseen = len(corpus.states) - len(plain.greedy_policy.table())
    unsettled = any("did not settle" in note for note in extended.notes)
    return true_score(plain.greedy_policy), true_score(extended.greedy_policy), unseen, unsettled


if __name__ == "__main__":
    for n, n_states in [(20, 0), (50, 0), (1500, 5), (20_000, 5)]:
        plain, extended, unseen, unsettled = np.array(
            [trial(log_without_states(n, n_states, seed)) for seed in SEEDS]
        ).T
        gain = extended - plain
        print(
            f"| {n:,} | {n_states} | {unseen.mean():.1f} | {plain.mean():.2f} | {extended.mean():.2f} "
            f"| {gain.mean():+.2f} ± {gain.std(ddof=1) / len(gain) ** 0.5:.2f} "
            f"| {np.sum(gain > 0.01)}, {np.sum(gain < -0.01)} | {gain.min():.2f} | {unsettled.sum():.0f} |"
        )
