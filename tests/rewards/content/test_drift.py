"""A content model marks what it cannot judge, and leaves ordinary conversations in peace."""

import csv
import io
import json

import pytest

import tctl
from tctl.cli import main


def run(said="that works thanks", tool="search", result="found it", confidence=0.5, score=5):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return {
        "score": score,
        "messages": [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
            {"role": "assistant", "content": "Try this."},
            {"role": "user", "content": said, "confidence": confidence},
        ],
    }


USUAL = [run(), run("it is still broken", confidence=0.9, score=1)] * 20


def read(runs):
    return tctl.read_transcripts(runs, numbers=["confidence"])


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (run("that is still great", confidence=1.0), ""),
        (run(""), ""),
        (run("还是坏的，请再试一次"), "new words"),
        (run(tool="refund"), "new tool"),
        (run(tool="refund", result="Error: no such tool"), "new label in action"),
        (run(confidence=90), "far number in confidence"),
    ],
)
def test_each_reason(odd, reason):
    model = tctl.ContentReward().fit(read(USUAL), warn=False)
    assert model.unlike(read([run(), odd, run()])).tolist() == ["", reason, ""]


def test_the_command_fills_the_column(tmp_path, capsys):
    model, log = tmp_path / "m.tctl", tmp_path / "log.jsonl"
    tctl.ContentReward().fit(read(USUAL), warn=False).save(model)
    log.write_text("\n".join(map(json.dumps, [run(), run(tool="refund")])))
    assert main(["score", str(model), str(log), "--turns"]) == 0
    printed = capsys.readouterr()
    assert [row["unlike"] for row in csv.DictReader(io.StringIO(printed.out))] == [""] * 2 + ["new tool"] * 2
    assert "1 of 2, most often for the reason 'new tool'" in printed.err
