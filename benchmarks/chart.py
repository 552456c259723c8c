"""Draw the README's chart from the first table in docs/performance.md.

python benchmarks/chart.py
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"

table = re.search(r"^\|.*?\n\n", (DOCS / "performance.md").read_text(), re.MULTILINE | re.DOTALL)[0]
rows = [[cell.strip(" *") for cell in line.strip("|").split("|")] for line in table.strip().splitlines()[2:]]
ratios = dict(sorted(((row[0], float(row[5])) for row in rows), key=lambda pair: pair[1]))

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tensorlite"})
figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#2a6f97"), fmt="%.1f", padding=3)
axes.axvline(1, color="black", linewidth=1)
axes.set_xlabel("Speed of a compiled training step. 1 is the fastest of PyTorch, torch.compile and JAX.")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
