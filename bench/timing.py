"""Times contenders side by side."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping

ROUNDS = 7
SECONDS_A_TURN = 0.1
# Longer than any contender's threads spin after a call.
PAUSE_SECONDS = 0.15
# A peer that is this much slower than another after two rounds takes no more turns.
OUTCLASSED = 1.5
# With these glibc reuses freed memory, so PyTorch's fresh outputs cost it no page faults, and backs
# it with huge pages, as our own is.
FAIR_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

Call = Callable[[], object]
Times = dict[str, list[float]]
"""For each contender, the median microseconds of a call in each round."""


def fastest(times: Times) -> str:
    return min(times, key=lambda name: statistics.median(times[name]))


def restart_with(environment: dict[str, str]) -> None:
    """For settings that libraries read only when a process starts."""
    if not environment.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | environment)


def take_turn(call: Call, refresh: Call) -> float:
    """The first third of the calls warm the caches up, unless one call fills the turn."""
    times: list[float] = []
    end = time.perf_counter() + SECONDS_A_TURN
    while time.perf_counter() < end or (len(times) < 3 and sum(times) < 3 * SECONDS_A_TURN):
        refresh()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :]) * 1e6


def race(ours: Mapping[str, Call], peers: Mapping[str, Call], threads: int, refresh: Call) -> Times:
    """They take turns, so that a change in the machine's speed reaches all of them.

    `refresh` runs before every call, and is not timed.
    """
    times: Times = {name: [] for name in (*ours, *peers)}
    for number in range(ROUNDS):
        for name, call in {**ours, **peers}.items():
            times[name].append(take_turn(call, refresh))
            if threads > 1 and name in peers:
                time.sleep(PAUSE_SECONDS)
        if number == 1 and peers:
            best = min(min(times[name]) for name in peers)
            peers = {name: c for name, c in peers.items() if min(times[name]) < OUTCLASSED * best}
    return times
