"""A learnt reward. Every method's has the form

    R(s, a, s') = own(s, a, s') + γ·Φ(s') − Φ(s)

The potentials Φ move credit to the turns that earn it and cancel in the sum, so a dialogue's return is
Σ γ^t·own + γ^T·Φ(final state) − Φ(first state). The start bonus, which is paid only on request, adds
Φ(first state) to the first reward. Φ is a planner's value under the best policy, and is optimistic.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tctl._core.corpus import steps
from tctl._util import archive, parallel
from tctl._util.codes import sum_by
from tctl._util.sharing import once
from tctl._util.types import Floats
from tctl.data.corpus import Corpus
from tctl.data.states.space import Moves, Space
from tctl.errors import truth
from tctl.mdp.corpus_mdp import first_steps
from tctl.mdp.counted_mdp import UNDISCOUNTED
from tctl.policies.safe import MIN_COUNT, Evidence, SafePolicy
from tctl.rewards.discrete.formula import Formula, Turns, total, turns_of
from tctl.rewards.discrete.online import Step, online_reward

_DECISIONS_PER_PIECE = 1 << 20
# Each state is taken to have had this many more scores, all average, so that one score makes no forecast.
_AVERAGE_SCORES = 2


class Terms(NamedTuple):
    """Φ(s), own(s, a, s') and Φ(s') of each of a corpus's transitions."""

    before: Floats
    own: Floats
    after: Floats


class Reward(ABC):
    """What `fit` produces. It never changes, so threads may share it."""

    space: Space
    gamma: float
    #: A dialogue's prediction less its return with the start bonus.
    offset: float
    #: Whether the formula needs a state's labels, which take time to code.
    reads_labels: ClassVar[bool] = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "step"}

    @abstractmethod
    def formula(self, done: bool) -> Formula:
        """The reward of a turn that ends the dialogue, or of one that does not."""

    @abstractmethod
    def evidence(self) -> Evidence: ...

    @abstractmethod
    def to_tree(self) -> archive.Tree: ...

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: archive.Tree) -> Self: ...

    @cached_property
    def policy(self) -> SafePolicy:
        return SafePolicy.of(self.evidence(), (), MIN_COUNT, None)

    @cached_property
    def step(self) -> Step:
        return online_reward(self.space, self.gamma, self.formula(False), self.formula(True))

    @cached_property
    def expected_scores(self) -> Floats:
        """The mean score of the logged dialogues that came to each state, then the mean of all.

        The counted MDP's values would be far off wherever the state hides how much of a dialogue is left.
        """
        evidence = self.evidence()
        mdp, log = evidence.mdp, evidence.fingerprint
        lead = np.zeros(mdp.graph.n_states)
        if (scores := log.pair_scores.get()) is not None:
            totals = mdp.graph.by_state(mdp.pair_count * scores.mean.mean(axis=0))
            lead = log.spread * totals / (mdp.visits + _AVERAGE_SCORES / log.scored_share)
        return np.asarray(self._mean_prediction() + np.append(lead, 0))

    def _mean_prediction(self) -> float:
        """Of the training log, by its counts. It stands for the mean score, which a model does not keep."""
        space, mdp = self.space, self.evidence().mdp
        graph, n_actions = mdp.graph, np.int64(len(space.actions))
        # The pooled state has no labels.
        rows = np.vstack([space.states.rows, np.full((1, len(space.states.names)), -1)])

        def turns(pair: Any, after: Any, labels_after: Any) -> Turns:
            state, action = graph.pair_state[pair], graph.pair_action[pair]
            return Turns(state, action, after, list(rows[state].T), list(labels_after[after].T), n_actions)

        inner = turns(graph.edge_pair[: graph.n_inner], graph.successor, rows)
        endings = turns(graph.ending_pair, graph.ending_final, space.finals.rows)
        going_on, ending = self.formula(False), self.formula(True)
        at_end = total(ending.own, endings) + self.gamma * total(ending.after, endings)
        earned = mdp.expect(np.append(total(going_on.own, inner), at_end))
        (value,) = mdp.values(mdp.logged, earned, min(self.gamma, UNDISCOUNTED))
        starts = mdp.visits - sum_by(graph.successor, mdp.edge_count[: graph.n_inner], graph.n_states)
        starts = starts.clip(0)
        return self.offset + float(np.average(value, weights=starts if starts.any() else None))

    def terms(self, corpus: Corpus, moves: Moves | None = None) -> Terms:
        """Pass the corpus's `moves` if they are at hand."""
        space, labelled = self.space, self.reads_labels
        found = moves or once((Moves, space, corpus), lambda: space.find_moves(corpus))
        continuing, endings = once(
            (turns_of, space, corpus, labelled), lambda: turns_of(space, corpus, found, with_labels=labelled)
        )
        both = zip(self.formula(False), self.formula(True), strict=True)
        return Terms(*(np.append(total(inner, continuing), total(last, endings)) for inner, last in both))

    def rewards(self, corpus: Corpus, start_bonus: bool, n_threads: int | None = None) -> Floats:
        terms = self.terms(corpus)
        with_bonus = terms.own + self.gamma * terms.after
        plain = with_bonus - terms.before
        on_first_turn = with_bonus if truth("start_bonus", start_bonus) else plain
        out = np.empty(corpus.n_decisions)

        def fill(part: slice) -> None:
            steps.look_up(corpus.steps, _offsets(corpus, part), on_first_turn, plain, out)

        _for_parts(fill, corpus, n_threads)
        return out

    def baselines(self, corpus: Corpus) -> Floats:
        """Each dialogue's prediction less its return without the start bonus."""
        return self.terms(corpus).before[first_steps(corpus)] + self.offset

    def returns(self, corpus: Corpus, n_threads: int | None = None) -> Floats:
        """Each dialogue's return with the start bonus. Summing the rewards would let rounding split ties."""
        terms = self.terms(corpus)
        out = np.empty(len(corpus))

        def fill(part: slice) -> None:
            steps.sum_returns(
                corpus.steps, _offsets(corpus, part), terms.own, terms.after, self.gamma, out[part]
            )

        _for_parts(fill, corpus, n_threads)
        return out


def _offsets(corpus: Corpus, part: slice) -> Any:
    return corpus.offsets[part.start : part.stop + 1]


def _for_parts(fill: Callable[[slice], None], corpus: Corpus, n_threads: int | None) -> None:
    parts = parallel.pieces(len(corpus), corpus.n_decisions // _DECISIONS_PER_PIECE)
    parallel.run(lambda i: fill(parts[i]), len(parts), n_threads)
