"""Sums over a corpus's decisions, by dialogue, or by dialogue and kind of transition."""

from typing import Any

import numpy as np

from tctl._core.mdp import visits as kernel
from tctl._util.codes import stable_order, sum_by
from tctl._util.types import Codes, Floats, Integers
from tctl.data.corpus import Corpus


def sum_by_dialogue(corpus: Corpus, per_move: Floats, times: Floats | None = None) -> Floats:
    """Per dialogue, the sum of its transitions' numbers. `times` is a factor per decision."""
    return kernel.sum_by_dialogue(corpus.steps, corpus.offsets, per_move, times)


def tally(
    corpus: Corpus,
    row_of_move: Codes,
    n_rows: int,
    column: Integers,
    weight: Floats,
    times: Floats | None = None,
) -> Any:
    """A sparse matrix of total weights, with rows for kinds of transition and columns for dialogues.

    `column` and `weight` are per dialogue, and dialogues may share a column. `times` is a factor per
    decision. Each row's columns are sorted, and a total of 0 keeps its entry.
    """
    from scipy import sparse

    n_columns, visits, order = int(column.max()) + 1, corpus.visits(), stable_order(column)
    room = sum_by(row_of_move[visits > 0], visits[visits > 0], n_rows).clip(max=n_columns)
    first = np.append(0, room.astype(np.int64).cumsum())
    columns, totals = np.empty(first[-1], np.int32), np.empty(first[-1])
    in_order = order, column[order].astype(np.int32)
    kernel.tally(corpus.steps, corpus.offsets, *in_order, row_of_move, weight, times, first, columns, totals)
    entries = (
        totals[: first[-1]],
        columns[: first[-1]],
        first.astype(np.int32) if first[-1] < 2**31 else first,
    )
    return sparse.csr_array(entries, shape=(n_rows, n_columns))
