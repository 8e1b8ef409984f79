"""`States`: a user's rules for turning logged columns into the states of a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeGuard

from tctl.data.labels import column_names, label_key, spelling
from tctl.errors import InputError, finite_number, truth, whole_number


@dataclass(frozen=True, kw_only=True, repr=False)
class States:
    """Rules that turn a log's columns into a model's states.

    They are learnt on the model's training data and saved with it, so a model always takes raw values.
    A study learns them again within each fold.

    Args:
        features: The columns that make up a state. The default is all that were read. "turn" may be one,
            if it was read as a state column.
        final: The columns that final states keep. The default is `features`; [] gives one final state.
        bins: Per numeric column, the edges to cut at, or a number of bins with equal shares of the log's
            rows. A bin includes its lower edge, and missing values stay a label of their own.
        merge: Per column, the action's too, {label: new label} or {new label: [labels]}. It applies
            before `bins`.
        min_count: States with fewer visits share one state, "(rare)", which also takes states never seen.
        learn: Learn states and actions from what was said and done. `features` then defaults to two new
            columns: "outlook", for how the dialogue is going, and "heard", for the kind of thing that the
            user last said. `final` defaults to the first. A plain reply is named by its kind of wording.
            Such a reward pays for wording, so audit it before training on it. The names are saved with the
            model, and quote phrases that ten groups share, so give each person's chats one `group`.

    Example:
        >>> import tctl
        >>> states = tctl.States(features=["food"], merge={"food": {"known": ["filled", "confirmed"]}})
        >>> model = tctl.AdditiveReward(states=states).fit(tctl.simulate.restaurant(200))
        >>> model.value({"food": "filled"}) == model.value({"food": "confirmed"})
        True
    """

    features: Sequence[str] | None = None
    final: Sequence[str] | None = None
    bins: Mapping[str, int | Sequence[float]] | None = None
    merge: Mapping[str, Mapping[Any, Any]] | None = None
    min_count: int = 1
    learn: bool = False

    def __post_init__(self) -> None:
        for name in ("features", "final"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, column_names(name, getattr(self, name)))
        for name, tidy in (("bins", _bins), ("merge", _merges)):
            if (rules := getattr(self, name)) is not None:
                if not isinstance(rules, Mapping):
                    raise InputError(f"{name}= must be a dict with a rule per column name, not {rules!r}.")
                object.__setattr__(self, name, {column: tidy(column, rules[column]) for column in rules})
        object.__setattr__(self, "min_count", whole_number("min_count", self.min_count, least=1))
        object.__setattr__(self, "learn", truth("learn", self.learn))

    def __repr__(self) -> str:
        changed = (
            f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(States, name)
        )
        return f"States({', '.join(changed)})"

    def _for_columns(self, names: Sequence[str]) -> States:
        """The rules that can apply to a log with these columns, with nothing to learn from content."""
        bins = {name: rule for name, rule in (self.bins or {}).items() if name in names}
        merge = {name: rule for name, rule in (self.merge or {}).items() if name in names}
        return replace(self, features=None, final=None, bins=bins, merge=merge, learn=False)


def learns(states: object) -> TypeGuard[States]:
    return isinstance(states, States) and states.learn


def _bins(column: str, rule: Any) -> int | tuple[float, ...]:
    if isinstance(rule, Integral):
        return whole_number(f"The number of bins for {column!r}", rule, least=2)
    listed = isinstance(rule, Iterable) and not isinstance(rule, str)
    edges = tuple(finite_number(f"A bin edge of {column!r}", edge) for edge in rule) if listed else ()
    if not edges or any(low >= high for low, high in pairwise(edges)):
        raise InputError(
            f"bins for {column!r} must be a number of bins or a list of rising edges, not {rule!r}."
        )
    return edges


def _merges(column: str, rule: Any) -> dict[str, str]:
    if not isinstance(rule, Mapping):
        raise InputError(f"merge for {column!r} must be a dict such as {{'old': 'new'}}, not {rule!r}.")
    renamed: dict[str, str] = {}
    for key, value in rule.items():
        several = isinstance(value, (list, tuple, set, frozenset))
        for old, new in [(old, key) for old in value] if several else [(key, value)]:
            if renamed.setdefault(label_key(old), spelling(new)) != spelling(new):
                raise InputError(f"merge for {column!r} sends {old!r} to two labels. Keep one.")
    return renamed
