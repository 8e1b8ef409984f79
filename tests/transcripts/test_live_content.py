"""A running conversation gets the same values from a content model as a logged one."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tctl
from tctl.transcripts import bookmark
from tests.inputs.chats import conversations, reply, user
from tests.inputs.support_chats import booking, support_chats, tool_call, tool_result


def with_confidence(runs):
    rng = random.Random(0)
    for run in runs:
        for message in run["messages"]:
            if message["role"] != "tool" and rng.random() < 0.7:
                message["confidence"] = rng.choice([rng.random(), "0.5", None, True, -99])
    return runs


def n_messages(messages):
    return {"many": len(messages) > 5}


def live_rewards(live, messages):
    """Asked for as an agent would, and also while each turn is still arriving."""
    rewards, has_acted = [], False
    for stop, message in enumerate(messages):
        if has_acted and message["role"] == "assistant":
            rewards.append(live.reward(messages[:stop]))
        has_acted |= message["role"] == "assistant"
        live.expected_score(messages[: stop + 1])
    return [*rewards, live.reward(messages, done=True)]


@pytest.mark.parametrize("options", [{}, {"missing": [-99]}, {"features": n_messages}])
@pytest.mark.parametrize("agent_text", [False, True])
def test_live_values_equal_those_of_the_log(agent_text, options):
    runs = with_confidence(conversations(60))
    corpus = tctl.read_transcripts(runs, group="task", numbers="confidence", **options)
    model = tctl.ContentReward(agent_text=agent_text).fit(corpus, warn=False)
    logged = np.split(model.rewards(corpus), corpus.offsets[1:-1])
    for run, rewards, predicted in zip(runs, logged, model.predict(corpus), strict=True):
        live = tctl.LiveRewards(model, group=run["task"], features=options.get("features"))
        assert_array_equal(live_rewards(live, run["messages"]), rewards)
        assert_array_equal(live.rewards(run["messages"], done=True), rewards)
        assert live.expected_score(run["messages"], done=True) == predicted


@pytest.fixture(scope="module")
def model():
    runs = [{"messages": booking(i % 3), "score": i % 3} for i in range(30)]
    return tctl.ContentReward().fit(tctl.read_transcripts(support_chats(100) + runs), warn=False)


def test_one_object_can_change_conversations_and_take_messages_back(model):
    live, rng = tctl.LiveRewards(model), random.Random(0)
    chats = [chat["messages"] for chat in support_chats(2, seed=5)]
    for _ in range(200):
        messages = rng.choice(chats[:1] * 5 + chats)[: rng.randrange(12)]
        assert_array_equal(live.rewards(messages), tctl.LiveRewards(model).rewards(messages))


def test_a_late_result_changes_no_earlier_reward(model):
    messages = [
        user(),
        tool_call("look", "x"),
        user("hurry"),
        reply(),
        user("now"),
        tool_call("book", "y", seat=2),
    ]
    messages += [tool_result("Error: too slow", "x"), tool_result("ok", "y"), reply(), user("fine")]
    logged = model.rewards(tctl.read_transcripts([messages]))
    assert_array_equal(live_rewards(tctl.LiveRewards(model), messages), logged)


def test_the_history_is_not_read_again(model, monkeypatch):
    read, real = [], bookmark.neutral
    monkeypatch.setattr(bookmark, "neutral", lambda *args: read.append(len(found := real(*args))) or found)
    live, messages = tctl.LiveRewards(model), [user()]
    for turn in range(50):
        messages += [reply(), user(f"number {turn}")]
        live.reward(messages)
    assert max(read) <= 5


def test_nothing_is_expected_of_a_message_until_it_is_answered(model):
    live, messages = tctl.LiveRewards(model), support_chats(1)[0]["messages"]
    assert live.expected_score([]) == live.expected_score(messages[:2]) == model.learnt.mean
    assert live.expected_score(messages[:4]) == live.expected_score(messages[:3]) != model.learnt.mean


def test_a_bad_number_is_named_and_spoils_nothing():
    runs = with_confidence(conversations(30))
    model = tctl.ContentReward().fit(tctl.read_transcripts(runs, numbers="confidence"), warn=False)
    live, messages = tctl.LiveRewards(model), [user(), reply(), user("a"), reply(), user("b")]
    rewards = live.rewards(messages)
    with pytest.raises(tctl.InputError, match="message 6, field 'confidence'"):
        live.reward([*messages, reply(), user() | {"confidence": "high"}])
    assert_array_equal(live.rewards(messages), rewards)


def test_a_model_of_an_event_log_runs_live():
    chats = support_chats(40)
    events = [
        {"dialogue": i, "speaker": message["role"], "text": message["content"], "score": chat["score"]}
        for i, chat in enumerate(chats)
        for message in chat["messages"]
    ]
    corpus = tctl.read_events(events)
    model = tctl.ContentReward().fit(corpus, warn=False)
    live = tctl.LiveRewards(model).rewards(chats[0]["messages"], done=True)
    assert_array_equal(live, model.rewards(corpus.take([0])))


ON_STATES = [
    tctl.AdditiveReward(),
    tctl.AdditiveReward(states=tctl.States(min_count=150)),
    tctl.AdditiveReward(states=tctl.States(learn=True)),
    tctl.Paradise(),
    tctl.RewardShaping(gamma=0.9),
    tctl.TCTL(gamma=0.95),
]


@pytest.mark.parametrize("start_bonus", [False, True])
@pytest.mark.parametrize("method", ON_STATES, ids=repr)
def test_a_model_on_states_expects_what_it_goes_on_to_predict(method, start_bonus):
    chats = tctl.simulate.shop_chats(200)
    corpus = tctl.read_transcripts(chats)
    model = method.clone().fit(corpus, warn=False)
    live, predicted = tctl.LiveRewards(model, start_bonus=start_bonus), model.predict(corpus)
    at_end = [live.expected_score(chat["messages"], done=True) for chat in chats]
    assert at_end == pytest.approx(predicted, abs=1e-9)
    for n_messages in (1, 3, 5):
        early = np.array([live.expected_score(chat["messages"][:n_messages]) for chat in chats])
        assert early.mean() == pytest.approx(corpus.score.mean(), abs=0.25 * corpus.score.std())
    messages = chats[0]["messages"]
    assert live.expected_score(messages[:2]) == live.expected_score(messages[:1])
    assert np.isfinite(live.expected_score([]))


def test_the_expected_score_is_that_of_the_logged_agent_and_not_the_best():
    def run(tool, score):
        messages = [user(), reply(), user(), tool_call(tool), tool_result("ok")]
        return {"messages": messages, "score": score}

    runs = [run("help", 5)] * 50 + [run("shrug", 1)] * 150
    model = tctl.AdditiveReward().fit(tctl.read_transcripts(runs), warn=False)
    live = tctl.LiveRewards(model)
    assert live.expected_score(runs[0]["messages"][:3]) == pytest.approx(2, abs=0.05)
    assert live.expected_score(runs[0]["messages"][:1]) == pytest.approx(2, abs=0.05)
    assert live.expected_score(runs[0]["messages"], done=True) == pytest.approx(5, abs=0.1)
    assert 1 <= live.expected_score([user(), tool_call("unheard_of"), tool_result("ok")]) <= 5
