"""The guard against quitting: an early ending that the log has no evidence for must pay less than going on.

Short dialogues often score well, because they were over quickly. A regression puts that down to the turns,
and prices an ending that it never saw as an average one, so it would pay an agent for ending any dialogue.
The guard moves the model's amounts by the x that minimises

    the variance of the change in real dialogues' predictions + pressure · Σ share · max(0, gain + margin)²

over the doubted endings of `early_endings`. Endings may only lose worth, and no cost may turn negative. So
the loss goes first to labels and actions that no dialogue ended with, where it changes no real prediction.
The pressure rises until nothing is gained, or real predictions would change too much.

A reward of (state, action, next state) cannot tell an early ending from a late one in the same state. Where
the state hides progress, quitting loses only if turns cost less, and then length no longer helps to rank.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tctl._util.blas import serial_blas
from tctl._util.codes import look_up, sum_by
from tctl._util.types import Floats, Integers, Offsets
from tctl.rewards.discrete.formula import keys_of
from tctl.rewards.regression.early_endings import EarlyEndings, Endings, closing_actions
from tctl.rewards.regression.effects import ENDING, Effect, key_for, transition_keys
from tctl.rewards.regression.least_squares import bounded_solve
from tctl.rewards.regression.training import Training

_PRESSURES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
# In standard deviations of the predictions: a gain too small to matter, one to warn of, and what a doubted
# ending should lose.
_LEAST_GAIN, _NOTABLE_GAIN, _MARGIN = 0.03, 0.25, 0.25
# An agent that picks the states to quit in always gains a little from noise, which is no reason to start.
_PICKED_GAIN = 0.1
# The variance of the change in real predictions, as a share of theirs: the most that is spent on an agent
# that picks the states to quit in, on one that just quits, and on that one by a strict model.
_SLIGHT_CHANGE, _MOST_CHANGE, _STRICT_CHANGE = 0.02, 0.1, 0.5
_MOST_COSTS, _MOST_PENALTIES, _MOST_ROWS = 30, 120, 2000
# In dialogues. It spreads a loss over the labels that could bear it alike.
_RIDGE = 0.3
_NEWTON_STEPS = 8

_STILL_PAYS = (
    "The state does not show how far a dialogue has got, so some early endings look like real ones, and pay. "
    "If an agent that trains on this reward can end a dialogue, add a state column such as the turn."
)


class _Lever(NamedTuple):
    """Some keys of one effect, which the guard can make pay less by one amount."""

    effect: int
    places: Integers
    #: The least that it may take from them. It is negative where a cost may fall.
    least: float = 0.0
    #: How many dialogues of another such sample would have these keys, if none of this one has.
    unseen: float = 0.0


def guarded(training: Training, effects: list[Effect], strict: bool, notes: list[str]) -> list[Effect]:
    """The effects, changed as little as keeps early endings without evidence from paying."""
    if np.ptp(training.lengths[training.ended]) == 0:  # Nothing that an agent does ends a dialogue.
        return effects
    early = EarlyEndings.of(training, effects)
    spread = float(early.sample.by_dialogue(early.earned).std())
    if not spread > 0:
        return effects
    early = replace(early, gains=early.gains / spread)
    if (
        early.most_gained(early.gains) <= _LEAST_GAIN
        and early.most_gained(early.gains.clip(0)) <= _PICKED_GAIN
    ):
        return effects

    effects = _with_room(training, effects)
    levers = [*_penalties(training, effects, early), *_costs(training, effects, spread)]
    early = _thinned(early)
    with serial_blas():
        change, lost = _design(training, effects, early, levers)
        moved = _press(early, change, lost, np.array([lever.least for lever in levers]), strict)
        if early.most_gained(early.gains - lost @ moved) > _NOTABLE_GAIN:
            notes.append(_STILL_PAYS)
    for lever, amount in zip(levers, (spread * moved).tolist(), strict=True):
        effect = effects[lever.effect]
        effect.amounts[lever.places] += -amount if effect.kind in ENDING else amount
    return [effect for effect in effects if effect.kind == "turn" or effect.amounts.any()]


def _press(early: EarlyEndings, change: Floats, lost: Floats, least: Floats, strict: bool) -> Floats:
    """How far each lever moves."""
    moved = np.zeros(len(least))
    for pressure in _PRESSURES if len(least) else ():
        gains = early.gains - lost @ moved
        if early.most_gained(gains.clip(0)) <= _LEAST_GAIN:
            break
        allowed = _STRICT_CHANGE if strict else _MOST_CHANGE
        if early.most_gained(gains) <= _LEAST_GAIN:  # Only an agent that picks its moments still gains.
            allowed = _SLIGHT_CHANGE
        if (spare := allowed - moved @ change @ moved) <= 0:
            break
        step = _minimise(change, lost, early.gains + _MARGIN, pressure * early.share, least, moved) - moved
        linear, square = moved @ change @ step, step @ change @ step
        # The lightest pressure is always borne, so that what no real dialogue did never goes unguarded.
        if moved.any() and 2 * linear + square > spare:
            step *= (math.sqrt(linear**2 + square * spare) - linear) / square * (1 + 1e-9)
        moved += step
    return moved


def _places(training: Training, effect: Effect, endings: Endings) -> Offsets:
    """Each ending's place among an effect's keys, or one past the last."""
    keys = keys_of(key_for(effect.kind, effect.feature, effect.second), endings.turns(training))
    return look_up(effect.keys, np.arange(len(effect.keys)), keys, len(effect.keys))


def _with_room(training: Training, effects: Sequence[Effect]) -> list[Effect]:
    """The same model, with a key for each action and label that a dialogue could end with.

    A closing action also gets one with each label that it could be taken at, as a cost.
    """
    space, closing = training.space, np.flatnonzero(closing_actions(training))
    wanted = {("last_action", 0): np.arange(len(space.actions))}
    for i, encoder in enumerate(space.finals.encoders):
        wanted["final", i] = np.arange(len(encoder.labels))
    for i, encoder in enumerate(space.states.encoders):
        wanted["last_state", i] = labels = np.arange(len(encoder.labels))
        if len(closing):
            pairs = (labels[:, None] + 1) * (len(space.actions) + 1) + closing + 1
            wanted["state_and_action", i] = pairs.ravel()
    by_name = {(effect.kind, effect.feature, effect.second): effect for effect in effects}
    for (kind, feature), new in wanted.items():
        effect = by_name.get((kind, feature, 0)) or training.effect(kind, feature)
        keys = np.union1d(effect.keys, new)
        by_name[kind, feature, 0] = replace(
            effect,
            keys=keys,
            counts=look_up(effect.keys, effect.counts, keys, 0),
            amounts=look_up(effect.keys, effect.amounts, keys, effect.usual),
        )
    return [replace(effect, amounts=effect.amounts.copy()) for effect in by_name.values()]


def _penalties(training: Training, effects: Sequence[Effect], early: EarlyEndings) -> list[_Lever]:
    """Those that would help most. An effect's keys that no dialogue ended with move together."""
    found, closing = [], closing_actions(training)
    for i, effect in enumerate(effects):
        usable = np.ones(len(effect.keys), np.bool_)
        if effect.kind == "state_and_action":
            usable = closing[effect.keys % (len(closing) + 1) - 1]
        elif effect.kind not in ("last_action", "last_state", "final"):
            continue
        n_keys = len(effect.keys)
        place = _places(training, effect, early.made_up)
        use = sum_by(place, early.share * (early.gains + _MARGIN).clip(0), n_keys + 1)[:-1] * usable
        never = (use > 0) & (effect.counts == 0)
        # As many new dialogues end with a new key as logged ones ended with a key of their own.
        novel = (
            np.count_nonzero(usable & (effect.counts == 1)) * len(early.sample.score) / len(training.scored)
        )
        found.append((use[never].sum() * 1e9, _Lever(i, np.flatnonzero(never), 0, novel)))
        merit = np.where(never, 0, use) / np.sqrt(effect.counts + 1)
        found += [(merit[j], _Lever(i, np.array([j]))) for j in np.argsort(-merit)[:_MOST_PENALTIES]]
    return [lever for merit, lever in sorted(found, key=lambda each: -each[0])[:_MOST_PENALTIES] if merit > 0]


def _costs(training: Training, effects: Sequence[Effect], unit: float) -> list[_Lever]:
    """The largest. There are none where turns add value, since a lower cost could then make a loop pay."""
    of_turns = {i: effect for i, effect in enumerate(effects) if effect.kind not in ENDING}
    if any(effect.kind == "loop" or effect.amounts.min() < -1e-12 for effect in of_turns.values()):
        return []
    found = []
    for i, effect in of_turns.items():
        spare = effect.amounts - (training.least_cost if effect.kind == "turn" else 0)
        paid = spare * effect.counts * (effect.kind != "state_and_action")
        found += [
            (paid[j], _Lever(i, np.array([j]), -spare[j] / unit)) for j in np.argsort(-paid)[:_MOST_COSTS]
        ]
    return [lever for paid, lever in sorted(found, key=lambda each: -each[0])[:_MOST_COSTS] if paid > 0]


def _design(
    training: Training, effects: Sequence[Effect], early: EarlyEndings, levers: Sequence[_Lever]
) -> tuple[Floats, Floats]:
    """Per unit of each lever, the covariance of what real dialogues lose, and what each early ending loses
    beside the dialogues that went on."""
    sample = early.sample
    logged = training.turns_at(sample.transitions)
    real, lost = np.zeros((len(levers), len(sample.score))), np.zeros((len(levers), len(early.group)))
    for i in {lever.effect for lever in levers}:
        effect = effects[i]
        keys, transitions = transition_keys(*logged, effect.kind, effect.feature, effect.second)
        n_keys, on_endings = len(effect.keys), transitions.stop is None
        place = np.full(len(sample.transitions), n_keys)
        place[transitions] = look_up(effect.keys, np.arange(n_keys), keys, n_keys)
        made_up = _places(training, effect, early.made_up) if on_endings else n_keys
        last = place[sample.steps[sample.offsets[1:] - 1]]
        for j, lever in enumerate(levers):
            if lever.effect == i:
                moves = np.zeros(n_keys + 1)
                moves[lever.places] = 1
                lost[j] = moves[made_up]
                if lever.least:
                    real[j] = sample.by_dialogue(moves[place])
                    lost[j] -= early.skipped(moves[place])
                else:
                    real[j] = moves[last]
                    lost[j] -= real[j].mean()
    real -= real.mean(axis=1, keepdims=True)
    imagined = np.diag([_RIDGE + lever.unseen for lever in levers])
    return (real @ real.T + imagined) / len(sample.score), lost.T


def _thinned(early: EarlyEndings) -> EarlyEndings:
    """Up to a limit, rows that stand for all. Those that matter most are all kept."""
    if len(early.share) <= _MOST_ROWS:
        return early
    size = early.share * ((early.gains + _MARGIN).clip(0) + _MARGIN)
    chance = np.minimum(size * _MOST_ROWS / size.sum(), 1)
    return replace(early, share=early.share / chance).take(np.diff(np.floor(chance.cumsum()), prepend=0) > 0)


def _minimise(
    system: Floats, lost: Floats, needed: Floats, weight: Floats, least: Floats, start: Floats
) -> Floats:
    """The x ≥ least that minimises xᵀ·system·x + Σ weight·max(0, needed − lost·x)², by Newton's method."""

    def loss(x: Floats) -> float:
        return float(x @ system @ x + weight @ (needed - lost @ x).clip(0) ** 2)

    x = start
    for _ in range(_NEWTON_STEPS):
        short = needed > lost @ x
        weighted = lost[short].T * weight[short]
        step = bounded_solve(system + weighted @ lost[short], weighted @ needed[short], least) - x
        before, x = loss(x), min((x + size * step for size in (1, 0.5, 0.2, 0.05)), key=loss)
        if loss(x) > 0.99 * before:
            break
    return x
