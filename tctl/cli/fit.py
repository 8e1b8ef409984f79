"""Learn a reward from a log, and show how well it ranks held-out dialogues."""

from argparse import ArgumentParser, Namespace

from tctl._table import Table
from tctl.cli import options, output
from tctl.corpus import Corpus
from tctl.rewards import METHODS
from tctl.studies.validation import Validation, cross_validate

_PARAMETERS = ("gamma", "floor", "evaluation", "learner", "basis", "clip_outliers")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="the model file to write")
    parser.add_argument("--method", choices=METHODS, default="tctl", help="default: tctl")
    parser.add_argument("--seed", type=int, default=0, help="for the cross-validation folds")
    options.add_states(parser)
    options.add_log(parser)
    group = parser.add_argument_group("parameters of shaping and tctl")
    group.add_argument("--gamma", type=options.number_or_word, help="the discount; default: auto")
    group.add_argument("--floor", type=options.number_or_word, help="subtracted from scores; default: min")
    group.add_argument("--evaluation", choices=["model", "monte_carlo"], help="default: model")
    group.add_argument("--learner", choices=["counts", "lspi"], help="default: counts")
    group.add_argument(
        "--basis",
        choices=["states", "features"],
        help="features extends the greedy policy to states never logged; default: states",
    )
    group.add_argument(
        "--keep-outliers", dest="clip_outliers", action="store_false", default=None, help="clip no score"
    )


def run(args: Namespace) -> None:
    options.check_output(args.output, args.log)
    given = {name: getattr(args, name) for name in _PARAMETERS if getattr(args, name) is not None}
    model = METHODS[args.method](states=options.states_from(args), n_threads=args.threads).set_params(**given)
    with output.working("Reading"):
        corpus = options.read_log(args, state=args.state)
    with output.working("Fitting"):
        model.fit(corpus, warn=False)
        validation = cross_validate(model, corpus, seed=args.seed)
    if args.output is not None:
        model.set_params(n_threads=None).save(args.output)

    output.tell_notes(model.notes)
    if args.json:
        output.print_json(
            {
                "method": args.method,
                "dialogues": len(corpus),
                "scored": corpus.n_scored,
                "decisions": corpus.n_decisions,
                "gamma": model.discount,
                **vars(validation),
                "notes": model.notes,
                "model": args.output,
            }
        )
        return
    output.say(
        f"Fitted {args.method} on {len(corpus):,} dialogues ({corpus.n_scored:,} scored) and "
        f"{corpus.n_decisions:,} decisions, with gamma {model.discount:g}."
    )
    _show_validation(args.method, validation, corpus)
    output.say()
    output.say("Give -o FILE to save the model." if args.output is None else f"Saved {args.output}")


def _show_validation(method: str, validation: Validation, corpus: Corpus) -> None:
    unit = "dialogue" if corpus.group is None else "group"
    output.show(
        f"Rank correlation with the real scores, on {validation.n_folds} held-out folds split by {unit}:",
        Table(
            {
                "ranked by": [method, "length alone"],
                "Spearman": [validation.spearman, validation.length_spearman],
            }
        ),
    )
    output.say()
    if not validation.n_folds:
        output.say(f"There are too few scored {unit}s to cross-validate, so this reward is unchecked.")
    elif validation.spearman <= max(validation.length_spearman, 0):
        rival = "their length alone does" if validation.length_spearman > 0 else "chance"
        output.say(f"This reward ranks dialogues no better than {rival}.")
    else:
        output.say(
            f"This reward is {validation.spearman - validation.length_spearman:.3f} ahead of length alone."
        )
