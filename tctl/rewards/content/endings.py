"""The guard against quitting: an ending that is unlike the log's loses its worth.

Short dialogues often score well, because they were over quickly. A model of the score alone would pay an
agent for making any dialogue short. So a second regression tells real endings from early ones. The early ones
close with the real ending's action, so that only what the agent does not control can tell them apart.
"""

from typing import Any, NamedTuple

import numpy as np

from tctl._core.content import logged
from tctl._core.content.listener import Signal
from tctl._core.content.products import N_LANES
from tctl._util.types import Floats, Offsets
from tctl.data.corpus import Corpus
from tctl.rewards.content.lesson import Lesson
from tctl.rewards.content.priors import priors
from tctl.rewards.content.ridge import solve
from tctl.rewards.content.rows import Lanes

_SAMPLED = 600
# The kinds of row, and how much each counts in the regression. The last two are only there to be tried.
_REAL, _CLOSED_ANYWHERE, _CLOSED_HALFWAY, _STOPPED_HALFWAY = range(4)
_IMPORTANCE = np.array([1, 1, 0, 0])
# The shares of real endings that may lose some worth, for their content and for their shortness. That spoils
# the ranking, so the first pair that is enough is used.
_DOUBTED = ((0.005, 0.03), (0.005, 0.05), (0.01, 0.05), (0.02, 0.05), (0.03, 0.05), (0.05, 0.05))
# In standard scores, what quitting halfway must lose on average. Where that is out of reach, a stricter pair
# must take this much more from it.
_LEAST_LOSS, _WORTH_DOUBTING = 0.05, 0.15
_LEAST_RAMP = 0.1


class EndingGuard(NamedTuple):
    keys: Offsets
    weights: Lanes
    #: The members of the kernels' `Curves` by which an ending loses its worth.
    ramps: dict[str, list[float]]


def learn_guard(
    lesson: Lesson, score_weights: Lanes, curves: dict[str, Any], notes: list[str]
) -> EndingGuard:
    """`score_weights` are by key, and `curves` has all its members but the ramps."""
    corpus = lesson.corpus
    ended, lane = lesson.sample(~corpus.truncated, _SAMPLED)
    lengths = corpus.lengths[ended]
    longer = np.flatnonzero(lengths > 2)
    rng, last = np.random.default_rng(0), corpus.offsets[ended + 1] - 1
    anywhere, halfway = rng.integers(1, lengths[longer] - 1), (lengths[longer] + 1) // 2
    tempting = rng.choice(_best_paid(corpus, last, lesson.scores[ended]), len(longer))
    source = np.concatenate([np.arange(len(ended)), longer, longer, longer])
    kind = np.repeat(np.arange(4), [len(ended), *[len(longer)] * 3])
    closings = np.full(len(kind), -1)
    closings[kind == _CLOSED_ANYWHERE], closings[kind == _CLOSED_HALFWAY] = last[longer], tempting
    kept = np.concatenate([lengths, anywhere, halfway, halfway])
    # In this order each dialogue is read once.
    order = np.lexsort((kept, source))
    source, kind = source[order], kind[order]
    rows = lesson.rows(ended[source], kept[order], closings[order])

    importance = (lane[source, None] != np.arange(N_LANES)) * _IMPORTANCE[kind, None]
    lines = solve(rows, priors(lesson.inputs, rows)[1], 1.0 * (kind == _REAL)[:, None], importance)

    # Each row's products as the finished model will have them, but for a likeness that was not trained on it.
    weights = np.zeros_like(lines.weights)
    weights[:, 0] = score_weights[rows.keys]
    weights[Signal.PROGRESS, 2] = weights[Signal.VARIETY, 3] = 1
    products = rows.times(weights).astype(np.float64)
    products[:, 1] = lines.of(rows)[np.arange(rows.n_rows), lane[source]] - lines.intercepts[0]

    choices = [
        _ramps(products[kind == _REAL], products[kind == _CLOSED_ANYWHERE], *pair) for pair in _DOUBTED
    ]
    values = np.array(
        [logged.values(products, np.ones(len(kind), np.uint8), curves | ramps) for ramps in choices]
    )
    gains = values - values[:, kind == _REAL][:, source]
    gains = np.stack([gains[:, kind == way] for way in (_CLOSED_HALFWAY, _STOPPED_HALFWAY)], axis=1)
    # By choice, and by way of quitting.
    gain = gains.mean(axis=2) if len(longer) else np.full((len(choices), 2), -np.inf)
    least = gain.min(axis=0)
    is_enough = gain <= np.where(least > -_LEAST_LOSS, least + _WORTH_DOUBTING, -_LEAST_LOSS)
    if least.max() > -_LEAST_LOSS:
        notes.append(
            "A dialogue that the agent ends halfway can look like a real one that ended there, and then "
            "loses nothing. Unless ending early is really as good, do not let an agent in training end one."
        )
    return EndingGuard(rows.keys, lines.weights[:, 0], choices[is_enough.argmax(axis=0).max()])


def _best_paid(corpus: Corpus, last: Offsets, scores: Floats) -> Offsets:
    """Those of some last decisions whose action goes with the best standard scores, where 0 is unknown."""
    _, action = np.unique(corpus.transitions.action[corpus.steps[last]], return_inverse=True)
    # The 5 keeps a rare action from winning by luck.
    merit = np.bincount(action, scores) / (np.bincount(action) + 5)
    return np.compress(action == merit.argmax(), last)


def _ramps(real: Floats, early: Floats, unlike: float, short: float) -> dict[str, list[float]]:
    """For each measure, where an ending keeps none of its worth, and where it keeps all."""
    likeness = float(np.quantile(real[:, 1], unlike, method="lower"))
    progress = float(np.quantile(real[:, 2], short, method="lower"))
    typical = float(np.median(early[:, 1])) if len(early) else likeness
    variety = float(real[:, 3].max())
    # The margins keep rounding from tipping the most unusual real dialogue over an edge.
    return {
        "likeness": [min(typical, likeness - _LEAST_RAMP), likeness - 1e-5],
        "progress": [progress - 0.6, progress - 1e-5],
        "variety": [variety + 0.5, variety + 1e-5],
    }
