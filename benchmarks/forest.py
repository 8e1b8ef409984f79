"""The accuracy peer: a random forest on per-dialogue counts of the additive reward's features."""

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor


def counts(corpus):
    moves = corpus.transitions
    n, action, n_actions = len(moves), moves.action.astype(int), len(corpus.actions)
    every, ends = np.arange(n), np.arange(moves.n_inner, n)
    groups = [(every, 0 * action), (every, action), (every, moves.state == moves.next_state), (ends, action)]
    for after in corpus.states.codes[moves.next_state].astype(int).T:
        groups += [(every, after), (every, after * n_actions + action), (ends, after)]
    blocks = []
    for rows, keys in groups:
        distinct, column = np.unique(keys[rows], return_inverse=True)
        blocks.append(sparse.csr_array((np.ones(len(rows)), (rows, column)), shape=(n, len(distinct))))
    steps = np.ones(corpus.n_decisions), corpus.steps.astype(int), corpus.offsets.copy()
    return (
        (sparse.csr_array(steps, shape=(len(corpus), n)) @ sparse.hstack(blocks)).astype(np.float32).toarray()
    )


def fit(features, scores):
    scored = ~np.isnan(scores)
    forest = RandomForestRegressor(100, min_samples_leaf=5, max_features=0.3, n_jobs=-1, random_state=0)
    return forest.fit(features[scored], scores[scored])
