"""The restaurant user's probabilities, estimated from annotated dialogues.

The annotations show every variable of the network, so the maximum-likelihood estimate of a probability is
the share of its trials in which it happened.
"""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tctl._core.simulation.restaurant import Belief, UserAct, count_tosses
from tctl._util.table import Result, Table
from tctl._util.types import Flags, Integers
from tctl.data.corpus import Corpus, require_corpus
from tctl.errors import InputError, tell
from tctl.simulate.annotation import ACT_COLUMNS, parse, word
from tctl.simulate.domain import ACTIONS, ACTS, SLOTS, STATUSES
from tctl.simulate.user import RestaurantUser, user_or_default

# These depend on what was heard, or on whether the value read back was right.
_NEED_MISHEARD = ("slip", "notice", "reject", "confuse", "flip")
_FEW_TRIALS = 30
_Z_95 = 1.959963984540054


@dataclass(frozen=True, kw_only=True, repr=False)
class FittedUser(Result, RestaurantUser):
    """What `fit_user` returns: a `RestaurantUser` with the evidence for it.

    Attributes:
        hang_up, silence, open_answer, answer, volunteer, slip, notice, correct, reject, confuse, flip:
            The fitted probabilities. `RestaurantUser` says what each means.
        counts: Per probability: its events, trials, estimate and 95% Wilson interval.
        unidentified: The probabilities that the log cannot identify. They keep the fallback's values.
        notes: What the log could not show, in words.

    Example:
        >>> from tctl import simulate
        >>> caller = simulate.fit_user(simulate.restaurant(2000, annotate=True))
        >>> caller.unidentified
        ()
        >>> len(simulate.restaurant(100, user=caller))
        100
    """

    counts: Table = field(compare=False)
    unidentified: tuple[str, ...] = field(compare=False)
    notes: tuple[str, ...] = field(compare=False)

    def table(self) -> Table:
        """A row per probability, as in `counts`."""
        return self.counts


def fit_user(corpus: Corpus, *, fallback: RestaurantUser | None = None, warn: bool = True) -> FittedUser:
    """Estimate the restaurant user's probabilities from dialogues in which both sides' acts are annotated.

    The log has four act columns, which `restaurant(annotate=True)` writes as `ACT_COLUMNS`:

    - `action`: the system's action.
    - `user_act`: what the caller really did next: hang_up, silence, deny, or respond for any other response.
      It is empty if the system ended the dialogue.
    - `user_gives`: the slots that the caller gave, such as food+area.
    - `misheard`: rejected, or the parts heard wrongly: slots, and yes_no for a swapped yes or no or a missed
      objection. Without this column, `reject`, `confuse`, `flip`, `slip` and `notice` are not fitted.

    Args:
        corpus: A log read with `action=ACT_COLUMNS`, or with other names in that order. Without the last
            column, which says what was misheard, it needs the state columns food, area and price. A
            dialogue that was cut off counts as far as it goes, and not as a hang-up.
        fallback: Supplies the probabilities that the log never tries. By default, `RestaurantUser()`.
        warn: Whether each of the result's `notes` is also a `TctlWarning`.

    Example:
        >>> from tctl import simulate
        >>> log = simulate.restaurant(2000, user=simulate.RestaurantUser(confuse=0.4), annotate=True)
        >>> round(simulate.fit_user(log).confuse, 1)
        0.4
    """
    require_corpus(corpus)
    prior = user_or_default(fallback).probabilities()
    if len(corpus.actions.names) not in (3, 4):
        raise InputError(
            f"fit_user needs the user's acts beside the system's, but the log was read with "
            f"action={list(corpus.actions.names)}. Read it with action={list(ACT_COLUMNS)}, or with your "
            "columns in that order, or simulate it with annotate=True."
        )
    unseen = () if len(corpus.actions.names) == 4 else _NEED_MISHEARD
    tossed, happened, impossible = _count(corpus, states_needed=bool(unseen))

    names = [f"{name}[{i}]" if np.ndim(p) else name for name, p in prior.items() for i in range(np.size(p))]
    trials, events = (np.hstack([counts[name] for name in prior]) for counts in (tossed, happened))
    blind = np.isin(names, unseen)
    trials[blind] = events[blind] = 0
    with np.errstate(invalid="ignore"):
        estimate = events / trials
    centre = (events + _Z_95**2 / 2) / (trials + _Z_95**2)
    half = _Z_95 * np.sqrt(events * (1 - np.nan_to_num(estimate)) + _Z_95**2 / 4) / (trials + _Z_95**2)

    def among(flags: Flags) -> tuple[str, ...]:
        return tuple(name for name, flag in zip(names, flags, strict=True) if flag)

    notes = [
        f"{problem.format(', '.join(among(flags)))} {remedy}"
        for flags, problem, remedy in (
            (
                blind,
                "Without a column for what was misheard, the log does not show {}, so these are not fitted.",
                "Annotate what the recogniser got wrong, or give your own values with fallback=.",
            ),
            (
                (trials == 0) & ~blind,
                "No turn in the log tries {}, so these are not fitted.",
                "Add dialogues in which the system takes other actions, or give your own values with "
                "fallback=.",
            ),
            (
                (trials > 0) & (trials < _FEW_TRIALS),
                f"Fewer than {_FEW_TRIALS} trials stand behind each of {{}}.",
                "See the intervals in counts.",
            ),
        )
        if flags.any()
    ]
    if impossible.any():
        notes.append(
            f"In {np.count_nonzero(impossible):,} of {corpus.n_decisions:,} turns the user does something "
            "that the simulated one never does, such as repeating a slot unasked. The first is "
            f"{_place(corpus, impossible)}. The rest of each such turn was counted."
        )
    tell(notes, warn)

    values = iter(np.where(trials > 0, estimate, np.hstack(list(prior.values()))).tolist())
    return FittedUser(
        **{name: [next(values) for _ in p] if np.ndim(p) else next(values) for name, p in prior.items()},  # type: ignore[arg-type]
        counts=Table(
            {
                "probability": names,
                "events": events.astype(np.int64),
                "trials": trials.astype(np.int64),
                "estimate": estimate,
                "low": np.where(events > 0, centre - half, 0.0),
                "high": np.where(events < trials, centre + half, 1.0),
            }
        ),
        unidentified=among(trials == 0),
        notes=tuple(notes),
    )


def _count(corpus: Corpus, *, states_needed: bool) -> tuple[dict[str, float], dict[str, float], Flags]:
    if states_needed and not set(SLOTS) <= set(corpus.features):
        raise InputError(
            "Without a column for what was misheard, only the state shows what the system asked for. "
            f"Read the log with state={list(SLOTS)}."
        )
    moves = corpus.transitions
    used = np.flatnonzero(np.bincount(corpus.steps))
    action, turns = np.zeros(len(moves), np.intp), np.zeros((len(moves), 5), np.uint8)
    beliefs = np.zeros((len(moves), len(SLOTS)), np.uint8)
    cells = zip(*corpus.actions.decode(moves.action[used]).values(), strict=True)
    states = corpus.states.decode(moves.state[used]) if states_needed else {}
    parsed = cache(partial(parse, corpus.actions.names))
    for i, (move, row) in enumerate(zip(used.tolist(), cells, strict=True)):
        try:
            action[move], turns[move] = parsed(row)
            if states_needed:
                empty = (STATUSES[word(slot, states[slot][i], STATUSES)] == "empty" for slot in SLOTS)
                beliefs[move] = [Belief.EMPTY if is_empty else Belief.FILLED_RIGHT for is_empty in empty]
        except InputError as error:
            raise InputError(f"In {_place(corpus, corpus.steps == move)}, {error}") from None
    _require_endings_last(corpus, action, turns[:, 0])
    return count_tosses(corpus.steps, corpus.offsets, ACTS[action], turns, beliefs if states_needed else None)


def _require_endings_last(corpus: Corpus, action: Integers, user_act: Integers) -> None:
    """Refuse a close or a hang-up in a dialogue that goes on. Both arrays have an entry per transition."""
    goes_on = np.arange(len(action)) < corpus.transitions.n_inner
    ends = (action == ACTIONS.index("close")) | (user_act == UserAct.HANG_UP)
    wrong = (goes_on & (ends | (user_act == UserAct.NO_TURN)))[corpus.steps]
    last = corpus.offsets[1:][corpus.truncated] - 1
    # A log may stop before the user's reply.
    wrong[last] = ends[corpus.steps[last]]
    if not wrong.any():
        return
    first = wrong.argmax()
    cells = corpus.actions.decode(corpus.transitions.action[corpus.steps[[first]]])
    acts = " and ".join(f"{column} {cells[column][0]!r}" for column in corpus.actions.names[:2])
    problem = (
        f"the dialogue ends with {acts}, but is marked as cut off. Correct the row or the mark."
        if first in last
        else f"the dialogue goes on after {acts}. Only its last decision may close, or have a user who hangs "
        "up or has no act. Correct the row."
    )
    raise InputError(f"In {_place(corpus, wrong)}, {problem}")


def _place(corpus: Corpus, decisions: Flags) -> str:
    """Where the first flagged decision is."""
    first = decisions.argmax()
    (name,) = corpus.ids_of(corpus.offsets.searchsorted([first], "right") - 1)
    return f"dialogue {name!r}, turn {corpus.turns[first]}"
