"""A policy that is to be evaluated, in the codes of the log that is to judge it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tctl._util.codes import rank_rows, sum_by
from tctl._util.types import Action, Flags, Floats, Integers, State
from tctl.data.corpus import Corpus
from tctl.data.labels import as_actions, as_states, label_key
from tctl.data.states.space import Moves, Space
from tctl.data.states.spec import States
from tctl.errors import InputError
from tctl.mdp.counted_mdp import CountedMdp
from tctl.policies.greedy import GreedyPolicy
from tctl.policies.safe import SafePolicy
from tctl.policies.user_policy import PolicyLike, action_probabilities
from tctl.studies.outcomes import Outcome
from tctl.studies.resampling.folds import Folds
from tctl.studies.scored_log import ScoredLog


@dataclass(frozen=True, eq=False)
class TargetPolicy:
    """The policy as a chance for each pair of the log, and a list of its choices that are no such pair."""

    log: ScoredLog
    #: The log's actions, then those that only the policy takes.
    actions: list[Action]
    #: Per state. Where there is no advice, the policy is the logged behaviour.
    advised: Flags
    #: Per pair.
    chance: Floats
    #: The choices that the log never made: a state, an action and a probability each.
    unlogged_state: Integers
    unlogged_action: Integers
    unlogged_chance: Floats

    @classmethod
    def of(cls, policy: PolicyLike, outcome: Outcome, states: States | None, seed: int) -> Self:
        if isinstance(policy, (SafePolicy, GreedyPolicy)):
            if states is not None:
                raise InputError("A model's policy has its own rules for states. Leave out states=.")
            space = policy.space
        else:
            space, _ = Space.learn(states, outcome.corpus, outcome.corpus.visits())
            if isinstance(policy, Mapping):
                policy = _as_function(policy, space)
        outcome = outcome.with_dead_ends_closed(lambda corpus: _coded(space, corpus)[0])
        moves, rows, actions = _coded(space, outcome.corpus)
        log = ScoredLog(outcome, moves, len(rows), len(actions), Folds.of(outcome.corpus, seed))

        asked, labels = _questions(policy, space, outcome.corpus, rows)
        state, action, chance = _answers(policy, as_states(labels, len(asked)), space, actions)
        state, graph = asked[state], log.graph
        advised = np.bincount(state, minlength=len(rows)) > 0
        pair = graph.find_pairs(state, np.where(action < graph.n_actions, action, -1))
        new = pair < 0
        by_pair = sum_by(pair[~new], chance[~new], graph.n_pairs)
        by_pair = np.where(advised[graph.pair_state], by_pair, log.mdp.logged)
        return cls(log, actions, advised, by_pair, state[new], action[new], chance[new])

    def within(self, mdp: CountedMdp) -> Floats:
        """The policy in a model, where it acts as logged in place of any choice that has no counts."""
        graph = mdp.graph
        known = np.where(self.advised[graph.pair_state], self.chance * (mdp.pair_count > 0), 0)
        return np.asarray(known + np.maximum(1 - graph.by_state(known), 0)[graph.pair_state] * mdp.logged)


def _coded(space: Space, corpus: Corpus) -> tuple[Moves, Integers, list[Action]]:
    """The log's moves, a row of the log's states for each of their states, and their actions.

    States and actions that a model never saw must stay apart, so its own codes will not do.
    """
    logged, used = corpus.transitions, corpus.visits().nonzero()[0]
    rows = np.union1d(logged.state[used], logged.next_state[used[used < logged.n_inner]])
    columns = [column + 1 for column in space.states.code_columns(corpus.states, rows)]
    state = np.zeros(len(corpus.states), np.int32)
    state[rows], examples = rank_rows(
        columns, [len(column.labels) + 1 for column in space.states.encoders], len(rows)
    )

    known = space.find_moves(corpus).action
    strangers = np.unique(logged.action[used][known[used] < 0])
    action = np.where(known < 0, len(space.actions) + strangers.searchsorted(logged.action), known)
    moves = Moves(state[logged.state], action.astype(np.int32), state[logged.next_state], logged.n_inner)
    return moves, rows[examples], space.action_labels + as_actions(corpus.actions.decode(strangers))


def _questions(
    policy: PolicyLike, space: Space, corpus: Corpus, rows: Integers
) -> tuple[Integers, dict[str, list[str]]]:
    """The states to ask the policy about, and their labels. A model's policy bins and merges its own."""
    asked = np.arange(len(rows))
    if isinstance(policy, SafePolicy):
        known = space.states.find_rows(corpus.states, rows)
        asked = np.flatnonzero((known >= 0) & (policy.choice[known] >= 0))
    if isinstance(policy, (SafePolicy, GreedyPolicy)):
        return asked, corpus.states.decode(rows[asked])
    coded = zip(space.states.encoders, space.states.code_columns(corpus.states, rows), strict=True)
    return asked, {rule.labels.name: rule.labels.decode(column) for rule, column in coded}


def _answers(
    policy: PolicyLike, states: list[dict[str, str]], space: Space, actions: list[Action]
) -> tuple[Integers, Integers, Floats]:
    """A state, an action and a probability for each of the policy's choices. New labels join `actions`."""
    codes, choices = {label: code for code, label in enumerate(actions)}, []
    for state, values in enumerate(states):
        for label, probability in action_probabilities(policy, values).items():
            if label not in codes:
                codes[label] = space.find_action(label)
            if codes[label] < 0:
                codes[label] = len(actions)
                actions.append(tuple(map(str, label)) if isinstance(label, tuple) else str(label))
            choices.append((state, codes[label], probability))
    state_of, action_of, chance_of = np.array(choices, np.float64).reshape(-1, 3).T
    return state_of.astype(np.int64), action_of.astype(np.int64), chance_of


def _as_function(rule: Mapping[Any, Any], space: Space) -> Callable[[State], Any]:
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
