"""Students described by many continuous measures, of which three decide how to teach the next problem."""

from collections.abc import Mapping

import numpy as np

from tctl._util.limits import MAX_TUTOR_DIALOGUES
from tctl._util.types import Floats
from tctl.data.corpus import Corpus, uniform
from tctl.data.labels import LabelRows, Labels
from tctl.data.recode import distinct_rows, link
from tctl.errors import finite_number, whole_number

ACTIONS = ("example", "problem")
MEASURES = tuple(f"x{number}" for number in range(1, 121))
#: Each measure that matters, its threshold, and whether an example suits the students above it (1) or below.
THRESHOLDS = {"x7": (0.0, 1), "x50": (1.5, -1), "x93": (0.4, 1)}
#: The mean reward of a problem, under a tutor that chooses at random.
MEAN_REWARD = 1.0
_FEWEST_PROBLEMS, _MOST_PROBLEMS = 30, 50
# Measures come in families that share half of their variance. Part of each is the student's own for good.
_FAMILY, _SHARED, _LASTING, _MEMORY = 6, 0.5, 0.3, 0.6
# The reward also follows the student and two measures, whatever the tutor does.
_ABILITY, _PREDICTIVE, _SLOPE = 0.3, [20, 70], 0.2


def wide_tutor(students: int = 200, *, seed: int = 0, effect: float = 0.3) -> Corpus:
    """Simulate a tutor that shows a worked example or sets a problem at random, and logs 120 measures.

    Each student has one dialogue of 30 to 50 problems, with a reward per problem and no score. An example
    suits a student with `x7` from 0 up, with `x50` below 1.5, and with `x93` from 0.4 up. The three effects
    add, so the best action is the one that two of them favour. `x21`, `x71` and the student's ability move
    the reward under either action. The measures come in correlated families of six.

    Args:
        students: The number of students.
        seed: The same seed gives the same log.
        effect: What each of the three adds to the reward of the action that it favours, in standard
            deviations of the reward's noise. With 0, the actions are alike.

    Example:
        >>> from tctl import simulate
        >>> lessons = simulate.wide_tutor(5)
        >>> len(lessons), len(lessons.features)
        (5, 120)
    """
    students = whole_number("students", students, least=1, most=MAX_TUTOR_DIALOGUES // len(MEASURES))
    effect = finite_number("effect", effect, least=0)
    rng = np.random.Generator(np.random.SFC64(whole_number("seed", seed, least=0)))
    lengths = rng.integers(_FEWEST_PROBLEMS, _MOST_PROBLEMS + 1, students)
    offsets = np.append(0, lengths.cumsum())
    n_rows = int(offsets[-1])

    normal = _normal_measures(rng, students)[:, np.arange(_MOST_PROBLEMS) < lengths[:, None]]
    measures = {
        name: _shaped(values, place)
        for place, (name, values) in enumerate(zip(MEASURES, normal, strict=True))
    }
    action = rng.integers(len(ACTIONS), size=n_rows)
    reward = rng.normal(MEAN_REWARD, _ABILITY, students).repeat(lengths) + rng.normal(size=n_rows)
    reward += _SLOPE * normal[_PREDICTIVE].sum(axis=0) + (0.5 - action) * effect * lead_of_example(measures)

    labels, columns = [], []
    for name, values in measures.items():
        distinct, position = np.unique(values, return_inverse=True)
        column, codes = Labels.of(name, map(str, distinct.tolist()))
        labels.append(column)
        columns.append(codes[position])
    states, state = distinct_rows(labels, columns, n_rows)
    ends = np.zeros(n_rows, np.bool_)
    ends[offsets[1:] - 1] = True
    transitions, steps = link(state, action, np.where(ends, state, np.roll(state, -1)), ends)
    return Corpus(
        states=states,
        actions=LabelRows((Labels("action", ACTIONS),), np.arange(len(ACTIONS), dtype=np.int32)[:, None]),
        transitions=transitions,
        steps=steps,
        offsets=offsets,
        score=np.full(students, np.nan),
        outcome=np.zeros(students, np.uint8),
        reward=reward.round(3),
        propensity=uniform(1 / len(ACTIONS), n_rows),
    )


def lead_of_example(measures: Mapping[str, Floats]) -> Floats:
    """How much more an example earns than a problem, in `effect`s."""
    votes = [np.where(measures[name] >= cut, sign, -sign) for name, (cut, sign) in THRESHOLDS.items()]
    return np.asarray(np.sum(votes, axis=0), np.float64)


def _normal_measures(rng: np.random.Generator, students: int) -> Floats:
    """Standard normal, by measure, student and problem."""

    def draw() -> Floats:
        shared = rng.normal(size=(len(MEASURES) // _FAMILY, students)).repeat(_FAMILY, axis=0)
        return np.asarray(_SHARED**0.5 * shared + (1 - _SHARED) ** 0.5 * rng.normal(size=shared.shape))

    passing = [draw()]
    while len(passing) < _MOST_PROBLEMS:
        passing.append(_MEMORY * passing[-1] + (1 - _MEMORY**2) ** 0.5 * draw())
    return np.asarray(_LASTING**0.5 * draw()[..., None] + (1 - _LASTING) ** 0.5 * np.stack(passing, axis=-1))


def _shaped(normal: Floats, place: int) -> Floats:
    """In turn a standard score, a skewed time and a share, as a log would round them."""
    if place % 3 == 0:
        return normal.round(2)
    return np.asarray(np.exp(normal).round(2) if place % 3 == 1 else (1 / (1 + np.exp(-normal))).round(3))
