"""From conversations' turns and outcomes to a corpus, by way of the rows that `read` loads."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tctl._core.text.chosen_texts import with_any_word
from tctl._util.codes import ranges
from tctl._util.types import Flags, Integers
from tctl.data.content import Content
from tctl.data.corpus import Corpus
from tctl.data.labels import truth_of
from tctl.errors import InputError, TctlWarning
from tctl.io.columns import Batch, Source
from tctl.io.formats.frames import BATCH_ROWS
from tctl.io.log import read
from tctl.transcripts.dialects.bare_calls import CALL_IN_PROSE, CALL_MARKS, RESULT_AS_WORDS
from tctl.transcripts.turns import ChatColumns

_ROLES = ("score", "completed", "truncated", "group", "pre", "post", "turn", "reward", "propensity")


def to_corpus(
    parts: Sequence[ChatColumns],
    outcomes: Mapping[str, tuple[str, list[str]]],
    place: Callable[[int], str],
    *,
    state: Sequence[str] | None = None,
    **options: Any,
) -> Corpus:
    """The corpus of some conversations, of which at least one has a decision.

    Args:
        parts: The conversations, in order.
        outcomes: By its role in `read`, a column's name and a cell per conversation. "dialogue" must be
            there, with different ids.
        place: Where the conversation at a position is, for a message.
        state: The labels to keep, or None for all.
        options: Further arguments of `read`.
    """
    names = list(parts[-1].states)
    state = names if state is None else state
    if unknown := [name for name in state if name not in names]:
        raise InputError(
            f"The transcripts have no feature {unknown[0]!r}, only {names}. Choose among those "
            "with state= (--state), or pass your own function as features= (--features FILE.py:FUNCTION)."
        )
    logged = np.concatenate([part.lengths for part in parts])
    lengths = logged.copy()
    if "truncated" in outcomes:
        # If nothing answered the last message, the state after it is unknown, and `read` leaves it out.
        unanswered = np.concatenate([part.unanswered for part in parts])
        lengths -= unanswered & np.array([bool(truth_of(flag)) for flag in outcomes["truncated"][1]])
    # A feature function names its labels only at the first decision.
    by_row = {
        name: pa.concat_arrays([part.states.get(name, part.actions) for part in parts]) for name in state
    }
    by_row["action"] = pa.concat_arrays([part.actions for part in parts])
    arguments: dict[str, Any] = dict.fromkeys(_ROLES) | {"hidden": {}, "keep": {}, "speaker": None}
    by_dialogue = {}
    for role, (name, cells) in outcomes.items():
        # Named after its field, for `read`'s messages. One field may have two roles.
        while name in by_row or name in by_dialogue:
            name += "'"
        by_dialogue[name] = pa.array(cells, pa.string())
        kind, _, fact = role.partition(":")
        arguments[kind] = arguments[kind] | {fact: name} if fact else name

    n_rows = np.where(logged > 0, lengths + 1, 0)
    rows, owner = _firsts(logged + 1, n_rows), np.repeat(np.arange(len(logged), dtype=np.int32), n_rows)

    def batch(part: slice) -> Batch:
        columns = {name: column.take(rows[part]) for name, column in by_row.items()}
        first, last = int(owner[part][0]), int(owner[part][-1])
        owners = pa.array(owner[part] - first)
        return columns | {
            name: pa.DictionaryArray.from_arrays(owners, column[first : last + 1], safe=False)
            for name, column in by_dialogue.items()
        }

    loaders = (partial(batch, slice(start, start + BATCH_ROWS)) for start in range(0, len(rows), BATCH_ROWS))
    corpus = read(Source(loaders, lambda row: place(owner[row])), state=state, **arguments, **options)
    _tell_of_silent(logged == 0, place)

    content = Content.joined([part.content for part in parts])
    if content.calls is not None and not len(content.calls.values):
        content = replace(content, calls=None)
    positions = np.concatenate([part.positions for part in parts])
    _tell_of_calls_in_prose(content, positions, logged, place)
    if len(corpus) < len(logged) or corpus.n_decisions < len(positions):
        kept = _firsts(logged, lengths)
        content, positions = content.take(np.flatnonzero(lengths), lambda: kept), positions[kept]
    left_out = {
        name: counts + Counter(compress(outcomes[f"keep:{name}"][1], logged == 0))
        for name, counts in corpus.content.left_out.items()
    }
    content = replace(content, hidden=corpus.content.hidden, keep=corpus.content.keep, left_out=left_out)
    return replace(corpus, content=content, turn=positions)


def _firsts(sizes: Integers, wanted: Integers) -> Integers:
    """The positions of the first `wanted` items of each of some runs."""
    return ranges(sizes.cumsum() - sizes, wanted)


def _tell_of_silent(silent: Flags, place: Callable[[int], str]) -> None:
    if silent.any():
        warnings.warn(
            f"Left out {silent.sum():,} of {len(silent):,} conversations, which have no assistant message "
            f"and so no decision. The first is {place(int(silent.argmax()))}. Match results to conversations "
            "by id.",
            TctlWarning,
            stacklevel=4,
        )


def _tell_of_calls_in_prose(
    content: Content, positions: Integers, lengths: Integers, place: Callable[[int], str]
) -> None:
    """A reply that a user answered in words of their own was shown to them, and called nothing."""

    def matching(texts: Any, chosen: Integers, pattern: str) -> Integers:
        if not len(chosen):
            return chosen
        found = pc.match_substring_regex(texts.take(chosen), pattern).fill_null(True)
        return chosen[np.asarray(found, np.bool_)]

    said, calls = content.text["agent"], content.calls
    _, offsets, texts = said.buffers()
    replies: Any = np.arange(len(said)) if calls is None else np.flatnonzero(np.diff(calls.offsets) == 0)
    memory = np.frombuffer(texts or b" ", np.uint8), np.frombuffer(offsets, np.int64)[said.offset :]
    replies = replies[with_any_word(*memory, replies, CALL_MARKS)]
    replies = matching(said, matching(content.text["user"], replies, RESULT_AS_WORDS), CALL_IN_PROSE)
    if len(replies):
        first = int(np.searchsorted(np.cumsum(lengths), replies[0], "right"))
        warnings.warn(
            f"What looks like a tool call, written as text, was read as a reply in {len(replies):,} of the "
            f"agent's messages. The first is {place(first)}, message {positions[replies[0]]}. If "
            "they are calls, parse them into 'tool_calls'.",
            TctlWarning,
            stacklevel=4,
        )
