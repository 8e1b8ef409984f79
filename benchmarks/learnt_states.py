"""Prints tables for results/content.md: `python -m benchmarks.learnt_states FOLDER [TABLE ...]`.

The folder holds the public corpora. The tables are accuracy, advice and seconds.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import tctl
from benchmarks.accuracy import CORPORA
from benchmarks.content_accuracy import CHATS, RUNS, by_model, corpus_of, print_with_mean, ranking
from benchmarks.tables import print_table
from tests.worlds.wordings import better_wording, easier_topic, many_topics

LEARNT = tctl.States(learn=True)
DRAWS = 20


def with_hand_made_columns(folder, name):
    table = tctl.read(folder / f"{name}.csv", state=CORPORA[name].split())
    return table.take(~np.isnan(table.score))


def accuracy(folder):
    """Learnt states get the raw conversations alone: neither the columns nor the logged acts."""

    def row(name, given):
        raw = corpus_of(folder, name)
        learnt = (method(states=LEARNT) for method in (tctl.TCTL, tctl.RewardShaping, tctl.AdditiveReward))
        by_content = (ranking(by_model(model, raw), raw) for model in (*learnt, tctl.ContentReward()))
        return name, ranking(by_model(tctl.TCTL(), given), given), *by_content

    methods = ["TCTL, learnt", "Shaping, learnt", "Additive, learnt", "`ContentReward`"]
    rows = [row(name, with_hand_made_columns(folder, name)) for name in CORPORA]
    print_with_mean(["Corpus", "TCTL, hand-made columns", *methods], rows)
    rows = [row(name, corpus_of(folder, name)) for name in (*CHATS, *RUNS) if name not in CORPORA]
    print_with_mean(["Corpus", "TCTL, default features", *methods], rows)


def advice(folder):
    """How often `advise` proposes any change. Only in the first world is there one to find."""

    def shuffled(name, seed):
        corpus = corpus_of(folder, name)
        return corpus.with_scores(np.random.default_rng(seed).permutation(corpus.score))

    def drawn(world, n, seed):
        return tctl.read_transcripts(world(n, seed))

    logs = {
        "A better wording, 300 chats": partial(drawn, better_wording, 300),
        "Two topics with an answer each, 2,000 chats": partial(drawn, easier_topic, 2000),
        "Thirty such topics, 2,000 chats": partial(drawn, many_topics, 2000),
        **{f"{name}, scores shuffled": partial(shuffled, name) for name in CHATS[:3]},
    }
    rows = [
        (title, sum(bool(tctl.advise(log(seed), states=LEARNT, warn=False)) for seed in range(DRAWS)))
        for title, log in logs.items()
    ]
    print_table(["Log", f"Advised, of {DRAWS}"], rows)


def seconds(folder):
    """On DSTC2's calls, drawn with replacement."""
    calls, rows = corpus_of(folder, "dstc2-train"), []
    tctl.TCTL(states=LEARNT).fit(calls.take(slice(200)), warn=False)
    for n in (200, 2_000, 100_000):
        corpus, model = (
            calls.take(np.random.default_rng(0).integers(len(calls), size=n)),
            tctl.TCTL(states=LEARNT),
        )
        times = [time.perf_counter()]
        tctl.ContentReward().fit(corpus, warn=False)
        times.append(time.perf_counter())
        model.fit(corpus, warn=False)
        times.append(time.perf_counter())
        model.rewards(corpus)
        times.append(time.perf_counter())
        rows.append((f"{n:,}", f"{corpus.n_decisions:,}", *np.diff(times).tolist()))
    print_table(["Calls", "Decisions", "`ContentReward.fit`", "`fit`, learnt states", "`rewards`"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, advice, seconds)}
    for wanted in sys.argv[2:] or tables:
        tables[wanted](Path(sys.argv[1]))
