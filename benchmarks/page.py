"""Rewrites the table in docs/performance.md from the recorded ratios."""

import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from cpuinfo import get_cpu_info

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
PEERS = ("numpy", "scipy", "pyarrow", "numba", "quantecon")


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def machine():
    versions = ", ".join(f"{name} {version(name)}" for name in PEERS)
    return (
        f"Measured on {os.cpu_count()} cores of an {get_cpu_info()['brand_raw']} under {platform.system()}, "
        f"with Python {platform.python_version()}, {versions}."
    )


def rows():
    for path in sorted((HERE / "recorded").glob("*.json")):
        for case, result in json.loads(path.read_text()).items():
            job = re.sub(r"\[(.*)\]", r": \1", case).replace("_", " ")
            target = result["target"]
            goal = "" if not target else f"{target:.3g}×" + (", missed" if result["ratio"] < target else "")
            times = duration(result["seconds"]), result["peer"], duration(result["peer_seconds"])
            yield job, *times, f"**{result['ratio']:.3g}×**", goal


if __name__ == "__main__":
    header = ("Job", "tctl", "Peer", "Its time", "Ratio", "Target")
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows()))
    before, _, after = re.split(r"<!-- /?table -->", PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(
        f"{before}<!-- table -->\n{machine()}\n\n{table}\n<!-- /table -->{after}", encoding="utf-8"
    )
