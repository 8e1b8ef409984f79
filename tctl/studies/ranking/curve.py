"""Learning curves: the experiment of El Asri, Laroche and Pietquin (2014), for any log and any models."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tctl._core.studies.splits import Role
from tctl._util.limits import MAX_REPEATS
from tctl._util.types import Floats, Integers, Steps
from tctl.data.corpus import Corpus, require_corpus
from tctl.errors import InputError, whole_number
from tctl.rewards import TCTL
from tctl.studies.ranking.batched import batched_fits
from tctl.studies.ranking.paper_models import PAPER_METHODS, paper_models
from tctl.studies.ranking.ranks import spearman
from tctl.studies.ranking.results import LearningCurve
from tctl.studies.resampling.engine import checked_seed
from tctl.studies.resampling.held_out import Models, Predictor, Split, fitted_copy, named_models, run_splits
from tctl.studies.resampling.splits import GivenSplits, RandomSplits

# A batch for the kernel is long enough to be worth a call, and short enough for Ctrl-C.
_DECISIONS_PER_BATCH = 1 << 20
_MOST_SPLITS_PER_BATCH = 256


def learning_curve(
    corpus: Corpus,
    sizes: Iterable[int],
    *,
    models: Models | None = None,
    repeats: int = 150,
    seed: int = 0,
    splits: Iterable[Any] | None = None,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> LearningCurve:
    """Find how many dialogues a reward needs: fit it on some, and see how well it ranks the others.

    A model learns everything within its split, its `States` rules too. `RewardShaping` and `TCTL` are fitted
    in compiled batches, unless they use `min_count`, a number of bins, clipping or LSPI, or the log needs
    weights. Other fits run one by one in Python, which a process pool speeds up more than threads do.

    Args:
        corpus: the log. Dialogues without a score, such as those that were cut off, train but never test.
        sizes: the numbers of training dialogues, scored or not. Groups are drawn whole until there are
            enough.
        models: a dict by name, a list, or one model; anything with `fit(corpus)` and `predict(corpus)`.
            Copies are fitted, and all on the same splits. The default is `paper_models()`.
        repeats: the number of random splits of each size.
        seed: decides the random splits. Adding sizes, repeats or models leaves the others as they were.
        splits: your own in place of the random ones: equally many per size, those of the first size first.
            A split lists dialogues by position: the first `size` train and all others test. Or it is a
            (train, test) pair of lists, and the first `size` of `train` train.
        executor: a `concurrent.futures` executor to run the splits on, in place of threads, with the same
            results. For Dask, pass `client.get_executor()`. The log and the models must then pickle.
        n_threads: the number of threads; by default one per core.

    Returns:
        Spearman's correlation with the test scores, by size, repeat and model.

    Example:
        >>> import tctl
        >>> calls = tctl.simulate.restaurant(500)
        >>> curve = tctl.learning_curve(calls, [10, 200], repeats=20)
        >>> curve.models
        ('shaping', 'aware', 'tctl')
        >>> few, many = curve.mean[:, 2]
        >>> bool(few < many)
        True
    """
    require_corpus(corpus)
    train_sizes = _checked_sizes(sizes, len(corpus))
    named = named_models(paper_models() if models is None else models)
    repeats = whole_number("repeats", repeats, least=1, most=MAX_REPEATS // len(train_sizes))
    seed = checked_seed(seed)
    fits = [SharedFit.of(alike, corpus) for alike in _alike(named)]
    source = (
        RandomSplits.of(corpus, train_sizes, repeats, seed)
        if splits is None
        else GivenSplits.of(corpus, train_sizes, splits)
    )
    batch_size = 1
    if all(fit.batched for fit in fits):
        batch_size = min(_DECISIONS_PER_BATCH // corpus.n_decisions + 1, _MOST_SPLITS_PER_BATCH)

    batches = run_splits(
        partial(_run_batch, corpus, fits, list(named)),
        source,
        title="Learning curve",
        batch_size=batch_size,
        executor=executor,
        n_threads=n_threads,
    )
    correlations, n_train = map(np.concatenate, zip(*batches, strict=True))
    return LearningCurve(
        train_sizes,
        tuple(named),
        correlations.reshape(len(train_sizes), -1, len(named)),
        n_train.reshape(len(train_sizes), -1),
    )


@dataclass(frozen=True, eq=False)
class SharedFit:
    """One fit per split, which serves one model, or all of the paper's that have the same parameters."""

    model: Predictor
    #: By the name of each model that it serves: which of the fit's rewards that is.
    places: dict[str, int]
    #: Fits and correlates many splits in a kernel. None where that would differ from fitting one by one.
    batched: Callable[[Steps], Floats] | None

    @classmethod
    def of(cls, alike: dict[str, Any], corpus: Corpus) -> Self:
        model = next(iter(alike.values()))
        from_paper = type(model) in PAPER_METHODS
        places = {name: PAPER_METHODS.index(type(each)) if from_paper else 0 for name, each in alike.items()}
        if any(places.values()):
            model = TCTL(**model.get_params())
        # A mistake in the parameters or the log must be an error, and not a curve of NaN.
        fitted_copy(model, corpus)
        return cls(model, places, batched_fits(model, corpus) if from_paper else None)

    def correlations(self, corpus: Corpus, roles: Steps) -> dict[str, Floats]:
        """By model, the correlation in each split."""
        found = self.batched(roles) if self.batched else np.array([self._one(corpus, r) for r in roles])
        return {name: found[:, place] for name, place in self.places.items()}

    def _one(self, corpus: Corpus, role: Steps) -> Floats:
        found = np.full(len(PAPER_METHODS), np.nan)
        split = Split.of(corpus, role, test_unscored=False)
        if split is None:
            return found
        try:
            fitted = fitted_copy(self.model, split.train)
        except InputError:  # The model took the whole log, so what it refuses is this split's data.
            return found
        rewards: tuple[Any, ...] = (
            (fitted.shaping, fitted.aware, fitted) if type(fitted) is TCTL else (fitted,)
        )
        for place in self.places.values():
            found[place] = spearman(split.predictions(rewards[place]), split.test.score)
        return found


def _alike(named: dict[str, Any]) -> list[dict[str, Any]]:
    """The models in sets that can share a fit."""
    sets: dict[str, dict[str, Any]] = {}
    for name, model in named.items():
        first = next((other for other in sets if _can_share(named[other], model)), name)
        sets.setdefault(first, {})[name] = model
    return list(sets.values())


def _can_share(one: Any, other: Any) -> bool:
    return {type(one), type(other)} <= set(PAPER_METHODS) and one.get_params() == other.get_params()


def _run_batch(
    corpus: Corpus, fits: list[SharedFit], names: list[str], roles: Steps
) -> tuple[Floats, Integers]:
    """Per split, each model's correlation, and the number of training dialogues."""
    by_name: dict[str, Floats] = {}
    for fit in fits:
        by_name |= fit.correlations(corpus, roles)
    n_train = (roles == Role.TRAIN.value).sum(axis=1, dtype=np.uint32)
    return np.column_stack([by_name[name] for name in names]), n_train.astype(np.int64)


def _checked_sizes(sizes: Iterable[int], n_dialogues: int) -> Integers:
    listed: list[int] = []
    for size in sizes if isinstance(sizes, Iterable) else ():
        listed.append(whole_number("Each size", size, least=1))
        if size >= n_dialogues:
            raise InputError(
                f"A size of {size:,} leaves none of the {n_dialogues:,} dialogues to test on. "
                "Use smaller sizes."
            )
        if len(listed) > MAX_REPEATS:
            raise InputError(f"sizes lists over {MAX_REPEATS:,} sizes. List fewer.")
    if not listed:
        raise InputError(f"sizes must list numbers of training dialogues, such as [50, 100], not {sizes!r}.")
    return np.array(listed, np.int64)
