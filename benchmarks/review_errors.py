"""Prints the tables of results/review.md: `python -m benchmarks.review_errors FOLDER [TABLE ...]`.

The folder holds the public corpora. The tables are ratings, planted, shuffled, noise and forks.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import tctl
from benchmarks.content_accuracy import CHATS, RUNS, corpus_of, records
from benchmarks.tables import print_table
from tctl.studies.resampling.folds import groups_by_name
from tctl.studies.review.events import Timeline
from tctl.studies.review.facts import fact_scores
from tctl.studies.review.forks import find_forks
from tctl.studies.review.problems import find_problems
from tests.worlds.complaints import chats, is_about, planted, shuffled, with_few_ratings

DRAWS = 100


def problems(corpus):
    """As `tctl.review` finds them, without the rest of its work."""
    return find_problems(Timeline(corpus), groups_by_name(corpus), fact_scores(corpus, 0), 0, 1).worst_first


def draws():
    return map(np.random.default_rng, range(DRAWS))


def percent(flags):
    return f"{np.mean(list(flags)):.0%}"


def ratings(folder):
    facts = corpus_of(folder, "dstc2-train", ("asr_errors",))
    bare = replace(corpus_of(folder, "dstc2-train"), outcome=np.zeros_like(facts.outcome))
    whole = tctl.review(facts)
    print(whole.table(), end="\n\n")
    repeats, no_restaurant = (
        next(problem.dialogues for problem in whole.problems if words in problem.description)
        for words in ("bot repeats", "no restaurant")
    )

    def among(found, wanted):
        """Whether one of the first five has nearly the same dialogues."""
        return any(
            (each.dialogues & wanted).sum() > 0.7 * (each.dialogues | wanted).sum() for each in found[:5]
        )

    rows = []
    for share in (0.05, 0.2):
        for name, corpus in (("no", bare), ("yes", facts)):
            found = [problems(with_few_ratings(corpus, random, share)) for random in draws()]
            shares = [percent(among(each, wanted) for each in found) for wanted in (repeats, no_restaurant)]
            rows.append([f"{share:.0%}", name, *shares, f"{np.mean(list(map(len, found))):.1f}"])
    print_table(["Rated", "Facts", "Repeats", "No restaurant", "Problems"], rows)


def place_of_complaint(corpus, random):
    """From 1, or infinite if it is not found."""
    corpus, chosen = planted(corpus, random)
    return next((i for i, each in enumerate(problems(corpus), 1) if is_about(each, chosen)), np.inf)


def planted_complaint(folder):
    rows = []
    for name in ("dstc2-train", "casino", "mathdial"):
        corpus = corpus_of(folder, name)
        alone = np.array([place_of_complaint(shuffled(corpus, random), random) for random in draws()])
        beside = np.array([place_of_complaint(corpus, random) for random in draws()])
        shares = alone == 1, beside == 1, beside < np.inf
        rows.append([name, f"{len(corpus):,}", *map(percent, shares), f"{np.median(beside):.0f}"])
    print_table(
        ["Corpus", "Dialogues", "Shuffled: first", "Real: first", "Real: found", "Real: median place"], rows
    )


def shuffled_scores(folder):
    logs = {name: corpus_of(folder, name) for name in CHATS + RUNS}
    logs["star.csv"] = tctl.read(folder / "star.csv", state=["last_input", "n_queries"])
    rows = [[name, percent(bool(problems(shuffled(log, r))) for r in draws())] for name, log in logs.items()]
    facts = corpus_of(folder, "dstc2-train", ("asr_errors",))
    few = (problems(with_few_ratings(shuffled(facts, random), random, 0.05)) for random in draws())
    print_table(
        ["Corpus", "Any problem"], [*rows, ["dstc2-train, 5% rated, with facts", percent(map(bool, few))]]
    )


def noise(folder):
    """Scores that no event changes, but that are not exchangeable."""
    corpus = corpus_of(folder, "dstc2-train")
    n, callers, made_up = len(corpus), corpus.group, chats(1000)
    worlds = {
        "Each caller has a mood": lambda r: corpus.with_scores(r.normal(size=n)[callers] + r.normal(size=n)),
        "Long calls vary more": lambda r: corpus.with_scores(r.normal(0, corpus.lengths)),
        "Heavy-tailed losses": lambda r: corpus.with_scores(-r.pareto(1.5, n)),
        "Random words, and a cost per turn": lambda r: made_up.with_scores(r.normal(-made_up.lengths / 2)),
    }
    rows = [[name, percent(bool(problems(world(r))) for r in draws())] for name, world in worlds.items()]
    print_table(["Scores", "Any problem"], rows)


def forks(folder):
    rows = []
    for name in RUNS[:2]:
        corpus, hits = corpus_of(folder, name), []
        messages = {record["id"]: record["messages"] for record in records(folder, name)}
        for kind in find_forks(corpus, groups_by_name(corpus), 0).commonest_first:
            for parting in kind.partings:
                run = messages[corpus.ids[corpus.offsets.searchsorted(parting.failing, "right") - 1]]
                wrong = [i for i, message in enumerate(run) if message.get("step_label") == -1]
                hits += [corpus.turns[parting.failing] == first for first in wrong[:1]]
        rows.append([name, len(hits), sum(hits)])
    print_table(["Runs", "Forks in runs with a labelled wrong step", "At the first of those"], rows)


TABLES = {
    "ratings": ratings,
    "planted": planted_complaint,
    "shuffled": shuffled_scores,
    "noise": noise,
    "forks": forks,
}

if __name__ == "__main__":
    for table in sys.argv[2:] or TABLES:
        TABLES[table](Path(sys.argv[1]))
