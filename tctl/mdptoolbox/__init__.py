"""A drop-in for pymdptoolbox: replace `import mdptoolbox` with `from tctl import mdptoolbox`."""

from tctl.mdptoolbox import error, example, mdp, util

__all__ = ["error", "example", "mdp", "util"]
