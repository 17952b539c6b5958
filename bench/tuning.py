"""Tune six ops from nothing, and give the default's, the winner's and Adams2019's time for each.

With --exhaustive, record every setting of two products instead, for the test of the search.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx.parser


def op(name: str, *shapes: str, attr: str = "") -> list[str]:
    attrs = ["--attr", attr] if attr else []
    return [f"op:{name}", *(word for shape in shapes for word in ("--shape", shape)), *attrs]


def write_gather_concat(path: Path) -> list[str]:
    tables = range(8)
    inputs = ", ".join(f"float[50000, 64] t{i}, int64[2048] i{i}" for i in tables)
    lookups = "\n".join(f"r{i} = Gather(t{i}, i{i})" for i in tables)
    rows = ", ".join(f"r{i}" for i in tables)
    text = f"""<ir_version: 10, opset_import: ["": 20]> g ({inputs}) => (float[2048, 512] y)
               {{ {lookups} y = Concat<axis = 1>({rows}) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return [str(path)]


def read(records: Path) -> list[Any]:
    return [json.loads(line) for line in records.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", help="the command")
    parser.add_argument("--budget", default="120", help="seconds for each op")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--exhaustive", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()

    def tune(model: list[str], records: Path, *flags: str) -> None:
        command = [arguments.fusewright, "tune", *model, "--threads", arguments.threads, *flags]
        subprocess.run([*command, "--records", records], check=True, capture_output=True)

    matmul = op("matmul", "512,512", "512,512")
    if arguments.exhaustive:
        for name, model in {
            "matmul": matmul,
            "skinny_matmul": op("matmul", "16,1024", "1024,1024"),
        }.items():
            tune(
                model,
                arguments.exhaustive / f"{name}.jsonl",
                "--budget",
                "1e6",
                "--no-autoschedulers",
            )
        return

    print("| Op | Default, us | Tuned | Adams2019 | Trials |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "matmul": matmul,
            "conv": op("conv", "1,64,56,56", "64,64,3,3", attr="pads=1,1,1,1"),
            "layer norm": op("layer_norm", "1024,768", "768", "768"),
            "softmax": op("softmax", "1024,1000"),
            "gather-concat": write_gather_concat(Path(folder, "lookups.onnx")),
            "masked matmul": op("masked_matmul", "512,512", "512,512", "i32[16]"),
        }
        for name, model in cases.items():
            records = Path(folder, f"{name}.jsonl")
            # Adams2019 gets all the time that it needs, outside the budget.
            tune(model, records, "--budget", arguments.budget, "--no-autoschedulers")
            ours = read(records)
            more = (
                "--trials",
                str(max(len(ours), 8) + 1),
                "--budget",
                "1e6",
                "--trial-seconds",
                "900",
            )
            tune(model, records, *more)
            withdrawn = [t["knobs"] for t in ours if t["result"] == "withdrawn"]
            winners = [
                t for t in ours if t["result"] == "confirmed" and t["knobs"] not in withdrawn
            ]
            best = min(t["relative"] for t in [ours[0], *winners])
            adams = next(t for t in read(records) if t.get("autoscheduler") == "Adams2019")
            theirs = f"{adams['relative']:.2f}" if "relative" in adams else adams["result"]
            print(
                f"| {name} | {ours[0]['us']:.0f} | {best:.2f} | {theirs} | {len(ours)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
