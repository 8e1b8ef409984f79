"""`read_events` gives the corpus of the same conversations as transcripts, or says what is in doubt."""

import gzip
import json

import pandas as pd
import pytest

import tctl
from tctl.cli import main
from tests.inputs.events import event_rows, everything, random_chats

NAMES = {"speaker": "who", "text": "message", "turn": "at"}
CONTENT = {"numbers": ["confidence"], "hidden": ["errors"], "keep": ["release"]}
FIELDS = ("score", "truncated", "group", "errors", "release")
quiet = pytest.mark.filterwarnings("ignore::tctl.TctlWarning")
strict = pytest.mark.filterwarnings("error::tctl.TctlWarning")


@pytest.fixture
def read(tmp_path):
    def from_lines(*lines, header="dialogue,speaker,text", **options):
        (path := tmp_path / "events.csv").write_text("\n".join([header, *lines]))
        return tctl.read_events(path, **options)

    return from_lines


def said(corpus):
    return corpus.content.text["agent"].to_pylist()


@quiet
@pytest.mark.parametrize("seed", range(8))
def test_the_corpus_is_that_of_the_transcripts(seed, tmp_path):
    chats = random_chats(seed)
    frame, path = (
        pd.DataFrame(event_rows(chats, FIELDS)),
        tmp_path / f"events.{['csv', 'jsonl', 'pq'][seed % 3]}",
    )
    {".csv": frame.to_csv, ".pq": frame.to_parquet}.get(
        path.suffix, lambda path: path.write_text("\n".join(map(json.dumps, event_rows(chats, FIELDS))))
    )(path)
    expected = everything(tctl.read_transcripts(chats, dialogue="id", group="group", **CONTENT))
    assert everything(tctl.read_events(path, **NAMES, **CONTENT)) == expected
    assert everything(tctl.read_events(frame, **NAMES, **CONTENT)) == expected


@quiet
def test_dstc2_as_shuffled_events_with_a_survey(tmp_path, real_logs):
    source = real_logs / "chats" / "dstc2-train.jsonl.gz"
    chats = list(map(json.loads, gzip.decompress(source.read_bytes()).splitlines()))
    pd.DataFrame(event_rows(chats)).to_csv(tmp_path / "events.csv", index=False)
    survey = pd.DataFrame(chats).drop(columns="messages").sample(frac=1, random_state=0)
    survey.to_csv(tmp_path / "survey.csv", index=False)
    content = {"numbers": ["confidence"], "hidden": ["asr_errors"]}
    events = tctl.read_events(
        tmp_path / "events.csv", scores=tmp_path / "survey.csv", scores_id="id", **NAMES, **content
    )
    assert len(events) == events.n_scored == 1612
    assert everything(events) == everything(
        tctl.read_transcripts(source, dialogue="id", group="group", **content)
    )


def test_spaces_after_separators_are_not_part_of_the_text(read):
    assert said(read("a, bot, Hello", 'a, bot, "Yes, sir"', header="dialogue, speaker, text")) == [
        "Hello",
        "Yes, sir",
    ]


def test_acts_and_state_columns_are_those_before_the_decision(read):
    lines = ["a,bot,greet,", "a,user,inform,empty", "a,bot,confirm,filled", "a,bot,,done", "a,user,bye,"]
    options = {"header": "dialogue,speaker,intent,slot", "act": "intent"}
    assert read(*lines, **options).features == ("last_input", "last_user_act")
    table = tctl.log_table(read(*lines, **options, state=["last_user_act", "slot"])).to_dict()
    assert table["action"] == ["greet", "confirm", "reply", None]
    assert table["last_user_act"] == ["", "inform", "inform", "bye"]
    assert table["slot"] == ["", "empty", "filled", "done"]


@strict
def test_who_the_agent_is(read):
    assert said(read("a,USER,u", "a,Bot,1", "a,bot,2")) == ["1", "2"]
    assert said(read("a,0,u", "a,1,1", agent=1)) == ["1"]
    assert said(read("a,user,u", "a,bot,1", "a,agent,2", agent=["bot", "agent"])) == ["1", "2"]
    with pytest.warns(tctl.TctlWarning, match="Left out 1 rows whose speaker is system"):
        assert read("a,system,Be kind", "a,assistant,1").content.opening_text["user"].to_pylist() == [None]
    with pytest.warns(tctl.TctlWarning, match="Took 2 speakers for the user: 'operator', 'user'"):
        read("a,user,u", "a,bot,1", "a,operator,2")
    with pytest.warns(tctl.TctlWarning, match="Left out 1 of 2 dialogues, in which the agent never spoke"):
        assert read("a,user,u", "b,bot,1").ids == ["b"]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["a,A,u", "a,B,1"], {}, "Cannot tell which speaker is the agent.*'A', 'B'"),
        (["a,agent,u", "a,bot,1"], {}, "Cannot tell which speaker is the agent"),
        (["a,user,u", "a,bot,1"], {"agent": "robot"}, "No row's speaker is 'robot'"),
        (["a,bot,u", "a,,1"], {}, "line 3, column 'speaker'.*has no speaker"),
        (["a,bot,u", "a,tool,1"], {}, "line 3.*a tool's result.*read_transcripts"),
        (["a,bot,u", "Total,2,"], {}, "line 3.*totals row"),
        (["a,bot,u"], {"speaker": "who"}, r"no column 'who'.*\(--speaker\)"),
        (["a,bot,u"], {"act": "intent"}, r"no column 'intent'.*\(--act\)"),
        (["a,bot,u"], {"text": "words"}, r"no column 'words'.*\(--text\)"),
        (["a,bot,u"], {"turn": "at"}, r"no column 'at'.*\(--turn\)"),
        (["a,bot,u"], {"numbers": "score"}, "is the score column"),
    ],
)
def test_a_fault_is_named(read, lines, options, message):
    with pytest.raises(tctl.InputError, match=message):
        read(*lines, **options)


@strict
def test_a_usual_column_orders_the_rows(read):
    lines = ["a,bot,2,2026-03-01 09:00:07", "a,bot,1,2026-03-01 09:00:02"]
    for name in ("turn", "Timestamp", "time", "Created At"):
        assert said(read(*lines, header=f"dialogue,speaker,text,{name}")) == ["1", "2"]
    assert said(read(*lines, header="dialogue,speaker,text,time", turn="")) == ["2", "1"]
    for doubtful in (["a,bot,2,7.5", "a,bot,1,2"], ["a,bot,2,1 May 9:00", "a,bot,1,1 May 8:00"]):
        with pytest.raises(tctl.InputError, match="Cannot tell whether column 'time' orders the rows"):
            read(*doubtful, header="dialogue,speaker,text,time")
    with pytest.warns(tctl.TctlWarning, match="'time' would order some of them otherwise"):
        read(lines[0] + ",1", lines[1] + ",2", header="dialogue,speaker,text,time,turn")


@strict
@pytest.mark.parametrize(
    "times",
    [
        ["3/9/2026 9:05", "3/9/2026 14:05", "3/10/2026 0:01"],
        ["30/9/2026 23:59", "1/10/2026", "01/10/2026 00:00:01.5"],
        ["9/30/2026 12:10 AM", "9/30/2026 12:05 pm", "10/1/2026 1:00:07 AM"],
        ["31.12.2026 23:59", "01.01.2027 00:00", "01.01.2027 00:01"],
        ["2026/9/3 9:05", "2026/9/10 8:05", "2026/10/1 7:05"],
    ],
)
def test_times_as_spreadsheets_write_them_order_the_rows(read, times):
    lines = [f"a,bot,{i},{times[i]}" for i in (2, 0, 1)]
    for turn in (None, "time"):
        assert said(read(*lines, header="dialogue,speaker,text,time", turn=turn)) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (["a,bot,2,2/1/2026 9:00"], r"line 2.*whether 1/2/2026 comes before 2/1/2026 depends on.*--turn ''"),
        (["b,bot,2,13/1/2026", "c,bot,3,1/13/2026"], "line 3.*13/1/2026 has the day first, but 1/13/2026"),
        (["a,bot,2,13/13/2026"], "line 3.*'13/13/2026' is no time"),
        (["a,bot,2,1/2/2026 25:00"], "line 3.*is no time"),
        (["a,bot,2,2026-02-01"], "line 3.*is no time"),
    ],
)
def test_dates_whose_order_is_in_doubt_are_refused(read, later, message):
    with pytest.raises(tctl.InputError, match=message):
        read("a,bot,1,1/2/2026 9:00", *later, header="dialogue,speaker,text,time", turn="time")


@strict
def test_another_dialogue_or_another_column_can_settle_doubtful_dates(read):
    lines, header = ["a,bot,2,1/2/2026", "a,bot,1,2/1/2026"], "dialogue,speaker,text,time"
    assert said(read(*lines, "b,bot,3,13/1/2026", header=header)) == ["1", "2", "3"]
    assert said(read(*lines, "b,bot,3,1/13/2026", header=header)) == ["2", "1", "3"]
    assert said(read(lines[0] + ",2", lines[1] + ",1", header=header + ",turn")) == ["1", "2"]


def test_every_missing_column_is_named_at_once(read):
    message = (
        r"no column 'dialogue'. Did you mean 'Chat ID'.*'text' \(--text\).*'Message'.*'speaker'.*'Sender'"
    )
    with pytest.raises(tctl.InputError, match=message):
        read("a,bot,hello", header="Chat ID,Sender,Message")


@strict
def test_ties_keep_the_order_of_a_file_that_is_in_order(read):
    lines, header = ["a,user,u,5,1", "a,bot,1,5,2", "a,bot,2,6,3"], "dialogue,speaker,text,timestamp,id"
    assert read(*lines, header=header).turns.tolist() == [1, 2]
    with pytest.raises(tctl.InputError, match=r"line 3.*does not show which came first.*--turn timestamp,id"):
        read(*lines[::-1], header=header)
    assert read(*lines[::-1], header=header, turn=["timestamp", "id"]).turns.tolist() == [1, 2]
    with pytest.warns(tctl.TctlWarning, match="In 1 dialogue, such as 'a', the file has rows out of order"):
        read(lines[2], *lines[:2], *(f"b,bot,{i},{i},0" for i in range(20)), header=header)
    with pytest.warns(tctl.TctlWarning, match="Kept 1 row with the same time, speaker and words"):
        read(*lines, lines[-1], header=header)


def test_folders_by_speaker_need_times(tmp_path):
    frame = pd.DataFrame(event_rows(random_chats(0, 1)))
    frame.to_parquet(tmp_path, partition_cols=["who"])
    assert everything(tctl.read_events(tmp_path, **NAMES)) == everything(tctl.read_events(frame, **NAMES))
    with pytest.raises(tctl.InputError, match="their order is lost"):
        tctl.read_events(tmp_path, **NAMES | {"turn": None})


@quiet
def test_the_commands_and_a_saved_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    chats = random_chats(1, 120)
    pd.DataFrame(event_rows(chats)).to_csv("events.csv", index=False)
    pd.DataFrame(chats)[["id", "score"]].to_csv("survey.csv", index=False)
    log = ["events.csv", "--speaker", "who", "--text", "message", "--turn", "at", "--numbers", "confidence"]
    survey = ["--scores", "survey.csv", "--scores-id", "id"]
    assert main(["fit", *log, *survey, "--method", "additive", "-o", "m.tctl"]) == 0
    assert "Matched every dialogue to a row of survey.csv" in capsys.readouterr().err
    again = tctl.read_events("events.csv", **tctl.load("m.tctl").read_options)
    assert everything(again) == everything(tctl.read_events("events.csv", **NAMES, numbers="confidence"))
    assert main(["score", "m.tctl", "events.csv", "--anchor", *survey, "-o", "turns.csv"]) == 0
    assert pd.read_csv("turns.csv").groupby("dialogue").reward.sum()["c0"] == pytest.approx(chats[0]["score"])
    assert main(["advise", *log, *survey]) == 0
    assert main(["score", "m.tctl", "events.csv", "--anchor", *survey, "-o", "survey.csv"]) == 2
    assert "is also an input" in capsys.readouterr().err


@quiet
@pytest.mark.parametrize("method", ["AdditiveReward", "ContentReward"])
def test_a_model_of_events_is_that_of_the_transcripts_and_runs_live(tmp_path, method):
    chats = [chat | {"truncated": False} for chat in random_chats(2, 150)]
    for chat in chats:
        chat["score"] = sum(message["content"] == "NA" for message in chat["messages"]) + len(
            chat["messages"]
        )
        chat["score"] += 3 * (chat["messages"][-1]["role"] == "user")
    rows = sorted(event_rows(chats, ["score"]), key=lambda row: int(row["dialogue"][1:]))
    getattr(tctl, method)().fit(tctl.read_events(rows, **NAMES)).save(tmp_path / "model")
    model, transcripts = tctl.load(tmp_path / "model"), tctl.read_transcripts(chats, dialogue="id")
    rewards = model.rewards(tctl.read_events(rows, **model.read_options))
    assert rewards.std() > 0
    assert rewards == pytest.approx(getattr(tctl, method)().fit(transcripts).rewards(transcripts), abs=1e-3)
    live = tctl.LiveRewards(model).rewards(chats[0]["messages"], done=True)
    assert live == pytest.approx(rewards[: len(live)], abs=1e-5)


@pytest.mark.parametrize(
    "flags", ["", "--state who --action message", "--state confidence --action message", "--text message"]
)
def test_an_event_log_gets_no_advice_for_the_user(tmp_path, capsys, flags):
    pd.DataFrame(event_rows(random_chats(0), ["score"])).to_csv(tmp_path / "events.csv", index=False)
    assert main(["advise", str(tmp_path / "events.csv"), *flags.split()]) == 2
    message = capsys.readouterr().err
    assert "utterance" in message
    assert "--speaker who" in message


def test_a_log_of_decisions_may_have_a_column_like_a_speaker():
    log = {"dialogue": [1, 1, 2, 2], "action": ["ask"] * 4}
    for role in (
        ["user", "user", "bot", "bot"],
        ["bot", "agent"] * 2,
        ["buyer", "seller"] * 2,
        [[1], [2]] * 2,
    ):
        assert tctl.read(log | {"role": role}).n_decisions == 4
    taking_turns = log | {"speaker": ["A", "B"] * 2}
    with pytest.raises(tctl.InputError, match=r"'A' and 'B' take turns.*speaker=None"):
        tctl.read(taking_turns)
    layout = tctl.read(taking_turns, speaker=None).layout
    assert tctl.read(taking_turns, **layout.read_options([], ["action"])).n_decisions == 4
