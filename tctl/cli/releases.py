"""Say whether a new release scored better.

It gives each release's mean score and its change, from the ratings and the unrated dialogues together, and
the problems that became more or less common.

  tctl releases chats.jsonl --by release
  tctl releases chats.jsonl --by prompt --baseline original

---

With --json, releases has an entry for each, with name, mean, interval, change, change_interval, verdict,
problems and reliable.
"""

from argparse import ArgumentParser, Namespace

from tctl.cli import options, reporting
from tctl.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        default="release",
        metavar="COLUMN",
        help="each dialogue's release or segment; default: release",
    )
    parser.add_argument(
        "--baseline", metavar="LABEL", help="compare every release with this one; default: the one before it"
    )
    options.add_study(parser)
    reporting.add_option(parser)
    options.add_state_columns(parser)
    options.add_log(parser, ("dialogue", "action", "score", "completed", "turn", "group"))


def run(args: Namespace) -> None:
    from tctl.studies.releases.compare import compare_releases

    reporting.check(args)
    args.keep = [args.by]
    try:
        corpus = options.read_log(args, state=args.state)
    except InputError as error:
        # The readers know the column as one of keep=.
        raise InputError(str(error).replace("keep= (--keep)", "--by")) from None
    (by,) = corpus.content.keep
    result = compare_releases(
        corpus,
        by=by,
        baseline=args.baseline,
        clip_outliers=args.clip_outliers,
        seed=args.seed,
        warn=False,
        n_threads=args.threads,
    )
    reporting.present("Release report", result, corpus, args)
