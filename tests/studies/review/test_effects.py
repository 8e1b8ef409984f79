"""Effects and their intervals, the sentences that phrases come from, and the review of real chats."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tctl
from tctl.data.sentences import Sentences
from tctl.studies.review.events import Timeline
from tctl.studies.review.onsets import Judged, Onsets
from tests.oracles import naive_review
from tests.studies.review.test_problems import CHATS, descriptions
from tests.worlds.complaints import is_about, planted, shuffled, with_few_ratings

pytestmark = pytest.mark.filterwarnings("ignore::tctl.TctlWarning")
LOG = Timeline(CHATS)


@given(st.lists(st.none() | st.text("abéB1 ,'.!\n", max_size=30), min_size=1, max_size=5))
def test_sentences_are_those_of_the_naive_twin(messages):
    said = Sentences(pa.array(messages, pa.large_string()), np.arange(len(messages)), 1)
    expected = [(row, words) for row, text in enumerate(messages) for words in naive_review.sentences(text)]
    found = [
        (row, [said.text(start + i, 1).lower() for i in range(size - 1)])
        for row, start, size in zip(said.message, said.starts, said.sizes, strict=True)
    ]
    assert found == expected
    assert len(set(said.hashes)) == len({tuple(words) for _, words in expected})


def estimate(decisions, score, group):
    judged = Judged(LOG, group, score)
    found = Onsets.of_one(judged, decisions).estimate()
    return found.value * judged.unit, np.multiply(found.ends, judged.unit)


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.9])
def test_an_effect_is_that_of_the_naive_twin(rate):
    random = np.random.default_rng(0)
    decisions = np.flatnonzero(random.random(CHATS.n_decisions) < rate)
    score = np.where(random.random(len(CHATS)) < 0.7, CHATS.score - CHATS.lengths, np.nan)
    onsets, rated = np.full(len(CHATS), np.inf), ~np.isnan(score)
    np.minimum.at(onsets, LOG.dialogue[decisions], CHATS.positions[decisions])
    expected = naive_review.effect(CHATS.lengths[rated], onsets[rated], score[rated])
    assert estimate(decisions, score, np.arange(len(CHATS)))[0] == pytest.approx(expected)


def test_intervals_cover_when_callers_differ_in_mood_and_in_what_they_meet():
    random, caller, covered, widths = np.random.default_rng(0), np.arange(len(CHATS)) // 20, [], []
    for _ in range(200):
        has = random.random(len(CHATS)) < random.beta(0.5, 2, 40)[caller]
        score = random.normal(size=40)[caller] + random.normal(size=len(CHATS)) - has
        _, (low, high) = estimate(CHATS.offsets[:-1][has], score, caller)
        covered.append(low < -1 < high)
        widths.append(high - low)
    assert 0.93 <= np.mean(covered) < 1
    assert np.mean(widths) < 1.2


@pytest.fixture(scope="module")
def dstc2(real_logs):
    return tctl.read_transcripts(
        real_logs / "chats" / "dstc2-train.jsonl.gz", group="group", hidden="asr_errors"
    )


def test_dstc2_repeats_itself_and_finds_no_restaurant(dstc2):
    first, *others = descriptions(tctl.review(dstc2))[:5]
    assert first == "The bot repeats itself"
    assert any("no restaurant" in description for description in others)


def test_a_fifth_of_dstc2s_ratings_show_the_repeats(dstc2):
    review = tctl.review(with_few_ratings(dstc2, np.random.default_rng(0), 0.2))
    assert "The bot repeats itself" in descriptions(review)[:5]


def test_a_complaint_planted_in_dstc2_comes_first(dstc2):
    random = np.random.default_rng(0)
    corpus = shuffled(dstc2, random)
    assert tctl.review(corpus).problems == ()
    corpus, chosen = planted(corpus, random)
    assert is_about(tctl.review(corpus).problems[0], chosen)


@given(
    st.lists(st.text("ab好 .", max_size=20), min_size=1, max_size=12), st.integers(1, 3), st.integers(1, 3)
)
def test_each_first_use_of_a_recurring_phrase_is_listed(messages, n_words, fewest):
    said = Sentences(pa.array(messages, pa.large_string()), np.arange(len(messages)), 1)
    owners, firsts = said.message // 2, {}
    for owner, start, size in zip(owners, said.starts, said.sizes, strict=True):
        for place in range(start, start + size - n_words):
            firsts.setdefault(tuple(said.words[place : place + n_words]), {}).setdefault(owner, place)
    firsts.pop((ord("好"),), None)
    keys, places, sentences = said.recurring(np.arange(len(owners)), owners, n_words, fewest)
    assert {place for uses in firsts.values() if len(uses) >= fewest for place in uses.values()} <= {*places}
    phrases = [tuple(said.words[place : place + n_words]) for place in places]
    assert set(phrases) <= set(firsts)
    assert len(set(keys)) == len(set(phrases)) == len(set(zip(keys, phrases, strict=True)))
    assert np.array_equal(sentences, said.sentence_at(places))
