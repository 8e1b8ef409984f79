"""A learnt reward. Every method's has the form

    R(s, a, s') = own(s, a, s') + γ·Φ(s') − Φ(s)

with Φ(s) left out on a dialogue's first transition. The potentials Φ move credit to the turns that earn it
and cancel in the sum, so a dialogue's return is Σ γ^t·own + γ^T·Φ(final state).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tctl import _parallel
from tctl._cached import cached_property
from tctl._core import steps
from tctl._types import Floats, State
from tctl.corpus import Corpus
from tctl.planning.safe import MIN_COUNT, Evidence, SafePolicy
from tctl.states.space import Space

_DECISIONS_PER_PIECE = 1 << 20
_REMEMBERED_STEPS = 1 << 17
_PLAIN = (str, int, type(None), np.integer, np.bool_, type)


class Terms(NamedTuple):
    """Φ(s), own(s, a, s') and Φ(s') of each of a corpus's transitions."""

    before: Floats
    own: Floats
    after: Floats


class Reward(ABC):
    """What `fit` produces. It never changes, so threads may share it."""

    def __init__(self, space: Space, gamma: float, offset: float) -> None:
        self.space, self.gamma, self.offset = space, gamma, offset
        self.remembered: dict[tuple[Any, ...], float] = {}
        self.key_of: Callable[[Any], Any] = itemgetter(*space.features) if space.features else type

    def __getstate__(self) -> dict[str, Any]:
        # What a live agent asked about is not part of the model.
        return vars(self) | {"remembered": {}}

    @abstractmethod
    def terms(self, corpus: Corpus) -> Terms: ...

    @abstractmethod
    def step_terms(
        self, state: State, action: Any, next_state: State | None, done: bool
    ) -> tuple[float, ...]:
        """The three terms of one transition, from raw values."""

    @abstractmethod
    def evidence(self) -> Evidence: ...

    @cached_property
    def policy(self) -> SafePolicy:
        return SafePolicy.of(self.evidence(), (), MIN_COUNT, None)

    def step(self, state: State, action: Any, next_state: State | None, first: bool, done: bool) -> float:
        before, own, after = self.step_terms(state, action, next_state, done)
        return float(own + self.gamma * after - (0.0 if first else before))

    def remember(self, key: tuple[Any, ...], reward: float) -> None:
        if not _equal_means_same_label(key):
            return
        if len(self.remembered) >= _REMEMBERED_STEPS:
            self.remembered.clear()
        self.remembered[key] = reward

    def rewards(self, corpus: Corpus, n_threads: int | None = None) -> Floats:
        terms = self.terms(corpus)
        on_first_turn = terms.own + self.gamma * terms.after
        on_later_turns = on_first_turn - terms.before
        out = np.empty(corpus.n_decisions)

        def fill(part: slice) -> None:
            steps.look_up(corpus.steps, _offsets(corpus, part), on_first_turn, on_later_turns, out)

        _for_parts(fill, corpus, n_threads)
        return out

    def returns(self, corpus: Corpus, n_threads: int | None = None) -> Floats:
        """Each dialogue's return at turn 0. Summing the rewards would let rounding split its ties."""
        terms = self.terms(corpus)
        out = np.empty(len(corpus))

        def fill(part: slice) -> None:
            steps.sum_returns(
                corpus.steps, _offsets(corpus, part), terms.own, terms.after, self.gamma, out[part]
            )

        _for_parts(fill, corpus, n_threads)
        return out


def _equal_means_same_label(value: object) -> bool:
    """Not so for a fraction, which is spelt differently at each precision, nor for what can be changed."""
    if isinstance(value, tuple):
        return all(map(_equal_means_same_label, value))
    return isinstance(value, _PLAIN) or (isinstance(value, float) and value.is_integer())


def _offsets(corpus: Corpus, part: slice) -> Any:
    return corpus.offsets[part.start : part.stop + 1]


def _for_parts(fill: Callable[[slice], None], corpus: Corpus, n_threads: int | None) -> None:
    parts = _parallel.pieces(len(corpus), corpus.n_decisions // _DECISIONS_PER_PIECE)
    _parallel.run(lambda i: fill(parts[i]), len(parts), n_threads)
