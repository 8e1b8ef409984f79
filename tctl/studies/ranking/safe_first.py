"""Audits compared methods, and moves one that passes ahead of those that rank only a little better."""

from dataclasses import replace

import numpy as np

from tctl._util.progress import progress
from tctl.data.corpus import Corpus
from tctl.rewards import RewardModel
from tctl.rewards.regression.model import RegressionModel
from tctl.studies.audit.audit import audit
from tctl.studies.audit.results import Audit
from tctl.studies.audit.tricks import ENDING_EARLY
from tctl.studies.ranking.results import MethodResult

# What a method may give up for passing: so much correlation, or where errors decide, so large a share more.
_LITTLE_CORRELATION, _LITTLE_ERROR = 0.1, 0.05


def safe_first(
    methods: list[MethodResult], corpus: Corpus, *, by_error: bool, seed: int, n_threads: int | None
) -> tuple[list[MethodResult], tuple[str, ...]]:
    """The methods in their new order, and the names of those that were passed over.

    An audit needs a fit on the whole log. So only methods that could come first get one, until one passes.
    """
    methods = list(methods)
    for place, method in enumerate(methods):
        if not _is_close(method, methods[0], by_error):
            continue
        if not isinstance(method.model, RewardModel):
            if place == 0:  # It gives no reward to train on, so there is nothing to game.
                break
            continue
        fitted, result = _audited(method.name, method.model, corpus, seed, n_threads)
        methods[place] = replace(method, fitted=fitted, audit=result)
        if result.passed:
            passed_over = methods[:place]
            return [methods[place], *passed_over, *methods[place + 1 :]], tuple(m.name for m in passed_over)
    return methods, ()


def strict_fallback(
    methods: list[MethodResult], corpus: Corpus, *, seed: int, n_threads: int | None
) -> tuple[str, RewardModel, Audit] | None:
    """Where the best method pays for quitting: the name, fit and audit of a strict one that passes."""
    if len(methods) < 2 or not methods[0].can_be_gamed:
        return None
    for method in methods:
        if isinstance(model := method.model, RegressionModel) and method.audit and not model.strict:
            name = f"strict {method.name}"
            if any(trick.name in ENDING_EARLY for trick in method.audit.exploits) and all(
                other.name != name for other in methods
            ):
                fitted, result = _audited(
                    name, model.clone().set_params(strict=True), corpus, seed, n_threads
                )
                return (name, fitted, result) if result.passed else None
    return None


def _audited(
    name: str, model: RewardModel, corpus: Corpus, seed: int, n_threads: int | None
) -> tuple[RewardModel, Audit]:
    with progress(f"Auditing {name}"):
        fitted = model.clone().set_params(n_threads=n_threads or model.n_threads).fit(corpus, warn=False)
        return fitted, audit(fitted, corpus, seed=seed)


def _is_close(method: MethodResult, leader: MethodResult, by_error: bool) -> bool:
    if by_error:
        return not method.error > (1 + _LITTLE_ERROR) * leader.error
    ours, theirs = method.overall, leader.overall
    # A reward that has learnt nothing passes easily.
    if theirs.has_signal and not ours.has_signal:
        return False
    return not ours.spearman < np.fmin(theirs.spearman - _LITTLE_CORRELATION, theirs.interval[0])
