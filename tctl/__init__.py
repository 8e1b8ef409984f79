"""Per-turn rewards, policies and state features from logs of scored conversations."""

import importlib
from typing import TYPE_CHECKING

from tctl import simulate
from tctl._table import Table
from tctl._version import __version__
from tctl.corpus import Corpus
from tctl.errors import InputError, NotFittedError, TctlWarning
from tctl.io import read
from tctl.io.export import log_table
from tctl.planning.mdp import Mdp
from tctl.planning.returns import discounted_returns
from tctl.planning.solve import Solution, solve
from tctl.rewards import TCTL, AdditiveReward, Paradise, RewardShaping, load
from tctl.rewards.paradise import kappa, performance_function
from tctl.states import States
from tctl.studies.compare import compare
from tctl.studies.convergence import convergence
from tctl.studies.estimation import estimate_mdp
from tctl.studies.features import rank_features, select_features
from tctl.studies.outcomes import learning_gain, median_split, turn_rewards

if TYPE_CHECKING:
    from tctl.io.decisions import transcript_features
    from tctl.io.live import LiveRewards
    from tctl.io.transcripts import read_transcripts
    from tctl.planning.linear.lspi import lspi, lstdq
    from tctl.planning.linear.q import LinearQ
    from tctl.report.fit import fit_report
    from tctl.studies.advice import advise
    from tctl.studies.curve import LearningCurve, learning_curve
    from tctl.studies.evaluation import evaluate
    from tctl.studies.held_out import paper_models
else:
    # These would slow the import, most of them by loading SciPy's BLAS, pyarrow or msgspec.
    _ON_FIRST_USE = {
        "advise": "studies.advice",
        "evaluate": "studies.evaluation",
        "LearningCurve": "studies.curve",
        "learning_curve": "studies.curve",
        "paper_models": "studies.held_out",
        "fit_report": "report.fit",
        "LinearQ": "planning.linear.q",
        "lspi": "planning.linear.lspi",
        "lstdq": "planning.linear.lspi",
        "LiveRewards": "io.live",
        "read_transcripts": "io.transcripts",
        "transcript_features": "io.decisions",
    }

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'tctl' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"tctl.{_ON_FIRST_USE[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "TCTL",
    "AdditiveReward",
    "Corpus",
    "InputError",
    "LearningCurve",
    "LinearQ",
    "LiveRewards",
    "Mdp",
    "NotFittedError",
    "Paradise",
    "RewardShaping",
    "Solution",
    "States",
    "Table",
    "TctlWarning",
    "__version__",
    "advise",
    "compare",
    "convergence",
    "discounted_returns",
    "estimate_mdp",
    "evaluate",
    "fit_report",
    "kappa",
    "learning_curve",
    "learning_gain",
    "load",
    "log_table",
    "lspi",
    "lstdq",
    "median_split",
    "paper_models",
    "performance_function",
    "rank_features",
    "read",
    "read_transcripts",
    "select_features",
    "simulate",
    "solve",
    "transcript_features",
    "turn_rewards",
]
