"""Show the few changes of behaviour that a log supports.

If there is none, it says so, and where exploring would teach the most.

  tctl advise calls.csv --state food,area,price --fixed greet
  tctl advise chats.jsonl --learn-states

---

With --json, the main keys are verdict, changes (each with state, current, proposed, gain and gain_interval),
trials and caveats.
"""

from argparse import ArgumentParser, Namespace

from tctl.cli import options, reporting
from tctl.studies.advice.advise import advise
from tctl.studies.outcomes import OUTCOMES


def add_choices(parser: ArgumentParser) -> None:
    """The options that `evaluate` and `features` share."""
    parser.add_argument(
        "--fixed",
        type=options.names,
        action="extend",
        default=[],
        metavar="A,B",
        help="actions that the system is forced to take, which no advice may touch",
    )
    parser.add_argument(
        "--randomised",
        choices=["yes", "no"],
        help="whether the log chose its actions at random; default: yes if it has propensities",
    )
    parser.add_argument(
        "--outcome", choices=OUTCOMES, help="what counts; default: score, or reward if the log has only that"
    )
    options.add_study(parser)
    reporting.add_option(parser)


def randomised(args: Namespace) -> bool | None:
    return None if args.randomised is None else args.randomised == "yes"


def add_arguments(parser: ArgumentParser) -> None:
    add_choices(parser)
    options.add_states(parser, final=False)
    options.add_log(parser)


def run(args: Namespace) -> None:
    reporting.check(args)
    states = options.states_from(args)
    corpus = options.read_log(args, state=args.state)
    advice = advise(
        corpus,
        fixed_actions=args.fixed,
        states=states,
        outcome=args.outcome,
        randomised=randomised(args),
        clip_outliers=args.clip_outliers,
        seed=args.seed,
        warn=False,
        n_threads=args.threads,
    )
    reporting.present("Advice report", advice, corpus, args)
