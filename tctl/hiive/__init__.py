"""A drop-in for mdptoolbox-hiive 4.0.3.1: write `tctl.hiive` wherever an import says `hiive`.

Policies, iteration counts and Q-learning's steps under one `numpy.random.seed` are the fork's. Values and
statistics agree to 1e-9. The differences listed in `tctl.mdptoolbox` hold here too, and so do these:

- Where actions tie, as in FrozenLake, the first is taken and policy iteration stops. The fork can cycle until
  `max_iter`, so `policy`, `iter` and the statistics can differ.
- With `gamma=1`, the part of a run that `tctl.solve` finishes is one last row of `run_stats`.
- In Q-learning under `skip_check=True`, what a row lacks of 1 ends the episode. In the fork it leads to the
  last state.
- `RelativeValueIteration` works without your setting its `gamma`.
- `_build_run_stat`, `_LP` and `hiive.examples` do not exist. An override of the first is never called.
"""

from tctl.hiive import mdptoolbox

__all__ = ["mdptoolbox"]
