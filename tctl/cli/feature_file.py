"""`--features FILE.py:FUNCTION`. A fault in the user's code is their mistake, so it gets one message."""

import sys
import traceback
from collections.abc import Callable
from functools import wraps
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from tctl._util.files import expanded
from tctl.errors import InputError


def file_of(where: str) -> str:
    return where.rpartition(":")[0]


def function(where: str, option: str = "--features") -> Callable[..., Any]:
    file, name = file_of(where), where.rpartition(":")[2]
    path = str(expanded(file))
    if not Path(path).is_file():
        raise InputError(f"{option} {where!r} must name a Python file and its function, as states.py:state.")
    if not callable(theirs := _guarded(path, option, _names_in, path).get(name)):
        raise InputError(f"{file} defines no function {name!r}. Correct the name in {option}.")

    @wraps(theirs, updated=())
    def guarded(*arguments: Any) -> Any:
        return _guarded(path, option, theirs, *arguments)

    guarded.__name__ = getattr(theirs, "__name__", name)  # The model saves it.
    return guarded


def _names_in(path: str) -> dict[str, Any]:
    # Dataclasses look their module up by its name, and tracebacks ask its loader for the source.
    spec = ModuleSpec(name := "tctl_user_file", SourceFileLoader(name, path))
    module = sys.modules[name] = module_from_spec(spec)
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return vars(module)


def _guarded(path: str, option: str, call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except InputError, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}. Correct the {option} file.") from None
