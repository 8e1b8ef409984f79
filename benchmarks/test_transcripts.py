"""Reading chat transcripts, and rewarding a live agent, beside a JSON parser and a hand-written loop."""

import json
import math
import random
import timeit
from itertools import chain

import numpy as np
import orjson
import polars as pl
import pytest

import tctl
from tests.inputs import dialects
from tests.inputs.chats import call, conversations, reply, result, user

FEATURES = ("last_input", "last_tool", "tool_errors", "tools_used")


def loop(messages):
    """The default rows, with no checks and only the one kind of error that these logs have."""
    last_input, last_tool, errors, used, rows = "none", "(none)", 0, set(), []
    for index, message in enumerate(messages):
        role = message["role"]
        if role == "assistant":
            state = last_input, last_tool, min(errors, 2), min(len(used), 3)
            action, last_input = "reply", "none"
            if calls := message.get("tool_calls"):
                tools = [call["function"]["name"] for call in calls]
                action, last_tool = "+".join(sorted(set(tools))), tools[-1]
                used.update(tools)
            rows.append((index, state, action))
        elif role == "user":
            last_input = "user"
        elif role == "tool" and message["content"].startswith("Error"):
            last_input, errors = "tool_error", errors + 1
        elif role == "tool" and last_input != "tool_error":
            last_input = "tool"
    return [*rows, (len(messages), (last_input, last_tool, min(errors, 2), min(len(used), 3)), None)]


def words_of(messages):
    """What the agent and the user said, and each call's tool, arguments and result."""
    agent, user, calls, results = [], [], [], []
    for message in messages:
        role = message["role"]
        if role == "assistant":
            agent.append(message["content"] or "")
            calls += [call["function"] for call in message.get("tool_calls") or ()]
        elif role == "user":
            user.append(message["content"])
        elif role == "tool":
            results.append(message["content"])
    return agent, user, calls, results


def same_corpus(corpus, theirs):
    table, content = tctl.log_table(corpus).to_dict(), corpus.content
    assert corpus.score.tolist() == [score for score, _, _ in theirs]
    assert list(zip(*(table[name] for name in (*FEATURES, "action")), strict=True)) == [
        (*map(str, state), action) for _, rows, _ in theirs for _, state, action in rows
    ]
    agent, user, calls, results = ([one for *_, words in theirs for one in words[i]] for i in range(4))
    assert content.text["agent"].to_pylist() == agent
    heard = content.opening_text["user"].to_pylist() + content.text["user"].drop_null().to_pylist()
    assert sorted(heard) == sorted(user)
    if content.calls is None:
        assert not calls
        return
    assert content.calls.values.field("arguments").to_pylist() == [call["arguments"] for call in calls]
    assert content.calls.values.field("result").to_pylist() == results


def by_loop(run):
    return run["score"], loop(run["messages"]), words_of(run["messages"])


def parsed_by(parser, path):
    if path.is_dir():
        return (run for file in sorted(path.iterdir()) for run in parsed_by(parser, file))
    if parser is pl:
        read = pl.read_json if path.suffix == ".json" else pl.read_ndjson
        return read(path).iter_rows(named=True)
    text = path.read_bytes()
    return parser.loads(text) if path.suffix == ".json" else map(parser.loads, text.splitlines())


def race_to_read(race, path, by_hand, agree):
    def read(parser):
        return list(map(by_hand, parsed_by(parser, path)))

    def seconds(parser):
        try:
            return min(timeit.repeat(lambda: read(parser), number=1, repeat=2))
        except pl.exceptions.PolarsError, TypeError:
            # It makes one type of a field that is a text here and an object there.
            return math.inf

    fastest = min((json, orjson, pl), key=seconds)
    peer_name = f"{fastest.__name__} and a loop"
    race(
        lambda: tctl.read_transcripts(path),
        lambda: read(fastest),
        agree,
        peer_name=peer_name,
        target=2,
        rounds=5,
    )


@pytest.mark.parametrize(
    ("name", "n", "words"),
    [("runs.json", 200, 60), ("runs.json", 3000, 60), ("runs.jsonl", 3000, 60), ("runs.jsonl", 3000, 4)],
    ids=["json_200", "json_3000", "jsonl_3000", "jsonl_3000_terse"],
)
def test_read_transcripts(race, size, tmp_path, name, n, words):
    runs, path = conversations(size(n, 20), words=words, n_tools=12, most_turns=24), tmp_path / name
    path.write_text(json.dumps(runs) if name == "runs.json" else "\n".join(map(json.dumps, runs)))
    del runs
    race_to_read(race, path, by_loop, same_corpus)


def shaped(shape, size):
    """The texts of some files."""
    rng = random.Random(0)

    def talk(texts, n_turns):
        return [say(rng.choice(texts)) for _ in range(n_turns) for say in (user, reply)]

    if shape.startswith("chinese"):
        texts = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(120)) for _ in range(500)]
        chats = [talk(texts, 8) for _ in range(size(3000, 20))]
    elif shape == "long_messages":
        words = ["the", "order", "will", "ship", "today,", "please", "wait.\n", "I", "can", "(help)"]
        texts = [" ".join(rng.choices(words, k=8000)) for _ in range(20)]
        chats = [talk(texts, 3) for _ in range(size(150, 5))]
    elif shape == "large_results":
        rows = [{"id": i, "name": "an item", "available": i % 2 == 0, "price": 1.5} for i in range(15_000)]
        found = [json.dumps({"rows": rows[: rng.choice([1500, 15_000])]}) for _ in range(size(60, 3))]
        chats = [[user(), call("search"), result(text), reply()] for text in found]
    else:
        runs = conversations(size(1000, 40), words=60, n_tools=12, most_turns=24)
        chats = [run["messages"] for run in runs]
        if shape == "500_turns":
            later = [chat[2:] for chat in chats]
            chats = [list(chain(chats[i], *later[i + 1 : i + 40])) for i in range(0, len(chats), 20)]
    runs = [{"messages": chat, "score": i % 5} for i, chat in enumerate(chats)]
    lines = [json.dumps(run, ensure_ascii=shape != "chinese") for run in runs]
    return lines if shape == "1000_files" else ["\n".join(lines)]


@pytest.mark.parametrize(
    "shape", ["chinese", "chinese_escaped", "long_messages", "large_results", "500_turns", "1000_files"]
)
def test_read_transcripts_of(race, size, tmp_path, shape):
    for i, text in enumerate(shaped(shape, size)):
        (tmp_path / f"{i:04}.jsonl").write_text(text, encoding="utf-8")
    race_to_read(race, tmp_path, by_loop, same_corpus)


# Each gives a role, a text and the calls for each message or result, in one pass with no checks.


def from_anthropic(messages):
    said = []
    for message in messages:
        text, calls = None, []
        for block in message["content"]:
            if (kind := block["type"]) == "text":
                text = block["text"]
            elif kind == "tool_use":
                calls.append((block["name"], block["input"]))
            elif kind == "tool_result":
                said.append(("tool", block["content"][0]["text"], ()))
        if text or calls:
            said.append((message["role"], text, calls))
    return said


def from_gemini(messages):
    said = []
    for message in messages:
        text, calls = None, []
        for part in message["parts"]:
            if made := part.get("functionCall"):
                calls.append((made["name"], made["args"]))
            elif answer := part.get("functionResponse"):
                said.append(("tool", answer["response"]["output"], ()))
            elif not part.get("thought"):
                text = part.get("text") or text
        if text or calls:
            said.append(("user" if message["role"] == "user" else "assistant", text, calls))
    return said


def from_langchain(messages):
    roles = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
    return [
        (roles[one["type"]], one["content"], [(c["name"], c["args"]) for c in one.get("tool_calls") or ()])
        for one in messages
    ]


def from_responses(items):
    said = []
    for item in items:
        if role := item.get("role"):
            said.append((role, item["content"][0]["text"], []))
        elif (kind := item["type"]) == "function_call_output":
            said.append(("tool", item["output"], ()))
        elif kind == "function_call":
            if said[-1][0] != "assistant":
                said.append(("assistant", None, []))
            said[-1][2].append((item["name"], item["arguments"]))
    return said


def rows_of(said):
    """As `loop`."""
    last_input, last_tool, errors, used, rows = "none", "(none)", 0, set(), []
    for role, text, calls in said:
        if role == "assistant":
            state = last_input, last_tool, min(errors, 2), min(len(used), 3)
            action, last_input = "reply", "none"
            if calls:
                tools = [name for name, _ in calls]
                action, last_tool = "+".join(sorted(set(tools))), tools[-1]
                used.update(tools)
            rows.append((*state, action))
        elif role == "user":
            last_input = "user"
        elif role == "tool" and text.startswith("Error"):
            last_input, errors = "tool_error", errors + 1
        elif role == "tool" and last_input != "tool_error":
            last_input = "tool"
    return [*rows, (last_input, last_tool, min(errors, 2), min(len(used), 3), None)]


@pytest.mark.parametrize("format", ["anthropic", "gemini", "langchain", "responses"])
def test_read_3000_transcripts(race, size, tmp_path, format):
    write, read, path = getattr(dialects, format), globals()[f"from_{format}"], tmp_path / "runs.jsonl"
    runs, field = (
        conversations(size(3000, 20), words=60, n_tools=12, most_turns=24),
        dialects.WRITERS[write][1],
    )
    path.write_text(
        "\n".join(json.dumps({"score": run["score"], field: write(run["messages"])}) for run in runs)
    )
    del runs

    def by_hand(run):
        said = read(run[field])
        return run["score"], said, rows_of(said)

    def agree(corpus, theirs):
        table = tctl.log_table(corpus).to_dict()
        assert list(zip(*(table[name] for name in (*FEATURES, "action")), strict=True)) == [
            (*map(str, state), action) for *_, rows in theirs for *state, action in rows
        ]
        results = [text for _, said, _ in theirs for role, text, _ in said if role == "tool"]
        assert corpus.content.calls.values.field("result").to_pylist() == results

    race_to_read(race, path, by_hand, agree)


@pytest.mark.parametrize("n_messages", [30, 1000])
def test_live_rewards_of_a_conversation(race, size, n_messages):
    runs = conversations(300)
    model = tctl.TCTL().fit(tctl.read_transcripts(runs), warn=False)
    messages = [message for run in runs for message in run["messages"]][: size(n_messages, 30)]
    histories = [messages[:index] for index, _, _ in loop(messages)[1:]]

    def ours():
        live = tctl.LiveRewards(model)
        return [live.reward(history) for history in histories]

    def by_hand():
        rewards = []
        for history in histories:
            (_, before, action), (_, after, _) = loop(history)[-2:]
            before, after = dict(zip(FEATURES, before, strict=True)), dict(zip(FEATURES, after, strict=True))
            rewards.append(model.step_reward(before, action, after, done=False))
        return rewards

    race(ours, by_hand, np.testing.assert_array_equal, peer_name="a loop over the history", calls=3)


def test_feature_function_on_500_turn_runs(race, size):
    runs = [json.loads(line) for line in shaped("500_turns", size)[0].split("\n")[:10]]

    def carried(new_messages, before):
        return {"shipped": before.get("shipped") or any(one["content"] == "shipped" for one in new_messages)}

    def from_history(messages):
        shipped = any(one["content"] == "shipped" for one in messages)
        return tctl.transcript_features(messages) | {"shipped": shipped}

    def same_rows(ours, theirs):
        assert str(tctl.log_table(ours).to_dict()) == str(tctl.log_table(theirs).to_dict())

    race(
        lambda: tctl.read_transcripts(runs, features=carried),
        lambda: tctl.read_transcripts(runs, features=from_history),
        same_rows,
        peer_name="a function of the whole history",
        rounds=3,
    )
