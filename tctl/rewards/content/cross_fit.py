"""Predictions for dialogues from regressions that saw no score of their fold.

Each fold is a lane of one regression, so all of them share the text's hashes and every pass over them.
"""

import numpy as np

from tctl._core.content.products import N_LANES
from tctl._util.codes import share
from tctl._util.types import Floats, Integers, Offsets
from tctl.data.corpus import Corpus
from tctl.data.scores.ratings import Ratings
from tctl.rewards.content.fit import learn_scores
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.content.lesson import Lesson
from tctl.rewards.content.rows import traced
from tctl.rewards.content.value import table_of

N_FOLDS = N_LANES


def cross_fitted(corpus: Corpus, trained: Offsets, fold: Integers, n_threads: int | None) -> Floats:
    """Per dialogue, in standard scores, from those `trained` on that are in other folds.

    They are for ranking a log and not for training an agent, so they read its words, and guard no ending.
    """
    sample = corpus.take(trained)
    inputs = Inputs.learn(sample, None, True, [])
    lesson = Lesson(sample, inputs, Ratings.of(sample, clip_outliers=False), n_threads)
    is_seen = 1.0 * (fold[trained, None] != np.arange(N_FOLDS))
    keys, lines = learn_scores(lesson, is_seen)
    log, table = inputs.log_of(corpus), table_of(inputs, keys, lines.weights)
    products = traced(inputs, log, np.arange(len(corpus)), corpus.lengths, table, n_threads)
    predicted = products[corpus.offsets[1:] - 1, fold] + lines.intercepts[fold]
    # The other folds' mean is low just where this fold's is high, so it is left out.
    means = share((is_seen * lesson.scores[:, None]).sum(axis=0), is_seen.sum(axis=0))
    return np.asarray(predicted.clip(lesson.scores.min(), lesson.scores.max()) - means[fold])
