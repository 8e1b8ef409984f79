"""Where the failing runs of a repeated task part from its passing runs.

Runs differ in many harmless ways, such as what they look up. So passing runs are compared with one another
too, and a failing run's fork is its first difference of a kind that passing runs seldom show.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tctl._util.cells import Phrase
from tctl._util.codes import sum_by
from tctl._util.types import Integers
from tctl.data.corpus import Corpus
from tctl.studies.review.steps import action_names
from tctl.studies.review.tools import argument_values

MOST_FORKS = 5
_MOST_TASKS, _MOST_RUNS, _REMEMBERED = 200, 8, 4096
# Groups are tasks if the share of steps in which their runs differ is this much less than between groups, or
# is this small anyway, as when every task takes the same steps.
_NEARER, _ALIKE = 0.1, 0.2
# A kind of difference is telling if failing runs show it this many times as often as passing ones.
_TELLING = 2.5
# A run's fork is its first difference that is at least this telling, as a share of its most telling one.
_NEARLY = 0.5

_WORDS = {
    "added": "The bot {verb} {{}}, unlike the passing runs",
    "changed": "The bot {verb} {{}} with other arguments",
    "never": "The bot never {verb} {{}}, unlike the passing runs",
    "omitted": "The bot leaves out one of the passing runs' calls to {{}}",
}

type Values = frozenset[tuple[str, str]]
#: A tool and its arguments' values, or an action.
type Step = tuple[str, Values]
#: A key of `_WORDS`, and a tool or action.
type Kind = tuple[str, str]


class Run(NamedTuple):
    dialogue: int
    #: The first decision of each different step, in order.
    steps: dict[Step, int]
    tools: set[str]
    last: int


class Task(NamedTuple):
    group: int
    passing: list[Run]
    failing: list[Run]


@dataclass(frozen=True)
class Parting:
    """The decisions at which a failing run and a passing one part."""

    kind: Kind
    failing: int
    passing: int
    #: The names of the arguments that differ.
    arguments: tuple[str, ...] = ()
    _: KW_ONLY
    task: int
    #: The share of the two runs' steps that only one has.
    distance: float
    #: The step of each run that differs, or None if it has none to show.
    steps: tuple[Step | None, Step | None]


class ForkKind(NamedTuple):
    description: Phrase
    partings: list[Parting]
    #: The share of the passing runs that differ from another of their task in this way, or NaN.
    among_passing: float
    #: Likewise, of the failing runs against passing ones.
    among_failing: float
    #: The argument that the description names, if any.
    argument: str | None


class Forks(NamedTuple):
    commonest_first: list[ForkKind]
    n_tasks: int
    n_failing: int


def find_forks(corpus: Corpus, group: Integers, seed: int) -> Forks:
    """A run passes if its score is in the upper half of the log's range."""
    if corpus.group is None:
        return Forks([], 0, 0)
    every_task = list(_tasks(corpus, group, seed))
    tasks = [task for task in every_task if task.failing]
    if not _are_tasks([task.passing + task.failing for task in tasks]):
        return Forks([], 0, 0)
    in_failing = _rates([(run, twin) for task in tasks for run in task.failing for twin in task.passing[:2]])
    harmless = [pair for task in every_task for pair in pairwise(task.passing + task.passing[:1])]
    harmless = [(run, twin) for run, twin in harmless if run is not twin]
    in_passing = _rates(harmless)

    def telling(parting: Parting) -> float:
        return in_failing[parting.kind] / (in_passing[parting.kind] + 1 / (len(harmless) or np.inf) + 1e-9)

    by_kind = defaultdict(list)
    for task in tasks:
        for run in task.failing:
            found = list(_differences(task.group, run, task.passing))
            enough = max(_TELLING, _NEARLY * max(map(telling, found), default=0))
            if first := next((parting for parting in found if telling(parting) >= enough), None):
                by_kind[first.kind].append(first)
    kinds = []
    for kind, partings in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        description, argument = _described(corpus, partings)
        usual = in_passing[kind] if harmless else np.nan
        kinds.append(ForkKind(description, partings, usual, in_failing[kind], argument))
    return Forks(kinds, len(tasks), sum(len(task.failing) for task in tasks))


def _rates(pairs: list[tuple[Run, Run]]) -> defaultdict[Kind, float]:
    """The share of pairs in which the first run differs from the second in each way."""
    rates = defaultdict[Kind, float](float)
    for run, twin in pairs:
        for kind in {parting.kind for parting in _differences(0, run, [twin])}:
            rates[kind] += 1 / len(pairs)
    return rates


def _tasks(corpus: Corpus, group: Integers, seed: int) -> Iterator[Task]:
    """Some that have a passing run and another run, with those that also failed first."""
    middle = np.nanmin(corpus.score) / 2 + np.nanmax(corpus.score) / 2
    passed, failed = corpus.score > middle, corpus.score <= middle
    n_passed, n_failed = sum_by(group, passed), sum_by(group, failed)
    random, names = np.random.default_rng(seed), action_names(corpus)
    values_of = lru_cache(_REMEMBERED)(lambda arguments: frozenset(argument_values(arguments)))
    for wanted in ((n_passed > 0) & (n_failed > 0), (n_passed > 1) & (n_failed == 0)):
        for task in np.sort(random.permutation(np.flatnonzero(wanted))[:_MOST_TASKS]).tolist():
            runs = np.flatnonzero(group == task)
            passing, failing = (
                [_run(corpus, names, values_of, run) for run in runs[side[runs]][:_MOST_RUNS].tolist()]
                for side in (passed, failed)
            )
            yield Task(task, passing, failing)


def _run(corpus: Corpus, actions: list[str], values_of: Callable[[str | None], Values], dialogue: int) -> Run:
    """A call that failed changed nothing, and is no step."""
    start, stop = corpus.offsets[dialogue : dialogue + 2].tolist()
    steps: dict[Step, int] = {}
    if corpus.content.calls is None:
        for decision, action in enumerate(
            corpus.transitions.action[corpus.steps[start:stop]].tolist(), start
        ):
            steps.setdefault((actions[action], frozenset()), decision)
    else:
        lists = corpus.content.calls[start:stop]
        decisions = start + np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0))
        fields = (lists.flatten().field(name).to_pylist() for name in ("name", "arguments", "failed"))
        for decision, name, arguments, failed in zip(decisions.tolist(), *fields, strict=True):
            if not failed:
                steps.setdefault((name or "", values_of(arguments)), decision)
    return Run(dialogue, steps, {tool for tool, _ in steps}, stop - 1)


def _distance(one: Run, other: Run) -> float:
    return len(one.steps.keys() ^ other.steps.keys()) / (len(one.steps.keys() | other.steps.keys()) or 1)


def _are_tasks(groups: list[list[Run]]) -> bool:
    """A group may be a caller, whose calls have no more in common than anyone's."""
    if len(groups) < 2:
        return bool(groups)
    within = np.mean([_distance(runs[0], run) for runs in groups for run in runs[1:]])
    others = groups[len(groups) // 2 :] + groups[: len(groups) // 2]
    between = np.mean(
        [_distance(runs[0], run) for runs, other in zip(groups, others, strict=True) for run in other]
    )
    return bool(within < max(between - _NEARER, _ALIKE))


def _differences(task: int, run: Run, passing: Sequence[Run]) -> Iterator[Parting]:
    """What a run does that no passing one does, in order, and then what it lacks that they all do.

    Only the first difference of each kind is given.
    """
    nearest_first = sorted(passing, key=partial(_distance, run))
    twin = nearest_first[0]
    parting = partial(Parting, task=task, distance=_distance(run, twin))
    shared, differing = -1, set()
    for step, decision in run.steps.items():
        tool, values = step
        shared = max(shared, twin.steps.get(step, -1))
        if tool in differing or any(step in other.steps for other in passing):
            continue
        differing.add(tool)
        if other := next((other for other in nearest_first if tool in other.tools), None):
            calls = (own for own in other.steps if own[0] == tool)
            theirs = min(calls, key=lambda own: (own in run.steps, len(own[1] ^ values)))
            keys = tuple(sorted({key for key, _ in theirs[1] ^ values}))
            yield parting(
                ("changed", tool),
                decision,
                other.steps[theirs],
                keys,
                distance=_distance(run, other),
                steps=(step, theirs),
            )
        else:
            instead = min((later for later in twin.steps.values() if later > shared), default=twin.last)
            yield parting(("added", tool), decision, instead, steps=(step, None))

    lacking = set()
    for step, decision in twin.steps.items():
        tool = step[0]
        if tool in lacking or step in run.steps:
            continue
        is_never = tool not in run.tools and all(tool in other.tools for other in passing)
        if is_never or all(step in other.steps for other in passing):
            lacking.add(tool)
            yield parting(("never" if is_never else "omitted", tool), run.last, decision, steps=(None, step))


def _described(corpus: Corpus, partings: list[Parting]) -> tuple[Phrase, str | None]:
    """The description, and the argument that it names."""
    kind, name = partings[0].kind
    verb = "takes the action" if corpus.content.calls is None else "calls"
    description = Phrase(_WORDS[kind].format(verb=verb), name)
    if arguments := Counter(key for parting in partings for key in parting.arguments).most_common(1):
        return description + Phrase(", most often {}", arguments[0][0]), arguments[0][0]
    return description, None
