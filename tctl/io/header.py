"""A table's column names, for a message that says which options would read it."""

import os
from contextlib import closing, suppress
from itertools import chain
from typing import Any

from tctl._util.files import expanded
from tctl.io.columns import USUAL_NAMES, MissingColumnError, Request
from tctl.io.sources import open_sources

_NO_SUCH_COLUMN = "\0"


def can_be_read_again(source: Any) -> bool:
    """Whether it is a path, and no pipe."""
    if not isinstance(source, (str, os.PathLike)):
        return False
    return (path := expanded(source)).is_file() or path.is_dir()


def header_of(source: Any, encoding: str) -> list[str]:
    """Empty for a table in memory, and for a pipe, which can be read only once."""
    if not can_be_read_again(source):
        return []
    # Every format lists its columns when one is missing. The usual names tell the header from a title.
    usual = tuple(chain.from_iterable(USUAL_NAMES.values()))
    request = Request(_NO_SUCH_COLUMN, usual, (_NO_SUCH_COLUMN,), {}, (), "keep")
    try:
        with closing(open_sources(source, request, encoding, set())) as sources, suppress(StopIteration):
            for _ in next(sources).loaders:
                pass
    except MissingColumnError as error:
        return error.columns
    return []
