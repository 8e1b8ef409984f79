"""Run both papers' experiments on simulated logs, and draw their figures.

  tctl reproduce
  tctl reproduce --no-figures

---

It writes learning-curves.png, convergence.png and feature-gains.png, in place of any files of those names.
Drawing needs matplotlib, from tctl[report].

With --json, the keys are seed, restaurant, tutor and figures.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tctl._util.blocks import Block, Section
from tctl._util.cells import as_cells
from tctl._util.files import expanded
from tctl._util.progress import progress
from tctl._util.table import Table
from tctl.cli import output
from tctl.errors import InputError
from tctl.report import canvas, paper_figures
from tctl.studies import papers
from tctl.studies.papers import RestaurantExperiment, TutorExperiment


def add_arguments(parser: ArgumentParser) -> None:
    figures = parser.add_mutually_exclusive_group()
    figures.add_argument(
        "-o",
        "--output",
        default="tctl-figures",
        metavar="FOLDER",
        help="for the figures; default: tctl-figures",
    )
    figures.add_argument(
        "--no-figures", action="store_true", help="print the tables, which need no matplotlib"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the logs and the splits")


def run(args: Namespace) -> None:
    folder = None if args.no_figures else _checked_folder(args.output)
    with progress("Running the experiments"):
        restaurant = RestaurantExperiment.run(args.seed, args.threads)
        tutor = TutorExperiment.run(args.seed, args.threads)
        drawn = [] if folder is None else _draw(restaurant, tutor, folder)
    blocks = [
        "The logs are simulated. They have the shape of the papers' data, and are not those data.",
        *_restaurant_blocks(restaurant),
        *_tutor_blocks(tutor),
        Section("", [f"Drew {', '.join(drawn)}"] if drawn else []),
    ]
    results = {"restaurant": restaurant.to_dict(), "tutor": tutor.to_dict()}
    output.present(blocks, {"seed": args.seed, **results, "figures": drawn}, args)


def _checked_folder(name: str) -> Path:
    try:
        canvas.require_matplotlib()
    except InputError as error:
        raise InputError(f"{error} For the tables alone, give --no-figures.") from None
    folder = expanded(name)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{name} is a file. Give -o a folder for the figures.")
    return folder


def _draw(restaurant: RestaurantExperiment, tutor: TutorExperiment, folder: Path) -> list[str]:
    figures = {
        folder / "learning-curves.png": paper_figures.learning_curves(restaurant),
        folder / "convergence.png": paper_figures.convergence(tutor),
        folder / "feature-gains.png": paper_figures.gains(tutor),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for path, figure in figures.items():
        canvas.save(figure, path)
    return list(map(str, figures))


def _captioned(caption: str, table: Table, digits: int = 3) -> Section:
    return Section("", [caption, {name: as_cells(cells, digits) for name, cells in table.to_dict().items()}])


def _restaurant_blocks(experiment: RestaurantExperiment) -> list[Block]:
    setting = [
        f"El Asri, Laroche and Pietquin (2014), on {papers.N_CALLS:,} restaurant calls.",
        'The literal setting is evaluation="monte_carlo", floor=0.',
    ]
    return [
        Section("", setting),
        _captioned("Mean Spearman correlation on held-out calls, by training size:", experiment.by_size()),
        _captioned(
            f"At {papers.SIZES[-1]:,} calls. Hiding the final slots is not in the paper:",
            experiment.summary(),
        ),
        _captioned("What the completion-aware policy really scores:", experiment.policies),
    ]


def _tutor_blocks(experiment: TutorExperiment) -> list[Block]:
    setting = [
        f"Tetreault and Litman (2006), on {papers.N_STUDENTS} students with 5 dialogues each.",
        "The literal setting maximises the median split of learning gain; the default, the score.",
    ]
    literal = experiment.steps[papers.N_STUDENTS, "literal"]
    first, second = literal.first.policy_table(), literal.second.policy_table()

    def policy_with(name: str) -> Table:
        return Table({column: second[column] for column in (*papers.BASELINE, "baseline", f"with {name}")})

    return [
        Section("", setting),
        _captioned("Literal policies, as value: action (visits). A star marks a change:", first),
        *(_captioned(f"Adding {name} to both:", policy_with(name)) for name in papers.CANDIDATES),
        _captioned("Diffs, and the share of visits whose action changes:", experiment.summary()),
        _captioned(
            "States whose action differs from the final cut's, by added feature:",
            experiment.diffs_by_cut(),
            2,
        ),
        *(
            _captioned(f"Held-out gain, {name} setting. Not in the paper:", experiment.gains(name))
            for name in papers.OUTCOMES
        ),
    ]
