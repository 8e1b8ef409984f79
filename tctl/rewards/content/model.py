"""`ContentReward`, as users meet it."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._util import archive
from tctl._util.types import Floats
from tctl.data.corpus import Corpus
from tctl.data.cut_off import require_an_ending
from tctl.data.scores.ratings import Ratings
from tctl.errors import truth
from tctl.rewards.content import drift
from tctl.rewards.content.fit import fit_value
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.content.value import ContentValue
from tctl.rewards.with_states import ModelWithStates


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ContentReward(ModelWithStates):
    """Learns a reward from what was said and done: words, tool calls, numbers and any state columns.

    A turn earns the change in the score to expect, and a dialogue's rewards sum to its prediction less the
    mean score. A repeat can only cost, and an ending unlike any in the log is worth little.
    It gives no policy.

    Words and pairs of words are hashed, in any script, and later messages count for more. Where a `group`
    recurs in a log with calls, it is a task, and its calls get weights of their own. Hidden facts and
    `completed` teach through the dialogues that have no score, and predictions never read them. A saved model
    holds names of columns, tools, actions and states, but only hashes of words, arguments and groups.

    Train on the rewards, but do not look to them for the step that went wrong. Run `tctl.audit` first, and
    mind what it cannot see. A call that went with success is paid wherever it succeeds, even with an empty
    result, so tools must refuse calls that make no sense. A tool that echoes its arguments lets the agent put
    words among the results.

    Args:
        states: How logged columns become labels, as for the other methods.
        agent_text: Also read the agent's own prose. That ranks logs better, but an agent that is trained on
            the reward can then earn it with words alone.
        clip_outliers: True clips scores that lie far outside the rest. False says that a score such as −99
            is real, where the default refuses it as ambiguous.
        n_threads: The default is every core that the process may use. It changes no bit of the result.

    Example:
        >>> import tctl
        >>> def chat(answer):
        ...     return [{"role": "assistant", "content": "Try this."}, {"role": "user", "content": answer}]
        >>> log = [{"messages": chat("It works"), "score": 5}, {"messages": chat("Still broken"), "score": 1}]
        >>> model = tctl.ContentReward().fit(tctl.read_transcripts(log * 20))
        >>> model.predict(tctl.read_transcripts(log)).round().tolist()
        [5.0, 1.0]
    """

    agent_text: bool = False
    clip_outliers: bool | None = None

    name = "content"

    def learn(self, corpus: Corpus, notes: list[str]) -> ContentValue:
        require_an_ending(corpus)
        ratings = Ratings.of(corpus, self.clip_outliers)
        notes += ratings.notes
        inputs = Inputs.learn(corpus, self.states, truth("agent_text", self.agent_text), notes)
        return fit_value(corpus, inputs, ratings, self.n_threads, notes)

    @property
    def _value(self) -> ContentValue:
        value: ContentValue = self.learnt
        return value

    def _columns_read(self, learnt: ContentValue) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return learnt.inputs.states.names, learnt.inputs.actions.names

    def decision_rewards(self, corpus: Corpus) -> Floats:
        values = self._value.after_decisions(corpus, self.n_threads)
        rewards, first = np.diff(values, prepend=0), corpus.offsets[:-1]
        rewards[first] = values[first]
        return rewards

    def baselines(self, corpus: Corpus) -> Floats:
        self._require_alike(corpus)
        return np.full(len(corpus), self._value.mean)

    def predict(self, corpus: Corpus) -> Floats:
        # Adding up the rewards would round differently for dialogues that are worth the same.
        baselines = self.baselines(corpus)
        return baselines + self._value.after_decisions(corpus, self.n_threads)[corpus.offsets[1:] - 1]

    def unlike(self, corpus: Corpus) -> NDArray[np.object_]:
        """Per dialogue, how it is unlike the training log, such as "new tool", or "" if it is not.

        The other reasons are "new label in COLUMN", "far number in COLUMN" and "new words", where under
        a quarter of what was said has a weight. Such a dialogue's prediction and rewards are guesses.

        Args:
            corpus: Any dialogues.
        """
        self._require_alike(corpus)
        return drift.unlike(self._value, corpus, self.n_threads)

    def _unanchored(self, corpus: Corpus, start_bonus: bool) -> Floats:
        # Every dialogue has the same baseline, so there is no bonus to move.
        return self.decision_rewards(corpus)

    def _unpaid(self, corpus: Corpus, start_bonus: bool) -> Floats | float:
        return self._value.mean

    @property
    def read_options(self) -> dict[str, Any]:
        inputs, layout = self._value.inputs, self._fitted.layout
        options = super().read_options
        if inputs.texts and not layout.is_transcripts:
            options.setdefault("text", list(inputs.texts))
        if inputs.numbers:
            options.setdefault("numbers", list(inputs.numbers))
        if len(inputs.tasks) and layout.outcomes.get("group"):
            options["group"] = layout.outcomes["group"]
        return options

    @property
    def _format_version(self) -> int:
        return max(super()._format_version, 3)

    def to_saved(self) -> archive.Tree:
        return self._value.to_tree()

    def from_saved(self, saved: archive.Tree) -> ContentValue:
        return ContentValue.from_tree(saved)
