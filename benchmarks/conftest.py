"""The `race` fixture: times tctl and a peer in turn, checks that they agree, and guards their ratio."""

import compileall
import json
import os
import time
from pathlib import Path

import pytest

RECORDED = Path(__file__).parent / "recorded"
ALLOWED_DROP = 0.25
RESULTS = pytest.StashKey[list]()

# NumPy reads this once, on import. Without huge pages its large arrays are up to twice as slow.
os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "1")


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="store the measured ratios as the new reference")


def pytest_configure(config):
    config.stash[RESULTS] = []
    # As pip does for a user and for the peers. Under PYTHONDONTWRITEBYTECODE each command would do it again.
    compileall.compile_dir(Path(__file__).parents[1] / "tctl", quiet=1)


@pytest.fixture
def size(benchmark):
    """size(full, small) is `full`, or `small` in an untimed run (--benchmark-disable)."""
    return lambda full, small: small if benchmark.disabled else full


def wait_for_idle_threads():
    """BLAS threads spin for a while after their work, and would take a core from the next round."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def seconds(job, calls):
    start = time.perf_counter()
    for _ in range(calls):
        job()
    return (time.perf_counter() - start) / calls


@pytest.fixture
def race(benchmark, request):
    """race(ours, peer, agree, peer_name=..., target=...), where agree(our result, theirs) asserts.

    The ratio is the peer's best time over ours. The rounds alternate, so both sides meet the same noise.
    `calls` repeats a short job within a round. `target` is the project's goal for the ratio, if it has one.
    """

    def run(ours, peer, agree, *, peer_name, target=None, rounds=9, calls=1):
        if benchmark.disabled:
            agree(benchmark(ours), peer())
            return
        agree(ours(), peer())
        our_times, peer_times = [], []

        def peer_round():
            wait_for_idle_threads()
            peer_times.append(seconds(peer, calls))
            wait_for_idle_threads()

        benchmark.pedantic(lambda: our_times.append(seconds(ours, calls)), setup=peer_round, rounds=rounds)
        result = {
            "peer": peer_name,
            "peer_seconds": float(f"{min(peer_times):.3g}"),
            "seconds": float(f"{min(our_times):.3g}"),
            "ratio": float(f"{min(peer_times) / min(our_times):.3g}"),
            "target": target,
        }
        benchmark.extra_info.update(result)
        case = request.node.name.removeprefix("test_")
        request.config.stash[RESULTS].append((case, result))

        path = RECORDED / f"{request.path.stem.removeprefix('test_')}.json"
        recorded = json.loads(path.read_text()) if path.exists() else {}
        if request.config.getoption("--record"):
            path.write_text(json.dumps(recorded | {case: result}, indent=1, sort_keys=True) + "\n")
        elif case not in recorded:
            pytest.fail(f"{case} has no recorded ratio: run it once with --record", pytrace=False)
        elif result["ratio"] < (1 - ALLOWED_DROP) * recorded[case]["ratio"]:
            pytest.fail(
                f"{case} runs at {result['ratio']}× the speed of {peer_name}, "
                f"over {ALLOWED_DROP:.0%} below the recorded {recorded[case]['ratio']}×",
                pytrace=False,
            )

    return run


def pytest_terminal_summary(terminalreporter, config):
    if config.stash[RESULTS]:
        terminalreporter.section("tctl beside its peers")
    for case, result in config.stash[RESULTS]:
        target = f"target {result['target']:.3g}×" if result["target"] else ""
        terminalreporter.line(
            f"{case:<50}{1e3 * result['seconds']:>10.4g} ms{1e3 * result['peer_seconds']:>10.4g} ms"
            f"{result['ratio']:>8}×  {target:<13} {result['peer']}"
        )
