"""What the methods on discrete states add to a reward model: online rewards, policies and drift checks."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from tctl._util import archive
from tctl._util.sharing import once
from tctl._util.types import Floats, State
from tctl.data.corpus import Corpus
from tctl.data.cut_off import trim_dead_ends, trimming_notes
from tctl.data.states.spec import States
from tctl.errors import InputError, truth
from tctl.policies.greedy import GreedyPolicy
from tctl.policies.safe import MIN_COUNT, SafePolicy
from tctl.rewards.base import RewardModel
from tctl.rewards.discrete import drift
from tctl.rewards.discrete.completion import reversal_notes
from tctl.rewards.discrete.reward import Reward
from tctl.rewards.recoding.recoding import Recoding, recoded
from tctl.rewards.with_states import ModelWithStates


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DiscreteModel(ModelWithStates):
    """A model whose reward depends on a state, an action and the next state, and which has a policy."""

    _reward_type: ClassVar[type[Reward]]

    def __init_subclass__(cls, **options: Any) -> None:
        # `predict`, `rewards`, `step_reward` and the policies all read the learnt `Reward` itself.
        if cls.decision_rewards is not DiscreteModel.decision_rewards:
            raise InputError(
                f"{cls.__name__} overrides decision_rewards, which tctl's own methods never call. Subclass "
                "tctl.RewardModel instead, fit the method in learn, and build on its rewards(corpus)."
            )
        super().__init_subclass__(**options)

    @abstractmethod
    def _learn(self, corpus: Corpus, states: States | None) -> tuple[Reward, list[str]]:
        """The reward and the notes, from a corpus in which every state can reach an ending."""

    def learn(self, corpus: Corpus, notes: list[str]) -> Reward:
        clip_outliers = getattr(self, "clip_outliers", None)
        corpus, states, recoding, of_content = recoded(corpus, self.states, clip_outliers, self.n_threads)
        usable, _ = trim_dead_ends(corpus, states)
        reward, own_notes = self._learn(usable, states)
        notes += [*of_content, *trimming_notes(corpus, usable)]
        notes += [*reward.space.notes(states, corpus), *reversal_notes(corpus), *own_notes]
        return _with_recoding(reward, recoding)

    def to_saved(self) -> archive.Tree:
        recoding = _recoding_of(self._reward)
        return {**self._reward.to_tree(), **({"recoding": recoding.to_tree()} if recoding else {})}

    def from_saved(self, saved: archive.Tree) -> Reward:
        recoding = Recoding.from_tree(saved["recoding"]) if "recoding" in saved else None
        return _with_recoding(self._reward_type.from_tree(saved), recoding)

    @property
    def _reward(self) -> Reward:
        reward: Reward = self._fitted.learnt
        return reward

    @classmethod
    def _sharing_fit(cls, other: DiscreteModel, reward: Reward) -> Self:
        """A fitted model of this method, whose reward was learnt as a part of another model's fit."""
        model, fit = cls(), other._fitted
        params = {name: fit.params[name] for name in model.get_params()}
        model.set_params(**params)._last_fit = dataclasses.replace(
            fit, learnt=reward, notes=(), params=params
        )
        return model

    def _columns_read(self, learnt: Reward) -> tuple[tuple[str, ...], tuple[str, ...]]:
        recoding = _recoding_of(learnt)
        return recoding.columns_read if recoding else learnt.space.features, learnt.space.actions.names

    @property
    def _recoding(self) -> Recoding | None:
        return _recoding_of(self._reward)

    @property
    def read_options(self) -> dict[str, Any]:
        group = self.outcome_options.get("group")
        reads_tasks = group and self._recoding and len(self._recoding.value.inputs.tasks)
        return super().read_options | ({"group": group} if reads_tasks else {})

    def recode(self, corpus: Corpus) -> Corpus:
        """The corpus in the states and actions that `States(learn=True)` learnt, or else as it is.

        The model's other methods do this themselves. The states of a dialogue that the model was fitted on
        have seen its score, so study only other dialogues in them.

        Args:
            corpus: Any dialogues. Their scores and flags are not read.
        """
        self._require_alike(corpus)
        if (recoding := self._recoding) is None:
            return corpus
        return once((recoding, corpus), lambda: recoding.apply(corpus, self.n_threads))

    # Rewards

    @property
    def discount(self) -> float:
        """The γ that the fitted rewards are to be discounted by."""
        return self._reward.gamma

    def decision_rewards(self, corpus: Corpus) -> Floats:
        return self._reward.rewards(self.recode(corpus), False, self.n_threads)

    def _unanchored(self, corpus: Corpus, start_bonus: bool) -> Floats:
        return self._reward.rewards(self.recode(corpus), start_bonus, self.n_threads)

    def _unpaid(self, corpus: Corpus, start_bonus: bool) -> Floats | float:
        return self._reward.offset if start_bonus else self.baselines(corpus)

    def predict(self, corpus: Corpus) -> Floats:
        """An estimated score per dialogue: its baseline plus the discounted sum of its rewards.

        One that was cut off is predicted its return so far, plus the discounted value of its last state.

        Args:
            corpus: Any dialogues. Their scores and flags are not read.
        """
        corpus = self.recode(corpus)
        scores = self._reward.returns(corpus, self.n_threads)
        scores += self._reward.offset
        return scores

    def baselines(self, corpus: Corpus) -> Floats:
        """Per dialogue, what to add to the discounted sum of its `rewards` to get its prediction.

        It depends on the first state alone. It is optimistic, and no forecast of the score: rewards are
        measured against the best policy that the planner found.

        Args:
            corpus: Any dialogues.
        """
        corpus = self.recode(corpus)
        return self._reward.baselines(corpus)

    def step_reward(
        self, state: State, action: Any, next_state: State | None, *, done: bool, first: bool = False
    ) -> float:
        """The reward of one transition, for a live agent. It equals the one that `rewards` gives.

        Args:
            state: A dict of raw values by column. Other keys are ignored.
            action: Its label, or for several action columns a tuple or dict of labels.
            next_state: The state that the action led to.
            done: Whether the dialogue ended, which makes `next_state` its final state. One that was merely
                cut off did not.
            first: Add the start bonus of `rewards`. Leave it out to train an agent, on the first turn too.
        """
        if type(first) is not bool or type(done) is not bool:
            first, done = truth("first", first), truth("done", done)
        # The property only raises the error of an unfitted model, and a live agent need not pay for it.
        reward: float = (self._last_fit or self._fitted).learnt.step(state, action, next_state, first, done)
        return reward

    # Policies

    @property
    @abstractmethod
    def greedy_policy(self) -> GreedyPolicy:
        """The papers' policy: the best logged action in each state, however thin the evidence."""

    @property
    def policy(self) -> SafePolicy:
        """The policy to deploy: the logged behaviour, changed only where the log supports a change."""
        return self._reward.policy

    def safe_policy(
        self, *, fixed_actions: Iterable[Any] = (), min_count: int = MIN_COUNT, randomised: bool | None = None
    ) -> SafePolicy:
        """`policy` with other settings. Keep the result: each call plans again.

        Args:
            fixed_actions: Those that the system is forced to take. They keep their logged probability.
            min_count: So does any action that was logged at most this often in a state.
            randomised: Whether the log chose its actions at random given the state. Only then may the policy
                favour a rare action or end sooner. The default is yes if it had propensities.
        """
        return SafePolicy.of(self._reward.evidence(), fixed_actions, min_count, randomised)

    # Drift

    def unseen_share(self, corpus: Corpus) -> float:
        """The share of a corpus's decisions whose state, action or ending the training data never held.

        Where `min_count` pooled some states, an ordinary state counts only if one of its labels is new. The
        state in which a dialogue was cut off counts in place of its ending.

        Args:
            corpus: Any dialogues.
        """
        corpus = self.recode(corpus)
        return drift.unseen_share(self._reward.space, corpus)

    def unlike(self, corpus: Corpus) -> NDArray[np.object_]:
        """Per dialogue, how it is unlike the training log, such as "new label in food", or "" if it is not.

        The other reasons are "new state", "new ending", "new action for its state" and "too long". Such a
        dialogue's prediction and rewards are guesses. `corpus.take(model.unlike(corpus) == "")` drops them.

        Args:
            corpus: Any dialogues.
        """
        corpus = self.recode(corpus)
        return drift.unlike(self._reward.space, self._reward.evidence().mdp, corpus)


def _with_recoding(reward: Reward, recoding: Recoding | None) -> Reward:
    # The parts of a reward share one space, and nobody else has seen it yet.
    vars(reward.space)["recoding"] = recoding
    return reward


def _recoding_of(reward: Reward) -> Recoding | None:
    return cast(Recoding | None, reward.space.recoding)


def require_discrete(model: object, user: str) -> DiscreteModel:
    """The model, if it has what only the methods on discrete states have. `user` is what needs that."""
    if isinstance(model, DiscreteModel):
        return model
    if isinstance(model, RewardModel):
        raise InputError(
            f"{user} needs a model of states and actions, such as tctl.AdditiveReward. "
            f"{type(model).__name__} rewards whole logs only: use its rewards(corpus) or predict(corpus)."
        )
    raise InputError(f"{user} needs a fitted model, such as tctl.load(path), not {type(model).__name__}.")
