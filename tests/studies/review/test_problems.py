"""Problems that were put into a log are found and named, and others are not."""

import json
import unicodedata

import numpy as np
import pytest

import tctl
from tctl._util.cells import Phrase
from tctl.studies.review import problems
from tctl.studies.review.events import Event, Remark, Side, Timeline
from tctl.studies.review.onsets import Judged
from tctl.studies.review.wordings import interchangeable
from tests.worlds.complaints import (
    WORDINGS,
    babble,
    chats,
    conversations,
    planted,
    shuffled,
    with_few_ratings,
)

pytestmark = pytest.mark.filterwarnings("ignore::tctl.TctlWarning")
CHATS = chats(800)


def reviewed(log, **options):
    return tctl.review(tctl.read_transcripts(log, **options))


def descriptions(review):
    return [problem.description for problem in review.problems]


def harmed(edit, n=400):
    """Chats of which every fifth was edited, and lost two points."""
    log = conversations(n)
    for i, chat in enumerate(log):
        edit(chat["messages"], i % 5 == 0)
        chat["score"] -= 2 * (i % 5 == 0)
    return log


def call(name, arguments, result="done", **fields):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [
        {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": result, **fields},
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_complaint_in_several_wordings_is_one_problem(seed):
    corpus, chosen = planted(CHATS, np.random.default_rng(seed), effect=1.2)
    (problem,) = tctl.review(corpus).problems
    assert sum(wording[:-1] in problem.description for wording in WORDINGS) >= 3
    assert problem.dialogues[chosen].mean() > 0.7
    assert problem.share == problem.dialogues.mean() == pytest.approx(0.1, abs=0.03)
    assert problem.effect_interval[0] < -1.2 < problem.effect_interval[1] < 0


def test_wordings_without_a_stop_before_them_are_joined_too():
    log, random = conversations(1500), np.random.default_rng(0)
    for chat in log[::10]:
        chat["messages"][1]["content"] = (
            f"{babble(random)[:-1]} {random.choice(WORDINGS)[:-1]} {babble(random)}"
        )
        chat["score"] -= 1.2
    (problem,) = reviewed(log).problems
    assert problem.dialogues[::10].mean() > 0.7


@pytest.mark.parametrize(
    "wording", ["这完全没有用", "ระบบไม่เข้าใจ", "यह बिल्कुल बेकार है", "هذا غير مفيد أبدا", "Ça ne sert à rien"]
)
def test_a_complaint_is_quoted_in_any_script(wording):
    forms = [wording, unicodedata.normalize("NFD", wording.upper())]
    corpus, chosen = planted(CHATS, np.random.default_rng(0), forms, effect=1.5)
    (problem,) = tctl.review(corpus).problems
    assert problem.description in [f"The user says “{form}”" for form in forms]
    assert np.array_equal(problem.dialogues, chosen)


def test_examples_point_at_the_turn():
    def edit(messages, is_harmed):
        messages[2]["content"] += " Sorry, I cannot help with that." * is_harmed

    log = harmed(edit)
    (problem,) = reviewed(log).problems
    assert problem.description == "The bot says “Sorry, I cannot help with that”"
    assert len({example.dialogue for example in problem.examples}) == 3
    for example in problem.examples:
        chat = log[int(example.dialogue)]
        assert (example.turn, example.text, example.score) == (
            2,
            chat["messages"][2]["content"],
            chat["score"],
        )


def repeat(messages, is_harmed):
    if is_harmed:
        messages[2]["content"] = messages[0]["content"].upper()


def opening(messages, is_harmed):
    messages.insert(0, {"role": "user", "content": "Cancel my order" if is_harmed else "Hello"})


def failure(messages, is_harmed):
    messages[2:2] = call("find", {}, is_error=is_harmed)


def argument(messages, is_harmed):
    messages[2:2] = call("pay", {"order": {"by": ["voucher" if is_harmed else "card"]}})


def result(messages, is_harmed):
    messages[2:2] = call("find", {}, "[]" if is_harmed else "[1]")


def omission(messages, is_harmed):
    messages[2:2] = [] if is_harmed else call("verify", {})
    messages += [{"role": "assistant", "content": "Bye"}]


def number(messages, is_harmed):
    for message in messages[1::2]:
        message["confidence"] = 0.9
    messages[1]["confidence"] = 0.2 if is_harmed else 0.9


@pytest.mark.parametrize(
    ("edit", "description"),
    [
        (repeat, "The bot repeats itself"),
        (opening, "The user says “Cancel my order”"),
        (failure, "A tool call fails"),
        (argument, "The bot calls pay with order.by = voucher"),
        (result, "A call to find returns []"),
        (omission, "The bot never calls verify"),
        (number, "The value of confidence is low (0.2 or less)"),
    ],
)
def test_each_kind_of_problem_is_named_once(edit, description):
    review = reviewed(harmed(edit), numbers=["confidence"] * (edit is number))
    assert descriptions(review) == [description]
    assert review.problems[0].share == 0.2
    assert edit is not number or review.problems[0].examples[0].text == "confidence = 0.2"


def test_the_worst_is_by_effect_times_share():
    random = np.random.default_rng(0)
    corpus, _ = planted(CHATS, random, ["It crashed again."], share=0.04, effect=3)
    corpus, _ = planted(corpus, random, ["Please hold the line."], share=0.4, effect=0.8, column="agent")
    assert descriptions(tctl.review(corpus)) == [
        "The bot says “Please hold the line”",
        "The user says “It crashed again”",
    ]


def test_a_problem_in_most_turns_does_not_swallow_another():
    one_turn, random = tctl.read_transcripts(conversations(800, n_turns=(1, 2))), np.random.default_rng(0)
    corpus, _ = planted(one_turn, random, ["It crashed again."], share=0.1, effect=1)
    corpus, _ = planted(corpus, random, ["Please hold the line."], share=0.8, effect=2, column="agent")
    assert len(descriptions(tctl.review(corpus))) == 2


def test_a_problem_that_only_makes_dialogues_long_is_found():
    log, random = conversations(500), np.random.default_rng(1)
    for chat in log[::4]:
        chat["messages"][0]["content"] = "One moment please."
        chat["messages"] += [{"role": role, "content": babble(random)} for role in ("assistant", "user") * 4]
    for chat in log:
        chat["score"] -= len(chat["messages"]) / 4
    assert descriptions(reviewed(log))[0] == "The bot says “One moment please”"


def test_being_long_does_not_make_every_word_a_problem():
    assert descriptions(tctl.review(CHATS.with_scores(CHATS.score - CHATS.lengths))) == []


@pytest.mark.parametrize("kind", ["normal", "rare disasters"])
def test_shuffled_scores_give_no_problem(kind):
    corpus, random = CHATS.take(range(300)), np.random.default_rng(0)
    if kind == "rare disasters":
        corpus = corpus.with_scores(corpus.score > -1.8)
    assert sum(bool(tctl.review(shuffled(corpus, random)).problems) for _ in range(20)) <= 1


def test_a_few_grumpy_callers_words_are_no_problem():
    log, random = conversations(600), np.random.default_rng(0)
    moods = np.sort(random.normal(size=30))
    for i, chat in enumerate(log):
        chat["caller"] = i % 30
        chat["score"] += moods[i % 30]
        chat["messages"][1]["content"] += " Cheers then mate." * (i % 30 in (2, 5, 9))
    assert descriptions(reviewed(log)) == ["The user says “Cheers then mate”"]
    assert descriptions(reviewed(log, group="caller")) == []


def with_facts(seed, *, related=True):
    """A complaint that goes with errors, in a log with 5% of its ratings."""
    random = np.random.default_rng(seed)
    corpus, chosen = planted(CHATS, random, ["It crashed again."], effect=0)
    errors = chosen + random.normal(size=len(corpus))
    corpus = corpus.with_scores(corpus.score / 2 - errors * related)
    return with_few_ratings(corpus, random, 0.05), {"errors": errors}


def test_facts_show_what_few_ratings_cannot():
    corpus, hidden = with_facts(0)
    assert descriptions(tctl.review(corpus)) == []
    review = tctl.review(corpus.with_content(hidden=hidden))
    (problem,) = review.problems
    assert (problem.description, problem.by_facts) == ("The user says “It crashed again”", True)
    assert problem.effect_interval[0] < -1 < problem.effect_interval[1]
    assert review.facts == ("errors",)
    assert "errors" in repr(review)


def test_facts_that_say_nothing_of_the_scores_are_not_used():
    for seed in range(5):
        corpus, hidden = with_facts(seed, related=False)
        review = tctl.review(corpus.with_content(hidden=hidden))
        assert review.facts == ()
        assert review.problems == tctl.review(corpus).problems


def test_ratings_overrule_the_facts():
    random = np.random.default_rng(0)
    corpus, chosen = planted(CHATS, random, ["Put me through."], share=0.3, effect=0)
    errors = chosen + random.normal(size=len(corpus))
    corpus = with_few_ratings(corpus.with_scores(corpus.score / 2 - errors + chosen), random, 0.4)
    review = tctl.review(corpus.with_content(hidden={"errors": errors}))
    assert (review.problems, review.facts) == ((), ("errors",))


def test_a_large_log_is_searched_in_part_and_measured_whole(monkeypatch):
    corpus, chosen = planted(CHATS, np.random.default_rng(0), ["It crashed again."], effect=2)
    whole = tctl.review(corpus)
    monkeypatch.setattr(problems, "_MOST_SEARCHED", 300)
    part = tctl.review(corpus)
    assert part.n_tested < whole.n_tested
    assert part.problems == whole.problems
    assert np.array_equal(part.problems[0].dialogues, chosen)


def test_cut_off_dialogues_lack_nothing_and_dilute_no_share():
    log = harmed(omission)
    cut = [{"messages": chat["messages"][:2], "truncated": True} for chat in conversations(100, seed=1)]
    review = reviewed(log + cut)
    (problem,) = review.problems
    assert (problem.share, problem.dialogues[400:].any()) == (0.2, False)
    assert all(int(each.dialogue) < 400 for each in review.conversations)


def test_a_discrete_log_has_problems_too():
    random, rows = np.random.default_rng(0), []
    for dialogue in range(500):
        heard, actions = random.choice(["yes", "noise"], 4, p=[0.9, 0.1]), random.choice(["ask", "guess"], 4)
        heard[0] = "yes"
        score = random.normal() - 3 * ((heard == "noise") & (actions == "guess")).any()
        rows += [
            {"dialogue": dialogue, "heard": state, "action": action, "score": score}
            for state, action in zip(heard, actions, strict=True)
        ]
    review = tctl.review(tctl.read(rows, state=["heard"]))
    assert descriptions(review)[0] == "The bot takes the action guess when heard = noise"
    example = review.problems[0].examples[0]
    row = rows[4 * int(example.dialogue) + example.turn]
    assert (row["heard"], row["action"], example.text) == ("noise", "guess", "guess")


@pytest.mark.parametrize("factor", [1e-9, 1e100])
def test_the_scores_unit_and_the_threads_change_nothing(factor):
    corpus, _ = planted(CHATS, np.random.default_rng(0), effect=1.2)
    usual, scaled = tctl.review(corpus), tctl.review(corpus.with_scores(corpus.score * factor), n_threads=1)
    assert descriptions(scaled) == descriptions(usual)
    assert scaled.problems[0].effect_interval == pytest.approx(
        np.multiply(usual.problems[0].effect_interval, factor)
    )
    assert [each.dialogue for each in scaled.conversations] == [each.dialogue for each in usual.conversations]


def test_chinese_problems_that_share_a_character_are_told_apart():
    random, log = np.random.default_rng(0), []
    answers = ["{}暂时缺货", "{}退货要收费", *["{}明天送到"] * 4]
    for answer in random.choice(answers, 1000):
        said = {"role": "assistant", "content": answer.format(f"订单{random.integers(1000)}")}
        log.append({"messages": [said], "score": random.normal() - ("货" in answer)})
    found = {problem.description for problem in tctl.review(tctl.read_transcripts(log)).problems}
    assert len(found) == 2
    assert all(any(words in each for each in found) for words in ("“暂时缺货", "“退货要收费"))


FALLBACKS = ("Sorry, I did not get that", "Could you rephrase")


def bank(n, seed):
    """A scripted bot that misunderstands in two wordings, refuses half the transfers, and makes an offer."""
    random, log = np.random.default_rng(seed), []
    requests = [
        ("I lost my card", "card"),
        ("What is my balance", "balance"),
        ("Send some money", "transfer"),
    ]
    for kind, (misses, refuses, offers) in zip(
        random.integers(3, size=n), random.random((n, 3)), strict=True
    ):
        misses, refuses, offers = misses < 0.25, kind == 2 and refuses < 0.5, offers < 0.25
        said = ["Welcome", requests[kind][0], *[random.choice(FALLBACKS), requests[kind][1]] * int(misses)]
        said += ["Date of birth", str(random.integers(99)), "Transfers are down" if refuses else "Done", "ok"]
        said += ["Would you like a loan", "not now"] * int(offers)
        said += ["Goodbye"]
        messages = [{"role": ("assistant", "user")[i % 2], "content": text} for i, text in enumerate(said)]
        score = random.normal(0, 0.7) - 1.2 * misses - 1.8 * refuses - 1.2 * offers
        log.append({"messages": messages, "score": score})
    return log


@pytest.mark.parametrize(("n", "seed"), [(500, 0), (500, 1), (500, 2), (6000, 3)])
def test_a_scripted_bots_faults_are_named_whole_once_and_without_echoes(n, seed):
    found = descriptions(reviewed(bank(n, seed)))
    assert len(found) == 3
    assert {"The bot says “Transfers are down”", "The bot says “Would you like a loan”"} < set(found)
    assert any(all(wording in each for wording in FALLBACKS) for each in found)


def test_a_complaint_is_not_explained_away_by_the_apology_that_follows():
    log, random = conversations(1500, n_turns=(3, 6)), np.random.default_rng(0)
    for chat in log:
        complains, apologises = random.random(2) < 0.15
        chat["messages"][1]["content"] += " It crashed again." * bool(complains)
        chat["messages"][2]["content"] += " We are very sorry." * bool(complains or apologises)
        chat["score"] -= 1.0 * complains + 2.0 * (complains or apologises)
    assert "The user says “It crashed again”" in descriptions(reviewed(log))


@pytest.mark.parametrize("n_without", [0, 30])
def test_what_nearly_all_do_is_a_problem_only_if_the_others_score_better(n_without):
    log = conversations(600, n_turns=(4, 5))
    for i, chat in enumerate(log):
        at = 2 if i % 3 else 6
        chat["messages"][at]["content"] += " Please hold the line." * (i >= n_without)
        chat["score"] -= 2 * (i >= n_without) * (at == 2)
    assert descriptions(reviewed(log)) == ["The bot says “Please hold the line”"] * bool(n_without)


def test_refusals_of_different_requests_are_not_joined_by_a_like_reply():
    random, log = np.random.default_rng(0), []
    pairs = [("Send money", "Transfers are down"), ("Block my card", "Visit a branch"), ("Balance", "Done")]
    for kind, fails in zip(random.integers(3, size=900), random.random(900) < 0.4, strict=True):
        request, refusal = pairs[kind]
        fails &= kind < 2
        said = ["Welcome", request, *((refusal, "oh no") if fails else ("Done", "thanks")), "Goodbye"]
        messages = [{"role": ("assistant", "user")[i % 2], "content": text} for i, text in enumerate(said)]
        log.append({"messages": messages, "score": random.normal() - 2 * fails})
    judged = Judged(Timeline(corpus := tctl.read_transcripts(log)), np.arange(900), corpus.score)
    agent = np.array(corpus.content.text["agent"].to_pylist())
    refusals = [
        Event(Phrase(words), np.flatnonzero(agent == words), remark=Remark("agent", words), side=Side.BOT)
        for _, words in pairs[:2]
    ]
    assert interchangeable(judged, refusals) == [[event] for event in refusals]
