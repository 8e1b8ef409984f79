"""Folds for cross-validation, which keep each group's dialogues together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._core.studies.splits import Role
from tctl._util.codes import rank_keys
from tctl._util.limits import MAX_REPEATS
from tctl._util.types import Codes, Integers, Steps
from tctl.data.corpus import Corpus
from tctl.data.folds import dealt
from tctl.errors import InputError, whole_number

N_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """A log's groups dealt into blocks, and its blocks into folds: block b is in fold b % n_folds.

    A fold is one block, unless a jackknife wants smaller parts to leave out. None is empty.
    """

    #: Per dialogue.
    group: Integers
    block: Codes
    fold: Codes
    n_groups: int
    n_blocks: int
    n_folds: int

    @classmethod
    def of(cls, corpus: Corpus, seed: int, n_folds: int = N_FOLDS, n_blocks: int | None = None) -> Self:
        """Blocks get about equally many scored dialogues. A log with few groups gets fewer than it asks."""
        n_folds = whole_number("n_folds", n_folds, least=2, most=MAX_REPEATS)
        rng = np.random.default_rng(whole_number("seed", seed, least=0))
        group = groups_by_name(corpus)
        n_scored = np.bincount(group, ~np.isnan(corpus.score))
        n_groups = len(n_scored)
        n_blocks = min(n_blocks or n_folds, n_groups)
        n_folds = min(n_folds, n_blocks)

        block = dealt(n_scored, n_blocks, rng)[group]
        return cls(group, block, block % np.int32(n_folds), n_groups, n_blocks, n_folds)

    def __len__(self) -> int:
        return self.n_folds

    def roles(self, folds: range) -> Steps:
        """A split for each of these folds, which tests on it and trains on the others."""
        held_out = self.fold == np.array(folds)[:, None]
        return np.where(held_out, np.uint8(Role.TEST), np.uint8(Role.TRAIN))


def groups_by_name(corpus: Corpus) -> Integers:
    """Each dialogue's group, numbered by name, so that the order of the log does not matter."""
    grouped = corpus.group is not None
    names = corpus.groups if grouped else corpus.id_column
    group = np.arange(len(corpus)) if corpus.group is None else corpus.group
    if names is None or isinstance(names, np.ndarray):
        return np.unique(group if names is None else names[group], return_inverse=True)[1]
    from pyarrow import compute

    # Not `to_numpy`, which imports pandas.
    place = np.from_dlpack(compute.rank(names, tiebreaker="dense")).astype(np.int64) - 1
    return rank_keys(place[group], len(names))[0].astype(np.int64) if grouped else place


def count_groups(group: Integers) -> int:
    """How many there are among `groups_by_name`, for a study that needs two or more."""
    if not group.any():
        raise InputError(
            "The dialogues to be studied form one group, so none can be held out. Add other groups, or if "
            "the dialogues are independent, read the log with group=None (--group '')."
        )
    return int(group.max()) + 1
