"""`read` on logs of many shapes, beside the faster of pyarrow and polars.

A peer loads the columns, codes the ids and the labels, finds the distinct states and takes one score per
dialogue. It puts interleaved rows in order. Unlike `read`, it checks nothing and codes no transitions.
"""

import io
import time
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import compute, csv, json, parquet

import tctl
from tctl.io.export import decision_table
from tctl.io.write import write_table


def make_log(n_rows, turns=10, columns=3, labels=4, actions=8, long_ids=False, interleaved=False, scores=5):
    rng = np.random.default_rng(0)
    dialogue, turn = np.divmod(np.arange(n_rows), turns)
    n_dialogues = dialogue[-1] + 1

    def words(stem, count):
        return pa.array([f"{stem}_{i}" for i in range(count)]).take(rng.integers(count, size=n_rows))

    ids = [rng.bytes(32).hex() if long_ids else f"c{i}" for i in rng.permutation(n_dialogues)]
    score = rng.integers(1, scores + 1, n_dialogues).astype(float) if scores else rng.normal(size=n_dialogues)
    log = {"dialogue": pa.array(ids).take(dialogue), "turn": turn}
    log |= {f"s{i}": words("value", labels) for i in range(columns)}
    table = pa.table(log | {"action": words("act", actions), "score": score[dialogue]})
    return table.take(rng.permutation(n_rows)) if interleaved else table


def with_arrow(load, state, interleaved):
    table = load()
    coded = {name: compute.dictionary_encode(table[name]) for name in ("dialogue", *state, "action")}
    coded = pa.table(coded).unify_dictionaries()
    codes = {name: pa.chunked_array([c.indices for c in coded[name].chunks]) for name in coded.column_names}
    table = pa.table(codes | {"turn": table["turn"], "score": table["score"]})
    if interleaved:
        table = table.sort_by([("dialogue", "ascending"), ("turn", "ascending")])
    scores = table.group_by("dialogue").aggregate([("score", "max")])["score_max"]
    return len(table), len(table.group_by(state).aggregate([])), scores.to_numpy()


def with_polars(load, state, interleaved):
    frame = (
        load().lazy().with_columns(pl.col("dialogue", *state, "action").cast(pl.Categorical).to_physical())
    )
    frame = (frame.sort("dialogue", "turn") if interleaved else frame).collect()
    scores = frame.group_by("dialogue").agg(pl.col("score").max())["score"]
    return len(frame), frame.select(state).n_unique(), scores.to_numpy()


def stored(table, kind, folder):
    """The log as `read` takes it, and functions that load it for pyarrow and for polars."""
    path, frame = folder / f"log.{kind}", pl.from_arrow(table)
    if kind == "csv":
        frame.write_csv(path)
        return path, partial(csv.read_csv, path), partial(pl.scan_csv, path)
    if kind == "jsonl":
        frame.write_ndjson(path)
        return path, partial(json.read_json, path), partial(pl.scan_ndjson, path)
    if kind == "parquet":
        parquet.write_table(table, path)
        labels = table.column_names[2:-1]
        return path, partial(parquet.read_table, path, read_dictionary=labels), partial(pl.scan_parquet, path)
    if kind == "polars":
        return frame, frame.to_arrow, lambda: frame
    frame = table.to_pandas(strings_to_categorical=kind == "categorical")
    return frame, partial(pa.table, frame), partial(pl.from_pandas, frame)


def fastest(peers):
    def seconds(name):
        start = time.perf_counter()
        peers[name]()
        return time.perf_counter() - start

    name = min(peers, key=lambda name: min(seconds(name) for _ in range(3)))
    return name, peers[name]


SHAPES = {
    "CSV": ("csv", {}),
    "100,000_states": ("csv", {"columns": 5, "labels": 10}),
    "100,000_labels": ("csv", {"columns": 1, "labels": 100_000}),
    "500_actions": ("csv", {"actions": 500}),
    "30_state_columns": ("csv", {"columns": 30, "labels": 2}),
    "one-turn_dialogues": ("csv", {"turns": 1}),
    "10,000-turn_dialogues": ("csv", {"turns": 10_000}),
    "interleaved_rows": ("csv", {"interleaved": True}),
    "long_ids": ("csv", {"long_ids": True}),
    "continuous_scores": ("csv", {"scores": None}),
    "Parquet": ("parquet", {}),
    "JSON_Lines": ("jsonl", {}),
    "pandas": ("pandas", {}),
    "pandas_categorical": ("categorical", {}),
    "polars": ("polars", {}),
}


def race_to_read(race, shape, n_rows, folder, **options):
    kind, settings = SHAPES[shape]
    table = make_log(n_rows, **settings)
    state = table.column_names[2:-2]
    source, for_arrow, for_polars = stored(table, kind, folder)
    job = (state, "interleaved" in settings)
    name, peer = fastest(
        {"pyarrow": partial(with_arrow, for_arrow, *job), "polars": partial(with_polars, for_polars, *job)}
    )

    def agree(corpus, theirs):
        assert (corpus.n_decisions, len(corpus.states)) == theirs[:2]
        assert np.array_equal(np.sort(corpus.score), np.sort(theirs[2]))

    race(lambda: tctl.read(source, state=state), peer, agree, peer_name=name, **options)


@pytest.mark.parametrize("shape", SHAPES)
def test_read_1M_rows(race, size, shape, tmp_path):
    race_to_read(race, shape, size(1_000_000, 2000), tmp_path, rounds=5)


@pytest.mark.parametrize("shape", ["CSV", "Parquet", "JSON_Lines", "pandas"])
def test_read_2000_rows(race, shape, tmp_path):
    race_to_read(race, shape, 2000, tmp_path, calls=10)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_write_1M_rewards(race, size, kind):
    corpus = tctl.read(make_log(size(1_000_000, 2000)), state=["s0"])
    table = decision_table(corpus, reward=tctl.TCTL().fit(corpus, warn=False).rewards(corpus))
    frame = table.to_polars()

    def written(write):
        file = io.BytesIO()
        write(file)
        return file

    def agree(*files):
        ours, theirs = ((pl.read_csv if kind == "csv" else pl.read_ndjson)(file.getvalue()) for file in files)
        assert ours.equals(theirs)

    race(
        partial(written, lambda file: write_table(table, file, kind)),
        partial(written, frame.write_csv if kind == "csv" else frame.write_ndjson),
        agree,
        peer_name="polars",
        rounds=3,
    )
