"""Two releases whose true mean scores are known, with surveys that do and do not meet the assumptions."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

import tctl
from tctl.data.labels import LabelRows, Labels
from tctl.data.recode import link

MISHEARING = {"v1": 0.4, "v2": 0.25}


class Trial(NamedTuple):
    corpus: tctl.Corpus
    #: The true mean score of v1 and v2.
    truth: tuple[float, float]


@cache
def _pool():
    """Every chat that a trial can draw, so that their means are the truth."""
    chats = [
        chat | {"release": release}
        for seed, (release, mishearing) in enumerate(MISHEARING.items())
        for chat in tctl.simulate.shop_chats(8000, seed=seed, mishearing=mishearing)
    ]
    chats += tctl.simulate.shop_chats(10, hang_ups=1)
    return tctl.read_transcripts(chats, keep="release")


def _labelled(corpus, n_first):
    labels = ["v1"] * n_first + ["v2"] * (len(corpus) - n_first)
    return replace(corpus, id_column=None).with_content(keep={"release": labels})


def _surveyed(corpus, chance, rng):
    return corpus.with_scores(np.where(rng.random(len(corpus)) < chance, corpus.score, np.nan))


def chats(
    seed, n=1000, chance=lambda corpus, is_new: 0.1, rescored=lambda score: score, hang_ups=(0, 0), same=False
):
    """`chance` gives each dialogue's chance of a rating. One who hangs up would have given a 1."""
    rng, pool = np.random.default_rng(seed), _pool()
    pool = pool.with_scores(rescored(pool.score))
    drawn, truth = [], []
    for first, share in zip((0, 0 if same else 8000), hang_ups, strict=True):
        leaves = rng.random(n) < share
        drawn.append(np.where(leaves, rng.integers(16_000, 16_010, n), first + rng.integers(8000, size=n)))
        truth.append((1 - share) * pool.score[first : first + 8000].mean() + share)
    corpus = _labelled(pool.take(np.concatenate(drawn)), n)
    return Trial(_surveyed(corpus, chance(corpus, np.arange(2 * n) >= n), rng), tuple(truth))


def calls(seed, n=1000):
    """A discrete log, in which nothing changed."""
    corpus = _labelled(tctl.simulate.restaurant(2 * n, seed=seed), n)
    return Trial(_surveyed(corpus, 0.1, np.random.default_rng(seed)), (tctl.simulate.true_score(None),) * 2)


def noise(seed):
    """Nothing in a dialogue predicts its score."""
    corpus, rng = chats(seed).corpus, np.random.default_rng([seed, 1])
    return Trial(corpus.with_scores(0 * corpus.score + rng.normal(size=len(corpus))), (0, 0))


def callers(seed, shared=False):
    """Each release has 40 callers, who differ as much as their chats do."""
    (corpus, truth), rng = chats(seed), np.random.default_rng([seed, 1])
    group = rng.integers(40, size=len(corpus)) + (0 if shared else 40) * (np.arange(len(corpus)) >= 1000)
    corpus = corpus.with_scores(corpus.score + rng.normal(size=80)[group])
    return Trial(replace(corpus, group=group.astype(np.int32)), truth)


def cut_off(seed):
    """v2's log stops after six decisions, which only the worst chats exceed."""
    corpus, truth = chats(seed, same=True)
    everyone = np.arange(len(corpus))
    lengths = np.where(everyone >= 1000, corpus.lengths.clip(max=6), corpus.lengths)
    return Trial(corpus._beginnings(everyone, lengths), truth)


def renamed(corpus, old, new):
    """The corpus in which v2 has another name for one action."""
    (labels,), moves = corpus.actions.columns, corpus.transitions
    names = np.array(labels.spellings, object)[corpus.actions.codes[moves.action, 0]][corpus.steps]
    is_new = np.repeat(np.array(corpus.content.keep["release"].to_pylist()) == "v2", corpus.lengths)
    labels, action = Labels.of("action", np.where(is_new & (names == old), new, names))
    ends = corpus.steps >= moves.n_inner
    transitions, steps = link(moves.state[corpus.steps], action, moves.next_state[corpus.steps], ends)
    actions = LabelRows((labels,), np.arange(len(labels))[:, None])
    return replace(corpus, actions=actions, transitions=transitions, steps=steps)


def _rare_failures(score):
    return np.where(np.arange(len(score)) % 33 == 0, 0.0, 1.0)


WORLDS: dict[str, Callable[[int], Trial]] = {
    "Chats": chats,
    "Chats, with no change": lambda seed: chats(seed, same=True),
    "A discrete log": calls,
    "Scores that nothing predicts": noise,
    "About 15 ratings in v2": lambda seed: chats(seed, chance=lambda _, new: np.where(new, 0.015, 0.1)),
    "Yes or no, 97% yes": lambda seed: chats(seed, rescored=_rare_failures),
    "40 callers in each release": callers,
    "The same 40 callers in both": lambda seed: callers(seed, shared=True),
    "Long chats rated a quarter as often": lambda seed: chats(
        seed, chance=lambda corpus, _: np.where(corpus.lengths > 5, 0.035, 0.14)
    ),
    "The longest chats of v2 cut off, with no change": cut_off,
    "10% hang up in both": lambda seed: chats(seed, hang_ups=(0.1, 0.1)),
    "30% hang up in v2": lambda seed: chats(seed, hang_ups=(0, 0.3)),
    "30% hang up in v2, of 300 chats": lambda seed: chats(seed, n=300, hang_ups=(0, 0.3)),
    "The unhappy rate a third as often": lambda seed: chats(
        seed, chance=lambda corpus, _: np.where(corpus.score < 4, 0.04, 0.12)
    ),
    "The same in v2 only, with no change": lambda seed: chats(
        seed, same=True, chance=lambda corpus, new: np.where(new & (corpus.score < 4), 0.04, 0.12)
    ),
    "The same, with as many ratings as in v1": lambda seed: chats(
        seed, same=True, chance=lambda c, new: np.where(new, np.where(c.score < 4, 0.05, 0.15), 0.105)
    ),
}
