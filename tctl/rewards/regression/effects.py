"""Sums of table look-ups, which is what the additive reward and PARADISE are.

    score ≈ intercept + Σ worth(how the dialogue ended) − Σ over turns of Σ cost(what the turn was like)

An effect is one such table. Its keys are made of up to three of a transition's codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from tctl._util import archive
from tctl._util.codes import rank_rows, sum_by
from tctl._util.types import Floats, Integers, Offsets
from tctl.data.labels import Labels, action_text
from tctl.data.states.space import Space
from tctl.rewards.discrete.formula import Key, LookUp, Turns, keys_of, total

#: Costs of every turn, costs of the turns that continue the dialogue, and the worth of its ending.
ALWAYS = ("turn", "action", "state_and_action", "pair_and_action")
CONTINUING = ("unchanged", "next", "next_and_action", "loop")
ENDING = ("last_action", "last_state", "final", "final_state")
#: Kinds that cross an action with the labels of one state feature, or of two.
CROSSES = ("next_and_action", "state_and_action", "pair_and_action")
_BY_ACTION = (*CROSSES, "loop")
_OF_AN_ACTION = ("action", "last_action", *_BY_ACTION)
_OF_A_FEATURE = (*CROSSES, "next", "last_state", "final")
#: The second feature of a pair must have fewer labels than this, to fit in the key.
PAIRED_LABELS = 64


def key_for(kind: str, feature: int, second: int) -> Key:
    """A label never seen has code -1, and gives a key that no logged transition has."""
    keys: dict[str, Key] = {
        "turn": lambda turns: 0,
        "action": lambda turns: turns.action,
        "state_and_action": lambda turns: turns.with_action(turns.labels[feature]),
        "pair_and_action": lambda turns: turns.with_action(
            (turns.labels[feature] + 1) * PAIRED_LABELS + turns.labels[second]
        ),
        "unchanged": _unchanged,
        "next": lambda turns: turns.next_labels[feature],
        "next_and_action": lambda turns: turns.with_action(turns.next_labels[feature]),
        "loop": lambda turns: turns.with_action(turns.state),
        "last_action": lambda turns: turns.action,
        "last_state": lambda turns: turns.labels[feature],
        "final": lambda turns: turns.next_labels[feature],
        "final_state": lambda turns: turns.next_state,
    }
    return keys[kind]


def transition_keys(
    continuing: Turns, endings: Turns, kind: str, feature: int, second: int
) -> tuple[Offsets, slice]:
    """An effect's key for each of a log's transitions that it applies to, and which those are."""
    cut, key = len(continuing.action), key_for(kind, feature, second)
    parts = [continuing] * (kind not in ENDING) + [endings] * (kind not in CONTINUING)
    keys = np.concatenate([keys_of(key, turns) for turns in parts])
    return keys, slice(cut if kind in ENDING else 0, cut if kind in CONTINUING else None)


def _unchanged(turns: Turns) -> Any:
    """Whether both states have the same labels, all of them known."""
    same = True
    for before, after in zip(turns.labels, turns.next_labels, strict=True):
        same &= (before == after) & (after >= 0)
    return same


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
    #: The position of a pair's other feature.
    second: int = 0

    @classmethod
    def seen(cls, kind: str, feature: int, second: int, keys: Offsets, visits: Floats) -> Self:
        """An effect of zero, over the keys of the transitions that have visits."""
        if not visits.all():
            keys, visits = keys[visits > 0], visits[visits > 0]
        position, examples = rank_rows([keys], [int(keys.max(initial=0)) + 1], len(keys))
        return cls(kind, feature, keys[examples], sum_by(position, visits), np.zeros(len(examples)), second)

    @cached_property
    def usual(self) -> float:
        """The amount for a key never seen."""
        return float((self.amounts * self.counts).sum() / self.counts.sum())

    def as_look_up(self, sign: int) -> LookUp:
        amounts = sign * np.append(self.amounts, self.usual)
        return LookUp(key_for(self.kind, self.feature, self.second), amounts, self.keys)

    def _key_codes(self, space: Space) -> Integers:
        """The codes that `key_for` made each key of, a row per key."""
        if self.kind in _BY_ACTION:
            labels, action = np.divmod(self.keys, len(space.actions) + 1)
            parts = np.divmod(labels, PAIRED_LABELS) if self.kind == "pair_and_action" else [labels]
            return np.column_stack([part - 1 for part in (*parts, action)])
        return self.keys[:, None][:, : self.kind != "turn"]

    def _labels(self, space: Space) -> list[Labels]:
        """Those of each feature that the keys hold a code of."""
        encoders = (space.finals if self.kind == "final" else space.states).encoders
        n_features = (self.kind in _OF_A_FEATURE) + (self.kind == "pair_and_action")
        return [encoders[feature].labels for feature in (self.feature, self.second)[:n_features]]

    def describe(self, space: Space) -> dict[str, list[Any]]:
        """Per key, the column, label and action that it stands for, or None."""
        nothing: list[Any] = [None] * len(self.keys)
        column = label = action = nothing
        codes = self._key_codes(space).T
        if self.kind in _OF_AN_ACTION:
            action = [action_text(space.action_labels[code]) for code in codes[-1].tolist()]
        whole = {"final_state": space.finals, "loop": space.states}.get(self.kind)
        by_name = {} if whole is None else whole.decode(codes[0])
        for labels, of_feature in zip(self._labels(space), codes, strict=False):
            by_name[labels.name] = labels.decode(of_feature)
        if by_name:
            column = [", ".join(by_name)] * len(self.keys)
            label = list(map(", ".join, zip(*by_name.values(), strict=True)))
        if self.kind == "unchanged":
            label = ["yes" if key else "no" for key in self.keys]
        return {"kind": [self.kind] * len(self.keys), "feature": column, "label": label, "action": action}

    def to_tree(self) -> archive.Tree:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_tree(cls, tree: archive.Tree, space: Space) -> Self:
        kind, features = tree["kind"], (tree["feature"], tree.get("second", 0))
        archive.require(kind in ALWAYS + CONTINUING + ENDING, "an effect's kind")
        archive.require(all(isinstance(i, int) and i >= 0 for i in features), "an effect's kind")
        keys = archive.array(tree, "keys", np.int64, None, below=2**53)
        counts = archive.array(tree, "counts", np.float64, len(keys), below=2**53)
        archive.require(counts.sum() > 0 and np.all(np.diff(keys) > 0), "an effect's keys")
        amounts = archive.array(tree, "amounts", np.float64, len(keys))
        effect = cls(kind, features[0], keys, counts, amounts, features[1])
        n_codes = [len(labels) for labels in effect._labels(space)]
        wholes = {"turn": 1, "unchanged": 2, "final_state": len(space.finals), "loop": len(space.states)}
        n_codes += [wholes[kind]] if kind in wholes else []
        n_codes += [len(space.actions)] * (kind in _OF_AN_ACTION)
        codes = keys[:, None] if kind == "turn" else effect._key_codes(space)
        archive.require(np.all((codes >= 0) & (codes < n_codes)), "an effect's keys")
        if kind == "pair_and_action":
            archive.require(n_codes[1] < PAIRED_LABELS and features[0] != features[1], "an effect's kind")
        return effect


def costs(effects: Sequence[Effect], done: bool) -> list[LookUp]:
    """What a turn pays, as negative amounts. `done` says whether it ends the dialogue."""
    kinds = ALWAYS if done else ALWAYS + CONTINUING
    return [effect.as_look_up(-1) for effect in effects if effect.kind in kinds]


def worths(effects: Sequence[Effect]) -> list[LookUp]:
    """What an ending earns."""
    return [effect.as_look_up(1) for effect in effects if effect.kind in ENDING]


def earnings(effects: Sequence[Effect], continuing: Turns, endings: Turns) -> Floats:
    """What each of some transitions adds to a predicted score."""
    at_endings = total(costs(effects, True), endings) + total(worths(effects), endings)
    return np.append(total(costs(effects, False), continuing), at_endings)
