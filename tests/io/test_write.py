"""CSV keeps users' text inert, and JSON and Parquet keep it exact."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from tctl import Table
from tctl.io import write
from tctl.io.export import coded


def written(columns, kind, n_threads=None):
    file = io.BytesIO()
    write.write_table(Table(columns), file, kind, n_threads)
    return file.getvalue()


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *(
            (text, "'" + text)
            for text in ("=1+1", "+A1", "-2+3", "@SUM(A1)", " -A1", "\xa0-A1", "＝1", '"=1')
        ),
        *((text, text) for text in ("-3", "+0.5", "-1e-05", "a-b", "a=b", 'a, "b"', "café", "1;-2")),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1", r"\t=1"),
        ("\x1b[2J\r\n\u202e", r"\x1b[2J\r\n\u202e"),
    ],
)
def test_csv_cannot_hold_formulas_or_control_characters(text, cell, kind):
    content = written({text: pa.array([text, None, "b"], kind), "n": [-1.5, None, 2]}, "csv").decode()
    assert list(csv.reader(io.StringIO(content))) == [[cell, "n"], [cell, "-1.5"], ["", ""], ["b", "2"]]


@given(st.lists(st.tuples(st.none() | st.text(), st.floats(), st.booleans())))
def test_json_and_parquet_are_exact(rows):
    names = ('a"\x1b', "number", "flag")
    columns = {
        name: pa.array([row[i] for row in rows], kind)
        for i, (name, kind) in enumerate(zip(names, ("string", "f8", "bool"), strict=True))
    }
    expected = [
        dict(zip(names, (text, x if np.isfinite(x) else None, flag), strict=True)) for text, x, flag in rows
    ]
    assert repr(json.loads(written(columns, "json"))) == repr(expected)
    lines = written(columns, "jsonl").decode("ascii").split("\n")
    assert all(line.isprintable() for line in lines)
    assert list(map(json.loads, lines[:-1])) == expected
    assert parquet.read_table(pa.py_buffer(written(columns, "parquet")))[0].to_pylist() == [
        row[0] for row in rows
    ]


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl"])
def test_batches_and_threads_change_nothing(kind, monkeypatch):
    columns = {"id": ["a", "b,c", "=d"] * 20, "reward": np.arange(60) % 4 / 2}
    whole = written(columns, kind)
    monkeypatch.setattr(write, "_ROWS_AT_ONCE", 7)
    assert written(columns, kind, 3) == whole


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl", "parquet"])
@pytest.mark.parametrize("n_rows", [0, 5, 300])
def test_coded_columns_are_written_as_plain_ones(kind, n_rows, monkeypatch):
    monkeypatch.setattr(write, "_ROWS_AT_ONCE", 70)
    monkeypatch.setattr(write, "_ROW_GROUP", 70)
    monkeypatch.setattr(write, "_MOST_LABELS", 10)
    rows = np.arange(n_rows)
    columns = {
        "id": coded([f"-{i}x" for i in range(100)], rows // 3),
        "scattered": coded([str(i) for i in range(256)], (rows * 85).astype(np.uint8), rows % 7 == 0),
        "label": coded(["a", "b,c", "=d"], rows % 3, rows >= 140),
        "score": coded([0.5, None, 2.0], rows % 3),
        "turn": pa.array((rows % 9 - 128).astype(np.int8), mask=rows % 11 == 0),
        "time": pa.array(rows + 2**62),
    }
    plain = {
        name: pa.array(c.to_pylist(), getattr(c.type, "value_type", c.type)) for name, c in columns.items()
    }
    content = written(columns, kind)
    if kind == "parquet":
        assert parquet.read_table(pa.py_buffer(content)).equals(pa.table(plain))
        return
    assert content == written(plain, kind)
    if kind == "json":
        assert json.loads(content) == pa.table(plain).to_pylist()
