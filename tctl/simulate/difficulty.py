"""A hidden confounder: the difficulty of a task, which the logging system sees and the log does not."""

from dataclasses import dataclass, fields, replace

import numpy as np

from tctl._util.types import Flags, Floats
from tctl.data.corpus import Corpus
from tctl.data.recode import link
from tctl.errors import InputError, finite_number
from tctl.simulate.domain import ACTIONS, STATES
from tctl.simulate.user import RestaurantUser, user_or_default


@dataclass(frozen=True, kw_only=True)
class Difficulty:
    """Some calls are hard. The logging system knows which, and skips the confirmations on the others.

    In the log, closing without confirming then scores well, because it happens only on easy calls. A policy
    learnt from it confirms too little. More calls do not help, and nor does holding some out.

    Args:
        hard_share: The share of calls that are hard.
        confuse: On a hard call, this takes the place of the user's `confuse`.
        penalty: What a hard call's score loses, whatever the system does.
        shortcut: On an easy call with no slot empty, the probability that the logging system closes instead
            of following its policy. With 0 there is no confounding.

    Example:
        The log does not show the difficulty, so it has no propensities either.

        >>> from tctl import simulate
        >>> calls = simulate.restaurant(100, difficulty=simulate.Difficulty(hard_share=0.3))
        >>> calls.propensity is None
        True
    """

    hard_share: float = 0.5
    confuse: float = 0.4
    penalty: float = 1.0
    shortcut: float = 0.9

    def __post_init__(self) -> None:
        for field in fields(self):
            limits = {} if field.name == "penalty" else {"least": 0, "most": 1}
            value = finite_number(field.name, getattr(self, field.name), **limits)
            object.__setattr__(self, field.name, value)


def hard_user(difficulty: Difficulty, user: RestaurantUser | None) -> RestaurantUser:
    return replace(user_or_default(user), confuse=difficulty.confuse)


def with_shortcut(difficulty: Difficulty, table: Floats) -> Floats:
    """What the logging system does on an easy call, given its `policy_table`."""
    chance = difficulty.shortcut * np.array([["empty" not in state] for state in STATES])
    mixed: Floats = (1 - chance) * table + chance * np.equal(ACTIONS, "close")
    return mixed


def require_difficulty(difficulty: object) -> None:
    if not isinstance(difficulty, Difficulty):
        raise InputError(f"difficulty must be a Difficulty, such as Difficulty(), not {difficulty!r}.")


def interleaved(easy: Corpus, hard: Corpus, is_hard: Flags) -> Corpus:
    """For each flag, the next dialogue of one of two corpora that share their tables of labels."""
    tables = easy.transitions, hard.transitions
    moves, step = link(
        np.concatenate([table.state for table in tables]),
        np.concatenate([table.action for table in tables]),
        np.concatenate([table.next_state for table in tables]),
        np.concatenate([np.arange(len(table)) >= table.n_inner for table in tables]),
    )
    both = replace(
        easy,
        transitions=moves,
        steps=np.concatenate([step[easy.steps], step[len(easy.transitions) :][hard.steps]]),
        offsets=np.concatenate([easy.offsets, easy.n_decisions + hard.offsets[1:]]),
        score=np.concatenate([easy.score, hard.score]),
        outcome=np.concatenate([easy.outcome, hard.outcome]),
    )
    order = np.where(is_hard, len(easy) + np.cumsum(is_hard), np.cumsum(~is_hard)) - 1
    # The ids of `take` would give the difficulty away.
    return replace(both.take(order), id_column=None)
