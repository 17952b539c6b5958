"""Turns measurements into lines, a table against the bars, and a chart."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt

from timing import Times


@dataclass
class Result:
    line: str
    """The line of the table that it counts towards."""
    work: str
    threads: int
    peer: str
    ours_us: float
    peer_us: float
    ratio: float
    """The median over the rounds of the peer's time over ours, times the share of the work done."""
    spread: float
    """Half the distance between the quartiles of that, as a share of it."""


def compare(
    line: str, work: str, threads: int, ours: list[float], peers: Times, share: float = 1
) -> Result:
    """Against the fastest of the peers."""
    peer = min(peers, key=lambda name: statistics.median(peers[name]))
    ratios = [share * theirs / own for theirs, own in zip(peers[peer], ours, strict=False)]
    low, middle, high = statistics.quantiles(ratios)
    medians = statistics.median(ours), statistics.median(peers[peer])
    return Result(line, work, threads, peer, *medians, middle, (high - low) / 2 / middle)


def print_result(r: Result) -> None:
    print(
        f"{r.line:<26}{r.work:<36}{r.threads} thread(s){r.ours_us:11.1f} us, "
        f"{r.peer:<14}{r.peer_us:11.1f} us{r.ratio:7.2f} ±{r.spread:3.0%}",
        flush=True,
    )


# The least geometric mean of each line, and the least of any case in it.
BARS: dict[str, tuple[float, float]] = {
    "Masked matmul, per row": (0.95, 0.8),
    "f16 and bf16 against f32": (0.9, 0.9),
    "Gather-concat, compiled": (1.5, 1),
    "Gather-concat, library": (1.5, 1),
    "DLRM": (1.6, 1),
    "MiniLM": (1.15, 1),
    "ResNet-18": (1.6, 1.6),
    "DistilGPT-2": (1.1, 1.1),
    "Fused ops": (1.2, 0),
    "Fused ops against a copy": (0.8, 0.8),
}


def ratios_of(results: list[Result], line: str, threads: int) -> list[float]:
    return [r.ratio for r in results if r.line == line and r.threads == threads]


def table(results: list[Result]) -> str:
    counts = sorted({r.threads for r in results})
    rows = [["Work", "Bar: mean, worst", *(f"{n} thread{'s' * (n > 1)}" for n in counts)]]
    rows.append(["---"] * len(rows[0]))
    for line, (mean_bar, worst_bar) in BARS.items():
        if not any(r.line == line for r in results):
            continue
        rows.append([line, f"{mean_bar:g}, {worst_bar or 'none'}"])
        for threads in counts:
            ratios = ratios_of(results, line, threads)
            mean, worst = statistics.geometric_mean(ratios), min(ratios)
            verdict = "" if mean >= mean_bar and worst >= worst_bar else " **missed**"
            rows[-1].append(f"{mean:.2f}, {worst:.2f}{verdict}")
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_chart(results: list[Result], path: Path) -> None:
    """The lines that are against a peer."""
    lines = [line for line in BARS if "against" not in line and ratios_of(results, line, 1)]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for threads, offset, colour in ((1, -0.2, "#1f5fa8"), (2, 0.2, "#8db8e8")):
        means = [statistics.geometric_mean(ratios_of(results, line, threads)) for line in lines]
        places = [i + offset for i in range(len(lines))]
        label = f"{threads} thread{'s' * (threads > 1)}"
        axes.bar_label(axes.barh(places, means, 0.38, color=colour, label=label), fmt=" %.2f")
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_yticks(range(len(lines)), lines)
    axes.invert_yaxis()
    axes.set_xlabel("Speed over that of the fastest peer (geometric mean of the cases)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
