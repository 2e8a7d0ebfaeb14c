"""The README's chart: a panel for each case that asks for one, gramfit above its fastest peers."""

import math
import textwrap
from pathlib import Path

from bench.harness.results import OURS, Row, Run, show_value

# Blue and light grey differ in lightness, so they stay apart for every kind of colour vision.
OUR_COLOUR, PEER_COLOUR = "#0072B2", "#B8B8B8"
MAX_PEERS = 3
TITLE_WIDTH = 40  # characters


def draw_chart(run: Run, path: Path) -> bool:
    """Returns whether the run held anything to draw."""
    rows = [row for sheet in run.sheets for row in sheet.rows if row.chart and row.ratio]
    if not rows:
        return False
    from matplotlib.figure import Figure

    n_across = min(2, len(rows))
    n_down = math.ceil(len(rows) / n_across)
    figure = Figure(figsize=(10, 0.9 + 1.6 * n_down), layout="constrained", facecolor="white")
    figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)
    for position, row in enumerate(rows, start=1):
        _draw_panel(figure.add_subplot(n_down, n_across, position), row)
    figure.suptitle("Time for the job beside the fastest peers (shorter is better)", fontsize=13)
    caption = f"{run.machine['Processor']}. Ratios are to the fastest peer; scales start at zero."
    figure.supxlabel(caption, fontsize=9, color="#555555")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
    return True


def _draw_panel(axes, row: Row) -> None:
    peers = sorted((peer for peer in row.peers if row.value(peer)), key=row.value)[:MAX_PEERS]
    names = [OURS, *peers]
    times = [row.value(name) for name in names]
    bars = axes.barh(names, times, height=0.7, color=[OUR_COLOUR] + [PEER_COLOUR] * len(peers))
    labels = [show_value(time, "s") for time in times]
    labels[0] += f", {row.ratio:.1f}× as fast"
    axes.bar_label(bars, labels, padding=4, fontsize=9)[0].set(color=OUR_COLOUR, weight="bold")
    axes.set(xlim=(0, 1.3 * max(times)), ylim=(MAX_PEERS + 0.5, -0.5), xticks=[])
    axes.set_title(textwrap.fill(row.chart, TITLE_WIDTH), loc="left", fontsize=10, weight="bold")
    axes.spines["left"].set_bounds(-0.5, len(names) - 0.5)
    axes.tick_params(length=0, labelsize=9.5)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
