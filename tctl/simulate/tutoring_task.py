"""Tutoring dialogues shaped like those of Tetreault and Litman (2006), where what matters is known."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tctl._util.limits import MAX_NOISE_VALUES, MAX_TUTOR_DIALOGUES
from tctl._util.types import Flags, Floats, Integers, State
from tctl.data.corpus import Corpus, uniform
from tctl.data.labels import LabelRows, Labels, column_names
from tctl.data.recode import distinct_rows, link
from tctl.errors import InputError, finite_number, one_of, whole_number

# Labels stand in sorted order, so that a position here is a code in the corpus.
ACTIONS = ("feedback", "mixed", "no_feedback")
FEATURES = {
    "correctness": ("correct", "incorrect"),
    "certainty": ("certain", "neutral", "uncertain"),
    "student_move": ("other", "shallow"),
    "concept_repeated": ("no", "yes"),
    "frustration": ("frustrated", "neutral"),
    "percent_correct": ("high", "low"),
}
# The right feedback is the last of ACTIONS, moved on cyclically by each real feature's step. So every real
# feature still matters once the others are known.
_STEPS = {"certainty": (0, 1, 2), "student_move": (0, 2), "concept_repeated": (0, 1), "frustration": (1, 0)}
_REAL = ("certainty", "concept_repeated")
# Each label's chance after a correct and after an incorrect answer.
_CHANCES = {
    "certainty": ((0.51, 0.37, 0.12), (0.29, 0.43, 0.28)),
    "student_move": ((0.5, 0.5), (0.5, 0.5)),
    "concept_repeated": ((0.73, 0.27), (0.73, 0.27)),
    "frustration": ((0.1, 0.9), (0.1, 0.9)),
}
_APTITUDE = (0.2, 0.5)
_PRETEST = (0.2, 0.7)
_MEAN_TURNS = 25
_WEIGHT_OF_LAST_ANSWER = 0.5
_SCORE_NOISE = 10.0
_GAIN_NOISE = 0.05


def tutor(
    students: int = 20,
    dialogues: int = 5,
    *,
    seed: int = 0,
    real: Sequence[str] = _REAL,
    effect: float = 0.35,
    noise_features: Iterable[int] = (),
) -> Corpus:
    """Simulate tutoring dialogues in which the tutor chooses its feedback at random.

    The log has the shape of Tetreault and Litman's (2006). The actions are feedback, mixed and no_feedback,
    and a dialogue has 25 on average. The state columns are correctness, certainty, student_move,
    concept_repeated, frustration and percent_correct.

    An answer is correct with the student's own chance, from 0.2 to 0.5, plus `effect` after the feedback that
    `right_feedback` names. The score is a noisy mark out of 100, half of it for the last answer. A dialogue's
    group is its student, whose gain from `pre` to `post` follows their mean score.

    Args:
        students: The number of students.
        dialogues: The number of dialogues of each student.
        seed: The same seed gives the same log.
        real: The features that decide which feedback is right: any of certainty, student_move,
            concept_repeated and frustration. With none, feedback has no effect.
        effect: What the right feedback adds to the chance that the next answer is correct.
        noise_features: Adds the columns noise_1, noise_2 and so on, each uniform over this many values.

    Example:
        >>> from tctl import simulate
        >>> lessons = simulate.tutor(students=10, dialogues=3, noise_features=[4])
        >>> len(lessons), lessons.features[-1]
        (30, 'noise_1')
    """
    students = whole_number("students", students, least=1, most=MAX_TUTOR_DIALOGUES)
    n = students * whole_number("dialogues", dialogues, least=1, most=MAX_TUTOR_DIALOGUES // students)
    real = _checked(real)
    effect = finite_number("effect", effect, least=0, most=1)
    if not isinstance(noise_features, Iterable):
        raise InputError(
            f"noise_features must list numbers of values, such as [2, 8], not {noise_features!r}."
        )
    sizes = [
        whole_number("A noise feature's number of values", size, least=2, most=MAX_NOISE_VALUES)
        for size in noise_features
    ]
    # Not default_rng(seed), whose draws would repeat in the caller's own splits and shuffles.
    rng = np.random.Generator(np.random.SFC64(whole_number("seed", seed, least=0)))

    student = np.arange(n, dtype=np.int32) // np.int32(dialogues)
    lengths = rng.geometric(1 / _MEAN_TURNS, n)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    # A dialogue has a row per answer: one before each decision, and one for its final state.
    first_row, n_rows = offsets[:-1] + np.arange(n), int(offsets[-1]) + n
    action = rng.integers(len(ACTIONS), size=n_rows, dtype=np.int32)
    aptitude = rng.uniform(*_APTITUDE, students)[student]
    codes, grasp = _answers(rng, aptitude, first_row, lengths, action, real, effect)

    score = np.clip(np.round(100 * grasp + rng.normal(0, _SCORE_NOISE, n)), 0, 100)
    pre = np.round(rng.uniform(*_PRETEST, students), 3)
    gain = np.clip(
        score.reshape(students, -1).mean(axis=1) / 100 + rng.normal(0, _GAIN_NOISE, students), 0, 1
    )
    post = np.round(pre + (1 - pre) * gain, 3)

    labels = [Labels(name, values) for name, values in FEATURES.items()]
    columns = [codes[name] for name in FEATURES]
    for i, size in enumerate(sizes, 1):
        labels.append(Labels.of(f"noise_{i}", range(size))[0])
        columns.append(rng.integers(size, size=n_rows))
    states, state = distinct_rows(labels, columns, n_rows)
    rows = np.delete(np.arange(n_rows), first_row + lengths)
    ends = np.zeros(len(rows), np.bool_)
    ends[offsets[1:] - 1] = True
    transitions, steps = link(state[rows], action[rows], state[rows + 1], ends)
    return Corpus(
        states=states,
        actions=LabelRows((Labels("action", ACTIONS),), np.arange(len(ACTIONS), dtype=np.int32)[:, None]),
        transitions=transitions,
        steps=steps,
        offsets=offsets,
        score=score,
        outcome=np.zeros(n, np.uint8),
        group=student,
        groups=np.arange(students),
        pre=pre[student],
        post=post[student],
        propensity=uniform(1 / len(ACTIONS), len(steps)),
    )


def right_feedback(state: State, real: Sequence[str] = _REAL) -> str:
    """The truth behind `tutor`: the best action in a state.

    Args:
        state: A dict with a label for each of the `real` features.
        real: The features that matter, as given to `tutor`.

    Example:
        >>> from tctl import simulate
        >>> simulate.right_feedback({"certainty": "neutral", "concept_repeated": "no"})
        'feedback'
    """
    codes = {n: FEATURES[n].index(one_of(n, state.get(n), FEATURES[n])) for n in _checked(real)}
    return ACTIONS[_right_action(codes)]


def _checked(real: Sequence[str]) -> list[str]:
    return [one_of("Each real feature", name, _STEPS) for name in column_names("real", real)]


def _right_action(codes: Mapping[str, Any]) -> Any:
    return (sum(np.take(_STEPS[name], code) for name, code in codes.items()) - 1) % len(ACTIONS)


def _answers(
    rng: np.random.Generator,
    aptitude: Floats,
    first_row: Integers,
    lengths: Integers,
    action: Integers,
    real: Sequence[str],
    effect: float,
) -> tuple[dict[str, Integers], Floats]:
    """Each feature's code in each row, and how well each dialogue's problem was grasped in the end."""
    codes: dict[str, Integers] = {name: np.empty(len(action), np.int8) for name in FEATURES}
    thresholds = {name: np.cumsum(chances, axis=1)[:, :-1] for name, chances in _CHANCES.items()}
    grasp, n_correct, chance = aptitude.copy(), np.zeros(len(lengths)), aptitude
    live = np.arange(len(lengths))
    for turn in range(int(lengths.max()) + 1):
        rows = first_row[live] + turn
        correct: Flags = rng.random(len(live)) < chance
        n_correct[live] += correct
        grasp[live] += _WEIGHT_OF_LAST_ANSWER * (correct - grasp[live])
        codes["correctness"][rows] = ~correct
        codes["percent_correct"][rows] = 2 * n_correct[live] <= turn + 1
        for name, cuts in thresholds.items():
            codes[name][rows] = (rng.random((len(live), 1)) >= cuts[codes["correctness"][rows]]).sum(axis=1)
        goes_on = lengths[live] > turn
        live, rows = live[goes_on], rows[goes_on]
        right = _right_action({name: codes[name][rows] for name in real})
        chance = aptitude[live] + (effect if real else 0) * (right == action[rows])
    return codes, grasp
