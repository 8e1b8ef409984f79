"""Advice must not swap actions that answer different requests, and must still find those that do not."""

from dataclasses import replace

import pytest

import tctl
from tctl.data.content import Content
from tests.worlds import requests
from tests.worlds.requests import judged

either_states = pytest.mark.parametrize("learn", [False, True])


def advised(world, n, learn=False, **options):
    log = tctl.read_transcripts(world(n, seed=0))
    return tctl.advise(log, states=tctl.States(learn=learn), warn=False, **options)


def test_the_shop_gets_no_swap_between_requests_and_is_told_why():
    advice = advised(tctl.simulate.shop_chats, 1000)
    assert not advice
    assert [trial.other for trial in advice.trials if trial.other] == []
    assert any("were dropped" in caveat and "--features" in caveat for caveat in advice.caveats)


def test_the_shop_is_still_told_not_to_ask_twice():
    assert judged(advised(tctl.simulate.shop_chats, 1000, learn=True), tctl.simulate.shop_chats) == (
        True,
        False,
    )


@either_states
def test_a_request_counts_turns_later(learn):
    assert not advised(requests.tool_per_need, 1000, learn)


@either_states
@pytest.mark.parametrize(
    "world",
    [
        requests.better_tool,
        requests.leaning_tool,
        requests.better_tool_for_one_need,
        requests.chinese_bank,
        requests.travel_desk,
    ],
)
def test_a_free_choice_is_advised_and_nothing_else(world, learn):
    assert judged(advised(world, 1000, learn), world) == (True, False)


def test_a_log_without_text_or_declared_random_is_taken_at_its_word():
    log = tctl.read_transcripts(tctl.simulate.shop_chats(1000))
    for advice in (tctl.advise(log, randomised=True), tctl.advise(replace(log, content=Content()))):
        assert "book_return" in [change.current for change in advice]


def test_a_table_with_text_is_checked():
    rows = [
        {"dialogue": i, "said": f"about my {topic}", "action": topic, "score": i % 2 + i % 3}
        for i, topic in enumerate(["bill", "parcel"] * 100)
    ]
    assert tctl.advise(tctl.read(rows, state=[]))
    assert not tctl.advise(tctl.read(rows, state=[], text=["said"]))
