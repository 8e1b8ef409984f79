"""The ways in which logged dialogues could have ended early, and which of them lack evidence.

At each turn that went on, the agent could have stopped after it, or taken one of the usual last actions in
its place. Such an ending is *doubted* if dialogues often had the chance to end like that so early and seldom
did, or scored less than predicted when they did. "Like that" is judged by the action, by each label of the
last and the final state, and by each label with the action.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tctl._util.codes import rank_rows, share, sum_by
from tctl._util.types import Flags, Floats, Integers
from tctl.rewards.discrete.formula import Turns, total
from tctl.rewards.regression.effects import Effect, costs, earnings, worths
from tctl.rewards.regression.sample import Sample
from tctl.rewards.regression.training import Training

_MOST_DIALOGUES, _FEWEST_DIALOGUES, _MOST_LABELS = 3000, 200, 150_000
_LAST_ACTIONS = 8
# An action that ends the dialogue this often is a way to end it, such as handing over.
_CLOSING_SHARE = 0.7
# An action brings a label about if the label follows it this often.
_MARKING_SHARE = 0.8
# How often an early ending is taken to draw what real ones nearly all have, such as the user's goodbye.
_FAREWELL_CHANCE = 0.05
# So many precedents are always enough. So is this share of those expected, less one for luck.
_ENOUGH, _EXPECTED_SHARE = 10, 1 / 3
# Standard errors by which precedents must fall short of their predictions.
_DISAPPOINTING = 3


class Endings(NamedTuple):
    """Last turns, as a row each. The labels have a column per feature."""

    action: Integers
    labels: Integers
    finals: Integers

    def take(self, rows: Integers | Flags) -> Endings:
        return Endings(*(part[rows] for part in self))

    def turns(self, training: Training) -> Turns:
        """Without the final states, which only PARADISE reads and which are slow to find."""
        unknown = np.full(len(self.action), -1)
        labels, finals = list(self.labels.T), list(self.finals.T)
        return Turns(unknown, self.action, unknown, labels, finals, training.endings.n_actions)


@dataclass(frozen=True)
class EarlyEndings:
    """The doubted ones, in a sample of the log. Those that are alike and about as early share a row."""

    sample: Sample
    #: What the model pays for each of the sample's transitions.
    earned: Floats
    #: The sample's turns that went on, and for each grouping of those, every turn's group.
    turns: Integers
    groupings: Sequence[Integers]
    made_up: Endings
    #: Per row: its group, with the groupings numbered on from one another, and its plan. A plan is one way
    #: of ending, at about one turn.
    group: Integers
    plan: Integers
    #: Per row, the share of all dialogues that its plan ends so.
    share: Floats
    #: Per row, what it earns beyond the dialogues that went on from there.
    gains: Floats

    @classmethod
    def of(cls, training: Training, effects: Sequence[Effect]) -> Self:
        n_turns = _MOST_LABELS / max(len(training.space.features), 5)
        size = np.clip(int(n_turns / training.mean_scored_length), _FEWEST_DIALOGUES, _MOST_DIALOGUES)
        sample = Sample.of(training, int(size))
        logged, lengths = _as_endings(training, sample.transitions), np.diff(sample.offsets)
        real = logged.take(sample.steps[sample.offsets[1:] - 1])
        place = np.arange(len(sample.steps)) - np.repeat(sample.offsets[:-1], lengths)
        turns = np.flatnonzero(place < np.repeat(lengths - 1, lengths))
        step, band = sample.steps[turns].astype(np.intp), length_band(place[turns] + 1)
        n_bands = int(length_band(lengths.max())) + 1

        n_labels = [len(encoder.labels) + 1 for encoder in training.space.states.encoders]
        state, _ = rank_rows(list(logged.labels.T + 1), n_labels, len(logged.action))
        by_turn, of_turn = rank_rows([step, band], [len(state), n_bands], len(turns))
        by_state, of_state = rank_rows([state[step], band], [len(state), n_bands], len(turns))
        finals = _Finals(training, sample, logged, real)
        last_actions = np.argsort(-(ended := np.bincount(real.action)), kind="stable")[:_LAST_ACTIONS]
        last_actions = last_actions[ended[last_actions] > 0]
        ways = [finals.stopped(logged.take(step[of_turn]))]
        ways += [finals.closed(logged.labels[step[of_state]], action) for action in last_actions]
        made_up = Endings(*map(np.concatenate, zip(*ways, strict=True)))

        group = np.append(
            np.arange(len(of_turn)), np.tile(len(of_turn) + np.arange(len(of_state)), len(last_actions))
        )
        count = np.append(np.bincount(by_turn), np.bincount(by_state))[group]
        when = band[np.append(of_turn, of_state)][group]
        way = np.repeat(np.arange(len(ways)), [len(each.action) for each in ways])
        earned = earnings(effects, *training.turns_at(sample.transitions))
        residuals = sample.residuals(earned)
        # Endings by a closing action are due to its own way. The others are shared with stopping.
        closes = closing_actions(training)
        of_way = np.append(
            ended[~closes[: len(ended)]].sum(), ended[last_actions] * (1 + closes[last_actions])
        )
        expected = count * of_way[way] / (2 * len(sample.steps))
        width = np.bincount(length_band(np.arange(1, lengths.max() + 1)))
        plan, shares = way * n_bands + when, count / width[when] / len(lengths)
        if finals.farewells:
            made_up = Endings(*map(np.concatenate, zip(made_up, finals.with_farewells(made_up), strict=True)))
            group, when, expected = np.tile(group, 2), np.tile(when, 2), np.tile(expected / 2, 2)
            shares = np.append(shares, _FAREWELL_CHANCE * shares)
            plan = np.append(plan, plan + len(ways) * n_bands)
        doubted = _unprecedented(real, length_band(lengths), residuals, made_up, when, expected) & (
            expected > 0
        )
        early = cls(sample, earned, turns, (by_turn, by_state), made_up, group, plan, shares, 0 * shares)
        early = early.take(doubted)
        return replace(early, gains=_paid(training, effects, early.made_up) - early.skipped(earned))

    def take(self, rows: Flags) -> Self:
        kept = {name: getattr(self, name)[rows] for name in ("group", "plan", "share", "gains")}
        return replace(self, made_up=self.made_up.take(rows), **kept)

    def skipped(self, per_transition: Floats) -> Floats:
        """Per row, the mean sum of a number over the real turns that it replaces, to the dialogue's end."""
        sample = self.sample
        before = np.append(0, per_transition[sample.steps].cumsum())
        rest = (np.repeat(before[sample.offsets[1:]], np.diff(sample.offsets)) - before[:-1])[self.turns]
        means = [sum_by(group, rest) / np.bincount(group) for group in self.groupings]
        return np.asarray(np.concatenate(means)[self.group])

    def most_gained(self, gains: Floats) -> float:
        """Per dialogue, by the best plan."""
        return float(sum_by(self.plan, self.share * gains).max(initial=0))


def closing_actions(training: Training) -> Flags:
    """Per action, whether it mostly ends the dialogue."""
    cut, n_actions = len(training.continuing.action), len(training.space.actions)
    ended = sum_by(training.endings.action.clip(0), training.visits[cut:], n_actions)
    went_on = sum_by(training.continuing.action.clip(0), training.visits[:cut], n_actions)
    return share(ended, ended + went_on) >= _CLOSING_SHARE


def length_band(n_turns: Integers | int) -> Integers:
    """Lengths that are about the same: 1, 2, 3, 4, 5 or 6, 7 or 8, 9 to 12, and so on."""
    return np.asarray(np.round(3 * np.log(n_turns)), np.intp)


def _as_endings(training: Training, transitions: Integers) -> Endings:
    """Some transitions, in order. A feature that only final states have is unknown after the others."""
    continuing, endings = training.turns_at(transitions)
    after = dict(zip(training.space.states.names, continuing.next_labels, strict=True))
    unknown = np.full(len(continuing.action), -1)

    def table(of_continuing: Sequence[Integers], of_endings: Sequence[Integers]) -> Integers:
        columns = list(map(np.append, of_continuing, of_endings, strict=True))
        return np.array(columns, np.int64).reshape(len(columns), len(transitions)).T

    return Endings(
        np.append(continuing.action, endings.action).astype(np.int64),
        table(continuing.labels, endings.labels),
        table([after.get(name, unknown) for name in training.space.finals.names], endings.next_labels),
    )


def _paid(training: Training, effects: Sequence[Effect], endings: Endings) -> Floats:
    turns = endings.turns(training)
    if any(effect.kind == "final_state" for effect in effects):
        turns.next_state = _final_states(training, endings.finals)
    return total([*costs(effects, True), *worths(effects)], turns)


def _final_states(training: Training, finals: Integers) -> Integers:
    known = training.space.finals
    rows = np.vstack([known.rows, finals]) + 1
    ranks, examples = rank_rows(list(rows.T), [len(e.labels) + 1 for e in known.encoders], len(rows))
    code = np.full(len(examples), -1)
    code[ranks[: len(known.rows)]] = np.arange(len(known.rows))
    return np.asarray(code[ranks[len(known.rows) :]])


class _Finals:
    """The final state of an ending that is made up. An agent chooses its action, and not what comes of it."""

    def __init__(self, training: Training, sample: Sample, logged: Endings, real: Endings) -> None:
        states, self._logged, self._visits = training.space.states, logged, np.bincount(sample.steps)
        self._source = [
            states.names.index(n) if n in states.names else -1 for n in training.space.finals.names
        ]
        #: For each feature that only tells the outcome, as won or lost, its worst label.
        self._outcomes: dict[int, int] = {}
        #: The same, for one that nearly always does, as a user's goodbye. An agent may get it or not.
        self.farewells: dict[int, int] = {}
        for i, source in enumerate(self._source):
            ended = np.bincount(labels := real.finals[:, i])
            went_on = 0 if source < 0 else self._visits[np.isin(logged.labels[:, source], labels)].sum()
            is_final = ended > 0
            if source >= 0:
                is_final = (
                    ended > sum_by(logged.labels[:, source].clip(0), self._visits, len(ended))[: len(ended)]
                )
            if ended[is_final].sum() >= _MARKING_SHARE * len(labels):
                means = share(sum_by(labels, sample.score), ended.astype(float))
                worst = int(np.where(is_final, means, np.inf).argmin())
                (self.farewells if went_on else self._outcomes)[i] = worst

    def with_farewells(self, endings: Endings) -> Endings:
        finals = endings.finals.copy()
        finals[:, list(self.farewells)] = list(self.farewells.values())
        return endings._replace(finals=finals)

    def stopped(self, endings: Endings) -> Endings:
        for i, worst in self._outcomes.items():
            endings.finals[:, i] = worst
        return endings

    def closed(self, labels: Integers, action: int) -> Endings:
        """The state stays, but for any label that the action brings about."""
        taken = self._logged.action == action
        finals, visits = np.empty((len(labels), len(self._source)), np.int64), self._visits[taken]
        for i, source in enumerate(self._source):
            after = self._logged.finals[taken, i]
            usual = sum_by(after + 1, visits).argmax() - 1
            is_mark = visits[after == usual].sum() >= _MARKING_SHARE * visits.sum()
            if i in self._outcomes:
                finals[:, i] = usual if is_mark and (after == usual).all() else self._outcomes[i]
            elif is_mark and (self._logged.labels[taken, source] != usual)[after == usual].any():
                finals[:, i] = usual
            else:
                finals[:, i] = labels[:, source]
        return Endings(np.full(len(labels), action), labels, finals)


def _unprecedented(
    real: Endings, length: Integers, residuals: Floats, made_up: Endings, when: Integers, expected: Floats
) -> Flags:
    """Which of the endings that were made up are doubted.

    `length` and `when` are bands. `expected` is how many real ones each would have, if dialogues ended alike
    in every state and at every turn.
    """
    action, *features = np.vstack([np.column_stack(real), np.column_stack(made_up)]).T + 1
    n, band, n_bands = len(length), np.append(length, when), int(length.max()) + 1
    doubted = np.zeros(len(when), np.bool_)
    for columns in ([action], *([label] for label in features), *([label, action] for label in features)):
        key, distinct = rank_rows(columns, [int(column.max()) + 1 for column in columns], len(action))
        cell = key * np.int64(n_bands) + band
        ended, shortfall, due = (
            sum_by(cells, weights, len(distinct) * n_bands).reshape(-1, n_bands).cumsum(axis=1)
            for cells, weights in ((cell[:n], np.ones(n)), (cell[:n], -residuals), (cell[n:], expected))
        )
        is_rare = ended < np.minimum(_EXPECTED_SHARE * due - 1, _ENOUGH)
        disappoints = shortfall > _DISAPPOINTING * residuals.std() * np.sqrt(ended) + 1e-9
        doubted |= (is_rare | disappoints).ravel()[cell[n:]]
    return doubted
