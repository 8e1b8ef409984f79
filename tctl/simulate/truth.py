"""What only a simulator can tell: a policy's exact expected score, and a best policy to compare it with."""

from typing import NamedTuple

import numpy as np

from tctl._util.types import Floats, State
from tctl.errors import InputError
from tctl.policies.user_policy import PolicyLike
from tctl.simulate.difficulty import Difficulty, hard_user, require_difficulty, with_shortcut
from tctl.simulate.domain import ACTIONS, SLOTS, STATES
from tctl.simulate.restaurant_task import RestaurantTask, ScoreFunction, policy_table, task_of
from tctl.simulate.user import RestaurantUser
from tctl.simulate.user_chain import improve


class Level(NamedTuple):
    """The calls of one difficulty."""

    share: float
    task: RestaurantTask
    payoff: Floats


def levels_of(
    user: RestaurantUser | None, score: ScoreFunction | None, difficulty: Difficulty | None
) -> list[Level]:
    """All the calls, or the easy ones and the hard ones."""
    task = task_of(user)
    if difficulty is None:
        return [Level(1.0, task, _payoff(task, score))]
    require_difficulty(difficulty)
    hard = task_of(hard_user(difficulty, user))
    return [
        Level(1 - difficulty.hard_share, task, _payoff(task, score)),
        Level(difficulty.hard_share, hard, _payoff(hard, score) - difficulty.penalty),
    ]


def true_score(
    policy: PolicyLike | None,
    *,
    epsilon: float = 0.0,
    user: RestaurantUser | None = None,
    score: ScoreFunction | None = None,
    difficulty: Difficulty | None = None,
    as_logged: bool = False,
) -> float:
    """The exact mean score of a policy, on the calls that `restaurant` draws with these arguments.

    Args:
        policy: A learnt policy, a function of the state, or a dict keyed by (food, area, price). Where it has
            no advice, or is None, the system acts uniformly at random.
        epsilon: The probability, at each turn, of acting uniformly at random instead.
        user: The caller. By default, `RestaurantUser()`.
        score: As in `restaurant`. It is called once on every possible ending, so it must treat each entry
            alone, use no randomness and return no NaN.
        difficulty: Makes some calls hard. The policy cannot see which.
        as_logged: Take the logging system's shortcut on easy calls, which gives the mean of its log.

    Example:
        >>> from tctl import simulate
        >>> round(simulate.true_score(None), 3)  # the uniform policy
        -2.194
    """
    levels = levels_of(user, score, difficulty)
    tables = [policy_table(policy, epsilon)] * len(levels)
    if as_logged and difficulty is not None:
        tables[0] = with_shortcut(difficulty, tables[0])
    return sum(
        share * task.chain.expected(table, payoff)
        for (share, task, payoff), table in zip(levels, tables, strict=True)
    )


def best_policy(
    user: RestaurantUser | None = None,
    score: ScoreFunction | None = None,
    *,
    difficulty: Difficulty | None = None,
) -> dict[tuple[str, ...], str]:
    """The best action for each (food, area, price) that a local search on the exact score finds.

    No change of one state's action raises its true score. That does not prove it the best of all policies,
    and the search leaves out those that choose at random or remember earlier turns. The action for a state
    that it never reaches means nothing.

    Args:
        user: The caller. By default, `RestaurantUser()`.
        score: As in `restaurant`. It is called once on every possible ending, so it must treat each entry
            alone, use no randomness and return no NaN.
        difficulty: Makes some calls hard. The policy cannot see which.

    Example:
        >>> from tctl import simulate
        >>> best = simulate.best_policy()
        >>> best["confirmed", "confirmed", "confirmed"], round(simulate.true_score(best), 3)
        ('close', 0.323)
    """
    parts = [(task.chain, share * payoff) for share, task, payoff in levels_of(user, score, difficulty)]
    table = improve(policy_table(_ask_then_confirm, 0), parts)
    return {state: ACTIONS[row.argmax()] for state, row in zip(STATES, table, strict=True)}


def _ask_then_confirm(state: State) -> str:
    for status, act in (("empty", "ask"), ("filled", "confirm")):
        for slot in SLOTS:
            if state[slot] == status:
                return f"{act}_{slot}"
    return "close"


def _payoff(task: RestaurantTask, score: ScoreFunction | None) -> Floats:
    payoff = task.payoff(score)
    if np.isnan(payoff).any():
        raise InputError("score returned NaN for some endings. An expected score needs a number for each.")
    return payoff
