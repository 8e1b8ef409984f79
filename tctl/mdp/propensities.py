"""What a log's propensities say about how its actions were chosen.

Where an action always had the same probability in a state, chance alone chose it. Where its probability
varied, the logger knew something that the state does not show. Its decisions must then be weighted by the
inverse of their probability before they are compared, and even the best action may do worse than the logger.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tctl._util.codes import rank_rows, share, sum_by
from tctl._util.types import Flags, Floats, Integers
from tctl.data.corpus import Corpus, is_uniform
from tctl.mdp.graph import Graph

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
    corpus: Corpus
    pair_of_move: Integers
    #: Per transition, its action's share of its pair, or None unless some pair merges logged actions.
    part_of_move: Floats | None

    @classmethod
    def of(cls, corpus: Corpus, graph: Graph, pair_of_move: Integers, weight: Floats | None = None) -> Self:
        """Of a corpus that has them. `weight` is per dialogue."""
        assert corpus.propensity is not None
        n_moves, propensity = len(pair_of_move), corpus.propensity
        if is_uniform(propensity):
            # All the decisions that take one transition are then alike, and are summed first.
            steps, propensity = np.arange(n_moves), propensity[:1]
            stands_for = corpus.visits(weight)
            own_square = stands_for if weight is None else corpus.visits(weight**2)
        else:
            steps = corpus.steps.astype(np.intp)
            stands_for = np.ones(len(steps)) if weight is None else np.repeat(weight, corpus.lengths)
            own_square = stands_for if weight is None else stands_for**2
        inverse = 1 / propensity
        # A choice is a state with one logged action.
        sizes = graph.n_pairs, len(corpus.actions)
        choice_of_move, examples = rank_rows([pair_of_move, corpus.transitions.action], sizes, n_moves)
        pair_of_choice = pair_of_move[examples]

        def by_choice(values: Floats) -> Floats:
            return sum_by(choice_of_move, sum_by(steps, values, n_moves))

        def by_pair(values: Floats | Flags) -> Floats:
            return sum_by(pair_of_choice, values, graph.n_pairs)

        stretched = stands_for * inverse
        count, mass, squares = map(by_choice, (stands_for, stretched, stretched * inverse))
        # By Cauchy and Schwarz, the two sides are equal only if all of a choice's propensities are.
        varies = count * squares > (1 + _STEADY**2) * mass**2
        part = share(count, by_pair(count)[pair_of_choice])
        # Where a pair merges several logged actions, each had only its part of the pair's chance.
        part_of_move = part[choice_of_move] if np.any(part[count > 0] < 1) else None
        merged = inverse
        if part_of_move is not None:
            merged = share(np.ones(1), _merged_chance(propensity, part_of_move[steps]))
            stretched = stands_for * merged
        count, informed = by_pair(count), by_pair(varies) > 0
        decisions = reach = graph.in_own_state(count)
        # Steady propensities that add up to 1 leave no room for cases in which some action had no chance.
        typical = by_pair(share(part * count[pair_of_choice], mass))
        if (in_doubt := graph.in_own_state(typical + 2 * informed) > 1 + _STEADY).any():
            # The inverse propensities of an action that was always possible add up to its state's decisions.
            # One with two decimals may have been rounded up.
            rounded = np.abs(propensity - propensity.round(2)) < 1e-7
            most = by_pair(by_choice(stretched / (1 - np.minimum(0.005 * rounded * inverse, 0.5))))
            own = by_pair(by_choice(own_square))
            variance = by_pair(by_choice(own_square * (merged - 1) ** 2)) * share(decisions, most)
            error = np.sqrt(np.maximum(variance + graph.in_own_state(own) - own, 0))
            reach = np.where(in_doubt, most + _STANDARD_ERRORS * error, decisions)
        forced = by_pair(by_choice(stands_for * (propensity >= NO_CHOICE)))
        freedom = Freedom(informed, count, forced, reach)
        return cls(freedom, corpus, pair_of_move, part_of_move)

    @cached_property
    def pair(self) -> Integers:
        """Per decision."""
        return self.pair_of_move[self.corpus.steps]

    @cached_property
    def chance(self) -> Floats:
        """Per decision, the probability of its pair's action, which may merge several logged ones."""
        logged, part = self.corpus.propensity, self.part_of_move
        assert logged is not None
        return logged if part is None else _merged_chance(logged, part[self.corpus.steps])

    def ratios(self) -> Floats:
        """Per decision, the weight that makes its pair look chosen by chance alone. A pair's average 1."""
        informed, inverse = self.freedom.informed, 1 / self.chance
        scale = share(
            sum_by(self.pair, np.ones(len(inverse)), len(informed)), sum_by(self.pair, inverse, len(informed))
        )
        return np.where(informed[self.pair], inverse * scale[self.pair], 1.0)


def _merged_chance(propensity: Floats, part: Floats) -> Floats:
    return np.minimum(share(propensity, part), 1)
