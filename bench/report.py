"""Turns measurements into lines, a table, and a chart."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt

from timing import Times, fastest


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
    """The median over the rounds of the peer's time over ours."""
    spread: float
    """Half the distance between the quartiles of that, as a share of it."""


def compare(line: str, work: str, threads: int, ours: list[float], peers: Times) -> Result:
    """Against the fastest of the peers."""
    peer = fastest(peers)
    ratios = [theirs / own for theirs, own in zip(peers[peer], ours, strict=False)]
    low, middle, high = statistics.quantiles(ratios)
    medians = statistics.median(ours), statistics.median(peers[peer])
    return Result(line, work, threads, peer, *medians, middle, (high - low) / 2 / middle)


def print_result(r: Result) -> None:
    print(
        f"{r.line:<26}{r.work:<36}{r.threads} thread(s){r.ours_us:11.1f} us, "
        f"{r.peer:<14}{r.peer_us:11.1f} us{r.ratio:7.2f} ±{r.spread:3.0%}",
        flush=True,
    )


def ratios_of(results: list[Result], line: str, threads: int) -> list[float]:
    return [r.ratio for r in results if r.line == line and r.threads == threads]


def lines_in(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(result.line for result in results))


def table(results: list[Result]) -> str:
    """Each cell has the geometric mean of a line's cases, and the worst of them."""
    counts = sorted({r.threads for r in results})
    rows = [["Work", *(f"{n} thread{'s' * (n > 1)}" for n in counts)]]
    rows.append(["---"] * len(rows[0]))
    for line in lines_in(results):
        rows.append([line])
        for threads in counts:
            ratios = ratios_of(results, line, threads)
            rows[-1].append(f"{statistics.geometric_mean(ratios):.2f}, {min(ratios):.2f}")
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_chart(results: list[Result], path: Path) -> None:
    lines = lines_in(results)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    figure, axes = plt.subplots(figsize=(8, 1 + 0.3 * len(lines)), layout="constrained")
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
