"""The options that several commands share, and what they mean in Python."""

import errno
import os
import tempfile
import warnings
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from typing import Any, Literal

from tctl._util.files import descriptor, expanded
from tctl._util.progress import progress
from tctl.cli import feature_file, hints
from tctl.cli.help import more
from tctl.cli.output import tell_notes
from tctl.data.chat_features import FEATURES
from tctl.data.corpus import Corpus
from tctl.data.states import States
from tctl.errors import InputError, TctlWarning
from tctl.io import read
from tctl.io.columns import JOINED
from tctl.rewards import RewardModel, load
from tctl.studies.features.selected_policy import SelectedPolicy

COLUMNS = {
    "dialogue": "the dialogue's id",
    "action": "what the system did; several columns may be given, as a,b",
    "score": "the dialogue's score",
    "completed": "whether the task was completed",
    "turn": "a number or an ISO time that orders a dialogue's rows",
    "group": "the caller, student or task, which splits keep together",
    "reward": "a logged per-turn reward",
    "propensity": "the logged action's probability",
    "pre": "a student's test result before",
    "post": "a student's test result after",
}
_USUAL_COLUMNS = ("dialogue", "action", "score", "group")
_CHAT_ONLY = ("messages", "features", "format")
_TABLE_ONLY = ("action", "turn", "reward", "propensity")
_EVENTS_ONLY = ("speaker", "agent", "act")
_CONTENT = {
    "text": "what was said: known before a row's action, but for the system's own words, as agent=COLUMN",
    "numbers": "numbers per turn that a live agent knows",
    "hidden": "numbers or flags per dialogue that are known only afterwards",
    "keep": "labels per dialogue, to slice by",
}
_OTHER_OPTIONS = (
    "truncated",
    "missing",
    "case",
    "encoding",
    "scores",
    "scores_id",
    "action_before",
    *_CHAT_ONLY,
    *_EVENTS_ONLY,
)
# Told by identity from the empty list that --state '' gives.
_NO_STATE: list[str] = []


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a file from `tctl fit`, which knows the log's columns"
    )


def add_table_output(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=".csv, .tsv, .json, .jsonl or .parquet")


def add_study(parser: ArgumentParser) -> None:
    group = more(parser, "the study")
    group.add_argument("--seed", type=int, default=0, help="for the folds and the random draws; default: 0")
    outliers = group.add_mutually_exclusive_group()
    for flag, clip, meaning in (
        ("--clip-outliers", True, "clip the scores that lie far outside the rest"),
        ("--keep-outliers", False, "take a score such as -99 or 9999 as real"),
    ):
        outliers.add_argument(flag, dest="clip_outliers", action="store_const", const=clip, help=meaning)


def add_log(parser: ArgumentParser, columns: Iterable[str] = COLUMNS) -> None:
    parser.add_argument(
        "log", metavar="LOG", help="a CSV, Parquet, JSON Lines or xlsx table, JSON transcripts, or a folder"
    )
    usual = parser.add_argument_group(
        "the log's columns", "A column that is called as its option is, such as score, needs no option."
    )
    group = more(parser, "other columns", "Give '' to ignore an optional column.")
    for role in columns:
        how: dict[str, Any] = {"type": names, "action": "extend"} if role == "action" else {}
        how |= {"action": "append"} if role in JOINED else {}
        place = usual if role in _USUAL_COLUMNS else group
        place.add_argument(f"--{role}", metavar="COLUMN", help=COLUMNS[role], **how)
    group.add_argument(
        "--truncated", metavar="COLUMN", help="whether the log stopped before the dialogue ended"
    )
    group.add_argument(
        "--action-before",
        action=BooleanOptionalAction,
        help="each row holds the action and the reward that led to its state",
    )
    for kind, meaning in _CONTENT.items():
        group.add_argument(f"--{kind}", type=names, action="extend", metavar="A,B", help=meaning)
    if "score" in columns:
        usual.add_argument("--scores", metavar="FILE", help="a second table with the outcomes, joined by id")
        group.add_argument(
            "--scores-id", metavar="COLUMN", help="the ids in --scores; default: as in the log"
        )
        group.add_argument(
            "--missing",
            type=names,
            action="extend",
            metavar="A,B",
            help="values that mean no score: --missing=-99",
        )
    group.add_argument("--case", choices=["merge", "keep"], help="for labels that differ only in letter case")
    group.add_argument("--encoding", help="default: utf-8")
    group = more(
        parser,
        "event logs",
        "With a row per utterance of either side. --text is one column, and --turn may be several.",
    )
    group.add_argument("--speaker", metavar="COLUMN", help="who spoke; '' takes every row for a decision")
    group.add_argument(
        "--agent",
        type=names,
        action="extend",
        metavar="LABEL",
        help="default: assistant, agent, bot or system",
    )
    group.add_argument("--act", metavar="COLUMN", help="each utterance's act or intent")
    group = more(
        parser,
        "chat transcripts",
        "The options above then name fields, as score or info.score. --dialogue and --group take several, "
        "as task,trial; without --dialogue, the id is the position from 0.",
    )
    group.add_argument("--format", help="such as anthropic or langfuse; default: told from the keys")
    group.add_argument("--messages", metavar="FIELD", help="the list of messages; default: messages")
    group.add_argument(
        "--features",
        metavar="FILE.py:FUNCTION",
        help="your function of (new_messages, before) that adds features",
    )


def load_model(path: str) -> Any:
    if isinstance(model := load(path), SelectedPolicy):
        raise InputError(f"{path} holds only a policy, which gives no rewards. Make a model with `tctl fit`.")
    return model


def columns_for(model: RewardModel | SelectedPolicy, outcomes: Iterable[str]) -> dict[str, Any]:
    """The defaults for `read_log` that load what a model reads, and only these of the other columns."""
    # This log may have groups or propensities where the model's had none.
    known = {name: value for name, value in model.outcome_options.items() if value is not None}
    return known | dict.fromkeys(COLUMNS.keys() - set(outcomes)) | model.read_options


def read_log(args: Namespace, **defaults: Any) -> Corpus:
    """The log, a table or transcripts, read with the options given, or else with `defaults`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TctlWarning)
        with progress("Reading the log"):
            corpus = _read(args, defaults)
    notes = [str(warning.message) for warning in caught]
    if (scores := getattr(args, "scores", None)) and not any(note.startswith("Matched") for note in notes):
        notes.append(f"Matched every dialogue to a row of {scores}, and every row to a dialogue.")
    tell_notes(notes)
    return corpus


def kind_of_log(args: Namespace, defaults: dict[str, Any]) -> Literal["table", "events", "transcripts"]:
    if defaults.get("speaker") or any(getattr(args, name, None) for name in _EVENTS_ONLY):
        return "events"
    is_chat = any(getattr(args, name, None) for name in _CHAT_ONLY) or "messages" in defaults
    return "transcripts" if is_chat or _is_chat(args.log, defaults) else "table"


def names_in_log(args: Namespace) -> str:
    """To end an error about scores with."""
    if not hasattr(args, "log"):
        return ""
    try:
        return hints.for_no_scores(args, kind_of_log(args, {}) == "transcripts")
    except InputError, OSError:
        return ""


def columns_with_a_role(args: Namespace) -> list[str]:
    """Those that an option names, and those whose own name would give them a role."""
    roles = (*COLUMNS, "truncated")
    given = (getattr(args, role, None) or [] for role in (*roles, *_CONTENT))
    listed = [name for value in given for name in ([value] if isinstance(value, str) else value)]
    return [*roles, *listed, *(name.partition("=")[2] for name in listed)]


def _read(args: Namespace, defaults: dict[str, Any]) -> Corpus:
    given = {name: getattr(args, name, None) for name in (*COLUMNS, *_CONTENT, *_OTHER_OPTIONS)}
    given |= {role: ",".join(fields) for role in JOINED if (fields := given[role])}
    options: dict[str, Any] = {
        name: None if value == "" else value for name, value in given.items() if value is not None
    }
    no_state = getattr(args, "state", None) is _NO_STATE
    kind = kind_of_log(args, defaults)
    is_events, is_chat = kind == "events", kind == "transcripts"
    if (is_events or is_chat) and no_state and not defaults.get("state"):
        defaults["state"] = None
    defaults["n_threads"] = args.threads
    if given["action_before"] and (is_events or is_chat):
        raise InputError("--action-before says how to read a column of a table with a row per decision.")
    if is_events:
        return _read_events(args.log, defaults, options, given["turn"])
    if is_chat:
        return _read_transcripts(args.log, defaults, options)
    if no_state and not (given["text"] or given["numbers"]):
        raise InputError(hints.for_unnamed_columns(args))
    for content in _CONTENT.keys() & options.keys():
        options[content] = _renamed(options[content])
    table_options = {name: options[name] for name in options.keys() - {*_CHAT_ONLY, "agent", "act"}}
    return read(args.log, **defaults | table_options)


def _renamed(columns: list[str]) -> list[str] | dict[str, str]:
    """The columns of an option such as --text user=heard,agent=said."""
    if not any("=" in column for column in columns):
        return columns
    renamed = {column.partition("=")[0]: column.split("=", 1)[-1] for column in columns}
    if len(renamed) < len(columns):
        raise InputError(f"{','.join(columns)} gives one name twice. Give each column a name of its own.")
    return renamed


def _read_events(log: str, defaults: dict[str, Any], options: dict[str, Any], turn: str | None) -> Corpus:
    from tctl.events.reader import read_events

    if "messages" in defaults or defaults.get("action"):
        raise InputError("The model was not fitted on an event log. Leave out --speaker, --agent and --act.")
    foreign = (*_CHAT_ONLY, "action", "reward", "propensity")
    if unfit := [name for name in foreign if options.get(name)]:
        hint = " Name the column with each utterance's act with --act." * (unfit[0] == "action")
        raise InputError(f"--{unfit[0]} is not for an event log, which has a row per utterance.{hint}")
    if turn is not None:
        options["turn"] = names(turn)
    if "text" in options:
        if len(options["text"]) > 1:
            raise InputError("An event log has the words of both sides in one column. Give --text only that.")
        options["text"] = next(iter(options["text"]), None)
    arguments = {name: value for name, value in (defaults | options).items() if name not in foreign}
    return read_events(log, **arguments)


def _is_chat(log: str, defaults: dict[str, Any]) -> bool:
    # The imports would slow the commonest case.
    if log.lower().endswith((".csv", ".tsv")) and os.path.isfile(log):
        return False
    from tctl.transcripts.conversations import looks_like_transcripts

    # A table may carry the messages in a column of its own, but then its state columns are other ones.
    state = defaults.get("state")
    is_table = "action" in defaults or (state and not set(state) & set(FEATURES))
    return not is_table and looks_like_transcripts(log)


def _read_transcripts(log: str, defaults: dict[str, Any], options: dict[str, Any]) -> Corpus:
    from tctl.transcripts.reader import read_transcripts

    foreign = (*_TABLE_ONLY, *_EVENTS_ONLY, "text")
    if unfit := [name for name in foreign if options.get(name)]:
        hint = " To name the field with a conversation's outcome, use --score." * (unfit[0] == "reward")
        raise InputError(f"--{unfit[0]} names a column of a table, but these are transcripts.{hint}")
    for role in JOINED:
        if options.get(role):
            options[role] = names(options[role])
    if function := options.pop("features", None):
        if defaults.get("features", function) is None:
            raise InputError("The model was fitted with the default features. Leave out --features.")
        options["features"] = feature_file.function(function)
    arguments = {name: value for name, value in (defaults | options).items() if name not in foreign}
    return read_transcripts(log, **arguments)


def add_state_columns(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--state",
        type=names,
        action="extend",
        default=_NO_STATE,
        metavar="A,B",
        help="a table's columns that were known before each action, or '' for none; for transcripts and "
        "event logs the default is every feature",
    )


def add_states(parser: ArgumentParser, *, final: bool = True, learn: bool = True) -> None:
    add_state_columns(parser)
    group = more(parser, "states")
    parser.set_defaults(final=None, learn_states=False)
    if final:
        group.add_argument(
            "--final",
            type=names,
            action="extend",
            metavar="A,B",
            help="those that final states keep; '' for none",
        )
    group.add_argument(
        "--bins",
        action="append",
        metavar="COLUMN=N",
        help="cut a numeric column into N bins with nearly equal shares of the rows, or at edges: "
        "COLUMN=0.5,0.8 or COLUMN=10,",
    )
    group.add_argument(
        "--merge", action="append", metavar="COLUMN:A,B=NEW", help="treat labels A and B as NEW"
    )
    group.add_argument("--min-count", type=int, metavar="N", help="pool the states with fewer visits")
    if learn:
        group.add_argument(
            "--learn-states", action="store_true", help="learn states and actions from what was said and done"
        )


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
    return States(
        final=args.final, bins=bins or None, merge=merge or None, min_count=min_count, learn=args.learn_states
    )


def inputs(args: Namespace) -> list[str]:
    """The files and folders that a command reads."""
    named = [getattr(args, name, None) for name in ("model", "log", "scores", "policy", "user_from")]
    if getattr(args, "features", None):
        named.append(feature_file.file_of(args.features))
    return [name for name in named if name]


def check_output(output: str | None, args: Namespace) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if output is None:
        return
    path = expanded(output)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(
            f"Cannot write {output}: it is a folder, or its folder does not exist. Choose another."
        )
    for source in (expanded(name) for name in inputs(args)):
        if path.exists() and source.exists() and os.path.samefile(path, source):
            raise InputError(f"{output} is also an input, and would be overwritten. Choose another output.")
        if source.resolve() in path.resolve().parents:
            raise InputError(f"{output} is inside the log folder {source}. Choose an output outside it.")
    if descriptor(path) is not None:
        return
    try:
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only")
        if path.is_file() or not path.exists():  # A pipe or a device is written in place.
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another output.") from None


def replace_only_a_model(name: str | None) -> None:
    """A slip such as `-o february.csv` must not destroy a log."""
    if name is None or not (path := expanded(name)).is_file() or not path.stat().st_size:
        return
    try:
        load(path)
    except InputError:
        raise InputError(
            f"{name} exists and does not open as a tctl model, so it is kept. Choose another output, or "
            "delete it first."
        ) from None
