"""Predict a score for each dialogue of a log, or a reward for each turn."""

from argparse import ArgumentParser, Namespace

from tctl.cli import options, output
from tctl.io.export import decision_table, dialogue_table
from tctl.rewards import load

_NOTABLE_UNSEEN_SHARE = 0.05


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a file from `tctl fit`, which knows the log's columns"
    )
    options.add_log(parser, ("dialogue", "action", "turn"))
    parser.add_argument(
        "--turns", action="store_true", help="give a reward per decision or assistant message"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help=".csv, .tsv, .json, .jsonl or .parquet")


def run(args: Namespace) -> None:
    options.check_output(args.output, args.model, args.log)
    model = load(args.model).set_params(n_threads=args.threads)
    with output.working("Reading"):
        # Scores and flags are not read at all, so a fault in them cannot matter.
        corpus = options.read_log(args, **dict.fromkeys(options.COLUMNS) | model.read_options)
    if args.turns:
        table = decision_table(corpus, reward=model.rewards(corpus))
    else:
        table = dialogue_table(corpus, predicted=model.predict(corpus))
    if (unseen := model.unseen_share(corpus)) >= _NOTABLE_UNSEEN_SHARE:
        output.tell_notes([f"{unseen:.0%} of the decisions have a state or action that the model never saw."])
    output.emit(table, args)
