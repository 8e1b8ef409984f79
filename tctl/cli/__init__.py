"""The `tctl` command. Each subcommand is a module with `add_arguments` and `run`, which may give a status.

A module's docstring is its command's help. What follows a line of three dashes comes after the options.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tctl._util.words import printable
from tctl._version import __version__
from tctl.cli.help import Paragraphs, add_help
from tctl.errors import InputError, NoScoresError

_COMMANDS = (
    *("demo", "review", "fit", "score", "audit", "releases"),
    *("advise", "evaluate", "features", "simulate", "reproduce"),
)
_ABOUT = """\
Learn a per-turn reward and a policy from scored conversations.

  tctl demo                              see it work on simulated chats
  tctl review chats.jsonl                what goes wrong, and which conversations to read
  tctl fit chats.jsonl -o reward.tctl    learn a reward"""
_RULES = """\
`tctl COMMAND --help` has examples and options. An option that takes a list may be repeated: --state a
--state b is --state a,b.

Results go to stdout. Notes go to stderr, and so does progress when that is a terminal. An output file is
written whole or not at all, and never over an input.

The exit status is 0 on success, 1 if `tctl audit` finds that a reward can be gamed, 2 after a mistake, and
130 after Ctrl-C."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def build_parser(commands: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    """The parser of the `tctl` command. Only the modules of these `commands` are imported."""
    parser = _Parser(prog="tctl", description=_ABOUT, epilog=_RULES, formatter_class=Paragraphs)
    parser.add_argument("--version", action="version", version=f"tctl {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in commands:
        module = importlib.import_module(f"tctl.cli.{name}")
        description, _, epilog = (module.__doc__ or "").partition("\n\n---\n\n")
        command = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            epilog=epilog,
            formatter_class=Paragraphs,
            allow_abbrev=False,
            add_help=False,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON, for scripts")
        command.add_argument("--threads", type=int, metavar="N", help="default: every core allowed")
        command.set_defaults(run=module.run)
        add_help(command)
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    first = next(iter(argv), "")
    needed = [first] if first in _COMMANDS else [] if first == "--version" else _COMMANDS
    return build_parser(needed).parse_args(argv)


def _own_the_process() -> None:
    """Settings that would be rude in a library."""
    # BLAS is held to one thread anyway, and its others would spin on the cores that read the log.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the last collection frees nothing that the exit does not.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _keep_pandas_out() -> None:
    """pyarrow's first array imports pandas, if it is installed, which takes longer than most commands do.
    Hidden from that one look, it can still be imported by a user's function."""
    import pyarrow

    class NoPandas:
        @staticmethod
        def find_spec(name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, NoPandas)
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(NoPandas)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _own_the_process()
    if sys.stderr is None:  # `print` would send the notes to stdout, among the results.
        sys.stderr = io.StringIO()
    if sys.stdout is None:
        return _fail("stdout is closed. To discard the results, redirect it to /dev/null.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        if argv is None:
            _keep_pandas_out()
        status = args.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again as it flushed on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except NoScoresError as error:
        from tctl.cli.options import names_in_log

        return _fail(f"{error}{names_in_log(args)}")
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}. Check the path, its permissions and the free space.")
    except MemoryError:
        return _fail("There is not enough memory. Use fewer dialogues or fewer states.")
    except KeyboardInterrupt:
        return 130
    return status


def _fail(message: str) -> int:
    print(f"tctl: {printable(message)}", file=sys.stderr)
    return 2
