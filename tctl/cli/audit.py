"""Find whether a reward can be gamed, by quitting, looping, flattering and the like.

It plays each trick on the log's dialogues, and reports what the trick gains.

  tctl audit reward.tctl chats.jsonl
  tctl audit my_reward.py:reward chats.jsonl

---

The exit status is 1 if the reward can be gamed, and 0 if not.

With --json, the main keys are passed, verdict and tricks (each with trick, verdict, gain, low and high).
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tctl._util.blocks import Facts
from tctl._util.cells import Phrase
from tctl._util.progress import progress
from tctl.cli import feature_file, options, reporting
from tctl.errors import InputError
from tctl.rewards import RewardModel
from tctl.studies.audit.audit import N_DIALOGUES, audit

#: The exit status for a reward that can be gamed. A mistake gives 2.
GAMEABLE = 1
_OUTCOMES = ("score", "group")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a file from `tctl fit`, or your own function from messages to a number, as FILE.py:FUNCTION",
    )
    parser.add_argument(
        "-n",
        "--dialogues",
        type=int,
        default=N_DIALOGUES,
        metavar="N",
        help="the most dialogues to edit; default: %(default)s",
    )
    parser.add_argument("--seed", type=int, default=0, help="decides which those are")
    reporting.add_option(parser)
    options.add_log(parser, ("dialogue", "action", "turn", *_OUTCOMES))


def run(args: Namespace) -> int:
    reporting.check(args)
    if args.model.endswith(".py"):
        raise InputError(f"Name the function too, as {args.model}:FUNCTION.")
    is_function = feature_file.file_of(args.model).endswith(".py")
    reward = feature_file.function(args.model, "MODEL") if is_function else options.load_model(args.model)
    columns: dict[str, Any] = {}
    if isinstance(reward, RewardModel):
        reward.set_params(n_threads=args.threads)
        columns = options.columns_for(reward, _OUTCOMES)
    corpus = options.read_log(args, **columns)
    with progress("Auditing"):
        result = audit(reward, corpus, n_dialogues=args.dialogues, seed=args.seed)

    subject = Facts({"Reward": Phrase("{}", Path(args.model).name)})
    reporting.present("Audit", result, corpus, args, subject)
    return 0 if result.passed else GAMEABLE
