"""A drop-in for pymdptoolbox 4.0b3: replace `import mdptoolbox` with `from tctl import mdptoolbox`.

Policies and iteration counts are the original's, and values agree to 1e-9. Under one `numpy.random.seed`,
`QLearning` takes the same steps and `example.rand` draws the same model. Each solver's docstring says where
it goes on because the original stops too early. They all differ in these ways:

- Of actions that differ only by rounding, the first is taken, so later iterates can differ.
- Nested lists and every SciPy sparse format are accepted, and sparse input stays sparse. Rewards that are all
  0, and rows that are all alike, work.
- A row must sum to 1 within 1e-8, or 1e-5 in float32. `skip_check=True` allows any sum, but shapes, signs and
  NaNs are still checked.
- A run that does not settle within a `max_iter` of 1000 or more warns. A discount of 1 prints no caution.
- Assigning to a solver's `P` or `R` has no effect: make a new solver.
- Of the private methods, only those that `mdp.MDP` and `mdp.PolicyIteration` name exist.
- Messages are worded differently, and every error is a `tctl.InputError` too.
"""

from tctl.mdptoolbox import error, example, mdp, util

__all__ = ["error", "example", "mdp", "util"]
