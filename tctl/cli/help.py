"""A command's help: `--help` for a new user, which only names the rarer options, and `--help-all`."""

import argparse
import copy
import shutil
import textwrap
from typing import Any


class Paragraphs(argparse.HelpFormatter):
    """Fits each paragraph to the terminal, but for the indented ones, which are examples and tables."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        parts = text.strip("\n").split("\n\n")
        return "\n\n".join(part if part.startswith(" ") else fill(part, width, indent) for part in parts)


def more(parser: argparse.ArgumentParser, title: str, description: str | None = None) -> Any:
    """A group of options that most users never need."""
    group = parser.add_argument_group(title, description)
    vars(group)["is_rare"] = True
    return group


def add_help(parser: argparse.ArgumentParser) -> None:
    """Call this once the parser has all its other options."""
    parser._action_groups.sort(key=_is_rare)
    if any(map(_is_rare, parser._action_groups)):
        parser.add_argument("-h", "--help", action=_BriefHelp, nargs=0, help="explain the main options")
        parser.add_argument("--help-all", action="help", help="explain every option")
    else:
        parser.add_argument("-h", "--help", "--help-all", action="help", help="show this help")
    # Only what must be given, since a line with every option would fill the screen.
    words = ["%(prog)s"]
    for action in sorted(parser._actions, key=lambda action: bool(action.option_strings)):
        if action.required:
            words += [*action.option_strings[:1], str(action.metavar)]
        elif not action.option_strings:
            words.append(f"[{'|'.join(action.choices or ())}]")
    parser.usage = " ".join([*words, "[options]"])


def _is_rare(group: object) -> bool:
    return hasattr(group, "is_rare")


class _BriefHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        width, lines = shutil.get_terminal_size().columns - 2, []
        for group in filter(_is_rare, parser._action_groups):
            names = " ".join(action.option_strings[0] for action in group._group_actions)
            lines += textwrap.wrap(
                f"  {group.title}: {names}", max(width, 40), subsequent_indent="    ", break_on_hyphens=False
            )
        brief = copy.copy(parser)
        brief._action_groups = [group for group in parser._action_groups if not _is_rare(group)]
        brief.epilog = "\n\n".join(["--help-all explains these too:", "\n".join(lines), parser.epilog or ""])
        brief.print_help()
        parser.exit()
