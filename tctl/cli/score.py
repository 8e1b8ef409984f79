"""Predict a score for each dialogue of a log, or a reward for each turn.

The model knows the log's columns, so they need no options.

  tctl score reward.tctl chats.jsonl
  tctl score reward.tctl calls.csv --turns -o rewards.parquet

---

The columns are dialogue, predicted and unlike, or with --turns dialogue, turn, action, reward and unlike. For
transcripts, turn is the message's index. CSV and TSV escape control characters and formulas, so join on ids
or labels with those from JSON or Parquet.

unlike is empty for an ordinary dialogue. Otherwise the results are guesses, and it says how the dialogue
differs from the training log. A note appears if 5% or more are marked.

  new label in COLUMN        any method
  new state, new ending      methods on states, once the training log
  new action for its state   had all but stopped finding new ones
  too long                   methods on states
  new tool                   the content method
  far number in COLUMN       the content method
  new words                  the content method, as in another language
"""

from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from tctl._util.codes import narrowest
from tctl.cli import options, output
from tctl.data.corpus import Corpus
from tctl.io.export import coded, decision_table, dialogue_table
from tctl.report.cut_off import cut_off_facts
from tctl.rewards import ContentReward, DiscreteModel

_NOTABLE_SHARE = 0.05


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_log(parser, ("dialogue", "action", "turn", "score", "group"))
    parser.add_argument(
        "--turns", action="store_true", help="give a reward per decision or assistant message"
    )
    parser.add_argument(
        "--anchor", action="store_true", help="give rewards per turn whose discounted sum is the known score"
    )
    parser.add_argument(
        "--start-bonus",
        action="store_true",
        help="give rewards per turn, with the planner's value of the first state added to the first",
    )
    parser.add_argument("--keep-outliers", action="store_true", help="anchor to a score such as -99 as it is")
    options.add_table_output(parser)


def run(args: Namespace) -> None:
    options.check_output(args.output, args)
    model = options.load_model(args.model).set_params(n_threads=args.threads)
    if args.keep_outliers:
        model.set_params(clip_outliers=False)
    # Columns that are not needed are not read at all, so a fault in them cannot matter.
    columns = dict.fromkeys(options.COLUMNS) | model.read_options
    columns["missing"] = model.outcome_options.get("missing", ())
    if args.anchor:
        columns["score"] = model.outcome_options.get("score", "score")
    corpus = options.read_log(args, **columns)
    marks = _unlike(model, corpus)
    if args.turns or args.anchor or args.start_bonus:
        rewards = model.rewards(corpus, anchor=args.anchor, start_bonus=args.start_bonus)
        marks = coded(marks.dictionary, marks.indices.to_numpy().repeat(corpus.lengths))
        table = decision_table(corpus, reward=rewards, unlike=marks)
    else:
        table = dialogue_table(corpus, predicted=model.predict(corpus), unlike=marks)
    output.tell_notes(
        f"{facts} Their results cover only the turns that were logged." for facts in cut_off_facts(corpus)
    )
    if args.anchor and model.discount < 1:
        output.tell_notes(
            [
                f"These rewards sum to the known score only at the model's discount of {model.discount:.10g} "
                "a turn. For a plain sum, fit with --method additive."
            ]
        )
    output.emit(table, args)


def _unlike(model: DiscreteModel | ContentReward, corpus: Corpus) -> Any:
    """Each dialogue's mark, as a coded column, with notes if many are marked."""
    unlike = model.unlike(corpus)
    marked = np.flatnonzero(unlike)
    reasons, codes = np.unique(unlike[marked].astype(str), return_inverse=True)
    if len(marked) >= _NOTABLE_SHARE * len(corpus):
        commonest = str(reasons[np.bincount(codes).argmax()])
        output.tell_notes(
            [
                f"Dialogues unlike the training log: {len(marked):,} of {len(corpus):,}, most often for the "
                f"reason {commonest!r}. The column 'unlike' marks them, and their results are guesses."
            ]
        )
    if isinstance(model, DiscreteModel) and (unseen := model.unseen_share(corpus)) >= _NOTABLE_SHARE:
        what = "a state, action or final state that the model never saw"
        output.tell_notes([f"{unseen:.0%} of the decisions have {what}."])
    marks = np.zeros(len(corpus), narrowest(len(reasons) + 1))
    marks[marked] = codes + 1
    return coded(["", *reasons.tolist()], marks)
