"""Show which features belong in the state."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import Any

from tctl._progress import progress
from tctl._table import Table, cell_text, plural
from tctl.cli import options, output, reporting
from tctl.errors import InputError
from tctl.io.columns import MissingColumnError
from tctl.studies.convergence import Convergence, convergence
from tctl.studies.estimation import MIN_COUNT
from tctl.studies.feature_results import GAIN_OR_ECR, FeatureRanking, FeatureSelection
from tctl.studies.features import rank_features, select_features
from tctl.studies.outcomes import OUTCOMES

_STATES_SHOWN = 20
_CUTS_SHOWN = 20
_CELL_WIDTH = 120


@dataclass(frozen=True)
class Findings:
    """Everything that the command works out. `ranking` is the first round of `selection`, if there is one."""

    ranking: FeatureRanking
    selection: FeatureSelection | None
    convergence: Convergence | None

    @property
    def notes(self) -> tuple[str, ...]:
        parts = (self.ranking, self.selection, self.convergence)
        return tuple(dict.fromkeys(note for part in parts if part is not None for note in part.notes))

    def to_dict(self) -> dict[str, Any]:
        extras = {"selection": self.selection, "convergence": self.convergence}
        asked_for = {name: part.to_dict() for name, part in extras.items() if part is not None}
        return self.ranking.to_dict() | asked_for | {"notes": self.notes}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--candidates",
        type=options.names,
        required=True,
        metavar="B,C",
        help="the columns that might be added",
    )
    parser.add_argument(
        "--outcome", choices=OUTCOMES, default="score", help="what to maximise; default: score"
    )
    parser.add_argument("--gamma", type=float, default=0.9, help="the discount; default: 0.9")
    parser.add_argument("--select", action="store_true", help="add features one at a time, while one helps")
    parser.add_argument("--convergence", action="store_true", help="refit as groups are added, in 20 orders")
    options.add_study(parser)
    reporting.add_option(parser)
    options.add_states(parser)
    options.add_log(parser)
    parser.set_defaults(min_count=MIN_COUNT)


def run(args: Namespace) -> None:
    reporting.check(args, args.log)
    findings = study(args)
    output.tell_notes(findings.notes)
    if args.report is not None:
        from tctl.report.features import features_report

        parts = findings.ranking, findings.selection, findings.convergence
        words = _verdict(findings)
        reporting.write(
            args,
            lambda: features_report(*parts, verdict=words, notes=findings.notes, name=reporting.name(args)),
        )
    if args.json:
        output.print_json(findings.to_dict())
    else:
        show(findings)


def study(args: Namespace) -> Findings:
    if args.final is not None:
        raise InputError(
            "--final does not apply here, where a final state holds only its outcome. Leave it out."
        )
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
    try:
        with progress("Reading"):
            corpus = options.read_log(args, state=list(dict.fromkeys(args.state + args.candidates)))
    except MissingColumnError as error:
        if error.args[0] in args.candidates:
            raise error.with_remedy("Name the right one with --candidates.") from None
        raise
    selection = None
    if args.select:
        selection = select_features(corpus, state=args.state, candidates=args.candidates, **shared)
        ranking, state = selection.rounds[0], selection.state
    else:
        ranking = rank_features(corpus, state=args.state, candidates=args.candidates, **shared)
        state = ranking.state
    return Findings(
        ranking, selection, convergence(corpus, state=state, **shared) if args.convergence else None
    )


def show(findings: Findings) -> None:
    ranking, baseline = findings.ranking, findings.ranking.baseline
    output.say(
        f"{ranking.n_dialogues:,} dialogues in {ranking.n_groups:,} groups. Outcome: {ranking.outcome}, with "
        f"gamma {ranking.gamma:g}."
    )
    output.say(
        f"The baseline ({', '.join(ranking.state) or 'no feature'}) has "
        f"{plural(baseline.n_states, 'state')}. Its ECR is {cell_text(baseline.held_out_ecr, 3)} held out "
        f"and {cell_text(baseline.ecr, 3)} in-sample."
    )
    output.show(f"Features by gain, on {ranking.n_folds} held-out folds:", _summary(ranking.table()))
    output.say()
    output.say(
        "In-sample ECR, diffs and policy change rise with noise too: compare the random feature's row."
    )
    output.say(GAIN_OR_ECR)
    policies = ranking.policy_table()
    cells = {
        name: list(map(_shortened, column)) for name, column in policies[:_STATES_SHOWN].to_dict().items()
    }
    output.show("In-sample policies, as value: action (visits). A star marks a change:", Table(cells))
    if len(policies) > _STATES_SHOWN:
        output.say(f"and {len(policies) - _STATES_SHOWN:,} rarer states, which --json lists")
    if findings.selection is not None:
        output.show(
            "Forward selection, with each gain over the step before:", _summary(findings.selection.table())
        )
    if findings.convergence is not None:
        cuts = findings.convergence.table()
        stride = -(-len(cuts) // _CUTS_SHOWN)
        title = f"Convergence of the {'baseline' if findings.selection is None else 'selected state'}:"
        output.show(title, cuts[(len(cuts) - 1) % stride :: stride])
    output.say()
    output.say(_verdict(findings))


def _summary(results: Table) -> Table:
    def intervals(stem: str) -> list[str]:
        ends = zip(results[f"{stem}_low"], results[f"{stem}_high"], strict=True)
        return [f"{cell_text(low, 3)} to {cell_text(high, 3)}".replace("n/a to ", "") for low, high in ends]

    return Table(
        {
            "feature": results["feature"],
            "helps": ["yes" if helps else "no" for helps in results["helps"]],
            "gain": results["gain"],
            "95% interval": intervals("gain"),
            "held-out ECR": results["held_out_ecr"],
            "in-sample ECR": results["ecr"],
            "Dirichlet 95%": intervals("ecr"),
            "diffs": results["diffs"],
            "policy change": [f"{share:.1%}" for share in results["policy_change"]],
        }
    )


def _shortened(cell: Any) -> Any:
    return f"{cell[:_CELL_WIDTH]}..." if isinstance(cell, str) and len(cell) > _CELL_WIDTH else cell


def _verdict(findings: Findings) -> str:
    ranking = findings.ranking
    if findings.selection is not None and findings.selection.selected:
        return f"Selected: --state {','.join(findings.selection.state)}"
    if helping := [result.feature for result in ranking if result.helps]:
        return f"Helps on held-out dialogues: {', '.join(helping)}."
    if not ranking.tested:
        return "There are too few groups to tell whether any candidate helps."
    return "No candidate is shown to help. A gain within its interval could still be real."
