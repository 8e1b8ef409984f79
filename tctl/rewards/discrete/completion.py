"""Notices when completed dialogues score lower than failed ones: the scale or the flag may be reversed."""

import math
from functools import lru_cache

import numpy as np

from tctl._util.codes import sum_by
from tctl._util.types import Flags, Floats, Integers
from tctl.data.corpus import Corpus
from tctl.data.labels import outcome_key

_UNKNOWN, _FAILED, _COMPLETED = range(3)
_WORDS = {
    _COMPLETED: "1 t ok done complete completed success successful succeeded pass passed resolved solved",
    _FAILED: "0 -1 f fail failed failure incomplete uncompleted unsuccessful unresolved unsolved abandoned",
}
_MEANING = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_MEANING |= {f"not{gap}{word}": _FAILED for word in _WORDS[_COMPLETED].split() for gap in " _-"}
# A large fit takes a few milliseconds, which leaves no time to read every score again.
_SAMPLE = 8192
# Multiples of the golden ratio spread evenly, and unlike a stride they fall into step with no pattern.
_PLACES = np.sort(np.arange(_SAMPLE) * (math.sqrt(5) - 1) / 2 % 1)
_FALSE_ALARMS = 0.001


def reversal_notes(corpus: Corpus) -> list[str]:
    meanings = _meanings(corpus.outcomes)
    if meanings is None:
        return []
    picked = _some_scored(corpus.score)
    meaning, score = meanings.take(corpus.outcome[picked]), corpus.score[picked]
    _, n_failed, n_completed = np.bincount(meaning, minlength=3).tolist()
    _, failed, completed = np.bincount(meaning, score, 3).tolist()
    if min(n_failed, n_completed) < 2 or not completed / n_completed < failed / n_failed:
        return []
    known = meaning != _UNKNOWN
    group = None if corpus.group is None else corpus.group[picked[known]]
    if not _beyond_chance(score[known], meaning[known] == _COMPLETED, group):
        return []
    means = completed / n_completed, failed / n_failed
    digits = next((n for n in range(3, 17) if len({f"{mean:.{n}g}" for mean in means}) > 1), 17)
    return [
        f"Completed dialogues score lower than failed ones: about {means[0]:.{digits}g} against "
        f"{means[1]:.{digits}g}. The scale or the flag may be reversed. A higher score must be better, so "
        "negate a cost or a rank; and the flag must be true where the task was done."
    ]


@lru_cache(maxsize=16)
def _meanings(outcomes: tuple[str, ...]) -> Integers | None:
    """What each of a corpus's outcomes says of the task, or None unless both answers are among them."""
    keys = list(map(outcome_key, outcomes))
    meanings = [_MEANING.get(key, _UNKNOWN) for key in keys]
    # The other of two outcomes is the opposite, be it "no flag" or a word. A 2 beside a 1 could be either.
    pair = range(len(keys))[-2:] if len(keys) in (2, 3) else ()
    for one, other in zip(pair, reversed(pair), strict=True):
        if meanings[one] and not meanings[other] and not keys[other][-1:].isdigit():
            meanings[other] = _FAILED + _COMPLETED - meanings[one]
    return np.array(meanings) if {_FAILED, _COMPLETED} <= {*meanings} else None


def _some_scored(score: Floats) -> Integers:
    """The scored dialogues, or in a large log at least a thousand from all over it."""
    if len(score) > _SAMPLE:
        picked = _spread(len(score))
        picked = picked[~np.isnan(score[picked])]
        if len(picked) >= _SAMPLE // 8:
            return picked
    scored: Integers = (~np.isnan(score)).nonzero()[0]
    return scored if len(scored) <= _SAMPLE else scored[_spread(len(scored))]


def _spread(n: int) -> Integers:
    """Distinct positions below n."""
    places: Integers = (_PLACES * n).astype(np.intp)
    return places[np.diff(places, prepend=-1) > 0]


def _beyond_chance(score: Floats, completed: Flags, group: Integers | None) -> bool:
    """A one-sided t-test of the gap between the means, by the largest of three standard errors.

    The pooled one holds when a few failures happen to agree, the dialogues' own when one score is wild, and
    the groups' when callers differ in both their luck and their generosity.
    """
    score = score / np.abs(score).max()
    side = completed.astype(np.intp)
    sizes = np.bincount(side)
    means = sum_by(side, score) / sizes
    gap, residual = means[0] - means[1], score - means[side]
    influence = residual / (sizes * [1, -1])[side]
    variance, freedom = max(score.var(ddof=1) * (1 / sizes).sum(), (influence**2).sum()), len(score) - 1
    # The t-test asks for more than this at any size, so most logs of noise are spared the import.
    if gap <= max(3 * math.sqrt(variance), 1e-12):
        return False
    from scipy.special import stdtrit

    tests = [(variance, freedom)]
    if group is not None and len(totals := sum_by(np.unique(group, return_inverse=True)[1], influence)) > 1:
        tests.append((len(totals) * totals.var(ddof=1), len(totals) - 1))
    return all(gap > stdtrit(n, 1 - _FALSE_ALARMS) * math.sqrt(spread) for spread, n in tests)
