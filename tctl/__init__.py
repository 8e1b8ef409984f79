"""Per-turn rewards, policies and state features from logs of scored conversations."""

from tctl import simulate
from tctl._version import __version__
from tctl.corpus import Corpus
from tctl.errors import InputError, NotFittedError, TctlWarning
from tctl.planning.linear_q import LinearQ
from tctl.planning.lspi import lspi, lstdq
from tctl.planning.returns import discounted_returns
from tctl.planning.solve import Solution, solve

__all__ = [
    "Corpus",
    "InputError",
    "LinearQ",
    "NotFittedError",
    "Solution",
    "TctlWarning",
    "__version__",
    "discounted_returns",
    "lspi",
    "lstdq",
    "simulate",
    "solve",
]
