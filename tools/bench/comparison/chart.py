"""A chart of qfuse's speed against the fastest peer, with a dot per shape."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib import rcParams
from matplotlib.figure import Figure

from .protocol import SEVEN_BIT
from .results import Results
from .targets import match, plain_depthwise

COLOURS = ("#1f6fb2", "#d9822b")
TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 10)


def save_chart(results: Results, path: Path) -> None:
    """The file's suffix gives the format."""
    matmuls, convolutions = results.of("matmul"), results.of("convolution")
    groups = [
        ("Depthwise\nagainst any engine", plain_depthwise(results), ""),
        ("Matmul\nagainst exact peers", matmuls, ""),
        ("Convolution\nagainst exact peers", convolutions, ""),
        ("Matmul, 7-bit weights\nagainst any peer", matmuls, SEVEN_BIT),
        ("Convolution, 7-bit weights\nagainst any peer", convolutions, SEVEN_BIT),
    ]
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qfuse", "font.size": 10})
    figure = Figure(figsize=(8.5, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=1)
    everything = [1.0]
    for index, threads in enumerate(results.threads):
        colour = COLOURS[index]
        axes.plot([], [], "o", color=colour, label=f"{threads} thread{'s' * (threads > 1)}")
        for row, (_, cases, suffix) in enumerate(groups):
            speeds = [m.speed.value for case in cases if (m := match(case, threads, suffix))]
            if not speeds:
                continue
            everything += speeds
            y = row + 0.42 * (index - (len(results.threads) - 1) / 2)
            mean = geometric_mean(speeds)
            axes.plot(speeds, [y] * len(speeds), "o", color=colour, alpha=0.45, markersize=5)
            axes.plot(mean, y, "|", color="black", markersize=15, markeredgewidth=2)
            place = axes.get_yaxis_transform()
            axes.text(1.01, y, f"{mean:.2f}", color=colour, va="center", transform=place)
    axes.plot([], [], "|", color="black", markersize=12, markeredgewidth=2, label="geometric mean")
    axes.set_xlim(min(everything) / 1.1, max(everything) * 1.1)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.set_yticks(range(len(groups)), [title for title, _, _ in groups])
    axes.set_xlabel("Times as fast as the fastest peer, for each shape")
    axes.set_title(f"qfuse on {results.facts['CPU']}", parse_math=False)
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130, metadata={"Date": None})
