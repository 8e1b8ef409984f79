"""The policy to deploy: SPIBB (Laroche, Trichelair and Tachet des Combes 2019), with a test of each change.

SPIBB keeps the logged probability of every pair seen at most `min_count` times, and gives the rest of a
state's probability to its best other action. Here it does so only where that action

- leads to better endings than the logged mix by more than chance explains. Turns are free in this test,
  since a discount or a charge per turn would favour ending even if the scores were noise;
- is no worse by the model's own reward, which does charge for them;
- is no worse once the model's error is put right by the scores of the dialogues that really took it.

That reward also picks among the actions that pass. With turns free, one that only wastes a turn would do as
well as the best, and with less doubt.

A log that did not choose at random took its rare actions, and its endings, for reasons that the state does
not show. There the action must also be a common one and must not end dialogues sooner, and no change may rest
on another, which would compound their biases.

Where the propensities show that the logger knew more than the state does, the counted model is biased. There
the test is of the scores alone, weighted by the propensities, and again no change may rest on another.

Each round of policy iteration raises the value of the states that it changes, so it cannot close a loop. A
change that the scores alone support could, and is then withdrawn.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tctl._util.codes import share
from tctl._util.intervals import discovery_bar
from tctl._util.table import Result, Table
from tctl._util.types import Action, Flags, Floats, Offsets, State
from tctl.data.states.space import Space
from tctl.errors import whole_number
from tctl.mdp.counted_mdp import CountedMdp
from tctl.mdp.graph import Graph
from tctl.policies.confounding import SOONER, fixed_flags, is_randomised
from tctl.policies.endings import DRAWS, ROUNDING, EndingTest, lead
from tctl.policies.greedy import allowed_codes
from tctl.policies.training_fingerprint import TrainingFingerprint

MIN_COUNT = 20
_FALSE_DISCOVERIES = 0.05
# In a log that is not randomised, an action needs this share of the visits of its state's commonest.
_COMMON = 0.5
# Actions are ranked by their gain less this many standard errors: the luckiest of ten seldom exceeds it.
_CAUTION = 2.5
_MOST_ROUNDS = 8
# A margin at 97.5% is taken for this many standard errors, so that the level of its test is no higher.
_ERRORS_IN_MARGIN = 1.645
_SURE_TO_END = 0.99


@dataclass(frozen=True, eq=False)
class Evidence:
    """What any method knows of its training log."""

    space: Space
    mdp: CountedMdp
    #: What each ending edge is worth, turns aside.
    worth: Floats
    #: The method's own mean reward per pair, and its discount.
    reward: Floats
    gamma: float
    fingerprint: TrainingFingerprint


@dataclass(frozen=True, eq=False, repr=False)
class SafePolicy(Result):
    """The policy to deploy: the logged behaviour, changed only where the log supports a change.

    A fitted model's `policy` is one, and `safe_policy` makes one with other settings. It aims to beat the
    logged behaviour, and need not be the best: forced and rarely logged actions keep their probability, and
    the rest of a state's goes to one action only if that clearly leads to better endings. It never changes
    just to save turns, which `advise` does see.

    Attributes:
        randomised: whether the log was taken to have chosen its actions at random.

    Example:
        >>> import tctl
        >>> log = [{"dialogue": i, "stage": "start", "action": ["guess", "ask"][i % 2], "score": i % 2}
        ...        for i in range(100)]
        >>> policy = tctl.RewardShaping().fit(tctl.read(log, state=["stage"])).policy
        >>> policy.act({"stage": "start"})
        'ask'
        >>> policy.act({"stage": "never logged"}) is None
        True
    """

    evidence: Evidence
    #: Per state, the pair that gains probability, or -1.
    choice: Offsets
    #: Per pair.
    chance: Floats
    is_fixed: Flags
    #: Per pair, what ranks it among its state's, or -inf if the log does not support it.
    merit: Floats
    randomised: bool

    @classmethod
    def of(
        cls, evidence: Evidence, fixed_actions: Iterable[Any], min_count: int, randomised: bool | None
    ) -> Self:
        is_fixed = fixed_flags(evidence.space, fixed_actions)[evidence.mdp.graph.pair_action]
        randomised = is_randomised(randomised, evidence.fingerprint.has_propensities)
        changes = _Changes(evidence, is_fixed, whole_number("min_count", min_count, least=0), randomised)
        choice, merit = changes.choose()
        return cls(evidence, choice, changes.chances(choice), is_fixed, merit, randomised)

    @property
    def space(self) -> Space:
        return self.evidence.space

    @property
    def graph(self) -> Graph:
        return self.evidence.mdp.graph

    @property
    def pair_count(self) -> Floats:
        return self.evidence.mdp.pair_count

    @property
    def fingerprint(self) -> TrainingFingerprint:
        return self.evidence.fingerprint

    def changes(self, state: State) -> bool:
        """Whether `probabilities` differs from the logged behaviour in a state.

        Args:
            state: the value of each state column, by name.
        """
        code = self.space.states.find(state)
        return code >= 0 and bool(self.choice[code] >= 0)

    def act(self, state: State, *, allowed: Iterable[Any] | None = None) -> Action | None:
        """The action that the log supports, or None: carry on as you do now.

        It is None while a fixed action that was logged in this state is allowed, since that must not be
        overruled. Once your system has decided against it, leave it out of `allowed`.

        Args:
            state: the value of each state column, by name.
            allowed: the labels of the actions to choose among. The default is all.
        """
        graph = self.graph
        code, actions = self.space.states.find(state), allowed_codes(self.space, allowed)
        if code < 0 or (pair := self.choice.item(code)) < 0:
            return None
        pairs = graph.pairs_of(code) if actions is None else graph.pairs_among(code, actions)
        if self._has_fixed and any(map(self.is_fixed.item, pairs)):
            return None
        if pair not in pairs:
            pair = max(pairs, key=self.merit.item, default=-1)
            if pair < 0 or self.merit[pair] == -np.inf:
                return None
        return self.space.action_labels[graph.pair_action.item(pair)]

    @cached_property
    def _has_fixed(self) -> bool:
        return bool(self.is_fixed.any())

    def probabilities(self, state: State) -> dict[Action, float]:
        """Each action's logged share, but for a change. It is empty in a state never logged.

        Args:
            state: the value of each state column, by name.
        """
        labels, actions = self.space.action_labels, self.graph.pair_action
        pairs = self.graph.pairs_of(self.space.states.find(state))
        return {labels[int(actions[pair])]: float(self.chance[pair]) for pair in pairs if self.chance[pair]}

    def table(self) -> Table:
        """The states that change, most visited first, with the action that gains probability."""
        mdp, states = self.evidence.mdp, np.flatnonzero(self.choice >= 0)
        states = states[np.argsort(-mdp.visits[states], kind="stable")]
        pairs = self.choice[states]
        return Table.by_label(
            self.graph.labels(self.space, pairs),
            visits=mdp.visits[states].astype(np.int64),
            taken=mdp.pair_count[pairs].astype(np.int64),
            logged=mdp.logged[pairs],
            probability=self.chance[pairs],
        )

    def _remarks(self) -> list[str]:
        return [
            f"The policy changes {np.count_nonzero(self.choice >= 0):,} of {self.graph.n_states:,} states, "
            "and keeps the logged behaviour in the rest."
        ]


class _Changes:
    """Finds the changes that the log supports. Arrays are per pair, and a `choice` is as in `SafePolicy`."""

    def __init__(self, evidence: Evidence, is_fixed: Flags, min_count: int, randomised: bool) -> None:
        self._evidence, self._is_fixed, self._randomised = evidence, is_fixed, randomised
        mdp, graph = evidence.mdp, evidence.mdp.graph
        # The pooled state is many situations, even ones never logged, and no one change suits them all.
        unpooled = graph.pair_state < len(evidence.space.states.rows)
        #: The pairs whose probability may move, their total in each one's state, and each one's part of that.
        self._free = (mdp.pair_count > min_count) & ~is_fixed & unpooled
        self._free_share = graph.in_own_state(mdp.logged * self._free)
        self._mix = share(mdp.logged * self._free, self._free_share)

        self._scores = evidence.fingerprint.pair_scores.get()
        self._informed = np.zeros(graph.n_pairs, np.bool_)
        self._candidate = self._free & (self._mix < 1)
        if not randomised:
            commonest = np.maximum.reduceat(mdp.pair_count * ~is_fixed, graph.first_pair[:-1])
            self._candidate &= mdp.pair_count >= _COMMON * commonest[graph.pair_state]
            self._candidate &= mdp.ends <= graph.in_own_state(self._mix * mdp.ends) + SOONER
        if self._scores is not None and self._scores.freedom is not None:
            self._candidate &= self._scores.freedom.possible(graph, is_fixed)
            self._informed = self._scores.informed_states(graph)

        #: Gains are in this unit of score.
        self._unit = float(np.ptp(evidence.worth))
        if self._unit <= 1e-9 * np.abs(evidence.worth).max():
            # All endings are worth the same, so only the scores can support a change.
            self._candidate &= self._informed
            self._unit = evidence.fingerprint.spread or 1.0

    def chances(self, choice: Offsets) -> Floats:
        """The policy in which each chosen pair has all of its state's free probability."""
        mdp, chosen = self._evidence.mdp, choice[choice >= 0]
        chance = np.where(self._free & (choice[mdp.graph.pair_state] >= 0), 0.0, mdp.logged)
        chance[chosen] = self._free_share[chosen]
        return chance

    def choose(self) -> tuple[Offsets, Floats]:
        """Policy iteration among the supported pairs. Returns the choice, and each pair's merit."""
        evidence, graph = self._evidence, self._evidence.mdp.graph
        state = graph.pair_state
        choice, merit = np.full(graph.n_states, -1, np.int64), np.full(graph.n_pairs, -np.inf)
        if not self._candidate.any():
            return choice, merit
        endings = EndingTest(evidence.mdp, evidence.worth, evidence.fingerprint, self._unit, self._mix)
        may_compound = self._randomised and not self._informed.any()
        for _ in range(_MOST_ROUNDS if may_compound else 1):
            supported, own_gain, error = self._test(endings, self.chances(choice))
            merit = np.where(supported, np.round((own_gain - _CAUTION * error) / ROUNDING), -np.inf)
            improves = supported & ((choice[state] < 0) | (own_gain >= own_gain[choice[state]]))
            best = np.lexsort((-merit, ~improves, state))[graph.first_pair[:-1]]
            improved = np.where(improves[best], best, choice)
            if np.array_equal(improved, choice):
                break
            choice = improved
        return self._without_loops(choice) if self._informed.any() else choice, merit

    def _test(self, endings: EndingTest, policy: Floats) -> tuple[Flags, Floats, Floats]:
        """Whether the log supports each pair if `policy` takes over after it, the pair's gain by the method's
        own reward, and the standard error of its gain."""
        evidence, informed, unit = self._evidence, self._informed, self._unit
        mdp, spread = evidence.mdp, evidence.fingerprint.spread
        gain, error, holds = endings.assess(policy)
        own_gain = lead(mdp.graph, mdp.q(policy, evidence.reward, evidence.gamma) / unit, self._mix)
        if self._scores is not None and informed.any():
            leads, margins = self._scores.leads(mdp.graph, mdp.pair_count * ~self._is_fixed)
            gain = np.where(informed, leads.min(axis=0) * spread / unit, gain)
            error = np.where(informed, margins.max(axis=0) * spread / unit / _ERRORS_IN_MARGIN, error)
            own_gain, holds = np.where(informed, gain, own_gain), holds | informed
        # Unless chance chose the actions, a group's dialogues may be one observation repeated.
        error = (error + ROUNDING) * (1 if self._randomised else evidence.fingerprint.group_size**0.5)
        return _discoveries(gain, error, self._candidate) & holds & (own_gain > -ROUNDING), own_gain, error

    def _without_loops(self, choice: Offsets) -> Offsets:
        """Withdraw the changes in states from which always following the choice might never end."""
        mdp = self._evidence.mdp
        chosen = choice[mdp.graph.pair_state]
        always = np.where(chosen >= 0, np.arange(len(chosen)) == chosen, mdp.logged)
        return np.where(mdp.values(always, mdp.ends)[0] < _SURE_TO_END, -1, choice)


def _discoveries(gain: Floats, error: Floats, candidate: Flags) -> Flags:
    """The candidates whose gain is above 0, by Benjamini and Hochberg's procedure."""
    from scipy.special import stdtr

    p_value = stdtr(DRAWS, -gain / error)
    tested = p_value[candidate]
    return np.asarray(candidate & (p_value <= discovery_bar(tested, _FALSE_DISCOVERIES, len(tested))))
