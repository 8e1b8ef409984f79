"""What every reward model offers, whatever its method and whatever it reads in a log."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from tctl._core.corpus import score_stats
from tctl._util import archive
from tctl._util.array_checks import real_array, require
from tctl._util.types import FilePath, Floats
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.layout import Layout
from tctl.data.scores.checks import refuse_codes
from tctl.errors import InputError, NotFittedError, tell, truth
from tctl.rewards import registry


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RewardModel(ABC):
    """The base of every reward method. Subclass it to compare, save and load a method of your own.

    Write `learn` and `decision_rewards`. A dialogue's prediction is the sum of its rewards plus its entry in
    `baselines`, which is 0 unless you override it. A method's parameters are its constructor's arguments,
    kept under the same names, as a dataclass keeps them.

    `compare`, `audit`, `learning_curve`, `fit_report` and `load` take such a method. `evaluate`,
    `LiveRewards` and `LearntReward` need one of tctl's own. So does the `tctl` command.

    Args:
        n_threads: The most threads that the method should use. A study sets it to 1.

    Attributes:
        name: What tables and the model file call the method. The default is the name of its class.
        notes: What the last fit found that a user should know, in words.

    Example:
        >>> import numpy as np
        >>> import tctl
        >>> class FlatRate(tctl.RewardModel):
        ...     def learn(self, corpus, notes):
        ...         return {"rate": corpus.score.sum() / corpus.n_decisions}
        ...
        ...     def decision_rewards(self, corpus):
        ...         return np.full(corpus.n_decisions, self.learnt["rate"])
        >>> calls = tctl.simulate.restaurant(50)
        >>> FlatRate().fit(calls).save("flat.tctl")
        >>> tctl.load("flat.tctl").predict(calls).shape
        (50,)
    """

    n_threads: int | None = None

    name: ClassVar[str]
    # A default on the class, because a subclass's own constructor need not call this one's.
    _last_fit: Fitted | None = dataclasses.field(default=None, init=False, repr=False, compare=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Under its parent's name, a subclass would load as the parent and lose what it overrides.
        cls.name = vars(cls).get("name", cls.__name__)
        registry.add(cls)

    # What a method writes

    @abstractmethod
    def learn(self, corpus: Corpus, notes: list[str]) -> Any:
        """Learn from a corpus. `fit` calls this, and keeps the result as `learnt`.

        Args:
            corpus: The training dialogues. Those with no score have NaN, as have the `truncated` ones.
            notes: Append a sentence for each thing that the user should be warned of.

        Returns:
            Everything that the rewards depend on. A dict of numbers, text, lists, dicts and NumPy arrays
            can be saved as it is. Anything else needs `to_saved` and `from_saved`. Other attributes that you
            set are not saved.
        """

    @abstractmethod
    def decision_rewards(self, corpus: Corpus) -> Floats:
        """A finite reward for each decision, from `learnt`. `rewards` and `predict` call this.

        Args:
            corpus: Any dialogues. Read only what a live agent would know, so neither scores nor flags.
                The last decision of a `truncated` one ended nothing, so pay it for no ending.
        """

    def baselines(self, corpus: Corpus) -> Floats:
        """Per dialogue, what to add to the discounted sum of its `rewards` to get its prediction.

        Args:
            corpus: Any dialogues.
        """
        self._require_alike(corpus)
        return np.zeros(len(corpus))

    @property
    def discount(self) -> float:
        """The γ that the rewards are to be discounted by."""
        return 1.0

    def to_saved(self) -> Mapping[str, Any]:
        """`learnt` as a dict of numbers, text, lists, dicts and NumPy arrays, for `save`."""
        saved: Mapping[str, Any] = self.learnt
        return saved

    def from_saved(self, saved: Mapping[str, Any]) -> Any:
        """`learnt` again, for `tctl.load`. Raise `ValueError` if the file cannot be right.

        Args:
            saved: What `to_saved` gave, with lists for tuples and 64-bit numbers in arrays.
        """
        return saved

    # Fitting and using

    def fit(self, corpus: Corpus, *, warn: bool = True) -> Self:
        """Learn from a corpus, and return the model.

        tctl's methods on states keep the corpus in memory until the model is first saved, pickled or asked
        for its `policy`.

        Args:
            corpus: The training dialogues.
            warn: Whether each of the resulting `notes` is also a `TctlWarning`.
        """
        require_corpus(corpus)
        notes: list[str] = []
        learnt = self.learn(corpus, notes)
        if learnt is None:
            raise InputError(f"{type(self).__name__}.learn returned nothing. Return what it learnt.")
        state, action = self._columns_read(learnt) or (corpus.features, corpus.actions.names)
        self._last_fit = Fitted(learnt, tuple(notes), self.get_params(), corpus.layout, state, action)
        tell(notes, warn)
        return self

    def _columns_read(self, learnt: Any) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """The state and action columns that the model reads, if it knows them."""
        return None

    @property
    def _fitted(self) -> Fitted:
        if self._last_fit is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit(corpus) first.")
        return self._last_fit

    @property
    def learnt(self) -> Any:
        """What `learn` returned."""
        return self._fitted.learnt

    @property
    def notes(self) -> tuple[str, ...]:
        """What the last fit found that a user should know, in words."""
        return () if self._last_fit is None else self._last_fit.notes

    def _require_alike(self, corpus: Corpus) -> None:
        """Features from another function may have the same names, and would be misread in silence."""
        require_corpus(corpus)
        own, other = self._fitted.layout, corpus.layout
        if own.is_transcripts and other.is_transcripts and (own.features is None) != (other.features is None):
            default = own.features is None
            used = "the default features" if default else f"the feature function {own.features!r}"
            raise InputError(
                f"The model was fitted with {used}, but these transcripts were not read that way. "
                f"Read them again {'without' if default else 'with that function as'} features=."
            )

    def predict(self, corpus: Corpus) -> Floats:
        """An estimated score per dialogue: its baseline plus the discounted sum of its rewards.

        Args:
            corpus: Any dialogues. Their scores and flags are not read.
        """
        rewards = self.rewards(corpus)
        if self.discount != 1:
            rewards *= self.discount**corpus.positions
        returns: Floats = np.add.reduceat(rewards, corpus.offsets[:-1])
        return returns + self._checked_baselines(corpus)

    def rewards(self, corpus: Corpus, *, anchor: bool = False, start_bonus: bool = False) -> Floats:
        """A reward per decision, in one flat array. Dialogue i's start at `corpus.offsets[i]`.

        Args:
            corpus: Any dialogues.
            anchor: Add one amount to every turn of a dialogue, so that its return is its known score, or its
                prediction if it has none.
            start_bonus: Move each dialogue's baseline, less one constant, into its first reward. Use it to
                compare the returns of dialogues that start in different states. Leave it off to train an
                agent, which would learn to go back to the start for it.
        """
        self._require_alike(corpus)
        start_bonus = truth("start_bonus", start_bonus)
        rewards = self._unanchored(corpus, start_bonus)
        if anchor:
            rewards += self._anchoring(corpus, self.predict(corpus), self._unpaid(corpus, start_bonus))
        return rewards

    def _unanchored(self, corpus: Corpus, start_bonus: bool) -> Floats:
        rewards = self._checked("decision_rewards", self.decision_rewards(corpus), corpus.n_decisions)
        if start_bonus:
            rewards[corpus.offsets[:-1]] += self._checked_baselines(corpus)
        return rewards

    def _checked_baselines(self, corpus: Corpus) -> Floats:
        return self._checked("baselines", self.baselines(corpus), len(corpus))

    def _checked(self, member: str, result: Any, size: int) -> Floats:
        """A copy of what a member that the user wrote has returned."""
        name = f"{type(self).__name__}.{member}(corpus)"
        numbers = real_array(name, result, (size,)).astype(np.float64)
        require(name, numbers, np.isfinite(numbers), "Return only finite numbers.")
        return numbers

    def _unpaid(self, corpus: Corpus, start_bonus: bool) -> Floats | float:
        """Each dialogue's prediction less its return."""
        return 0.0 if start_bonus else self._checked_baselines(corpus)

    def _anchoring(self, corpus: Corpus, predicted: Floats, unpaid: Floats | float) -> Floats:
        """What to add to each reward so that a dialogue's return is its score, or else its prediction."""
        if not corpus.n_scored:
            raise InputError(
                "Anchoring needs scores, and this log has none. Name them with score= (--score)."
            )
        if self.get_params().get("clip_outliers", False) is not False:
            refuse_codes(corpus, corpus.score, score_stats.scores(corpus.score))
        missing = np.where(np.isnan(corpus.score), 0, corpus.score - predicted) + unpaid
        lengths, gamma = corpus.lengths, self.discount
        return np.repeat(missing / (lengths if gamma == 1 else (1 - gamma**lengths) / (1 - gamma)), lengths)

    @property
    def read_options(self) -> dict[str, Any]:
        """The arguments with which `tctl.read` loads another log like the one this model was fitted on.

        For a model fitted on transcripts or events they are those of its own reader.
        """
        fit = self._fitted
        return fit.layout.read_options(fit.state, fit.action)

    @property
    def outcome_options(self) -> dict[str, Any]:
        """The further arguments that load such a log's scores, flags, groups and propensities."""
        return dict(self._fitted.layout.outcomes)

    # Parameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name.

        Args:
            deep: Ignored. scikit-learn passes it.
        """
        return {name: getattr(self, name) for name in _parameters(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`, and return the model.

        Args:
            params: New values by name.
        """
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise InputError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}, only {[*self.get_params()]}."
            )
        vars(self).update(params)
        return self

    def clone(self) -> Self:
        """An unfitted model with the same parameters."""
        return self._with_params(self.get_params())

    @classmethod
    def _with_params(cls, params: Mapping[str, Any]) -> Self:
        taken = _arguments(cls.__init__)
        model = cls(**{name: value for name, value in params.items() if name in taken})
        return model.set_params(**{name: value for name, value in params.items() if name not in taken})

    def __repr__(self) -> str:
        defaults = _parameters(type(self))
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = (f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    # The model file

    def save(self, path: FilePath) -> None:
        """Write one file that `tctl.load` opens.

        Args:
            path: Where to write. An existing file is replaced only by a complete one.
        """
        fit, method = self._fitted, registry.describe(type(self))
        # The number of threads belongs to the machine, not to the model.
        params, saved = self._params_to_saved(fit.params | {"n_threads": None}), self.to_saved()
        tree = method | {
            "params": params,
            "notes": fit.notes,
            "layout": fit.layout.to_tree(),
            "learnt": saved,
        }
        if self._columns_read(fit.learnt) is None:
            tree |= {"state": fit.state, "action": fit.action}
        if registry.is_built_in(type(self)):
            archive.write(path, tree, self._format_version)
            return
        archive.refuse_unsavable("params", params, "Pass a name or a number that stands for it.")
        archive.refuse_unsavable("learnt", saved, "Convert it in to_saved, and back in from_saved.")
        archive.write(path, tree, max(self._format_version, 3))

    @property
    def _format_version(self) -> int:
        """The oldest version of the model file that can hold this model."""
        return self._fitted.layout.format_version

    @classmethod
    def _from_tree(cls, tree: archive.Tree) -> Self:
        params = cls._params_from_saved(dict(tree["params"]))
        if not registry.is_built_in(cls) and (lost := sorted(params.keys() - _parameters(cls).keys())):
            raise archive.Unloadable(
                f"was saved with the parameter {lost[0]!r}, which {cls.__name__} does not have. Use the "
                "class as it was then, or fit the model again."
            )
        model = cls._with_params(params)
        learnt = model.from_saved(tree["learnt"])
        state, action = model._columns_read(learnt) or (
            archive.texts(tree, key) for key in ("state", "action")
        )
        notes, layout = archive.texts(tree, "notes"), Layout.from_tree(tree["layout"])
        model._last_fit = Fitted(learnt, notes, model.get_params(), layout, state, action)
        return model

    @classmethod
    def _params_to_saved(cls, params: dict[str, Any]) -> dict[str, Any]:
        return params

    @classmethod
    def _params_from_saved(cls, params: dict[str, Any]) -> dict[str, Any]:
        return params


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """Everything that a fit leaves behind. It is replaced whole, so a fit that fails changes nothing."""

    learnt: Any
    notes: tuple[str, ...]
    #: `set_params` may have changed the model's own since.
    params: dict[str, Any]
    layout: Layout
    #: The columns that the model reads.
    state: tuple[str, ...]
    action: tuple[str, ...]


def load(path: FilePath) -> Any:
    """Open a model that `save` wrote. Nothing in the file is imported or executed.

    Args:
        path: The model file. If it holds a method of your own, define or import that class first.

    Returns:
        The fitted model, of the class that was saved.

    Example:
        >>> import tctl
        >>> tctl.TCTL(gamma=0.9).fit(tctl.simulate.restaurant(100), warn=False).save("reward.tctl")
        >>> tctl.load("reward.tctl")
        TCTL(gamma=0.9)
    """
    return archive.read(path, lambda tree: registry.find(tree)._from_tree(tree))


@cache
def _arguments(constructor: Callable[..., None]) -> dict[str, Any]:
    """A constructor's named arguments, with their defaults."""
    _, *arguments = inspect.signature(constructor).parameters.values()
    return {a.name: a.default for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}


@cache
def _parameters(method: type[RewardModel]) -> dict[str, Any]:
    """A method's parameters with their defaults. A constructor written by hand may not name the inherited."""
    inherited = {field.name: field.default for field in dataclasses.fields(method) if field.init}
    return inherited | _arguments(method.__init__)
