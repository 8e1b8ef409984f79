"""Puts compared methods in order: by how well they rank, or by their error where ranks would mislead.

An agent follows mean scores, not ranks. An offer that seldom sells ranks last however much it earns.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._util.types import Floats, Integers
from tctl.data.chat_features import FEATURES
from tctl.data.corpus import Corpus
from tctl.data.cut_off import trim_dead_ends
from tctl.data.states.space import for_logged_columns
from tctl.data.states.spec import learns
from tctl.rewards import TCTL, AdditiveReward, ContentReward
from tctl.rewards.discrete.counts import CountedLog
from tctl.rewards.discrete.model import DiscreteModel
from tctl.rewards.with_states import ModelWithStates
from tctl.studies.ranking.ranks import Ties, ranks
from tctl.studies.ranking.results import MethodResult
from tctl.studies.resampling.held_out import Predictor

# Scores that correlate less than this with their own ranks are ruled by a few large ones. Normal scores give
# 0.98, and any two values give 1.
_LIKE_THEIR_RANKS = 0.9
_STANDARD_ERRORS = 3
# Figures that agree to so many digits tie.
_DIGITS = 9


@dataclass(frozen=True, eq=False)
class TrueScores:
    """The scores that the fits aim at, per dialogue, with the weights that the fits give them."""

    score: Floats
    weight: Floats | None
    #: Why ranks cannot stand for these scores, or "" if they can.
    why_by_error: str

    @classmethod
    def of(cls, corpus: Corpus, models: list[Predictor]) -> Self:
        """Checks the scores as the strictest of the models would, and clips them only if all would."""
        clips = [_clip_outliers(model) for model in models]
        states = next((model.states for model in models if isinstance(model, ModelWithStates)), None)
        states = for_logged_columns(states, corpus)
        trimmed, kept = trim_dead_ends(corpus, states)
        counts = CountedLog.of(trimmed, states, clip_outliers=None if None in clips else all(clips))

        def per_dialogue(values: Floats, blank: float) -> Floats:
            whole = np.full(len(corpus), blank)
            whole[slice(None) if kept is None else kept] = values
            return whole

        score = per_dialogue(counts.ratings.score, np.nan)
        if counts.weights is not None:
            why = "The scored dialogues are not a fair sample of what an agent would meet"
            return cls(score, per_dialogue(counts.weights[:, 1], 0.0), why)
        skewed = _is_skewed(counts.ratings.standard_scores())
        return cls(score, None, "A few large scores weigh on the mean" if skewed else "")

    def error(self, predictions: Floats) -> float:
        """The root mean squared error, over the dialogues that have both a score and a prediction."""
        misses, weight = predictions - self.score, self.weight
        if not (known := ~np.isnan(misses)).all():
            misses, weight = misses[known], None if weight is None else weight[known]
        if not len(misses):
            return math.nan
        # Scores of any size are allowed, and their squares could overflow.
        unit = float(max(misses.max(), -misses.min())) or 1.0
        misses /= unit
        return unit * math.sqrt(np.average(np.square(misses, out=misses), weights=weight))

    def is_clearly_nearer(self, one: MethodResult, other: MethodResult) -> bool:
        """Whether one's error is below the other's by more than chance."""
        if not one.error < other.error:
            return False
        ours, theirs = (((result.predictions - self.score) / other.error) ** 2 for result in (one, other))
        lead = ((theirs - ours) * (1 if self.weight is None else self.weight))[~np.isnan(ours)]
        return bool(lead.sum() > _STANDARD_ERRORS * math.sqrt(len(lead)) * lead.std())


def trusting_scores(model: Predictor) -> Predictor:
    """The whole log's scores were checked, so no fold's fit may refuse one that only looks odd there."""
    if isinstance(model, ModelWithStates) and _clip_outliers(model) is None:
        return model.clone().set_params(clip_outliers=False)
    return model


def _clip_outliers(model: Predictor) -> bool | None:
    """A model without this parameter takes the scores as they are."""
    return model.get_params().get("clip_outliers", False) if isinstance(model, ModelWithStates) else False


def _is_skewed(score: Floats) -> bool:
    """Of scores with a mean of 0."""
    known = np.sort(score)[: np.count_nonzero(~np.isnan(score))]
    rank = Ties.of_scores(known).ranks() - (len(known) - 1) / 2
    return bool((known * rank).sum() < _LIKE_THEIR_RANKS * math.sqrt((known**2).sum() * (rank**2).sum()))


def best_first(
    methods: list[MethodResult], target: TrueScores, fold: Integers
) -> tuple[list[MethodResult], str]:
    """The methods in order, and why that is the order of their errors, or "" if it is of their rankings."""
    # TCTL ties with reward shaping when its correction does nothing, and then the simpler one should win.
    by_ranking = sorted(
        methods, key=lambda r: (-round(np.nan_to_num(r.overall.spearman), _DIGITS), isinstance(r.model, TCTL))
    )
    best = by_ranking[0]
    if math.isnan(best.error):  # No fold could be used.
        return by_ranking, ""
    unit = max(result.error for result in methods) or 1.0
    by_error = sorted(by_ranking, key=lambda r: round(r.error / unit, _DIGITS))
    nearest = by_error[0]

    why = target.why_by_error
    if not why and _leads_by_ties(best, nearest, target, fold):
        why = f"The {best.name} method leads only by tying many dialogues"
    if not why:
        return by_ranking, ""

    # A few large scores can swamp what actions do, and only the additive reward tries to see all of it.
    def is_preferred(result: MethodResult) -> bool:
        return isinstance(result.model, AdditiveReward) and not target.is_clearly_nearer(nearest, result)

    return sorted(by_error, key=is_preferred, reverse=True), why


def content_on_a_tie(ordered: list[MethodResult], target: TrueScores, corpus: Corpus) -> list[MethodResult]:
    """A conversation's default states hold nothing that was said, so a reward on them must lead clearly."""
    best = ordered[0]
    content = next((result for result in ordered if isinstance(result.model, ContentReward)), None)
    is_deaf = (
        isinstance(best.model, DiscreteModel)
        and not learns(best.model.states)
        and corpus.layout.has_default_features
        and set(corpus.features) <= set(FEATURES)
    )
    if content is None or not is_deaf or any(target.is_clearly_nearer(other, content) for other in ordered):
        return ordered
    for ours, theirs in ((content.overall, best.overall), (content.within_groups, best.within_groups)):
        if ours and theirs and (ours.spearman < theirs.interval[0] or ours.is_useful < theirs.is_useful):
            return ordered
    if not content.overall.has_signal:
        return ordered
    return [content, *(result for result in ordered if result is not content)]


def _leads_by_ties(best: MethodResult, nearest: MethodResult, target: TrueScores, fold: Integers) -> bool:
    """Whether the best ranker predicts clearly worse than `nearest`, and leads it only by its ties.

    Ranks favour a method that sees one large effect and nothing else, over one that adds the small ones.
    """
    if not target.is_clearly_nearer(nearest, best):
        return False
    known = ~np.isnan(best.predictions - target.score)
    in_one_fit = known & (fold == fold[known][0])

    def untied(result: MethodResult) -> float:
        """Its correlation if its ties were broken at random, up to a factor that all share."""
        return result.overall.spearman * float(ranks(result.predictions[in_one_fit]).std())

    return untied(nearest) > untied(best)
