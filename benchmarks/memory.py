"""Measures the peak memory of reading a large log and fitting TCTL to it, and how the time grows.

    python -m benchmarks.memory [--decisions 1e8] [--format parquet]

The log is simulated into a temporary folder. It is read by a fresh process, whose peak resident size
includes the interpreter and the libraries. Linux only.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

import tctl
from tctl.io.write import save_table

DIALOGUES_PER_FILE = 120_000
MOST_BYTES = 6e9
SLACK_BYTES = 300e6
MOST_GROWTH = 12


def write_log(folder, n_decisions, kind):
    """Simulate files until they hold this many decisions. Returns the state columns."""
    part = 0
    while n_decisions > 0:
        corpus = tctl.simulate.restaurant(DIALOGUES_PER_FILE, seed=part)
        table = tctl.log_table(corpus).to_arrow().drop_columns("propensity")
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns["dialogue"] = compute.binary_join_element_wise(str(part), table["dialogue"], "-")
        save_table(tctl.Table(columns), folder / f"part-{part}.{kind}")
        n_decisions, part = n_decisions - corpus.n_decisions, part + 1
    return corpus.features


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def seconds_per_decision(files, state):
    """After one file, which pays for the imports."""
    tctl.TCTL().fit(tctl.read(files[0], state=state), warn=False)
    start = time.perf_counter()
    corpus = tctl.read(files, state=state)
    tctl.TCTL().fit(corpus, warn=False)
    return (time.perf_counter() - start) / corpus.n_decisions


def measure(folder, state):
    start = time.perf_counter()
    corpus = tctl.read(folder, state=state)
    read, reading_peak = time.perf_counter(), peak_bytes()
    tctl.TCTL().fit(corpus, warn=False)
    fitted, peak = time.perf_counter(), peak_bytes()

    tables = (corpus, corpus.transitions, corpus.states, corpus.actions)
    arrays = (value for table in tables for value in vars(table).values())
    size = sum(array.nbytes for array in arrays if isinstance(array, (np.ndarray, pa.Array)))
    limit = 3 * size + SLACK_BYTES
    print(corpus)
    print(f"corpus: {size / 1e6:,.0f} MB, with a {corpus.steps.itemsize}-byte code a decision")
    print(f"read: {read - start:.2f} s, peak {reading_peak / 1e6:,.0f} MB (limit {limit / 1e6:,.0f} MB)")
    print(f"fit: {fitted - read:.2f} s, peak {peak / 1e6:,.0f} MB (limit {MOST_BYTES / 1e6:,.0f} MB)")
    return reading_peak <= limit and peak <= MOST_BYTES


def in_fresh_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def grows_evenly(folder, state):
    files = sorted(folder.iterdir())
    rounds = [
        [in_fresh_process(seconds_per_decision, some, state) for some in (files, files[::10])]
        for _ in range(3)
    ]
    whole, tenth = np.min(rounds, axis=0)
    print(f"ten times the input takes {10 * whole / tenth:.1f} times as long (limit {MOST_GROWTH})")
    return 10 * whole / tenth <= MOST_GROWTH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--decisions", type=float, default=1e8)
    parser.add_argument("--format", choices=["parquet", "csv", "jsonl"], default="parquet")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        state = write_log(Path(name), args.decisions, args.format)
        results = in_fresh_process(measure, name, state), grows_evenly(Path(name), state)
    sys.exit(not all(results))
