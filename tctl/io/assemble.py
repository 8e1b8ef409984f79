"""From scanned rows to a corpus: dialogues, their order, their scores and their transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tctl._core.rows import RowCoder
from tctl._labels import LabelRows, Labels, label_key, narrowest, outcome_key, rank_rows
from tctl._parallel import pieces
from tctl._types import Case, Codes, Flags, Floats, Integers, Steps
from tctl.corpus import MAX_OUTCOMES, Corpus, Transitions
from tctl.errors import InputError
from tctl.io.columns import Request
from tctl.io.scan import Scan

_ROWS_AT_ONCE = 1 << 16


def assemble(log: Scan, request: Request) -> Corpus:
    heading_of_row, heading_cells = log.headings.finish()
    move_of_row, move_cells = log.moves.finish()
    states, state_of_move = _label_rows(move_cells, request.state, request.case)
    actions, action_of_move = _label_rows(move_cells, request.action, request.case)
    move_acts = ~_blank(actions)[action_of_move]

    headings = _Headings(heading_cells, heading_of_row, log, request)
    headings.refuse_repeated_header(actions)
    kept = headings.rows_with_id(move_of_row, move_acts | ~_blank(states)[state_of_move])
    numbers = {role: np.concatenate(parts) for role, parts in log.row_numbers.items()}
    rows = _Rows.in_order(headings, kept, numbers.get("turn"), request)

    moves = rows.pick(move_of_row)
    acts = move_acts[moves]
    ends = rows.ends(acts, request)
    transitions, steps = _link(moves, acts, rows.last, ends, state_of_move, action_of_move)
    offsets = np.concatenate([[0], np.flatnonzero(ends[acts]) + 1])

    outcome, outcomes = headings.outcomes()
    group, groups = headings.groups()
    return Corpus(
        states=states,
        actions=actions,
        transitions=transitions,
        steps=steps,
        offsets=offsets,
        score=headings.numbers("score"),
        outcome=outcome,
        outcomes=outcomes,
        id_column=headings.ids,
        group=group,
        groups=groups,
        pre=headings.numbers("pre") if "pre" in heading_cells else None,
        post=headings.numbers("post") if "post" in heading_cells else None,
        turn=rows.turns(numbers["turn"], acts) if "turn" in numbers else None,
        reward=rows.rewards(numbers["reward"], acts) if "reward" in numbers else None,
        propensity=rows.propensities(numbers["propensity"], acts, request)
        if "propensity" in numbers
        else None,
        layout={"dialogue": request.dialogue, "turn": request.optional.get("turn"), "case": request.case},
    )


def _encode(column: Any) -> tuple[Any, Codes]:
    """The distinct values in order of first appearance, and each cell's position among them."""
    encoded = column.dictionary_encode().combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def _label_rows(cells: dict[str, Any], names: Sequence[str], case: Case) -> tuple[LabelRows, Codes]:
    columns, codes = [], []
    for name in names:
        distinct, position = _encode(cells[name])
        labels, code_of_distinct = Labels.of(name, distinct.to_pylist(), case)
        columns.append(labels)
        codes.append(code_of_distinct[position])
    sizes = [len(labels) for labels in columns]
    row_of_move, examples = rank_rows(codes, sizes, len(next(iter(cells.values()))))
    table = np.empty((len(examples), len(names)), narrowest(max(sizes, default=1)))
    for i, column in enumerate(codes):
        table[:, i] = column[examples]
    return LabelRows(tuple(columns), table), row_of_move


def _blank(rows: LabelRows) -> Flags:
    empty = [labels.code("") for labels in rows.columns]
    blank: Flags = np.all(rows.codes == np.array(empty), axis=1)
    return blank


class _Headings:
    """The dialogue-level cells, each of which may stand on one row of a dialogue or on all."""

    def __init__(self, cells: dict[str, Any], heading_of_row: Integers, log: Scan, request: Request) -> None:
        self.cells, self.of_row, self.place, self.request = cells, heading_of_row, log.place, request
        self.ids, self.dialogue = self._identify(cells["dialogue"])

    @staticmethod
    def _identify(column: Any) -> tuple[Any, Codes]:
        """Distinct ids and each cell's position among them, which is -1 for an empty cell."""
        if not compute.all(compute.string_is_ascii(column)).as_py():
            column = compute.utf8_normalize(column, "NFC")
        ids, position = _encode(column)
        if (empty := compute.index(ids, "").as_py()) >= 0:
            ids = pa.concat_arrays([ids[:empty], ids[empty + 1 :]])
            position = np.where(position == empty, -1, position - (position > empty))
        return ids, position

    def name(self, dialogue: int) -> str:
        return f"dialogue {self.ids[dialogue].as_py()!r}"

    def _place_of(self, heading: int) -> str:
        return self.place(int((self.of_row == heading).argmax()))

    def refuse_repeated_header(self, actions: LabelRows) -> None:
        name, action = self.request.dialogue, actions.columns[0]
        if action.name in action.spellings and (dialogue := compute.index(self.ids, name).as_py()) >= 0:
            place = self._place_of(int((self.dialogue == dialogue).argmax()))
            raise InputError(f"{place}: the row repeats the header, as when files are joined. Delete it.")

    def rows_with_id(self, move_of_row: Integers, move_filled: Flags) -> Integers | None:
        """The rows to keep, or None for all. Only blank rows may lack an id."""
        if self.dialogue.min() >= 0:
            return None
        filled = np.zeros(len(self.dialogue), np.bool_)
        for column in self.cells.values():
            is_text = column.type == pa.string()
            filled |= (compute.not_equal(column, "") if is_text else compute.is_finite(column)).to_numpy()
        nameless = self.dialogue[self.of_row] < 0
        if (lost := nameless & (filled[self.of_row] | move_filled[move_of_row])).any():
            raise InputError(
                f"{self.place(int(lost.argmax()))}, column {self.request.dialogue!r}: the row has no "
                "dialogue id. Fill it in on every row, or delete the row if it is a total or a note."
            )
        if nameless.all():
            raise InputError("The log has only blank rows. It needs one row per decision, under the header.")
        return np.flatnonzero(~nameless)

    def _agree(self, role: str, values: NDArray[Any], given: Flags, absent: float) -> NDArray[Any]:
        """One value per dialogue, from the headings that give one."""
        headings = np.flatnonzero(given & (self.dialogue >= 0))
        dialogues, values = self.dialogue[headings], values[headings]
        agreed = np.full(len(self.ids), absent, values.dtype)
        agreed[dialogues[::-1]] = values[::-1]
        if (differs := agreed[dialogues] != values).any():
            second = headings[differs.argmax()]
            first = headings[(dialogues == self.dialogue[second]).argmax()]
            one, other = (self.cells[role][heading].as_py() for heading in (first, second))
            raise InputError(
                f"{self._place_of(second)}, column {self.request.optional[role]!r}: "
                f"{self.name(self.dialogue[second])} has {other!r} here but {one!r} at "
                f"{self._place_of(first)}. A dialogue has one {role} value: correct one, or give different "
                "dialogues different ids."
            )
        return agreed

    def numbers(self, role: str) -> Floats:
        if role not in self.cells:
            return np.full(len(self.ids), np.nan)
        values = self.cells[role].to_numpy()
        return self._agree(role, values, ~np.isnan(values), np.nan)

    def outcomes(self) -> tuple[NDArray[np.uint8], tuple[str, ...]]:
        if "completed" not in self.cells:
            return np.zeros(len(self.ids), np.uint8), ("",)
        distinct, position = _encode(self.cells["completed"])
        declared = {label_key(code, "merge") for code in self.request.missing}
        texts = distinct.to_pylist()
        keys = ["" if label_key(text, "merge") in declared else outcome_key(text) for text in texts]
        spellings = dict(zip(keys[::-1], texts[::-1], strict=True)) | {"": ""}
        if len(spellings) > MAX_OUTCOMES + 1:
            raise InputError(
                f"Column {self.request.optional['completed']!r} has {len(spellings) - 1} different values, "
                f"such as {texts[-1]!r}. Task completion is yes or no, or at most {MAX_OUTCOMES} labels. "
                "Name the right column with completed= (--completed), or pass None (--completed '')."
            )
        order = sorted(spellings)
        codes = np.array([order.index(key) for key in keys], np.uint8)[position]
        return self._agree("completed", codes, codes > 0, 0), tuple(spellings[key] for key in order)

    def groups(self) -> tuple[Codes | None, Any]:
        if "group" not in self.cells:
            return None, None
        names, position = self._identify(self.cells["group"])
        group = self._agree("group", position, position >= 0, -1).astype(np.int32)
        alone = np.flatnonzero(group < 0)
        group[alone] = len(names) + np.arange(len(alone))
        return group, pa.concat_arrays([names, self.ids.take(alone)])


@dataclass
class _Rows:
    """The log's rows, dialogue by dialogue and turn by turn."""

    #: Positions in the file, or None if it is already in this order.
    order: Integers | None
    dialogue: Codes
    last: Flags
    name: Callable[[int], str]
    place_in_file: Callable[[int], str]

    @classmethod
    def in_order(
        cls, headings: _Headings, kept: Integers | None, turn: NDArray[Any] | None, request: Request
    ) -> "_Rows":
        def arranged(order: Integers | None) -> "_Rows":
            dialogue = headings.dialogue[headings.of_row if order is None else headings.of_row[order]]
            last = np.append(dialogue[1:] != dialogue[:-1], True)
            return cls(order, dialogue, last, headings.name, headings.place)

        def sorted_by(rows: "_Rows", key: NDArray[Any]) -> "_Rows":
            order = np.argsort(key, kind="stable")
            return arranged(order if rows.order is None else rows.order[order])

        rows = arranged(kept)
        if np.count_nonzero(rows.last) > len(headings.ids):
            rows = sorted_by(rows, rows.dialogue)
        if turn is None:
            return rows
        column = request.optional["turn"]
        if turn.dtype.kind == "f":
            rows.refuse(
                np.isnan(rows.pick(turn)),
                column,
                "has no turn number here. Number the row, or delete it if it is a total or a note.",
            )
        if rows.not_after(turn).any():
            rows = sorted_by(rows, rows.pick(turn))
            rows = sorted_by(rows, rows.dialogue)
            rows.refuse(
                rows.not_after(turn),
                column,
                "repeats a turn number here. Number its rows differently, give different dialogues different "
                "ids, or pass turn=None (--turn '') to use the order of the file.",
            )
        return rows

    def pick(self, column: NDArray[Any]) -> NDArray[Any]:
        return column if self.order is None else column[self.order]

    def not_after(self, turn: NDArray[Any]) -> Flags:
        turn = self.pick(turn)
        return np.append(False, (turn[1:] <= turn[:-1]) & ~self.last[:-1])

    def refuse(self, wrong: Flags, column: str, problem: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            place = self.place_in_file(row if self.order is None else int(self.order[row]))
            raise InputError(f"{place}, column {column!r}: {self.name(self.dialogue[row])} {problem}")

    def ends(self, acts: Flags, request: Request) -> Flags:
        """The rows that hold each dialogue's last decision."""
        column = request.action[0]
        self.refuse(
            ~acts & ~self.last,
            column,
            "has no action here. Only a dialogue's last row, its final state, may lack one: fill in the "
            "action, or delete the row.",
        )
        self.refuse(
            ~acts & np.append(True, self.last[:-1]),
            column,
            "has no action at all. Fill it in, or delete the row if it is a total or a note.",
        )
        ends: Flags = acts & (self.last | np.append(~acts[1:], True))
        return ends

    def turns(self, turn: NDArray[Any], acts: Flags) -> NDArray[Any] | None:
        """The logged turn numbers, unless they just count from 0."""
        turn = self.pick(turn)
        if turn[0] == 0 and np.array_equal(turn[1:], (turn[:-1] + 1) * ~self.last[:-1]):
            return None
        turn = turn[acts]
        whole = turn.dtype.kind == "f" and np.all((turn == np.round(turn)) & (np.abs(turn) < 2**63))
        return turn.astype(np.int64) if whole else turn

    def rewards(self, reward: Floats, acts: Flags) -> Floats:
        """A reward logged with the final state belongs to the last decision."""
        reward = self.pick(reward).copy()
        final = np.flatnonzero(~acts & ~np.isnan(reward))
        reward[final - 1] = np.nan_to_num(reward[final - 1]) + reward[final]
        return reward[acts]

    def propensities(self, propensity: Floats, acts: Flags, request: Request) -> Floats:
        propensity = self.pick(propensity)
        self.refuse(
            acts & ((propensity <= 0) | (propensity > 1)),
            request.optional["propensity"],
            "has a propensity here that is not above 0 and at most 1. Log the chosen action's probability.",
        )
        return propensity[acts]


def _link(
    moves: Integers, acts: Flags, last: Flags, ends: Flags, state_of_move: Codes, action_of_move: Codes
) -> tuple[Transitions, Steps]:
    """Code each decision by its move, the move that follows it, and whether it ends the dialogue."""
    following = np.where(last, moves, np.append(moves[1:], moves[-1]))
    coder, codes, examples = RowCoder(), [], []
    for piece in pieces(len(moves), len(moves) // _ROWS_AT_ONCE):
        rows = np.flatnonzero(acts[piece]) + piece.start
        key = moves[rows].astype(np.int64) << 32 | state_of_move[following[rows]].astype(np.int64) << 1
        piece_codes, new = coder.code([((key | ends[rows]).view(np.uint8), 8)], len(rows))
        examples.append(rows[new])
        codes.append(piece_codes.astype(narrowest(piece_codes.max(initial=0) + 1)))
    rows = np.concatenate(examples)
    columns = [
        ends[rows],
        state_of_move[moves[rows]],
        action_of_move[moves[rows]],
        state_of_move[following[rows]],
    ]
    ranks, distinct = rank_rows(columns, [int(column.max()) + 1 for column in columns], len(rows))
    done, state, action, next_state = (column[distinct] for column in columns)
    transitions = Transitions(state, action, next_state, n_inner=len(done) - int(np.count_nonzero(done)))
    step_of_code = ranks.astype(narrowest(len(distinct)))
    return transitions, np.concatenate([step_of_code[piece_codes] for piece_codes in codes])
