"""What to tell a user who has not yet named a log's columns: which there are, and the likely options."""

import shlex
from argparse import Namespace

from tctl.io.columns import header_key, list_columns, usual_column
from tctl.io.header import can_be_read_again, header_of


def for_unnamed_columns(args: Namespace) -> str:
    encoding = args.encoding or "utf-8"
    columns = header_of(args.log, encoding)
    listed = f" {list_columns(columns)}" if columns else ""
    likely = {role: usual_column(role, columns) for role in ("dialogue", "speaker", "text", "score")}
    if not (likely["speaker"] and likely["text"]):
        return (
            "Name the columns that the system knew before each action, as --state a,b, or --state '' for "
            "none. If each row is an utterance of either side, name the column that says who spoke instead "
            "(--speaker). If the log holds chat transcripts, name the field with their messages "
            f"(--messages).{listed}"
        )
    if scores := getattr(args, "scores", None):
        outcomes = header_of(scores, encoding)
        likely["score"] = usual_column("score", outcomes) or likely["score"]
        if (ids := usual_column("dialogue", outcomes)) != (args.dialogue or [likely["dialogue"]])[0]:
            likely["scores_id"] = ids
    options = [
        f"--{role.replace('_', '-')} {shlex.quote(column)}"
        for role, column in likely.items()
        if column and getattr(args, role, "") is None and (role == "speaker" or header_key(column) != role)
    ]
    elsewhere = " If the scores are in another file, add --scores FILE." * (
        not scores and not likely["score"]
    )
    return (
        f"If each row is an utterance of either side, as it seems, add: {' '.join(options)}.{elsewhere} If "
        f"each is a decision, name the columns that the system knew before it, as --state a,b.{listed}"
    )


def for_no_scores(args: Namespace, is_transcripts: bool) -> str:
    """The names among which the score's may be, after a space. Nothing if they cannot be had."""
    encoding = args.encoding or "utf-8"
    if not is_transcripts:
        columns = header_of(args.log, encoding)
        return f" {list_columns(columns)}" if columns else ""
    if not can_be_read_again(args.log):
        return ""
    from tctl.transcripts.conversations import Opener
    from tctl.transcripts.fields import field_names

    opener = Opener(args.messages or "messages", encoding, args.format or "auto", False, 1)
    first = next((record for batch in opener.open(args.log, set()) for record in batch.records), None)
    return f" The fields are {field_names(first)[:40]}." if isinstance(first, dict) else ""
