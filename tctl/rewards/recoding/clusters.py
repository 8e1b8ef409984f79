"""Sorts one speaker's messages into a few kinds, by k-means on their hashed words and pairs of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tctl._core.content.words import N_BUCKETS, TextColumn, ngram_buckets
from tctl._util import archive, parallel
from tctl._util.codes import share
from tctl._util.types import Floats, Integers, Offsets
from tctl.rewards.recoding.cues import MOST_CUES, learn_cues
from tctl.rewards.recoding.naming import FEWEST_GROUPS, common_phrases

_N_CLUSTERS, _MOST_TERMS = 12, 4000
_MOST_MESSAGES, _MOST_BYTES = 5000, 1 << 20
# In characters. Only so much of each message is learnt from.
_LONGEST_MESSAGE = 4000
_N_STARTS, _MOST_ROUNDS = 3, 12
_PIECE_BYTES = 1 << 20
# No fit comes near it, and no sum of such weights overflows.
_LARGEST = 1e12


@dataclass(frozen=True, eq=False)
class Clusters:
    #: The buckets that many dialogues share, and for each a weight per cluster.
    terms: Offsets
    weights: Floats
    #: Per cluster, or "" if its messages share no phrase. Clusters of one name count as one.
    names: tuple[str, ...]
    #: The answers that some messages call for, and a column of weights for each. These come before clusters.
    answers: tuple[str, ...]
    cues: Floats

    @classmethod
    def learn(
        cls,
        messages: Any,
        rows: Integers,
        group: Integers,
        answered: tuple[Sequence[str], Integers] | None = None,
    ) -> Self:
        """From some `rows` of an Arrow column. No score plays a part.

        `group` is per row, and so are the codes in `answered`, which come after their labels.
        """
        from pyarrow import compute

        rng = np.random.default_rng(0)
        sizes = sizes_of(messages)[rows]
        picked = rng.permutation(np.flatnonzero(sizes))[:_MOST_MESSAGES]
        picked = picked[: max(sizes[picked].cumsum().searchsorted(_MOST_BYTES), _MOST_MESSAGES // 10)]
        messages = compute.utf8_slice_codeunits(messages.take(rows[picked]), 0, _LONGEST_MESSAGE)
        group = group[picked]

        buckets, offsets = ngram_buckets(TextColumn(messages), 0, len(messages))
        uses = np.sort(group.astype(np.int64).repeat(np.diff(offsets)) * N_BUCKETS + buckets)
        n_groups = np.bincount(uses[np.diff(uses, prepend=-1) > 0] % N_BUCKETS)
        terms = np.flatnonzero(n_groups >= FEWEST_GROUPS)
        terms = np.sort(terms[np.argsort(-n_groups[terms], kind="stable")[:_MOST_TERMS]])
        if not len(terms):
            return cls(terms, np.empty((0, 0)), (), (), np.empty((0, 0)))

        counts = _counts(buckets, offsets, _column_of_bucket(terms), len(terms))[:, :-1]
        counts.sum_duplicates()
        rarity = np.log1p(len(messages) / np.bincount(counts.indices))
        vectors = counts.multiply(rarity).tocsr()
        lengths = np.sqrt(vectors.power(2).sum(axis=1))
        vectors = vectors.multiply(share(np.ones(len(lengths)), lengths)[:, None]).tocsr()[lengths > 0]
        centres, _ = max((_k_means(vectors, rng) for _ in range(_N_STARTS)), key=lambda found: found[1])

        weights = centres * rarity[:, None]
        cluster = np.where(lengths > 0, (counts @ weights).argmax(axis=1), -1)
        names = common_phrases(messages, cluster, group, weights.shape[1])
        if answered is None:
            return cls(terms, weights, names, (), weights[:, :0])
        labels, codes = answered
        cued, cues = learn_cues(counts, cluster + 1, codes[picked])
        return cls(terms, weights, names, tuple(labels[code] for code in cued), cues)

    @cached_property
    def _tables(self) -> tuple[Integers, Floats]:
        """Each bucket's row, and by row: 1 for a known term, then the clusters' weights and the cues'."""
        known = np.column_stack([np.ones(len(self.terms)), self.weights, self.cues])
        return _column_of_bucket(self.terms), np.pad(known, ((0, 1), (0, 0)))

    def find(self, messages: Any, n_threads: int | None) -> Integers:
        """Per message of an Arrow column: 0 if it is like none, else 1 + its place in names + answers."""
        column, (row_of_bucket, weights) = TextColumn(messages), self._tables
        parts, first_cue = (
            parallel.pieces(len(messages), messages.nbytes // _PIECE_BYTES),
            1 + len(self.names),
        )

        def of_piece(i: int) -> Any:
            buckets, offsets = ngram_buckets(column, parts[i].start, parts[i].stop)
            products = _counts(buckets, offsets, row_of_bucket, len(self.terms)) @ weights
            is_cued = (products[:, first_cue:] > np.sqrt(products[:, :1])).any(axis=1)
            products[:, 0] = products[is_cued, :first_cue] = products[~is_cued, first_cue:] = 0
            return products.argmax(axis=1)

        return np.concatenate(parallel.run(of_piece, len(parts), n_threads))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    def to_tree(self) -> archive.Tree:
        return self.__getstate__()

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        terms = archive.array(tree, "terms", np.int64, None, below=N_BUCKETS)
        names, answers = archive.texts(tree, "names"), archive.texts(tree, "answers")
        weights = archive.array(tree, "weights", np.float64, len(terms), len(names))
        cues = archive.array(tree, "cues", np.float64, len(terms), len(answers))
        archive.require(len(names) <= _N_CLUSTERS and len(answers) <= MOST_CUES, "clusters")
        archive.require(all(np.all(np.abs(part) < _LARGEST) for part in (weights, cues)), "clusters")
        return cls(terms, weights, names, answers, cues)


def sizes_of(messages: Any) -> Any:
    """In bytes, with 0 for a null."""
    from pyarrow import compute

    return compute.binary_length(messages).fill_null(0).to_numpy()


def _column_of_bucket(terms: Offsets) -> Integers:
    """Every other bucket shares one more column."""
    column = np.full(N_BUCKETS, len(terms), np.int32)
    column[terms] = np.arange(len(terms))
    return column


def _counts(buckets: Integers, offsets: Offsets, column_of_bucket: Integers, n_terms: int) -> Any:
    from scipy import sparse

    entries = np.ones(len(buckets)), column_of_bucket.take(buckets), offsets
    return sparse.csr_array(entries, shape=(len(offsets) - 1, n_terms + 1))


def _k_means(vectors: Any, rng: np.random.Generator) -> tuple[Floats, float]:
    """For rows of length 1: a column per centre, and the rows' total cosine with their nearest."""
    n_rows = vectors.shape[0]
    seeds: list[Floats] = []
    distance = np.ones(n_rows)
    while len(seeds) < _N_CLUSTERS and distance.max() > 1e-9:
        seeds.append(vectors[[rng.choice(n_rows, p=distance / distance.sum())]].toarray()[0])
        distance = np.minimum(distance, np.maximum(1 - vectors @ seeds[-1], 0))
    centres, nearest = np.column_stack(seeds), np.full(n_rows, -1)
    for _ in range(_MOST_ROUNDS):
        cosines = vectors @ centres
        before, nearest = nearest, cosines.argmax(axis=1)
        if np.array_equal(before, nearest):
            break
        centres = vectors.T @ (nearest[:, None] == np.unique(nearest)).astype(np.float64)
        centres /= np.sqrt((centres**2).sum(axis=0))
    return centres, float(cosines.max(axis=1).sum())
