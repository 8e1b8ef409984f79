"""Corpora made from codes: with other state columns than they were read with, or smaller tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tctl._util.codes import narrowest, rank_keys, rank_rows
from tctl._util.types import Codes, Flags, Integers, Steps
from tctl.data.corpus import Corpus, Transitions
from tctl.data.labels import LabelRows, Labels


def distinct_rows(
    labels: Sequence[Labels], columns: Sequence[Integers], n_rows: int
) -> tuple[LabelRows, Codes]:
    """The distinct rows of some coded columns, and each row's position among them."""
    position, examples = rank_rows(columns, [len(column) for column in labels], n_rows)
    codes = np.empty((len(examples), len(columns)), np.int32)
    for i, column in enumerate(columns):
        codes[:, i] = column[examples]
    return LabelRows(tuple(labels), codes), position


def link(state: Codes, action: Integers, next_state: Codes, ends: Flags) -> tuple[Transitions, Steps]:
    """The distinct transitions among some, and the code of each."""
    columns: list[Integers] = [ends.view(np.uint8), state, action, next_state]
    codes, rows = rank_rows(columns, [int(column.max()) + 1 for column in columns], len(ends))
    n_inner = len(rows) - int(np.count_nonzero(ends[rows]))
    transitions = Transitions(state[rows], action[rows].astype(np.int32), next_state[rows], n_inner)
    return transitions, codes.astype(narrowest(len(rows)))


def with_columns(corpus: Corpus, kept: Sequence[tuple[Labels, Integers]]) -> Corpus:
    """The corpus with other state columns, each of which has a code per row of its present states."""
    states, row = distinct_rows(
        [labels for labels, _ in kept], [codes for _, codes in kept], len(corpus.states)
    )
    old = corpus.transitions
    transitions, codes = link(
        row[old.state], old.action, row[old.next_state], np.arange(len(old)) >= old.n_inner
    )
    return replace(corpus, states=states, transitions=transitions, steps=codes[corpus.steps])


def add_column(corpus: Corpus, labels: Labels, codes: Integers) -> Corpus:
    """The corpus with one more state column, given per decision. A last state repeats the one before."""
    old, ends = corpus.transitions, corpus.steps >= np.int64(corpus.transitions.n_inner)
    following, last = np.roll(codes, -1), corpus.offsets[1:] - 1
    following[last] = codes[last]
    step, rows = rank_rows(
        [corpus.steps.astype(np.int32), codes, following], [len(old), len(labels), len(labels)], len(codes)
    )
    moved = corpus.steps[rows]
    old_rows = np.concatenate([old.state[moved], old.next_state[moved]])
    columns = [*corpus.states.codes[old_rows].T, np.concatenate([codes[rows], following[rows]])]
    states, row = distinct_rows([*corpus.states.columns, labels], columns, len(old_rows))
    transitions, code = link(row[: len(rows)], old.action[moved], row[len(rows) :], ends[rows])
    return replace(corpus, states=states, transitions=transitions, steps=code[step])


def compacted(corpus: Corpus) -> Corpus:
    """The corpus without the transitions that it never takes, if they are most. Each is work to predict."""
    old = corpus.transitions
    if len(old) < 2 * corpus.n_decisions:
        return corpus
    steps, used = rank_keys(corpus.steps.astype(np.int64), len(old))
    n_inner = int(used.searchsorted(old.n_inner))
    transitions = Transitions(old.state[used], old.action[used], old.next_state[used], n_inner)
    return replace(corpus, transitions=transitions, steps=steps.astype(narrowest(len(used))))
