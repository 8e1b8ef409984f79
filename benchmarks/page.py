"""Measures every benchmark, and rewrites the tables of results/speed.md and docs/performance.md.

python -m benchmarks.page [--recorded]     with --recorded, the stored ratios are used as they are
"""

import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from cpuinfo import get_cpu_info

HERE = Path(__file__).parent
PEERS = ("numpy", "scipy", "pyarrow", "polars", "numba", "quantecon", "pymdptoolbox", "scikit-learn")
PEERS += ("orjson", "vowpalwabbit", "mdptoolbox-hiive")
SECTIONS = {
    "Commands": ("commands",),
    "Fitting and using a reward": ("fit", "additive", "content"),
    "Studies": ("curve", "features"),
    "Starting and reading": ("start", "read", "events", "transcripts"),
    "Simulating": ("simulate", "gym"),
    "Plain arrays": ("solve", "lspi", "returns"),
    "The drop-ins": ("mdptoolbox", "hiive"),
}
#: The cases that the manual shows, and what it calls them.
FOR_USERS = {
    "tctl_review_on_30k_conversations": "`tctl review`, 30,000 conversations",
    "tctl_fit_on_30k_conversations": "`tctl fit`, 30,000 conversations",
    "tctl_fit_on_1M_calls": "`tctl fit`, a table of a million calls",
    "tctl_advise_on_1M_calls": "`tctl advise`, the same table",
    "tctl_score_on_1M_calls": "`tctl score --turns`, the same table",
    "read_transcripts[jsonl_3000]": "Reading 3,000 chats in OpenAI's format",
    "read_3000_transcripts[anthropic]": "Reading 3,000 chats in Anthropic's format",
    "read_2000_rows[CSV]": "Reading a CSV file of 2,000 rows",
    "fit_content_6M_words": "Fitting `ContentReward`, 6 million words",
    "reward_600_live_messages": "Rewarding 600 live messages",
    "fit_tctl[10M_decisions]": "Fitting `TCTL`, 10 million decisions",
    "solve_200_000_random_states": "Solving an MDP of 200,000 states",
}


def duration(seconds):
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6))
    return f"{seconds / size:.3g} {unit}"


def machine():
    versions = ", ".join(f"{name} {version(name)}" for name in PEERS)
    return (
        f"Measured on {os.cpu_count()} cores of an {get_cpu_info()['brand_raw']} under {platform.system()}, "
        f"with Python {platform.python_version()}, {versions}."
    )


def times(result):
    return f"{duration(result['seconds'])} | {result['peer']} | {duration(result['peer_seconds'])}"


def full_table(results):
    lines = ["| Job | tctl | Peer | Its time | Ratio | Target |", "|---|--:|---|--:|--:|---|"]
    for case, result in results.items():
        job, ratio, target = re.sub(r"\[(.*)\]", r": \1", case), result["ratio"], result["target"]
        goal = f"{target:.3g}×" + (", **missed**" if ratio < target else "") if target else ""
        lines.append(f"| {job.replace('_', ' ')} | {times(result)} | {ratio:.3g}× | {goal} |")
    return "\n".join(lines)


def short_table(results):
    lines = ["| Job | tctl | Beside | Its time | tctl is |", "|---|--:|---|--:|---|"]
    for case, job in FOR_USERS.items():
        ratio = results[case]["ratio"]
        verdict = f"{ratio:.1f}× faster" if ratio >= 1 else f"{1 / ratio:.1f}× slower"
        lines.append(f"| {job} | {times(results[case])} | {verdict} |")
    return "\n".join(lines)


def rewrite(page, parts):
    before, _, after = re.split(r"<!-- /?generated -->", page.read_text(encoding="utf-8"))
    generated = "\n\n".join(["<!-- generated -->", *parts, "<!-- /generated -->"])
    page.write_text(before + generated + after, encoding="utf-8")


if __name__ == "__main__":
    if "--recorded" not in sys.argv:
        subprocess.run([sys.executable, "-m", "pytest", HERE, "--record"], check=True)
    files = {path.stem: json.loads(path.read_text()) for path in (HERE / "recorded").glob("*.json")}
    sections = {
        title: {case: result for name in names for case, result in files.pop(name).items()}
        for title, names in SECTIONS.items()
    }
    assert not files, f"give {sorted(files)} a place in SECTIONS"
    tables = [f"## {title}\n\n{full_table(results)}" for title, results in sections.items()]
    rewrite(HERE / "results" / "speed.md", [machine(), *tables])
    every_case = {case: result for results in sections.values() for case, result in results.items()}
    rewrite(HERE.parent / "docs" / "performance.md", [short_table(every_case)])
