"""Times every command and public call on logs of awkward shapes, to find the worst gap. It has no peers.

python -m benchmarks.sweep tables|chats [--turns N] [--shapes NAME ...] [--jobs NAME ...]
"""

import _thread
import argparse
import contextlib
import io
import json
import pickle
import tempfile
import threading
import time
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
from pyarrow import parquet

import tctl
from benchmarks.chat_shapes import chats
from benchmarks.tables import print_table
from benchmarks.test_read import make_log
from tctl import trainers
from tctl.cli import main

LIMIT_SECONDS = 20
TABLES = {
    "plain": {},
    "100,000_states": {"columns": 5, "labels": 10},
    "500_actions": {"actions": 500},
    "30_columns": {"columns": 30, "labels": 2},
    "1_turn": {"turns": 1},
    "10,000_turns": {"turns": 10_000},
}
# Shapes with much text have a tenth of the turns.
CHATS = {
    "plain": {},
    "long_messages": {"words": 2000},
    "Chinese": {"chinese": True},
    "500_turns": {"turns": 500},
    "large_results": {"result_rows": 1000},
    "10,000_tasks": {"tasks": 10_000, "turns": 3},
    "30_numbers": {"numbers": 30},
}


def command(line):
    def run():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            status = main(line.split())
        if status > 1:
            raise KeyboardInterrupt if status == 130 else tctl.InputError(errors.getvalue())

    return run


def table_jobs(n_turns, shape):
    table = make_log(n_turns, **shape)
    table = table.append_column("completed", [np.asarray(table["score"]) > 2])
    state = table.column_names[2:-3]
    parquet.write_table(table, "log.parquet")
    corpus, rows = tctl.read(table, state=state), table[:10_001].to_pylist()

    def online(model):
        for row, after in pairwise(rows):
            model.step_reward(row, row["action"], after, first=False, done=False)

    yield "read", lambda: tctl.read(table, state=state)
    yield "log_table", lambda: tctl.log_table(corpus)
    yield "pickle a corpus", lambda: pickle.loads(pickle.dumps(corpus))
    for name, method in tctl.rewards.METHODS.items():
        model = method()
        yield f"{name}.fit", lambda model=model: model.fit(corpus)
        yield f"{name}.predict", lambda model=model: model.predict(corpus)
        yield f"{name}.rewards", lambda model=model: model.rewards(corpus, anchor=True)
        yield f"{name}.step_reward × 10,000 new", lambda model=model: online(model)
        yield f"{name}.greedy_policy.table", lambda model=model: model.greedy_policy.table()
        yield f"{name}.policy.act × 10,000", lambda model=model: [model.policy.act(row) for row in rows]
        yield f"{name}.save and load", lambda model=model: (model.save("m.tctl"), tctl.load("m.tctl"))
    yield "tctl.fit with LSPI", lambda: tctl.TCTL(learner="lspi").fit(corpus)
    yield "compare", lambda: tctl.compare(corpus)
    yield "learning_curve, 30 splits", lambda: tctl.learning_curve(corpus, [len(corpus) // 2], repeats=30)
    yield "estimate_mdp", lambda: tctl.estimate_mdp(corpus)
    yield "convergence", lambda: tctl.convergence(corpus)
    yield "select_features", lambda: tctl.select_features(corpus, state=state[:1], candidates=state[1:])
    yield "evaluate", lambda: tctl.evaluate(lambda state: "act_0", corpus)
    log, first, rest = f"log.parquet --state {','.join(state)}", state[0], ",".join(state[1:])
    yield "tctl fit --report", command(f"fit {log} -o m.tctl --report fit.html")
    yield "tctl audit", command("audit m.tctl log.parquet")
    yield "tctl score --turns", command("score m.tctl log.parquet --turns -o rewards.csv")
    yield "tctl features", command(f"features log.parquet --state {first} --candidates {rest}")
    yield "tctl advise", command(f"advise {log}")
    yield "tctl review", command(f"review {log}")


def chat_jobs(n_turns, shape):
    is_wordy = shape.keys() & {"words", "result_rows"}
    runs = list(chats(n_turns // 10 if is_wordy else n_turns, **shape))
    Path("log.jsonl").write_text("\n".join(json.dumps(run, ensure_ascii=False) for run in runs), "utf-8")
    numbers = [f"n{i}" for i in range(shape.get("numbers", 0))]
    corpus = tctl.read_transcripts("log.jsonl", numbers=numbers)
    some = [run["messages"] for run in runs[: len(runs) // 10 + 1]]

    def online(model):
        for messages in some:
            live, so_far = tctl.LiveRewards(model), []
            for message in messages:
                if message["role"] == "assistant" and len(so_far) > 1:
                    live.reward(so_far)
                so_far.append(message)

    yield "read_transcripts of a file", lambda: tctl.read_transcripts("log.jsonl", numbers=numbers)
    yield "read_transcripts of a list", lambda: tctl.read_transcripts(runs, numbers=numbers)
    for name, model in {
        "additive": tctl.AdditiveReward(),
        "learnt states": tctl.AdditiveReward(states=tctl.States(learn=True)),
        "content": tctl.ContentReward(),
    }.items():
        yield f"{name}.fit", lambda model=model: model.fit(corpus)
        yield f"{name}.rewards", lambda model=model: model.rewards(corpus)
        yield f"{name}, live, on a tenth", lambda model=model: online(model)
        yield f"{name}, advantages of a tenth", lambda model=model: trainers.advantages(model, some)
        yield f"{name}.save and load", lambda model=model: (model.save("m.tctl"), tctl.load("m.tctl"))
    log = "log.jsonl" + f" --numbers {','.join(numbers)}" * bool(numbers)
    yield "tctl audit", command("audit m.tctl log.jsonl")
    yield "tctl score --turns", command("score m.tctl log.jsonl --turns -o rewards.csv")
    yield "tctl fit", command(f"fit {log} -o m.tctl")
    yield "tctl review --report", command(f"review {log} --report review.html")
    yield "tctl releases", command(f"releases {log} --by release")
    yield "tctl advise --learn-states", command(f"advise {log} --learn-states")


def timed(job):
    alarm = threading.Timer(LIMIT_SECONDS, _thread.interrupt_main)
    start = time.perf_counter()
    alarm.start()
    try:
        job()
    except KeyboardInterrupt:
        return f"over {LIMIT_SECONDS}"
    except tctl.InputError, tctl.NotFittedError:
        return "refused"
    finally:
        alarm.cancel()
    return f"{time.perf_counter() - start:.3f}"


KINDS = {"tables": (table_jobs, TABLES, 200_000), "chats": (chat_jobs, CHATS, 60_000)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--turns", type=int, help="of the whole log")
    parser.add_argument("--shapes", nargs="+", choices=TABLES | CHATS)
    parser.add_argument("--jobs", nargs="+", default=[""], help="only jobs whose names hold one of these")
    args = parser.parse_args()
    warnings.simplefilter("ignore", tctl.TctlWarning)
    jobs, shapes, usual_turns = KINDS[args.kind]
    seconds = {}
    for shape in args.shapes or shapes:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for name, job in jobs(args.turns or usual_turns, shapes[shape]):
                if any(part in name for part in args.jobs):
                    seconds.setdefault(name, []).append(timed(job))
                elif name.endswith((".fit", ".save and load")):
                    timed(job)  # Later jobs need the model and its file.
    header = ["Seconds", *(shape.replace("_", " ") for shape in args.shapes or shapes)]
    print_table(header, [[name, *row] for name, row in seconds.items()])
