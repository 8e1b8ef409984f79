"""The conversations to read, the forks of repeated tasks, and logs with little in them."""

import json
import re
from itertools import product

import numpy as np
import pytest

import tctl
from tctl.cli import main
from tests.studies.review.test_problems import CHATS, call, harmed
from tests.worlds.complaints import conversations, planted, with_few_ratings

pytestmark = pytest.mark.filterwarnings("ignore::tctl.TctlWarning")


def test_the_conversations_are_bad_varied_and_not_only_long():
    random = np.random.default_rng(0)
    corpus = CHATS.with_scores(CHATS.score / 2 - CHATS.lengths / 2)
    corpus, _ = planted(corpus, random, ["It crashed again."], share=0.2, effect=2.5)
    corpus, _ = planted(corpus, random, ["Please hold the line."], share=0.2, effect=2, column="agent")
    review = tctl.review(with_few_ratings(corpus, random, 0.5))
    chosen = [int(each.dialogue) for each in review.conversations]
    assert len(set(chosen)) == 8
    assert corpus.score[chosen].mean() < np.quantile(corpus.score, 0.15)
    assert [each.n_turns for each in review.conversations] == corpus.lengths[chosen].tolist()
    assert corpus.lengths[chosen].min() < np.median(corpus.lengths) < corpus.lengths[chosen].max()
    assert len({each.problems for each in review.conversations}) > 1
    for each, dialogue in zip(review.conversations, chosen, strict=True):
        assert each.problems == tuple(
            i for i, found in enumerate(review.problems) if found.dialogues[dialogue]
        )


def runs(*, shared_task=True):
    """Every run looks things up in its own way. A failing one refunds the wrong order, or none."""
    random, log = np.random.default_rng(0), []
    for task in range(30):
        for trial in range(4):
            order, messages = f"A{task}" if shared_task else f"A{task}.{trial}", []
            for page in random.choice(50, 2):
                messages += call("search", {"page": int(page)})
            messages += call("find", {"orders": [order] if trial else f"['{order}']"})
            if trial < 3 or task % 3:
                messages += call("refund", {"order": order if trial < 3 else "B", "why": "x" * (80 + trial)})
            messages.append({"role": "assistant", "content": "Done."})
            log.append({"task": task, "messages": messages, "score": int(trial < 3)})
    return tctl.read_transcripts(log, group="task")


def test_a_fork_is_the_difference_that_passing_runs_do_not_have():
    review = tctl.review(runs())
    wrong, missing = review.forks
    assert (review.n_tasks, review.n_failing) == (30, 30)
    assert wrong.description == "The bot calls refund with other arguments, most often order"
    assert (wrong.n_runs, wrong.n_tasks, wrong.among_passing) == (20, 20, 0)
    assert (wrong.failing.turn, wrong.passing.turn, wrong.failing.score, wrong.passing.score) == (6, 6, 0, 1)
    assert int(wrong.failing.dialogue) // 4 == int(wrong.passing.dialogue) // 4
    assert '"B"' in wrong.failing.text
    assert '"A' in wrong.passing.text
    assert (missing.description, missing.n_runs) == (
        "The bot never calls refund, unlike the passing runs",
        10,
    )


def test_groups_whose_runs_have_nothing_in_common_are_no_tasks():
    review = tctl.review(runs(shared_task=False))
    assert (review.forks, review.n_tasks) == ((), 0)


@pytest.mark.parametrize("text", ["Hello there", "", None, "?!", "\n"])
@pytest.mark.parametrize("n", [2, 12])
def test_a_log_with_little_in_it_gets_a_review(text, n):
    log = [{"messages": [{"role": "assistant", "content": text}], "score": i % 2, "id": 1} for i in range(n)]
    for group in (None, "id"):
        review = tctl.review(tctl.read_transcripts(log, group=group))
        assert "No recurring problem stands out" in repr(review)
        assert len(review.table()) == 0
        assert any("too few groups" in note for note in review.notes) == bool(group)


@pytest.mark.parametrize("shape", ["events", "table"])
def test_other_shapes_of_log_are_reviewed(shape):
    rows = []
    for i, chat in enumerate(conversations(300)):
        messages, score = chat["messages"], chat["score"] - 2 * (i % 5 == 0)
        messages[1]["content"] += " It crashed again." * (i % 5 == 0)
        if shape == "events":
            rows += [
                {"dialogue": i, "speaker": m["role"], "text": m["content"], "score": score} for m in messages
            ]
        else:
            rows += [
                {"dialogue": i, "action": "ask", "heard": m["content"], "score": score} for m in messages
            ]
    corpus = tctl.read_events(rows) if shape == "events" else tctl.read(rows, text=["heard"])
    (problem,) = tctl.review(corpus).problems
    who = "The user" if shape == "events" else "The column heard"
    assert (problem.description, problem.share) == (f"{who} says “It crashed again”", 0.2)


def test_a_log_without_scores_is_refused():
    with pytest.raises(tctl.InputError, match="No dialogue has a score"):
        tctl.review(CHATS.with_scores(np.full(len(CHATS), np.nan)))


def test_the_command_prints_what_the_function_finds(tmp_path, capsys):
    log = conversations(300)
    for chat in log[::5]:
        chat["messages"][1]["content"] = "It crashed\x1b[2J again"
        chat["score"] -= 2
    path = tmp_path / "chats.json"
    path.write_text(json.dumps(log))
    review = tctl.review(tctl.read_transcripts(path))
    assert main(["review", str(path)]) == 0
    printed = capsys.readouterr().out
    assert printed.strip() == repr(review)
    assert r"crashed\x1b[2J again" in printed
    assert "\x1b" not in printed
    assert main(["review", str(path), "--json"]) == 0
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert (problem["share"], problem["examples"][0]["text"]) == (0.2, "It crashed\x1b[2J again")


def test_a_column_such_as_bot_text_is_quoted_as_the_bots_words():
    rows = [
        {"dialogue": i, "action": action, "score": 1 + 4 * (i % 4 > 0) + i % 3, "bot_text": words}
        for i in range(80)
        for action, words in [("greet", "Hello"), ("answer", "Monday") if i % 4 else ("dodge", f"w{i}")]
    ]
    found = tctl.review(tctl.read(rows, text="bot_text"))
    said = [line for exchange in found.conversations[0].chat.exchanges for line in exchange.lines]
    assert [line.kind for line in said if line.text == "Hello"] == ["bot"]


def test_the_conversations_have_problems_and_plain_scores():
    corpus, _ = planted(CHATS, np.random.default_rng(0), ["It crashed again."], effect=1.5)
    review = tctl.review(corpus.with_scores(corpus.score > 0))
    assert [each.problems for each in review.conversations] == [(0,)] * 8
    assert len(re.findall(r"^\d+ +0 +-?0\.\d\d +\d+ +1$", repr(review), re.MULTILINE)) == 8


def test_a_long_quote_keeps_the_words_that_it_shows():
    log = conversations(300)
    for i, chat in enumerate(log):
        around = "Well now. " * 30
        chat["messages"][1]["content"] = (
            around + ("It CRASHED again. ", "It crashed  again. ", "", "")[i % 4] + around
        )
        chat["score"] -= 2 * (i % 4 < 2)
    quotes = [
        line for line in repr(tctl.review(tctl.read_transcripts(log))).splitlines() if "), message" in line
    ]
    assert ["it crashed again" in line.lower() and len(line) < 210 for line in quotes] == [True] * 3


def forked(calls_of):
    """Ten tasks of three runs, each of which makes its calls in one message. The last run fails."""
    log = []
    for task, trial in product(range(10), range(3)):
        calls = [call(*each)[0]["tool_calls"][0] for each in calls_of(task, trial == 2)]
        messages = [
            {"role": "assistant", "tool_calls": [one | {"id": str(i)} for i, one in enumerate(calls)]}
        ]
        log.append({"task": task, "messages": messages, "score": int(trial < 2)})
    return tctl.review(tctl.read_transcripts(log, group="task"))


def test_a_fork_quotes_its_own_call_and_argument():
    def calls_of(task, fails):
        before, after = ({f"{side}{i}": task for i in range(20)} for side in "az")
        return [("find", before), ("pay", before | {"sum": 250 + fails} | after), ("mail", after)]

    review = forked(calls_of)
    failing, passing = (line for line in repr(review).splitlines() if re.match(" +(Fail|Pass)ing run", line))
    assert re.search(r': pay\(.*"sum": ?251', failing)
    assert re.search(r': pay\(.*"sum": ?250', passing)
    assert re.search(r"most often sum +10 +10 +100% +0%", repr(review))


@pytest.mark.parametrize("dialogue", [None, "id"])
def test_positions_are_not_passed_off_as_ids(dialogue):
    log = [chat | {"id": 1000 + i} for i, chat in enumerate(conversations(50))]
    assert ("--dialogue id" in repr(tctl.review(tctl.read_transcripts(log, dialogue=dialogue)))) == (
        not dialogue
    )


def test_a_long_failure_is_quoted_where_its_error_starts():
    def edit(messages, is_harmed):
        messages[2:2] = call("pay", {"note": "x" * 300}, "No funds. " + "y" * 300, is_error=is_harmed)

    assert repr(tctl.review(tctl.read_transcripts(harmed(edit)))).count("→ No funds.") == 3
