"""Finds the state features, and pairs of them, that change what an action is worth.

Most do not, and a column for each of their labels and each action would slow the fit and blur the rest. So a
cross joins the regression only if, among turns with the same labels, the action predicts what the regression
left unexplained.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tctl._util.codes import rank_rows, sum_by
from tctl._util.types import Floats, Integers
from tctl.rewards.regression.design import MAX_COLUMNS
from tctl.rewards.regression.effects import PAIRED_LABELS, Effect
from tctl.rewards.regression.sample import Sample
from tctl.rewards.regression.training import Training

_FALSE_ALARMS = 0.01
_MOST_PER_ROUND = 4
# Pairs grow with the square of the features. Those with the fewest labels are tried first.
_LEAST_PAIRS_TRIED, _PAIRS_TIMES_TRANSITIONS = 45, 5_000_000


def missing_crosses(
    training: Training, sample: Sample, earned: Floats, present: Sequence[Effect]
) -> list[Effect]:
    """The crosses that a model most lacks, given what it pays each of the sample's transitions.

    Pairs wait until no single feature is missing.
    """
    continuing, endings = training.continuing, training.endings
    actions = np.append(continuing.action, endings.action)[sample.transitions]
    labels = [
        np.append(*parts)[sample.transitions] for parts in zip(continuing.labels, endings.labels, strict=True)
    ]
    sizes, n_actions = (
        [len(column.labels) for column in training.space.states.encoders],
        len(training.space.actions),
    )
    residuals = sample.residuals(earned)
    sums = [sample.by_transition(residuals**power) for power in range(3)]

    pairs = [
        (i, j)
        for i, j in combinations(range(len(sizes)), 2)
        if sizes[j] < PAIRED_LABELS and sizes[i] * sizes[j] * n_actions <= MAX_COLUMNS
    ]
    pairs.sort(key=lambda pair: sizes[pair[0]] * sizes[pair[1]])
    del pairs[max(_LEAST_PAIRS_TRIED, _PAIRS_TIMES_TRANSITIONS // len(actions)) :]

    def situations(features: tuple[int, ...]) -> tuple[Integers, int]:
        if len(features) == 1:
            return labels[features[0]], sizes[features[0]]
        i, j = features
        return labels[i].astype(np.int64) * sizes[j] + labels[j], sizes[i] * sizes[j]

    fitted = {(effect.kind, effect.feature, effect.second) for effect in present}
    for kind, tried in (("state_and_action", [(i,) for i in range(len(sizes))]), ("pair_and_action", pairs)):
        found = []
        for features in tried:
            if (kind, *features, 0)[:3] not in fitted:
                excess, p_value = _test(*situations(features), actions, n_actions, sums)
                found += [(-excess, features)] * (p_value < _FALSE_ALARMS / len(tried))
        if found:
            return [training.effect(kind, *features) for _, features in sorted(found)[:_MOST_PER_ROUND]]
    return []


def _test(
    situation: Integers, n_situations: int, action: Integers, n_actions: int, sums: Sequence[Floats]
) -> tuple[float, float]:
    """How far χ² exceeds its mean, and its p-value, if in no situation the action affects the residuals.

    `sums` has each transition's number of turns, and the sum of their residuals and of the squares.
    """
    from scipy.special import chdtrc

    cell, examples = rank_rows([situation, action], [n_situations, n_actions], len(action))
    turns, total, squares = (sum_by(cell, per_transition) for per_transition in sums)
    situation = situation[examples]
    share = turns / sum_by(situation, turns)[situation]
    # A cell's own squares keep one freak score from passing for an effect.
    variance = np.maximum(squares, share * sum_by(situation, squares)[situation]) + 1e-9 * turns
    chi_square = float(((total - share * sum_by(situation, total)[situation]) ** 2 / variance).sum())
    freedom = len(situation) - int(np.count_nonzero(np.bincount(situation)))
    return chi_square - freedom, float(chdtrc(freedom, chi_square)) if freedom else 1.0
