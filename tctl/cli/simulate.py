"""Write a log of simulated restaurant calls or tutoring dialogues."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from tctl.cli import options, output
from tctl.corpus import Corpus
from tctl.errors import InputError
from tctl.io.export import log_table
from tctl.rewards import load
from tctl.simulate import RestaurantUser, best_policy, restaurant, tutor

_PROBABILITIES = [field.name for field in fields(RestaurantUser)]
_OWN_OPTIONS = {
    "restaurant": ("policy", "epsilon", "noise", "user"),
    "tutor": ("students", "real", "effect", "noise_features"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "domain", nargs="?", choices=_OWN_OPTIONS, default="restaurant", help="default: restaurant"
    )
    parser.add_argument(
        "-n", "--dialogues", type=int, metavar="N", help="default: 1500 calls, or 5 dialogues per student"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", metavar="FILE", help=".csv, .tsv, .json, .jsonl or .parquet")
    group = parser.add_argument_group("restaurant")
    group.add_argument("--policy", help="uniform (default), best, or a model file, for its greedy policy")
    group.add_argument("--epsilon", type=float, help="the share of actions chosen at random")
    group.add_argument("--noise", type=float, help="the standard deviation of noise on the scores")
    group.add_argument(
        "--user", action="append", metavar="NAME=P", help=f"set a probability: {', '.join(_PROBABILITIES)}"
    )
    group = parser.add_argument_group("tutor")
    group.add_argument("--students", type=int, metavar="N", help="default: 20")
    group.add_argument(
        "--real",
        type=options.names,
        metavar="A,B",
        help="the features that matter; default: certainty,concept_repeated",
    )
    group.add_argument(
        "--effect", type=float, help="what the right feedback adds to the chance; default: 0.35"
    )
    group.add_argument(
        "--noise-features", type=counts, metavar="2,8", help="add features with so many values"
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
    options.check_output(args.output, args.policy or "uniform")
    with output.working("Simulating"):
        corpus = _tutor(args) if args.domain == "tutor" else _restaurant(args)
    output.emit(log_table(corpus), args)


def _tutor(args: Namespace) -> Corpus:
    given = {name: getattr(args, name) for name in (*_OWN_OPTIONS["tutor"], "dialogues", "seed")}
    return tutor(**{name: value for name, value in given.items() if value is not None})


def _restaurant(args: Namespace) -> Corpus:
    user = RestaurantUser(**dict(map(_probability, args.user or ())))
    policy: Any = None
    if args.policy not in (None, "uniform"):
        policy = best_policy(user) if args.policy == "best" else load(args.policy).greedy_policy
    return restaurant(
        1500 if args.dialogues is None else args.dialogues,
        seed=args.seed,
        policy=policy,
        epsilon=args.epsilon or 0.0,
        user=user,
        noise=args.noise or 0.0,
        n_threads=args.threads,
    )


def _probability(setting: str) -> tuple[str, Any]:
    name, _, text = setting.partition("=")
    if name not in _PROBABILITIES:
        raise InputError(
            f"--user {setting!r} must look like confuse=0.3. The names are {', '.join(_PROBABILITIES)}."
        )
    values = [options.number_or_word(value) for value in text.split(",")]
    return name, values[0] if len(values) == 1 else values
