"""The result of a convergence study."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tctl._util.blocks import Block, Detail, Notes, Palette, Plot, Section
from tctl._util.cells import Phrase, numbers
from tctl._util.table import Result, Table
from tctl._util.types import Floats, Offsets
from tctl._util.words import digits_for, plural

_CUTS_SHOWN = 20
# The share of states in which a policy from half of the log may differ, and still count as settled.
_SETTLED = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Convergence(Result):
    """How the values and the policy settle as groups are added: means over the orders, with a row per cut.

    Attributes:
        sizes: the number of groups in each cut.
        states: the labels of the whole corpus's states, which are the columns of `values`.
        values: each state's V. One that is rare in a cut has the pooled state's. NaN if no order gave it one.
        diffs: the number of states whose action is not the one that the whole corpus gives.
        ecr, held_out_ecr: the policy's expected cumulative reward on the cut's own groups, and on the others.
            The last cut has no others, and those just before it are noisy.
        n_orders: the number of random orders.
        outcome: what the policy maximises.
        notes: what was also given as warnings.

    Example:
        >>> import tctl
        >>> study = tctl.convergence(tctl.simulate.tutor(20), state=["correctness"], max_cuts=4, warn=False)
        >>> study.sizes.tolist(), float(study.diffs[-1])
        ([5, 10, 15, 20], 0.0)
    """

    sizes: Offsets
    states: Table
    values: Floats
    diffs: Floats
    ecr: Floats
    held_out_ecr: Floats
    n_orders: int
    outcome: str
    notes: tuple[str, ...]

    def table(self) -> Table:
        """A row per cut."""
        return Table(
            {"groups": self.sizes, "diffs": self.diffs, "ecr": self.ecr, "held_out_ecr": self.held_out_ecr}
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values."""
        plain = {name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in vars(self).items()}
        return plain | {"states": list(self.states)}

    def blocks(self) -> list[Block]:
        introduction = (
            f"The policy is refitted as groups are added, in {self.n_orders} random orders. With enough of "
            "them, the held-out value stops rising and the in-sample one comes down to meet it. Diffs "
            "counts the states whose action is not yet the whole log's. Towards the right, few groups are "
            "left to hold out, so the held-out line is less sure."
        )
        stride = -(-len(self.sizes) // _CUTS_SHOWN)
        rows = slice((len(self.sizes) - 1) % stride, None, stride)
        digits = max(3, digits_for([*self.held_out_ecr, *self.ecr]))
        table = {
            "groups": numbers(self.sizes[rows]),
            "held-out ECR": numbers(self.held_out_ecr[rows], digits),
            "in-sample ECR": numbers(self.ecr[rows], digits),
            "diffs": numbers(self.diffs[rows], 2),
        }
        blocks: list[Block] = [
            self._large_enough(),
            Detail([introduction]),
            "Convergence as groups are added (state: " + Phrase.listing(self.states.columns) + "):",
            Plot("Held-out and in-sample ECR as groups are added", self._draw, table),
        ]
        return [Notes(self.notes), Section("Is the log large enough?", blocks)]

    def _draw(self, axes: Any, palette: Palette) -> None:
        # The last cut holds every group, so nothing is left to hold out.
        cuts = np.flatnonzero(np.isfinite(self.held_out_ecr))
        sizes, style = self.sizes[cuts], {"marker": "o" if len(cuts) < _CUTS_SHOWN else None, "ms": 4}
        axes.plot(sizes, self.held_out_ecr[cuts], color=palette.main, label="Held out", **style)
        axes.plot(sizes, self.ecr[cuts], "--", color=palette.second, label="In-sample", **style)
        axes.set(xlabel="Groups fitted on", ylabel="ECR")
        axes.locator_params(axis="x", integer=True)

    def _large_enough(self) -> str:
        """Judged at half of the log, since every order ends on the same policy, right or not."""
        half = int(np.searchsorted(self.sizes[:-1], self.sizes[-1] // 2))
        half = min(half, len(self.sizes) - 2)
        diffs, n_states = self.diffs[half], self.values.shape[1]
        evidence = (
            f"fitted on {self.sizes[half]:,} of the {self.sizes[-1]:,} groups, the policy differs from the "
            f"whole log's in {diffs:.1f} of {plural(n_states, 'state')} on average."
        )
        if diffs <= _SETTLED * n_states:
            return f"The log is large enough for the policy to settle: {evidence}"
        return (
            f"The log is not shown to be large enough for the policy to settle: {evidence} That costs little "
            "where two actions are about equally good."
        )
