"""Labels for what each side says: the user's messages become states, and the agent's replies actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tctl._util import archive
from tctl._util.types import Flags, Integers
from tctl.data.content import REPLY, is_agents
from tctl.data.corpus import Corpus
from tctl.data.labels import LabelRows, Labels, action_text, as_actions
from tctl.errors import InputError
from tctl.rewards.recoding.clusters import Clusters, sizes_of

HEARD = "heard"
_NOTHING, _OTHER = "(nothing)", "(other)"

#: A log's distinct actions, and each decision's.
type Actions = tuple[LabelRows, Integers]


@dataclass(frozen=True, eq=False)
class _Speaker:
    column: str
    clusters: Clusters

    def _messages(self, corpus: Corpus) -> Any:
        if self.column not in corpus.content.text:
            raise InputError(
                f"The model's states are learnt from the text {self.column!r}, but the log was read without "
                "it. Read it with the model's read_options."
            )
        return corpus.content.text[self.column]

    def _find(self, message: str) -> int:
        import pyarrow as pa

        return int(self.clusters.find(pa.array([message], pa.large_string()), 1)[0])

    def to_tree(self) -> archive.Tree:
        return {"column": self.column, **self.clusters.to_tree()}

    @classmethod
    def from_tree(cls, tree: archive.Tree | None) -> Self | None:
        return None if tree is None else cls(str(tree["column"]), Clusters.from_tree(tree))


class AgentWordings(_Speaker):
    @classmethod
    def learn(cls, corpus: Corpus) -> Self | None:
        """None if the log names all its actions, or lacks the agent's words."""
        column, replies = (
            next(filter(is_agents, corpus.content.text), None),
            np.flatnonzero(_is_reply(corpus)),
        )
        if column is None or not len(replies):
            return None
        group = _groups(corpus).repeat(corpus.lengths)[replies]
        return cls(column, Clusters.learn(corpus.content.text[column], replies, group))

    @cached_property
    def _labels(self) -> list[str]:
        return [REPLY, *(f"say “{name}”" if name else REPLY for name in self.clusters.names)]

    def actions(self, corpus: Corpus, n_threads: int | None) -> Actions:
        logged = corpus.actions.columns[0]
        worded = len(logged) + self.clusters.find(self._messages(corpus), n_threads)
        as_logged = corpus.actions.codes[corpus.transitions.action, 0][corpus.steps]
        labels, code = Labels.of(logged.name, [*logged.spellings, *self._labels], logged.case)
        rows = LabelRows((labels,), np.arange(len(labels), dtype=np.int32)[:, None])
        return rows, code[np.where(_is_reply(corpus), worded, as_logged)]

    def action(self, logged: str, words: str) -> str:
        return self._labels[self._find(words)] if logged == REPLY else logged

    @classmethod
    def from_tree(cls, tree: archive.Tree | None) -> Self | None:
        archive.require(tree is None or not tree["answers"], "answers")
        return super().from_tree(tree)


class UserMessages(_Speaker):
    @classmethod
    def learn(cls, corpus: Corpus, columns: tuple[str, ...], actions: Actions) -> Self | None:
        """From the messages that were answered. None if there is no column of text."""
        import pyarrow as pa

        if not columns:
            return None
        column = "user" if "user" in columns else columns[0]
        messages = pa.concat_arrays([_opening(corpus, column), corpus.content.text[column]])
        before = len(corpus) - 1 + np.arange(corpus.n_decisions)
        before[corpus.offsets[:-1]] = np.arange(len(corpus))
        rows, action = actions
        answers = list(map(action_text, as_actions(rows.decode(np.arange(len(rows))))))
        group = _groups(corpus).repeat(corpus.lengths)
        return cls(column, Clusters.learn(messages, before, group, (answers, action)))

    @cached_property
    def _labels(self) -> list[str]:
        cued = (f"calls for {answer.removeprefix('say ')}" for answer in self.clusters.answers)
        return [_OTHER, *(name or _OTHER for name in self.clusters.names), *cued, _NOTHING]

    def column_of(self, corpus: Corpus, n_threads: int | None) -> tuple[Labels, Integers]:
        """A code for what was said before each dialogue's first decision, and then after each decision."""
        parts = _opening(corpus, self.column), self._messages(corpus)
        found = [np.where(sizes_of(part), self.clusters.find(part, n_threads), -1) for part in parts]
        labels, code = Labels.of(HEARD, self._labels, "keep")
        return labels, code[np.concatenate(found)]

    def label(self, message: str | None) -> str:
        return self._labels[self._find(message) if message else -1]


def _groups(corpus: Corpus) -> Integers:
    return np.arange(len(corpus)) if corpus.group is None else np.asarray(corpus.group)


def _opening(corpus: Corpus, column: str) -> Any:
    import pyarrow as pa

    return corpus.content.opening_text.get(column, pa.nulls(len(corpus), pa.large_string()))


def _is_reply(corpus: Corpus) -> Flags:
    """Per decision, whether the log gave it no name of its own."""
    labels, *others = corpus.actions.columns
    code = -1 if others else labels.code(REPLY, case="keep")
    is_reply: Flags = (corpus.actions.codes[corpus.transitions.action, 0] == code)[corpus.steps]
    return is_reply
