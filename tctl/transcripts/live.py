"""Rewards for a chat agent while it runs, from the same states as `read_transcripts` makes."""

from collections.abc import Sequence
from typing import Any

from tctl._util.types import Floats
from tctl.errors import InputError, truth
from tctl.rewards import ContentReward, DiscreteModel, RewardModel
from tctl.rewards.discrete.model import require_discrete
from tctl.transcripts.bookmark import BEGINNING, RunningChat
from tctl.transcripts.decisions import check_format
from tctl.transcripts.dialects import message_list
from tctl.transcripts.features import Features, check_features, own_states
from tctl.transcripts.live_readers import ContentReader, LearntStateReader, Reader, StateReader


class LiveRewards:
    """A model's rewards and states from the messages so far, in any dialect that `read_transcripts` takes.

    The rewards equal those of `model.rewards`, to the last bit. Keep one of these per running conversation,
    and pass the whole conversation each time, even if the agent's own context is shortened. While the list
    only grows, it is read from the last assistant message on. Any other list is read from its start. To
    change an earlier message, replace it: an edit inside the same dict is not noticed.

    Args:
        model: One that was fitted on transcripts.
        features: The feature function, if it was fitted with one.
        start_bonus: As in `model.rewards`.
        format: The dialect's name, to refuse any other.
        group: The conversation's task, for a model that has learnt from content which calls each task needs.

    Example:
        >>> import tctl
        >>> hello, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
        >>> runs = [{"messages": [hello, reply] * (1 + i % 2), "score": i % 2} for i in range(40)]
        >>> model = tctl.RewardShaping().fit(tctl.read_transcripts(runs), warn=False)
        >>> tctl.LiveRewards(model).rewards([hello, reply, hello, reply], done=True).shape
        (2,)
    """

    def __init__(
        self,
        model: RewardModel,
        *,
        features: Features | None = None,
        start_bonus: bool = False,
        format: str = "auto",
        group: object = None,
    ) -> None:
        if not isinstance(model, ContentReward):
            model = require_discrete(model, "LiveRewards")
        layout = model._fitted.layout
        check_features(layout.features if features is None else features)
        if features is None and not layout.fits_messages:
            raise InputError(
                "The model was fitted on a table, not on transcripts. Use model.step_reward, or pass a "
                "function that makes its state columns from the messages as features=."
            )
        if features is not None and layout.is_transcripts and layout.features is None:
            raise InputError("The model was fitted with the default features. Leave out features=.")
        self._model, self._chat = model, RunningChat(check_format(format))
        self._own = None if features is None else own_states(features, format)
        self._reader = self._reader_for(model, truth("start_bonus", start_bonus), group)

    def _reader_for(self, model: ContentReward | DiscreteModel, start_bonus: bool, group: object) -> Reader:
        chat, own, layout = self._chat, self._own, model._fitted.layout
        if isinstance(model, ContentReward):
            return ContentReader(chat, own, model._value, layout, group)
        if recoding := model._recoding:
            content = ContentReader(chat, own, recoding.value, layout, group)
            return LearntStateReader(chat, content, recoding, model, start_bonus)
        return StateReader(chat, own, model, start_bonus)

    def state(self, messages: Sequence[Any]) -> dict[str, Any]:
        """The state in which the agent writes its next message, for `policy.act`.

        Args:
            messages: The conversation so far.
        """
        return dict(self._reader.state(self._catch_up(messages, False)))

    def reward(self, messages: Sequence[Any], *, done: bool = False) -> float:
        """The reward of the latest assistant message.

        Ask once all that answers it has arrived: just before the agent's next message, or at the end.

        Args:
            messages: The whole conversation so far.
            done: Whether it is over.
        """
        if not (n_decisions := self._catch_up(messages, done)):
            raise InputError("There is no assistant message to reward yet. Ask after the agent has acted.")
        return self._reader.reward(n_decisions - 1, done)

    def rewards(self, messages: Sequence[Any], *, done: bool = False) -> Floats:
        """A reward for each assistant message so far, in order.

        Args:
            messages: The conversation so far.
            done: Whether it is over.
        """
        self._catch_up(messages, done)
        return self._reader.rewards(done)

    def expected_score(self, messages: Sequence[Any], *, done: bool = False) -> float:
        """The score that conversations like this one went on to get.

        A model on states gives the mean score of the logged conversations that came to the latest state. Its
        rewards are measured against the best policy, so they are not the changes in this figure.

        An assistant message that nothing has answered yet does not count, unless the conversation is over.

        Args:
            messages: The conversation so far.
            done: Whether it is over. The result is then the model's prediction.
        """
        n_decisions, said = self._catch_up(messages, done), self._chat.messages
        is_waiting = bool(said) and said[-1].role == "assistant" and not done
        return self._reader.expected_score(n_decisions - is_waiting, done)

    def _catch_up(self, messages: Sequence[Any], done: bool) -> int:
        """Returns the number of decisions so far."""
        chat, done = self._chat, done if type(done) is bool else truth("done", done)
        chat.read_on(message_list(messages))
        try:
            if self._own:
                n_kept = 0 if chat.start is BEGINNING else chat.start.n_decisions + 1
                self._own.follow(chat.logged, chat.messages, chat.turns, chat.rows, n_kept)
            self._reader.read(done)
        except BaseException:
            # The reader is left halfway, so the next call starts afresh.
            chat.bookmark = BEGINNING
            raise
        return len(chat.rows) - 1
