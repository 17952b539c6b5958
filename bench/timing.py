"""Times contenders side by side, and prints the ratios."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

ROUNDS = 7
SECONDS_A_TURN = 0.25
# Longer than any contender's threads spin after a call.
PAUSE_SECONDS = 0.25

Call = Callable[[int], object]
"""Runs a contender on the inputs with that number."""


def race(contenders: Mapping[str, Call]) -> dict[str, list[float]]:
    """For each contender, the median microseconds of a call in each of the rounds.

    They take turns, so that a change in the machine's speed reaches all of them. Every call gets
    the next number, and with it other inputs than the call before.
    """
    medians: dict[str, list[float]] = {name: [] for name in contenders}
    number = 0
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            time.sleep(PAUSE_SECONDS)
            times: list[float] = []
            while sum(times) < SECONDS_A_TURN or len(times) < 8:
                number += 1
                start = time.perf_counter()
                call(number)
                times.append(time.perf_counter() - start)
            medians[name].append(statistics.median(times[len(times) // 4 :]) * 1e6)
    return medians


def print_header() -> None:
    print(f"{'work':<44}{'threads':>8}  {'peer':<16}{'peer us':>16}{'ours us':>16}{'ratio':>7}")


def print_ratio(
    work: str, threads: int, peer: str, theirs: Sequence[float], ours: Sequence[float]
) -> None:
    """One line: each median with half the range of its rounds, then how much faster we are."""

    def summary(times: Sequence[float]) -> str:
        median = statistics.median(times)
        return f"{median:.1f} ±{(max(times) - min(times)) / 2 / median:3.0%}"

    ratio = statistics.median(theirs) / statistics.median(ours)
    line = f"{work:<44}{threads:>8}  {peer:<16}{summary(theirs):>16}{summary(ours):>16}{ratio:7.2f}"
    print(line, flush=True)


def print_memory(theirs: int, ours: int) -> None:
    """One line under those of a work: the most bytes that a call holds, apart from weights."""
    sizes = "".join(f"{count / 1e6:13.3f} MB" for count in (theirs, ours))
    print(f"{'    peak memory':<70}{sizes}{theirs / ours:7.2f}", flush=True)
