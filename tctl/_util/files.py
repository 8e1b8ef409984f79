"""Writes a file so that no failure can damage the one that it replaces."""

import io
import os
import re
import secrets
import shutil
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tctl._util.types import FilePath
from tctl.errors import InputError

_MOST_UNSYNCED_BYTES = 128 << 20


def checked_path(path: FilePath) -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"path must be the name of a file, as text or a Path, not {path!r}.")
    return expanded(name)


def expanded(path: FilePath) -> Path:
    """With ~ as the home folder. Path.expanduser raises at a name such as ~$log.xlsx."""
    return Path(os.path.expanduser(path))


def descriptor(path: FilePath) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


class _Onward(io.FileIO):
    """ZipFile would go back to patch its headers, which a file opened for appending does not honour."""

    def seekable(self) -> bool:
        return False


class _Draft(io.FileIO):
    """Goes to the disk as it grows, because Ctrl-C has to wait for an fsync."""

    _n_unsynced = 0

    def write(self, data: Buffer, /) -> int:
        n_written = super().write(data)
        self._n_unsynced += n_written
        if self._n_unsynced >= _MOST_UNSYNCED_BYTES:
            os.fsync(self.fileno())
            self._n_unsynced = 0
        return n_written


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete. After any failure the old one is whole."""
    target = checked_path(path)
    if (number := descriptor(target)) is not None:
        # Opening it again by name would empty a file that the shell is appending to.
        with io.BufferedWriter(_Onward(number, "wb", closefd=False)) as stream:
            yield stream
        return
    if target.exists() and not target.is_file():
        with open(target, "wb") as stream:  # A pipe or a device, which must not be replaced.
            yield stream
        return
    target = target.resolve()
    draft = target.with_name(f".tctl-{secrets.token_hex(8)}.part")
    try:
        with io.BufferedWriter(_Draft(draft, "xb")) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
