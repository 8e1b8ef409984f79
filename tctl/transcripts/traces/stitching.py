"""One conversation from the spans of its traces, in which each call of a model may repeat the history."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

from tctl.errors import InputError
from tctl.transcripts.dialects.base import call, result
from tctl.transcripts.messages import UNNAMED, Message, ToolCall, as_chat, pair
from tctl.transcripts.traces.spans import Span, entries_of, holds_messages, read_entries


def stitched(traces: Sequence[Sequence[Span]]) -> list[dict[str, Any]]:
    """The messages, in OpenAI's chat format. The traces, and the spans of each, are in order of time."""
    thread = _Thread()
    for spans in traces:
        thread.add_trace(spans)
    return thread.chat()


class _Thread:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._tools: set[str] = set()
        #: Where the latest trace's messages start.
        self._start = 0
        #: By the identity of a call, the span in which it was run.
        self._runs: dict[int, Span] = {}
        #: The start of the last history, up to its latest decision.
        self._shown: list[Any] = []

    def add_trace(self, spans: Sequence[Span]) -> None:
        self._start = len(self._messages)
        by_id = {span.id: span for span in spans}
        # What a tool does inside itself, a sub-agent say, is not the agent's decision.
        own = [span for span in spans if all(above.kind != "tool" for above in _above(span, by_id))]
        outputs = {span: self._said(span, "assistant") for span in own if span.kind == "model"}
        if not any(outputs.values()):
            # An agent's span may hold the whole run.
            whole = next((span for span in own if span.kind == "other" and _has_chat(span)), None)
            if whole is not None:
                self._add_exchange(whole, self._said(whole, "assistant"))
            return
        # Two libraries may each record one call of the model, one inside the other.
        wrappers = {
            above
            for span, output in outputs.items()
            for above in _above(span, by_id)
            if above in outputs and output and (not outputs[above] or _same(outputs[above][-1], output[-1]))
        }
        for span in own:
            if span.kind == "tool":
                self._add_run(span)
            elif span in outputs and span not in wrappers:
                self._add_exchange(span, outputs[span])

    def _said(self, span: Span, role: str) -> list[Message]:
        try:
            logged = entries_of(span.input if role == "user" else span.output, role)
            messages = self._history(logged) if role == "user" else read_entries(logged, self._tools)
        except InputError as error:
            side = "input" if role == "user" else "output"
            raise InputError(f"the {side} of span {span.id[:60]!r}, {error}") from None
        self._tools.update(made.name for message in messages for made in message.calls)
        return messages

    def _history(self, logged: list[Any]) -> list[Message]:
        """Without the start that the last one had too, if the rest has a decision that is known."""
        start = len(self._shown) if _begins_with(logged, self._shown) else 0
        history = read_entries(logged, self._tools, start)
        if start and not self._anchor(history):
            history = read_entries(logged, self._tools)
        for before, message in reversed(list(pairwise(history))):
            if message.role == "assistant" and before.role != "assistant" and before.index < message.index:
                self._shown = logged[: message.index]
                break
        return history

    def _anchor(self, history: list[Message]) -> tuple[int, int] | None:
        """The places, in a history and in the thread, of the latest decision that is in both."""
        known = self._messages
        shared = (
            (i, j) for i in _decisions(history) for j in _decisions(known) if _same(history[i], known[j])
        )
        return next(shared, None)

    def _add_exchange(self, span: Span, output: list[Message]) -> None:
        # An output with the user's words in it starts with the history.
        split = max((at + 1 for at, message in enumerate(output) if message.role == "user"), default=0)
        self._messages += self._unseen(output[:split] or self._said(span, "user")) + output[split:]

    def _unseen(self, history: list[Message]) -> list[Message]:
        """What a model was shown beyond the latest decision that is known already."""
        shown, known = (list(islice(_decisions(messages), 1)) for messages in (history, self._messages))
        if anchor := self._anchor(history):
            start, known_start = anchor[0] + 1, anchor[1] + 1
        elif shown and known:
            # The history was rewritten or summarised, so only its end is news.
            start, known_start = shown[0] + (not history[shown[0]].calls), known[0] + 1
        else:
            # Only what is new, unless it starts as the trace did.
            repeats = list(map(_key, history[:1])) == list(
                map(_key, self._messages[self._start : self._start + 1])
            )
            start, known_start = 0, self._start if repeats or not known else known[0] + 1
        # A call that is tried again repeats its input.
        seen, unseen = Counter(map(_key, self._messages[known_start:])), []
        for message in history[start:]:
            seen[_key(message)] -= 1
            if seen[_key(message)] < 0:
                unseen.append(message)
        return unseen

    def _add_run(self, span: Span) -> None:
        decisions = [message for message in self._messages[self._start :] if message.role == "assistant"]
        if (made := self._call_run_by(span, decisions)) is None:
            # The model asked for it in plain words, or the program ran it unasked.
            if not decisions or self._messages[-1].role != "assistant" or decisions[-1].calls:
                self._messages.append(Message("assistant"))
            made = call(span.name or UNNAMED, span.input, span.call_id)
            self._messages[-1].calls += (made,)
        self._runs[id(made)] = span

    def _call_run_by(self, span: Span, decisions: list[Message]) -> ToolCall | None:
        latest = [made for decision in decisions[-1:] for made in decision.calls]
        calls = [made for decision in reversed(decisions) for made in decision.calls]
        waiting = [made for made in calls if id(made) not in self._runs]
        candidates = (
            [made for made in calls if made.id and made.id == span.call_id]
            or [made for made in waiting if made.name == span.name]
            or [made for made in waiting if made.name in span.name]
            or [made for made in latest if id(made) not in self._runs]
            # A tool that was tried again.
            or [made for made in latest if made.name in span.name]
        )
        return candidates[0] if candidates else None

    def chat(self) -> list[dict[str, Any]]:
        for index, message in enumerate(self._messages):
            message.index = index
        pair(self._messages)
        chat = []
        for message in self._messages:
            if message.role != "tool":
                chat += [as_chat(message), *map(as_chat, filter(None, map(self._result, message.calls)))]
        return chat

    def _result(self, made: ToolCall) -> Message | None:
        """What the model was shown, or else what the tool's own span says."""
        run = self._runs.get(id(made))
        if made.result is not None:
            return result(made.result, made.id, made.name, made.failed or bool(run and run.failed))
        return result(run.output, made.id, made.name, run.failed or None) if run else None


def _above(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    passed = {span.id}
    while span.parent in by_id and span.parent not in passed:
        passed.add(span.parent)
        span = by_id[span.parent]
        yield span


def _begins_with(logged: list[Any], start: list[Any]) -> bool:
    try:
        return logged[: len(start)] == start
    except ValueError, TypeError:
        # They hold arrays, as pandas' do.
        return False


def _has_chat(span: Span) -> bool:
    return span.output is not None and (holds_messages(span.output) or holds_messages(span.input))


def _decisions(messages: list[Message]) -> Iterator[int]:
    """Their positions, latest first."""
    return (at for at in reversed(range(len(messages))) if messages[at].role == "assistant")


def _key(message: Message) -> tuple[object, ...]:
    return message.role, message.text, message.call_id, *(made.name for made in message.calls)


def _same(one: Message, other: Message) -> bool:
    """Whether two records are of one decision. A history may drop the words beside a call, or its id."""
    if not one.calls and not other.calls:
        return one.text.split() == other.text.split()
    return len(one.calls) == len(other.calls) and all(
        a.name == b.name and (a.id == b.id or not a.id or not b.id)
        for a, b in zip(one.calls, other.calls, strict=True)
    )
