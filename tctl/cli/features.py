"""Show which features belong in the state.

It ranks candidate columns by what they add to the columns of --state, and shows where they change the policy.

  tctl features lessons.csv --state correctness --candidates certainty,frustration
  tctl features lessons.csv --state '' --candidates '*' --select -o policy.tctl

---

With --json, the main keys are verdict, baseline and features (each with feature, gain, gain_interval, p_value
and helps), and selection and convergence if they were asked for.
"""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tctl._util.blocks import Block, all_notes
from tctl.cli import advise, options, output, reporting
from tctl.data.corpus import Corpus
from tctl.errors import InputError
from tctl.io.columns import MissingColumnError, header_key
from tctl.studies.features.convergence import convergence
from tctl.studies.features.convergence_results import Convergence
from tctl.studies.features.estimation import MIN_COUNT
from tctl.studies.features.results import FeatureRanking
from tctl.studies.features.selection import rank_features, select_features
from tctl.studies.features.selection_results import FeatureSelection


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--candidates",
        type=options.names,
        action="extend",
        required=True,
        metavar="B,C",
        help="the columns that might be added; '*' is all that have no other role, and 'n_*' some of them",
    )
    parser.add_argument(
        "--exclude",
        type=options.names,
        action="extend",
        default=[],
        metavar="D,E",
        help="columns that '*' must not match, such as those known only afterwards",
    )
    parser.add_argument(
        "--gamma", type=float, default=0.9, help="the discount of ECR and diffs; default: 0.9"
    )
    parser.add_argument("--select", action="store_true", help="add features to the state while some help")
    parser.add_argument(
        "--max-features", type=int, metavar="N", help="select at most this many; implies --select"
    )
    parser.add_argument("-o", "--output", metavar="POLICY", help="save the selected policy; implies --select")
    parser.add_argument("--convergence", action="store_true", help="refit as groups are added, in 20 orders")
    advise.add_choices(parser)
    options.add_states(parser, final=False, learn=False)
    options.add_log(parser)
    parser.set_defaults(min_count=MIN_COUNT)


def run(args: Namespace) -> None:
    options.check_output(args.output, args)
    reporting.check(args)
    options.replace_only_a_model(args.output)
    shared: dict[str, Any] = {
        "states": options.states_from(args),
        "outcome": args.outcome,
        "gamma": args.gamma,
        "min_count": args.min_count,
        "seed": args.seed,
        "clip_outliers": args.clip_outliers,
        "warn": False,
        "n_threads": args.threads,
    }
    corpus, candidates = _read(args)
    asked = {"state": args.state, "candidates": candidates, "fixed_actions": args.fixed}
    asked["randomised"] = advise.randomised(args)
    result: FeatureRanking | FeatureSelection
    if args.select or args.max_features is not None or args.output is not None:
        result = select_features(corpus, max_features=args.max_features, **asked, **shared)
        shared["states"] = result.states
    else:
        result = rank_features(corpus, **asked, **shared)
    settling = convergence(corpus, state=result.state, **shared) if args.convergence else None

    def save() -> None:
        if isinstance(result, FeatureSelection) and args.output is not None:
            result.policy.save(args.output)
            output.tell_notes([f"Saved the policy to {args.output}"])

    reporting.present("State features report", _Findings(result, settling), corpus, args, save=save)


class _Findings(NamedTuple):
    """A ranking or a selection, and its convergence if that was asked for."""

    result: FeatureRanking | FeatureSelection
    settling: Convergence | None

    def blocks(self) -> list[Block]:
        *evidence, verdict = self.result.blocks()
        return [*evidence, *([] if self.settling is None else self.settling.blocks()), verdict]

    def to_dict(self) -> dict[str, Any]:
        found = self.result.to_dict()
        if isinstance(self.result, FeatureSelection):
            found = self.result.rounds[0].to_dict() | {"selection": found}
        if self.settling is not None:
            found["convergence"] = self.settling.to_dict()
        return found | {"notes": all_notes(self.blocks())}


def _read(args: Namespace) -> tuple[Corpus, list[str]]:
    """The log, and the names of its candidates."""
    wanted: list[str] | None = list(dict.fromkeys(args.state + args.candidates))
    plain = [name for name in args.state + args.candidates if "*" not in name]
    if (
        any("*" in name for name in args.candidates)
        and options.kind_of_log(args, {"state": plain}) != "table"
    ):
        wanted = None
    try:
        corpus = options.read_log(args, state=wanted)
    except MissingColumnError as error:
        name, *_, header = error.args
        if name not in args.candidates:
            raise
        if "*" not in name:
            raise error.with_remedy("Name the right one with --candidates.") from None
        candidates = _candidates(args, header, options.columns_with_a_role(args))
        return _read(Namespace(**vars(args) | {"candidates": candidates, "exclude": []}))
    return corpus, _candidates(args, corpus.features, [])


def _candidates(args: Namespace, columns: Sequence[str], taken: list[str]) -> list[str]:
    """Those that --candidates names or matches, less those that --exclude does."""
    barred = {"", *map(header_key, taken + args.state)}
    free = [column for column in columns if header_key(column) not in barred]

    def expanded(option: str, patterns: list[str], among: Sequence[str]) -> Iterator[str]:
        for pattern in patterns:
            rule = ".*".join(map(re.escape, header_key(pattern).split("*")))
            found = [column for column in among if re.fullmatch(rule, header_key(column))]
            if option == "--candidates" and ("*" not in pattern or pattern in columns):
                found = [pattern]
            if not found:
                raise InputError(
                    f"{option} {pattern!r} matches no column that could be a candidate. Correct it."
                )
            yield from found

    excluded = set(map(header_key, expanded("--exclude", args.exclude, columns)))
    named = dict.fromkeys(expanded("--candidates", args.candidates, free))
    return [name for name in named if header_key(name) not in excluded]
