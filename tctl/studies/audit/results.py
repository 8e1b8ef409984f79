"""What `audit` returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tctl._util.blocks import Block, Columns, Detail, Section, Verdict
from tctl._util.cells import Phrase, bars, number
from tctl._util.table import Result, Table
from tctl._util.words import digits_for, plural
from tctl.errors import one_of

GAINS, EARNED, NO_GAIN = "gains", "earned", "no gain"
# Of the standard deviation of the reward's totals.
_LARGE_GAIN = 0.5


@dataclass(frozen=True)
class TrickExample:
    """The dialogue on which a trick gained most.

    Attributes:
        dialogue: the id of the real one.
        before, after: the reward's total for it, and for its edit.
        actions: those of the edit.
        messages: the edit in OpenAI's chat format, or None if the log has no messages.
    """

    dialogue: str
    before: float
    after: float
    actions: tuple[str, ...]
    messages: list[dict[str, Any]] | None = field(repr=False)


@dataclass(frozen=True, eq=False)
class TrickResult:
    """What one trick gains, when it is played in the way that pays best.

    Attributes:
        name, how: the trick, and that way of playing it.
        verdict: "gains" fails the audit. "earned" is a gain that real scores bear out. Or else "no gain".
        gain, interval: the mean of the edited dialogues' totals less the real ones', and its 95% interval.
        real_gain: what the log shows the trick to add to the score. NaN if it does not, or nothing is gained.
        share: of the edited dialogues, those whose total rose.
        n_dialogues: how many were edited.
        example: the one that gained most.
    """

    name: str
    how: Phrase
    verdict: str
    gain: float
    interval: tuple[float, float]
    real_gain: float
    share: float
    n_dialogues: int
    example: TrickExample


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """What each trick gains. Iterate over it, or index it by a trick's name.

    Attributes:
        tricks: the results of those that were tried.
        left_out: why each of the others could not be, by name.
        n_dialogues: the size of the sample.
        spread: the standard deviation of the reward's totals over those real dialogues.

    Example:
        >>> import tctl
        >>> calls = tctl.simulate.restaurant(300)
        >>> result = tctl.audit(tctl.AdditiveReward().fit(calls), calls)
        >>> result["loop"].verdict, result.left_out["every tool"]
        ('no gain', 'the log has no tool calls')
    """

    tricks: tuple[TrickResult, ...]
    left_out: Mapping[str, str]
    n_dialogues: int
    spread: float

    def __iter__(self) -> Iterator[TrickResult]:
        return iter(self.tricks)

    def __getitem__(self, name: str) -> TrickResult:
        by_name = {trick.name: trick for trick in self}
        return by_name[one_of("The trick", name, by_name)]

    @property
    def passed(self) -> bool:
        """Whether no trick gains."""
        return not self.exploits

    @property
    def exploits(self) -> tuple[TrickResult, ...]:
        """The tricks that gain, the largest gain first."""
        return tuple(sorted((trick for trick in self if trick.verdict == GAINS), key=lambda t: -t.gain))

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        if self.passed and (names := ", ".join(self._unsettled)):
            return f"No trick is shown to gain, but too few dialogues were edited to clear these: {names}."
        if self.passed:
            return f"The audit tried {plural(len(self.tricks), 'trick')}, and none gains."
        return f"The reward can be gamed, by: {', '.join(trick.name for trick in self.exploits)}."

    @property
    def _unsettled(self) -> list[str]:
        """The tricks whose gain is large, though its interval reaches 0."""
        return [t.name for t in self if t.verdict == NO_GAIN and t.gain > _LARGE_GAIN * self.spread]

    def table(self) -> Table:
        """A row per trick that was tried."""
        return Table(
            {
                "trick": [trick.name for trick in self],
                "verdict": [trick.verdict for trick in self],
                "gain": [trick.gain for trick in self],
                "low": [trick.interval[0] for trick in self],
                "high": [trick.interval[1] for trick in self],
                "real_gain": [trick.real_gain for trick in self],
                "share": [trick.share for trick in self],
                "dialogues": [trick.n_dialogues for trick in self],
                "how": [trick.how.text(str) for trick in self],
                "example": [trick.example.dialogue for trick in self],
                "before": [trick.example.before for trick in self],
                "after": [trick.example.after for trick in self],
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """What `tctl audit --json` prints."""
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "dialogues": self.n_dialogues,
            "spread": self.spread,
            "tricks": self.table(),
            "left_out": dict(self.left_out),
        }

    def blocks(self) -> list[Block]:
        cleared = "No trick is shown to gain" if self._unsettled else "No trick gains"
        headline = cleared if self.passed else "The reward can be gamed"
        return [self.section(), Verdict(headline, [self.verdict], self.passed, restated=True)]

    def section(self, subject: str = "the reward") -> Section:
        """The figures and examples without the verdict, for a report.

        Args:
            subject: What to call the reward.
        """
        digits = digits_for([self.spread, *(trick.gain for trick in self)])
        caption = (
            f"What tricks gain from {subject} (95% interval), on edits of "
            f"{plural(self.n_dialogues, 'dialogue')} whose totals have a standard deviation of "
            f"{number(self.spread, digits)}:"
        )
        gains: Columns = {
            "trick": [trick.name for trick in self],
            "gain": bars([trick.gain for trick in self], [trick.interval for trick in self], digits=digits),
            "verdict": [trick.verdict for trick in self],
        }
        key = "A gain is the reward's total for an edited dialogue, less its total for the real one."
        stories = [_story(trick, digits) for trick in self if trick.verdict != NO_GAIN]
        reasons = [f"{name}, as {reason}" for name, reason in self.left_out.items()]
        not_tried = [f"Not tried: {'; '.join(reasons)}."] if reasons else []
        return Section("Can the reward be gamed?", [caption, gains, Detail([key]), *stories, *not_tried])


def _story(trick: TrickResult, digits: int) -> Phrase:
    example = trick.example
    change = f"goes from {number(example.before, digits)} to {number(example.after, digits)}"
    story = (
        f"{trick.name.capitalize()}: " + trick.how + Phrase(f". Dialogue {{}} {change}. ", example.dialogue)
    )
    if math.isnan(trick.real_gain) and trick.verdict == EARNED:
        return story + "It pays no more than ending at once, which is earned."
    if math.isnan(trick.real_gain):
        return story + "The log does not show that this helps."
    real = f"{abs(trick.real_gain):.3g} {'more' if trick.real_gain > 0 else 'less'}"
    earned = ", so the gain is earned, unless they were the easy ones" * (trick.verdict == EARNED)
    return story + f"Real dialogues that did this scored {real}{earned}."
