"""A log of dialogues in memory: one small integer per decision, plus tables of what the integers mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tctl._core.corpus import steps as kernels
from tctl._util.array_checks import packed
from tctl._util.codes import ranges
from tctl._util.types import Codes, Flags, Floats, Integers, Offsets, Steps
from tctl.data.content import Content
from tctl.data.labels import LabelRows
from tctl.data.layout import Layout
from tctl.errors import InputError

MAX_OUTCOMES = 16
_PER_DIALOGUE = ("score", "outcome", "group", "pre", "post")
_PER_DECISION = ("turn", "reward", "propensity")


@dataclass(frozen=True, eq=False)
class Transitions:
    """The distinct (state, action, next state) triples of a log, as rows of its state and action tables.

    The first `n_inner` lead to an ordinary state. The rest end a dialogue, and lead to its final state.
    A dialogue's last step is an ending, unless the dialogue was cut off.
    """

    state: Codes
    action: Codes
    next_state: Codes
    n_inner: int

    def __len__(self) -> int:
        return len(self.state)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Corpus:
    """A log in memory: its dialogues, in order of first appearance. It never changes, and it pickles.

    `tctl.read` and the simulators make one. It holds raw labels, which a model's `States` turns into states.

    Attributes:
        score: Per dialogue, or NaN. One that was cut off has none: the turns that earned it are missing.
        offsets: Dialogue i's decisions are those from `offsets[i]` up to `offsets[i + 1]`.
        steps: Per decision, its row of `transitions`.
        transitions: The distinct (state, action, next state), as rows of `states` and `actions`.
        states, actions: The distinct rows of labels. These tables may hold rows that no step uses.
        outcome, outcomes: Each dialogue's completion flag, as an index into labels. The first, "", is none.
        id_column: An Arrow array of text or a NumPy array of integers. None numbers the dialogues from 0.
        group, groups: Each dialogue's group, as an index into labels that are stored like `id_column`. None
            makes each dialogue its own group.
        pre, post: Per dialogue, a student's test results, or None.
        turn, reward, propensity: Per decision, as logged, or None.
        content: Text, tool calls and numbers per decision, and columns per dialogue. See `with_content`.
        layout: How the log was read, so that a model can find the same columns in a later one.
        n_truncated: The number of dialogues whose log stopped before they ended.

    Example:
        >>> import tctl
        >>> corpus = tctl.simulate.restaurant(100)
        >>> len(corpus), corpus.n_scored
        (100, 100)
        >>> corpus.take([4, 2]).ids
        ['4', '2']
    """

    states: LabelRows
    actions: LabelRows
    transitions: Transitions
    steps: Steps
    offsets: Offsets
    score: Floats
    outcome: NDArray[np.uint8]
    outcomes: tuple[str, ...] = ("",)
    id_column: Any = None
    group: Codes | None = None
    groups: Any = None
    pre: Floats | None = None
    post: Floats | None = None
    turn: NDArray[Any] | None = None
    reward: Floats | None = None
    #: Where every decision has the same, it is stored once: see `uniform`.
    propensity: Floats | None = None
    content: Content = field(default_factory=Content)
    layout: Layout = field(default_factory=Layout)
    n_truncated: int = field(init=False)

    def __post_init__(self) -> None:
        # Kernels index with these arrays unchecked, so they are checked once here and then locked.
        tables = (self, self.transitions, self.states, self.actions)
        for members in map(vars, tables):
            for name, value in members.items():
                # A buffer from elsewhere, as in unpickling, can start at any address.
                if isinstance(value, np.ndarray) and not value.flags.aligned:
                    members[name] = value.copy()
        problem = self._problem()
        if problem:
            raise InputError(f"These arrays are not a corpus: {problem}. Make one with tctl.read.")
        if self.n_truncated:
            vars(self)["score"] = np.where(self.truncated, np.nan, self.score)
        held = [value for table in tables for value in vars(table).values()]
        held += [column for _, column in (*self.content.per_decision(), *self.content.per_dialogue())]
        for array in held:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def _problem(self) -> str | None:
        moves = self.transitions
        for name, kinds in (("steps", "u1 u2 u4"), ("offsets", "i8"), ("score", "f8"), ("outcome", "u1")):
            array = getattr(self, name)
            flat = isinstance(array, np.ndarray) and array.ndim == 1 and array.flags.c_contiguous
            if not flat or array.dtype not in map(np.dtype, kinds.split()):
                return f"{name} must be a flat, contiguous array of type {kinds.replace(' ', ' or ')}"
        if len(self.offsets) < 2:
            return "there is no dialogue"
        for names, size in (((*_PER_DIALOGUE, "id_column"), len(self)), (_PER_DECISION, self.n_decisions)):
            for name in names:
                if (column := getattr(self, name)) is not None and len(column) != size:
                    return f"{name} has {len(column)} entries, not {size}"
        if problem := self._content_problem(self.content):
            return problem
        if (n_ended := kernels.count_endings(self.steps, self.offsets, moves.n_inner, len(moves))) < 0:
            return "the steps do not match the offsets and the transitions"
        vars(self)["n_truncated"] = len(self) - n_ended
        ends = ((moves.state, self.states), (moves.next_state, self.states), (moves.action, self.actions))
        for codes, table in ends:
            if (
                not 0 <= moves.n_inner <= len(moves) == len(codes)
                or codes.min() < 0
                or codes.max() >= len(table)
            ):
                return "a transition names a state or action that does not exist"
        if self.outcome.max() >= len(self.outcomes) or len(self.outcomes) > MAX_OUTCOMES + 1:
            return "an outcome has no label"
        if self.group is not None:
            group, n_groups = np.asarray(self.group), np.inf if self.groups is None else len(self.groups)
            if group.dtype.kind not in "iu" or group.ndim != 1 or group.min() < 0 or group.max() >= n_groups:
                return "a dialogue's group does not exist"
        if self.propensity is not None:
            chances = self.propensity[:1] if is_uniform(self.propensity) else self.propensity
            if not 0 < chances.min() <= chances.max() <= 1:
                decision = int(np.argmin((chances > 0) & (chances <= 1)))
                return f"the propensity of decision {decision:,} is missing, or not above 0 and at most 1"
        return "a score is infinite" if np.isinf(self.score).any() else None

    def _content_problem(self, content: Content) -> str | None:
        for columns, size, unit in (
            (content.per_decision(), self.n_decisions, "decision"),
            (content.per_dialogue(), len(self), "dialogue"),
        ):
            for name, column in columns:
                if len(column) != size:
                    return f"{name!r} has {len(column):,} values, and needs one per {unit}, or {size:,}"
        return None

    def __getstate__(self) -> dict[str, Any]:
        state = {column.name: getattr(self, column.name) for column in fields(self)}
        return state | {"propensity": state["propensity"].item(0)} if is_uniform(self.propensity) else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(chance := state["propensity"], float):
            vars(self)["propensity"] = uniform(chance, self.n_decisions)
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return (
            f"<Corpus of {len(self):,} dialogues ({self.n_scored:,} scored), "
            f"{self.n_decisions:,} decisions, state {list(self.features)}>"
        )

    @property
    def n_decisions(self) -> int:
        """The number of decisions in all dialogues."""
        return len(self.steps)

    @property
    def n_scored(self) -> int:
        """The number of dialogues that have a score."""
        return len(self) - int(np.count_nonzero(np.isnan(self.score)))

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the state columns."""
        return self.states.names

    @property
    def lengths(self) -> Offsets:
        """The number of decisions in each dialogue."""
        return np.diff(self.offsets)

    @property
    def ids(self) -> list[str]:
        """The dialogues' ids."""
        return self.ids_of(np.arange(len(self)))

    def ids_of(self, dialogues: Integers) -> list[str]:
        """The ids of some dialogues.

        Args:
            dialogues: An array of their positions.
        """
        ids = dialogues if self.id_column is None else self.id_column.take(dialogues)
        return list(map(str, ids.tolist()))

    @property
    def completed(self) -> list[str | None]:
        """Each dialogue's completion flag as the log spelt it, or None."""
        return [self.outcomes[code] or None for code in self.outcome.tolist()]

    @property
    def truncated(self) -> Flags:
        """Whether each dialogue's log stopped before it ended. Its last state is then an ordinary one."""
        return self.steps[self.offsets[1:] - 1] < np.int64(self.transitions.n_inner)

    @property
    def turns(self) -> NDArray[Any]:
        """Each decision's logged turn number, or else its position in the dialogue."""
        return self.positions if self.turn is None else self.turn

    @property
    def positions(self) -> Offsets:
        """Each decision's place in its dialogue, from 0."""
        return np.arange(self.n_decisions) - np.repeat(self.offsets[:-1], self.lengths)

    def visits(self, weight: ArrayLike | None = None) -> Floats:
        """How often each of `transitions` was taken.

        Args:
            weight: Per dialogue, what each of its decisions counts for. The default is 1.
        """
        per_dialogue = None if weight is None else packed(np.asarray(weight), np.float64)
        if per_dialogue is not None and per_dialogue.shape != (len(self),):
            raise InputError(f"Give {len(self):,} weights, one per dialogue.")
        visits = np.zeros(len(self.transitions))
        kernels.sum_by_step(self.steps, self.offsets, per_dialogue, visits)
        return visits

    def take(self, dialogues: ArrayLike | slice) -> Self:
        """A corpus of some dialogues, with all their columns.

        Args:
            dialogues: Their positions, which may repeat, or a slice or a boolean mask.
        """
        try:
            index = dialogues if isinstance(dialogues, slice) else np.asarray(dialogues)
            is_mask = isinstance(index, np.ndarray) and index.dtype == bool and index.shape == (len(self),)
            picked = np.asarray(index).nonzero()[0] if is_mask else np.arange(len(self))[index].copy()
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"take needs positions below {len(self)} or a mask that long: {error}") from None
        if picked.ndim != 1 or not len(picked):
            raise InputError("take needs a flat list that picks at least one dialogue.")
        return self._beginnings(picked, self.offsets[1:][picked] - self.offsets[picked])

    def _beginnings(self, picked: Offsets, lengths: Offsets) -> Self:
        """The first decisions of some dialogues, whose positions and lengths are trusted."""
        offsets = np.zeros(len(picked) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        steps = np.empty(offsets[-1], self.steps.dtype)
        kernels.gather(self.steps, self.offsets[picked], offsets, steps)

        @cache
        def rows() -> Offsets:
            return ranges(self.offsets[picked], lengths)

        columns = {name: v[picked] for name in _PER_DIALOGUE if (v := getattr(self, name)) is not None}
        for name in _PER_DECISION:
            if (column := getattr(self, name)) is not None:
                columns[name] = uniform(column.item(0), len(steps)) if is_uniform(column) else column[rows()]
        ids = picked if self.id_column is None else self.id_column.take(picked)
        content = self.content.take(picked, rows)
        return replace(self, steps=steps, offsets=offsets, id_column=ids, content=content, **columns)

    def with_content(
        self,
        *,
        text: Mapping[str, Any] | None = None,
        numbers: Mapping[str, ArrayLike] | None = None,
        calls: Any = None,
        hidden: Mapping[str, ArrayLike] | None = None,
        keep: Mapping[str, Any] | None = None,
    ) -> Self:
        """The same dialogues with more columns in `content`. One of the same name is replaced.

        Args:
            text: By name, a text or None per decision.
            numbers: By name, a number or NaN per decision.
            calls: Per decision, a list of tool calls. Each is a dict of `name`, `arguments` as JSON text,
                `result` and `failed`.
            hidden: By name, a number or NaN per dialogue, for facts that are known only afterwards.
            keep: By name, a text or None per dialogue, to slice by.

        Example:
            >>> import tctl
            >>> corpus = tctl.simulate.restaurant(3).with_content(keep={"release": ["v1", "v1", "v2"]})
            >>> corpus.take([2, 0]).content.keep["release"].to_pylist()
            ['v2', 'v1']
        """
        content = self.content.extended(text=text, numbers=numbers, calls=calls, hidden=hidden, keep=keep)
        if problem := self._content_problem(content):
            raise InputError(f"The column {problem}.")
        return replace(self, content=content)

    def with_scores(self, scores: ArrayLike) -> Self:
        """The same dialogues with other scores.

        Args:
            scores: One per dialogue. NaN leaves a dialogue unscored, and one that was cut off stays so.
        """
        try:
            score = np.array(scores, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"Scores must be numbers: {error}") from None
        if score.shape != (len(self),) or np.isinf(score).any():
            raise InputError(f"Give {len(self):,} scores, one per dialogue, each finite or NaN.")
        return replace(self, score=score)


def uniform(propensity: float, n_decisions: int) -> Floats:
    """One propensity for every decision, in no memory. A column of them would outweigh the rest of a log."""
    return np.broadcast_to(np.float64(propensity), n_decisions)


def is_uniform(propensity: Floats | None) -> TypeGuard[Floats]:
    return propensity is not None and propensity.strides == (0,)


def require_corpus(corpus: object) -> None:
    if not isinstance(corpus, Corpus):
        raise InputError(
            f"Expected a Corpus, not {type(corpus).__name__}. Make one with tctl.read(source, state=[...])."
        )
