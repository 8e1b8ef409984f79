"""What a study maximises: a value per dialogue, or a reward per decision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tctl._core.corpus import score_stats
from tctl._util.array_checks import real_array, require
from tctl._util.codes import sum_by
from tctl._util.types import Action, Flags, Floats, State
from tctl._util.words import plural
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.cut_off import leads_to_an_ending, require_an_ending, trim_dead_ends, trimming_notes
from tctl.data.labels import as_actions, as_states
from tctl.data.recode import link
from tctl.data.scores.checks import checked_scores
from tctl.data.scores.ratings import Ratings
from tctl.data.states.space import Moves, Space
from tctl.data.states.spec import States
from tctl.errors import InputError, finite_number, one_of
from tctl.studies.resampling.folds import groups_by_name

type OutcomeLike = str | ArrayLike | Callable[[Corpus], ArrayLike]
OUTCOMES = ("score", "reward", "learning_gain", "median_split")
# Sums and squares of anything smaller cannot overflow.
_LARGEST = 1e100
# Needless weights cost a study little, and a bias too small to prove can still spoil its intervals.
_LEVEL_FOR_WEIGHTS = 0.2
# With fewer dialogues beyond every ending, their later turns matter little beside sampling error.
_SHARE_PAST_LIMIT, _FEWEST_PAST_LIMIT = 0.05, 20
_DEAD_ENDS = (
    "Some dialogues were cut off in a state from which none goes on to an ending, so the log cannot tell "
    "what they are worth. Means take them to end as usual, and advice and verdicts must hold however they "
    "end. Log some of them to their end, or use fewer state columns."
)


def learning_gain(corpus: Corpus, *, full_marks: float = 1.0) -> Floats:
    """How much each student learnt, as a share of what was left to learn: (post − pre) / (full_marks − pre).

    Args:
        corpus: A log that was read with the test results `pre` and `post`.
        full_marks: The highest possible result.

    Returns:
        A gain per dialogue. It is NaN where a result is missing, or `pre` is already full marks.

    Example:
        >>> import tctl
        >>> rows = {"dialogue": [1, 2], "action": ["hint", "tell"], "pre": [20, 50], "post": [60, 25]}
        >>> tctl.learning_gain(tctl.read(rows, state=[]), full_marks=100).tolist()
        [0.5, -0.5]
    """
    require_corpus(corpus)
    full_marks = finite_number("full_marks", full_marks)
    if corpus.pre is None or corpus.post is None:
        raise InputError(
            "Learning gain needs each student's test results. Add the columns 'pre' and 'post', or name them "
            "with pre= and post= (--pre, --post)."
        )
    for name, results in (("pre", corpus.pre), ("post", corpus.post)):
        if len(beyond := np.flatnonzero((results < 0) | (results > full_marks))):
            raise InputError(
                f"Dialogue {corpus.ids_of(beyond[:1])[0]!r} has {name} {results[beyond[0]]:g}, but test "
                f"results must lie between 0 and {full_marks:g}. Divide them by the full marks, or in "
                "Python pass outcome=tctl.learning_gain(corpus, full_marks=100)."
            )
    room = full_marks - corpus.pre
    return np.asarray((corpus.post - corpus.pre) / np.where(room > 0, room, np.nan))


def median_split(corpus: Corpus, values: ArrayLike) -> Floats:
    """An outcome of +100 for the dialogues of the better half of the groups, and −100 for the others.

    Groups on the median join the side that leaves the halves more even, or else the lower.

    Args:
        corpus: The log. If it has no `group`, each dialogue is one.
        values: A number or NaN per dialogue. Groups are ranked by their mean.

    Returns:
        +100 or −100 per dialogue, or NaN if its group has no value.

    Example:
        >>> import tctl
        >>> corpus = tctl.read({"dialogue": [1, 2, 3, 4], "action": ["hint"] * 4}, state=[])
        >>> tctl.median_split(corpus, [0.1, 0.7, 0.4, 0.2]).tolist()
        [-100.0, 100.0, 100.0, -100.0]
    """
    require_corpus(corpus)
    known = real_array("values", values, (len(corpus),)).astype(np.float64)
    require("values", known, ~np.isinf(known), "Give a finite number, or NaN for none.")
    group, present = groups_by_name(corpus), ~np.isnan(known)
    counts = np.bincount(group, present)
    means = np.bincount(group, np.where(present, known, 0))[counts > 0] / counts[counts > 0]
    if not len(means):
        raise InputError(
            "No dialogue has a value to split at the median. Check the score, pre and post columns."
        )
    # Equal gains, such as 0.2/0.4 and 0.3/0.6, can differ in their last bits.
    above, rounding = means - np.median(means), 1e-12 * np.abs(means).max()
    high, low = above > rounding, above < -rounding
    if high.sum() < low.sum():
        high = ~low
    if high.all() or not high.any():
        raise InputError(
            f"Every group has the value {means[0]:g}, so a median split leaves one side empty. "
            "Add groups with other values, or choose another outcome."
        )
    side = np.full(len(counts), np.nan)
    side[counts > 0] = np.where(high, 100.0, -100.0)
    return side[group]


def turn_rewards(corpus: Corpus, reward: Callable[[State, Action, State, bool], float]) -> Floats:
    """A reward for each decision by a rule of your own, to give a study as its `outcome`.

    Args:
        corpus: The log.
        reward: A function of (state, action, next_state, done), whose states are dicts of labels. It is
            called once per distinct transition. `done` is never true in a dialogue that was cut off.

    Returns:
        A reward per decision.

    Example:
        >>> import tctl
        >>> corpus = tctl.read({"dialogue": [1, 1, 1], "action": ["ask", "ask", "book"]}, state=[])
        >>> tctl.turn_rewards(corpus, lambda state, action, after, done: 10 if done else -1).tolist()
        [-1.0, -1.0, 10.0]
    """
    require_corpus(corpus)
    if not callable(reward):
        raise InputError(f"reward must be a function of (state, action, next_state, done), not {reward!r}.")
    moves, used = corpus.transitions, np.bincount(corpus.steps).nonzero()[0]
    before, after = (
        as_states(corpus.states.decode(rows[used]), len(used)) for rows in (moves.state, moves.next_state)
    )
    actions, done = as_actions(corpus.actions.decode(moves.action[used])), (used >= moves.n_inner).tolist()
    results = list(map(reward, before, actions, after, done, strict=True))
    by_transition = np.zeros(len(moves))
    by_transition[used] = real_array("The function's results", results, (len(used),))
    return by_transition[corpus.steps]


def beyond_turn(values: Floats, corpus: Corpus) -> Floats:
    """Each decision's value less the mean of those at the same position in their dialogues."""
    position = corpus.positions
    return np.asarray(values - (sum_by(position, values) / np.bincount(position))[position])


@dataclass(frozen=True, eq=False)
class Outcome:
    """The dialogues that a study can use: those with an outcome or a stand-in for one, and those cut off.

    The outcome is the corpus's `score`, or else its `reward` with scores of 0. A cut-off dialogue's score is
    NaN either way. `ratings` is of the same dialogues, and its weights are never 0.
    """

    corpus: Corpus
    name: str
    notes: tuple[str, ...]
    ratings: Ratings
    #: The scores with the dialogues of unknown worth at their worst and at their best. Empty if all is known.
    scenarios: tuple[Floats, ...] = ()
    #: The dialogues that `with_dead_ends_closed` gave an ending. None if there are none.
    dead_ends: Flags | None = None
    #: Whether many dialogues were cut off on their way to more turns than any with a score took.
    has_turn_limit: bool = False

    @classmethod
    def of(cls, corpus: Corpus, outcome: OutcomeLike | None, *, clip_outliers: bool | None = None) -> Self:
        require_corpus(corpus)
        require_an_ending(corpus)
        notes: list[str] = []
        if outcome is None:
            outcome = "reward" if corpus.reward is not None and not corpus.n_scored else "score"
        if isinstance(outcome, str):
            name, values = _named(corpus, one_of("outcome", outcome, OUTCOMES), clip_outliers, notes)
            per_turn = outcome == "reward"
        else:
            name, values = "given values", _given(corpus, outcome(corpus) if callable(outcome) else outcome)
            per_turn = len(values) != len(corpus)
        corpus = _with_outcome(corpus, name, values, per_turn)
        limit_notes = _turn_limit_notes(corpus) if corpus.n_truncated and not per_turn else []
        notes += limit_notes
        ratings = Ratings(corpus.score, score_stats.scores(corpus.score), ())
        ratings = ratings.for_missing(corpus, _LEVEL_FOR_WEIGHTS)
        if ratings.stand_in is not None:
            corpus = replace(corpus, score=ratings.score)

        n_ended = len(corpus) - corpus.n_truncated
        if n_unknown := n_ended - ratings.extent["n_scored"]:
            n_unrated = n_ended - ratings.n_rated
            which = "" if n_unrated == n_unknown else f" {n_unknown:,} of those"
            notes.append(
                f"{n_unrated:,} of {len(corpus):,} dialogues have no {name} and{which} are left out."
            )
            kept = ~np.isnan(ratings.score) | corpus.truncated
            corpus, ratings = corpus.take(kept), ratings.take(kept)
        if corpus.n_truncated and (n_unknown or ratings.weight is not None):
            # Only a share of the dialogues that ended are left, so the cut-off ones count for that share too.
            weight = 1.0 if ratings.weight is None else ratings.weight
            weight = np.where(corpus.truncated, 1 - n_unknown / n_ended, weight)
            ratings = replace(ratings, weight=weight / weight.mean())
        scenarios = () if ratings.stand_in is None else tuple(ratings.scenarios())
        return cls(
            corpus, name, (*notes, *ratings.notes), ratings, scenarios, has_turn_limit=bool(limit_notes)
        )

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the scores, in which any mean of them lies. Sums of per-turn rewards have none."""
        if self.corpus.reward is not None:
            return -np.inf, np.inf
        scores = self.corpus.score, *self.scenarios
        return float(min(map(np.nanmin, scores))), float(max(map(np.nanmax, scores)))

    def take(self, dialogues: Flags) -> Self:
        """That of some dialogues. It must have no closed dead ends."""
        return self._part(self.corpus.take(dialogues), dialogues)

    def _part(self, corpus: Corpus, dialogues: Flags) -> Self:
        ratings = self.ratings.take(dialogues)
        if ratings.weight is not None:
            ratings = replace(ratings, weight=ratings.weight / ratings.weight.mean())
        scenarios = tuple(score[dialogues] for score in self.scenarios)
        return replace(self, corpus=corpus, ratings=ratings, scenarios=scenarios)

    def trimmed(self, states: States) -> Self:
        """With each cut-off dialogue shortened until its last state has a value to bootstrap from."""
        corpus, kept = trim_dead_ends(self.corpus, states)
        if kept is None:
            return self
        notes = (*self.notes, *trimming_notes(self.corpus, corpus))
        remains = np.bincount(kept, minlength=len(self.corpus)) > 0
        return replace(self._part(corpus, remains), notes=notes)

    def with_dead_ends_closed(self, states: States | Callable[[Corpus], Moves]) -> Self:
        """With an ending of unknown worth for each cut-off dialogue whose last state has no value.

        To trim those would hide where an action leads, which a comparison of actions cannot afford. `states`
        may be a function that codes a corpus's moves.
        """
        corpus, dead_ends = self.corpus, np.zeros(len(self.corpus), np.bool_)
        # A new ending can move the edges of learnt bins, and so make other dead ends.
        while (found := _dead_ends(corpus, states)).any():
            corpus, dead_ends = _with_endings(corpus, found), dead_ends | found
        if not dead_ends.any():
            return self
        if corpus.reward is None:
            lowest, best = np.nanmin(corpus.score), np.nanmax(corpus.score)
            worst = lowest - (best - lowest)
        else:
            best = np.abs(np.add.reduceat(corpus.reward, corpus.offsets[:-1])).max()
            worst = -best
        low, high = self.scenarios or (corpus.score, corpus.score)
        return replace(
            self,
            corpus=replace(corpus, score=np.where(dead_ends, np.nanmean(corpus.score), corpus.score)),
            notes=(*self.notes, _DEAD_ENDS),
            scenarios=(np.where(dead_ends, worst, low), np.where(dead_ends, best, high)),
            dead_ends=dead_ends,
        )


def _turn_limit_notes(corpus: Corpus) -> list[str]:
    """A last state's value comes from the scores of dialogues that ended, which paid for fewer turns."""
    lengths, cut_off = corpus.lengths, corpus.truncated
    longest = int(lengths[~cut_off].max())
    n_longer = np.count_nonzero(lengths[cut_off] >= longest)
    if n_longer < max(_SHARE_PAST_LIMIT * len(corpus), _FEWEST_PAST_LIMIT):
        return []
    return [
        f"No dialogue that ended took more than {plural(longest, 'turn')}, but {n_longer:,} of "
        f"{len(corpus):,} were cut off on their way to more. The further turns are taken to cost nothing. "
        "The interval of a mean score also allows that they cost what earlier ones did, but advice and the "
        "gains of features do not. Log some of those dialogues to their end."
    ]


def _dead_ends(corpus: Corpus, states: States | Callable[[Corpus], Moves]) -> Flags:
    """The cut-off dialogues from whose last state none goes on to an ending. Pooling would not tell more."""
    if not corpus.n_truncated:
        return np.zeros(len(corpus), np.bool_)
    visits = corpus.visits()
    moves = (
        states(corpus) if callable(states) else Space.learn(replace(states, min_count=1), corpus, visits)[1]
    )
    n_states = int(max(moves.state.max(), moves.after.max())) + 1
    return ~leads_to_an_ending(moves, visits > 0, n_states)[corpus.steps[corpus.offsets[1:] - 1]]


def _with_endings(corpus: Corpus, dialogues: Flags) -> Corpus:
    """The corpus in which these cut-off dialogues end with their last decision."""
    old, last = corpus.transitions, corpus.offsets[1:][dialogues] - 1
    rows = np.append(np.arange(len(old)), corpus.steps[last])
    ends = np.arange(len(rows)) >= old.n_inner
    transitions, code = link(old.state[rows], old.action[rows], old.next_state[rows], ends)
    steps = code[corpus.steps]
    steps[last] = code[len(old) :]
    return replace(corpus, transitions=transitions, steps=steps)


def _with_outcome(corpus: Corpus, name: str, values: Floats, per_turn: bool) -> Corpus:
    require(f"The outcome, {name}", values, ~(np.abs(values) > _LARGEST), "Use smaller, finite numbers.")
    if not per_turn:
        values = _where_ended(corpus, values)
    known = ~np.isnan(values)
    if not known.any():
        raise InputError(f"No dialogue has an outcome ({name}). Fill it in, or choose another outcome.")
    if per_turn:
        return replace(corpus, score=np.zeros(len(corpus)), reward=np.where(known, values, 0))
    if np.nanmin(values) == np.nanmax(values):
        raise InputError(
            f"Every dialogue has the outcome {np.nanmin(values):g} ({name}), so nothing tells better "
            "from worse. Choose another outcome."
        )
    return replace(corpus, score=values, reward=None)


def _where_ended(corpus: Corpus, values: Floats) -> Floats:
    return np.where(corpus.truncated, np.nan, values) if corpus.n_truncated else values


def _named(corpus: Corpus, outcome: str, clip_outliers: bool | None, notes: list[str]) -> tuple[str, Floats]:
    if outcome == "reward":
        if corpus.reward is None:
            raise InputError(
                "The log has no per-turn reward. Add a 'reward' column, or name it with reward= (--reward)."
            )
        return "logged reward", corpus.reward.astype(np.float64)
    if outcome == "learning_gain":
        return "learning gain", learning_gain(corpus)
    if outcome == "median_split" and (corpus.pre is not None or corpus.post is not None):
        gains = _where_ended(corpus, learning_gain(corpus))
        return "median split of learning gain", median_split(corpus, gains)
    scores, _, clipped = checked_scores(corpus, clip_outliers)
    notes += clipped
    return (
        ("score", scores) if outcome == "score" else ("median split of score", median_split(corpus, scores))
    )


def _given(corpus: Corpus, given: ArrayLike) -> Floats:
    values = real_array("outcome", given, ("n",)).astype(np.float64)
    if len(values) not in (len(corpus), corpus.n_decisions):
        raise InputError(
            f"outcome has {len(values):,} values. Give one per dialogue ({len(corpus):,}) or one per "
            f"decision ({corpus.n_decisions:,})."
        )
    return values
