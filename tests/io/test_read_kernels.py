"""The reader's kernels equal plain Python."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tctl
from tctl._core.text.csv_cells import split_cells
from tctl._core.text.dialogue_rows import agree, destinations
from tctl._core.text.joined_cells import joined_cells
from tctl._core.text.quotes import whole_rows
from tctl._core.text.row_codes import RowCoder, run_starts
from tctl.io import cells
from tctl.io.formats import textfile

VALUES = {
    pa.string(): ["", "\0", "a", "ab", "b" * 8, "b" * 9, "c" * 16],
    pa.binary(): [None, b"", b"a", b"d" * 17, b"e" * 255, b"e" * 300],
    pa.bool_(): [True, False],
    pa.int16(): [0, 256],
    pa.int32(): [0, -1, None],
    pa.int64(): [0, 1, 2**40],
}


@given(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=6), st.integers(1, 700), st.randoms())
def test_codes_and_runs(kinds, n, random):
    rng = np.random.default_rng(random.getrandbits(32))
    columns = [
        pa.array(VALUES[kind], kind).take(rng.integers(len(VALUES[kind]), size=n + 1))[1:] for kind in kinds
    ]
    table = list(zip(*(column.to_pylist() for column in columns), strict=True))
    known = {}
    codes, new = cells.distinct(columns)
    assert codes.tolist() == [known.setdefault(row, len(known)) for row in table]
    assert new.tolist() == [table.index(row) for row in known]
    starts = run_starts(cells.memory(columns), n)
    assert starts.tolist() == [i for i in range(n) if i == 0 or table[i] != table[i - 1]]


def test_a_coder_remembers_as_it_grows():
    coder, known, rng = RowCoder(), {}, np.random.default_rng(0)
    for longest in (1, 3, 1, 20, 2):
        texts = [str(i) * (1 + i % longest) for i in rng.integers(60_000, size=30_000).tolist()]
        codes, _ = cells.distinct([pa.array(texts)], coder)
        assert codes.tolist() == [known.setdefault(text, len(known)) for text in texts]


@pytest.mark.parametrize("layout", [4, -1, [0, 1], [0, 3, 9], [0, 900, 2], [-1, 0, 1]])
def test_columns_that_overrun_their_bytes_are_refused(layout):
    column = (np.zeros(4, np.uint8), layout if isinstance(layout, int) else np.array(layout, np.int32))
    for kernel in (RowCoder().code, run_starts):
        with pytest.raises(ValueError, match="column"):
            kernel([column], 2)


@given(st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 2))))
def test_agree_and_destinations(runs):
    owners, values = np.array(runs, np.int32).reshape(-1, 2).T.copy()
    held, conflict = {}, -1
    for i, (owner, value) in enumerate(runs):
        if 0 <= owner < 5 and value and held.setdefault(owner, value) != value:
            conflict = i
            break
    agreed = np.zeros(5, np.int32)
    assert agree(agreed, owners, values, 0) == conflict
    assert agreed.tolist() == [held.get(owner, 0) for owner in range(5)]

    rows = np.repeat(owners, values).tolist()
    expected = [100 * owner + rows[:i].count(owner) if 0 <= owner < 5 else -1 for i, owner in enumerate(rows)]
    assert destinations(100 * np.arange(5), owners, values).tolist() == expected


@given(
    st.lists(st.sampled_from(["a", "1", ",", ",1", "\n", "\r", "\n1,"]), max_size=6).map("".join),
    st.integers(0, 2),
    st.integers(0, 2),
)
def test_quotes_around_whole_rows_are_found(inside, before, after):
    text, width = "1," * before + f'"{inside}"' + ",1" * after, before + 1 + after
    rows = [line.split(",") for line in text.splitlines() if line]
    numeric = {tuple(i for i, cell in enumerate(row) if cell[:1] == "1" and i != before) for row in rows}
    expected = len(rows) > 1 and {*map(len, rows)} == {width} and len(numeric) == 1 and numeric != {()}
    assert whole_rows(memoryview(bytearray(text.encode())), ord(","), width, True)[1] == expected


@given(st.text('a,"\n\r ', max_size=30), st.integers(0, 30))
def test_text_is_cut_between_rows(text, n):
    def parsed(text, **options):
        return [
            [cell.strip(" ") for cell in row] for row in csv.reader(io.StringIO(text, newline=""), **options)
        ]

    block = bytearray(text[:n].encode())
    end, _ = whole_rows(memoryview(block), ord(","), 3, False)
    first, rest = parsed(block[:end].decode()), parsed(text[end:], skipinitialspace=True)
    assert first + rest == parsed(text, skipinitialspace=True)
    if '"' not in text:
        assert end >= text[:n].rfind("\n") + 1


_CELLS = [
    "",
    "a",
    " ",
    "茶",
    "b" * 33,
    '""',
    '"a,b"',
    '"a""b"',
    '"\r\n"',
    'a"b',
    '"a"b"c',
    '"' + "c," * 40 + '"',
]


@given(
    st.one_of(
        st.text('a,"\n\r ', min_size=1, max_size=40),
        st.builds(
            lambda rows, times, end: end.join(map(",".join, rows * times)),
            st.lists(st.tuples(*[st.sampled_from(_CELLS)] * 3), min_size=1, max_size=9),
            st.integers(1, 40),
            st.sampled_from(["\n", "\r", "\r\n", "\n\n", "\n ,\r\n"]),
        ),
    ),
    st.lists(st.integers(0, 2), min_size=1, unique=True),
)
def test_cells_are_split_as_python_splits_them(text, kept):
    lines = io.StringIO(text, newline="").readlines()
    reader, rows, wrong, done = csv.reader(lines), [], 0, 0
    for row in reader:
        written, done = "".join(lines[done : reader.line_num]), reader.line_num
        if len(row) in (0, 3):
            rows.append(row or [""] * 3)
        elif written.removesuffix("\n").removesuffix("\r").strip(' ,"'):
            wrong = len(row)
            break
    block = memoryview(bytearray(text.encode()))
    # The reader refuses a quotation mark that is never closed before it gets here.
    assume(not whole_rows(memoryview(bytearray(block)), ord(","), 99, True)[1])
    n_rows, wrong_width, buffers = split_cells(block, ord(","), 3, kept, pa.allocate_buffer)
    columns = [pa.Array.from_buffers(pa.string(), n_rows, [None, *pair]).to_pylist() for pair in buffers]
    assert (columns, wrong_width) == ([[row[i] for row in rows] for i in kept], wrong)


@pytest.mark.parametrize("seed", range(24))
def test_what_python_writes_is_read_back(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    pieces = ["a", "茶", " b", ",", ";", "\t", '"', "\r", "\n", "\r\n", "long " * 13]
    said = ["x" + "".join(rng.choice(pieces, rng.integers(6))) for _ in range(200)]
    separator, end = ",;\t|"[seed % 4], ["\n", "\r\n", "\r"][seed % 3]
    lines = []
    for row in [("dialogue", "unread", "action", "bot_text"), *(("d", text, "ask", text) for text in said)]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL * (seed % 5 == 0)).writerow(row)
        lines += [line.getvalue().removesuffix("\r\n"), *[""] * (rng.random() < 0.05)]
    text = "\ufeff" * (seed < 12) + end.join(lines) + end * int(rng.integers(2))
    (tmp_path / "log.csv").write_bytes(text.encode())
    monkeypatch.setattr(textfile, "BLOCK_BYTES", int(rng.integers(16, 3000)))
    assert tctl.read(tmp_path / "log.csv", text="bot_text").content.text["bot_text"].to_pylist() == said


@given(st.lists(st.binary(max_size=70), min_size=1), st.integers(1, 4), st.integers(0, 40))
def test_cells_are_joined_row_by_row(texts, n_columns, n_rows):
    picks = np.random.default_rng(n_rows).integers(len(texts), size=(n_columns, n_rows), dtype=np.int32)
    stored = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    assert joined_cells(*stored, picks, bytearray) == b"".join(texts[pick] for pick in picks.T.ravel())
    for astray in (-1, len(texts)):
        with pytest.raises(ValueError, match="does not exist"):
            joined_cells(*stored, np.array([[astray]], np.int32), bytearray)
