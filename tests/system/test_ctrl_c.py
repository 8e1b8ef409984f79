"""Ctrl-C stops a long call within a second, and its helper threads too.

The second is of processor time, which other programs on the machine do not use up.
"""

import gc
import itertools
import json
import signal
import sys
import threading
import time

import numpy as np
import pytest

import tctl
from tctl._core.runtime.interrupts import checkpoint
from tctl._util import parallel
from tctl.rewards import METHODS
from tests.inputs.chats import conversations
from tests.inputs.mdps import grid_world

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
N_THREADS = 2


@pytest.fixture(autouse=True)
def no_collector_callbacks():
    """Hypothesis leaves one behind, and Python drops an interrupt that arrives inside it."""
    callbacks = gc.callbacks[:]
    gc.callbacks.clear()
    yield
    gc.callbacks[:] = callbacks


@pytest.fixture(autouse=True)
def interrupt_again_if_python_drops_it(monkeypatch):
    """It does so inside the callback that forgets a finished thread, which no library can prevent."""
    report = sys.unraisablehook

    def hook(unraisable):
        if unraisable.exc_type is KeyboardInterrupt and "weakref callback" in (unraisable.err_msg or ""):
            signal.setitimer(signal.ITIMER_PROF, 0.01)
        else:
            report(unraisable)

    monkeypatch.setattr(sys, "unraisablehook", hook)


def seconds_to_stop(job, after):
    """Repeats `job` until it has had `after` seconds, and interrupts it. Counts every thread."""
    threads = set(threading.enumerate())
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    due = time.process_time() + after
    try:
        signal.setitimer(signal.ITIMER_PROF, after)
        while time.process_time() < due + 30:
            job()
        pytest.fail("the interrupt was lost")
    except KeyboardInterrupt:
        for thread in set(threading.enumerate()) - threads:
            thread.join()
        return time.process_time() - due
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@pytest.fixture(scope="module")
def wide():
    """Nearly every decision has a state of its own."""
    return tctl.simulate.tutor(2000, 5, noise_features=[30] * 6)


@pytest.fixture(scope="module")
def wandering():
    """Long walks on a grid, whose MDP mixes slowly."""
    rng, n, length, side = np.random.default_rng(0), 100, 3000, 100
    moves = rng.integers(4, size=(n, length))
    taken = np.where(rng.random((n, length)) < 0.5, moves, rng.integers(4, size=(n, length)))
    x, y = (
        (rng.integers(side, size=(n, 1)) + np.cumsum(np.array(step)[taken], axis=1)) % side
        for step in ([1, -1, 0, 0], [0, 0, 1, -1])
    )
    columns = {
        "dialogue": np.arange(n).repeat(length),
        "x": x.ravel(),
        "y": y.ravel(),
        "action": np.roll(moves, -1, axis=1).ravel(),
        "score": rng.normal(size=n).repeat(length),
        "completed": rng.integers(2, size=n).repeat(length),
    }
    return tctl.read(columns, state=["x", "y"])


FITS = {
    **{name: (method, {}) for name, method in METHODS.items()},
    "monte_carlo": (tctl.TCTL, {"evaluation": "monte_carlo"}),
    "lspi": (tctl.TCTL, {"learner": "lspi"}),
    "features": (tctl.TCTL, {"basis": "features"}),
}
STUDIES = {
    "compare": lambda log, **how: tctl.compare(log, **how),
    "learning_curve": lambda log, **how: tctl.learning_curve(log, [len(log) // 2], repeats=1000, **how),
    "learning_curve of any model": lambda log, **how: tctl.learning_curve(
        log, [len(log) // 2], models=[tctl.AdditiveReward()], **how
    ),
    "advise": lambda log, **how: tctl.advise(log, **how),
    "evaluate": lambda log, **how: tctl.evaluate(lambda state: None, log, **how),
    "convergence": lambda log, **how: tctl.convergence(log, min_count=1, max_cuts=20, warn=False, **how),
    "rank_features": lambda log, **how: tctl.rank_features(
        log, state=log.features[-2:-1], candidates=log.features[-1:], min_count=1, warn=False, **how
    ),
    "select_features": lambda log, **how: tctl.select_features(
        log, state=log.features[-2:-1], candidates=log.features[-1:], min_count=1, warn=False, **how
    ),
}


@pytest.mark.parametrize("log", ["wide", "wandering"])
@pytest.mark.parametrize("name", FITS)
def test_a_fit_stops(name, log, request):
    corpus, (method, params) = request.getfixturevalue(log), FITS[name]
    model = method(n_threads=N_THREADS, **params)
    assert seconds_to_stop(lambda: model.fit(corpus, warn=False), after=0.3) < 1


@pytest.mark.parametrize("log", ["wide", "wandering"])
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_stops(name, log, request):
    corpus = request.getfixturevalue(log)
    assert seconds_to_stop(lambda: STUDIES[name](corpus, n_threads=N_THREADS), after=0.6) < 1


def test_solve_stops():
    model = grid_world(400)
    assert seconds_to_stop(lambda: tctl.solve(*model, 0.9999, n_threads=N_THREADS), after=0.3) < 1


@pytest.mark.parametrize("caller_waits", [False, True])
def test_a_helper_thread_leaves_its_piece(caller_waits):
    both, rounds = threading.Barrier(2), itertools.count()

    def work(index):
        both.wait()
        if threading.current_thread() is threading.main_thread():
            if caller_waits:
                return
            raise KeyboardInterrupt
        if caller_waits:
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        while next(rounds) < 10_000:
            time.sleep(0.001)
            checkpoint()

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            parallel.run(work, 2, 2)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert next(rounds) < 10_000


@pytest.mark.parametrize("options", [{}, {"features": tctl.transcript_features}])
@pytest.mark.parametrize("name", ["runs.json", "runs.jsonl"])
def test_reading_transcripts_stops(tmp_path, name, options):
    lines = [json.dumps(run) for run in conversations(100, most_turns=24)] * 400
    (tmp_path / name).write_text(f"[{','.join(lines)}]" if name == "runs.json" else "\n".join(lines))
    assert seconds_to_stop(lambda: tctl.read_transcripts(tmp_path / name, **options), after=0.3) < 1
