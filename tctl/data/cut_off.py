"""The part of each cut-off dialogue from which values can bootstrap.

A cut-off dialogue is worth what its last state is worth. That is known only if other dialogues lead from that
state to an ending, so a dialogue is shortened to its last decision that leads to such a state.
"""

import numpy as np

from tctl._util.sharing import once
from tctl._util.types import Flags, Offsets
from tctl._util.words import plural
from tctl.data.corpus import Corpus
from tctl.data.states.space import Moves, Space
from tctl.data.states.spec import States
from tctl.errors import InputError


def require_an_ending(corpus: Corpus) -> None:
    if corpus.n_truncated == len(corpus):
        raise InputError(
            "Every dialogue is marked as cut off, so the log shows no ending. If they did end, read the log "
            "with truncated=None (--truncated '')."
        )


def trim_dead_ends(corpus: Corpus, states: States | None) -> tuple[Corpus, Offsets | None]:
    """The corpus in which every state can reach an ending, and the positions of the dialogues that remain.

    The positions are None if the corpus is unchanged. Dialogues that ended are always kept whole.
    """
    require_an_ending(corpus)
    if not corpus.n_truncated:
        return corpus, None
    return once((_trimmed, corpus, repr(states)), lambda: _trimmed(corpus, states))


def _trimmed(corpus: Corpus, states: States | None) -> tuple[Corpus, Offsets | None]:
    kept = None
    # Trimming moves the edges of learnt bins and the counts for pooling, so the states are learnt again.
    while corpus.n_truncated:
        visits = corpus.visits()
        space, moves = Space.learn(states, corpus, visits)
        usable = leads_to_an_ending(moves, visits > 0, len(space.states))[corpus.steps]
        if usable.all():
            break
        # Whatever follows a dead end is one too, so each dialogue keeps a beginning.
        lengths = np.add.reduceat(usable, corpus.offsets[:-1], dtype=np.int64)
        remaining = np.flatnonzero(lengths)
        corpus = corpus._beginnings(remaining, lengths[remaining])
        kept = remaining if kept is None else kept[remaining]
    return corpus, kept


def trimming_notes(whole: Corpus, trimmed: Corpus) -> list[str]:
    """What to tell a user of the decisions that `trim_dead_ends` dropped."""
    if trimmed.n_decisions == whole.n_decisions:
        return []
    return [
        f"Left out {plural(whole.n_decisions - trimmed.n_decisions, 'decision')} of cut-off dialogues, "
        "because no dialogue goes on to an ending from where they led."
    ]


def leads_to_an_ending(moves: Moves, taken: Flags, n_states: int) -> Flags:
    """Per move, whether it was `taken`, and is an ending or leads to one by moves that were."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    # One more node stands for every ending, and a state that was never acted in has a negative code.
    after = np.where(np.arange(len(taken)) < moves.n_inner, moves.after, n_states)
    known = taken & (after >= 0)
    edges = np.ones(np.count_nonzero(known)), (after[known], moves.state[known])
    backwards = csr_array(edges, shape=(n_states + 1, n_states + 1))
    can_end = np.zeros(n_states + 1, np.bool_)
    can_end[breadth_first_order(backwards, n_states, return_predecessors=False)] = True
    return known & can_end[after]
