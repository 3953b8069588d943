"""Rewrite the table in docs/graph.md from what `tests/graph/families.py` printed for each oneDNN version."""

import json
import re
import sys
from pathlib import Path

runs = [json.loads(line) for line in sys.stdin]
lines = ["| Family | " + " | ".join(f"oneDNN {run['onednn']}" for run in runs) + " |", "|---" * (len(runs) + 1) + "|"]
for family in runs[0]["counts"]:
    counts = [run["counts"][family] for run in runs]
    cells = [{None: "no such op", 1: "fused"}.get(count, f"not fused: {count} partitions") for count in counts]
    lines.append(f"| {family} | {' | '.join(cells)} |")
page = Path(__file__).parents[1] / "docs/graph.md"
page.write_text(re.sub(r"\| Family \|.*?\n\n", "\n".join(lines) + "\n\n", page.read_text(), flags=re.DOTALL))
