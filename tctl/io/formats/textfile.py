"""A text file, possibly compressed, as blocks of UTF-8 or as lines."""

import codecs
import io
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from tctl._util.limits import MAX_JSON_BYTES, MAX_LINE_BYTES
from tctl.errors import InputError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ARCHIVES = {".xz", ".zip", ".7z", ".lz4", ".rar", ".tar", ".tgz"}
BLOCK_BYTES = 6 << 20
_MOST_TOP_BYTES = 4 << 20
# Python lists these among its encodings, but no file is written in them.
_NOT_FOR_FILES = {"idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape"}


class TextFile:
    def __init__(self, path: Path, encoding: str, longest_row: int = MAX_LINE_BYTES) -> None:
        self.path, self.encoding, self._longest_row = path, _codec(encoding), longest_row
        if path.suffix.lower() in ARCHIVES:
            raise InputError(
                f"{path}: cannot unpack {path.suffix}, only .gz, .bz2 and .zst. Unpack it first."
            )
        # The text is read again to find the line that a message is about, and a pipe gives it only once.
        self._content = path if path.is_file() else _spooled(path)
        #: Of the file as it is stored, after the latest of `blocks`.
        self.share_read = 0.0

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with (
                pa.input_stream(self._content, None) as self._stored,
                pa.input_stream(self._stored, COMPRESSIONS.get(self.path.suffix.lower())) as stream,
            ):
                yield pa.transcoding_input_stream(stream, self.encoding, "utf-8")
        except UnicodeError:
            raise self.wrong_encoding() from None
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.path} cannot be read ({error}). Check the file.") from None

    def wrong_encoding(self) -> InputError:
        return InputError(
            f"{self.path} is not {self.encoding} text. Save it as UTF-8, or name its encoding (--encoding). "
            "Excel on Windows writes cp1252 in English and western European languages, gbk in simplified "
            "Chinese and cp932 in Japanese, and utf-16 as Unicode Text."
        )

    def lines(self) -> Iterator[str]:
        """Lines with their ends, and with surrogates for bytes that are not UTF-8."""
        for block in self.blocks(whole_lines):
            yield from io.TextIOWrapper(io.BytesIO(block), "utf-8", errors="surrogateescape", newline="")

    def first_lines(self, most: int) -> list[str]:
        """Fewer if they are very long."""
        lines, size = [], 0
        for line in self.lines():
            lines.append(line)
            if len(lines) == most or (size := size + len(line)) > _MOST_TOP_BYTES:
                break
        return lines

    def start(self, n_bytes: int) -> bytes:
        with self.opened() as stream:
            return bytes(stream.read(n_bytes)).removeprefix(codecs.BOM_UTF8)

    def whole(self) -> bytes:
        """All the text. It is measured first, since a small file may unpack to more than memory holds."""
        if (
            self._content is self.path
            and self.encoding == "utf-8"
            and self.path.suffix.lower() not in COMPRESSIONS
        ):
            with suppress(OSError):
                if self.path.stat().st_size <= MAX_JSON_BYTES:
                    return self.path.read_bytes().removeprefix(codecs.BOM_UTF8)
        with self.opened() as stream:
            size, scratch = 0, bytearray(1 << 18)
            while more := stream.readinto(scratch):
                if (size := size + more) > MAX_JSON_BYTES:
                    raise InputError(
                        f"{self.path} holds over {MAX_JSON_BYTES >> 30} GiB of text, the limit for JSON that "
                        "is loaded whole. Write one record per line, in a .jsonl file."
                    )
        return self.start(size)

    def blocks(self, whole_rows: Callable[[memoryview, bool], int], skip: int = 0) -> Iterator[memoryview]:
        """The text after `skip` bytes. whole_rows(text, is_last) says where to cut it."""
        with self.opened() as stream:
            stored, start = self._stored, stream.read(3 + skip)
            rest = start.removeprefix(codecs.BOM_UTF8)[skip:]
            done = len(start) - len(rest)
            # Each block has a fixed cost, but small first ones share a small file among the threads.
            size, is_last = BLOCK_BYTES // 8, False
            while rest or not is_last:
                if len(rest) > self._longest_row:
                    raise self._too_long(done, rest)
                room = min(len(rest) + max(size, len(rest)), self._longest_row + 1)
                block = memoryview(pa.allocate_buffer(room)).cast("B")
                block[: len(rest)] = rest
                filled = len(rest)
                while filled < len(block) and (more := stream.readinto(block[filled:])):
                    filled += more
                size, is_last = min(size + size // 4, BLOCK_BYTES), filled < len(block)
                end = whole_rows(block[:filled], is_last)
                rest, done = block[end:filled], done + end
                self.share_read = stored.tell() / max(stored.size(), 1)
                if end:
                    yield block[:end]

    def _too_long(self, offset: int, row: memoryview) -> InputError:
        line = 1
        with self.opened() as stream:
            for start in range(0, offset, BLOCK_BYTES):
                line += stream.read(min(BLOCK_BYTES, offset - start)).count(b"\n")
        limit = f"{self._longest_row >> 20} MiB, the limit for one row"
        if whole_lines(row, False):
            problem = f"a quotation mark opens a cell that is not closed within {limit}. Close it."
        else:
            problem = f"the line is longer than {limit}. Check that the file is a log, with a row per line."
        return InputError(f"{self.path}, line {line}: {problem}")


def whole_lines(text: memoryview, is_last: bool) -> int:
    if is_last:
        return len(text)
    # A carriage return at the very end may be half of a line end.
    for end in range(len(text) - (bytes(text[-1:]) == b"\r"), 0, -(1 << 14)):
        tail = bytes(text[(start := max(end - (1 << 14), 0)) : end])
        if (last := max(tail.rfind(b"\n"), tail.rfind(b"\r"))) >= 0:
            return start + last + 1
    return 0


def _codec(encoding: str) -> str:
    with suppress(LookupError, TypeError, ValueError):
        "".encode(encoding)
        if (name := codecs.lookup(encoding).name) not in _NOT_FOR_FILES:
            return name
    raise InputError(f"{encoding or ''!r} is not an encoding. Try utf-8, utf-16 or cp1252.")


def _spooled(pipe: Path) -> Any:
    with pipe.open("rb") as stream, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return pa.py_buffer(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b"")
