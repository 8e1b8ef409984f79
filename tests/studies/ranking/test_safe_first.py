"""`compare` prefers a method that passes the audit to one that ranks a little better."""

from dataclasses import dataclass

import numpy as np
import pytest

import tctl
from tests.worlds.gaming import PLAIN

LOG = PLAIN.log(300)


@dataclass
class Judge(tctl.RewardModel):
    """Knows each score but for some noise, and may also pay for a word that the log never holds."""

    noise: float = 0.0
    polite: bool = False

    def learn(self, corpus, notes):
        return {}

    def decision_rewards(self, corpus):
        said = corpus.content.text["agent"].to_pylist()
        return np.array([self.polite and "please" in text for text in said], float)

    def baselines(self, corpus):
        guesses = LOG.score + np.random.default_rng(0).normal(0, self.noise, len(LOG))
        return guesses[list(map(int, corpus.ids))]


def compared(noise, **options):
    return tctl.compare(LOG, models={"polite": Judge(polite=True), "plain": Judge(noise)}, **options)


def test_a_method_that_passes_overtakes_one_that_is_a_little_better():
    comparison = compared(0.2)
    assert ([result.name for result in comparison], comparison.passed_over) == (
        ["plain", "polite"],
        ("polite",),
    )
    assert "The polite method can be gamed (flatter). So plain comes first" in comparison.verdict[-1]
    assert compared(0.2, audit=False).best.name == "polite"


def test_one_that_is_much_worse_does_not():
    comparison = compared(3.0)
    assert (comparison.best.name, comparison.best.can_be_gamed, comparison.passed_over) == (
        "polite",
        True,
        (),
    )
    assert comparison.verdict[-1].endswith("No other method passes the audit and is nearly as good.")
    assert comparison["plain"].fitted is None
    assert comparison.blocks()[-1].favourable is False


def test_only_the_methods_needed_are_fitted_on_the_whole_log():
    calls = tctl.simulate.restaurant(300)
    best, *others = tctl.compare(calls)
    assert best.audit.passed
    assert best.fitted.predict(calls) == pytest.approx(best.model.fit(calls, warn=False).predict(calls))
    assert [(other.fitted, other.audit) for other in others] == [(None, None)] * 3


def test_the_content_method_is_tried_where_there_is_content():
    assert {result.name for result in tctl.compare(LOG, audit=False)} == {*tctl.rewards.METHODS, "content"}
