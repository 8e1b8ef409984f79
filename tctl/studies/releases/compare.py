"""Each release's mean score and its change, and whether that can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tctl._util.cells import Phrase
from tctl._util.intervals import ABOVE, BELOW, Estimate
from tctl._util.types import Flags, Integers
from tctl._util.words import plural
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.scores.checks import checked_scores
from tctl.data.scores.ratings import Ratings
from tctl.errors import tell
from tctl.rewards.content.cross_fit import N_FOLDS
from tctl.studies.releases.lineup import Lineup
from tctl.studies.releases.means import UNKNOWN, Figure, Mean, ScoreMeans
from tctl.studies.releases.predictions import predictions
from tctl.studies.releases.problems import ProblemShares
from tctl.studies.releases.results import ProblemChange, Release, Releases
from tctl.studies.releases.survey import Representation
from tctl.studies.resampling.folds import Folds, count_groups

_FEWEST_RATED_GROUPS, _EXAMPLES = 10, 3
# A false alarm would hide a real change.
_SURE = 0.99


def compare_releases(
    corpus: Corpus,
    *,
    by: str,
    baseline: str | None = None,
    clip_outliers: bool | None = None,
    seed: int = 0,
    warn: bool = True,
    n_threads: int | None = None,
) -> Releases:
    """Estimate each release's mean score and its change, from the ratings and the unrated dialogues together.

    Content predicts each score, and the ratings correct those predictions, so poor ones add no bias. Kinds of
    dialogue that are rated less often weigh more. A cut-off dialogue, or one of a kind that is never rated,
    such as a hang-up, may have any score in the range of the log's ratings. A release with more of that kind
    is never called better, and one with under 10 ratings, or rated groups, gets no verdict.

    Nothing can show that the unhappy rate less often if their dialogues look like everyone else's. A change
    in who calls is taken for a change in the bot, unless callers get a release at random.

    Args:
        corpus: the log. Its text, calls, states and hidden facts narrow the intervals.
        by: the label, read with `keep=`, that says which release or segment a dialogue is from.
        baseline: the one to compare all others with. None compares each with the one before it: by number for
            labels such as v9 and v10, and otherwise in the order of the log.
        clip_outliers: True clips the scores that lie far outside the rest, and False takes -99 as real.
        seed: for the folds.
        warn: whether to raise the notes as warnings.
        n_threads: None uses every core.

    Returns:
        The releases in order. `result["v2"]` is one of them.

    Example:
        >>> import tctl
        >>> old = tctl.simulate.shop_chats(1000, rated=0.1, mishearing=0.5)
        >>> new = tctl.simulate.shop_chats(1000, rated=0.1, mishearing=0.1, seed=1)
        >>> log = [chat | {"release": "v1"} for chat in old] + [chat | {"release": "v2"} for chat in new]
        >>> result = tctl.compare_releases(tctl.read_transcripts(log, keep="release"), by="release")
        >>> result["v2"].verdict, result["v2"].reliable
        ('better', True)
    """
    require_corpus(corpus)
    lineup, labelled = Lineup.of(corpus, by, baseline)
    corpus = corpus if labelled.all() else corpus.take(labelled)
    score, extent, notes = checked_scores(corpus, clip_outliers)
    if n_unlabelled := int((~labelled).sum()):
        notes.append(f"Left out {plural(n_unlabelled, 'dialogue')} with no label for {by!r}.")
    centre, unit = Ratings(score, extent, ()).moments()
    checked, corpus = corpus.with_scores(score), corpus.with_scores((score - centre) / unit)

    folds = Folds.of(corpus, seed, N_FOLDS)
    count_groups(folds.group)
    survey = Representation.of(corpus, lineup)
    predicted = predictions(corpus, lineup.release, survey.stratum, folds, n_threads)
    means = ScoreMeans(corpus.score, predicted, survey, corpus.truncated, folds.group)
    problems = ProblemShares.of(checked, ~survey.never_rated, folds.group, seed, n_threads)
    judge = _Judge(corpus, lineup, survey, means, problems, folds.group, centre, unit)
    notes += [*survey.notes, *judge.notes(extent["lowest"])]
    tell(notes, warn)
    return Releases(by=by, releases=tuple(map(judge.release, range(len(lineup.names)))), notes=tuple(notes))


@dataclass(frozen=True, eq=False)
class _Judge:
    #: With standard scores: a real one is `centre` + `unit` × that.
    corpus: Corpus
    lineup: Lineup
    survey: Representation
    means: ScoreMeans
    problems: ProblemShares
    group: Integers
    centre: float
    unit: float

    def release(self, place: int) -> Release:
        members, before = self.lineup.members(place), self.lineup.baseline_of.get(place)
        change, doubts, problems = UNKNOWN, list(self._too_few(place)), list[ProblemChange]()
        if before is not None:
            change = self.means.figure(members, self.lineup.members(before))
            problems += self.problems.changes(members, self.lineup.members(before))
            doubts += self._too_few(before)
            flattery = self.means.flattery([members]) - self.means.flattery([self.lineup.members(before)])
            doubts += self._other_raters(place, before, change, flattery)
            doubts += self._more_never_rated(place, before, change)
            doubts += self._more_left_out(place, before, change)
            change = self._allowing_for(flattery.estimate(), change)
        verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "unclear"

        rated = members[~np.isnan(self.corpus.score[members])]
        of_ratings = Mean.plain(self.corpus.score[rated], self.group[rated]).figure()
        mean, interval = self._mean(members).scaled(self.unit, self.centre)
        ratings_mean, ratings_interval = of_ratings.scaled(self.unit, self.centre)
        difference, change_interval = change.scaled(self.unit)
        return Release(
            name=self.lineup.names[place],
            mean=mean,
            interval=interval,
            baseline=None if before is None else self.lineup.names[before],
            change=difference,
            change_interval=change_interval,
            verdict=None if before is None else "unclear" if doubts else verdict,
            problems=tuple(problems),
            phrases=tuple(doubts),
            n_dialogues=len(members),
            n_rated=len(rated),
            ratings_mean=ratings_mean,
            ratings_interval=ratings_interval,
            never_rated=float(self.survey.never_rated[members].mean()),
        )

    def _mean(self, members: Integers) -> Figure:
        """If raters are clearly not typical, its interval allows for the bias that may be left."""
        value, low, high = self.means.figure(members)
        signs = self._flattery, self.means.flattery([members]).estimate(_SURE)
        if any(sign.is_clearly(ABOVE) or sign.is_clearly(BELOW) for sign in signs):
            biases = [0.0, *(self.means.hidden_bias(sign.value) for sign in signs)]
            low, high = low - max(biases), high - min(biases)
        return Figure(value, low, high)

    def _allowing_for(self, flattery: Estimate, change: Figure) -> Figure:
        """A change whose interval allows for raters who flatter one release more than the other.

        A hint of one standard error is enough. To wait for proof would let most such biases through. But
        a hint from weak predictions is mostly noise, so it is not multiplied.
        """
        is_hint = flattery.value**2 > flattery.variance
        bias = self.means.hidden_bias(flattery.value, most=1) if is_hint else 0.0
        return Figure(change.value, change.low - max(bias, 0), change.high - min(bias, 0))

    @cached_property
    def _flattery(self) -> Estimate:
        return self.means.flattery(map(self.lineup.members, range(len(self.lineup.names)))).estimate(_SURE)

    def _too_few(self, place: int) -> Iterator[Phrase]:
        if (n := self.means.n_rated_groups(self.lineup.members(place))) < _FEWEST_RATED_GROUPS:
            found = plural(n, "rating" if self.corpus.group is None else "rated group")
            words = f"{{}} has {found}, and a verdict needs {_FEWEST_RATED_GROUPS}."
            yield Phrase(words, self.lineup.names[place])

    def _more_never_rated(self, place: int, before: int, change: Figure) -> Iterator[Phrase]:
        new, old = (self._share(self.survey.never_rated, each) for each in (place, before))
        if _casts_doubt(new, old, change):
            names = self.lineup.names
            words = f"{{}} has {'more' if new.value > old.value else 'fewer'} dialogues of a kind that is "
            words += f"almost never rated: {new.value:.1%}, against {old.value:.1%} in {{}}. "
            members = self.lineup.members(place if new.value > old.value else before)
            unrated = members[self.survey.never_rated[members]]
            length = plural(int(np.median(self.corpus.lengths[unrated])), "turn")
            yield (
                Phrase(words, names[place], names[before])
                + f"They typically end after {length}, and in them {self.survey.kinds}. Read dialogues "
                + Phrase.listing(self.corpus.ids_of(unrated[:_EXAMPLES]))
                + "."
            )

    def _share(self, flags: Flags, place: int) -> Mean:
        members = self.lineup.members(place)
        members = members[~self.corpus.truncated[members]]
        return Mean.plain(flags[members], self.group[members])

    def _more_left_out(self, place: int, before: int, change: Figure) -> Iterator[Phrase]:
        """Callers who left at once are in no mean, so losing them must not pass for a gain."""
        if not self.lineup.n_left_out[place] and not self.lineup.n_left_out[before]:
            return
        new, old = self._share_left_out(place), self._share_left_out(before)
        if _casts_doubt(new, old, change):
            words = f"{{}} has {'more' if new.value > old.value else 'fewer'} dialogues that stopped before "
            words += f"any decision had an outcome: {new.value:.1%}, against {old.value:.1%} in {{}}. "
            yield Phrase(
                words + "The means leave them out.", self.lineup.names[place], self.lineup.names[before]
            )

    def _share_left_out(self, place: int) -> Mean:
        """Their groups are not known, so each counts as one of its own."""
        members, counts = self.lineup.members(place), self.lineup.n_left_out
        groups = self.group.max() + 1 + sum(counts[:place]) + np.arange(counts[place])
        is_left_out = np.repeat([False, True], [len(members), counts[place]])
        return Mean.plain(is_left_out, np.append(self.group[members], groups))

    def _other_raters(self, place: int, before: int, change: Figure, flattery: Mean) -> Iterator[Phrase]:
        side = ABOVE if change.value > 0 else BELOW
        is_clear = change.low > 0 or change.high < 0
        if flattery.estimate(0.95 if is_clear else _SURE).is_clearly(side):
            names = [self.lineup.names[each] for each in (place, before)[::side]]
            yield Phrase(
                "Bad dialogues are rated less readily in {} than in {}, so its ratings flatter it.",
                *names,
            )

    def notes(self, lowest: float) -> Iterator[str]:
        if self.survey.kinds:
            yield (
                f"Dialogues in which {self.survey.kinds} are almost never rated. The means take them to have "
                f"the lowest score, {lowest:g}, and the intervals allow for any. If you know what they are "
                "worth, give them that score in the log."
            )
        if self.corpus.n_truncated:
            yield (
                f"The means leave out {plural(self.corpus.n_truncated, 'cut-off dialogue')}. Long ones are "
                "cut off most often, so the intervals allow for any score that they might have had."
            )
        for side, looks in ((ABOVE, "better"), (BELOW, "worse")):
            if self._flattery.is_clearly(side):
                yield (
                    f"The rated dialogues look {looks} than the others. The means correct for that, and "
                    "their intervals allow for more that the log does not show. The changes hold only if "
                    "raters differ from the others in the same way in each release."
                )


def _casts_doubt(new: Mean, old: Mean, change: Figure) -> bool:
    """Whether two shares of dialogues without ratings differ. Fewer of them are no reason to doubt a gain."""
    difference = (new - old).estimate()
    return difference.is_clearly(ABOVE) or (difference.is_clearly(BELOW) and not change.low > 0)
