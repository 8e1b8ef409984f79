"""A corpus as rows again.

Tables that are only to be written hold Arrow dictionaries, so that no label is copied to each of its rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._util.codes import narrowest
from tctl._util.table import Table
from tctl._util.types import Flags, Integers
from tctl.data.corpus import Corpus, is_uniform, require_corpus
from tctl.data.labels import LabelRows


def log_table(corpus: Corpus) -> Table:
    """The corpus in the log format: a row per decision, and a last row with each dialogue's final state.

    Args:
        corpus: Dialogues that were read or simulated.

    Returns:
        A table that `read` takes back. An optional column, such as `truncated`, is there only if the corpus
        has values for it.

    Example:
        >>> import tctl
        >>> log = {"dialogue": ["a", "a"], "slot": ["empty", "filled"], "action": ["ask", "close"]}
        >>> table = tctl.log_table(tctl.read(log, state=["slot"])).to_dict()
        >>> table["slot"], table["action"]
        (['empty', 'filled', 'filled'], ['ask', 'close', None])
    """
    import pyarrow as pa

    table = coded_log_table(corpus)
    columns = {name: table[name] for name in table.columns}
    return Table(
        {
            name: c.dictionary_decode() if isinstance(c, pa.DictionaryArray) else c
            for name, c in columns.items()
        }
    )


def coded_log_table(corpus: Corpus) -> Table:
    """`log_table`, to be written."""
    import pyarrow as pa

    require_corpus(corpus)
    moves, last = corpus.transitions, corpus.offsets[1:] - 1
    dialogue = _owners(corpus.lengths + 1)
    is_final = np.zeros(len(dialogue), np.bool_)
    is_final[last + np.arange(1, len(corpus) + 1)] = True
    decides = ~is_final

    def with_finals(per_decision: NDArray[Any], finals: Any) -> NDArray[Any]:
        column = np.empty(len(dialogue), per_decision.dtype)
        column[decides], column[is_final] = per_decision, finals
        return column

    state_of = moves.state.astype(narrowest(len(corpus.states)))
    action_of = moves.action.astype(narrowest(len(corpus.actions)))
    state = with_finals(state_of.take(corpus.steps), moves.next_state[corpus.steps[last]])
    action, turns = with_finals(action_of.take(corpus.steps), 0), corpus.turns
    columns = {"dialogue": coded(_ids(corpus), dialogue), "turn": with_finals(turns, turns[last] + 1)}
    if corpus.group is not None:
        columns["group"] = coded(_text(corpus.groups, corpus.group), dialogue)
    outcomes = {}
    for name in ("reward", "propensity"):
        if is_uniform(values := getattr(corpus, name)):
            outcomes[name] = coded(pa.array([values[0], None]), is_final.view(np.uint8))
        elif values is not None:
            outcomes[name] = pa.array(with_finals(values.astype(float), np.nan), from_pandas=True)
    for name in ("score", "pre", "post"):
        if (values := getattr(corpus, name)) is not None:
            outcomes[name] = coded(pa.array(values, from_pandas=True), dialogue)
    if len(corpus.outcomes) > 1:
        outcomes["completed"] = coded(corpus.outcomes, corpus.outcome.take(dialogue))
    if corpus.n_truncated:
        outcomes["truncated"] = corpus.truncated.take(dialogue).astype(np.int8)
    labels = _labels(corpus.states, state) | _labels(corpus.actions, action, is_final)
    return Table.around(columns, labels, outcomes)


def dialogue_table(corpus: Corpus, **results: Any) -> Table:
    """Results per dialogue, beside their ids."""
    return Table.by_label({"dialogue": _ids(corpus)}, **results)


def decision_table(corpus: Corpus, **results: Any) -> Table:
    """Results per decision, beside what joins them back to the log."""
    first = {"dialogue": coded(_ids(corpus), _owners(corpus.lengths)), "turn": corpus.turns}
    of_moves = LabelRows(corpus.actions.columns, corpus.actions.codes[corpus.transitions.action])
    return Table.around(first, _labels(of_moves, corpus.steps), results)


def coded(values: Any, codes: Integers, absent: Flags | None = None) -> Any:
    """The column values[codes], with null where it is `absent`."""
    import pyarrow as pa

    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=absent), values, safe=False)


def _owners(lengths: Integers) -> Integers:
    return np.arange(len(lengths), dtype=narrowest(len(lengths))).repeat(lengths)


def _ids(corpus: Corpus) -> Any:
    return _text(corpus.id_column, np.arange(len(corpus)))


def _text(names: Any, positions: Integers) -> Any:
    import pyarrow as pa

    return pa.array(positions if names is None else names.take(positions)).cast(pa.string())


def _labels(table: LabelRows, rows: Integers, absent: Flags | None = None) -> dict[str, Any]:
    """Each column's labels in some rows."""
    return {
        labels.name: coded(labels.spellings, codes.astype(narrowest(len(labels))).take(rows), absent)
        for labels, codes in zip(table.columns, table.codes.T, strict=True)
    }
