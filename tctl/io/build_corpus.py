"""From a log's rows to a corpus: put each dialogue in order, find its decisions, and link them.

Any column in `per_row` comes out with a value per decision, and any in `per_dialogue` with one per
dialogue that is kept. Those for `Corpus.content` are left to `content`.
"""

from contextlib import closing
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tctl._core.text.row_codes import RowCoder
from tctl._util.codes import narrowest, rank_keys
from tctl._util.parallel import run, stream
from tctl._util.types import Codes, Flags, Floats, Steps
from tctl._util.words import plural
from tctl.data.corpus import Corpus, Transitions, uniform
from tctl.data.labels import are_missing_words, label_key
from tctl.data.layout import Layout
from tctl.errors import InputError
from tctl.io.action_before import move_actions_up
from tctl.io.content import take_content
from tctl.io.merge import MergedLog
from tctl.io.row_order import ROWS_AT_ONCE, continued_rows, order_by_turn, refuse_split_dialogues

# So many dialogues do not all end in a real action called NA by chance.
_ENOUGH_ENDS = 10
_TOTALS = (
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "average",
    "mean",
)


def build_corpus(log: MergedLog, layout: Layout, n_threads: int) -> Corpus:
    """The corpus of a log with a row per decision. What the user should be told goes to `log.notes`."""
    continued, cut_off = continued_rows(log.starts), take_cut_offs(log)
    refuse_totals(log)
    if "turn" in log.per_row:
        order_by_turn(log, continued, n_threads)
    else:
        refuse_split_dialogues(log)
    no_action = _words_for_no_action(log, continued)
    if layout.action_before:
        decides = move_actions_up(log, list(no_action), continued)
    else:
        decides = _decisions(log, no_action, continued, cut_off)
    return assemble(log, decides, continued, cut_off, set(no_action.values()), layout, n_threads)


def take_cut_offs(log: MergedLog) -> Flags:
    return log.per_dialogue.pop("truncated", np.zeros(len(log.ids), np.uint8)).view(np.bool_)


def assemble(
    log: MergedLog,
    decides: Flags,
    continued: Flags,
    cut_off: Flags,
    gaps: set[str],
    layout: Layout,
    n_threads: int,
) -> Corpus:
    """The corpus of rows that are in order. A dialogue with no decision is left out."""
    if not decides.any():
        raise InputError(
            "Every dialogue was cut off before the outcome of any decision. If they did end, read the "
            "log with truncated=None (--truncated '')."
        )
    offsets = log.starts.copy()
    offsets[1:] -= np.cumsum(~decides[~continued])
    kept = offsets[1:] > offsets[:-1]
    transitions, steps = _link(log, decides, continued, cut_off | ~kept, n_threads)
    content = take_content(log, decides, continued, kept, layout.action_before)
    per_decision = _per_decision(log, decides, continued)

    groups = _name_groups(log, gaps)
    ids, per_dialogue = log.ids, {"score": np.full(len(cut_off), np.nan)} | log.per_dialogue
    if cut_off.any():
        log.notes += _cut_off_notes(ids, kept | ~cut_off, per_dialogue["score"][cut_off])
    if not kept.all():
        ids, offsets = ids.filter(kept), offsets[np.append(True, kept)]
        per_dialogue = {role: values[kept] for role, values in per_dialogue.items()}
    return Corpus(
        states=log.states,
        actions=log.actions,
        transitions=transitions,
        steps=steps,
        offsets=offsets,
        id_column=ids,
        outcome=per_dialogue.pop("completed", np.zeros(len(ids), np.uint8)),
        outcomes=log.outcomes,
        groups=groups,
        content=content,
        layout=layout,
        **per_dialogue,
        **per_decision,
    )


def refuse_totals(log: MergedLog) -> None:
    """Most totals rows lack an id or an action. This finds one that has a count or a dash for its action."""
    n_files = len({runs.place.source for runs in log.runs})
    for dialogue in np.flatnonzero(compute.is_in(log.ids, _names_of_totals(log.ids.type))):
        rows = np.zeros(log.starts[-1], np.bool_)
        rows[log.starts[dialogue] : log.starts[dialogue + 1]] = True
        action = log.action_of_pair[log.per_row["pair"]]
        is_word = any(map(str.isalpha, "".join(log.actions.decode(action[rows])[log.request.action[0]])))
        is_common = np.isin(action[~rows], action[rows]).any()
        # A task may well be called "mean", but hardly "Total".
        is_total = "total" in log.ids[dialogue].as_py().lower()
        is_real = (is_word and is_common) if is_total else (is_word or is_common)
        if not is_real and rows.sum() <= n_files:
            problem = "looks like a totals row. Delete it if it is a total, or give it another id."
            log.refuse(rows, log.request.dialogue, problem)


@cache
def _names_of_totals(text_type: Any) -> Any:
    spellings = [case(word) for word in _TOTALS for case in (str.lower, str.capitalize, str.title, str.upper)]
    return pa.array([word + end for word in spellings for end in ("", ":", " :")], text_type)


def _words_for_no_action(log: MergedLog, continued: Flags) -> dict[int, str]:
    """The actions that stand for none, and their spelling: empty, or a word such as NA.

    R writes every final state's action as NA, and some systems have a real action called null.
    """
    is_word = np.ones(len(log.actions), np.bool_)
    for labels, codes in zip(log.actions.columns, log.actions.codes.T, strict=True):
        is_word &= np.array(are_missing_words(labels.spellings))[codes]
    words = {}
    for action in np.flatnonzero(is_word).tolist():
        word = max(texts[0] for texts in log.actions.decode(np.array([action])).values())
        is_declared = not word or label_key(word, "merge") in log.request.missing_keys
        if is_declared or _marks_final_states(log, word, action, continued):
            words[action] = word
    return words


def _marks_final_states(log: MergedLog, word: str, action: int, continued: Flags) -> bool:
    """True if the word only ever ends a dialogue and ends them all, and False if it is plainly an action."""
    here = (log.action_of_pair == action)[log.per_row["pair"]]
    nameless = np.asarray(compute.equal(log.ids, word)).repeat(np.diff(log.starts))
    if here[nameless].all():
        log.refuse(nameless, log.request.dialogue, "has neither an id nor an action. Delete the row.")
    is_taken = (here & continued).any() or here[log.starts[:-1]].any()
    ends_all = len(log.ids) >= _ENOUGH_ENDS and here[~continued].all()
    if is_taken == ends_all:
        log.refuse(
            here & continued if (here & continued).any() else here,
            log.request.action[0],
            f"has {word!r}, which could be an action or a missing one. Declare it missing "
            f"(--missing {word}), or rename it if it is an action.",
        )
    return bool(ends_all)


def _decisions(log: MergedLog, no_action: dict[int, str], continued: Flags, cut_off: Flags) -> Flags:
    """Which rows are decisions. Each of the others is a dialogue's last row, and gives only its state."""
    decides: Flags = ~np.isin(log.action_of_pair, list(no_action))[log.per_row["pair"]]
    column, first = log.request.action[0], log.starts[:-1]
    log.refuse(
        ~decides & continued,
        column,
        "has no action here. Only a dialogue's last row, its final state, may lack one: fill in the "
        "action, or delete the row.",
    )
    if (idle := ~decides[first] & ~cut_off).any():
        problem = "has no action at all. Fill it in, or delete the row if it is a total or a note."
        log.refuse(idle.repeat(np.diff(log.starts)), column, problem)

    # What came of a cut-off dialogue's last action is unknown, so it and its reward do not count.
    last = log.starts[1:][cut_off] - 1
    if "reward" in log.per_row:
        log.per_row["reward"][last[decides[last]]] = np.nan
    decides[last] = False
    return decides


def _link(
    log: MergedLog, decides: Flags, continued: Flags, cut_off: Flags, n_threads: int
) -> tuple[Transitions, Steps]:
    """The distinct transitions, sorted by (ends, state, action, next state), and each decision's."""
    pair, n_states, n_actions = log.per_row.pop("pair"), len(log.states), len(log.actions)
    rank_of_pair, pairs = rank_keys(
        log.state_of_pair * np.int64(n_actions) + log.action_of_pair, n_states * n_actions
    )
    key_of_pair, first_ending = rank_of_pair * np.int64(n_states), len(pairs) * n_states

    ends, state_of_pair = _ends(log, decides, cut_off), log.state_of_pair.astype(narrowest(n_states))

    def moves_from(start: int) -> list[NDArray[Any]]:
        """The pair, the next state and the end of some decisions."""
        rows = slice(start, start + ROWS_AT_ONCE)
        # With no row for the final state, it repeats the last one.
        following, next_pairs = pair[start + 1 : rows.stop + 1], pair[rows].copy()
        np.copyto(next_pairs[: len(following)], following, where=continued[rows][: len(following)])
        moves = [pair[rows], state_of_pair.take(next_pairs), ends[rows]]
        return moves if decides[rows].all() else [column[decides[rows]] for column in moves]

    coder, parts, new_keys = RowCoder(), [], []
    with closing(stream(moves_from, range(0, len(pair), ROWS_AT_ONCE), n_threads)) as pieces:
        for moves in pieces:
            codes, new = coder.code_arrays(moves)
            parts.append(codes.astype(narrowest(coder.n_codes)))
            own, next_states, is_end = (column.take(new) for column in moves)
            new_keys.append(is_end * first_ending + key_of_pair.take(own) + next_states)
    del coder
    ranks, distinct = rank_keys(np.concatenate(new_keys), 2 * first_ending)
    step_of_code = ranks.astype(narrowest(len(distinct)))
    bounds = np.cumsum([0, *map(len, parts)])
    steps = np.empty(bounds[-1], step_of_code.dtype)
    run(lambda i: step_of_code.take(parts[i], out=steps[bounds[i] : bounds[i + 1]]), len(parts), n_threads)

    n_inner = int(np.searchsorted(distinct, first_ending))
    distinct[n_inner:] -= first_ending
    rank, next_state = np.divmod(distinct, n_states)
    state, action = (part.astype(np.int32).take(rank) for part in np.divmod(pairs, n_actions))
    return Transitions(state, action, next_state.astype(np.int32), n_inner), steps


def _ends(log: MergedLog, decides: Flags, cut_off: Flags) -> Flags:
    """Which rows hold a decision that ended its dialogue."""
    last = log.starts[1:][~cut_off]
    last -= 1
    last -= ~decides[last]
    ends = np.zeros_like(decides)
    ends[last] = True
    return ends


def _per_decision(log: MergedLog, decides: Flags, continued: Flags) -> dict[str, NDArray[Any]]:
    if (reward := log.per_row.get("reward")) is not None:
        # A reward logged with the final state belongs to the last decision.
        before = np.flatnonzero(continued[:-1] & ~decides[1:] & ~np.isnan(reward[1:]))
        reward[before] = np.nan_to_num(reward[before]) + reward[before + 1]
    columns: dict[str, NDArray[Any]] = {}
    if "propensity" in log.per_row:
        columns |= _propensities(log, log.per_row.pop("propensity"), decides)
    columns |= {role: log.per_row.pop(role)[decides] for role in list(log.per_row)}
    if "turn" in columns:
        columns["turn"] = _whole(columns["turn"])
    return columns


def _propensities(log: MergedLog, chances: Floats, decides: Flags) -> dict[str, Floats]:
    least, most, column = np.fmin.reduce(chances), np.fmax.reduce(chances), log.request.optional["propensity"]
    # A column left empty is no column, but one with gaps is a fault.
    if np.isnan(most):
        return {}
    if least <= 0 or most > 1:
        log.refuse(
            decides & ((chances <= 0) | (chances > 1)),
            column,
            "has a propensity here that is not above 0 and at most 1. Log the action's probability.",
        )
    log.refuse(
        decides & np.isnan(chances),
        column,
        "has no propensity here, though others have. Fill it in, with 1 if the action was forced, or "
        "ignore the column with propensity=None (--propensity '').",
    )
    return {"propensity": uniform(least, int(decides.sum())) if least == most else chances[decides]}


def _whole(turns: NDArray[Any]) -> NDArray[Any]:
    """Turn numbers as integers, if they are, with room to add 1."""
    if turns.dtype.kind != "f" or np.all((turns == np.round(turns)) & (np.abs(turns) < 2**62)):
        reach = max(int(turns.max()), -int(turns.min()))
        if reach >= 2**63:
            return turns
        return turns.astype(np.int16 if reach < 2**15 - 1 else np.int32 if reach < 2**31 - 1 else np.int64)
    return turns


def _name_groups(log: MergedLog, gaps: set[str]) -> Any:
    """The groups' names. A dialogue with no group becomes one of its own, and the codes change to match.

    A word that stands for no action, such as NA, stands for no group too.
    """
    group: Codes | None = log.per_dialogue.get("group")
    if group is None:
        return None
    names = log.names["group"]
    is_real = ~np.asarray(compute.is_in(names, pa.array(gaps, names.type)))
    names = names.filter(is_real)
    group[:] = np.append(np.where(is_real, is_real.cumsum() - 1, -1), -1)[group]
    alone = np.flatnonzero(group < 0)
    group[alone] = len(names) + np.arange(len(alone))
    return pa.concat_arrays([names, log.ids.take(alone).cast(names.type)])


def _cut_off_notes(ids: Any, kept: Flags, scores: Floats) -> list[str]:
    notes = []
    if n_scored := int(np.count_nonzero(~np.isnan(scores))):
        notes.append(
            f"Did not use the scores of {plural(n_scored, 'dialogue')} marked as cut off, since the turns "
            "that earned them are missing. The flag should be off for dialogues that really ended."
        )
    if not kept.all():
        notes.append(
            f"Left out {np.count_nonzero(~kept):,} of {len(ids):,} dialogues, which were cut off before the "
            f"outcome of any decision. The first is {ids[kept.argmin()].as_py()!r}. Match results to "
            "dialogues by id."
        )
    return notes
