"""The restaurant task of El Asri, Laroche and Pietquin (2014): fill three slots over a noisy line."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from tctl._core.simulation.restaurant import Belief, draw_turns, tabulate
from tctl._util.limits import MAX_RESTAURANT_DIALOGUES
from tctl._util.types import Floats, Integers, Steps
from tctl.data.corpus import Corpus, uniform
from tctl.errors import InputError, finite_number, whole_number
from tctl.policies.user_policy import PolicyLike, action_probabilities
from tctl.simulate.annotation import annotated
from tctl.simulate.difficulty import Difficulty, hard_user, interleaved, require_difficulty, with_shortcut
from tctl.simulate.domain import ACTION_ROWS, ACTIONS, ACTS, SLOTS, STATE_ROWS, STATES, STATUSES
from tctl.simulate.user import RestaurantUser, user_or_default
from tctl.simulate.user_chain import UserChain

type ScoreFunction = Callable[[Integers, Integers, Integers, Integers], ArrayLike]

MAX_TURNS = 100
_ACTS_STREAM, _DIFFICULTY_STREAM = range(2)


def paper_score(empty: Integers, right: Integers, wrong: Integers, turns: Integers) -> Floats:
    """Equation 5 of the paper."""
    return np.asarray(-3 * empty + 0.25 * right - 0.75 * wrong - 0.015 * turns, np.float64)


class RestaurantTask:
    """One user's chain, and what each of its hidden states is worth."""

    def __init__(self, user: RestaurantUser) -> None:
        self._user = user.probabilities()
        states, first, successor, probability = tabulate(self._user, ACTS)
        self._states = states
        beliefs = states[:, 0]
        status = np.array([STATUSES.index(belief.name.lower().split("_")[0]) for belief in Belief])
        observed = np.ravel_multi_index(tuple(status[beliefs].T), (len(STATUSES),) * len(SLOTS))
        self.chain = UserChain(first, successor, probability, observed.astype(np.int32), MAX_TURNS)
        self._empty = (beliefs == Belief.EMPTY).sum(axis=1)
        self._right = np.isin(beliefs, (Belief.FILLED_RIGHT, Belief.CONFIRMED_RIGHT)).sum(axis=1)
        #: By hidden state.
        self.completed = self._right == len(SLOTS)
        #: By ending, as in `Episodes`.
        self.outcomes = np.tile((1 + self.completed).astype(np.uint8), MAX_TURNS)

    def draw(
        self,
        table: Floats,
        n: int,
        seed: int,
        score: ScoreFunction | None,
        annotate: bool,
        n_threads: int | None,
        *,
        with_propensity: bool = False,
    ) -> Corpus:
        """Dialogues under a `policy_table`."""
        steps, offsets, endings = self.chain.sample(table, n, seed, n_threads)
        corpus = Corpus(
            states=STATE_ROWS,
            actions=ACTION_ROWS,
            transitions=self.chain.transitions,
            steps=steps,
            offsets=offsets,
            score=self.payoff(None).take(endings) if score is None else self.scores(score, endings),
            outcome=self.outcomes.take(endings),
            outcomes=("", "0", "1"),
            propensity=self._propensity(table, steps) if with_propensity else None,
        )
        if not annotate:
            return corpus
        # The user's acts are drawn given the hidden states, so annotating changes no dialogue.
        reached = self.chain.hidden_path(table, n, seed, n_threads)
        taken, draws = corpus.transitions.action[steps], _generator(seed, _ACTS_STREAM).random(len(steps))
        return annotated(corpus, draw_turns(self._user, self._states, ACTS, taken, reached, draws, MAX_TURNS))

    def _propensity(self, table: Floats, steps: Steps) -> Floats:
        if table.min() == table.max():
            return uniform(table[0, 0], len(steps))
        moves = self.chain.transitions
        return table[moves.state, moves.action][steps]

    def scores(self, score: ScoreFunction, endings: Integers) -> Floats:
        """A score function's value for some endings."""
        if not callable(score):
            raise InputError(f"score must be a function of (empty, right, wrong, turns), not {score!r}.")
        turn, state = np.divmod(endings.astype(np.int64), len(self._empty))
        empty, right = self._empty[state], self._right[state]
        result = score(empty, right, len(SLOTS) - empty - right, turn + 1)
        values = np.asarray(result)
        if values.dtype.kind not in "biuf" or values.shape != endings.shape or np.isinf(values).any():
            raise InputError(
                f"score must return a finite number or NaN for each of the {len(endings):,} entries of its "
                f"arguments, but it returned {np.array2string(values, threshold=6)}."
            )
        return values.astype(np.float64)

    def payoff(self, score: ScoreFunction | None) -> Floats:
        """The score of every ending: a row per length, from 1, and a column per hidden state."""
        if score is None:
            return self._paper_payoff
        return self.scores(score, np.arange(len(self.outcomes))).reshape(MAX_TURNS, -1)

    @cached_property
    def _paper_payoff(self) -> Floats:
        return self.payoff(paper_score)


_cached_task = lru_cache(maxsize=8)(RestaurantTask)


def task_of(user: RestaurantUser | None) -> RestaurantTask:
    return _cached_task(user_or_default(user))


def policy_table(policy: PolicyLike | None, epsilon: float) -> Floats:
    """The probability of each of ACTIONS in each of STATES."""
    epsilon = finite_number("epsilon", epsilon, least=0, most=1)
    table = np.full((len(STATES), len(ACTIONS)), 1 / len(ACTIONS))
    if policy is None:
        return table
    if isinstance(policy, Mapping) and (strays := [key for key in policy if key not in STATES]):
        raise InputError(
            f"The policy's key {strays[0]!r} is not a state. "
            f"A key is a ({', '.join(SLOTS)}) tuple of the labels {', '.join(STATUSES)}."
        )
    for row, labels in zip(table, STATES, strict=True):
        state = dict(zip(SLOTS, labels, strict=True))
        if advice := action_probabilities(policy, state):
            row *= epsilon
        for action, chance in advice.items():
            if action not in ACTIONS:
                raise InputError(
                    f"In state {state} the policy chose {action!r}. The actions are {', '.join(ACTIONS)}."
                )
            row[ACTIONS.index(action)] += (1 - epsilon) * chance
    return table


def restaurant(
    n: int,
    *,
    seed: int = 0,
    policy: PolicyLike | None = None,
    epsilon: float = 0.0,
    user: RestaurantUser | None = None,
    score: ScoreFunction | None = None,
    noise: float = 0.0,
    difficulty: Difficulty | None = None,
    annotate: bool = False,
    n_threads: int | None = None,
) -> Corpus:
    """Simulate scored calls to a system that must learn the caller's food, area and price.

    The task is that of El Asri, Laroche and Pietquin (2014). The state columns food, area and price are each
    empty, filled or confirmed. The actions are greet, close, and for each slot X ask_X, confirm_X and
    implicit_X; `RestaurantUser` says how a turn goes. A call ends on a close or a hang-up, at turn 100 at the
    latest, and is completed if all three values are right. Each action's propensity is recorded.

    Args:
        n: The number of dialogues.
        seed: A longer run with the same seed starts with the dialogues of a shorter one.
        policy: A learnt policy, a function of the state, or a dict keyed by (food, area, price). It gives an
            action, a dict of probabilities, or None to act uniformly at random, which is the default. It is
            asked once about each state, so it cannot remember turns or draw at random itself.
        epsilon: The probability, at each turn, of acting uniformly at random instead.
        user: The caller. By default, `RestaurantUser()`.
        score: A function from the arrays (empty, right, wrong, turns) to scores, where the first three count
            slots at the end. NaN leaves a dialogue unscored. By default, the paper's score:
            -3 empty + 0.25 right - 0.75 wrong - 0.015 turns.
        noise: The standard deviation of Gaussian noise on the scores.
        difficulty: Adds a hidden confounder of the actions and the scores. There are then no propensities.
        annotate: Also log what the caller did, for `fit_user`. The action then has the four `ACT_COLUMNS`.
            They hold the caller's reply, so to fit a reward, read the saved log with `action` alone.
        n_threads: The most threads to use; by default, every allowed core. It changes no bit of the result.

    Example:
        >>> from tctl import simulate
        >>> calls = simulate.restaurant(100, policy=lambda state: "close")
        >>> len(calls), calls.n_decisions, round(float(calls.score[0]), 3)
        (100, 100, -9.015)
    """
    n = whole_number("n", n, least=1, most=MAX_RESTAURANT_DIALOGUES)
    seed = whole_number("seed", seed, least=0)
    noise = finite_number("noise", noise, least=0)
    task, table = task_of(user), policy_table(policy, epsilon)

    if difficulty is None:
        corpus = task.draw(table, n, seed, score, annotate, n_threads, with_propensity=True)
    else:
        require_difficulty(difficulty)
        generator = _generator(seed, _DIFFICULTY_STREAM)
        hard_seed, is_hard = generator.bit_generator.random_raw(), generator.random(n) < difficulty.hard_share
        n_hard, hard_task = int(is_hard.sum()), task_of(hard_user(difficulty, user))
        # A corpus cannot be empty, so each part has a spare dialogue.
        easy = task.draw(with_shortcut(difficulty, table), n - n_hard + 1, seed, score, annotate, n_threads)
        hard = hard_task.draw(table, n_hard + 1, hard_seed, score, annotate, n_threads)
        corpus = interleaved(easy, hard.with_scores(hard.score - difficulty.penalty), is_hard)
    if noise:
        # Not default_rng(seed), whose draws would repeat in the caller's own splits and shuffles.
        corpus = corpus.with_scores(corpus.score + _generator(seed).normal(0, noise, n))
    return corpus


def _generator(seed: int, *stream: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=stream)))
