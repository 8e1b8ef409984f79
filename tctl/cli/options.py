"""The options that several commands share, and what they mean in Python."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tctl.corpus import Corpus
from tctl.errors import InputError
from tctl.io import read
from tctl.states import States

COLUMNS = {
    "dialogue": "the dialogue's id",
    "action": "what the system did; several columns may be given, as a,b",
    "score": "the dialogue's score",
    "completed": "whether the task was completed",
    "turn": "the order of a dialogue's rows",
    "group": "the caller, student or task, which splits keep together",
    "reward": "a logged per-turn reward",
    "propensity": "the logged action's probability",
    "pre": "a student's test result before",
    "post": "a student's test result after",
}


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def add_log(parser: ArgumentParser, columns: Iterable[str] = COLUMNS) -> None:
    parser.add_argument(
        "log", metavar="LOG", help="a CSV, TSV, Parquet or JSON Lines file, or a folder of them"
    )
    group = parser.add_argument_group("the log's columns", "Give '' to ignore an optional column.")
    for role in columns:
        group.add_argument(
            f"--{role}", metavar="COLUMN", type=names if role == "action" else str, help=COLUMNS[role]
        )
    if "score" in columns:
        group.add_argument(
            "--missing", type=names, metavar="A,B", help="values that mean no score: --missing=-99"
        )
    group.add_argument("--case", choices=["merge", "keep"], help="for labels that differ only in letter case")
    group.add_argument("--encoding", help="default: utf-8")


def read_log(args: Namespace, **defaults: Any) -> Corpus:
    """The log, read with the options given, or else with `defaults`."""
    given = {name: getattr(args, name, None) for name in (*COLUMNS, "missing", "case", "encoding")}
    options: dict[str, Any] = {
        name: None if value == "" else value for name, value in given.items() if value is not None
    }
    return read(args.log, **defaults | options)


def add_states(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("states")
    group.add_argument(
        "--state", type=names, required=True, metavar="A,B", help="the columns known before each action"
    )
    group.add_argument("--final", type=names, metavar="A,B", help="those that final states keep; '' for none")
    group.add_argument(
        "--bins",
        action="append",
        metavar="COLUMN=N",
        help="cut a numeric column into N equally full bins, or at edges: COLUMN=0.5,0.8 or COLUMN=10,",
    )
    group.add_argument(
        "--merge", action="append", metavar="COLUMN:A,B=NEW", help="treat labels A and B as NEW"
    )
    group.add_argument("--min-count", type=int, metavar="N", help="pool the states with fewer visits")


def states_from(args: Namespace) -> States:
    bins: dict[str, Any] = {}
    for rule in args.bins or ():
        column, _, cuts = rule.rpartition("=")
        if not column:
            raise InputError(f"--bins {rule!r} must look like confidence=3 or confidence=0.5,0.8.")
        bins[column.strip()] = (
            int(cuts) if cuts.strip().isdecimal() else list(map(number_or_word, names(cuts)))
        )
    merge: dict[str, dict[str, list[str]]] = {}
    for rule in args.merge or ():
        column, _, renaming = rule.partition(":")
        olds, equals, new = renaming.rpartition("=")
        if not equals:
            raise InputError(f"--merge {rule!r} must look like action:ask_food,ask_area=ask.")
        merge.setdefault(column.strip(), {}).setdefault(new, []).extend(olds.split(","))
    min_count = 1 if args.min_count is None else args.min_count
    return States(final=args.final, bins=bins or None, merge=merge or None, min_count=min_count)


def check_output(output: str | None, *inputs: str) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if output is None:
        return
    path = Path(output).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(
            f"Cannot write {output}: it is a folder, or its folder does not exist. Choose another."
        )
    for source in (Path(name).expanduser() for name in inputs):
        if path.exists() and source.exists() and os.path.samefile(path, source):
            raise InputError(f"{output} is also an input, and would be overwritten. Choose another output.")
        if source.resolve() in path.resolve().parents:
            raise InputError(f"{output} is inside the log folder {source}. Choose an output outside it.")
