"""The methods that learn a per-turn reward, one per file, on the base in `base.py`."""

from tctl import _archive
from tctl._types import FilePath
from tctl.rewards.additive import AdditiveReward
from tctl.rewards.base import RewardModel
from tctl.rewards.paradise import Paradise
from tctl.rewards.shaping import RewardShaping
from tctl.rewards.tctl import TCTL

#: By the name that the command line and the model file use.
METHODS: dict[str, type[RewardModel]] = {
    method.name: method for method in (AdditiveReward, TCTL, RewardShaping, Paradise)
}


def load(path: FilePath) -> RewardModel:
    """Open a model that `save` wrote."""
    return _archive.read(path, lambda tree: METHODS[tree["method"]].from_tree(tree))


__all__ = ["METHODS", "TCTL", "AdditiveReward", "Paradise", "RewardModel", "RewardShaping", "load"]
