"""Sums of table look-ups, which is what the additive reward and PARADISE are.

    score ≈ intercept + Σ worth(how the dialogue ended) − Σ over turns of Σ cost(what the turn was like)

An effect is one such table. Its keys are made of none, one or two of a transition's codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tctl import _archive
from tctl._cached import cached_property
from tctl._codes import rank_rows, sum_by
from tctl._core.stepper import Code, LookUp
from tctl._labels import action_text
from tctl._types import Floats, Integers, Offsets
from tctl.corpus import Corpus
from tctl.states.space import Moves, Space

#: Costs of every turn, costs of the turns that continue the dialogue, and the worth of its ending.
ALWAYS = ("turn", "action")
CONTINUING = ("unchanged", "next", "next_and_action")
ENDING = ("last_action", "last_state", "final", "final_state")
_OF_A_FEATURE = ("next", "next_and_action", "last_state", "final")


class Coded(NamedTuple):
    """Transitions in a model's codes. `before` and `after` have a code per feature."""

    action: Integers
    before: Sequence[Integers]
    after: Sequence[Integers]
    state_after: Integers


def code_transitions(space: Space, corpus: Corpus, moves: Moves) -> tuple[Coded, Coded]:
    """A corpus's continuing transitions, and its endings."""
    logged, cut = corpus.transitions, moves.n_inner
    columns = space.states.code_columns(corpus.states, np.append(logged.state, logged.next_state[:cut]))
    finals = space.finals.code_columns(corpus.states, logged.next_state[cut:])
    before, after = (
        [column[: len(logged)] for column in columns],
        [column[len(logged) :] for column in columns],
    )
    return (
        Coded(moves.action[:cut], [column[:cut] for column in before], after, moves.after[:cut]),
        Coded(moves.action[cut:], [column[cut:] for column in before], finals, moves.after[cut:]),
    )


def _places(kind: str, feature: int) -> list[int]:
    """Which of a transition's codes make up an effect's key."""
    before, after = Code.COLUMNS + 2 * feature, Code.COLUMNS + 2 * feature + 1
    places: dict[str, list[int]] = {
        "turn": [],
        "action": [Code.ACTION],
        "unchanged": [Code.UNCHANGED],
        "next": [after],
        "next_and_action": [after, Code.ACTION],
        "last_action": [Code.ACTION],
        "last_state": [before],
        "final": [after],
        "final_state": [Code.NEXT_STATE],
    }
    return places[kind]


def _codes_at(place: int, coded: Coded) -> Integers:
    if place >= Code.COLUMNS:
        feature, is_after = divmod(place - Code.COLUMNS, 2)
        return (coded.after if is_after else coded.before)[feature]
    if place == Code.UNCHANGED:
        same = np.ones(len(coded.action), np.bool_)
        for before, after in zip(coded.before, coded.after, strict=True):
            same &= (before == after) & (after >= 0)
        return same.view(np.int8)
    return coded.action if place == Code.ACTION else coded.state_after


def key_of(kind: str, feature: int, coded: Coded, n_actions: int) -> Offsets:
    """A label never seen has code -1, and gives a key that no logged transition has."""
    codes = [_codes_at(place, coded).astype(np.int64) for place in _places(kind, feature)]
    if len(codes) == 2:
        return (codes[0] + 1) * (n_actions + 1) + codes[1] + 1
    return codes[0] if codes else np.zeros(len(coded.action), np.int64)


@dataclass(frozen=True, eq=False)
class Effect:
    kind: str
    #: The position of the state feature that the kind refers to, if it refers to one.
    feature: int
    #: The keys that the training log held, sorted, and how often it held each.
    keys: Offsets
    counts: Floats
    #: A cost or a worth per key, in score units.
    amounts: Floats

    @classmethod
    def seen(cls, kind: str, feature: int, keys: Offsets, visits: Floats) -> Self:
        """An effect of zero, over the keys of the transitions that have visits."""
        if not visits.all():
            keys, visits = keys[visits > 0], visits[visits > 0]
        position, examples = rank_rows([keys], [int(keys.max(initial=0)) + 1], len(keys))
        return cls(kind, feature, keys[examples], sum_by(position, visits), np.zeros(len(examples)))

    @cached_property
    def usual(self) -> float:
        """The amount for a key never seen."""
        return float((self.amounts * self.counts).sum() / self.counts.sum())

    def look_up(self, per_key: NDArray[Any], keys: Offsets, otherwise: float) -> NDArray[Any]:
        """Each key's entry in a table by this effect's keys."""
        span = int(self.keys[-1]) + 1
        if span > 4 * len(keys):
            position = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
            return np.where(self.keys[position] == keys, per_key[position], otherwise)
        # The last entry serves both the key -1 and those beyond the span.
        direct = np.full(span + 1, otherwise, per_key.dtype)
        direct[self.keys] = per_key
        return direct[np.minimum(keys, span)]

    def of(self, keys: Offsets) -> Floats:
        return self.look_up(self.amounts, keys, self.usual)

    def _key_codes(self, space: Space) -> Integers:
        """The codes that `key_of` made each key of, a row per key."""
        if self.kind == "next_and_action":
            return np.column_stack([part - 1 for part in np.divmod(self.keys, len(space.actions) + 1)])
        return self.keys[:, None][:, : self.kind != "turn"]

    def online(self, space: Space, sign: int) -> LookUp:
        amounts = sign * np.append(self.amounts, self.usual)
        return LookUp(_places(self.kind, self.feature), self._key_codes(space), amounts)

    def describe(self, space: Space) -> dict[str, list[Any]]:
        """Per key, the column, label and action that it stands for, or None."""
        nothing: list[Any] = [None] * len(self.keys)
        column = label = action = nothing
        labels, actions = self._key_codes(space).T if self.kind == "next_and_action" else (self.keys,) * 2
        if self.kind in ("action", "last_action", "next_and_action"):
            action = [action_text(space.action_labels[code]) for code in actions.tolist()]
        if self.kind in _OF_A_FEATURE:
            rule = (space.finals if self.kind == "final" else space.states).rules[self.feature]
            column, label = [rule.labels.name] * len(labels), rule.labels.decode(labels)
        if self.kind == "final_state" and space.finals.names:
            column = [", ".join(space.finals.names)] * len(labels)
            label = list(map(", ".join, zip(*space.finals.decode(labels).values(), strict=True)))
        if self.kind == "unchanged":
            label = ["yes" if key else "no" for key in self.keys]
        return {"kind": [self.kind] * len(self.keys), "feature": column, "label": label, "action": action}

    def to_tree(self) -> _archive.Tree:
        return {name: getattr(self, name) for name in ("kind", "feature", "keys", "counts", "amounts")}

    @classmethod
    def from_tree(cls, tree: _archive.Tree, space: Space) -> Self:
        kind, feature, n_actions = tree["kind"], tree["feature"], len(space.actions)
        n_keys = {"turn": 1, "unchanged": 2, "action": n_actions, "last_action": n_actions}.get(kind)
        if kind == "final_state":
            n_keys = len(space.finals)
        elif kind in _OF_A_FEATURE:
            n_keys = len((space.finals if kind == "final" else space.states).rules[feature].labels)
            n_keys = (n_keys + 1) * (n_actions + 1) if kind == "next_and_action" else n_keys
        _archive.require(n_keys is not None and isinstance(feature, int) and feature >= 0, "an effect's kind")
        keys = _archive.array(tree, "keys", np.int64, None, below=n_keys)
        counts = _archive.array(tree, "counts", np.float64, len(keys), below=2**53)
        _archive.require(counts.sum() > 0 and np.all(np.diff(keys) > 0), "an effect's keys")
        if kind == "next_and_action":
            _archive.require(np.all(np.divmod(keys, n_actions + 1)), "an effect's keys")
        return cls(kind, feature, keys, counts, _archive.array(tree, "amounts", np.float64, len(keys)))


def total(effects: Sequence[Effect], kinds: Sequence[str], coded: Coded, n_actions: int) -> Floats:
    """Per transition, the sum of the effects of some kinds."""
    out = np.zeros(len(coded.action))
    for effect in effects:
        if effect.kind in kinds:
            out += effect.of(key_of(effect.kind, effect.feature, coded, n_actions))
    return out
