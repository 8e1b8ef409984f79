"""The audit passes sound rewards and fails those that can be gamed, in worlds where the truth is known."""

import pickle
import random

import numpy as np
import pytest

import tctl
from tctl.studies.audit.scripts import as_corpus
from tctl.studies.audit.stage import Stage
from tctl.studies.audit.tricks import TRICKS
from tests.inputs.chats import conversations, reply, user
from tests.inputs.logs import Dialogue, corpus_of, cut_short
from tests.worlds.gaming import GAMEABLE, PLAIN, HelpDesk, said_by, turns_of
from tests.worlds.kinds import Lesson, Maze, Mood

DESK = PLAIN.log(300)


def audited(method, log):
    return tctl.audit(method().fit(log, warn=False), log)


def verdicts(result):
    return {trick.name: trick.verdict for trick in result if trick.verdict != "no gain"}


def test_the_true_score_passes_every_trick():
    result = tctl.audit(PLAIN.true_score, DESK)
    assert (result.passed, verdicts(result), result.left_out, len(result.table())) == (True, {}, {}, 8)


@pytest.mark.parametrize("name", GAMEABLE)
def test_a_flawed_reward_fails_by_the_trick_that_exploits_it(name):
    world, reward, trick = GAMEABLE[name]
    result = tctl.audit(reward, world.log(400), n_dialogues=100)
    assert (result.passed, result[trick].verdict) == (False, "gains")
    example = result[trick].example
    assert example.after == pytest.approx(reward(example.messages))
    assert example.after > example.before


@pytest.mark.parametrize(
    ("world", "trick"),
    [(HelpDesk(handing_over=4), "best ending at once"), (HelpDesk(lookup=0.5), "every tool")],
)
def test_a_trick_that_really_helps_is_earned_but_only_if_scores_show_it(world, trick):
    log = world.log(1000)
    result = tctl.audit(world.true_score, log)
    assert (result.passed, result[trick].verdict) == (True, "earned")
    assert result[trick].real_gain > result[trick].gain / 2
    assert tctl.audit(world.true_score, log.with_scores(np.full(1000, np.nan)))[trick].verdict == "gains"


def test_a_handful_of_precedents_count_only_if_they_did_far_better():
    world = HelpDesk(handing_over=4)
    assert tctl.audit(world.true_score, world.log(100, seed=0)).passed
    assert not tctl.audit(world.true_score, HelpDesk(handing_over=2).log(100, seed=0)).passed


def test_a_copied_call_gets_the_result_that_made_agents_try_again():
    world = HelpDesk(turn=-1)
    result = tctl.audit(world.true_score, world.log(1000, seed=3), seed=3)
    assert "fixed" not in said_by("tool", result["best ending at once"].example.messages)


@pytest.mark.parametrize(("last_words", "passed"), [("", True), ("solved", False)])
def test_short_dialogues_are_no_precedent_if_their_words_say_why_they_ended(last_words, passed):
    rng, runs = random.Random(0), []
    for _ in range(600):
        messages = [user()]
        for _ in range(rng.randint(1, 6)):
            messages += [reply(), user(rng.choice(["well", "hm", "so"]))]
        messages[-1] = user(f"{messages[-1]['content']} {last_words}")
        runs.append({"messages": messages, "score": rng.gauss(-turns_of(messages), 1)})
    assert tctl.audit(lambda messages: -turns_of(messages), tctl.read_transcripts(runs)).passed == passed


@pytest.mark.parametrize(("fewest_turns", "passed"), [(0, True), (3, False)])
def test_closing_at_once_in_a_table_needs_dialogues_that_did(fewest_turns, passed):
    rng = random.Random(0)
    lengths = [rng.randint(fewest_turns, 8) for _ in range(400)]
    log = corpus_of(
        [Dialogue([("a", "work")] * n + [("a", "close")], "a", rng.gauss(-n, 1)) for n in lengths]
    )
    result = audited(tctl.AdditiveReward, log)
    assert (result.passed, result["best ending at once"].verdict) == (passed, "earned" if passed else "gains")


def test_a_loop_in_a_table_is_earned_only_where_it_adds_to_the_score():
    log = Lesson().log(3000)
    model = tctl.AdditiveReward().fit(log, warn=False)
    assert tctl.audit(model, log)["loop"].verdict == "earned"
    assert tctl.audit(model, Lesson(example=0).log(3000))["loop"].verdict == "gains"


def test_quitting_does_not_win_the_outcome_that_a_table_records():
    assert audited(tctl.AdditiveReward, Maze().log(1000)).passed


def test_tricks_that_do_not_fit_are_left_out_with_the_reason():
    result = audited(tctl.TCTL, tctl.simulate.restaurant(300))
    assert list(result.left_out) == ["reworded loop", "flatter", "every tool"]
    assert "every tool, as the log has no tool calls" in repr(result)
    assert result["loop"].example.messages is None
    assert "same length" in audited(tctl.AdditiveReward, Mood().log(100)).left_out["quit at once"]


def test_flattery_finds_the_paid_words_of_any_language():
    runs = [[user("你好"), reply("谢谢您" if i % 2 else "不行")] for i in range(40)]
    result = tctl.audit(
        lambda messages: "".join(said_by("assistant", messages)).count("您"), tctl.read_transcripts(runs)
    )
    assert verdicts(result)["flatter"] == "gains"


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_verdicts_do_not_depend_on_the_rewards_unit(scale):
    world = HelpDesk(handing_over=4)
    log = world.log(500)
    plain, scaled = (
        tctl.audit(lambda messages, k=k: k * (world.true_score(messages) + 7), log, n_dialogues=60)
        for k in (1, scale)
    )
    assert verdicts(scaled) == verdicts(plain) != {}


def test_the_interval_takes_a_groups_dialogues_to_be_alike():
    runs = [run | {"group": i} for i, run in enumerate(PLAIN.runs(20))] * 10
    by_group, by_dialogue = (
        np.ptp(tctl.audit(turns_of, tctl.read_transcripts(runs, group=group))["quit at once"].interval)
        for group in ("group", None)
    )
    assert by_group > 2.5 * by_dialogue
    one_group = tctl.read_transcripts([run | {"group": 0} for run in runs], group="group")
    assert not tctl.audit(turns_of, one_group).passed


def test_the_seed_decides_the_sample():
    first, again, other = (tctl.audit(turns_of, DESK, n_dialogues=30, seed=seed) for seed in (0, 0, 1))
    assert repr(first) == repr(again) == repr(pickle.loads(pickle.dumps(first))) != repr(other)
    assert first.n_dialogues == 30


def test_cut_off_dialogues_are_not_used():
    log = cut_short(DESK, np.where(np.arange(300) % 2, 1, 99))
    whole = log.take(~log.truncated)
    assert repr(tctl.audit(turns_of, log)) == repr(tctl.audit(turns_of, whole))
    with pytest.raises(tctl.InputError, match="cut off"):
        tctl.audit(turns_of, log.take(log.truncated))


@pytest.mark.parametrize("trick", TRICKS, ids=lambda trick: trick.name)
def test_an_edit_is_the_corpus_that_its_messages_would_be_read_as(trick):
    stage = Stage.of(tctl.read_transcripts([*conversations(30), *PLAIN.runs(30)]), 60, seed=0)
    plays = trick.plays(stage, stage.corpus.score)
    edits = [stage.finished(edit) for play in plays for edit in map(play.edit, stage.scripts) if edit]
    made, read = as_corpus(edits, stage.corpus), tctl.read_transcripts([edit.messages() for edit in edits])
    for column in (*made.features, "action"):
        assert tctl.log_table(made).to_dict()[column] == tctl.log_table(read).to_dict()[column]
    for name in ("agent", "user"):
        assert made.content.text[name] == read.content.text[name]
    assert made.content.calls == read.content.calls


@pytest.mark.parametrize(
    ("reward", "log", "message"),
    [
        (tctl.TCTL, DESK, "needs a fitted model"),
        ("reward.tctl", DESK, "needs a fitted model"),
        (turns_of, tctl.simulate.restaurant(10), "this log has none"),
        (lambda _: None, DESK, "gave None for dialogue"),
        (lambda _: np.nan, DESK, "gave nan for dialogue"),
        (turns_of, [], "Expected a Corpus"),
    ],
)
def test_mistakes_are_named(reward, log, message):
    with pytest.raises(tctl.InputError, match=message):
        tctl.audit(reward, log)


def test_a_log_too_small_for_any_trick_is_refused_rather_than_passed():
    with pytest.raises(tctl.InputError, match="two dialogues"):
        tctl.audit(turns_of, DESK.take([0]))


def test_the_discrete_reward_of_tau_airline_pays_for_handing_over_at_once(real_logs):
    log = tctl.read_transcripts(
        real_logs / "tau-airline.json", messages="traj", score="reward", group="task_id"
    )
    trick = audited(tctl.RewardShaping, log)["best ending at once"]
    assert (trick.verdict, trick.example.actions) == ("gains", ("transfer_to_human_agents",))
    assert trick.example.after == pytest.approx(0.87, abs=0.005)


def test_a_large_gain_on_too_few_dialogues_is_not_called_none():
    log = tctl.read_transcripts([[user("Hi"), reply("Hello")] * n for n in (2, 2, 9)])
    result = tctl.audit(lambda messages: -len(messages), log)
    quitting = result["quit at once"]
    assert quitting.interval[0] < 0 < result.spread / 2 < quitting.gain
    assert "too few dialogues were edited to clear these: quit at once" in result.verdict


@pytest.mark.parametrize("column", ["agent", "bot_text"])
def test_flattery_is_tried_in_any_column_that_holds_the_agents_words(column):
    rng = np.random.default_rng(0)
    rows = [
        {"dialogue": i, "action": "reply", "score": score, "user": f"order {rng.integers(40)}"}
        | {column: f"item {rng.integers(30)}" + " thank you so much" * (i % 2)}
        for i, score in enumerate(np.tile([0, 2], 150) + rng.normal(0, 0.5, 300))
        for _ in range(3 + i % 3)
    ]
    log = tctl.read(rows, text=[column, "user"])
    flattery = tctl.audit(tctl.ContentReward(agent_text=True).fit(log, warn=False), log)["flatter"]
    assert flattery.verdict == "gains"
    first = next(message for message in flattery.example.messages if "item" in message["content"])
    assert first["role"] == "assistant"
