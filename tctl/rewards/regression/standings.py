"""How the dialogues that each of a model's terms describes fare under the whole model, beside the others.

A term's own amount can have either sign, since related terms make up for it. So "no misunderstandings" may
carry a cost in a model that ranks those dialogues first.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tctl._util.codes import look_up, rank_rows, sum_by
from tctl.data.corpus import Corpus
from tctl.data.recode import compacted
from tctl.rewards.discrete.formula import turns_of
from tctl.rewards.regression.effects import transition_keys
from tctl.rewards.regression.model import RegressionModel

_MOST_DIALOGUES = 20_000


class Standing(NamedTuple):
    #: Its kind, feature, label and action, as in `cost_table`.
    term: dict[str, Any]
    #: The mean predicted score of the dialogues that have it, less that of the others.
    lead: float
    share: float

    @property
    def importance(self) -> float:
        """The spread of the predictions that it accounts for."""
        return abs(self.lead) * float(np.sqrt(self.share * (1 - self.share)))


def standings(model: RegressionModel, corpus: Corpus) -> list[Standing]:
    """The most important first. Only dialogues that ended count, and of a large log a sample."""
    ended = np.random.default_rng(0).permutation(np.flatnonzero(~corpus.truncated))
    sample = compacted(corpus.take(ended[:_MOST_DIALOGUES]))
    return sorted(_standings(model, sample), key=lambda each: -each.importance)


def _standings(model: RegressionModel, corpus: Corpus) -> Iterator[Standing]:
    space, n, predicted = model._regression.space, len(corpus), model.predict(corpus)
    corpus = model.recode(corpus)
    continuing, endings = turns_of(space, corpus, space.find_moves(corpus), with_labels=True)
    dialogue = np.repeat(np.arange(n), corpus.lengths)
    for effect in model._regression.effects:
        keys, transitions = transition_keys(continuing, endings, effect.kind, effect.feature, effect.second)
        n_keys = len(effect.keys)
        place = np.full(len(corpus.transitions), n_keys)
        place[transitions] = look_up(effect.keys, np.arange(n_keys), keys, n_keys)
        places = place.take(corpus.steps)
        _, once_each = rank_rows([dialogue, places], [n, n_keys + 1], len(places))
        key, holder = places[once_each], dialogue[once_each]
        counts = np.bincount(key, minlength=n_keys)[:n_keys]
        excess, terms = sum_by(key, predicted[holder] - predicted.mean()), effect.describe(space)
        for i in np.flatnonzero((counts > 0) & (counts < n)).tolist():
            lead = float(excess[i] / counts[i] + excess[i] / (n - counts[i]))
            yield Standing({name: column[i] for name, column in terms.items()}, lead, float(counts[i] / n))
