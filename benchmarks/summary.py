"""Keep the results of the suites, and publish them: one picture, and a table for each feature."""

import pickle
import re
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from .harness import ms, times, title

ROOT = Path(__file__).parents[1]
KEPT = ROOT / "build" / "benchmarks"
ROWS = 4
"""Of a table: the worst case, the best, and others evenly between them."""
MARKS = {"NumPy and frames": ("o", "C0"), "torch": ("s", "C1"), "JAX": ("^", "C2")}


def keep(suite, results, whole):
    """The results of a part of a suite replace only the same cases."""
    KEPT.mkdir(parents=True, exist_ok=True)
    path = KEPT / f"{suite}.pickle"
    before = [] if whole or not path.exists() else pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps(list({title(each): each for each in before + results}.values())))


def publish(suites):
    """Rewrite the picture and the tables of docs/benchmarks.md, from the last run of each suite."""
    features = defaultdict(list)
    for suite in suites:
        for result in pickle.loads((KEPT / f"{suite}.pickle").read_bytes()):
            if result.peers:
                features[result.feature].append(result)
    page = ROOT / "docs" / "benchmarks.md"
    text, order = page.read_text(), []
    for feature, old in re.findall(r"(?s)<!-- ([^\n]+) -->\n(.*?)\n\n", text):
        order.append(feature)
        text = text.replace(f"{feature} -->\n{old}", f"{feature} -->\n{table(features[feature])}")
    page.write_text(text)
    picture({feature: features[feature] for feature in order}, ROOT / "docs/pictures/speed.png")


def table(results):
    ranked = sorted(results, key=lambda result: result.ratio)
    places = np.unique(np.linspace(0, len(ranked) - 1, ROWS).round().astype(int))
    shown = f"{len(places)} of {len(ranked)} cases"
    lines = [
        f"| {shown} | Ours, ms | Fastest peer | Ratio | Our error | Its error |",
        "|---|--:|---|--:|--:|--:|",
    ]
    for result in (ranked[place] for place in places):
        errors = (f"{each.error:.0e}" for each in (result.ours, result.peers[result.fastest]))
        cells = title(result), ms(result.ours.seconds), result.fastest, times(result.ratio), *errors
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def picture(features, path):
    figure, ax = plt.subplots(figsize=(9, 1 + 0.36 * len(features)), layout="constrained")
    dots = defaultdict(list)
    for line, results in enumerate(features.values()):
        for result in results:
            library = {"torch": 1, "jax": 2}.get(result.interface, 0)
            dots[library].append((result.ratio, line + 0.2 * (library - 1)))
        ax.axhspan(line - 0.5, line + 0.5, color="0.96" if line % 2 else "white", zorder=0)
    for library, (label, (marker, color)) in enumerate(MARKS.items()):
        ax.scatter(
            *zip(*dots[library], strict=True),
            22,
            color,
            marker=marker,
            alpha=0.7,
            linewidths=0,
            label=label,
        )
    ax.axvline(1, color="black", linewidth=1)
    ax.axvline(2, color="black", linewidth=0.6, linestyle=":")
    ax.set(xscale="log", xlabel="time of the fastest peer / our time (right of 1: we are faster)")
    ax.xaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    ax.set_yticks(range(len(features)), list(features))
    ax.set_ylim(len(features) - 0.5, -0.5)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
