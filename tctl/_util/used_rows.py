"""Numbers the distinct rows that a log uses."""

from collections.abc import Sequence

import numpy as np

from tctl._core.corpus import distinct_rows
from tctl._util.codes import rank_rows
from tctl._util.types import Codes, Floats, Integers


def rank_used_rows(
    columns: Sequence[Integers], sizes: Sequence[int], visits: Floats
) -> tuple[Codes, Integers]:
    """`rank_rows` of the rows that have visits. The others may hold any codes, and get -1."""
    if found := distinct_rows.number(columns, sizes, len(visits), visits):
        return found
    used, ranks = visits.nonzero()[0], np.full(len(visits), -1, np.int32)
    ranks[used], examples = rank_rows([column[used] for column in columns], sizes, len(used))
    return ranks, used[examples]
