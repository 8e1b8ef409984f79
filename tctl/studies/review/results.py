"""What `review` returns."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from tctl._util.blocks import Block, Chat, Chats, Collapsible, Detail, Facts, Notes, Section, Verdict
from tctl._util.cells import Number, Phrase, bars, estimate_in_words, number, percentages
from tctl._util.table import Result, Table
from tctl._util.types import Flags
from tctl._util.words import plural, printable, shortened

_PROBLEMS_OPEN, _LONGEST_QUOTE, _QUOTE_HEAD = 2, 150, 30
_ASSOCIATIONS = (
    "Each effect compares dialogues in which the thing happened with those that reached the same turn "
    "without it. These are associations: a problem may be a sign of trouble and not its cause."
)
_POSITIONS = (
    "A dialogue's number is its position in the log, from 0. To see your own ids, name their field, as in "
    "--dialogue id (dialogue='id')."
)
_PRIVATE = "This page holds conversations from the log, word for word. Share it only as you would the log."


@dataclass(frozen=True, kw_only=True)
class Example:
    """A turn of a dialogue.

    Attributes:
        dialogue: its id.
        turn: the decision's entry in `corpus.turns`. A user's words belong to the decision that they answer,
            or to the first.
        text: the message, the call or the action.
        score: the dialogue's score, or NaN.
    """

    dialogue: str
    turn: int | float
    text: str
    score: float
    chat: Chat = field(repr=False, compare=False)
    key_words: tuple[str, ...] = field(repr=False, compare=False)

    def _line(self) -> Phrase:
        return self.chat.title + f": {_quoted(self.text, self.key_words)}"


def _quoted(text: str, key_words: Iterable[str]) -> str:
    """On one line. If it is long, its start and the part around the first of the `key_words` that it has."""
    text = " ".join(text.split())
    for words in key_words if len(text) > _LONGEST_QUOTE else ():
        pattern = r"\W+".join(re.findall(r"\w+", words)) or re.escape(words)
        if pattern and (match := re.search(f"(?<![a-z0-9]){pattern}(?![a-z0-9])", text, re.IGNORECASE)):
            width = _LONGEST_QUOTE - _QUOTE_HEAD
            start = min(match.start() - max(width - len(match[0]), 0) // 2, len(text) - width)
            if start <= _QUOTE_HEAD:
                start, head, stop = 0, "", _LONGEST_QUOTE
            else:
                head, stop = f"{text[:_QUOTE_HEAD]}…", start + width
            return printable(head + text[start:stop] + "…" * (stop < len(text)))
    return shortened(text, _LONGEST_QUOTE)


@dataclass(frozen=True, kw_only=True)
class RecurringProblem:
    """Something that recurs, and goes with low scores.

    Attributes:
        description: such as "The bot repeats itself".
        effect, effect_interval: the score of the dialogues in which it happens, less that of those that
            reached the same turn without it, with a 95% interval by group.
        share: the share of all dialogues that have it, rated or not. Cut-off ones are not counted.
        by_facts: True if the ratings are too few to show it. The effect is then only the part that the
            hidden facts and completion flags predict.
        examples: some turns at which it first happens.
        dialogues: a flag for each dialogue of the corpus, true if it has the problem.
    """

    description: str
    effect: float
    effect_interval: tuple[float, float]
    share: float
    by_facts: bool
    examples: tuple[Example, ...]
    dialogues: Flags = field(repr=False, compare=False)
    phrase: Phrase = field(repr=False, compare=False)

    def _block(self, rank: int) -> Collapsible:
        low, high = self.effect_interval
        loss = estimate_in_words(-self.effect, (-high, -low)) + ", going by the facts" * self.by_facts
        sentence = f"In {self.share:.1%} of dialogues. They score lower by {loss}."
        examples = [Chats([example.chat], [example._line()]) for example in self.examples]
        return Collapsible(f"{rank}. " + self.phrase, [sentence, *examples], open=rank <= _PROBLEMS_OPEN)


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A dialogue that is worth reading.

    Attributes:
        dialogue: its id.
        score, predicted: its score or NaN, and what a reward fitted on this log predicts.
        n_turns: its number of decisions.
        problems: the places in `Review.problems`, from 0, of those that it has.
    """

    dialogue: str
    score: float
    predicted: float
    n_turns: int
    problems: tuple[int, ...]
    chat: Chat = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class Fork:
    """A way in which failing runs part from the passing runs of their task. It is a count, not a test.

    Attributes:
        description: such as "The bot calls refund, unlike the passing runs".
        n_runs, n_tasks: the failing runs that first part in this way, and their tasks.
        among_failing: the share of failing runs that differ from a passing one in this way, first or later.
        among_passing: the share of passing runs that differ from another of their task in this way. It is
            NaN if no task has two.
        failing, passing: two runs of one task, at the turns where they part.
    """

    description: str
    n_runs: int
    n_tasks: int
    among_failing: float
    among_passing: float
    failing: Example
    passing: Example
    phrase: Phrase = field(repr=False, compare=False)

    def _block(self, rank: int) -> Collapsible:
        runs = self.failing, self.passing
        chats = Chats([run.chat for run in runs], [run._line() for run in runs])
        return Collapsible(self.phrase, [chats], open=rank == 0)


@dataclass(frozen=True, kw_only=True, repr=False)
class Review(Result):
    """What goes wrong in a log, and what to read.

    Attributes:
        problems: at most ten, worst first by effect times share, so a common small loss can come first.
        conversations: up to eight to read, of several lengths, worst first by rating and predicted score.
            They have some of the problems, if enough poor dialogues do.
        forks: for repeated tasks, the commonest ways in which failing runs part from passing ones. A run
            passes if its score is in the upper half of the log's range.
        n_dialogues, n_rated: the size of the log.
        n_tested: the number of recurring events that were tested.
        n_tasks, n_failing: the tasks with both passing and failing runs that were compared, and the failing
            runs among them.
        facts: the hidden facts and flags that stood in for missing ratings.
        notes: the warnings.

    Example:
        >>> import tctl
        >>> review = tctl.review(tctl.simulate.restaurant(1000))
        >>> worst = review.problems[0]
        >>> worst.effect_interval[1] < 0, len(worst.dialogues)
        (True, 1000)
    """

    problems: tuple[RecurringProblem, ...]
    conversations: tuple[Conversation, ...]
    forks: tuple[Fork, ...]
    n_dialogues: int
    n_rated: int
    n_tested: int
    n_tasks: int
    n_failing: int
    facts: tuple[str, ...]
    notes: tuple[str, ...]
    score_digits: int = field(repr=False, compare=False)
    ids_are_positions: bool = field(repr=False, compare=False)

    def table(self) -> Table:
        """A row per problem."""
        problems = self.problems
        low, high = np.array([problem.effect_interval for problem in problems]).reshape(-1, 2).T
        return Table(
            {
                "description": [problem.description for problem in problems],
                "effect": np.array([problem.effect for problem in problems]),
                "effect_low": low.copy(),
                "effect_high": high.copy(),
                "share": np.array([problem.share for problem in problems]),
                "by_facts": np.array([problem.by_facts for problem in problems], np.bool_),
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything but the whole conversations and each problem's `dialogues`, as `--json` prints it."""
        return dict(_plain(self))

    def blocks(self) -> list[Block]:
        """The review in words and tables."""
        size = Facts({"Dialogues": self.n_dialogues, "Rated": self.n_rated, "Events tested": self.n_tested})
        found = [*self._problems(), *self._forks(), *self._reading()]
        return [
            size,
            Notes(self.notes),
            self._verdict(),
            *found,
            *[_POSITIONS] * bool(found and self.ids_are_positions),
        ]

    def _verdict(self) -> Verdict:
        private = Detail([_PRIVATE])
        if not self.problems:
            doubt = (
                f"With {plural(self.n_rated, 'rating')}, nothing goes with low scores more clearly than "
                "chance allows. There may still be problems: "
                + "see below where the failing runs part from passing ones, and " * bool(self.forks)
                + "more ratings would show smaller ones."
            )
            return Verdict("No recurring problem stands out", [doubt, private], favourable=False)
        n = len(self.problems)
        headline = f"{plural(n, 'recurring problem')} {'goes' if n == 1 else 'go'} with low scores"
        grounds: list[Block] = [_ASSOCIATIONS]
        if any(problem.by_facts for problem in self.problems):
            grounds.append(
                "Ratings are few, so some problems were found through facts that predict them: "
                + Phrase.listing(self.facts)
                + ". Their effects are only the part that those facts predict."
            )
        return Verdict(headline, [*grounds, private], favourable=False)

    def _problems(self) -> Iterator[Block]:
        if not (problems := self.problems):
            return
        table = {
            "problem": [f"{rank}. " + problem.phrase for rank, problem in enumerate(problems, 1)],
            "difference in score": bars([p.effect for p in problems], [p.effect_interval for p in problems]),
            "dialogues": percentages(problem.share for problem in problems),
        }
        details = [problem._block(rank) for rank, problem in enumerate(problems, 1)]
        yield Section("Problems, worst first", [Detail([table]), *details])

    def _forks(self) -> Iterator[Block]:
        if not (forks := self.forks):
            return
        introduction = (
            f"{plural(self.n_tasks, 'task')} had both passing and failing runs. This is where their "
            f"{plural(self.n_failing, 'failing run')} first did something that passing runs seldom do. "
            "These are counts, not tests. The last two columns are the shares of failing and of passing "
            "runs that differ from a passing run in that way at any point."
        )
        usual = [fork.among_passing for fork in forks]
        table = {
            "where a failing run parts": [fork.phrase for fork in forks],
            "runs": [fork.n_runs for fork in forks],
            "tasks": [fork.n_tasks for fork in forks],
            "of failing": percentages((fork.among_failing for fork in forks), 0),
            "of passing": [number(share) if math.isnan(share) else Number(f"{share:.0%}") for share in usual],
        }
        pairs = [fork._block(rank) for rank, fork in enumerate(forks)]
        yield Section("Where failing runs part from passing ones", [introduction, table, *pairs])

    def _reading(self) -> Iterator[Block]:
        if not (chosen := self.conversations):
            return
        are_whole = all(math.isnan(each.score) or each.score.is_integer() for each in chosen)
        score_digits = 0 if are_whole else self.score_digits
        table = {
            "dialogue": [Phrase("{}", each.dialogue) for each in chosen],
            "score": [number(each.score, score_digits) for each in chosen],
            "predicted": [number(each.predicted, self.score_digits) for each in chosen],
            "turns": [each.n_turns for each in chosen],
            "problems": [", ".join(str(place + 1) for place in each.problems) or "none" for each in chosen],
        }
        credit = (
            "The bar beside each turn is its credit: the reward from a model fitted on this log. It is a "
            "hint of where to look, and is much less sure than the problems."
        )
        chats = [
            Collapsible(each.chat.title, [Chats([each.chat._replace(title=Phrase(""))])], open=rank == 0)
            for rank, each in enumerate(chosen)
        ]
        introduction = "Read these first. They are the worst expected, among short dialogues as well as long."
        yield Section("Conversations to read", [introduction, table, Detail([credit, *chats])])


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, Review | RecurringProblem | Example | Conversation | Fork):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    return value
