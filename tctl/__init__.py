"""Per-turn rewards, policies and state features from logs of scored conversations."""

from tctl import simulate
from tctl._version import __version__
from tctl.corpus import Corpus
from tctl.errors import InputError, NotFittedError, TctlWarning

__all__ = [
    "Corpus",
    "InputError",
    "NotFittedError",
    "TctlWarning",
    "__version__",
    "simulate",
]
