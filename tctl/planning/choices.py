"""Which of a log's choices advice must leave alone.

A system usually ends a dialogue because of something that the state does not show: the task was easy, or the
student has understood. The scores then flatter the ending. So only a log that chose at random can show that
ending sooner is better.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tctl._labels import label_key
from tctl._types import Flags, Floats
from tctl.errors import InputError
from tctl.planning.chain import Chain
from tctl.states.space import Space

#: A change ends dialogues sooner if it raises the chance of ending by more than this.
SOONER = 0.05
# The usual condition for Pearson's test, and enough cells that fitting them is no accident.
_LEAST_EXPECTED, _FEWEST_DEGREES = 5, 8
_MISFIT = 1e-3
_ACTIONS_NAMED = 30


def is_randomised(declared: bool | None, has_propensities: bool, chain: Chain) -> bool:
    """Whether the log chose its actions at random given the state."""
    if declared not in (None, True, False):
        raise InputError(f"randomised must be True, False or None, not {declared!r}.")
    return has_propensities or explores_evenly(chain) if declared is None else bool(declared)


def explores_evenly(chain: Chain) -> bool:
    """Whether the counts are those of a uniform or ε-greedy logger: in every well-visited state, every action
    but the usual one has one and the same probability."""
    from scipy.special import chdtrc

    graph, visits, n_actions = chain.graph, chain.visits, chain.graph.n_actions
    squares = graph.by_state(chain.pair_count**2)
    usual = np.maximum.reduceat(chain.pair_count, graph.first_pair[:-1])

    def fits(statistic: Floats, degrees: int) -> bool:
        return bool(chdtrc(degrees, statistic.sum()) > _MISFIT)

    tested = visits >= _LEAST_EXPECTED * n_actions
    degrees = int(tested.sum()) * (n_actions - 1)
    if degrees >= _FEWEST_DEGREES and fits((n_actions * squares / visits - visits)[tested], degrees):
        return True

    explored = visits - usual
    tested = (visits * explored.sum() >= _LEAST_EXPECTED * (n_actions - 1) * visits.sum()) & (n_actions > 2)
    visits, explored, squares = visits[tested], explored[tested], (squares - usual**2)[tested]
    degrees = len(visits) * (n_actions - 2)
    if degrees < _FEWEST_DEGREES or not explored.all():
        return False
    rate = explored.sum() / visits.sum()
    equally_often = fits(
        (explored - rate * visits) ** 2 / (rate * (1 - rate) * visits), max(len(visits) - 1, 1)
    )
    return equally_often and fits((n_actions - 1) * squares / explored - explored, degrees)


def fixed_flags(space: Space, fixed_actions: Iterable[Any]) -> Flags:
    """A flag per action. If actions have several columns, one label fixes every action that holds it."""
    several = isinstance(fixed_actions, Iterable) and not isinstance(fixed_actions, str)
    flags, labels = np.zeros(len(space.actions), np.bool_), space.action_labels
    for action in fixed_actions if several else [] if fixed_actions is None else [fixed_actions]:
        if isinstance(action, str) and len(space.actions.names) > 1:
            codes = [code for code, parts in enumerate(labels) if label_key(action) in map(label_key, parts)]
        else:
            codes = [space.find_action(action)]
        if min(codes, default=-1) < 0:
            known = ", ".join(map(repr, labels[:_ACTIONS_NAMED])) + ", ..." * (len(labels) > _ACTIONS_NAMED)
            raise InputError(
                f"fixed_actions (--fixed) names {action!r}, which the log never holds. Its actions are "
                f"{known}."
            )
        flags[codes] = True
    return flags
