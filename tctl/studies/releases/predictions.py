"""What the rest of a dialogue says of its score, from fits that never saw the ratings of its group."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tctl._util.codes import rank_keys, share, sum_by
from tctl._util.types import Flags, Floats, Integers
from tctl.data.corpus import Corpus
from tctl.data.labels import LabelRows, Labels
from tctl.data.recode import link
from tctl.rewards.content.cross_fit import cross_fitted
from tctl.rewards.content.facts import explained_scores, hidden_facts
from tctl.rewards.regression.least_squares import bounded_solve
from tctl.studies.resampling.folds import Folds

_FEWEST_RATINGS = 20
# More would hardly improve the predictions.
_MOST_TRAINED = 20_000
# Of the variance among rated dialogues. With less among the others, a column comes from the survey itself.
_LEAST_VARIANCE = 0.4


def predictions(
    corpus: Corpus, release: Integers, stratum: Integers, folds: Folds, n_threads: int | None
) -> Floats:
    """Per dialogue, in standard scores and up to a constant per stratum. The worse they are, the nearer 0."""
    rated, unrated = ((stratum >= 0) & (np.isnan(corpus.score) == missing) for missing in (False, True))
    if rated.sum() < _FEWEST_RATINGS or not unrated.any() or folds.n_folds < 2:
        return np.zeros(len(corpus))
    columns = (
        _by_content(_with_own_names(corpus, release), rated, folds, n_threads),
        _by_facts(corpus, rated, unrated, folds),
    )
    table = np.column_stack([column * _varies_alike(column, rated, unrated) for column in columns])

    def centred(values: Floats) -> Floats:
        cell = stratum[rated]
        means = share(sum_by(cell, values[rated]), sum_by(cell, rated[rated]))
        return np.asarray(values[rated] - means[cell])

    design = np.column_stack([centred(column) for column in table.T])
    # The small ridge gives no weight to a column that never varies.
    system = design.T @ design + 1e-9 * np.eye(len(columns))
    weights = bounded_solve(system, design.T @ centred(corpus.score), np.zeros(len(columns)))
    return np.asarray((table * weights).sum(axis=1))


def _varies_alike(column: Floats, rated: Flags, unrated: Flags) -> bool:
    return bool(column[unrated].var() > _LEAST_VARIANCE * column[rated].var())


def _by_content(corpus: Corpus, rated: Flags, folds: Folds, n_threads: int | None) -> Floats:
    trained = np.flatnonzero(rated)
    trained = trained[:: 1 + len(trained) // _MOST_TRAINED]
    if not np.ptp(corpus.score[trained]):
        return np.zeros(len(corpus))
    return cross_fitted(corpus, trained, folds.fold, n_threads)


def _by_facts(corpus: Corpus, rated: Flags, unrated: Flags, folds: Folds) -> Floats:
    facts = hidden_facts(corpus)
    facts = facts[:, [_varies_alike(fact, rated, unrated) for fact in np.nan_to_num(facts).T]]
    trained = rated[:, None] & (folds.fold[:, None] != np.arange(folds.n_folds))
    explained = explained_scores(facts, np.nan_to_num(corpus.score), trained.astype(np.float64))
    return explained[np.arange(len(corpus)), folds.fold]


def _with_own_names(corpus: Corpus, release: Integers) -> Corpus:
    """The corpus with each release's actions and tools numbered apart, so that their names cannot matter."""
    moves, of_decision = corpus.transitions, np.repeat(release, corpus.lengths)
    step, taken = rank_keys(of_decision * len(moves) + corpus.steps, (int(release.max()) + 1) * len(moves))
    move = taken % len(moves)
    numbers = _numbered(moves.action[corpus.steps], of_decision)
    action = np.empty(len(move), np.int64)
    action[step] = numbers
    labels, codes = Labels.of("action", range(numbers.max() + 1))
    transitions, code = link(moves.state[move], action, moves.next_state[move], move >= moves.n_inner)

    content = corpus.content
    if content.calls is not None:
        calls = content.calls.flatten()
        n_calls = content.calls.value_lengths().fill_null(0).to_numpy()
        names = calls.field("name").fill_null("").dictionary_encode().indices.to_numpy()
        numbered = pa.array(_numbered(names, np.repeat(of_decision, n_calls))).cast(pa.large_string())
        fields = dict(zip(calls.type.names, calls.flatten(), strict=True)) | {"name": numbered}
        renamed = pa.StructArray.from_arrays(fields.values(), fields.keys())
        content = replace(
            content, calls=pa.LargeListArray.from_arrays(np.append(0, n_calls.cumsum()), renamed)
        )
    actions = LabelRows((labels,), codes[:, None])
    return replace(corpus, actions=actions, transitions=transitions, steps=code[step], content=content)


def _numbered(name: Integers, release: Integers) -> Integers:
    """A number for each name in each release, in order of first appearance."""
    pairs = pa.array((release.astype(np.int64) << 32) + name)
    return np.asarray(pairs.dictionary_encode().indices.to_numpy(), np.int64)
