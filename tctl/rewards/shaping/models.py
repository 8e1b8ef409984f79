"""`RewardShaping` and `TCTL`. Their mathematics is in tctl/_core/shaping/algorithms.pyx.

The paper leaves these details open, so they are our choice. P is a score, and T a dialogue's length.

- P̂ of a final state is Σ(P − floor) / Σ γ^min(T, cap) over its scored dialogues. The cap is the 95th
  percentile of the lengths, lest one very long dialogue give its final state a huge value. Monte Carlo
  evaluation takes the mean of γ^(−T)·(P − floor) instead.
- The automatic γ is max(0.99, 1 − 0.1 / median length, 1 − 2 / cap). A fixed 0.99 would leave nothing of a
  score after a thousand turns.
- A final state with no score, or never seen, takes the value pooled over all. An ordinary state never seen
  takes the mean over the logged visits. If most of 50 or more scores are alone in their final states, those
  states share one value, since they would only memorise.
- Of actions that tie, the one that ends the dialogue soonest wins, then the one logged most, then the first
  label. Otherwise a policy could loop for ever where nothing is to be gained.
- A split state with no score takes the unsplit one's value. An ending with no flag takes the mean of the
  flagged ones on its edge. If the whole log flags only one outcome, no flag is the other.
- A prediction is the return with the start bonus, plus the constant that makes the mean prediction of the
  scored training dialogues their mean score.

Under model evaluation, the mean of R_f over a pair's logged transitions is Q̇, which is at most 0, so no loop
pays. Under Monte Carlo evaluation the two estimates of P̂ need not cancel, and one can.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from tctl._core.shaping import algorithms
from tctl._util.sharing import once
from tctl._util.table import Table
from tctl._util.types import Floats, State
from tctl.data.corpus import Corpus
from tctl.data.states.spec import States
from tctl.errors import InputError, finite_number, one_of, truth, whole_number
from tctl.mdp.graph import sum_rows
from tctl.policies.greedy import GreedyPolicy
from tctl.rewards.discrete.counts import CountedLog
from tctl.rewards.discrete.model import DiscreteModel
from tctl.rewards.discrete.reward import Reward
from tctl.rewards.shaping.batch_lspi import LspiOptions
from tctl.rewards.shaping.fit import ShapingFit
from tctl.rewards.shaping.rewards import CorrectedReward, ShapedReward


@dataclass(eq=False, repr=False, kw_only=True)
class ShapingModel(DiscreteModel):
    """The parameters that `RewardShaping` and `TCTL` share, and their checks."""

    gamma: float | Literal["auto"] = "auto"
    floor: float | Literal["min"] = "min"
    evaluation: Literal["model", "monte_carlo"] = "model"
    learner: Literal["counts", "lspi"] = "counts"
    basis: Literal["states", "features"] = "states"
    tol: float = 1e-12
    max_iter: int = 10_000
    clip_outliers: bool | None = None

    def _settings(self) -> algorithms.Settings:
        gamma = math.nan if self.gamma == "auto" else finite_number('gamma, unless "auto",', self.gamma)
        if gamma <= 0 or gamma >= 1:
            raise InputError(
                f'gamma must be above 0 and below 1, or "auto", not {self.gamma!r}. Discounting is how this '
                "method charges for a turn; for almost none, use 0.9999."
            )
        return {
            "gamma": gamma,
            "floor": math.nan if self.floor == "min" else finite_number('floor, unless "min",', self.floor),
            "monte_carlo": one_of("evaluation", self.evaluation, ("model", "monte_carlo")) == "monte_carlo",
            "transfer": isinstance(self, TCTL),
            "tol": finite_number("tol", self.tol, least=0),
            "max_iter": min(whole_number("max_iter", self.max_iter, least=1), 2**62),
            "settle_ties": True,
        }

    def _lspi_options(self, max_iter: int) -> LspiOptions | None:
        by_state = one_of("learner", self.learner, ("counts", "lspi")) == "lspi"
        by_feature = one_of("basis", self.basis, ("states", "features")) == "features"
        if by_feature and getattr(self.states, "min_count", 1) > 1:
            raise InputError(
                'basis="features" (--basis) and min_count (--min-count) both decide what to do in states '
                "never logged. Use one of them."
            )
        return LspiOptions(by_state, by_feature, max_iter, self.n_threads) if by_state or by_feature else None

    def _learn(self, corpus: Corpus, states: States | None) -> tuple[Reward, list[str]]:
        settings = self._settings()
        lspi = self._lspi_options(settings["max_iter"])
        log = CountedLog.of(
            corpus,
            states,
            gamma=settings["gamma"],
            floor=settings["floor"],
            monte_carlo=settings["monte_carlo"],
            clip_outliers=self.clip_outliers,
            n_threads=self.n_threads,
        )
        # TCTL's fit holds reward shaping's, which a comparison then need not make again.
        key = ShapingFit, log, settings["tol"], settings["max_iter"], lspi
        earlier: list[ShapingFit] = once(key, list)
        fit = earlier[0] if earlier else ShapingFit(log, settings, lspi)
        if settings["transfer"] and fit.converged:
            earlier[:] = [fit]
        return fit.corrected() if settings["transfer"] else fit.shaped()


class RewardShaping(ShapingModel):
    """Spreads each dialogue's score over its turns, as the change in the state's value to the best policy.

    This is Algorithm 1 of El Asri, Laroche and Pietquin (2014). It estimates each state's performance P̂, in
    score units above the floor, and pays γ·P̂(s') − P̂(s). So it ranks dialogues by final state and length.

    Args:
        states: How logged columns become states. The default uses every state column as it is.
        gamma: The discount, between 0 and 1. "auto" is 0.99, or nearer to 1 for long dialogues.
        floor: What to subtract from every score. "min" is the lowest, so that delaying an ending never pays.
        evaluation: "model" values states in the MDP counted from the log. "monte_carlo" averages the logged
            returns, as the paper does, for actions that no cut-off dialogue took.
        learner: "counts" or "lspi", for the batch step that finds Q and the policy. They agree.
        basis: "states", or "features" for a greedy policy that also acts in states never logged. It changes
            no reward, and excludes `min_count`.
        tol: Stop when no value moves by more than this share of the largest final value.
        max_iter: The most rounds of policy iteration. A fit that reaches it says so.
        clip_outliers: True clips scores that lie far outside the rest. False says that a score such as −99
            is real, where the default refuses it as ambiguous.
        n_threads: The default is every core that the process may use. It changes no bit of the result.

    Example:
        >>> import tctl
        >>> rows = [
        ...     {"dialogue": 1, "slot": "empty", "action": "ask"},
        ...     {"dialogue": 1, "slot": "filled", "action": "close", "score": 5},
        ...     {"dialogue": 2, "slot": "empty", "action": "close", "score": 1},
        ... ]
        >>> model = tctl.RewardShaping(gamma=0.9).fit(tctl.read(rows, state=["slot"]))
        >>> round(model.value({"slot": "filled"}), 2)
        4.44
        >>> model.greedy_policy.act({"slot": "empty"})
        'ask'
    """

    name = "shaping"
    _reward_type = ShapedReward

    @property
    def _shaped(self) -> ShapedReward:
        return cast(ShapedReward, self._reward)

    @property
    def greedy_policy(self) -> GreedyPolicy:
        """The paper's policy: the best logged action in each state, however thin the evidence."""
        return self._shaped.greedy_policy()

    @property
    def score_floor(self) -> float:
        """What the fit subtracted from every score."""
        return self._shaped.floor

    @property
    def n_iter(self) -> int:
        """The rounds of policy iteration that the fit took."""
        return self._shaped.n_iter

    @property
    def converged(self) -> bool:
        """Whether policy iteration stopped by itself, and not at `max_iter`."""
        return self._shaped.converged

    def value(self, state: State) -> float:
        """P̂ of an ordinary state: its value under the best policy, which is optimistic.

        Args:
            state: A dict of raw values by column. One never seen takes the mean over the logged visits.
        """
        return float(self._shaped.value[self._shaped.space.states.find(state)])

    def final_value(self, state: State | None = None) -> float:
        """P̂ of a final state.

        Args:
            state: A dict of raw values, or None under `States(final=[])`. One never seen takes the value
                pooled over all.
        """
        return float(self._shaped.final_value[self._shaped.space.finals.find(state)])

    def q(self, state: State, action: Any) -> float | None:
        """Q_RS(s, a), or None for a pair never logged.

        Args:
            state: A dict of raw values by column.
            action: Its label, or for several action columns a tuple or dict of labels.
        """
        pair = _find_pair(self._shaped, state, action)
        return None if pair < 0 else float(self._shaped.q[pair])

    def state_table(self) -> Table:
        """Every ordinary state, with its visits and P̂."""
        shaped = self._shaped
        return Table.by_label(
            shaped.space.states.decode(np.arange(shaped.mdp.graph.n_states)),
            visits=shaped.mdp.visits.astype(np.int64),
            value=shaped.value[:-1].copy(),
        )

    def final_table(self) -> Table:
        """Every final state, with its dialogues, its P̂ and whether it shares that with other lone states."""
        shaped, mdp = self._shaped, self._shaped.mdp
        dialogues = np.bincount(mdp.graph.ending_final, mdp.edge_count[mdp.graph.n_inner :])
        return Table.by_label(
            shaped.space.finals.decode(np.arange(mdp.graph.n_finals)),
            dialogues=dialogues.astype(np.int64),
            value=shaped.final_value[:-1].copy(),
            pooled=shaped.is_pooled.copy(),
        )

    def q_table(self) -> Table:
        """Every logged pair, with its count and Q_RS."""
        return _pair_table(self._shaped, q=self._shaped.q)


class TCTL(ShapingModel):
    """Reward shaping, corrected by what task completion, known only afterwards, says about each action.

    This is Algorithm 2 of El Asri, Laroche and Pietquin (2014). It learns from the log's `completed` flags,
    and its rewards need none. The correction matters when routes with different success rates end in the same
    final state. It is near 0 when that state already shows the route.

    Args:
        states: How logged columns become states. The default uses every state column as it is.
        gamma: The discount, between 0 and 1. "auto" is 0.99, or nearer to 1 for long dialogues.
        floor: What to subtract from every score. "min" is the lowest, so that delaying an ending never pays.
        evaluation: "model" values states in the MDP counted from the log. "monte_carlo" averages the logged
            returns, as the paper does, for actions that no cut-off dialogue took. Its rewards can pay for a
            loop, so do not train an agent on them.
        learner: "counts" or "lspi", for the batch step that finds Q and the policy. They agree.
        basis: "states", or "features" for a greedy policy that also acts in states never logged. It changes
            no reward, and excludes `min_count`.
        tol: Stop when no value moves by more than this share of the largest final value.
        max_iter: The most rounds of policy iteration. A fit that reaches it says so.
        clip_outliers: True clips scores that lie far outside the rest. False says that a score such as −99
            is real, where the default refuses it as ambiguous.
        n_threads: The default is every core that the process may use. It changes no bit of the result.

    Example:
        With one final state, only the flags show that closing at once fails.

        >>> import tctl
        >>> rows = [
        ...     {"dialogue": 1, "slot": "empty", "action": "ask"},
        ...     {"dialogue": 1, "slot": "filled", "action": "close", "score": 5, "completed": True},
        ...     {"dialogue": 2, "slot": "empty", "action": "close", "score": 1, "completed": False},
        ... ]
        >>> model = tctl.TCTL(states=tctl.States(final=[]), gamma=0.9).fit(tctl.read(rows, state=["slot"]))
        >>> start = {"slot": "empty"}
        >>> model.shaping.greedy_policy.act(start), model.greedy_policy.act(start)
        ('close', 'ask')
        >>> round(model.correction(start, "close"), 2)
        -4.0
    """

    name = "tctl"
    _reward_type = CorrectedReward

    @property
    def _corrected(self) -> CorrectedReward:
        return cast(CorrectedReward, self._reward)

    @property
    def greedy_policy(self) -> GreedyPolicy:
        """The policy learnt on the split state space, which is also the best one for R_f."""
        return self._corrected.aware.greedy_policy()

    @property
    def shaping(self) -> RewardShaping:
        """R_RS, with its P̂ and Q: the fitted reward shaping that this model corrects."""
        return RewardShaping._sharing_fit(self, self._corrected.shaping)

    @property
    def aware(self) -> CompletionAware:
        """Ṙ, with its P̂ and Q̇: reward shaping on the state space whose final states are split."""
        return CompletionAware(self)

    def correction(self, state: State, action: Any) -> float:
        """Q̇(s, a) − Q_RS(s, a), which is 0 for a pair never logged.

        Args:
            state: A dict of raw values by column.
            action: Its label, or for several action columns a tuple or dict of labels.
        """
        return float(self._corrected.correction[_find_pair(self._corrected.shaping, state, action)])

    def q_table(self) -> Table:
        """Every logged pair, with its count, Q_RS, Q̇ and the correction."""
        reward = self._corrected
        return _pair_table(
            reward.shaping,
            q_shaping=reward.shaping.q,
            q_aware=reward.aware.q,
            correction=reward.correction[:-1],
        )

    def split_table(self) -> Table:
        """The states that final states were split into, with their training dialogues and P̂."""
        reward = self._corrected
        dialogues = sum_rows(reward.dialogues, reward.graph.ending_final, reward.graph.n_finals)
        listed = (dialogues > 0) & reward.is_split[:, None]
        listed[:, 0] &= reward.no_flag_is_outcome
        final, outcome = listed.nonzero()
        return Table.by_label(
            reward.space.finals.decode(final),
            completed=[reward.outcomes[code] for code in outcome],
            dialogues=dialogues[listed].astype(np.int64),
            value=reward.split_value[:-1][listed],
        )


class CompletionAware:
    """Ṙ, the `aware` part of a fitted `TCTL`. It reads each dialogue's flag, which a live agent cannot.

    Args:
        model: The fitted model.

    Example:
        >>> import tctl
        >>> model = tctl.TCTL(states=tctl.States(final=[])).fit(tctl.simulate.restaurant(500))
        >>> model.aware.final_value(completed=True) > model.aware.final_value(completed=False)
        True
    """

    def __init__(self, model: TCTL) -> None:
        self._reward = model._corrected
        # Ṙ differs from this model's reward only in the value of a dialogue's ending.
        self._flagless = RewardShaping._sharing_fit(model, self._reward.aware)

    def _last_values(self, corpus: Corpus) -> tuple[Floats, Floats]:
        """P̂ of each dialogue's last state, given its flag and without it. They agree if it was cut off."""
        corpus = self._flagless.recode(corpus)
        reward, moves = self._reward, self._reward.space.find_moves(corpus)
        last, ended = corpus.steps[corpus.offsets[1:] - 1], ~corpus.truncated
        flagless = reward.aware.terms(corpus, moves).after[last]
        outcome = np.array([reward.find_outcome(label) for label in corpus.outcomes])[corpus.outcome]
        flagged, move = flagless.copy(), last[ended]
        flagged[ended] = reward.ending_values(
            moves.state[move], moves.action[move], moves.after[move], outcome[ended]
        )
        return flagged, flagless

    def predict(self, corpus: Corpus) -> Floats:
        """An estimated score per dialogue, given its flag.

        Args:
            corpus: Any dialogues. Their scores are not read.
        """
        flagged, _ = self._last_values(corpus)
        return self._reward.gamma**corpus.lengths * flagged + self._reward.aware.offset

    def baselines(self, corpus: Corpus) -> Floats:
        """Per dialogue, what to add to the discounted sum of its `rewards` to get its prediction.

        Args:
            corpus: Any dialogues.
        """
        return self._flagless.baselines(corpus)

    def rewards(self, corpus: Corpus, *, anchor: bool = False, start_bonus: bool = False) -> Floats:
        """A reward per decision, in one flat array.

        Args:
            corpus: Any dialogues.
            anchor: Add one amount to every turn of a dialogue, so that its return is its known score.
            start_bonus: Add P̂ of each dialogue's first state to its first reward, as the paper does.
        """
        flagged, flagless = self._last_values(corpus)
        model = self._flagless
        rewards = model.rewards(corpus, start_bonus=start_bonus)
        rewards[corpus.offsets[1:] - 1] += self._reward.gamma * (flagged - flagless)
        if anchor:
            rewards += model._anchoring(corpus, self.predict(corpus), model._unpaid(corpus, start_bonus))
        return rewards

    def step_reward(
        self,
        state: State,
        action: Any,
        next_state: State | None,
        *,
        done: bool,
        first: bool = False,
        completed: Any = None,
    ) -> float:
        """The reward of one transition.

        Args:
            state: A dict of raw values by column.
            action: Its label, or for several action columns a tuple or dict of labels.
            next_state: The state that the action led to.
            done: Whether the dialogue ended, which makes `next_state` its final state.
            first: Add the start bonus of `rewards`.
            completed: The dialogue's flag, which counts only with `done`.
        """
        paid = self._flagless.step_reward(state, action, next_state, done=done, first=first)
        if not truth("done", done):
            return paid
        reward, space = self._reward, self._reward.space
        final = space.finals.find(next_state)
        codes = space.states.find(state), space.find_action(action), final, reward.find_outcome(completed)
        flagged = reward.ending_values(*np.array(codes)[:, None])[0]
        return paid + float(reward.gamma * (flagged - reward.aware.final_value[final]))

    @property
    def greedy_policy(self) -> GreedyPolicy:
        """The best logged action in each state, by Q̇."""
        return self._flagless.greedy_policy

    def value(self, state: State) -> float:
        """P̂ of an ordinary state: its value under the best policy, which is optimistic.

        Args:
            state: A dict of raw values by column.
        """
        return self._flagless.value(state)

    def final_value(self, state: State | None = None, *, completed: Any) -> float:
        """P̂ of a final state with one outcome.

        Args:
            state: A dict of raw values, or None under `States(final=[])`.
            completed: The flag, or None for a dialogue that has none.
        """
        reward = self._reward
        return float(reward.split_value[reward.space.finals.find(state), reward.find_outcome(completed)])

    def q(self, state: State, action: Any) -> float | None:
        """Q̇(s, a), or None for a pair never logged.

        Args:
            state: A dict of raw values by column.
            action: Its label, or for several action columns a tuple or dict of labels.
        """
        return self._flagless.q(state, action)

    def state_table(self) -> Table:
        """Every ordinary state, with its visits and P̂."""
        return self._flagless.state_table()

    def q_table(self) -> Table:
        """Every logged pair, with its count and Q̇."""
        return self._flagless.q_table()


def _find_pair(shaped: ShapedReward, state: State, action: Any) -> int:
    return shaped.mdp.graph.find_pair(shaped.space.states.find(state), shaped.space.find_action(action))


def _pair_table(shaped: ShapedReward, **results: Floats) -> Table:
    graph, space = shaped.mdp.graph, shaped.space
    labels = space.states.decode(graph.pair_state) | space.actions.decode(graph.pair_action)
    copies = {name: column.copy() for name, column in results.items()}
    return Table.by_label(labels, count=shaped.mdp.pair_count.astype(np.int64), **copies)
