"""What a log's propensities say about how its actions were chosen.

Where an action always had the same probability in a state, chance alone chose it. Where its probability
varied, the logger knew something that the state does not show. Its decisions must then be weighted by the
inverse of their probability before they are compared, and even the best action may do worse than the logger.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tctl._core.mdp import visits as kernel
from tctl._util.codes import rank_rows, share, sum_by
from tctl._util.types import Flags, Floats, Integers, Steps
from tctl.data.corpus import Corpus, uniform
from tctl.mdp.graph import Graph, sum_rows

# A relative spread below this is rounding.
_STEADY = 0.02
#: A propensity from here up is 1.
NO_CHOICE = 1 - 1e-9
_STANDARD_ERRORS = 2.5
# A pair still counts as always possible if this share of its state's decisions could not have taken it.
_MOST_FORCED = 0.01


def has_propensities(corpus: Corpus) -> bool:
    """Whether the log says that it drew its actions at random. A column of ones says that it did not."""
    if corpus.propensity is None:
        return False
    # Nearly every such log shows it at once, and a fit has no time to read the whole column.
    return bool((corpus.propensity[:1000] < NO_CHOICE).any() or (corpus.propensity < NO_CHOICE).any())


@dataclass(frozen=True, eq=False)
class Freedom:
    """How freely each pair of a graph was chosen. Counts are weighted like the dialogues."""

    #: Whether its probability varied.
    informed: Flags
    #: Its decisions, and those among them that had a probability of 1.
    count: Floats
    forced: Floats
    #: At most how many of its state's decisions could have taken it.
    reach: Floats

    def possible(self, graph: Graph, is_fixed: Flags | np.bool_ = np.False_) -> Flags:
        """The pairs that had a chance whenever their state's action was not a fixed one.

        The log cannot tell what any other would do in place of the rest, since it never met their cases.
        """
        free, forced = (graph.in_own_state(n * ~is_fixed) for n in (self.count, self.forced))
        return np.asarray(np.maximum(free - self.reach, forced - self.forced) <= _MOST_FORCED * free)


@dataclass(frozen=True, eq=False)
class Propensities:
    freedom: Freedom
    #: Per decision, the probability of its pair's action, which may merge several logged ones.
    chance: Floats
    _steps: Steps
    _pair_of_move: Integers

    @classmethod
    def of(cls, corpus: Corpus, graph: Graph, pair_of_move: Integers, weight: Floats | None = None) -> Self:
        """Of a corpus that has them. `weight` is per dialogue."""
        assert corpus.propensity is not None
        n_moves, logged = len(pair_of_move), (corpus.steps, corpus.offsets, corpus.propensity)
        stands_for = uniform(1.0, len(corpus)) if weight is None else weight
        # A choice is a state with one logged action.
        sizes = graph.n_pairs, len(corpus.actions)
        choice_of_move, examples = rank_rows([pair_of_move, corpus.transitions.action], sizes, n_moves)
        pair_of_choice = pair_of_move[examples]

        def by_choice(by_move: Floats) -> Floats:
            return sum_rows(by_move, choice_of_move, len(examples)).T

        def by_pair(values: Floats | Flags) -> Floats:
            return sum_by(pair_of_choice, values, graph.n_pairs)

        count, mass, squares, forced = by_choice(
            kernel.propensity_sums(*logged, stands_for, NO_CHOICE, n_moves)
        )
        # By Cauchy and Schwarz, the two sides are equal only if all of a choice's propensities are.
        varies = count * squares > (1 + _STEADY**2) * mass**2
        part = share(count, by_pair(count)[pair_of_choice])
        chance = corpus.propensity
        # Where a pair merges several logged actions, each had only its part of the pair's chance.
        if np.any(part[count > 0] < 1):
            chance = np.minimum(share(chance, part[choice_of_move][corpus.steps]), 1)
        count, informed = by_pair(count), by_pair(varies) > 0
        decisions = reach = graph.in_own_state(count)
        # Steady propensities that add up to 1 leave no room for cases in which some action had no chance.
        typical = by_pair(share(part * count[pair_of_choice], mass))
        if (in_doubt := graph.in_own_state(typical + 2 * informed) > 1 + _STEADY).any():
            # The inverse propensities of an action that was always possible add up to its state's decisions.
            most, own, scatter = map(
                by_pair, by_choice(kernel.reach_sums(*logged, chance, stands_for, n_moves))
            )
            error = np.sqrt(np.maximum(scatter * share(decisions, most) + graph.in_own_state(own) - own, 0))
            reach = np.where(in_doubt, most + _STANDARD_ERRORS * error, decisions)
        return cls(Freedom(informed, count, by_pair(forced), reach), chance, corpus.steps, pair_of_move)

    @cached_property
    def pair(self) -> Integers:
        """Per decision."""
        return self._pair_of_move[self._steps]

    def ratios(self) -> Floats:
        """Per decision, the weight that makes its pair look chosen by chance alone. A pair's average 1."""
        informed, inverse = self.freedom.informed, 1 / self.chance
        count = np.bincount(self.pair, minlength=len(informed)).astype(np.float64)
        scale = share(count, sum_by(self.pair, inverse, len(informed)))
        return np.where(informed[self.pair], inverse * scale[self.pair], 1.0)
