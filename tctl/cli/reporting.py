"""`--report FILE.html`. A command calls `add_option`, then `check` before its work, and `write` after it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from tctl._util.blocks import Block
from tctl._util.files import expanded, replacing
from tctl._util.progress import progress
from tctl.cli import options, output
from tctl.data.corpus import Corpus
from tctl.errors import InputError
from tctl.report.canvas import require_matplotlib
from tctl.report.cut_off import cut_off_facts
from tctl.report.page import Page


class StudyResult(Protocol):
    def blocks(self) -> list[Block]: ...

    def to_dict(self) -> dict[str, Any]: ...


def add_option(parser: ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE.html", help="also write a self-contained page, for people")


def check(args: Namespace, *, has_plots: bool = True) -> None:
    """Refuse a report that cannot be made, or would replace another of the command's files."""
    if args.report is None:
        return
    path = expanded(args.report)
    taken = filter(None, [*options.inputs(args), getattr(args, "output", None)])
    # This also keeps a slip such as `--report calls.csv` from destroying a log.
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {args.report!r} must name an .html file, such as report.html.")
    if path.resolve() in [expanded(name).resolve() for name in taken]:
        raise InputError(
            f"{args.report} is given twice, and the report would replace it. Choose another name."
        )
    options.check_output(args.report, args)
    if has_plots:
        require_matplotlib()


def name(args: Namespace) -> str:
    """What a page calls the log. Its folders are left out, since pages get sent around."""
    return expanded(args.log).absolute().name


@contextmanager
def writing(args: Namespace, page: Callable[[], Page]) -> Iterator[None]:
    """Draft the report, let the caller save its other files, and only then put the report in place."""
    if args.report is None:
        yield
        return
    with progress("Drawing the report"):
        content = page().html().encode()
    with replacing(args.report) as file:
        file.write(content)
        file.flush()
        yield
    output.tell_notes([f"Wrote the report to {args.report}"])


def write(args: Namespace, page: Callable[[], Page]) -> None:
    with writing(args, page):
        pass


def present(
    title: str,
    result: StudyResult,
    corpus: Corpus,
    args: Namespace,
    *subject: Block,
    save: Callable[[], None] = lambda: None,
    **for_scripts: Any,
) -> None:
    """Write a study's page, if one was asked for, and print its result. `subject` comes first in both.

    `save` writes the command's other files. `for_scripts` holds further keys for --json.
    """
    blocks = [*subject, *cut_off_facts(corpus), *result.blocks()]
    with writing(args, lambda: Page(f"{title}: {name(args)}", blocks)):
        save()
    output.present(blocks, for_scripts | result.to_dict() | {"truncated": corpus.n_truncated}, args)
