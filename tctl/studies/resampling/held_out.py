"""Fits any model on the training dialogues of each split, and predicts the test dialogues."""

import copy
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np

from tctl._core.studies.splits import Role
from tctl._util.types import Flags, Floats, Steps
from tctl.data.corpus import Corpus
from tctl.data.recode import compacted
from tctl.errors import InputError
from tctl.rewards import RewardModel
from tctl.rewards.registry import is_built_in
from tctl.studies.resampling import engine

_FEWEST_TEST_SCORES = 3


class Predictor(Protocol):
    """What a study needs of a model. A `RewardModel` is one."""

    def fit(self, corpus: Corpus, /) -> object: ...

    def predict(self, corpus: Corpus, /) -> Floats: ...


Models = Mapping[str, Predictor] | Iterable[Predictor] | Predictor


class Splits(Protocol):
    """`Folds`, `RandomSplits` or `GivenSplits`."""

    def __len__(self) -> int: ...

    def roles(self, splits: range, /) -> Steps:
        """The `Role` of each dialogue, with a row for each of these splits."""


def run_splits[T](
    work: Callable[[Steps], T],
    splits: Splits,
    *,
    title: str,
    batch_size: int = 1,
    executor: Executor | None,
    n_threads: int | None,
) -> list[T]:
    """`work` of the roles of each batch of splits, in order. For an executor, `work` must pickle."""
    task = partial(_run_task, work, splits, batch_size)
    by_task = engine.run_batches(
        task, len(splits), title=title, batch_size=batch_size, executor=executor, n_threads=n_threads
    )
    return [result for results in by_task for result in results]


def _run_task[T](work: Callable[[Steps], T], splits: Splits, batch_size: int, items: range) -> list[T]:
    # An executor's task may span many batches, whose roles need not all be in memory.
    batches = (items[start : start + batch_size] for start in range(0, len(items), batch_size))
    return [work(splits.roles(batch)) for batch in batches]


@dataclass(frozen=True, eq=False)
class Split:
    """The two parts of a log, each with all its columns and `content`."""

    train: Corpus
    test: Corpus
    #: Which dialogues of the log are in `test`.
    tested: Flags

    @classmethod
    def of(cls, corpus: Corpus, role: Steps, *, test_unscored: bool) -> Self | None:
        """None if the scores leave nothing to learn or to judge. Cut-off dialogues can only train."""
        scored = ~np.isnan(corpus.score)
        trained, tested = role == Role.TRAIN.value, role == Role.TEST.value
        to_learn, to_judge = trained & scored, tested & scored
        if np.count_nonzero(to_judge) < _FEWEST_TEST_SCORES:
            return None
        if not (_differ(corpus.score, to_learn) and _differ(corpus.score, to_judge)):
            return None
        if not test_unscored:
            tested &= scored
        elif corpus.n_truncated:
            tested &= ~corpus.truncated
        return cls(corpus.take(trained), corpus.take(tested), tested)

    def predictions(self, fitted: Predictor) -> Floats:
        """A fitted model's number for each test dialogue."""
        # A user's model may rely on the codes of `train`, which compacting changes.
        test = self._compact_test if is_built_in(type(fitted)) else self.test
        predicted = np.asarray(fitted.predict(test), np.float64)
        if predicted.shape != (len(test),):
            raise InputError(
                f"{type(fitted).__name__}.predict must give one number for each of {len(test):,} dialogues, "
                f"not an array of shape {predicted.shape}."
            )
        return predicted

    @cached_property
    def _compact_test(self) -> Corpus:
        return compacted(self.test)


def _differ(scores: Floats, among: Flags) -> bool:
    return bool((among & (scores != scores[among.argmax()])).any())


def unfitted_copy(model: Predictor) -> Any:
    """A study never changes the models that it is given."""
    return model.clone() if isinstance(model, RewardModel) else copy.deepcopy(model)


def fitted_copy(model: Predictor, train: Corpus) -> Any:
    """Fitted without warnings, and on one thread, since the splits share the threads."""
    own = unfitted_copy(model)
    if isinstance(own, RewardModel):
        own.set_params(n_threads=1).fit(train, warn=False)
    else:
        own.fit(train)
    return own


def named_models(models: Models) -> dict[str, Predictor]:
    """A study's `models=` by name. Listed ones go by their method, or by their parameters where it recurs."""
    if isinstance(models, Mapping):
        listed = _checked(list(models.values()), models)
        names = list(map(str, models))
    else:
        several = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        listed = _checked(several, models)
        methods = [str(getattr(model, "name", type(model).__name__)) for model in listed]
        names = [
            repr(model) if methods.count(method) > 1 and isinstance(model, RewardModel) else method
            for model, method in zip(listed, methods, strict=True)
        ]
    if len(set(names)) < len(names):
        raise InputError(
            f"Two of the models {names} have one name. Give models= as a dict from name to model."
        )
    return dict(zip(names, listed, strict=True))


def _checked(listed: list[Any], given: object) -> list[Predictor]:
    for model in listed or [given]:
        if not _can_predict(model):
            raise InputError(
                f"models= must be a list or dict of models, such as [tctl.TCTL()], not {model!r}."
            )
    return listed


def _can_predict(model: object) -> bool:
    return not isinstance(model, type) and hasattr(model, "fit") and hasattr(model, "predict")
