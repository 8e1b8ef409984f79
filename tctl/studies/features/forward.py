"""Forward selection, and the same selection again on parts of the log, to value it and see how steady it is.

A few candidates all get the held-out test. Of many, only those do that the screen finds to change an action's
effect. The screen has then paid for their number, and the test need only allow for those that reach it.

A feature may gain nothing alone. Where the best action is the one that two of three features favour, the
second changes no decision until the third is known. So if none helps, the screen's best are tried together.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from tctl._util.types import Codes
from tctl.studies.features.crossfit import HeldOutFold
from tctl.studies.features.decisions import Decisions
from tctl.studies.features.gain import LEVEL, Gain, GainStudy
from tctl.studies.features.levels import Bins, narrowed
from tctl.studies.features.results import FeatureRanking
from tctl.studies.features.study import Attempt, Columns, FeatureStudy, Round, Workers
from tctl.studies.resampling import engine
from tctl.studies.resampling.folds import Folds

#: Up to this many candidates are each tested in every round.
FEW = 8
# The screen's best are each tried alone, and the first few of them together too.
_LOOK_AHEAD, _MOST_AT_ONCE = 4, 3


class Chosen(NamedTuple):
    columns: Columns
    bins: Bins
    #: Empty unless they were asked for.
    rounds: tuple[FeatureRanking, ...]


def choose(study: FeatureStudy, most: int, workers: Workers | None = None) -> Chosen:
    """Add candidates while some help. With `workers`, each round is described by a ranking too."""
    selected: Columns = ()
    rounds = []
    while len(selected) < min(most, len(study.levels.names)):
        current = Round(study, selected, described=workers is not None)
        if not (current.testable or current.described):
            break
        attempts, p_values = _try(current, most - len(selected), workers or Workers())
        if workers is not None:
            rounds.append(current.ranking(attempts, p_values, *current.references(attempts, workers)))
        helping = [added for added in attempts if p_values[added] < LEVEL]
        if not helping:
            break
        selected += max(helping, key=lambda added: attempts[added].gain.value)
    return Chosen(selected, study.bins(selected), tuple(rounds))


def _try(current: Round, room: int, workers: Workers) -> tuple[dict[Columns, Attempt], dict[Columns, float]]:
    """One round's attempts and their p-values. It ends as soon as some help."""
    study = current.study
    left = [name for name in study.levels.names if name not in current.selected]
    attempts = current.attempts([(name,) for name in left if len(study.levels.names) <= FEW], workers)
    p_values = current.p_values(attempts)
    if any(p_value < LEVEL for p_value in p_values.values()) or len(attempts) == len(left) == 1:
        return attempts, p_values

    allowed = [name for name in left if name not in study.giveaways.names]
    path: list[str] = []
    for split in islice(study.screen.path(current.selected, allowed) if study.screen else (), _LOOK_AHEAD):
        # The nearest miss is shown, so that a reader sees what was turned down.
        if split.p_value >= LEVEL and (attempts or not current.described):
            break
        sizes = range(min(room, _MOST_AT_ONCE) if len(path) < _MOST_AT_ONCE else 1)
        sets = [(*others, split.name) for size in sizes for others in combinations(path, size)]
        n_tried = len({*attempts, *sets})
        for added in (added for added in sets if added not in attempts):
            attempts[added] = current.attempt(added)
            gain = attempts[added].gain
            p_values[added] = max(gain.p_value([gain] * n_tried), split.p_value)
            if p_values[added] < LEVEL or split.p_value >= LEVEL:
                return attempts, p_values
        path.append(split.name)
    if not attempts and current.described:
        attempts = current.attempts([(left[0],)], workers)
        p_values = dict.fromkeys(attempts, np.nan)
    return attempts, p_values


class Resampled(NamedTuple):
    #: By candidate, the share of the resamples that chose it.
    frequency: dict[str, float]
    n_resamples: int
    #: Over the baseline, of each fold's own selection on the dialogues that it left out.
    gain: Gain


def resample(study: FeatureStudy, chosen: Chosen, most: int, n_resamples: int, workers: Workers) -> Resampled:
    """Select again without each fold. Resamples beyond the folds come from dealing the groups again."""
    outcome = study.problem.outcome.with_dead_ends_closed(study.rules(chosen.columns, chosen.bins))
    decisions = study.decisions
    if outcome.dead_ends is not None:
        decisions = study.decisions_of(outcome, study.problem.states)
    if decisions is None or not decisions.testable:
        return Resampled({}, 0, Gain(0.0))
    n_folds = decisions.folds.n_folds
    dealings = [decisions.fold_in_log]
    for again in range(1, -(-n_resamples // n_folds)):
        dealings.append(Folds.of(study.problem.corpus, study.seed + again).fold)
    work = partial(_choose_without, replace(study), most, dealings, n_folds)
    found = engine.run_items(work, n_resamples, title="Selecting again", **workers._asdict())
    counts = Counter(name for each in found for name in each.columns)
    frequency = {name: count / n_resamples for name, count in counts.most_common()}
    gain = _gain(study, decisions, chosen, found[:n_folds]) if chosen.columns else Gain(0.0, (0.0, 0.0))
    return Resampled(frequency, n_resamples, gain)


def _choose_without(
    study: FeatureStudy, most: int, dealings: list[Codes], n_folds: int, index: int
) -> Chosen:
    dealing, held_out = divmod(index, n_folds)
    return choose(study.take(dealings[dealing] != held_out), most)


def _gain(study: FeatureStudy, decisions: Decisions, chosen: Chosen, by_fold: list[Chosen]) -> Gain:
    every = [chosen, *by_fold]
    names = [*study.problem.state, *(name for each in every for name in each.columns)]
    corpus = narrowed(decisions.corpus, names, [each.bins for each in every])
    whole, *finer = (study.rules(each.columns, each.bins) for each in every)
    gains, rules = GainStudy(decisions, corpus, whole), [(study.rules((), {}), own) for own in finer]
    for fold in HeldOutFold.each(corpus, rules, study.problem.gamma, decisions.folds, None):
        gains.add(fold)
    return gains.gain(study.randomised)
