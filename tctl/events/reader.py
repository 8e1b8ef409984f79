"""`read_events`: which columns to load, and the steps from them to a corpus."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tctl._util.types import Case
from tctl.data.chat_features import FEATURES
from tctl.data.corpus import Corpus
from tctl.data.labels import column_names, spelling
from tctl.errors import InputError, one_of, tell
from tctl.events.decisions import ACTION, USER_ACT, DecisionRows
from tctl.events.order import CLOCKS, put_in_order
from tctl.events.sides import sides
from tctl.io.build_corpus import assemble, refuse_totals, take_cut_offs
from tctl.io.columns import MissingColumnError, header_key
from tctl.io.log import load_rows, reading_threads, request_for
from tctl.io.roles import ColumnList, as_saved, listed_roles, one_or_more, single_roles
from tctl.io.row_order import continued_rows


def read_events(
    source: Any,
    *,
    dialogue: str = "dialogue",
    speaker: str = "speaker",
    agent: str | Sequence[str] | None = None,
    text: str | None = "text",
    act: str | None = None,
    turn: str | Sequence[str] | None = None,
    state: Sequence[str] | None = None,
    score: str | None = "score",
    completed: str | None = "completed",
    truncated: str | None = "truncated",
    group: str | None = "group",
    pre: str | None = "pre",
    post: str | None = "post",
    numbers: ColumnList = (),
    hidden: ColumnList = (),
    keep: ColumnList = (),
    scores: Any = None,
    scores_id: str | None = None,
    missing: Iterable[float | str] = (),
    case: Case = "error",
    encoding: str = "utf-8",
    n_threads: int | None = None,
) -> Corpus:
    """Load a log that has one row per utterance of either side, with a decision per row of the agent.

    It gives the corpus that `read_transcripts` would give for the same conversations. A decision
    holds the agent's words and all that the user said before the next one. Rows by "system" or "developer"
    are left out with a warning, unless that is the agent, and so is a dialogue in which the agent never
    spoke. A log with tools' results is refused: read it as transcripts.

    Args:
        source: A table, in any form that `read` takes.
        dialogue: The column with the dialogue's id.
        speaker: The column that says who spoke.
        agent: The agent's label in that column, or several. It is needless where the label is assistant,
            agent, bot or system. Any other speaker is the user.
        text: The column with what was said. With `act`, one with the default name may be absent.
        act: The column with each utterance's act or intent. The agent's is its action, which is otherwise
            "reply", and the user's is the feature `last_user_act`. Advice needs acts to choose from.
        turn: The column of numbers or ISO times that orders a dialogue's rows, or several, to break ties.
            None takes whichever of `turn`, `timestamp`, `time`, `datetime`, `sent_at` and `created_at` the
            log has, and "" keeps the file's order. Tied rows keep that order too, but are refused if the
            file is shuffled or has the newest first.
        state: Some of the features, or columns, each with its latest value before the agent spoke. None
            gives those of transcripts, or with `act`, `last_input` and `last_user_act`.
        score, completed, truncated, group, pre, post: The columns with the outcomes, as in `read`.
        numbers: The numeric columns that a live agent knows, such as a recogniser's confidence. A decision
            gets the last value from its own row up to the next decision.
        hidden, keep, scores, scores_id, missing, case, encoding, n_threads: As in `read`.

    Example:
        >>> import tctl
        >>> log = {
        ...     "dialogue": ["a", "a", "a"],
        ...     "speaker": ["user", "bot", "user"],
        ...     "text": ["Any tea?", "Green or black?", "Green."],
        ... }
        >>> corpus = tctl.read_events(log, scores={"dialogue": ["a"], "score": [5]})
        >>> corpus.content.text["user"].to_pylist(), corpus.score.tolist()
        (['Green.'], [5.0])
    """
    one_of("case", case, ("error", "merge", "keep"))
    if speaker is None:
        raise InputError("speaker= must be the name of one column, not None.")
    single_roles(dialogue=dialogue, speaker=speaker, text=text, act=act)
    state = None if state is None else column_names("state", state)
    roles = single_roles(score=score, completed=completed, group=group, pre=pre, post=post)
    roles |= listed_roles(numbers=numbers, hidden=hidden, keep=keep, turn=turn or None)
    if text is not None:
        roles["text:said"] = text
    if turn is None:
        named = set(map(header_key, [dialogue, speaker, act, *roles.values()]))
        roles |= {f"clock:{name}": name for name in CLOCKS if name not in named}
    # The speaker takes the place of the action. Letter case is judged once the labels have their places.
    request = request_for(dialogue, _label_columns(state, act), (speaker,), roles, truncated, missing, "keep")
    may_lack = {"text"} if act is not None and text == "text" else ()
    request = replace(request, elsewhere=frozenset(may_lack), own_row=frozenset({"text:agent"}))

    n_threads = reading_threads(n_threads)
    try:
        log = load_rows(source, request, scores, scores_id, encoding, n_threads)
    except MissingColumnError as error:
        if argument := {speaker: "speaker", act: "act"}.get(error.args[0]):
            raise error.with_remedy(f"Name the right one with {argument}= (--{argument}).") from None
        raise
    refuse_totals(log)
    put_in_order(log, n_threads)
    is_agent, is_user, agents = sides(log, [] if agent is None else list(map(spelling, one_or_more(agent))))
    if (is_silent := ~np.logical_or.reduceat(is_agent, log.starts[:-1])).any():
        log.notes.append(
            f"Left out {is_silent.sum():,} of {len(is_silent):,} dialogues, in which the agent never spoke. "
            f"The first is {log.ids[is_silent.argmax()].as_py()!r}. Match results to dialogues by id."
        )
    cut_off = take_cut_offs(log) & ~is_silent
    rows = DecisionRows(log, is_agent, is_user, cut_off)
    layout = replace(
        request.layout,
        turn=turn if turn is None or isinstance(turn, str) else list(turn),
        case=case,
        online={"text": text} | as_saved(numbers=numbers),
        events={"speaker": speaker, "agent": agents, "act": act},
        outcomes={role: name for role, name in request.layout.outcomes.items() if role != "propensity"},
    )
    log = rows.as_log(state, act, case)
    corpus = assemble(log, rows.decides, continued_rows(rows.starts), cut_off, set(), layout, n_threads)
    tell(log.notes, warn=True)
    return corpus


def _label_columns(state: Sequence[str] | None, act: str | None) -> tuple[str, ...]:
    """The act's column, and those of the state that are no feature."""
    if ACTION in (state or ()):
        raise InputError(f"A state column cannot be called {ACTION!r}, as the agent's act is. Rename it.")
    features, acts = (FEATURES, ()) if act is None else ((*FEATURES, USER_ACT), (act,))
    return tuple(dict.fromkeys([*acts, *(name for name in state or () if name not in features)]))
