"""`read`: which columns to load, and from where."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from tctl._util.parallel import thread_count
from tctl._util.types import Case
from tctl.data.corpus import Corpus
from tctl.data.labels import column_names
from tctl.errors import InputError, one_of, tell, truth
from tctl.io.columns import SPEAKER_COLUMNS, Request, flag_column
from tctl.io.roles import (
    ColumnList,
    as_saved,
    listed_roles,
    one_or_more,
    single_roles,
    with_the_action,
)

if TYPE_CHECKING:
    from tctl.io.merge import MergedLog

# One thread merges the batches, so more than this would only hold more of them in memory.
_MOST_THREADS = 8


def read(
    source: Any,
    *,
    state: Sequence[str] = (),
    dialogue: str = "dialogue",
    action: str | Sequence[str] = "action",
    score: str | None = "score",
    completed: str | None = "completed",
    truncated: str | None = "truncated",
    turn: str | None = "turn",
    group: str | None = "group",
    reward: str | None = "reward",
    propensity: str | None = "propensity",
    pre: str | None = "pre",
    post: str | None = "post",
    text: ColumnList = (),
    numbers: ColumnList = (),
    hidden: ColumnList = (),
    keep: ColumnList = (),
    scores: Any = None,
    scores_id: str | None = None,
    speaker: Literal["auto"] | None = "auto",
    action_before: bool = False,
    missing: Iterable[float | str] = (),
    case: Case = "error",
    encoding: str = "utf-8",
    n_threads: int | None = None,
) -> Corpus:
    """Load a log that has one row per decision of the system.

    The columns from `score` to `post` are optional: one with its default name may be absent, and None
    ignores it. A value that belongs to a whole dialogue may stand on one of its rows or on all. Dialogues may
    interleave. No row is dropped in silence: a fault raises `InputError` with the file, line and column.

    Args:
        source: A CSV, TSV, Parquet, JSON Lines, JSON or xlsx file, a list or folder of such files, a pandas,
            polars or Arrow table, a dict of columns, or a list of row dicts. Text may be packed as `.gz`,
            `.bz2` or `.zst`, and any other name, or a pipe, is read as CSV.
        state: The columns that the system knew before it acted.
        dialogue: The column with the dialogue's id. It is text, so 007 is not 7.
        action: The column, or columns, with what the system did. A last row with no action gives the
            dialogue's final state, which otherwise repeats the last row's.
        score: The column with the dialogue's score, which may be missing.
        completed: The column that says whether the task was done: 1/0, yes/no, or a few other labels.
        truncated: The column that is true, on any row, if the log stopped before the dialogue ended. Such a
            dialogue's last row gives only a state, which is an ordinary one, and its score is not used.
        turn: The column of numbers or ISO times that orders a dialogue's rows. Without it, the file's
            order holds. Times with a zone cannot be mixed with times that have none.
        group: The column with the caller, student or task, which splits keep together.
        reward: The column with a logged reward per turn. One on the final row goes to the last decision.
        propensity: The column with the logged action's probability, for every action or for none.
        pre: The column with a student's test result before the dialogue.
        post: The column with the result after it.
        text: The columns with words that the system had when it acted, as it had its state. One with a
            name such as `bot_text` holds its own words, and one such as `reply` came after the action. A
            dict renames them, as {"user": "heard", "agent": "said"}.
        numbers: Likewise the numeric columns that a live agent knows, such as a recogniser's confidence.
        hidden: The columns with a number or a flag per dialogue that is known only afterwards.
        keep: The columns with a label per dialogue, to slice by. It is compared as written.
        scores: A second table, in any form that `source` may have, with the dialogues' ids and any of the
            columns that belong to a whole dialogue. A warning says how many matched, unless all did.
        scores_id: Its column of ids, if that is not called as the log's is.
        speaker: "auto" refuses a log whose rows are utterances of both sides, which `read_events` reads.
            None takes every row for a decision.
        action_before: Whether each row holds the action and the reward that led to its state, and not those
            that follow it. The action on a dialogue's first row is then not used.
        missing: Further values that mean no score or no flag, such as -99.
        case: What two labels that differ only in letter case are: an "error", one label ("merge") or two
            ("keep").
        encoding: The encoding of a text file.
        n_threads: The most threads to use, by default one per core. It never changes the result.

    Returns:
        The dialogues, in order of first appearance.

    Note:
        **Headers.** The header is the first row, among the first 50, that holds the named columns. Letter
        case, and spaces or hyphens for underscores, do not matter. In CSV it also shows the separator: a
        comma, semicolon, tab or `|`. In a workbook it shows the sheet, whose cells give their stored values.

        **Labels.** Surrounding spaces, Unicode form and the way a number is written do not count, so `1`,
        `1.0` and `true` are one label. Results use the first spelling. An empty state cell is a label too.

        **Missing values.** Among numbers and flags these are an empty cell, `NA`, `N/A`, `#N/A`, `NaN`,
        `<NA>` and `null`. As an action, such a word means none if it ends every dialogue and stands nowhere
        else, as when R writes final states. Numbers may have a decimal comma.

        **Folders.** Files are read in order of path, but for those that start with `.`, `_` or `~$`. Ids
        must not restart in each file. A subfolder such as `lang=en` gives a column that its files lack.

    Example:
        >>> import tctl
        >>> log = {
        ...     "dialogue": ["a", "a", "b"],
        ...     "slot": ["empty", "filled", "empty"],
        ...     "action": ["ask", "close", "close"],
        ...     "score": [5, 5, 1],
        ... }
        >>> tctl.read(log, state=["slot"])
        <Corpus of 2 dialogues (2 scored), 3 decisions, state ['slot']>
    """
    from tctl.io.build_corpus import build_corpus

    if speaker not in ("auto", None):
        raise InputError("To read a log with a row per utterance and a speaker column, use read_events.")
    state, action = column_names("state", state), column_names("action", action)
    roles = single_roles(
        score=score,
        completed=completed,
        turn=turn,
        group=group,
        reward=reward,
        propensity=propensity,
        pre=pre,
        post=post,
    )
    roles |= listed_roles(text=text, numbers=numbers, hidden=hidden, keep=keep)
    if speaker:
        roles |= {f"speaker:{name}": name for name in SPEAKER_COLUMNS if name not in action}
    request = request_for(dialogue, state, action, roles, truncated, missing, case)
    if not (action_before := truth("action_before", action_before)):
        request = replace(request, own_row=with_the_action(roles))
    unchecked = {} if speaker else {"speaker": None}
    layout = replace(
        request.layout, online=as_saved(text=text, numbers=numbers) | unchecked, action_before=action_before
    )

    n_threads = reading_threads(n_threads)
    log = load_rows(source, request, scores, scores_id, encoding, n_threads)
    corpus = build_corpus(log, layout, n_threads)
    tell(log.notes, warn=True)
    return corpus


def request_for(
    dialogue: str,
    state: tuple[str, ...],
    action: tuple[str, ...],
    roles: dict[str, str],
    truncated: str | None,
    missing: Iterable[float | str],
    case: Case,
) -> Request:
    one_of("case", case, ("error", "merge", "keep"))
    single_roles(dialogue=dialogue, truncated=truncated)
    if flag := flag_column(truncated, [dialogue, *state, *action, *roles.values()]):
        roles = roles | {"truncated": flag}
    return Request(dialogue, state, action, roles, one_or_more(missing), case)


def reading_threads(n_threads: int | None) -> int:
    return min(thread_count(n_threads), _MOST_THREADS)


def load_rows(
    source: Any, request: Request, scores: Any, scores_id: str | None, encoding: str, n_threads: int
) -> MergedLog:
    """A table's rows by dialogue, with the outcomes of a second table if there is one."""
    from tctl.io.encode import encode
    from tctl.io.merge import merge
    from tctl.io.sources import name_of, open_sources
    from tctl.io.survey import load_survey

    survey = load_survey(scores, scores_id, [request.dialogue], request.roles, request.missing, encoding)
    if survey is not None:
        own = {request.dialogue, *request.state, *request.action}
        request = replace(request, elsewhere=request.elsewhere | (set(survey.columns.values()) - own))
    sources = open_sources(source, request, encoding, set())
    with closing(sources), closing(encode(sources, request, n_threads)) as batches:
        return merge(batches, request, name_of(source, "The log"), survey)
