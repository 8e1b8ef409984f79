"""`compare_releases` and `tctl releases`."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import tctl
from benchmarks.release_errors import compared, in_world
from tctl.simulate import shop_chats
from tctl.studies.releases.compare import _Judge
from tests.worlds.releases import WORLDS, calls, chats, renamed


def releases(n=600, **settings):
    return [
        chat | {"release": name}
        for seed, (name, setting) in enumerate(settings.items())
        for chat in shop_chats(n, seed=seed, **{"rated": 0.15} | setting)
    ]


def read(log, **options):
    return tctl.read_transcripts(log, keep="release", **options)


def labelled(labels, n=300):
    return tctl.simulate.restaurant(n).with_content(keep={"release": labels * (n // len(labels))})


def test_intervals_hold_and_are_narrower_than_the_ratings_own():
    found = in_world("A discrete log", 30)
    assert found["Mean held"] >= 0.93
    assert found["Width"] < 0.7


def test_useless_predictions_cost_nothing():
    assert in_world("Scores that nothing predicts", 3)["Width"] == pytest.approx(1, abs=0.03)


def test_a_fully_rated_log_gets_the_textbook_figures():
    corpus = labelled(["a", "b"], 2000)
    corpus = corpus.with_scores(np.random.default_rng(0).normal(size=2000))
    new, old = corpus.score[1::2], corpus.score[::2]
    found = compared(corpus)["b"]
    assert (found.mean, found.change) == pytest.approx((new.mean(), new.mean() - old.mean()))
    assert found.interval == pytest.approx(stats.ttest_1samp(new, 0).confidence_interval(), abs=2e-3)
    assert found.change_interval == pytest.approx(stats.ttest_ind(new, old).confidence_interval(), abs=2e-3)


def test_a_real_change_is_found_either_way():
    log = releases(v1={"mishearing": 0.6}, v2={"mishearing": 0.1}, v3={"mishearing": 0.6})
    result = compared(read(log))
    assert [release.verdict for release in result] == [None, "better", "worse"]
    changed = [[p for p in release.problems if p.direction != "unclear"] for release in result]
    assert [{p.direction for p in each} for each in changed] == [set(), {"less common"}, {"more common"}]
    assert (changed[1][0].baseline_share, changed[1][0].share) == pytest.approx((0.6, 0.1), abs=0.05)


def test_hang_ups_and_cut_offs_make_no_problem_rarer():
    cut = WORLDS["The longest chats of v2 cut off, with no change"](0)
    for corpus, _ in (chats(0, same=True, hang_ups=(0, 0.4)), cut):
        assert {problem.direction for problem in compared(corpus)["v2"].problems} == {"unclear"}


@pytest.mark.parametrize("n", [300, 1000])
def test_a_release_with_hang_ups_is_never_better(n):
    for seed in range(4):
        found = compared(chats(seed, n=n, hang_ups=(0, 0.3)).corpus)["v2"]
        assert (found.verdict, found.reliable) == ("unclear", False)
        assert found.never_rated == pytest.approx(0.3, abs=0.08)
        assert any("v2 has more dialogues of a kind that is almost never rated" in d for d in found.doubts)


def test_even_a_large_gain_does_not_excuse_hang_ups_and_losing_them_is_not_worse():
    log = releases(1500, v1={"mishearing": 1}, v2={"mishearing": 0, "hang_ups": 0.1}, v3={"mishearing": 1})
    _, second, third = compared(read(log))
    assert second.change_interval[0] > 0 > third.change_interval[1]
    assert second.verdict == third.verdict == "unclear"


def test_hang_ups_that_both_have_leave_a_verdict():
    log = releases(v1={"mishearing": 0.7, "hang_ups": 0.2}, v2={"mishearing": 0.1, "hang_ups": 0.2})
    assert compared(read(log))["v2"].verdict == "better"


def test_renaming_an_action_or_a_tool_changes_no_figure():
    log = releases(v1={}, v2={"mishearing": 0.1})
    other = [
        json.loads(json.dumps(c).replace("find_order", "look")) if c["release"] == "v2" else c for c in log
    ]
    discrete = calls(0).corpus
    for before, after in ((read(log), read(other)), (discrete, renamed(discrete, "close", "bye"))):
        assert str(compared(after).table().to_dict()) == str(compared(before).table().to_dict())


@pytest.mark.parametrize(
    "world", ["Long chats rated a quarter as often", "The longest chats of v2 cut off, with no change"]
)
def test_intervals_hold_where_the_ratings_own_do_not(world):
    found = in_world(world, 8)
    assert found["Mean held"] >= 0.85 > found["Ratings alone held"]


def test_raters_who_differ_between_releases_give_no_verdict():
    corpus, truth = chats(
        0, 3000, lambda corpus, new: np.where(new & (corpus.score < 4), 0.04, 0.12), same=True
    )
    found = compared(corpus)["v2"]
    assert "rated less readily in v2" in found.doubts[0]
    assert found.interval[0] < truth[1] < found.ratings_interval[0]


def test_a_change_allows_for_raters_who_only_seem_to_differ(monkeypatch):
    world = "The same, with as many ratings as in v1"
    found = in_world(world, 30)
    monkeypatch.setattr(_Judge, "_allowing_for", lambda self, flattery, change: change)
    assert found["Change held"] > in_world(world, 30)["Change held"] + 0.1


def test_a_rating_that_is_spoken_in_the_chat_is_not_taken_for_a_prediction():
    log = releases(v1={"mishearing": 0.25}, v2={"mishearing": 0.25})
    for chat in (chat for chat in log if chat["score"]):
        chat["score"] = 1 + 4 * (chat["score"] > 2 and chat["release"] == "v2")
        chat["messages"][-1]["content"] = "splendid " * 5 if chat["score"] > 1 else "awful " * 5
    for release in compared(read(log)):
        assert release.mean == pytest.approx(release.ratings_mean, abs=0.2)


def test_hidden_facts_narrow_the_intervals_unless_they_come_from_the_survey():
    corpus, fact = labelled(["a", "b"], 1000), np.random.default_rng(0).normal(size=1000)
    rated = np.arange(1000) % 10 < 2
    corpus = corpus.with_scores(np.where(rated, fact, np.nan))
    known, asked = (compared(corpus.with_content(hidden={"f": f}))["b"] for f in (fact, fact * rated))
    assert np.ptp(known.interval) < 0.6 * np.ptp(known.ratings_interval)
    assert np.ptp(asked.interval) > 0.95 * np.ptp(asked.ratings_interval)


def test_groups_in_both_releases_are_compared_with_themselves():
    found = compared(WORLDS["The same 40 callers in both"](0).corpus)["v2"]
    assert np.ptp(found.change_interval) < 1.2 * np.ptp(found.interval)


@pytest.mark.parametrize("n_rated", [0, 1, 9])
def test_few_ratings_give_no_verdict(n_rated):
    corpus = labelled(["a", "b"])
    score = np.where(np.arange(300) % 2, np.nan, corpus.score)
    score[1 : 2 * n_rated : 2] = 500
    result = compared(corpus.with_scores(score))
    assert (result["b"].verdict, math.isnan(result["b"].mean)) == ("unclear", n_rated == 0)
    assert f"b has {n_rated} rating" in repr(result)


def test_ratings_that_are_all_alike_leave_room_for_others():
    corpus = labelled(["a", "b"], 60).with_scores([0, 1] + [1] * 58)
    assert compared(corpus)["b"].interval[0] < 0.9


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (["v10", "v9", " v9"], ["v9", "v10"]),
        (["1.10", "1.1", "1.2.1"], ["1.1", "1.2.1", "1.10"]),
        (["old", "new", None], ["old", "new"]),
        (["only"], ["only"]),
    ],
)
def test_the_order(labels, order):
    result = compared(labelled(labels))
    assert [(each.name, each.baseline) for each in result] == list(zip(order, [None, *order], strict=False))
    assert ("Left out 100 dialogues with no label for 'release'." in result.notes) == (None in labels)


def test_a_baseline():
    result = tctl.compare_releases(labelled([*"abc"]), by="release", baseline="b")
    assert [release.baseline for release in result] == ["b", None, "b"]


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (labelled(["a"]), {"by": "version"}, r"keep=\['version'\]"),
        (labelled(["a"]), {"baseline": "z"}, "must be one of"),
        (labelled(list(map(str, range(300)))), {}, "300 different labels"),
        (labelled([None]), {}, "0 different labels"),
        (labelled(["a"]).with_scores([np.nan] * 300), {}, "No dialogue has a score"),
        (replace(labelled(["a", "b"]), group=np.zeros(300, np.int32)), {}, "one group"),
    ],
)
def test_mistakes(corpus, options, message):
    with pytest.raises(tctl.InputError, match=message):
        tctl.compare_releases(corpus, **{"by": "release"} | options)


def test_the_unit_and_the_threads_change_nothing():
    corpus = calls(0).corpus
    scaled = tctl.compare_releases(corpus.with_scores(corpus.score * 2.0**600), by="release", n_threads=2)
    assert np.divide(scaled["v2"].interval, 2.0**600) == pytest.approx(compared(corpus)["v2"].interval)


def test_the_command(run):
    log = releases(v1={"mishearing": 0.6}, v2={"mishearing": 0.1})
    Path("chats.json").write_text(json.dumps(log))
    assert "v2 scored better than v1." in run("releases chats.json --by release --report r.html").out
    assert "<picture>" in Path("r.html").read_text(encoding="utf-8")
    first, second = json.loads(run("releases chats.json --json").out)["releases"]
    assert (first["change"], second["mean"]) == (None, compared(read(log))["v2"].mean)
    assert "version" in run("releases chats.json --by version", status=2).err


def test_no_failures_against_four_is_no_verdict():
    corpus = labelled(["a", "b"], 200).with_scores([0, 1] * 4 + [1] * 192)
    assert compared(corpus)["b"].verdict == "unclear"


def as_events(log):
    rows = [
        {"dialogue": i, "speaker": message["role"], "text": message["content"]}
        | {name: chat[name] for name in ("release", "score", "truncated")}
        for i, chat in enumerate(log)
        for message in chat["messages"]
    ]
    return tctl.read_events({name: [row[name] for row in rows] for name in rows[0]}, keep="release")


@pytest.mark.parametrize("reader", [read, as_events])
@pytest.mark.parametrize("n_messages", [1, 2], ids=["never answered", "cut off"])
def test_losing_the_unhappy_before_any_decision_is_no_gain(reader, n_messages):
    def chat(release, i):
        is_bad = i % 3 == 0
        texts = ["Parcel?", *(["No idea", "Ugh"] if is_bad else ["Monday", "Thanks"]), "Bye"]
        messages = [{"role": ("user", "assistant")[k % 2], "content": text} for k, text in enumerate(texts)]
        whole = {
            "release": release,
            "messages": messages,
            "score": 4 - 2 * is_bad + i % 2,
            "truncated": False,
        }
        lost = {"messages": messages[:n_messages], "score": None, "truncated": n_messages == 2}
        return whole | lost if is_bad and release == "v2" else whole

    with pytest.warns(tctl.TctlWarning, match="Left out 50 of 450"):
        corpus = reader([chat(release, i) for release in ("v1", "v2", "v3") for i in range(150)])
    result = compared(corpus)
    assert result["v2"].change_interval[0] > 0 > result["v3"].change_interval[1]
    assert [release.verdict for release in result] == [None, "unclear", "unclear"]
    assert "33.3%, against 0.0% in v1" in result["v2"].doubts[0]
