"""A learnt reward in the forms that trainers of language models take. Nothing here imports one."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tctl._util.types import Floats
from tctl.arrays.returns import discounted_returns
from tctl.data.corpus import Corpus
from tctl.errors import InputError, tell, truth
from tctl.rewards import RewardModel
from tctl.transcripts.dialects import message_list
from tctl.transcripts.features import Features
from tctl.transcripts.live import LiveRewards

__all__ = ["advantages", "trl_reward"]


def trl_reward(
    model: RewardModel, *, group: str | None = None, done: bool = True, features: Features | None = None
) -> Callable[..., list[float | None]]:
    """A reward function for `reward_funcs=` of TRL's `GRPOTrainer`: the return of each prompt and completion.

    That trainer takes one number per completion, so every turn of a run gets the same credit, and what you
    gain is a score for runs that nobody rated. Audit a reward before you train on it.

    By default `ContentReward` does not read the agent's prose, so it hardly tells two replies apart until
    something answers them. For a policy that writes only prose, fit with `agent_text=True`, which lets words
    alone earn reward. A completion that cannot be read gets the lowest reward so far, with a warning.

    Args:
        model: One that was fitted on transcripts.
        group: The dataset's column that names each prompt's task, if the model was fitted with groups.
        done: Whether a completion ends its conversation. Pass False if it is one turn of a longer one, since
            an early ending earns little.
        features: The feature function, if the model was fitted with one.

    Returns:
        A function of `prompts` and `completions`, each a list of texts or of lists of messages. It pickles.

    Example:
        >>> import tctl.trainers
        >>> chats = tctl.simulate.shop_chats(300)
        >>> reward = tctl.trainers.trl_reward(tctl.ContentReward().fit(tctl.read_transcripts(chats)))
        >>> best, worst = (pick(chats, key=lambda chat: chat["score"])["messages"] for pick in (max, min))
        >>> high, low = reward(prompts=[best[:1], worst[:1]], completions=[best[1:], worst[1:]])
        >>> high > low
        True
    """
    LiveRewards(model, features=features)  # A model that cannot be used fails now, and not in the first step.
    return _CompletionReward(model, group, truth("done", done), features)


@dataclass(eq=False)
class _CompletionReward:
    model: RewardModel
    group: str | None
    done: bool
    features: Features | None

    def __post_init__(self) -> None:
        # TRL logs the reward under it.
        self.__name__ = f"tctl_{self.model.name}"
        self._lowest = math.inf

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        if self.group is not None and self.group not in columns:
            raise InputError(f"group= must name a column of the dataset, and {self.group!r} is not one.")
        groups = [None] * len(prompts) if self.group is None else columns[self.group]
        if not len(prompts) == len(completions) == len(groups):
            raise InputError(f"There are {len(prompts):,} prompts, so give as many completions and groups.")
        returns: list[float | None] = []
        faults: dict[int, InputError] = {}
        for i, run in enumerate(zip(prompts, completions, groups, strict=True)):
            try:
                returns.append(self._return(*run))
            except InputError as fault:
                returns.append(None)
                faults[i] = fault
        self._lowest = min([self._lowest, *(value for value in returns if value is not None)])
        # One wild completion must neither end a long run nor pay. If none was ever read, the set-up is wrong.
        for i, error in faults.items():
            if self._lowest == math.inf:
                raise error
            tell([f"A completion could not be read, and gets the lowest reward so far. {error}"], True)
            returns[i] = self._lowest
        return returns

    def _return(self, prompt: Any, completion: Any, group: object) -> float | None:
        """None, which TRL skips, if the agent never acted."""
        live = LiveRewards(self.model, features=self.features, group=group)
        rewards = live.rewards(
            [*_messages(prompt, "user"), *_messages(completion, "assistant")], done=self.done
        )
        return float(_to_come(rewards, self.model)[0]) if len(rewards) else None


def _messages(part: Any, role: str) -> list[Any]:
    return [{"role": role, "content": part}] if isinstance(part, str) else message_list(part)


def advantages(
    model: RewardModel,
    runs: Sequence[Sequence[Any]] | Corpus,
    *,
    groups: Sequence[Hashable] | None = None,
    features: Features | None = None,
) -> list[Floats]:
    """An advantage for each turn of some finished runs, for a trainer that can give turns their own.

    It is the reward still to come from that turn on, less its mean over the group's runs at the same turn. So
    the first turn gets GRPO's advantage, unscaled, and a later one is not blamed for what came before it.
    A run that has ended counts 0 in that mean, and a run alone in its group keeps its own values.

    Give each token of a turn that turn's advantage: in `inputs["advantages"]` of a subclass of TRL's
    `GRPOTrainer`, or in verl's `data.batch["advantages"]`. Neither has been run in a trainer.

    Args:
        model: One that was fitted on transcripts, or any model if `runs` is a corpus.
        runs: A list of messages for each run, or a corpus.
        groups: Each run's task. None takes a corpus's own groups, or else all the runs as one group.
        features: The feature function, if the model was fitted with one and `runs` are messages.

    Returns:
        An array per run, with a value for each assistant message, in points of the score.

    Example:
        >>> import tctl.trainers
        >>> chats = tctl.simulate.shop_chats(300)
        >>> model = tctl.ContentReward().fit(tctl.read_transcripts(chats))
        >>> runs = [pick(chats, key=lambda chat: chat["score"])["messages"] for pick in (max, min)]
        >>> best, worst = tctl.trainers.advantages(model, runs)
        >>> bool(best[0] > 0 > worst[0])
        True
    """
    if groups is not None and len(groups) != len(runs):
        raise InputError(f"groups= needs a label for each of the {len(runs):,} runs, not {len(groups):,}.")
    labels: list[Any] = [None] * len(runs) if groups is None else list(groups)
    if isinstance(runs, Corpus):
        rewards = np.split(model.rewards(runs), runs.offsets[1:-1])
        labels = runs.group.tolist() if groups is None and runs.group is not None else labels
    else:
        rewards = [
            LiveRewards(model, features=features, group=label).rewards(run, done=True)
            for run, label in zip(runs, labels, strict=True)
        ]

    to_come, by_group = [_to_come(each, model) for each in rewards], defaultdict(list)
    for label, run in zip(labels, to_come, strict=True):
        by_group[label].append(run)
    # A run that is alone has nothing to be compared with, and keeps its own values.
    for alike in (each for each in by_group.values() if len(each) > 1):
        total = np.zeros(max(map(len, alike)))
        for run in alike:
            total[: len(run)] += run
        for run in alike:
            run -= total[: len(run)] / len(alike)
    return to_come


def _to_come(rewards: Floats, model: RewardModel) -> Floats:
    return discounted_returns(rewards, [0, len(rewards)], model.discount)
