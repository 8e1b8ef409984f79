"""Help leads with examples that parse, and names every option."""

import re
import shlex

import pytest

from tctl.cli import _COMMANDS, build_parser, main


def shown(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    return capsys.readouterr().out


@pytest.mark.parametrize("command", _COMMANDS)
def test_help_leads_with_examples_and_names_every_option(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    brief = shown(capsys, command, "--help")
    examples = re.findall(r"^  tctl (.*)", "\n".join(brief.splitlines()[:14]), re.MULTILINE)
    assert examples
    for example in examples:
        assert build_parser([command]).parse_args(shlex.split(example)).run.__module__.endswith(command)
    assert len(brief.splitlines()) <= 66
    whole = shown(capsys, command, "--help-all") if "--help-all" in brief else brief
    options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", whole, re.MULTILINE)
    assert set(options) <= set(re.findall(r"--[\w-]+", brief))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv", "dialogue,action,score\n1,ask,5\n"),
        ("log.jsonl", '{"score": 5, "messages": [{"role": "assistant", "content": "Hi"}]}'),
    ],
)
def test_a_missing_release_column_is_blamed_on_its_own_option(name, text, tmp_path, capsys):
    (tmp_path / name).write_text(text)
    assert main(["releases", str(tmp_path / name), "--state", "", "--by", "nope"]) == 2
    assert "Name the right one with --by." in capsys.readouterr().err
