"""Which of a log's decisions were no choice, and the log without them.

A decision was forced if its action is declared fixed, if its propensity is 1, or if some columns or its
position show it: wherever they are the same, the log took one action, and too often for that to be chance.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from tctl._util.codes import rank_rows, sum_by
from tctl._util.intervals import discovery_bar
from tctl._util.types import Codes, Flags, Floats, Integers
from tctl.data.content import Content
from tctl.data.corpus import Corpus
from tctl.data.labels import Labels
from tctl.data.recode import link
from tctl.data.states.space import Space
from tctl.data.states.spec import States
from tctl.mdp.propensities import NO_CHOICE
from tctl.policies.confounding import fixed_flags

# The share of labels taken as forced that may be chance. Such a label held no comparison, so little is lost.
_BY_CHANCE = 0.01
_MOST_CELLS_FOR_PAIRS = 2_000_000
# Among more than these, some column would often seem to show a rule by chance, so they share one rate.
_FEW_COLUMNS = 10


@dataclass(frozen=True, eq=False)
class Forced:
    #: Per transition of the log.
    moves: Flags
    #: Those among them whose action is declared fixed.
    declared: Flags
    #: Per position in a dialogue. Empty if none is forced.
    turns: Flags
    #: The columns that show it.
    columns: tuple[str, ...]

    @classmethod
    def of(cls, corpus: Corpus, rules: States, fixed_actions: Iterable[Any]) -> Self:
        visits = corpus.visits()
        space, moves = Space.learn(replace(rules, features=(), min_count=1), corpus, visits)
        fixed = fixed_flags(space, fixed_actions)[moves.action]
        declared, used = fixed.copy(), np.flatnonzero((visits > 0) & ~fixed)
        rows, actions = corpus.transitions.state[used], moves.action[used]
        choice, examples = rank_rows([rows, actions], [len(corpus.states), len(space.actions)], len(used))
        count = sum_by(choice, visits[used])
        columns = corpus.states.columns, corpus.states.codes[rows[examples]]
        choices = _Choices.of(actions[examples], count)
        shown, names = choices.forced(*columns)
        # A closer look takes several passes over the log, and can only clear some of those.
        if shown.any():
            draws, surprise = (sum_by(choice, sums[used]) for sums in _evidence(corpus, moves.action))
            shown, names = replace(choices, draws=draws, surprise=surprise / count).forced(*columns)
        fixed[used] = shown[choice]
        turns = (
            np.empty(0, np.bool_) if corpus.propensity is not None else _forced_turns(corpus, moves.action)
        )
        if len(turns) and "turn" not in names and not fixed[corpus.steps][turns[corpus.positions]].all():
            names += ("turn",)
        return cls(fixed, declared, turns, names)

    def decisions(self, corpus: Corpus) -> Flags:
        """A flag per decision of some of the log's dialogues."""
        forced = self.declared_decisions(corpus)
        if self.moves.any():
            forced |= self.moves[corpus.steps]
        if len(self.turns):
            forced |= self.turns[corpus.positions]
        return forced

    def declared_decisions(self, corpus: Corpus) -> Flags:
        """Those that a fixed action or a propensity of 1 shows."""
        forced = (
            self.declared[corpus.steps] if self.declared.any() else np.zeros(corpus.n_decisions, np.bool_)
        )
        return forced if corpus.propensity is None else forced | (corpus.propensity >= NO_CHOICE)


def _forced_turns(corpus: Corpus, action_of_move: Codes) -> Flags:
    """The positions that always hold one action, as a greeting's does. Propensities would say so."""
    position, action = corpus.positions, action_of_move[corpus.steps]
    forced = np.zeros(corpus.lengths.max(), np.bool_)
    entry, examples = rank_rows([position, action], [len(forced), int(action.max()) + 1], len(action))
    choices, turn = _Choices.of(action[examples], np.bincount(entry).astype(np.float64)), position[examples]
    forced[turn] = choices.beyond_chance(turn, choices.share(turn), choices.share(0 * turn), 1)
    return forced if forced.any() else forced[:0]


def _evidence(corpus: Corpus, action_of_move: Codes) -> tuple[Floats, Floats]:
    """Per transition, its separate draws of an action, and the sum of −log(propensity) over its visits.

    A dialogue that keeps to one action may have drawn it once, as in an A/B test.
    """
    action, first, n_moves = action_of_move[corpus.steps], corpus.offsets[:-1], len(action_of_move)
    steady = np.minimum.reduceat(action, first) == np.maximum.reduceat(action, first)
    draws = sum_by(corpus.steps, np.repeat(np.where(steady, 1 / corpus.lengths, 1), corpus.lengths), n_moves)
    if corpus.propensity is None:
        return draws, np.full(n_moves, np.inf)
    return draws, -sum_by(corpus.steps, np.log(corpus.propensity), n_moves)


@dataclass(frozen=True, eq=False)
class _Choices:
    """An entry for each row of labels and each action taken in it."""

    action: Codes
    count: Floats
    draws: Floats
    #: The mean of −log(propensity), or infinity if the log has none.
    surprise: Floats

    @classmethod
    def of(cls, action: Codes, count: Floats) -> Self:
        """As if each decision were a separate draw, without a propensity."""
        return cls(action, count, count, np.full(len(count), np.inf))

    def forced(self, columns: tuple[Labels, ...], codes: Integers) -> tuple[Flags, tuple[str, ...]]:
        """The entries that one column, two or all together show to be forced, and the columns that do."""
        forced, names = np.zeros(len(self.action), np.bool_), []
        if not len(forced):
            return forced, ()
        overall = self.share(np.zeros(len(forced), np.int32))
        within = [self.share(column) for column in codes.T]
        n_tries = 1 if len(columns) <= _FEW_COLUMNS else len(columns)
        for labels, column, share in zip(columns, codes.T, within, strict=True):
            found = self.beyond_chance(_in_runs(labels, column, self.action, share), share, overall, n_tries)
            names += [labels.name] * bool(np.any(found & ~forced))
            forced |= found
        several = list(_combinations(len(columns), len(forced)))
        for places in several:
            sizes = [len(columns[i]) for i in places]
            cell, _ = rank_rows([codes[:, i] for i in places], sizes, len(forced))
            usual: Floats = np.stack([within[i] for i in places]).max(axis=0)
            found = self.beyond_chance(cell, self.share(cell), usual, len(several))
            names += [columns[i].name for i in places] * bool(np.any(found & ~forced))
            forced |= found
        return forced, tuple(dict.fromkeys(names))

    def share(self, cell: Integers) -> Floats:
        """The share that each entry's action has in its cell."""
        sizes = int(cell.max()) + 1, int(self.action.max()) + 1
        pair, _ = rank_rows([cell, self.action], sizes, len(cell))
        return np.asarray(sum_by(pair, self.count)[pair] / sum_by(cell, self.count)[cell])

    def beyond_chance(self, cell: Integers, share: Floats, usual: Floats, n_tries: int) -> Flags:
        """The entries of cells with one action that its `usual` share, or its propensity, cannot explain.

        Benjamini and Hochberg's rule lets many small cells vouch for one another.
        """
        alone: Flags = share == 1
        if not alone.any():
            return alone
        surprise = sum_by(cell, alone * self.draws * np.minimum(self.surprise, -np.log(usual)))
        chances = np.exp(-surprise)
        n_tests = len(chances) * (int(self.action.max()) + 1) * n_tries
        return np.asarray(chances[cell] <= discovery_bar(chances, _BY_CHANCE, n_tests))


def _combinations(n_columns: int, n_entries: int) -> Iterator[tuple[int, ...]]:
    if n_columns * (n_columns - 1) // 2 * n_entries <= _MOST_CELLS_FOR_PAIRS and n_columns > 2:
        yield from combinations(range(n_columns), 2)
    if n_columns > 1:
        yield tuple(range(n_columns))


def _in_runs(labels: Labels, column: Integers, action: Codes, share: Floats) -> Integers:
    """A column's codes, with neighbouring numbers joined where they all took the same one action.

    A rule such as "confirm below 0.3" shows in no single value of a continuous column.
    """
    if not np.any(share == 1) or labels.words:
        return column
    numbers, only = labels.numbers, np.full(len(labels), -1)
    only[column] = np.where(share == 1, action, -1)
    present = np.bincount(column).nonzero()[0]
    order = present[np.argsort(numbers[present], kind="stable")]
    joins = (only[order[1:]] == only[order[:-1]]) & (only[order[1:]] >= 0) & ~np.isnan(numbers[order[1:]])
    run = np.zeros(len(labels), np.int64)
    run[order[1:]] = np.cumsum(~joins)
    return run[column]


def with_waypoints(corpus: Corpus, free: Flags, rules: States) -> tuple[Corpus, Flags]:
    """The log, and the decisions to keep: the `free` ones, and those that cut-off dialogues bootstrap from.

    A dialogue may be cut off in a state whose decisions are all forced. That state is kept so that it has a
    value, and its decisions are given one action, so that no two policies can differ there.
    """
    if not corpus.n_truncated or free.all():
        return corpus, free
    space, moves = Space.learn(replace(rules, min_count=1), corpus, corpus.visits())
    last_states = moves.after[corpus.steps[corpus.offsets[1:] - 1][corpus.truncated]]
    waypoint = np.isin(np.arange(len(space.states)), last_states)
    waypoint[moves.state[corpus.steps[free]]] = False
    old, inside = corpus.transitions, waypoint[moves.state] & (moves.state >= 0)
    action = np.where(inside, old.action[corpus.steps[free.argmin()]], old.action)
    transitions, code = link(old.state, action, old.next_state, np.arange(len(old)) >= old.n_inner)
    kept = inside[corpus.steps]
    propensity = None if corpus.propensity is None else np.where(kept, 1.0, corpus.propensity)
    return replace(
        corpus, transitions=transitions, steps=code[corpus.steps], propensity=propensity
    ), free | kept


def free_part(corpus: Corpus, free: Flags) -> tuple[Corpus, Flags]:
    """The log as if each forced decision were part of what the free one before it led to, rewards and all.

    Also returns which dialogues have a free decision, and so are in it. At least one must.
    """
    if free.all():
        return corpus, np.ones(len(corpus), np.bool_)
    lengths = np.add.reduceat(free, corpus.offsets[:-1], dtype=np.int64)
    kept = lengths > 0
    whole, free = corpus.take(kept), free[np.repeat(kept, corpus.lengths)]
    offsets, at = np.append(0, lengths[kept].cumsum()), np.flatnonzero(free)
    logged, last = whole.transitions, offsets[1:] - 1
    state, action = logged.state[whole.steps[at]], logged.action[whole.steps[at]]
    following, ends = np.roll(state, -1), np.zeros(len(at), np.bool_)
    ends[last] = ~whole.truncated
    following[last] = np.where(ends[last], state[last], logged.next_state[whole.steps[whole.offsets[1:] - 1]])
    transitions, steps = link(state, action, following, ends)
    return replace(
        whole,
        transitions=transitions,
        steps=steps,
        offsets=offsets,
        turn=None,
        content=Content(),
        reward=None if whole.reward is None else carried(whole.reward, free, whole.offsets),
        propensity=None if whole.propensity is None else whole.propensity[at],
    ), kept


def carried(reward: Floats, free: Flags, offsets: Integers) -> Floats:
    """Per free decision, its reward and those of the forced ones that follow it in its dialogue."""
    starts = free.copy()
    starts[offsets[:-1]] = True
    return np.asarray(np.add.reduceat(reward, np.flatnonzero(starts))[free[starts]])
