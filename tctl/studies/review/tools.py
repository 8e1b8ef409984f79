"""Events in tool calls: a tool, its failures and repeats, an argument's value, and a short result."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
import numpy as np
from pyarrow import compute

from tctl._util.cells import Phrase
from tctl._util.types import Flags, Integers
from tctl.studies.review.events import Event, Family, Side, Sightings, Timeline, lone
from tctl.studies.review.speech import TOOL_ERRORS, Speech
from tctl.studies.review.steps import endings_without

# A longer value or result is prose or data, which does not recur.
SHORT = 60
_RETURNS = "→"


def argument_values(arguments: str | None) -> list[tuple[str, str]]:
    """The short values in a call's arguments, each with the keys that lead to it."""
    waiting = [("", _decoded(arguments or "{}"))]
    found = set()
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, str) and value.startswith(("[", "{")):
            # Models often write a list as text, with Python's quotes.
            value = _decoded(value.replace("'", '"'))
        if isinstance(value, dict):
            waiting += [(f"{path}.{key}" if path else key, inner) for key, inner in value.items()]
        elif isinstance(value, list):
            waiting += [(path, inner) for inner in value]
        else:
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            text = str(value) if type(value) in (str, int) else json.dumps(value)
            if len(text) <= SHORT:
                found.add((path or "input", text))
    return sorted(found)


def argument_words(path: str, value: str) -> tuple[str, ...]:
    """What to look for in a call's text, to find one of its `argument_values`."""
    return f"{path.rpartition('.')[2]} {value}", value


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return text


def call_text(name: str | None, arguments: str | None) -> str:
    return f"{name or ''}({arguments or ''})"


class ToolUse:
    """A log's calls, in order."""

    def __init__(self, log: Timeline, n_threads: int | None) -> None:
        self._log, self._calls = log, log.corpus.content.calls.flatten()
        self._decision = compute.list_parent_indices(log.corpus.content.calls).to_numpy()
        self._tool, names = _coded(self._calls.field("name"))
        self._names = names.to_pylist()
        self._arguments, self._argument_texts = _coded(self._calls.field("arguments"))
        self._failed = self._calls.field("failed").fill_null(False).to_numpy(zero_copy_only=False)
        results = self._calls.field("result")
        is_short = compute.less_equal(compute.binary_length(results), SHORT).fill_null(False)
        self._answered = np.flatnonzero(is_short.to_numpy(zero_copy_only=False) & ~self._failed)
        self._result, self._result_texts = _coded(results.take(self._answered))
        errors, failed_at = results.filter(self._failed), self._decision[self._failed]
        self._errors = list(Speech.if_any(log, TOOL_ERRORS, errors, failed_at, n_threads))
        self._values = cache(lambda code: argument_values(self._argument_texts[code].as_py()))

    def sightings(self, searched: Flags) -> Iterator[Sightings]:
        whole = np.unique(self._arguments * len(self._names) + self._tool, return_inverse=True)[1]
        again = self._log.seen_before(self._decision, whole)
        yield lone(self._event(Phrase("A tool call fails"), np.flatnonzero(self._failed)), searched)
        yield lone(self._event(Phrase("The bot repeats a tool call"), np.flatnonzero(again)), searched)
        yield self._by_tool("The bot calls {}", np.ones_like(again), searched)
        yield self._by_tool("A call to {} fails", self._failed, searched)._replace(clarity=1.3)
        yield self._by_tool("The bot repeats a call to {}", again, searched)
        used = self._log.seen_before(self._decision, self._tool)
        yield self._by_tool("The bot calls {} more than once", used, searched)
        words = "The bot never calls {}"
        yield from endings_without(self._log, words, self._names, self._decision, self._tool, searched)
        yield self._by_argument(searched)
        yield self._by_result(searched)
        for errors in self._errors:
            yield from errors.sightings(searched)

    def _event(self, description: Phrase, calls: Integers, key_words: tuple[str, ...] = (_RETURNS,)) -> Event:
        decisions = self._decision[calls]

        def quote(decision: int) -> str:
            call = self._calls[calls[decisions.searchsorted(decision)]].as_py()
            shows_result = call["result"] and (call["failed"] or len(call["result"]) <= SHORT)
            return call_text(call["name"], call["arguments"]) + f" {_RETURNS} {call['result']}" * bool(
                shows_result
            )

        return Event(description, decisions, quote, side=Side.BOT, key_words=key_words)

    def _by_tool(self, words: str, counted: Flags, searched: Flags) -> Sightings:
        calls = np.flatnonzero(counted & searched[self._decision])

        def event(i: int) -> Event:
            tool = self._tool[calls[i]]
            return self._event(
                Phrase(words, self._names[tool]), np.flatnonzero(counted & (self._tool == tool))
            )

        return Sightings(Family.STEP, self._decision[calls], self._tool[calls], event, clarity=1.2)

    def _by_argument(self, searched: Flags) -> Sightings:
        chosen = np.flatnonzero(searched[self._decision])
        codes: dict[tuple[int, tuple[str, str]], int] = {}
        values = list(map(self._values, self._arguments[chosen].tolist()))
        by_call = zip(self._tool[chosen].tolist(), values, strict=True)
        keys = [codes.setdefault((tool, pair), len(codes)) for tool, pairs in by_call for pair in pairs]

        def event(i: int) -> Event:
            tool, pair = list(codes)[keys[i]]
            calls = np.flatnonzero(self._tool == tool)
            calls = calls[[pair in self._values(code) for code in self._arguments[calls].tolist()]]
            description = Phrase("The bot calls {} with {} = {}", self._names[tool], *pair)
            return self._event(description, calls, argument_words(*pair))

        decision = np.repeat(self._decision[chosen], np.fromiter(map(len, values), np.intp))
        return Sightings(Family.DETAIL, decision, np.array(keys, np.int64), event, clarity=1.1)

    def _by_result(self, searched: Flags) -> Sightings:
        key = self._result * len(self._names) + self._tool[self._answered]
        chosen = np.flatnonzero(searched[self._decision[self._answered]])

        def event(i: int) -> Event:
            result, tool = divmod(int(key[chosen[i]]), len(self._names))
            description = Phrase(
                "A call to {} returns {}", self._names[tool], self._result_texts[result].as_py()
            )
            return self._event(description, self._answered[key == key[chosen[i]]])

        return Sightings(
            Family.DETAIL, self._decision[self._answered[chosen]], key[chosen], event, clarity=1.1
        )


def _coded(texts: Any) -> tuple[Integers, Any]:
    encoded = texts.fill_null("").dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary
