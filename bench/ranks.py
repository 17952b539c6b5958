"""Time a model on one rank and on two, each of one thread, taking turns."""

import argparse
import json
import statistics
import subprocess

ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", help="the command")
    parser.add_argument("model", nargs=argparse.REMAINDER, help="the model, and its --dim")
    arguments = parser.parse_args()
    bench = [arguments.fusewright, "bench", *arguments.model, "--shard", "auto", "--threads", "1"]
    times: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(ROUNDS):
        for ranks, medians in times.items():
            mpirun = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", "-n", str(ranks)]
            command = [*mpirun, *bench, "--seconds", "2", "--json"]
            medians.append(json.loads(subprocess.check_output(command))["median_us"] / 1000)
    ratios = [one / two for one, two in zip(times[1], times[2], strict=True)]
    print(
        f"{' '.join(arguments.model)}: 1 rank {statistics.median(times[1]):.1f} ms, "
        f"2 ranks {statistics.median(times[2]):.1f} ms, {statistics.median(ratios):.2f} times as "
        f"fast ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
