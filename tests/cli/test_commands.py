"""The command line, as a user or a script meets it."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from pyarrow import parquet

import tctl
from tctl.cli import main
from tests.inputs.logs import DSTC2_STATE, SIX_DIALOGUES

STATE = "--state food,area,price"


@pytest.fixture
def calls(run):
    run("simulate -n 300 -o calls.csv")
    run(f"fit calls.csv {STATE} --method tctl -o reward.tctl")
    return tctl.read("calls.csv", state=["food", "area", "price"])


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_demo(run):
    text = run("demo").out
    parts = (
        "What is your order number?",
        "held-out",
        "v2 scored better than v1",
        "The bot repeats itself",
        "Read these",
    )
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    length, reward = json.loads(run("demo --json --seed 1").out)["spearman"]
    assert reward["Spearman correlation"] > length["Spearman correlation"] + 0.2


def test_fit_and_score_give_the_librarys_numbers(run, calls):
    model = tctl.TCTL().fit(tctl.simulate.restaurant(300), warn=False)
    scores = table(run("score reward.tctl calls.csv").out)
    assert [row["dialogue"] for row in scores] == calls.ids
    assert [float(row["predicted"]) for row in scores] == pytest.approx(model.predict(calls), abs=1e-12)
    turns = json.loads(run("score reward.tctl calls.csv --turns --json").out)
    assert [row["reward"] for row in turns] == pytest.approx(model.rewards(calls), abs=1e-12)
    logged = [(row["dialogue"], row["turn"], row["action"]) for row in tctl.log_table(calls) if row["action"]]
    assert [(row["dialogue"], row["turn"], row["action"]) for row in turns] == logged


def test_fit_shows_its_held_out_correlation_beside_length(run, calls):
    expected = tctl.compare(calls, models=[tctl.RewardShaping(gamma=0.9, states=tctl.States(final=[]))])
    command = f"fit calls.csv {STATE} --method shaping --gamma 0.9 --final ''"
    summary = json.loads(run(command + " --json").out)
    assert (summary["spearman"], summary["length_spearman"]) == (
        expected.best.overall.spearman,
        expected.length.overall.spearman,
    )
    text = run(command).out
    assert all(
        part in text for part in (f"{expected.best.overall.spearman:.3f}", "length alone", "worse than")
    )


def test_fit_keeps_the_best_method(run, calls):
    summary = json.loads(run(f"fit calls.csv {STATE} --final '' --gamma 0.9 -o best.tctl --json").out)
    rows = summary["comparison"]
    assert {row["method"] for row in rows} == {*tctl.rewards.METHODS, "length alone"}
    assert (
        tctl.load("best.tctl").name == max(rows[:-1], key=lambda row: row["spearman"])["method"] == "additive"
    )
    assert "better than their length alone" in summary["verdict"][0]


def test_fit_on_a_tiny_log_says_that_it_is_unchecked(run):
    Path("six.csv").write_bytes(SIX_DIALOGUES.read_bytes())
    result = run("fit six.csv --state slot --method tctl --completed ''")
    assert "too few" in result.out
    assert "n/a" not in result.out
    assert "no completion flags" in result.err


def test_fit_and_score_dstc2(run, real_logs):
    log = shlex.quote(str(real_logs / "dstc2-train.csv"))
    summary = json.loads(run(f"fit {log} --state {','.join(DSTC2_STATE)} --method tctl -o m.tctl --json").out)
    assert summary["length_spearman"] == pytest.approx(0.47, abs=0.02)
    assert len(table(run(f"score m.tctl {log}").out)) == 1612


def test_a_model_remembers_its_columns_and_rules(run):
    Path("log.csv").write_text("id,n,level,act,stars\na,5,1,x,1\na,7,2,y,1\nb,1,9,z,4\n")
    Path("new.csv").write_text("id,n,level,act,stars,score\nc,3,8,y,junk,junk\n")
    run(
        "fit log.csv --method tctl --dialogue id --turn n --action act --score stars --state level "
        "--bins level=5, --merge act:x,y=xy -o m.tctl"
    )
    assert (
        repr(tctl.load("m.tctl").states)
        == "States(bins={'level': (5.0,)}, merge={'act': {'x': 'xy', 'y': 'xy'}})"
    )
    (row,) = table(run("score m.tctl new.csv --turns --start-bonus").out)
    assert (row["dialogue"], row["turn"], row["act"], float(row["reward"])) == (
        "c",
        "3",
        "y",
        pytest.approx(3),
    )


def test_anchored_rewards_sum_to_the_scores_in_the_models_column(run):
    Path("log.csv").write_text("dialogue,s,action,stars\na,1,x,1\na,2,y,1\nb,1,y,4\nc,1,y,-99\n")
    run("fit log.csv --state s --score stars --missing=-99 --method additive -o m.tctl")
    rewards = [float(row["reward"]) for row in table(run("score m.tctl log.csv --anchor").out)]
    predicted = float(table(run("score m.tctl log.csv").out)[2]["predicted"])
    assert [sum(rewards[:2]), *rewards[2:]] == pytest.approx([1, 4, predicted])


def test_score_mentions_states_that_the_model_never_saw(run, calls):
    Path("new.csv").write_text("dialogue,food,area,price,action\n1,0,0,0,greet\n")
    assert "100% of the decisions" in run("score reward.tctl new.csv").err


def test_ids_stay_text_in_csv_and_exact_elsewhere(run, calls):
    ids = ["=1+1", "@x", "-3", "+a", "\x1b[2J", 'a,"b"', "line\nbreak"]
    rows = [
        {"dialogue": i, "food": "empty", "area": "empty", "price": "empty", "action": "close"} for i in ids
    ]
    Path("odd.jsonl").write_text("\n".join(map(json.dumps, rows)))
    written = [row["dialogue"] for row in table(run("score reward.tctl odd.jsonl").out)]
    assert written == ["'=1+1", "'@x", "-3", "'+a", "\\x1b[2J", 'a,"b"', "line\\nbreak"]
    run("score reward.tctl odd.jsonl -o out.parquet")
    assert parquet.read_table("out.parquet")["dialogue"].to_pylist() == ids
    assert [row["dialogue"] for row in json.loads(run("score reward.tctl odd.jsonl --json").out)] == ids


@pytest.mark.parametrize("name", ["log.csv", "log.tsv", "log.jsonl", "log.parquet"])
def test_simulate_writes_a_log_that_reads_back(run, calls, name):
    run(f"simulate -n 20 --seed 4 --policy reward.tctl --greedy --epsilon 0.2 --user confuse=0.4 -o {name}")
    user, policy = tctl.simulate.RestaurantUser(confuse=0.4), tctl.load("reward.tctl").greedy_policy
    expected = tctl.simulate.restaurant(20, seed=4, policy=policy, epsilon=0.2, user=user)
    assert (
        tctl.log_table(tctl.read(name, state=expected.features)).to_dict()
        == tctl.log_table(expected).to_dict()
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("fit calls.csv -o reward.tctl", "--state"),
        ("fit calls.csv --state fod -o reward.tctl", "Did you mean 'food'?"),
        (f"fit calls.csv {STATE} --method tctl --gamma 2 -o reward.tctl", "gamma"),
        (f"fit calls.csv {STATE} --score '' -o reward.tctl", "No dialogue has a score"),
        (f"fit calls.csv {STATE} --bins food -o reward.tctl", "--bins"),
        (f"fit calls.csv {STATE} --seed -1 -o reward.tctl", "seed"),
        (f"fit calls.csv {STATE} -o ./calls.csv", "also an input"),
        (f"fit calls.csv {STATE} -o nowhere/reward.tctl", "folder does not exist"),
        (f"fit calls.csv {STATE} -o other.csv", "does not open as a tctl model"),
        ("fit calls.csv --features other.csv:f -o other.csv", "also an input"),
        ("score reward.tctl calls.csv --features other.csv:f -o other.csv", "also an input"),
        ("fit other.csv --state slot --gamma 7", "gamma must be"),
        (f"advise calls.csv {STATE} --final food", "unrecognized arguments: --final"),
        ("score calls.csv reward.tctl", "not a tctl model"),
        ("score reward.tctl absent.csv -o calls.csv", "no such file"),
        ("score reward.tctl calls.csv -o reward.tctl", "also an input"),
        ("score reward.tctl calls.csv -o out.xlsx", "cannot write .xlsx"),
        ("simulate -n 0 -o calls.csv", "at least 1"),
        ("simulate --user confuse=2 -o calls.csv", "between 0 and 1"),
        ("simulate --user mood=1", "--user"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_no_file(run, calls, command, message):
    Path("other.csv").write_bytes(SIX_DIALOGUES.read_bytes())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command, status=2)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_fit_replaces_a_model_or_an_empty_file(run, calls):
    Path("empty").touch()
    for name in ("reward.tctl", "empty"):
        run(f"fit calls.csv {STATE} --method paradise -o {name}")
        assert tctl.load(name).name == "paradise"


def test_a_repeated_list_option_extends(run, calls):
    run("fit calls.csv --state food --state area,price --final food --final area --method tctl -o m.tctl")
    model = tctl.load("m.tctl")
    assert (model.read_options["state"], model.states.final) == (["food", "area", "price"], ("food", "area"))
    ranked = json.loads(
        run("features calls.csv --state food --candidates area --candidates price --json").out
    )
    assert {result["feature"] for result in ranked["features"]} == {"area", "price"}
    assert "noise_2" in run("simulate tutor --noise-features 2 --noise-features 3").out


@pytest.fixture
def chats(run):
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    runs = [{"task": i // 2, "trial": i % 2, "score": i, "messages": messages} for i in range(4)]
    Path("chats.json").write_text(json.dumps(runs))


def test_repeated_id_fields_extend(run, chats):
    run("fit chats.json --dialogue task --dialogue trial -o m.tctl")
    assert tctl.load("m.tctl").read_options["dialogue"] == ["task", "trial"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef f(messages:", "SyntaxError: '(' was never closed (st.py, line 2)"),
        ("import absent", "st.py, line 1: ModuleNotFoundError"),
        ("def f(messages):\n    return {}['mood']", "st.py, line 2: KeyError: 'mood'"),
    ],
)
def test_a_fault_in_the_features_file_gets_its_line(run, chats, source, message):
    Path("st.py").write_text(source)
    assert message in run("fit chats.json --features st.py:f", status=2).err


def test_anchoring_says_when_the_sum_is_discounted(run, calls):
    result = run("score reward.tctl calls.csv --anchor")
    assert "discount of 0.99 a turn" in result.err
    rewards = [float(row["reward"]) for row in table(result.out)][: calls.lengths[0]]
    assert sum(reward * 0.99**turn for turn, reward in enumerate(rewards)) == pytest.approx(calls.score[0])
    run(f"fit calls.csv {STATE} --method additive -o reward.tctl")
    assert run("score reward.tctl calls.csv --anchor").err == ""


def test_an_unreliable_evaluation_says_where_its_figures_come_from(run, calls):
    text = run("evaluate reward.tctl calls.csv --greedy").out
    assert "come from a model counted from this log. The log cannot confirm them" in text


def test_features_prints_no_wide_table(run):
    run("simulate -n 100000 -o calls.csv")
    text = run("features calls.csv --state food --candidates area,price,turn").out
    assert "expected cumulative reward (ECR)" in text
    assert 0 < max(len(line) for line in text.splitlines() if " food=" in line) < 100


def shell(arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(tctl.__file__).parents[1])} | environment
    command = f"{shlex.quote(sys.executable)} -m tctl {arguments}"
    return subprocess.run(command, shell=True, capture_output=True, env=environment)


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
class TestStreams:
    @pytest.mark.parametrize("redirection", ["/dev/stdout >>", "/dev/fd/3 3>>"])
    def test_appending_keeps_what_was_there(self, run, redirection):
        Path("log.txt").write_text("earlier\n")
        assert shell(f"simulate -n 2 -o {redirection} log.txt").returncode == 0
        assert Path("log.txt").read_text() == "earlier\n" + run("simulate -n 2").out

    def test_a_label_that_stdout_cannot_encode_is_escaped(self, run):
        rows = "".join(f"{i},日本,x,{i % 2}\n" for i in range(40))
        Path("log.csv").write_text(f"dialogue,s,action,score\n{rows}", encoding="utf-8")
        result = shell("advise log.csv --state s", PYTHONIOENCODING="cp1252")
        assert (result.returncode, b"s=\\u65e5\\u672c" in result.stdout) == (0, True)

    def test_closed_streams(self, run, calls):
        result = shell("simulate >&-")
        assert (result.returncode, result.stderr[:23]) == (2, b"tctl: stdout is closed.")
        assert shell("score reward.tctl calls.csv --anchor 2>&-").stdout.startswith(b"dialogue,")


def test_a_reader_that_stops_early_is_no_error():
    command = [sys.executable, "-m", "tctl", "simulate", "-n", "20000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"dialogue,turn,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_importing_tctl_loads_no_heavy_library():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, tctl; print(*sys.modules)"], text=True
    )
    assert not {"pyarrow", "rich", "pandas", "scipy"} & set(loaded.split())


def test_subpackages_can_be_reached_from_a_bare_import():
    code = "import tctl; tctl.errors.InputError, tctl.io.read, tctl.rewards.METHODS, tctl.simulate.tutor"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_command_imports_only_what_it_needs(tmp_path):
    def loaded(*arguments):
        code = "import atexit, sys, tctl.cli; atexit.register(lambda: print(*sys.modules)); tctl.cli.main()"
        return set(subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split())

    assert "numpy" not in loaded("--version")
    log = str(tmp_path / "log.csv")
    assert not {"pandas", "tctl.cli.fit"} & loaded("simulate", "-n", "50", "-o", log)
    assert not {"pandas", "tctl.transcripts"} & loaded("fit", log, "--state", "food")


def test_a_users_function_may_still_use_pandas(tmp_path):
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, tctl.simulate.shop_chats(30))))
    (tmp_path / "own.py").write_text(
        "import pyarrow\ndef state(messages): return {'n': len(pyarrow.table({'a': [1]}).to_pandas())}"
    )
    command = [sys.executable, "-m", "tctl", "review", "chats.jsonl", "--features", "own.py:state"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


def test_a_model_remembers_how_its_log_spelt_no_action(tmp_path, capsys):
    log, saved = tmp_path / "log.csv", str(tmp_path / "model.tctl")
    log.write_text("dialogue,s,action,score\n1,a,ask,1\n1,b,NA,\n2,a,ask,5\n2,c,NA,\n")
    assert main(["fit", str(log), "--state", "s", "--missing=NA", "-o", saved]) == 0
    capsys.readouterr()
    assert main(["score", saved, str(log), "--turns"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + 2


def test_the_first_error_about_an_export_gives_the_options_that_read_it(run):
    rows = [f"c{i},3/9/2026 14:05,{who},café {i % 3}" for i in range(60) for who in ("Customer", "Bot")]
    Path("log.csv").write_text("\n".join(["Chat ID,Timestamp,Sender,Message", *rows]), encoding="cp1252")
    Path("ratings.csv").write_text("Conversation,Rating\n" + "".join(f"c{i},{i % 3}\n" for i in range(60)))
    command = "fit log.csv --scores ratings.csv --method additive"
    error = run(command, status=2).err
    options = "--dialogue 'Chat ID' --speaker Sender --text Message --score Rating --scores-id Conversation"
    assert f"add: {options}." in error
    assert "The columns are ['Chat ID', 'Timestamp', 'Sender', 'Message']" in error
    assert "cp1252" in run(f"{command} {options}", status=2).err
    assert "Dialogues: 60. Scored: 60." in run(f"{command} {options} --encoding cp1252").out


def test_an_error_about_missing_options_lists_the_names_in_the_log(run, calls):
    assert "'food', 'area', 'price'" in run("fit calls.csv", status=2).err
    assert "'food', 'area', 'price'" in run(f"fit calls.csv {STATE} --score ''", status=2).err
    runs = [{"messages": chat["messages"], "eval": {"passed": True}} for chat in tctl.simulate.shop_chats(5)]
    Path("runs.json").write_text(json.dumps(runs))
    assert "'eval.passed'" in run("fit runs.json", status=2).err
