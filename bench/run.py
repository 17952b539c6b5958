"""Measure Fusewright beside its peers. Above a ratio of 1 we are faster."""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import models
from compiled import Compiled
from gemv import BYTES, fastest_reader
from libraries import SparseFlow, choose_openblas_core, memcpy, openblas
from peers import PEERS
from report import Result, compare, print_result, table
from timing import FAIR_MEMORY, Call, fastest, race, restart_with
from work import Work, aligned

PATTERNS = [(1, 4), (2, 4), (2, 8), (4, 8), (4, 16), (8, 32)]
# M, N and K.
PRODUCTS = [(size, size, size) for size in (256, 512, 1024, 2048, 4096)]
PRODUCTS += [
    (333, 777, 555),
    (1001, 1023, 997),
    (32, 4096, 4096),
    (4096, 64, 1024),
    (2048, 2048, 64),
]
# Tables, their rows and width, and the batch: from 40 KB to 80 MB out.
LOOKUPS = [(2, 100_000, 64, 80), (4, 1_000_000, 16, 2048), (8, 100_000, 128, 256)]
LOOKUPS += [(26, 100_000, 64, 2048), (3, 30_000, 768, 512), (12, 100_000, 64, 26_000)]
# Each model, and its sizes.
MODELS: dict[str, tuple[Callable[..., Work], list[tuple[int, ...]]]] = {
    "DLRM": (models.dlrm, [(1,), (128,), (2048,)]),
    "MiniLM": (models.minilm, [(1, 16), (1, 128), (8, 128)]),
    "ResNet-18": (models.resnet, [(1,), (8,)]),
    "DistilGPT-2": (models.distilgpt2, [(1,)]),
}
# Batches of half a megabyte each. The last is in no cache.
FUSED_BATCHES = [1, 8, 256]


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.build: Path = arguments.build
        self.fusewright = arguments.build / "bin/fusewright"
        self.sparseflow = SparseFlow(arguments.build.resolve())
        self.folder = arguments.build / "models"
        self.folder.mkdir(exist_ok=True)
        self.scratch = scratch
        self.threads: list[int] = arguments.threads
        self.peers = {name: PEERS[name] for name in arguments.peers}
        self.libraries: dict[tuple[Path, tuple[str, ...]], Compiled] = {}
        self.results: list[Result] = []

    def compiled(self, work: Work, *flags: str) -> Compiled:
        """One library serves all the sizes of a model."""
        key = work.model, flags
        if key not in self.libraries:
            folder = self.scratch / str(len(self.libraries))
            self.libraries[key] = Compiled.build(self.fusewright, work.model, folder, *flags)
        return self.libraries[key]

    def ours(self, work: Work, threads: int, *flags: str) -> Call:
        buffers = [*work.inputs.values(), work.out]
        return self.compiled(work, *flags).bind(threads, list(work.dims.values()), buffers)

    def command(self, *words: str) -> Any:
        return json.loads(subprocess.check_output([self.fusewright, "bench", *words, "--json"]))

    def record(self, result: Result) -> None:
        print_result(result)
        self.results.append(result)

    def rivals(self, work: Work, threads: int) -> dict[str, Call]:
        return {name: prepare(work, threads) for name, prepare in self.peers.items()}

    def contest(self, work: Work, threads: int, ours: dict[str, Call]) -> None:
        """Records each of `ours`, under its name, against the fastest peer."""
        peers = self.rivals(work, threads)
        check(work, {**peers, **ours})
        times = race(ours, peers, threads, work.refresh)
        for line in ours:
            theirs = {name: times[name] for name in peers}
            self.record(compare(line, work.name, threads, times[line], theirs))

    def kernels(self) -> None:
        program = self.build / "bench/kernel_benchmarks"
        subprocess.run([program, "--benchmark_enable_random_interleaving=true"], check=True)

    def masked_matmul(self) -> None:
        """Its roofline is the longer of n/m of the dense time, and that of reading its bytes."""
        kinds = [(n, m, "f32") for n, m in PATTERNS] + [(2, 4, "f16"), (2, 4, "bf16")]
        reads = {threads: fastest_reader(self.scratch, threads) for threads in self.threads}
        for shape in PRODUCTS:
            work = models.dense_product(self.folder, *shape)
            a, b = work.inputs.values()
            for threads in self.threads:
                peers = {"OpenBLAS": openblas(work, threads), **self.rivals(work, threads)}
                check(work, peers)
                ours = {str(k): self.sparseflow.masked_matmul(work, threads, *k) for k in kinds}
                times = race(ours | {"read": reads[threads]}, peers, threads, work.refresh)
                dense = times[fastest({name: times[name] for name in peers})]
                for n, m, dtype in kinds:
                    size = (a.nbytes * n / m + b.nbytes + work.out.nbytes) / (1 + (dtype != "f32"))
                    roofline = [
                        max(product * n / m, read * size / BYTES)
                        for product, read in zip(dense, times["read"], strict=False)
                    ]
                    own = (f"{work.name}, {n}:{m} {dtype}", threads, times[str((n, m, dtype))])
                    line = "Masked matmul, " + ("f32" if dtype == "f32" else "16 bits")
                    self.record(compare(line, *own, {"roofline": roofline}))

    def gather_concat(self) -> None:
        for sizes in LOOKUPS:
            work = models.gather_concat(self.folder, *sizes)
            weights = models.weights_of(work.model)
            tables = [getattr(weights, f"table{k}").numpy() for k in range(sizes[0])]
            for threads in self.threads:
                ours = {
                    "Gather-concat, compiled": self.ours(work, threads),
                    "Gather-concat, library": self.sparseflow.gather_concat(work, threads, tables),
                }
                self.contest(work, threads, ours)

    def model(self, name: str) -> None:
        make, sizes = MODELS[name]
        for size in sizes:
            work = make(self.folder, *size)
            for threads in self.threads:
                self.contest(work, threads, {name: self.ours(work, threads)})

    def fused_ops(self) -> None:
        for name in models.FUSED:
            for batch in FUSED_BATCHES:
                work = models.fused(self.folder, name, batch)
                for threads in self.threads:
                    ours = {"Fused ops": self.ours(work, threads)}
                    self.contest(work, threads, ours)
                    if batch == FUSED_BATCHES[-1]:
                        times = race(ours, {"memcpy": memcpy(work, threads)}, 1, work.refresh)
                        own = times.pop("Fused ops")
                        self.record(
                            compare("Fused ops against a copy", work.name, threads, own, times)
                        )

    def fusion(self) -> None:
        """Against our own unfused graph."""
        for sizes in LOOKUPS:
            work = models.gather_concat(self.folder, *sizes)
            for threads in self.threads:
                ours = {"fused": self.ours(work, threads)}
                ours["unfused"] = self.ours(work, threads, "--no-fusion")
                check(work, ours)
                times = race(ours, {}, threads, work.refresh)
                self.record(compare("Fusion", work.name, threads, times.pop("fused"), times))

    def machine(self) -> None:
        for threads in self.threads:
            words = ["op:relu", "--shape", "4", "--seconds", "0", "--threads", str(threads)]
            limits = self.command(*words, "--profile")["profile"]
            print(
                f"{threads} thread(s): {limits['peak_gflops']:.0f} GFLOP/s at most, and a copy "
                f"reads plus writes {limits['copy_gbps']:.0f} GB/s"
            )
        tiny = self.command("op:add", "--shape", "n", "--shape", "n", "--dim", "n=16")
        print(f"A call on a tiny graph: {tiny['median_us']:.3f} us", flush=True)

    def memory(self) -> None:
        for name, (make, sizes) in MODELS.items():
            work = make(self.folder, *sizes[-1])
            np.savez(self.scratch / "inputs.npz", allow_pickle=False, **work.inputs)
            script = [sys.executable, Path(__file__).with_name("memory.py")]
            rest = [
                self.scratch / "inputs.npz",
                ",".join(map(str, work.shape)),
                *work.dims.values(),
            ]
            ours, theirs = (
                float(subprocess.check_output(list(map(str, [*script, model, *rest]))))
                for model in (self.compiled(work).folder, work.model)
            )
            print(f"Memory, {name}, {work.name}: {ours:.1f} MB, ONNX Runtime {theirs:.1f} MB")

    def scale(self) -> None:
        cases = {name: (make, sizes[-1], 0) for name, (make, sizes) in MODELS.items()}
        cases["Gather-concat"] = (models.gather_concat, LOOKUPS[-1], 3)
        for name in models.FUSED:
            cases[name] = (lambda folder, n, name=name: models.fused(folder, name, n), (256,), 0)
        for name, (make, size, axis) in cases.items():
            larger = [extent * (10 if i == axis else 1) for i, extent in enumerate(size)]
            works = {"usual": make(self.folder, *size), "larger": make(self.folder, *larger)}
            calls = {key: self.ours(work, self.threads[-1]) for key, work in works.items()}
            times = race(calls, {}, 1, lambda: None)
            growth = statistics.median(times["larger"]) / statistics.median(times["usual"])
            print(f"Ten times the work, {name}: {growth:.1f} times the time", flush=True)


def check(work: Work, calls: dict[str, Call]) -> None:
    """Each returns its result, or else writes it into `work.out`."""
    expected = None
    for name, call in calls.items():
        work.out.fill(np.nan)
        returned = call()
        result = aligned(np.asarray(returned) if hasattr(returned, "shape") else work.out)
        expected = result if expected is None else expected
        if not np.allclose(result, expected, work.tolerance, work.tolerance):
            raise RuntimeError(f"{work.name}: {name} is off by {np.abs(result - expected).max()}")


SUITES: dict[str, Callable[[Bench], None]] = {
    "machine": Bench.machine,
    "kernels": Bench.kernels,
    "matmul": Bench.masked_matmul,
    "lookups": Bench.gather_concat,
    **{name.lower(): partial(Bench.model, name=name) for name in MODELS},
    "fused": Bench.fused_ops,
    "fusion": Bench.fusion,
    "memory": Bench.memory,
    "scale": Bench.scale,
}


def main() -> None:
    restart_with(FAIR_MEMORY)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--only", choices=SUITES, nargs="+", default=list(SUITES))
    parser.add_argument("--peers", choices=PEERS, nargs="+", default=list(PEERS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--json", type=Path, help="where to write every result")
    arguments = parser.parse_args()
    choose_openblas_core()
    results: list[Result] = []
    for name in arguments.only:
        with tempfile.TemporaryDirectory(dir=arguments.build) as scratch:
            bench = Bench(arguments, Path(scratch).resolve())
            SUITES[name](bench)
        results += bench.results
        models.weights_of.cache_clear()
    print(table(results))
    if arguments.json:
        arguments.json.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=1))


if __name__ == "__main__":
    main()
