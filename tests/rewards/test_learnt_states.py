"""`States(learn=True)`: what it finds, that no score leaks, and that live and saved models agree."""

import json
import pickle
import zipfile
from functools import cache

import numpy as np
import pytest
from scipy.stats import spearmanr

import tctl
from tctl.cli import main
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.recoding.outlook import Bins, held_out_values
from tests.worlds.wordings import better_wording, easier_topic, many_topics

LEARNT = tctl.States(learn=True)
METHODS = [tctl.RewardShaping, tctl.TCTL, tctl.AdditiveReward, tctl.Paradise]
CHATS, LATER = better_wording(500, 0), better_wording(400, 1)


@cache
def logs():
    return tctl.read_transcripts(CHATS), tctl.read_transcripts(LATER)


@cache
def fitted(method=tctl.TCTL):
    return method(states=LEARNT).fit(logs()[0], warn=False)


def states_of(corpus):
    """Of a corpus of one dialogue: the state before each decision."""
    columns = corpus.states.decode(corpus.transitions.state[corpus.steps])
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def shuffled(corpus, seed):
    return corpus.with_scores(np.random.default_rng(seed).permutation(corpus.score))


def rambling(n, seed, per_group=1):
    """Words at random, which a content model can learn by heart. A group shares its words and its score."""
    rng = np.random.default_rng(seed)

    def said(role, words):
        return {"role": role, "content": " ".join(f"w{word}" for word in words)}

    chats = []
    for group in range(n // per_group):
        words, score = rng.integers(300, size=(3, 12)), rng.normal()
        turns = [[said("assistant", rng.integers(30, size=4)), said("user", own)] for own in words]
        chats += [
            {"messages": [m for turn in turns for m in turn], "score": score, "group": group}
        ] * per_group
    return tctl.read_transcripts(chats, group="group")


# What it finds


@pytest.mark.parametrize("method", METHODS[:3])
def test_rewards_rank_what_the_default_features_cannot(method):
    train, test = logs()
    assert np.ptp(method().fit(train, warn=False).predict(test)) == 0
    assert np.corrcoef(fitted(method).predict(test), test.score)[0, 1] > 0.65


def test_advice_names_the_better_wording():
    (change,) = tctl.advise(logs()[0], states=LEARNT)
    assert change.state["outlook"] == "start"
    assert "where is my parcel" in change.state["heard"]
    assert "sorry about that" in change.proposed
    assert "read our help pages" in change.current
    # An apology pleases 76% where the other pleases 24%, that is worth 1.6, and 65% would change.
    assert change.gain_interval[0] < 0.52 * 1.6 * 0.65 < change.gain_interval[1]


def test_the_answer_to_an_easier_question_is_not_advised():
    corpus = tctl.read_transcripts(easier_topic(500, 0))
    assert len(tctl.advise(corpus, states=LEARNT)) == 0
    deaf = tctl.States(learn=True, features=["outlook"])
    assert len(tctl.advise(corpus, states=deaf)) == 0
    assert len(tctl.advise(corpus, states=deaf, randomised=True)) == 1


def test_nor_is_it_where_there_are_more_topics_than_clusters():
    chats = many_topics(1500, 0)
    corpus = tctl.read_transcripts(chats)
    assert len(tctl.advise(corpus, states=LEARNT)) == 0
    model = tctl.RewardShaping(states=LEARNT).fit(corpus, warn=False)
    live = [tctl.LiveRewards(model).state(chat["messages"][:1]) for chat in chats[:20]]
    assert live == [states_of(model.recode(corpus.take([i])))[0] for i in range(20)]
    assert any(state["heard"].startswith("calls for") for state in live)


def test_the_policy_acts_live_and_is_evaluated_on_a_later_log():
    model = fitted()
    start = tctl.LiveRewards(model).state(LATER[0]["messages"][:1])
    for policy in (model.safe_policy(randomised=True), model.greedy_policy):
        assert "sorry about that" in policy.act(start)
        result = tctl.evaluate(policy, logs()[1])
        assert result.overlap == 0
        assert result.gain_interval[0] < 0.54 < result.gain_interval[1]


def test_advice_can_be_evaluated_as_a_dict():
    (change,) = tctl.advise(logs()[0], states=LEARNT)
    result = tctl.evaluate({tuple(change.state.values()): change.proposed}, logs()[0], states=LEARNT)
    assert result.gain == pytest.approx(change.gain, abs=0.1)


def test_wordings_are_found_in_chinese():
    def chat(i):
        answer, reaction = [("非常抱歉我马上处理", "太好了谢谢"), ("请先阅读帮助页面", "完全没用")][i % 2]
        return [{"role": "assistant", "content": answer}, {"role": "user", "content": reaction}]

    corpus = tctl.read_transcripts([{"messages": chat(i), "score": 1 - i % 2} for i in range(100)])
    assert "抱歉" in tctl.advise(corpus, states=LEARNT)[0].proposed


def test_bins_never_straddle_a_gap():
    values = np.append(np.linspace(-1.01, -0.99, 50), np.linspace(0.99, 1.01, 50))
    assert Bins.learn(values, np.ones(100, bool), values, 1.0).ended == pytest.approx([0], abs=0.02)


def test_a_lower_ending_is_never_worth_more():
    values, scores = np.repeat([-2.0, 0, 2], [3, 50, 50]), np.repeat([5.0, 2, 4], [3, 50, 50])
    assert Bins.learn(values, np.ones(103, bool), scores, 1.0).ended == pytest.approx([1])


# Leaks


@pytest.mark.parametrize("per_group", [1, 4])
def test_a_groups_values_do_not_depend_on_its_scores(per_group):
    corpus = rambling(120, 0, per_group)
    own = np.arange(len(corpus)) < per_group
    inputs, turns = Inputs.learn(corpus, None, False, []), own.repeat(corpus.lengths)
    low, high = (
        held_out_values(corpus.with_scores(np.where(own, score, corpus.score)), inputs, False, 1)
        for score in (-2, 2)
    )
    assert np.array_equal(low[turns], high[turns])
    assert not np.array_equal(low, high)


def test_training_does_not_believe_scores_that_were_learnt_by_heart():
    corpus = rambling(300, 0, per_group=2)
    model = tctl.RewardShaping(states=LEARNT).fit(corpus, warn=False)
    by_heart = tctl.ContentReward().fit(corpus, warn=False)
    assert spearmanr(by_heart.predict(corpus), corpus.score)[0] > 0.6
    assert model.predict(corpus).std() < 0.3


@pytest.mark.parametrize("seed", range(2))
def test_shuffled_scores_show_nothing(seed):
    for corpus in (shuffled(logs()[0], seed), rambling(300, seed)):
        assert len(tctl.advise(corpus, states=LEARNT, warn=False)) == 0
        assert not tctl.compare(corpus, models=tctl.TCTL(states=LEARNT)).best.overall.beats_chance


def test_evaluate_knows_the_training_log():
    model, (train, _) = fitted(), logs()
    assert tctl.evaluate(model, train).overlap == 1
    partly = tctl.evaluate(model, tctl.read_transcripts(LATER + CHATS[:400]))
    assert partly.overlap == pytest.approx(0.8, abs=0.2)
    assert not partly.reliable


def test_predictions_read_no_score():
    model, (_, test) = fitted(), logs()
    assert np.array_equal(model.predict(test), model.predict(shuffled(test, 0)))


# Live


@pytest.mark.parametrize("states", [LEARNT, tctl.States(learn=True, features=["outlook", "last_tool"])])
@pytest.mark.parametrize("method", [tctl.TCTL, tctl.AdditiveReward])
def test_live_states_and_rewards_are_the_offline_ones(method, states):
    model = method(states=states).fit(logs()[0].take(slice(150)), warn=False)
    odd = [{"role": "assistant", "content": "zzz"}, {"role": "assistant", "content": ""}]
    for messages in [*(chat["messages"] for chat in LATER[:8]), odd + LATER[0]["messages"]]:
        corpus, live = tctl.read_transcripts([{"messages": messages}]), tctl.LiveRewards(model)
        turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        seen, paid = [], []
        for turn, following in zip(turns, [*turns[1:], None], strict=True):
            seen.append(live.state(messages[:turn]))
            paid.append(live.reward(messages[:following], done=following is None))
        assert seen == states_of(model.recode(corpus))
        assert paid == pytest.approx(model.rewards(corpus))
        assert live.rewards(messages, done=True) == pytest.approx(paid)


def test_a_cut_off_dialogue_earns_what_a_running_one_does():
    chats = [
        chat | {"messages": chat["messages"][:3], "truncated": True, "score": None} for chat in LATER[:50]
    ]
    model = tctl.TCTL(states=LEARNT).fit(tctl.read_transcripts(CHATS[:150] + chats), warn=False)
    cut_off = tctl.read_transcripts(chats)
    assert model.recode(cut_off).n_truncated == 50
    live = [tctl.LiveRewards(model).reward(chat["messages"]) for chat in chats]
    assert model.rewards(cut_off) == pytest.approx(live)


# The model file


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_is_the_same(method, tmp_path):
    model, (train, test) = fitted(method), logs()
    model.save(tmp_path / "model.tctl")
    for again in (tctl.load(tmp_path / "model.tctl"), pickle.loads(pickle.dumps(model))):
        assert repr(again) == f"{method.__name__}(states=States(learn=True))"
        assert np.array_equal(again.rewards(test), model.rewards(test))
        assert again.read_options == model.read_options
        assert tctl.evaluate(again.greedy_policy, train, warn=False).overlap == 1


def test_the_file_holds_only_what_many_said(tmp_path):
    secret = [
        {"role": "user", "content": "My password is hunter two"},
        {"role": "assistant", "content": "Noted xyzzy"},
    ]
    # One customer says it often, and in many chats.
    chats = [chat | {"group": i} for i, chat in enumerate(CHATS[:200])]
    chats += [{"messages": secret * 20, "score": 1, "group": -1}] * 30
    tctl.TCTL(states=LEARNT).fit(tctl.read_transcripts(chats, group="group"), warn=False).save(
        tmp_path / "model.tctl"
    )
    with zipfile.ZipFile(tmp_path / "model.tctl") as file:
        held = b"".join(map(file.read, file.namelist())).lower()
    assert b"sorry about that" in held
    private = [word for chat in CHATS[:200] for word in chat["private"]]
    assert [word for word in (*private, "hunter", "password", "xyzzy") if word.lower().encode() in held] == []


def test_other_models_files_do_not_mention_it(tmp_path):
    tctl.TCTL(states=tctl.States(final=[])).fit(tctl.simulate.restaurant(50), warn=False).save(tmp_path / "m")
    manifest = json.loads(zipfile.Path(tmp_path / "m", "model.json").read_text())
    assert manifest["version"] == 2
    assert "learn" not in manifest["model"]["params"]["states"]


# Studies, commands and odd logs


def test_the_studies_learn_the_states_in_each_split():
    corpus, models = logs()[0].take(slice(200)), tctl.paper_models(states=LEARNT)
    curve = tctl.learning_curve(corpus, models=models, sizes=[100], splits=[np.arange(100)])
    by_hand = models["tctl"].fit(corpus.take(slice(100)), warn=False).predict(corpus.take(slice(100, None)))
    assert curve.mean[0, 2] == pytest.approx(spearmanr(by_hand, corpus.score[100:])[0])
    assert tctl.compare(corpus, models=models).best.overall.beats_length


def test_no_bit_depends_on_the_threads():
    one = tctl.TCTL(states=LEARNT, n_threads=1).fit(logs()[0], warn=False)
    assert np.array_equal(one.rewards(logs()[1]), fitted().rewards(logs()[1]))


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, chats in (("a.jsonl", CHATS[:300]), ("b.jsonl", LATER)):
        (tmp_path / name).write_text("\n".join(map(json.dumps, chats)))
    for command, expected in (
        ("fit a.jsonl --learn-states --method tctl -o m.tctl", "Fitted the tctl method"),
        ("advise a.jsonl --learn-states", "sorry about that"),
        ("evaluate m.tctl b.jsonl --greedy", "sorry about that"),
        ("score m.tctl b.jsonl --turns", "reward"),
    ):
        assert not main(command.split())
        assert expected in capsys.readouterr().out


@pytest.mark.parametrize("n", [2, 3, 9])
def test_a_tiny_log_keeps_its_plain_replies(n):
    corpus = logs()[0].take(slice(n)).with_scores(np.arange(n))
    model = tctl.TCTL(states=LEARNT).fit(corpus, warn=False)
    assert np.isfinite(model.predict(logs()[1])).all()
    assert {*model.q_table()["action"]} == {"reply", "find_order"}


def test_logged_actions_stay_and_text_is_not_needed():
    calls = tctl.simulate.restaurant(300)
    recoded = tctl.TCTL(states=LEARNT).fit(calls, warn=False).recode(calls)
    assert (recoded.features, recoded.actions) == (("outlook",), calls.actions)


def test_mistakes_are_explained():
    train = logs()[0]
    with pytest.raises(tctl.InputError, match="'outlok', which is none of"):
        tctl.TCTL(states=tctl.States(learn=True, features=["outlok"])).fit(train)
    with pytest.raises(tctl.InputError, match=r"model\.recode"):
        tctl.estimate_mdp(train, states=LEARNT)
    with pytest.raises(tctl.InputError, match="read without 'user'"):
        fitted().predict(tctl.simulate.restaurant(5))
    with pytest.raises(tctl.InputError, match="learn"):
        tctl.States(learn="please")


@pytest.mark.parametrize("method", METHODS)
def test_the_fit_report_is_in_the_learnt_states(method):
    pytest.importorskip("matplotlib")
    corpus = tctl.read_transcripts(CHATS[:120])
    comparison = tctl.compare(corpus, models=[method(states=LEARNT)], n_folds=2, audit=False)
    assert "outlook" in tctl.fit_report(corpus, comparison=comparison).html().split("</style>")[-1]
