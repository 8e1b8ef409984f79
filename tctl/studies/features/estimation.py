"""From a user's arguments to the MDP of a corpus. The studies of state features share these checks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tctl.data.corpus import Corpus, require_corpus
from tctl.data.labels import column_names
from tctl.data.states.space import checked_states
from tctl.data.states.spec import States
from tctl.errors import InputError, finite_number, tell, whole_number
from tctl.studies.features.estimated_mdp import Mdp
from tctl.studies.outcomes import Outcome, OutcomeLike

MIN_COUNT = 50


@dataclass(frozen=True, eq=False)
class Problem:
    """The dialogues that have an outcome or were cut off, the rules for states, and the discount."""

    outcome: Outcome
    states: States
    gamma: float

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        state: Sequence[str] | None,
        states: States | None,
        outcome: OutcomeLike | None,
        gamma: float,
        min_count: int,
        clip_outliers: bool | None,
    ) -> Self:
        require_corpus(corpus)
        rules = checked_states(states, corpus)
        if not 0 < finite_number("gamma", gamma) < 1:
            raise InputError(
                f"gamma must be above 0 and below 1, not {gamma!r}. For almost no discount, use 0.9999."
            )
        if state is None:
            state = corpus.features if rules.features is None else rules.features
        state = logged_columns("state", state, corpus)
        if rules.features is not None and set(rules.features) != set(state):
            raise InputError("state= and States(features=) name different columns. Leave out the second.")
        if whole_number("min_count", min_count, least=1) == MIN_COUNT and rules.min_count > 1:
            min_count = rules.min_count
        if rules.min_count not in (1, min_count):
            raise InputError("min_count= and States(min_count=) differ. Leave out the second.")
        rules = replace(rules, features=state, final=(), min_count=min_count)
        return cls(Outcome.of(corpus, outcome, clip_outliers=clip_outliers), rules, float(gamma))

    @property
    def corpus(self) -> Corpus:
        return self.outcome.corpus

    @property
    def state(self) -> tuple[str, ...]:
        return tuple(self.states.features or ())

    def trimmed(self) -> Self:
        """With each cut-off dialogue shortened until its last state has a value to bootstrap from."""
        return replace(self, outcome=self.outcome.trimmed(self.states))

    def narrowed_rules(self, *extra: str) -> States:
        """The rules for the state and some more columns, which name no other."""
        names = (*self.state, *extra)
        kept = {*names, *self.corpus.actions.names}
        bins = {name: rule for name, rule in (self.states.bins or {}).items() if name in kept}
        merge = {name: rule for name, rule in (self.states.merge or {}).items() if name in kept}
        return replace(self.states, features=names, bins=bins, merge=merge)


def logged_columns(argument: str, names: Sequence[str], corpus: Corpus) -> tuple[str, ...]:
    """The names that a user gave for `argument`, each of which must be a state column of the log."""
    listed = column_names(argument, names)
    for name in listed:
        if name not in corpus.features:
            raise InputError(
                f"{argument} names the column {name!r}, but the log was read with "
                f"state={list(corpus.features)}. Correct the name, or read the log with it in state=."
            )
    return listed


def estimate_mdp(
    corpus: Corpus,
    *,
    state: Sequence[str] | None = None,
    states: States | None = None,
    outcome: OutcomeLike | None = None,
    gamma: float = 0.9,
    min_count: int = MIN_COUNT,
    clip_outliers: bool | None = None,
    warn: bool = True,
) -> Mdp:
    """Count the MDP of a log, and solve it by policy iteration.

    A dialogue that was cut off adds its transitions, and is worth what its last state is worth.

    Args:
        corpus: the log.
        state: the columns that make up a state. The default is all that were read.
        states: rules that merge labels and cut numbers into bins.
        outcome: what the policy maximises: "score", "reward", "learning_gain", "median_split", an array with
            a value per dialogue or per decision, or a function of the corpus that returns such an array.
            The default is "score", or "reward" if the log has only that.
        gamma: the discount per turn, above 0 and below 1.
        min_count: states with fewer visits share one state.
        clip_outliers: True clips scores that lie far outside the rest. False says that they are real, where
            the default refuses one that may be a code for "no score".
        warn: whether each of the result's `notes` is also a `TctlWarning`.

    Returns:
        The counts, probabilities, best policy and values, by label.

    Example:
        >>> import tctl
        >>> mdp = tctl.estimate_mdp(tctl.simulate.tutor(), state=["correctness", "certainty"])
        >>> mdp.policy.act({"correctness": "correct", "certainty": "neutral"}) in mdp.actions
        True
        >>> low, high = mdp.ecr_interval()
        >>> low < mdp.ecr < high
        True
    """
    problem = Problem.of(corpus, state, states, outcome, gamma, min_count, clip_outliers).trimmed()
    # The probabilities stay the logged shares, unless a note says that the ratings are uneven, or cut-off
    # dialogues would outnumber the rated ones.
    ratings = problem.outcome.ratings
    weight = ratings.weight if ratings.notes or problem.corpus.n_truncated else None
    mdp = Mdp(problem.corpus, problem.states, problem.gamma, problem.outcome.notes, weight)
    tell(mdp.notes, warn)
    return mdp
