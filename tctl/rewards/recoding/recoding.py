"""What `States(learn=True)` learns, and the discrete corpus that it makes of one with content.

A state gains two columns. `outlook` is a bin of the content model's V. `heard` is the kind of the user's
latest message: without it, answers to different questions would be compared as if either could be given.
A plain reply becomes the cluster of its words.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tctl._util import archive
from tctl._util.sharing import once
from tctl._util.types import Flags, Floats
from tctl.data.content import Content
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.labels import Labels
from tctl.data.recode import distinct_rows, link
from tctl.data.scores.ratings import Ratings
from tctl.data.states.spec import States, learns
from tctl.errors import InputError
from tctl.rewards.content.fit import fit_value
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.content.value import ContentValue
from tctl.rewards.recoding.known_log import KnownLog
from tctl.rewards.recoding.outlook import OUTLOOK, OUTLOOKS, START, Bins, held_out_values
from tctl.rewards.recoding.speakers import HEARD, Actions, AgentWordings, UserMessages


@dataclass(frozen=True, eq=False)
class Recoding:
    value: ContentValue
    bins: Bins
    user: UserMessages | None
    agent: AgentWordings | None
    #: The logged state columns that stay.
    kept: tuple[str, ...]
    known_log: KnownLog

    @property
    def columns_read(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.value.inputs.states.names + self.kept))

    def apply(self, corpus: Corpus, n_threads: int | None) -> Corpus:
        """The corpus in learnt states and actions. Its scores are not read."""
        values = self.value.after_decisions(corpus, n_threads)
        if missing := [name for name in self.kept if name not in corpus.features]:
            raise InputError(f"The model needs the state column {missing[0]!r}. Add it to state= (--state).")
        return self._recoded(corpus, values, _actions(corpus, self.agent, n_threads), n_threads)

    def overlap(self, corpus: Corpus) -> float:
        """About what share of the training log is in a corpus that `apply` takes."""
        return self.known_log.overlap(corpus, self.value.inputs.texts)

    def state(self, value: float | None, heard: str | None, done: bool) -> dict[str, str]:
        """The learnt columns of one state. `value` is None before the first decision."""
        state = {OUTLOOK: START if value is None else self.bins.label(value, done)}
        return state | {HEARD: self.user.label(heard)} if self.user else state

    def _recoded(self, corpus: Corpus, values: Floats, actions: Actions, n_threads: int | None) -> Corpus:
        moves, first, done = corpus.transitions, corpus.offsets[:-1], _done(corpus)
        # Each column has a code before each dialogue's first decision, and then one after each decision.
        outlooks, code = Labels.of(OUTLOOK, OUTLOOKS)
        learnt = np.append(np.full(len(corpus), OUTLOOKS.index(START)), self.bins.codes(values, done))
        columns = [(outlooks, code[learnt]), *([self.user.column_of(corpus, n_threads)] if self.user else [])]
        rows = np.append(moves.state[corpus.steps[first]], moves.next_state[corpus.steps])
        columns += [(labels, codes[rows]) for labels, codes in map(corpus.states.column, self.kept)]
        states, row = distinct_rows([each for each, _ in columns], [each for _, each in columns], len(rows))

        after = row[len(corpus) :]
        before = np.roll(after, 1)
        before[first] = row[: len(corpus)]
        transitions, steps = link(before, actions[1], after, done)
        return replace(
            corpus,
            states=states,
            actions=actions[0],
            transitions=transitions,
            steps=steps,
            # The chance of a reply is not the chance of its wording.
            propensity=None if self.agent else corpus.propensity,
            content=Content(hidden=corpus.content.hidden, keep=corpus.content.keep),
        )

    def to_tree(self) -> archive.Tree:
        parts = {name: part for name, part in vars(self).items() if name != "kept"}
        return {name: part and part.to_tree() for name, part in parts.items()} | {"kept": self.kept}

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        return cls(
            ContentValue.from_tree(tree["value"]),
            Bins.from_tree(tree["bins"]),
            UserMessages.from_tree(tree["user"]),
            AgentWordings.from_tree(tree["agent"]),
            archive.texts(tree, "kept"),
            KnownLog.from_tree(tree["known_log"]),
        )


class Recoded(NamedTuple):
    """A log that a discrete method can learn from, and the rules to read it by."""

    corpus: Corpus
    states: States | None
    recoding: Recoding | None = None
    notes: tuple[str, ...] = ()


def recoded(
    corpus: Corpus, states: States | None, clip_outliers: bool | None, n_threads: int | None
) -> Recoded:
    """The log as it is, unless `states` says to learn. No dialogue's states come from its own score."""
    if not learns(states):
        return Recoded(corpus, states)
    require_corpus(corpus)
    key = Recoded, corpus, repr(states), repr(clip_outliers)
    return once(key, lambda: _learn(corpus, states, clip_outliers, n_threads))


def _learn(corpus: Corpus, states: States, clip_outliers: bool | None, n_threads: int | None) -> Recoded:
    ratings, inputs = Ratings.of(corpus, clip_outliers), Inputs.learn(corpus, states, False, [])
    rules, kept = _rules(states, corpus, (OUTLOOK, HEARD) if inputs.texts else (OUTLOOK,))
    agent = AgentWordings.learn(corpus)
    actions = _actions(corpus, agent, n_threads)
    user = UserMessages.learn(corpus, inputs.texts, actions)

    notes: list[str] = []
    value = fit_value(corpus, inputs, ratings, n_threads, notes)
    values = held_out_values(corpus, inputs, bool(clip_outliers), n_threads)
    bins = Bins.learn(values, _done(corpus), ratings.score[~corpus.truncated], value.spread)
    recoding = Recoding(value, bins, user, agent, kept, KnownLog.of(corpus, inputs.texts))
    return Recoded(recoding._recoded(corpus, values, actions, n_threads), rules, recoding, tuple(notes))


def _rules(states: States, corpus: Corpus, learnt: tuple[str, ...]) -> tuple[States, tuple[str, ...]]:
    """The rules for the recoded corpus, and the logged state columns that they need."""
    logged = (*corpus.features, *corpus.actions.names)
    if taken := [name for name in learnt if name in logged]:
        raise InputError(f"States(learn=True) makes a column {taken[0]!r}, and the log has one. Rename it.")
    features = learnt if states.features is None else states.features
    final = (OUTLOOK,) if states.final is None else states.final
    for names, known in (
        ((*features, *final), (*learnt, *corpus.features)),
        ((*(states.bins or ()), *(states.merge or ())), (*learnt, *logged)),
    ):
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"The states name the column {unknown[0]!r}, which is none of {list(known)}.")
    kept = tuple(name for name in dict.fromkeys([*features, *final]) if name not in learnt)
    rules = states._for_columns((*learnt, *kept, *corpus.actions.names))
    return replace(rules, features=features, final=final), kept


def _actions(corpus: Corpus, agent: AgentWordings | None, n_threads: int | None) -> Actions:
    return (
        agent.actions(corpus, n_threads)
        if agent
        else (corpus.actions, corpus.transitions.action[corpus.steps])
    )


def _done(corpus: Corpus) -> Flags:
    return corpus.steps >= np.int64(corpus.transitions.n_inner)
