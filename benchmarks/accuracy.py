"""How well the rewards on states do: `python -m benchmarks.accuracy [FOLDER OF PUBLIC CORPORA]`."""

import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import GroupKFold

import tctl
from benchmarks import forest
from benchmarks.tables import print_table
from tctl.simulate import best_policy, restaurant, true_score
from tctl.studies.ranking.ranks import spearman

METHODS = (tctl.Paradise, tctl.RewardShaping, tctl.TCTL, tctl.AdditiveReward)
CORPORA = {
    "dstc2-train": "food area pricerange offered last_user_act",
    "mathdial": "last_sys_act student_reply",
    "casino": "last_partner_act n_rejects",
    "tau-airline": "last_input has_user_details has_reservation has_searched",
}
RUNS = 100


def real_corpus(path, state):
    corpus = tctl.read(path, state=state.split())
    features, by_fold = forest.counts(corpus), []
    groups = np.array(corpus.groups.to_pylist())[corpus.group]
    for train, test in GroupKFold(5).split(features, groups=groups):
        known, held_out = corpus.take(train), corpus.take(test)
        predictions = [
            -1.0 * held_out.lengths,
            *(method().fit(known, warn=False).predict(held_out) for method in METHODS),
            forest.fit(features[train], known.score).predict(features[test]),
        ]
        by_fold.append([spearman(predicted, held_out.score) for predicted in predictions])
    return path.stem, *np.mean(by_fold, axis=0).tolist()


def few_scores(noise):
    test = restaurant(5000, seed=RUNS, noise=noise)

    def mean_spearman(method, n):
        models = (method().fit(restaurant(n, seed=seed, noise=noise), warn=False) for seed in range(RUNS))
        return float(np.mean([spearman(model.predict(test), test.score) for model in models]))

    return noise, *(
        mean_spearman(*case)
        for case in ((tctl.AdditiveReward, 50), (tctl.RewardShaping, 50), (tctl.RewardShaping, 150))
    )


def policies(n, states=None):
    def mean_true_score(method):
        models = (method(states=states).fit(restaurant(n, seed=seed), warn=False) for seed in range(RUNS))
        return float(np.mean([true_score(model.greedy_policy) for model in models]))

    return n, *map(mean_true_score, METHODS)


if __name__ == "__main__":
    names = [method.__name__ for method in METHODS]
    for folder in map(Path, sys.argv[1:]):
        rows = [real_corpus(folder / f"{name}.csv", state) for name, state in CORPORA.items()]
        print_table(["Corpus", "Length alone", *names, "Random forest"], rows)
    header = ["Noise", "AdditiveReward from 50", "RewardShaping from 50", "RewardShaping from 150"]
    print_table(header, [few_scores(noise) for noise in (0, 0.5, 1)])
    print(f"Uniform policy: {true_score(None):.3f}. Best found: {true_score(best_policy()):.3f}.\n")
    for states in (None, tctl.States(final=[])):
        print_table(["Dialogues", *names], [policies(n, states) for n in (50, 100, 300, 1300, 10_000)])
