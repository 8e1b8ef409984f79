"""A simulated user as a table: a Markov chain over hidden states, of which the system sees a part."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tctl import _parallel
from tctl._core import episodes as kernels
from tctl._labels import narrowest, rank_rows
from tctl._types import Codes, Floats, Offsets, Steps
from tctl.corpus import Transitions

# About 2 ms of work, and a whole number of random streams.
_PIECE = 512 * kernels.EPISODES_PER_STREAM


class Episodes(NamedTuple):
    steps: Steps
    offsets: Offsets
    #: Per episode, a flat index into a table with a row per length, from 1, and a column per last state.
    endings: Codes


class Chain:
    """`first`, `successor` and `probability` are laid out as tctl/_core/episodes.pyx describes.

    A policy is a table with a row per observed state and a column per action. Hidden states, and distinct
    observed transitions, each number at most 2^16.
    """

    def __init__(
        self, first: Offsets, successor: Codes, probability: Floats, observed: Codes, max_turns: int
    ) -> None:
        self.first, self.successor, self.probability = first, successor, probability
        self.observed, self.max_turns = observed, max_turns

        n_actions, n_observed = (len(first) - 1) // len(observed), int(observed.max()) + 1
        state, action = np.divmod(np.arange(len(first) - 1, dtype=np.int32), n_actions)
        seen, action = observed[state].repeat(np.diff(first)), action.repeat(np.diff(first))
        ends = successor < 0
        seen_next = np.where(ends, seen, observed[successor])
        step, example = rank_rows(
            [ends.view(np.uint8), seen, action, seen_next], [2, n_observed, n_actions, n_observed], len(ends)
        )
        n_inner = int(np.count_nonzero(~ends[example]))
        self.transitions = Transitions(seen[example], action[example], seen_next[example], n_inner)
        outcome = step.astype(np.uint32) << 16 | successor.clip(0).astype(np.uint32)
        self._cells = kernels.alias_cells(first, probability, outcome)

    def expected(self, policy: Floats, payoff: Floats) -> float:
        """The exact mean of payoff[length - 1, last state] under a policy."""
        return kernels.expected_payoff(
            self.first, self.successor, self.probability, self.observed, policy, payoff
        )

    def sample(self, policy: Floats, n: int, seed: int, n_threads: int | None) -> Episodes:
        n_observed, n_actions = policy.shape
        choices = kernels.alias_cells(
            np.arange(n_observed + 1) * n_actions,
            policy.ravel(),
            np.tile(np.arange(n_actions, dtype=np.uint32), n_observed),
        )
        offsets, endings = np.zeros(n + 1, np.int64), np.empty(n, np.int32)
        pieces = [slice(start, start + _PIECE) for start in range(0, n, _PIECE)]

        def walk(index: int) -> NDArray[np.uint16]:
            piece = pieces[index]
            room = np.empty(len(endings[piece]) * self.max_turns, np.uint16)
            n_steps = kernels.walk(
                self.first,
                self._cells,
                self.observed,
                choices,
                self.transitions.n_inner,
                self.max_turns,
                seed,
                piece.start // kernels.EPISODES_PER_STREAM,
                offsets[1:][piece],
                endings[piece],
                room,
            )
            return room[:n_steps].copy()

        walked = _parallel.run(walk, len(pieces), n_threads)
        starts = np.cumsum([0, *map(len, walked)])
        steps = np.empty(starts[-1], narrowest(len(self.transitions)))

        def join(index: int) -> None:
            steps[starts[index] : starts[index + 1]] = walked[index]
            offsets[1:][pieces[index]] += starts[index]

        _parallel.run(join, len(pieces), n_threads)
        return Episodes(steps, offsets, endings)
