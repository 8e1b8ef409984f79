"""Both forms of a feature function, offline and live."""

import random

import pytest

import tctl
from tctl import InputError, LiveRewards, read_transcripts, transcript_features
from tctl.transcripts import features
from tests.inputs import dialects
from tests.inputs.chats import call, conversations, reply, result, user

RUNS = conversations(60)


def carried(new_messages, before):
    size = before.get("_size", 0) + sum(len(str(message)) for message in new_messages)
    return {"size": size % 3, "_size": size}


def whole(messages):
    return transcript_features(messages) | {"size": sum(len(str(message)) for message in messages) % 3}


def table(source, function):
    return str(tctl.log_table(read_transcripts(source, features=function)).to_dict())


def test_the_two_forms_agree():
    assert table(RUNS, carried) == table(RUNS, whole)


def test_each_message_is_shown_once():
    shown = []
    read_transcripts(RUNS, features=lambda new_messages, before: shown.extend(new_messages) or {})
    assert shown == [message for run in RUNS for message in run["messages"]]


def test_the_default_features_of_a_history_are_not_read_again(monkeypatch):
    monkeypatch.setattr(features, "neutral", None)
    assert table(RUNS, transcript_features) == table(RUNS, None)


@pytest.mark.parametrize("write", [dialects.responses, dialects.vercel_ui, dialects.atif, dialects.rasa])
def test_a_lent_history_gives_what_a_copy_gives(write):
    answer_first = reply([{"type": "web_search_tool_result", "content": "3"}, {"type": "text", "text": "a"}])
    chats = [*(write(run["messages"]) for run in RUNS), [user(), call("f"), answer_first]]
    assert table(chats, whole) == table(chats, lambda messages: whole(list(messages)))


def test_a_function_may_change_or_keep_its_list():
    def popping(messages):
        messages.pop()
        return whole(messages)

    kept = []
    assert table(RUNS, popping) == table(RUNS, lambda messages: whole(messages[:-1]))
    read_transcripts([[user(), reply(), user(), reply()]], features=lambda one: kept.append(one) or {"a": 1})
    assert list(map(len, kept)) == [1, 3, 4]


def test_a_second_argument_with_a_default_is_the_functions_own():
    assert table(RUNS, lambda messages, option=None: whole(messages)) == table(RUNS, whole)


def test_memory_that_can_change_is_refused():
    with pytest.raises(InputError, match=r"message 2: .* carries a set in '_seen'.* frozenset"):
        read_transcripts(RUNS, features=lambda new_messages, before: {"_seen": set()})


@pytest.mark.parametrize("function", [carried, whole])
@pytest.mark.parametrize("method", [tctl.AdditiveReward, tctl.ContentReward])
def test_live_rewards_follow_a_changing_history(function, method):
    model = method().fit(read_transcripts(RUNS, features=function), warn=False)
    live, rng, messages = LiveRewards(model, features=function), random.Random(0), [reply()]
    for step in range(300):
        if (draw := rng.random()) < 0.1:
            del messages[rng.randint(1, len(messages)) :]
        elif draw < 0.3 and messages[at := rng.randrange(len(messages))]["role"] == "user":
            messages[at] = user("no " * rng.randrange(5))
        else:
            messages += rng.choice([[user()], [reply()], [call("tool_0"), result()]])
        latest = live.reward(messages)
        if step % 10 == 0:
            offline = model.rewards(read_transcripts([messages], features=function)).tolist()
            assert live.rewards(messages, done=True).tolist() == offline
        assert latest == LiveRewards(model, features=function).reward(messages)


def test_a_feature_that_never_varies_is_pointed_out(recwarn):
    def features(new_messages, before):
        return {"never": False, "started": bool(before)}

    chats = tctl.simulate.shop_chats(40)
    tctl.read_transcripts(chats[:5], features=features)
    tctl.read_transcripts(chats, features=features, score=None)
    assert not recwarn
    tctl.read_transcripts(chats, features=features)
    (warning,) = recwarn
    assert "'never' is" in str(warning.message)
