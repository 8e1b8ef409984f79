"""A model's states, final states and actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from tctl._util import archive
from tctl._util.codes import sum_by
from tctl._util.types import Action, Codes, Flags, Floats, Integers, State
from tctl.data.corpus import Corpus
from tctl.data.labels import LabelRows, as_actions, label_key, spelling
from tctl.data.states.column_encoder import ColumnEncoder
from tctl.data.states.row_encoder import RowEncoder
from tctl.data.states.spec import States, learns
from tctl.errors import InputError

_MANY_NUMBERS = 100


class Moves(NamedTuple):
    """A corpus's transitions in a model's codes. `after` is a final state's code from `n_inner` on."""

    state: Codes
    action: Codes
    after: Codes
    n_inner: int


class Recoder(Protocol):
    """What `States(learn=True)` learnt. Its model lives above this layer, in `rewards/recoding`."""

    def apply(self, corpus: Corpus, n_threads: int | None) -> Corpus: ...

    def overlap(self, corpus: Corpus) -> float: ...


@dataclass(frozen=True, eq=False)
class Space:
    """What `States` learnt from a training corpus."""

    states: RowEncoder
    finals: RowEncoder
    actions: RowEncoder
    #: A corpus goes through this first. The model sets it, so that its policies carry it too.
    recoding: Recoder | None = None

    @classmethod
    def learn(cls, spec: States | None, corpus: Corpus, visits: Floats) -> tuple[Self, Moves]:
        """Learn from the visits to each transition. The moves of transitions with none are meaningless."""
        spec = checked_states(spec, corpus)
        logged, n_inner = corpus.transitions, corpus.transitions.n_inner
        as_state = sum_by(logged.state, visits, len(corpus.states))
        as_final = sum_by(logged.next_state[n_inner:], visits[n_inner:], len(corpus.states))
        as_action = sum_by(logged.action, visits, len(corpus.actions))
        features = corpus.features if spec.features is None else spec.features
        final = features if spec.final is None else spec.final

        columns = _learn_columns(spec, corpus.states, dict.fromkeys([*features, *final]), as_state + as_final)
        columns |= _learn_columns(spec, corpus.actions, corpus.actions.names, as_action)

        def learn_rows(names: Sequence[str], visits: Floats, min_count: int = 1) -> tuple[RowEncoder, Codes]:
            encoders, codes = [columns[name][0] for name in names], [columns[name][1] for name in names]
            return RowEncoder.learn(encoders, codes, visits, min_count)

        states, state_code = learn_rows(features, as_state, spec.min_count)
        finals, final_code = learn_rows(final, as_final)
        actions, action_code = learn_rows(corpus.actions.names, as_action)
        # `take` is several times as quick as indexing with 32-bit codes.
        after = [state_code.take(logged.next_state[:n_inner]), final_code.take(logged.next_state[n_inner:])]
        state, action = state_code.take(logged.state), action_code.take(logged.action)
        return cls(states, finals, actions), Moves(state, action, np.concatenate(after), n_inner)

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Every state column that the model reads."""
        return tuple(dict.fromkeys(self.states.names + self.finals.names))

    def find_moves(self, corpus: Corpus) -> Moves:
        logged, n_inner = corpus.transitions, corpus.transitions.n_inner
        in_order = self._action_columns(corpus)
        states = self.states.find_rows(
            corpus.states, np.concatenate([logged.state, logged.next_state[:n_inner]])
        )
        finals = self.finals.find_rows(corpus.states, logged.next_state[n_inner:])
        actions = self.actions.find_rows(corpus.actions, logged.action, in_order)
        return Moves(states[: len(logged)], actions, np.concatenate([states[len(logged) :], finals]), n_inner)

    def new_labels(self, corpus: Corpus) -> dict[str, Flags]:
        """By column, the transitions with a new label in their state, action or final state."""
        logged, n_inner = corpus.transitions, corpus.transitions.n_inner
        new = self.states.new_labels(corpus.states, logged.state)
        for name, in_final in self.finals.new_labels(corpus.states, logged.next_state[n_inner:]).items():
            new.setdefault(name, np.zeros(len(logged), np.bool_))[n_inner:] |= in_final
        return new | self.actions.new_labels(corpus.actions, logged.action, self._action_columns(corpus))

    def new_next_labels(self, corpus: Corpus) -> dict[str, Flags]:
        """The same for the next state of the transitions that do not end a dialogue."""
        logged = corpus.transitions
        new = self.states.new_labels(corpus.states, logged.next_state[: logged.n_inner])
        return {name: np.pad(flags, (0, len(logged) - logged.n_inner)) for name, flags in new.items()}

    def _action_columns(self, corpus: Corpus) -> Sequence[str]:
        """The corpus's action columns, if they can be matched with the model's only by their order."""
        if len(corpus.actions.names) != len(self.actions.names):
            raise InputError(f"Read the log with action={list(self.actions.names)}, as the model's was.")
        return () if set(corpus.actions.names) == set(self.actions.names) else corpus.actions.names

    def action_values(self, action: Any) -> State:
        """A raw action as a dict by column: it may be a label, or for several columns a tuple or dict."""
        names = self.actions.names
        if isinstance(action, Mapping):
            return action
        parts = action if isinstance(action, (tuple, list)) else (action,)
        if len(parts) != len(names):
            raise InputError(f"An action must have one label for each of {list(names)}, not {action!r}.")
        return dict(zip(names, parts, strict=True))

    def find_action(self, action: Any) -> int:
        if type(action) is str and len(self.actions.names) == 1:
            return self.actions.find_label(action)
        return self.actions.find(self.action_values(action))

    def find_taken_action(self, action: Any) -> int:
        """`find_action`, where there must have been one."""
        code = self.find_action(action)
        if code < 0 and not any(map(spelling, self.action_values(action).values())):
            raise InputError(
                f"The action is {action!r}. Pass the one that was taken, also where a policy had no advice."
            )
        return code

    @cached_property
    def action_labels(self) -> list[Action]:
        return as_actions(self.actions.decode(np.arange(len(self.actions))))

    def notes(self, spec: States | None, corpus: Corpus) -> list[str]:
        """Signs that the rules do not suit the log."""
        notes = []
        by_name = {encoder.labels.name: encoder for encoder in self.states.encoders + self.finals.encoders}
        for name, encoder in by_name.items():
            spellings = encoder.labels.spellings
            if len(spellings) >= _MANY_NUMBERS and all(map(_is_number, spellings[1 :: len(spellings) // 50])):
                notes.append(
                    f"The state column {name!r} has {len(spellings):,} different numbers, and each makes "
                    "states of its own. If it is a quantity, cut it into bins: "
                    f"States(bins={{{name!r}: 3}}), or --bins {name}=3."
                )
        logged = {labels.name: labels for labels in corpus.states.columns + corpus.actions.columns}
        for name, merge in (spec.merge or {}).items() if spec else ():
            if absent := [old for old in merge if logged[name].code(old) < 0]:
                notes.append(f"merge names {absent}, which column {name!r} never holds. Check the spelling.")
        return notes

    def to_tree(self) -> archive.Tree:
        return {name: getattr(self, name).to_tree() for name in ("states", "finals", "actions")}

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        states, finals, actions = (
            RowEncoder.from_tree(tree[name]) for name in ("states", "finals", "actions")
        )
        space = cls(states, finals, actions)
        archive.require(
            space.actions.encoders and not space.actions.pooled and not space.finals.pooled, "actions"
        )
        return space


def _is_number(text: str) -> bool:
    return label_key(text).lstrip("-").replace(".", "", 1).isdecimal()


def checked_states(spec: States | None, corpus: Corpus) -> States:
    if spec is None:
        return _DEFAULT
    if not isinstance(spec, States):
        raise InputError(f"states= must be a tctl.States, such as States(features=[...]), not {spec!r}.")
    if spec.learn:
        raise InputError(
            "States(learn=True) is for the reward methods, advise and evaluate. Here, fit a model with it on "
            "other dialogues, and pass model.recode(corpus) as the log."
        )
    for argument in ("features", "final", "bins", "merge"):
        known = corpus.features
        if argument in ("bins", "merge"):
            known += corpus.actions.names
        for name in getattr(spec, argument) or ():
            if name not in known:
                raise InputError(
                    f"{argument} names the column {name!r}, but the log was read with "
                    f"the columns {list(known)}. Correct the name, or add it to state= (--state)."
                )
    return spec


def for_logged_columns(spec: States | None, corpus: Corpus) -> States | None:
    """The rules, less those that speak of learnt columns."""
    return spec._for_columns(corpus.features + corpus.actions.names) if learns(spec) else spec


def _learn_columns(
    spec: States, logged: LabelRows, names: Sequence[str] | dict[str, None], visits: Floats
) -> dict[str, tuple[ColumnEncoder, Integers]]:
    """Each column's encoder, and its code for each of the log's rows."""
    learnt = {}
    for name in names:
        labels, codes = logged.column(name)
        merge, bins = (spec.merge or {}).get(name, {}), (spec.bins or {}).get(name)
        of_label = sum_by(codes, visits, len(labels))
        if not merge and bins is None and np.count_nonzero(of_label) == len(of_label):
            learnt[name] = ColumnEncoder(labels, {}), codes
        else:
            encoder, code_of_label = ColumnEncoder.learn(labels, of_label, merge, bins)
            learnt[name] = encoder, code_of_label.take(codes)
    return learnt


_DEFAULT = States()
