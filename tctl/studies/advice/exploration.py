"""Where trying another action at random would teach the most."""

import numpy as np

from tctl._util.codes import share
from tctl._util.types import Flags, Floats, Integers
from tctl.data.labels import as_states
from tctl.data.states.space import Space
from tctl.policies.confounding import SOONER
from tctl.studies.advice.overlap import Overlap
from tctl.studies.advice.results import Trial
from tctl.studies.advice.sides import PairVisits
from tctl.studies.scored_log import ScoredLog

_STATES_SHOWN, _RIVALS_SCREENED = 5, 25
# A system that chooses for a reason could probably not take a much rarer action than its usual one at will.
_PLAUSIBLE = 0.2
# Before any evidence, two actions are taken to differ by about this many standard deviations of the score.
_PRIOR_DIFFERENCE = 0.3


def where_to_explore(
    log: ScoredLog, space: Space, visits: PairVisits, free: Flags, overlap: Overlap, randomised: bool
) -> tuple[Trial, ...]:
    """The states in which it is worth the most, in expectation, to know which of two actions is better."""
    mdp, graph, size = log.mdp, log.graph, visits.n_dialogues
    state, first = graph.pair_state, graph.first_pair[:-1]
    usual = np.lexsort((-mdp.pair_count * free, state))[first]
    rival = usual[state]
    # An action seen once or twice may be a slip, or impossible most of the time.
    open_to_try = free & (np.arange(graph.n_pairs) != rival) & (size >= 3)
    if not randomised:
        open_to_try &= mdp.pair_count >= _PLAUSIBLE * mdp.pair_count[rival]
        open_to_try &= mdp.ends <= mdp.ends[rival] + SOONER
    mean = share(visits.totals(log.score), mdp.pair_count)
    # Unless chance chose the actions, no number of dialogues removes the doubt: a bias may remain.
    noise = 1 / size + 1 / size[rival] + (0 if randomised else _PRIOR_DIFFERENCE**2)
    worth = np.where(open_to_try, _worth_of_knowing(mean - mean[rival], noise), 0)
    if overlap.applies:
        worth *= _first_with_overlap(worth * size[rival], rival, overlap)
    other = np.lexsort((-worth, state))[first]
    # Where nothing else was ever tried, there is only the prior.
    untried = graph.by_state(free.astype(np.float64)) == 1
    has_other = worth[other] > 0
    worth = np.where(has_other, worth[other], untried * _PRIOR_DIFFERENCE / np.sqrt(2 * np.pi))
    worth *= size[usual]
    # A rival that the system already has is the easier trial, so those come first.
    states = np.lexsort((-worth, ~has_other))[:_STATES_SHOWN]
    states = states[worth[states] > 0]
    labelled, actions = as_states(space.states.decode(states), len(states)), space.action_labels
    return tuple(
        Trial(
            state=labels,
            current=actions[graph.pair_action[usual[code]]],
            current_count=int(log.pair_count[usual[code]]),
            other=actions[graph.pair_action[other[code]]] if has_other[code] else None,
            other_count=int(log.pair_count[other[code]] * has_other[code]),
        )
        for code, labels in zip(states, labelled, strict=True)
    )


def _first_with_overlap(worth: Floats, usual: Integers, overlap: Overlap) -> Flags:
    """For the few states to show, the worthiest pair that could be taken in place of the usual one."""
    found = np.zeros(len(worth), np.bool_)
    for pair in np.argsort(-worth, kind="stable")[:_RIVALS_SCREENED].tolist():
        if worth[pair] > 0 and found.sum() < _STATES_SHOWN and usual[pair] not in usual[found]:
            found[pair] = not overlap.lacks(int(usual[pair]), pair)
    return found


def _worth_of_knowing(measured: Floats, noise: Floats) -> Floats:
    """The expected gain from learning a lead's true sign, given a normal prior and the measure's variance."""
    from scipy.special import ndtr

    learnt = _PRIOR_DIFFERENCE**2 / (_PRIOR_DIFFERENCE**2 + noise)
    doubt = np.sqrt(learnt * noise)
    distance = np.abs(learnt * measured) / doubt
    return np.asarray(doubt * (np.exp(-(distance**2) / 2) / np.sqrt(2 * np.pi) - distance * ndtr(-distance)))
