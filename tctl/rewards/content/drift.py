"""How a log differs from the one that a content model was fitted on, as far as the model can tell."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tctl._core.content.listener import Block
from tctl._core.content.words import N_BUCKETS, name_hash
from tctl._util.types import Flags, Floats
from tctl.data.corpus import Corpus
from tctl.rewards.content.rows import traced
from tctl.rewards.content.value import ContentValue, table_of

# Of a dialogue's words and pairs of words, beyond those that find a weight by sharing its bucket. Digits and
# punctuation are known in any language.
_LEAST_KNOWN = 0.25


def unlike(value: ContentValue, corpus: Corpus, n_threads: int | None) -> NDArray[np.object_]:
    """Per dialogue, the first reason that applies, or ""."""
    # This comes first because it also checks that the log has the model's columns.
    known = known_shares(value, corpus, n_threads)
    reasons = np.full(len(corpus), "", object)
    reasons[known < _LEAST_KNOWN] = "new words"
    for reason, decisions in reversed(list(_novelties(value, corpus))):
        reasons[np.logical_or.reduceat(decisions, corpus.offsets[:-1])] = reason
    return reasons


def known_shares(value: ContentValue, corpus: Corpus, n_threads: int | None) -> Floats:
    """Per dialogue, how much of what was said has a weight, or NaN if nothing was said."""
    inputs, first = value.inputs, (Block.RESULT_WORDS + 1) * N_BUCKETS
    log, keys = inputs.log_of(corpus), value.keys[value.keys >= first]
    if not len(keys):
        return np.full(len(corpus), np.nan)
    table = table_of(inputs, keys, np.ones((len(keys), 1)))
    table[first:, 1] = 1
    sums = traced(inputs, log, np.arange(len(corpus)), corpus.lengths, table, n_threads)
    known, said = sums[corpus.offsets[1:] - 1, :2].T
    by_chance = len(keys) / len(table[first:])
    shares: Floats = (known / np.where(said > 0, said, np.nan) - by_chance) / (1 - by_chance)
    return shares


def _novelties(value: ContentValue, corpus: Corpus) -> Iterator[tuple[str, Flags]]:
    """Reasons, the plainest first, each with the decisions that it applies to."""
    inputs, moves, content = value.inputs, corpus.transitions, corpus.content
    if content.calls is not None:
        calls = content.calls.flatten()
        names = calls.field("name").fill_null("").dictionary_encode()
        is_new = ~np.isin([name_hash(name) for name in names.dictionary.to_pylist()], inputs.tools)
        # A call that failed changed nothing, whatever its name.
        worked = ~np.asarray(calls.field("failed").fill_null(False))
        owners = np.repeat(np.arange(corpus.n_decisions), np.diff(content.calls.offsets))
        yield (
            "new tool",
            np.bincount(owners[is_new[np.asarray(names.indices)] & worked], None, corpus.n_decisions) > 0,
        )
    in_order = () if set(corpus.actions.names) == set(inputs.actions.names) else corpus.actions.names
    new_labels = inputs.states.new_labels(corpus.states, moves.next_state)
    for name, is_new in (
        new_labels | inputs.actions.new_labels(corpus.actions, moves.action, in_order)
    ).items():
        yield f"new label in {name}", is_new[corpus.steps]
    for name, (_, spread, lowest, highest) in zip(inputs.numbers, inputs.number_scales.tolist(), strict=True):
        numbers = content.numbers[name]
        yield f"far number in {name}", (numbers < lowest - spread) | (numbers > highest + spread)
