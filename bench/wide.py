"""Races many ONNX models, untuned, against ONNX Runtime and OpenVINO. Above 1 we are faster.

With --avx2, every contender sees a CPU that has nothing newer.
"""

import argparse
import dataclasses
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import fusewright
import numpy as np
import onnxruntime
import torch

from applications import APPLICATIONS
from architectures import ARCHITECTURES
from peers import open_vino_core
from report import Result, compare, draw_chart, print_result
from timing import FAIR_MEMORY, Call, race, restart_with

SUITES = {"architectures": ARCHITECTURES, "applications": APPLICATIONS}
Feed = dict[str, Any]


def onnx_runtime(path: Path, feed: Feed, threads: int, batch: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_free_dimension_override_by_name("batch", batch)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def open_vino(path: Path, feed: Feed, threads: int) -> Call:
    core = open_vino_core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


def check(name: str, got: Any, expected: Any) -> None:
    """Each output is within a thousandth of its largest element."""
    for own, other in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        bound = 1e-3 * np.abs(other).max(initial=0) if other.dtype.kind == "f" else 0
        np.testing.assert_allclose(own, other, rtol=0, atol=bound, strict=True, err_msg=name)


def share_of_roofline(command: Path, path: Path, feed: Feed, threads: int) -> float:
    """The time that the flops and bytes would take at the machine's limits, over the real time."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs.name, **feed)
        words = [
            command,
            "bench",
            path,
            "--input",
            inputs.name,
            "--threads",
            threads,
            "--seconds",
            0.2,
        ]
        report = json.loads(subprocess.check_output([*map(str, words), "--profile", "--json"]))
    return float(report["profile"]["share_of_roofline"])


def compile_timed(name: str, path: Path) -> fusewright.Model:
    seconds = []
    for _ in ("cold", "warm"):
        start = time.perf_counter()
        model = fusewright.compile(path)
        seconds.append(time.perf_counter() - start)
    print(
        f"{name} compiles in {seconds[0]:.1f} s, and in {seconds[1]:.1f} s from the cache",
        flush=True,
    )
    return model


def measure(name: str, arguments: argparse.Namespace) -> list[Result]:
    torch.manual_seed(0)
    with torch.no_grad():
        architecture = SUITES[arguments.suite][name]()
        path = architecture.export(arguments.folder / (re.sub(r"\W+", "-", name) + ".onnx"))
    model = compile_timed(name, path)
    results = []
    for batch in architecture.batches or (1,):
        torch.manual_seed(0)
        feed = {
            key: x.numpy() for key, x in zip(model.inputs, architecture.inputs(batch), strict=True)
        }
        outputs = []
        for threads in arguments.threads:
            fusewright.set_threads(threads)
            outputs.append(model(feed))
            np.testing.assert_equal(outputs[-1], outputs[0], "the bits depend on the threads")
            peers = {"ONNX Runtime": onnx_runtime(path, feed, threads, batch)}
            if architecture.is_checked:
                check(name, outputs[-1], peers["ONNX Runtime"]())
            if arguments.suite == "architectures":
                peers["OpenVINO"] = open_vino(path, feed, threads)
            times = race({name: partial(model, feed)}, peers, threads, lambda: None)
            results.append(compare(name, f"batch {batch}", threads, times.pop(name), times))
            print_result(results[-1])
    if arguments.roofline:
        share = share_of_roofline(arguments.fusewright, path, feed, 1)
        print(f"{name} runs at {share:.0%} of its roofline, at batch {batch} on one thread")
    return results


def avx2_only(folder: Path) -> dict[str, str]:
    """The environment that holds a process to AVX2."""
    library = folder.resolve() / "avx2_only.so"
    if os.environ.get("LD_PRELOAD") != str(library):
        source = Path(__file__).with_name("avx2_only.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    # The command reads CPUID before a preloaded library starts.
    return {"LD_PRELOAD": str(library), "FUSEWRIGHT_MAX_ISA": "avx2"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path, help="the command")
    parser.add_argument("folder", type=Path, help="where the models and the kernels are kept")
    parser.add_argument("--suite", choices=SUITES, default="architectures")
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--no-roofline", dest="roofline", action="store_false")
    parser.add_argument("--json", type=Path, help="where to write every result")
    parser.add_argument("--chart", type=Path, help="where to draw them, as SVG")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    restart_with(FAIR_MEMORY | (avx2_only(arguments.folder) if arguments.avx2 else {}))

    results = []
    with tempfile.TemporaryDirectory() as empty:
        # Unless a cache is named, the first compilation of each model is a cold one.
        os.environ.setdefault("FUSEWRIGHT_CACHE_DIR", empty)
        for name in filter(re.compile(arguments.only).search, SUITES[arguments.suite]):
            results += measure(name, arguments)
    for threads in arguments.threads:
        own = [result for result in results if result.threads == threads]
        worst = min(own, key=lambda result: result.ratio)
        mean = statistics.geometric_mean(result.ratio for result in own)
        print(
            f"{threads} thread(s): geometric mean {mean:.2f};",
            f"worst {worst.ratio:.2f}, {worst.line} at {worst.work}",
        )
    if arguments.json:
        arguments.json.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=1))
    if arguments.chart:
        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
