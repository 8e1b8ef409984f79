"""Builds the manual and the reference: `sphinx-build -c docs . build/site`.

The source folder is the whole checkout, so that a link works alike in the repository and on the site.
"""

import contextlib
import io
import os
import shutil
import textwrap

from docutils import nodes
from sphinx.util.nodes import make_refnode

import tctl
from tctl import cli

project = "tctl"
release = tctl.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "benchmarks/**.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
smartquotes = False  # They would turn an option's two hyphens into a dash.

default_role = "literal"
add_module_names = False
autodoc_default_options = {"members": True, "exclude-members": "blocks, section, by_label, around"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False  # An override would repeat its base.
napoleon_use_param = False  # It would repeat a description that several parameters share.
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"tctl {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False

HIDDEN_COLON = "\N{RATIO}"
PARTS = ["commands", "reading", "rewards", "studies", "simulators", "arrays", "drop-ins"]
SIDEBAR = {
    "Guides": ["docs/bot-owner", "docs/engineer", "docs/researcher"],
    "Look up": ["docs/logs", "docs/methods", "docs/limits", "docs/model-file", "docs/installing"],
    "Reference": ["docs/reference", *(f"docs/reference/{part}" for part in PARTS)],
    "Measurements": ["docs/performance", "benchmarks/README", "benchmarks/results/*"],
    "Project": ["docs/contributing", "CHANGELOG"],
}


def printed_by(*arguments):
    os.environ.update(COLUMNS="88", PYTHON_COLORS="0")
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        cli.main(arguments)
    return printed.getvalue()


def append_generated_text(app, page, source):
    """Add what would be noise in the repository: the sidebar's contents, and the commands' help."""
    if page == root_doc:
        for caption, pages in SIDEBAR.items():
            options = [f":caption: {caption}", ":hidden:", ":glob:"]
            source[0] += "\n".join(["", "```{toctree}", *options, *pages, "```", ""])
    elif page == "docs/reference/commands":
        helps = {f"tctl {name}": printed_by(name, "--help-all") for name in cli._COMMANDS}
        for command, text in ({"tctl": printed_by("--help")} | helps).items():
            assert text.startswith("usage: "), f"{command} printed no help"
            shown = textwrap.indent(text, "   ")
            source[0] += f"\n{command}\n{'-' * len(command)}\n\n.. code-block:: text\n\n{shown}"


def hide_colons(app, kind, name, value, options, lines):
    """Napoleon would take what stands before a colon for the type of a property or a returned value."""
    for i, line in enumerate(lines):
        if (i == 0 and kind in ("property", "data")) or (i > 0 and lines[i - 1].strip() == "Returns:"):
            lines[i] = line.replace(":", HIDDEN_COLON)


def show_colons(app, kind, name, value, options, lines):
    """Also after a parameter, where Napoleon counts on smart quotes to make a dash of two hyphens."""
    lines[:] = [line.replace(HIDDEN_COLON, ":").replace("** -- ", "**: ") for line in lines]


def skip_fields(app, kind, name, member, skip, options):
    """A class lists its public fields under `Attributes:`. Comments on the others are for maintainers."""
    return True if kind == "class" and not (callable(member) or hasattr(member, "__get__")) else None


def link_public_names(app, tree, page):
    """Make code such as `LiveRewards` or `tctl.load` a link to its entry."""
    entries = app.env.domains["py"].objects
    for code in list(tree.findall(nodes.literal)):
        name = code.astext().removeprefix("tctl.")
        # A bare word such as `audit` may as well be a parameter or a command.
        if isinstance(code.parent, nodes.reference) or (code.astext().isalpha() and name.islower()):
            continue
        if entry := entries.get(f"tctl.{name}"):
            code.replace_self(make_refnode(app.builder, page, entry.docname, entry.node_id, code.deepcopy()))


def write_front_page(app, error):
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", append_generated_text)
    app.connect("autodoc-process-docstring", hide_colons, priority=400)
    app.connect("autodoc-process-docstring", show_colons, priority=600)
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("doctree-resolved", link_public_names)
    app.connect("build-finished", write_front_page)
