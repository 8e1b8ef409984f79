"""Estimate what a model's policy would score, from a log that it was not fitted on.

The model knows the log's columns, but for --reward. A policy from `tctl features -o` may stand in its place.

  tctl evaluate reward.tctl trial.csv

---

When the log cannot tell, the exit status is still 0, so a script should read reliable.

With --json, the main keys are reliable, reasons, value, interval, logged_value, gain and gain_interval.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tctl._util.blocks import Facts
from tctl._util.cells import Phrase
from tctl.cli import advise, options, reporting
from tctl.errors import InputError
from tctl.policies.greedy import GreedyPolicy
from tctl.policies.safe import SafePolicy
from tctl.rewards import load
from tctl.rewards.discrete.model import require_discrete
from tctl.studies.evaluation.evaluate import evaluate
from tctl.studies.features.selected_policy import SelectedPolicy

_OUTCOMES = ("score", "group", "reward", "propensity", "pre", "post")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--greedy", action="store_true", help="evaluate the greedy policy, not the safe one")
    advise.add_choices(parser)
    options.add_log(parser, ("dialogue", "action", "turn", *_OUTCOMES))


def run(args: Namespace) -> None:
    reporting.check(args)
    if args.greedy and args.fixed:
        raise InputError("The greedy policy keeps no action fixed. Leave out --greedy or --fixed.")
    model = load(args.model)
    policy: GreedyPolicy | SafePolicy
    if isinstance(model, SelectedPolicy):
        if args.greedy or args.fixed:
            raise InputError(f"{args.model} holds one finished policy. Leave out --greedy and --fixed.")
        kind, policy = "selected", model
    else:
        model, kind = require_discrete(model, "tctl evaluate"), "greedy" if args.greedy else "safe"
        policy = model.greedy_policy if args.greedy else model.safe_policy(fixed_actions=args.fixed)
    corpus = options.read_log(args, **options.columns_for(model, _OUTCOMES))
    if kind != "selected":
        model._require_alike(corpus)
    result = evaluate(
        policy,
        corpus,
        outcome=args.outcome,
        randomised=advise.randomised(args),
        clip_outliers=args.clip_outliers,
        seed=args.seed,
        warn=False,
        n_threads=args.threads,
    )
    subject = Facts({"Model": Phrase("{}", Path(args.model).name), "Evaluated": f"its {kind} policy"})
    reporting.present("Policy report", result, corpus, args, subject, policy=kind)
