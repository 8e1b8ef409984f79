"""Puts each dialogue's utterances in order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyarrow import compute

from tctl._util.types import Flags
from tctl._util.words import plural
from tctl.errors import InputError
from tctl.io.merge import MergedLog
from tctl.io.roles import of_kind
from tctl.io.row_order import continued_rows, refuse_split_dialogues, sort_rows
from tctl.io.turn_column import as_numbers

#: The columns that order the rows unless others are named. Later ones break ties.
CLOCKS = ("turn", "timestamp", "time", "datetime", "sent_at", "created_at")
# With more steps backwards than this, the file's order is no evidence of which tied row came first.
_MOST_FALLS = 0.1
# A `time` below this is no count of seconds since 1970, and may be how long a turn took.
_LEAST_EPOCH = 10**9


def put_in_order(log: MergedLog, n_threads: int) -> None:
    """Rows with the same time keep the order of the file, if that can be trusted."""
    continued = continued_rows(log.starts)
    clocks = _clocks(log, continued)
    if not clocks:
        refuse_split_dialogues(log)
        return
    keys = list(clocks.values())
    steps = _steps(keys)
    falls = (steps < 0) & continued
    if falls.any():
        # This sorts the keys too, which are views of the log's columns.
        sort_rows(log, keys, n_threads)
        steps = _steps(keys)
        _check_ties(log, (steps == 0) & continued, falls, next(iter(clocks)))
    _note_repeats(log, np.flatnonzero((steps == 0) & continued))
    first, *others = clocks
    for name in others if f"clock:{first}" in log.request.optional else ():
        if ((_steps([clocks[name]]) < 0) & continued).any():
            log.notes.append(
                f"Ordered the rows by {first!r}, and {name!r} would order some of them otherwise. Name the "
                "right column with turn= (--turn)."
            )


def _clocks(log: MergedLog, continued: Flags) -> dict[str, NDArray[Any]]:
    """By column, the numbers to sort by."""
    guessed = of_kind("clock", log.per_row)
    found = of_kind("turn", log.per_row) | {
        name: values for name, values in guessed.items() if _is_clock(name, values, continued)
    }
    if guessed and not found:
        name = min(guessed, key=CLOCKS.index)
        raise InputError(
            f"Cannot tell whether column {name!r} orders the rows, since it does not hold a turn number or "
            f"a time in each. If it does, pass turn={name!r} (--turn {name}), which names any cell that "
            "cannot be read. If each dialogue's rows are in order already, pass turn='' (--turn '')."
        )
    return {name: as_numbers(found[name]) for name in log.request.optional.values() if name in found}


def _is_clock(name: str, values: NDArray[Any], continued: Flags) -> bool:
    if np.isnan(values).any():
        return False
    may_be_duration = name == "time" and values.dtype.kind != "M" and as_numbers(values).min() < _LEAST_EPOCH
    return not may_be_duration or not ((_steps([values]) < 0) & continued).any()


def _steps(keys: list[NDArray[Any]]) -> NDArray[np.int8]:
    """Per row, whether the next comes later (1), earlier (-1) or at the same time (0)."""
    steps = np.zeros(len(keys[0]), np.int8)
    for key in keys:
        own = (key[1:] > key[:-1]).view(np.int8) - (key[1:] < key[:-1]).view(np.int8)
        np.copyto(steps[:-1], own, where=steps[:-1] == 0)
    return steps


def _check_ties(log: MergedLog, ties: Flags, falls: Flags, column: str) -> None:
    """Ties are in doubt in a dialogue whose rows the file has out of order."""
    first, lengths = log.starts[:-1], np.diff(log.starts)
    doubtful = np.logical_or.reduceat(ties, first) & np.logical_or.reduceat(falls, first)
    if not doubtful.any():
        return
    remedy = f"Name a further column that breaks ties, as turn=[{column!r}, 'id'] (--turn {column},id)"
    if np.count_nonzero(falls) > _MOST_FALLS * (len(falls) - len(first)):
        log.refuse(
            ties & doubtful.repeat(lengths),
            column,
            "has another row with this time, and the file is not in order of time, so it does not show which "
            f"came first. {remedy}, or export the rows oldest first.",
        )
    log.notes.append(
        f"In {plural(int(doubtful.sum()), 'dialogue')}, such as {log.ids[doubtful.argmax()].as_py()!r}, the "
        f"file has rows out of order, and yet its order had to settle rows with the same {column!r}. "
        f"{remedy}."
    )


def _note_repeats(log: MergedLog, tied: NDArray[np.intp]) -> None:
    """Exports that overlap, and queues that deliver twice, repeat rows. So, rarely, do people."""
    pair = log.per_row["pair"]
    tied = tied[pair[tied] == pair[tied + 1]]
    for texts in log.texts.values():
        one, other = (texts.take(log.per_row["text_row"][rows]).fill_null("") for rows in (tied, tied + 1))
        tied = tied[np.asarray(compute.equal(one, other))]
    if len(tied):
        dialogue = log.ids[int(np.searchsorted(log.starts, tied[0], "right")) - 1].as_py()
        log.notes.append(
            f"Kept {plural(len(tied), 'row')} with the same time, speaker and words as the one before, first "
            f"in dialogue {dialogue!r}. Delete them if they were logged twice."
        )
