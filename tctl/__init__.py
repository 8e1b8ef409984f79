"""Per-turn rewards, policies and state features from logs of scored conversations."""

import importlib
from typing import TYPE_CHECKING

import tctl._core  # noqa: F401  It says at once if a checkout needs building.
from tctl._version import __version__

if TYPE_CHECKING:
    from tctl import simulate
    from tctl._util.table import Table
    from tctl.arrays.lspi.iteration import lspi, lstdq
    from tctl.arrays.lspi.linear_q import LinearQ
    from tctl.arrays.returns import discounted_returns
    from tctl.arrays.solve.solver import Solution, solve
    from tctl.data.corpus import Corpus
    from tctl.data.states import States
    from tctl.errors import InputError, NotFittedError, TctlWarning
    from tctl.events.reader import read_events
    from tctl.io import read
    from tctl.io.export import log_table
    from tctl.report.fit import fit_report
    from tctl.rewards import TCTL, AdditiveReward, ContentReward, Paradise, RewardModel, RewardShaping, load
    from tctl.rewards.regression.paradise import kappa, performance_function
    from tctl.studies.advice.advise import advise
    from tctl.studies.audit.audit import audit
    from tctl.studies.evaluation.evaluate import evaluate
    from tctl.studies.features.convergence import convergence
    from tctl.studies.features.estimated_mdp import Mdp
    from tctl.studies.features.estimation import estimate_mdp
    from tctl.studies.features.selection import rank_features, select_features
    from tctl.studies.outcomes import learning_gain, median_split, turn_rewards
    from tctl.studies.ranking.compare import compare
    from tctl.studies.ranking.curve import learning_curve
    from tctl.studies.ranking.paper_models import paper_models
    from tctl.studies.ranking.results import LearningCurve
    from tctl.studies.releases.compare import compare_releases
    from tctl.studies.review.review import review
    from tctl.transcripts.features import transcript_features
    from tctl.transcripts.live import LiveRewards
    from tctl.transcripts.reader import read_transcripts
else:
    # A name is imported on first use, so that a program or a command waits only for what it needs.
    _NAMES = {
        "_util.table": "Table",
        "arrays.lspi.iteration": "lspi lstdq",
        "arrays.lspi.linear_q": "LinearQ",
        "arrays.returns": "discounted_returns",
        "arrays.solve.solver": "Solution solve",
        "data.corpus": "Corpus",
        "data.states": "States",
        "errors": "InputError NotFittedError TctlWarning",
        "events.reader": "read_events",
        "io": "read",
        "io.export": "log_table",
        "report.fit": "fit_report",
        "rewards": "TCTL AdditiveReward ContentReward Paradise RewardModel RewardShaping load",
        "rewards.regression.paradise": "kappa performance_function",
        "studies.advice.advise": "advise",
        "studies.audit.audit": "audit",
        "studies.evaluation.evaluate": "evaluate",
        "studies.features.convergence": "convergence",
        "studies.features.estimated_mdp": "Mdp",
        "studies.features.estimation": "estimate_mdp",
        "studies.features.selection": "rank_features select_features",
        "studies.outcomes": "learning_gain median_split turn_rewards",
        "studies.ranking.compare": "compare",
        "studies.ranking.curve": "learning_curve",
        "studies.ranking.paper_models": "paper_models",
        "studies.ranking.results": "LearningCurve",
        "studies.releases.compare": "compare_releases",
        "studies.review.review": "review",
        "transcripts.features": "transcript_features",
        "transcripts.live": "LiveRewards",
        "transcripts.reader": "read_transcripts",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

    def __getattr__(name: str) -> object:
        if name in ("errors", "io", "rewards", "simulate"):
            return importlib.import_module(f"tctl.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'tctl' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"tctl.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "TCTL",
    "AdditiveReward",
    "ContentReward",
    "Corpus",
    "InputError",
    "LearningCurve",
    "LinearQ",
    "LiveRewards",
    "Mdp",
    "NotFittedError",
    "Paradise",
    "RewardModel",
    "RewardShaping",
    "Solution",
    "States",
    "Table",
    "TctlWarning",
    "__version__",
    "advise",
    "audit",
    "compare",
    "compare_releases",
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
    "read_events",
    "read_transcripts",
    "review",
    "select_features",
    "simulate",
    "solve",
    "transcript_features",
    "turn_rewards",
]
