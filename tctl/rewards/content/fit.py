"""One fit of a content model.

A ridge regression predicts the score from a whole dialogue. `calibration` turns its prediction for a
beginning into the score to expect, and `endings` guards it against quitting. Both need predictions for
dialogues that were not trained on, so a regression has four lanes: one sees everything, and each of the
others lacks a third of a sample.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tctl._core.content.listener import Signal
from tctl._core.content.products import N_LANES
from tctl._util.types import Floats, Offsets
from tctl.data.corpus import Corpus
from tctl.data.scores.ratings import Ratings
from tctl.rewards.content.calibration import HeldOutTurns
from tctl.rewards.content.endings import learn_guard
from tctl.rewards.content.facts import explained_scores, hidden_facts, share_left
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.content.lesson import Lesson
from tctl.rewards.content.priors import priors
from tctl.rewards.content.ridge import Lines, solve
from tctl.rewards.content.value import ContentValue, table_of

_SAMPLED = 1500


def fit_value(
    corpus: Corpus, inputs: Inputs, ratings: Ratings, n_threads: int | None, notes: list[str]
) -> ContentValue:
    lesson = Lesson(corpus, inputs, ratings, n_threads)
    scores, weight = lesson.scores, lesson.weight
    sample, lane = lesson.sample(weight > 0, _SAMPLED)
    is_seen = np.ones((len(scores), N_LANES))
    is_seen[sample, lane] = 0
    keys, lines = learn_scores(lesson, is_seen)

    # Lane 0 holds nothing out, so here it passes on the dialogues' progress instead.
    table = table_of(inputs, keys, lines.weights * (np.arange(N_LANES) > 0))
    table[Signal.PROGRESS, 0] = 1
    trace, lengths = lesson.trace(sample, table), corpus.lengths[sample]
    lane_of_turn = np.repeat(lane, lengths)
    predicted = trace[np.arange(len(trace)), lane_of_turn] + lines.intercepts[lane_of_turn]
    held_out = HeldOutTurns(predicted, trace[:, 0], lengths, scores[sample], weight[sample])
    notes += held_out.notes()

    intercept = float(lines.intercepts[0])
    curves: dict[str, Any] = {"lowest": float(scores.min()), "highest": float(scores.max())}
    curves |= {"intercept": intercept} | held_out.lines(intercept)
    table[keys] = lines.weights * (np.arange(N_LANES) == 0)
    guard = learn_guard(lesson, table[:, 0], curves, notes)
    table[guard.keys, 1] = guard.weights
    has_weight = np.zeros(len(table), np.bool_)
    has_weight[keys] = has_weight[guard.keys] = True
    keys = np.flatnonzero(has_weight)
    return ContentValue(inputs, keys, table[keys, :2], curves | guard.ramps, *ratings.moments())


def learn_scores(lesson: Lesson, is_seen: Floats) -> tuple[Offsets, Lines]:
    """The keys, and a regression in each lane. `is_seen` says by dialogue and lane what may teach it."""
    facts, weight = hidden_facts(lesson.corpus), lesson.weight
    has_facts = ~np.isnan(facts).all(axis=1)
    taught = np.flatnonzero((weight > 0) | has_facts)
    rows = lesson.rows(taught, lesson.corpus.lengths[taught], np.full(len(taught), -1))
    prior, _ = priors(lesson.inputs, rows)
    of_scores = (weight[:, None] * is_seen)[taught]
    scores, facts, has_facts = lesson.scores[taught], facts[taught], has_facts[taught, None]
    if weight[taught].all():
        # Facts teach through the dialogues that have no score, and there are none.
        return rows.keys, solve(rows, prior, scores[:, None], of_scores)

    # What the facts explain is learnt from all the dialogues that have them, and the rest from the scores.
    explained = explained_scores(facts, scores, of_scores * has_facts)
    first = solve(rows, replace(prior, bounds=0 * prior.bounds), explained, is_seen[taught] * has_facts)
    rest = scores[:, None] - np.where(has_facts, explained, first.of(rows))
    smaller = replace(prior, variance=prior.variance * share_left(rest[:, 0], of_scores[:, 0]))
    second = solve(rows, smaller, rest, of_scores)
    return rows.keys, Lines(first.weights + second.weights, first.intercepts + second.intercepts)
