"""What `compare` and `learning_curve` return."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tctl._util.blocks import Block, Columns, Detail, Section, Verdict, without_pictures
from tctl._util.cells import Bar, bars, estimate
from tctl._util.table import Result, Table
from tctl._util.types import Floats, Integers
from tctl.errors import one_of
from tctl.rewards import ContentReward, RewardModel
from tctl.studies.audit.results import Audit

# A large log can tell a correlation this small from 0, but nobody could use it.
NEXT_TO_NOTHING = 0.1
# Likewise for a lead over length, which would not even show in the verdict's figures.
LEAST_LEAD = 0.01
# A log whose interval still allows this correlation has not shown that a method fails.
_STRONG = 0.5
# A reward that only counts turns ties with length, up to rounding.
_ROUNDING = 1e-9
_METHODS = {
    "content": "The content method learns from what users and tools said, the calls, and any other columns.",
    "additive": "The additive method adds up a cost for each kind of turn and a worth for the ending.",
    "shaping": "Shaping (reward shaping) scores a dialogue by its final state and its length.",
    "tctl": "The tctl method (task completion transfer learning) corrects reward shaping by what completed "
    "tasks say about each action.",
    "paradise": "Paradise, the classic baseline, weighs task success against length and wasted turns.",
}


@dataclass(frozen=True)
class Ranking:
    """How well one method ranks held-out dialogues. The figures are NaN if the log is too small.

    Attributes:
        spearman, interval: the correlation with the scores, and its 95% interval. That covers the luck of
            which groups were logged, and not that of the folds. A constant prediction counts as 0.
        lead, lead_interval: the lead over length alone, and the interval of that paired difference.
        beats_chance, beats_length: whether it clearly does, allowing for the number of methods tried. A
            lead over length must also be at least 0.01.
    """

    spearman: float
    interval: tuple[float, float]
    lead: float
    lead_interval: tuple[float, float]
    beats_chance: bool
    beats_length: bool

    @property
    def has_signal(self) -> bool:
        """Whether it beats chance by enough to be of use."""
        return self.beats_chance and self.spearman >= NEXT_TO_NOTHING

    @property
    def is_useful(self) -> bool:
        """Whether it has a signal, and beats length too."""
        return self.has_signal and self.beats_length


@dataclass(frozen=True, eq=False)
class MethodResult:
    """One method in a comparison.

    Attributes:
        name: what the comparison calls it.
        model: an unfitted copy. None for length alone.
        overall: how it ranks all the dialogues.
        within_groups: how it ranks the dialogues of one group. None unless some group's scores differ.
            A trainer compares runs of one task, so a reward that ranks well only overall teaches it nothing.
        predictions: per dialogue, from the fit that held it out. NaN if it was cut off or its fold unusable.
        error: their root mean squared error, weighted as the fits are. NaN for length alone.
        fitted, audit: a copy fitted on the whole log, and what `tctl.audit` found in it. Both are None if
            an earlier method passed, if it is too far behind to come first, or if it is no `RewardModel`.
    """

    name: str
    model: RewardModel | None
    overall: Ranking
    within_groups: Ranking | None
    predictions: Floats = field(repr=False)
    error: float
    fitted: RewardModel | None = field(default=None, repr=False)
    audit: Audit | None = field(default=None, repr=False)

    @property
    def can_be_gamed(self) -> bool:
        """Whether it was audited, and failed."""
        return self.audit is not None and not self.audit.passed


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The methods' results as a sequence, best first. Index it by position or by name.

    Attributes:
        methods: the same sequence, as a tuple.
        length: the result of ranking by length alone.
        n_folds: the folds that held at least three scored dialogues whose scores differ.
        why_by_error: why the methods are in order of `error`, or "" if they are in order of ranking.
        by_group: whether the log had groups for the folds to keep together.
        passed_over: the names of the methods that would come first if they had passed the audit.

    Example:
        >>> import tctl
        >>> comparison = tctl.compare(tctl.simulate.restaurant(300), models=[tctl.RewardShaping()])
        >>> comparison.best.name, comparison["shaping"].overall.beats_length
        ('shaping', True)
    """

    methods: tuple[MethodResult, ...]
    length: MethodResult
    n_folds: int
    why_by_error: str
    by_group: bool = False
    passed_over: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[MethodResult]:
        return iter(self.methods)

    def __len__(self) -> int:
        return len(self.methods)

    def __getitem__(self, key: int | str) -> MethodResult:
        if not isinstance(key, str):
            return self.methods[key]
        by_name = {result.name: result for result in (*self.methods, self.length)}
        return by_name[one_of("The method", key, by_name)]

    @property
    def best(self) -> MethodResult:
        """The first method."""
        return self.methods[0]

    @property
    def verdict(self) -> tuple[str, ...]:
        """What the comparison shows, in a sentence or two."""
        if math.isnan(self.best.overall.interval[0]):
            return (
                "There are too few scored groups of dialogues to cross-validate, so no reward is checked. "
                "Score more dialogues, or if the log's group column is not the caller or task, ignore it "
                "with group=None (--group '').",
                *self._on_gaming(),
            )
        overall = [(r.name, r.overall) for r in self]
        lines = [_judge("dialogues", "scored dialogues", overall, self.length.overall)]
        if (length := self.length.within_groups) is not None:
            within = [(r.name, r.within_groups) for r in self if r.within_groups]
            lines.append(_judge("the dialogues within a group", "groups whose scores differ", within, length))
        if self.why_by_error and len(self) > 1 and not self.passed_over:
            lines.append(
                f"{self.why_by_error}, so the ranking could mislead. The "
                f"{self.best.name} method comes first because no other predicts the scores clearly better."
            )
        elif isinstance(self.best.model, ContentReward) and not self.passed_over:
            leader = max(self, key=lambda result: result.overall.spearman)
            if leader.overall.spearman - self.best.overall.spearman > _ROUNDING:
                lines.append(
                    f"The {leader.name} method is not clearly better, and reads nothing that was said. So "
                    f"{self.best.name} comes first."
                )
        return (*lines, *self._on_gaming())

    @property
    def recommendation(self) -> str:
        """What the best method's reward is fit for, in a sentence or two."""
        overall, within = self.best.overall, self.best.within_groups
        if math.isnan(overall.interval[0]):
            return "Do not rely on this reward until it has been checked."
        if not overall.is_useful and not (within and within.is_useful):
            return (
                "Do not rely on this reward yet: it is not shown to beat counting turns. Score more "
                "dialogues, or log more of what people judge."
            )
        if not overall.is_useful:
            use = "but do not train on it" if self.best.can_be_gamed else "as a trainer does"
            return (
                f"Use this reward to compare the dialogues of one group, {use}. Across groups it is not "
                "shown to beat counting turns."
            )
        if self.best.can_be_gamed:
            return "Use this reward to score logs, but not to train an agent."
        if within and not within.is_useful:
            return (
                "Use this reward to score logs. It is not shown to help a trainer that compares the "
                "dialogues of one group."
            )
        return "Use this reward to score logs or to train an agent."

    def _on_gaming(self) -> list[str]:
        """Nothing, unless the method that predicts best failed the audit."""
        leader = self[self.passed_over[0]] if self.passed_over else self.best
        if leader.audit is None or leader.audit.passed:
            return []
        tricks = ", ".join(trick.name for trick in leader.audit.exploits)
        gamed = f"The {leader.name} method can be gamed ({tricks})"
        if self.best.name.startswith("strict ") and self.passed_over:
            return [
                f"{gamed}. So {self.best.name} comes first: it predicts less well, and passes the audit. To "
                "have both, add a state column that shows progress, such as the turn. Only to score logs, "
                f"choose {leader.name} (--method)."
            ]
        if self.passed_over:
            return [f"{gamed}. So {self.best.name} comes first: it passes the audit, and is nearly as good."]
        others = " No other method passes the audit and is nearly as good." * (len(self) > 1)
        return [f"{gamed}, so do not train an agent on it.{others}"]

    @property
    def doubts(self) -> tuple[str, ...]:
        """In words: where counting turns did better than the best method, by however little."""
        best, length, doubts = self.best, self.length, []
        for what, ours, theirs in (
            ("held-out dialogues", best.overall, length.overall),
            ("held-out dialogues within a group", best.within_groups, length.within_groups),
        ):
            if ours and theirs and theirs.spearman - (own := np.nan_to_num(ours.spearman)) > _ROUNDING:
                digits = next(n for n in range(3, 11) if f"{theirs.spearman:.{n}f}" != f"{own:.{n}f}")
                doubts.append(
                    f"Length alone beat this {best.name} model at ranking {what} (Spearman "
                    f"{theirs.spearman:.{digits}f} against {own:.{digits}f})."
                )
        if doubts:
            doubts[-1] += " Try other state columns, methods or more scores before you rely on it."
        return tuple(doubts)

    def _rows(self) -> tuple[list[str], list[Ranking], list[Ranking]]:
        """Each method's name, its ranking overall, and within groups if there is one. Length comes last."""
        results = [*self.methods, self.length]
        within = [result.within_groups for result in results if result.within_groups]
        return [result.name for result in results], [result.overall for result in results], within

    def table(self) -> Table:
        """A row per method and one for length alone, with the ends of the 95% intervals."""
        names, overall, within = self._rows()
        columns: Columns = {"method": names}
        for name, prefix, rankings in (("spearman", "", overall), ("within_groups", "within_", within)):
            if rankings:
                columns[name] = [ranking.spearman for ranking in rankings]
                columns[f"{prefix}low"] = [ranking.interval[0] for ranking in rankings]
                columns[f"{prefix}high"] = [ranking.interval[1] for ranking in rankings]
        return Table(columns)

    def summary(self) -> Table:
        """`table` for people, with each interval in one cell."""
        columns = without_pictures(self._correlations())
        return Table({name: list(map(str, cells)) for name, cells in columns.items()})

    def blocks(self) -> list[Block]:
        headline, favourable = self._headline()
        grounds = [*self.verdict, *self.doubts, self.recommendation]
        verdict = Verdict(headline, grounds, favourable, restated=True)
        blocks: list[Block] = [self._methods_section()] if self.n_folds else []
        if (audit := self.best.audit) is not None:
            section = audit.section(f"the {self.best.name} method")
            blocks.append(
                Section(section.title, [audit.verdict, Detail(section.blocks)]) if audit.passed else section
            )
        return [*blocks, verdict]

    def _headline(self) -> tuple[str, bool]:
        """The verdict in a few words, and whether it is good news."""
        overall, within = self.best.overall, self.best.within_groups
        if math.isnan(overall.interval[0]):
            return "This log is too small to check a reward", False
        if within and within.is_useful and not overall.is_useful and not self.best.can_be_gamed:
            return "The reward beats counting turns within groups, but not clearly overall", False
        if not overall.has_signal:
            return "The reward is not shown to predict the scores", False
        if self.best.can_be_gamed:
            return "The reward can be gamed", False
        if not overall.beats_length:
            return "The reward does not clearly beat counting turns", False
        if within is not None and not within.is_useful:
            return "The reward beats counting turns overall, but not clearly within groups", False
        return "The reward ranks dialogues better than counting turns", True

    def _correlations(self) -> Columns:
        names, overall, within = self._rows()
        # A scale that fitted only the values would make a tiny correlation look large.
        span = [0.5, *(end for ranking in overall + within for end in ranking.interval)]

        def column(rankings: list[Ranking]) -> list[Bar]:
            values, intervals = [r.spearman for r in rankings], [r.interval for r in rankings]
            return bars(values, intervals, reference=values[-1], muted=-1, span=span, digits=3)

        table: Columns = {"ranked by": names, "all dialogues": column(overall)}
        return table | {"within groups": column(within)} if within else table

    def _methods_section(self) -> Section:
        caption = (
            f"Spearman correlation with the scores (95% interval), on {self.n_folds} held-out folds split by "
            f"{'group' if self.by_group else 'dialogue'}:"
        )
        tried = {result.model.name for result in self if result.model}
        explained = [words for name, words in _METHODS.items() if name in tried]
        key = [
            "1 is a perfect ranking. The solid line is chance, and the dashed line is length alone.",
            " ".join([*explained, "Length alone only counts turns."]),
        ]
        overall = self.best.overall
        if not math.isnan(overall.lead_interval[0]):
            key.append(
                f"On the same dialogues, {self.best.name} minus length alone is "
                f"{estimate(overall.lead, overall.lead_interval)}. The verdict rests on this paired "
                "difference, allowing for the number of methods tried, and not on whether the intervals "
                "above overlap."
            )
        if self.length.within_groups:
            key.append(
                "Within groups compares only the dialogues of one caller, student or task, as an RL trainer "
                "does."
            )
        return Section("How the methods compare", [caption, self._correlations(), Detail(key)])


def _judge(what: str, evidence: str, rankings: list[tuple[str, Ranking]], length: Ranking) -> str:
    name, best = rankings[0]
    subject, figure = f"The {name} method", f"Spearman {best.spearman:.2f}"
    against = f"{figure} against {length.spearman:.2f}"
    if best.beats_chance and best.spearman < NEXT_TO_NOTHING:
        return (
            f"{subject} ranks {what} barely better than chance ({figure}): it has learnt next to nothing "
            "from these state columns."
        )
    if best.beats_length:
        return f"{subject} ranks {what} better than their length alone does ({against})."
    if length.beats_chance and best.lead_interval[1] < 0 and best.lead <= -LEAST_LEAD:
        return f"{subject} ranks {what} worse than their length alone does ({against})."
    low, high = best.interval
    promising = math.isnan(low) or high >= _STRONG or (low > 0 and best.spearman >= NEXT_TO_NOTHING)
    if promising and not best.beats_chance:
        return (
            f"There are too few {evidence} to tell whether the {name} method ranks {what} better than "
            f"chance ({figure})."
        )
    rival, figure = ("their length alone does", against) if best.beats_chance else ("chance", figure)
    others = [other for other, r in rankings if (r.beats_length if best.beats_chance else r.beats_chance)]
    if len(rankings) > 1 and not others:
        return f"No method ranks {what} clearly better than {rival}. {subject} has {figure}."
    exception = f" The {others[0]} method does." if others else ""
    return f"{subject} does not rank {what} clearly better than {rival} ({figure}).{exception}"


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Result):
    """How well each model ranks held-out dialogues, by the number that it was fitted on.

    Attributes:
        sizes: the numbers of training dialogues asked for.
        models: the models' names.
        spearman: the correlation with the scores, by size, repeat and model. NaN marks a split with nothing
            to learn or to rank.
        n_train: the training dialogues, by size and repeat. Whole groups can make them differ from the size.

    Example:
        >>> import tctl
        >>> curve = tctl.learning_curve(tctl.simulate.restaurant(200), [50, 100], repeats=5)
        >>> curve.models, curve.spearman.shape
        (('shaping', 'aware', 'tctl'), (2, 5, 3))
    """

    sizes: Integers
    models: tuple[str, ...]
    spearman: Floats
    n_train: Integers

    @property
    def n_usable(self) -> Integers:
        """By size and model, the splits that gave a correlation."""
        counts: Integers = np.count_nonzero(~np.isnan(self.spearman), axis=1)
        return counts

    @property
    def mean(self) -> Floats:
        """By size and model, the mean over the usable splits."""
        return _ratio(np.nansum(self.spearman, axis=1), self.n_usable)

    @property
    def std(self) -> Floats:
        """By size and model, the standard deviation over the usable splits.

        The splits overlap, so it gives no interval for what another log would show.
        """
        squares = np.nansum((self.spearman - self.mean[:, None]) ** 2, axis=1)
        return np.sqrt(_ratio(squares, self.n_usable - 1))

    def table(self) -> Table:
        """A row per size and model."""
        return Table(
            {
                "size": self.sizes.repeat(len(self.models)),
                "model": list(self.models) * len(self.sizes),
                "spearman": self.mean.ravel(),
                "std": self.std.ravel(),
                "usable_splits": self.n_usable.ravel(),
                "mean_train": self.n_train.mean(axis=1).repeat(len(self.models)),
            }
        )

    def means(self) -> Table:
        """A row per size, with each model's mean in a column."""
        names = (f"model.{name}" if name == "size" else name for name in self.models)
        return Table({"size": self.sizes, **dict(zip(names, self.mean.T, strict=True))})

    def blocks(self) -> list[Block]:
        return self.means().blocks()


def _ratio(total: Floats, count: Integers) -> Floats:
    return np.where(count > 0, total / np.maximum(count, 1), np.nan)
