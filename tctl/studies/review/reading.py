"""Which conversations to read: those expected to be worst, of several lengths and with different problems."""

from collections.abc import Sequence

import numpy as np

from tctl._util.types import Floats, Integers
from tctl.data.corpus import Corpus
from tctl.rewards import AdditiveReward, ContentReward, RewardModel
from tctl.studies.review.problems import Finding, sample_size

MOST_TO_READ = 8
_N_LENGTHS, _CANDIDATES, _MOST_FITTED = 4, 200, 10_000
# In standard deviations of the expected score, what a conversation loses by being like one already chosen.
_SAME_PROBLEMS, _SAME_GROUP = 1.0, 1.0


def fitted_reward(corpus: Corpus, seed: int, n_threads: int | None) -> RewardModel:
    """For predictions and credit only. No problem is tested on what it says."""
    shuffled = np.random.default_rng(seed).permutation(len(corpus))
    rated_first = shuffled[np.argsort(np.isnan(corpus.score[shuffled]), kind="stable")]
    columns = [column for _, column in corpus.content.per_decision()]
    sample = corpus.take(np.sort(rated_first[: sample_size(corpus, _MOST_FITTED, columns)]))
    if columns:
        # Nothing is trained on this reward, so it may read the bot's own words.
        return ContentReward(agent_text=True, clip_outliers=False, n_threads=n_threads).fit(
            sample, warn=False
        )
    return AdditiveReward(clip_outliers=False, n_threads=n_threads).fit(sample, warn=False)


def worth_reading(
    corpus: Corpus, predicted: Floats, group: Integers, findings: Sequence[Finding]
) -> list[int]:
    """Positions, worst first. Each quarter of the lengths picks in turn, so the long cannot fill it."""
    score, mean = corpus.score, np.nanmean(corpus.score)
    expected = np.where(np.isnan(score), predicted, score / 2 + predicted / 2)
    poor = np.flatnonzero(~corpus.truncated & (expected < mean) & ~(score >= mean))
    problems = np.zeros(len(corpus), np.int64)
    for finding in findings:
        problems = 2 * problems + finding.dialogues
    if np.count_nonzero(problems[poor]) >= MOST_TO_READ:
        poor = poor[problems[poor] > 0]
    poor = poor[np.argsort(expected[poor], kind="stable")]
    edges = np.quantile(corpus.lengths, np.arange(1, _N_LENGTHS) / _N_LENGTHS)
    band = edges.searchsorted(corpus.lengths[poor])
    waiting = [poor[band == each][:_CANDIDATES] for each in reversed(range(_N_LENGTHS))]

    badness = (expected - mean) / np.ptp(score[~np.isnan(score)])
    badness /= badness.std() or 1
    chosen: list[int] = []
    while len(chosen) < MOST_TO_READ and (waiting := [band for band in waiting if len(band)]):
        candidates = waiting.pop(0)
        likeness = _SAME_PROBLEMS * np.isin(problems[candidates], problems[chosen])
        likeness += _SAME_GROUP * np.isin(group[candidates], group[chosen])
        best = int(np.argmin(badness[candidates] + likeness))
        chosen.append(int(candidates[best]))
        waiting.append(np.delete(candidates, best))
    return sorted(chosen, key=lambda dialogue: expected[dialogue])
