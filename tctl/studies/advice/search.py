"""The search behind `advise`: in each state, the best swap of one action for another, valued held out.

A swap's lead is the mean score of the dialogues that took the proposed action there, less that of those that
took the current one, with each counted once per visit. It needs no model of the dialogue, and neither
discounts nor charges for turns. Visits are weighted for how often their kind of dialogue is rated, and by the
inverse of their propensity where that varies. Each fold's dialogues value the swap that the other folds
chose.
"""

from copy import copy
from typing import Self

import numpy as np

from tctl._core.studies import swaps as kernel
from tctl._util.codes import share
from tctl._util.types import Flags, Floats, Integers, Offsets
from tctl.mdp.counted_mdp import CountedMdp
from tctl.policies.confounding import SOONER
from tctl.studies.advice.sides import PairVisits, Sides
from tctl.studies.scored_log import ScoredLog

# An action is current behaviour if it is taken at least this often, beside its state's commonest.
_CURRENT = 0.25
# Choosing leans on the counted MDP, which is steadier but may be biased, until a pair has this many visits.
_TRUSTED_VISITS = 50


class Candidates:
    """The swaps that may be advised, sorted by state. Only `free` pairs take part."""

    def __init__(
        self, log: ScoredLog, free: Flags, possible: Flags, min_dialogues: int, randomised: bool, seed: int
    ) -> None:
        mdp, state = log.mdp, log.graph.pair_state
        self.visits = PairVisits(log, free, possible, seed)
        usable = free & (self.visits.n_dialogues >= min_dialogues)
        commonest = np.maximum.reduceat(mdp.pair_count * free, log.graph.first_pair[:-1])[state]
        current, proposed = _all_swaps(state, usable & (mdp.pair_count >= _CURRENT * commonest), usable)

        usual_ends = np.minimum(mdp.ends, log.graph.by_state(mdp.logged * mdp.ends)[state])
        sooner = (mdp.ends[proposed] > usual_ends[current] + SOONER) & (not randomised)
        impossible = ~sooner & ~possible[proposed]
        #: Whether some swap was passed over because it ends dialogues sooner, or was not always possible.
        self.some_end_sooner, self.some_impossible = bool(sooner.any()), bool(impossible.any())
        kept = ~(sooner | impossible | self.visits.rest_on_guesses(current, proposed))
        self._pair_state = state
        self._hold(current[kept], proposed[kept])

    def _hold(self, current: Integers, proposed: Integers) -> None:
        #: Per swap, its pairs.
        self.current, self.proposed = current, proposed
        #: The states that have swaps. Those of states[i] run from first[i] to first[i + 1].
        self.states, first = np.unique(self._pair_state[current], return_index=True)
        self.first = np.append(first, len(self.current))

    def without(self, swaps: list[int]) -> Self:
        fewer = copy(self)
        fewer._hold(np.delete(self.current, swaps), np.delete(self.proposed, swaps))
        return fewer

    def sides(self, swap_of_fold: Integers) -> Sides:
        return self.visits.sides(self.current[swap_of_fold], self.proposed[swap_of_fold])


def _all_swaps(state: Integers, may_go: Flags, may_come: Flags) -> tuple[Integers, Integers]:
    """Each pair that may go, with each other pair of its state that may come."""
    going, coming = np.flatnonzero(may_go), np.flatnonzero(may_come)
    low, high = state[coming].searchsorted([state[going], state[going] + 1])
    sizes = high - low
    current = np.repeat(going, sizes)
    proposed = coming[np.arange(sizes.sum()) + np.repeat(high - sizes.cumsum(), sizes)]
    return current[current != proposed], proposed[current != proposed]


class Chooser:
    """Chooses among the candidates, for many sets of scores at once. It holds nothing per dialogue."""

    def __init__(self, candidates: Candidates) -> None:
        #: Only these pairs, those of some swap, need their scores summed.
        self.pairs, places = np.unique(
            np.append(candidates.current, candidates.proposed), return_inverse=True
        )
        #: Each swap's current and proposed pair, as positions among those.
        self.sides = np.split(places, 2)
        self._first, self._n_dialogues = candidates.first, candidates.visits.n_dialogues[self.pairs]

    def choose(
        self, mdp: CountedMdp, earned: Floats, count: Floats, total: Floats, squares: Floats
    ) -> Offsets:
        """Each state's swap with the highest cautious gain, for each column of sums.

        `earned` is by the dialogues that each pair of the graph ended. The others have a row for each of
        `pairs`: its weight, in one column, and its sums of scores and of their squares.
        """
        rewards = share(earned, mdp.pair_count[:, None])
        modelled = (rewards + mdp.successors(mdp.values(mdp.logged, rewards.T).T))[self.pairs]
        q = (total + _TRUSTED_VISITS * modelled) / (count + _TRUSTED_VISITS)
        sums = (np.ascontiguousarray(columns) for columns in (count[:, 0], q, total, squares))
        return kernel.best_swaps(self._first, self.sides[0], self.sides[1], self._n_dialogues, *sums)
