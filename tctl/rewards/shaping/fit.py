"""One fit: count the log, run the algorithms of tctl/_core/shaping/algorithms.pyx, and explain the result."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tctl._core.shaping import algorithms
from tctl._util.codes import share
from tctl._util.types import Floats
from tctl.errors import InputError
from tctl.mdp.counted_mdp import CountedMdp
from tctl.rewards.discrete.counts import DIALOGUES, DISCOUNT, GAIN, MASS, CountedLog
from tctl.rewards.shaping.batch_lspi import LspiOptions, relearn
from tctl.rewards.shaping.rewards import CorrectedReward, ShapedReward

# A mean correction below this share of the range of the final values changes next to nothing.
_NEGLIGIBLE = 1e-3


class ShapingFit:
    """Runs the algorithms on a counted log. `shaped` or `corrected` then gives the reward and the notes."""

    def __init__(self, log: CountedLog, settings: algorithms.Settings, lspi: LspiOptions | None) -> None:
        self.log, self.settings, self.lspi = log, settings, lspi
        self.sums = sums = log.by_edge(log.weighted)
        self.logged = sums if log.logged is log.weighted else log.by_edge(log.logged)
        self.mdp = CountedMdp(log.mdp.graph, log.mdp.edge_count)
        self.found = algorithms.Algorithms(self.mdp.graph, len(log.mdp.corpus.outcomes), settings)
        try:
            self.converged = self.found.fit(sums.visits, sums.returns, sums.endings, log.scale["gamma"])
        except OverflowError:
            raise InputError(
                "The returns overflow. Divide the scores by a constant, or raise gamma."
            ) from None

    def shaped(self) -> tuple[ShapedReward, list[str]]:
        """The result of Algorithm 1."""
        return self._finished(self._on_plain_space(), self.found.shaping)

    def corrected(self) -> tuple[CorrectedReward, list[str]]:
        """The result of Algorithm 2."""
        found, plain = self.found, self._on_plain_space()
        shaping = self._finished(plain, found.shaping)[0] if self.lspi else plain
        # The model's policy is the split space's, so the notes are too.
        aware, notes = self._finished(replace(plain, **self._values(found.aware)), found.aware)
        correction = algorithms.correction(aware.q, shaping.q)
        reward = CorrectedReward(
            shaping=shaping,
            aware=aware,
            offset=shaping.offset
            - self._per_score(self.sums.visits[:, 1] * correction.take(self.mdp.graph.edge_pair)),
            outcomes=self.log.mdp.corpus.outcomes,
            no_flag_is_outcome=found.no_flag_is_outcome,
            is_split=np.array(found.is_split, np.bool_),
            split_value=np.array(found.split_value),
            unflagged_value=np.asarray(found.aware.ending_value)[:, 0].copy(),
            dialogues=self.logged.endings[..., DIALOGUES].copy(),
        )
        return reward, notes + _why_no_correction(reward)

    def _on_plain_space(self) -> ShapedReward:
        log, found = self.log, self.found
        return ShapedReward(
            space=log.mdp.space,
            mdp=self.mdp,
            fingerprint=log.fingerprint,
            gamma=log.scale["gamma"],
            floor=log.scale["floor"],
            converged=self.converged,
            final_value=np.array(found.final_value),
            is_pooled=np.array(found.is_pooled, np.bool_),
            ending_score=self._ending_scores(),
            feature_weights=None,
            **self._values(found.shaping),
        )

    def _values(self, found: algorithms.Shaped) -> dict[str, Any]:
        """What differs between the two state spaces."""
        returns = self.sums.endings[..., DISCOUNT] * np.asarray(found.ending_value)
        return {
            "value": np.array(found.value),
            "q": np.array(found.q),
            "choice": np.array(found.policy),
            "n_iter": found.n_iter,
            "offset": self.log.mean_score - self._per_score(returns),
        }

    def _finished(self, reward: ShapedReward, found: algorithms.Shaped) -> tuple[ShapedReward, list[str]]:
        notes = [*self.log.ratings.notes, *_shaping_notes(reward, self.settings["max_iter"])]
        if self.lspi:
            reward, lspi_notes = relearn(reward, self.sums, np.array(found.ending_value), self.lspi)
            notes += lspi_notes
        return reward, notes

    def _per_score(self, returns: Floats) -> float:
        """The scored dialogues' mean return, from parts of their total. An offset takes it away again."""
        return float(returns.sum()) / self.log.ratings.extent["n_scored"]

    def _ending_scores(self) -> Floats:
        """Each ending edge's mean score less the mean of all, or 0 if it has none."""
        endings, mean_gain = self.logged.endings, self.logged.mean_score - self.log.scale["floor"]
        # NumPy is slow to sum along a short axis.
        scored, gain = (reduce(np.add, endings[..., field].T) for field in (MASS, GAIN))
        return share(gain - scored * mean_gain, scored)


def _shaping_notes(reward: ShapedReward, max_iter: int) -> list[str]:
    notes = []
    if n_pooled := np.count_nonzero(reward.is_pooled):
        notes.append(
            f"{n_pooled:,} final states held one scored dialogue each, over half of all, so they share one "
            "value instead of memorising a score. Keep fewer features in final states: "
            "States(final=[...]), or --final."
        )
    if not reward.converged:
        notes.append(f"Policy iteration stopped at max_iter={max_iter} before it converged. Raise max_iter.")
    return notes


def _why_no_correction(reward: CorrectedReward) -> list[str]:
    if not np.count_nonzero(reward.is_split):
        if not reward.dialogues[:, 1:].any():
            return [
                "The log has no completion flags, so TCTL gives no correction and equals reward shaping. "
                "Log them as 'completed', or name their column or field with completed= (--completed)."
            ]
        alike = np.count_nonzero(reward.dialogues.sum(axis=0)) == 1
        why = "every dialogue has the same flag" if alike else "each final state has only one outcome"
        return [f"TCTL gives no correction and equals reward shaping: {why}, so there is nothing to split."]
    counts = reward.shaping.mdp.pair_count
    total = np.abs(reward.correction[:-1] * counts).sum()
    if total <= _NEGLIGIBLE * (reward.split_value.max() - reward.split_value.min()) * counts.sum():
        return [
            "TCTL gives almost no correction, because the routes into each final state have about the "
            "same outcomes: the final state already shows how the dialogue got there, or the flag does "
            "not bear on the score. It matters when routes with different success rates end alike, as "
            "with States(final=[])."
        ]
    return []
