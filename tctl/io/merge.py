"""Joins a log's batches, in file order, under codes that hold for all of it, and groups its rows by dialogue.

Each batch is reduced as it arrives, so that memory follows the corpus and not the file.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tctl._core.text.dialogue_rows import destinations
from tctl._util.types import Codes, Flags, Integers, Offsets
from tctl.data.labels import LabelRows
from tctl.errors import InputError
from tctl.io.columns import BadRowError, Place, Request
from tctl.io.dialogue_values import DialogueValues, Runs, place_of
from tctl.io.encode import EncodedBatch
from tctl.io.roles import GUESSED, kind_of
from tctl.io.short_dates import SHORT_DATES, in_order_of_time
from tctl.io.survey import Survey
from tctl.io.vocabulary import Pairs


@dataclass
class MergedLog:
    """A log's rows, dialogue by dialogue. Dialogue i has the rows from starts[i] to starts[i + 1]."""

    request: Request
    ids: Any
    starts: Offsets
    #: By role. Every row has a "pair", the code of its state and action as they are spelt.
    per_row: dict[str, NDArray[Any]]
    #: By role, in the order of the files. A row's "text_row" is its place in these.
    texts: dict[str, Any]
    #: By role. "completed" is a code of `outcomes`, and a role that has `names` is a code of those.
    per_dialogue: dict[str, NDArray[Any]]
    names: dict[str, Any]
    outcomes: tuple[str, ...]
    states: LabelRows
    state_of_pair: Codes
    actions: LabelRows
    action_of_pair: Codes
    runs: list[Runs]
    #: What the user should be told.
    notes: list[str]
    #: Once the rows have been sorted, where each was before.
    unsorted_row: Integers | None = None

    def refuse(self, wrong: Flags, column: str, problem: str) -> None:
        """Name the first of the `wrong` rows, if there is one."""
        if wrong.any():
            row = int(wrong.argmax() if self.unsorted_row is None else self.unsorted_row[wrong.argmax()])
            dialogue = int(np.searchsorted(self.starts, row, "right")) - 1
            place = place_of(self.runs, dialogue, row - self.starts[dialogue], column)
            raise InputError(f"{place}: dialogue {self.ids[dialogue].as_py()!r} {problem}")


def merge(
    batches: Iterable[tuple[EncodedBatch, Place]], request: Request, name: str, survey: Survey | None
) -> MergedLog:
    pairs, dialogues = Pairs((*request.state, *request.action)), DialogueValues(request)
    rows, turn_kinds = [], dict[str, str]()
    texts: dict[str, list[Any]] = {role: [] for role in request.roles if kind_of(role) == "text"}
    n_rows, has_text = 0, set[str]()
    for batch, place in batches:
        dialogues.add(batch, place)
        _require_one_clock(turn_kinds, batch, place, request)
        size = len(batch.pair_of_row)
        rows.append(batch.per_row | {"pair": pairs.code(batch.labels).take(batch.pair_of_row)})
        for role, parts in texts.items():
            parts.append(batch.texts[role] if role in batch.texts else pa.nulls(size, pa.large_string()))
        has_text.update(batch.texts)
        if texts:
            rows[-1]["text_row"] = np.arange(n_rows, n_rows + size)
        n_rows += size
    if not len(dialogues.ids):
        held = "only blank rows" if rows else "no rows"
        raise InputError(f"{name} has {held}. It needs one row per decision, under the header.")

    ids = dialogues.ids.finish()
    _refuse_twin_ids(ids, dialogues.runs, request.dialogue)
    notes = [] if survey is None else dialogues.join(survey, ids)
    per_dialogue, outcomes = dialogues.finish()
    states, state_of_pair = pairs.label_rows(request.state, request.case)
    actions, action_of_pair = pairs.label_rows(request.action, request.case)
    del pairs
    starts, per_row = _by_dialogue(rows, dialogues.runs, len(ids))
    _settle_short_dates(per_row, turn_kinds, starts, dialogues.runs, request)
    return MergedLog(
        request=request,
        ids=ids,
        starts=starts,
        per_row=per_row,
        per_dialogue=per_dialogue,
        texts={role: pa.concat_arrays(texts.pop(role)) for role in list(texts) if role in has_text},
        names={role: names.finish() for role, names in dialogues.names.items()},
        notes=notes,
        outcomes=outcomes,
        states=states,
        state_of_pair=state_of_pair,
        actions=actions,
        action_of_pair=action_of_pair,
        runs=dialogues.runs,
    )


def _require_one_clock(kinds: dict[str, str], batch: EncodedBatch, place: Place, request: Request) -> None:
    for role, kind in batch.turn_kinds.items():
        if kind and kinds.setdefault(role, kind) != kind:
            raise InputError(
                f"{place.of(0, request.optional[role])}: the column holds {kind} from here on, but "
                f"{kinds[role]} before, and those cannot be put in order. Write them all alike."
            )


def _settle_short_dates(
    per_row: dict[str, NDArray[Any]],
    kinds: dict[str, str],
    starts: Offsets,
    runs: list[Runs],
    request: Request,
) -> None:
    """A column that was only guessed to order the rows is NaN where it cannot."""
    for role, kind in kinds.items():
        if kind == SHORT_DATES and per_row[role].dtype.kind != "f":
            try:
                per_row[role] = in_order_of_time(per_row[role], starts)
            except BadRowError as error:
                if kind_of(role) in GUESSED and set(kinds.values()) - {SHORT_DATES, ""}:
                    per_row[role] = np.full(starts[-1], np.nan)
                    continue
                dialogue = int(np.searchsorted(starts, error.index, "right")) - 1
                at = place_of(runs, dialogue, error.index - starts[dialogue], request.optional[role])
                raise InputError(
                    f"{at}: {error.problem} Write the dates as 2026-03-01, or if each dialogue's rows are in "
                    "order already, pass --turn ''."
                ) from None


def _refuse_twin_ids(ids: Any, runs: list[Runs], column: str) -> None:
    """One id typed in full width, as East Asian keyboards do, would cut its dialogue in two."""
    if np.frombuffer(ids.buffers()[-1], np.uint8).max() < 128:
        return
    codes = np.asarray(compute.utf8_normalize(ids, "NFKC").dictionary_encode().indices)
    if len(twins := np.flatnonzero(codes != np.arange(len(codes)))):
        raise InputError(
            f"{place_of(runs, twins[0], 0, column)}: the id {ids[twins[0]].as_py()!r} differs from "
            f"{ids[codes[twins[0]]].as_py()!r} only in the width or form of a character. Write them alike, "
            "or rename one."
        )


def _by_dialogue(
    rows: list[dict[str, NDArray[Any]]], runs: list[Runs], n_dialogues: int
) -> tuple[Offsets, dict[str, NDArray[Any]]]:
    """Where each dialogue starts, and the rows' values dialogue by dialogue. This empties `rows`."""
    starts = np.zeros(n_dialogues + 1, np.int64)
    in_order, latest = True, 0
    for dialogues, lengths, _ in runs:
        np.add.at(starts, dialogues + 1, lengths.astype(np.int64))
        in_order &= bool(dialogues[0] >= latest and (dialogues[1:] >= dialogues[:-1]).all())
        latest = dialogues[-1]
    starts[0] = 0  # It counted the blank rows.
    np.cumsum(starts, out=starts)

    columns = {}
    for role in set().union(*rows):
        # Blank rows all go to a spare place at the end.
        columns[role] = np.empty(starts[-1] + 1, _common_type([batch.get(role) for batch in rows]))
    next_free, n_placed = starts[:-1].copy(), 0
    for batch, (dialogues, lengths, _) in zip(rows, runs, strict=True):
        places: slice | Offsets = slice(n_placed, n_placed + len(batch["pair"]))
        n_placed += len(batch["pair"])
        if not in_order:
            places = destinations(next_free, dialogues, lengths.astype(np.int32))
        for role, column in columns.items():
            column[places] = batch.pop(role, np.nan)
    return starts, {role: column[:-1] for role, column in columns.items()}


def _common_type(parts: list[Any]) -> Any:
    """The type that holds a column's batches. One that lacks the column is None, and becomes NaN."""
    if any(part is None or part.dtype.kind == "f" for part in parts):
        return float
    # A batch of blank rows has a type that goes with any other.
    types = {part.dtype for part in parts if part.dtype != np.bool_} or {np.dtype(np.int8)}
    # NumPy would mix signed and unsigned 64-bit integers as floats.
    is_unsigned = np.dtype(np.uint64) in types and all(part.min() >= 0 for part in parts)
    return np.uint64 if is_unsigned else np.result_type(*types)
