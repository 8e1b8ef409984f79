"""What only a simulator can tell: a policy's exact expected score, and a best policy to compare it with."""

import numpy as np

from tctl._types import Floats, State
from tctl.errors import InputError
from tctl.simulate._domain import ACTIONS, SLOTS, STATES
from tctl.simulate._policies import PolicyLike
from tctl.simulate._restaurant import ScoreFunction, Task, policy_table, task_of
from tctl.simulate._user import RestaurantUser


def true_score(
    policy: PolicyLike | None,
    *,
    epsilon: float = 0.0,
    user: RestaurantUser | None = None,
    score: ScoreFunction | None = None,
) -> float:
    """The exact mean score of the dialogues that `restaurant` draws with these arguments.

    `score` is called once on every possible ending, so it must treat each entry alone and use no randomness.
    """
    task = task_of(user)
    return task.chain.expected(policy_table(policy, epsilon), _payoff(task, score))


def best_policy(
    user: RestaurantUser | None = None, score: ScoreFunction | None = None
) -> dict[tuple[str, ...], str]:
    """The best action for each (food, area, price) that a local search on the exact score finds.

    No change of one state's action raises its true score. That does not prove it the best of all policies,
    and the search leaves out those that choose at random or remember earlier turns.
    """
    task = task_of(user)
    table = task.chain.improve(policy_table(_ask_then_confirm, 0), _payoff(task, score))
    return {state: ACTIONS[row.argmax()] for state, row in zip(STATES, table, strict=True)}


def _ask_then_confirm(state: State) -> str:
    for status, act in (("empty", "ask"), ("filled", "confirm")):
        for slot in SLOTS:
            if state[slot] == status:
                return f"{act}_{slot}"
    return "close"


def _payoff(task: Task, score: ScoreFunction | None) -> Floats:
    payoff = task.payoff(score)
    if np.isnan(payoff).any():
        raise InputError("score returned NaN for some endings. An expected score needs a number for each.")
    return payoff
