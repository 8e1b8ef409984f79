"""A policy that is to be evaluated, in the codes of the log that is to judge it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tctl._labels import label_key, rank_rows
from tctl._types import Action, Flags, Floats, Integers, State
from tctl.corpus import Corpus
from tctl.errors import InputError
from tctl.planning.given import PolicyLike, action_probabilities
from tctl.planning.policy import GreedyPolicy
from tctl.planning.safe import SafePolicy
from tctl.states.space import Moves, Space
from tctl.states.spec import States
from tctl.studies.paths import Paths


@dataclass(frozen=True, eq=False)
class Target:
    paths: Paths
    #: The log's actions, then those that only the policy takes.
    actions: list[Action]
    #: Whether some of those stand for several logged labels, so that the logged propensities are not theirs.
    merges_actions: bool
    #: Per state. Where there is no advice, the policy is the logged behaviour.
    advised: Flags
    #: Per pair.
    chance: Floats
    #: The choices that the log never made: a state, an action and a probability each.
    unlogged_state: Integers
    unlogged_action: Integers
    unlogged_chance: Floats

    @classmethod
    def of(cls, policy: PolicyLike, corpus: Corpus, states: States | None, seed: int) -> Self:
        visits = corpus.visits()
        if learnt := isinstance(policy, (SafePolicy, GreedyPolicy)):
            if states is not None:
                raise InputError("A model's policy has its own rules for states. Leave out states=.")
            space = policy.space
        else:
            space, _ = Space.learn(states, corpus, visits)
            if isinstance(policy, Mapping):
                policy = _by_code(policy, space)

        # States and actions that a model never saw must stay apart, so its own codes will not do.
        logged, used, cut = corpus.transitions, visits.nonzero()[0], corpus.transitions.n_inner
        rows = np.unique(logged.state[used])
        columns = [column + 1 for column in space.states.code_columns(corpus.states, rows)]
        ranks, examples = rank_rows(columns, [len(rule.labels) + 1 for rule in space.states.rules], len(rows))
        state = np.zeros(len(corpus.states), np.int32)
        state[rows] = ranks
        known = space.find_moves(corpus).action
        strangers = np.unique(logged.action[used][known[used] < 0])
        action = np.where(known < 0, len(space.actions) + strangers.searchsorted(logged.action), known)
        parts = list(corpus.actions.decode(strangers).values())
        actions = [*space.action_labels, *(parts[0] if len(parts) == 1 else zip(*parts, strict=True))]
        moves = Moves(state[logged.state], action.astype(np.int32), state[logged.next_state], cut)
        paths = Paths.of(corpus, len(examples), len(actions), moves, seed)

        labels = corpus.states.decode(rows[examples])
        if not learnt:
            labels = {
                rule.labels.name: rule.labels.decode(column[examples] - 1)
                for rule, column in zip(space.states.rules, columns, strict=True)
            }
        advised, chance, unlogged = np.zeros(len(examples), np.bool_), paths.chain.logged.copy(), []
        codes: dict[Action, int] = {label: code for code, label in enumerate(actions)}
        for code in range(len(examples)):
            values = {name: column[code] for name, column in labels.items()}
            if isinstance(policy, SafePolicy) and not policy.changes(values):
                continue
            if advice := action_probabilities(policy, values):
                advised[code], chance[paths.graph.pairs_of(code)] = True, 0
            for label, probability in advice.items():
                if label not in codes:
                    codes[label] = found if (found := space.find_action(label)) >= 0 else len(actions)
                    actions += [tuple(map(str, label)) if isinstance(label, tuple) else str(label)] * (
                        found < 0
                    )
                if (pair := paths.graph.find_pair(code, codes[label])) >= 0:
                    chance[pair] += probability
                else:
                    unlogged.append((code, codes[label], probability))
        table = np.array(unlogged, np.float64).reshape(-1, 3)
        merges = len(np.unique(action[used])) < len(np.unique(logged.action[used]))
        where = table[:, :2].astype(np.int64)
        return cls(paths, actions, merges, advised, chance, where[:, 0], where[:, 1], table[:, 2])


def _by_code(rule: Mapping[Any, Any], space: Space) -> Callable[[State], Any]:
    """A dict as a function, with its keys read as a log's labels are: 1, 1.0 and "1" are one."""
    names, advice = space.states.names, {}
    for key, value in rule.items():
        labels = key if isinstance(key, tuple) else (key,)
        if len(labels) != len(names):
            raise InputError(
                f"The policy's key {key!r} is not a state. A key is a ({', '.join(names)}) tuple of labels."
            )
        advice[tuple(map(label_key, labels))] = value
    logged = space.states.decode(np.arange(len(space.states)))
    keys = list(zip(*(map(label_key, column) for column in logged.values()), strict=True)) or [()]
    if advice and advice.keys().isdisjoint(keys):
        raise InputError(
            f"No key of the policy is a state of this log, whose ({', '.join(names)}) look like {keys[0]}. "
            "Check their order and spelling."
        )
    return lambda state: advice.get(tuple(map(label_key, state.values())))
