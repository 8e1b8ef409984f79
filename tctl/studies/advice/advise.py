"""The few changes of behaviour that one log supports."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from tctl._util.types import Flags
from tctl.data.corpus import Corpus
from tctl.data.labels import action_text
from tctl.data.states.space import Space, checked_states
from tctl.data.states.spec import States
from tctl.errors import tell, whole_number
from tctl.policies.confounding import fixed_flags, is_randomised
from tctl.rewards.recoding.recoding import recoded
from tctl.studies.advice.changes import supported_changes
from tctl.studies.advice.exploration import where_to_explore
from tctl.studies.advice.overlap import Overlap
from tctl.studies.advice.results import Advice, Change
from tctl.studies.advice.search import Candidates
from tctl.studies.evaluation.reliability import FEWEST_GROUPS
from tctl.studies.evaluation.results import NOT_RANDOMISED
from tctl.studies.outcomes import Outcome, OutcomeLike
from tctl.studies.resampling.engine import checked_seed
from tctl.studies.resampling.folds import Folds
from tctl.studies.scored_log import ScoredLog

_MOST_FORCED = 0.05


def advise(
    corpus: Corpus,
    *,
    fixed_actions: Iterable[Any] = (),
    states: States | None = None,
    outcome: OutcomeLike | None = None,
    min_dialogues: int = 10,
    randomised: bool | None = None,
    clip_outliers: bool | None = None,
    seed: int = 0,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> Advice:
    """Find the states in which another action would raise the score, as far as one log can show that.

    Each change is chosen on four fifths of the groups and measured on the rest. It must also beat what
    shuffled scores achieve, so noise gives advice in only a few logs of 100. Gains do not add up: make the
    first change, then ask again.

    Only a randomised log shows cause and effect. Log the probability that the system really used, given all
    that it knew, and 1 for a forced action. An action that was not always possible is never proposed.
    Any other log is checked by its text: a change is dropped if the user's words, or the latest tool call,
    show that one of its actions is practically never taken in a quarter or more of the other's cases.

    Args:
        corpus: The log.
        fixed_actions: Those that the system is forced to take. They are neither replaced nor proposed.
        states: The rules that turn the log's columns into states.
        outcome: What counts: "score", "reward" for the sum of the per-turn rewards, or any other that
            `rank_features` takes. The default is "score", or "reward" if the log has only that.
        min_dialogues: Both actions of a change must occur in its state in this many dialogues.
        randomised: Whether the log chose its actions at random given the state. The default is yes if it has
            propensities. If not, no change may end dialogues sooner, and each must also hold within groups.
        clip_outliers: True clips a few scores that lie far from the rest. False vouches for a score such as
            −99, which is otherwise refused as a code for "no score".
        seed: Decides the folds, the shuffles and the resamples.
        warn: Whether each of the result's `notes` is also a `TctlWarning`.
        executor: A `concurrent.futures` executor to run the shuffles and resamples on, in place of threads.
        n_threads: The most threads to use. The default is one per core.

    Returns:
        The changes that gain on held-out dialogues, and by more than shuffled scores do. The best is first.
        Where there is none, `trials` says where exploring would teach the most.

    Example:
        >>> import tctl
        >>> hangs_up = tctl.simulate.best_policy() | {("empty", "empty", "empty"): "close"}
        >>> advice = tctl.advise(tctl.simulate.restaurant(1000, policy=hangs_up, epsilon=0.5))
        >>> advice[0].state, advice[0].current
        ({'food': 'empty', 'area': 'empty', 'price': 'empty'}, 'close')
    """
    learnt, states, *_ = recoded(corpus, states, clip_outliers, n_threads)
    corpus = corpus if learnt is corpus else replace(learnt, content=corpus.content)
    counted, seed = Outcome.of(corpus, outcome, clip_outliers=clip_outliers), checked_seed(seed)
    rules = replace(checked_states(states, corpus), final=())
    counted = counted.with_dead_ends_closed(rules)
    space, moves = Space.learn(rules, counted.corpus, counted.corpus.visits())
    log = ScoredLog(counted, moves, len(space.states), len(space.actions), Folds.of(counted.corpus, seed))
    is_random = is_randomised(randomised, log.propensities is not None)
    free, possible = _open_pairs(log, space, _fixed_codes(fixed_actions, space, rules, corpus), is_random)
    min_dialogues = whole_number("min_dialogues", min_dialogues, least=2)
    candidates = Candidates(log, free, possible, min_dialogues, is_random, seed)
    overlap = Overlap(log, candidates.visits.order, is_random)

    notes = [*counted.notes, *space.notes(rules, counted.corpus)]
    changes: list[Change] = []
    refused: list[int] = []
    if log.folds.n_groups < FEWEST_GROUPS:
        notes.append(
            f"A change needs {FEWEST_GROUPS} groups to be tested on, and the scored dialogues form "
            f"{log.folds.n_groups}. If they are independent, read the log with group=None (--group '')."
        )
    elif len(candidates.states):
        changes, refused = supported_changes(
            log, space, candidates, overlap, is_random, seed, executor, n_threads
        )
    not_swapped = [action_text(space.action_labels[code]) for code in log.graph.pair_action[refused]]
    tell(notes, warn)
    return Advice(
        changes=tuple(changes),
        trials=where_to_explore(log, space, candidates.visits, free, overlap, is_random),
        features=space.states.names,
        outcome=counted.name,
        logged_value=log.logged_value,
        n_dialogues=counted.ratings.n_rated,
        n_groups=log.folds.n_groups,
        n_states=len(space.states),
        n_compared=len(candidates.states),
        randomised=is_random,
        caveats=tuple(_caveats(changes, not_swapped, candidates, is_random)),
        notes=tuple(notes),
    )


def _fixed_codes(fixed_actions: Iterable[Any], space: Space, rules: States, corpus: Corpus) -> list[int]:
    """They are looked up in the whole corpus, since it may be that only unscored dialogues hold one."""
    whole, _ = Space.learn(rules, corpus, corpus.visits())
    codes = fixed_flags(whole, fixed_actions).nonzero()[0]
    return [space.find_action(whole.action_labels[code]) for code in codes]


def _open_pairs(log: ScoredLog, space: Space, fixed: list[int], randomised: bool) -> tuple[Flags, Flags]:
    """The pairs that advice may touch, and those that could be taken whenever one of those was."""
    graph = log.graph
    free, possible = ~np.isin(graph.pair_action, fixed), np.ones(graph.n_pairs, np.bool_)
    if log.propensities is not None:
        possible = log.propensities.freedom.possible(graph, ~free)
    if not randomised:
        # What forces an action also decides which others are possible, so they were not taken on equal terms.
        free &= graph.by_state(log.mdp.logged * ~free)[graph.pair_state] <= _MOST_FORCED
    # The pooled state is many situations, and no one change suits them all.
    return free & (graph.pair_state < len(space.states.rows)), possible


def _caveats(
    changes: list[Change], not_swapped: list[str], candidates: Candidates, randomised: bool
) -> Iterator[str]:
    if changes and not randomised:
        yield f"{NOT_RANDOMISED} If an action is forced, say so with fixed_actions= (--fixed)."
    if not_swapped:
        current, proposed = not_swapped
        yield (
            f"Changes such as {proposed} instead of {current} were dropped, because what had been said "
            "decided between the two: to compare like with like, add it to the state, as a column or with "
            "features= (--features)."
        )
    if candidates.some_end_sooner:
        yield (
            "No change that ends dialogues sooner was considered. The log did not choose its endings at "
            "random, so they may score well only because they came on easy tasks."
        )
    if candidates.some_impossible:
        yield (
            "Some actions were not proposed, because the propensities show that they were not always "
            "possible in their state. Add what rules them out to the state, or name the actions that are "
            "forced in their place with fixed_actions= (--fixed)."
        )
