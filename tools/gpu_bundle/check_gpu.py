#!/usr/bin/env python3
"""Test and time Fusewright's kernels on this machine's GPU, and write a report.

It needs Python 3.10 and the vendor's driver. cuBLAS and PyTorch are timed where they are present.
Each part runs in a process of its own under a time limit, so a kernel that faults or hangs costs
only its part. The exit status is 0 only if everything ran and passed.
"""

import argparse
import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import kernels
import timings
from device import Device, GpuError
from graphs import Graphs

HERE = Path(__file__).resolve().parent
TOTAL_SECONDS = 300
# The seconds that each may take. The checks come first, and the peers that compile last.
PARTS = {
    "library": 60,
    "templates": 40,
    "ops": 40,
    "sparseflow": 40,
    "sparseflow-wgmma": 40,
    "gemm": 40,
    "attention": 30,
    "minilm": 60,
    "resnet18": 60,
    "distilgpt2": 60,
}
FAILED = "- FAILED"


class Report:
    """Each line is written at once, so that a crash loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def say(self, *lines: str) -> None:
        with self.path.open("a") as file:
            for line in lines:
                print(line, flush=True)
                print(line, file=file)

    def fail(self, cause: str) -> None:
        self.say(f"{FAILED}: {cause}")

    def attempt(self, title: str, work: Callable[[], Iterable[str] | None]) -> None:
        try:
            self.say(*(work() or [f"- passed: {title}"]))
        except Exception as error:  # A peer's too: the rest is still worth running.
            self.fail(f"{title}: {error}")


def check_kernels(device: Device, images: list[Path], report: Report) -> None:
    loaded = []
    for image in images:
        try:
            loaded.append((image.name, device.load(image)))
        except GpuError as error:
            # Of the binaries only one suits a device, but PTX must suit all.
            if image.suffix == ".ptx":
                report.fail(f"{image.name}: {error}")
            else:
                report.say(f"- skipped: {image.name}: {error}")
    if not loaded:
        raise GpuError("no image of the library suits this device")
    for name, module in loaded:
        for title, (grid, block) in kernels.GEOMETRIES.items():
            check = functools.partial(kernels.check_geometry, device, module, grid, block)
            report.attempt(f"{name}, frozen kernels, {title}", check)
        for dtype in kernels.SIZES:
            check = functools.partial(kernels.check_tiled, device, module, dtype)
            report.attempt(f"{name}, tiled kernels, {dtype}", check)


def find_graphs(device: Device) -> Graphs:
    """Those that were compiled for this device."""
    for folder in sorted((HERE / "graphs").iterdir(), reverse=True):
        graphs = Graphs(device, folder)
        try:
            graphs.check("fused")
        except GpuError as error:
            if "compiled for" in str(error) or "driver" in str(error):
                continue
        return graphs
    raise GpuError("there are no graphs for this device; make the bundle with GPU_TARGETS")


def run_part(part: str, report: Report, image: Path | None, small: bool) -> None:
    device = Device()
    if part == "sparseflow-wgmma":
        os.environ["FUSEWRIGHT_SPARSEFLOW_WGMMA"] = "1"
    if part in ("library", "sparseflow", "sparseflow-wgmma"):
        launchers = kernels.Launchers(HERE / "libsparseflow.so", device.is_cuda, image)
    if part == "library":
        kinds = (".cubin", ".ptx") if device.is_cuda else (".hsaco",)
        images = sorted(p for p in HERE.iterdir() if p.suffix in kinds and "sm_90a" not in p.name)
        check_kernels(device, [image] if image else images, report)
        report.attempt("the launchers", lambda: kernels.check_launchers(device, launchers, small))
        return
    graphs = find_graphs(device)
    side, elements = (64, 10_000) if small else (4096, 100_000_000)
    if part == "sparseflow":
        gather = functools.partial(timings.time_gather_concat, device, launchers, graphs, elements)
        report.attempt("timing gather-concat", gather)
    if part == "sparseflow-wgmma":
        report.attempt("the launchers", lambda: kernels.check_launchers(device, launchers, small))
    if part.startswith("sparseflow"):
        for dtype in kernels.SIZES:
            multiply = functools.partial(timings.time_matmul, device, launchers, dtype, side)
            report.attempt(f"timing the {dtype} product", multiply)
    for name in graphs.cases:
        if name.startswith("time_") and timings.part_of(name) == part:
            report.attempt(name, functools.partial(timings.time_graph, graphs, name))
        elif not name.startswith("time_") and part == (
            "ops" if "examples" in name else "templates"
        ):
            report.attempt(f"{graphs.folder.name}, {name}", functools.partial(graphs.check, name))


def run_all(report: Report, parts: list[str], slowness: float) -> None:
    report.say(f"# Fusewright on {Device().name}")
    deadline = time.monotonic() + TOTAL_SECONDS * slowness
    for part in parts:
        report.say("", f"## {part}", "")
        limit = min(PARTS[part] * slowness, deadline - time.monotonic())
        flags = ["-S"] * sys.flags.no_site
        command = [sys.executable, *flags, *sys.argv, "--in-this-process", part]
        try:
            if status := subprocess.run(command, timeout=limit, check=False).returncode:
                report.fail(f"{part} ended with status {status}")
        except subprocess.TimeoutExpired:
            report.fail(f"{part} was stopped after {max(limit, 0):.0f} seconds")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    parser.add_argument("--image", type=Path, help="sparseflow.cu, compiled for another device")
    parser.add_argument("--small", action="store_true", help="time tiny sizes, to try the script")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--slowness", type=float, default=1, help="multiplies every time limit")
    parser.add_argument("--in-this-process", choices=PARTS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    report = Report(arguments.report)
    try:
        if arguments.in_this_process:
            run_part(arguments.in_this_process, report, arguments.image, arguments.small)
        else:
            arguments.report.write_text("")
            run_all(report, arguments.parts, arguments.slowness)
    except GpuError as error:
        report.fail(str(error))
    if arguments.in_this_process:
        return 0
    failures = arguments.report.read_text().count(FAILED)
    report.say("", f"{failures} failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
