"""The one description of a learnt reward, which serves both a whole corpus and a live agent's single turn.

    R(s, a, s') = own(s, a, s') + γ·Φ(s') − Φ(s)

Each of the three terms is a sum of table look-ups. A look-up's key is arithmetic on a turn's codes, so it
works on arrays of codes and on plain integers alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tctl._util.codes import look_up
from tctl._util.types import Floats, Integers, Offsets
from tctl.data.corpus import Corpus
from tctl.data.states.space import Moves, Space


@dataclass(slots=True, eq=False)
class Turns:
    """Turns that all continue a dialogue or all end it, as arrays of codes. For one turn they are integers.

    Whatever the model never saw has the code -1.
    """

    state: Any
    action: Any
    #: For endings, a final state.
    next_state: Any
    #: The same two states, as a code per feature.
    labels: Sequence[Any]
    next_labels: Sequence[Any]
    #: With arrays it is a 64-bit NumPy integer, so that the keys cannot overflow.
    n_actions: Any

    def take(self, rows: Integers) -> Turns:
        labels, next_labels = ([column[rows] for column in side] for side in (self.labels, self.next_labels))
        codes = self.state[rows], self.action[rows], self.next_state[rows]
        return Turns(*codes, labels, next_labels, self.n_actions)

    def with_action(self, code: Any) -> Any:
        """A key for each combination of some code and the action."""
        return (code + 1) * (self.n_actions + 1) + self.action + 1


def turns_of(space: Space, corpus: Corpus, moves: Moves, *, with_labels: bool) -> tuple[Turns, Turns]:
    """A corpus's continuing transitions, and its endings."""
    logged, n_actions = corpus.transitions, np.int64(len(space.actions))
    inner, endings = slice(moves.n_inner), slice(moves.n_inner, len(logged))
    of_states, of_finals = [], []
    if with_labels:
        of_states = space.states.code_columns(
            corpus.states, np.append(logged.state, logged.next_state[inner])
        )
        of_finals = space.finals.code_columns(corpus.states, logged.next_state[endings])

    def turns(part: slice, next_labels: Sequence[Any]) -> Turns:
        labels = [column[part] for column in of_states]
        return Turns(moves.state[part], moves.action[part], moves.after[part], labels, next_labels, n_actions)

    return turns(inner, [column[len(logged) :] for column in of_states]), turns(endings, of_finals)


Key = Callable[[Turns], Any]
STATE: Key = attrgetter("state")
NEXT_STATE: Key = attrgetter("next_state")


def keys_of(key: Key, turns: Turns) -> Offsets:
    """The key of each of many turns, also where it is one constant."""
    return np.full(len(turns.action), key(turns), np.int64)


class LookUp(NamedTuple):
    key: Key
    #: One for each of `keys`, and a last one for any other key.
    amounts: Floats
    #: Sorted. None if the key is itself a position in `amounts`.
    keys: Offsets | None = None


class Formula(NamedTuple):
    """Φ(s), own(s, a, s') and Φ(s'), either of the turns that continue a dialogue or of those that end it."""

    before: Sequence[LookUp]
    own: Sequence[LookUp]
    after: Sequence[LookUp]


def total(look_ups: Sequence[LookUp], turns: Turns) -> Floats:
    """The sum of some look-ups, for each of many turns."""
    sums = np.zeros(len(turns.action))
    for key, amounts, keys in look_ups:
        if keys is None:
            sums += amounts.take(key(turns))
        else:
            sums += look_up(keys, amounts[:-1], keys_of(key, turns), amounts[-1])
    return sums


def total_for_one(look_ups: Sequence[LookUp]) -> Callable[[Turns], float]:
    """`total` as a function of one turn, with the same bits. NumPy would take 10 µs a look-up."""
    tables = []
    for key, amounts, keys in look_ups:
        known = range(len(amounts) - 1) if keys is None else keys.tolist()
        tables.append((key, dict(zip(known, amounts[:-1].tolist(), strict=True)), amounts.item(-1)))

    def add_up(turn: Turns) -> float:
        result = 0.0
        for key, table, otherwise in tables:
            result += table.get(key(turn), otherwise)
        return result

    return add_up
