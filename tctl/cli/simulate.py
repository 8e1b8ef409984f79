"""Write a log of simulated restaurant calls or tutoring dialogues.

  tctl simulate -n 1500 -o calls.csv
  tctl simulate --policy reward.tctl --epsilon 0.2 --seed 1 -o trial.csv
  tctl simulate tutor --students 400 --real certainty -o lessons.csv

---

Without -o, the log goes to stdout as CSV, or with --json as an array of rows.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from tctl._util.progress import progress
from tctl.cli import options, output
from tctl.data.corpus import Corpus
from tctl.errors import InputError
from tctl.io import read
from tctl.io.columns import MissingColumnError
from tctl.io.export import coded_log_table
from tctl.rewards.discrete.model import require_discrete
from tctl.simulate import ACT_COLUMNS, Difficulty, RestaurantUser, best_policy, fit_user, restaurant, tutor

_PROBABILITIES = [field.name for field in fields(RestaurantUser)]
_DIFFICULTIES = [field.name for field in fields(Difficulty)]
_OWN_OPTIONS = {
    "restaurant": ("policy", "greedy", "epsilon", "noise", "user", "user_from", "annotate", "difficulty"),
    "tutor": ("students", "real", "effect", "noise_features"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "domain", nargs="?", choices=_OWN_OPTIONS, default="restaurant", help="default: restaurant"
    )
    parser.add_argument(
        "-n", "--dialogues", type=int, metavar="N", help="default: 1500 calls, or 5 dialogues per student"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    options.add_table_output(parser)
    group = parser.add_argument_group("restaurant")
    group.add_argument("--policy", help="uniform (default), best, or a model file, for its safe policy")
    group.add_argument("--greedy", action="store_true", default=None, help="use the model's greedy policy")
    group.add_argument("--epsilon", type=float, help="the share of actions chosen at random")
    group.add_argument("--noise", type=float, help="the standard deviation of noise on the scores")
    group.add_argument(
        "--user", action="append", metavar="NAME=P", help=f"set a probability: {', '.join(_PROBABILITIES)}"
    )
    group.add_argument("--user-from", metavar="LOG", help="fit the probabilities to an annotated log")
    group.add_argument("--annotate", action="store_true", default=None, help="also log the caller's acts")
    group.add_argument(
        "--difficulty",
        action="extend",
        nargs="*",
        metavar="NAME=X",
        help=f"add a hidden confounder, and perhaps set any of {', '.join(_DIFFICULTIES)}",
    )
    group = parser.add_argument_group("tutor")
    group.add_argument("--students", type=int, metavar="N", help="default: 20")
    group.add_argument(
        "--real",
        type=options.names,
        action="extend",
        metavar="A,B",
        help="the features that matter; default: certainty,concept_repeated",
    )
    group.add_argument(
        "--effect", type=float, help="what the right feedback adds to the chance; default: 0.35"
    )
    group.add_argument(
        "--noise-features",
        type=counts,
        action="extend",
        metavar="2,8",
        help="add features with so many values",
    )


def counts(text: str) -> list[int]:
    return list(map(int, options.names(text)))


def run(args: Namespace) -> None:
    for domain, own in _OWN_OPTIONS.items():
        for name in own if domain != args.domain else ():
            if getattr(args, name) is not None:
                raise InputError(
                    f"--{name.replace('_', '-')} belongs to `tctl simulate {domain}`. Leave it out."
                )
    options.check_output(args.output, args)
    with progress("Simulating"):
        corpus = _tutor(args) if args.domain == "tutor" else _restaurant(args)
    output.emit(coded_log_table(corpus), args)


def _tutor(args: Namespace) -> Corpus:
    given = {name: getattr(args, name) for name in (*_OWN_OPTIONS["tutor"], "dialogues", "seed")}
    return tutor(**{name: value for name, value in given.items() if value is not None})


def _restaurant(args: Namespace) -> Corpus:
    user, difficulty = RestaurantUser(), None
    if args.user_from is not None:
        try:
            user = fit_user(read(args.user_from, state=[], action=ACT_COLUMNS), warn=False)
        except MissingColumnError as error:
            raise error.with_remedy("--user-from needs the columns that --annotate writes.") from None
        output.tell_notes(user.notes)
    user = replace(user, **_settings("--user", args.user or (), _PROBABILITIES))
    if args.difficulty is not None:
        difficulty = Difficulty(**_settings("--difficulty", args.difficulty, _DIFFICULTIES))
    policy: Any = None
    if args.policy not in (None, "uniform", "best"):
        model = require_discrete(options.load_model(args.policy), "--policy")
        policy = model.greedy_policy if args.greedy else model.policy
        kind = "greedy policy" if args.greedy else "safe policy (--greedy takes the greedy one)"
        output.tell_notes([f"Simulating the model's {kind}."])
    elif args.greedy:
        raise InputError("--greedy needs a model. Name its file with --policy.")
    elif args.policy == "best":
        policy = best_policy(user, difficulty=difficulty)
    return restaurant(
        1500 if args.dialogues is None else args.dialogues,
        seed=args.seed,
        policy=policy,
        epsilon=args.epsilon or 0.0,
        user=user,
        noise=args.noise or 0.0,
        difficulty=difficulty,
        annotate=bool(args.annotate),
        n_threads=args.threads,
    )


def _settings(option: str, settings: Iterable[str], names: list[str]) -> dict[str, Any]:
    found = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        if name not in names:
            raise InputError(
                f"{option} {setting!r} must look like confuse=0.3. The names are {', '.join(names)}."
            )
        values = [options.number_or_word(value) for value in text.split(",")]
        found[name] = values[0] if len(values) == 1 else values
    return found
