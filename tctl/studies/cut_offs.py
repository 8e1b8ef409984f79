"""What the rest of a cut-off dialogue is worth, and how far an estimate that uses that may be off.

A cut-off dialogue is given the value of its last state in the counted MDP. That value was not observed, so an
estimate that uses it needs two amendments:

1. The value is itself an estimate, made from the turns of other dialogues. Their surprises are part of the
   error, in proportion to how often the cut-off dialogues would have passed through the same states.
2. The state may forget something that counts in the score, such as an earlier action's cost. The dialogues
   that did end show that, as the gap between their score and the usual one of their ending. Cut-off dialogues
   are taken to have the same mean gap as those that ended on their own side of the comparison, of
   which each counts by how often its steps led to a cut.
"""

from functools import cached_property

import numpy as np

from tctl._util.codes import share, sum_by
from tctl._util.types import Codes, Flags, Floats, Steps
from tctl.mdp.corpus_mdp import CorpusMdp
from tctl.mdp.visits import sum_by_dialogue

# The rest of a dialogue is followed for this many mean lengths.
_HORIZON = 50
# No one dialogue may stand for very many, and if none is like the cut-off ones, all stand for them equally.
_LEAST_ODDS, _MOST_ODDS = 1e-3, 20


class CutOffs:
    """The cut-off dialogues of a corpus without dead ends. If it has none, nothing here costs any time.

    Scores and weights are per dialogue. A cut-off dialogue's score is not read.
    """

    def __init__(self, mdp: CorpusMdp, weight: Floats, paid: Floats | None = None) -> None:
        """`mdp` must have been counted with that `weight`. `paid` is each decision's part of the score."""
        self._paid = paid
        self._all_paid = 0.0 if paid is None else np.add.reduceat(paid, mdp.corpus.offsets[:-1])
        self._mdp, self._corpus, self._weight = mdp, mdp.corpus, weight

    def __bool__(self) -> bool:
        return self._corpus.n_truncated > 0

    def completed(self, score: Floats) -> Floats:
        """The scores, with what the logged behaviour would still have earned in place of those cut off."""
        if not self:
            return score
        values = self._values(self.at_end(score), self._mdp.logged)
        return np.where(self._cut, self._all_paid + values[self._last_state], score)

    def later_visits(self, weight: Floats, policy: Floats) -> Floats:
        """How often the cut-off dialogues, so weighted, would still visit each state under a policy."""
        corpus, visits = self._corpus, np.zeros(self._mdp.graph.n_states)
        if not self:
            return visits
        starts = sum_by(self._last_state, weight * self._cut, len(visits))
        horizon = _HORIZON * corpus.n_decisions // (len(corpus) - corpus.n_truncated)
        for sign in (1, -1):
            if (part := np.maximum(sign * starts, 0)).any():
                visits += sign * part.sum() * self._mdp.occupancy(policy, part, horizon)[0]
        return visits

    def amendment(self, pull: Floats, score: Floats, policy: Floats | None = None) -> tuple[float, Floats]:
        """What to add to the estimate Σ pull·completed score, and to each dialogue's influence on it.

        `policy` is the one whose values completed the scores. The default is the logged behaviour.
        """
        if not self:
            return 0.0, np.zeros(len(pull))
        mdp, corpus, at_end = self._mdp, self._corpus, self.at_end(score)
        policy = mdp.logged if policy is None else policy
        state, values = mdp.graph.pair_state, self._values(at_end, policy)
        reliance = share(self.later_visits(pull, policy)[state] * policy, mdp.pair_count)
        # A decision's surprise is its step in value, plus what it earned.
        step = mdp.ahead(values)[mdp.edge_of_move] - values[state[mdp.pair_of_move]]
        influence = (
            sum_by_dialogue(corpus, reliance[mdp.pair_of_move] * step) + reliance[self.last_pair] * at_end
        )
        if self._paid is not None:
            influence += sum_by_dialogue(corpus, reliance[mdp.pair_of_move], self._paid)
        influence *= self._weight
        forgotten = self._forgotten(pull, score)
        return float(forgotten.sum()), influence + forgotten

    def _forgotten(self, pull: Floats, score: Floats) -> Floats:
        """Each ended dialogue's part in what the last states of the cut-off ones do not show."""
        ended, ending = ~self._cut, self.last_pair
        weight, score = self._weight * ended, np.where(ended, score - self._all_paid, 0)
        total_weight = sum_by(ending, weight)
        gap = ended * (score - share(sum_by(ending, weight * score), total_weight)[ending])
        side = (pull > 0).astype(np.int32)
        stands_for = ended * pull * self._odds_of_a_cut
        stands_for *= share(sum_by(side, np.abs(pull) * ~ended), sum_by(side, np.abs(stands_for)))[side]
        # Each dialogue also moves its ending's usual score. This changes the influences, and not their sum.
        stands_for -= weight * share(sum_by(ending, stands_for), total_weight)[ending]
        return np.asarray(stands_for * gap)

    def at_end(self, score: Floats) -> Floats:
        """What each dialogue's last decision earns, beyond what it was paid."""
        return np.where(self._cut, 0, score - self._all_paid)

    def _values(self, at_end: Floats, policy: Floats) -> Floats:
        mdp = self._mdp
        earned = self._paid_by_pair + sum_by(self.last_pair, self._weight * at_end, mdp.graph.n_pairs)
        return np.asarray(mdp.values(policy, share(earned, mdp.pair_count))[0])

    @cached_property
    def _paid_by_pair(self) -> Floats | float:
        if self._paid is None:
            return 0.0
        by_move = sum_by(self._corpus.steps, self._paid * np.repeat(self._weight, self._corpus.lengths))
        return sum_by(self._mdp.pair_of_move[: len(by_move)], by_move, self._mdp.graph.n_pairs)

    @cached_property
    def _odds_of_a_cut(self) -> Floats:
        """Per dialogue, how many with the same steps were cut off for each that was not."""
        mdp, corpus = self._mdp, self._corpus
        cuts = sum_by(mdp.edge_of_move[self._last_move], self._weight * self._cut, mdp.graph.n_edges)
        goes_on = np.maximum(1 - share(cuts, mdp.edge_count), 1 / _MOST_ODDS)
        whole = np.exp(sum_by_dialogue(corpus, np.log(goes_on)[mdp.edge_of_move]))
        return np.asarray(1 / np.clip(whole, 1 / _MOST_ODDS, 1 - _LEAST_ODDS) - 1)

    @cached_property
    def _last_move(self) -> Steps:
        return self._corpus.steps[self._corpus.offsets[1:] - 1]

    @cached_property
    def _cut(self) -> Flags:
        return self._corpus.truncated

    @cached_property
    def last_pair(self) -> Codes:
        """Per dialogue."""
        return self._mdp.pair_of_move[self._last_move]

    @cached_property
    def _last_state(self) -> Codes:
        """Where each dialogue was cut off. It is 0 after an ending."""
        return np.where(self._cut, self._mdp.moves.after[self._last_move], 0)
