"""Gymnasium: the restaurant simulator as an environment, and a wrapper that pays a learnt reward.

Importing this module registers the environment as "tctl/Restaurant-v0".
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete
from gymnasium.wrappers import Autoreset

from tctl._util.types import State
from tctl.errors import InputError, TctlWarning, finite_number
from tctl.rewards import RewardModel
from tctl.rewards.discrete.model import require_discrete
from tctl.simulate.difficulty import Difficulty
from tctl.simulate.domain import ACTIONS, SLOTS, STATES
from tctl.simulate.restaurant_task import ScoreFunction
from tctl.simulate.truth import levels_of
from tctl.simulate.user import RestaurantUser

__all__ = ["LearntReward", "RestaurantEnv"]


class RestaurantEnv(gymnasium.Env[int, int]):
    """One call per episode. The reward is the call's score on its last step, and 0 before.

    An observation indexes `state_labels`, and an action indexes `action_labels`. The agent sees neither
    whether a value is right nor the difficulty. An episode terminates when the system closes or the caller
    hangs up, by turn 100, and its last `info` has `score` and `completed`. Importing `tctl.gym` registers it
    as "tctl/Restaurant-v0".

    Args:
        user, score, noise, difficulty: As in `tctl.simulate.restaurant`.
        render_mode: Ignored. Nothing is rendered, but training scripts pass it.

    Example:
        >>> from tctl.gym import RestaurantEnv
        >>> env = RestaurantEnv()
        >>> observation, info = env.reset(seed=0)
        >>> env.state_labels[observation]
        {'food': 'empty', 'area': 'empty', 'price': 'empty'}
        >>> observation, reward, terminated, truncated, info = env.step(env.action_labels.index("close"))
        >>> round(reward), terminated
        (-9, True)
    """

    action_labels = ACTIONS

    def __init__(
        self,
        *,
        user: RestaurantUser | None = None,
        score: ScoreFunction | None = None,
        noise: float = 0.0,
        difficulty: Difficulty | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.state_labels = tuple(dict(zip(SLOTS, state, strict=True)) for state in STATES)
        self.observation_space = Discrete(len(STATES))  # type: ignore[assignment]
        self.action_space = Discrete(len(ACTIONS))  # type: ignore[assignment]
        levels = levels_of(user, score, difficulty)
        self._levels = [(task.chain.walker(), payoff, task.completed) for _, task, payoff in levels]
        self._easy_share = levels[0].share
        self._walker, self._payoff, self._completed = self._levels[0]
        self._noise = finite_number("noise", noise, least=0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Start a call, and return its first observation and an empty dict.

        Args:
            seed: Makes this call and the later ones repeatable.
            options: Ignored.
        """
        super().reset(seed=seed)
        generator = self.np_random
        if self._easy_share < 1:
            self._walker, self._payoff, self._completed = self._levels[generator.random() >= self._easy_share]
        # One draw from NumPy costs more than a whole step, so it only seeds the call's own stream.
        return self._walker.start(generator.bit_generator.random_raw()), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take a turn. The `info` of a call's last step holds its `score` and whether it was `completed`.

        Args:
            action: A position in `action_labels`.
        """
        walker = self._walker
        try:
            observation = walker.step(action)
        except IndexError, OverflowError, TypeError:
            if not walker.running:
                raise ResetNeeded("No call is in progress. Call reset() first.") from None
            raise InputError(
                f"An action is a position in action_labels, 0 to {len(ACTIONS) - 1}, not {action!r}."
            ) from None
        if observation >= 0:
            return observation, 0.0, False, False, {}
        score = self._payoff.item(walker.turns - 1, walker.state)
        if self._noise:
            score += self.np_random.normal(0, self._noise)
        return (
            ~observation,
            score,
            True,
            False,
            {"score": score, "completed": self._completed.item(walker.state)},
        )


Translation = Callable[[Any], Any] | Mapping[Any, Any] | Sequence[Any]
_NO_EPISODE = "No episode is in progress. Call reset() first."
_UNCHANGING = (str, int, float, np.number)


class LearntReward(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Replaces an environment's reward with a fitted model's. The old one goes to info["original_reward"].

    Only `terminated` ends a dialogue. A truncated step leads to an ordinary state, to bootstrap from.
    A step that only resets the environment, as under `Autoreset`, pays 0. Train with the discount
    `model.discount`. For a vector environment, wrap each copy.

    Args:
        env: The environment to wrap.
        model: A fitted model that has `step_reward`.
        state: Turns an observation into a dict of the log's raw values: a function, or a list or dict to
            index. The default is the environment's `state_labels`. Without those, observations must already
            be the log's values.
        action: Turns an action into the log's label in the same way, by default with `action_labels`.
        start_bonus: Add the start state's value to the first reward, as `model.rewards` does when given the
            same. An agent that cannot tell the first turn from a return to that state then learns to go back.

    Example:
        >>> import tctl
        >>> from tctl.gym import LearntReward, RestaurantEnv
        >>> env = LearntReward(RestaurantEnv(), tctl.AdditiveReward().fit(tctl.simulate.restaurant(500)))
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(0)
        >>> info["original_reward"], reward != 0
        (0.0, True)
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        model: RewardModel,
        *,
        state: Translation | None = None,
        action: Translation | None = None,
        start_bonus: bool = False,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, model=model, state=state, action=action, start_bonus=start_bonus, _disable_deepcopy=True
        )
        super().__init__(env)
        self.model = require_discrete(model, "LearntReward")
        self._space, self._start_bonus = self.model._reward.space, start_bonus
        self._state_of = _translator(env, "state", state, "observation_space") or self._observed_values
        self._action_of = _translator(env, "action", action, "action_space") or _plain
        self._state: State | None = None
        self._first = self._ended = self._checked = False
        self._autoreset = _find_autoreset(env)
        self._check_actions()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode of the wrapped environment.

        Args:
            seed, options: Passed on to it.
        """
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """A step of the wrapped environment, with the model's reward in place of its own.

        Args:
            action: One of that environment's actions.
        """
        if self._state is None and not self._ended:
            raise ResetNeeded(_NO_EPISODE)
        taken, resets = _own(action), self._autoreset is not None and self._autoreset.autoreset
        observation, original, terminated, truncated, info = self.env.step(action)
        if self._ended and self._autoreset is None:
            # An environment that resets itself answers as `Autoreset` does.
            resets = not (original or terminated or truncated)
        if resets:
            self._begin(observation)
            reward = 0.0
        elif self._state is None:
            raise ResetNeeded(_NO_EPISODE)
        else:
            after = self._own_state(observation)
            reward = self.model.step_reward(
                self._state, self._action_of(taken), after, first=self._first, done=bool(terminated)
            )
            self._state, self._first = None if terminated else after, False
            self._ended = terminated or truncated
        return observation, reward, terminated, truncated, {**info, "original_reward": original}

    def _begin(self, observation: Any) -> None:
        state = self._own_state(observation)
        if not self._checked:
            self._check_state(state)
        self._state, self._first, self._ended = state, self._start_bonus, False

    def _own_state(self, observation: Any) -> State:
        state = dict(self._state_of(observation))
        for name in self._space.features:
            if name in state:
                state[name] = _own(state[name])
        return state

    def _observed_values(self, observation: Any) -> State:
        features = self._space.features
        if isinstance(observation, Mapping) and all(name in observation for name in features):
            return {name: _plain(observation[name]) for name in features}
        if len(features) == 1 and np.isscalar(value := _plain(observation)):
            return {features[0]: value}
        raise InputError(
            f"The observation {observation!r} does not name the model's state columns, {list(features)}. "
            "Pass state=, a function from an observation to a dict of them."
        )

    # A model takes labels that it never saw, so a wrong translation would otherwise pass in silence.
    def _check_actions(self) -> None:
        space = self.env.action_space
        if isinstance(space, Discrete):
            labels = [self._action_of(int(space.start) + i) for i in range(space.n)]
            if all(self._space.find_action(label) < 0 for label in labels):
                raise InputError(
                    f"None of the environment's actions, such as {labels[0]!r}, is one of the model's, such "
                    f"as {self._space.action_labels[0]!r}. Pass action=, a list of the log's label for each."
                )

    def _check_state(self, state: State) -> None:
        states = self._space.states
        if unknown := [
            name for name, c in zip(states.names, states.code_values(state), strict=True) if c < 0
        ]:
            warnings.warn(
                f"The first state has {unknown[0]}={state[unknown[0]]!r}, which the model never saw. If the "
                "log spells it otherwise, pass state=, a function from an observation to the log's values.",
                TctlWarning,
                stacklevel=4,
            )
        self._checked = True


def _find_autoreset(env: gymnasium.Env[Any, Any]) -> Autoreset[Any, Any] | None:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, Autoreset):
            return env
        env = env.env
    return None


def _own(value: Any) -> Any:
    """A copy, since an environment may go on changing an array, list or dict that it took or returned."""
    return value if isinstance(value, _UNCHANGING) else copy.deepcopy(value)


def _translator(
    env: gymnasium.Env[Any, Any], role: str, given: Translation | None, space: str
) -> Callable[[Any], Any] | None:
    # An environment's labels no longer apply behind a wrapper that changes the space.
    if given is None and getattr(env, space) is getattr(env.unwrapped, space):
        given = getattr(env.unwrapped, f"{role}_labels", None)
    if given is None or callable(given):
        return given
    if isinstance(given, str) or not hasattr(given, "__getitem__"):
        raise InputError(f"{role}= must be a function, a list or a dict, not {given!r}.")
    if isinstance(given, Mapping):
        return partial(_look_up, role, given)
    start = keys.start if isinstance(keys := getattr(env, space), Discrete) else 0
    return partial(_look_up, role, dict(enumerate(given, int(start))))


def _look_up(role: str, table: Mapping[Any, Any], key: Any) -> Any:
    try:
        return table[_plain(key)]
    except KeyError, TypeError:
        raise InputError(f"{role}= has no entry for {key!r}. Add one, or pass a function.") from None


def _plain(value: Any) -> Any:
    """An array as the Python value, or tuple of values, that a log would hold."""
    if isinstance(value, np.ndarray):
        return value.flat[0] if value.size == 1 else tuple(value.flat)
    return value


gymnasium.register("tctl/Restaurant-v0", entry_point="tctl.gym:RestaurantEnv")
