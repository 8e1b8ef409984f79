"""Show what goes wrong in a log, and which conversations to read.

  tctl review chats.jsonl
  tctl review events.csv --speaker who --text message --scores survey.csv
  tctl review calls.csv --state food,area,price --report review.html

---

It lists the recurring problems that go with low scores, worst first. Where tasks are repeated, it also shows
where failing runs part from passing ones.

With --json, the main keys are problems (each with description, effect, effect_interval, share and examples),
conversations, forks and notes.
"""

from argparse import ArgumentParser, Namespace

from tctl._util.progress import progress
from tctl.cli import options, reporting


def add_arguments(parser: ArgumentParser) -> None:
    options.add_study(parser)
    reporting.add_option(parser)
    options.add_state_columns(parser)
    options.add_log(parser)


def run(args: Namespace) -> None:
    # It would slow every other command's start.
    from tctl.studies.review.review import review

    reporting.check(args, has_plots=False)
    corpus = options.read_log(args, state=args.state)
    with progress("Reviewing"):
        found = review(
            corpus, clip_outliers=args.clip_outliers, seed=args.seed, warn=False, n_threads=args.threads
        )
    reporting.present("Review", found, corpus, args)
