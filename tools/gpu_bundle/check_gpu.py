#!/usr/bin/env python3
"""Test and time Fusewright's kernels on this machine's GPU, and write a report.

It needs Python 3.10 and the vendor's driver. cuBLAS and PyTorch are timed where they are present.
The exit status is 0 only if everything ran and passed.
"""

import argparse
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import kernels
import timings
from device import Device, GpuError
from graphs import Graphs

HERE = Path(__file__).resolve().parent
LIMIT_SECONDS = 470


class Report:
    """Each line is written at once, so that a crash loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failures = 0
        path.write_text("")

    def say(self, *lines: str) -> None:
        with self.path.open("a") as file:
            for line in lines:
                print(line, flush=True)
                print(line, file=file)

    def fail(self, cause: str) -> None:
        self.failures += 1
        self.say(f"- FAILED: {cause}")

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


def find_graphs(device: Device, report: Report) -> Graphs | None:
    """Those that were compiled for this device."""
    for folder in sorted((HERE / "graphs").iterdir(), reverse=True):
        graphs = Graphs(device, folder)
        try:
            graphs.check("fused")
        except GpuError as error:
            if "compiled for" in str(error) or "driver" in str(error):
                report.say(f"- skipped: {folder.name}: {error}")
                continue
        return graphs
    return None


def run(report: Report, image: Path | None, small: bool) -> None:
    device = Device()
    report.say(f"# Fusewright on {device.name}", "", "## Tests", "")
    kinds = (".cubin", ".ptx") if device.is_cuda else (".hsaco",)
    images = [image] if image else sorted(p for p in HERE.iterdir() if p.suffix in kinds)
    check_kernels(device, images, report)
    launchers = kernels.Launchers(HERE / "libsparseflow.so", device.is_cuda, image)
    report.attempt("the launchers", lambda: kernels.check_launchers(device, launchers))
    graphs = find_graphs(device, report)
    if graphs is None:
        report.fail("no graphs for this device; make the bundle with GPU_TARGETS")
    else:
        for name in graphs.cases:
            report.attempt(f"{graphs.folder.name}, {name}", functools.partial(graphs.check, name))

    report.say("", "## Timings")
    side, elements = (64, 10_000) if small else (4096, 10_000_000)
    gather = functools.partial(timings.time_gather_concat, device, launchers, graphs, elements)
    report.attempt("timing gather-concat", gather)
    for dtype in kernels.SIZES:
        multiply = functools.partial(timings.time_matmul, device, launchers, dtype, side)
        report.attempt(f"timing the {dtype} product", multiply)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    parser.add_argument("--image", type=Path, help="sparseflow.cu, compiled for another device")
    parser.add_argument("--small", action="store_true", help="time tiny sizes, to try the script")
    arguments = parser.parse_args()
    report = Report(arguments.report)

    def give_up() -> None:
        report.fail(f"stopped after {LIMIT_SECONDS} seconds")
        os._exit(1)

    # A signal's handler could not run while a kernel hangs.
    timer = threading.Timer(LIMIT_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    try:
        run(report, arguments.image, arguments.small)
    except GpuError as error:
        report.fail(str(error))
    report.say("", f"{report.failures} failed.")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
