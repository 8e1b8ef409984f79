"""The model file: a ZIP archive of one JSON manifest and some raw arrays. Nothing in it is executed."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._util.files import checked_path, replacing
from tctl._util.limits import MAX_MANIFEST_BYTES, MAX_UNPACKED_BYTES
from tctl._util.types import FilePath
from tctl._version import __version__
from tctl.errors import InputError

#: The newest. A file is written in the oldest version that can hold it, so that older releases open it.
FORMAT_VERSION = 4
_MANIFEST = "model.json"
_ARRAY_TYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
_ARRAYS_ALLOWED = "must hold flags, floats or integers other than uint64, in at most 3"
_SURROGATE = re.compile("[\ud800-\udfff]")

#: JSON values and NumPy arrays, nested.
type Tree = Mapping[str, Any]


class Unloadable(Exception):
    """A sound file that this process cannot open. The message follows the file's name."""


def write(path: FilePath, model: Tree, version: int) -> None:
    members: dict[str, bytes] = {}

    def set_aside(value: NDArray[Any] | np.generic) -> Any:
        if not isinstance(value, np.ndarray):
            return value.item()
        name, kind = f"arrays/{len(members)}", _ARRAY_TYPES[value.dtype.kind]
        members[name] = value.astype(kind).tobytes()
        return {"$array": [name, kind, value.shape]}

    manifest = {"format": "tctl", "version": version, "written_by": __version__, "model": model}
    members[_MANIFEST] = json.dumps(manifest, default=set_aside, allow_nan=False).encode()
    if not _within_limits(map(len, members.values()), len(members[_MANIFEST])):
        raise InputError(
            f"{path}: the model is too large for a model file. Use fewer state columns, or States(bins=...)."
        )
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # ZipInfo's fixed date makes equal models equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def read[T](path: FilePath, restore: Callable[[Tree], T]) -> T:
    """`restore` of the saved model. It may fail in any ordinary way on a tree that is not a model's."""
    import msgspec  # Unlike json, it refuses infinite numbers and text that cannot be encoded.

    if not checked_path(path).is_file():
        raise InputError(f"{path}: there is no such model file. Check the path, or make one with `tctl fit`.")
    with open(checked_path(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                sizes = (part.file_size for part in archive.infolist())
                require(_within_limits(sizes, archive.getinfo(_MANIFEST).file_size), "its size")
                manifest = msgspec.json.decode(_unpack(archive, _MANIFEST))
                require(manifest["format"] == "tctl" and manifest["version"] >= 1, "its format")
                if manifest["version"] <= FORMAT_VERSION:
                    return restore(_with_arrays(manifest["model"], archive, set()))
        except Unloadable as reason:
            raise InputError(f"{path} {reason}") from None
        except (
            *(zipfile.BadZipFile, zlib.error, msgspec.DecodeError, EOFError, OSError, RuntimeError),
            *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
        ) as error:
            raise InputError(
                f"{path} is damaged, or is not a tctl model ({error}). Restore it from a copy, or fit it "
                "again."
            ) from None
    raise InputError(
        f"{path} has format version {manifest['version']}, and this tctl ({__version__}) reads up to version "
        f"{FORMAT_VERSION}. Upgrade tctl to open it."
    )


def refuse_unsavable(name: str, tree: object, remedy: str) -> None:
    """Refuse what `write` would fail on, or `read` would not give back, naming the first entry at fault."""
    faults = _faults(name, tree) if isinstance(tree, dict) else iter([f"{name} is not a dict"])
    if fault := next(faults, None):
        raise InputError(f"The model cannot be saved: {fault}. {remedy}")


def _faults(name: str, value: object) -> Iterator[str]:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str) or key == "$array":
                yield f"{name} has the key {key!r}, and keys must be text other than '$array'"
            yield from chain(_faults(f"a key of {name}", key), _faults(f"{name}[{key!r}]", item))
    elif isinstance(value, list | tuple):
        for i, item in enumerate(value):
            yield from _faults(f"{name}[{i}]", item)
    elif isinstance(value, np.ndarray):
        if value.dtype.kind not in _ARRAY_TYPES or value.dtype == np.uint64 or value.ndim > 3:
            yield f"{name} is an array of {value.dtype} in {value.ndim} dimensions, and {_ARRAYS_ALLOWED}"
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{name} is {value}, which only an array may hold"
    elif isinstance(value, str) and _SURROGATE.search(value):
        yield f"{name} is not valid Unicode"
    elif not isinstance(value, str | int | float | None):
        yield f"{name} is a {type(value).__name__}, not a number, text, list, dict or NumPy array"


def _within_limits(member_sizes: Iterable[int], manifest_size: int) -> bool:
    return sum(member_sizes) <= MAX_UNPACKED_BYTES and manifest_size <= MAX_MANIFEST_BYTES


def _unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than a member claims to hold. Reading to its end, or bzip2 or LZMA, would inflate it all."""
    part = archive.getinfo(name)
    require(part.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "its compression")
    with archive.open(part) as member:
        return member.read(part.file_size)


def _with_arrays(node: Any, archive: zipfile.ZipFile, used: set[str]) -> Any:
    if isinstance(node, list):
        return [item if isinstance(item, str) else _with_arrays(item, archive, used) for item in node]
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("$array"), list):
        return {key: _with_arrays(item, archive, used) for key, item in node.items()}
    name, kind, shape = node["$array"]
    require(kind in _ARRAY_TYPES.values() and name not in used, name)
    used.add(name)
    require(len(shape) <= 3 and all(type(size) is int for size in shape), name)
    require(math.prod(shape) * np.dtype(kind).itemsize == archive.getinfo(name).file_size, name)
    return np.frombuffer(_unpack(archive, name), kind).reshape(shape)


def require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"{part} is not valid")


def array(tree: Tree, name: str, dtype: type, *shape: int | None, below: Any = None) -> NDArray[Any]:
    """A saved array, checked: its shape (None is any length), and finite values or indices in range."""
    saved = tree[name]
    require(saved.dtype.kind == np.dtype(dtype).kind and saved.ndim == len(shape), name)
    require(all(size in (None, actual) for size, actual in zip(shape, saved.shape, strict=True)), name)
    require(np.isfinite(saved).all() and (below is None or np.all((saved >= 0) & (saved < below))), name)
    checked: NDArray[Any] = saved.astype(dtype)
    return checked


def texts(tree: Tree, name: str) -> tuple[str, ...]:
    require(isinstance(tree[name], list) and all(isinstance(text, str) for text in tree[name]), name)
    return tuple(tree[name])
