"""The forms in which users give a policy, reduced to one."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from tctl._types import Action, State
from tctl.errors import InputError, finite_number

Advice: TypeAlias = Action | Mapping[Any, float] | None


class LearntPolicy(Protocol):
    def probabilities(self, state: State, /) -> Mapping[Any, float]: ...


PolicyLike: TypeAlias = LearntPolicy | Callable[[State], Advice] | Mapping[Any, Advice]


def action_probabilities(policy: PolicyLike, state: State) -> dict[Action, float]:
    """What a learnt policy, a callable or a dict does in a state. The result is empty for "no advice".

    A dict is keyed by the tuple of the state's values, in the order of `state`.
    """
    if hasattr(policy, "probabilities"):
        advice: object = policy.probabilities(dict(state))
    elif isinstance(policy, Mapping):
        advice = policy.get(tuple(state.values()))
    elif callable(policy):
        advice = policy(dict(state))
    else:
        raise InputError(
            "policy must be a model's .policy or .greedy_policy, a function of the state, or a dict keyed by "
            f"({', '.join(state)}), not {type(policy).__name__}."
        )

    if advice is None:
        return {}
    if isinstance(advice, (str, tuple)):
        return {advice: 1.0}
    if not isinstance(advice, Mapping):
        raise InputError(
            f"In state {state} the policy gave {advice!r}. "
            "It must give an action's label, a dict from labels to probabilities, or None."
        )
    chances = {
        action: finite_number(f"The probability of {action!r} in state {state}", chance, least=0)
        for action, chance in advice.items()
    }
    total = math.fsum(chances.values())
    if chances and abs(total - 1) > 1e-6:
        raise InputError(
            f"In state {state} the policy's probabilities sum to {total:.8g}. They must sum to 1."
        )
    return {action: chance / total for action, chance in chances.items()}
