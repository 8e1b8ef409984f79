"""Remakes the README's picture: `python docs/figures/review.py dstc2-train.jsonl.gz`. It needs Chromium.

The picture is the top of the real report. The corpus is not ours to quote, so its words are paraphrased.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tctl.cli import main

WIDTH, MARGIN = 900, 16
# By a word of the quotation. The first that it holds applies.
PARAPHRASES = {"restaurant": "[that it found no restaurant]", "no": "[a denial]", "ok": "[a bare assent]"}


def photograph(report, picture):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200})
        page.goto(report.as_uri())
        problems = page.locator("table").first
        for quotation in problems.locator("bdi").element_handles():
            words = quotation.inner_text().strip("“”").split()
            paraphrase = next(text for word, text in PARAPHRASES.items() if word in words)
            quotation.evaluate("(element, text) => element.replaceWith(text)", paraphrase)
        page.locator("details").evaluate_all("examples => examples.forEach(example => example.remove())")
        box = problems.bounding_box()
        height = box["y"] + box["height"] + MARGIN
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "review.html")
        if status := main(["review", sys.argv[1], "--report", str(report)]):
            sys.exit(status)
        photograph(report, Path(__file__).with_suffix(".png"))
