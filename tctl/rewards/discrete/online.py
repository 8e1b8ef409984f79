"""The reward of one turn from raw values, for a live agent."""

from collections.abc import Callable
from typing import Any

from tctl._util.memo import can_stand_for_equals, keep
from tctl.data.states.row_encoder import RowEncoder
from tctl.data.states.space import Space
from tctl.rewards.discrete.formula import Formula, Turns, total_for_one

#: step(state, action, next_state, first, done)
Step = Callable[[Any, Any, Any, bool, bool], float]


def online_reward(space: Space, gamma: float, continuing: Formula, ending: Formula) -> Step:
    """Most turns repeat an earlier one, and most new ones have known states, so it remembers both."""
    n_actions, state_key = len(space.actions), space.states.memo_key()
    final_key = space.finals.memo_key()
    states, finals = _Codes(space.states), _Codes(space.finals)
    if_done = [(states, [*map(total_for_one, continuing)]), (finals, [*map(total_for_one, ending)])]
    known: dict[Any, float] = {}

    def compute(state: Any, action: Any, next_state: Any, first: bool, done: bool, key: Any) -> float:
        ahead, (before, own, after) = if_done[done]
        code, labels, is_kept = (key and states.get(key[0])) or states.add(state, key, 0)
        taken = space.find_taken_action(action)
        next_code, next_labels, is_next_kept = (key and ahead.get(key[2])) or ahead.add(next_state, key, 2)
        turn = Turns(code, taken, next_code, labels, next_labels, n_actions)
        reward = own(turn) + gamma * after(turn)
        reward = reward if first else reward - before(turn)
        if is_kept and is_next_kept and (type(action) is str or can_stand_for_equals(action)):
            keep(known, key, reward)
        return reward

    def step(state: Any, action: Any, next_state: Any, first: bool, done: bool) -> float:
        try:
            key = state_key(state), action, (final_key if done else state_key)(next_state), first, done
            reward = known.get(key)
        except LookupError, TypeError:
            # The turn has no hash, or is at fault in a way that `compute` will explain.
            return compute(state, action, next_state, first, done, None)
        return compute(state, action, next_state, first, done, key) if reward is None else reward

    return step


class _Codes(dict[Any, tuple[int, tuple[int, ...], bool]]):
    """By a state's `memo_key`: its code, its labels' codes, and whether it is remembered."""

    def __init__(self, encoder: RowEncoder) -> None:
        self._encoder = encoder

    def add(self, state: Any, keys: Any, place: int) -> tuple[int, tuple[int, ...], bool]:
        labels = self._encoder.code_values(state)
        found = self._encoder.find_codes(labels), labels, bool(keys) and can_stand_for_equals(keys[place])
        if found[2]:
            keep(self, keys[place], found)
        return found
