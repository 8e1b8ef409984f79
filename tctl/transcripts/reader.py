"""`read_transcripts`: which fields to load, and each conversation's way from its record to its turns."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tctl._util.types import Case, Floats
from tctl.data.chat_features import FEATURES
from tctl.data.corpus import Corpus
from tctl.data.labels import column_names
from tctl.data.layout import Layout
from tctl.errors import InputError, tell
from tctl.io.columns import JOINED, BadRowError, MissingColumnError, flag_column, header_key, joined_id
from tctl.io.roles import as_saved, listed_roles, one_or_more
from tctl.io.sources import name_of
from tctl.io.survey import Survey, load_survey
from tctl.transcripts import fields
from tctl.transcripts.conversations import Conversations, Opener
from tctl.transcripts.decisions import Row, check_format, walk
from tctl.transcripts.dialects import DIALECT_FIELDS, neutral
from tctl.transcripts.features import Features, check_features, own_states
from tctl.transcripts.messages import Message
from tctl.transcripts.records import as_record, messages_of
from tctl.transcripts.scanned import scanned_objects
from tctl.transcripts.to_corpus import to_corpus
from tctl.transcripts.traces import EXPORTS, TraceCollector
from tctl.transcripts.turns import ChatColumns, TurnCollector
from tctl.transcripts.values import parsed

_MAY_BE_ABSENT = ("score", "completed", "truncated", "group")
_FACTS = ("hidden", "keep")
_FEWEST_TO_VARY = 20
# The dialects read fewer messages than this in the time that the kernels take to set up.
_FEWEST_TO_SCAN = 300


def read_transcripts(
    source: Any,
    *,
    format: str = "auto",
    messages: str = "messages",
    score: str | None = "score",
    dialogue: str | Sequence[str] | None = None,
    group: str | Sequence[str] | None = "group",
    features: Features | None = None,
    state: Sequence[str] | None = None,
    completed: str | None = "completed",
    truncated: str | None = "truncated",
    pre: str | None = None,
    post: str | None = None,
    numbers: str | Sequence[str] = (),
    hidden: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    scores: Any = None,
    scores_id: str | Sequence[str] | None = None,
    missing: Iterable[float | str] = (),
    case: Case = "error",
    encoding: str = "utf-8",
    n_threads: int | None = None,
) -> Corpus:
    """Load conversations of chat messages, with a decision per assistant message.

    A conversation is an object with its messages and outcomes, or a bare list of messages. Without a
    `messages` field, `prompt` and `completion` are read one after the other, as are `input` and `output`.
    A field may be a dotted path, such as "eval.passed" or "ratings.0.stars". A conversation without an
    assistant message is left out, with a warning.

    The action is the tool's name, several different names sorted and joined as "fetch+search", or "reply".
    The state is `transcript_features` of the messages before. A response's text and calls are one decision,
    even if they are logged as separate items. `corpus.turns` is each decision's index among its
    conversation's messages. Words, arguments and results go to `corpus.content`; system prompts, reasoning
    and attachments do not.

    A result has failed if its format's flag says so, such as `is_error`. Without one, its JSON decides
    (`error`, `success`, `ok`, `status`, an exit code), or else how its text starts ("Error", a traceback).

    Calls in a message's text are read if they are tagged (`<tool_call>`, `<function=...>`, ReAct's
    "Action Input:") or are the whole text. Other text that looks like a call is a reply, with a warning. A
    result that follows no call is refused, as is a part or key of an unknown kind that could hold a call.

    In Langfuse and OTLP traces, each call of the model is a decision, except inside a tool; filter out side
    calls such as a guardrail's. Traces that share a session id, or else the `dialogue` fields if given, are
    one conversation, rebuilt in OpenAI's chat format. Its fields are `trace_id`, `session_id`, the traces'
    own, and `scores.NAME`, the mean of its scores of that name. All spans are held in memory.

    Args:
        source: A JSON, JSON Lines or Parquet file, a list or folder of them, a table with a conversation
            per row, or the conversations themselves, whose messages may be an SDK's own objects. JSON Lines
            is streamed, so prefer it for large logs. Files may be packed as .gz, .bz2 or .zst.
        format: "auto" tells the dialect from each message's keys. "openai", "responses", "anthropic",
            "gemini", "otel", "langchain", "vercel", "sharegpt", "atif", "rasa", "langfuse" or "otlp"
            refuses any other.
        messages: The field with the messages. A dialect's own, such as `steps`, stands in for the default.
        score, completed, truncated, pre, post: The fields with the outcomes that `read` has columns for.
        dialogue: The field or fields that make the id. Several are joined with "/". None gives the
            position, from 0.
        group: The field or fields whose conversations splits keep together. Set it when a task is run more
            than once.
        features: A function `(new_messages, before)` that adds features to those of `transcript_features`.
            It is called before each decision and at the end, with the messages since its last call, as
            logged, and what it returned then (`{}` at first). It returns a dict of labels, with the same
            names every time. A name that starts with `_` is only carried to the next call.
            A function of one argument gets all the messages so far, which is slow in long runs, and
            replaces the default features. A model saves only the function's name.
        state: The features to keep, or None for all.
        numbers: Numeric fields of messages that a live agent knows, such as a recogniser's confidence. A
            decision gets the last value before the next decision.
        hidden: Numbers or flags per conversation that are known only afterwards.
        keep: Labels per conversation, to slice by.
        scores, scores_id: A table of outcomes, as in `read`. Without `dialogue`, it is joined on the field
            `dialogue` or `id`, whichever it has a column for.
        missing, case, encoding, n_threads: As in `read`.

    Example:
        >>> import tctl
        >>> search = {"type": "tool_use", "id": "a", "name": "search", "input": {"item": "tea"}}
        >>> chat = [{"role": "user", "content": "Any tea?"}, {"role": "assistant", "content": [search]}]
        >>> corpus = tctl.read_transcripts([{"messages": chat, "score": 1}])
        >>> tctl.log_table(corpus).to_dict()["action"]
        ['search', None]
        >>> def asked(new_messages, before):
        ...     return {"asked": before.get("asked", False) or "?" in str(new_messages)}
        >>> tctl.read_transcripts([chat], features=asked, state=["last_input", "asked"]).features
        ('last_input', 'asked')
    """
    check_features(features)
    check_format(format, EXPORTS)
    named = {"dialogue": dialogue, "group": group, "score": score, "completed": completed}
    named |= {"pre": pre, "post": post}
    for role, path in {"messages": messages or 0, "truncated": truncated, **named}.items():
        if role not in JOINED and path is not None and not isinstance(path, str):
            raise InputError(f"{role}= must be the name of one field, not {path!r}.")
    named |= {"hidden": hidden, "keep": keep}
    paths = {role: column_names(role, path) for role, path in named.items() if path is not None}
    paths = {role: names for role, names in paths.items() if names}
    if truncated := flag_column(truncated, [path for names in paths.values() for path in names]):
        paths["truncated"] = (truncated,)
    state = None if state is None else column_names("state", state)
    numbers = column_names("numbers", () if numbers is None else numbers)
    missing = one_or_more(missing)
    survey = _survey(scores, scores_id, paths, missing, encoding)
    if survey is not None:
        paths.setdefault("dialogue", survey.ids)

    log = _ChatLog(messages, format, paths, features, numbers, missing, survey)
    # The quick way keeps nothing else of the messages, so no field may lie inside them.
    outermost = {header_key(path.partition(".")[0]) for names in paths.values() for path in names}
    may_scan = log.may_scan and format not in EXPORTS
    may_scan &= outermost.isdisjoint(map(header_key, (messages, *DIALECT_FIELDS)))
    for batch in Opener(messages, encoding, format, may_scan, n_threads).open(source, set()):
        log.add(batch)
    log.finish(name_of(source, "The transcripts"))
    corpus = to_corpus(
        log.parts,
        log.outcomes(),
        log.place,
        state=state,
        scores=survey,
        missing=missing,
        case=case,
        n_threads=n_threads,
    )
    function = None if features is None else getattr(features, "__name__", type(features).__name__)
    tell(_constant_features(corpus), warn=features is not None)
    ids = list(paths["dialogue"]) if "dialogue" in paths else None
    groups = list(paths["group"]) if "group" in paths and corpus.group is not None else None
    outcomes = {
        "score": score,
        "completed": completed,
        "group": groups,
        "missing": corpus.layout.outcomes["missing"],
    }
    layout = Layout(
        messages=messages, dialogue=ids, truncated=truncated, features=function, case=case, outcomes=outcomes
    )
    return replace(corpus, layout=replace(layout, online=as_saved(numbers=numbers)))


def _constant_features(corpus: Corpus) -> Iterator[str]:
    """One that never varies is usually a slip, unless the log is small or only to be scored."""
    for name in corpus.features if corpus.n_scored >= _FEWEST_TO_VARY else ():
        if name not in FEATURES and len(labels := corpus.states.column(name)[0]) == 1:
            yield (
                f"The feature {name!r} is {labels.spellings[0][:60]!r} throughout the log, so it tells "
                "nothing. Check the feature function: it gets the messages as logged, whose content may be a "
                "list of blocks or None."
            )


def _survey(
    scores: Any,
    scores_id: Any,
    paths: dict[str, tuple[str, ...]],
    missing: tuple[float | str, ...],
    encoding: str,
) -> Survey | None:
    roles = {role: ",".join(names) for role, names in paths.items() if role not in ("dialogue", *_FACTS)}
    roles |= listed_roles(**{kind: paths.get(kind) for kind in _FACTS})
    load = partial(load_survey, scores, scores_id, roles=roles, missing=missing, encoding=encoding)
    with suppress(MissingColumnError):
        return load(paths.get("dialogue", ["dialogue"]))
    return load(paths.get("dialogue", ["id"]))


class _ChatLog:
    """The turns and the fields of the conversations so far."""

    def __init__(
        self,
        messages: str,
        format: str,
        paths: dict[str, tuple[str, ...]],
        features: Features | None,
        numbers: tuple[str, ...],
        missing: tuple[float | str, ...],
        survey: Survey | None,
    ) -> None:
        self._surveyed = () if survey is None else survey.columns.values()
        self._messages, self._paths = messages, paths
        self._numbers, self._missing = numbers, missing
        self._format = "auto" if format in EXPORTS else format
        self._own = None if features is None else own_states(features, self._format)
        self._traces = TraceCollector(format, messages, paths.get("dialogue", ()))
        self._names: tuple[str, ...] | None = None if self._own else FEATURES
        self._cells: dict[tuple[str, str], list[str]] = {(r, path): [] for r in paths for path in paths[r]}
        self._found: set[tuple[str, str]] = set()
        self._origins: list[str] = []
        self._ids: list[str] = []
        self._first: Mapping[str, Any] = {}
        self.may_scan = features is None and not numbers
        self.parts: list[ChatColumns] = []

    def place(self, index: int) -> str:
        name = f" (id {self._ids[index][:60]!r})" if index < len(self._ids) else ""
        return f"{self._origins[index]}conversation {index}{name}"

    def add(self, batch: Conversations) -> None:
        if batch.turns is None:
            placed = zip(batch.origins, batch.records, strict=True)
            self._read([one for one in placed if not self._traces.takes(*one)])
            return
        start = len(self._origins)
        self._origins += batch.origins
        self._add_fields(batch.records)
        chats = {start + i: messages_of(batch.records[i], self._messages) for i in batch.unread}
        self._add_turns(batch.turns, chats, start)

    def _add_turns(self, turns: ChatColumns, unread: dict[int, list[Any]], start: int) -> None:
        places = [index - start for index in unread]
        self.parts.append(turns.with_replaced(places, self._turns_of(unread)) if unread else turns)

    def finish(self, name: str) -> None:
        self._read(list(self._traces.conversations()))
        if not any(part.lengths.any() for part in self.parts):
            raise InputError(
                f"{name}: no conversation has an assistant message, so there is no decision to read. "
                "Check the file, and name the field that holds the messages with messages= (--messages). "
                "Traces must be recorded with the content of their messages."
            )
        for role, path in self._cells:
            may_be_absent = (path == role and role in _MAY_BE_ABSENT) or path in self._surveyed
            if (role, path) not in self._found and not may_be_absent:
                remedy = fields.no_such_field(self._first, role, path)
                raise InputError(f"{name}: no conversation has a field {path!r}. {remedy}")
        for path in self._numbers:
            if ("numbers", path) not in self._found:
                raise InputError(
                    f"{name}: no message has a field {path!r}. Correct numbers= (--numbers), or if it is a "
                    "field of the whole conversation, name it with hidden= (--hidden)."
                )
        self._refuse_repeated_ids()

    def _read(self, placed: list[tuple[str, Any]]) -> None:
        if not placed:
            return
        records, chats = [], {}
        for origin, value in placed:
            self._origins.append(origin)
            try:
                records.append(as_record(value, self._messages))
                chats[len(self._origins) - 1] = messages_of(records[-1], self._messages)
            except InputError as error:
                raise InputError(f"{self.place(len(self._origins) - 1)}: {error}") from None
        self._add_fields(records)
        start, is_worth_it = min(chats), sum(map(len, chats.values())) >= _FEWEST_TO_SCAN
        if self.may_scan and is_worth_it and (found := scanned_objects(chats.values(), self._format)):
            self._add_turns(found.turns, {start + i: chats[start + i] for i in found.declined}, start)
        else:
            self.parts.append(self._turns_of(chats))

    def _turns_of(self, chats: dict[int, list[Any]]) -> ChatColumns:
        """`chats` are lists of messages, by their position in the log."""
        collector, ends = TurnCollector(), []
        for index, logged in chats.items():
            try:
                messages = neutral(logged, self._format)
                turns, rows, _ = walk(messages, len(logged))
                collector.add(messages, self._own_rows(logged, messages, turns, rows) if self._own else rows)
            except InputError as error:
                raise InputError(f"{self.place(index)}, {error}") from None
            except Exception as error:
                error.add_note(f"While reading {self.place(index)}.")
                raise
            ends.append(turns)
        numbers = self._numbers_in(chats, ends) if self._numbers else {}
        return collector.finish(self._names or (), numbers)

    def _own_rows(
        self, logged: list[Any], messages: list[Message], turns: list[int], rows: list[Row]
    ) -> list[tuple[Any, ...]]:
        assert self._own
        if len(turns) == 1:
            return [()]
        self._own.follow(logged, messages, turns, rows, 0)
        own = []
        for i, row in enumerate(rows):
            state = self._own.at(i)
            names = self._names = tuple(state) if self._names is None else self._names
            if tuple(state) != names:
                if state.keys() != set(names):
                    raise InputError(
                        f"message {turns[i]}: the feature function gave {list(state)}, but earlier "
                        f"{list(names)}. Return the same names every time, with None for an unknown value."
                    )
                state = {name: state[name] for name in names}
            own.append((*state.values(), row[-1]))
        return own

    def _numbers_in(self, chats: dict[int, list[Any]], ends: list[list[int]]) -> dict[str, Floats]:
        """Per row, each number's last value in the messages since the row before."""
        messages: list[dict[str, Any]] = []
        rows, places, n_rows = [], [], 0
        with_keys: dict[tuple[str, ...], list[int]] = {}
        for (index, logged), turns in zip(chats.items(), ends, strict=True):
            for at, message in enumerate(logged):
                if type(message) is dict or isinstance(message := parsed(message), dict):
                    with_keys.setdefault(tuple(message), []).append(len(messages))
                    messages.append(message)
                    rows.append(n_rows + bisect_right(turns, at))
                    places.append((index, at))
            n_rows += len(turns)
        row_of, keys = np.array(rows, np.intp), [(set(held), some) for held, some in with_keys.items()]

        def by_row(path: str) -> Floats:
            chosen = sorted(
                chain.from_iterable(some for held, some in keys if fields.may_be_among(held, path))
            )

            def place(i: int) -> str:
                index, at = places[chosen[i]]
                return f"{self.place(index)}, message {at}"

            try:
                texts = fields.column([messages[i] for i in chosen], path, False)
            except BadRowError as error:
                raise InputError(f"{place(error.index)}: {error.problem}") from None
            numbers = np.full(n_rows, np.nan)
            if texts:
                self._found.add(("numbers", path))
                values = fields.numbers_of(texts, path, self._missing, place)
                given_rows, given = row_of[chosen][~np.isnan(values)], values[~np.isnan(values)]
                is_last = np.diff(given_rows, append=n_rows) > 0
                numbers[given_rows[is_last]] = given[is_last]
            return numbers

        return {path: by_row(path) for path in self._numbers}

    def _add_fields(self, records: Sequence[Mapping[str, Any]]) -> None:
        start = len(self._origins) - len(records)
        self._first = self._first or records[0]
        keys = set[str]().union(*records)
        try:
            for (role, path), cells in self._cells.items():
                is_id = role in (*JOINED, "keep")
                if texts := fields.may_be_among(keys, path) and fields.column(records, path, is_id):
                    self._found.add((role, path))
                cells += texts or [""] * len(records)
                if role == "dialogue" and "" in cells[start:]:
                    by_position = ", or pass None (--dialogue '') to number the conversations by position"
                    raise BadRowError(
                        cells.index("", start) - start,
                        f"the id field {path!r} is missing or empty. Fill it in, or name another with "
                        f"dialogue= (--dialogue){'' if self._surveyed else by_position}.",
                    )
        except BadRowError as error:
            raise InputError(f"{self.place(start + error.index)}: {error.problem}") from None
        if "dialogue" in self._paths:
            self._ids += self._joined("dialogue", start)

    def _joined(self, role: str, start: int = 0) -> list[str]:
        return joined_id([self._cells[role, path][start:] for path in self._paths[role]])

    def _refuse_repeated_ids(self) -> None:
        """`read` would merge two conversations with one id."""
        first_with: dict[str, int] = {}
        for index, name in enumerate(map(partial(unicodedata.normalize, "NFC"), self._ids)):
            if (other := first_with.setdefault(name, index)) != index:
                raise InputError(
                    f"{self._origins[index]}conversation {index}: the id {name!r} is also that of "
                    f"{self._origins[other]}conversation {other}. Name fields that together tell "
                    "conversations apart, as dialogue=['task', 'trial'] (--dialogue task,trial), or pass "
                    "None (--dialogue '') to number them by position. A field that they share belongs in "
                    "group= (--group)."
                )

    def outcomes(self) -> dict[str, tuple[str, list[str]]]:
        roles = {role for role, _ in self._found} - {*_FACTS, "numbers"}
        by_position = {"dialogue": ("dialogue", list(map(str, range(len(self._origins)))))}
        facts = {
            f"{role}:{path}": (path, cells)
            for (role, path), cells in self._cells.items()
            if role in _FACTS and (role, path) in self._found
        }
        named = {
            role: (",".join(paths), self._joined(role))
            for role, paths in self._paths.items()
            if role in roles
        }
        return by_position | named | facts
