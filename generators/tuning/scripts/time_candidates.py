#!/usr/bin/env python3
"""Time the candidates that `fusewright tune --pack` put in this folder, and append their records.

It needs Python 3.10 and the GPU's driver. It passes over the candidates that the file already has.
"""

import argparse
import fcntl
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from device import Device, GpuError
from graphs import Graphs

HERE = Path(__file__).resolve().parent
MARGIN = 0.03  # A smaller difference is taken for noise.
SITE = ("kernel", "shapes", "attributes", "target")
Record = dict[str, Any]


def race(incumbent: str, challenger: str) -> Record:
    """Runs in a process of its own, so that a fault or a hang ends only this trial."""
    device = Device()
    graphs = Graphs(device, HERE)
    try:
        graphs.check(challenger)
    except GpuError as error:
        return {"result": "wrong" if "differ" in str(error) else "crashed", "detail": str(error)}
    case = graphs.cases[challenger]
    buffers = [device.upload(graphs.contents(each)) for each in case["inputs"] + case["outputs"]]
    runs = [graphs.runner(name, case["dims"], buffers) for name in (incumbent, challenger)]
    for run in runs:
        device.seconds(run, 1)
    repeats = max(1, int(0.005 / device.seconds(runs[0], 1)))
    rounds = [[device.seconds(run, repeats) for run in runs] for _ in range(15)]
    return {
        "result": "timed",
        "us": round(statistics.median(new for _, new in rounds) * 1e6, 3),
        "relative": statistics.median(new / old for old, new in rounds),
    }


def trial(incumbent: str, challenger: str, seconds: float) -> Record:
    command = [sys.executable, __file__, "--race", incumbent, challenger]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return {"result": "timed out"}
    if done.returncode != 0:
        return {"result": "crashed", "detail": done.stderr[-300:]}
    return dict(json.loads(done.stdout))


def identity(record: Record) -> str:
    return json.dumps([record.get(field) for field in (*SITE, "knobs")], sort_keys=True)


def read(text: str) -> dict[str, Record]:
    known = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            record = dict(json.loads(line))
            failed = record["result"] not in ("timed", "confirmed")
            if record["version"] != 1 or not (failed or record["relative"] > 0):
                raise ValueError
            # A failure outweighs any time.
            if failed or identity(record) not in known:
                known[identity(record)] = record
        except (ValueError, TypeError, KeyError):
            if line.strip():
                print(f"line {number} of the records is damaged", file=sys.stderr)
    return known


def append(path: Path, record: Record) -> None:
    with path.open("ab+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(max(file.tell() - 1, 0))
        start = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(start + json.dumps(record, separators=(",", ":")).encode() + b"\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, default=Path("records.jsonl"))
    parser.add_argument("--seconds", type=float, default=60, help="the limit for one trial")
    parser.add_argument("--race", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.race:
        print(json.dumps(race(*arguments.race)))
        return 0

    cases = json.loads((HERE / "cases.json").read_text())
    # A machine that can run none of them must not leave a failure on record.
    first = next(iter(cases))
    if "relative" not in (outcome := trial(first, first, arguments.seconds)):
        sys.exit(f"{outcome['result']}: {outcome.get('detail', '')}")
    path: Path = arguments.records
    known = read(path.read_text("utf-8-sig", "replace")) if path.exists() else {}
    best: dict[str, tuple[str, float]] = {}  # for each workload; its first case is the default
    for name, case in cases.items():
        blank = {
            key: value for key, value in case["record"].items() if key not in ("us", "relative")
        }
        workload = identity(blank | {"knobs": None})
        incumbent, relative = best.setdefault(workload, (name, 1.0))
        record = known.get(identity(blank))
        if record is None:
            outcome = trial(incumbent, name, arguments.seconds)
            if name != incumbent and outcome.get("relative", 1) < 1 - MARGIN:
                outcome = trial(incumbent, name, arguments.seconds)
                if outcome.get("relative", 1) < 1 - MARGIN:
                    outcome["result"] = "confirmed"
            if "relative" in outcome:
                outcome["relative"] = (
                    1 if name == incumbent else round(outcome["relative"] * relative, 4)
                )
            record = blank | outcome
            append(path, record)
            print(f"{record['about']}: {record['knobs']}: {record['result']}", file=sys.stderr)
        if name == incumbent and "relative" not in record:
            sys.exit(f"the default schedule of {blank['about']} does not run")
        if record["result"] == "confirmed" and record["relative"] < relative:
            best[workload] = (name, record["relative"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
