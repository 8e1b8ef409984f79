"""See tctl work on simulated chats, with no log of your own.

It learns a reward from raw chats with a shop's bot, checks it on new chats, compares two releases, and
reviews what went wrong.

  tctl demo
  tctl demo --report demo.html

---

With --json, the keys are spearman, releases and review.
"""

from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from tctl._util.blocks import Block, Facts, Notes, Section, Verdict
from tctl._util.cells import bars
from tctl._util.table import Table
from tctl.cli import output, reporting
from tctl.data.corpus import Corpus
from tctl.errors import whole_number
from tctl.report.page import Page
from tctl.rewards import ContentReward
from tctl.simulate import shop_chats
from tctl.studies.ranking.compare import LengthAlone
from tctl.studies.ranking.ranks import spearman

_N_CHATS, _RATED, _N_HELD_OUT = 2000, 0.15, 1000
_TURNS_SHOWN = 5
_MISHEARING = {"v1": 0.4, "v2": 0.15}
_SETTING = (
    f"Two releases of a shop's bot each had {_N_CHATS:,} simulated chats, and about {_RATED:.0%} of the "
    "customers gave a rating from 1 to 5. tctl gets only the messages, those ratings and the release."
)
_NEXT = (
    "Next: tctl review YOUR_CHATS.jsonl",
    "      tctl fit YOUR_CHATS.jsonl -o reward.tctl",
    "      tctl releases YOUR_CHATS.jsonl --by release",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="draws other chats")
    reporting.add_option(parser)


def run(args: Namespace) -> None:
    # They would slow every other command's start.
    from tctl.studies.releases.compare import compare_releases
    from tctl.studies.review.review import review
    from tctl.transcripts.reader import read_transcripts

    reporting.check(args)
    seed = 3 * whole_number("seed", args.seed, least=0)
    chats = [
        chat | {"release": release}
        for i, (release, mishearing) in enumerate(_MISHEARING.items(), 1)
        for chat in shop_chats(_N_CHATS, seed=seed + i, mishearing=mishearing, rated=_RATED)
    ]
    log = read_transcripts(chats, keep="release", n_threads=args.threads)
    held_out = read_transcripts(shop_chats(_N_HELD_OUT, seed=seed), n_threads=args.threads)

    model = ContentReward(n_threads=args.threads).fit(log, warn=False)
    predictions = {
        "length alone": LengthAlone().fit(log).predict(held_out),
        "the reward": model.predict(held_out),
    }
    correlations = [spearman(predicted, held_out.score) for predicted in predictions.values()]
    rankings = Table({"ranked by": list(predictions), "Spearman correlation": correlations})
    study: dict[str, Any] = {"seed": args.seed, "warn": False, "n_threads": args.threads}
    releases, reviewed = compare_releases(log, by="release", **study), review(log, **study)

    reward = [
        Section("A chat, and the reward that was learnt", [_SETTING, *_one_chat(model, held_out)]),
        Section("Is the reward any good?", _rankings(rankings)),
    ]
    comparison = Section("Did the new release help?", _as_section(releases.blocks()))
    blocks = [*reward, comparison, *(block for block in reviewed.blocks() if not isinstance(block, Facts))]
    facts = Facts({"Chats": len(log), "Rated": log.n_scored})
    reporting.write(args, lambda: Page("Demo report: simulated chats with a shop's bot", [facts, *blocks]))
    for_scripts = {"spearman": rankings, "releases": releases.to_dict(), "review": reviewed.to_dict()}
    output.present([*blocks, Section("", _NEXT)], for_scripts, args)


def _one_chat(model: ContentReward, held_out: Corpus) -> list[Block]:
    from tctl.studies.review.excerpts import Excerpts

    short = held_out.take(held_out.lengths <= _TURNS_SHOWN)
    chat = short.take([np.argmin(model.predict(short))])
    turns = Excerpts(chat).exchanges(np.arange(chat.n_decisions), {})

    # The customer's greeting is no answer to anything.
    lines = [turns[0].lines[1:], *(turn.lines for turn in turns[1:])]

    def said(*kinds: str) -> list[str]:
        return [" ".join(line.text for line in turn if line.kind in kinds) for turn in lines]

    table = {
        "the bot": said("bot", "call"),
        "the answer": said("user", "result", "failure"),
        "reward": bars(model.rewards(chat).tolist(), digits=2),
    }
    caption = f"The reward of each turn of a new chat that went badly, and was rated {chat.score[0]:g}:"
    return [Section("", [caption, table])]


def _rankings(rankings: Table) -> list[Block]:
    drawn = {"Spearman correlation": bars(rankings["Spearman correlation"], muted=0, digits=2)}
    caption = f"How well the ratings of {_N_HELD_OUT:,} held-out chats are ranked (1 is perfect):"
    return [caption, rankings.to_dict() | drawn]


def _as_section(blocks: list[Block]) -> list[Block]:
    """A result's description, for a page whose header is about something else."""
    (verdict,) = (block for block in blocks if isinstance(block, Verdict))
    rest = (block for block in blocks if not isinstance(block, Verdict | Facts | Notes))
    return [f"{verdict.headline}.", *verdict.grounds, *rest]
