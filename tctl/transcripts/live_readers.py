"""One reader of a running conversation for each kind of model: on states, on content, on learnt states."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tctl._util.types import Floats
from tctl.data.chat_features import FEATURES
from tctl.data.content import is_agents
from tctl.data.layout import Layout
from tctl.data.states.row_encoder import RowEncoder
from tctl.errors import InputError
from tctl.rewards import DiscreteModel
from tctl.rewards.content.value import ContentValue
from tctl.rewards.recoding.recoding import Recoding
from tctl.transcripts import fields
from tctl.transcripts.bookmark import BEGINNING, RunningChat
from tctl.transcripts.decisions import default_state
from tctl.transcripts.features import OwnStates
from tctl.transcripts.messages import Message
from tctl.transcripts.values import label


class Reader(ABC):
    """Decisions count from 0, and state i is the one before decision i."""

    def __init__(self, chat: RunningChat, own: OwnStates | None) -> None:
        self._chat, self._own = chat, own

    @abstractmethod
    def read(self, done: bool) -> None:
        """Takes in what the chat has just read."""

    @abstractmethod
    def reward(self, i: int, done: bool) -> float: ...

    @abstractmethod
    def rewards(self, done: bool) -> Floats: ...

    @abstractmethod
    def expected_score(self, n_decisions: int, done: bool) -> float:
        """Given only so many of the first decisions."""

    def state(self, i: int) -> dict[str, Any]:
        return self._own.at(i) if self._own else default_state(self._chat.rows[i])


class StateReader(Reader):
    def __init__(
        self, chat: RunningChat, own: OwnStates | None, model: DiscreteModel, start_bonus: bool
    ) -> None:
        super().__init__(chat, own)
        self._model, self._start_bonus = model, start_bonus
        self._paid: list[float] = []

    def read(self, done: bool) -> None:
        del self._paid[self._chat.start.n_decisions :]

    def action(self, i: int) -> str:
        return self._chat.rows[i][-1]

    def reward(self, i: int, done: bool) -> float:
        return self._step(i, self.state(i), self.state(i + 1), done)

    def rewards(self, done: bool) -> Floats:
        paid, n_decisions = self._paid, len(self._chat.rows) - 1
        after = self.state(len(paid)) if n_decisions else {}
        for i in range(len(paid), n_decisions):
            before, after = after, self.state(i + 1)
            paid.append(self._step(i, before, after, done and i == n_decisions - 1))
        return np.array(paid)

    def expected_score(self, n_decisions: int, done: bool) -> float:
        reward = self._model._reward
        if not (done and n_decisions):
            return reward.expected_scores.item(reward.space.states.find(self.state(n_decisions)))
        paid, start = self.rewards(done), (self.state(0), self.action(0), self.state(1))
        paid[0] = self._model.step_reward(*start, first=True, done=n_decisions == 1)
        return reward.offset + float(paid @ reward.gamma ** np.arange(n_decisions))

    def _step(self, i: int, before: dict[str, Any], after: dict[str, Any], done: bool) -> float:
        first = self._start_bonus and i == 0
        return self._model.step_reward(before, self.action(i), after, first=first, done=done)


#: A decision, what the user said after it, the state and numbers then, and whether it ended the dialogue.
type _Turn = tuple[Message, str | None, tuple[Any, ...], Sequence[float], bool]


class ContentReader(Reader):
    """Hands each turn to a content model, as `read_transcripts` would have logged it."""

    def __init__(
        self, chat: RunningChat, own: OwnStates | None, value: ContentValue, layout: Layout, group: object
    ) -> None:
        super().__init__(chat, own)
        self._value, self._inputs = value, value.inputs
        texts, actions = value.inputs.texts, value.inputs.actions.names
        self._is_agents = list(map(is_agents, texts))
        if len(set(self._is_agents)) < len(texts) or len(actions) > 1:
            raise InputError(
                f"The model reads the text {list(texts)} and the action {list(actions)}, "
                "but a message has only one of each. Use model.rewards(corpus), or fit it on transcripts."
            )
        self._missing = layout.outcomes.get("missing") or ()
        self._running = value.follow(group)
        self._since_mark: list[_Turn] = []
        #: V less the mean score, before the first decision and after each.
        self.values = [0.0]
        #: The decisions that were last read, and what the user said before the first and after each.
        self.decisions: list[Message] = []
        self.heard: list[str | None] = []
        #: How many of those had been read before, just as they are.
        self.n_known = 0

    def read(self, done: bool) -> None:
        chat, running, own, values = self._chat, self._running, self._own, self.values
        first, marked, rows = chat.start.n_decisions, chat.bookmark.n_decisions, chat.rows
        decisions, heard = self.decisions, self.heard = _exchanges(chat.messages)
        last, turns = len(decisions), []
        numbers = self._numbers() if self._inputs.numbers else [()] * (last + 1)
        for i in range(1, last + 1):
            state = tuple(own.at(first + i).items()) if own else rows[first + i][:-1]
            turns.append((decisions[i - 1], heard[i], state, numbers[i], done and i == last))
        n_known = len(self._since_mark)
        if chat.start is BEGINNING:
            running.open([None if is_own else heard[0] for is_own in self._is_agents], numbers[0])
            n_known = 0
        elif turns[:n_known] != self._since_mark or first < marked < first + n_known:
            running.back_to_mark()
            n_known = 0
        del values[first + n_known + 1 :]
        for i in range(first + n_known, first + last):
            decision, answer, state, given, is_last = turns[i - first]
            if i == marked:
                running.mark()
            labels = _label_codes(self._inputs.actions, self._inputs.states, rows[i][-1], state, not own)
            texts = [decision.text if is_own else answer for is_own in self._is_agents]
            values.append(self._value.spread * running.turn(texts, decision.calls, labels, given, is_last))
        self._since_mark, self.n_known = turns[marked - first :], n_known

    def reward(self, i: int, done: bool) -> float:
        return self.values[i + 1] - self.values[i]

    def rewards(self, done: bool) -> Floats:
        return np.diff(self.values)

    def expected_score(self, n_decisions: int, done: bool) -> float:
        return self._value.mean + self.values[n_decisions]

    def _numbers(self) -> Sequence[Sequence[float]]:
        """Per row that was just read, each number's last value in the messages since the row before."""
        chat, paths = self._chat, self._inputs.numbers
        numbers = [[math.nan] * len(paths) for _ in self.heard]
        for column, path in enumerate(paths):
            for at in range(chat.start.n_messages, len(chat.logged)):
                if not math.isnan(number := self._number(fields.field(chat.logged[at], path), path, at)):
                    numbers[bisect_right(chat.turns, at) - chat.start.n_decisions][column] = number
        return numbers

    def _number(self, value: object, path: str, at: int) -> float:
        if value is fields.ABSENT or value is None:
            return math.nan
        if isinstance(value, int | float) and abs(value) < 1e300 and not self._missing:
            return value
        return float(
            fields.numbers_of([label(value, path)], path, self._missing, lambda _: f"message {at}")[0]
        )


class LearntStateReader(StateReader):
    """For a model whose states, and perhaps actions, were learnt from content."""

    def __init__(
        self,
        chat: RunningChat,
        content: ContentReader,
        recoding: Recoding,
        model: DiscreteModel,
        start_bonus: bool,
    ) -> None:
        super().__init__(chat, None, model, start_bonus)
        self._content, self._recoding = content, recoding
        self._states: list[dict[str, Any]] = []
        self._actions: list[str] = []

    def read(self, done: bool) -> None:
        super().read(done)
        chat, content, recoding = self._chat, self._content, self._recoding
        content.read(done)
        first, last = chat.start.n_decisions, len(chat.rows) - 1

        def state(i: int) -> dict[str, Any]:
            learnt = recoding.state(
                content.values[i] if i else None, content.heard[i - first], done and i == last
            )
            own = content.state(i) if recoding.kept else {}
            return learnt | {name: label for name, label in own.items() if name in recoding.kept}

        known = first + content.n_known
        n_kept = 0 if chat.start is BEGINNING else known + 1
        self._states[n_kept:] = map(state, range(n_kept, last + 1))
        self._actions[known:] = (
            recoding.agent.action(row[-1], decision.text) if recoding.agent else row[-1]
            for row, decision in zip(chat.rows[known:], content.decisions[content.n_known :], strict=False)
        )

    def state(self, i: int) -> dict[str, Any]:
        return self._states[i]

    def action(self, i: int) -> str:
        return self._actions[i]


@lru_cache(maxsize=4096)
def _label_codes(
    actions: RowEncoder, states: RowEncoder, action: str, state: tuple[Any, ...], is_default: bool
) -> tuple[int, ...]:
    """A default state is its values, and any other its names and values."""
    named = dict(zip(FEATURES, state, strict=True) if is_default else state)
    return actions.code_values({actions.names[0]: action}) + states.code_values(named)


def _exchanges(messages: list[Message]) -> tuple[list[Message], list[str | None]]:
    decisions: list[Message] = []
    heard: list[str | None] = [None]
    for message in messages:
        if message.role == "assistant":
            decisions.append(message)
            heard.append(None)
        elif message.role == "user":
            heard[-1] = message.text if heard[-1] is None else f"{heard[-1]}\n{message.text}"
    return decisions, heard
