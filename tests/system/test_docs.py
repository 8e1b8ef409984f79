"""The manual's examples run and print what it shows, its links work, and the reference is complete."""

import annotationlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import pytest

from tests.contract.test_docstrings import PUBLIC

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = [README, *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("benchmarks/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
REAL_CALLS = "dstc2-train.jsonl.gz"


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples_in(page):
    return [block for block in BLOCK.findall(text_of(page)) if block[0] in ("python", "console")]


def check_session(session, run):
    """Each command must print the lines shown, in that order. `...` and `[a gloss]` match anything."""
    for command, shown in re.findall(r"^\$ tctl (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        printed = run(command).out
        lines = iter(printed.splitlines())
        for line in filter("...".__ne__, shown.splitlines()):
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.|\[.*?\]", line)))
            assert any(re.fullmatch(pattern, actual) for actual in lines), f"{line}\nis not in\n{printed}"


@pytest.mark.parametrize("page", list(filter(examples_in, MANUAL)), ids=name_of)
def test_examples_run_and_print_what_is_shown(page, run):
    namespace = {"__name__": "example"}
    for language, example in examples_in(page):
        if language == "python":
            exec(compile(example, page.name, "exec"), namespace)
        elif REAL_CALLS not in example:
            assert example.count("$ ") == example.count("$ tctl ") > 0
            check_session(example, run)


def test_the_readme_shows_the_true_output_on_real_calls(real_logs, run):
    Path(REAL_CALLS).write_bytes((real_logs / "chats" / REAL_CALLS).read_bytes())
    review, fit = [example for _, example in examples_in(README) if REAL_CALLS in example]
    check_session(review + fit, run)


def test_ci_runs_the_readmes_test_command():
    if not (script := ROOT / ".ci" / "run").exists():
        pytest.skip("only a checkout has the script")
    (command,) = re.findall(r"^python3 .*pytest$", text_of(README), re.MULTILINE)
    assert command in text_of(script)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in text_of(README)] == []


def classes_named_in(annotation):
    """tctl's classes in an annotation. They are found by name, since some are imported only for mypy."""
    modules = [vars(module) for name, module in sys.modules.items() if name.startswith("tctl.")]
    return {
        value
        for name in re.findall(r"\b[A-Z]\w+", annotation)
        for module in modules
        if inspect.isclass(value := module.get(name)) and value.__module__ == module["__name__"]
    }


def results_of(public):
    """The classes that a function returns, or that a class documents as its attributes."""
    attributes = (inspect.getdoc(public) or "").partition("Attributes:")[2]
    names = [
        "return",
        *re.findall(r"\w+", " ".join(re.findall(r"^    ([\w, ]+):", attributes, re.MULTILINE))),
    ]
    annotations = annotationlib.get_annotations(public, format=annotationlib.Format.STRING)
    return classes_named_in(" ".join(annotations.get(name, "") for name in names))


def test_the_reference_has_every_public_name_and_what_it_returns():
    source = "".join(map(text_of, ROOT.glob("docs/reference/*.rst")))
    listed = re.findall(r"^\.\. auto\w+:: ([\w.]+)(?:\(\)$|$(?!\n +:no-members:))", source, re.MULTILINE)
    entries = {name: pkgutil.resolve_name(name) for name in listed}
    entries |= {name: value for name, value in PUBLIC.items() if name.rpartition(".")[0] in entries}
    assert sorted(PUBLIC.keys() - entries.keys()) == []
    results = {result for entry in entries.values() if callable(entry) for result in results_of(entry)}
    assert len(results) > 20
    missing = sorted(f"{result.__module__}.{result.__name__}" for result in results - set(entries.values()))
    # A corpus's tables of codes, and text that knows its own markup, are no results to look up.
    assert [name for name in missing if not name.startswith(("tctl.data.", "tctl._util."))] == []
