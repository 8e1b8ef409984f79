"""Prints results/releases.md's tables: `python -m benchmarks.release_errors [--runs N] [--data FOLDER]`.

With the folder of public corpora it measures those instead of the small worlds, and needs ppi-python.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import stats

import tctl
from benchmarks.tables import print_table
from tctl.studies.releases import compare
from tests.worlds.releases import WORLDS, calls, renamed

CORPORA = ("dstc2-train", "mathdial", "casino")


def compared(corpus):
    return tctl.compare_releases(corpus, by="release", warn=False, n_threads=1)


def held(intervals, truths):
    return np.mean([low <= truth <= high for (low, high), truth in zip(intervals, truths, strict=True)])


def figures(corpus, truth):
    result = compared(corpus)
    ours, own = [each.interval for each in result], [each.ratings_interval for each in result]
    return {
        "Mean held": held(ours, truth),
        "Change held": held([result["v2"].change_interval], [truth[1] - truth[0]]),
        "Ratings alone held": held(own, truth),
        "Called better": result["v2"].verdict == "better",
        "Not judged": not result["v2"].reliable,
        "Width": np.ptp(ours, axis=1).sum(),
        "own width": np.ptp(own, axis=1).sum(),
    }


def summary(runs):
    """Each figure's mean, with the widths as shares of the ratings' own."""
    means = {name: np.nanmean([run[name] for run in runs]) for name in runs[0]}
    own = means.pop("own width")
    return {name: mean / own if "Width" in name else mean for name, mean in means.items()}


def show(subject, rows):
    def written(name, figure):
        return f"{figure:.2f}" if "Width" in name else f"{figure:.1%}"

    header = [subject, *next(iter(rows.values()))]
    print_table(header, [[name, *(written(*item) for item in row.items())] for name, row in rows.items()])


def in_world(name, n_runs):
    return summary([figures(*WORLDS[name](seed)) for seed in range(n_runs)])


def small_worlds(n_runs):
    show("World", {name: in_world(name, n_runs) for name in WORLDS})
    logs = (calls(seed).corpus for seed in range(n_runs))
    pairs = ((compared(log).table(), compared(renamed(log, "close", "bye")).table()) for log in logs)
    same = [before[1] == after[1] for before, after in pairs]
    print(f"Renaming an action in v2 left its figures and verdict the same in {sum(same)} of {n_runs} runs.")


def dealt(whole, seed):
    """Two releases at random, with 90% of the scores hidden."""
    rng = np.random.default_rng(seed)
    is_new, rated = rng.random(len(whole)) < 0.5, rng.random(len(whole)) < 0.1
    corpus = whole.with_content(keep={"release": np.where(is_new, "v2", "v1").tolist()})
    return corpus.with_scores(np.where(rated, whole.score, np.nan)), is_new


def beside_the_peer(whole, seed):
    """The peer knows no groups. It gets the same predictions, and the ratings' own interval is Student's."""
    from ppi_py import ppi_mean_ci

    corpus, is_new = dealt(replace(whole, group=None, groups=None), seed)
    truth, rated = [whole.score.mean()] * 2, ~np.isnan(corpus.score)
    with mock.patch.object(compare, "ScoreMeans", wraps=compare.ScoreMeans) as spy:
        ours = figures(corpus, truth)
    predicted = spy.call_args.args[1] * whole.score[rated].std()
    peers, own = [], []
    for release in (~is_new, is_new):
        known = whole.score[release & rated], predicted[release & rated], predicted[release & ~rated]
        peers.append(np.ravel(ppi_mean_ci(*known, alpha=0.05, lam=None if predicted.any() else 0)))
        own.append(stats.ttest_1samp(known[0], 0).confidence_interval())
    return {name: ours[name] for name in ("Mean held", "Change held", "Width")} | {
        "Mean held, ppi-python": held(peers, truth),
        "Width, ppi-python": np.ptp(peers, axis=1).sum(),
        "own width": np.ptp(own, axis=1).sum(),
    }


def by_group(whole, seed):
    return figures(dealt(whole, seed)[0], [whole.score.mean()] * 2)


def public_corpora(folder, n_runs):
    from benchmarks.content_accuracy import corpus_of  # It needs scikit-learn, which the tests do not have.

    for subject, run in (("Without groups", beside_the_peer), ("With groups", by_group)):
        runs = {name: [run(corpus_of(folder, name), seed) for seed in range(n_runs)] for name in CORPORA}
        show(subject, {name: summary(each) for name, each in runs.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    public_corpora(args.data, args.runs) if args.data else small_worlds(args.runs)
