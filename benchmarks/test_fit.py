"""Fitting and using reward shaping and TCTL, beside vectorised NumPy."""

from bisect import bisect
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tctl
from tests.oracles import baseline

DIALOGUES_IN_10M_DECISIONS = round(1e7 / tctl.simulate.restaurant(100_000).lengths.mean())


def same_predictions(corpus, logs):
    def agree(ours, theirs):
        model, constant = theirs
        assert_allclose(ours.predict(corpus), model.tctl_return(logs) + constant, atol=1e-8)

    return agree


@pytest.mark.parametrize(
    ("n", "target"),
    [
        pytest.param(DIALOGUES_IN_10M_DECISIONS, 15, id="10M_decisions"),
        pytest.param(1300, 3, id="1300_dialogues"),
    ],
)
def test_fit_tctl(race, size, n, target):
    corpus = tctl.simulate.restaurant(size(n, 1300))
    logs = baseline.from_corpus(corpus)
    race(
        lambda: tctl.TCTL().fit(corpus, warn=False),
        lambda: baseline.fit(logs),
        same_predictions(corpus, logs),
        peer_name="NumPy",
        target=target,
        calls=20 if n == 1300 else 1,
    )


def test_fit_tctl_literal_10M_decisions(race, size):
    # Positive scores: with negative ones and no floor, the best policies never end and all tie.
    corpus = tctl.simulate.restaurant(size(DIALOGUES_IN_10M_DECISIONS, 5000))
    corpus = corpus.with_scores(corpus.score + 11)
    logs = baseline.from_corpus(corpus)

    def peer():
        model = baseline.Tctl(logs, floor=0, monte_carlo=True)
        return model, logs.score.mean() - model.tctl_return(logs).mean()

    race(
        lambda: tctl.TCTL(evaluation="monte_carlo", floor=0).fit(corpus, warn=False),
        peer,
        same_predictions(corpus, logs),
        peer_name="NumPy",
        target=10,
    )


def test_predict_10M_decisions(race, size):
    corpus = tctl.simulate.restaurant(size(DIALOGUES_IN_10M_DECISIONS, 1300))
    logs = baseline.from_corpus(corpus)
    ours, (theirs, constant) = tctl.TCTL().fit(corpus, warn=False), baseline.fit(logs)
    race(
        lambda: ours.predict(corpus),
        lambda: theirs.tctl_return(logs) + constant,
        lambda one, other: assert_allclose(one, other, atol=1e-8),
        peer_name="NumPy",
    )


def steps_of(rows):
    return [
        (row, row["action"], after, row["turn"] == 0, after["action"] is None)
        for row, after in pairwise(rows)
        if row["action"]
    ][:1000]


def race_to_reward(race, model, steps, key, rewards):
    table = {
        (key(s), a, key(after), *flags): r for (s, a, after, *flags), r in zip(steps, rewards, strict=False)
    }

    def look_up(state, action, next_state, *, first, done):
        return table[key(state), action, key(next_state), first, done]

    def each(reward):
        return lambda: [reward(s, a, after, first=first, done=done) for s, a, after, first, done in steps]

    race(
        each(model.step_reward),
        each(look_up),
        np.testing.assert_array_equal,
        peer_name="a dict",
        target=1 / 5,
        calls=10,
    )


def test_step_reward_1000_calls(race):
    model = tctl.TCTL().fit(tctl.simulate.restaurant(1300), warn=False)
    live = tctl.simulate.restaurant(200, seed=1)
    race_to_reward(
        race,
        model,
        steps_of(tctl.log_table(live)),
        itemgetter(*live.features),
        model.rewards(live, start_bonus=True),
    )


def test_step_reward_1000_calls_with_a_binned_number(race):
    rng, edges = np.random.default_rng(0), [0.3, 0.6]
    log = tctl.log_table(tctl.simulate.restaurant(1300)).to_dict()
    log["confidence"] = rng.random(len(log["turn"])).tolist()
    corpus = tctl.read(log, state=["food", "area", "confidence"])
    model = tctl.AdditiveReward(states=tctl.States(bins={"confidence": edges})).fit(corpus)
    steps = steps_of(list(tctl.Table(log)))

    def key(state):
        return state["food"], state["area"], bisect(edges, state["confidence"])

    race_to_reward(race, model, steps, key, model.rewards(corpus, start_bonus=True))
