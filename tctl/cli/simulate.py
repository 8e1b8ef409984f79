"""Write a log of simulated restaurant calls."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from tctl.cli import options, output
from tctl.errors import InputError
from tctl.io.export import log_table
from tctl.rewards import load
from tctl.simulate import RestaurantUser, best_policy, restaurant

_PROBABILITIES = [field.name for field in fields(RestaurantUser)]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--dialogues", type=int, default=1500, metavar="N", help="default: 1500")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--policy", default="uniform", help="uniform (default), best, or a model file, for its greedy policy"
    )
    parser.add_argument("--epsilon", type=float, default=0.0, help="the share of actions chosen at random")
    parser.add_argument(
        "--noise", type=float, default=0.0, help="the standard deviation of noise on the scores"
    )
    parser.add_argument(
        "--user", action="append", metavar="NAME=P", help=f"set a probability: {', '.join(_PROBABILITIES)}"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help=".csv, .tsv, .json, .jsonl or .parquet")


def run(args: Namespace) -> None:
    options.check_output(args.output, args.policy)
    user = RestaurantUser(**dict(map(_probability, args.user or ())))
    policy: Any = None
    if args.policy != "uniform":
        policy = best_policy(user) if args.policy == "best" else load(args.policy).greedy_policy
    with output.working("Simulating"):
        corpus = restaurant(
            args.dialogues,
            seed=args.seed,
            policy=policy,
            epsilon=args.epsilon,
            user=user,
            noise=args.noise,
            n_threads=args.threads,
        )
    output.emit(log_table(corpus), args)


def _probability(setting: str) -> tuple[str, Any]:
    name, _, text = setting.partition("=")
    if name not in _PROBABILITIES:
        raise InputError(
            f"--user {setting!r} must look like confuse=0.3. The names are {', '.join(_PROBABILITIES)}."
        )
    values = [options.number_or_word(value) for value in text.split(",")]
    return name, values[0] if len(values) == 1 else values
