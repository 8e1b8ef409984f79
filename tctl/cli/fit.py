"""Learn a per-turn reward from a log of scored conversations.

It cross-validates every method, and keeps the best, or one as good that cannot be gamed. Transcripts, event
logs and tables with --text or --numbers need no --state.

  tctl fit chats.jsonl -o reward.tctl
  tctl fit events.csv --speaker who --text message --scores survey.csv
  tctl fit calls.csv --state food,area,price -o reward.tctl

---

It says so if length alone ranks the conversations better, or if completed ones score lower than failed ones.
If the good methods all pay for quitting, it keeps a strict one that does not, though that ranks worse. If
nothing passes the audit, the best is saved with a note not to train on it. To stop a script there, run
`tctl audit`.

With --json, the main keys are method, spearman, interval, beats_length, comparison, audit and notes.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from tctl._util.blocks import Notes, Section
from tctl.cli import options, output, reporting
from tctl.cli.help import more
from tctl.report.fit import fit_blocks, fit_report
from tctl.rewards import METHODS, ContentReward
from tctl.rewards.with_states import ModelWithStates
from tctl.studies.ranking.compare import compare, methods_for

_METHODS: dict[str, type[ModelWithStates]] = {**METHODS, ContentReward.name: ContentReward}
_PARAMETERS = ("gamma", "floor", "evaluation", "learner", "basis", "clip_outliers", "agent_text")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="the file to save; it replaces only a model")
    parser.add_argument("--method", choices=_METHODS, help="try only this one; all but content give a policy")
    options.add_study(parser)
    reporting.add_option(parser)
    options.add_states(parser)
    options.add_log(parser)
    more(parser, "the content method").add_argument(
        "--agent-text",
        action="store_const",
        const=True,
        help="also read the agent's own words, which it can then game; implies --method content",
    )
    group = more(parser, "the shaping and tctl methods")
    group.add_argument("--gamma", type=options.number_or_word, help="the discount; default: auto")
    group.add_argument("--floor", type=options.number_or_word, help="subtracted from scores; default: min")
    group.add_argument("--evaluation", choices=["model", "monte_carlo"], help="default: model")
    group.add_argument("--learner", choices=["counts", "lspi"], help="default: counts")
    group.add_argument(
        "--basis",
        choices=["states", "features"],
        help="features extends the greedy policy to states never logged; default: states",
    )


def run(args: Namespace) -> None:
    options.check_output(args.output, args)
    reporting.check(args)
    options.replace_only_a_model(args.output)
    states = options.states_from(args)
    given = {name: getattr(args, name) for name in _PARAMETERS if getattr(args, name) is not None}
    # A parameter that the chosen method lacks is refused before the log is read.
    name = args.method or (args.agent_text and ContentReward.name)
    chosen = [_METHODS[name](states=states).set_params(**given)] if name else []
    corpus = options.read_log(args, state=args.state)
    candidates = chosen or [_with_own(method(states=states), given) for method in methods_for(corpus, states)]
    comparison = compare(corpus, models=candidates, seed=args.seed, n_threads=args.threads)
    best = comparison.best
    model = best.fitted
    assert model is not None
    assert best.audit is not None
    with reporting.writing(
        args, lambda: fit_report(corpus, comparison=comparison, model=model, name=reporting.name(args))
    ):
        if args.output is not None:
            model.save(args.output)

    for_scripts = {
        "method": model.name,
        "dialogues": len(corpus),
        "scored": corpus.n_scored,
        "truncated": corpus.n_truncated,
        "decisions": corpus.n_decisions,
        "gamma": model.discount,
        **asdict(best.overall),
        "length_spearman": comparison.length.overall.spearman,
        "n_folds": comparison.n_folds,
        "comparison": comparison.table(),
        "verdict": comparison.verdict,
        "recommendation": comparison.recommendation,
        "audit": best.audit.to_dict(),
        "notes": (*model.notes, *comparison.doubts),
        "model": args.output,
        "report": args.report,
    }
    fitted = (
        f"Fitted the {best.name} method on the whole log; its rewards have a discount of {model.discount:g}."
    )
    saved = "Give -o FILE to save it." if args.output is None else f"Saved {args.output}"
    blocks = [*fit_blocks(corpus, comparison, model), Section("", [f"{fitted} {saved}"])]
    if best.can_be_gamed and args.output is not None:
        # A script that keeps only stderr must hear of it too.
        blocks.append(Notes([f"{best.audit.verdict} Use it to score logs, and do not train an agent on it."]))
    output.present(blocks, for_scripts, args)


def _with_own(model: ModelWithStates, given: dict[str, Any]) -> ModelWithStates:
    """Without --method, a parameter goes to the methods that have it."""
    return model.set_params(**{name: value for name, value in given.items() if name in model.get_params()})
