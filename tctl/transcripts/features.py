"""A user's own feature function, in either of its two forms, and the default features to build on."""

import inspect
import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tctl.errors import InputError
from tctl.transcripts.decisions import Row, check_format, default_state, walk
from tctl.transcripts.dialects import message_list, neutral
from tctl.transcripts.messages import Message
from tctl.transcripts.values import brief, label

type Features = (
    Callable[[list[Any], dict[str, Any]], Mapping[str, Any]] | Callable[[list[Any]], Mapping[str, Any]]
)


def transcript_features(messages: Sequence[Any], *, format: str = "auto") -> dict[str, Any]:
    """The default state after some messages. System and developer messages change nothing.

    Args:
        messages: A conversation so far, in any dialect that `read_transcripts` takes.
        format: The dialect's name, to refuse any other.

    Returns:
        Four features. `last_input` is what came since the last assistant message: "user", "tool",
        "tool_error" if any result failed, or "none". Of a user's message and a result, the later counts.
        `last_tool` is the tool called most recently. `tool_errors` counts failed results, up to 2, and
        `tools_used` different tools, up to 3.

    Example:
        >>> import tctl
        >>> tctl.transcript_features([{"role": "user", "content": "Where is my order?"}])
        {'last_input': 'user', 'last_tool': '(none)', 'tool_errors': 0, 'tools_used': 0}
    """
    if type(messages) is _History and messages.row and format in ("auto", messages.format):
        return default_state(messages.row)
    return default_state(walk(neutral(message_list(messages), check_format(format)), 0)[1][-1])


def check_features(features: object) -> None:
    if isinstance(features, str):
        raise InputError(
            f"The states need the feature function {features!r}, and a model holds only its name. "
            "Pass the function itself as features= (--features FILE.py:FUNCTION)."
        )
    if features is not None and not callable(features):
        raise InputError(
            f"features= must be a function from messages to a dict, not {brief(features)}. "
            "To choose among the default features, use state=."
        )


def own_states(features: Features, format: str) -> OwnStates:
    return (_Carried if _needs_two_arguments(features) else _FromHistory)(features, format)


def _needs_two_arguments(function: Features) -> bool:
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        if any(one.kind is one.VAR_POSITIONAL for one in parameters):
            parameters = inspect.signature(function).parameters.values()
    except ValueError, TypeError:
        return False
    return sum(one.kind <= one.POSITIONAL_OR_KEYWORD and one.default is one.empty for one in parameters) == 2


class OwnStates(ABC):
    """What a feature function makes of one conversation at a time. It is never shown a later message."""

    def __init__(self, function: Callable[..., Any], format: str) -> None:
        self._function, self._format = function, format

    def follow(
        self, logged: list[Any], messages: list[Message], turns: list[int], rows: list[Row], n_kept: int
    ) -> None:
        """Turns to a conversation whose first `n_kept` rows are as before. `messages` are those after."""
        self._logged, self._turns, self._rows = logged, turns, rows
        self._forget(messages, n_kept)

    @abstractmethod
    def _forget(self, messages: list[Message], n_kept: int) -> None: ...

    @abstractmethod
    def at(self, row: int) -> dict[str, str]:
        """The state before a decision, or after the last."""


class _Carried(OwnStates):
    """For `function(new_messages, before)`, which sees each message once."""

    def __init__(self, function: Callable[..., Any], format: str) -> None:
        super().__init__(function, format)
        self._returned: list[dict[str, Any]] = []

    def _forget(self, messages: list[Message], n_kept: int) -> None:
        del self._returned[n_kept:]

    def at(self, row: int) -> dict[str, str]:
        returned, turns = self._returned, self._turns
        for i in range(len(returned), row + 1):
            start, before = (turns[i - 1], returned[-1]) if i else (0, {})
            if i == 0 or start < turns[i]:
                new_messages = self._logged[start : turns[i]]
                before = dict(_checked(self._function(new_messages, before.copy()), turns[i]))
            returned.append(before)
        state = default_state(self._rows[row])
        for name, value in returned[row].items():
            if not name.startswith("_"):
                state[name] = value
            elif isinstance(value, (list, set, dict)):
                # A live agent's latest turn is read more than once, and would change it each time.
                raise InputError(
                    f"message {turns[row]}: the feature function carries a {type(value).__name__} in "
                    f"{name!r}. Carry a value that cannot change, such as a tuple or a frozenset."
                )
        return _labels(state, turns[row])


class _History(list[Any]):
    """The messages so far, lent to a function again and again in place of a copy for each call."""

    #: What `walk` gives at its end, if that is known.
    row: Row | None = None
    format = "auto"
    is_changed = False


def _noting_change(method: Callable[..., Any]) -> Callable[..., Any]:
    def change(history: _History, *arguments: Any, **options: Any) -> Any:
        history.row, history.is_changed = None, True
        return method(history, *arguments, **options)

    return change


for _name in ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"):
    setattr(_History, _name, _noting_change(getattr(list, _name)))
for _name in ("__setitem__", "__delitem__", "__iadd__", "__imul__"):
    setattr(_History, _name, _noting_change(getattr(list, _name)))


class _FromHistory(OwnStates):
    """For `function(messages)`."""

    def __init__(self, function: Callable[..., Any], format: str) -> None:
        super().__init__(function, format)
        self._history = _History()
        #: By position in the log, the role of the first message there.
        self._opens_with: dict[int, str] = {}

    def _forget(self, messages: list[Message], n_kept: int) -> None:
        list.__delitem__(self._history, slice(self._turns[n_kept - 1] if n_kept else 0, None))
        if not n_kept:
            self._opens_with.clear()
        self._opens_with |= {message.index: message.role for message in reversed(messages)}

    def at(self, row: int) -> dict[str, str]:
        end, history, self._history = self._turns[row], self._history, _History()
        list.__setitem__(history, slice(min(end, len(history)), None), self._logged[len(history) : end])
        # A decision's own row has seen any result that comes before it in the same logged message.
        is_known = end == len(self._logged) or self._opens_with[end] == "assistant"
        history.row = self._rows[bisect_left(self._turns, end)] if is_known else None
        history.format, n_holders = self._format, sys.getrefcount(history)
        state = self._function(history)
        # A function that changes or keeps the list has it to itself.
        if not history.is_changed and sys.getrefcount(history) == n_holders:
            self._history = history
        return _labels(_checked(state, end), end)


def _checked(state: Any, turn: int) -> Mapping[str, Any]:
    if type(state) is dict or isinstance(state, Mapping):
        for name in state:
            if not isinstance(name, str):
                break
        else:
            return state
    raise InputError(
        f"message {turn}: the feature function gave {brief(state)}. Return a dict of labels by name."
    )


def _labels(state: Mapping[str, Any], turn: int) -> dict[str, str]:
    try:
        return {name: label(value, name) for name, value in state.items()}
    except InputError as error:
        raise InputError(f"message {turn}: the feature {error}") from None
