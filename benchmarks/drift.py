"""How often `unlike` marks ordinary and drifted dialogues: `python -m benchmarks.drift [FOLDER]`."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

import tctl
from benchmarks.accuracy import CORPORA
from benchmarks.content_accuracy import CHATS, RUNS, corpus_of, new_groups
from benchmarks.tables import print_table
from tctl.simulate import restaurant
from tctl.studies.resampling.folds import Folds


def drifted(corpus):
    """The same dialogues with one thing changed in each: a label, an action, or ten times the turns."""
    rows = tctl.log_table(corpus).to_pandas().drop(columns="turn")
    first, feature = ~rows.dialogue.duplicated(), corpus.features[0]
    for changed in (
        rows.assign(**{feature: rows[feature].mask(first, "renamed")}),
        rows.assign(action=rows.action.mask(first, "renamed")),
        rows.loc[rows.index.repeat(np.where(rows.action.isna(), 1, 10))],
    ):
        yield tctl.read(changed, state=corpus.features)


def marked(splits, min_count):
    shares = []
    for train, test in splits:
        model = tctl.RewardShaping(states=tctl.States(min_count=min_count)).fit(train, warn=False)
        shares.append([np.mean(model.unlike(log) != "") for log in (test, *drifted(test))])
    return [f"{share:.1%}" for share in np.mean(shares, axis=0)]


def logs():
    for n in (100, 1000, 10_000):
        yield f"restaurant, {n:,}", [(restaurant(n, seed=s), restaurant(1000, seed=s + 5)) for s in range(5)]
    for name, state in CORPORA.items() if len(sys.argv) > 1 else ():
        corpus = tctl.read(Path(sys.argv[1]) / f"{name}.csv", state=state.split())
        fold = Folds.of(corpus, 0).fold
        yield name, [(corpus.take(fold != i), corpus.take(fold == i)) for i in range(5)]


def marked_by_content(corpus):
    """The shares of held-out dialogues that are marked, as they are and in a script that is new."""
    shares = []
    for train, test in new_groups(corpus):
        model, log = tctl.ContentReward().fit(corpus.take(train), warn=False), corpus.take(test)
        texts = {name: in_greek(getattr(log.content, name)) for name in ("text", "opening_text")}
        foreign = replace(log, content=replace(log.content, **texts))
        shares.append([np.mean(model.unlike(dialogues) != "") for dialogues in (log, foreign)])
    return [f"{share:.1%}" for share in np.mean(shares, axis=0)]


def in_greek(columns):
    letters = {ord("a") + i: ord("\N{GREEK SMALL LETTER ALPHA}") + i for i in range(26)}
    return {
        name: pa.array([text and text.lower().translate(letters) for text in column.to_pylist()], column.type)
        for name, column in columns.items()
    }


if __name__ == "__main__":
    print_table(
        ["Training log", "`min_count`", "Unchanged", "One new label", "One new action", "Ten times as long"],
        [[name, count, *marked(splits, count)] for name, splits in logs() for count in (1, 20)],
    )
    if len(sys.argv) > 1:
        print_table(
            ["Training log", "Unchanged", "In Greek letters"],
            [[name, *marked_by_content(corpus_of(Path(sys.argv[1]), name))] for name in (*CHATS, *RUNS)],
        )
