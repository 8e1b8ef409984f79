"""What `compare_releases` returns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from tctl._util.blocks import Block, Columns, Detail, Facts, Notes, Palette, Plot, Section, Verdict
from tctl._util.cells import Number, Phrase, bars, estimate, estimate_in_words, numbers, percentages
from tctl._util.table import Result, Table
from tctl._util.words import digits_for, shortened
from tctl.data.labels import spelling

_MOST_NAMED = 12


@dataclass(frozen=True, kw_only=True)
class ProblemChange:
    """One of the problems that `review` finds in the whole log, in a release and in its baseline.

    Attributes:
        description, effect: as in the review.
        share, baseline_share: the share of each one's dialogues that have it, rated or not. Those of a kind
            that is never rated are not counted.
        direction: "more common", "less common" or "unclear".
    """

    description: str
    effect: float
    share: float
    baseline_share: float
    direction: str
    phrase: Phrase = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class Release:
    """One release or segment. A figure that the log cannot give is NaN.

    Attributes:
        name: its label.
        mean, interval: the mean score of all its dialogues, rated or not, with a 95% interval by group.
        baseline: the release that it is compared with, or None if it is the one that others start from.
        change, change_interval: its mean less the baseline's, with a 95% interval. That is wider if bad
            dialogues seem to be rated less readily in one of the two.
        verdict: "better", "worse" or "unclear", or None if it has no baseline. Each is tested alone, so
            among many releases about one in 20 gets a verdict by chance.
        problems: how common each recurring problem is, beside the baseline. The worst is first.
        n_dialogues, n_rated: its size.
        ratings_mean, ratings_interval: what its ratings alone would say.
        never_rated: the share of its dialogues that are of a kind which is almost never rated.
    """

    name: str
    mean: float
    interval: tuple[float, float]
    baseline: str | None
    change: float
    change_interval: tuple[float, float]
    verdict: str | None
    problems: tuple[ProblemChange, ...]
    n_dialogues: int
    n_rated: int
    ratings_mean: float
    ratings_interval: tuple[float, float]
    never_rated: float
    phrases: tuple[Phrase, ...] = field(repr=False, compare=False)

    @property
    def doubts(self) -> tuple[str, ...]:
        """In words, each reason why the ratings cannot judge it."""
        return tuple(map(str, self.phrases))

    @property
    def reliable(self) -> bool:
        """Whether there are no `doubts`. If there are any, the verdict is "unclear"."""
        return not self.phrases

    def _plain(self) -> dict[str, Any]:
        problems = list(map(_figures, self.problems))
        return _figures(self) | {"problems": problems, "reliable": self.reliable, "doubts": list(self.doubts)}

    def _headline(self) -> Phrase:
        words = {"better": "{} scored better than {}", "worse": "{} scored worse than {}"}
        otherwise = (
            "No clear change in {} against {}" if self.reliable else "The ratings cannot judge {} against {}"
        )
        return Phrase(words.get(self.verdict or "", otherwise), self.name, self.baseline)

    def _grounds(self) -> list[Block]:
        if not self.reliable:
            return [*self.phrases]
        return [f"The mean score changed by {estimate_in_words(self.change, self.change_interval)}."]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Releases(Result):
    """The releases of a log, in order. `result["v2"]` is one of them, and so is `result[-1]`.

    Attributes:
        by: the label that tells them apart.
        releases: the same sequence, as a tuple.
        notes: what was also given as warnings.

    Example:
        >>> import tctl
        >>> calls = tctl.simulate.restaurant(400).with_content(keep={"week": ["1", "2"] * 200})
        >>> result = tctl.compare_releases(calls, by="week")
        >>> [(release.name, release.verdict) for release in result]
        [('1', None), ('2', 'unclear')]
    """

    by: str
    releases: tuple[Release, ...]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.releases)

    def __iter__(self) -> Iterator[Release]:
        return iter(self.releases)

    def __contains__(self, name: object) -> bool:
        return any(release.name == name for release in self)

    def __getitem__(self, key: str | int) -> Release:
        if isinstance(key, int):
            return self.releases[key]
        return {release.name: release for release in self}[spelling(key)]

    def table(self) -> Table:
        """A row per release."""

        def column(name: str) -> Any:
            return np.array([getattr(release, name) for release in self])

        (low, high), (change_low, change_high) = (
            column("interval").T.copy(),
            column("change_interval").T.copy(),
        )
        return Table(
            {
                "release": [release.name for release in self],
                "dialogues": column("n_dialogues"),
                "rated": column("n_rated"),
                "mean": column("mean"),
                "low": low,
                "high": high,
                "baseline": [release.baseline for release in self],
                "change": column("change"),
                "change_low": change_low,
                "change_high": change_high,
                "verdict": [release.verdict for release in self],
                "reliable": column("reliable"),
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values."""
        return {"by": self.by, "releases": [release._plain() for release in self], "notes": list(self.notes)}

    def blocks(self) -> list[Block]:
        """The comparison in words and tables."""
        n_dialogues, n_rated = (sum(getattr(each, n) for each in self) for n in ("n_dialogues", "n_rated"))
        facts = Facts({"Dialogues": n_dialogues, "Rated": n_rated, "Compared by": Phrase("{}", self.by)})
        return [facts, Notes(self.notes), self._verdict(), self._means(), *self._changes(), *self._problems()]

    @property
    def _compared(self) -> list[Release]:
        return [release for release in self if release.baseline is not None]

    def _verdict(self) -> Verdict:
        if not self._compared:
            return Verdict(
                "There is only one release, so nothing is compared", self[0].phrases, favourable=False
            )
        last = self._compared[-1]
        return Verdict(last._headline().text(shortened), last._grounds(), favourable=last.verdict == "better")

    def _means(self) -> Section:
        digits = digits_for(end for release in self for end in release.interval)
        names = {"release": [Phrase("{}", release.name) for release in self]}
        means = names | {"mean score": [_written(each.mean, each.interval, digits) for each in self]}
        sizes: Columns = names | {
            "dialogues": numbers(release.n_dialogues for release in self),
            "rated": numbers(release.n_rated for release in self),
            "ratings alone": [_written(each.ratings_mean, each.ratings_interval, digits) for each in self],
        }
        if any(release.never_rated for release in self):
            sizes["of a kind never rated"] = percentages(release.never_rated for release in self)
        introduction = (
            "Each mean score is for all of a release's dialogues, with a 95% interval. The unrated ones are "
            "predicted from what happened in them, and the ratings correct those predictions."
        )
        plot = Plot("Each release's mean score, with its 95% interval", self._draw, means)
        return Section("Mean scores", [Detail([introduction]), plot, Section("", [sizes])])

    def _draw(self, axes: Any, palette: Palette) -> None:
        places = np.arange(len(self))
        for shift, label, colour, figures in (
            (-0.08, "All dialogues", palette.main, [(each.mean, *each.interval) for each in self]),
            (0.08, "Ratings alone", palette.muted, [(e.ratings_mean, *e.ratings_interval) for e in self]),
        ):
            mean, low, high = np.transpose(figures)
            axes.vlines(places + shift, low, high, color=colour, lw=2)
            axes.plot(places + shift, mean, "o", ms=6, color=colour, label=label)
        named = places[:: math.ceil(len(self) / _MOST_NAMED)]
        names = [shortened(self[place].name, 18) for place in named.tolist()]
        slant: dict[str, Any] = (
            {"rotation": 35, "ha": "right"} if len(names) * max(map(len, names)) > 40 else {}
        )
        axes.set_xticks(named, names, **slant)
        axes.set(xlim=(-0.5, len(self) - 0.5), ylabel="Mean score")
        axes.grid(False, axis="x")

    def _changes(self) -> Iterator[Section]:
        """One comparison is all in the verdict."""
        if len(compared := self._compared) < 2:
            return
        table = {
            "release": [Phrase("{}", each.name) for each in compared],
            "against": [Phrase("{}", each.baseline) for each in compared],
            "change in mean score": bars([r.change for r in compared], [r.change_interval for r in compared]),
            "verdict": [each.verdict if each.reliable else "cannot be judged" for each in compared],
        }
        doubts = {str(doubt): doubt for each in compared[:-1] for doubt in each.phrases}
        yield Section("Changes", [table, *doubts.values()])

    def _problems(self) -> Iterator[Section]:
        if not any(release.problems for release in self):
            return
        rows = [(r, problem) for r in self for problem in r.problems if problem.direction != "unclear"]
        table = {
            "release": [Phrase("{}", release.name) for release, _ in rows],
            "problem": [problem.phrase for _, problem in rows],
            "became": [problem.direction for _, problem in rows],
            "from": percentages(problem.baseline_share for _, problem in rows),
            "to": percentages(problem.share for _, problem in rows),
        }
        caption = "Problems that go with low scores, and the share of dialogues that have them:"
        nothing = "None of the problems that go with low scores became clearly more or less common."
        yield Section("Problems that became more or less common", [caption, table] if rows else [nothing])


def _figures(record: Release | ProblemChange) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record) if each.repr}


def _written(value: float, interval: tuple[float, float], digits: int) -> Number:
    return numbers([value], digits)[0] if math.isnan(interval[0]) else estimate(value, interval, digits)
