"""How well a method ranks dialogues that it was not fitted on."""

import math
from dataclasses import dataclass

import numpy as np

from tctl.corpus import Corpus, require_corpus
from tctl.rewards import RewardModel
from tctl.studies.folds import group_folds
from tctl.studies.ranks import spearman


@dataclass(frozen=True)
class Validation:
    """Spearman correlations with the real scores, averaged over `n_folds` usable folds; NaN if none."""

    spearman: float
    length_spearman: float
    n_folds: int


def length_spearman(train: Corpus, test: Corpus) -> float:
    """How well length alone ranks `test`. Whether shorter is better is learnt from `train`."""
    longer_is_better = spearman(np.array(train.lengths, float), train.score) > 0
    return spearman(np.array(test.lengths if longer_is_better else -test.lengths, float), test.score)


def cross_validate(model: RewardModel, corpus: Corpus, *, n_folds: int = 5, seed: int = 0) -> Validation:
    """Fit copies of `model` with one fold of the groups held out at a time."""
    require_corpus(corpus)
    fold = group_folds(corpus, n_folds, seed)
    results = []
    for held_out in np.unique(fold):
        known = corpus.score[(fold != held_out) & ~np.isnan(corpus.score)]
        if not len(known) or known.min() == known.max():
            continue
        train, test = corpus.take(fold != held_out), corpus.take(fold == held_out)
        correlation = spearman(model.clone().fit(train, warn=False).predict(test), test.score)
        if not math.isnan(correlation):
            results.append((correlation, length_spearman(train, test)))
    means = np.mean(results, axis=0).tolist() if results else [math.nan, math.nan]
    return Validation(means[0], means[1], len(results))
