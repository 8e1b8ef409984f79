"""Reading and writing a large file show how far they are, and stop at Ctrl-C."""

import gzip
import os
import threading
from contextlib import contextmanager
from itertools import pairwise

import openpyxl
import pytest

import tctl
from tctl._util import files
from tctl.io import sources, write
from tctl.io.formats import frames, textfile, workbook

LOG = tctl.log_table(tctl.simulate.restaurant(3000))


@pytest.fixture
def bar(monkeypatch):
    """Each step of progress as a share of the total, and None when the bar is taken down."""
    steps = []

    @contextmanager
    def recorded(title, total=None, *, delay=0):
        try:
            yield lambda n_done: steps.append(n_done / total)
        finally:
            steps.append(None)

    for module in (sources, write):
        monkeypatch.setattr(module, "progress", recorded)
    monkeypatch.setattr(textfile, "BLOCK_BYTES", 1 << 17)
    monkeypatch.setattr(frames, "BATCH_ROWS", 3000)
    monkeypatch.setattr(write, "_ROWS_AT_ONCE", 3000)
    monkeypatch.setattr(write, "_ROW_GROUP", 3000)
    return steps


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_bar_fills_in_small_steps(kind, bar, tmp_path):
    path = tmp_path / f"log.{kind}"
    for work in (lambda: write.save_table(LOG, path), lambda: tctl.read(path), lambda: tctl.read(tmp_path)):
        bar.clear()
        work()
        assert bar.pop() is None
        assert sum(bar) == pytest.approx(1)
        assert 0 <= min(bar) <= max(bar) < 0.2


def test_the_bar_of_a_packed_file_counts_its_stored_bytes(bar, tmp_path):
    write.save_table(LOG, tmp_path / "log.csv")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress((tmp_path / "log.csv").read_bytes(), 0))
    bar.clear()
    tctl.read(tmp_path / "log.csv.gz")
    assert min(bar[:-1]) >= 0
    assert sum(bar[:-1]) == pytest.approx(1)


def test_a_large_file_goes_to_the_disk_in_parts(bar, tmp_path, monkeypatch):
    sizes = [0]
    monkeypatch.setattr(files, "_MOST_UNSYNCED_BYTES", 1 << 18)
    monkeypatch.setattr(os, "fsync", lambda file: sizes.append(os.fstat(file).st_size))
    write.save_table(LOG, tmp_path / "log.csv")
    assert sizes[-1] == (tmp_path / "log.csv").stat().st_size > 1 << 20
    assert max(after - before for before, after in pairwise(sizes)) < 1 << 19


def test_an_error_takes_the_bar_down(bar, tmp_path):
    (tmp_path / "log.csv").write_text("dialogue,action,score\n1,ask,five\n" + "2,ask,5\n" * 100_000)
    with pytest.raises(tctl.InputError, match="five") as kept_alive:
        tctl.read(tmp_path / "log.csv", n_threads=1)
    assert bar[-1] is None, kept_alive


def test_ctrl_c_does_not_wait_for_a_workbook_to_load(tmp_path, monkeypatch):
    import python_calamine

    released, loaded = threading.Event(), threading.Event()

    class SlowWorkbook:
        @staticmethod
        def from_path(path):
            released.wait(10)
            loaded.set()
            raise OSError

    @contextmanager
    def interrupting(title, *, delay):
        def advance(n_done):
            raise KeyboardInterrupt

        yield advance

    openpyxl.Workbook().save(tmp_path / "log.xlsx")
    monkeypatch.setattr(python_calamine, "CalamineWorkbook", SlowWorkbook)
    monkeypatch.setattr(workbook, "progress", interrupting)
    with pytest.raises(KeyboardInterrupt):
        tctl.read(tmp_path / "log.xlsx")
    assert not loaded.is_set()
    released.set()
