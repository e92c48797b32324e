"""Keep the results of the suites, and publish them: one picture, and a table for each feature."""

import pickle
import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from .harness import ENOUGH, ms, times, title

ROOT = Path(__file__).parents[1]
KEPT = ROOT / "build" / "benchmarks"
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
    """Our interfaces share a row where they share their peers."""
    lines = [
        "| Case | Ours, ms | Ratio | Fastest accurate peer | Its default: ratio, error |",
        "|---|--:|--:|---|---|",
    ]
    for _, same in groupby(results, lambda result: (result.case, list(result.peers))):
        first, *others = same
        fastest, usual = first.fastest, next(iter(first.peers))
        ratios = [
            times(first.ratio()),
            *(f"{each.interface} {times(each.ratio())}" for each in others),
        ]
        missed = f" (off by {first.peers[fastest].error:.0e})" * (
            first.peers[fastest].error > ENOUGH
        )
        default = f"{times(first.ratio(usual))}, {first.peers[usual].error:.0e}" * (
            usual != fastest
        )
        cells = title(first), ms(first.ours.seconds), "; ".join(ratios), fastest + missed, default
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def picture(features, path):
    figure, ax = plt.subplots(figsize=(9, 1 + 0.36 * len(features)), layout="constrained")
    dots = defaultdict(list)
    for line, results in enumerate(features.values()):
        for result in results:
            library = {"torch": 1, "jax": 2}.get(result.interface, 0)
            dots[library, "simulated" in result.case].append(
                (result.ratio(), line + 0.2 * (library - 1))
            )
        ax.axhspan(line - 0.5, line + 0.5, color="0.96" if line % 2 else "white", zorder=0)
    for library, (label, (marker, color)) in enumerate(MARKS.items()):
        look = {"s": 22, "marker": marker, "edgecolors": color, "linewidths": 0.8, "alpha": 0.7}
        for simulated, face in enumerate((color, "none")):
            name = ("simulated" if library == 0 else None) if simulated else label
            ax.scatter(
                *np.reshape(dots[library, simulated], (-1, 2)).T,
                facecolors=face,
                label=name,
                **look,
            )
    ax.axvline(1, color="black", linewidth=1)
    ax.axvline(2, color="black", linewidth=0.6, linestyle=":")
    ax.set(
        xscale="log",
        xlabel="time of the fastest accurate peer / our time (right of 1: we are faster)",
    )
    ax.xaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    ax.set_yticks(range(len(features)), list(features))
    ax.set_ylim(len(features) - 0.5, -0.5)
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)
