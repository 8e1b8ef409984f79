"""From utterances in order to a row per decision, and one for each dialogue's final state.

A row holds what came since the row before, as in transcripts. Whole columns are worked on at once.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from tctl._util.types import Case, Flags, Floats, Integers
from tctl.data.chat_features import FEATURES
from tctl.data.content import REPLY
from tctl.data.labels import are_missing_words
from tctl.io.cells import CodedTexts, used_texts
from tctl.io.merge import MergedLog
from tctl.io.roles import kind_of
from tctl.io.vocabulary import Pairs
from tctl.transcripts.decisions import START

ACTION, USER_ACT = "action", "last_user_act"


class DecisionRows:
    def __init__(self, log: MergedLog, is_agent: Flags, is_user: Flags, cut_off: Flags) -> None:
        self._log, self._is_user = log, is_user
        first, ends = log.starts[:-1], log.starts[1:]
        if cut_off.any():
            # If nothing answered a cut-off dialogue's last utterance, what came of it is unknown.
            last = _latest(is_agent | is_user)[ends - 1]
            is_agent = is_agent.copy()
            is_agent[last[cut_off & (last >= first)]] = False
        self._is_said = is_agent | is_user
        self._decisions = np.flatnonzero(is_agent)
        self.lengths = np.diff(np.searchsorted(self._decisions, log.starts))
        self.starts = np.append(0, np.cumsum(self.lengths + 1))
        self.decides = np.ones(self.starts[-1], np.bool_)
        self.decides[self.starts[1:] - 1] = False

        #: Per row, the utterance that it comes just before: its own, or the next dialogue's first.
        self._before = np.empty(len(self.decides), np.intp)
        self._before[self.decides], self._before[~self.decides] = self._decisions, ends
        self._first = first.repeat(self.lengths + 1)
        #: The user's utterances before row i, and since the row before, are from heard[i] to heard[i + 1].
        self._heard = np.append(0, np.searchsorted(np.flatnonzero(is_user), self._before))

    def as_log(self, state: Sequence[str] | None, act: str | None, case: Case) -> MergedLog:
        log = self._log
        labels = self._features(act)
        if state is None:
            # Acts have no counterpart in transcripts, so the features about tools would only clutter advice.
            has_acts = act is not None and labels[USER_ACT].texts.to_pylist() != [""]
            state = FEATURES if act is None else [FEATURES[0], *[USER_ACT] * has_acts]
        labels = {name: labels[name] if name in labels else self._latest_label(name) for name in state}
        pairs = Pairs([*state, ACTION])
        per_row: dict[str, Any] = {"pair": pairs.code(labels | {ACTION: self._actions(act)})}
        per_row["turn"] = self._before - self._first
        per_row |= {role: self._number(role) for role in log.request.roles if kind_of(role) == "numbers"}
        texts = self._texts() if log.texts else {}
        if texts:
            per_row["text_row"] = np.arange(len(self.decides))
        states, state_of_pair = pairs.label_rows(state, case)
        actions, action_of_pair = pairs.label_rows([ACTION], case)
        return replace(
            log,
            starts=self.starts,
            per_row=per_row,
            texts=texts,
            states=states,
            state_of_pair=state_of_pair,
            actions=actions,
            action_of_pair=action_of_pair,
        )

    def _features(self, act: str | None) -> dict[str, CodedTexts]:
        """Those of transcripts, of which only the first changes in a conversation without tools."""
        never = np.zeros(len(self.decides), np.int32)
        labels = {name: _coded(never, [str(value)]) for name, value in zip(FEATURES, START, strict=False)}
        labels[FEATURES[0]] = _coded(np.diff(self._heard) > 0, [START[0], "user"])
        return labels if act is None else labels | {USER_ACT: self._latest_label(act, self._is_user)}

    def _column(self, name: str, utterances: Integers | slice) -> tuple[Integers, Sequence[str]]:
        labels, codes = self._log.states.column(name)
        return codes[self._log.state_of_pair].take(self._log.per_row["pair"][utterances]), labels.spellings

    def _latest_label(self, name: str, among: Flags | None = None) -> CodedTexts:
        """Per row, a column's label in the latest earlier utterance that has one, or that is `among` some."""
        codes, spellings = self._column(name, slice(None))
        if among is None:
            among = np.array([text != "" for text in spellings]).take(codes)
        source = self._latest_before(among, self._first)
        return _coded(np.where(source < 0, np.int32(len(spellings)), codes[source]), [*spellings, ""])

    def _latest_before(self, among: Flags, earliest: Integers) -> Integers:
        """Per row, the latest of some utterances that comes before it and is not too early, or -1."""
        source = _latest(among)[self._before - 1]
        return np.where((source >= earliest) & (source < self._before), source, -1)

    def _actions(self, act: str | None) -> CodedTexts:
        codes, spellings = (0, [""]) if act is None else self._column(act, self._decisions)
        names = [
            REPLY if is_none else text
            for text, is_none in zip(spellings, are_missing_words(spellings), strict=True)
        ]
        by_row = np.full(len(self.decides), len(names), np.int32)
        by_row[self.decides] = codes
        return _coded(by_row, [*names, ""])

    def _number(self, role: str) -> Floats:
        """Per row, the last value since the row before, whose own utterance counts."""
        values = self._log.per_row[role]
        since = np.maximum(np.append(0, self._before[:-1]), self._first)
        source = self._latest_before(self._is_said & ~np.isnan(values), since)
        return np.where(source < 0, np.nan, values[source])

    def _texts(self) -> dict[str, Any]:
        (texts,), place = self._log.texts.values(), self._log.per_row["text_row"]
        own = pa.array(place.take(self._before, mode="clip"), mask=~self.decides)
        is_silent = pa.array(np.diff(self._heard) == 0)
        said = texts.take(place[self._is_user]).fill_null("")
        heard = pa.LargeListArray.from_arrays(self._heard, said, mask=is_silent)
        return {
            "text:agent": texts.take(own),
            "text:user": compute.binary_join(heard, pa.scalar("\n", texts.type)),
        }


def _latest(among: Flags) -> Integers:
    """Per position, the latest one so far that is `among` some, or -1."""
    return np.maximum.accumulate(np.where(among, np.arange(len(among)), -1))


def _coded(codes: Any, texts: Sequence[str]) -> CodedTexts:
    return used_texts(CodedTexts(codes.astype(np.int32, copy=False), pa.array(texts, pa.string())))
