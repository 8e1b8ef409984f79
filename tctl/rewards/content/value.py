"""What a content model learns: the value of a dialogue so far."""

import mmap
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tctl._core.content import logged
from tctl._core.content.listener import Signal
from tctl._core.content.products import N_LANES
from tctl._core.content.running import RunningValue
from tctl._core.content.words import N_BUCKETS
from tctl._util import archive
from tctl._util.types import Floats, Offsets
from tctl.data.corpus import Corpus
from tctl.errors import finite_number
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.content.rows import Lanes, traced

# The members of the kernels' `Curves`, by their shapes.
_CURVES = {"lowest": (), "highest": (), "intercept": (), "likeness": (2,), "progress": (2,), "variety": (2,)}
_CURVES |= {"knots": (3,), "levels": (3,), "slopes": (3,)}
# No fit comes near it, and no sum of such numbers overflows.
_LARGEST = 1e12


def table_of(inputs: Inputs, keys: Offsets, weights: Any) -> Lanes:
    """Weights by key, as the kernels look them up. Pages that stay zero take no memory."""
    # `np.zeros` may clear memory that it has used before, which takes longer than a small fit.
    pages = mmap.mmap(-1, inputs.listener().n_blocks * N_BUCKETS * N_LANES * 4, access=mmap.ACCESS_COPY)
    table = np.frombuffer(pages, np.float32).reshape(-1, N_LANES)
    table[keys, : weights.shape[1]] = weights
    return table


@dataclass(frozen=True, eq=False)
class ContentValue:
    """V: the score of a dialogue that has ended, or the score to expect of one that is still running."""

    inputs: Inputs
    #: The features that have weights, and for each a weight for the score and one for having ended.
    keys: Offsets
    weights: Lanes
    #: From the products with those weights to a standard score. See `worth.pxd`.
    curves: dict[str, Any]
    #: Of the training scores. The mean is V before the first decision.
    mean: float
    spread: float

    @cached_property
    def _table(self) -> Lanes:
        table = table_of(self.inputs, self.keys, self.weights)
        # The other two lanes only pass on a signal each.
        table[Signal.PROGRESS, 2] = table[Signal.VARIETY, 3] = 1
        return table

    def after_decisions(self, corpus: Corpus, n_threads: int | None) -> Floats:
        """V after each decision, less the mean."""
        done = corpus.steps >= np.int64(corpus.transitions.n_inner)
        log = self.inputs.log_of(corpus)
        trace = traced(self.inputs, log, np.arange(len(corpus)), corpus.lengths, self._table, n_threads)
        return self.spread * logged.values(trace, done.view(np.uint8), self.curves)

    def follow(self, group: object = None) -> RunningValue:
        """For one dialogue while it runs. Its values are in units of `spread`, from the mean."""
        return RunningValue(self.inputs.listener(), self._table, self.curves, self.inputs.task_of(group))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def to_tree(self) -> archive.Tree:
        curves = {name: np.array(self.curves[name], np.float64) for name in _CURVES}
        return self.__getstate__() | {"inputs": self.inputs.to_tree(), "curves": curves}

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        inputs = Inputs.from_tree(tree["inputs"])
        keys = archive.array(tree, "keys", np.int64, None, below=inputs.listener().n_blocks * N_BUCKETS)
        weights = archive.array(tree, "weights", np.float64, len(keys), 2)
        curves = {name: archive.array(tree["curves"], name, np.float64, *_CURVES[name]) for name in _CURVES}
        archive.require(
            all(np.all(np.abs(part) < _LARGEST) for part in (weights, *curves.values())), "weights"
        )
        archive.require(curves["lowest"] + 1 / _LARGEST < curves["highest"], "curves")
        mean, spread = finite_number("mean", tree["mean"]), finite_number("spread", tree["spread"], least=0)
        reach = float(abs(curves["lowest"])) + float(abs(curves["highest"]))
        archive.require(np.isfinite(abs(mean) + 2 * spread * reach), "spread")
        listed = {name: part.tolist() for name, part in curves.items()}
        return cls(inputs, keys, weights.astype(np.float32), listed, mean, spread)
