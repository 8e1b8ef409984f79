"""What a corpus carries beside its codes: words, tool calls, numbers, and facts about whole dialogues.

A decision's row holds the decision and all that answered it before the next one, which is what its reward
may depend on. What came before a dialogue's first decision is its opening. From transcripts:

    opening_text["user"]    what the user said first, or null if the agent began
    text["agent"]           the decision's own words, without reasoning; "" if it had none
    calls                   its tool calls in order, with the tools' words as their results
    text["user"]            what the user said next, or null if nothing. Several messages are joined by "\\n"

In that order they give the messages again, but for system prompts, reasoning and attachments. A result
with a `delay` goes after that many more decisions. A decision's name in the log is in the corpus's actions.

Text is `large_string`, and calls are a `large_list` of `call_type()`. No column is chunked.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from tctl._util.array_checks import real_array, require
from tctl._util.types import Floats, Integers
from tctl.errors import InputError

#: The action of a decision that calls no tool and has no name in the log.
REPLY = "reply"
_AGENT_WORDS = {"agent", "assistant", "bot", "chatbot", "system", "sys", "ai", "model", "llm"}
_AGENT_WORDS |= {"tutor", "teacher"}
_USER_WORDS = {"user", "customer", "caller", "student", "human"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Content:
    """A corpus's columns by name. Text, calls and labels are Arrow arrays, and numbers are NumPy arrays.

    Attributes:
        text, numbers: Per decision, and known to a live agent.
        calls: Per decision, a list of its tool calls. None if the log has none.
        opening_text, opening_numbers: Per dialogue, those columns as they were before the first decision.
        hidden, keep: Per dialogue, numbers that are known only afterwards, and labels to slice by.
    """

    text: Mapping[str, Any] = field(default_factory=dict)
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    calls: Any = None  # Lists of `call_type()`.
    opening_text: Mapping[str, Any] = field(default_factory=dict)
    opening_numbers: Mapping[str, Floats] = field(default_factory=dict)
    hidden: Mapping[str, Floats] = field(default_factory=dict)
    keep: Mapping[str, Any] = field(default_factory=dict)
    #: By column of `keep`, how many dialogues with each label the reader left out for having no decision.
    #: It describes a whole log, so `take` drops it.
    left_out: Mapping[str, Counter[str]] = field(default_factory=dict)

    def per_decision(self) -> Iterator[tuple[str, Any]]:
        yield from (*self.text.items(), *self.numbers.items())
        if self.calls is not None:
            yield "calls", self.calls

    def per_dialogue(self) -> Iterator[tuple[str, Any]]:
        for columns in (self.opening_text, self.opening_numbers, self.hidden, self.keep):
            yield from columns.items()

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Parts of a log with the same columns, end to end."""
        import pyarrow as pa

        def end_to_end(columns: list[Any]) -> Any:
            if len(columns) == 1 or columns[0] is None:
                return columns[0]
            if isinstance(columns[0], Mapping):
                return {name: end_to_end([part[name] for part in columns]) for name in columns[0]}
            return (
                np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)
            )

        return cls(**{name: end_to_end([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def take(self, dialogues: Integers, decisions: Callable[[], Integers]) -> Self:
        """`decisions` is called only for a column per decision, so a discrete log never pays for it."""

        def picked(columns: Mapping[str, Any], rows: Callable[[], Integers]) -> dict[str, Any]:
            return {name: column.take(rows()) for name, column in columns.items()}

        return type(self)(
            text=picked(self.text, decisions),
            numbers=picked(self.numbers, decisions),
            calls=None if self.calls is None else self.calls.take(decisions()),
            opening_text=picked(self.opening_text, lambda: dialogues),
            opening_numbers=picked(self.opening_numbers, lambda: dialogues),
            hidden=picked(self.hidden, lambda: dialogues),
            keep=picked(self.keep, lambda: dialogues),
        )

    def extended(self, *, text: Any, numbers: Any, calls: Any, hidden: Any, keep: Any) -> Self:
        """With a user's columns added, each checked and converted. None adds nothing."""
        return replace(
            self,
            text={**self.text, **_converted("text", text, _texts)},
            numbers={**self.numbers, **_converted("numbers", numbers, _numbers)},
            calls=self.calls if calls is None else _calls(calls),
            hidden={**self.hidden, **_converted("hidden", hidden, _numbers)},
            keep={**self.keep, **_converted("keep", keep, _texts)},
            left_out={name: counts for name, counts in self.left_out.items() if name not in (keep or ())},
        )


@lru_cache(maxsize=256)
def is_agents(column: str) -> bool:
    """Whether a text column's name says that it holds the agent's own prose."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)}
    return bool(words & _AGENT_WORDS) and not words & _USER_WORDS


def call_type() -> Any:
    """One tool call. Its arguments are JSON text, unless the model wrote something else.

    Its result is null if none was logged, and several are joined by line breaks. `delay` counts the further
    decisions that were made before the result came, and is nearly always 0 or null.
    """
    import pyarrow as pa

    text = pa.large_string()
    return pa.struct(
        {"name": text, "arguments": text, "result": text, "failed": pa.bool_(), "delay": pa.int32()}
    )


def _converted(argument: str, columns: Any, convert: Callable[[str, Any], Any]) -> dict[str, Any]:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise InputError(f"{argument}= must be a dict from a column's name to its values.")
    return {name: convert(f"{argument}[{name!r}]", values) for name, values in columns.items()}


def _numbers(name: str, values: Any) -> Floats:
    numbers = real_array(name, values, ("n",)).astype(np.float64)
    require(name, numbers, ~np.isinf(numbers), "Give a finite number, or NaN for none.")
    return numbers


def _texts(name: str, values: Any) -> Any:
    import pyarrow as pa

    return _arrow(name, values, pa.large_string(), "a text or None")


def _calls(values: Any) -> Any:
    import pyarrow as pa

    fields = call_type().names
    wanted = f"a list of calls, which are dicts of {fields} with the arguments as JSON text,"
    if isinstance(values, list | tuple):
        # Arrow would drop a misspelt key in silence.
        calls = (call for turn in values if isinstance(turn, list | tuple) for call in turn)
        if unknown := {key for call in calls if isinstance(call, dict) for key in call} - {*fields}:
            raise InputError(f"A call has the key {min(unknown, key=str)!r}, which is none of {fields}.")
    return _arrow("calls", values, pa.large_list(call_type()), wanted)


def _arrow(name: str, values: Any, kind: Any, wanted: str) -> Any:
    import pyarrow as pa

    advice = f"{name} must have {wanted} in each row"
    if isinstance(values, str | bytes | Mapping | set):
        raise InputError(f"{advice}. Give a list or an array.")
    try:
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        column = pa.array(values, kind, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{advice}: {error}") from None
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
