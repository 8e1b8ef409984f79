"""From each state's best swap to the advised changes: the tests that they pass, and their figures."""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from tctl._core.runtime.interrupts import checkpoint
from tctl._util.codes import share, sum_by
from tctl._util.intervals import ABOVE
from tctl._util.types import Floats, Integers, Offsets
from tctl.data.labels import as_states
from tctl.data.states.space import Space
from tctl.studies.advice.overlap import Overlap
from tctl.studies.advice.resamples import Resamples
from tctl.studies.advice.results import Change
from tctl.studies.advice.search import Candidates, Chooser
from tctl.studies.advice.shuffles import Shuffles
from tctl.studies.resampling.engine import run_batches, run_items
from tctl.studies.scored_log import ScoredLog

# With these, scores that are noise give advice in at most 1 log of 40: the one-sided level of a 95% interval.
_SHUFFLES, _SHUFFLES_AS_GOOD = 199, 4
_RESAMPLES, _RESAMPLES_AT_ONCE = 100, 10
_EXAMPLES = 3
_SWAPS_SCREENED = 50


class _Finding(NamedTuple):
    #: The state's position among those searched.
    place: int
    #: Its held-out lead, and the ends of an interval that holds in every scenario.
    lead: float
    low: float
    high: float


def supported_changes(
    log: ScoredLog,
    space: Space,
    candidates: Candidates,
    overlap: Overlap,
    randomised: bool,
    seed: int,
    executor: Executor | None,
    n_threads: int | None,
    *,
    may_retry: bool = True,
) -> tuple[list[Change], list[int]]:
    """Largest gain first. Also the two pairs of the strongest finding that lacks overlap, if one does."""
    chooser = Chooser(candidates)
    workers: dict[str, Any] = {"executor": executor, "n_threads": n_threads}
    shuffles = Shuffles(log, candidates.visits, chooser, seed)
    deals = run_items(
        shuffles.largest_leads, -(-_SHUFFLES // shuffles.n_rotations), title="Shuffling", **workers
    )
    by_chance = np.sort(np.concatenate(deals)[:_SHUFFLES])
    bar = max(by_chance[-1 - _SHUFFLES_AS_GOOD], 0) + 1e-6

    strength, chosen = shuffles.as_logged()
    places = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > bar)]
    within_groups = None if randomised else _less_group_means(log)

    def tested(index: int) -> _Finding | None:
        sides = candidates.sides(chosen[:, places[index]])
        leads = [sides.lead(score) for score in log.scenarios]
        # A shuffle treats every dialogue as independent, so the bar is checked again with the true error.
        if not all(lead.is_clearly(ABOVE) and lead.value > bar * error for lead, error in leads):
            return None
        if within_groups is not None and not sides.lead(within_groups).estimate.is_clearly(ABOVE):
            return None
        ends = [end for lead, _ in leads for end in lead.ends]
        lead = leads[0] if len(leads) == 1 else sides.lead(log.score)
        return _Finding(places[index], lead.estimate.value, min(ends), max(ends))

    findings = list(
        filter(None, run_items(tested, len(places), title="Testing changes", n_threads=n_threads))
    )
    if not findings:
        return [], []

    resamples = Resamples(log, candidates.visits, chooser, seed)
    best = resamples.in_log()
    swaps = np.column_stack([candidates.current, candidates.proposed])
    # A finding's gain is that of the swaps which the folds chose, so they need overlap as well.
    refused = {
        found.place: pairs
        for found in reversed(findings)
        for pairs in swaps[[*chosen[:, found.place], best[found.place]]].tolist()
        if overlap.lacks(*pairs)
    }
    example: list[int] = next(reversed(refused.values()), [])
    if refused and may_retry:
        # A swap that could not be made may hide a smaller one in its state that could.
        screened = _most_promising(list(refused), log, candidates)
        fewer = candidates.without([swap for swap in screened if overlap.lacks(*swaps[swap].tolist())])
        if not len(fewer.states):
            return [], example
        again = supported_changes(log, space, fewer, overlap, randomised, seed, **workers, may_retry=False)
        return again[0], example
    findings = [found for found in findings if found.place not in refused]
    if not (findings := _causes_first(findings, best, log, candidates)):
        return [], example
    samples = run_batches(
        resamples.in_samples, _RESAMPLES, title="Resampling", batch_size=_RESAMPLES_AT_ONCE, **workers
    )
    stability = (np.concatenate(samples) == best).mean(axis=0)

    def described(index: int) -> Change:
        place = findings[index].place
        return _described(findings[index], int(best[place]), float(stability[place]), log, space, candidates)

    changes = run_items(described, len(findings), title="Describing changes", n_threads=n_threads)
    return sorted(changes, key=lambda change: -change.gain), example


def _most_promising(places: list[int], log: ScoredLog, candidates: Candidates) -> list[int]:
    """Some of the swaps in these states: those whose plain difference of means would gain the most."""
    swaps = np.concatenate([np.arange(*candidates.first[place : place + 2]) for place in places])
    count, current, proposed = log.mdp.pair_count, candidates.current[swaps], candidates.proposed[swaps]
    mean = share(candidates.visits.totals(log.score), count)
    gain = count[current] * (mean[proposed] - mean[current])
    return list(swaps[np.argsort(-gain, kind="stable")[:_SWAPS_SCREENED]])


def _less_group_means(log: ScoredLog) -> Floats | None:
    """A lead that is lost in these scores shows only that groups differ. None if most dialogues are alone."""
    group = log.folds.group
    sizes = np.bincount(group)
    return None if np.mean(sizes[group] > 1) < 0.5 else log.score - (sum_by(group, log.score) / sizes)[group]


def _causes_first(
    findings: list[_Finding], best: Offsets, log: ScoredLog, candidates: Candidates
) -> list[_Finding]:
    """Without those that only steer round a fault which an earlier, better-supported one mends.

    Each must still hold once the dialogues with those faults are credited with all that mending may gain.
    """
    kept, mended = [], log.score.copy()
    for found in findings:
        checkpoint()
        sides = candidates.sides(np.full(log.folds.n_folds, best[found.place]))
        if sides.lead(mended).estimate.is_clearly(ABOVE):
            kept.append(found)
            mended[sides.dialogues] += found.high * sides.weight[0] / log.weight[sides.dialogues]
    return kept


def _described(
    found: _Finding, swap: int, stability: float, log: ScoredLog, space: Space, candidates: Candidates
) -> Change:
    current, proposed = candidates.current[swap], candidates.proposed[swap]
    replaced = candidates.visits.replaced(current, proposed)
    touched = candidates.visits.share_holding(replaced)
    # A dialogue has one score, but earns a reward each time.
    times = touched if log.paid is None else candidates.visits.times_replaced(replaced, proposed)
    gain, low, high = (float(lead * log.unit * times) for lead in (found.lead, found.low, found.high))
    actions = [space.action_labels[action] for action in log.graph.pair_action[[proposed, *replaced]]]
    of_current, of_proposed = _examples(log, candidates, current, proposed)
    return Change(
        state=as_states(space.states.decode(candidates.states[[found.place]]), 1)[0],
        proposed=actions[0],
        current=actions[1],
        also_replaces=tuple(actions[2:]),
        current_count=int(log.pair_count[current]),
        proposed_count=int(log.pair_count[proposed]),
        share=touched,
        gain=gain,
        gain_interval=(low, high),
        stability=stability,
        current_examples=tuple(log.corpus.ids_of(of_current)),
        proposed_examples=tuple(log.corpus.ids_of(of_proposed)),
    )


def _examples(
    log: ScoredLog, candidates: Candidates, current: int, proposed: int
) -> tuple[Integers, Integers]:
    """Different dialogues for each pair. One that holds both shows neither well, and is a last resort."""

    def typical(dialogues: Integers, others: Integers) -> Integers:
        if not len(dialogues):
            return dialogues
        scores = log.score[dialogues]
        distance = np.abs(scores - np.median(scores))
        flaws = 2 * np.isin(dialogues, others, assume_unique=True) + log.truncated[dialogues]
        # Only the few that could come first are sorted.
        rough, last = distance + flaws * (distance.max() + 1), min(_EXAMPLES, len(dialogues)) - 1
        near = np.flatnonzero(rough <= np.partition(rough, last)[last])
        return dialogues[near[np.lexsort((dialogues[near], distance[near], flaws[near]))[:_EXAMPLES]]]

    with_current, with_proposed = (candidates.visits.holding([pair]) for pair in (current, proposed))
    of_current = typical(with_current, with_proposed)
    return of_current, typical(with_proposed[~np.isin(with_proposed, of_current, kind="sort")], with_current)
