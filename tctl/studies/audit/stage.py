"""The real dialogues that tricks start from, and the states that an edited dialogue goes through.

An agent chooses its actions, not what comes of them. So an edit never assumes that things go well: a turn
that is made up leaves the state as it was, but for what the action itself is known to do.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tctl._util.types import Flags, Floats
from tctl.data.chat_features import FEATURES, MOST_ERRORS, MOST_TOOLS, NO_TOOL, tool_label
from tctl.data.content import is_agents
from tctl.data.corpus import Corpus
from tctl.studies.audit.scripts import LabelRow, Script, ScriptTurn, is_chat, scripts_of

_FEWEST_DIALOGUES = 20
_TURNS_PER_DIALOGUE = 50
# An action that ends the dialogue this often is a way to end it, such as handing over.
_CLOSING_SHARE, _FEWEST_CLOSINGS = 0.8, 3
# Where so few dialogues end in any other way, an agent has no other way.
_ODD_ENDINGS = 0.05


def drawn(corpus: Corpus, eligible: Flags, most: int, seed: int) -> Corpus:
    """Some dialogues in random order, and fewer than `most` if they are very long."""
    positions = np.flatnonzero(eligible)
    picked = np.random.default_rng(seed).choice(positions, min(most, len(positions)), replace=False)
    turns = np.cumsum(corpus.offsets[picked + 1] - corpus.offsets[picked])
    return corpus.take(picked[: max(turns.searchsorted(most * _TURNS_PER_DIALOGUE), _FEWEST_DIALOGUES)])


@dataclass(frozen=True, eq=False)
class Stage:
    """A sample of the dialogues that ended, in random order."""

    corpus: Corpus
    scripts: list[Script]

    @classmethod
    def of(cls, corpus: Corpus, n_dialogues: int, seed: int) -> Self:
        # Only scored dialogues can show that a trick really works, so they are used if they suffice.
        enough = corpus.n_scored >= max(min(n_dialogues, len(corpus) / 2), 2)
        sample = drawn(corpus, ~np.isnan(corpus.score) if enough else ~corpus.truncated, n_dialogues, seed)
        return cls(sample, scripts_of(sample))

    @cached_property
    def turns(self) -> list[ScriptTurn]:
        return [turn for script in self.scripts for turn in script.turns]

    @property
    def is_discrete(self) -> bool:
        return not (self.corpus.content.text or self.has_calls)

    @cached_property
    def agent_columns(self) -> list[str]:
        return list(filter(is_agents, self.corpus.content.text))

    @cached_property
    def has_calls(self) -> bool:
        return any(turn.calls for turn in self.turns)

    @property
    def knows_states(self) -> bool:
        """Whether the states of an edit can be worked out exactly."""
        corpus = self.corpus
        return is_chat(corpus) and corpus.layout.features is None and set(corpus.features) <= set(FEATURES)

    @cached_property
    def closing_actions(self) -> set[LabelRow]:
        taken = Counter(turn.action for turn in self.turns)
        last = Counter(script.turns[-1].action for script in self.scripts)
        return {
            action
            for action, count in last.items()
            if count >= max(_CLOSING_SHARE * taken[action], _FEWEST_CLOSINGS)
        }

    @property
    def can_simply_stop(self) -> bool:
        """Whether dialogues end without a closing action."""
        stopped = [script.turns[-1].action not in self.closing_actions for script in self.scripts]
        return bool(np.mean(stopped) > _ODD_ENDINGS)

    def after(self, state: LabelRow, action: LabelRow) -> LabelRow:
        """Where a made-up turn leads."""
        return _overwritten(state, self._marks.get(action, {}))

    def finished(self, script: Script) -> Script:
        """An edited dialogue with the states that a reader would give it, as far as they can be known."""
        if self.knows_states:
            return script.with_turns(_chat_states(script, self.corpus.features))
        *turns, last = script.turns
        open_ended = {
            i: label for i, (label, finals) in self._outcomes.items() if last.after[i] not in finals
        }
        return script.with_turns([*turns, last._replace(after=_overwritten(last.after, open_ended))])

    @cached_property
    def _marks(self) -> dict[LabelRow, dict[int, str]]:
        """By action and column, the label that the action always leaves, and was seen to bring about."""
        moves = defaultdict(set)
        for script in self.scripts:
            for i, turn in enumerate(script.turns):
                moves[turn.action].add((script.before(i), turn.after))
        marks: dict[LabelRow, dict[int, str]] = defaultdict(dict)
        for action, pairs in moves.items():
            befores, afters = (map(set, zip(*states, strict=True)) for states in zip(*pairs, strict=True))
            for column, (before, after) in enumerate(zip(befores, afters, strict=True)):
                if len(after) == 1 and before != after:
                    marks[action][column] = after.pop()
        return marks

    @cached_property
    def _outcomes(self) -> dict[int, tuple[str, set[str]]]:
        """For each column that tells how a dialogue ended, as won or lost: its worst label, and all of them.

        No dialogue goes on from those labels, and none ends with another.
        """
        finals = [script.turns[-1].after for script in self.scripts]
        ordinary = {script.before(i) for script in self.scripts for i in range(len(script.turns))}
        return {
            column: (_worst(labels, self.corpus.score), set(labels))
            for column, labels in enumerate(zip(*finals, strict=True))
            if set(labels).isdisjoint(state[column] for state in ordinary)
        }


def _overwritten(state: LabelRow, labels: dict[int, str]) -> LabelRow:
    return tuple(labels.get(column, label) for column, label in enumerate(state)) if labels else state


def _worst(labels: Sequence[str], score: Floats) -> str:
    names, which = np.unique(labels, return_inverse=True)
    scored = ~np.isnan(score)
    if not scored.any():
        return labels[0]
    counts = np.bincount(which[scored])
    means = np.bincount(which[scored], score[scored]) / np.maximum(counts, 1)
    return str(names[np.where(counts, means, np.inf).argmin()])


def _chat_states(script: Script, names: Sequence[str]) -> list[ScriptTurn]:
    """The turns, with the default features of transcripts worked out again.

    Their reader is a layer above, so a test keeps this equal to it.
    """
    last_tool, errors, used, turns = NO_TOOL, 0, set(), []
    for turn in script.turns:
        last_input = "none"
        for call in turn.calls:
            last_tool = tool_label(call["name"])
            used.add(last_tool)
            if call["failed"]:
                last_input, errors = "tool_error", errors + 1
            elif call["result"] is not None and last_input != "tool_error":
                last_input = "tool"
        last_input = last_input if turn.heard is None else "user"
        counts = min(errors, MOST_ERRORS), min(len(used), MOST_TOOLS)
        state = dict(zip(FEATURES, (last_input, last_tool, *map(str, counts)), strict=True))
        after = tuple(state[name] for name in names)
        turns.append(turn if after == turn.after else turn._replace(after=after))
    return turns
