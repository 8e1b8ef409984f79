"""The commands, as a shell runs them: each time includes starting Python and reading the log.

No other tool does their jobs, so the yardstick is the fastest parse of the same file, in a warm process.
Only `fit` on conversations has a rival, a script of scikit-learn.
"""

import json
import subprocess
import sys

import orjson
import pytest
from pyarrow import compute, csv, parquet

from benchmarks.chat_shapes import chats

STATE = "--state food,area,price"
RIVAL = """
import sys, orjson
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

runs = [orjson.loads(line) for line in open(sys.argv[1], "rb")]
texts = [" ".join(message.get("content") or "" for message in run["messages"]) for run in runs]
words, scores = HashingVectorizer(ngram_range=(1, 2)).transform(texts), [run["score"] for run in runs]
ridge = Ridge(solver="sparse_cg")
print(spearmanr(cross_val_predict(ridge, words, scores), scores).statistic)
ridge.fit(words, scores)
"""


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE)
    return done.stdout and json.loads(done.stdout)


def shell(line, folder):
    return lambda: python("-m", "tctl", *line.split(), "--json", folder=folder)


@pytest.fixture(scope="module")
def timed(pytestconfig):
    return not pytestconfig.getoption("--benchmark-disable")


@pytest.fixture(scope="module")
def calls(tmp_path_factory, timed):
    """A folder with a million calls, and the model that `fit` chooses for them."""
    folder = tmp_path_factory.mktemp("calls")
    shell(f"simulate -n {1_000_000 if timed else 5000} --noise 0.5 -o calls.csv", folder)()
    shell(f"fit calls.csv {STATE} -o model.tctl", folder)()
    yield folder
    (folder / "calls.csv").unlink()


@pytest.fixture(scope="module")
def conversations(tmp_path_factory, timed):
    """A folder with 30,000 conversations, and the model that `fit` chooses for them."""
    folder = tmp_path_factory.mktemp("conversations")
    lines = map(orjson.dumps, chats(180_000 if timed else 6000))
    (folder / "chats.jsonl").write_bytes(b"\n".join(lines))
    shell("fit chats.jsonl -o model.tctl", folder)()
    return folder


def n_decisions(table):
    return compute.sum(compute.not_equal(table["action"], "")).as_py()


@pytest.fixture
def beside_parsing_calls(race, calls):
    def run(line, right, most_parses=None):
        def agree(printed, table):
            assert right(printed, table)

        target, parse = most_parses and 1 / most_parses, lambda: csv.read_csv(calls / "calls.csv")
        race(shell(line, calls), parse, agree, peer_name="pyarrow, parsing only", target=target, rounds=3)

    return run


@pytest.fixture
def beside_parsing_chats(race, conversations):
    def parse():
        with open(conversations / "chats.jsonl", "rb") as lines:
            return [orjson.loads(line)["score"] for line in lines]

    def run(line, right):
        def agree(printed, scores):
            assert right(printed, scores)

        race(shell(line, conversations), parse, agree, peer_name="orjson, parsing only", rounds=3)

    return run


def test_tctl_fit_on_1M_calls(beside_parsing_calls):
    def has_learnt(printed, table):
        return printed["decisions"] == n_decisions(table) and printed["spearman"] > printed["length_spearman"]

    beside_parsing_calls(f"fit calls.csv {STATE} -o again.tctl", has_learnt, most_parses=2.5)


def test_tctl_advise_on_1M_calls(beside_parsing_calls):
    beside_parsing_calls(f"advise calls.csv {STATE}", lambda printed, _: printed["changes"], most_parses=3)


def test_tctl_features_on_1M_calls(beside_parsing_calls):
    def ranks_both(printed, _):
        return {row["feature"] for row in printed["features"]} == {"area", "price"}

    line = "features calls.csv --state food --candidates area,price"
    beside_parsing_calls(line, ranks_both, most_parses=2.5)


def test_tctl_score_on_1M_calls(beside_parsing_calls, calls):
    def a_row_per_decision(_, table):
        return parquet.read_metadata(calls / "turns.parquet").num_rows == n_decisions(table)

    line = "score model.tctl calls.csv --turns -o turns.parquet"
    beside_parsing_calls(line, a_row_per_decision, most_parses=2.5)


def test_tctl_fit_on_30k_conversations(race, conversations):
    def ranks_as_well(printed, their_spearman):
        assert printed["spearman"] > their_spearman - 0.05

    race(
        shell("fit chats.jsonl -o again.tctl", conversations),
        lambda: python("-c", RIVAL, "chats.jsonl", folder=conversations),
        ranks_as_well,
        peer_name="a script that cross-validates scikit-learn's hashing and ridge",
        target=2,
        rounds=2,
    )


def test_tctl_review_on_30k_conversations(beside_parsing_chats):
    def finds_the_failures(printed, _):
        return "A tool call fails" in [problem["description"] for problem in printed["problems"]]

    beside_parsing_chats("review chats.jsonl", finds_the_failures)


def test_tctl_releases_on_30k_conversations(beside_parsing_chats):
    def counts_them_all(printed, scores):
        return sum(release["n_dialogues"] for release in printed["releases"]) == len(scores)

    beside_parsing_chats("releases chats.jsonl --by release", counts_them_all)


def test_tctl_score_on_30k_conversations(beside_parsing_chats, conversations):
    def a_row_per_conversation(_, scores):
        return parquet.read_metadata(conversations / "scores.parquet").num_rows == len(scores)

    beside_parsing_chats("score model.tctl chats.jsonl -o scores.parquet", a_row_per_conversation)
