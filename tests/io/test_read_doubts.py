"""Logs that could be misread in silence give the clean result, or a message that names the cause."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tctl
from tctl.io.formats import frames, textfile
from tests.io.test_read import lines, rows

H = "dialogue,s,action,score\n"
NOTED = "dialogue,s,action,score,note\n"


@pytest.fixture
def read(tmp_path):
    def from_text(content, name="log.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        return tctl.read(tmp_path / name, state=["s"], **options)

    return from_text


def column(corpus, name):
    return tctl.log_table(corpus)[name].tolist()


@pytest.mark.parametrize("word", ["NA", "NULL"])
def test_a_log_with_a_word_for_its_gaps(tmp_path, word):
    state = (simulated := tctl.simulate.restaurant(60)).features
    frame = tctl.log_table(simulated).to_pandas().sample(frac=1, random_state=0)
    frame["group"] = frame.dialogue.map(lambda name: [None, "ann", "bo"][int(name) % 3])
    clean = tctl.read(frame, state=state)
    frame.to_csv(tmp_path / "r.csv", index=False, na_rep=word)
    for options in ({}, {"missing": [word]}):
        found = tctl.read(tmp_path / "r.csv", state=state, **options)
        assert rows(found) == rows(clean)
        assert np.array_equal(found.group, clean.group)
        ours, theirs = (tctl.RewardShaping().fit(corpus, warn=False) for corpus in (found, clean))
        assert np.array_equal(ours.rewards(found), theirs.rewards(clean))


def test_real_labels_are_not_taken_for_gaps(read):
    corpus = read("dialogue,s,action,group\n1,NA,null,NA\n1,a,,NA\n2,a,ask,NA\n2,a,null,NA\n")
    assert column(corpus, "action") == ["null", None, "ask", "null", None]
    assert (column(corpus, "s")[0], corpus.group.tolist()) == ("NA", [0, 0])
    assert column(read(H + "1,a,0,0\n1,a,1,0\n2,a,0,3\n", missing=[0]), "action") == [
        "0",
        "1",
        None,
        "0",
        None,
    ]


@pytest.mark.parametrize("code", ["NA", "null", "#REF!"])
def test_declared_codes_cover_actions_and_groups(read, code):
    content = "dialogue,s,action,group\n1,a,ask,ann\n1,b,?,?\n2,a,ask,?\n3,a,ask,?\n"
    corpus = read(content.replace("?", code), missing=[code])
    assert rows(corpus) == rows(read(content.replace("?", "")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (H + "1,a,ask,1\n1,b,NA,1\n", "line 3, column 'action'.*could be an action.*--missing NA"),
        (H + "".join(f"{i},a,NA,1\n{i},b,NA,1\n" for i in range(10)), "line 2.*could be an action"),
        (H + "1,a,ask,1\nNA,NA,NA,NA\n", "line 3.*neither an id nor an action"),
        ("1,a,ask,1\n2,b,ask,2\n" + H + "x7,a,ask,3\n", "line 1: .*data above the header"),
        ("Calls\nc1,a,bye,2\n" + H + "x7,a,ask,3\n", "line 2: .*data above the header"),
        ("c1,a,ask,\n" + H + "x7,a,ask,3\n", "line 1: .*data above the header"),
        (NOTED + '1,a,ask,1,"I want\n2,a,ask,2,foo\n3,a,ask,3,pizza 12"\n4,a,ask,4,x', "line 2: a quotation"),
        (NOTED + '1,a,ask,1,x\r\n2,a,ask,2,"\r\n\r\n3,a,ask,3,"', "line 3: a quotation"),
        (H + '1,a,ask,1\n2,",ask,2\n3,",ask,3\n', "line 3: a quotation"),
        (H + "1,a,ask,1\nTotal,-,-,3\n", "line 3.*'Total' looks like a totals row"),
        (H + "1,a,1,1\n2,a,2,2\nTotal,2,2,3\n", "line 4.*a totals row"),
        (H + "1,a,1,1\n2,a,2,2\nMean,,1.5,1.5\n", "line 4.*a totals row"),
        (H + "1,a,ask,1\nGrand total:,2,2,3\n,,,\n\n", "line 3.*a totals row"),
        *[
            (H + f"{name},a,ask,1\n", "line 2, column 'dialogue'.*rounded")
            for name in ("1.23456789012346E+18", "1.23457E+018", "1.2345678901234568e+18", "1.23457e+11")
        ],
        (H + "#REF!,a,ask,1\n", "line 2, column 'dialogue': '#REF!' is a spreadsheet's error"),
        (H + "#N/A,a,ask,1\n", "line 2, column 'dialogue'.*spreadsheet's error"),
        (H + "1,a,ask,1\n1,#DIV/0!,ask,1\n", "line 3, column 's'.*spreadsheet's error"),
        (H + "1,a,#NAME?,1\n", "line 2, column 'action'.*spreadsheet's error"),
        *[
            (f"dialogue,s,action,completed\n1,a,ask,{error}\n", "column 'completed'.*spreadsheet's error")
            for error in ("#WERT!", "#NV", "Err:502")
        ],
        ("dialogue;s;action;score\n1;a;ask;987\n2;a;ask;2.500\n", "line 3.*thousands separator"),
        ("dialogue,s,action,turn\n1,a,ask,1 May 10:00\n", "not a number. .*an ISO time.*turn=None"),
        (H + "1,a,ask,1\n2,a,ask,1\n１,a,ask,1\n", "line 4.*the id '１' differs from '1' only in the width"),
        (H, "log.csv has no rows"),
    ],
)
@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
def test_a_doubt_is_named(read, content, message, block_bytes, monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", block_bytes)
    with pytest.raises(tctl.InputError, match=message):
        read(content)


def test_row_names_from_r(read):
    with pytest.raises(tctl.InputError, match=r"line 2: .*row\.names=FALSE"):
        read(H + '"1",1,a,ask,1\n"2",2,a,ask,2\n')


@pytest.mark.parametrize(
    "title", ["Calls,,,", "2027,,,", "Call,Context,System,Rating", "Exported,2027-01-02,by,ann", ",,,3.5"]
)
def test_titles_are_not_data(read, title):
    assert read(f"{title}\n{H}1,a,ask,1\n").ids == ["1"]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "note",
    ["Hi\nwell, yes, no, maybe, so", "a\nb,c", "f()\n\t\t\t\treturn", '{\n""a"":1,b,c,d,e', "a,b,c,d,e\n"],
)
def test_real_quoted_line_breaks(read, note, separator):
    start, end = (NOTED + '1,a,ask,1,"').replace(",", separator), '"\n2,a,ask,2,\n'.replace(",", separator)
    assert read(start + note + end).ids == ["1", "2"]


def test_what_only_resembles_a_fault(read):
    corpus = read(H + "1e+05,#N/A,#1,1\n#12,Err:502,ask,2\nsum,a,ask,3\nsum,a,ask,3\n")
    assert (corpus.ids, column(corpus, "s")[:3:2]) == (["1e+05", "#12", "sum"], ["#N/A", "Err:502"])
    assert read("dialogue;s;action;score\n1;a;ask;2.500\n2;a;ask;0.5\n").score.tolist() == [2.5, 0.5]


def test_a_decimal_comma_joins_its_twin(read):
    corpus = read("dialogue\ts\taction\n1\t0,5\ta\n1\t0.5\ta\n1\t1,2\ta\n")
    assert column(corpus, "s")[:3] == ["0,5", "0,5", "1,2"]


def test_a_group_called_na_is_a_group(read):
    corpus = read("dialogue,s,action,group\n1,a,ask,EU\n2,a,ask,NA\n3,a,ask,NA\n")
    assert corpus.group.tolist() == [0, 1, 1]


@pytest.mark.parametrize("extra", [{}, {"note": "x"}])
@pytest.mark.parametrize("row", [0, 250])
def test_keys_spelt_differently(read, extra, row):
    clean = [{"dialogue": i, "s": "a", "action": "ask", "my_score": i} | extra for i in range(300)]
    expected = rows(tctl.read(clean, state=["s"], score="my_score"))
    for old, new in (
        ("dialogue", "Dialogue"),
        ("s", " s"),
        ("action", "actioN"),
        ("my_score", "my score"),
        ("my_score", "my_Score"),
    ):
        records = list(clean)
        records[row] = {new if key == old else key: value for key, value in clean[row].items()}
        assert rows(tctl.read(records, state=["s"], score="my_score")) == expected
        assert rows(read(lines(*map(json.dumps, records)), "log.jsonl", score="my_score")) == expected

    assert len(read(lines(*map(json.dumps, [*clean, {}])), "log.jsonl").ids) == 300
    clean[row] = {"call": 1, "move": "ask"}
    with pytest.raises(tctl.InputError, match=f"line {row + 1}: the row has none of the log's keys"):
        read(lines(*map(json.dumps, clean)), "log.jsonl")
    with pytest.raises(tctl.InputError, match=f"row {row} .*none of the log's keys"):
        tctl.read(clean, state=["s"])


def test_two_spellings_in_one_row_are_two_columns():
    records = [
        {"dialogue": 1, "action": "a", "score": 1, "Score": 5},
        {"dialogue": 2, "action": "a", "Score": 5},
    ]
    np.testing.assert_array_equal(tctl.read(records, state=[]).score, [1, np.nan])


@pytest.fixture
def frame():
    return pd.DataFrame({"dialogue": [4, 6, 8], "s": list("xyz"), "action": "ask", "score": [1.0, 2, 3]})


def test_pandas_own_forms(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "BATCH_ROWS", 2)
    expected, path = rows(tctl.read(frame, state=["s"])), tmp_path / "log.parquet"
    assert rows(tctl.read(frame.to_dict(), state=["s"])) == expected
    frame.drop(columns="dialogue").set_axis(pd.RangeIndex(4, 10, 2, name="dialogue")).to_parquet(path)
    assert rows(tctl.read(path, state=["s"])) == expected
    months = pd.Series(pd.PeriodIndex(["2027-01", None, "2027-02"], freq="M"))
    for values, labels in (
        (months, ["2027-01", "", "2027-02"]),
        (pd.cut([1, 9, 3], [0, 2, 4]), ["(0, 2]", "", "(2, 4]"]),
    ):
        assert column(tctl.read(frame.assign(s=values), state=["s"]), "s")[::2] == labels
    frame.assign(s=months).to_parquet(path)
    for source, message in (
        (path, "column 's'.*as text"),
        (pa.table(frame.assign(s=months)), "column 's'.*as text"),
        (frame.assign(score=datetime.timedelta(seconds=3)), "column 'score': the value is a time"),
        (frame.assign(dialogue=["a", "b", 1.2345678901234567e18]), "row 2.*rounded"),
    ):
        with pytest.raises(tctl.InputError, match=message):
            tctl.read(source, state=["s"])


def test_folders_give_the_columns_they_are_named_after(frame, tmp_path):
    frame = frame.assign(who=["a/b", "a/b", None], completed=[0, 1, 1])
    frame.to_parquet(tmp_path / "p", partition_cols=["who", "completed"])
    assert sorted(rows(tctl.read(tmp_path / "p", state=["s"], group="who"))) == rows(
        tctl.read(frame, state=["s"], group="who")
    )
    split = frame.assign(dialogue=4, score=1, completed=[None, None, "no"])
    split.to_parquet(tmp_path / "q", partition_cols=["completed"])
    with pytest.raises(tctl.InputError, match="Add a turn column"):
        tctl.read(tmp_path / "q", state=["s"])


def test_paths_that_would_lose_or_repeat_rows(frame, tmp_path):
    for name in ("a.csv", "b.txt", "c.csv.xz"):
        frame.to_csv(tmp_path / name, index=False)
    with pytest.warns(tctl.TctlWarning, match=r"Left out 2 of the files .*b\.txt"):
        assert tctl.read(tmp_path, state=["s"]).n_decisions == 3
    damaged = frame.rename(columns={"score": "scoré"}).to_parquet().replace("é".encode(), b"\xff\xff")
    (tmp_path / "d.parquet").write_bytes(damaged)
    for source, message in (
        ("", "path is empty"),
        ([tmp_path / "a.csv", f"{tmp_path}/../{tmp_path.name}/a.csv"], "in the log twice"),
        (tmp_path / "c.csv.xz", "cannot unpack .xz"),
        (tmp_path / "d.parquet", "cannot be read as Parquet"),
    ):
        with pytest.raises(tctl.InputError, match=message):
            tctl.read(source, state=["s"])


@pytest.mark.parametrize("code", ["0", "-1", "transfer"])
def test_a_scores_code_is_still_an_action_and_a_group(read, code):
    rows = (f"{i},a,ask,{i + 1},{code}\n{i},b,{code},{i + 1},{code}\n" for i in range(12))
    corpus = read("dialogue,s,action,score,group\n" + "".join(rows), missing=[code])
    assert (corpus.n_decisions, set(corpus.group.tolist())) == (24, {0})


@pytest.mark.parametrize(
    "rows",
    [
        'dialogue,s,text,action,score\n1,a,"1,2,3\n4,5,6",ask,1\n',
        'dialogue,s,action,text\n1,a,ask,"Your total:\n$1,200 for 1,000 of 2,000 seats"\n',
        'dialogue,s,action,text\nc1,a,ask,"def f():\n  g(a,b,c,d)"\n',
    ],
)
def test_quoted_lines_that_only_have_a_rows_width_are_text(read, rows):
    assert read(rows).n_decisions == 1


def test_a_dialogue_called_mean_is_no_total(read):
    assert read(H + "mean,a,x,1\nmode,a,x,2\nmean,b,x,1\nmode,b,x,2\n").ids == ["mean", "mode"]
    assert read(H + "mode,a,x,2\nmean,a,y,1\n").ids == ["mode", "mean"]
    assert read(H + "mean,a,1,2\nmode,a,1,1\n").ids == ["mean", "mode"]
    assert read(H + "mode,a,x,2\ntotal,a,y,1\ntotal,b,z,1\n").ids == ["mode", "total"]


def test_a_folder_that_names_an_experiment_is_no_column(tmp_path):
    (tmp_path / "reward=shaped").mkdir()
    (tmp_path / "reward=shaped/log.csv").write_text(H + "1,a,ask,1\n")
    assert tctl.read(tmp_path, state=["s"]).reward is None
