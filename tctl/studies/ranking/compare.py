"""`compare`: how well each method ranks dialogues that it was not fitted on, beside their length alone."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from tctl._util import parallel
from tctl._util.blas import serial_blas
from tctl._util.sharing import sharing
from tctl._util.types import Floats, Offsets, Steps
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.states.spec import States, learns
from tctl.errors import InputError, truth
from tctl.rewards import METHODS, TCTL, AdditiveReward, ContentReward, Paradise
from tctl.rewards.registry import is_built_in
from tctl.rewards.regression.products import FoldedLog
from tctl.rewards.with_states import ModelWithStates
from tctl.studies.ranking.agreement import Agreement, across_groups, within_groups
from tctl.studies.ranking.best_first import TrueScores, best_first, content_on_a_tie, trusting_scores
from tctl.studies.ranking.ranks import Ties, spearman
from tctl.studies.ranking.results import LEAST_LEAD, Comparison, MethodResult, Ranking
from tctl.studies.ranking.safe_first import safe_first, strict_fallback
from tctl.studies.resampling.folds import Folds
from tctl.studies.resampling.held_out import (
    Models,
    Predictor,
    Split,
    fitted_copy,
    named_models,
    run_splits,
    unfitted_copy,
)

LENGTH = "length alone"
_SAMPLE, _STANDARD_ERRORS = 5000, 10
_WORTH_A_THREAD = 20_000


class LengthAlone:
    """The baseline. It ranks dialogues by their number of turns, and learns only whether more is better."""

    def fit(self, corpus: Corpus) -> Self:
        scored = np.flatnonzero(~np.isnan(corpus.score))
        # A sample of a large log nearly always settles it.
        for picked in (scored[:: len(scored) // _SAMPLE | 1], scored):
            lengths = corpus.offsets[picked + 1] - corpus.offsets[picked]
            correlation = spearman(lengths.astype(float), Ties.of_scores(corpus.score[picked]).ranks())
            if len(picked) == len(scored) or abs(correlation) * math.sqrt(len(picked)) > _STANDARD_ERRORS:
                break
        self.longer_is_better = correlation > 0
        return self

    def predict(self, corpus: Corpus) -> Floats:
        return np.array(corpus.lengths if self.longer_is_better else -corpus.lengths, float)


def compare(
    corpus: Corpus,
    *,
    models: Models | None = None,
    seed: int = 0,
    n_folds: int = 5,
    audit: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> Comparison:
    """Find which method best ranks dialogues that it was not fitted on, and whether it beats their length.

    Methods are in order of Spearman's correlation with the scores. Where ranks would mislead, because the
    scores are very skewed or weighted, they are in order of error, and the verdict says so.

    A method that passes `tctl.audit` comes before one that can be gamed, if it is nearly as good: a
    correlation at most 0.1 lower or inside the other's interval, or an error at most 5% higher. If
    those all pay for quitting, a strict one is tried too, such as `AdditiveReward(strict=True)`. It ranks
    worse, but comes first if it passes and beats chance.

    Args:
        corpus: the log. Dialogues without a score, such as those that were cut off, train but never test.
        models: a dict by name, a list, or one model; anything with `fit(corpus)` and `predict(corpus)`.
            Copies are fitted. The default is each of tctl's methods on states, and `ContentReward` if
            the log has text, tool calls or numbers. A list is named by method, or by parameters where a
            method recurs.
        seed: decides which groups share a fold. A group's dialogues are always held out together.
        n_folds: the number of folds, each of which is held out once.
        audit: False orders the methods without auditing them, which saves a fit on the whole log.
        executor: a `concurrent.futures` executor to run the folds on, in place of threads.
        n_threads: the number of threads; by default one per core.

    Returns:
        The methods' results, best first, with a verdict in words.

    Example:
        >>> import tctl
        >>> calls = tctl.simulate.restaurant(300)
        >>> comparison = tctl.compare(calls, models=[tctl.RewardShaping(), tctl.TCTL()])
        >>> comparison.best.overall.beats_chance
        True
        >>> model = comparison.best.model.fit(calls, warn=False)
    """
    require_corpus(corpus)
    audit = truth("audit", audit)
    named = named_models([method() for method in methods_for(corpus)] if models is None else models)
    with _sharing(named.values()):
        target, folds = _prepared(corpus, list(named.values()), seed, n_folds, n_threads)
        whole = FoldedLog(corpus, folds.fold)
        whole.share_with(corpus)
        tried = [*map(trusting_scores, named.values()), LengthAlone()]
        predictions, n_usable = _cross_validate(whole, tried, folds, executor, n_threads)
        *methods, length = _results(corpus, named, predictions, target, folds, n_threads)
        ordered, why_by_error = best_first(methods, target, folds.fold)
        ordered = content_on_a_tie(ordered, target, corpus)
        passed_over: tuple[str, ...] = ()
        if audit:
            ordered, passed_over = safe_first(
                ordered, corpus, by_error=bool(why_by_error), seed=seed, n_threads=n_threads
            )
            if fallback := strict_fallback(ordered, corpus, seed=seed, n_threads=n_threads):
                name, fitted, result = fallback
                model = fitted.clone()
                own, _ = _cross_validate(whole, [trusting_scores(model)], folds, executor, n_threads)
                together = np.vstack([own, predictions])
                strict, *_ = _results(corpus, {name: model} | named, together, target, folds, n_threads)
                # A reward that has learnt nothing passes easily.
                if strict.overall.has_signal or not ordered[0].overall.has_signal:
                    passed_over = tuple(method.name for method in ordered)
                    ordered.insert(0, replace(strict, fitted=fitted, audit=result))
    return Comparison(tuple(ordered), length, n_usable, why_by_error, corpus.group is not None, passed_over)


def methods_for(corpus: Corpus, states: States | None = None) -> list[type[ModelWithStates]]:
    """Those to try by default. States that are learnt from content are for the other methods."""
    has_content = any(True for _ in corpus.content.per_decision())
    return [*METHODS.values(), *[ContentReward] * (has_content and not learns(states))]


def _sharing(models: Iterable[Predictor]) -> AbstractContextManager[None]:
    """A user's model might fit on logs without number, each of which would be kept."""
    return sharing() if all(is_built_in(type(model)) for model in models) else nullcontext()


def _prepared(
    corpus: Corpus, models: list[Predictor], seed: int, n_folds: int, n_threads: int | None
) -> tuple[TrueScores, Folds]:
    """Sorting a large log's ids takes as long as checking its scores and loading SciPy, so they overlap."""

    def prepare(folds: int) -> Any:
        if folds:
            return Folds.of(corpus, seed, n_folds)
        with _shared_blas(models):
            return TrueScores.of(corpus, models)

    target, folds = parallel.run(prepare, 2, n_threads if len(corpus) > _WORTH_A_THREAD else 1)
    return target, folds


def _results(
    corpus: Corpus,
    named: dict[str, Predictor],
    predictions: Floats,
    target: TrueScores,
    folds: Folds,
    n_threads: int | None,
) -> list[MethodResult]:
    """Each model's, and last that of length alone."""
    judged = ~np.isnan(corpus.score) & ~np.isnan(predictions[-1])
    fold = np.where(judged, folds.fold, -1)
    overall = _rankings(across_groups(predictions, corpus.score, fold, folds.group, n_threads))
    inside = None
    if corpus.group is not None:
        of_judged = predictions.compress(judged, axis=1), corpus.score[judged], folds.group[judged]
        inside = within_groups(*of_judged, n_threads)
    within = _rankings(inside) if inside else [None] * len(overall)
    methods = [
        MethodResult(name, unfitted_copy(model), overall[i], within[i], row, target.error(row))
        for i, ((name, model), row) in enumerate(zip(named.items(), predictions, strict=False))
    ]
    return [*methods, MethodResult(LENGTH, None, overall[-1], within[-1], predictions[-1], math.nan)]


def _cross_validate(
    whole: FoldedLog, models: list[Predictor], folds: Folds, executor: Executor | None, n_threads: int | None
) -> tuple[Floats, int]:
    """By model and dialogue, the held-out prediction or NaN; and the number of folds that could be used."""
    corpus, work = whole.corpus, partial(_predict_fold, whole, models)
    with _shared_blas(models) if executor is None else nullcontext():
        by_fold = run_splits(work, folds, title="Cross-validating", executor=executor, n_threads=n_threads)
    usable = [found for found in by_fold if found is not None]
    if not usable:  # Only a fit checks a model's arguments.
        for model in models:
            fitted_copy(model, corpus)
    predictions = np.full((len(models), len(corpus)), np.nan)
    for tested, predicted in usable:
        for row, values in zip(predictions, predicted, strict=True):
            row[tested] = values
    return predictions, len(usable)


def _shared_blas(models: list[Predictor]) -> AbstractContextManager[None]:
    """One turn at BLAS for all folds, unless a user's model might start threads that would wait for it."""
    regresses = any(isinstance(model, AdditiveReward | Paradise) for model in models)
    built_in = all(is_built_in(type(model)) for model in models)
    return serial_blas() if regresses and built_in else nullcontext()


def _predict_fold(
    whole: FoldedLog, models: list[Predictor], roles: Steps
) -> tuple[Offsets, list[Floats]] | None:
    """The dialogues that one fold tests, and each model's predictions for them."""
    split = Split.of(whole.corpus, roles[0], test_unscored=True)
    if split is None:
        return None
    tested = np.flatnonzero(split.tested)
    with _sharing(models):
        whole.share_with(split.train, held_out=int(whole.fold[tested[0]]))
        # TCTL goes first, since reward shaping can use its fit.
        order = sorted(range(len(models)), key=lambda i: not isinstance(models[i], TCTL))
        by_place = {i: split.predictions(fitted_copy(models[i], split.train)) for i in order}
    predictions = [by_place[i] for i in range(len(models))]
    for model, predicted in zip(models, predictions, strict=True):
        if not np.isfinite(predicted).all():
            raise InputError(
                f"{type(model).__name__}.predict gave NaN or an infinity. Give a finite number for every "
                "dialogue, such as the mean score where the model cannot tell."
            )
    return tested, predictions


def _rankings(agreements: list[Agreement]) -> list[Ranking]:
    """Each model's figures against chance and against length alone, which comes last."""
    length, n_tried = agreements[-1], len(agreements) - 1
    confidence = 1 - 0.05 / n_tried  # Bonferroni's correction
    rankings = []
    for ours in agreements:
        lead, beats_chance = ours - length, ours.beats_chance(confidence)
        ahead = lead.interval(confidence)[0] > 0 and lead.value >= LEAST_LEAD
        rankings.append(
            Ranking(
                spearman=ours.value,
                interval=ours.interval(),
                lead=lead.value,
                lead_interval=lead.interval(widest=2),
                beats_chance=beats_chance,
                beats_length=beats_chance and ahead,
            )
        )
    return rankings
