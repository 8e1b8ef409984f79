"""Prints the tables of results/content.md: `python -m benchmarks.content_accuracy FOLDER [TABLE ...]`.

The folder holds the public corpora. The tables are chats, chinese, columns, runs, turns, expected and hidden.
"""

import gzip
import json
import re
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import tctl
from benchmarks.accuracy import CORPORA
from benchmarks.tables import print_table
from tctl.studies.ranking.ranks import spearman

# These are for checking results, and are removed before any model sees a conversation.
LABELS = ("act", "turn_score", "step_label", "root_cause", "policy")
CHATS = ("dstc2-train", "mathdial", "casino", "conture", "duo-wow")
RUNS = ("tau-airline", "tau-retail", "tau2-airline")
DRAWS = 20


@cache
def records(folder, name):
    with gzip.open(folder / ("chats" if name in CHATS else "runs") / f"{name}.jsonl.gz") as file:
        return [record for record in map(json.loads, file) if record["score"] is not None]


@cache
def corpus_of(folder, name, hidden=()):
    def unlabelled(fields):
        return {key: value for key, value in fields.items() if key not in LABELS}

    log = [
        unlabelled(one) | {"messages": [*map(unlabelled, one["messages"])]} for one in records(folder, name)
    ]
    numbers = ["confidence"] if name == "dstc2-train" else []
    return tctl.read_transcripts(log, dialogue="id", group="group", numbers=numbers, hidden=hidden)


def new_groups(corpus):
    groups = np.array(corpus.groups.to_pylist())[corpus.group]
    return list(GroupKFold(5).split(groups, groups=groups))


def seen_groups(corpus):
    orders = (np.random.default_rng(seed).permutation(len(corpus)) for seed in range(2))
    return [(np.setdiff1d(order, order[k::4]), order[k::4]) for order in orders for k in range(4)]


def by_model(model, corpus):
    return lambda train, test: model.fit(corpus.take(train), warn=False).predict(corpus.take(test))


def by_tfidf(log):
    """What a user would write with scikit-learn. It reads the agent's words."""

    def words(message):
        calls = (" ".join(call["function"].values()) for call in message.get("tool_calls", ()))
        return message["content"] + " ".join(calls)

    documents = [" ".join(words(m) for m in one["messages"] if m["role"] != "system") for one in log]
    documents, scores = np.array(documents, object), np.array([one["score"] for one in log])

    def predict(train, test):
        pattern = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+"
        vectors = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=pattern)
        ridge = RidgeCV([0.3, 1, 3, 10]).fit(vectors.fit_transform(documents[train]), scores[train])
        return ridge.predict(vectors.transform(documents[test]))

    return predict


MODELS = {
    "`AdditiveReward`": tctl.AdditiveReward,
    "`ContentReward`": tctl.ContentReward,
    "`agent_text=True`": partial(tctl.ContentReward, agent_text=True),
}


def methods(folder, name):
    corpus = corpus_of(folder, name)
    return [by_tfidf(records(folder, name)), *(by_model(model(), corpus) for model in MODELS.values())]


def ranking(method, corpus):
    """The mean Spearman correlation over five folds by group."""
    by_fold = [spearman(method(train, test), corpus.score[test]) for train, test in new_groups(corpus)]
    return float(np.nan_to_num(by_fold).mean())


def within_task(method, corpus, folds):
    """How often a better run outranks a worse one of its task, both held out. The mean over tasks."""
    wins = defaultdict(list)
    for train, test in folds(corpus):
        predicted, score, task = method(train, test), corpus.score[test], corpus.group[test]
        for better, worse in np.argwhere((task[:, None] == task) & (score[:, None] > score)):
            wins[task[better]].append((1 + np.sign(predicted[better] - predicted[worse])) / 2)
    return float(np.mean([np.mean(of_task) for of_task in wins.values()]))


def print_with_mean(header, rows):
    print_table(header, [*rows, ("Mean", *np.mean([row[1:] for row in rows], axis=0).tolist())])


def chats(folder):
    rows = [
        (name, *(ranking(way, corpus_of(folder, name)) for way in methods(folder, name))) for name in CHATS
    ]
    print_with_mean(["Chats", "scikit-learn", *MODELS], rows)


def in_chinese(corpus, seed):
    """Each word becomes one to three characters, which many words share, and the spaces go."""
    rng = np.random.default_rng(seed)

    @cache
    def characters(word):
        size = 1 + (len(word) > 3) + (len(word) > 8)
        return "".join(chr(0x4E00 + int(3000**draw)) for draw in rng.random(size))

    def written(text):
        return text and re.sub("[a-z']+", lambda word: characters(word[0]), text.lower()).replace(" ", "")

    def columns(texts):
        return {name: pa.array(map(written, said.to_pylist()), said.type) for name, said in texts.items()}

    content = corpus.content
    return replace(
        corpus,
        content=replace(content, text=columns(content.text), opening_text=columns(content.opening_text)),
    )


def chinese(folder):
    rows = []
    for name in CHATS:
        corpus = corpus_of(folder, name)
        twins = [corpus, *(in_chinese(corpus, seed) for seed in range(5))]
        english, *others = (ranking(by_model(tctl.ContentReward(), twin), twin) for twin in twins)
        rows.append((name, english, float(np.mean(others))))
    print_with_mean(["Chats", "English", "Chinese characters"], rows)


def runs(folder):
    for title, folds in (("New tasks", new_groups), ("Tasks seen in training", seen_groups)):
        rows = [
            (name, *(within_task(way, corpus_of(folder, name), folds) for way in methods(folder, name)))
            for name in RUNS
        ]
        print_with_mean([title, "scikit-learn", *MODELS], rows)


@cache
def with_columns(folder, name):
    """The corpus's table of states and actions, with the content of the same conversations."""
    table, chat = tctl.read(folder / f"{name}.csv", state=CORPORA[name].split()), corpus_of(folder, name)
    table = table.take(~np.isnan(table.score))
    assert np.array_equal(table.offsets, chat.offsets)
    return replace(table, content=chat.content)


def columns(folder):
    corpora = {name: with_columns(folder, name) for name in CORPORA}
    rows = [
        (name, *(ranking(by_model(model(), corpus), corpus) for model in MODELS.values()))
        for name, corpus in corpora.items()
    ]
    print_with_mean(["With state columns", *MODELS], rows)


def held_out_rewards(model, corpus):
    rewards = np.empty(corpus.n_decisions)
    dialogue = np.repeat(np.arange(len(corpus)), corpus.lengths)
    for train, test in new_groups(corpus):
        rewards[np.isin(dialogue, test)] = model.fit(corpus.take(train), warn=False).rewards(
            corpus.take(test)
        )
    return rewards


def turns(folder):
    """The AUC for telling the turns with the lowest label from the others. Position gets its better sign."""
    rows = []
    for name, field in (
        ("conture", "turn_score"),
        ("tau-airline", "step_label"),
        ("tau-retail", "step_label"),
    ):
        corpus = corpus_of(folder, name)
        decisions = (m for one in records(folder, name) for m in one["messages"] if m["role"] == "assistant")
        labels = np.array([message.get(field) for message in decisions], np.float64)
        if name == "tau-retail":
            # People marked only the faults, so the other steps of the runs that they marked count as fine.
            is_marked = np.repeat(np.add.reduceat(labels < 0, corpus.offsets[:-1]) > 0, corpus.lengths)
            labels[is_marked & np.isnan(labels)] = 0
        known = ~np.isnan(labels)
        is_fine = labels[known] > labels[known].min()
        by_position = roc_auc_score(is_fine, corpus.positions[known])
        by_reward = (roc_auc_score(is_fine, held_out_rewards(m(), corpus)[known]) for m in MODELS.values())
        rows.append((f"{name}, `{field}`", int(known.sum()), max(by_position, 1 - by_position), *by_reward))
    print_table(["Labels", "Turns", "Position alone", *MODELS], rows)


def expected(folder):
    """Over every unfinished beginning of a held-out dialogue, in thirds by the score to expect."""
    rows = []
    for name in (*CHATS, *RUNS):
        corpus = corpus_of(folder, name)
        pairs = []
        for train, test in new_groups(corpus):
            model, held_out = tctl.ContentReward().fit(corpus.take(train), warn=False), corpus.take(test)
            by_dialogue = np.split(model.rewards(held_out), held_out.offsets[1:-1])
            for rewards, start, score in zip(
                by_dialogue, model.baselines(held_out), held_out.score, strict=True
            ):
                pairs += [(value, score) for value in start + rewards[:-1].cumsum()]
        values, scores = np.transpose(pairs)
        thirds = np.array_split(values.argsort(), 3)
        rows.append((name, *(f"{values[i].mean():.2f}, {scores[i].mean():.2f}" for i in thirds)))
    print_table(["Expected, real", "Lowest third", "Middle", "Highest"], rows)


def hidden(folder):
    """Every training call keeps its facts, and only a few keep their score."""
    full = corpus_of(folder, "dstc2-train", ("asr_errors",))
    flagged = corpus_of(folder, "dstc2-train")
    plain = replace(flagged, outcome=np.zeros_like(flagged.outcome))

    def from_few(corpus, n_scores):
        found = []
        for draw, (train, test) in enumerate(new_groups(corpus) * (DRAWS // 5)):
            scores = np.full(len(train), np.nan)
            kept = np.random.default_rng(draw).choice(len(train), n_scores, replace=False)
            scores[kept] = corpus.score[train[kept]]
            model = tctl.ContentReward().fit(corpus.take(train).with_scores(scores), warn=False)
            found.append(spearman(model.predict(corpus.take(test)), corpus.score[test]))
        return float(np.mean(found))

    rows = [(n, *(from_few(corpus, n) for corpus in (plain, flagged, full))) for n in (30, 100)]
    print_table(["Scores", "No facts", "`completed`", "`completed` and `asr_errors`"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (chats, chinese, columns, runs, turns, expected, hidden)}
    for wanted in sys.argv[2:] or tables:
        tables[wanted](Path(sys.argv[1]))
