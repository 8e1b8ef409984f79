"""Dialogues, and turns of them, as a person reads them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tctl._util.blocks import Exchange, Said
from tctl._util.cells import Bar, Phrase
from tctl._util.types import Integers
from tctl.data.content import is_agents
from tctl.data.corpus import Corpus
from tctl.studies.review.steps import action_names, own_features
from tctl.studies.review.tools import call_text

_LONGEST_MESSAGE, _LONGEST_RESULT, _MOST_CALLS = 2000, 250, 12
_SPEAKERS = {"agent": "Bot", "user": "User"}


class Excerpts:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._actions = corpus, action_names(corpus)
        # Where the bot's words are shown, the action "reply" would add nothing.
        has_acts = corpus.content.calls is None and np.ptp(corpus.transitions.action) > 0
        self._shows_actions = has_acts or not any(map(is_agents, corpus.content.text))

    def dialogue_of(self, decision: int) -> int:
        return int(self._corpus.offsets.searchsorted(decision, "right")) - 1

    def turn(self, decision: int) -> Any:
        corpus = self._corpus
        if corpus.turn is None:
            return decision - int(corpus.offsets[self.dialogue_of(decision)])
        number = corpus.turn[decision].item()
        return int(number) if isinstance(number, float) and number.is_integer() else number

    def gist(self, decision: int) -> str:
        """What the bot did at a decision: its calls, or else its words, or else its action."""
        said = list(self._said(decision))
        for kind in ("call", "bot"):
            if own := [line.text for line in said if line.kind == kind]:
                return " ".join(own)
        return " → ".join(line.text for line in said if line.kind == "state")

    def exchanges(
        self,
        decisions: Integers,
        marks: Mapping[int, Sequence[Phrase]],
        credit: Mapping[int, Bar] | None = None,
    ) -> list[Exchange]:
        """Some decisions of one dialogue in order, with a row for each gap."""
        corpus, dialogue = self._corpus, self.dialogue_of(int(decisions[0]))
        start, stop = corpus.offsets[dialogue : dialogue + 2].tolist()
        rows, following = [], start
        for decision in decisions.tolist():
            rows += _gap(decision - following)
            said = [*(self._opening(dialogue) if decision == start else ()), *self._said(decision)]
            bar = None if credit is None else credit[decision]
            rows.append(Exchange(str(self.turn(decision)), said, marks.get(decision, ()), bar))
            following = decision + 1
        return rows + _gap(stop - following)

    def around(self, decision: int, before: int, after: int) -> Integers:
        dialogue = self.dialogue_of(decision)
        start, stop = self._corpus.offsets[dialogue : dialogue + 2]
        return np.arange(max(start, decision - before), min(stop, decision + after + 1))

    def _opening(self, dialogue: int) -> Iterator[Said]:
        for name, column in self._corpus.content.opening_text.items():
            yield from _message(name, column[dialogue].as_py())

    def _said(self, decision: int) -> Iterator[Said]:
        corpus, content = self._corpus, self._corpus.content
        calls = [] if content.calls is None else content.calls[decision].as_py() or []
        moves, step = corpus.transitions, corpus.steps[decision]
        if not calls and self._shows_actions:
            yield Said("state", "Action", _cut(self._actions[moves.action[step]], _LONGEST_RESULT))
        for name in filter(is_agents, content.text):
            yield from _message(name, content.text[name][decision].as_py())
        for call in calls[:_MOST_CALLS]:
            yield Said("call", "Call", _cut(call_text(call["name"], call["arguments"]), _LONGEST_MESSAGE))
            if call["result"] is not None or call["failed"]:
                result = _cut(call["result"] or "", _LONGEST_RESULT)
                yield (
                    Said("failure", "Failed", result) if call["failed"] else Said("result", "Result", result)
                )
        if len(calls) > _MOST_CALLS:
            yield Said("gap", "", f"{len(calls) - _MOST_CALLS:,} more calls")
        for name in content.text:
            if not is_agents(name):
                yield from _message(name, content.text[name][decision].as_py())

        changes = [
            f"{name} = {values[decision]:g}"
            for name, values in content.numbers.items()
            if not np.isnan(values[decision])
        ]
        labels = corpus.states.decode(np.array([moves.state[step], moves.next_state[step]]))
        for name in own_features(corpus):
            old, new = labels[name]
            changes += [f"{name} = {new or '(empty)'}"] * (new != old)
        if changes:
            yield Said("state", "Then", _cut(", ".join(changes), _LONGEST_RESULT))


def _message(column: str, text: str | None) -> Iterator[Said]:
    if text:
        side = "bot" if is_agents(column) else "user"
        yield Said(side, _SPEAKERS.get(column, column), _cut(text, _LONGEST_MESSAGE))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def _gap(n_turns: int) -> list[Exchange]:
    return [Exchange("", [Said("gap", "", f"{n_turns:,} more turn{'s' * (n_turns > 1)}")])] if n_turns else []
