import copy
import csv
import gzip
import io
import json
import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tctl
from tctl import InputError, LiveRewards, read_transcripts, transcript_features
from tests.inputs.chats import call, conversations, reply, result, user
from tests.transcripts.reading import slots

FEATURES = ["last_input", "last_tool", "tool_errors", "tools_used"]
SHORT = [user(), reply()]
OWN_FEATURES = """
def hurried(messages):
    return {"last_input": messages[-1]["role"], "turn": min(len(messages) // 4, 2)}

def counting(new_messages, before):
    return {"long": (seen := before.get("_seen", 0) + len(new_messages)) > 8, "_seen": seen}
"""


def hurried(messages):
    return {"last_input": messages[-1]["role"], "turn": min(len(messages) // 4, 2)}


def rows(corpus, *columns):
    table = tctl.log_table(corpus).to_dict()
    return list(zip(*(table[name] for name in columns or table), strict=True))


def lines(runs, **options):
    return "".join(json.dumps(run, **options) + "\n" for run in runs)


def fitted(corpus):
    return tctl.TCTL(states=tctl.States(final=[corpus.features[0]])).fit(corpus, warn=False)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def runs():
    return conversations(120)


@pytest.mark.parametrize("saved", [False, True])
def test_every_kind_of_message(saved):
    messages = [
        {"role": "system", "content": "Be brief."},
        reply("Welcome."),
        user([{"type": "text", "text": "Error: my card"}, {"type": "image_url", "image_url": {}}]),
        call("search", text="Let me look."),
        result([{"type": "text", "text": "Error: timeout"}]),
        {"role": "developer", "content": "Try again."},
        call("search", "fetch", "search"),
        result('{"error": "no"}'),
        result(None),
        result(),
        {"role": "assistant", "content": None, "function_call": {"name": "reply", "arguments": "{}"}},
        {"role": "function", "name": "reply", "content": "sent"},
        {"role": "assistant", "content": None, "tool_calls": [], "function_call": None},
        {"role": "Assistant", "tool_calls": [{"type": "custom", "custom": {"name": "shell", "input": "ls"}}]},
        result("Error: denied"),
        user(),
    ]
    source = [{"messages": messages}]
    if saved:
        Path("a.json").write_text(json.dumps(source))
    assert rows(read_transcripts("a.json" if saved else source), *FEATURES, "action") == [
        ("none", "(none)", "0", "0", "reply"),
        ("user", "(none)", "0", "0", "search"),
        ("tool_error", "search", "1", "1", "fetch+search"),
        ("tool_error", "search", "2", "2", "reply()"),
        ("tool", "reply()", "2", "3", "reply"),
        ("none", "reply()", "2", "3", "shell"),
        ("user", "shell", "2", "3", None),
    ]
    assert read_transcripts(source).turns.tolist() == [1, 3, 6, 10, 12, 13]


def test_a_final_state_follows_a_last_assistant_message():
    assert rows(read_transcripts([user(), call("stop")]), "last_tool", "action") == [
        ("(none)", "stop"),
        ("stop", None),
    ]


def test_a_state_depends_only_on_earlier_messages(runs):
    corpus = read_transcripts(runs)
    for dialogue, turn, *state, action in rows(corpus, "dialogue", "turn", *FEATURES, "action"):
        messages = runs[int(dialogue)]["messages"]
        assert state == list(map(str, transcript_features(messages[: turn if action else None]).values()))
    unscored = read_transcripts([run["messages"] for run in runs])
    assert rows(unscored, *FEATURES) == rows(corpus, *FEATURES)
    assert unscored.n_scored == 0


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.json", lambda runs: json.dumps(runs, indent=2).encode()),
        ("a.json", lambda runs: json.dumps(runs).encode("utf-8-sig")),
        ("a.json", lambda runs: lines(runs).encode()),
        ("a.json", lambda runs: lines(runs, indent=1).encode()),
        ("a.json", lambda runs: json.dumps({"tags": ["x"], "runs": runs}).encode()),
        (
            "a.json",
            lambda runs: json.dumps([run | {"role": "buyer", "cost": np.nan} for run in runs]).encode(),
        ),
        ("a.JSONL", lambda runs: lines(runs).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", lambda runs: lines(runs).replace("refund", "\\ud83d").encode()),
        ("a.jsonl", lambda runs: json.dumps(runs).encode()),
        ("a.ndjson.gz", lambda runs: gzip.compress(lines(runs).encode())),
    ],
)
def test_files_give_what_objects_give(runs, name, save):
    Path(name).write_bytes(save(runs))
    options = {"dialogue": ["task", "trial"], "group": "task"}
    assert rows(read_transcripts(name, **options)) == rows(read_transcripts(runs, **options))


def test_other_sources(runs):
    class SdkMessage:
        def __init__(self, message):
            self.model_dump = lambda: {"tool_calls": None, "function_call": None} | message

    Path("logs/.checkpoints").mkdir(parents=True)
    Path("logs/.checkpoints/0.json").write_text(json.dumps(runs[0]))
    for i, run in enumerate(runs):
        Path(f"logs/{i}.json").write_text(json.dumps(run))
    Path("wide.jsonl").write_text(lines(runs), encoding="utf-16")
    objects = [run | {"messages": tuple(map(SdkMessage, run["messages"]))} for run in runs]
    expected = rows(read_transcripts(runs))
    pd.DataFrame(runs).to_parquet("a.parquet")
    assert rows(read_transcripts(pd.read_parquet("a.parquet").to_dict("records"))) == expected
    for source in (
        "logs",
        [f"logs/{i}.json" for i in range(len(runs))],
        iter(runs),
        objects,
        pd.DataFrame(runs),
    ):
        assert rows(read_transcripts(source)) == expected
    assert rows(read_transcripts("wide.jsonl", encoding="utf-16")) == expected
    with pytest.raises(InputError, match="--encoding"):
        read_transcripts("wide.jsonl")


@pytest.mark.parametrize("saved", [False, True])
def test_outcomes_at_dotted_paths(saved):
    outcomes = [{"ok": True}, {"ok": False}, {"ok": None}, {}, None, {"ok": "0.5"}, {"ok": -99}, {"ok": "NA"}]
    source = [{"log": {"chat": SHORT}, "a.b": [outcome]} for outcome in outcomes]
    if saved:
        Path("a.jsonl").write_text(lines(source))
    options = {"messages": "log.chat", "score": "a.b.0.ok", "completed": "a.b.0.ok", "missing": [-99]}
    corpus = read_transcripts("a.jsonl" if saved else source, **options)
    np.testing.assert_array_equal(corpus.score, [1, 0, np.nan, np.nan, np.nan, 0.5, np.nan, np.nan])
    assert corpus.completed == ["True", "False", None, None, None, "0.5", None, None]


@pytest.mark.parametrize("saved", [False, True])
def test_fields_spelt_differently(saved):
    source = [
        {"task_id": "a", "messages": SHORT, "score": 1},
        {"Task Id": "b", "messages": SHORT, "Score": 2},
        {"TASK_ID": "c", "Messages": SHORT, "Score": 9, "score": 3},
    ]
    if saved:
        Path("a.jsonl").write_text(lines(source))
    corpus = read_transcripts("a.jsonl" if saved else source, dialogue="task_id")
    assert (corpus.ids, corpus.score.tolist()) == (["a", "b", "c"], [1, 2, 3])


def test_sources_that_would_lose_or_repeat_conversations():
    good = {"messages": SHORT}
    Path("a.json").write_text(json.dumps([good]))
    pd.DataFrame([good]).to_csv("a.csv")
    for source, message in (
        ({"train": [good], "test": [{"error": "timeout"}, good]}, "no field 'messages'.*'train', 'test'"),
        (["a.json", "./a.json"], "a.json is in the log twice"),
        ("", "path is empty"),
        ("a.csv", "a.csv is not JSON or Parquet. Load it"),
    ):
        with pytest.raises(InputError, match=message):
            read_transcripts(source)


def test_joined_ids_do_not_collide():
    pairs = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), (1, 11), (11, 1.0), ("007", 7)]
    source = [{"x": x, "y": y, "messages": SHORT} for x, y in pairs]
    corpus = read_transcripts(source, dialogue=["x", "y"], group=["x", "y"])
    assert corpus.ids == ["a%2Fb/c", "a/b%2Fc", "a%252Fb/c", "1/11", "11/1", "007/7"]
    assert len(set(corpus.group)) == len(pairs)


@pytest.mark.parametrize("ids", [(7, 7), (7, " 7"), (7, 7.0), ("\u00e9", "e\u0301")])
def test_a_repeated_id_is_refused(ids):
    Path("a.jsonl").write_text(lines({"id": name, "messages": SHORT} for name in ids))
    with pytest.raises(InputError, match=r"line 2, conversation 1: .* line 1, .*--dialogue task,trial"):
        read_transcripts("a.jsonl", dialogue="id")


def test_a_conversation_without_a_decision_keeps_its_position():
    source = [{"messages": messages} for messages in (SHORT, [user()], [], None, SHORT)]
    with pytest.warns(tctl.TctlWarning, match="3 of 5 .* first is conversation 1"):
        assert read_transcripts(source).ids == ["0", "4"]
    with pytest.raises(InputError, match="no conversation has an assistant message"):
        read_transcripts(source[1:4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"messages": [user(), {"role": "judge"}]}, ", message 1: the role is 'judge', not one of"),
        ({"messages": [user(), "Hi"]}, ", message 1: found 'Hi' in place of an object. Correct"),
        ({"messages": [user(), call("")]}, ", message 1: a tool call has no name. Give"),
        ({"messages": [reply([{"type": "tool_run", "name": "a"}])]}, ", message 0: .*'tool_run' part"),
        ({"messages": [reply([{"toolRun": {"name": "a"}}])]}, ", message 0: .*'toolRun' part"),
        ({"messages": [reply() | {"calls": [{"name": "a"}]}]}, ", message 0: 'calls' could hold a tool call"),
        (
            {"messages": [{"role": "assistant", "parts": [{}]}, result()]},
            ", message 1: the tool result .* follows no call",
        ),
        ({"id": 1.2345678901234567e18}, ": 'id' is a number so long that it was rounded"),
        ({"messages": "Hi"}, ": the messages are 'Hi'. Give a list"),
        ({"score": "good"}, ", column 'score': the value 'good' is not a number"),
        ({"score": {"judge": 1}}, ": 'score' is {'judge': 1}. It must be one"),
        ({"id": None}, ": the id field 'id' is missing or empty. Fill"),
    ],
)
def test_a_fault_is_placed(change, message):
    good = {"id": "a", "messages": SHORT, "score": 1}
    Path("a.jsonl").write_text("\n" + lines([good, good | {"id": "b"} | change]))
    with pytest.raises(InputError, match=r"^a\.jsonl, line 3, conversation 1( \(id 'b'\))?" + message):
        read_transcripts("a.jsonl", dialogue="id")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"messages": "chat"}, "no field 'chat'. Did you mean 'messages'"),
        ({"score": "trail"}, "no conversation has a field 'trail'. Did you mean 'trial'"),
        ({"group": "team"}, "no conversation has a field 'team'"),
        ({"score": ["a", "b"]}, "one field"),
        ({"state": ["mood"]}, "no feature 'mood'"),
        ({"features": ["last_input"]}, "use state="),
        ({"features": len}, "conversation 0, message 2: .* Return a dict"),
        ({"features": lambda messages: {"all": messages}}, "message 2: the feature 'all' is"),
        ({"features": lambda messages: {str(len(messages)): 1}}, "same names every time"),
    ],
)
def test_bad_arguments(runs, options, message):
    Path("a.json").write_text(json.dumps(runs[:3]))
    with pytest.raises(InputError, match=message):
        read_transcripts("a.json", **options)


def test_broken_json_is_placed():
    Path("a.json").write_text('[\n{"messages": []},\n{"messages": [}\n]')
    Path("a.jsonl").write_text(lines([{"messages": SHORT}] * 2)[:-9])
    for name, place in (("a.json", "line 3, column 15"), ("a.jsonl", "line 2")):
        with pytest.raises(InputError, match=f"{name}, {place}.*not JSON"):
            read_transcripts(name)


def test_a_fault_in_a_feature_function_is_placed(runs):
    with pytest.raises(KeyError) as caught:
        read_transcripts(runs, features=lambda messages: messages[0]["mood"])
    assert caught.value.__notes__ == ["While reading conversation 0."]


def outcome_of(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tctl.TctlWarning)
        try:
            return str(rows(read_transcripts(source, dialogue=["task", "trial"], group="task")))
        except InputError:
            return None


def test_mutated_values_are_read_alike_from_files_and_objects_or_refused():
    odd = [None, True, 0, -1.5, 10**30, np.nan, np.inf, "", " ", "\0", "\ud83d", "{", "assistant", "tool"]
    odd += [[], {}, [[]], [None], [{}], {"name": []}, {"role": "tool"}, [user()], call("x"), {"function": 1}]
    rng, clean, read = random.Random(0), conversations(3, most_turns=3), 0
    for _ in range(600):
        source = copy.deepcopy(clean)
        for _ in range(rng.randint(1, 3)):
            holder, key = rng.choice(list(slots(source)))
            if rng.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(rng.choice(odd))
        Path("a.json").write_text(json.dumps(source))
        outcome = outcome_of("a.json")
        assert outcome == outcome_of(source)
        read += outcome is not None
    assert 100 < read < 500


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.jsonl.gz"])
def test_mutated_bytes_are_read_or_refused(name):
    rng, source, outcomes = random.Random(1), conversations(3, most_turns=3), set()
    clean = (json.dumps(source) if name == "a.json" else lines(source)).encode()
    clean = gzip.compress(clean, mtime=0) if name.endswith("gz") else clean
    odd = [
        b"",
        b"\n",
        b"\0",
        b"\xff",
        b"\\",
        b'"',
        b"[" * 5000,
        b"9" * 5000,
        b"}",
        b",",
        b"\\ud800",
        b"1e999",
    ]
    for _ in range(300):
        start = rng.randrange(len(clean))
        Path(name).write_bytes(clean[:start] + rng.choice(odd) + clean[start + rng.choice([0, 1, 9, 9999]) :])
        outcomes.add(outcome_of(name) is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize("features", [None, hurried])
@pytest.mark.parametrize("bonus", [{}, {"start_bonus": True}])
def test_live_rewards_equal_offline_rewards(runs, features, bonus):
    fitted(read_transcripts(runs, features=features)).save("m.tctl")
    model, later = tctl.load("m.tctl"), conversations(60, seed=1, n_tools=7)
    offline = model.rewards(read_transcripts(later, **model.read_options | {"features": features}), **bonus)
    live, one_by_one, at_once = LiveRewards(model, features=features, **bonus), [], []
    for run in later:
        so_far = []
        for message in run["messages"]:
            if message["role"] == "assistant":
                if any(earlier["role"] == "assistant" for earlier in so_far):
                    one_by_one.append(live.reward(so_far))
                expected = (features or transcript_features)(so_far)
                assert str(live.state(so_far)).replace("'", "") == str(expected).replace("'", "")
            so_far.append(message)
        one_by_one.append(live.reward(so_far, done=True))
        at_once.extend(live.rewards(so_far, done=True))
    assert len(set(offline)) > 20
    assert one_by_one == at_once == offline.tolist()


def test_live_rewards_follow_a_history_that_is_cut_or_changed(runs):
    model, rng = fitted(read_transcripts(runs)), random.Random(0)
    live, messages = LiveRewards(model, start_bonus=True), [call("tool_0")]
    for _ in range(2000):
        before = list(messages)
        new = rng.choice([user(), reply(), result(), result("Error"), call(f"tool_{rng.randrange(5)}")])
        if (draw := rng.random()) < 0.15:
            del messages[rng.randint(1, len(messages)) :]
        elif draw < 0.3 and len(messages) > 1:
            messages[rng.randrange(1, len(messages))] = new
        else:
            messages.append(new)
        try:
            expected = LiveRewards(model, start_bonus=True).rewards(messages).tolist()
        except InputError:
            with pytest.raises(InputError, match="follows no call"):
                live.reward(messages)
            messages = before
        else:
            assert live.reward(messages) == expected[-1]
            assert rng.random() < 0.7 or live.rewards(messages).tolist() == expected


def test_one_live_object_takes_conversations_from_parquet(runs):
    model, calls = fitted(read_transcripts(runs)), [call("a", "b"), result(), result(), reply(), user()]
    chats = [calls, [call("b", "c"), *calls[1:]]]
    pd.DataFrame({"messages": chats}).to_parquet("a.parquet")
    live = LiveRewards(model)
    found = [live.reward(messages) for messages in pd.read_parquet("a.parquet").messages]
    assert found == [LiveRewards(model).reward(messages) for messages in chats]


def test_a_live_call_reads_only_the_latest_messages(runs):
    live, messages, reads = LiveRewards(fitted(read_transcripts(runs))), [], []

    class Counted:
        def __init__(self, message):
            self.model_dump = lambda: reads.append(message) or message

    for _ in range(500):
        messages += [Counted(call("tool_0")), Counted(result())]
        live.reward(messages)
    assert len(messages) <= len(reads) <= 2 * len(messages)


def test_a_model_refuses_the_wrong_features(runs):
    def lookalike(messages):
        return transcript_features(messages) | {"last_tool": "hidden"}

    default, own = read_transcripts(runs), read_transcripts(runs, features=lookalike)
    fitted(own).save("m.tctl")
    model = tctl.load("m.tctl")
    for use in (
        lambda: model.predict(default),
        lambda: model.rewards(default),
        lambda: read_transcripts(runs, **model.read_options),
        lambda: LiveRewards(model),
    ):
        with pytest.raises(InputError, match=r"feature function 'lookalike'.*features="):
            use()
    for use in (
        lambda: fitted(default).predict(own),
        lambda: LiveRewards(fitted(default), features=lookalike),
    ):
        with pytest.raises(InputError, match="default features"):
            use()
    with pytest.raises(InputError, match="fitted on a table"):
        LiveRewards(fitted(tctl.simulate.restaurant(50)))
    with pytest.raises(InputError, match="no assistant message"):
        LiveRewards(fitted(default)).reward([user()])


def test_score_gives_one_reward_per_assistant_message(run, runs):
    Path("a.jsonl").write_text(lines([{"task": "x", "trial": 0, "messages": [user()]}, *runs]))
    assert "note: Left out 1 of 121" in run("fit a.jsonl --dialogue task,trial -o m.tctl").err
    Path("b.json").write_text(json.dumps([one | {"score": "unreadable"} for one in runs]))
    scored = list(csv.DictReader(io.StringIO(run("score m.tctl b.json --turns").out)))
    assert [(row["dialogue"], int(row["turn"])) for row in scored] == [
        (f"{one['task']}/{one['trial']}", index)
        for one in runs
        for index, message in enumerate(one["messages"])
        if message["role"] == "assistant"
    ]
    expected = tctl.load("m.tctl").rewards(read_transcripts(runs))
    assert [float(row["reward"]) for row in scored] == expected.tolist()
    assert run("score m.tctl b.json --dialogue ''").out.splitlines()[2].startswith("1,")


def test_commands_take_some_features_or_a_function(run, runs):
    Path("a.json").write_text(json.dumps(runs))
    Path("own.py").write_text(OWN_FEATURES)
    run("fit a.json --state tool_errors --method additive -o m.tctl")
    assert tctl.load("m.tctl").read_options["state"] == ["tool_errors"]
    assert "Leave out --features" in run("score m.tctl a.json --features own.py:hurried", 2).err
    run("fit a.json --features own.py:hurried --method additive -o m.tctl")
    assert "'hurried'" in run("score m.tctl a.json", 2).err
    predicted = json.loads(run("score m.tctl a.json --features own.py:hurried --json").out)
    expected = tctl.load("m.tctl").predict(read_transcripts(runs, features=hurried))
    assert [row["predicted"] for row in predicted] == expected.tolist()
    run("fit a.json --features own.py:counting --state long,last_input --method additive -o m.tctl")
    assert len(run("score m.tctl a.json --features own.py:counting").out.splitlines()) == len(runs) + 1
    assert "no function 'calm'" in run("fit a.json --features own.py:calm", 2).err
    assert "use --score" in run("fit a.json --reward score", 2).err


def test_a_table_that_carries_messages_is_still_a_table(run):
    table = [{"dialogue": i, "mood": i % 2, "action": "a", "score": i, "messages": SHORT} for i in range(9)]
    Path("a.jsonl").write_text(lines(table))
    run("fit a.jsonl --state mood -o m.tctl")
    assert "messages" not in tctl.load("m.tctl").read_options
    assert len(run("score m.tctl a.jsonl").out.splitlines()) == 10


def test_tau_airline_needs_only_field_names(run, real_logs):
    log = real_logs / "tau-airline.json"
    run(f"fit {log} --messages traj --score reward --dialogue task_id,trial --method content -o m.tctl")
    scored = json.loads(run(f"score m.tctl {log} --turns --json").out)
    table = pd.read_csv(real_logs / "tau-airline.csv").dropna(subset="action")
    assert [(row["dialogue"], row["action"]) for row in scored] == [
        (name.removeprefix("task").replace("-trial", "/"), action.replace("respond", "reply"))
        for name, action in zip(table.dialogue, table.action, strict=True)
    ]


def test_a_field_named_group_keeps_conversations_together_as_in_a_table():
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    runs = [{"messages": chat, "score": i, "group": "ab"[i // 2]} for i in range(4)]
    assert tctl.read_transcripts(runs).group.tolist() == [0, 0, 1, 1]
    assert tctl.read_transcripts(runs, group=None).group is None
    assert tctl.read_transcripts([chat, chat]).group is None
    del runs[0]["group"], runs[1]["group"]
    assert len(set(tctl.read_transcripts(runs).group)) == 3


def test_a_long_list_is_parsed_item_by_item(runs, monkeypatch):
    monkeypatch.setattr("tctl.transcripts.conversations._BLOCK_BYTES", 10)
    for source in (runs, runs[0]["messages"], [run["messages"] for run in runs]):
        Path("a.json").write_text(json.dumps(source).replace("refund", "\\ud83d"))
        assert rows(read_transcripts("a.json", features=hurried)) == rows(
            read_transcripts(source, features=hurried)
        )
